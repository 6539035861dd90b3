"""All that an item holds but its screens and trees. It is made a column at a time, for many rows at once."""

from collections.abc import Collection, Iterable, Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from agentnet_wm.core.columns import COLUMNS
from agentnet_wm.core.labels import ACTION_KINDS, CHANGE_CLASSES
from agentnet_wm.core.work import in_worker_process
from agentnet_wm.dataset.joins import Join
from agentnet_wm.dataset.rows import Places, SharedBatch, action_in_brief
from agentnet_wm.screens.lazy_arrays import Array, Picture
from agentnet_wm.screens.noise import FACTS, change_classes
from agentnet_wm.screens.sizes import Geometry, placement_of

Columns = dict[str, Any]
"""A list, an array or a picture under each key, with an entry for each row."""

ACTION_NUMBERS = ("action_kind_id", "action_points", "action_points_mask", "action_scroll", "target_box", "has_target")
NUMBERS = (*ACTION_NUMBERS, "screen_box")

LISTED = {column.name for column in (*COLUMNS["default"], *COLUMNS["index"])} | {"change_class"}
"""The keys that a batch holds as lists. Joined ones are added, since only its name stays with a value that a user
copies into a dict of their own, and torch would mix up the rows of a list."""

_KIND_IDS = {kind: number for number, kind in enumerate(ACTION_KINDS)}
_CLASS_IDS = {name: number for number, name in enumerate(CHANGE_CLASSES)}
_DERIVED = np.dtype(
    [
        ("action_kind_id", np.int64),
        ("action_points", np.float32, (2, 2)),
        ("action_scroll", np.float32, 2),
        ("target_box", np.float32, 4),
        ("screen_box", np.float32, 4),
        ("action_points_mask", np.bool_, 2),
        ("has_target", np.bool_),
        ("change_class", np.uint8),
        ("known", np.bool_),
    ],
    align=True,
)


def with_join_places(rows: pa.Table, joins: Sequence[Join], which: str = "the selection", advice: str = "") -> pa.Table:
    """With a column for each join that says where in its table each row is, which `RowValues` goes by."""
    for number, join in enumerate(joins):
        rows = rows.append_column(f"join {number}", [join.required(rows, which, advice)])
    return rows


class RowValues:
    def __init__(self, rows: SharedBatch, geometry: Geometry, joins: Sequence[Join]) -> None:
        self._rows, self._geometry, self._joins = rows, geometry, joins
        LISTED.update(name for join in joins for name in join.names if name not in join.shapes)
        self._derived = np.zeros(len(rows), _DERIVED)  # zeros take no memory until they are written

    def __reduce__(self) -> tuple[Any, ...]:
        return RowValues, (self._rows, self._geometry, self._joins)

    def of(self, places: Places, keys: Collection[str] | None = None) -> Columns:
        """For the rows at these places: the columns named in `keys`, or all."""
        stored = (column.name for column in COLUMNS["index"] if keys is None or column.name in keys)
        columns: Columns = self._rows.values(places, stored)
        derived = self._derived.take(places)
        if not (known := derived["known"]).all():
            derived[~known] = _derived(self._rows, places[~known], self._geometry)
            if not in_worker_process():
                self._derived[places] = derived
        columns |= {key: derived[key].copy() for key in NUMBERS if keys is None or key in keys}
        if keys is None or "change_class" in keys:
            columns["change_class"] = [CHANGE_CLASSES[number] for number in derived["change_class"].tolist()]
        for number, join in enumerate(self._joins):
            there = self._rows.column(f"join {number}")[places]
            for name in (name for name in join.names if keys is None or name in keys):
                columns[name] = _JoinedArrays(join, name, there) if join.shapes.get(name) else join.values(name, there)
        return columns


def by_row(columns: Columns) -> list[dict[str, Any]]:
    return [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]


class _JoinedArrays(Picture):
    """They may have to be read from disk, so that is left to the threads that paint the screens."""

    def __init__(self, join: Join, name: str, places: Places) -> None:
        super().__init__((len(places), *join.shapes[name]), partial(join.copy_to, name, places), join.dtype_of(name))
        self._join, self._name, self._places = join, name, places

    def __getitem__(self, which: int | slice) -> Picture:
        if isinstance(which, slice):
            return _JoinedArrays(self._join, self._name, self._places[which])
        one = self._places[[which]]
        return Picture(self.shape[1:], lambda out: self._join.copy_to(self._name, one, out[None]), self.dtype)


def _derived(rows: SharedBatch, places: Places, geometry: Geometry) -> Array:
    some = rows.batch.select(FACTS)
    some = some.slice(places[0], 1) if len(places) == 1 else some.take(places)
    targets = pc.struct_field(some["action_target"], "bounds")
    facts = (each.to_pylist() for each in (some["action"], targets, some["before_width"], some["before_height"]))
    derived = numbers_of(zip(*facts, strict=True), geometry)
    derived["change_class"] = [_CLASS_IDS[name] for name in change_classes(some).to_pylist()]
    return derived


def numbers_of(rows: Iterable[tuple[Any, ...]], geometry: Geometry) -> Array:
    """From each row's `action`, its target's `bounds`, and width and height before.

    Points and boxes are fractions of the row's own `before` array. With no such screen they are unknown.
    """
    kinds, scrolls, known, points, frames = [], [], [], [], []
    for stored, bounds, width, height in rows:
        action = action_in_brief(stored, (width, height) if width else None)
        start, end = action.point, action.end or (action.point if action.kind != "drag" else None)
        x, y, wide, high = bounds.values() if bounds else (0, 0, 0, 0)
        kinds.append(_KIND_IDS[action.kind])
        scrolls.append(action.scroll)
        known.append((bool(start), bool(end), bool(bounds), bool(bounds), True, True) if width else (False,) * 6)
        width, height = width or 1, height or 1
        points.append((*(start or (0, 0)), *(end or (0, 0)), x, y, x + wide, y + high, 0, 0, width, height))
        frames.append(_frame(geometry, width, height))
    recorded, corner, extent, array_size = np.array(frames, np.float64).reshape(-1, 4, 1, 2).swapaxes(0, 1)
    within, mask = (np.array(points, np.float64).reshape(-1, 6, 2) / recorded).clip(0, 1), np.array(known)
    fractions = (corner + within * extent) / array_size * mask[..., None]

    derived = np.zeros(len(kinds), _DERIVED)
    derived["action_kind_id"], derived["action_scroll"], derived["known"] = kinds, scrolls, True
    derived["action_points"], derived["action_points_mask"] = fractions[:, :2], mask[:, :2]
    derived["target_box"], derived["has_target"] = fractions[:, 2:4].reshape(-1, 4), mask[:, 2]
    derived["screen_box"] = fractions[:, 4:].reshape(-1, 4)
    return derived


@lru_cache(maxsize=256)
def _frame(geometry: Geometry, width: int, height: int) -> tuple[int, ...]:
    across, down, screen = placement_of(geometry, width, height)
    return width, height, *screen, across, down
