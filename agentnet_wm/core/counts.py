"""The numbers that the card, `info` and an append's report share. Main and branch rows are never summed."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from agentnet_wm.core.labels import OUTCOMES, SPLITS, Outcome, Split

NOT_RECORDED = ""  # the key for a missing application or proposer; no real name is empty

# The ledger's columns that the log repeats, so that the status and the provenance follow from the log alone.
EVIDENCE = ("source", "policy_model", "walker_version", "judge_version", "environment_hash", "environment_verified")

UNKNOWN_DIGEST = "redacted"
"""In a redacted copy, that of a walk whose rows are elsewhere."""

NOT_RECORDED_TEXT = "not recorded"

_Z = 1.959964  # 95%

_Item = TypeVar("_Item")
_Key = TypeVar("_Key", bound=Hashable)


@dataclass(frozen=True)
class WalkSummary:
    """What the log keeps of a walk, so that counting and finding repeats need no parquet file."""

    trajectory_id: str
    content_digest: str
    split: Split
    application: str | None
    outcome: Outcome
    main_steps: int
    branches: dict[str, int]
    """By proposer."""
    unpaired_actions: int = 0
    """Actions that made no transition, for lack of a screen."""
    source: str | None = None
    policy_model: str | None = None
    walker_version: str | None = None
    judge_version: str | None = None
    environment_hash: str | None = None
    environment_verified: bool | None = None
    erased: bool = False
    """Whether a copy left out its transitions and texts. Its counts are those that it had."""
    route: str | None = field(default=None, compare=False)
    """A digest of its actions and screens, by which a copy of it is found. Formats 1 and 2 have none."""

    @property
    def rows(self) -> int:
        return self.main_steps + sum(self.branches.values())


@dataclass(frozen=True)
class Tally:
    attempted: int
    """Walks in the ledger."""
    stored: int
    """Those whose transitions the dataset holds. `main` and `branch` count their rows."""
    main: int
    branch: int


@dataclass(frozen=True)
class Counts:
    total: Tally
    by_split: dict[str, Tally]
    by_outcome: dict[str, Tally]
    by_application: dict[str, Tally]
    branches_by_proposer: dict[str, int]


def grouped(items: Iterable[_Item], key: Callable[[_Item], _Key]) -> dict[_Key, list[_Item]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


def tally(walks: Sequence[WalkSummary], stored_ids: Collection[str]) -> Tally:
    stored = [walk for walk in walks if walk.trajectory_id in stored_ids]
    main, branch = sum(walk.main_steps for walk in stored), sum(sum(walk.branches.values()) for walk in stored)
    return Tally(len(walks), len(stored), main, branch)


def count(walks: Sequence[WalkSummary], stored_ids: Collection[str]) -> Counts:
    def by(key: Callable[[WalkSummary], str], order: Iterable[str] = ()) -> dict[str, Tally]:
        groups = grouped(walks, key)
        return {name: tally(groups.get(name, ()), stored_ids) for name in order or sorted(groups)}

    proposers = sum((Counter(walk.branches) for walk in walks if walk.trajectory_id in stored_ids), Counter[str]())
    return Counts(
        total=tally(walks, stored_ids),
        by_split=by(lambda walk: walk.split, SPLITS),
        by_outcome=by(lambda walk: walk.outcome, OUTCOMES),
        by_application=by(lambda walk: walk.application or NOT_RECORDED),
        branches_by_proposer=dict(sorted(proposers.items())),
    )


@dataclass(frozen=True)
class Rate:
    count: int
    of: int
    value: float | None
    """None where `of` is 0."""
    interval: tuple[float, float] | None
    """Wilson's, at 95%."""

    def __str__(self) -> str:
        return NOT_RECORDED_TEXT if self.value is None else f"{self.count:,} of {self.of:,} ({self.value:.1%})"

    @property
    def with_interval(self) -> str:
        if self.interval is None:
            return NOT_RECORDED_TEXT
        return f"{self}, with a 95% interval of {self.interval[0]:.1%} to {self.interval[1]:.1%}"


def rate(count: int, of: int) -> Rate:
    if not of:
        return Rate(0, 0, None, None)
    centre = (count + _Z**2 / 2) / (of + _Z**2)
    reach = _Z * math.sqrt(count * (of - count) / of + _Z**2 / 4) / (of + _Z**2)
    return Rate(count, of, count / of, (max(0.0, centre - reach), min(1.0, centre + reach)))
