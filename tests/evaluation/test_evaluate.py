import json
import random

import numpy as np
import pyarrow.compute as pc
import pytest
import torch
from PIL import Image

import agentnet_wm as wm
from tests.evaluation.models import half_right, predict, values
from tests.processes import command
from tests.synthetic import SAMPLE, write_walk

PERFECT = dict.fromkeys(("gain_over_copy", "localisation", "noop_detection", "sibling_ranking", "element_hit"), 1)
PERFECT |= dict.fromkeys(("tree_diff_f1", "tree_noop_detection", "tree_sibling_ranking", "planning"), 1)
PERFECT |= {"error_inside_change": 0, "error_outside_change": 0}


def test_the_true_next_state_scores_perfectly_in_any_order(data):
    truth = list(predict(data, image="after", tree="after_a11y_xml", action="action"))
    random.Random(0).shuffle(truth)
    report = wm.evaluate(data, iter(truth))
    assert values(report.main) | values(report.branch) == PERFECT
    assert values(report.main).items() <= PERFECT.items()
    assert report.main["gain_over_copy"].interval == (1, 1)
    assert (report.branch["gain_over_copy"].rows, report.branch["gain_over_copy"].excluded) == (12, 24)
    assert (report.branch["element_hit"].rows, report.branch["element_hit"].excluded) == (0, 36)


def test_copying_scores_the_baseline_that_stands_beside_every_model(data):
    report = wm.evaluate(data, predict(data, image="before", diff=lambda _: "no change"))
    expected = {"gain_over_copy": 0, "error_inside_change": 128, "error_outside_change": 0, "localisation": 0}
    expected |= {"noop_detection": 0.5, "sibling_ranking": 1 / 3, "planning": 1 / 3}
    expected |= {"tree_diff_f1": 0, "tree_noop_detection": 0.5, "tree_sibling_ranking": 1 / 3}
    assert values(report.branch) == values(report.branch, "copy") == pytest.approx(expected)


def test_whatever_ignores_the_action_ranks_at_exactly_chance(data):
    main = {item["state_id"]: item["after"] for item in data.filter(transition_role="main").pairs()}
    report = wm.evaluate(data, predict(data, image=lambda item: main[item["state_id"]]))
    for group in (report.main, report.branch, *report.by_proposer.values()):
        assert group["sibling_ranking"].value == pytest.approx(1 / 3)


