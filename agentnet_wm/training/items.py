"""From a row's values and its screens to an item. Its points and boxes are fractions of the item's own arrays."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from agentnet_wm.core.errors import Error
from agentnet_wm.dataset.joins import Join
from agentnet_wm.screens.changes import change_mask
from agentnet_wm.screens.lazy_arrays import Array, PaintedOnce, Picture, padded
from agentnet_wm.screens.sizes import Geometry
from agentnet_wm.training.values import NUMBERS

LazyItem = dict[str, Any]
"""An item whose large arrays are still pictures."""

SCREENS = ("before", "after", "before_drawn", "change_mask")
FRACTIONS = ("action_points", "target_box", "screen_box")
_OWN_KEYS = {*SCREENS, *NUMBERS, "padding", "outcome_id", "sibling_mask", "horizon", "crop_box"}

_INK, _EDGE = (255, 0, 0), (255, 255, 255)  # the edge keeps it visible on red


@dataclass(frozen=True)
class ItemOptions:
    geometry: Geometry
    change_mask: bool = False
    trees: bool = False
    draw_action: bool = False
    screens: bool = True

    def __post_init__(self) -> None:
        if not self.screens and (self.change_mask or self.draw_action):
            raise Error("change_mask and draw_action are made from the screens, so they need screens=True.")

    def with_screens(self, item: LazyItem, before: Picture, after: Picture) -> LazyItem:
        if self.change_mask or self.draw_action:
            before = PaintedOnce(before)
            if self.draw_action:
                item["before_drawn"] = Picture(before.shape, partial(_paint_drawn, before, dict(item)))
            if self.change_mask:
                after = PaintedOnce(after)
                comparable = all(item[f"before_{side}"] == item[f"after_{side}"] for side in ("width", "height"))
                item["change_mask"] = Picture(
                    before.shape[:2], partial(_paint_mask, before, after) if comparable else _all_true, np.bool_
                )
        return item | {"before": before, "after": after}


def name_of(item: Mapping[str, Any]) -> str:
    """The same for this sample in every selection. A rollout goes by its last row, and siblings by their step."""
    if "sibling_mask" in item:
        return f"{item['trajectory_id']} {item['step']}"
    return str(item["transition_id"][-1] if "horizon" in item else item["transition_id"])


def refuse_taken_keys(joins: Sequence[Join]) -> None:
    if taken := [name for join in joins for name in join.names if name in _OWN_KEYS or name.startswith("past_")]:
        raise Error(f"Items keep the key {taken[0]!r} for themselves. Give the joined column another name.")


def canvas_of(items: Sequence[LazyItem]) -> tuple[int, int] | None:
    """The height and width of the largest screen among them, if they have any."""
    sizes = [_size(item[key]) for item in items for key in ("before", "after") if key in item]
    return (max(height for height, _ in sizes), max(width for _, width in sizes)) if sizes else None


def padded_alike(items: list[LazyItem]) -> list[LazyItem]:
    """Single transitions, with all their screens padded to one size."""
    if not (canvas := canvas_of(items)):
        return items
    items = [on_canvas(item, *canvas) for item in items]
    return [item | {key: padded(item[key], *canvas) for key in SCREENS if key in item} for item in items]


def on_canvas(item: LazyItem, height: int, width: int) -> LazyItem:
    """The item with its coordinates as fractions of a larger array, in whose top left corner it will lie."""
    own_height, own_width = _size(item["before"])
    if (own_height, own_width) == (height, width):
        return item
    scale = np.array([own_width / width, own_height / height], np.float32)
    keys = [key for key in item if key.removeprefix("past_") in FRACTIONS]
    return item | {key: (item[key].reshape(-1, 2) * scale).reshape(item[key].shape) for key in keys}


def _size(screens: Picture | Array) -> tuple[int, int]:
    *_, height, width, _channels = screens.shape
    return height, width


def _paint_mask(before: PaintedOnce, after: PaintedOnce, out: Array) -> None:
    out[:] = change_mask(before.pixels(), after.pixels())


def _all_true(out: Array) -> None:
    out.fill(True)


def _paint_drawn(before: PaintedOnce, numbers: Mapping[str, Any], out: Array) -> None:
    out[:] = before.pixels()
    draw_action_on(out, numbers)


def draw_action_on(out: Array, numbers: Mapping[str, Any]) -> None:
    points = numbers["action_points"][numbers["action_points_mask"]] * out.shape[1::-1]
    _draw(out, points, numbers["action_scroll"])


def _draw(pixels: Array, points: Array, scroll: Array) -> None:
    """A ring where the action starts, and a line to where a drag ends or the way a scroll goes. All in pixels."""
    if not len(points):
        return
    height, width, _ = pixels.shape
    radius = max(3, round(min(height, width) / 60))
    start, end = points[0], points[-1]
    if scroll.any():
        end = start + np.sign(scroll) * (1, -1) * 3 * radius
    # Only the area around the mark goes through Pillow.
    left, top = corner = np.clip(np.minimum(start, end) - 2 * radius, 0, None).astype(int)
    right, bottom = (np.maximum(start, end) + 2 * radius + 1).astype(int)
    image = Image.fromarray(pixels[top:bottom, left:right])
    pen, start, end = ImageDraw.Draw(image), start - corner, end - corner
    for colour, margin in ((_EDGE, 1), (_INK, 0)):
        stroke = max(1, radius // 4) + 2 * margin
        pen.ellipse([*(start - radius - margin), *(start + radius + margin)], outline=colour, width=stroke)
        pen.line([*start, *end], fill=colour, width=stroke)
        pen.ellipse([*(end - stroke / 2), *(end + stroke / 2)], fill=colour)
    pixels[top:bottom, left:right] = np.asarray(image)
