"""What an evaluation gives back, and how it is printed."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from typing import Any

import pyarrow as pa

from agentnet_wm.core.counts import NOT_RECORDED_TEXT
from agentnet_wm.core.text import many
from agentnet_wm.evaluation.groups import ByGroup, ByMetric, HorizonScores
from agentnet_wm.evaluation.metrics import FEWEST_CLUSTERS, METRICS, Estimate, Interval
from agentnet_wm.pages.document import Points, Section, Table, as_text

_CHOOSING = ("planning", "embedding_planning", "score_planning", "outcome_choice")
_HEADLINES = ("gain_over_copy", "word_f1", "tree_diff_f1", "element_hit", "text_f1", *_CHOOSING[1:])


@dataclass(frozen=True, repr=False)
class Evaluation(HorizonScores):
    """A model's scores beside those of copying the input, as `evaluate` gives them. `print()` shows the report.

    A score has `value`, its 95% `interval`, the `copy` baseline's value, and the numbers of `rows` scored, of those
    `missing` a prediction, of rows `excluded` and of `clusters` (recordings). With a second model it has `against`.
    For planning and for choosing an outcome, `copy` is chance.

    Attributes:
        main, branch: The scores on the rows of that role, by metric, such as `main["gain_over_copy"].value`.
        by_proposer: The scores on branches, by proposer and then metric.
        by_application, by_action_kind, by_start_screen: The scores by group, then role, then metric. A start screen
            is "seen" or "unseen" in train, or "unknown": for a terminal, and if text is scored on a dataset that
            something else wrote.
        by_column: The same for each column in `by`, with its values as text, such as `by_column["step"]["0"]`.
        by_horizon: All of the above for each horizon that was predicted, such as `by_horizon[3].main`. The report's
            own are those of the shortest horizon, which is usually 1.
        row_scores: A pyarrow table with a line for each row and horizon that was scored. It has `transition_id`,
            `horizon`, `transition_role`, `missing`, `unusable` (the reason) and a column for each metric, null where
            the row is excluded.
            With images it has `error`, the mean absolute error of a changed row. Beside each score stand
            `<name>_copy` and, with a second model, `<name>_against`.
        sources, selection: Each location with its revision, and the filters.
        digest, fingerprint: Those of the snapshot, to cite.
        rows: How many rows of each role were selected. The table of their scores is `row_scores`.
        predictions, missing: How many lines of `row_scores` had a prediction, and how many had none.
        unusable: How many predictions could not be used, and scored worst, by the reason.
        outside_selection: How many predictions were not scored, as their rows were not selected.
        repeated: How many were not scored, as an earlier rollout had the same step at the same horizon.
        image_sizes: How many images were predicted at each size, such as "640x360".
    """

    sources: dict[str, str]
    selection: list[str]
    rows: dict[str, int]
    predictions: int
    missing: int
    unusable: dict[str, int]
    outside_selection: int
    repeated: int
    image_sizes: dict[str, int]
    by_horizon: dict[int, HorizonScores]
    row_scores: pa.Table
    digest: str
    fingerprint: str

    def to_dict(self) -> dict[str, Any]:
        """Every figure but `row_scores`, as `--json` prints it."""
        figures = asdict(replace(self, row_scores=None))
        del figures["row_scores"]
        return figures | {"by_horizon": {str(steps): found for steps, found in figures["by_horizon"].items()}}

    def __repr__(self) -> str:
        return f"<Evaluation on {self._subject}>"

    def __str__(self) -> str:
        sections = [Section(f"Evaluation on {self._subject}", [Points(list(self._notes()))])]
        if list(self.by_horizon) == [1]:
            return as_text([*sections, *_sections(self)])
        roles = {str(steps): {"main": each.main, "branch": each.branch} for steps, each in self.by_horizon.items()}
        sections.append(_breakdown("horizon", roles))
        for steps, found in self.by_horizon.items():
            sections += (replace(each, title=f"Horizon {steps}. {each.title}") for each in _sections(found))
        return as_text(sections)

    @property
    def _subject(self) -> str:
        return " + ".join(f"{place} at {revision}" for place, revision in self.sources.items())

    def _notes(self) -> Iterator[str]:
        for why, count in self.unusable.items():
            yield f"{many(count, 'answer')} could not be used, and scored worst: {why}."
        yield f"Selection: {', '.join(self.selection) or 'every row'}."
        yield f"To cite: digest {self.digest}, fingerprint {self.fingerprint}."
        yield f"{many(self.predictions, 'prediction')} scored. Rows with none, which score worst: {self.missing:,}."
        if self.outside_selection:
            yield f"Not scored, as their rows are not selected: {many(self.outside_selection, 'prediction')}."
        if self.repeated:
            yield f"Not scored, as an earlier rollout has the same step: {many(self.repeated, 'prediction')}."
        if self.image_sizes:
            yield f"Images are scored at {', '.join(self.image_sizes)}. Errors are in levels of 255; lower is better."
        if any(name in found.main for found in self.by_horizon.values() for name in _CHOOSING):
            yield "For planning and for choosing an outcome, the Copy column is chance."
        yield f"Intervals are 95%, clustered by recording. There is none under {FEWEST_CLUSTERS} clusters."


def _sections(found: HorizonScores) -> Iterator[Section]:
    for role, scores in (("Main", found.main), ("Branch", found.branch)):
        if rows := max((each.rows + each.excluded for each in scores.values()), default=0):
            yield Section(f"{role} rows: {rows:,}", [_by_metric(scores)])
    for name, scores in found.by_proposer.items():
        yield Section(f"Branches from {name}", [_by_metric(scores)])
    yield _breakdown("application", found.by_application)
    yield _breakdown("action kind", found.by_action_kind)
    yield _breakdown("start screen, seen or unseen in train", found.by_start_screen)
    yield from (_breakdown(name, groups) for name, groups in found.by_column.items())


def _breakdown(title: str, groups: ByGroup) -> Section:
    metrics = dict.fromkeys(name for roles in groups.values() for found in roles.values() for name in found)
    shown = (name for name in metrics if name in _HEADLINES or name not in METRICS)
    return Section(f"By {title}", [_by_group(groups, name) for name in shown])


def _title(metric: str) -> str:
    return METRICS[metric].title if metric in METRICS else metric


def _by_metric(found: ByMetric) -> Table:
    rows = [{"Metric": _title(name)} | _cells(each) for name, each in found.items()]
    return Table(list(rows[0]), [list(row.values()) for row in rows], whole=True)


def _by_group(groups: ByGroup, metric: str) -> Table:
    rows = [
        (name or NOT_RECORDED_TEXT, role, _cells(found[metric]))
        for name, roles in groups.items()
        for role, found in roles.items()
        if metric in found and found[metric].rows
    ]
    headers = [_title(metric), "Role", *rows[0][2]] if rows else []
    return Table(headers, [[name, role, *cells.values()] for name, role, cells in rows], labels=2, whole=True)


def _cells(found: Estimate) -> dict[str, object]:
    cells = {"Model": _number(found.value), "Interval": _range(found.interval), "Copy": _number(found.copy)}
    if other := found.against:
        cells |= {"Other": _number(other.value), "Model - other": _number(other.difference)}
        cells["Its interval"] = _range(other.interval)
    missing = f"{found.missing:,}, {other.missing:,}" if other else found.missing
    return {**cells, "Rows": found.rows, "Missing": missing, "Excluded": found.excluded, "Clusters": found.clusters}


def _number(value: float | None) -> str:
    return "-" if value is None else f"{value:.3f}"


def _range(interval: Interval) -> str:
    return "-" if interval is None else f"{interval[0]:.3f} to {interval[1]:.3f}"
