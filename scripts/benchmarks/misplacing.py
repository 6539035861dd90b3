"""How often `misplaced-actions` catches each kind of damage to real walks, and how often it stops sound ones."""

import random
import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa

from agentnet_wm.actions.parser import parse_action
from agentnet_wm.actions.scales import PointScale
from agentnet_wm.core.counts import grouped
from agentnet_wm.core.geometry import Point
from agentnet_wm.dataset.walk_rows import action_column, given_columns
from agentnet_wm.findings.clicks import CLICK_FACTS, CLICKING
from agentnet_wm.findings.misplaced import misplaced
from agentnet_wm.formats.fields import WalkFields
from agentnet_wm.formats.readers import read_batch
from agentnet_wm.screens.changes import boxes_over, change_mask
from agentnet_wm.screens.decoding import ScreenDecoder

_Row = dict[str, Any]

_CLICKS = (10, 30, 100)
_TRIALS, _SOUND_TRIALS = 200, 1000
_POINTER = (12, 12, 20, 24)  # how far any pointer reaches to the left of its point, above, to the right and below
_CLOSE = 0.02


def measure(batch: Path) -> Iterator[tuple[str, ...]]:
    yield "Pointer", "The batch", *(f"{count} clicks" for count in _CLICKS)
    for pointer, rows in zip(("As recorded", "Painted out"), zip(*rows_of(batch), strict=True), strict=True):
        yield from ((pointer, *line) for line in table(rows))


def table(rows: Sequence[_Row]) -> Iterator[tuple[str, ...]]:
    width, height = rows[0]["before_width"], rows[0]["before_height"]
    main = [row for row in rows if row["transition_role"] == "main"]
    for title, sound in (("Sound: false alarms", rows), ("Sound, main steps only: false alarms", main)):
        found = (_trials(sound, count, _SOUND_TRIALS) for count in _CLICKS)
        yield title, *(f"{sum(map(bool, said))} of {len(said):,}" if said else "too few" for said in found)
    options = {
        "On a grid of 0 to 1000": "0-1000",
        "On a screen two thirds as large": f"{width * 2 // 3}x{height * 2 // 3}",
        "On 1024x768": "1024x768",
        "Shrunk by 0.745": f"{int(width * 0.745)}x{int(height * 0.745)}",
        "Shrunk by 0.58": f"{int(width * 0.58)}x{int(height * 0.58)}",
        "Shrunk by 0.9": f"{int(width * 0.9)}x{int(height * 0.9)}",
        "With x and y swapped": "pixels,yx",
    }
    for title, option in options.items():
        damaged = [_written_on(PointScale.parse(option), row) for row in rows]
        yield title, *_cells(damaged, partial(_advises, PointScale.parse(option), (width, height)))
    for side in ("early", "late"):
        yield f"Screens one step {side}", *_cells(_shifted(main, side), re.compile(f"one step {side}").search)


def rows_of(batch: Path) -> Iterator[tuple[_Row, _Row]]:
    """Each row as it is, and with no change at all under the pointer, where it was and where it went."""
    decoder, (left, up, right, down) = ScreenDecoder(), _POINTER
    for walk in read_batch(batch).walks:
        pointer: dict[str | None, list[Point]] = {}
        for row in walk.transitions:
            if not (row.before.screen and row.after.screen):
                continue
            before, after = (decoder.decode(s.path.read_bytes()).pixels for s in (row.before.screen, row.after.screen))
            if before.shape != after.shape:
                continue
            mask, (height, width, _) = change_mask(before, after), before.shape
            columns = given_columns(row) | {"action": action_column(row, (width, height))}
            columns |= {"trajectory_id": walk.trajectory_id, "before_width": width, "before_height": height}
            recorded = columns | {"changed_boxes": [box._asdict() for box in boxes_over(mask)]}
            points = [*pointer.get(row.links.parent_transition_id, ()), *parse_action(row.fields.executed).points]
            pointer[row.links.transition_id] = points[-1:]
            for x, y in ((int(x), int(y)) for x, y in points):
                mask[max(0, y - up) : y + down, max(0, x - left) : x + right] = False
            yield recorded, columns | {"changed_boxes": [box._asdict() for box in boxes_over(mask)]}


def _written_on(scale: PointScale, row: _Row) -> _Row:
    if not _is_click(row):
        return row
    screen = row["before_width"], row["before_height"]
    parts = zip("xy", scale.extent or screen, screen, strict=True)
    point = [round(row["action"][axis] * far / size) for axis, far, size in parts]
    return row | {"action": row["action"] | dict(zip("yx" if scale.y_first else "xy", point, strict=True))}


def _shifted(main: Sequence[_Row], side: str) -> list[_Row]:
    by_id = {row["transition_id"]: row for row in main}
    pairs = [(row, parent) for row in main if (parent := by_id.get(row["parent_transition_id"]))]
    pairs = pairs if side == "early" else [(parent, row) for row, parent in pairs]
    return [row | {"changed_boxes": other["changed_boxes"]} for row, other in pairs]


def _advises(right: PointScale, screen: tuple[int, int], said: str) -> bool:
    if not (option := re.search(r"--points (\S+)", said)):
        return False
    advised = PointScale.parse(option[1])
    sides = zip(advised.extent or screen, right.extent or screen, strict=True)
    return advised.y_first == right.y_first and all(abs(one / other - 1) <= _CLOSE for one, other in sides)


def _cells(rows: Sequence[_Row], is_right: Callable[[str], object]) -> Iterator[str]:
    """The share that was stopped, and in brackets the share that was also given the right advice."""
    for said in (_trials(rows, count, _TRIALS) for count in _CLICKS):
        stopped, advised = (sum(bool(test(each)) for each in said) for test in (bool, is_right))
        yield f"{stopped / len(said):.0%} ({advised / len(said):.0%})" if said else "too few"


def _trials(rows: Sequence[_Row], clicks: int, trials: int) -> list[str]:
    """What is said of each batch. It has random walks, each from a random step on, until there are enough clicks."""
    chance, walks, said = random.Random(clicks), list(grouped(rows, lambda row: row["trajectory_id"]).values()), []
    for _ in range(trials if sum(map(_is_click, rows)) >= clicks else 0):
        first, *others = chance.sample(walks, len(walks))
        start, batch, left = chance.randrange(len(first)), [], clicks
        for row in (row for some in (first[start:], *others, first[:start]) for row in some):
            if (left := left - _is_click(row)) >= 0:
                batch.append(row)
        names = dict.fromkeys((row["trajectory_id"] for row in batch), WalkFields())
        said.append(next((each.detail for each in misplaced(pa.Table.from_pylist(batch, CLICK_FACTS), names)), ""))
    return said


def _is_click(row: _Row) -> bool:
    return row["action"]["kind"] in CLICKING and row["action"]["x"] is not None
