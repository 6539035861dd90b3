"""AndroidControl, AITW, GUI-Odyssey and GUI-360, as their makers describe them."""

import gzip
import json
import shutil

import numpy as np
import pytest

import agentnet_wm as wm
from agentnet_wm.publishing import in_rounds
from tests import phones
from tests.processes import command


def appended(source, format, **options):
    wm.append(source, dest := source.with_name("dataset"), format=format, progress=False, **options)
    return wm.open_dataset(dest)


def codes(data):
    return [row["executed"] for row in data.index["action"].to_pylist()]


def test_android_control_keeps_its_splits_and_its_credit_and_claims_no_success(tmp_path):
    data = appended(phones.android_control(tmp_path / "records"), "androidcontrol")
    walks = {walk["trajectory_id"]: (walk["split"], walk["judged_outcome"]) for walk in data.walks.to_pylist()}
    assert walks == {f"androidcontrol-{n}": (split, None) for n, split in enumerate(("train", "val", "test"))}
    tap, scroll, wait = (test := data.filter(split="test", platform="android")).index.to_pylist()
    assert codes(test) == ["pyautogui.click(30, 60)", "pyautogui.scroll(-1)", "WAIT"]
    assert (tap["action_target"]["role"], tap["action_target"]["name"], tap["action_nl"]) == (
        "push-button",
        "Page 0",
        "Step 0",
    )
    assert (scroll["action"]["x"], wait["changed_nodes"], wait["change_class"]) == (None, 0, "noise")
    assert (test.pairs()[1]["after"] == phones.pixels(2, 4)).all()
    assert "arXiv:2406.03679), under the Apache License 2.0" in (tmp_path / "dataset/README.md").read_text()
    example = test.prompts("tree_to_diff")[0]
    assert "Page 0" in example["prompt"][0]["content"] and "Page 1" in example["completion"][0]["content"]
    assert "8:0" not in str(example)
    assert test.pairs(wm.Fit(64, 64)).loader(3, tensors="numpy").__iter__().__next__()["before"].shape == (3, 64, 64, 3)


def test_without_its_splits_it_is_refused_until_our_rule_is_asked_for(tmp_path):
    (phones.android_control(source := tmp_path / "records") / "splits.json").unlink()
    with pytest.raises(wm.Error, match=r"splits\.json.*--resplit"):
        appended(source, "androidcontrol")
    assert len(appended(source, "androidcontrol", resplit=True)) == 9
    assert "Pass --format androidcontrol" in command("audit", source, status=1).output


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: data[: len(data) * 9 // 10], "record 3: the record is cut short"),
        (lambda data: gzip.compress(gzip.decompress(data)[:-9]), "record 3: the record is cut short"),
        (lambda data: gzip.compress(gzip.decompress(data).replace(b"note 1", b"note 7")), "record 2: .*checksum"),
        (lambda data: b"version https://git-lfs.github.com/spec/v1\n", "record 1: .*Git LFS pointer"),
    ],
)
def test_a_damaged_record_is_named(tmp_path, damage, message):
    [path] = phones.android_control(tmp_path / "records").glob("android*")
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(wm.Error, match=f"(?s)android_control-00000-of-00001 {message}"):
        appended(path.parent, "androidcontrol")
    assert not (tmp_path / "dataset/log").exists()


def test_a_large_input_becomes_rounds_and_a_second_run_goes_on(tmp_path, monkeypatch, own_cache):
    source, real, held = phones.android_control(tmp_path / "records", range(5)), in_rounds.commit, []

    def commit(checked, to):
        held.append(len(list(own_cache.glob("scratch/*/episodes/*"))))
        if len(held) == 2:
            raise KeyboardInterrupt
        return real(checked, to)

    monkeypatch.setattr(in_rounds, "MOST_ROWS", 6)
    monkeypatch.setattr(in_rounds, "commit", commit)
    with pytest.raises(KeyboardInterrupt):
        appended(source, "androidcontrol")
    result = wm.append(source, tmp_path / "dataset", format="androidcontrol", progress=False)
    assert (result.revision, len(result.added), len(result.skipped), result.counts.total.main) == ("round3", 3, 2, 9)
    assert max(held) <= 12 and wm.append(source, tmp_path / "dataset", format="androidcontrol").added == ()


