"""Which of a file's columns is which of ours. A name that leaves any doubt is an error, never a guess.

A `ClassLabel` gives its name, and a binary id its text or its hexadecimal digits. A struct's fields become columns such
as `meta.app`. Four bare numbers under `bbox` could be a size or corners, so they stay in `extra`.
"""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import cached_property

import pyarrow as pa

from agentnet_wm.actions.scales import PointScale
from agentnet_wm.core.counts import grouped
from agentnet_wm.core.errors import Error
from agentnet_wm.core.labels import SIDES
from agentnet_wm.dataset.trees import RowTrees
from agentnet_wm.formats.fields import WalkFields
from agentnet_wm.formats.files import plain_key
from agentnet_wm.screens.image_files import SCREEN_SUFFIXES

GivenMapping = Mapping[str, str | None]
"""From our name to theirs. None says that a column of our name means something else there."""

BULKY = (*SIDES, *RowTrees._fields)
OF_A_ROW = (
    "step", "transition_role", "branch_index", "action_nl", "candidate_origin", "state_id", "next_state_id",
    "parent_step", "abandoned",
)  # fmt: skip
OF_A_WALK = (*WalkFields.model_fields, "task_id", "split", "collection_round")

# The first that a file has wins.
_KNOWN = {name: (name,) for name in (*OF_A_ROW, *OF_A_WALK, *BULKY, "action_target", "parent_transition_id")} | {
    "action": ("action.executed", "action_executed", "action_pyautogui", "action_code", "action"),
    "trajectory_id": ("trajectory_id", "walk_id", "episode_id"),
    "split_key": ("split_key", "recording_id"),
    "step": ("step", "step_index", "step_idx", "step_id"),
    "application": ("application", "app"),
    "archive": ("archive", "shard"),
}
_SETTINGS = ("points",)  # which the mapping takes too, though they name no column
NEIGHBOURS = {"after": "next", "before": "previous"}
"""In a mapping, they stand for the screen of the step after, or before."""
_SCREEN_WORDS = {"screen", "screenshot", "shot", "image", "img", "frame", *SCREEN_SUFFIXES}
_TREE_WORDS = {"a11y", "accessibility", "atspi", "axtree", "tree", "xml"}
_TEXT_WORDS = {"text", "txt", "tsv", "linearized", "linearised"}
_FILE_WORDS = {"path", "file", "filename", "bytes", "b64", "base64"}

_SCREEN_FILE = re.compile(rf".*\.({'|'.join(SCREEN_SUFFIXES)})(::.*)?\Z", re.IGNORECASE)
SCREEN_AS_TEXT = re.compile(r"(?:data:image/[\w.+-]+;base64,|(?=iVBORw0K|/9j/|UklGR|Qk.{6}AA)(?=.{40}))")
_TREE = re.compile(r"\s*(<\?xml|<desktop|<hierarchy|tag\tname\t)|.*\.(xml|a11y\.txt)\Z")


def checked(given: GivenMapping | None) -> dict[str, str | None]:
    if not isinstance(given, Mapping | None) or not all(
        isinstance(each, str | None) for each in (given or {}).values()
    ):
        raise Error(f'Expected a mapping from our column names to theirs, such as {{"before": "shot_0"}}: {given!r}.')
    mapping = {"action" if ours == "action.executed" else ours: theirs for ours, theirs in (given or {}).items()}
    for ours in (ours for ours in mapping if ours not in (*_KNOWN, *_SETTINGS)):
        raise Error(
            f"The mapping goes from our names to theirs, and {ours!r} is not ours: {', '.join(sorted(_KNOWN))}."
        )
    if points := mapping.get("points"):
        PointScale.parse(points)
    return mapping


def named_columns(mapping: GivenMapping) -> dict[str, str]:
    return {
        ours: name
        for ours, name in mapping.items()
        if name not in (None, NEIGHBOURS.get(ours)) and name and ours not in _SETTINGS
    }


def holds_screens(name: str, kind: pa.DataType) -> bool:
    """As far as its name and its type tell."""
    words = {word.removesuffix("s") for word in _words(name)}
    is_text = pa.types.is_string(kind) or pa.types.is_large_string(kind)
    return bool(words & _SCREEN_WORDS) and (holds_bytes(kind) or (is_text and words <= _SCREEN_WORDS | _FILE_WORDS))


