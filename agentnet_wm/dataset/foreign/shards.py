"""One file of someone else's dataset: its text, which is read once and cached, and its bulky columns."""

import re
from bisect import bisect_right
from collections.abc import Iterator
from functools import partial
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.compute as pc

from agentnet_wm.core.errors import Error
from agentnet_wm.dataset.foreign.class_labels import by_name, labels_in
from agentnet_wm.dataset.foreign.episodes import COUNT, ITEM, ROW, Episodes
from agentnet_wm.dataset.foreign.files import ForeignFiles
from agentnet_wm.dataset.foreign.mapping import ColumnMap, GivenMapping, flattened, holds_bytes
from agentnet_wm.dataset.foreign.tables import ArrowTable, ParquetTable
from agentnet_wm.dataset.rows import mapped
from agentnet_wm.stores.cache import read_cached
from agentnet_wm.stores.store import PlainFile

_NULL = "__HIVE_DEFAULT_PARTITION__"


class Shard:
    def __init__(self, files: ForeignFiles, file: PlainFile, split: str | None, mapping: GivenMapping) -> None:
        self.files, self.file, self.split = files, file, None if "split" in mapping else split
        self.where = f"{files.location}: {file.name}"
        self._table = table = (ArrowTable if file.name.endswith(".arrow") else ParquetTable)(files, file)
        self._episodes = episodes = Episodes.of(table.schema, mapping)
        schema = episodes.schema if episodes else table.schema
        # pandas and Spark move a column into the folders' names, as in application=gimp/.
        named = re.findall(r"([^/=]+)=([^/]*)/", file.name)
        self._constants = {
            key: None if text == _NULL else unquote(text) for key, text in named if key not in schema.names
        }
        schema = pa.schema([*schema, *((key, pa.string()) for key in self._constants)])
        self.columns = ColumnMap(schema, episodes.mapping if episodes else mapping, self.where)
        self._whole = self.columns.whole
        self.rows, self._starts = sum(table.groups), [0, *accumulate(table.groups)]
        self._labels = labels_in(table.metadata, files.features_of(file))
        self._screens: list[tuple[int, int, int]] = []
        """In a file of episodes, for each row of `text`: the row, the place in it, and its number of screens."""

    def text(self) -> pa.Table:
        """Every row, without its screens and trees."""
        names = [name for name in self.columns.light if name not in self._constants]
        table = self._steps(self._episodes, names) if self._episodes else self._small(names)
        table = table.cast(pa.schema([field.with_type(_takeable(field.type)) for field in table.schema]))
        for key, value in self._constants.items():
            table = table.append_column(key, pa.repeat(pa.scalar(value, pa.string()), len(table)))
        for place, name in enumerate(table.column_names):
            if any(f"{path}.".startswith(f"{name}.") for path in self._labels):
                table = table.set_column(place, name, pa.array(self._labelled(name, table[name])))
        self.columns.refuse_overlooked(table)
        return table

    def paths(self, ours: str) -> list[Any]:
        """Each row's text in a column of screens or trees, or a list of them. An image's bytes are not fetched."""
        name = self.columns.theirs.get(ours, "")
        if self._episodes and name in self._episodes.lists:
            lists = self._small([name])[name].to_pylist()
            return [[each.get("path") if isinstance(each, dict) else each for each in cell or ()] for cell in lists]
        kind = self.columns.types.get(name, pa.null())
        if pa.types.is_struct(kind) and "path" in kind.names:
            name += ".path"
        elif not name or name in self._constants or holds_bytes(kind):
            return [None] * self.rows
        return [cell if isinstance(cell, str) else None for cell in self._small([name])[name].to_pylist()]

    def row_at(self, group: int, place: int) -> int:
        return self._starts[group] + place

    def place_of(self, row: int) -> tuple[int, int, int, int]:
        """For a row of `text`: its row group and its place in that; and its place among how many screens, or -1."""
        row, item, count = self._screens[row] if self._episodes else (row, -1, -1)
        group = bisect_right(self._starts, row) - 1
        return group, row - self._starts[group], item, count

    def describe(self, row: int) -> str:
        return (
            "{} row {}, screen {}".format(self.where, *self._screens[row])
            if self._screens
            else f"{self.where} row {row}"
        )

    def column(self, group: int, name: str) -> pa.ChunkedArray:
        return flattened(self._table.read([name], group), self._whole)[name]

    def unpacked_column(self, group: int, name: str, folder: Path) -> pa.ChunkedArray:
        """From a copy in which any row can be read alone, for a row group that many blocks draw on."""

        def unpack(workshop: Path) -> Path:
            schema = pa.schema([self._table.schema.field(name) if self._episodes else (name, self.columns.types[name])])
            with pa.ipc.new_stream(str(workshop / "column"), schema) as sink:
                for some in self._table.pieces(group, name):
                    sink.write_table(flattened(some, self._whole).select([name]))
            return workshop / "column"

        held = read_cached(folder / self.files.cache_path(self.file, group, name).name, unpack, mapped)
        return pa.ipc.open_stream(held).read_all()[name]

    def _steps(self, episodes: Episodes, names: list[str]) -> pa.Table:
        """A row for each screen."""
        tops = [name for name in episodes.schema.names if any(f"{each}.".startswith(f"{name}.") for each in names)]
        held = ["messages", "metadata"] if episodes.is_chat else [n for n in tops if n in self._table.schema.names]
        steps = episodes.steps(self._small(held).to_pylist(), partial(self._count, episodes.screens), self.where)
        self._screens = [(step[ROW], step[ITEM], step.get(COUNT, -1)) for step in steps]
        table = pa.Table.from_pylist(steps, pa.schema(map(episodes.schema.field, tops)))
        return flattened(table, self._whole).select(names)

    def _count(self, name: str, actions: list[int]) -> list[int]:
        """Each row's screens. The footer mostly tells, and reading a row checks it."""
        counts = list[int]()
        for group, (start, stop) in enumerate(pairwise(self._starts)):
            own, total = actions[start:stop], self._table.items_in(group, name)
            if total == sum(own) + len(own) and all(own):
                counts += (each + 1 for each in own)
            elif total == sum(own) and all(own):
                counts += own
            else:
                pieces = self._table.pieces(group, name)
                counts += (n or 0 for some in pieces for n in pc.list_value_length(some[name]).to_pylist())
        return counts

    def _small(self, names: list[str]) -> pa.Table:
        """Whole columns, which are cached."""

        def read(folder: Path) -> Path:
            whole = self._whole - {name.removesuffix(".path") for name in names if name not in self.columns.types}
            table = flattened(self._table.read(names), {*whole, *names} if self._episodes else whole).select(names)
            try:
                table.validate(full=True)  # Parquet's reader does not check that text is UTF-8
            except pa.ArrowException as error:
                raise Error(f"{self.where} cannot be read ({error}).") from None
            with pa.ipc.new_stream(str(folder / "text"), table.schema) as sink:
                sink.write_table(table)
            return folder / "text"

        held = read_cached(self.files.cache_path(self.file, names), read, Path.read_bytes)
        return pa.ipc.open_stream(held).read_all()

    def _labelled(self, name: str, column: pa.ChunkedArray) -> Iterator[object]:
        # Beside a struct `m` with a label `a`, a plain column may be called `m.a` too.
        is_namesake = any(name.startswith(f"{other}.") for other in self.columns.types)
        for row, value in enumerate(column.to_pylist()):
            try:
                yield value if is_namesake else by_name(value, name, self._labels)
            except KeyError as number:
                raise Error(f"{self.where} row {row}: {name} has the label {number}, which has no name.") from None


def _takeable(kind: pa.DataType) -> pa.DataType:
    """Arrow cannot take rows from the kind of text that Polars writes."""
    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(_takeable(field.type)) for field in kind])
    return pa.large_string() if kind == pa.string_view() else kind
