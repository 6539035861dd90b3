"""A round's parquet files: the parts, cut into row groups that any reader can hold, their index and the ledger."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from agentnet_wm.core.columns import IMAGE, arrow_schema, columns_of
from agentnet_wm.core.counts import WalkSummary
from agentnet_wm.core.labels import SPLITS, Config, Encoding, Outcome, Split
from agentnet_wm.dataset.stored import read_table
from agentnet_wm.dataset.walk_rows import Columns
from agentnet_wm.publishing.encode_walk import EncodedWalk, Spool, decoded_size
from agentnet_wm.publishing.encoder import BatchEncoder
from agentnet_wm.stores.log import Log, StoredFile
from agentnet_wm.stores.store import file_digest

_PART_BYTES = 1_000_000_000  # decoded, so about a fifth of that stored
_ONE_PAGE = 1 << 30  # zstd finds repeats only within a page
_ZSTD_LEVEL = 9
_FAR_ZSTD_LEVEL = 20  # it finds repeats 32 MB back, and level 9 only 4 MB
_FOLDERS: dict[Config, str] = {"default": "data", "index": "index", "walks": "walks"}

# A reader's memory follows a row group's decoded size, while each cut makes zstd start again from nothing.
_GROUP_BYTES = 100_000_000
_ENOUGH_BYTES = 64_000_000
_TILED_GROUP_BYTES = 200_000_000  # a cut within a walk stores its screen twice more, which among tiles is much


@dataclass(frozen=True)
class Round:
    number: int
    outcomes: Collection[Outcome]
    """Those whose transitions are stored."""
    format: int | None = None
    """The dataset's, whose columns all its files must have."""
    encoding: Encoding = "png"

    def stores(self, walk: WalkSummary) -> bool:
        return walk.outcome in self.outcomes and not walk.erased


@dataclass(frozen=True)
class Slot:
    """A file about to be written."""

    config: Config
    split: Split
    number: int
    scratch: Path

    @classmethod
    def of(cls, file: StoredFile, scratch: Path) -> "Slot":
        """For what takes that file's place in a copy."""
        return cls(file.config, file.split, int(file.path.split("-")[1]), scratch)

    @property
    def local(self) -> Path:
        return self.scratch / f"{self.config}-{self.split}-{self.number}.parquet"

    def sealed(self, rows: int) -> tuple[StoredFile, Path]:
        sha256, size = file_digest(self.local), self.local.stat().st_size
        path = f"{_FOLDERS[self.config]}/{self.split}/part-{self.number:05d}-{sha256[:12]}.parquet"
        file = StoredFile(path=path, config=self.config, split=self.split, rows=rows, size=size, sha256=sha256)
        return file, self.local


def write_round(
    walks: Sequence[EncodedWalk], log: Log, outcomes: Collection[Outcome], encoding: Encoding, encoder: BatchEncoder
) -> dict[StoredFile, Path]:
    """The files of the round that follows `log`, each with where it waits. None is empty: that breaks readers."""
    round, scratch = Round(len(log.rounds) + 1, outcomes, log.format, encoding), encoder.scratch
    # An earlier attempt's files are removed, never written over: they may be linked into a dataset.
    for earlier in scratch.glob("*.parquet"):
        earlier.unlink()
    taken = Counter((file.config, file.split) for entry in log.entries for file in entry.files)

    def slot(config: Config, split: Split) -> Slot:
        taken[config, split] += 1
        return Slot(config, split, taken[config, split] - 1, scratch)

    by_split = {split: [walk for walk in walks if walk.summary.split == split] for split in SPLITS}
    cuts = [
        (slot("default", split), part)
        for split, members in by_split.items()
        for part in _cut([walk for walk in members if walk.spool and round.stores(walk.summary)])
    ]
    rows = [sum(walk.summary.rows for walk in part) for _, part in cuts]
    parts = encoder.workers.map(partial(_write_walks, round), cuts, rows, "Writing")
    files = {file: path for file, path, _ in parts}
    for split, members in by_split.items():
        if indexes := [index for file, _, index in parts if file.split == split]:
            files.update([write_small(pa.concat_tables(indexes), slot("index", split))])
        if members:
            files.update([write_small(ledger_table(members, round), slot("walks", split))])
    return files


def _cut(walks: Sequence[EncodedWalk]) -> Iterator[list[EncodedWalk]]:
    """A walk is never spread over two parts."""
    part: list[EncodedWalk] = []
    size = 0
    for walk in walks:
        if part and size + walk.decoded_size > _PART_BYTES:
            yield part
            part, size = [], 0
        part.append(walk)
        size += walk.decoded_size
    if part:
        yield part


def _write_walks(round: Round, job: tuple[Slot, list[EncodedWalk]]) -> tuple[StoredFile, Path, pa.Table]:
    slot, walks = job
    return write_part(row_groups((walk.spool for walk in walks), round), slot, round.format, round.encoding)


