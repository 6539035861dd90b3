"""Where a step's main action and its alternatives come from."""

import random
import shlex
from contextlib import suppress
from dataclasses import replace
from typing import Protocol

from agentnet_wm.collect.halts import halt_if_a_server_failed, halt_if_the_machine_failed
from agentnet_wm.states.seen import Seen
from agentnet_wm.states.state import Policy, Proposal, State, proposal_in

UNIFORM, SAMPLED, DIVERSE = "uniform-element", "policy-sampled", "policy-diverse"


class Agent(Protocol):
    """A policy, and the two proposers that ask it. They may give fewer than `count`."""

    def choose(self, state: State) -> Proposal: ...

    def sample(self, state: State, count: int) -> list[Proposal]: ...

    def others(self, state: State, count: int) -> list[Proposal]:
        """Each unlike those in `state.avoid`."""


class CalledPolicy:
    """The user's function. An exception costs an alternative or the walk, and an outage stops the run."""

    def __init__(self, policy: Policy) -> None:
        self._policy = policy

    def choose(self, state: State) -> Proposal:
        try:
            return proposal_in(self._policy(state))
        except Exception as error:
            halt_if_a_server_failed(error)
            halt_if_the_machine_failed(error)
            raise

    def sample(self, state: State, count: int) -> list[Proposal]:
        found = []
        for _ in range(count):
            with suppress(Exception):
                found.append(self.choose(state))
        return found

    def others(self, state: State, count: int) -> list[Proposal]:
        found: list[Proposal] = []
        for _ in range(count):
            found += self.sample(replace(state, avoid=(*state.avoid, *(each.action for each in found))), 1)
        return found


def uniform(seen: Seen, count: int, chance: random.Random) -> list[Proposal]:
    if seen.terminal:
        named = (f"{'cd' if name.endswith('/') else 'head'} -- {shlex.quote(name)}" for name in seen.terminal.entries)
        commands = ["ls -a", "cd ..", *named]
        return list(map(Proposal, chance.sample(commands, min(count, len(commands)))))
    drawn = chance.sample(seen.elements, min(count, len(seen.elements))) if count else []
    return [Proposal("pyautogui.click({}, {})".format(*control.centre)) for control in drawn]
