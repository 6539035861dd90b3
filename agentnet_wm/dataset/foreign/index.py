"""An index and a ledger like ours, for datasets that have neither. Every row is checked, so the result is cached."""

import hashlib
import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
from blake3 import blake3
from pydantic import BaseModel

from agentnet_wm.core.columns import arrow_schema
from agentnet_wm.core.counts import WalkSummary, grouped
from agentnet_wm.core.errors import Error
from agentnet_wm.core.version import __version__
from agentnet_wm.dataset.foreign.blocks import LOCATORS, Locator, RowAt, row_at, starts_a_block, steps_of
from agentnet_wm.dataset.foreign.mapping import BULKY
from agentnet_wm.dataset.foreign.revision import ForeignDataset
from agentnet_wm.dataset.foreign.shards import Shard
from agentnet_wm.dataset.foreign.walks import FoundWalk
from agentnet_wm.dataset.rows import one_batch
from agentnet_wm.dataset.source import DifferentWalks
from agentnet_wm.dataset.storage import FileFacts
from agentnet_wm.dataset.walk_rows import Columns, action_column, given_columns, ledger_columns, summarise, walk_columns
from agentnet_wm.stores.cache import read_cached

_LAYOUT = 3  # of blocks, and of what is worked out from their files. Raising it starts a new cache.


class OfOneDataset(BaseModel):
    digest: str
    last_round: int
    names: dict[str, int]
    """What a folder or an archive of a walk's files might be called, and by how many walks."""


class IndexFacts(BaseModel):
    datasets: list[OfOneDataset] = []
    walks: list[WalkSummary] = []
    """In the ledger's order."""
    files: dict[str, FileFacts] = {}


class ForeignIndex(NamedTuple):
    rows: pa.RecordBatch
    locators: pa.RecordBatch
    """One for each row. They number the shards of all the datasets in turn."""
    ledger: pa.RecordBatch
    facts: IndexFacts


@dataclass(frozen=True)
class _Walk:
    """A walk once its rows are in Arrow, where they take a tenth of the memory."""

    summary: WalkSummary
    ledger_row: Columns
    round: int
    rows: pa.Table
    steps: list[list[Locator]]
    start: RowAt
    names: tuple[str, ...]


def index_of(datasets: Sequence[ForeignDataset], cache_dir: Path) -> ForeignIndex:
    def write(folder: Path) -> Path:
        *batches, facts = _Builder(datasets).index()
        with pa.OSFile(str(folder / "index"), "wb") as file:
            for batch in batches:
                with pa.ipc.new_stream(file, batch.schema) as sink:
                    sink.write_batch(batch)
            file.write(facts.model_dump_json().encode())
        return folder / "index"

    name = blake3(repr((__version__, _LAYOUT, [each.identity for each in datasets])).encode()).hexdigest(16)
    with read_cached(cache_dir / "tables" / f"{name}.index", write, lambda path: pa.OSFile(str(path))) as file:
        rows, locators, ledger = (one_batch(pa.ipc.open_stream(file).read_all()) for _ in range(3))
        return ForeignIndex(rows, locators, ledger, IndexFacts.model_validate_json(file.read()))


