"""From a path and the name of a format to a batch."""

import atexit
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any

from agentnet_wm.actions.scales import PointScale
from agentnet_wm.core.errors import Error
from agentnet_wm.core.labels import INPUT_FORMATS, PUBLIC_FORMATS
from agentnet_wm.formats import agentnet, harbor, osworld, walk_folders
from agentnet_wm.formats.archives import as_folder
from agentnet_wm.formats.candidates import CANDIDATES, read_candidates
from agentnet_wm.formats.options import BatchOptions, Place
from agentnet_wm.formats.points import in_pixels
from agentnet_wm.formats.public import aitw, androidcontrol, gui360, odyssey
from agentnet_wm.formats.public.episodes import Episode
from agentnet_wm.formats.public.records import first_has
from agentnet_wm.formats.sequences import without_copies
from agentnet_wm.formats.walks import Batch, Reading, Remarks

_MOST_UNPACKED = 20_000


@dataclass(frozen=True)
class _Format:
    expected: str
    """What a batch of it looks like, for messages."""
    holds: Callable[[Path], bool]
    read: Callable[[Path, BatchOptions], Iterable[Reading]] | Callable[[Path, BatchOptions], Iterable[Episode]]


_FORMATS = {
    "walks": _Format(
        "one folder per walk, each with walk.json or transitions.jsonl",
        walk_folders.holds_walks,
        walk_folders.read_folders,
    ),
    "osworld": _Format(
        "a folder of OSWorld results, with a traj.jsonl for each run", osworld.holds_runs, osworld.read_runs
    ),
    "agentnet": _Format(
        "AgentNet records: JSONL with task_id and traj on each line", agentnet.holds_records, agentnet.read_records
    ),
    "harbor": _Format(
        "a folder of Harbor jobs, with a result.json for each trial, or ATIF files",
        harbor.holds_trials,
        harbor.read_trials,
    ),
    "androidcontrol": _Format(
        "AndroidControl's TFRecord files, such as android_control-00000-of-00020",
        lambda root: first_has(root, "screenshots"),
        androidcontrol.episodes,
    ),
    "aitw": _Format(
        "AITW's TFRecord files, such as general/general-00000-of-00321",
        lambda root: first_has(root, "image/encoded"),
        aitw.episodes,
    ),
    "odyssey": _Format(
        "GUI-Odyssey's folder, with annotations, screenshots and splits",
        lambda root: bool(odyssey.annotations(root)),
        odyssey.episodes,
    ),
    "gui360": _Format(
        "GUI-360's folder, with files such as train/data/word/in_app/success/NAME.jsonl",
        lambda root: any(gui360.runs(root)),
        gui360.episodes,
    ),
}


def holds_batch(root: Path) -> bool:
    return any(format.holds(root) for format in _FORMATS.values()) or any(read_candidates(root))


def episodes_in(batch: Place, options: BatchOptions) -> Iterator[Episode]:
    """Of one of the `PUBLIC_FORMATS`, as they are read."""
    if not (first := next(episodes := iter(_read(batch, options)[1]), None)):
        raise Error(f"{batch} holds no episode. Expected {_FORMATS[options.format].expected}.")
    return chain([first], episodes)


def _read(batch: Place, options: BatchOptions) -> tuple[Path, Iterable[Any]]:
    root, format = as_folder(Path(batch).expanduser().resolve()), _FORMATS[options.format]
    if not root.exists():
        raise Error(f"{batch} does not exist. Expected {format.expected}.")
    if not format.holds(root):
        for other in (name for name in INPUT_FORMATS if _FORMATS[name].holds(root)):
            raise Error(f"{batch} is in the {other} format, not {options.format}. Pass --format {other}.")
    return root, format.read(root, options)


@cache
def _room() -> Path:
    """For episodes that are looked at and not appended. Their walks may be in use for as long as the process lives."""
    atexit.register(shutil.rmtree, room := Path(tempfile.mkdtemp(prefix="agentnet-wm-")), ignore_errors=True)
    return room


def _unpacked(episodes: Iterable[Episode], keep_broken: bool) -> Iterator[Reading]:
    rows = 0
    for episode in episodes:
        yield (reading := episode.unpacked(_room(), keep_broken))
        if (rows := rows + len(reading.remarks.files) // 2) > _MOST_UNPACKED:
            raise Error(
                f"It has more than {_MOST_UNPACKED:,} transitions, which only append takes. Name a part of it, such as "
                "one file, or look at the dataset once it is appended."
            )


def read_batch(batch: Place, options: BatchOptions | None = None, may_be_empty: bool = False) -> Batch:
    """Every walk, with every fault that shows without decoding a screen or parsing a tree."""
    options = options or BatchOptions()
    (root, found), format = _read(batch, options), _FORMATS[options.format]
    readings = list(
        without_copies(_unpacked(found, options.keep_broken)) if options.format in PUBLIC_FORMATS else found
    )
    if options.points and options.format != "harbor":  # whose reader writes the code, and so scales it itself
        readings = [in_pixels(reading, PointScale.parse(options.points)) for reading in readings]
    candidates, problems = read_candidates(root) if options.format == "walks" else ([], [])
    readings += [Reading(CANDIDATES, remarks=Remarks(problems))] * bool(problems)
    if not (may_be_empty or candidates or any(r.walk or r.unfinished or r.remarks.problems for r in readings)):
        raise Error(f"{batch} holds no walk. Expected {format.expected}.")
    return Batch.of(readings, candidates)
