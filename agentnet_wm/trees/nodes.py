"""Accessibility trees: what is showing in one, and how much differs between two."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import count
from xml.etree import ElementTree
from xml.parsers import expat

from agentnet_wm.trees import android, macos, windows
from agentnet_wm.trees.element import Node

MAX_TREE_BYTES = 32_000_000
_MAX_DEPTH = 500
_MAX_NODES = 250_000
_USUAL_PREFIXES = {
    "state": "st", "component": "cp", "value": "val", "attributes": "attr", "role": "role", "class": "class",
    "uia": "win",
}  # fmt: skip
_NAMESPACE = re.compile(
    rf"(?:uri:deskat:|.*/ns/)({'|'.join(_USUAL_PREFIXES)})(?:\.at-spi\.gnome\.org|\.windows\.microsoft\.org)?"
)
_COMPARED_STATES = ("checked", "selected", "expanded", "enabled")

_TABLE_HEADER = re.compile(r"\s*(tag\tname\ttext(?:\t[^\t\r\n]*)*)\tposition[^\t\r\n]*\tsize[^\t\r\n]*")
# Nothing in a table is escaped, so a name may hold line breaks. Only a position and a size end a row.
_ROW_END = re.compile(r"\t(\(-?\d+, ?-?\d+\)|)\t(\(-?\d+, ?-?\d+\))(?:\r?\n|\Z)")

_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")

IN_A_TABLE, IN_AN_OUTLINE = "(table)", "(outline)"
"""The application of every element of the tab-separated form, and of the prompts'. They name none."""


class TreePastLimit(ValueError):
    """No real tree is like this. The message reads on from the file's name."""


@dataclass(frozen=True)
class Tree:
    root: Node
    complete: bool
    """False if the text stopped parsing part-way: what is absent may still be on the screen."""
    front_to_back: bool = False
    """Whether the windows are listed in their stacking order."""

    def windows(self) -> Iterator[Node]:
        return (window for application in self.root.children for window in application.children)

    @cached_property
    def unplaced(self) -> set[Node]:
        """The windows that do not say where they or their elements are. GTK 4 gives true sizes, all at (0, 0)."""
        return {window for window in self.windows() if window.has("showing") and _is_one_heap(window)}

    @cached_property
    def showing(self) -> Counter[tuple[tuple[str, ...], tuple[object, ...]]]:
        """How often each (identity, condition) occurs. Order and position play no part."""
        found: Counter[tuple[tuple[str, ...], tuple[object, ...]]] = Counter()
        pending = [(self.root, "")]
        while pending:
            node, application = pending.pop()
            if node.role == "application":
                application = node.name
            elif node.has("showing"):
                condition = (node.text.strip(), node.attributes.get("val:value"), *map(node.has, _COMPARED_STATES))
                found[(application, node.role, node.name), condition] += 1
            pending += [(child, application) for child in node.children]
        return found


def _is_one_heap(window: Node) -> bool:
    """Whether most of its named elements start at (0, 0) or at its own corner. Only the innermost ones count."""
    holders: set[Node] = set()
    leaves = set()
    for node in reversed(list(window.walk())):  # children first
        if not holders.isdisjoint(node.children):
            holders.add(node)
        elif node.name and node.has("showing") and (box := node.bounds) and min(box.width, box.height) > 0:
            holders.add(node)
            leaves.add((box[:2], node.role, node.name))
    origins = {(0, 0), window.bounds and window.bounds[:2]}
    heaped = sum(corner in origins for corner, *_ in leaves)
    return heaped > max(1, len(leaves) / 2)


def changed_nodes(before: Tree | None, after: Tree | None) -> int | None:
    """How many showing elements were added, removed or changed. None if either tree cannot tell."""
    if not (before and after and before.complete and after.complete and before.showing and after.showing):
        return None
    gone = Counter(identity for identity, _ in (before.showing - after.showing).elements())
    new = Counter(identity for identity, _ in (after.showing - before.showing).elements())
    return (gone | new).total()  # one gone and one new with the same identity are one changed element


def parse_tree(text: str) -> Tree | None:
    """As much of the tree as parses, or None if nothing does. Raises `TreePastLimit`.

    A Windows or macOS tree comes back in AT-SPI's roles and states, so nothing else needs to know the system.
    """
    builder = _Builder()
    parser = expat.ParserCreate()  # with no namespace processing, an undeclared prefix is no error
    parser.buffer_text = True
    parser.StartElementHandler = builder.start
    parser.EndElementHandler = builder.end
    parser.CharacterDataHandler = builder.characters
    parser.EntityDeclHandler = parser.AttlistDeclHandler = _refuse_declaration
    try:
        parser.Parse(text.lstrip(), True)
    except expat.ExpatError:
        complete = False
    else:
        complete = True
    return _as_at_spi(builder.top.children[0], complete) if builder.top.children else None


