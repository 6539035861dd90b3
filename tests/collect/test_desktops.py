"""Real desktops: in the sandbox and in QEMU."""

import json
import random
import re
import signal
import struct
import subprocess
import sys
import time
from contextlib import closing, suppress
from pathlib import Path

import pytest

import agentnet_wm as wm
from agentnet_wm.actions.parser import parse_action
from agentnet_wm.collect.environments.desktop import Desktop
from agentnet_wm.collect.environments.image import is_built
from agentnet_wm.collect.environments.keysyms import KEYSYMS
from agentnet_wm.collect.tasks import read_runnable_tasks
from tests.collect.lamps import walks_in
from tests.collect.model_server import serving, text_of
from tests.processes import command
from tests.synthetic import ROOT

pytestmark = pytest.mark.usefixtures("desktop")

EXAMPLES = {
    task["recording_id"]: task for task in map(json.loads, (ROOT / "examples/tasks.jsonl").read_text().splitlines())
}
EDITOR = EXAMPLES["add-milk"]


def following(*tasks):
    solutions = {task["instruction"]: [*task["solution"], "DONE"] for task in tasks}
    return lambda state: solutions[state.instruction][len(state.history)]


def published(batch):
    """Checks that siblings start from the same pixels, and that each step starts where the last ended."""
    wm.append(batch, dest := batch.with_name("dataset"))
    rows = wm.open_dataset(dest).index.to_pylist()
    ends = {row["transition_id"]: row["after_hash"] for row in rows}
    assert len({(row["state_id"], row["before_hash"]) for row in rows}) == len({row["state_id"] for row in rows})
    assert all(ends[row["parent_transition_id"]] == row["before_hash"] for row in rows if row["parent_transition_id"])
    return rows


@pytest.fixture(scope="module")
def image(tool, pytestconfig):
    tool("qemu-system-x86_64")
    if not is_built(folder := ROOT / ".tools/vm"):
        (pytest.fail if pytestconfig.getoption("--require-tools") else pytest.skip)("run build-vm --vm-image .tools/vm")
    return folder


@pytest.mark.parametrize("application", ["os", "mousepad", "libreoffice_calc"])
def test_each_example_is_unsolved_at_first_and_its_solution_solves_it(tmp_path, application):
    tasks = [task for task in EXAMPLES.values() if task["application"] == application]
    wm.collect(tasks, tmp_path / "batch", policy=following(*tasks), branches=0)
    found = [
        (walk["solved_at_setup"], walk["judged_outcome"], walk["environment_verified"])
        for walk in walks_in(tmp_path / "batch")
    ]
    assert found == [(False, "success", True)] * 4


def test_a_model_walks_with_branches_that_are_undone(tmp_path):
    steps = [
        {"action": "key", "keys": ["ctrl", "end"]},
        {"action": "type", "text": "milk\n"},
        {"action": "key", "keys": ["ctrl", "s"]},
    ]

    def script(request):
        if "other actions" in text_of(request):
            return {"actions": [{"action": "type", "text": "Ünï 漢"}]}
        taken = text_of(request).partition("Actions so far")[2].count("pyautogui")
        return {"action": "key", "keys": ["delete"]} if request["temperature"] else steps[taken]

    (tmp_path / "task.json").write_text(json.dumps(EDITOR))
    with serving(script) as server:
        command(
            "collect", tmp_path / "task.json", tmp_path / "batch", "--model", server.url, "--steps", 3, "--branches", 1
        )
    rows = published(tmp_path / "batch")
    assert (len(rows), {row["judged_outcome"] for row in rows}) == (12, {"success"})
    assert all(row["action_target"] for row in rows if row["candidate_origin"] == "uniform-element")
    assert "Ünï 漢beans" in next(tmp_path.glob("batch/*/step_000/branch_02/after.a11y.xml")).read_text()


def test_the_mouse_selects_drags_and_scrolls_as_a_person_would():
    lines = "".join(f"line{number} word\n" for number in range(99))
    [task] = read_runnable_tasks([EDITOR | {"files": {"list.txt": lines}}])
    with closing(Desktop((1280, 720))) as desktop:
        desktop.start(task)
        for code in (
            "click(20, 55); click(20, 55); write('A')",
            "doubleClick(20, 72); write('B')",
            "moveTo(2, 89); dragTo(600, 89); write('C')",
        ):
            desktop.act(parse_action(code))
        assert "liAne0 word\nB word\nC\nline3" in desktop.tree()
        before = desktop.screen()
        desktop.act(parse_action("scroll(-5)"))
        assert (desktop.screen() != before)[100:].any(axis=2).mean() > 0.001


