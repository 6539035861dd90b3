"""Each row's scores, a user's metrics, and groups by any column."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import agentnet_wm as wm
from tests.evaluation.models import half_right, predict


def exact(predicted, item):
    return np.array_equal(predicted, item["after"])


def test_the_rows_scores_add_up_to_the_report(data):
    said = [each for each in half_right(data) if each["transition_id"] != "w0/step_001"]
    report = wm.evaluate(data, said, against=predict(data, image="after"))
    table = report.row_scores
    assert table["transition_id"].to_pylist() == data.index["transition_id"].to_pylist()
    assert table.filter(table["missing"])["transition_id"].to_pylist() == ["w0/step_001"]
    branch = table.filter(pc.field("transition_role") == "branch")
    error, copied, other = (pc.sum(branch[name]).as_py() for name in ("error", "error_copy", "error_against"))
    assert (1 - error / copied, other) == (pytest.approx(report.branch["gain_over_copy"].value), 0)
    assert pc.mean(branch["localisation"]).as_py() == report.branch["localisation"].value == 0.5
    assert branch["localisation"].null_count == report.branch["localisation"].excluded == 24
    assert report.rows == report.to_dict()["rows"] == {"main": 12, "branch": 36}


def test_a_users_metric_gets_the_same_baseline_interval_and_groups_as_ours(data):
    metrics = {"exact": lambda predicted, item: exact(predicted, item) if item["change_class"] == "changed" else None}
    report = wm.evaluate(data, half_right(data), against=predict(data, image="after"), metrics=metrics, by="step")
    for found in (report.main, report.branch, report.by_column["step"]["1"]["branch"]):
        assert found["exact"] == found["localisation"]
    assert report.main["exact"].interval == pytest.approx((1 / 6, 5 / 6))
    assert report.row_scores["exact"] == report.row_scores["localisation"]
    assert "exact" in str(report).partition("By step")[2]


def test_a_users_metric_sees_the_worst_image_for_a_missing_one_and_cannot_spoil_the_others(data):
    def least_error(predicted, item):
        least = abs(predicted.astype(int) - item["after"]).min()
        predicted[:] = item["before"][:] = item["after"][:] = 0
        return least

    some = data.filter(trajectory_id="w0", transition_role="main")
    report = wm.evaluate(some, list(predict(some, image="after"))[:1], metrics={"least": least_error})
    assert report.row_scores["least"].to_pylist() == [0, 128]
    assert report.row_scores["localisation"].to_pylist() == [1, -1]
    assert report.main["least"].missing == 1


def test_groups_are_those_that_a_filter_gives(data):
    report = wm.evaluate(data, half_right(data), by=["application", "change_class", "branch_index"])
    assert report.by_column["application"] == report.by_application
    assert list(report.by_column["branch_index"]) == ["", "0", "1", "2"]
    changed = data.filter(change_class="changed")
    alone = wm.evaluate(changed, half_right(changed)).branch["gain_over_copy"]
    assert report.by_column["change_class"]["changed"]["branch"]["gain_over_copy"] == alone
    assert alone.interval is not None


def test_joined_columns_reach_groups_and_metrics_and_so_do_a_targets_role_and_the_ledger(data):
    some = data.filter(transition_role="main", step=0)
    some = some.join(pa.table({"trajectory_id": [f"w{n}" for n in range(6)], "level": [10, 9, 10, 9, 10, None]}))
    metrics, by = {"own": lambda _, item: item["level"]}, ["level", "target_role", "stored"]
    found = wm.evaluate(some, half_right(some), metrics=metrics, by=by).by_column
    levels = [
        (name, each["main"]["localisation"].value, each["main"]["own"].value) for name, each in found["level"].items()
    ]
    assert levels == [("", 0, None), ("9", 0, 9), ("10", 1, 10)]
    assert (list(found["target_role"]), list(found["stored"])) == (["push-button"], ["true"])


def never_read():
    raise AssertionError("The model ran before the arguments were checked.")
    yield


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"by": "aplication"}, "no column 'aplication' .*to group by. Did you mean 'application'"),
        ({"by": {"mine": [1, 2]}}, "attach them with `Snapshot.join`"),
        ({"by": "changed_boxes"}, "must have one plain value a row"),
        ({"metrics": [exact]}, "Expected metrics by name"),
        ({"metrics": {"localisation": exact}}, "already has a score or a column called 'localisation'"),
        ({"metrics": {"mine": exact, "mine_copy": exact}}, "called 'mine_copy'"),
    ],
)
def test_a_bad_option_is_refused_before_the_model_runs(data, options, message):
    with pytest.raises(wm.Error, match=message):
        wm.evaluate(data, never_read(), **options)


@pytest.mark.parametrize(
    ("metric", "said", "message"),
    [
        (lambda *_: np.inf, {"image": "after"}, "gave inf for the model on w0/step_000. Return a finite number"),
        (lambda *_: np.zeros(2), {"image": "after"}, "Return a finite number"),
        (lambda *given: exact(*given) or None, {"image": "after"}, "for only one of the model and the copy"),
        (exact, {"tree": "after_a11y_xml"}, "no prediction has either"),
    ],
)
def test_a_metric_that_cannot_be_averaged_is_refused(data, metric, said, message):
    some = data.filter(transition_id="w0/step_000")
    with pytest.raises(wm.Error, match=message):
        wm.evaluate(some, predict(some, **said), metrics={"mine": metric})
