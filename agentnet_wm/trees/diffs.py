"""What is showing in a tree, and what an action did to it, as lines that people and models can read."""

import json
import re
import reprlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import zip_longest
from typing import NamedTuple

from agentnet_wm.core.counts import grouped
from agentnet_wm.core.errors import Error
from agentnet_wm.core.geometry import Box
from agentnet_wm.trees.element import Node
from agentnet_wm.trees.nodes import IN_A_TABLE, IN_AN_OUTLINE, Tree, TreePastLimit, as_xml, parse_table, parse_tree

_STATES = ("checked", "selected", "expanded", "enabled")
UNKNOWN = "unknown"

_CLOCK = "(clock)"
_PANEL = re.compile(r"gnome-shell|plasmashell|.*panel|Taskbar")
_TOP_BAR = 32
# GNOME writes a ratio sign, after a mark of direction, where others write a colon.
_TIME = re.compile(r".{0,30}\d\u200e?[:\u2236]\d\d.{0,20}|\d{1,4}([-/.])\d\d?\1\d{1,4}", re.DOTALL)

_NO_CHANGE = "no change"

_FIELDS = ("text", "value", *_STATES)
STRING = r'"(?:[^"\\]|\\.)*+"'
_LINE = re.compile(
    rf"(added|removed|changed) +([^\s\"]+) +({STRING})"
    rf"(?: +({'|'.join(_FIELDS)})=({STRING}|true|false|null))?(?: +x([1-9]\d{{0,5}}))?"
)


class Element(NamedTuple):
    application: str
    role: str
    name: str
    text: str
    value: str | None
    checked: bool
    selected: bool
    expanded: bool
    enabled: bool


Showing = Counter[Element]


def elements_in(tree: Tree) -> Iterator[tuple[Element, Node]]:
    """In the tree's order, with a panel's clock under one name whatever the time."""
    pending = [(tree.root, "", False)]
    while pending:
        node, application, on_panel = pending.pop()
        on_panel = on_panel or node.attributes.get("attr:window-type") == "dock"
        if node.role == "application":
            application, on_panel = node.name, bool(_PANEL.fullmatch(node.name))
        elif node.has("showing"):
            name, text = node.name, node.text.strip()
            if (_TIME.fullmatch(name) or _TIME.fullmatch(text)) and (on_panel or _in_top_bar(node.bounds)):
                name, text = _CLOCK, ""
            checked, selected, expanded, enabled = map(node.has, _STATES)
            value = node.attributes.get("val:value")
            yield Element(application, node.role, name, text, value, checked, selected, expanded, enabled), node
        pending += [(child, application, on_panel) for child in reversed(node.children)]


def quoted(value: str | bool | None) -> str:
    """JSON on one line, in which only what cannot be seen is spelled out."""
    text = json.dumps(value, ensure_ascii=False)
    return text if text.isprintable() else "".join(c if c.isprintable() else json.dumps(c)[1:-1] for c in text)


def _in_top_bar(box: Box | None) -> bool:
    return box is not None and box.y >= 0 and box.y + box.height <= _TOP_BAR


class Edit(NamedTuple):
    operation: str
    """`added`, `removed` or `changed`."""
    role: str
    name: str
    field: str | None = None
    value: str | bool | None = None
    """The new value. An element that came or went has its text here, if that is not also its name."""

    def __str__(self) -> str:
        detail = f" {self.field}={quoted(self.value)}" if self.field else ""
        return f"{self.operation} {self.role} {quoted(self.name)}{detail}"


@dataclass(frozen=True)
class TreeDiff:
    """What changed between two accessibility trees, as `tree_diff` gives it.

    `str()` gives its sorted lines, such as `added link "Help"`, and `parse` reads them back.

    Attributes:
        edits: How often each edit occurs. It is empty if nothing changed, and None if the trees cannot tell. An edit
            has an `operation` ("added", "removed" or "changed"), the element's `role` and `name`, and perhaps the
            `field` that changed and its new `value`.
    """

    edits: Mapping[Edit, int] | None

    def __str__(self) -> str:
        if not self.edits:
            return UNKNOWN if self.edits is None else _NO_CHANGE
        return "\n".join(sorted(f"{edit} x{count}" if count > 1 else str(edit) for edit, count in self.edits.items()))

    @staticmethod
    def parse(text: str) -> "TreeDiff":
        """The diff whose `str()` is `text`. It raises `Error` for a line that is not a diff's."""
        diff, strays = read_diff(text)
        if strays or not text.strip():
            found = reprlib.repr(strays[0] if strays else text)
            raise Error(f"""Expected a line of a tree diff, such as 'added link "Help"'; found {found}.""")
        return diff

    def apply(self, tree: str) -> str:
        """The XML of `tree` after these edits. An added element has no box. An edit that fits nothing is dropped."""
        if self.edits is None or not ((parsed := tree_in(tree)) and parsed.complete):
            raise Error("Only a known diff can be applied, and only to a whole tree.")
        namesakes = grouped(elements_in(parsed), lambda each: (each[0].role, each[0].name))
        top = next((each for each in reversed(parsed.root.children) if each.role == "application"), parsed.root)
        for edit in sorted(Counter(self.edits).elements(), key=lambda edit: edit.operation, reverse=True):
            if edit.operation == "added":
                attributes = {"name": edit.name, "st:showing": "true", "st:enabled": "true"}
                top.children.append(node := Node(edit.role, attributes))
                _set(node, edit)
            elif fitting := [each for each in namesakes.get((edit.role, edit.name), ()) if _fits(edit, *each)]:
                _set(fitting[0][1], edit)
        return as_xml(parsed)


