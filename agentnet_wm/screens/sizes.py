"""Where a screen lies in the array that a model sees. Images, points, boxes and masks all follow from that."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import PIL
from PIL import Image

from agentnet_wm.core.errors import Error, whole_number
from agentnet_wm.core.geometry import Box
from agentnet_wm.screens.decoding import MAX_PIXELS, Pixels

RESIZED_BY = f"Pillow {PIL.__version__.partition('.')[0]}"
"""What resized pixels depend on. At some sizes, version 13 gives other ones than 12."""


class Placement(NamedTuple):
    width: int
    height: int
    screen: Box
    """The rest of the array is black."""

    @classmethod
    def filling(cls, width: int, height: int) -> "Placement":
        return cls(width, height, Box(0, 0, width, height))


@dataclass(frozen=True)
class Native:
    def _place(self, width: int, height: int) -> Placement:
        return Placement.filling(width, height)


@dataclass(frozen=True)
class FixedSize:
    width: int
    height: int

    def __post_init__(self) -> None:
        for name in ("width", "height"):
            object.__setattr__(self, name, whole_number(name, getattr(self, name), least=1))
        if self.width * self.height > MAX_PIXELS:
            raise Error(f"{self.width}x{self.height} is more than {MAX_PIXELS:,} pixels, the limit for a screen.")


class Stretch(FixedSize):
    def _place(self, width: int, height: int) -> Placement:
        return Placement.filling(self.width, self.height)


class Fit(FixedSize):
    """A size: scale each screen to fit `width` by `height` pixels without distortion, centred between black bars.

    Example:
        data.pairs(wm.Fit(640, 360))
    """

    def _place(self, width: int, height: int) -> Placement:
        scale = min(self.width / width, self.height / height)
        width, height = max(1, round(width * scale)), max(1, round(height * scale))
        screen = Box((self.width - width) // 2, (self.height - height) // 2, width, height)
        return Placement(self.width, self.height, screen)


@dataclass(frozen=True)
class MultipleOf:
    """A size: round each side of a screen to a multiple of `n`, as the Qwen-VL processors do.

    Args:
        n: 28 for Qwen2.5-VL, and 32 for Qwen3-VL.
        max_pixels, min_pixels: A screen whose area is outside this range is scaled into it, keeping its shape.

    Example:
        data.prompts("screen_to_diff", wm.MultipleOf(28, max_pixels=1_000_000))
    """

    n: int
    max_pixels: int = MAX_PIXELS
    min_pixels: int = 1

    def __post_init__(self) -> None:
        for name in ("n", "max_pixels", "min_pixels"):
            object.__setattr__(self, name, whole_number(name, getattr(self, name), least=1))
        if not max(self.min_pixels, self.n**2) <= self.max_pixels <= MAX_PIXELS:
            raise Error(f"max_pixels must be at least min_pixels and n squared, and at most {MAX_PIXELS:,}.")

    def _place(self, width: int, height: int) -> Placement:
        n = self.n
        sides = [max(n, round(side / n) * n) for side in (width, height)]
        if math.prod(sides) > self.max_pixels:
            shrink = math.sqrt(width * height / self.max_pixels)
            sides = [max(n, math.floor(side / shrink / n) * n) for side in (width, height)]
        elif math.prod(sides) < self.min_pixels:
            grow = math.sqrt(self.min_pixels / (width * height))
            sides = [math.ceil(side * grow / n) * n for side in (width, height)]
        return Placement.filling(*sides)


Geometry = Native | Stretch | Fit | MultipleOf
Size = tuple[int, int] | Fit | MultipleOf | None
"""What users pass for a geometry."""


def geometry_of(size: Size) -> Geometry:
    if size is None:
        return Native()
    if isinstance(size, Fit | MultipleOf):
        return size
    if isinstance(size, tuple | list) and len(size) == 2:
        return Stretch(*size)
    raise Error(f"Expected a size such as (width, height), wm.Fit(width, height) or wm.MultipleOf(28); found {size!r}.")


def placement_of(geometry: Geometry, width: int, height: int) -> Placement:
    """For a screen that was recorded at this size."""
    return geometry._place(width, height)


def resized(pixels: Pixels, width: int, height: int) -> Pixels:
    """This defines the pixels. `resizing.py` gives the same ones faster."""
    if pixels.shape[:2] == (height, width):
        return pixels
    return np.asarray(Image.fromarray(pixels).resize((width, height), Image.Resampling.BICUBIC))


def placed(pixels: Pixels, placement: Placement) -> Pixels:
    width, height, box = placement
    inside = resized(pixels, box.width, box.height)
    margins = (box.y, height - box.y - box.height), (box.x, width - box.x - box.width), (0, 0)
    return np.pad(inside, margins) if box.area < width * height else inside
