"""Scoring a screen by the words on it, which forgives a small shift and another font."""

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

from agentnet_wm.core.counts import grouped
from agentnet_wm.core.geometry import Box, Point
from agentnet_wm.evaluation.metrics import RowScore
from agentnet_wm.findings.on_screens import plainly
from agentnet_wm.screens.decoding import Pixels
from agentnet_wm.screens.ocr import ScreenReader

_WORD = re.compile(r"[^\W_]{2,}")  # an icon is often read as one letter
_NEAR = 0.03  # of the screen's diagonal


class _Word(NamedTuple):
    text: str
    at: Point


def word_f1(
    reader: ScreenReader, before: Pixels, after: Pixels, predicted: Pixels | None, pointer: Sequence[Box]
) -> RowScore:
    """The F1 of the words that come and go, less the share of the others that are lost. So a blank page never pays."""

    def words(pixels: Pixels) -> list[_Word]:
        found = ((m[0], line.around(*m.span())) for line in reader.lines_in(pixels) for m in _WORD.finditer(line.text))
        clear = (each for each in found if not any(each[1].shared_with(box).area for box in pointer))
        return [_Word(plainly(text)[0], Point(x + wide / 2, y + high / 2)) for text, (x, y, wide, high) in clear]

    old, near = words(before), _NEAR * math.hypot(*before.shape[:2])
    gone, new = _unmatched(old, words(after), near)
    if not (gone or new):
        return RowScore()
    if predicted is None:
        return RowScore(-1, 1)
    said_gone, said_new = _unmatched(old, words(predicted), near)
    right = len(set(gone) & set(said_gone)) + len(new) - len(_unmatched(new, said_new, near)[0])
    lost = len(set(said_gone) - set(gone)) / max(1, len(old) - len(gone))
    return RowScore(2 * right / (len(gone) + len(new) + len(said_gone) + len(said_new)) - lost, 1)


def _unmatched(ones: list[_Word], others: list[_Word], near: float) -> tuple[list[_Word], list[_Word]]:
    """Those of each list that have no like word near them in the other. The nearest pair off first."""
    by_text, left, right = grouped(others, lambda word: word.text), dict.fromkeys(ones), dict.fromkeys(others)
    pairs = ((math.dist(one.at, other.at), one, other) for one in ones for other in by_text.get(one.text, ()))
    for _, one, other in sorted(pair for pair in pairs if pair[0] <= near):
        if one in left and other in right:
            del left[one], right[other]
    return list(left), list(right)
