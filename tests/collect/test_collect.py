"""What a walk records, whatever its environment."""

import json
import shutil
from collections import Counter

import pytest

import agentnet_wm as wm
from agentnet_wm.collect import collector, runners
from agentnet_wm.collect.chat import Meter
from agentnet_wm.collect.tasks import read_runnable_tasks
from tests.collect.lamps import TASK, Lamps, solving, walks_in
from tests.processes import command


@pytest.fixture
def collect(tmp_path):
    def run(env=None, tasks=(TASK,), **options):
        result = wm.collect(tasks, tmp_path / "batch", env=env or Lamps(), progress=False, **options)
        return result, walks_in(tmp_path / "batch")

    return run


def test_a_walk_has_three_proposers_and_all_that_the_audit_asks_for(collect, tmp_path):
    states = []

    def policy(state):
        states.append(state)
        return f"pyautogui.click({len(state.avoid)}, 30)" if state.avoid else solving(state)

    result, [walk] = collect(policy=policy, branches=2, tasks=[TASK | {"hint_text": "Go left.", "pool": "v1"}])
    assert (result.steps, walk["judged_outcome"], walk["stop_reason"]) == (3, "success", "done")
    origins = ("uniform-element", "policy-sampled", "policy-diverse")
    assert walk["branches_proposed"] == dict.fromkeys(origins, 6)
    kept = Counter(row["candidate_origin"] for row in walk["rows"] if row["transition_role"] == "branch")
    assert {name: kept[name] + sum(walk["branches_dropped"].get(name, {}).values()) for name in origins} == walk[
        "branches_proposed"
    ]
    assert (walk["branches_dropped"]["policy-sampled"], kept["policy-diverse"]) == ({"repeat": 6}, 6)

    last = states[-1]
    assert (last.hint, last.history, last.feedback) == ("Go left.", tuple(TASK["solution"]), None)
    assert last.observation["accessibility_text"].startswith('1. push-button "lamp 0"\n2. ')
    assert "lit 0" not in repr(states) + json.dumps(walk)

    wm.append(result.batch, tmp_path / "dataset")
    rows = wm.open_dataset(tmp_path / "dataset").index
    assert len(rows.group_by(["step", "before_hash"]).aggregate([])) == 3
    assert rows["changed_pixels"][0].as_py() == 100  # so the check at the start left no trace
    assert [line for line in wm.audit(tmp_path / "dataset").limitations if "human verdicts" not in line] == []


@pytest.mark.parametrize(
    ("lit", "actions", "outcome", "unmet", "why"),
    [
        ((), ["pyautogui.click(5, 5)", "DONE"], "partial", ["the second is lit"], "stopped early"),
        ((0,), ["FAIL"], "failure", ["the second is lit"], "gave up"),
        ((), ["pyautogui.click(5, 30)\nFAIL"], "failure", list(TASK["conditions"]), "gave up"),
        ((), ["WAIT"] * 3, "failure", list(TASK["conditions"]), "unfinished"),
        ((0, 1), [], "success", [], None),
    ],
)
def test_only_what_the_walk_achieved_is_progress(collect, lit, actions, outcome, unmet, why):
    _, [walk] = collect(Lamps(lit=lit), policy=lambda state: actions[len(state.history)], steps=3, branches=0)
    assert (walk["judged_outcome"], walk["verifier_residuals"], walk.get("failure_class")) == (outcome, unmet, why)
    assert (walk["solved_at_setup"], len(walk["rows"])) == (not actions, len(actions))


@pytest.mark.parametrize(
    ("wrong", "branches", "dropped", "invalid"),
    [
        ((2, 3), 3, 0, None),
        ((2, 3, 4), 2, 1, None),
        (range(4, 99), 0, 4, "the screen before step 0 could not be restored"),
        (range(99), 0, 0, "the set-up does not give the same screen twice, so nothing can be undone"),
    ],
)
def test_a_restore_that_gives_another_screen_is_retried_and_never_recorded(collect, wrong, branches, dropped, invalid):
    result, [walk] = collect(Lamps(wrong), steps=1, branches=3)
    assert (result.branches, result.dropped["not restored"], walk["invalid_reason"]) == (branches, dropped, invalid)
    assert result.undo_failures == min(len(wrong), 9 if dropped > 1 else 6)
    assert not list(result.batch.glob("*/*/branch_*/before.png"))


