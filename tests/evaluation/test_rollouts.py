"""Predictions several steps ahead."""

import json

import numpy as np
import pytest
from PIL import Image

import agentnet_wm as wm
from agentnet_wm.publishing import parts
from tests.evaluation.models import values
from tests.processes import command
from tests.synthetic import edit_walk, pixels_of, write_walk

pytestmark = pytest.mark.thorough


@pytest.fixture(scope="module")
def walks(tmp_path_factory):
    """Two walks of four steps with two branches each. Every row is a block, so steps and rollouts span several."""
    folder = tmp_path_factory.mktemp("rollouts")
    for name in "ab":
        write_walk(folder / "batch", name, "test", steps=4, application=name)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(parts, "_GROUP_BYTES", 1)
        wm.append(folder / "batch", folder / "dataset", workers=1, cache_dir=folder / "cache")
    return folder / "dataset"


@pytest.fixture
def data(walks):
    return wm.open_dataset(walks)


def rolled_out(data, n, **fields):
    """Each field is a function of a rollout, and of the place of one of its steps."""
    for item in data.rollouts(n, trees=True):
        for step, (name, horizon) in enumerate(zip(item["transition_id"], item["horizon"].tolist(), strict=True)):
            yield {"transition_id": name, "horizon": horizon} | {key: how(item, step) for key, how in fields.items()}


def start(item, _):
    return item["before"]


def truth(item, step):
    return item["after"][step]


def test_a_model_that_does_nothing_gains_exactly_nothing_at_every_horizon(data):
    assert len(set(data.index["row_group"].to_pylist())) > 2
    report = wm.evaluate(data, rolled_out(data, 3, image=start, tree=lambda item, _: item["before_a11y_xml"][0]))
    assert list(report.by_horizon) == [1, 2, 3]
    for found in report.by_horizon.values():
        assert found.main["gain_over_copy"].value == found.main["tree_diff_f1"].value == 0
        assert values(found.main) == values(found.main, "copy")
    assert report.by_horizon[3].branch["gain_over_copy"].value == 0
    assert [found.main["gain_over_copy"].rows for found in report.by_horizon.values()] == [4, 4, 4]
    assert [found.branch["gain_over_copy"].rows for found in report.by_horizon.values()] == [0, 0, 8]
    assert (report.predictions, report.missing, report.repeated) == (20, 0, 16)
    assert report.main == report.by_horizon[1].main
    assert "noop_detection" in report.main.keys() - report.by_horizon[2].main.keys()


def test_the_true_screens_and_trees_are_perfect_at_every_horizon(data):
    report = wm.evaluate(data, rolled_out(data, 3, image=truth, tree=lambda item, step: item["after_a11y_xml"][step]))
    for found in report.by_horizon.values():
        assert [found.main[name].value for name in ("gain_over_copy", "localisation", "tree_diff_f1")] == [1, 1, 1]
    assert report.by_horizon[3].branch["planning"].value == 1


def test_the_baseline_is_the_screen_that_many_steps_back(data):
    """Each main step paints one more patch, so the screen before the last action has two of the three."""
    report = wm.evaluate(data, rolled_out(data, 3, image=lambda item, step: [item["before"], *item["after"]][step]))
    found = [each.main["localisation"].value for each in report.by_horizon.values()]
    assert found == pytest.approx([0, 1 / 2, 2 / 3])
    items = {item["transition_id"]: item for item in data.pairs()}
    first, last = items["a/step_001"]["before"].astype(int), items["a/step_003"]
    [row] = (
        row for row in report.row_scores.to_pylist() if (row["transition_id"], row["horizon"]) == ("a/step_003", 3)
    )
    assert row["error_copy"] == pytest.approx(abs(first - last["after"]).mean())
    assert row["error"] == pytest.approx(abs(last["before"].astype(int) - last["after"]).mean())


def test_a_step_that_changes_nothing_still_counts_after_one_that_did(tmp_path):
    walk = write_walk(tmp_path / "batch", "a", steps=3, branches=0)
    screens = [pixels_of(walk / f"step_000/{side}.png") for side in ("before", "after")]
    for step, pair in ((1, (1, 1)), (2, (1, 0))):  # nothing happens, and then the first step is undone
        for side, screen in zip(("before", "after"), pair, strict=True):
            Image.fromarray(screens[screen]).save(walk / f"step_00{step}/{side}.png")
    wm.append(tmp_path / "batch", tmp_path / "dataset")
    data = wm.open_dataset(tmp_path / "dataset")
    assert wm.evaluate(data, rolled_out(data, 3, image=start)).row_scores["gain_over_copy"].to_pylist() == [0, 0, None]