def _fits(edit: Edit, was: Element, node: Node) -> bool:
    """An element takes one edit of each field."""
    now = {"text": node.text.strip(), "value": node.attributes.get("val:value")}
    if edit.operation == "removed":
        return node.has("showing") and edit in _edits(was, None)
    field = edit.field or "text"
    return node.has("showing") and now.get(field, node.has(field)) == getattr(was, field) != edit.value


def _set(node: Node, edit: Edit) -> None:
    if edit.operation == "removed":
        del node.attributes["st:showing"]
    elif edit.field == "text":
        node.text = str(edit.value or "")
    elif edit.field:
        node.attributes.pop(key := "val:value" if edit.field == "value" else f"st:{edit.field}", None)
        if edit.value not in (None, False):
            node.attributes[key] = "true" if edit.value is True else str(edit.value)


def tree_diff(before: str | None, after: str | None) -> TreeDiff:
    """The showing elements that were added, removed or changed between two trees.

    Order, position and a panel's clock play no part. If either tree is missing, empty or cut off, it is unknown.

    Args:
        before, after: A row's `before_a11y_xml` and `after_a11y_xml`, or both in the tab-separated form.
    """
    return diff_between(showing_in(before), showing_in(after))


def tree_in(text: str | None) -> Tree | None:
    """In either form."""
    with suppress(TreePastLimit, UnicodeEncodeError):
        return parse_table(text) or parse_tree(text) if text else None
    return None


def showing_in(text: str | None) -> Showing:
    """Empty if the tree cannot tell."""
    tree = tree_in(text)
    return Counter(element for element, _ in elements_in(tree)) if tree and tree.complete else Counter()


def diff_between(before: Showing, after: Showing) -> TreeDiff:
    edits = edits_between(before, after)
    return TreeDiff(None if edits is None else Counter(edit for edit, _ in edits))


def edits_between(before: Showing, after: Showing) -> list[tuple[Edit, str | bool | None]] | None:
    """Each edit with the value that it replaced, if it replaced one. None if the trees cannot tell."""
    if not (before and after) or form_of(before) != form_of(after):  # the forms show different things
        return None
    namesakes: defaultdict[object, tuple[list[Element], list[Element]]] = defaultdict(lambda: ([], []))
    for side, only_here in enumerate((before - after, after - before)):
        for element in sorted(only_here.elements(), key=str):
            namesakes[element.application, element.role, element.name][side].append(element)
    pairs = (pair for both in namesakes.values() for pair in _pairs(*both))
    return [
        (edit, getattr(old, edit.field) if old and new and edit.field else None)
        for old, new in pairs
        for edit in _edits(old, new)
    ]


def form_of(showing: Showing) -> str | None:
    """None for XML."""
    return name if (name := next(iter(showing)).application) in (IN_A_TABLE, IN_AN_OUTLINE) else None


def read_diff(text: str) -> tuple[TreeDiff, list[str]]:
    """As a model may write it: what parses, and the lines that do not. A code fence is neither."""
    lines = [line for line in map(str.strip, text.split("\n")) if line and not line.startswith("```")]
    if len(lines) == 1 and (word := lines[0].lower().removesuffix(".")) in (_NO_CHANGE, UNKNOWN):
        return TreeDiff(Counter() if word == _NO_CHANGE else None), []
    edits, strays = Counter[Edit](), []
    for line in lines:
        if match := _LINE.fullmatch(line):
            operation, role, name, field, value, count = match.groups()
            with suppress(ValueError):
                edits[Edit(operation, role, json.loads(name), field, json.loads(value or "null"))] += int(count or 1)
                continue
        strays.append(line)
    return TreeDiff(edits or None), strays


def _pairs(gone: Iterable[Element], new: Iterable[Element]) -> Iterator[tuple[Element | None, Element | None]]:
    """Among namesakes, one that kept its text is the same element. The rest pair off in sorted order."""
    by_text, unmatched = defaultdict(list), []
    for element in gone:
        by_text[element.text].append(element)
    for element in new:
        if by_text[element.text]:
            yield by_text[element.text].pop(), element
        else:
            unmatched.append(element)
    yield from zip_longest((element for left in by_text.values() for element in left), unmatched)


def _edits(old: Element | None, new: Element | None) -> Iterator[Edit]:
    if old and new:
        for field in _FIELDS:
            if getattr(old, field) != getattr(new, field):
                yield Edit("changed", new.role, new.name, field, getattr(new, field))
    elif element := old or new:
        detail = ("text", element.text) if element.text not in ("", element.name) else ()
        yield Edit("added" if new else "removed", element.role, element.name, *detail)
