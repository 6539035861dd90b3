"""A selection as `datasets` objects. Each file is prepared once, under its digest, for every revision that has it."""

import re
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any

import datasets
import numpy as np
import pyarrow as pa
from blake3 import blake3

from agentnet_wm.core.account import Notice, corrected
from agentnet_wm.core.columns import FROM_SCREENS, arrow_schema
from agentnet_wm.core.labels import SIDES
from agentnet_wm.core.version import __version__
from agentnet_wm.core.work import Threads
from agentnet_wm.dataset.joins import Join
from agentnet_wm.dataset.ledger import with_corrections
from agentnet_wm.dataset.resized_rows import resized_rows
from agentnet_wm.dataset.rows import BLOCK_COLUMNS, Block, mapped, write_arrow
from agentnet_wm.dataset.selection import Selection
from agentnet_wm.dataset.source import Source
from agentnet_wm.dataset.storage import Storage, whole_file
from agentnet_wm.screens.sizes import RESIZED_BY, Geometry, Native
from agentnet_wm.stores.cache import cached, read_cached
from agentnet_wm.stores.cache_limit import make_room

_FILES_AT_ONCE = 4
_LARGER = 10  # than what is stored, about

_Shard = tuple[Block, list[int]]
"""The selected places in one block."""


def prepared(data: Selection, split: str, geometry: Geometry | None) -> datasets.Dataset:
    """With no `geometry` it has no screens."""
    shards, notices = _shards(data), data.source.applied_notices
    if not shards:
        schema = _features(geometry, data.joins).arrow_schema
        return datasets.Dataset(schema.empty_table(), split=datasets.NamedSplit(split))
    files = list(dict.fromkeys(block.file for block, _ in shards))
    lacking = [file for file in files if geometry and not _path(data.source, geometry, file).exists()]
    stored = sum(data.source.storage.facts(file).size for file in lacking)
    make_room(data.source.cache_dir, stored * (_LARGER if geometry == Native() else 1), f"The split {split}")
    with Threads(_FILES_AT_ONCE) as pool:
        made = pool.map(partial(_arrow_file, data.source, geometry), files)
        paths = list(datasets.utils.tqdm(made, desc=f"Preparing {split}", total=len(files), unit="part", delay=1))
    pieces = [datasets.Dataset.from_file(str(path)) for path in paths]
    whole = datasets.concatenate_datasets(pieces, split=datasets.NamedSplit(split))
    if corrected(notices):
        verdicts = with_corrections(whole.data.table.select(["trajectory_id", "judged_outcome"]), notices)
        amended = whole.remove_columns("judged_outcome").add_column("judged_outcome", verdicts[1].combine_chunks())
        whole = amended.select_columns(whole.column_names)
    for join in data.joins:
        own = datasets.Dataset.from_file(str(_aligned(join, whole.data.table, data.source.cache_dir)))
        whole = datasets.concatenate_datasets([whole, own], split=datasets.NamedSplit(split), axis=1)
    if len(whole) == len(data):
        return whole
    # Each block was written as one record batch, so the batches say where each begins.
    sizes = {
        Block(file, number): len(batch)
        for file, piece in zip(files, pieces, strict=True)
        for number, batch in enumerate(piece.data.to_batches())
    }
    starts = dict(zip(sizes, np.cumsum([0, *sizes.values()]), strict=False))
    return whole.select(np.concatenate([starts[block] + np.array(places) for block, places in shards]))


def streamed(data: Selection, split: str, geometry: Geometry | None) -> datasets.IterableDataset:
    shards = _shards(data) or ()  # `datasets` shards any list, and cannot shard an empty one
    source = data.source
    arguments = {"shards": shards, "storage": source.storage, "notices": source.applied_notices}
    return datasets.IterableDataset.from_generator(
        _whole_rows,
        _features(geometry, data.joins),
        gen_kwargs=arguments | {"geometry": geometry, "joins": data.joins},
        split=datasets.NamedSplit(split),
    )


def _features(geometry: Geometry | None, joins: Sequence[Join] = ()) -> datasets.Features:
    every = datasets.Features.from_arrow_schema(arrow_schema("default"))
    features = {name: every[name] for name in every if geometry or name not in (*SIDES, *FROM_SCREENS)}
    for join in joins:
        features |= datasets.Features.from_arrow_schema(join.schema)
    return datasets.Features(features)


def _shards(data: Selection) -> list[_Shard]:
    places = zip(*(data.index[name].to_pylist() for name in (*BLOCK_COLUMNS, "row_in_group")), strict=True)
    return [(Block(*block), [place for *_, place in rows]) for block, rows in groupby(places, lambda row: row[:2])]


def _arrow_file(source: Source, geometry: Geometry | None, file: str) -> Path:
    schema, facts = _features(geometry).arrow_schema, source.storage.facts(file)

    def convert(folder: Path) -> Path:
        if geometry:
            source.storage.fetch(file)
        with pa.ipc.new_stream(str(folder / "part"), schema) as sink:
            for block in whole_file(source.storage, file, schema.names):
                sink.write_table(_resized(block, geometry, facts.location).cast(schema).combine_chunks())
        return folder / "part"

    path = _path(source, geometry, file)
    if pa.ipc.open_stream(read_cached(path, convert, mapped)).schema.names == schema.names:
        return path
    return cached(path, convert, again=True)  # a version with other columns prepared it


def _path(source: Source, geometry: Geometry | None, file: str) -> Path:
    """Resized rows also depend on Pillow, and on how this version reads actions."""
    kind = "text" if not geometry else "" if geometry == Native() else f"{geometry} {RESIZED_BY} {__version__}".lower()
    name = "-".join([source.storage.facts(file).digest, *re.findall("[a-z0-9]+", kind)])
    return source.cache_dir / "arrow" / f"{name}.arrow"


def _resized(rows: pa.Table, geometry: Geometry | None, location: str) -> pa.Table:
    return resized_rows(rows, geometry, location) if geometry and geometry != Native() else rows


def _aligned(join: Join, rows: pa.Table, cache_dir: Path) -> Path:
    """A file of the joined columns for these rows. One that the table lacks is not selected, so any row will do."""
    places = np.asarray(join.places(rows).fill_null(0)).astype(np.int64)
    name = blake3(join.digest.encode()).update(places.tobytes()).hexdigest(16)
    return write_arrow(cache_dir / "joins" / f"{name}.arrow", join.schema, join.batches(places))


def _whole_rows(
    shards: Sequence[_Shard],
    storage: Storage,
    notices: Sequence[Notice],
    geometry: Geometry | None,
    joins: Sequence[Join],
) -> Iterator[dict[str, Any]]:
    names = list(_features(geometry))
    for block, places in shards:
        table = with_corrections(storage.read(block, names), notices)
        table = pa.concat_tables(table.slice(place, 1) for place in places)
        table = _resized(table, geometry, storage.facts(block.file).location)
        joined = [(join, np.asarray(join.places(table)).astype(np.int64)) for join in joins]
        for place in range(len(table)):
            own = {name: join.arrow(name, at[[place]])[0].as_py() for join, at in joined for name in join.names}
            yield table.slice(place, 1).to_pylist()[0] | own
