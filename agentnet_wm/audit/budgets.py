"""Rolling back against restarting, when both may spend the same number of main actions on a task.

Walks that were allowed a rollback, or made one, count under rollback. A task's walks are taken in attempt order, and
their main actions are added up until the first success. Abandoned steps count, and branches do not. The two sides may
have different tasks, and walker versions are not kept apart. A walk that gives no budget and needed no rollback counts
under restart.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import median_low
from typing import NamedTuple

from agentnet_wm.audit.outcomes import valid_tries
from agentnet_wm.core.counts import Rate, rate
from agentnet_wm.dataset.ledger import LedgerRow
from agentnet_wm.tasks.task import TaskKey, task_key

_ROUND_NUMBERS = [digit * 10**power for power in range(7) for digit in (1, 2, 5)]
_MOST_ROUND, _MOST_STATED = 4, 3


@dataclass(frozen=True)
class Solved:
    solved: Rate
    """Of the tasks whose result within the budget is known."""
    unknown: int
    """Tasks whose walks ended unsolved with some of the budget left."""


@dataclass(frozen=True)
class AtBudget:
    actions: int
    rollback: Solved
    restart: Solved


@dataclass(frozen=True)
class EqualBudgets:
    rollback_tasks: int
    """Those with a valid walk that was allowed to roll back."""
    restart_tasks: int
    """Those with a valid walk that was not."""
    tasks_in_both: int
    walks_without_budget: int
    """Valid walks that do not say what they were allowed, and are sorted by whether they did roll back."""
    at: list[AtBudget]


class _Effort(NamedTuple):
    """A task's walks, up to the first success."""

    actions: int
    solved: bool


def equal_budgets(walks: Sequence[LedgerRow]) -> EqualBudgets:
    valid = [walk for walk in walks if walk.valid]
    allowed = [walk for walk in valid if _may_roll_back(walk)]
    rollback, restart = _efforts(allowed), _efforts([walk for walk in valid if not _may_roll_back(walk)])
    budgets = _budgets([each.actions for each in (*rollback.values(), *restart.values())], allowed)
    return EqualBudgets(
        rollback_tasks=len(rollback),
        restart_tasks=len(restart),
        tasks_in_both=len(rollback.keys() & restart.keys()),
        walks_without_budget=sum(_stated(walk, "rollbacks") is None for walk in valid),
        at=[AtBudget(budget, _within(budget, rollback), _within(budget, restart)) for budget in budgets],
    )


def _stated(walk: LedgerRow, name: str) -> int | None:
    """`extra` is free-form, so another walker's `budget` may be anything."""
    value = budget.get(name) if isinstance(budget := walk.extra.get("budget"), dict) else None
    return value if type(value) is int and value >= 0 else None


def _may_roll_back(walk: LedgerRow) -> bool:
    return bool(_stated(walk, "rollbacks") or walk.fields.rollbacks)


def _efforts(walks: Sequence[LedgerRow]) -> dict[TaskKey, _Effort]:
    efforts = {}
    for tries in valid_tries(walks):
        actions = 0
        for walk in tries:
            actions += walk.steps if (spent := _stated(walk, "actions_spent")) is None else spent
            if walk.outcome == "success":
                break
        efforts[task_key(walk.fields)] = _Effort(actions, walk.outcome == "success")
    return efforts


def _budgets(spent: Sequence[int], allowed: Sequence[LedgerRow]) -> list[int]:
    """The budgets that were set, and round numbers in the range that tasks took."""
    if not spent:
        return []
    least, most = min(spent), max(spent)
    stated = Counter(filter(None, (_stated(walk, "actions") for walk in allowed)))
    ends = [budget for budget, _ in stated.most_common(_MOST_STATED)] or [most]
    within = [each for each in _ROUND_NUMBERS if least <= each <= most][-_MOST_ROUND:] or [median_low(spent), most]
    return sorted({*within, *ends} - {0})


def _within(budget: int, efforts: Mapping[TaskKey, _Effort]) -> Solved:
    solved = sum(each.solved and each.actions <= budget for each in efforts.values())
    unknown = sum(not each.solved and each.actions < budget for each in efforts.values())
    return Solved(rate(solved, len(efforts) - unknown), unknown)
