"""Runners other than OSWorld's own, and the identity that their runs keep."""

import json
import shutil
from pathlib import Path

import pytest

import agentnet_wm as wm
from tests.formats.runs import TASK, edit_lines, moves, shot, write_run
from tests.others import renamed
from tests.synthetic import node, read_rows, tree, write_rows, write_walk

pytestmark = pytest.mark.thorough

RELEASED = Path(__file__).parents[1] / "released"


def write_lines(folder, lines, name="traj.jsonl"):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / name).write_text("".join(json.dumps(line) + "\n" for line in lines))
    (folder / "result.txt").write_text("1.0\n")


def click(number):
    return {
        "step_num": number,
        "action_timestamp": f"20260301@1000{number:02d}",
        "action": f"pyautogui.click({number}, 1)",
    }


def ledger(data, *columns):
    return [tuple(walk.values()) for walk in data.walks.select(columns).to_pylist()]


def test_windows_agent_arena_has_a_line_for_the_first_screen_and_its_trees_and_plans_in_files(results, publish):
    run, lines = results / "pyautogui/a11y_tree/model/0/notepad" / f"{TASK}-WOS", []
    run.mkdir(parents=True)
    for number, name in enumerate(("reset", 0, 1)):
        files = {
            key: f"{key}-step_{name}_20260301@1000{number:02d}.txt" for key in ("accessibility_tree", "plan_result")
        }
        shot(run / (image := f"screenshot-step_{name}_20260301@1000{number:02d}.png"), number)
        (run / files["accessibility_tree"]).write_text(
            tree(node("frame", str(number))) if number < 2 else "No data available"
        )
        (run / files["plan_result"]).write_text(f"Plan {number}.")
        lines.append(click(number) | files | {"screenshot": image} | ({"reward": 0} if number else {"action": None}))
    write_lines(run, lines)
    data = publish()[1]
    assert moves(data) == [(0, 1, 1), (1, 2, 2)]
    assert data.index.select(["action_nl", "changed_nodes"]).to_pydict() == {
        "action_nl": ["Plan 1.", "Plan 2."],
        "changed_nodes": [2, None],
    }
    assert ledger(data, "policy_model", "application") == [("model", "notepad")]


@pytest.mark.parametrize("inside", ["screenshot/", ""])
def test_its_second_version_saves_the_screen_before_and_the_last_on_no_line(results, publish, inside):
    (run := results / "0/navi-model/clock" / f"{TASK}-WOS").joinpath(inside).mkdir(parents=True)
    names = [f"{inside}screenshot-step_{number}_20260301@1000{number + 1:02d}.png" for number in range(3)]
    for number, name in enumerate(names):
        shot(run / name, number)
    write_lines(run, [click(number) | {"screenshot": names[number - 1], "plan_result": "Aim."} for number in (1, 2)])
    result, data = publish()
    assert moves(data) == [(0, 1, 1), (1, 2, 2)]
    assert ledger(data, "policy_model", "application", "extra") == [("navi-model", "clock", None)]
    assert not [note for note in result.notes if "screen" in note]


@pytest.mark.parametrize(
    ("file", "side", "expected"),
    [
        ("screenshots/step_{0}_20260301@1000{0:02d}.png", None, [(1, 1, 2), (2, 2, 3)]),
        ("step_{0}.png", "after", [(1, 2, 2), (2, 3, 3)]),
        ("step_{0}_before.png", None, [(1, 1, 2), (2, 2, 3)]),
    ],
)
def test_lines_that_name_no_image_get_the_one_with_their_number(results, publish, file, side, expected):
    write_lines(results / TASK, map(click, (1, 2, 3)), "trajectory.jsonl")
    (results / TASK / "screenshots").mkdir()
    for number in (1, 2, 3):
        shot(results / TASK / file.format(number), number)
    assert moves(publish(screenshots=side)[1]) == expected


