"""Whether a change between two screens matters. It is worked out from the index, for many rows at once.

No threshold on pixels tells a change from noise: a ticked box is smaller than a clock's tick. So each changed box has
to be explained, by its shape and place, as a clock, a caret or the pointer. Where that leaves doubt, the trees decide.
"""

from collections.abc import Mapping
from typing import Any, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from agentnet_wm.core.columns import arrow_schema
from agentnet_wm.core.labels import CHANGE_CLASSES, ChangeClass

_Flags = NDArray[np.bool_]
_Numbers = NDArray[Any]
"""A null is NaN, so it fails every comparison."""

FACTS = (
    "changed_pixels",
    "changed_boxes",
    "changed_nodes",
    "action",
    "action_target",
    "before_width",
    "before_height",
)
_SCHEMA = pa.schema(map(arrow_schema("index").field, FACTS))
_IDENTICAL, _NOISE, _CHANGED, _UNKNOWN = map(CHANGE_CLASSES.index, ("identical", "noise", "changed", "unknown"))
_SMALL_CHANGE = -1

_TOGGLES = ("check-box", "radio-button", "toggle-button", "check-menu-item", "radio-menu-item", "switch")
_TEXTS = ("text", "entry", "paragraph", "heading", "document-text")
_CLOCK_NODES = 2  # a renamed label counts as one removed and one added


def most_noise(height: Any) -> Any:
    """The pixels of a clock and two pointers, on screens of this height or these heights."""
    return 3000 * _scale(height) ** 2


def change_class(row: Mapping[str, Any]) -> ChangeClass:
    """Of one row, given as the index's columns."""
    return cast(ChangeClass, change_classes(pa.RecordBatch.from_pylist([row], _SCHEMA))[0].as_py())


def change_classes(rows: pa.RecordBatch) -> pa.Array:
    """Most rows changed too much, or not at all, to need a closer look."""
    pixels, heights = np.asarray(rows["changed_pixels"]), np.asarray(rows["before_height"])
    classes = _first_that_holds(
        (np.isnan(pixels + heights), _UNKNOWN),
        (pixels == 0, _IDENTICAL),
        (pixels > most_noise(heights), _CHANGED),
        (np.asarray(rows["changed_boxes"].is_null()), _UNKNOWN),
        otherwise=_SMALL_CHANGE,
    )
    if len(places := np.flatnonzero(classes == _SMALL_CHANGE)):
        classes[places] = _of_small_changes(rows.select(FACTS).take(places))
    return pa.array(CHANGE_CLASSES).take(classes)


def _of_small_changes(rows: pa.RecordBatch) -> _Numbers:
    boxes, nodes = _Boxes(rows), np.asarray(rows["changed_nodes"])
    count, here = boxes.count, boxes.reach_the_point(3)
    has_point = np.asarray(pc.struct_field(rows["action"], "x").is_valid())
    kinds, roles = pc.struct_field(rows["action"], "kind"), pc.struct_field(rows["action_target"], "role")
    keyed = _among(kinds, "type", "key", "sequence")
    toggled = ~_among(kinds, "move") & _among(roles, *_TOGGLES) & (nodes > 0)

    clocks = boxes.are_clocks() & ~boxes.reach_the_point(0)
    has_clock = count(clocks) > 0
    tree_changed, tree_stayed = nodes > _CLOCK_NODES * has_clock, nodes <= _CLOCK_NODES * has_clock
    visible = ~clocks & ~boxes.are_specks()
    marks = visible & ~boxes.are_carets()

    # A pointer that moved leaves one mark where it was, and one at the action's point.
    near, away = count(marks & here), count(marks & ~here)
    few_enough = np.where(has_point, np.maximum(near, away) <= 1, (away == 0) | (away == 2))
    no_pointer = marks & ~(boxes.are_pointers() & (~here | boxes.hang_from_the_point()))
    other_shapes = (near > 0) & (away > 0) & tree_stayed  # crosses and hands are square, as tick boxes are
    # In a text, the pointer's two places and the caret's two may lie so close that they share a box.
    is_little = np.asarray(rows["changed_pixels"]) <= 300 * _scale(np.asarray(rows["before_height"])) ** 2
    placed_caret = _among(kinds, "click") & _among(roles, *_TEXTS) & tree_stayed & is_little
    return _first_that_holds(
        (placed_caret & (near == 1) & (away <= 1) & (count(marks & ~boxes.are_huddles()) == 0), _NOISE),
        (keyed & tree_changed, _CHANGED),  # a full stop has a speck's shape, and an "l" a caret's
        (count(visible) == 0, _NOISE),
        (_among(kinds, "type") | toggled | (count(marks & ~boxes.are_small()) > 0), _CHANGED),
        (keyed & np.isnan(nodes) & ~has_clock, _UNKNOWN),
        (few_enough & ((count(no_pointer) == 0) | other_shapes), _NOISE),
        (tree_changed | (count(boxes.first_of_each_row(marks & here) & no_pointer) > 0), _CHANGED),
        otherwise=_UNKNOWN,
    )


