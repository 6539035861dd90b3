"""What the explorer tries, and where it goes on."""

import re
import time
from collections import Counter

import numpy as np
import pytest

import agentnet_wm as wm
from agentnet_wm.actions.parser import parse_action
from tests.collect.lamps import TASK, Lamps, walks_in
from tests.synthetic import node, tree


class Rooms(Lamps):
    """Each button leads to a room of its own, and the last one closes the application."""

    def start(self, task):
        self._task, self._lit = task, 0

    def screen(self):
        return np.full((50, 100, 3), self._lit, np.uint8)

    def tree(self):
        if self._lit == 9:
            return '<desktop-frame st:showing="true"/>'
        doors = "".join(node("push-button", f"door {number}", (number * 10, 0, 10, 10)) for number in range(10))
        inside = doors + node("label", self.label(), (0, 40, 100, 10))
        return tree(node("frame", box=(0, 0, 100, 50), inside=inside)).replace("st:show", 'st:enabled="true" st:show')

    def label(self):
        return f"room {self._lit}"

    def act(self, action):
        self._lit = int(action.point.x) // 10 if action.kind == "click" else self._lit

    def restore(self, saved):
        self._lit = saved

    def check(self, at_the_start):
        return None


def rooms_entered(walk):
    actions = (parse_action(row["action.executed"]) for row in walk["rows"] if row["transition_role"] == "main")
    return [int(action.point.x) // 10 for action in actions if action.kind == "click"]


def test_it_goes_where_no_walk_has_been_and_closes_only_in_a_branch(tmp_path):
    for attempts in (1, 2):  # the second run has only the batch to go by
        result = wm.collect([TASK], tmp_path, env=Rooms(), steps=3, branches=17, attempts=attempts)
    first, second = walks_in(tmp_path)
    assert len({*rooms_entered(first), *rooms_entered(second)} - {0, 9}) == 6
    assert (result.branches, first["branches_proposed"]) == (3 * 17, {"explorer": 3 * 17})
    assert any(row["action.executed"] == "pyautogui.click(95, 5)" for row in first["rows"])


def test_it_does_not_go_on_from_a_screen_that_tells_the_time(tmp_path):
    class WithClocks(Rooms):
        def label(self):
            return super().label() + time.strftime(" at %I:%M", time.gmtime()) * (self._lit > 2)

    wm.collect([TASK], tmp_path, env=WithClocks(), steps=4, branches=17)
    assert set(rooms_entered(*walks_in(tmp_path))) - {0} == {1, 2}


def test_it_does_not_go_on_from_a_screen_that_came_out_differently_on_a_copy(tmp_path):
    class Unsteady(Rooms):
        entered = 0

        def fork(self, saved):
            pass

        def act(self, action):
            super().act(action)
            self.entered += 1

        def screen(self):
            return super().screen() + np.uint8(self.entered * (self._lit in (1, 2)))

    result = wm.collect([TASK], tmp_path, env=Unsteady(), steps=6, branches=17)
    assert (set(rooms_entered(*walks_in(tmp_path))) & {1, 2}, result.steps) == (set(), 6)
    assert not any(result.dropped.values())


def test_a_screen_that_cannot_be_made_again_ends_the_walk_and_keeps_it(tmp_path):
    checked = []

    class Unrepeatable(Rooms):
        def fork(self, saved):
            self._lit += saved > 0

        def check(self, at_the_start):
            checked.append(self._lit)

    result = wm.collect([TASK], tmp_path, env=Unrepeatable(), steps=5, branches=17)
    [walk] = walks_in(tmp_path)
    assert (walk["stop_reason"], walk["invalid_reason"], result.steps) == ("screen cannot be made again", None, 1)
    assert checked == [0, *rooms_entered(walk)]


def test_with_no_tree_it_acts_on_what_is_drawn_in_every_way(tmp_path):
    class Drawn(Lamps):
        def screen(self):
            pixels = np.zeros((240, 320, 3), np.uint8)
            pixels[100:104, 200:260:3], pixels[170] = 255, 255
            return pixels

        def tree(self):
            return None

        def act(self, action):
            pass

    wm.collect([TASK], tmp_path, env=Drawn(), steps=8, branches=6)
    actions = [parse_action(row["action.executed"]) for row in walks_in(tmp_path)[0]["rows"]]
    kinds = Counter(action.kind for action in actions)
    assert kinds.keys() == {"click", "double_click", "right_click", "drag", "scroll", "type", "key"}
    assert max(kinds.values()) < 0.6 * len(actions)
    points = [action.point for action in actions if action.kind.endswith("click")]
    assert all(190 < x < 270 and 94 < y < 112 for x, y in points)


@pytest.mark.parametrize(
    ("role", "name", "typed"),
    [
        ("spin-button", "Width", r"\d+\t?"),
        ("entry", "Email address", r"\w+@example\.org"),
        ("entry", "Title", r"[A-Za-z \n]+"),
    ],
)
def test_what_it_types_fits_the_field(tmp_path, role, name, typed):
    class Form(Rooms):
        def tree(self):
            field = node(role, name, (0, 0, 50, 10)).replace("st:show", 'st:editable="true" st:focused="true" st:show')
            return tree(node("frame", box=(0, 0, 100, 50), inside=field)).replace(
                "st:show", 'st:enabled="true" st:show'
            )

    wm.collect([TASK], tmp_path, env=Form(), steps=2, branches=20)
    actions = [parse_action(row["action.executed"]) for row in walks_in(tmp_path)[0]["rows"]]
    texts = [action.gestures[0].text for action in actions if action.kind == "type"]
    assert texts and all(re.fullmatch(typed, text) for text in texts)
