"""A policy that tries its actions on a world model before it takes one."""

from collections.abc import Callable
from dataclasses import replace

from agentnet_wm.collect.proposers import CalledPolicy
from agentnet_wm.core.errors import whole_number
from agentnet_wm.states.state import Policy, Proposal, State, WorldModel


class LookAhead:
    """A policy that asks another for several actions, and takes the one whose predicted outcome scores best.

    Args:
        policy: It is asked several times, with what it has proposed so far in `state.avoid`.
        model: A world model.
        score: A function from a predicted `State` to a number. Among equal scores, the first action wins.
        actions: How many to ask for.

    Example:
        wm.collect("tasks.jsonl", "batch-003", policy=wm.LookAhead(policy, model, score))
    """

    def __init__(self, policy: Policy, model: WorldModel, score: Callable[[State], float], *, actions: int = 4) -> None:
        self._policy, self._model, self._score = CalledPolicy(policy), model, score
        self._others = whole_number("actions", actions, least=1) - 1
        self._made_of = policy, model, score, actions

    def __call__(self, state: State) -> Proposal:
        first = self._policy.choose(state)
        others = self._policy.others(replace(state, avoid=(*state.avoid, first.action)), self._others)
        distinct = {first.action: first} | {each.action: each for each in others if each.action != first.action}
        if len(distinct) == 1:
            return first
        return distinct[max(distinct, key=lambda action: self._score(state.after(action, self._model(state, action))))]
