"""Where a walk that failed goes back to. The states that it has been in form a tree.

If a retry gets less far than an earlier try, the search returns to the earlier path. After three retries from one
state, it goes one step further back.
"""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import pairwise

from agentnet_wm.collect.environments.protocol import Checked
from agentnet_wm.states.seen import Seen
from agentnet_wm.states.state import Proposal

_PATIENCE = 3  # retries from one state, before the search goes further back


@dataclass(eq=False)
class Visit:
    seen: Seen
    parent: "Visit | None" = None
    proposal: Proposal = Proposal("")  # noqa: RUF009 - it is immutable
    step: int = -1
    """The number of the step that led here."""
    saved: object = None
    checked: Checked | None = None
    children: "list[Visit]" = field(default_factory=list)

    @property
    def path(self) -> "list[Visit]":
        """From the start to here."""
        found = [self]
        while parent := found[-1].parent:
            found.append(parent)
        return found[::-1]

    @property
    def conditions(self) -> Mapping[str, bool]:
        return self.checked.met if self.checked else {}

    @property
    def met(self) -> set[str]:
        return {name for name, is_met in self.conditions.items() if is_met}

    @property
    def unmet(self) -> list[str]:
        return [name for name, is_met in self.conditions.items() if not is_met]


def first_break(end: Visit) -> Visit | None:
    """The first step that broke a condition, unless that was met again in the end."""
    return next((after for before, after in pairwise(end.path) if before.met - after.met - end.met), None)


def after_last_progress(end: Visit) -> Visit:
    """The step that follows the last one to meet a new condition."""
    path = end.path
    gains = [place for place, (before, after) in enumerate(pairwise(path), 1) if after.met - before.met]
    return path[min(max(gains, default=0) + 1, len(path) - 1)]


class Search:
    def __init__(self) -> None:
        self._retries = Counter[Visit]()
        self._left: list[Visit] = []
        """Where each earlier try stood when it was at its best."""

    def back_to(self, end: Visit, deviation: Visit) -> Visit:
        """The state before the `deviation`, unless a path that was left had come further than this try."""
        best = max(len(visit.met) for visit in end.path)
        further = [visit for visit in self._left if len(visit.met) > best]
        state = max(further, key=lambda visit: len(visit.met)) if further else deviation.parent or deviation
        self._left += filter(None, [(first_break(end) or after_last_progress(end)).parent])
        while self._retries[state] >= _PATIENCE and state.parent:
            self._retries[state] = 0
            state = state.parent
        self._retries[state] += 1
        return state


def feedback(end: Visit, state: Visit) -> str:
    """It has the conditions' names and the policy's own actions, and so gives no solution away."""
    tried = "; ".join(dict.fromkeys(child.proposal.action for child in state.children))
    unmet = f"with this unmet: {'; '.join(end.unmet)}" if end.unmet else "without the task being done"
    back = f"It was undone back to step {len(state.path) - 1}, from where you had tried: {tried}"
    return f"An earlier try ended {unmet}. {back}"