def write_part(
    tables: Iterable[pa.Table], slot: Slot, format: int | None, encoding: Encoding
) -> tuple[StoredFile, Path, pa.Table]:
    """Each table becomes a row group. With the file come where it waits, and its rows of the index."""
    columns = columns_of("default", format)
    small = [column.name for column in columns if not column.bulky]
    leaves = {f"{column.name}.bytes" if column.type == IMAGE else column.name: column for column in columns}
    # Siblings share their `before`, so a dictionary stores it once and spares zstd half its input.
    shared = [leaf for leaf in leaves if leaf.startswith("before")]
    # It takes several times as long, which only tiles repay, and only where there are many.
    far = dict.fromkeys(leaves, _ZSTD_LEVEL) | {"after.bytes": _FAR_ZSTD_LEVEL}
    groups = []
    with pq.ParquetWriter(
        slot.local,
        arrow_schema("default", format),
        compression="zstd",
        compression_level=far if encoding == "tiles" else _ZSTD_LEVEL,
        use_dictionary=shared,
        dictionary_pagesize_limit=_ONE_PAGE,
        data_page_size=_ONE_PAGE,
        data_page_version="1.0",
        use_content_defined_chunking=False,
        write_statistics=small,
        write_page_index=True,
        write_page_checksum=True,
    ) as writer:
        for table in tables:
            writer.write_table(table, row_group_size=len(table))
            groups.append(table.select(small))
            del table  # or two row groups would be in memory while the next is built
    file, path = slot.sealed(sum(map(len, groups)))
    located = [
        pa.table(
            dict(zip(small, group.columns, strict=True))
            | {"part": [file.path] * len(group), "row_group": [number] * len(group), "row_in_group": range(len(group))},
            arrow_schema("index", format),
        )
        for number, group in enumerate(groups)
    ]
    return file, path, pa.concat_tables(located)


def with_new_parts(
    files: Mapping[StoredFile, Path],
    new: Mapping[StoredFile, tuple[StoredFile, Path, pa.Table]],
    scratch: Path,
    at: str,
) -> dict[StoredFile, Path]:
    """A round's files in the same order, with some parts as `write_part` made them anew. `at` is for messages."""

    def replaced(file: StoredFile) -> tuple[StoredFile, Path]:
        parts = [part for part in files if part.config == "default" and part.split == file.split]
        if file.config != "index" or not new.keys() & parts:
            return new[file][:2] if file in new else (file, files[file])
        old = read_table(files[file], file, at).select(next(iter(new.values()))[2].column_names)
        indexes = (new[part][2] if part in new else old.filter(pc.field("part") == part.path) for part in parts)
        return write_small(pa.concat_tables(indexes), Slot.of(file, scratch))

    return dict(map(replaced, files))


def rows_of_part(path: Path) -> Iterator[Columns]:
    with pq.ParquetFile(path) as part:
        for number in range(part.num_row_groups):
            group = part.read_row_group(number, use_threads=False)
            yield from (group.slice(place, 1).to_pylist()[0] for place in range(len(group)))


def write_small(table: pa.Table, slot: Slot) -> tuple[StoredFile, Path]:
    pq.write_table(table, slot.local, compression="zstd", compression_level=_ZSTD_LEVEL, data_page_version="1.0")
    return slot.sealed(len(table))


def row_groups(spools: Iterable[Spool | None], round: Round) -> Iterator[pa.Table]:
    """The walks' rows in order. A cut falls between walks where it can, and otherwise between steps."""
    group: list[tuple[Spool, Columns]] = []
    size, most = 0, _TILED_GROUP_BYTES if round.encoding == "tiles" else _GROUP_BYTES
    for spool in filter(None, spools):
        walk_size = sum(map(decoded_size, rows := spool.rows()))
        starts_a_group = size >= _ENOUGH_BYTES or walk_size <= most < size + walk_size
        for place, piece in enumerate(_pieces(rows, most)):
            piece_size = sum(map(decoded_size, piece))
            if group and (size + piece_size > most or (place == 0 and starts_a_group)):
                yield _table(group, round)
                group, size = [], 0
            group += [(spool, row) for row in piece]
            size += piece_size
    if group:
        yield _table(group, round)


def ledger_table(walks: Iterable[EncodedWalk], round: Round) -> pa.Table:
    rows = [
        walk.ledger_row | {"collection_round": round.number, "stored": round.stores(walk.summary)} for walk in walks
    ]
    return pa.Table.from_pylist(rows, arrow_schema("walks", round.format))


def _pieces(rows: list[Columns], most: int) -> Iterator[list[Columns]]:
    """Whole steps, unless a step is larger than a row group."""
    for _, siblings in groupby(rows, lambda row: row["step"]):
        step = list(siblings)
        yield from [step] if sum(map(decoded_size, step)) <= most else ([row] for row in step)


def _table(group: list[tuple[Spool, Columns]], round: Round) -> pa.Table:
    schema = arrow_schema("default", round.format)
    rows = [
        row | {"collection_round": round.number}
        for spool, pairs in groupby(group, lambda pair: pair[0])
        for row in spool.filled([row for _, row in pairs])
    ]
    return pa.table([_column([row.get(field.name) for row in rows], field.type) for field in schema], schema=schema)


def _column(values: list[Any], kind: pa.DataType) -> pa.Array:
    """Files are joined at once. Arrow would copy all that it has each time that it needs more room."""
    if kind not in (IMAGE, pa.string()) or not any(isinstance(value, bytes) for value in values):
        return pa.array(values, kind)
    ends = pa.py_buffer(np.cumsum([0, *(len(value or b"") for value in values)], dtype=np.int32))
    is_there = pa.array([value is not None for value in values])
    buffers = [is_there.buffers()[1], ends, pa.py_buffer(b"".join(filter(None, values)))]
    files = pa.Array.from_buffers(pa.binary() if kind == IMAGE else kind, len(values), buffers)
    if kind != IMAGE:
        return files
    return pa.StructArray.from_arrays(
        [files, pa.nulls(len(values), pa.string())], fields=list(kind), mask=pc.invert(is_there)
    )
