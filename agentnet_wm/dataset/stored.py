"""The source over datasets that this package wrote: one or more logs, each fixed at a revision, read as one."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from agentnet_wm.core.account import Account
from agentnet_wm.core.columns import COLUMNS, IMAGE, arrow_schema
from agentnet_wm.core.counts import UNKNOWN_DIGEST
from agentnet_wm.core.errors import Error
from agentnet_wm.core.labels import SIDES, Config
from agentnet_wm.core.work import Threads
from agentnet_wm.dataset.rows import Block
from agentnet_wm.dataset.source import DifferentWalks, Pin, Source
from agentnet_wm.dataset.storage import FileFacts
from agentnet_wm.screens.decoding import MAX_PIXELS
from agentnet_wm.stores.cache import despite_clearing
from agentnet_wm.stores.later_notices import later_notices
from agentnet_wm.stores.log import StoredFile, account_of, notices_in, owners
from agentnet_wm.stores.store import Store, View

_AT_ONCE = 8


@dataclass(frozen=True)
class _Part:
    store: Store
    commit: str | None
    file: StoredFile

    def fetch(self) -> Path:
        return self.store.fetch(self.commit, self.file)

    def read(self) -> bytes:
        return despite_clearing(lambda: self.fetch().read_bytes())


class Parts:
    """The `Storage` of stored datasets. A block is a row group of a part."""

    def __init__(self, opened: Sequence[tuple[Store, View]]) -> None:
        self._parts = {part.file.path: part for part in _parts(opened, "default")}

    def __contains__(self, file: str) -> bool:
        return file in self._parts

    def facts(self, file: str) -> FileFacts:
        part = self._parts[file]
        return FileFacts(part.store.location, part.file.sha256, part.file.rows, part.file.size)

    def read(self, block: Block, columns: Sequence[str], repeated: Sequence[str] = ()) -> pa.Table:
        part, kinds = self._parts[block.file], {column.name: column.type for column in COLUMNS["default"]}
        dictionary = {f"{name}.bytes" if kinds[name] == IMAGE else name for name in repeated}
        try:
            with part.store.open(part.commit, part.file) as file:
                footer = pq.read_metadata(file)
                held = {leaf.path for leaf in footer.schema} & dictionary
                # Pre-buffering fetches neighbouring columns at once. A piece has no hash, but its pages have sums.
                parquet = pq.ParquetFile(
                    file, metadata=footer, read_dictionary=held, pre_buffer=True, page_checksum_verification=True
                )
                table = parquet.read_row_group(block.number, columns, use_threads=False)
        except (pa.ArrowException, OSError) as error:
            raise Error(f"{part.store.location}: {block.file} cannot be read ({error}).") from error
        return _filled(table, {name: kinds[name] for name in columns})

    def fetch(self, file: str) -> None:
        self._parts[file].fetch()


class StoredSource(Source):
    def __init__(self, opened: Sequence[tuple[Store, View]], cache_dir: Path, apply_notices: bool | str = True) -> None:
        """Nothing is fetched or checked until it is needed."""
        self._opened, self._logs, self._parts = opened, [view.log for _, view in opened], Parts(opened)
        self._fetched: dict[StoredFile, bytes] = {}  # until they are parsed
        pins = [Pin(store.location, view.log.revision, str(view.log.digest)) for store, view in opened]
        self.kept_splits = {key: split for log in self._logs for key, split in log.kept_splits.items()}
        self._where = " + ".join(pin.location for pin in pins)
        later = later_notices(opened).notices
        super().__init__(pins, self._parts, cache_dir, notices_in(self._logs), apply_notices, later_notices=later)

    def fetched(self) -> Self:
        """With the index and the ledger fetched now, so that whatever was opened once also opens offline."""
        self._owners()
        self._fetch("index", "walks")
        return self

    def _account(self) -> Account:
        return account_of(*self._logs)

    def _published_ledger(self) -> pa.Table:
        return self._table("walks")

    def _published_index(self) -> pa.Table:
        """Readers take paths, places and sizes from the index, and it may be anyone's."""
        index = self._table("index")
        sound = [all(file in self._parts for file in index["part"].unique().to_pylist())]
        sound += (_within(index[name], 0) for name in ("row_group", "row_in_group"))
        for side in SIDES:
            sizes = index.select([f"{side}_width", f"{side}_height"])
            if (hashes := index[f"{side}_hash"]).null_count:
                sizes = sizes.filter(pc.is_valid(hashes))
            sound += (_within(column, 1, MAX_PIXELS) for column in (*sizes.columns, pc.multiply(*sizes.columns)))
        if not all(sound):
            raise Error(f"{self._where}: the index names a part or a size that cannot be. It is damaged.")
        return index

    def _fetch(self, *configs: Config) -> None:
        parts = [part for each in configs for part in _parts(self._opened, each) if part.file not in self._fetched]
        with Threads(_AT_ONCE) as pool:
            self._fetched |= zip((part.file for part in parts), pool.map(_Part.read, parts), strict=True)

    def _table(self, config: Config) -> pa.Table:
        def read(file: StoredFile) -> pa.Table:
            return read_table(pa.BufferReader(self._fetched[file]), file, self._where)

        owner, tables = self._owners(), []
        self._fetch(config)
        for number, log in enumerate(self._logs):
            with Threads(pa.cpu_count()) as pool:  # a file each is quicker than a column each
                files = list(pool.map(read, log.files(config)))
            table = pa.concat_tables(files) if files else arrow_schema(config).empty_table()
            if others := [name for name in log.walks if owner[name] != number]:
                table = table.filter(pc.invert(pc.is_in(table["trajectory_id"], pa.array(others))))
            tables.append(table)
        self._fetched = {file: data for file, data in self._fetched.items() if file.config != config}
        if len(tables) == 1:
            return tables[0]
        # A batch lies in one round. So an earlier revision is a prefix of a later one, as it is for one source.
        batches = (batch for table in tables for batch in table.to_batches() if len(batch))
        in_order = sorted(batches, key=lambda batch: batch["collection_round"][0].as_py())
        return pa.Table.from_batches(in_order, arrow_schema(config))

    def _owners(self) -> dict[str, int]:
        owner = owners(self._logs)
        for number, log in enumerate(self._logs):
            for name, walk in log.walks.items():
                digests = {self._logs[owner[name]].walks[name].content_digest, walk.content_digest}
                if len(digests - {UNKNOWN_DIGEST}) > 1:
                    places = " and ".join(self.pins[each].location for each in sorted((owner[name], number)))
                    raise DifferentWalks(
                        f"{places} each have a different walk called {name!r}, so they cannot be read as one."
                    )
        return owner