def test_aitw_has_y_first_and_raw_pixels_and_no_pair_across_a_gap(tmp_path):
    def step(number, kind, touch=(-1.0, -1.0), lift=None):
        return {
            "episode_id": "77", "step_id": number, "episode_length": 7, "goal_info": "Turn on wifi",
            "image/encoded": phones.pixels(number).tobytes(),
            "image/width": 108, "image/height": 240, "image/channels": 3,
            "image/ui_annotations_positions": [0.2, 0.1, 0.1, 0.5], "image/ui_annotations_text": ["Wifi"],
            "image/ui_annotations_ui_types": ["TEXT"], "results/action_type": kind, "results/type_action": "home",
            "results/yx_touch": list(touch), "results/yx_lift": list(lift or touch),
        }  # fmt: skip

    steps = [step(0, 4, (0.25, 0.5), (0.26, 0.52)), step(1, 4, (0.8, 0.5), (0.2, 0.5)), step(2, 3), step(3, 6)]
    phones.write_records(tmp_path / "aitw/general/general-00000-of-00321", [*steps, step(5, 5), step(6, 10)])
    (tmp_path / "aitw/splits").mkdir()
    (tmp_path / "aitw/splits/standard.json").write_text('{"train": [], "validation": ["77"], "test": []}')
    data = appended(tmp_path / "aitw/general", "aitw")
    swipe = "pyautogui.moveTo(54, 192)\npyautogui.dragTo(54, 48)"
    assert codes(data) == ["pyautogui.click(54, 60)", swipe, "pyautogui.write('home')", "mobile.back()"]
    assert (data.index["step"].to_pylist(), set(data.index["split"].to_pylist())) == ([0, 1, 2, 5], {"val"})
    assert data.index["action_target"][0].as_py()["name"] == "Wifi"
    assert (data.pairs()[3]["after"] == phones.pixels(6)).all()


def test_odyssey_has_a_grid_and_keys_among_its_clicks(tmp_path):
    for name in ("annotations", "screenshots/data_0", "splits"):
        (tmp_path / "odyssey" / name).mkdir(parents=True)
    given = [
        ("CLICK", [[500, 250], [500, 250]]), ("LONG_PRESS", [[1000, 0], [1000, 0]]),
        ("SCROLL", [[500, 800], [500, 200]]),
        ("TYPE", "KEY_HOME"), ("CLICK", "KEY_APPSELECT"), ("COMPLETE", ""),
    ]  # fmt: skip
    steps = [
        {"step": n, "screenshot": f"9_{n}.png", "action": name, "info": info} for n, (name, info) in enumerate(given)
    ]
    for number in range(len(steps)):
        (tmp_path / f"odyssey/screenshots/data_0/9_{number}.png").write_bytes(phones.png(number))
    record = {"episode_id": "9", "task_info": {"instruction": "Share it", "app": ["A", "B"]}, "steps": steps}
    (tmp_path / "odyssey/annotations/9.json").write_text(json.dumps(record))
    (tmp_path / "odyssey/splits/random_split.json").write_text('{"train": [], "test": ["9.json"]}')
    data = appended(tmp_path / "odyssey", "odyssey").filter(split="test", judged_outcome=None)
    swipe = "pyautogui.moveTo(54, 192)\npyautogui.dragTo(54, 48)"
    assert codes(data) == [
        "pyautogui.click(54, 60)", "mobile.long_press(107, 0)", swipe, "pyautogui.write('KEY_HOME')", "mobile.recents()"
    ]  # fmt: skip
    (tmp_path / "odyssey/annotations/10.json").write_text(json.dumps(record)[:-20])
    with pytest.raises(wm.BatchError, match=r"annotations/10\.json.*not valid JSON"):
        appended(tmp_path / "odyssey", "odyssey")


@pytest.mark.parametrize("is_packed", [False, True])
def test_gui360_is_read_with_its_images_packed_or_not(tmp_path, is_packed):
    part, at = tmp_path / "gui360/test", {"coordinate_x": 30.0, "coordinate_y": 60.5}
    box = {"left": 10, "top": 40, "right": 98, "bottom": 80}
    button = {"name": "Bold", "control_type": "Button", "adjusted_rectangle": box, "children": []}
    window = {"name": "Word", "control_type": "Window", "children": [button]}
    window["adjusted_rectangle"] = {"left": 0, "top": 0, "right": 108, "bottom": 240}
    actions = [
        {"function": "click", "args": {"button": "left", "double": True}, **at},
        {"function": "type", "args": {"keys": "{VK_CONTROL}c{TAB 2}", "control_focus": False}, **at},
        {"function": "wheel_mouse_input", "args": {"wheel_dist": -5}, **at},
        {"function": "select_table_range", "args": {"start_row": 1}},
        {"function": "", "args": {}},
    ]
    (data := part / "data/word/in_app/success").mkdir(parents=True)
    (images := part / "image/word/in_app/success/word_1").mkdir(parents=True)
    with (data / "word_1.jsonl").open("w") as file:
        for number, action in enumerate(actions, 1):
            (images / f"{number}.png").write_bytes(phones.png(number))
            step = {"screenshot_clean": f"success/word_1/{number}.png", "ui_tree": window, "action": action}
            print(
                json.dumps({"request": "Bold it", "step_id": number, "evaluation": {"complete": "yes"}, "step": step}),
                file=file,
            )
    if is_packed:
        shutil.make_archive(part / "image", "gztar", part, "image")
        shutil.rmtree(part / "image")
    data = appended(part.parent, "gui360").filter(split="test", judged_outcome="success", platform="windows")
    keys = "pyautogui.hotkey('ctrl', 'c')\npyautogui.press('tab')\npyautogui.press('tab')"
    assert codes(data) == [
        "pyautogui.doubleClick(30, 60.5)", keys, "pyautogui.scroll(-5, x=30, y=60.5)",
        "office.select_table_range(start_row=1)"
    ]  # fmt: skip
    assert data.index["action_target"][0].as_py()["name"] == "Bold"
    assert np.array_equal(data.pairs()[0]["before"], phones.pixels(1))