def _as_at_spi(root: Node, complete: bool) -> Tree:
    if root.role in ("hierarchy", "displays"):
        return Tree(Node("desktop-frame", {}, children=android.applications(root)), complete, front_to_back=True)
    # The namespaces cannot tell the system: WindowsAgentArena declares AT-SPI's.
    # Nor can the root's name, which some captures take from AT-SPI. But only AT-SPI lists applications under it.
    has_windows = root.role == "desktop-frame" and all(child.role != "application" for child in root.children)
    if not (root.role == "desktop" or has_windows) or any("st:showing" in node.attributes for node in root.walk()):
        return Tree(root, complete)
    if any(map(macos.is_macos, root.children)):
        applications, front_to_back = list(macos.applications(root.children).items()), False
    else:
        # WindowsAgentArena keeps the system's order. OSWorld writes each window when its thread is done.
        front_to_back = any("win:class" in window.attributes for window in root.children)
        applications = [(windows.rewrite(window), [window]) for window in root.children]
    root.children = [Node("application", {"name": name}, children=inside) for name, inside in applications]
    return Tree(root, complete, front_to_back)


def parse_table(text: str) -> Tree | None:
    """The tab-separated form, as one application's flat list of what is showing. None for any other text."""
    if not (header := _TABLE_HEADER.match(text)):
        return None
    columns, nodes = header[1].count("\t") + 1, []
    *pieces, rest = _ROW_END.split(text[header.end() :])
    if len(pieces) > 3 * _MAX_NODES:
        raise TreePastLimit(f"has more than {_MAX_NODES:,} elements, the limit for a tree.")
    for row, corner, size in zip(pieces[::3], pieces[1::3], pieces[2::3], strict=True):
        if len(cells := row.lstrip("\r\n").split("\t")) < columns:
            break
        own = "\t".join(cells[2 : len(cells) - (columns - 3)])  # any tab too many is taken to be in the text
        if len(own) > 1 and own[0] == own[-1] == '"':
            own = own[1:-1].replace('""', '"')
        place = {"cp:screencoord": corner, "cp:size": size}
        nodes.append(Node(cells[0], {"name": cells[1], "st:showing": "true", "st:enabled": "true", **place}, own))
    return flat_tree(IN_A_TABLE, nodes, complete=3 * len(nodes) == len(pieces) and not rest.strip())


def flat_tree(form: str, nodes: list[Node], complete: bool = True) -> Tree:
    return Tree(Node("desktop-frame", {}, children=[Node("application", {"name": form}, children=nodes)]), complete)


def as_xml(tree: Tree) -> str:
    """In AT-SPI's terms, whichever system it is from."""
    pending = [(tree.root, root := ElementTree.Element("desktop-frame"))]
    for node, element in pending:
        element.attrib = {key: value for key, value in node.attributes.items() if not key.startswith("xmlns")}
        element.text = node.text
        for child in node.children:
            tag = re.sub(r"^(?=[\d.-]|$)|[^\w.-]", "_", child.role, flags=re.ASCII)
            pending.append((child, ElementTree.SubElement(element, tag)))
    names = {prefix: name for name, prefix in _USUAL_PREFIXES.items()}
    for prefix in sorted({key.partition(":")[0] for _, element in pending for key in element.attrib if ":" in key}):
        root.set(f"xmlns:{prefix}", f"uri:deskat:{names.get(prefix, prefix)}.at-spi.gnome.org")
    return text_of_xml(root)


def text_of_xml(root: ElementTree.Element) -> str:
    return _NOT_XML.sub("", ElementTree.tostring(root, "unicode"))


def _refuse_declaration(*_: object) -> None:
    raise TreePastLimit("declares XML entities or attribute defaults, which could expand without bound.")


class _Builder:
    def __init__(self) -> None:
        self.top = Node("", {})
        self._count = count(1)
        self._texts: list[list[str]] = [[]]
        self._open = [self.top]
        self._prefixes: dict[str, str] = {}

    def start(self, role: str, attributes: dict[str, str]) -> None:
        if len(self._open) > _MAX_DEPTH:
            raise TreePastLimit(f"is nested more than {_MAX_DEPTH} deep, the limit for a tree.")
        if next(self._count) > _MAX_NODES:
            raise TreePastLimit(f"has more than {_MAX_NODES:,} elements, the limit for a tree.")
        if len(self._open) == 1:
            self._prefixes = _unusual_prefixes(attributes)
        if self._prefixes:
            attributes = {self._respell(key): value for key, value in attributes.items()}
        node = Node(role, attributes)
        self._open[-1].children.append(node)
        self._open.append(node)
        self._texts.append([])

    def end(self, _: str) -> None:
        self._open.pop().text = "".join(self._texts.pop())

    def characters(self, text: str) -> None:
        self._texts[-1].append(text)

    def _respell(self, key: str) -> str:
        prefix, colon, name = key.partition(":")
        return self._prefixes.get(prefix, prefix) + colon + name


def _unusual_prefixes(root_attributes: dict[str, str]) -> dict[str, str]:
    """A tree that went through an XML library may call its namespaces ns0, ns1 and so on."""
    declared = {
        key.removeprefix("xmlns:"): _USUAL_PREFIXES[match[1]]
        for key, uri in root_attributes.items()
        if key.startswith("xmlns:") and (match := _NAMESPACE.fullmatch(uri))
    }
    return {given: usual for given, usual in declared.items() if given != usual}
