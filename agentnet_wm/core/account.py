"""The notices, the denominators and the status, which the card and the audit share. All of it follows from the log."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

from agentnet_wm.core.counts import Rate, WalkSummary, grouped, rate
from agentnet_wm.core.labels import VERDICTS, Outcome, Verdict
from agentnet_wm.core.splits import normal_key

Status = Literal["PASS", "PASS_WITH_LIMITATIONS", "FAIL"]

ACCEPTED = "accepted"

UNKNOWN_ATTEMPTS = (
    "Attempts that left no row were not recorded, so the number attempted and the true rates are unknown. "
    "The counts are of the walks that are known."
)


@dataclass(frozen=True)
class Notice:
    revision: str
    time: str
    kind: str
    """`withdraw`, `correct`, or `replace` for the record of a missing walk that then arrived."""
    trajectory_id: str
    outcome: Outcome | None
    reason: str

    @property
    def effect(self) -> str:
        return f"now {self.outcome}" if self.outcome else "withdrawn" if self.kind == "withdraw" else "replaced"


def withdrawn(notices: Iterable[Notice]) -> set[str]:
    return {notice.trajectory_id for notice in notices if notice.kind == "withdraw"}


def replaced(notices: Iterable[Notice]) -> set[str]:
    return {notice.trajectory_id for notice in notices if notice.kind == "replace"}


def corrected(notices: Iterable[Notice]) -> dict[str, Outcome]:
    """The last correction of a walk stands."""
    return {notice.trajectory_id: notice.outcome for notice in notices if notice.outcome}


class Candidate(BaseModel):
    """One version of a task, and what a reviewer said of it before it was walked."""

    model_config = ConfigDict(frozen=True, extra="ignore", str_strip_whitespace=True, coerce_numbers_to_str=True)

    recording_id: Annotated[str, Field(min_length=1, max_length=1000)]
    pool: Annotated[str, Field(max_length=1000)] | None = None
    """It tells two tasks of one recording apart."""
    origin: Literal["pool", "model"]
    version: Annotated[int, Field(ge=1, lt=2**31, strict=True)] = 1
    """Each rebuild of the task adds one."""
    verdict: Annotated[str, Field(min_length=1, max_length=200)]
    """`ACCEPTED`, or a short reason. The audit counts by it, so the particulars go in `detail`."""
    detail: str | None = None

    @property
    def accepted(self) -> bool:
        return self.verdict.lower() == ACCEPTED

    @property
    def task(self) -> tuple[str, str | None]:
        return normal_key(self.recording_id), self.pool


BY_CONDITIONS = "conditions-1"

Reviews = Mapping[str, Mapping[str, Verdict | None]]
"""By reviewer, and then by walk. None takes a verdict back."""


@dataclass(frozen=True)
class Denominators:
    """attempted = valid + invalid, and valid = success + partial + failure."""

    attempted: int
    valid: int
    invalid: int
    """Those with no trustworthy verdict: crashed, unjudged or withdrawn."""
    empty: int
    """Valid walks with no action. They score 0, so `failure` counts them, whatever their verdict."""
    success: int
    partial: int
    failure: int


@dataclass(frozen=True)
class JudgeError:
    judge_version: str | None
    agreement: Rate
    confusion: dict[Verdict, dict[Verdict, int]]
    """By the judge's verdict, and then the person's."""


@dataclass(frozen=True)
class Account:
    published: Sequence[WalkSummary]
    stored: Collection[str]
    """The ids of those whose transitions are here."""
    notices: Sequence[Notice]
    reviews: Mapping[str, Mapping[str, Verdict]]
    """By walk, and then by reviewer."""
    declared: Sequence[str]
    """The owner's own limits."""
    attempts_known: bool = True
    """False if some of it comes from a dataset with no ledger, where a walk that left no row left no trace."""
    candidates: Sequence[Candidate] = ()
    allowed: Sequence[tuple[str, str]] = ()
    """What was let through that would have stopped a publication, and in which revision."""
    screens_read: Mapping[str, bool] = field(default_factory=dict)
    """By round."""

    @property
    def on_screens(self) -> str:
        """Whose text was read for secrets and personal data, as they were published."""
        spans = {True: list[str](), False: list[str]()}
        for is_read, run in groupby(self.screens_read, self.screens_read.__getitem__):
            first, *others = run
            spans[is_read].append(f"{first} to {others[-1]}" if others else first)
        if not spans[True]:
            return "All rounds were published without reading the text on their screens."
        rest = f", and not before {', '.join(spans[False])}" * bool(spans[False])
        return f"The text on the screens was read before publishing {', '.join(spans[True])}{rest}."

    @property
    def counted(self) -> list[WalkSummary]:
        """As published, without the records of missing walks that then arrived."""
        gone = replaced(self.notices)
        return [walk for walk in self.published if walk.trajectory_id not in gone]

    @property
    def walks(self) -> list[WalkSummary]:
        """As the notices leave them. A withdrawn walk was still attempted."""
        now: dict[str, Outcome] = {**corrected(self.notices), **dict.fromkeys(withdrawn(self.notices), "unjudged")}
        return [
            replace(walk, outcome=now[walk.trajectory_id]) if walk.trajectory_id in now else walk
            for walk in self.counted
        ]

    @property
    def denominators(self) -> Denominators:
        return denominators(self.walks)

    @property
    def stored_elsewhere(self) -> int:
        absent = (walk for walk in self.published if walk.trajectory_id not in self.stored)
        return sum(bool(walk.rows) and not walk.erased for walk in absent)

    @property
    def disputed(self) -> dict[str, dict[str, Verdict]]:
        """The walks on which reviewers disagree. They say nothing of the judge."""
        return {walk: dict(said) for walk, said in sorted(self.reviews.items()) if len(set(said.values())) > 1}

    def with_reviews(self, more: Reviews) -> "Account":
        return replace(self, reviews=reviews_after(self.reviews, more))

    @property
    def judges(self) -> list[JudgeError]:
        """A judge answers for the verdict that it gave, so corrections do not count."""
        pairs: dict[str | None, Counter[tuple[str, str]]] = defaultdict(Counter)
        for walk in self.published:
            if walk.outcome != "unjudged" and len(said := set(self.reviews.get(walk.trajectory_id, {}).values())) == 1:
                pairs[walk.judge_version][walk.outcome, said.pop()] += 1
        return [
            JudgeError(
                version,
                rate(sum(found[verdict, verdict] for verdict in VERDICTS), found.total()),
                {judged: {human: found[judged, human] for human in VERDICTS} for judged in VERDICTS},
            )
            for version, found in sorted(pairs.items(), key=lambda pair: pair[0] or "")
        ]

    def limitations(self, escape: Callable[[str], str] = str) -> list[str]:
        total, valid = self.denominators, [walk for walk in self.walks if walk.outcome != "unjudged"]
        measured = {judge.judge_version for judge in self.judges}
        # A task's own conditions are no judge that could be mistaken.
        judged = (walk for walk in valid if (walk.judge_version or "").partition("+")[0] != BY_CONDITIONS)
        unmeasured = [walk.judge_version for walk in judged if walk.judge_version not in measured]
        versions = [escape(version) for version in sorted(set(filter(None, unmeasured)))]
        which = f" ({', '.join(versions[:5])}{', ...' * (len(versions) > 5)})" if versions else ""
        of_all = {
            "Invalid, with no trustworthy verdict": total.invalid,
            "Withdrawn, and counted as invalid": len(withdrawn(self.notices)),
            "Erased, and counted with the verdict that it had": sum(walk.erased for walk in self.published),
            "Transitions stored elsewhere or not at all": self.stored_elsewhere,
        }
        of_valid = {
            "Empty, with a verdict and no action": total.empty,
            "No walker version recorded": sum(not walk.walker_version for walk in valid),
            "No judge version recorded": sum(not walk.judge_version for walk in valid),
            "No environment hash recorded": sum(not walk.environment_hash for walk in valid),
            "Environment not known to be verified": sum(not walk.environment_verified for walk in valid),
            f"The judge{which} was not checked against human verdicts": len(unmeasured),
        }
        allowed = grouped(self.allowed, lambda pair: pair[0])
        return [
            *(
                f"Published with --allow {escape(name)}: {', '.join(revision for _, revision in pairs)}."
                for name, pairs in allowed.items()
            ),
            *([] if self.attempts_known else [UNKNOWN_ATTEMPTS]),
            *(f"{what}: {count:,} of {total.attempted:,} walks attempted." for what, count in of_all.items() if count),
            *(f"{what}: {count:,} of {total.valid:,} valid walks." for what, count in of_valid.items() if count),
            *(f"Declared by the owner: {limit}" for limit in self.declared),
        ]

    @property
    def status(self) -> Status:
        return status_of((), self.limitations())


