"""Warm batches beside a copy of the same bytes, and how much of their time holds the GIL."""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

import agentnet_wm as wm
from benchmarks.processes import apart

_Size = tuple[int, int] | None

_SIDES = ("before", "after")
_TENSORS = [*_SIDES, "action_kind_id", "action_points", "action_points_mask"]
_BATCH_SIZES: dict[_Size, int] = {None: 16, (512, 288): 64, (256, 144): 64}
_MOST_HELD = 500e6  # far more than a processor's cache
_SAMPLED_SECONDS = 4


def measure(work: Path, repeats: int) -> Iterator[tuple[str, ...]]:
    yield "Screens", "Batch", "Microseconds a row", "The copy", "Ratio", "In the first epoch", "Holds the GIL"
    for size in _BATCH_SIZES:
        for label, columns in (("Screens and action numbers", _TENSORS), ("All columns", None)):
            first, ours, copy, held = apart(_measured, work, size, columns, 5 * repeats, cores=1)
            times = f"{ours * 1e6:,.0f}", f"{copy * 1e6:,.0f}", f"{ours / copy:.2f}x", f"{first / copy:.2f}x"
            yield "x".join(map(str, size)) if size else "Full size", label, *times, f"{held:.0%}"


def _measured(work: Path, size: _Size, columns: list[str] | None, passes: int) -> tuple[float, float, float, float]:
    """The seconds a row of the first epoch, of later ones and of the copy; and the GIL's share."""
    data = wm.open_dataset(work / "ours")
    copy = _copying(data.pairs(size, progress=False), _BATCH_SIZES[size])

    def fresh() -> wm.Loader:
        return data.pairs(size, progress=False).loader(_BATCH_SIZES[size], columns=columns)

    def seconds(batches: Iterable[Any]) -> float:
        start = time.process_time()
        rows = sum(len(batch["after"]) for batch in batches)
        return (time.process_time() - start) / rows

    seconds(loader := fresh())  # the batches' memory is a cost of the process, which few rows would exaggerate
    times = [(seconds(fresh()), seconds(loader), seconds(copy())) for _ in range(passes)]
    first, ours, copies = map(statistics.median, zip(*times, strict=True))
    return first, ours, copies, _gil_share(lambda: seconds(loader), work)


def _copying(pairs: wm.Pairs, batch_size: int) -> Callable[[], Iterator[dict[str, Any]]]:
    """Shuffled batches from decoded frames in memory, with one `take` for each side, into the same two arrays."""
    shape = pairs[0]["after"].shape
    held = min(len(pairs), int(_MOST_HELD / 2 / np.prod(shape)))
    frames = {side: np.stack([np.resize(pairs[place][side], shape) for place in range(held)]) for side in _SIDES}
    out, rng = {side: np.ones((batch_size, *shape), np.uint8) for side in _SIDES}, np.random.default_rng(0)

    def one_pass() -> Iterator[dict[str, Any]]:
        for some in np.split(rng.permutation(len(pairs)) % held, range(batch_size, len(pairs), batch_size)):
            yield {side: frames[side].take(some, 0, out[side][: len(some)], "clip") for side in _SIDES}

    return one_pass


def _gil_share(one_pass: Callable[[], object], work: Path) -> float:
    """py-spy looks at this process again and again: once counting every look, and once those that find the GIL held."""

    def looks(*options: str) -> list[tuple[str, int]]:
        command = f"record --nonblocking --format raw --rate 250 --duration {_SAMPLED_SECONDS} --pid {os.getpid()}"
        arguments = [str(Path(sys.executable).with_name("py-spy")), *command.split(), *options, "-o", str(work / "spy")]
        with subprocess.Popen(arguments, stdout=subprocess.DEVNULL) as spy:
            os.sched_setaffinity(spy.pid, range(os.cpu_count() or 1))
            while spy.poll() is None:
                one_pass()
        lines = (line.rpartition(" ") for line in (work / "spy").read_text().splitlines())
        return [(stack, int(count)) for stack, _, count in lines]

    every = sum(count for stack, count in looks("--idle") if "_gil_share" in stack)
    return sum(count for _, count in looks("--gil")) / every