@pytest.mark.parametrize("seed", range(2))
def test_branches_leave_no_trace_even_where_no_screen_shows_it(tmp_path, seed):
    """The set-up draws a number, which a replay would draw anew."""
    chance = random.Random(seed)
    edits = ["write('oak')", "press('delete')", "hotkey('ctrl', 's')", "doubleClick(20, 55)", "hotkey('ctrl', 'x')"]
    actions = [*chance.sample(edits, 2), "hotkey('ctrl', 'v')"]
    task = EDITOR | {"setup": "echo $RANDOM$RANDOM > ~/.drawn", "conditions": {}, "guards": []}
    found, drawn = [], []

    def policy(state):
        if state.avoid:
            return chance.choice([edit for edit in edits if edit not in state.avoid])
        return actions[len(state.history)]

    class Witnessed(Desktop):
        def checkpoint(self):
            drawn.append(self.files()["/home/user/.drawn"])
            return super().checkpoint()

    for branches in (0, 1):
        drawn.clear()
        options = {"env": Witnessed((800, 600)), "policy": policy, "steps": 3, "branches": branches}
        result = wm.collect([task], tmp_path / str(branches), **options)
        files = sorted(result.batch.glob("*/step_*/*.*"))
        found.append([(path.parts[-2:], path.read_bytes()) for path in files])
    assert (len(found[0]), result.branches >= 5, found[0] == found[1]) == (12, True, True)
    assert len(drawn) == 4 and len(set(drawn[1:])) == 1


def test_every_name_of_a_key_sends_that_key(tool):
    tool("xev")
    own = {"Prior": "Prior", "KP_Enter": "KP_Enter", "num0": "KP_0", "add": "KP_Add", "winright": "Super_R"}
    own |= {"subtract": "KP_Subtract", "ctrl+plus": "plus", "ctrl+slash": "slash", "ctrl+S": "s"}
    named = {keysym: name for name, keysym in KEYSYMS.items() if keysym[1:] and name[1:]}
    del named["Print"]  # which the window manager takes
    locks = ["Caps_Lock", "Num_Lock", "Kana_Lock"]  # last, as they change what later keys mean
    keys = [
        *own.items(),
        *((named[keysym], keysym.replace("XF86_", "XF86")) for keysym in sorted(named, key=locks.count)),
    ]
    [task] = read_runnable_tasks(
        [EDITOR | {"launch": "stdbuf -oL xev -event keyboard | grep --line-buffered -o 'keysym 0x.*)' > ~/keys"}]
    )
    with closing(Desktop((320, 240))) as desktop:
        desktop.start(task)
        for name, _ in keys:
            desktop._now._send(parse_action(json.dumps({"action": "key", "text": name})))
        desktop.act(parse_action("WAIT"))
        arrived = iter(re.findall(r", (\w+)\)", desktop.files()["/home/user/keys"]))
    assert [key for key in keys if key[1] not in arrived][:1] == []


@pytest.mark.parametrize("env", ["desktop", "vm"])
def test_a_task_sees_no_network_no_file_and_no_variable_of_this_machine(tmp_path, monkeypatch, request, env):
    monkeypatch.setenv("OPENAI_API_KEY", "loopback-key")
    (tmp_path / "private").touch()
    conditions = {
        "it sees no file": f"! test -e {tmp_path}/private && ! test -e {ROOT}/pyproject.toml",
        "it has only loopback": "test $(grep -c : /proc/net/dev) = 1",
        "it has no key": "! grep -qs loopback-ke[y] /proc/*/environ",
        "the system is read-only": "! touch /usr/new && ! touch /dev/new && ! test -w /proc/sys/kernel/core_pattern",
        "the list is saved": "grep -q milk ~/list.txt",
    }
    options = {"vm_image": request.getfixturevalue("image")} if env == "vm" else {}
    tasks = [
        EDITOR | {"conditions": conditions, "guards": []},
        EXAMPLES["new-folder"] | {"setup": "test -e ~/list.txt"},
    ]
    result = wm.collect(tasks, tmp_path / "batch", env=env, policy=following(EDITOR), branches=1, **options)
    walk, next_walk = walks_in(tmp_path / "batch")
    assert (walk["verifier_residuals"], result.branches, result.undo_failures) == ([], 4, 0)
    assert next_walk["invalid_reason"].startswith("the set-up failed: set-up command 1 ended with status 1")
    assert len(published(tmp_path / "batch")) == 8