def reviews_after(held: Mapping[str, Mapping[str, Verdict]], more: Reviews) -> dict[str, dict[str, Verdict]]:
    """A verdict that names no reviewer, as formats 1 and 2 have them, gives way to any later one."""
    now = {walk: dict(said) for walk, said in held.items()}
    for reviewer, verdicts in more.items():
        for walk, verdict in verdicts.items():
            others = {who: said for who, said in now.pop(walk, {}).items() if who not in (reviewer, "")}
            if said := others | ({reviewer: verdict} if verdict else {}):
                now[walk] = said
    return now


def status_of(faults: Sequence[str], limitations: Sequence[str]) -> Status:
    return "FAIL" if faults else "PASS_WITH_LIMITATIONS" if limitations else "PASS"


def scored(walk: WalkSummary) -> Outcome:
    return "failure" if is_empty(walk) else walk.outcome


def is_empty(walk: WalkSummary) -> bool:
    return walk.outcome != "unjudged" and not walk.rows + walk.unpaired_actions


def denominators(walks: Sequence[WalkSummary]) -> Denominators:
    found = Counter(map(scored, walks))
    invalid, empty = found["unjudged"], sum(map(is_empty, walks))
    return Denominators(len(walks), len(walks) - invalid, invalid, empty, *(found[verdict] for verdict in VERDICTS))


def declared_limits(text: str) -> list[str]:
    """Each list item or paragraph of the owner's Markdown, without its comments and headings."""
    text = re.sub(r"(?s:<!--.*?-->)|^#+ .*", "", text, flags=re.MULTILINE)
    pieces = re.split(r"\n\s*\n|^(?:[-*+]|\d+\.) +", text, flags=re.MULTILINE)
    return [" ".join(piece.split()) for piece in pieces if piece.strip()]