class _Builder:
    def __init__(self, datasets: Sequence[ForeignDataset]) -> None:
        self._datasets, self._facts = datasets, IndexFacts()
        self._shards = [shard for dataset in datasets for shard in dataset.shards]

    def index(self) -> ForeignIndex:
        numbers, walks = {shard: number for number, shard in enumerate(self._shards)}, list[_Walk]()
        for dataset in self._datasets:
            own = [_in_arrow(found, numbers) for found in dataset.walks()]
            names, last = (
                Counter(name for walk in own for name in set(walk.names)),
                max(walk.round for walk in own),
            )
            self._facts.datasets.append(OfOneDataset(digest=self._digest(own), last_round=last, names=names))
            walks += own
        for name, same in grouped(walks, lambda walk: walk.summary.trajectory_id).items():
            if same[1:]:
                places = " and ".join(self._shards[walk.start.shard].where for walk in same[:2])
                raise DifferentWalks(f"{places} each have a walk called {name!r}, so they cannot be read as one.")
        # An earlier revision is then a prefix of a later one, and the files are read from start to end.
        walks.sort(key=lambda walk: (walk.round, walk.start))
        self._facts.walks = [walk.summary for walk in walks]
        if not (acting := [walk for walk in walks if walk.steps]):
            where = self._shards[0].files.location
            raise Error(f"{where} has no two rows of one walk whose steps follow each other, so it has no transition.")
        files = [self._file(list(same)) for _, same in groupby(acting, lambda walk: (walk.round, walk.start.shard))]
        locators = (locator for walk in walks for step in walk.steps for locator in step)
        return ForeignIndex(
            one_batch(pa.concat_tables(files)),
            pa.record_batch(list(map(list, zip(*locators, strict=True))), schema=LOCATORS),
            pa.RecordBatch.from_pylist([walk.ledger_row for walk in walks], arrow_schema("walks")),
            self._facts,
        )

    def _shards_of(self, walks: Sequence[_Walk]) -> list[Shard]:
        return [
            self._shards[n]
            for n in sorted({at.shard for walk in walks for step in walk.steps for row in step for at in row[:2]})
        ]

    def _digest(self, walks: Sequence[_Walk]) -> str:
        """Hashing the screens would take fetching them, so their files' sizes stand in."""
        texts, sizes = (walk.summary.content_digest for walk in walks), (s.file.size for s in self._shards_of(walks))
        return hashlib.sha256(json.dumps([sorted(texts), sorted(sizes)]).encode()).hexdigest()

    def _file(self, walks: list[_Walk]) -> pa.Table:
        """One round's walks that start in one shard. Its caches then serve every revision that has that shard."""
        blocks: list[list[Locator]] = [[]]
        for step in (step for walk in walks for step in walk.steps):
            if starts_a_block(step, blocks[-1]):
                blocks.append([])
            blocks[-1] += step
        shards = self._shards_of(walks)
        sources = [(s.file.version, s.columns.borrowed, list(map(s.columns.theirs.get, BULKY))) for s in shards]
        content = [_LAYOUT, sources, shards[0].files.others_digest, [walk.summary.content_digest for walk in walks]]
        if any(shard.columns.gives_paths for shard in shards):  # whose a file is depends on the other walks
            content.append([each.names for each in self._facts.datasets])
        digest = blake3(json.dumps(content).encode()).hexdigest()
        name = f"{shards[0].file.name}#{digest[:12]}"
        rows = pa.concat_tables(walk.rows for walk in walks)
        self._facts.files[name] = FileFacts(shards[0].files.location, digest, len(rows))
        located = {
            "part": [name] * len(rows),
            "row_group": [number for number, block in enumerate(blocks) for _ in block],
            "row_in_group": [place for block in blocks for place in range(len(block))],
        }
        return pa.table(dict(zip(rows.column_names, rows.columns, strict=True)) | located, rows.schema)


def _in_arrow(found: FoundWalk, numbers: dict[Shard, int]) -> _Walk:
    walk = found.walk
    shared = walk_columns(walk) | {"collection_round": found.round}
    rows = [
        given_columns(row) | {"action_target": row.fields.action_target and row.fields.action_target.model_dump()}
        for row in walk.transitions
    ]
    # It covers what was given and nothing that a parser made of it, so it outlives this version.
    said = [walk.fields.model_dump(exclude_none=True), walk.extra, walk.split, found.round, rows]
    summary = summarise(walk, "text:" + hashlib.sha256(json.dumps(said, sort_keys=True).encode()).hexdigest())
    for row, transition in zip(rows, walk.transitions, strict=True):
        row |= shared | {"action": action_column(transition)}
    ledger_row = ledger_columns(walk, summary) | {"collection_round": found.round, "stored": True}
    table, steps = pa.Table.from_pylist(rows, arrow_schema("index")), list(steps_of(found, numbers))
    return _Walk(
        summary,
        ledger_row,
        found.round,
        table,
        steps,
        steps[0][0].own if steps else row_at(found.start, numbers),
        found.names,
    )