def test_a_rollout_follows_the_parents_past_a_rollback(tmp_path):
    walk = write_walk(tmp_path / "batch", "a", steps=3, branches=0)
    edit_walk(walk, rollbacks=[{"from_step": 1, "to_step": 1}])
    wm.append(tmp_path / "batch", tmp_path / "dataset")
    data = wm.open_dataset(tmp_path / "dataset")
    said = [{"transition_id": f"a/step_00{step}", "horizon": 2, "image": data.pairs()[0]["before"]} for step in (1, 2)]
    assert wm.evaluate(data, said).row_scores["gain_over_copy"].to_pylist() == [0, 0]


def test_a_step_that_is_left_out_of_a_rollout_scores_worst(data):
    said = [each for each in rolled_out(data, 3, image=truth) if each["transition_id"] != "a/step_001"]
    report = wm.evaluate(data, said)
    assert [found.main["localisation"].value for found in report.by_horizon.values()] == [0.5, 0.5, 1]
    assert report.missing == 2


@pytest.mark.slow
def test_one_row_beyond_the_rollouts_asks_for_all_rows_at_its_horizon(data):
    single = list(rolled_out(data, 1, image=truth))
    assert wm.evaluate(data, [*rolled_out(data, 3, image=truth), single[1]]).missing == 24 - 4 - 1
    report = wm.evaluate(data, [*single, *rolled_out(data, 3, image=truth)])
    assert (report.missing, report.branch["gain_over_copy"].rows) == (0, 16)


@pytest.mark.slow
def test_a_rollout_may_start_outside_the_selection(data):
    branches = data.filter(transition_role="branch")
    report = wm.evaluate(branches, rolled_out(branches, 3, image=start))
    assert (list(report.by_horizon), report.branch["gain_over_copy"].value) == ([3], 0)
    assert (report.missing, report.outside_selection) == (0, 8)
    early = data.filter(step=range(3))
    assert wm.evaluate(early, rolled_out(data, 3, image=start)).missing == 0


@pytest.mark.slow
def test_two_models_are_paired_at_each_horizon(data):
    report = wm.evaluate(data, rolled_out(data, 2, image=truth), against=rolled_out(data, 2, image=start), by="step")
    assert report.by_horizon[2].branch["gain_over_copy"].against.difference == 1
    assert [list(found.by_column["step"]) for found in report.by_horizon.values()] == [list("012"), list("123")]


@pytest.mark.slow
def test_the_command_reports_each_horizon_apart(walks, data, tmp_path):
    said = rolled_out(data, 2, diff=lambda item, at: f'changed label "status" text="state {item["step"][at] + 1}"')
    (file := tmp_path / "predictions.jsonl").write_text("\n".join(map(json.dumps, said)))
    report = json.loads(command("evaluate", walks, file, "--json").stdout)
    assert [found["main"]["tree_diff_f1"]["value"] for found in report["by_horizon"].values()] == [1, 1]
    text = command("evaluate", walks, file).stdout
    assert "By horizon" in text
    assert "Horizon 2. Branch rows: 12" in text


@pytest.mark.parametrize("horizon", [2, "2", 2.0, np.int64(2), np.array(2)])
def test_a_horizon_is_read_as_tools_write_it(data, horizon):
    assert list(wm.evaluate(data, [{"transition_id": "a/step_001", "Horizon": horizon, "diff": ""}]).by_horizon) == [2]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ([{"horizon": 3}], "line 1: a/step_001 has horizon 3, but only 1 earlier step to start from"),
        ([{"horizon": 10**12}], "only 1 earlier step"),
        ([{"horizon": 2}] * 2, "line 2: a/step_001 is repeated"),
        ([{"horizon": 2, "action": "WAIT"}], "action is scored for one step only"),
        *(([{"horizon": each}], "horizon should be a whole number") for each in (0, 1.5, True, [1, 2], "far")),
    ],
)
def test_an_impossible_horizon_is_refused(data, given, message):
    with pytest.raises(wm.Error, match=message):
        wm.evaluate(data, [{"transition_id": "a/step_001", "diff": "no change"} | each for each in given])