def flattened(table: pa.Table, whole: Collection[str | None]) -> pa.Table:
    """A struct's fields become columns such as `action.executed`, unless it is an image, a target or `whole`."""
    columns: dict[str, pa.ChunkedArray] = {}
    for name, column in zip(table.column_names, table.columns, strict=True):
        if _is_opened(name, column.type, whole):
            inner = flattened(pa.table({name: column}).flatten(), whole)
            columns |= zip(inner.column_names, inner.columns, strict=True)
        else:
            columns[name] = column
    return pa.table(columns)


def _is_opened(name: str, kind: pa.DataType, whole: Collection[str | None]) -> bool:
    return pa.types.is_struct(kind) and not ("bytes" in kind.names or name in whole or "target" in _words(name))


def _kept_whole(schema: pa.Schema, mapped: Iterable[str | None], where: str) -> set[str | None]:
    """Also each struct with a field that would be called what another column is: `m` beside `m.a`."""
    whole = set(mapped)

    def columns(fields: Iterable[pa.Field], above: tuple[str, ...]) -> Iterator[tuple[str, ...]]:
        for field in fields:
            path = (*above, field.name)
            yield from columns(field.type, path) if _is_opened(".".join(path), field.type, whole) else [path]

    while same := next((paths for paths in grouped(columns(schema, ()), ".".join).values() if paths[1:]), None):
        if len(set(same)) < len(same):
            raise Error(f"{where} has two columns called {'.'.join(same[0])}. Rename one.")
        whole.add(".".join(max(same, key=len)[:-1]))
    return whole


