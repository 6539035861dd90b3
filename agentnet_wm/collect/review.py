"""Running a task before it is used, to see that it can be solved and that its environment has not done the work."""

import re
import shlex
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import PurePosixPath
from typing import Protocol

from agentnet_wm.collect.environments.events import action_for, ending_of
from agentnet_wm.collect.environments.packages import how_to_install
from agentnet_wm.collect.environments.protocol import Environment, Installed
from agentnet_wm.collect.environments.vm import VirtualMachine
from agentnet_wm.collect.proposers import Agent
from agentnet_wm.collect.tasks import RunnableTask
from agentnet_wm.collect.walker import observed
from agentnet_wm.core.errors import Error
from agentnet_wm.core.text import many
from agentnet_wm.screens.image_files import ScreenEncoder
from agentnet_wm.states.seen import TerminalView
from agentnet_wm.states.state import State

_FAR_SHORTER = 3
_SHORTEST_QUOTE = 12
_TELLING_NAME = re.compile(r"answer|solution|expected|cheat", re.IGNORECASE)
_OF_PROGRAMS = re.compile(r"/\.(cache|config|local)/|/\.~lock")


class Rejected(Exception):
    def __init__(self, verdict: str, detail: str) -> None:
        self.verdict, self.detail = verdict, detail


class Reviewable(Environment, Installed, Protocol):
    def files(self) -> dict[str, str]: ...


class Review:
    """It has an environment of its own, and takes nothing that the task says of itself on trust."""

    def __init__(self, env: Reviewable, task: RunnableTask, agent: Agent | None) -> None:
        self._env, self._task, self._agent = env, task, agent
        self._goals = [name for name in task.conditions if name not in task.guards]
        self._solution = [action for action in task.solution if action.strip() not in ("DONE", "WAIT")]

    def run(self) -> None:
        """Raises `Rejected`."""
        if not self._goals:
            raise Rejected("no conditions", "It has no condition that says when it is done.")
        if not self._solution:
            raise Rejected("no solution", "It has no solution to show that it can be done.")
        if (needs := self._task.needs) and (absent := self._env.lacking(list(needs))):
            advice = how_to_install(absent, needs, isinstance(self._env, VirtualMachine))
            raise Rejected("not installed", f"It cannot run without {advice}")
        try:
            self._env.start(self._task)
            screen = self._env.screen()
            self._size = None if isinstance(screen, TerminalView) else (screen.shape[1], screen.shape[0])
            self._start, before, unmet = self._env.checkpoint(), self._env.files(), self._unmet()
        except Error as fault:
            raise Rejected("set-up fails", f"The set-up failed: {fault}.") from None
        if not unmet:
            raise Rejected("solved at set-up", "Every condition is met before the first action.")
        if met := [name for name in self._goals if name not in unmet]:
            raise Rejected("goal already met", f"The set-up already meets {_listed(met)}, and that is no guard.")
        try:
            self._take(self._solution)
            after, unmet = self._env.files(), self._unmet()
        except Error as fault:
            raise Rejected("solution fails", f"The solution could not be run: {fault}.") from None
        if unmet:
            raise Rejected("solution fails", f"The solution leaves {_listed(unmet)} unmet.")
        _check_files(self._task, self._goals, before, after)
        self._look_for_a_shortcut()

    def _look_for_a_shortcut(self) -> None:
        """The start of the solution, its end, and whatever the policy finds without the hint."""
        whole = self._length(self._solution)
        count = (
            next(n for n in range(len(self._solution) + 1) if self._length(self._solution[:n]) * _FAR_SHORTER > whole)
            - 1
        )
        for some in (self._solution[:count], self._solution[-max(count, 1) :], self._found_by_the_policy(whole)):
            if some and self._length(some) * _FAR_SHORTER <= whole and self._solves(some):
                steps = f"{many(self._length(some), 'step')}, where the solution takes {whole}"
                raise Rejected("shortcut", f"It can be done in {steps}: {'; '.join(some)}")

    def _found_by_the_policy(self, whole: int) -> list[str]:
        taken: list[str] = []
        with suppress(Exception):  # a policy that fails has found none
            self._env.restore(self._start)
            while self._agent and (self._length(taken) + 1) * _FAR_SHORTER <= whole:
                seen = observed(self._env, ScreenEncoder())
                text = self._agent.choose(State(str(self._task.fields.instruction), None, seen, tuple(taken))).action
                if ending_of(action := action_for(text, self._size)):
                    break
                self._env.act(action)
                taken.append(text)
        return taken

    def _solves(self, actions: Sequence[str]) -> bool:
        with suppress(Error):
            self._take(actions)
            return not self._unmet()
        return False

    def _take(self, actions: Sequence[str]) -> None:
        self._env.restore(self._start)
        for action in actions:
            self._env.act(action_for(action, self._size))

    def _unmet(self) -> list[str]:
        checked = self._env.check(at_the_start=False)
        return [name for name, is_met in (checked.met if checked else {}).items() if not is_met]

    def _length(self, actions: Sequence[str]) -> int:
        """Joining commands into one line makes nothing shorter."""
        if self._size:
            return sum(len(action_for(action, self._size).gestures) for action in actions)
        return sum(map(_commands_in, actions))


def _commands_in(line: str) -> int:
    words = shlex.shlex(line.strip().replace("\n", " ; "), posix=True, punctuation_chars=True)
    with suppress(ValueError):
        return 1 + sum(word in ("&&", ";", "||") for word in words)
    return 1


def _check_files(task: RunnableTask, goals: Sequence[str], before: Mapping[str, str], after: Mapping[str, str]) -> None:
    """A file that is named or opened is the task's material. Any other should not give the result away."""
    instruction = " ".join([str(task.fields.instruction), *task.launch]).lower()
    own = {path: text.strip() for path, text in after.items() if not _OF_PROGRAMS.search(path)}
    made = {
        text for path, text in own.items() if text != before.get(path, "").strip() and text.lower() not in instruction
    }
    commands = [task.conditions[name] for name in goals]
    for path, text in before.items():
        name = PurePosixPath(path)
        if after.get(path) != text or _OF_PROGRAMS.search(path):
            continue
        if any(len(command) >= _SHORTEST_QUOTE and command in text for command in commands):
            raise Rejected("checker in the environment", f"{path} holds the command of a condition.")
        if _mentions(instruction, name.stem.lower()):
            continue
        is_telling = _TELLING_NAME.search(path)
        has_solution = all(action in text for action in task.solution) and len(text) >= _SHORTEST_QUOTE
        if has_solution or any(result == text.strip() or (is_telling and result in text) for result in made):
            raise Rejected("answer in the environment", f"{path} holds the solution, or what it makes.")
        if any(_mentions(command, name.name) for command in commands) and not _mentions(
            " ".join(task.solution), name.name
        ):
            raise Rejected(
                "checker in the environment", f"A condition relies on {path}, which the agent can read and change."
            )


def _mentions(text: str, name: str) -> bool:
    return bool(re.search(rf"(?<![\w.-]){re.escape(name)}(?![\w-])", text))


def _listed(names: Sequence[str]) -> str:
    return " and ".join(map(repr, names))
