"""Reading many screens on all cores, for the findings on them."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import loky

from agentnet_wm.core.counts import grouped
from agentnet_wm.core.labels import SIDES
from agentnet_wm.core.work import Threads, progress_bar
from agentnet_wm.findings.findings import Sighting
from agentnet_wm.findings.on_screens import Sought, Spot
from agentnet_wm.findings.secrets import Match
from agentnet_wm.formats.files import read_bytes
from agentnet_wm.formats.walks import Walk
from agentnet_wm.screens.ocr import ScreenReader

_A_TURN = 12  # screens for one thread. A screen decodes quickest after one that is like it.


class Shown(NamedTuple):
    """One side of one row."""

    trajectory_id: str
    transition_id: str
    side: str
    key: object
    """Equal for equal screens."""
    load: Callable[[], bytes]
    file: str | None = None


def shown_in(walks: Iterable[Walk]) -> Iterator[Shown]:
    for walk in walks:
        for row, side in ((row, side) for row in walk.transitions for side in SIDES):
            if file := getattr(row, side).screen:
                load = partial(read_bytes, file.path)
                yield Shown(walk.trajectory_id, row.links.transition_id, side, file.path, load, file.name)


class ScreenSearch:
    def __init__(self, known: Sequence[Sighting], cache_dir: Path, workers: int | None = None) -> None:
        """What is `known` from texts is looked for too."""
        self._reader, self._workers = ScreenReader(cache_dir), workers or int(loky.cpu_count())
        by_walk = grouped(known, lambda each: each.trajectory_id)
        self._nearby = {name: {each.match for each in own if each.match} for name, own in by_walk.items()}
        self._sought = Sought(each.match for each in known if each.match)

    def sightings(self, shown: Sequence[Shown], progress: bool = False) -> list[Sighting]:
        alike, found = list(grouped(shown, lambda each: (each.trajectory_id, each.key)).values()), list[Sighting]()

        def read(turn: list[list[Shown]]) -> list[list[Spot]]:
            return [] if pool.stopping.is_set() else [self.spots(same[0].trajectory_id, same[0].load) for same in turn]

        turns = [alike[start : start + _A_TURN] for start in range(0, len(alike), _A_TURN)]
        with progress_bar("Reading screens", len(alike), progress, "screen") as bar, Threads(self._workers) as pool:
            for turn, spots in zip(turns, pool.map(read, turns), strict=True):
                for same, own in zip(turn, spots, strict=True):
                    found += (_sighting(each, match) for match in dict.fromkeys(m for m, _ in own) for each in same)
                bar.update(len(turn))
        return found

    def spots(self, trajectory_id: str, load: Callable[[], bytes]) -> list[Spot]:
        return self._sought.on(self._reader.lines(load()), self._nearby.get(trajectory_id, ()))


def _sighting(shown: Shown, match: Match) -> Sighting:
    detail = f"{match.kind}, on the screen {shown.side}"
    return Sighting(match.finding, shown.trajectory_id, shown.transition_id, detail, match=match, file=shown.file)
