"""OSWorld's own `DesktopEnv`, controllers and providers, with real pyautogui and a real editor on Xvfb."""

import itertools
import json
import socket
import subprocess
import sys
from contextlib import closing
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest
from PIL import Image

import agentnet_wm as wm
from agentnet_wm.collect.environments import osworld
from agentnet_wm.collect.halts import Halt
from agentnet_wm.collect.tasks import read_runnable_tasks
from tests.collect.lamps import walks_in
from tests.collect.model_server import serving
from tests.collect.osworld_guest import VMRUN, Guest, import_osworld
from tests.synthetic import ROOT
from tests.test_docs import blocks

PACKAGES = ROOT / ".tools/osworld"
SAVE = "pyautogui.hotkey('ctrl', 'S')"


def task_for(text, **more):
    result = {"type": "vm_command_line", "command": ["cat", "note.txt"]}
    return {
        "id": "note",
        "instruction": "Write the note.",
        "related_apps": ["mousepad"],
        "config": [
            {"type": "execute", "parameters": {"command": ["touch", "note.txt"]}},
            {"type": "launch", "parameters": {"command": ["mousepad", "--disable-server", "note.txt"]}},
        ],
        "evaluator": {
            "func": "exact_match",
            "result": result,
            "expected": {"type": "rule", "rules": {"expected": text}},
        },
    } | more


@pytest.fixture(scope="module")
def theirs(pytestconfig):
    if not (PACKAGES / "desktop_env").is_dir():
        (pytest.fail if pytestconfig.getoption("--require-tools") else pytest.skip)(".ci/run installs desktop-env")
    return import_osworld(PACKAGES)


@pytest.fixture
def guest(desktop, tmp_path, monkeypatch):
    with closing(Guest(tmp_path, PACKAGES)) as guest:
        monkeypatch.setattr(osworld, "sleep", guest.wait)
        yield guest


@pytest.fixture
def make(theirs, guest, tmp_path, monkeypatch):
    module, docker, vmware = theirs
    monkeypatch.chdir(tmp_path)  # where its managers keep their files
    monkeypatch.setattr(docker, "docker", guest.docker())
    for provider in (docker, vmware):
        monkeypatch.setattr(provider, "WAIT_TIME", 0)
    monkeypatch.setattr(sys.modules[module.PythonController.__module__], "time", SimpleNamespace(sleep=lambda _: None))

    def made(provider="docker", **options):
        if provider == "vmware":
            guest.boot()
            (tmp_path / "vmrun").write_text(VMRUN.format(python=sys.executable, port=guest.listen()))
            (tmp_path / "vmrun").chmod(0o755)
            monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
        return wm.OSWorld(module.DesktopEnv(provider, path_to_vm="a.vmx", **options), hide=(0, 0, 9, 9))

    return made


def walk(env, tasks, actions, **options):
    def policy(state):
        return "pyautogui.write('other')" if state.avoid else actions[len(state.history)]

    return wm.collect(tasks, "batch", env=env, policy=policy, **{"steps": len(actions), "branches": 0} | options)


def test_the_desktop_gets_what_is_recorded_after_the_waits_of_osworlds_runner(make, guest):
    texts = ["=IF(A1<5,1,0) {a} '\\\"", "café 北京 £5", "абвгдежзийклмнопрстуфхцчшщ", "ÜÅ北"]
    actions = [*(f"pyautogui.typewrite({text!r})" for text in texts), "pyautogui.press(['num7', 'KP_Enter'])"]
    actions += ["pyautogui.hotkey('super', 'left'); pyautogui.hotkey('cmd', 'right')", SAVE]
    result = walk(make(), [task_for(expected := "".join(texts) + "7\n")], actions)
    assert (guest.home / "note.txt").read_text() == expected
    [found] = walks_in(result.batch)
    assert (found["judged_outcome"], found["environment_verified"], found["application"]) == (
        "success",
        True,
        "mousepad",
    )
    assert (guest.asked[:3], guest.asked[-2:]) == (["touch", "mousepad", 60], [20, "cat"])
    assert len(Image.open(next(result.batch.glob("*/step_000/before.png"))).getcolors(9999)) > 9


def test_the_super_key_is_held(make, guest, tool):
    listening = ["sh", "-c", f"exec stdbuf -oL {tool('xev')} -geometry 640x480 -event keyboard > keys"]
    task = {
        "recording_id": "keys",
        "instruction": "Press.",
        "config": [{"type": "launch", "parameters": {"command": listening}}],
    }
    walk(make(), [task], ["pyautogui.hotkey('super', 'a'); pyautogui.hotkey('cmd', 'b')"])
    assert (guest.home / "keys").read_text().count("Super_L") == 4


def test_an_action_that_ends_with_fail_is_run_and_is_scored_as_giving_up(make, guest):
    actions = [f"pyautogui.write('no')\n{SAVE}\nFAIL", "WAIT"]
    [found] = walks_in(walk(make(), [task_for("", evaluator={"func": "infeasible"})], actions).batch)
    assert (found["judged_outcome"], found["stop_reason"], (guest.home / "note.txt").read_text()) == (
        "success",
        "fail",
        "no",
    )


