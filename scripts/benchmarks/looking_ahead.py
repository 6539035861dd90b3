"""What looking ahead gains for a noisy policy on real desktop tasks, at an equal number of real actions."""

import json
import random
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import agentnet_wm as wm
from agentnet_wm.actions.parser import parse_action
from agentnet_wm.collect.environments.desktop import Desktop
from agentnet_wm.collect.tasks import read_runnable_tasks
from agentnet_wm.core.counts import rate

_TASKS = Path(__file__).parents[2] / "examples/tasks.jsonl"
_SIZE, _NOISE, _ATTEMPTS = (1280, 720), 0.3, 4

_Task = dict[str, Any]


def _noisy(task: _Task, seed: str, noise: float) -> Callable[[wm.State], str]:
    chance = random.Random(f"{seed} {task['recording_id']}")

    def policy(state: wm.State) -> str:
        """It takes the solution's next action, or else clicks an element at random, and never notices."""
        if chance.random() < noise and state.observation.elements:
            return "pyautogui.click({}, {})".format(*chance.choice(state.observation.elements).centre)
        return str(task["solution"][len(state.history)])

    return policy


class _TrueOutcomes:
    """A world model that is a second desktop. It also has the trees along the solution, which stand in for a judge."""

    def __init__(self, task: _Task) -> None:
        [runnable] = read_runnable_tasks([task])
        self._desktop, self._saved = Desktop(_SIZE), dict[tuple[str, ...], object]()
        self._desktop.start(runnable)
        self._saved[()] = self._desktop.checkpoint()
        self._route = [self._after(tuple(task["solution"][:step]), code) for step, code in enumerate(task["solution"])]

    def __call__(self, state: wm.State, action: str) -> dict[str, str]:
        return {"tree": self._after(state.history, action)}

    def score(self, state: wm.State) -> float:
        edits = wm.tree_diff(state.observation.accessibility_tree, self._route[len(state.history) - 1]).edits
        return -1e9 if edits is None else -sum(edits.values())

    def close(self) -> None:
        self._desktop.close()

    def _after(self, path: tuple[str, ...], action: str) -> str:
        if path not in self._saved:
            self._after(path[:-1], path[-1])
        self._desktop.fork(self._saved[path])
        self._desktop.act(parse_action(action, _SIZE))
        self._saved[*path, action] = self._desktop.checkpoint()
        return self._desktop.tree()


def _walk(task: _Task, batch: Path, policy: Callable[[wm.State], object], branches: int = 0) -> None:
    options: dict[str, Any] = {"steps": len(task["solution"]), "branches": branches, "screen_size": _SIZE}
    wm.collect([task], batch, policy=policy, attempts=1, progress=False, **options)


def measure(work: Path) -> Iterator[tuple[str, ...]]:
    tasks = list(map(json.loads, _TASKS.read_text().splitlines()))
    for task in tasks:
        _walk(task, work / "practice", _noisy(task, "practice", _NOISE), branches=2)
    wm.append(work / "practice", work / "practised", progress=False)
    lookup = wm.Lookup(wm.open_dataset(work / "practised"), progress=False)
    for task in tasks:
        with closing(_TrueOutcomes(task)) as truth:
            for attempt in map(str, range(_ATTEMPTS)):
                for way, model in enumerate((None, lookup, truth)):
                    policy = _noisy(task, attempt, _NOISE)
                    _walk(
                        task,
                        work / f"way-{way}" / attempt,
                        wm.LookAhead(policy, model, truth.score) if model else policy,
                    )
    yield "Looking ahead with", "Walks", "Solved"
    for way, title in enumerate(("Nothing", "`Lookup`", "The true outcomes")):
        walks = [json.loads(path.read_text()) for path in work.glob(f"way-{way}/*/*/walk.json")]
        solved = rate(sum(walk.get("judged_outcome") == "success" for walk in walks), len(walks))
        low, high = solved.interval or (0, 1)
        yield title, str(len(walks)), f"{solved.value:.0%} ({low:.0%} to {high:.0%})"
