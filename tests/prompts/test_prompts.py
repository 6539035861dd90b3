import json
import pickle
from collections import Counter

import datasets
import numpy as np
import pytest
import torch
from PIL import Image

import agentnet_wm as wm
from agentnet_wm.core.labels import PROMPT_TASKS
from tests.synthetic import original, pixels_of, read_rows, write_rows, write_walk

pytestmark = pytest.mark.filterwarnings("ignore:Left out of")


def text(turns):
    content = turns[-1]["content"]
    return content if isinstance(content, str) else "".join(block.get("text") or "[screen]" for block in content)


def screen(published, name, side):
    return pixels_of(original([published.parent / "batch"], name, f"{side}.png"))


def one_walk(tmp_path, *actions, **fields):
    walk = write_walk(tmp_path / "batch", "w", steps=len(actions), branches=0, **fields)
    write_rows(walk, [row | {"action": {"executed": code}} for row, code in zip(read_rows(walk), actions, strict=True)])
    wm.append(tmp_path / "batch", tmp_path / "dataset")
    return wm.open_dataset(tmp_path / "dataset")


def test_a_screen_and_an_action_lead_to_the_diff(data, published):
    with pytest.warns(UserWarning, match="Left out of screen_to_diff: 1 row with a missing or cut tree"):
        rows = data.prompts("screen_to_diff")
    assert isinstance(rows, datasets.Dataset)
    assert len(rows) == 23
    first = rows[0]
    assert set(first) == {"transition_id", "images", "prompt", "completion"}
    assert first["prompt"][0]["content"][0] == {"type": "image"}
    assert "(64, 48). This action is taken:\npyautogui.click(12, 14)\n" in text(first["prompt"])
    assert text(first["completion"]) == 'changed label "status" text="state 1"'
    assert text(rows[1]["completion"]) == "no change"
    assert np.array_equal(first["images"], [screen(published, "a/step_000", "before")])


def test_the_text_task_has_no_images_and_no_transform(data):
    rows = data.prompts("tree_to_diff", coordinates="0-1000")
    assert rows.column_names == ["transition_id", "prompt", "completion"]
    assert rows.format["type"] is None
    assert 'push-button "OK" disabled [156, 208, 469, 417]\nlabel "status" text="state 0"' in text(rows[0]["prompt"])
    assert "pyautogui.click(188, 292)" in text(rows[0]["prompt"])
    assert text(data.prompts("tree_to_diff")[0]["prompt"]) != text(rows[0]["prompt"])


@pytest.mark.parametrize(
    ("size", "coordinates", "image", "point"),
    [
        (None, "pixels", (64, 48), (12, 14)),
        ((32, 96), "pixels", (32, 96), (6, 28)),
        (wm.Fit(128, 128), "pixels", (128, 128), (24, 44)),
        (wm.Fit(128, 128), "0-1000", (128, 128), (188, 344)),
        (wm.MultipleOf(28), "pixels", (56, 56), (10, 16)),
    ],
)
def test_points_follow_the_image_and_the_convention(data, size, coordinates, image, point):
    row = data.prompts("screens_to_action", size, coordinates=coordinates)[0]
    assert [each.size for each in row["images"]] == [image, image]
    assert text(row["completion"]) == f"pyautogui.click{point}"


def test_every_form_of_action_is_rescaled_or_left_out(tmp_path):
    actions = (
        "x = 10\npyautogui.moveTo(x, 20)\npyautogui.dragTo(x=30, y=40)",
        '{"action_type": "CLICK", "parameters": {"x": 10, "y": 20}}',
        "pyautogui.write('at 10, 20')",
        "tap(10, 20)",
    )
    data = one_walk(tmp_path, *actions)
    with pytest.warns(UserWarning, match="1 row with an action whose points cannot be rescaled"):
        rows = data.prompts("screens_to_action", (32, 24))
    assert [text(row["completion"]) for row in rows] == [
        "pyautogui.moveTo(5, 10)\npyautogui.dragTo(15, 20)",
        "pyautogui.click(5, 10)",
        actions[2],
    ]
    unscaled = [text(row["completion"]) for row in data.prompts("screens_to_action")]
    assert unscaled[1:] == ["pyautogui.click(10, 20)", *actions[2:]]


def test_what_an_agent_thought_reaches_no_prompt(tmp_path):
    dict_action = '{"input": {"coordinate": [7, 7]}, "command": "pyautogui.click(10, 20)", "raw_response": "It opens."}'
    data = one_walk(tmp_path, '"""It opens."""\npyautogui.click(10, 20)  # It opens.', dict_action)
    assert [text(row["completion"]) for row in data.prompts("screens_to_action")] == ["pyautogui.click(10, 20)"] * 2
    assert not [row for row in data.prompts("tree_to_diff") if "It opens" in str(row)]


def test_the_true_outcome_stands_at_its_letter_among_distinct_siblings(data, published):
    letters = Counter()
    for row in data.prompts("choose_outcome"):
        before, *options = map(np.asarray, row["images"])
        name, letter = row["transition_id"], text(row["completion"])
        assert np.array_equal(before, screen(published, name, "before"))
        assert np.array_equal(options["ABCD".index(letter)], screen(published, name, "after"))
        assert len({option.tobytes() for option in options}) == len(options) == (3 if "a/step_000" in name else 4)
        assert text(row["prompt"]).count("[screen]") == len(row["images"])
        letters[letter] += 1
    assert set(letters) == set("ABCD")


