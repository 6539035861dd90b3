"""Every figure of an audit, as plain data."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa

from agentnet_wm.audit.budgets import EqualBudgets, equal_budgets
from agentnet_wm.audit.candidates import CandidateCounts, candidate_counts
from agentnet_wm.audit.content import (
    Breadth,
    Depth,
    Leakage,
    PreSimplified,
    breadth,
    depth,
    leakage,
    pre_simplified,
    routes,
)
from agentnet_wm.audit.outcomes import (
    Environments,
    Failures,
    Passes,
    Rollbacks,
    Yield,
    branch_yield,
    environment,
    failures,
    first_attempts,
    passes,
    rollbacks,
    success_rate,
)
from agentnet_wm.core.account import Account, Denominators, JudgeError, Notice, denominators
from agentnet_wm.core.counts import Rate, grouped, rate
from agentnet_wm.core.labels import Verdict
from agentnet_wm.core.splits import split_of
from agentnet_wm.dataset.source import Source
from agentnet_wm.tasks.coverage import Coverage, NextLine, coverage, next_lines
from agentnet_wm.tasks.task import Task, histories


@dataclass(frozen=True)
class Figures:
    rounds: dict[str, Denominators]
    success: Rate
    invalid_reasons: dict[str, int]
    empty_walks: list[str]
    stored_elsewhere: int
    """Walks with transitions that leakage, screens and change cannot take in."""
    pass_at_k: list[Passes]
    first_attempt: Rate
    rollbacks: Rollbacks
    equal_budgets: EqualBudgets
    failures: Failures
    branch_yield: list[Yield]
    environment: Environments
    judges: list[JudgeError]
    unused_human_verdicts: list[str]
    """The ids that the ledger lacks, or that no judge gave a verdict."""
    disputed: dict[str, dict[str, Verdict]]
    notices: list[Notice]
    walks_without_notices: Denominators
    success_without_notices: Rate
    kept_splits: int
    """How many recordings have a split of their own, and not the rule's."""
    leakage: list[Leakage]
    breadth: Breadth
    depth: list[Depth]
    solved_at_setup: Rate
    """Of the walks that say."""
    pre_simplified: list[PreSimplified]
    candidates: CandidateCounts | None
    """None if no batch recorded any."""
    coverage: Coverage
    collect_next: list[NextLine]


def figures(
    source: Source,
    index: pa.Table,
    account: Account,
    listed: Sequence[Task] = (),
    cells: Sequence[str] | None = None,
    min_walks: int = 1,
) -> Figures:
    """`index` and `account` are the source's own, perhaps examined and with more human verdicts."""
    walks = source.walks
    tasks, taken = histories(walks, listed), routes(index)
    covered, simplified = coverage(tasks, cells, min_walks), pre_simplified(tasks, taken)
    published = denominators(account.published)
    judged = {walk.trajectory_id for walk in account.published if walk.outcome != "unjudged"}
    solved = [walk.fields.solved_at_setup for walk in walks if walk.fields.solved_at_setup is not None]
    by_round = sorted(grouped(walks, lambda walk: walk.round).items())
    return Figures(
        rounds={f"round{number}": denominators([walk.summary for walk in own]) for number, own in by_round},
        success=success_rate(walks),
        invalid_reasons=dict(Counter(walk.invalid_reason for walk in walks if walk.invalid_reason).most_common()),
        empty_walks=[walk.id for walk in walks if walk.empty],
        stored_elsewhere=account.stored_elsewhere,
        pass_at_k=passes(walks),
        first_attempt=first_attempts(walks),
        rollbacks=rollbacks(walks),
        equal_budgets=equal_budgets(walks),
        failures=failures(walks),
        branch_yield=branch_yield(walks),
        environment=environment(walks),
        judges=account.judges,
        unused_human_verdicts=sorted(account.reviews.keys() - judged),
        disputed=account.disputed,
        notices=list(account.notices),
        walks_without_notices=published,
        success_without_notices=rate(published.success, published.valid),
        kept_splits=len({walk.recording for walk in walks if walk.summary.split != split_of(walk.recording)}),
        leakage=leakage(index),
        breadth=breadth(index, walks),
        depth=list(depth(walks, taken)),
        solved_at_setup=rate(sum(solved), len(solved)),
        pre_simplified=simplified,
        candidates=candidate_counts(account.candidates),
        coverage=covered,
        collect_next=next_lines(tasks, covered, {each.trajectory_id: each.reason for each in simplified}),
    )
