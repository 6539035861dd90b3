"""Blocks of our own over someone else's row groups, and reading their screens and trees.

A block has whole steps, in the index's order, wherever their rows lie. Ordinarily it is a row group, shifted to end
with a step. Shuffled rows, or very large row groups, would be read many times over, so those are unpacked once.
"""

import base64
import re
import threading
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from itertools import groupby, product
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from agentnet_wm.core.labels import SIDES
from agentnet_wm.dataset.foreign.mapping import SCREEN_AS_TEXT
from agentnet_wm.dataset.foreign.owners import ARCHIVE, Member
from agentnet_wm.dataset.foreign.paths import EveryPath, NamedFiles, Wanted
from agentnet_wm.dataset.foreign.shards import Shard
from agentnet_wm.dataset.foreign.walks import FoundWalk, RowPlace
from agentnet_wm.dataset.rows import Block, SharedBatch
from agentnet_wm.formats.files import BadFile, refuse_pointer
from agentnet_wm.screens.tile_table import StoredTiles

Value = bytes | BadFile | None
"""A screen's file or a tree's UTF-8, or why it cannot be had."""

_MOST_ROWS = 100
_MOST_READS = 3  # of one row group, by different blocks

_TREE_PATH = re.compile(r"[^<\t\n]{1,1000}\.(xml|txt|tsv|json)(::.*)?", re.IGNORECASE)

_Group = tuple[int, int]
"""A shard's number, and a row group of it."""


class RowAt(NamedTuple):
    shard: int
    group: int
    row: int
    item: int
    """Its place in a row's list, or -1."""
    items: int
    """How long that list should be, or -1."""


class Locator(NamedTuple):
    """Where a row of the index lies."""

    own: RowAt
    other: RowAt
    """With one screen a row, that of its other screen."""
    names: tuple[str, ...]
    archive: str | None

    @classmethod
    def every(cls, batch: pa.RecordBatch) -> list["Locator"]:
        return [
            cls(RowAt(*row["own"]), RowAt(*row["other"]), row["names"], row["archive"]) for row in batch.to_pylist()
        ]


LOCATORS = pa.schema(
    [
        *((name, pa.list_(pa.int64())) for name in ("own", "other")),
        ("names", pa.list_(pa.string())),
        ("archive", pa.string()),
    ]
)


def row_at(place: RowPlace, numbers: dict[Shard, int]) -> RowAt:
    return RowAt(numbers[place.shard], *place.shard.place_of(place.row))


def steps_of(found: FoundWalk, numbers: dict[Shard, int]) -> Iterator[list[Locator]]:
    rows = zip(found.walk.transitions, found.places, found.neighbours, found.archives, strict=True)
    for _, siblings in groupby(rows, lambda row: row[0].fields.step):
        yield [
            Locator(
                row_at(own, numbers),
                row_at(other, numbers),
                found.names,
                str(name) if ARCHIVE.search(str(name)) else None,
            )
            for _, own, other, name in siblings
        ]


def starts_a_block(step: list[Locator], block: list[Locator]) -> bool:
    return bool(block) and (step[0].own[:2] != block[0].own[:2] or len(block) + len(step) > _MOST_ROWS)


