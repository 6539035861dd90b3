"""An evaluation's rows as a list that can be filtered, and sorted by any score."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from agentnet_wm.core.counts import NOT_RECORDED_TEXT
from agentnet_wm.dataset.rows import Places, action_kinds, one_batch
from agentnet_wm.dataset.selection import Selection
from agentnet_wm.evaluation.metrics import METRICS, Floats
from agentnet_wm.screens.noise import change_classes
from agentnet_wm.viewer.catalog import Catalog

_TITLES = {"error": "Error"} | {name: metric.title for name, metric in METRICS.items()}
_LOWER_IS_BETTER = ("error", "error_inside_change", "error_outside_change")
_ORDERS = {"worst": "worst first", "best": "best first"}
_ORDERS_OF_TWO = {"behind": "furthest behind the second model", "ahead": "furthest ahead of the second model"}


@dataclass(frozen=True)
class Ranking:
    """The list that an address asks for."""

    places: Places
    asked: dict[str, str]
    score: str
    missing: int
    """How many of the rows that pass the filters have no prediction. They are a list of their own."""
    unusable: int
    """The same for those whose answer cannot be used."""


class RankedRows:
    """A row is known by its place in the report's `row_scores`."""

    def __init__(self, scores: pa.Table, data: Selection, catalog: Catalog) -> None:
        self._scores, self._catalog = scores.combine_chunks(), catalog
        self.titles = {name: title for name, title in _TITLES.items() if name in scores.column_names}
        self.orders = _ORDERS | (_ORDERS_OF_TWO if f"{next(iter(self.titles))}_against" in scores.column_names else {})
        keys = zip(scores["transition_id"].to_pylist(), scores["horizon"].to_pylist(), strict=True)
        self.places: dict[tuple[str, int], int] = {key: place for place, key in enumerate(keys)}

        index = one_batch(data.examined(screens="error" in self.titles))
        in_index = pc.index_in(scores["transition_id"], index["transition_id"])
        about = {
            "split": index["split"],
            "role": index["transition_role"],
            "proposer": index["candidate_origin"],
            "application": index["application"],
            "action": action_kinds(index),
            "change": change_classes(index),
        }
        columns = {"horizon": scores["horizon"], **{name: column.take(in_index) for name, column in about.items()}}
        self._filters = {name: each.cast(pa.string()).fill_null(NOT_RECORDED_TEXT) for name, each in columns.items()}
        self._walks = index["trajectory_id"].take(in_index)
        self.choices: dict[str, list[str]] = {
            name: sorted(column.unique().to_pylist(), key=int if name == "horizon" else str)
            for name, column in self._filters.items()
        }

    def __getitem__(self, place: int) -> dict[str, Any]:
        return dict(self._scores.slice(place, 1).to_pylist()[0])

    def applying(self, scores: Mapping[str, Any]) -> dict[str, str]:
        """The titles of the scores that a row has."""
        return {name: title for name, title in self.titles.items() if scores[name] is not None}

    def ranking(self, query: Mapping[str, str], prefix: str = "") -> Ranking:
        """The rows to which the score does not apply come last."""
        allowed = {"score": self.titles, "order": self.orders, "missing": ("yes", "unusable")}
        asked = {name: value for name in (*self._filters, "search") if (value := query.get(prefix + name))}
        asked |= {name: query[prefix + name] for name, known in allowed.items() if query.get(prefix + name) in known}
        score, order = asked.get("score", next(iter(self.titles))), asked.get("order", "worst")
        merit = self._numbers(score)
        if order in _ORDERS_OF_TWO:
            merit = merit - self._numbers(f"{score}_against")
        if (score in _LOWER_IS_BETTER) != (order in ("best", "ahead")):
            merit = -merit
        passing, missing = self._passing(asked), np.asarray(self._scores["missing"])
        unusable = np.asarray(self._scores["unusable"].is_valid())
        lists = {None: ~(missing | unusable), "yes": missing, "unusable": unusable}
        places = np.flatnonzero(passing & lists[asked.get("missing")])
        counts = (int((passing & each).sum()) for each in (missing, unusable))
        return Ranking(places[np.argsort(merit[places], kind="stable")], asked, score, *counts)

    def _numbers(self, column: str) -> Floats:
        return np.asarray(self._scores[column], np.float64)  # null becomes NaN, which sorts last

    def _passing(self, asked: Mapping[str, str]) -> NDArray[np.bool_]:
        tests = [pc.equal(column, asked[name]) for name, column in self._filters.items() if name in asked]
        for word in asked.get("search", "").split():
            in_walk = pc.is_in(self._walks, pa.array(self._catalog.walks_with(word), pa.string()))
            tests.append(
                pc.or_(in_walk, pc.is_in(self._scores["transition_id"], self._catalog.rows_with(word)["transition_id"]))
            )
        return np.asarray(np.all([np.ones(len(self._scores), np.bool_), *map(np.asarray, tests)], 0))
