"""Where the mouse pointer is drawn. It follows from the action alone, so no image metric looks there."""

import math

import pyarrow as pa
import pyarrow.compute as pc

from agentnet_wm.actions.parser import parse_action
from agentnet_wm.core.geometry import Box, Point
from agentnet_wm.dataset.rows import Row
from agentnet_wm.dataset.source import Source
from agentnet_wm.screens.sizes import Placement

_BEFORE, _BEYOND = 14, 26  # how far from its point any of the usual pointers reaches, at 720 to 1080 rows
_SMEAR = 3  # pixels of a resized image


class Pointers:
    def __init__(self, source: Source, rows: pa.RecordBatch) -> None:
        index = source.index.select(
            ["transition_id", "trajectory_id", "transition_role", "parent_transition_id", "action"]
        )
        index = index.filter(pc.field("trajectory_id").isin(rows["trajectory_id"].unique()))
        index = index.filter(pc.field("transition_role") == "main")
        steps = zip(index["parent_transition_id"].to_pylist(), index["action"].to_pylist(), strict=True)
        self._steps = dict(zip(index["transition_id"].to_pylist(), steps, strict=True))

    def boxes(self, start: Row, row: Row, placement: Placement) -> list[Box]:
        """In the scored image: where it was before `start`, and where it is after `row`."""
        size = width, height = start.screen("before").size
        points = row.action.points
        points = [self._before(start, size), *(points[:1] + points[1:][-1:] or [self._before(row, size)])]
        scale, box = max(height / 1080, min(1, height / 720)), placement.screen
        smear = _SMEAR * ((box.width, box.height) != size)

        def span(at: float, whole: int, start: int, length: int) -> tuple[int, int]:
            first = math.floor((at - _BEFORE * scale) * length / whole) - smear
            return start + first, math.ceil((at + _BEYOND * scale) * length / whole) + smear - first

        spans = (
            (span(x, width, box.x, box.width), span(y, height, box.y, box.height)) for x, y in dict.fromkeys(points)
        )
        return [Box(x, y, wide, high).shared_with(box) for (x, wide), (y, high) in spans]

    def _before(self, row: Row, size: tuple[int, int]) -> Point:
        """A desktop starts with it in the middle."""
        name = row.columns["parent_transition_id"]
        while name in self._steps:
            name, action = self._steps[name]
            if points := parse_action(action["executed"], size).points:
                return points[-1]
        return Point(size[0] / 2, size[1] / 2)
