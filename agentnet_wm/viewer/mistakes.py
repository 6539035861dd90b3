"""Where a prediction differs from the truth, in pixels and in edits, by the rules that score it."""

from typing import NamedTuple

import numpy as np

from agentnet_wm.evaluation.differences import TOLERANCE
from agentnet_wm.evaluation.tree_scores import Edits, RealChange
from agentnet_wm.pages.diff_lines import DiffLine, edit_line
from agentnet_wm.screens.decoding import Pixels
from agentnet_wm.trees.diffs import Edit

# The legend's colours, in viewer.css, are the same.
_WHERE_IT_CHANGED, _WHERE_IT_STAYED = (214, 0, 132), (0, 92, 230)
_FAINTEST, _FULL_AT = 0.35, 96  # the colour's strength just past the tolerance, and the levels at which it is whole


def error_picture(start: Pixels, true: Pixels, predicted: Pixels) -> Pixels:
    """The true screen in pale grey, with each wrong pixel coloured by whether the screen really changed there."""
    gap = _furthest(true, predicted)
    picture = np.repeat(true[..., 1:2] // 4 + 191, 3, axis=2)
    wrong = gap > TOLERANCE
    colours = np.where(_furthest(start, true)[wrong, None] > 0, _WHERE_IT_CHANGED, _WHERE_IT_STAYED)
    strength = np.interp(gap[wrong, None], (TOLERANCE, _FULL_AT), (_FAINTEST, 1))
    picture[wrong] = np.rint(strength * colours + (1 - strength) * 255)
    return picture.astype(np.uint8)


def _furthest(one: Pixels, other: Pixels) -> Pixels:
    gap = np.maximum(one, other) - np.minimum(one, other)
    return np.asarray(np.maximum(np.maximum(gap[..., 0], gap[..., 1]), gap[..., 2]))


class ComparedEdits(NamedTuple):
    lines: dict[str, list[DiffLine]]
    """Of those that were `missed`, `wrong` and `right`."""
    counts: dict[str, int]
    fault: str | None


def compared_edits(change: RealChange, reply: str | None) -> ComparedEdits | None:
    """None if the true diff is not known."""
    guess = change.guess(reply)
    if (true := change.edits(guess.form)) is None:
        return None
    said = guess.edits or Edits()
    sorts = {"missed": true - said, "wrong": said - true, "right": true & said}
    lines = {name: _lines(edits) for name, edits in sorts.items()}
    return ComparedEdits(lines, {name: edits.total() for name, edits in sorts.items()}, guess.fault)


def _lines(edits: Edits) -> list[DiffLine]:
    in_order = sorted(edits, key=lambda each: (not isinstance(each, Edit), str(each)))
    return [edit_line(each, edits[each]) if isinstance(each, Edit) else DiffLine.of("", str(each)) for each in in_order]