def test_pixel_metrics_agree_with_their_definitions_on_real_screens(tmp_path):
    wm.append(SAMPLE / "batch-001", tmp_path / "dataset")
    data, size = wm.open_dataset(tmp_path / "dataset").filter(split=["train", "val"], step=0), (480, 270)
    noise = np.random.default_rng(0).integers(-12, 13, (270, 480, 3))
    guesses = list(
        predict(data, size, image=lambda i: (0.3 * i["before"] + 0.7 * i["after"] + noise).clip(0, 255).astype("u1"))
    )
    error = copied = inside = area = 0
    overlaps = []
    for item, guess in zip(data.pairs(size), guesses, strict=True):
        if (item["change_class"], item["transition_role"]) == ("changed", "branch"):
            before, after, image = (each.astype(int) for each in (item["before"], item["after"], guess["image"]))
            for point in ((960, 540), (item["action"]["x"], item["action"]["y"])):
                (left, top), (right, bottom) = (
                    (np.array(point, int) - 14) // 4 - 3,
                    -((-np.array(point, int) - 26) // 4) + 3,
                )
                pointer = slice(max(top, 0), bottom), slice(max(left, 0), right)
                after[pointer] = image[pointer] = before[pointer]
            error, copied = error + abs(image - after).sum(), copied + abs(before - after).sum()
            mask = (before != after).any(2)
            inside, area = inside + abs(image - after)[mask].sum(), area + 3 * mask.sum()
            true, said = (abs(each - before).max(2) > 8 for each in (after, image))
            overlaps.append(((true & said).sum() - (said & ~true).sum()) / (true | said).sum())
    found = values(wm.evaluate(data, guesses).branch)
    assert len(overlaps) > 1
    assert found["gain_over_copy"] == pytest.approx(1 - error / copied)
    assert found["error_inside_change"] == pytest.approx(inside / area)
    assert found["error_outside_change"] == pytest.approx((error - inside) / (len(overlaps) * noise.size - area))
    assert found["localisation"] == pytest.approx(np.mean(overlaps))


@pytest.mark.parametrize("size", [(32, 24), (20, 20), wm.Fit(40, 40)])
def test_a_smaller_image_is_scored_against_the_truth_at_its_size(data, size):
    given = {"size": size} if isinstance(size, wm.Fit) else {}
    assert values(wm.evaluate(data, predict(data, size, image="after"), **given).branch).items() <= PERFECT.items()
    assert wm.evaluate(data, predict(data, size, image="before"), **given).main["gain_over_copy"].value == 0


@pytest.mark.parametrize(
    "as_floats",
    [
        lambda screen: screen / 255,
        lambda screen: (screen / 255).astype(np.float16),
        lambda screen: (torch.tensor(screen) / 255).permute(2, 0, 1).requires_grad_(),
        lambda screen: (torch.tensor(screen) / 255).bfloat16(),
    ],
)
def test_a_float_image_scores_as_the_levels_that_it_stands_for(data, as_floats):
    some = data.filter(transition_role="main")
    found = wm.evaluate(some, predict(some, image=lambda item: as_floats(item["after"]))).main
    assert (found["gain_over_copy"].value, found["error_outside_change"].value) == (1, 0)


def test_a_missing_prediction_scores_worst_and_is_counted(data):
    truth = list(predict(data, image="after", tree="after_a11y_xml", action="action"))
    report = wm.evaluate(data, [each for each in truth if each["transition_id"] != "w0/step_000"])
    assert report.missing == 1
    assert {each.missing for each in report.main.values()} == {1}
    for name, right in {"localisation": 10, "tree_diff_f1": 11, "element_hit": 11}.items():
        assert report.main[name].value == pytest.approx(right / 12)
    changed = sum(2 * 128 * 30 * (30 + number) for number in range(6))
    assert report.main["gain_over_copy"].value == pytest.approx(1 - 255 * 64 * 48 / changed, abs=0.01)  # the pointer


@pytest.mark.parametrize(
    ("diff", "f1", "missing"),
    [
        ('```\r\nchanged label "status" text="state 1"\r\n```', 1, 0),
        ('changed label "status" text="state 1"\nadded link "Help" x2', 0.5, 0),
        ('Here it is:\nchanged label "status" text="state 1"', 2 / 3, 0),
        ('changed label "status" text="state 2"', 0, 0),
        ("The label changes.", 0, 6),
        ("unknown", 0, 6),
    ],
)
def test_a_diff_is_scored_as_a_model_writes_it(data, diff, f1, missing):
    some = data.filter(step=0, transition_role="main")
    found = wm.evaluate(some, predict(some, diff=lambda _: diff)).main["tree_diff_f1"]
    assert (found.value, found.missing) == (pytest.approx(f1), missing)


@pytest.mark.parametrize(
    ("action", "options", "hit"),
    [
        ("pyautogui.click(10, 10)", {}, 1),
        ("pyautogui.click(30, 19)", {}, 0),
        ("pyautogui.doubleClick(12, 14)", {}, 0),
        ("import os; os.abort()", {}, 0),
        ({"kind": "click", "x": 29.5, "y": 19.5}, {}, 1),
        ({"Kind": " Click", "x": "29.5", "y": np.float32(19.5)}, {}, 1),
        ({"kind": "click", "x": float("nan"), "y": np.int64(19)}, {}, 0),
        ("pyautogui.click(460, 400)", {"coordinates": "0-1000"}, 1),
        ("pyautogui.click(24, 30)", {"size": wm.Fit(128, 128)}, 0),
        ("pyautogui.click(24, 44)", {"size": wm.Fit(128, 128)}, 1),
    ],
)
def test_an_element_is_hit_inside_half_open_bounds_with_the_right_kind(data, action, options, hit):
    found = wm.evaluate(data, predict(data, action=lambda _: action), **options).main
    assert (list(found), found["element_hit"].value, found["element_hit"].copy) == (["element_hit"], hit, None)


def test_intervals_resample_recordings_and_need_five(data):
    report = wm.evaluate(data, half_right(data))
    found = report.main["localisation"]
    assert (found.value, found.clusters) == (0.5, 6)
    assert found.interval == pytest.approx((1 / 6, 5 / 6))  # twelve independent rows would give 1/4 to 3/4
    one = report.by_application["app0"]["main"]["localisation"]
    assert (one.value, one.clusters, one.interval) == (1, 3, None)
    assert [each["main"]["localisation"].rows for each in report.by_start_screen.values()] == [2, 10]
    assert list(report.by_start_screen) == ["seen", "unseen"]
    assert {kind: list(roles) for kind, roles in report.by_action_kind.items()} == {
        "click": ["main"],
        "type": ["branch"],
    }


def test_two_models_are_paired_by_row(data):
    same = wm.evaluate(data, half_right(data), against=half_right(data)).main["localisation"].against
    assert (same.value, same.difference, same.interval) == (0.5, 0, (0, 0))
    report = wm.evaluate(data, predict(data, image="after"), against=half_right(data))
    assert report.main["localisation"].against.difference == 0.5
    assert "Model - other" in str(report)
    with pytest.raises(wm.Error, match="compared only at one size"):
        wm.evaluate(data, half_right(data), against=predict(data, (32, 24), image="after"))


def test_python_and_the_command_score_the_same_rows(source, tmp_path):
    everything = wm.open_dataset(source)

    def scored(said, columns):
        """The number of main rows, or the refusal."""
        lines = [{"transition_id": f"{walk}/step_000", "diff": "no change"} for walk in said]
        (file := tmp_path / "predictions.jsonl").write_text("\n".join(map(json.dumps, lines)))
        flags = [f"--where={name}={','.join(values)}" for name, values in columns.items()]
        try:
            report = wm.evaluate(everything.filter(**columns), file)
        except wm.Error as refusal:
            assert str(refusal) in command("evaluate", source, file, *flags, status=1).stderr
            return str(refusal)
        assert command("evaluate", source, file, *flags).stdout == f"{report}\n"
        return report.rows["main"]

    assert scored(["w0"], {}) == 12
    assert scored(["w0", "seen"], {"split": ["train"]}) == scored(["seen"], {"trajectory_id": ["seen"]}) == 2
    assert scored(["w0"], {"split": ["train", "test"]}) == 14
    assert "line 2: seen/step_000 is not in the test split, which is the default. Say" in scored(["w0", "seen"], {})


@pytest.mark.thorough
def test_without_a_test_split_one_has_to_be_named(tmp_path):
    for split in ("train", "val"):
        write_walk(tmp_path / "batch", split, split, steps=1, branches=0)
    wm.append(tmp_path / "batch", tmp_path / "dataset", workers=1)
    data, said = wm.open_dataset(tmp_path / "dataset"), [{"transition_id": "val/step_000", "diff": "no change"}]
    with pytest.raises(wm.Error, match="has train and val rows, and no test row"):
        wm.evaluate(data, said)
    assert wm.evaluate(data.filter(pc.field("split") != "test"), said).rows["main"] == 2


@pytest.mark.thorough
def test_images_with_black_bars_are_not_scored_against_a_stretched_truth(data):
    with pytest.raises(wm.Error, match=r"have black bars.*--size fit:40x40"):
        wm.evaluate(data, predict(data, wm.Fit(40, 40), image="after"))
    for said, size in (("after", (40, 40)), (lambda item: item["after"] * 0, None)):
        assert wm.evaluate(data, predict(data, wm.Fit(40, 40), image=said), size=size).main["gain_over_copy"].value < 0


@pytest.mark.thorough
@pytest.mark.filterwarnings("ignore:Left out of")
def test_points_at_another_scale_are_not_scored_as_the_screens_pixels(tmp_path):
    for batch in ("batch-001", "batch-002"):
        wm.append(SAMPLE / batch, tmp_path / "dataset", workers=1)
    data = wm.open_dataset(tmp_path / "dataset").filter(split=["train", "val", "test"])

    def hit(said, **told):
        return wm.evaluate(data, said, **told).branch["element_hit"].value

    for trained in ({"coordinates": "0-1000"}, {"size": (480, 270)}):
        rows = data.prompts("screens_to_action", **trained)
        said = [row | {"action": row["completion"][0]["content"][0]["text"]} for row in rows]
        with pytest.raises(wm.Error, match=r"x is multiplied by (1.92|4.00).*Pass the `size` and `coordinates`"):
            hit(said)
        assert (hit(said, **trained), hit(said, coordinates="pixels") < 0.5) == (1, True)
    assert hit(predict(data, (32, 18), action=lambda _: "pyautogui.click(1, 1)")) == 0


def test_the_command_scores_a_file(source, tmp_path):
    lines = []
    for number, each in enumerate(predict(wm.open_dataset(source), image="after")):
        Image.fromarray(each["image"]).save(tmp_path / f"{number}.png")
        lines.append(json.dumps(each | {"image": f"{number}.png", "diff": None, "latency": 1}))
    (file := tmp_path / "predictions.jsonl").write_text("\r\n".join(lines), "utf-8-sig")
    done = command("evaluate", source, file, "--split", "test", "--json")
    report = json.loads(done.stdout)
    assert (report["rows"], report["outside_selection"]) == ({"main": 12, "branch": 36}, 8)
    assert report["main"]["gain_over_copy"].items() >= {"value": 1, "interval": [1, 1], "copy": 0, "rows": 12}.items()
    assert "Scoring" in done.stderr
    text = command("evaluate", source, file, "--split", "train").stdout
    assert "Main rows: 2" in text
    assert "Branches from policy-diverse" in text

    (tmp_path / "9.png").write_bytes((tmp_path / "9.png").read_bytes()[:-200])
    assert "predictions.jsonl line 10: " in command("evaluate", source, file, "--split", "test", status=1).stderr


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ([{"transition_id": "w9/step_000", "diff": ""}], "line 1: the dataset has no transition 'w9/step_000'"),
        ([{"transition_id": "w0/step_000", "diff": ""}] * 2, "line 2: w0/step_000 is repeated"),
        ([{"id": "w0/step_000"}], "expected a transition_id"),
        ([{"transition_id": "w0/step_000", "image": "nowhere.png"}], "nowhere.png cannot be read"),
        ([{"transition_id": "w0/step_000", "image": np.zeros((5, 4, 4))}], r"found float64 \[5, 4, 4\]"),
        ([{"transition_id": "w0/step_000", "image": np.zeros((4, 4, 3), int)}], r"found int64 \[4, 4, 3\]"),
        ([{"transition_id": "w0/step_000", "image": np.full((4, 4, 3), -0.5)}], "from 0 to 1; found -0.5 to -0.5"),
        ([{"transition_id": "w0/step_000", "image": np.full((4, 4, 3), 255.0)}], "from 0 to 1; found 255 to 255"),
        ([{"transition_id": "w0/step_000", "image": np.full((4, 4, 3), np.nan)}], "image holds NaN"),
        ([{"transition_id": "w0/step_000", "action": {"kind": "tap"}}], "action.kind is 'tap': it should be 'click'"),
        ([{"transition_id": "w0/step_000", "action": {"kind": "click", "x": 3}}], "only one of x and y"),
        ([{"transition_id": "w0/step_000", "action": [3, 4]}], "action should be pyautogui code"),
        (
            [{"transition_id": "w0/step_000", "picture": "a.png"}],
            "each needs an image, html, a diff, a tree or an action",
        ),
        ([{"transition_id": "seen/step_000", "diff": ""}], "0 of the 1 given are for selected rows"),
        ({"w0/step_000": "no change"}, "or dicts with a transition_id"),
    ],
)
def test_unusable_predictions_are_refused_by_name(data, given, message):
    with pytest.raises(wm.Error, match=message):
        wm.evaluate(data, given)
