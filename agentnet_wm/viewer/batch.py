"""A batch in the viewer. It is checked as `append` would check it, and read again whenever its files change."""

import os
import threading
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import suppress
from dataclasses import replace
from pathlib import Path, PurePosixPath

from agentnet_wm.core.counts import grouped
from agentnet_wm.core.errors import BatchError, Error, Problem
from agentnet_wm.core.summary import left_out
from agentnet_wm.findings.findings import on_reading
from agentnet_wm.formats.broken import invalid
from agentnet_wm.formats.options import BatchOptions
from agentnet_wm.formats.readers import read_batch
from agentnet_wm.formats.walks import Batch, Origin, Walk
from agentnet_wm.publishing.encode_walk import EncodedWalk, EncodeJob, encode_walk
from agentnet_wm.publishing.encoder import fingerprint
from agentnet_wm.publishing.gate import CheckedBatch, check_batch
from agentnet_wm.publishing.preview import BatchSource
from agentnet_wm.screens.image_files import SCREEN_SUFFIXES
from agentnet_wm.screens.ocr import ScreenReader
from agentnet_wm.stores.cache import cache_root
from agentnet_wm.viewer.catalog import BatchChecks, Catalog
from agentnet_wm.viewer.private import Redacting

_PATIENCE = 2  # seconds. A small batch is checked within them, and a large one is shown meanwhile.

_Stamp = tuple[int, ...] | None


class WatchedBatch:
    def __init__(self, place: str, options: BatchOptions) -> None:
        self._place, self._options, self._lock = place, replace(options, progress=False), threading.Lock()
        self._checked: dict[str, EncodedWalk] = {}  # by fingerprint, so that an edit costs the check of one walk
        self._read()

    @property
    def catalog(self) -> Catalog:
        return self._reading.catalog

    def refresh(self, walk: str | None) -> None:
        """For a page of one walk it looks at that walk's screens and trees only, which keeps a large batch quick."""
        with self._lock:
            checks = self.catalog.checks
            has_problems = checks and walk in checks.problems.values()  # so a missing file may have been put back
            if walk in self._paths and not has_problems:
                paths = (*self._descriptions, *self._paths[walk])
                has_changed = any(_stamp(path) != self._stamps.get(path) for path in paths)
            else:
                has_changed = _stamps([*self._files(), *self._stamps]) != self._stamps
            if has_changed:
                self._reading.is_outdated = True
                self._read()

    def _read(self) -> None:
        stamps = _stamps(self._files())  # first, so that an edit during the reading is seen afterwards
        self._reading = _Reading(self._place, self._options, self._checked)
        self._paths = {walk.trajectory_id: walk.paths for walk in self._reading.walks}
        named = {path for paths in self._paths.values() for path in paths}
        self._descriptions = [path for path in stamps.keys() - named if path.suffix[1:].lower() not in SCREEN_SUFFIXES]
        self._stamps = _stamps(named - stamps.keys()) | stamps
        checking = threading.Thread(target=self._reading.check, name="checking", daemon=True)
        checking.start()
        checking.join(_PATIENCE)

    def _files(self) -> Iterator[Path]:
        given = (self._place, self._options.task_files, self._options.images)
        for root in (Path(place).expanduser().resolve() for place in given if place):
            if root.is_file():
                yield root
            for folder, _, names in os.walk(root):
                yield from (Path(folder, name) for name in names if name[0] != ".")  # such as a recorder's lock


class _Reading:
    """The batch as it was at one moment."""

    def __init__(self, place: str, options: BatchOptions, checked: dict[str, EncodedWalk]) -> None:
        self._title, self._options, self._checked = f"{place}, not published", options, checked
        self._place, self.is_outdated = place, False
        self._batch = batch = read_batch(place, options)
        self.walks = [*batch.walks, *_unread(place, batch, options)]
        self._checks = BatchChecks(len(batch.walks))
        self.catalog = self._catalog(self.walks, batch.remarks.problems, batch.remarks.notes, self._checks)

    def check(self) -> None:
        """It takes as long as a dry run, so no page waits for it."""
        try:
            with check_batch(self._batch, self._options, examine=self._examine) as checked:
                self.catalog = self._finished(checked)
        except CancelledError:
            pass
        except Error as error:  # such as a --splits-from that cannot be opened
            self._checks.problems[str(error)], self._checks.finished = None, True

    def _examine(self, walks: Sequence[Walk]) -> list[EncodedWalk]:
        results = []
        for walk in walks:
            if self.is_outdated:
                raise CancelledError
            if (key := fingerprint(walk)) not in self._checked:
                self._checked[key] = encode_walk(EncodeJob(walk, None))
            results.append(self._checked[key])
            self._checks.checked = max(self._checks.checked, len(results))
        return results

    def _finished(self, checked: CheckedBatch) -> Catalog:
        by_walk, count = grouped(dict.fromkeys(checked.sightings), lambda each: each.trajectory_id), self._checks.walks
        checks = BatchChecks(count, count, True, dict.fromkeys(checked.stops), checked.findings, by_walk)
        checks.on_reading = on_reading(checked.screens_read)
        walks = {walk.trajectory_id: walk for walk in (*self.walks, *checked.walks)}
        notes = [*left_out(checked.unfinished, checked.unjudged), *checked.notes]
        return self._catalog(list(walks.values()), checked.problems, notes, checks)

    def _catalog(self, walks: list[Walk], problems: list[Problem], notes: list[str], checks: BatchChecks) -> Catalog:
        owners = _owners(BatchError(problems).problems, walks)
        checks.problems = {str(problem): owner for problem, owner in owners.items()} | checks.problems
        first = {owner: problem for problem, owner in reversed(owners.items())}
        shown = [
            invalid(walk, f"append refuses it: {first[walk.trajectory_id].message}")
            if walk.trajectory_id in first
            else walk
            for walk in walks
        ]
        catalog = Catalog(BatchSource(shown, cache_root()), self._title, list(notes), checks)
        by_id = {walk.trajectory_id: walk for walk in shown}
        catalog.redacting = Redacting(self._place, self._options, by_id, ScreenReader(cache_root()))
        return catalog


def _unread(place: str, batch: Batch, options: BatchOptions) -> list[Walk]:
    """What can be shown of the walks that `batch` lacks. They are what one most wants to look at."""
    if not any(reading.remarks.problems or reading.unfinished for reading in batch.readings):
        return []
    taken = {walk.trajectory_id for walk in batch.walks}
    return [
        walk for walk in read_batch(place, replace(options, keep_broken=True)).walks if walk.trajectory_id not in taken
    ]


def _owners(problems: Iterable[Problem], walks: Sequence[Walk]) -> dict[Problem, str | None]:
    """A problem is on its walk's line, or else in its walk's file or folder."""
    by_line = {walk.origin: walk.trajectory_id for walk in walks}
    by_file = {walk.origin.file: walk.trajectory_id for walk in walks}

    def owner(problem: Problem) -> str | None:
        places = (problem.file, *map(str, PurePosixPath(problem.file).parents))
        around = next(filter(None, map(by_file.get, places)), None)
        return by_line.get(Origin(problem.file, problem.line), around)

    return {problem: owner(problem) for problem in problems}


def _stamps(paths: Iterable[Path]) -> dict[Path, _Stamp]:
    return {path: _stamp(path) for path in dict.fromkeys(paths)}


def _stamp(path: Path) -> _Stamp:
    with suppress(OSError):
        facts = Path(path).stat()  # a path inside an archive has none, and the archive's own stands for it
        return facts.st_size, facts.st_mtime_ns, facts.st_ctime_ns, facts.st_ino
    return None
