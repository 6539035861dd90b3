"""Scoring the predicted screens of one state."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from agentnet_wm.core.geometry import Box
from agentnet_wm.dataset.rows import Row
from agentnet_wm.evaluation.differences import TOLERANCE, Difference
from agentnet_wm.evaluation.horizons import ScoredRow
from agentnet_wm.evaluation.metrics import NO_CHANGE, RowScore, RowScores, detection, planning, ranking
from agentnet_wm.screens.changes import boxes_over
from agentnet_wm.screens.noise import change_class, most_noise
from agentnet_wm.screens.sizes import Placement

_WORST = 255
_SAME_CHANGE = 0.9


class Sibling(NamedTuple):
    scored: ScoredRow
    pointer: list[Box]
    truth: Difference


def score_screens(
    state: Sequence[Sibling], guesses: Iterable[Difference | None], placement: Placement
) -> tuple[list[RowScores], list[RowScores]]:
    """The model's scores and the copy's, for rows that share their start.

    Siblings are compared without any of their pointers, or the gaps would tell them apart.
    """
    pointers = list(dict.fromkeys(box for each in state for box in each.pointer))
    outcomes, truths = list[Difference](), list[int]()
    for outcome in (each.truth.without(pointers) for each in state):
        same = (n for n, other in enumerate(outcomes) if other.total == outcome.total and not other.distance(outcome))
        truths.append(next(same, len(outcomes)))
        outcomes += [outcome] * (truths[-1] == len(outcomes))
    rows = list(zip(state, truths, strict=True))
    noops = {truth for each, truth in rows if each.scored.row.change_class in NO_CHANGE or not outcomes[truth].total}
    goals = [None if truth in noops else truth for truth in truths]
    seen = [each.truth.without(each.pointer) for each in state]

    def scored(guesses: Iterable[Difference | None]) -> list[RowScores]:
        scores, distances = [], []
        for each, truth, guess in zip(state, seen, guesses, strict=True):
            scores.append(_scores(each.scored, truth, guess and guess.without(each.pointer), placement))
            distances.append(list(map(guess.without(pointers).distance, outcomes)) if guess else None)
        costs = [each and [each[truth] for truth in truths] for each in distances]
        shared = {"sibling_ranking": ranking(truths, distances), "planning": planning(goals, costs)}
        return [own | shared for own in scores]

    return scored(guesses), scored([Difference({})] * len(state))


def _scores(scored: ScoredRow, truth: Difference, guess: Difference | None, placement: Placement) -> RowScores:
    row, label, scores = scored.row, scored.change_class, {}
    changed, moved, said = label == "changed", truth.count(TOLERANCE), guess.count(TOLERANCE) if guess else 0
    right = guess.moved_in_both(truth) if guess else 0
    union = moved + said - right
    if scored.start is row and label != "unknown" and (moved or not changed):
        is_same = moved and right >= _SAME_CHANGE * union
        verdict = None if guess is None else changed if is_same else _looks_changed(row, guess, said, placement)
        scores["noop_detection"] = detection(changed, verdict)
    if changed and moved:
        scores["localisation"] = RowScore((right - (said - right)) / union if guess else -1, 1)
    if changed and truth.total:
        values, inside = 3 * placement.width * placement.height, 3 * truth.count(0)
        distance, within = _WORST * values, _WORST * inside
        if guess:
            distance, within = guess.distance(truth), guess.distance_inside(truth)
        # As shares of the screen, so that a large one weighs no more than a small one.
        scores["gain_over_copy"] = gain = RowScore(distance / values, truth.total / values)
        scores["error_inside_change"] = RowScore(within / values, inside / values, gain.sum, gain.of)
        scores["error_outside_change"] = RowScore((distance - within) / values, 1 - inside / values)
    return scores


def _looks_changed(row: Row, guess: Difference, moved: int, placement: Placement) -> bool:
    """The rule that labels real transitions, without the trees, which would give the answer away."""
    recorded, screen = row.screen("before"), placement.screen
    across, down = recorded.width / screen.width, recorded.height / screen.height
    if not 0 < (pixels := moved * across * down) <= most_noise(recorded.height):
        return bool(pixels)
    # Shrinking smears a mark over about one more pixel of the small image.
    boxes = [
        Box(round(x * across), round(y * down), round((wide - 1) * across) + 1, round((high - 1) * down) + 1)._asdict()
        for x, y, wide, high in boxes_over(guess.moved(placement.height, placement.width)[screen.slices])
    ]
    facts = {"changed_pixels": max(1, int(pixels)), "changed_boxes": boxes, "changed_nodes": None}
    return change_class(row.columns | facts) != "noise"
