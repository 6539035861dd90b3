"""A copy of a desktop that is rewound gives what a new copy gives."""

import platform

import pytest

from agentnet_wm.actions.parser import parse_action
from agentnet_wm.collect.environments import desktop as desktops
from tests.collect.test_applications import NOTE, TASKS, started

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="other machines replay")


@pytest.fixture
def copies(monkeypatch):
    """It grows by one for each desktop that is started."""
    begun, begin = [], desktops._Running.begin
    monkeypatch.setattr(desktops._Running, "begin", lambda self: begun.append(self) or begin(self))
    return begun


def outcomes(task, first, branches, size=(800, 600)):
    with started(task, size) as desktop:
        desktop.act(parse_action(first))
        desktop.tree()
        saved, screen, found = desktop.checkpoint(), desktop.screen(), []
        for action in branches:
            desktop.fork(saved)
            assert (desktop.screen() == screen).all()
            desktop.act(parse_action(action))
            found.append((desktop.tree(), desktop.screen().tobytes(), desktop._now.files()))
            desktop.restore(saved)
    return found


def test_what_no_screen_shows_is_put_back_too(desktop, copies, monkeypatch):
    """A cut fills the clipboard and the history, which a paste or an undo would show. A save changes a file."""
    branches = [
        "click(20, 31)", "hotkey('ctrl', 'x')", "hotkey('ctrl', 'v')", "hotkey('ctrl', 'z')",
        "write('new'); hotkey('ctrl', 's')", "hotkey('ctrl', 'i')", "press('capslock')", "write('a')",
    ]  # fmt: skip
    rewound = outcomes(NOTE, "hotkey('ctrl', 'a')", branches)
    assert len(copies) <= 3 and [files["/home/user/a.txt"] for *_, files in rewound[4:6]] == ["new", "some words\n"]
    monkeypatch.setattr(desktops._Running, "rewind", lambda self: False)
    assert outcomes(NOTE, "hotkey('ctrl', 'a')", branches) == rewound


def test_a_copy_whose_program_has_ended_is_made_anew(desktop, copies):
    closed, typed = outcomes(NOTE, "press('end')", ["hotkey('ctrl', 'q')", "write('!')"])
    assert ("some words" in closed[0], "some words!" in typed[0], len(copies)) == (False, True, 3)


def test_a_copy_that_is_too_large_to_save_is_made_anew(desktop, copies, monkeypatch):
    monkeypatch.setattr(desktops, "_SAVED_SHARE", 0.001)
    first, second = outcomes(NOTE, "press('end')", ["write('!')", "write('?')"])
    assert ("some words!" in first[0], "some words?" in second[0], len(copies)) == (True, True, 3)


@pytest.mark.parametrize("name", ["order-seeds", "export-as-jpeg", "sum-the-harvest"])
def test_large_applications_are_rewound(applications, copies, name):
    found = outcomes(TASKS[name], "WAIT", ["rightClick(500, 300)", "rightClick(700, 400)"] * 3, (1280, 720))
    assert len({screen for _, screen, _ in found}) == 2 and len(copies) <= 4
