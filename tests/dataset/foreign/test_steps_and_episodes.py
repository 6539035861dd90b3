"""Datasets with one screen or one episode in a row."""

import base64
import json

import datasets
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import agentnet_wm as wm
from tests import phones

NEXT = {"before": "screenshot", "after": "next"}


def as_text(page):
    return base64.b64encode(phones.png(page)).decode()


def as_image(page):
    return {"bytes": phones.png(page), "path": None}


def written(folder, *shards, name="train-{}.parquet"):
    for number, rows in enumerate(shards):
        (path := folder / name.format(number)).parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(pa.Table.from_pylist(rows), path, row_group_size=2)
    return folder


def pages(data):
    """Of each row: which page is before, and which after."""
    numbers = {phones.pixels(page).tobytes(): page for page in range(12)}
    return [tuple(numbers[item[side].tobytes()] for side in ("before", "after")) for item in data.pairs(progress=False)]


def steps(walk, numbers, screen=as_image, first=0):
    return [
        {"episode_id": walk, "step": n, "screenshot": screen(first + n), "action": f"pyautogui.click({n + 10}, 500)"}
        for n in numbers
    ]


@pytest.mark.parametrize("screen", [as_image, as_text, lambda page: f"data:image/png;base64,{as_text(page)}"])
def test_the_next_rows_screen_is_the_outcome_but_not_across_a_gap_or_an_end(tmp_path, screen):
    folder = written(
        tmp_path, steps("a", (1, 0, 2), screen), steps("a", (3, 5), screen) + steps("b", (0, 1), screen, 8)
    )
    data = wm.open_dataset(folder, mapping=NEXT)
    assert (data.index["step"].to_pylist(), pages(data)) == ([0, 1, 2, 0], [(0, 1), (1, 2), (2, 3), (8, 9)])
    assert [each["step"] for each in json.loads(data.walks["extra"][0].as_py())["unpaired_actions"]] == [3, 5]
    other = wm.open_dataset(folder, mapping={"after": "screenshot", "before": "previous"})
    assert (other.index["step"].to_pylist(), pages(other)) == ([1, 2, 3, 1], pages(data))
    with pytest.raises(wm.Error, match='give "next" for after'):
        wm.open_dataset(folder)


def test_a_stated_scale_gives_pixels_everywhere_and_no_point_before_that(tmp_path):
    data = wm.open_dataset(written(tmp_path / "a", steps("a", range(3))), mapping=NEXT | {"points": "0-1000"})
    assert data.index["action"][0].as_py()["x"] is None
    wm.copy(tmp_path / "a", tmp_path / "copy", mapping=NEXT | {"points": "0-1000"}, progress=False)
    found = (
        data.pairs()[0],
        wm.load_dataset(data, split="train")[0],
        wm.open_dataset(tmp_path / "copy").index.to_pylist()[0],
    )
    assert [row["action"] for row in found] == [
        {"executed": "pyautogui.click(1, 120)", "kind": "click", "x": 1, "y": 120}
    ] * 3
    assert "pyautogui.click(1, 120)" in str(data.prompts("screens_to_action")[0]["completion"])


def android_control(number, actions, screens):
    blank = {"action_type": None, "x": None, "y": None, "direction": None}
    return {
        "episode_id": number,
        "goal": "Open it",
        "screenshots_b64": [as_text(number + page) for page in range(screens)],
        "actions": [blank | action for action in actions],
        "step_instructions": [f"Step {place}" for place in range(len(actions))],
    }


@pytest.mark.parametrize("is_saved", [False, True])
def test_android_controls_mirror_needs_no_mapping(tmp_path, is_saved):
    rows = [android_control(0, phones.ACTIONS, 4), android_control(5, [], 1), android_control(7, phones.ACTIONS[:1], 2)]
    if is_saved:
        datasets.DatasetDict(test=datasets.Dataset.from_list(rows)).save_to_disk(tmp_path)
    else:
        written(tmp_path, rows, name="data/test-{}.parquet")
    data = wm.open_dataset(tmp_path).filter(split="test", platform="android", instruction="Open it")
    assert (pages(data), len(data.walks)) == ([(0, 1), (1, 2), (2, 3), (7, 8)], 2)
    assert [action["kind"] for action in data.index["action"].to_pylist()] == ["click", "scroll", "wait", "click"]
    assert data.index["action_nl"].to_pylist() == ["Step 0", "Step 1", "Step 2", "Step 0"]


def test_an_episode_with_a_screen_for_each_action_has_to_say_which_side(tmp_path):
    row = {
        "id": "e",
        "images": list(map(as_image, range(3))),
        "actions": [f"pyautogui.press('{key}')" for key in "abc"],
    }
    with pytest.raises(wm.Error, match=r"row 0 has 3 actions and 3 screens\. If each is the screen before"):
        wm.open_dataset(written(tmp_path, [row]))
    for mapping, keys in (
        ({"before": "images", "after": "next"}, "ab"),
        ({"after": "images", "before": "previous"}, "bc"),
    ):
        data = wm.open_dataset(tmp_path, mapping=mapping)
        assert ([row["executed"][-3] for row in data.index["action"].to_pylist()], pages(data)) == (
            list(keys),
            [(0, 1), (1, 2)],
        )


def test_lists_that_only_add_up_are_not_paired(tmp_path):
    rows = [android_control(0, phones.ACTIONS, 5), android_control(1, phones.ACTIONS, 3)]
    with pytest.raises(wm.Error, match="does not fit its actions"):
        wm.open_dataset(written(tmp_path, rows)).pairs(progress=False)


@pytest.mark.parametrize("spelled", [json.dumps, lambda value: value])
def test_cua_lite_needs_no_mapping(tmp_path, spelled):
    def acts(**action):
        call = {"id": "c", "function": {"name": "mobile", "arguments": {"actions": [action]}}}
        return {"role": "assistant", "tool_calls": [call], "content": [{"type": "action_description", "text": "Go"}]}

    def shows(role, index, *more):
        return {"role": role, "content": [{"type": "image", "index": index}, *more]}

    messages = [
        shows("user", 0, {"type": "text", "text": "Set an alarm"}), acts(action="tap", coordinate=[500, 250]),
        shows("tool", 1), acts(action="type", text="7"),
        {"role": "tool", "content": [{"type": "text", "text": "Failed"}]},
        acts(action="system_button", button="Back"), shows("tool", 2), acts(action="long_press", coordinate=[0, 1000]),
        shows("tool", 3), {"role": "assistant", "content": [{"type": "text", "text": "Done."}]},
    ]  # fmt: skip
    metadata = {"dims": ["mobile", "use"], "others": {"id": "genie_1", "os": "android"}}
    row = {"images": list(map(as_image, range(4))), "messages": spelled(messages), "metadata": spelled(metadata)}
    written(tmp_path, [row], name="mobile/use/validation/genie/shard-{}.parquet")
    written(tmp_path, [{"images": [as_image(0)]}], name="mobile/grounding.point/train/genie/shard-{}.parquet")
    data = wm.open_dataset(tmp_path).filter(split="val", platform="android", trajectory_id="genie_1")
    assert pages(data) == [(0, 1), (2, 3)]
    assert [item["action"]["executed"] for item in data.pairs()] == [
        "pyautogui.click(54, 60)",
        "mobile.long_press(0, 239)",
    ]
