import numpy as np
import pytest

import agentnet_wm as wm
from tests.collect.lamps import TASK, Lamps
from tests.synthetic import RECORDINGS, node, tree


class LitLamps(Lamps):
    """The tree tells which are lit, and the light is far from the pointer."""

    def screen(self):
        pixels = np.full((50, 100, 3), 30, np.uint8)
        for number in self._lit:
            pixels[30:40, number * 10 : number * 10 + 10] = 200
        return pixels

    def tree(self):
        states = ("showing enabled" + " checked" * (n in self._lit) for n in range(10))
        lamps = (node("toggle-button", f"lamp {n}", (n * 10, 0, 10, 10), own) for n, own in enumerate(states))
        return tree(node("frame", box=(0, 0, 100, 50), inside="".join(lamps)))


@pytest.fixture(scope="session")
def collected(tmp_path_factory):
    """A dataset of three steps in each split, with a branch for each lamp, and the states that the policy was given."""
    folder, given = tmp_path_factory.mktemp("lamps"), {}

    def policy(state):
        given.setdefault(len(state.history), state)
        return f"pyautogui.click({10 * len(state.history) + 5}, 5)"

    tasks = [TASK | {"recording_id": name} for name in RECORDINGS.values()]
    wm.collect(tasks, folder / "batch", env=LitLamps(), policy=policy, steps=3, branches=10, progress=False)
    wm.append(folder / "batch", folder / "dataset", workers=1, progress=False)
    return folder / "dataset", given


@pytest.fixture
def train(collected):
    return wm.open_dataset(collected[0]).filter(split="train")


@pytest.fixture
def test(collected):
    return wm.open_dataset(collected[0]).filter(split="test")
