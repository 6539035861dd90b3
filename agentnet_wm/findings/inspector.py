"""Looking at one walk. An append and an audit show it the same things, and so find the same."""

import html
import re
from collections.abc import Callable, Iterable, Iterator, Mapping

from agentnet_wm.actions.gestures import Action, Click, Type
from agentnet_wm.core.account import Candidate
from agentnet_wm.findings.findings import Sighting
from agentnet_wm.findings.secrets import REDACTED_VALUE, TYPED_PASSWORD, WORTH_A_LOOK, Match, matches_in
from agentnet_wm.findings.typing import Typing, typed_by
from agentnet_wm.formats.fields import WalkFields
from agentnet_wm.trees.nodes import Tree
from agentnet_wm.trees.targets import field_typed_into

# An element's text, and its attributes other than states and geometry. This also reads a damaged tree.
XML_VALUE = re.compile(r""" (?!st:|cp:)[\w:.-]++=(?:"([^"]*)"|'([^']*)')|>([^<]+)""")
_LONGEST_TYPED = 400


class Inspector:
    def __init__(self, trajectory_id: str) -> None:
        self._id, self.sightings = trajectory_id, list[Sighting]()
        self._seen: set[str] = set()
        """The texts and pieces of trees that were scanned. From one step to the next, few are new."""
        self._found: dict[Match, None] = {}
        self._in_trees: dict[int, list[Match]] = {}
        self._typing = Typing()

    def description(self, fields: WalkFields, extra: Mapping[str, object]) -> None:
        for name, value in {**fields.model_dump(exclude_none=True), "extra": extra}.items():
            self.texts(None, name, value)

    def lost_actions(self, why: str | None) -> None:
        if why:
            self._add("no-transitions", None, why)

    def action(self, row: str, executed: str, action: Action, screen: tuple[int, int] | None) -> None:
        if action.kind == "unparsed":
            self._add("unparsed-actions", row)
        for x, y in action.points if screen else ():
            if screen and not (0 <= x <= screen[0] and 0 <= y <= screen[1]):
                self._add("off-screen-points", row, f"{x:g}, {y:g} on {screen[0]}x{screen[1]}")
            elif max(x, y) <= 1 and (x % 1 or y % 1):
                self._add("fraction-points", row, f"{x:g}, {y:g}")
        self.texts(row, "action", [executed, *(each.text for each in action.gestures if isinstance(each, Type))])

    def typing(self, row: str, action: Action, before: Callable[[], Tree | None]) -> None:
        """The tree is from before the action. After a Tab, keys may go to any field that it shows."""
        if "/branch_" not in row.rpartition("/step_")[2] and self._typing.add(row, action):
            self._typed_in_pieces()
        point, has_tabbed = None, False
        for gesture in action.gestures:
            if isinstance(gesture, Click):
                point, has_tabbed = gesture.at.point, False
            for number, text in enumerate(typed_by(gesture, action).split("\t")):
                has_tabbed |= number > 0
                if (text := text.strip("\b \n")) and not REDACTED_VALUE.match(text) and (tree := before()):
                    fields = tree.root.walk() if has_tabbed else filter(None, [field_typed_into(tree, point)])
                    if any(field.is_password and field.has("showing") for field in fields):
                        match = Match("secrets", TYPED_PASSWORD, text)
                        self.sightings.append(Sighting("secrets", self._id, row, TYPED_PASSWORD, match=match))

    def _typed_in_pieces(self) -> None:
        start = max(len(text := self._typing.text) - _LONGEST_TYPED, 0)
        for match in matches_in(text[start:]) if re.search(WORTH_A_LOOK, text[start:]) else ():
            at = text.rindex(match.value)
            if (pieces := list(self._typing.pieces(at, at + len(match.value))))[1:]:
                self._found[match] = None
                for row, _ in pieces:
                    self._report([match], row, "several actions")

    def screen(self, row: str, side: str, is_blank: bool) -> None:
        if is_blank:
            self._add("blank-screens", row, side)

    def tree(self, row: str, side: str, tree: Tree | None) -> None:
        """For a side that has an XML file."""
        if not (tree and tree.complete and tree.showing):
            self._add("unreadable-trees", row, side)

    def tree_text(self, row: str, side: str, text: str, file: str | None = None) -> None:
        if hash(text) not in self._in_trees:  # siblings share one
            is_xml = text.lstrip().startswith("<")
            new = set(text.split("<" if is_xml else "\n")) - self._seen
            self._seen |= new
            self._scan(sorted(set(_in_elements(new) if is_xml else "\t".join(new).split("\t"))), is_new=not is_xml)
            self._in_trees[hash(text)] = self._among([text, html.unescape(text)] if self._found else [])
        self._report(self._in_trees[hash(text)], row, f"tree {side}", file)

    def texts(self, row: str | None, column: str, value: object) -> None:
        """Every text in `value`, at any depth."""
        self._scan(texts := list(_texts_in(value)))
        self._report(self._among(texts), row, column)

    def forget_texts(self) -> None:
        """To save memory, once its walk is done."""
        self._seen, self._in_trees, self._typing = set(), {}, Typing()

    def _scan(self, texts: list[str], is_new: bool = False) -> None:
        new = texts if is_new else [text for text in texts if text not in self._seen]
        self._seen.update(new)
        self._found |= dict.fromkeys(each for text in new if re.search(WORTH_A_LOOK, text) for each in matches_in(text))

    def _among(self, texts: list[str]) -> list[Match]:
        return [match for match in self._found if any(match.value in text for text in texts)]

    def _report(self, matches: Iterable[Match], row: str | None, column: str, file: str | None = None) -> None:
        self.sightings += (
            Sighting(each.finding, self._id, row, f"{each.kind}, in {column}", match=each, file=file)
            for each in matches
        )

    def _add(self, name: str, row: str | None, detail: str = "") -> None:
        self.sightings.append(Sighting(name, self._id, row, detail))


def in_candidates(candidates: Iterable[Candidate]) -> Iterator[Sighting]:
    """They go into the log word for word."""
    for candidate in candidates:
        inspector = Inspector(f"the review of {candidate.recording_id}, version {candidate.version}")
        for name, value in candidate:
            inspector.texts(None, name, value)
        yield from (each._replace(in_candidate=True) for each in inspector.sightings)


def _in_elements(elements: Iterable[str]) -> Iterator[str]:
    return (html.unescape("".join(found)) for found in set(XML_VALUE.findall("<".join(elements))))


def _texts_in(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, Mapping):
        for key, inner in value.items():
            # Under a key such as api_key, any text is a secret.
            is_named = isinstance(inner, str) and re.search(r"passw|secret|api_?key", str(key), re.IGNORECASE)
            yield from [f'{key} = "{inner}"'] if is_named else _texts_in(inner)
    elif isinstance(value, list | tuple):
        for inner in value:
            yield from _texts_in(inner)
