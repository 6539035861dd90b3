"""How a screen, real or predicted, differs from the one before. Only the parts that differ are kept and compared."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from agentnet_wm.core.geometry import Box
from agentnet_wm.screens.decoding import Pixels

TOLERANCE = 8  # levels of 255 by which a pixel may stray before it counts as moved: no decoder copies exactly

_STRIP = 32  # rows: a column's sum fits 16 bits, and the strip stays in the processor's cache


class _Strip:
    def __init__(self, left: int, moves: NDArray[np.int16]) -> None:
        """`moves` has what each channel gained, as [rows, 3 * columns] from the column `left` on."""
        self.left, self.right, self.moves = left, left + moves.shape[1] // 3, moves
        self.sums = _down(np.abs(moves))

    @cached_property
    def reach(self) -> NDArray[np.int16]:
        """By how much each pixel's furthest channel differs."""
        gaps = np.abs(self.moves)
        return np.asarray(np.maximum(np.maximum(gaps[:, 0::3], gaps[:, 1::3]), gaps[:, 2::3]))


class Difference:
    def __init__(self, strips: dict[int, _Strip]) -> None:
        """By their top rows."""
        self._strips, self.total = strips, sum(int(strip.sums.sum()) for strip in strips.values())

    @classmethod
    def between(cls, before: Pixels, pixels: Pixels) -> Self:
        strips, old, new = {}, before.reshape(len(before), -1), pixels.reshape(len(pixels), -1)
        for top in range(0, len(old) * (before is not pixels), _STRIP):
            rows = slice(top, top + _STRIP)
            if (differs := old[rows] != new[rows]).any():
                first, last = np.flatnonzero(differs.any(axis=0))[[0, -1]] // 3
                span = rows, slice(3 * first, 3 * last + 3)
                strips[top] = _Strip(int(first), np.subtract(new[span], old[span], dtype=np.int16))
        return cls(strips)

    def without(self, boxes: Sequence[Box]) -> "Difference":
        strips = dict(self._strips)
        for top, strip in self._strips.items():
            whole = Box(strip.left, top, strip.right - strip.left, len(strip.moves))
            if inside := [shared for box in boxes if (shared := box.shared_with(whole)).area]:
                moves = strip.moves.copy()
                for x, y, width, height in inside:
                    moves[y - top : y - top + height, 3 * (x - strip.left) : 3 * (x - strip.left + width)] = 0
                strips[top] = _Strip(strip.left, moves)
        return Difference(strips)

    def count(self, beyond: int) -> int:
        """The pixels that differ by more than this."""
        return sum(int(np.count_nonzero(strip.reach > beyond)) for strip in self._strips.values())

    def moved(self, height: int, width: int) -> NDArray[np.bool_]:
        mask = np.zeros((height, width), np.bool_)
        for top, strip in self._strips.items():
            mask[top : top + _STRIP, strip.left : strip.right] = strip.reach > TOLERANCE
        return mask

    def moved_in_both(self, other: "Difference") -> int:
        least = (np.minimum(a.reach[:, i], b.reach[:, j]) for a, i, b, j in self._overlaps(other, 1))
        return sum(int(np.count_nonzero(each > TOLERANCE)) for each in least)

    def distance(self, other: "Difference") -> int:
        """The sum of absolute differences between the two screens."""
        return (self.total + other.total) + sum(
            int((_down(np.abs(a.moves[:, i] - b.moves[:, j])) - a.sums[i] - b.sums[j]).sum())
            for a, i, b, j in self._overlaps(other, 3)
        )

    def distance_inside(self, truth: "Difference") -> int:
        """The same, over the pixels that `truth` changes."""
        return truth.total + sum(
            int((_down(np.abs(a.moves[:, i] - b.moves[:, j]) * (b.reach > 0).repeat(3, 1)[:, j]) - b.sums[j]).sum())
            for a, i, b, j in self._overlaps(truth, 3)
        )

    def _overlaps(self, other: "Difference", per_pixel: int) -> Iterator[tuple[_Strip, slice, _Strip, slice]]:
        for top in self._strips.keys() & other._strips.keys():
            a, b = self._strips[top], other._strips[top]
            if (left := max(a.left, b.left)) < (right := min(a.right, b.right)):
                i, j = (slice(per_pixel * (left - each.left), per_pixel * (right - each.left)) for each in (a, b))
                yield a, i, b, j


def _down(gaps: NDArray[Any]) -> NDArray[np.int16]:
    return np.asarray(np.add.reduce(gaps, 0, np.int16))
