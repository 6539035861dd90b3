"""The table of each row's scores."""

from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa

from agentnet_wm.core.errors import Error
from agentnet_wm.evaluation.horizons import Horizon
from agentnet_wm.evaluation.metrics import METRICS, Floats, Scores
from agentnet_wm.evaluation.predictions import Predictions

_OF_THE_ROW = ("transition_id", "horizon", "transition_role", "missing", "unusable")
_SUFFIXES = ("", "_copy", "_against")  # the model, the copy and a second model


def row_scores(horizon: Horizon, predictions: Predictions, own: Scores, others: Sequence[Scores]) -> pa.Table:
    steps = np.full(len(horizon.ids), horizon.steps)
    missing = pa.array([(name, horizon.steps) not in predictions for name in horizon.ids], pa.bool_())
    unusable = pa.array(map(own.unusable.get, horizon.ids), pa.string())
    about = (pa.array(horizon.ids, pa.string()), steps, horizon.rows["transition_role"], missing, unusable)
    columns = dict(zip(_OF_THE_ROW, about, strict=True))
    everyone = list(zip(_SUFFIXES, (own.model, own.copy, *(other.model for other in others)), strict=False))
    if "gain_over_copy" in own.metrics:  # the gain is a ratio of the sums of these, not a mean of the rows' gains
        counted = own.model["gain_over_copy"][:, 1] > 0
        for suffix, scores in everyone:
            columns[f"error{suffix}"] = _column(np.where(counted, scores["gain_over_copy"][:, 0], np.nan))
    for name, metric in own.metrics.items():
        columns |= {f"{name}{suffix}": _column(metric.of_each_row(scores[name])) for suffix, scores in everyone}
    return pa.table(columns)


def refuse_taken_names(metrics: Iterable[str]) -> None:
    ours = [*_OF_THE_ROW, *(name + suffix for name in ("error", *METRICS) for suffix in _SUFFIXES)]
    columns = Counter([*ours, *(name + suffix for name in metrics for suffix in _SUFFIXES)])
    for name in (name for name, times in columns.items() if times > 1):
        raise Error(f"The report already has a score or a column called {name!r}. Give your metric another name.")


def _column(values: Floats) -> pa.Array:
    return pa.array(values, mask=np.isnan(values))