@pytest.mark.parametrize(
    ("fails", "said", "runs"), [(1, "Xlib.error: no display", 0), ("lost", "it gave no answer", 1)]
)
def test_an_action_that_the_guest_failed_to_run_is_no_row_and_is_not_sent_twice(make, guest, fails, said, runs):
    guest.fails = fails
    result = walk(make(), [task_for("")], [SAVE])
    assert list(result.invalid.values()) == [f"step 0 failed: the guest did not run the action: {said}"]
    assert (result.steps, guest.asked.count("python")) == (0, runs)


def test_on_windows_pyautogui_types_and_what_it_would_skip_fails(make, guest):
    actions = ["pyautogui.write('Oak')", SAVE, "pyautogui.write('café')"]
    [why] = walk(make(os_type="Windows"), [task_for("")], actions).invalid.values()
    assert (guest.home / "note.txt").read_text() == "Oak"
    assert why.startswith("step 2 failed") and why.endswith("pyautogui has no key '\\xe9'")


@pytest.mark.parametrize("provider", ["vmware", "docker"])
def test_it_undoes_by_snapshots_that_it_waits_for_or_by_replay(make, guest, provider):
    result = walk(make(provider), [task_for("oak")], ["pyautogui.write('oak')", SAVE], branches=1)
    [found] = walks_in(result.batch)
    assert (found["judged_outcome"], result.branches, result.undos, result.undo_failures) == ("success", 2, 3, 0)
    assert (guest.boots, len(guest.snapshots)) == (2 + result.undos, 4 if provider == "vmware" else 1)


def test_the_manuals_example_runs(theirs, make, tmp_path, monkeypatch):
    ready = make("vmware")._env
    monkeypatch.setattr(theirs[0], "DesktopEnv", lambda **_: ready)  # which would download its image
    (tasks := tmp_path / "evaluation_examples/examples/os").mkdir(parents=True)
    (tasks / "note.json").write_text(json.dumps(task_for("")))
    monkeypatch.setattr(wm, "collect", partial(wm.collect, branches=0))
    with serving(lambda _: {"thought": "It is empty.", "action": "terminate", "status": "success"}) as server:
        exec("".join(blocks("docs/environments.md", "py")).replace("http://localhost:8000/v1", server.url), {})
    assert [each["judged_outcome"] for each in walks_in(tmp_path / "batch-003")] == ["success"]


def test_an_undo_waits_for_a_blinking_caret_to_be_as_it_was(make, guest):
    guest.caret = itertools.cycle([0, 100, 200])
    result = walk(make(require_a11y_tree=False), [task_for("")], ["DONE"], branches=1)
    assert (result.invalid, result.branches, result.undo_failures) == ({}, 1, 0)


def test_a_machine_that_cannot_be_had_stops_the_run(make, guest):
    with pytest.raises(wm.Error, match=r"vmrun revertToSnapshot failed: Error: A snapshot.*no task is used up"):
        walk(make("vmware", snapshot_name="absent"), [task_for("")], [SAVE])
    guest.close()
    env = make("docker")
    guest.boot = lambda: 1 / 0
    with pytest.raises(wm.Error, match="provider could not start its machine: ZeroDivisionError"):
        walk(env, [task_for("")], [SAVE])
    assert walks_in(Path("batch")) == []


def test_osworlds_tasks_load_whatever_other_keys_they_have(tmp_path):
    (tmp_path / "libreoffice_impress").mkdir()
    other = {"hint": "Use the menu.", "solutions": "x", "trajectory": "trajectories/", "proxy": False}
    (tmp_path / "libreoffice_impress/a.json").write_text(json.dumps(task_for("", source="a page", **other)))
    [task] = read_runnable_tasks(tmp_path, for_osworld=True)
    assert (task.fields.hint_text, task.extra.items() >= other.items()) == (None, True)


@pytest.mark.slow
def test_it_speaks_to_a_real_qemu_monitor(tmp_path, tool):
    subprocess.run([tool("qemu-img"), "create", "-q", "-f", "qcow2", tmp_path / "disk", "1M"], check=True)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        monitor = ["-chardev", f"socket,id=m,fd={listener.fileno()},server=on,wait=off", "-mon", "m"]
        machine = [tool("qemu-system-x86_64"), "-S", "-nodefaults", "-display", "none"]
        drive = ["-drive", f"file={tmp_path}/disk,if=none"]
        with subprocess.Popen([*machine, *drive, *monitor], pass_fds=[listener.fileno()]) as qemu:
            try:
                env = wm.OSWorld(SimpleNamespace(), monitor=f"127.0.0.1:{listener.getsockname()[1]}")
                env.restore(saved := env.checkpoint())
                with pytest.raises(Halt, match="could not loadvm absent"):
                    env.restore(saved._replace(snapshot="absent"))
            finally:
                qemu.kill()