def read_table(path: Path | pa.BufferReader, file: StoredFile, location: str) -> pa.Table:
    """A file of the index or the ledger."""
    columns, schema = COLUMNS[file.config], arrow_schema(file.config)
    with suppress(pa.ArrowException, OSError), pq.ParquetFile(path) as parquet:
        if parquet.metadata.num_rows == file.rows:
            table = _filled(parquet.read(schema.names, use_threads=False), {each.name: each.type for each in columns})
            if table.schema.equals(schema) and not any(
                table[each.name].null_count for each in columns if each.required
            ):
                # The reader's buffers have room to spare, which would stay resident. A copy needs a third less.
                batches = (pa.ipc.read_record_batch(batch.serialize(), table.schema) for batch in table.to_batches())
                return pa.Table.from_batches(batches, table.schema)
    raise Error(f"{location}: {file.path} is not the table that the log describes.")


def _parts(opened: Sequence[tuple[Store, View]], config: Config) -> list[_Part]:
    return [_Part(store, view.commit, file) for store, view in opened for file in view.log.files(config)]


def _filled(table: pa.Table, wanted: Mapping[str, pa.DataType]) -> pa.Table:
    """A column that a file lacks reads as null, so that older files outlive new columns."""
    held = set(table.column_names)
    return pa.table(
        {name: table[name] if name in held else pa.nulls(len(table), kind) for name, kind in wanted.items()}
    )


def _within(column: pa.ChunkedArray, least: int, most: float = math.inf) -> bool:
    span = pc.min_max(column).as_py()  # comparing in Arrow would import pandas, which takes longer than this
    return not len(column) or (not column.null_count and least <= span["min"] and span["max"] <= most)