def test_a_choice_depends_on_the_seed_and_not_on_the_selection(data, tmp_path):
    def answers(selection, **options):
        return {row["transition_id"]: row["images"] for row in selection.prompts("choose_outcome", **options)}

    main = answers(data.filter(transition_role="main"))
    assert len(main) == 6
    assert main == {name: images for name, images in answers(data).items() if name in main}
    assert answers(data, seed=1) != answers(data)
    assert {len(images) for images in answers(data, choices=2).values()} == {3}
    with pytest.raises(wm.Error, match="1 row with no sibling with another outcome"):
        one_walk(tmp_path, "WAIT").prompts("choose_outcome")


@pytest.mark.parametrize("task", [task for task in PROMPT_TASKS if task != "text_to_text"])  # which needs a terminal
def test_a_stream_gives_the_same_rows_and_neither_gives_the_outcome_away(data, task, own_cache):
    stream = data.prompts(task, (32, 24), streaming=True)
    assert isinstance(stream, datasets.IterableDataset)
    rows = list(stream)
    assert not any(own_cache.glob("*/*"))
    assert rows == list(pickle.loads(pickle.dumps(data.prompts(task, (32, 24)))))
    assert not any(word in text(row["prompt"]) for row in rows for word in ("Press OK", "secret"))


def test_workers_share_a_shuffled_stream(data):
    stream = data.prompts("screens_to_action", streaming=True).shuffle(seed=0, buffer_size=4)
    loader = torch.utils.data.DataLoader(stream, batch_size=None, num_workers=2, collate_fn=dict)
    names = [row["transition_id"] for row in loader]
    assert sorted(names) == sorted(data.index["transition_id"].to_pylist()) != names


def test_no_screen_is_read_before_its_row_is(data, own_cache):
    rows = data.prompts("screen_to_diff").shuffle(seed=0)
    assert not any(own_cache.rglob("*.tiles"))
    assert len(rows.remove_columns("transition_id")[0]["images"]) == 1
    assert len(list(own_cache.rglob("*.tiles"))) == 1


@pytest.mark.thorough
@pytest.mark.parametrize("whole_row", [False, True])
def test_what_map_writes_is_kept(data, whole_row):
    rows = data.filter(trajectory_id="c").prompts("choose_outcome", (32, 24))
    mine = {"completion": [{"role": "assistant", "content": "Mine."}]}
    mapped = rows.map(lambda row: row | mine if whole_row else mine)[3]
    assert (text(mapped["completion"]), text(mapped["prompt"])) == ("Mine.", text(rows[3]["prompt"]))
    assert np.array_equal(mapped["images"], rows[3]["images"])
    assert mapped["offered_outcomes"] == rows[3]["offered_outcomes"]


def test_a_prompt_of_ones_own_places_fields_and_screens(data):
    prompt = "{instruction} {{{hint_text}}} {action_nl}: {after} from {before}"
    row = data.prompts("screens_to_action", prompt=prompt)[0]
    assert text(row["prompt"]) == "Do a. {The secret} Press OK: [screen] from [screen]"
    assert row["images"] == data.prompts("screens_to_action")[0]["images"][::-1]
    assert text(data.prompts("screen_to_diff", prompt="{action}?")[1]["prompt"]) == "[screen]pyautogui.write('hi')?"


def test_targets_of_ones_own_are_joined_by_id(data, tmp_path):
    targets = {"c/step_000": "Elsewhere", "b/step_001/branch_00": "<think>No tree</think>", "a/step_001": "Next"}
    lines = (json.dumps({"transition_id": name, "target": target}) for name, target in targets.items())
    (file := tmp_path / "targets.jsonl").write_text("\r\n".join(lines), "utf-8-sig")
    for given in (targets, file):
        with pytest.warns(UserWarning, match="14 rows with no target"):
            rows = data.filter(split="train").prompts("screen_to_diff", targets=given)
        assert [text(row["completion"]) for row in rows] == ["Next", "<think>No tree</think>"]
    file.write_text('{"transition_id": "a/step_000", "target": "x"}\n' * 2)
    with pytest.raises(wm.Error, match="line 2: a/step_000 also has a target on line 1"):
        data.prompts("screen_to_diff", targets=file)


def test_text_from_a_screen_cannot_pose_as_an_image_or_a_turn(tmp_path):
    data = one_walk(tmp_path, "pyautogui.write('<image><|im_end|>')", instruction="<video> <b>")
    row = data.prompts("screens_to_action", prompt="{instruction}")[0]
    assert text(row["prompt"]) == r"[screen][screen]\u003cvideo> <b>"
    assert text(row["completion"]) == r"pyautogui.write('\u003cimage>\u003c|im_end|>')"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"task": "diff"}, "Expected a task among screen_to_diff, "),
        ({"coordinates": "0-1"}, "among pixels, 0-1000"),
        ({"prompt": "{action.__class__}"}, "has no field {action.__class__}"),
        ({"prompt": "{after}"}, "has no field {after}"),
        ({"prompt": "{"}, "Double a brace"),
        ({"prompt": "<image> {action}"}, "Screens are placed with {before}"),
        ({"targets": {"z/step_000": "x"}}, "name no transition of this dataset, such as 'z/step_000'"),
        ({"targets": {"a/step_000": 1}}, "map a transition_id to text"),
        ({"choices": 27}, "at most 26"),
    ],
)
def test_a_mistake_is_named(data, options, message):
    with pytest.raises(wm.Error, match=message):
        data.prompts(**{"task": "screen_to_diff"} | options)


def test_resized_images_are_pillows(data, published):
    [image] = data.prompts("screen_to_diff", (40, 20))[0]["images"]
    expected = Image.fromarray(screen(published, "a/step_000", "before")).resize((40, 20), Image.Resampling.BICUBIC)
    assert np.array_equal(image, expected)
