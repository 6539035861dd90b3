"""A user's whole day at the design size, on the tests' stand-in for the Hub, beside a tenth of that size."""

import json
import os
import pty
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager, nullcontext, suppress
from importlib import import_module
from itertools import count
from multiprocessing import get_context
from pathlib import Path
from typing import NamedTuple

import click

from benchmarks.processes import apart, size_of
from benchmarks.publishing import COMMAND

ROWS, _ROUNDS = 57_791, 4
_DISK_A_ROW, _FOR_THE_READER = 700_000, 1_400_000_000
_HALVES = ("tester/success", "tester/failure")

_STOCK = """
import datasets, sys
datasets.config.USE_PARQUET_EXPORT = False
for half in sys.argv[1:]:
    assert datasets.load_dataset(half, revision="round1")["train"][0]["after"].size == (1920, 1080)
"""
_EPOCH = """
import agentnet_wm as wm, sys, tqdm
for batch in tqdm.tqdm(wm.open_dataset(sys.argv[1:]).pairs().loader(16)):
    pass
"""
_HOLD = """
import pathlib, sys
pathlib.Path("/proc/self/oom_score_adj").write_text("1000")
held = b"x" * int(sys.argv[1])
print(flush=True)
sys.stdin.read()
"""
_VIEW = """
import os, re, subprocess, sys, urllib.request
with subprocess.Popen([*sys.argv[1:], "--port=0"], stdout=-1, text=True) as server:
    [address] = re.findall(r"http://[\\d.:]+", next(server.stdout))
    get = lambda path: urllib.request.urlopen(address + path.replace("&amp;", "&")).read()
    walk = re.search(r'/walk\\?id=(.*?)"', (get("/") and get("/walks?outcome=failure")).decode())[1]
    list(map(get, re.findall(r'src="(/thumbnail\\?.*?)"', get(f"/walk?id={walk}").decode())))
    server.terminate()
"""


class _Cost(NamedTuple):
    seconds: float
    memory: float
    disk: float
    silence: float

    def __str__(self) -> str:
        return f"{self.seconds:,.0f} s; {self.memory / 1e9:.1f} GB; {self.disk / 1e9:.1f} GB; {self.silence:.0f} s"