def test_the_vm_undoes_in_a_container_that_forbids_io_uring(tmp_path, image):
    load_call, if_equal, give, io_uring_setup, refusal, allowance = 0x20, 0x15, 0x06, 425, 0x50001, 0x7FFF0000
    rules = [(load_call, 0, 0, 0), (if_equal, 0, 1, io_uring_setup), (give, 0, 0, refusal), (give, 0, 0, allowance)]
    (tmp_path / "seccomp").write_bytes(b"".join(struct.pack("HBBI", *rule) for rule in rules))
    (tmp_path / "tasks.jsonl").write_text(json.dumps(EDITOR))
    collecting = ("collect", "tasks.jsonl", "batch", "--env=vm", "--vm-image", image, "--steps=1", "--branches=1")
    with (tmp_path / "seccomp").open("rb") as file:
        contained = ("bwrap", "--dev-bind", "/", "/", "--seccomp", str(file.fileno()), sys.executable)
        subprocess.run(
            [*contained, "-m", "agentnet_wm", *collecting], cwd=tmp_path, pass_fds=[file.fileno()], check=True
        )
    assert sorted(row["branch_index"] is None for row in published(tmp_path / "batch")) == [False, True]


def test_a_hung_or_missing_application_costs_one_walk(tmp_path):
    hangs = EDITOR | {"recording_id": "a", "launch": [*EDITOR["launch"], "kill -STOP $(pidof mousepad)"]}
    result = wm.collect(
        [hangs, EDITOR | {"recording_id": "b", "launch": "no-such-editor"}, EDITOR],
        tmp_path / "batch",
        steps=1,
        branches=0,
    )
    hung, missing = result.invalid.values()
    assert (hung, result.steps) == ("an application did not answer within 10 s", 1)
    assert "no-such-editor: command not found" in missing


def descendants(process):
    parents = {}
    for path in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            state, parent = path.read_text().rpartition(") ")[2].split()[:2]
            parents |= {int(path.parent.name): int(parent)} if state != "Z" else {}
    found = {process}
    while more := {child for child, parent in parents.items() if parent in found} - found:
        found |= more
    return found & parents.keys()


@pytest.mark.parametrize(
    ("env", "how"), [("desktop", signal.SIGINT), ("desktop", signal.SIGKILL), ("vm", signal.SIGKILL)]
)
def test_after_an_interruption_nothing_is_left_and_the_same_command_goes_on(tmp_path, request, env, how):
    (tmp_path / "task.json").write_text(json.dumps(EDITOR))
    arguments = [
        "collect",
        tmp_path / "task.json",
        tmp_path / "batch",
        "--steps=2",
        "--branches=1",
        "--attempts=2",
        "-q",
    ]
    more = ["--env=vm", "--vm-image", request.getfixturevalue("image")] if env == "vm" else ["--workers=2"]
    with subprocess.Popen([sys.executable, "-m", "agentnet_wm", *map(str, arguments + more)]) as process:
        try:
            while (
                not list(tmp_path.glob("batch/*/walk.json" if env == "vm" else "batch/*/step_000"))
                or len(started := descendants(process.pid)) < 2
            ):
                assert process.poll() is None
                time.sleep(0.05)
            process.send_signal(how)
            assert process.wait(20) == (130 if how == signal.SIGINT else -how)
        finally:
            process.kill()
    deadline = time.monotonic() + 20
    while left := [each for each in started if descendants(each)]:
        assert time.monotonic() < deadline, left
        time.sleep(0.05)
    command(*arguments, "--workers=2")
    assert [(walk["finished"], walk["invalid_reason"], len(walk["rows"])) for walk in walks_in(tmp_path / "batch")] == [
        (True, None, 4)
    ] * 2


def test_walks_on_ray_come_back_whole(tmp_path, ray_address):
    result = wm.collect([EDITOR], tmp_path / "batch", steps=1, branches=1, attempts=2, ray=ray_address)
    assert (result.steps, result.branches, len(published(tmp_path / "batch"))) == (2, 2, 4)