class _Boxes:
    """The changed boxes of all the rows, end to end. The limits are for 1080 rows, and grow with taller screens."""

    def __init__(self, rows: pa.RecordBatch) -> None:
        lists, self._rows = rows["changed_boxes"], len(rows)
        self._row = row = np.asarray(pc.list_parent_indices(lists))
        self._x, self._y, self._width, self._height = map(np.asarray, lists.flatten().flatten())
        self._point_x, self._point_y = (np.asarray(pc.struct_field(rows["action"], name))[row] for name in "xy")
        self._screen_width = np.asarray(rows["before_width"])[row]
        self._screen_height = np.asarray(rows["before_height"])[row]
        self._scale, self._bottom = _scale(self._screen_height), self._y + self._height

    def count(self, which: _Flags) -> _Numbers:
        """How many of these boxes each row has."""
        return np.bincount(self._row[which], minlength=self._rows)

    def first_of_each_row(self, which: _Flags) -> _Flags:
        places, first = np.flatnonzero(which), which.copy()
        first[places[1:]] = np.diff(self._row[places]) > 0
        return first

    def reach_the_point(self, margin: int) -> _Flags:
        across, down = self._point_x - self._x, self._point_y - self._y
        inside = (across < self._width + margin) & (down < self._height + margin)
        return np.asarray((across >= -margin) & (down >= -margin) & inside)

    def are_clocks(self) -> _Flags:
        """In a top panel, at the right end of a bottom one, or anywhere in a phone's status bar."""
        scale, panel = self._scale, self._screen_height / 16
        on_top = self._bottom <= np.minimum(32 * scale, panel)
        below = self._y >= self._screen_height - np.minimum(48 * scale, panel)
        below &= self._x >= 0.85 * self._screen_width
        on_a_phone = (self._screen_height > 1.5 * self._screen_width) & (self._bottom <= 0.06 * self._screen_height)
        return np.asarray(on_a_phone | ((on_top | below) & self._fit(160, np.where(below, 36, 21))))

    def are_specks(self) -> _Flags:
        return np.asarray(self._width * self._height <= 4)

    def are_carets(self) -> _Flags:
        return self._fit(2, 64)

    def are_small(self) -> _Flags:
        return self._fit(24, 24)

    def are_huddles(self) -> _Flags:
        return self._fit(48, 60)

    def are_pointers(self) -> _Flags:
        """An arrow or an I-beam is tall, unless the screen's edge cuts it."""
        return np.asarray((self._height >= np.maximum(14, 1.25 * self._width)) | (self._bottom == self._screen_height))

    def hang_from_the_point(self) -> _Flags:
        """As an arrow does. An I-beam, which is narrow, need not."""
        return np.asarray((self._point_y - self._y <= 3 * self._scale) | (self._width <= 10 * self._scale))

    def _fit(self, width: int, height: int | _Numbers) -> _Flags:
        return np.asarray((self._width <= width * self._scale) & (self._height <= height * self._scale))


def _scale(screen_height: Any) -> Any:
    return np.maximum(1, screen_height / 1080)


def _among(texts: pa.Array, *some: str) -> _Flags:
    return np.asarray(pc.is_in(texts, pa.array(some)))


def _first_that_holds(*rules: tuple[_Flags, int], otherwise: int) -> _Numbers:
    classes = np.full(len(rules[0][0]), otherwise)
    for holds, number in reversed(rules):
        classes[holds] = number
    return classes
