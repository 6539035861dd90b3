"""What a second run does again, and what stops a run."""

import json
import os
import runpy
import subprocess
import sys
from functools import partial

import pytest
from PIL import Image

import agentnet_wm as wm
from agentnet_wm.collect.fingerprints import fingerprint_of, policy_fingerprint
from tests.collect.lamps import TASK, Lamps, solving, walks_in
from tests.processes import command, python
from tests.synthetic import ROOT

pytestmark = pytest.mark.thorough


@pytest.fixture
def collect(tmp_path):
    def run(task=TASK, **options):
        return wm.collect([task], tmp_path / "batch", **{"env": Lamps(), "steps": 1, "branches": 0} | options)

    return run


def clicking(x):
    return lambda _: f"pyautogui.click({x}, 5)"


def click(x, _state):
    return f"pyautogui.click({x}, 5)"


@pytest.mark.parametrize(
    ("task", "options", "is_another"),
    [
        ({"instruction": "Light one."}, {}, True),
        ({"conditions": {"the third is lit": "lit 2"}}, {}, True),
        ({"files": {"a": "b"}}, {}, True),
        ({"hint_text": "Left."}, {}, True),
        ({}, {"policy": clicking(15)}, True),
        ({}, {"policy": solving}, True),
        ({}, {"steps": 2}, True),
        ({}, {"seed": 1}, True),
        ({"application": "os", "solution": [], "note": "x"}, {"workers": 1, "policy": clicking(5)}, False),
    ],
)
def test_a_changed_task_or_policy_is_walked_again_and_the_old_walk_is_kept(collect, task, options, is_another):
    named = TASK | {"trajectory_id": "own"}
    collect(named, policy=clicking(5))
    second, third = (collect(named | task, **{"policy": clicking(5)} | options) for _ in range(2))
    assert (len(second.walked), len(second.notes), third.skipped) == (is_another, is_another, 1)
    assert len(walks_in(third.batch)) == 1 + is_another


def test_a_walk_with_no_recipe_is_compared_by_what_it_records(collect):
    [path] = collect().batch.glob("*/walk.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | {"recipe_hash": None, "walker_version": "0.2"}))
    assert (collect().skipped, collect(TASK | {"instruction": "Light one."}).skipped) == (1, 0)


SCRIPT = """
PROMPT, ATTEMPTS = "Click.", 1

def aim():
    return len(PROMPT)  # the length

def function(state):
    return f"pyautogui.click({aim()}, 5)"

class Agent:
    def __init__(self, x):
        self.x, self.calls = x, 0

    def __call__(self, state):
        self.calls += 1
        return function(state)

agent = Agent(5)
TASKS = ["a"]
print("done")
"""


@pytest.mark.parametrize(
    ("old", "new", "changed"),
    [
        ("# the length", "# its length\n\n", set()),
        ("len(PROMPT)", "len(\n  PROMPT\n)", set()),
        ('print("done")', "print(TASKS)", {"file"}),
        ('["a"]', '["a", "b"]', {"file"}),
        ("Agent(5)", "Agent(6)", {"file", "agent"}),
        ("Click.", "Click!", {"file", "function", "agent"}),
        ("len(PROMPT)", "len(PROMPT) + 1", {"file", "function", "agent"}),
    ],
)
def test_a_policy_is_its_code_without_comments_and_without_the_script_around_it(tmp_path, old, new, changed):
    found = []
    for name, text in (("a.py", SCRIPT), ("b.py", SCRIPT.replace(old, new))):
        (tmp_path / name).write_text(text)
        made = runpy.run_path(tmp_path / name)
        made["agent"].calls = len(found)
        found.append({key: policy_fingerprint(made[key]) for key in ("function", "agent")})
        found[-1]["file"] = fingerprint_of(tmp_path / name)
    assert {key for key in found[0] if found[0][key] != found[1][key]} == changed


def test_policies_with_bound_values_or_with_no_file_are_told_apart():
    assert len({policy_fingerprint(partial(click, x)) for x in (5, 5, 15)}) == 2
    assert len({policy_fingerprint((lambda inner: lambda state: inner(state))(clicking(x))) for x in (5, 5, 15)}) == 2
    typed = "from agentnet_wm.collect.fingerprints import policy_fingerprint as of\n"
    first, same, other = python(
        "-c", f"{typed}print(of(lambda _: 'A'), of(lambda _: 'A'), of(lambda _: 'B'))"
    ).stdout.split()
    assert first == same != other


def test_a_second_run_on_the_same_batch_is_refused(collect):
    def policy(_):
        with pytest.raises(wm.Error, match="Another collect is at work in"):
            collect(attempts=2)
        return "DONE"

    assert len(walks_in(collect(policy=policy).batch)) == 1


def test_a_blank_first_screen_is_invalid_and_is_kept(collect, tmp_path):
    (env := Lamps()).tree = lambda: None
    result = collect(env=env)
    [(name, why)] = result.invalid.items()
    assert why == "the first screen shows nothing to act on: see last-screen.png in its folder"
    assert Image.open(result.batch / name / "last-screen.png").tobytes() == env.screen().tobytes()
    assert wm.audit(result.batch).walks.invalid == 1


def test_collect_and_audit_agree_that_a_walk_with_no_verdict_is_invalid(collect):
    result = collect(TASK | {"conditions": {}})
    assert [why[:10] for why in result.invalid.values()] == ["no verdict"]
    assert (wm.audit(result.batch).walks.invalid, walks_in(result.batch)[0]["invalid_reason"]) == (1, None)


def test_a_full_disk_stops_every_worker_and_uses_up_no_task(sandbox, tmp_path):
    """The batch lies on a small disk in memory, which only the command sees, and is copied out of that."""
    tasks = [TASK | {"recording_id": f"t{number}", "trajectory_id": f"t{number}"} for number in range(24)]
    (tmp_path / "tasks.jsonl").write_text("\n".join(map(json.dumps, tasks)))
    (tmp_path / "small").mkdir()
    options = "--env=terminal", "--steps=2", "--branches=1", "--workers=3", "-q"
    line = f"{sys.executable} -m agentnet_wm collect tasks.jsonl small/batch {' '.join(options)}; cp -r small/batch ."
    small = "bwrap", "--dev-bind", "/", "/", "--size", "200000", "--tmpfs", tmp_path / "small"
    variables = os.environ | {"PYTHONPATH": str(ROOT)}
    said = subprocess.run(
        [*small, "sh", "-c", line], cwd=tmp_path, env=variables, capture_output=True, text=True
    ).stderr
    assert "No space left on device" in said and "no task is used up" in said
    assert 0 < len(walks_in(tmp_path / "batch")) < 24
    command("collect", tmp_path / "tasks.jsonl", tmp_path / "batch", *options)
    assert [(walk["invalid_reason"], len(walk["rows"])) for walk in walks_in(tmp_path / "batch")] == [(None, 4)] * 24
