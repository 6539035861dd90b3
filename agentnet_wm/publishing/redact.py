"""Writing a copy of a batch without its secrets and personal data."""

import re
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from agentnet_wm.core.errors import BatchError, Error
from agentnet_wm.core.geometry import Box
from agentnet_wm.core.labels import SIDES
from agentnet_wm.core.summary import left_out
from agentnet_wm.core.work import Threads, progress_bar, usable_cores
from agentnet_wm.formats.candidates import CANDIDATES
from agentnet_wm.formats.options import BatchOptions
from agentnet_wm.formats.walks import Walk
from agentnet_wm.formats.writing import as_json, new_folder, write_walk
from agentnet_wm.publishing.gate import CheckedBatch, check_batch
from agentnet_wm.redacting.walks import Redaction, counts_in, given_texts
from agentnet_wm.stores.cache import cache_root
from agentnet_wm.stores.locations import Location

_BOX = re.compile(r"(.+):\s*(\d{1,6}),\s*(\d{1,6}),\s*(\d{1,6}),\s*(\d{1,6})\s*")
_NOT_FOR_REDACTING = ("fail_on", "public", "deep", "encoding", "keep_bytes")


@dataclass(frozen=True)
class RedactResult:
    """What `redact` did.

    Attributes:
        location: The new batch.
        walks: How many walks it has.
        redacted: By the id of each walk that was changed, how many values of each kind it lost.
        notes: What is worth telling, a sentence each.
    """

    location: str
    walks: int
    redacted: dict[str, dict[str, int]]
    notes: tuple[str, ...]


def redact(
    batch: Location, out: Location, *, text: str | Iterable[str] = (), box: str | Iterable[str] = (), **options: Any
) -> RedactResult:
    """Write a copy of a batch without its secrets and personal data. It needs the extra `ocr`.

    Each value is painted over on every screen, and replaced by a placeholder in every action, tree and text. The copy
    is then read again, and is not kept if a value is still there. `batch` is not changed.

    Args:
        batch: As for `append`, in any format.
        out: A folder that is new or empty. It gets the batch layout.
        text: What no pattern finds, such as a name. It is found as whole words, in any letter case.
        box: An area to paint over in every screen of one walk, as "WALK:X,Y,WIDTH,HEIGHT".
        options: Those of `append` that say how to read a batch, such as `format`; `workers`, `progress` and
            `cache_dir`; and `allow="unjudged"`, without which a run that has no verdict yet is left out.

    Example:
        wm.redact("batch-003", "batch-003-clean", text=["Project Heron"])
    """
    texts, chosen = given_texts(text), BatchOptions.of(options)
    for name in (name for name in _NOT_FOR_REDACTING if options.get(name)):
        raise Error(f"{name} is an option of publishing, not of redact.")
    if Path(out).expanduser().resolve().is_relative_to(Path(batch).expanduser().resolve()):
        raise Error(f"{out} lies in the batch, which is never changed. Choose a folder beside it.")
    boxes, chosen = _boxes([box] if isinstance(box, str) else box), replace(chosen, deep=True)
    with new_folder(out) as staged:
        with check_batch(batch, chosen) as checked:
            if checked.problems:
                raise BatchError(checked.problems)
            walks = checked.walks
            _check_boxes(boxes, checked)
            redaction = Redaction(checked.sightings, texts, cache_root(chosen.cache_dir), (w.extra for w in walks))
            counts = _write(walks, redaction, boxes, staged, checked.encoder.scratch, chosen)
        if checked.candidates:
            lines = (as_json(redaction.candidate(each).model_dump()) for each in checked.candidates)
            (staged / CANDIDATES).write_bytes(b"".join(lines))
        if walks or checked.candidates:
            _read_again(staged, redaction, chosen)
    notes = [*left_out(checked.unfinished, checked.unjudged), *redaction.unfound()]
    return RedactResult(str(out), len(walks), counts, tuple(notes))


def _write(
    walks: Sequence[Walk],
    redaction: Redaction,
    boxes: Mapping[str, list[Box]],
    out: Path,
    scratch: Path,
    options: BatchOptions,
) -> dict[str, dict[str, int]]:
    def written(walk: Walk) -> Counter[str]:
        with tempfile.TemporaryDirectory(dir=scratch) as folder:
            write_walk(cleaned := redaction.walk(walk, Path(folder), boxes.get(walk.trajectory_id, ())), out)
        bar.update(len(walk.transitions))
        return counts_in(cleaned.extra) - counts_in(walk.extra)

    bar = progress_bar("Redacting", sum(len(walk.transitions) for walk in walks), options.progress)
    with bar, Threads(options.workers or usable_cores()) as pool:
        counts = list(pool.map(written, walks))
    return {walk.trajectory_id: dict(own) for walk, own in zip(walks, counts, strict=True) if own}


def _read_again(out: Path, redaction: Redaction, options: BatchOptions) -> None:
    same = {name: getattr(options, name) for name in ("workers", "progress", "cache_dir")}
    with check_batch(out, BatchOptions(deep=True, resplit=True, **same)) as checked:
        if checked.problems:
            raise BatchError(checked.problems)
        redaction.check(checked.walks, checked.sightings)


def _boxes(given: Iterable[str]) -> dict[str, list[Box]]:
    boxes = defaultdict[str, list[Box]](list)
    for text in given:
        if not ((parts := _BOX.fullmatch(text)) and (box := Box(*map(int, parts.groups()[1:]))).area):
            raise Error(f"Expected a box as WALK:X,Y,WIDTH,HEIGHT, in whole pixels; found {text!r}.")
        boxes[parts[1]].append(box)
    return boxes


def _check_boxes(boxes: Mapping[str, list[Box]], checked: CheckedBatch) -> None:
    """One that paints nothing would pass for a redaction."""
    spools = {each.summary.trajectory_id: each.spool for each in checked.new}
    for name, own in boxes.items():
        if name not in spools:
            raise Error(f"--box names the walk {name!r}, which the batch lacks. It has {', '.join(list(spools)[:5])}.")
        rows: list[Any] = spool.rows() if (spool := spools[name]) else []
        screens = {Box(0, 0, r[f"{side}_width"] or 0, r[f"{side}_height"] or 0) for r in rows for side in SIDES}
        for box in (box for box in own if not any(box.shared_with(screen).area for screen in screens)):
            raise Error(f"The box {','.join(map(str, box))} lies off every screen of {name}.")