@pytest.mark.parametrize(
    ("reply", "reason"),
    [
        ("os.system('ls')", "step 0 failed: the action is not understood"),
        ("computer.os.open_program('sh')", "step 0 failed: the action is not plain mouse and keyboard input"),
        ("pyautogui.press('hyper')", "step 0 failed: there is no key 'hyper'"),
        ("pyautogui.scroll(-9999)", "step 0 failed: the action takes more than 5,000 input events"),
        ("time.sleep(61)", "step 0 failed: the action waits for more than 60 s"),
        ("DONE\npyautogui.click(5, 5)", "step 0 failed: the action goes on after DONE or FAIL"),
        (3, "the policy failed: a policy should return an action"),
        (None, "the policy failed: KeyError: 'No.'"),
    ],
)
def test_a_policy_that_fails_costs_one_walk(collect, reply, reason):
    def policy(state):
        return solving(state) if state.instruction == TASK["instruction"] else reply or {}["No."]

    result, walks = collect(
        policy=policy, branches=1, tasks=[TASK | {"recording_id": "a", "instruction": "Fail."}, TASK]
    )
    assert [why.startswith(reason) for why in result.invalid.values()] == [True]
    assert [walk.get("judged_outcome") for walk in walks] == [None, "success"]


def test_running_it_again_walks_what_is_missing_or_was_left_unfinished(collect):
    first, _ = collect([Lamps(), Lamps()], steps=1, branches=0, attempts=3)
    killed, gone, _ = (first.batch / name for name in first.walked)
    (killed / "walk.json").write_text(
        (killed / "walk.json").read_text().replace('"finished": true', '"finished": false')
    )
    shutil.rmtree(gone)
    again, walks = collect(steps=1, branches=0, attempts=4)
    assert (len(again.walked), again.skipped) == (3, 1)
    assert [(walk["attempt"], walk["finished"]) for walk in walks] == [(number, True) for number in (1, 2, 3, 4)]


@pytest.mark.parametrize("left", [(), (".recording", ".walk.json")])
def test_a_walk_that_was_killed_as_it_began_is_walked_again_under_its_own_id(collect, tmp_path, left):
    (folder := tmp_path / "batch/mine").mkdir(parents=True)
    for name in left:
        (folder / name).touch()
    _, [walk] = collect(tasks=[TASK | {"trajectory_id": "mine"}], steps=1, branches=0)
    assert (walk["trajectory_id"], walk["finished"], len(walk["rows"])) == ("mine", True, 1)


def test_the_walkers_version_follows_what_chooses_the_click(tmp_path):
    def version(name, **options):
        wm.collect([TASK], tmp_path / name, env=Lamps(), **{"steps": 1, "branches": 0} | options)
        return walks_in(tmp_path / name)[0]["walker_version"]

    assert version("a") == version("elsewhere", seed=1)
    assert len({version("b"), version("c", policy=solving), version("d", steps=2)}) == 3


def test_bad_tasks_are_all_listed_before_anything_starts(tmp_path):
    tasks = [
        TASK,
        {"instruction": "Go."},
        TASK | {"recording_id": "b", "condition": {}},
        TASK | {"recording_id": "c", "setup": [3]},
        TASK | {"recording_id": "d", "files": {"../a": "", "b": {"path": "../outside"}, "c": {"path": "absent"}}},
        {"id": "e", "instruction": "Go.", "evaluator": {"func": "x"}},
        TASK,
        TASK | {"recording_id": "f", "files": {"a": None}},
    ]
    (tmp_path / "tasks.jsonl").write_text("".join(json.dumps(task) + "\n" for task in tasks))
    with pytest.raises(wm.BatchError) as refusal:
        wm.collect(tmp_path / "tasks.jsonl", tmp_path / "batch")
    assert [problem.line for problem in refusal.value.problems] == [2, 3, 4, 5, 5, 5, 6, 7, 8]
    assert "files.a is None: expected the file's text" in str(refusal.value)
    assert "Did you mean conditions?" in str(refusal.value)
    assert not (tmp_path / "batch").exists()