class BlockReader:
    def __init__(
        self, shards: Sequence[Shard], named: dict[str, NamedFiles], locators: SharedBatch, spans: dict[Block, range]
    ) -> None:
        """`named` goes by location, and `spans` gives each block's places among the `locators`."""
        self._shards, self._named, self._locators, self.spans = shards, named, locators, spans
        self._room = shards[0].files.cache_dir / "unpacked"
        shard, group = (pc.list_element(locators.batch["own"], place).to_pylist() for place in (0, 1))
        reads = Counter(each for span in spans.values() for each in {(shard[at], group[at]) for at in span})
        self._scattered = {each for each, times in reads.items() if times > _MOST_READS}
        self._last = threading.local()
        self._every_path: dict[tuple[str, str], EveryPath] = {}

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_last": None, "_every_path": {}}

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state, _last=threading.local())

    @contextmanager
    def unpacking_in(self, folder: Path) -> Iterator[None]:
        """For a reader that passes once, and must leave nothing in the cache."""
        usual, self._room = self._room, folder
        try:
            yield
        finally:
            self._room, self._last = usual, threading.local()

    def values(self, block: Block, columns: Sequence[str]) -> dict[str, list[Value]]:
        """Each thread keeps its last block, which is read once to examine it and once to use it.

        It also keeps that block's row groups, since the next block starts in one of them.
        """
        span = self.spans[block]
        locators = Locator.every(self._locators.batch[span.start : span.stop])
        last: dict[str, Any] = vars(self._last)
        if last.get("block") != block:
            needed = {cell[:2] for locator in locators for cell in locator[:2]}
            groups = {key: column for key, column in last.get("groups", {}).items() if key[0] in needed}
            last.update(block=block, groups=groups, values={}, decoded={})
        for screens in (True, False):
            if lacking := [ours for ours in columns if ours not in last["values"] and (ours in SIDES) == screens]:
                last["values"] |= self._read(locators, lacking, screens, last["groups"])
        return {ours: last["values"][ours] for ours in columns}

    def decoded(self, block: Block) -> dict[str, StoredTiles]:
        """Room for the screens of this thread's last block, which goes when it reads another."""
        last: dict[str, Any] = vars(self._last)
        return last["decoded"] if last.get("block") == block else {}

    def _read(
        self, locators: list[Locator], columns: list[str], screens: bool, groups: dict[tuple[_Group, str], pa.Array]
    ) -> dict[str, list[Value]]:
        found = {ours: [self._cell(locator, ours, groups) for locator in locators] for ours in columns}
        named = self._named[self._shards[locators[0].own.shard].files.location]
        members = (cell for cells in found.values() for cell in cells if isinstance(cell, Member))
        files = named.read(members, screens, self._room)
        return {
            ours: [
                self._checked(files[cell] if isinstance(cell, Member) else cell, locator, ours)
                for cell, locator in zip(cells, locators, strict=True)
            ]
            for ours, cells in found.items()
        }

    def _cell(self, locator: Locator, ours: str, groups: dict[tuple[_Group, str], pa.Array]) -> Value | Member:
        at = self._place(locator, ours)
        shard, group = self._shards[at.shard], at[:2]
        if (name := shard.columns.theirs.get(ours)) is None:
            return None
        if (group, name) not in groups:
            if group in self._scattered:
                groups[group, name] = shard.unpacked_column(at.group, name, self._room)
            else:
                groups[group, name] = shard.column(at.group, name)
        cell = groups[group, name][at.row]
        if at.item >= 0 and cell.is_valid and hasattr(cell, "values") and not isinstance(cell, pa.StructScalar):
            if at.item >= len(cell) or (ours in SIDES and at.items not in (-1, len(cell))):
                return BadFile(f"is in a list of {len(cell)} in the column {name}, which does not fit its actions.")
            cell = cell[at.item]
        if isinstance(cell := cell.as_py(), dict) and "bytes" in cell:
            cell = cell["bytes"] or cell.get("path")
        if isinstance(cell, str) and ours in SIDES and (start := SCREEN_AS_TEXT.match(cell)):
            try:
                return base64.b64decode(cell[start.end() :] + "==")
            except ValueError:
                return BadFile("is not whole base64 text.")
        if isinstance(cell, str) and cell and (ours in SIDES or _TREE_PATH.fullmatch(cell)):
            return self._member(cell, locator, ours)
        if not isinstance(cell, str | bytes | None):
            return BadFile(f"is {shard.columns.types[name]} in the column {name}. Expected a file or a path.")
        return (cell.encode() if isinstance(cell, str) else cell) or None

    def _place(self, locator: Locator, ours: str) -> RowAt:
        side = self._shards[locator.own.shard].columns.borrowed
        return locator.other if side and ours.startswith(side) else locator.own

    def _member(self, path: str, locator: Locator, ours: str) -> Value | Member:
        shard = self._shards[self._place(locator, ours).shard]
        key = shard.files.location, ours.removeprefix("before").removeprefix("after")
        if key not in self._every_path:
            self._every_path[key] = cache(partial(self._paths, *key))
        named, given = self._named[shard.files.location], _in_archive(path, locator.archive)
        try:
            return named.find(given, shard.file, locator.names, self._every_path[key], ours in SIDES, self._room)
        except BadFile as fault:
            return fault

    def _paths(self, location: str, kind: str) -> dict[Wanted, set[str]]:
        """On both sides, as one walk's last `after` may be called what a longer one's next `before` is."""
        walks = defaultdict[Wanted, set[str]](set)
        cells = cache(lambda number, ours: self._shards[number].paths(ours))
        for locator, side in product(Locator.every(self._locators.batch), SIDES):
            if (shard := self._shards[(at := self._place(locator, side)).shard]).files.location == location:
                path = cells(at.shard, side + kind)[shard.row_at(at.group, at.row)]
                if path := next(iter(path[at.item :]), None) if isinstance(path, list) else path:
                    walks[Wanted.of(_in_archive(path, locator.archive), shard.file)].add(locator.names[0])
        return walks

    def _checked(self, value: Value, locator: Locator, ours: str) -> Value:
        if not isinstance(value, bytes):
            return value
        try:
            refuse_pointer(value)
            text = None if ours in SIDES else value.decode("utf-8-sig")
        except BadFile as fault:
            return fault
        except UnicodeDecodeError:
            return BadFile("is not UTF-8 text.")
        if text is None:
            return value
        theirs, side = self._shards[locator.own.shard].columns.theirs, ours.partition("_")[0]
        in_one_column = theirs.get(f"{side}_a11y_xml") == theirs.get(f"{side}_a11y_text")
        return None if in_one_column and text.lstrip().startswith("<") != ours.endswith("xml") else text.encode()


def _in_archive(path: str, archive: str | None) -> str:
    return f"{archive}::{path}" if archive and archive not in path else path
