"""An environment in memory, for faults that a real desktop cannot be made to have on demand."""

import json

import numpy as np

from agentnet_wm.collect.environments.protocol import Checked
from tests.synthetic import node, tree

TASK = {
    "recording_id": "lamps",
    "instruction": "Light the first two lamps.",
    "conditions": {"the first is lit": "lit 0", "the second is lit": "lit 1"},
    "solution": ["pyautogui.click(5, 5)", "pyautogui.click(15, 5)"],
}


class Lamps:
    """Ten buttons in a row, each 10 pixels wide. `wrong_restores` are the numbers of the restores that go wrong."""

    def __init__(self, wrong_restores=(), lit=()):
        self._wrong, self._first, self._restores = wrong_restores, frozenset(lit), 0

    def start(self, task):
        self._task, self._lit = task, self._first
        return {"lit": sorted(self._lit)}

    def screen(self):
        pixels = np.zeros((50, 100, 3), np.uint8)
        for number in self._lit:
            pixels[:10, number * 10 : number * 10 + 10] = 200
        return pixels

    def tree(self):
        buttons = "".join(node("push-button", f"lamp {number}", (number * 10, 0, 10, 10)) for number in range(10))
        return tree(node("frame", box=(0, 0, 100, 50), inside=buttons)).replace(
            "st:showing", 'st:enabled="true" st:showing'
        )

    def act(self, action):
        if action.kind == "click" and action.point.y < 10:
            self._lit ^= {int(action.point.x) // 10}

    def checkpoint(self):
        return self._lit

    def restore(self, saved):
        self._restores += 1
        self._lit = saved ^ {9} if self._restores in self._wrong else saved

    def check(self, at_the_start):
        met = {name: int(command.split()[1]) in self._lit for name, command in self._task.conditions.items()}
        self._lit = frozenset(range(10))  # the trace that a check may leave
        return Checked(met) if met else None

    def close(self):
        pass


def solving(state):
    return [*TASK["solution"], "DONE"][len(state.history)], f"Step {len(state.history)}."


def walks_in(batch):
    """Each walk.json, with its `rows`."""
    found = []
    for folder in sorted(path for path in batch.iterdir() if path.is_dir()):
        lines = rows.read_text().splitlines() if (rows := folder / "transitions.jsonl").exists() else []
        found.append(json.loads((folder / "walk.json").read_text()) | {"rows": list(map(json.loads, lines))})
    return found