def measure(batch: Path, work: Path) -> Iterator[tuple[str, ...]]:
    if shutil.disk_usage(work).free < ROWS * _DISK_A_ROW:
        raise click.ClickException(f"This needs {ROWS * _DISK_A_ROW / 1e9:.0f} GB in {work}.")
    tenth, whole = (apart(_day, batch, work / "day", rows) for rows in (ROWS // 10, ROWS))
    yield "Time; peak memory; disk; longest silence", f"{ROWS:,} rows", "A tenth", "Time, as a ratio"
    for step, cost in whole.items():
        yield step, str(cost), str(tenth[step]), f"{cost.seconds / tenth[step].seconds:.1f}x"


def _day(batch: Path, work: Path, rows: int) -> dict[str, _Cost]:
    sys.path.append(str(Path(__file__).parents[2]))
    costs, halves = {}, [f"hf://datasets/{half}" for half in _HALVES]
    with import_module("tests.loopback_hub").serve(work / "hub") as hub:
        os.environ.update(hub.env(work / "home"), HF_HUB_OFFLINE="0", AGENTNET_WM_CACHE=str(work / "cache"))
        os.environ.pop("HF_HUB_DISABLE_PROGRESS_BARS", None)
        uploads = []
        for number, walks in enumerate(_rounds(batch, rows)):
            with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
                list(pool.map(_copies, walks, walks.values(), [work / "walks"] * len(walks)))
            uploads.append(_run(work, *COMMAND, "upload", work / "walks", *halves, "--batch-size=100000"))
            shutil.rmtree(work / "walks")
            print(f"round {number + 1}: {uploads[-1]}", file=sys.stderr)
        seconds, memory, disk, silence = zip(*uploads, strict=True)
        costs["`upload`, four rounds"] = _Cost(sum(seconds), max(memory), sum(disk), max(silence))
        steps: dict[str, tuple[str | Path, ...]] = {
            "Stock `load_dataset` of round 1": (sys.executable, "-c", _STOCK, *_HALVES),
            "A first epoch, with its cache": (sys.executable, "-c", _EPOCH, *halves),
            "A second, short of memory": (sys.executable, "-c", _EPOCH, *halves),
            "`audit`": (*COMMAND, "audit", halves[0], "--also", halves[1]),
            "`verify`, one half": (*COMMAND, "verify", halves[1]),
            "`view`, up to a walk's thumbnails": (sys.executable, "-c", _VIEW, *COMMAND, "view", halves[1]),
            "`copy`, one half": (*COMMAND, "copy", halves[1], work / "copy"),
        }
        for step, command in steps.items():
            with _short_of_memory(work / "cache/tiles") if "short" in step else nullcontext():
                costs[step] = _run(work, *command)
            print(f"{step}: {costs[step]}", file=sys.stderr)
    shutil.rmtree(work)
    return costs


def _rounds(batch: Path, rows: int) -> list[dict[Path, list[tuple[int, int]]]]:
    """For each walk, the numbers of its copies and how many rows each has."""
    rounds: list[dict[Path, list[tuple[int, int]]]] = [{} for _ in range(_ROUNDS)]
    sizes = {path.parent: len(path.read_bytes().splitlines()) for path in sorted(batch.glob("*/transitions.jsonl"))}
    made = 0
    for number, walk in ((number, walk) for number in count() for walk in sizes):
        if made == rows:
            break
        rounds[made * _ROUNDS // rows].setdefault(walk, []).append((number, own := min(sizes[walk], rows - made)))
        made += own
    return rounds


def _copies(walk: Path, copies: list[tuple[int, int]], out: Path) -> None:
    """Each copy has its colours shifted by another amount, so no two share a tile. Every other one is a success."""
    import numpy as np

    from agentnet_wm.screens.banded_png import BandedEncoder
    from agentnet_wm.screens.decoding import ScreenDecoder

    fields, lines = (
        json.loads((walk / "walk.json").read_bytes()),
        (walk / "transitions.jsonl").read_bytes().splitlines(),
    )
    encoders, decoder = {}, ScreenDecoder()
    for number, rows in copies:
        copy = out / f"{number}-{walk.name}"
        shutil.copytree(walk, copy, ignore=shutil.ignore_patterns("*.png", "*.json*"), copy_function=_link)
        ids = {"trajectory_id": copy.name, "recording_id": copy.name, "split_key": None, "score": None}
        verdict = {"judged_outcome": ("failure", "success")[(number + len(walk.name)) % 2]}
        (copy / "walk.json").write_text(json.dumps(fields | ids | verdict))
        (copy / "transitions.jsonl").write_bytes(b"\n".join(_first(lines, rows)))
        encoders[copy] = np.uint8(number), BandedEncoder()
    for path in sorted(walk.rglob("*.png")):
        pixels = decoder.pixels(path.read_bytes())
        for copy, (shift, encoder) in encoders.items():
            (copy / path.relative_to(walk)).write_bytes(encoder.encode(pixels + shift))


def _first(lines: list[bytes], rows: int) -> list[bytes]:
    return sorted(lines, key=lambda line: (json.loads(line)["step"], b"branch_" in line))[:rows]


def _link(source: str, target: str) -> None:
    try:
        os.link(source, target)
    except OSError:
        shutil.copyfile(source, target)


@contextmanager
def _short_of_memory(cache: Path) -> Iterator[None]:
    """The tiles are dropped from memory. Another process then takes all but half their size, and the reader's own."""
    os.sync()
    for path in cache.rglob("*.tiles"):
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    free = 1024 * int(Path("/proc/meminfo").read_text().split("MemAvailable:")[1].split()[0])
    taken = str(max(0, free - size_of(cache) // 2 - _FOR_THE_READER))
    with subprocess.Popen(
        [sys.executable, "-c", _HOLD, taken], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as holder:
        next(holder.stdout or iter(()))
        yield
        if holder.poll() is not None:
            raise RuntimeError("The process that held the memory was killed.")


def _run(work: Path, *command: str | Path) -> _Cost:
    """In a terminal, where progress is shown. The disk is what it left."""
    held, (ours, theirs) = size_of(work), pty.openpty()
    import_module("termios").tcsetwinsize(theirs, (24, 100))
    process, moments, said = subprocess.Popen(command, stdout=theirs, stderr=theirs), [time.perf_counter()], b""
    os.close(theirs)
    with suppress(OSError):
        while text := os.read(ours, 1 << 16):
            said = said[-3000:] + text
            moments.append(time.perf_counter())
    os.close(ours)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise RuntimeError(f"{command[-3:]} failed: {said.decode(errors='replace')}")
    moments.append(time.perf_counter())
    silence = max(later - earlier for earlier, later in zip(moments, moments[1:], strict=False))  # noqa: RUF007
    return _Cost(moments[-1] - moments[0], usage.ru_maxrss * 1024, size_of(work) - held, silence)