@pytest.mark.parametrize(
    ("named", "files", "expected"),
    [
        (lambda n: {"screenshot": f"step_{n}_before.png"}, ["step_{}_before.png"], [(1, 1, 2), (2, 2, 3)]),
        (lambda n: {"screenshot": f"{n}-After.png"}, ["{}-After.png"], [(1, 2, 2), (2, 3, 3)]),
        (lambda n: {"obs": {"screenshot_before": f"{n}.png"}}, ["{}.png"], [(1, 1, 2), (2, 2, 3)]),
        (lambda n: {"screenshotBefore": f"{n}.png"}, ["{}.png"], [(1, 1, 2), (2, 2, 3)]),
        (lambda n: {"screenshot_file": f"before/{n}.png", "reward": 0}, ["before/{}.png"], [(1, 1, 2), (2, 2, 3)]),
        (lambda n: {"state": {"images": [f"pre_{n}.png"]}}, ["pre_{}.png"], [(1, 1, 2), (2, 2, 3)]),
        (lambda n: {"image": f"{n}_before.png"}, ["{}_before.png", "{}_after.png"], [(n, n, n + 9) for n in (1, 2, 3)]),
        (
            lambda n: {"pre_image": f"a{n}.png", "post_image": f"b{n}.png"},
            ["a{}.png", "b{}.png"],
            [(n, n, n + 9) for n in (1, 2, 3)],
        ),
    ],
)
def test_a_key_or_a_files_name_gives_the_side(results, publish, named, files, expected):
    write_lines(results / TASK, [click(number) | named(number) for number in (1, 2, 3)])
    (results / TASK / "before").mkdir()
    for number in (1, 2, 3):
        for shade, name in zip((number, number + 9), files, strict=False):
            shot(results / TASK / name.format(number), shade)
    assert moves(publish()[1]) == expected


def test_the_markers_of_a_first_and_a_last_screen_are_no_actions(results, publish):
    actions = ["INITIAL_STATE", "pyautogui.click(1, 1)", "pyautogui.click(2, 1)", "FINAL_STATE"]
    write_lines(results / TASK, [{"action": each, "screenshot": f"{n}_before.png"} for n, each in enumerate(actions)])
    for number in range(4):
        shot(results / TASK / f"{number}_before.png", number)
    data = publish()[1]
    assert (moves(data), ledger(data, "extra")) == ([(1, 1, 2), (2, 2, 3)], [(None,)])


@pytest.mark.parametrize(
    "named",
    [
        lambda name: {"screenshot": name},
        lambda name: {"observation": {"screenshot": name}},
        lambda name: {"screenshot": f"/runs/after-lunch/{name}"},
        lambda name: {"screenshot_file": name, "reward": 0, "step_num": int(name[5]) + 1},
    ],
)
def test_a_side_that_nothing_gives_is_asked_for_once(results, publish, named):
    write_lines(results / TASK, [click(number) | named(f"step_{number}.png") for number in (1, 2, 3)])
    for number in (1, 2, 3):
        shot(results / TASK / f"step_{number}.png", number)
    for keep_broken in (False, True):
        with pytest.raises(wm.BatchError, match="pass --screenshots before or --screenshots after"):
            publish(keep_broken=keep_broken)
    result, data = publish(screenshots="before")
    assert moves(data) == [(1, 1, 2), (2, 2, 3)]
    assert publish()[0].skipped == result.added


def test_a_run_whose_actions_all_lack_a_screen_stops_the_batch(results, publish):
    write_run(results / "one-action", 1, minute=5)  # which has no transition, however it is read
    assert publish()[0].findings == ()
    for path in write_run(results / TASK).glob("*.png"):
        path.unlink()
    with pytest.raises(wm.Error, match=r"no-transitions: .*no screen or result was found for 3 actions"):
        publish()
    assert ledger(publish(allow="no-transitions")[1], "judged_outcome") == [("success",)] * 2