def test_a_folder_of_json_files_gives_the_same_as_a_list(collect, tmp_path):
    (tmp_path / "tasks/files").mkdir(parents=True)
    (tmp_path / "tasks/files/data.json").write_text("{}")
    task = TASK | {"files": {"~/data.json": {"path": "files\\data.json"}}, "kind": "never drawn"}
    (tmp_path / "tasks/one.json").write_bytes(json.dumps(task, indent=1).replace("\n", "\r\n").encode("utf-8-sig"))
    _, [walk] = collect(tasks=tmp_path / "tasks", policy=solving, branches=0)
    assert (walk["judged_outcome"], walk["extra"]) == ("success", {"kind": "never drawn"})


@pytest.mark.parametrize(("env", "package"), [("desktop", "bubblewrap xvfb"), ("vm", "qemu-system-x86")])
def test_missing_system_packages_give_one_command(tmp_path, monkeypatch, env, package):
    (tmp_path / "task.json").write_text(json.dumps(TASK))
    monkeypatch.setenv("PATH", str(tmp_path))
    refusal = command("collect", tmp_path / "task.json", tmp_path / "batch", "--env", env, status=1).stderr
    assert f"sudo apt-get install {package}" in refusal


@pytest.mark.parametrize(
    ("cores", "free", "limits", "workers"),
    [
        (4, 64, {"memory.max": "max"}, 16),
        (32, 256, {}, 102),
        (4, 7, {}, 2),
        (4, 64, {"memory.max": 9 << 30}, 3),
        (4, 64, {"memory/memory.limit_in_bytes": 1 << 30}, 1),
    ],
)
def test_the_workers_fit_the_cores_and_the_memory(tmp_path, monkeypatch, cores, free, limits, workers):
    monkeypatch.setattr(runners.loky, "cpu_count", lambda: cores)
    files = {"proc/meminfo": f"MemFree: 1 kB\nMemAvailable:   {free << 20} kB\n"}
    for name, text in (files | {f"sys/fs/cgroup/{name}": limit for name, limit in limits.items()}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert runners.workers_that_fit(tmp_path) == workers


@pytest.mark.parametrize(
    ("options", "calls", "workers"),
    [
        ({}, None, 3),
        ({"workers": 2}, None, 2),
        ({"policy": solving}, None, 1),
        ({"policy": solving, "workers": 2}, None, 2),
        ({"env": Lamps()}, None, 0),
        ({}, 100, 1),
    ],
)
def test_walks_run_side_by_side_unless_that_could_do_harm(tmp_path, monkeypatch, options, calls, workers):
    made = []
    monkeypatch.setattr(collector, "workers_that_fit", lambda: 3)
    monkeypatch.setattr(collector, "_environment", lambda *_: made.append(env := Lamps()) or env)
    walking = collector.CollectOptions(steps=1, branches=0, **options)
    result = collector.Collector(walking, Meter(tmp_path / "calls", calls)).walk(read_runnable_tasks([TASK]), tmp_path)
    assert (len(made), result.steps) == (workers, 1)


def test_size_and_image_are_not_the_collectors_words(tmp_path):
    for name, new in (("size", "screen_size"), ("image", "vm_image")):
        said = command("collect", "tasks.jsonl", tmp_path, f"--{name}", "1", status=2).stderr
        assert f"--{new.replace('_', '-')}" in said
        with pytest.raises(wm.Error, match=f"no option {name}.* {new}"):
            wm.grow([TASK], tmp_path, **{name: 1})
    (tmp_path / "task.json").write_text(json.dumps(TASK))
    said = command("collect", tmp_path / "task.json", tmp_path / "batch", "--screen-size", "9x9", status=1).stderr
    assert "from 320x240 to 3840x2160; found (9, 9)" in said
