"""How fast transitions are read, beside `datasets`, Lance, WebDataset, LitData and a plain copy."""

import shutil
import statistics
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import product
from pathlib import Path
from typing import NamedTuple

from benchmarks.processes import apart, size_of

FIRST_PASSES = ("First pass with no cache, one core", "First pass at 512x288, one core")

# By work: the cores it gets, and its readers in readers.py. The first is the peer that the ratios are to.
_CONTESTS: dict[str, tuple[int | None, dict[str, str]]] = {
    "Shuffled pairs, one core": (
        1,
        {
            "datasets_shuffled": "datasets",
            "lance_shuffled": "Lance, {decoder}",
            "our_pairs": "pairs(), warm cache",
            "plain_copy": "A copy of two frames from memory",
            "cached_copy": "A copy within the processor's cache",
        },
    ),
    FIRST_PASSES[0]: (
        1,
        {
            "datasets_streaming": "datasets streaming, in order",
            "webdataset_in_order": "WebDataset, {decoder}, in order",
            "litdata_shuffled": "LitData, {decoder}, shuffled",
            "our_foreign_stream": "stream(), the files of datasets, shuffled",
            "our_stream": "stream(), PNG, shuffled",
            "our_tiled_stream": "stream(), tiles, shuffled",
        },
    ),
    FIRST_PASSES[1]: (
        1,
        {
            "datasets_streaming_small": "datasets streaming, resized by Pillow",
            "our_small_stream": "stream((512, 288)), PNG",
            "our_small_tiled_stream": "stream((512, 288)), tiles",
        },
    ),
    "Torch batches of 16, all cores": (
        None,
        {
            "datasets_in_data_loader": "datasets, two-worker DataLoader",
            "our_pairs_in_data_loader": "pairs(), two-worker DataLoader",
            "our_stream_loader": "stream().loader()",
            "our_loader": "pairs().loader()",
        },
    ),
}


class Result(NamedTuple):
    label: str
    ours: bool
    milliseconds: float
    speed_up: float


Contests = dict[str, list[Result]]


def measure(work: Path, repeats: int, titles: Iterable[str] = _CONTESTS) -> Contests:
    contests = {}
    for title in titles:
        (cores, readers), times = _CONTESTS[title], defaultdict(list)
        for reader in [*readers] * repeats:  # in turn, so that a slow spell falls on all of them
            times[reader].append(apart(_read, reader, work, cores == 1, cores=cores))
        medians = [statistics.median(times[reader]) for reader in readers]
        decoder = (work / "decoder").read_text()
        contests[title] = [
            Result(label.format(decoder=decoder), reader.startswith("our_"), median, medians[0] / median)
            for (reader, label), median in zip(readers.items(), medians, strict=True)
        ]
    return contests


def table(contests: Contests) -> Iterator[tuple[str, ...]]:
    yield "Work", "Reader", "ms a row", "Speed against `datasets`"
    for title, results in contests.items():
        for result in results:
            first = title if result is results[0] else ""
            yield first, result.label, f"{result.milliseconds:.2f}", f"{result.speed_up:.1f}x"


def cache_table(work: Path) -> Iterator[tuple[str, ...]]:
    yield "Tile cache", "Built from", "One core, ms a row", "kB a row"
    for size, (encoding, folder) in product((None, (512, 288)), (("PNG", "ours"), ("tiles", "tiled"))):
        shutil.rmtree(work / "cache" / "tiles", ignore_errors=True)
        seconds, rows = apart(_build, work / folder, size, cores=1)
        stored = size_of(work / "cache" / "tiles")
        yield f"`pairs({size or ''})`", encoding, f"{seconds / rows * 1000:.1f}", f"{stored / rows / 1000:.0f}"


def _read(reader: str, work: Path, one_core: bool) -> float:
    from benchmarks.readers import milliseconds_a_row

    return milliseconds_a_row(reader, work, one_core)


def _build(dataset: Path, size: tuple[int, int] | None) -> tuple[float, int]:
    import agentnet_wm as wm

    data, start = wm.open_dataset(dataset), time.process_time()
    rows = len(data.pairs(size, progress=False))
    return time.process_time() - start, rows