@pytest.mark.parametrize(
    ("points", "given", "stored"),
    [
        ("0-1000", "click(500, 1000)", (4, 5)),
        ("0-1000,yx", "click(500, 250)", (2, 3)),
        ("0-1", "click(0.25, 0.5)", (2, 3)),
        ("4x3", {"name": "computer_use", "arguments": {"action": "left_click", "coordinate": [1, 2]}}, (2, 4)),
    ],
)
def test_points_on_another_scale_are_stored_as_pixels(results, publish, points, given, stored):
    write_run(results / TASK, 2, action=given)
    result, data = publish(points=points)
    [row] = data.index.to_pylist()
    assert (row["action"]["x"], row["action"]["y"], "original_code" in row["extra"]) == (*stored, True)
    assert publish()[0].skipped == result.added
    with pytest.raises(wm.Error, match="--points takes"):
        publish(points="percent")


def test_images_that_cannot_be_paired_with_lines_refuse_the_run(results, publish):
    write_lines(results / TASK, [click(number) | {"file": f"{number}.png"} for number in (1, 2)])
    for number in (1, 2):
        shot(results / TASK / f"{number}.png", number)
    with pytest.raises(wm.BatchError, match="no line names its screenshot"):
        publish()


def test_other_names_for_the_first_line_the_instruction_and_the_plan(results, publish):
    run = write_run(results / "one", 2, plan="Aim.")
    shot(run / "first.png", 0)
    edit_lines(run, lambda lines: [{"step_num": 0, "action": "__init__", "screenshot_file": "first.png"}, *lines])
    (run / "instruction.txt").write_text("Crop it.")
    write_run(results / "two", 1, minute=5, first_screen=True, task="Crop it.", thought="Aim.")
    data = publish()[1]
    assert sorted(data.index["step"].to_pylist()) == [0, 0, 1]
    assert len(set(ledger(data, "split_key", "instruction", "extra"))) == 1
    assert set(data.index["action_nl"].to_pylist()) == {"Aim."}


def test_a_run_inside_a_run_is_another_attempt_and_a_persons_run_is_left_out(results, publish):
    write_run(write_run(results / "pyautogui/screenshot/model/e2e/report") / "arm_b", minute=5)
    write_lines(results / "human" / TASK, [{"instruction": "Open it.", "initial_state": "initial_state.png"}])
    result, data = publish()
    assert ledger(data, "split_key", "application", "policy_model") == [("report", "e2e", "model")] * 2
    assert "records no action, and was left out" in result.notes[0]


def test_a_task_id_that_two_files_share_is_settled_by_the_path_or_refused(results, publish, tmp_path):
    for folder in ("examples/libreoffice_calc", "examples_windows/excel"):
        (tmp_path / "tasks" / folder).mkdir(parents=True)
        (tmp_path / "tasks" / folder / f"{TASK}.json").write_text(json.dumps({"id": TASK, "instruction": folder}))
    write_run(results / "pyautogui/screenshot/model/excel" / TASK)
    assert ledger(publish(task_files=tmp_path / "tasks")[1], "instruction", "application") == [
        ("examples_windows/excel", "excel")
    ]
    write_run(results / TASK, minute=5)
    with pytest.raises(wm.BatchError, match="both have its id"):
        publish(task_files=tmp_path / "tasks")


@pytest.mark.parametrize("together", [True, False])
def test_runs_that_begin_with_the_same_line_are_told_apart(results, publish, together):
    for name, minute in (("b", 0), ("a", 5)):
        if not together:
            shutil.rmtree(results, ignore_errors=True)
        shot((run := write_run(results / name / TASK, minute=minute)) / "first.png", 0)
        edit_lines(run, lambda lines: [{"step_num": 0, "action": "__init__", "screenshot_file": "first.png"}, *lines])
        assert [len(publish()[0].added) for _ in range(2)] == [1, 0]


def test_untimed_runs_that_differ_only_in_their_screens_are_two(results, publish):
    for shade, name in enumerate(("a", "b", "copy")):
        write_lines(run := results / name / TASK, [{"action": "WAIT", "screenshot_file": f"{n}.png"} for n in (1, 2)])
        for number in (1, 2):
            shot(run / f"{number}.png", shade % 2)
    assert [len(publish(screenshots="after")[0].added) for _ in range(2)] == [2, 0]


