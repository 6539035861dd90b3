"""The metrics, and their intervals, which resample whole recordings.

Each metric is a function of sums over rows, which lets any group, and any resampling, be scored at once.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from statistics import fmean
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from agentnet_wm.dataset.rows import Places

Floats = NDArray[np.float64]

FEWEST_CLUSTERS = 5
NO_CHANGE = ("identical", "noise")
"""In planning, the siblings of these classes have one outcome."""

_RESAMPLES = 2000

Interval = tuple[float, float] | None


class RowScore(NamedTuple):
    """What one row adds to a metric. A row that adds nothing to either denominator is excluded from it."""

    sum: float = 0
    of: float = 0
    other_sum: float = 0
    """A balanced accuracy keeps its second class here."""
    other_of: float = 0


RowScores = dict[str, RowScore]


@dataclass(frozen=True)
class Metric:
    title: str
    needs: str
    """The kind of prediction."""
    balanced: bool = False
    complement: bool = False
    is_part: bool = False
    """Whether it is part of an error, whose whole and the copy's whole are the other two sums."""

    def value(self, sums: Floats) -> Floats:
        """`sums` has summed scores along its last axis. The value is NaN where no row counts."""
        with np.errstate(invalid="ignore", divide="ignore"):
            if self.is_part:  # a blur lowers it too, so that counts only for a model that beats copying
                least = np.where(sums[..., 2] < sums[..., 3], 0, sums[..., 3])
                return np.maximum(sums[..., 0], least) / sums[..., 1]
            ratio = sums[..., 0] / sums[..., 1]
            return (
                (ratio + sums[..., 2] / sums[..., 3]) / 2 if self.balanced else 1 - ratio if self.complement else ratio
            )

    def of_each_row(self, scores: Floats) -> Floats:
        """NaN where the row is excluded. A row is in one class only, so there is nothing to balance."""
        with np.errstate(invalid="ignore", divide="ignore"):
            own = scores[:, :2] if self.is_part else scores
            ratio: Floats = own[:, ::2].sum(1) / own[:, 1::2].sum(1)
        return 1 - ratio if self.complement else ratio


METRICS = {
    "gain_over_copy": Metric("Gain over copy", "image", complement=True),
    "error_inside_change": Metric("Error inside the change", "image", is_part=True),
    "error_outside_change": Metric("Error outside the change", "image"),
    "localisation": Metric("Localisation", "image"),
    "noop_detection": Metric("No-op detection", "image", balanced=True),
    "sibling_ranking": Metric("Sibling ranking", "image"),
    "planning": Metric("Planning", "image"),
    "word_f1": Metric("Word F1", "image"),
    "tree_diff_f1": Metric("Tree-diff F1", "diff"),
    "tree_noop_detection": Metric("No-op detection, by tree", "diff", balanced=True),
    "tree_sibling_ranking": Metric("Sibling ranking, by tree", "diff"),
    "element_hit": Metric("Element hit", "action"),
    "text_f1": Metric("Text F1", "text"),
    "text_match": Metric("Exact text", "text"),
    "embedding_planning": Metric("Planning, by embedding", "predicted_embedding"),
    "score_planning": Metric("Planning, by score", "goal_scores"),
    "outcome_choice": Metric("Outcome choice", "chosen_outcome"),
}


def detection(changed: bool, said: bool | None) -> RowScore:
    right = float(said == changed)
    return RowScore(right, 1) if changed else RowScore(0, 0, right, 1)


def ranking(truths: Sequence[int], distances: Sequence[Sequence[int] | None]) -> RowScore:
    """A state's score, given each row's true outcome and how far its prediction is from every outcome.

    All the state's rows carry it. Were each to carry its own query, ignoring the action could beat 1/K on main rows.
    """
    credits = defaultdict(list)
    for truth, each in zip(truths, distances, strict=True):
        credits[truth].append(1 / each.count(each[truth]) if each and each[truth] == min(each) else 0)
    return RowScore(fmean(map(fmean, credits.values())), 1) if len(credits) > 1 else RowScore()