class ColumnMap:
    """For one file, since the shards of a dataset may differ."""

    def __init__(self, schema: pa.Schema, given: GivenMapping, where: str) -> None:
        action = next((field.type for field in schema if field.name == "action"), pa.null())
        is_one_value = pa.types.is_struct(action) and "executed" not in action.names and "action" not in given
        self.whole = _kept_whole(schema, [*given.values(), *["action"] * is_one_value], where)
        flat = flattened(schema.empty_table(), self.whole).schema
        self.types: dict[str, pa.DataType] = dict(zip(flat.names, flat.types, strict=True))
        self._given, self._where = given, where
        self.theirs = {
            ours: name for ours, name in given.items() if name in self.types and name and ours not in _SETTINGS
        }
        """By our name."""
        self.points = given.get("points")
        self.borrowed = next(
            (s for s, word in NEIGHBOURS.items() if given.get(s) == word and s not in self.theirs), None
        )
        """The side that is a neighbouring row's screen and tree."""
        spelled = {plain_key(name): name for name in reversed(self.types) if name not in self.theirs.values()}
        for ours in (ours for ours in _KNOWN if ours not in given):
            if found := next((spelled[name] for name in _KNOWN[ours] if name in spelled), None):
                self.theirs[ours] = found

    @property
    def has_transitions(self) -> bool:
        return bool(self.theirs.keys() & {"step", "action"})

    @property
    def gives_paths(self) -> bool:
        return any(not holds_bytes(self.types[self.theirs[side]]) for side in SIDES if side in self.theirs)

    def settle(self) -> None:
        """Find the screens and trees, and refuse a file that lacks what a row needs."""
        if side := self.borrowed:
            own = SIDES[side == "before"]
            if own not in self.theirs:
                raise self._refusal(f"{side} is another row's screen, and no column is named as {own}", [own])
            self.theirs |= {ours.replace(own, side): name for ours, name in self.theirs.items() if ours.startswith(own)}
        self._find_trees()
        self._find_screens()
        if not self.theirs.keys() & {"trajectory_id", "task_id", "split_key"}:
            raise self._refusal("no column says which walk a row belongs to", ["trajectory_id"])
        if lacking := [ours for ours in ("step", "action") if ours not in self.theirs]:
            raise self._refusal(f"no column is known to hold the {' or the '.join(lacking)}", lacking)

    @cached_property
    def unknown(self) -> list[str]:
        """They go to `extra`."""
        return [name for name in self._others() if not self._is_bulky(name)]

    @property
    def left_out(self) -> list[str]:
        """Images and bytes that are not the screens."""
        return [name for name in self._others() if self._is_bulky(name)]

    @property
    def light(self) -> list[str]:
        """All that opening reads."""
        return list(dict.fromkeys([*(name for ours, name in self.theirs.items() if ours not in BULKY), *self.unknown]))

    def refuse_overlooked(self, table: pa.Table) -> None:
        """Screens or trees that only their values give away. The dataset would seem to have none."""
        textual = (name for name in self.unknown if not pa.types.is_temporal(table[name].type))
        firsts = {name: table[name].drop_null()[:1].to_pylist() for name in textual}
        texts = {name: value for name, values in firsts.items() for value in values if isinstance(value, str)}
        if not self._says(SIDES) and (found := [name for name in texts if _is_a_screen(texts[name])]):
            raise self._which_screens(found)
        if not self._says(RowTrees._fields) and (found := [name for name in texts if _TREE.match(texts[name])]):
            raise self._which_trees(found)

    def _others(self) -> list[str]:
        taken = {name for ours, name in self.theirs.items() if ours != "archive"}
        return [name for name in self.types if name not in taken]

    def _is_bulky(self, name: str) -> bool:
        return holds_bytes(self.types[name]) and _words(name)[-1:] not in (["id"], ["uuid"])

    def _says(self, ours: Iterable[str]) -> bool:
        return any(name in self.theirs or name in self._given for name in ours)

    def _find_trees(self) -> None:
        """A name that does not say the form stands for both, and each value is then told by its first character."""
        for side in SIDES:
            words = {name: set(_words(name)) for name in self._others()}
            named = [
                name
                for name, own in words.items()
                if own & _TREE_WORDS and own - _TREE_WORDS - _TEXT_WORDS - _FILE_WORDS == {side}
            ]
            xml = [name for name in named if "xml" in words[name]]
            text = [name for name in named if words[name] & _TEXT_WORDS and name not in xml]
            either = [name for name in named if name not in xml + text]
            for ours, found in ((f"{side}_a11y_xml", xml or either), (f"{side}_a11y_text", text or either)):
                if found and not self._says([ours]):
                    if found[1:]:
                        raise self._which_trees(found)
                    self.theirs[ours] = found[0]

    def _find_screens(self) -> None:
        others = self._others()
        images = [name for name in others if self._is_bulky(name) or {"b64", "base64"} & set(_words(name))]
        paths = [name for name in others if set(_words(name)) - _SCREEN_WORDS - _FILE_WORDS in ({"before"}, {"after"})]
        if not self._says(SIDES):
            if len(pairs := _pairs(images) or _pairs(paths)) == 1:
                self.theirs |= zip(SIDES, pairs[0], strict=True)
            elif images or paths:
                raise self._which_screens(images or paths)
        elif not all(self._says([side]) for side in SIDES) or (
            (images or paths) and any(self._given.get(side) and side not in self.theirs for side in SIDES)
        ):  # the mapping names a column that only other shards have
            raise self._which_screens([*(self.theirs[side] for side in SIDES if side in self.theirs), *images, *paths])

    def _which_screens(self, found: list[str]) -> Error:
        refusal = self._refusal(f"it cannot be told which of {', '.join(found)} is the screen before or after", SIDES)
        return Error(f'{refusal} With one screen a row, give "next" for after, or "previous" for before.')

    def _which_trees(self, found: list[str]) -> Error:
        wanted = [f"{side}_a11y_xml" for side in SIDES]
        cause = f"it cannot be told which of {', '.join(found)} is the tree before or after"
        return self._refusal(f"{cause} (the tab-separated form is before_a11y_text and after_a11y_text)", wanted)

    def _refusal(self, cause: str, wanted: Iterable[str]) -> Error:
        listed = ", ".join(f"{name} ({_shown(kind)})" for name, kind in self.types.items())
        in_python = ", ".join(f'"{ours}": "COLUMN"' for ours in wanted)
        flags = " ".join(f"--map {ours}=COLUMN" for ours in wanted)
        return Error(f"{self._where}: {cause}. Its columns: {listed}.\nPass mapping={{{in_python}}}, or {flags}.")


def _is_a_screen(text: str) -> bool:
    return bool(SCREEN_AS_TEXT.match(text) or _SCREEN_FILE.match(text))


def _words(name: str) -> list[str]:
    return re.findall("[a-z0-9]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower())


def _pairs(names: list[str]) -> list[tuple[str, str]]:
    """Those that differ only in saying before and after."""
    by_words = {tuple(_words(name)): name for name in names}
    swapped = {name: tuple("after" if word == "before" else word for word in own) for own, name in by_words.items()}
    return [(name, by_words[other]) for name, other in swapped.items() if by_words.get(other, name) != name]


def holds_bytes(kind: pa.DataType) -> bool:
    inner = (kind.field(place).type for place in range(kind.num_fields))
    return kind in (pa.binary(), pa.large_binary(), pa.binary_view()) or any(map(holds_bytes, inner))


def _shown(kind: pa.DataType) -> str:
    return "image" if pa.types.is_struct(kind) and "bytes" in kind.names else str(kind).partition("<")[0]
