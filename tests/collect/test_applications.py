"""The eight applications on real desktops, and a user's ninth."""

import json
from contextlib import closing

import pytest

import agentnet_wm as wm
from agentnet_wm.actions.parser import parse_action
from agentnet_wm.collect.applications.records import built_in
from agentnet_wm.collect.environments.desktop import Desktop
from agentnet_wm.collect.tasks import read_runnable_tasks
from agentnet_wm.collect.walker import observed
from agentnet_wm.screens.image_files import ScreenEncoder
from tests.collect.lamps import walks_in
from tests.processes import command
from tests.synthetic import ROOT

TASKS = {task.fields.split_key: task for task in read_runnable_tasks(ROOT / "examples/eight-applications.jsonl")}
EIGHT = ["vs_code", "gimp", "libreoffice_impress", "libreoffice_writer", "libreoffice_calc", "chrome", "vlc", "os"]
NOTE = {
    "recording_id": "note",
    "instruction": "Write some words.",
    "files": {"a.txt": "some words\n"},
    "launch": "mousepad ~/a.txt",
    "conditions": {"it is done": "false"},
}


def started(task, size=(800, 600)):
    (desktop := Desktop(size)).start(task if not isinstance(task, dict) else read_runnable_tasks([task])[0])
    return closing(desktop)


def test_each_application_has_three_examples_that_launch_it():
    launched = [name for task in TASKS.values() for name in task.applications if name == task.fields.application]
    assert len(launched) == len(TASKS) and all(launched.count(name) >= 3 for name in EIGHT)
    assert {name for name, record in built_in().items() if record.launch} == {*EIGHT, "mousepad"}


@pytest.mark.parametrize("name", TASKS)
def test_an_example_has_a_tree_and_its_solution_solves_it(applications, name):
    """The first of each application is solved on a copy, which has to show the same screen."""
    task = TASKS[name]
    with started(task, (1280, 720)) as desktop:
        tree, screen = desktop.tree(), desktop.screen()
        assert tree.count("st:showing") > 30 and "\ufffc" not in tree and "emory usage" not in tree
        assert [goal for goal, is_met in desktop.check(True).met.items() if is_met] == task.guards
        if list(TASKS).index(name) < len(EIGHT):
            saved = desktop.checkpoint()
            assert any(desktop.restore(saved) or (desktop.screen() == screen).all() for _ in range(3))
        for action in task.solution:
            desktop.act(parse_action(action))
        assert desktop.check(False).met == dict.fromkeys(task.conditions, True)


def test_chromium_takes_a_click_on_a_dialog_that_has_only_just_opened(applications):
    page = {"site_files": {"index.html": "<body onkeydown=\"document.title = confirm('Go on?')\">"}}
    with started(NOTE | page | {"launch": "chromium http://localhost:8000/"}) as desktop:
        desktop.act(parse_action("press('a')"))
        [button] = (each for each in observed(desktop, ScreenEncoder()).elements if each.name == "OK")
        desktop.act(parse_action("click({}, {})".format(*button.centre)))
        desktop.restore(desktop.checkpoint())
        assert "true - Chromium" in desktop.tree()


def test_closing_the_last_window_removes_its_elements(desktop):
    with started(NOTE) as desktop:
        before = desktop.tree()
        desktop.act(parse_action("hotkey('ctrl', 'q')"))
        assert {edit.operation for edit in wm.tree_diff(before, desktop.tree()).edits} == {"removed"}


def test_a_screen_that_blinks_is_the_same_on_every_copy(desktop):
    blinking = "sed -i s/blink=false/blink=true/ /tmp/config/gtk-3.0/settings.ini"
    faster = "printf 'gtk-cursor-blink-time=500\\ngtk-cursor-blink-timeout=999\\n' >> /tmp/config/gtk-3.0/settings.ini"
    with started(NOTE | {"setup": [blinking, faster]}) as desktop:
        screen, saved = desktop.screen(), desktop.checkpoint()
        assert len(saved[-1].checksums) == 2
        desktop.restore(saved)
        assert sum((desktop.screen() == screen).all() for _ in range(200)) > 190


def test_a_ninth_application_needs_only_a_record_and_is_walked_with_no_tree(desktop, tmp_path):
    (tmp_path / "applications").mkdir()
    (tmp_path / "applications/pad.toml").write_text("""
launch = "pad"
packages = ["mousepad"]
first_run = "echo made > /tmp/cache/once"
shortcuts = ["ctrl+f"]
commands.pad = 'cat /tmp/config/pad/rc /tmp/cache/once > ~/seen; NO_AT_BRIDGE=1 exec mousepad "$@"'
profile."pad/rc" = "set "
""")
    task = NOTE | {"launch": "pad ~/a.txt", "conditions": {"a": "grep -qx 'set made' ~/seen", "b": "false"}}
    (tmp_path / "tasks.jsonl").write_text(json.dumps(task))
    result = wm.collect(tmp_path / "tasks.jsonl", tmp_path / "batch", steps=2, branches=2, screen_size=(640, 480))
    assert (result.steps, result.branches, walks_in(result.batch)[0]["verifier_residuals"]) == (2, 4, ["b"])
    assert {path.read_text().count("name=") for path in result.batch.glob("*/*/*.xml")} == {0}


def test_what_is_missing_is_named_first_and_the_other_tasks_run(desktop, tmp_path):
    (tmp_path / "applications").mkdir()
    (tmp_path / "applications/draw.toml").write_text(
        'launch = "draw"\npackages = ["no-such-draw"]\nunpackaged."/usr/local/no-such-brushes" = "get-brushes"'
    )
    drawing = NOTE | {"recording_id": "drawing", "launch": "draw a.txt"}
    for name, tasks in {"both": [drawing, NOTE], "one": [drawing]}.items():
        (tmp_path / f"{name}.jsonl").write_text("\n".join(map(json.dumps, tasks)))
    said = command("collect", tmp_path / "both.jsonl", tmp_path / "batch", "--steps=1", "--branches=0").stderr
    refused = command("collect", tmp_path / "one.jsonl", tmp_path / "batch", status=1).stderr
    assert all("sudo apt-get install no-such-draw && get-brushes" in each for each in (said, refused))
    assert [walk["recording_id"] for walk in walks_in(tmp_path / "batch")] == ["note"]


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        ("launch = draw", "this is not TOML"),
        ('lunch = "draw"', "lunch is 'draw': Extra inputs"),
        ('profile."../../home/user/a" = ""', "profile"),
        ('noise = ["("]', "noise.0"),
    ],
)
def test_a_faulty_record_is_named(tmp_path, text, fault):
    (tmp_path / "applications").mkdir()
    (tmp_path / "applications/draw.toml").write_text(text)
    (tmp_path / "task.json").write_text(json.dumps(NOTE))
    with pytest.raises(wm.BatchError, match=f"applications/draw.toml: {fault}"):
        read_runnable_tasks(tmp_path)


def test_a_file_that_cannot_be_made_says_why(applications):
    with pytest.raises(wm.BatchError, match=r"a\.psd cannot be made from a text\. These can: \.docx"):
        read_runnable_tasks([NOTE | {"files": {"a.psd": {"from": ""}}}])
    with pytest.raises(wm.Error, match=r"a\.mp4 could not be made from its text: .*No such filter"):
        started(NOTE | {"files": {"a.mp4": {"from": "film=3"}}})