def test_another_kind_of_log_and_a_steps_own_goal_are_not_taken_for_a_run_or_its_task(results, publish):
    edit_lines(write_run(results / TASK), lambda lines: [line | {"goal": f"Do {line['step_num']}"} for line in lines])
    (results / "logs").mkdir()
    (results / "logs/trajectory.jsonl").write_text("started\n")
    assert ledger(publish()[1], "instruction") == [(None,)]


EDITS = {
    "a number": lambda line: line | {"reward": 0.0},
    "one more key": lambda line: line | {"worker": 3},
    "a renamed key": lambda line: {key.replace("screenshot_file", "screenshot"): value for key, value in line.items()},
    "a key fewer": lambda line: {key: value for key, value in line.items() if key != "reward"},
}


@pytest.mark.parametrize(
    ("edit", "outcomes"), [(edit, outcomes) for edit in EDITS for outcomes in ("success", "failure")]
)
def test_a_run_that_was_saved_again_is_a_repeat(results, publish, edit, outcomes):
    run = write_run(results / TASK)
    first = publish(outcomes=outcomes)[0]
    edit_lines(run, lambda lines: map(EDITS[edit], lines))
    again = publish(round=1)[0]
    assert (again.added, again.skipped) == ((), first.added)


@pytest.mark.parametrize("change", [{"reward": 1}, {"action": "DONE"}, {"response": "Other."}, None])
def test_a_run_that_really_changed_is_still_refused(results, publish, change):
    run = write_run(results / TASK, response="Aim.")
    publish()
    edit_lines(run, lambda lines: [*lines[:-1], lines[-1] | (change or {})])
    shot(next(run.glob("step_3_*")), 3 if change else 99)
    with pytest.raises(wm.BatchError, match="already published with other content"):
        publish()


def test_another_run_at_the_same_second_is_not_taken_for_a_repeat(results, publish):
    run = write_run(results / TASK)
    publish()
    shutil.rmtree(run)
    shot(next(write_run(run, worker=2).glob("step_3_*")), 99)
    assert len(publish()[0].added) == 1


@pytest.mark.parametrize("outcomes", ["success", "failure"])
def test_a_walk_whose_numbers_went_through_pandas_is_a_repeat(tmp_path, outcomes):
    walk = write_walk(tmp_path, "a")
    for reward, added in ((0, ("a",)), (0.0, ())):
        write_rows(walk, [row | {"reward": reward} for row in read_rows(walk)])
        assert wm.append(walk, tmp_path / "dataset", outcomes=outcomes).added == added
    write_rows(walk, [row | {"reward": 0.5} for row in read_rows(walk)])
    with pytest.raises(wm.BatchError, match="other content"):
        wm.append(walk, tmp_path / "dataset")


def test_runs_that_version_0_1_misread_are_repeats_and_their_rows_are_now_understood(results, publish, tmp_path):
    shutil.copytree(RELEASED / "runs", results)
    published = wm.open_dataset(shutil.copytree(RELEASED / "runs-dataset", tmp_path / "dataset"))
    result, data = publish()
    assert sorted(result.skipped) == sorted(published.walks["trajectory_id"].to_pylist())
    assert result.added == ()
    assert "only 0 of its 3 transitions" in " ".join(result.notes)

    old = data.filter(collection_round=1, action_kind="scroll")
    assert {action["kind"] for action in old.index["action"].to_pylist()} == {"unparsed"}
    [row] = old.prompts("screens_to_action", (100, 50))
    assert row["completion"][0]["content"][0]["text"] == "pyautogui.scroll(-3, x=25, y=30)"


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda run: (run / "traj.jsonl").write_text(""), "it is empty, yet the run has a score and screenshots"),
        (lambda run: (run / "task.json").write_text(""), r"task\.json line 1: this is not valid JSON"),
        (lambda run: edit_lines(run, lambda lines: renamed(lines, action="code")), "no line has an action under"),
    ],
)
def test_a_run_whose_actions_or_task_cannot_be_found_is_refused(results, publish, damage, message):
    damage(write_run(results / TASK))
    with pytest.raises(wm.BatchError, match=message):
        publish()