def planning(outcomes: Sequence[Hashable], costs: Sequence[Sequence[float] | None]) -> RowScore:
    """A state's score, given each action's true outcome, and its cost with each row's outcome as the goal.

    Each distinct outcome weighs the same, so whatever ignores the goal gets exactly 1/K. With an action missing the
    others would have one rival fewer, so the state then scores 0.
    """
    if len(set(outcomes)) < 2:
        return RowScore()
    if len(known := [each for each in costs if each is not None]) < len(costs):
        return RowScore(0, 1)
    credits = defaultdict(list)
    for goal, by_action in zip(outcomes, zip(*known, strict=True), strict=True):
        least = min(by_action)
        credits[goal].append(fmean(led == goal for led, cost in zip(outcomes, by_action, strict=True) if cost == least))
    return RowScore(fmean(map(fmean, credits.values())), 1)


class Scores:
    """One model's, and the copy's, with a line for each row that is scored at one horizon."""

    def __init__(self, metrics: Mapping[str, Metric], transition_ids: Sequence[str]) -> None:
        self.metrics, rows = metrics, len(transition_ids)
        self._places = {name: place for place, name in enumerate(transition_ids)}
        self.model = {name: np.zeros((rows, len(RowScore._fields))) for name in metrics}
        self.copy = {name: np.zeros((rows, len(RowScore._fields))) for name in metrics}
        self.missing = {metric.needs: np.zeros(rows, np.bool_) for metric in metrics.values()}
        """Absent, or such that nothing can be read from it."""
        self.unusable = dict[str, str]()
        """By id, why nothing can."""

    def add(self, ids: Iterable[str], model: Iterable[RowScores], copy: Iterable[RowScores]) -> None:
        for transition_id, own, copied in zip(ids, model, copy, strict=True):
            for columns, scores in ((self.model, own), (self.copy, copied)):
                for name in scores.keys() & columns.keys():
                    columns[name][self._places[transition_id]] = scores[name]

    def set_missing(self, kind: str, transition_id: str, missing: bool, why: str | None = None) -> None:
        self.missing[kind][self._places[transition_id]] = missing
        if missing and why:
            self.unusable[transition_id] = why


@dataclass(frozen=True)
class Comparison:
    value: float | None
    """The other model's."""
    missing: int
    difference: float | None
    """The model's value less the other's."""
    interval: Interval
    """Of the difference, with both models resampled alike."""


@dataclass(frozen=True)
class Estimate:
    value: float | None
    interval: Interval
    copy: float | None
    rows: int
    missing: int
    """How many of `rows` had no usable prediction, and scored worst."""
    excluded: int
    """The group's other rows, to which the metric does not apply."""
    clusters: int
    against: Comparison | None


def estimate(name: str, among: Places, recordings: NDArray[np.int64], own: Scores, other: Scores | None) -> Estimate:
    metric = own.metrics[name]
    counted = among[own.model[name][among, 1::2].sum(1) > 0]
    distinct, clusters = np.unique(recordings[counted], return_inverse=True)
    draws = _draws(len(distinct))

    def values(of_rows: Floats) -> Floats:
        sums = np.zeros((len(distinct), of_rows.shape[1]))
        np.add.at(sums, clusters, of_rows[counted])
        return metric.value(draws @ sums)

    def missing(scores: Scores) -> int:
        return int(np.count_nonzero(scores.missing[metric.needs][counted]))

    model, against = values(own.model[name]), None
    if other:
        theirs = values(other.model[name])
        against = Comparison(_value(theirs), missing(other), _value(model - theirs), _interval(model - theirs))
    rows, copy = len(counted), _value(values(own.copy[name]))
    excluded = len(among) - rows
    return Estimate(_value(model), _interval(model), copy, rows, missing(own), excluded, len(distinct), against)


@lru_cache(maxsize=8)
def _draws(clusters: int) -> Floats:
    """How often each cluster counts: first once each, which is the data as it is, and then in each resample."""
    draws = np.ones((1, clusters))
    if clusters < FEWEST_CLUSTERS:
        return draws
    return np.vstack([draws, np.random.default_rng(0).multinomial(clusters, draws[0] / clusters, _RESAMPLES)])


def _value(values: Floats) -> float | None:
    return round(float(values[0]), 12) + 0.0 if np.isfinite(values[0]) else None  # so that 1 is not 0.99999...


def _interval(values: Floats) -> Interval:
    if not len(resampled := values[1:][np.isfinite(values[1:])]):
        return None
    low, high = (np.quantile(resampled, (0.025, 0.975)).round(12) + 0.0).tolist()
    return low, high
