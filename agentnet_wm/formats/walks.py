"""A walk and a batch as every reader gives them: checked and linked, with the screens and trees still on disk."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from agentnet_wm.core.account import Candidate
from agentnet_wm.core.errors import Problem
from agentnet_wm.core.labels import Outcome, Split
from agentnet_wm.core.splits import as_whole_number, split_of
from agentnet_wm.formats.fields import GivenWalkFields, Rollback, RowFields, WalkFields

Extra = Mapping[str, object]

SCREENS = "screens"
"""The key of walk.json that is false if rows may have text and no screenshot. It stays in `extra`."""
PLATFORM = "platform"
"""The key of a walk's `extra` that says what it ran on, such as android. Readers give it as a column."""
REDACTED = "redacted"
"""The key of a walk's `extra` that says how many values of each kind were taken out."""


@dataclass(frozen=True)
class Origin:
    """Where something was written down."""

    file: str
    line: int | None = None

    def __str__(self) -> str:
        return self.file if self.line is None else f"{self.file} line {self.line}"

    def problem(self, message: str) -> Problem:
        return Problem(self.file, self.line, message)


@dataclass(frozen=True)
class InputFile:
    path: Path
    name: str
    """How messages call it."""
    named_by: Origin = field(compare=False)
    fault: str | None = None
    """Why it could not be had, if that is known already. It reads on from the name."""
    content: str | None = None
    """For a text that is only a part of the file at `path`."""
    in_place_of_screen: bool = False
    """Whether it is what a terminal shows."""


@dataclass(frozen=True)
class Observation:
    screen: InputFile | None
    """None in a terminal, and in a row of someone else's dataset that has none."""
    xml: InputFile | None
    text: InputFile | None

    @property
    def is_terminal(self) -> bool:
        return bool(self.text and self.text.in_place_of_screen)


@dataclass(frozen=True)
class Links:
    """A transition's place in its walk's history."""

    transition_id: str
    parent_transition_id: str | None
    abandoned: bool
    state_id: str
    next_state_id: str


@dataclass(frozen=True)
class Transition:
    fields: RowFields
    links: Links
    before: Observation
    after: Observation
    extra: Extra

    @property
    def in_terminal(self) -> bool:
        return self.before.is_terminal and self.after.is_terminal

    @property
    def sides(self) -> tuple[Observation, Observation]:
        return self.before, self.after

    @property
    def files(self) -> list[InputFile]:
        return [file for side in self.sides for file in (side.screen, side.xml, side.text) if file]


@dataclass(frozen=True)
class Identity:
    """How a reader says that its walk is recognised once it is published. By default, by its id and its digest."""

    inferred: tuple[str, ...] = ()
    """The fields that come from its path or from other files. The digest leaves them out."""
    stated: tuple[str, ...] | None = None
    """For another tool's files, from which a better reader may derive other rows and so another digest: the values
    that those files give outright. These are compared instead. They are fields, "actions" or "screens"."""
    calls: tuple[object, ...] | None = None
    """Those of each step on record, even one that gives no action. A published step's must be among them."""
    spare_id: str | None = None
    """For a run whose id is made from its start: the one to take if another run starts alike."""
    other_ids: tuple[str, ...] = ()
    """Those that it gets where less is known of it. Each is a task's name, a hyphen and a digest."""


@dataclass(frozen=True)
class Walk:
    trajectory_id: str
    split_key: str
    fields: WalkFields
    extra: Extra
    transitions: tuple[Transition, ...]
    """By step; within a step the main transition and then its branches."""
    origin: Origin
    identity: Identity = Identity()
    given_splits: tuple[tuple[str, Origin], ...] = ()
    """Each split that its files name, and where they first do."""
    lost: str | None = None
    """Why it has no transition, although it has actions."""
    kept_split: Split | None = None
    """The split that its recording came with, or already has. It stands, whatever the rule says."""

    @property
    def split(self) -> Split:
        return self.kept_split or split_of(self.split_key)

    def with_key(self, key: str) -> "Walk":
        """Its recording's id, spelled another way."""
        return replace(self, split_key=key, fields=self.fields.model_copy(update={"split_key": key}))

    @property
    def outcome(self) -> Outcome:
        return self.fields.judged_outcome or "unjudged"

    @property
    def paths(self) -> list[Path]:
        """Its screens and trees, each once."""
        return list(dict.fromkeys(file.path for row in self.transitions for file in row.files))


@dataclass
class Remarks:
    """What reading turned up besides the walks."""

    problems: list[Problem] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """Worth telling, and no reason to refuse."""
    files: list[Observation] = field(default_factory=list)
    """Everything that was found, so that a faulty batch can have all its files checked in one go."""


@dataclass
class Reading:
    """What one folder or record of a batch turned out to hold."""

    label: str
    path: Path | None = None
    given: GivenWalkFields = field(default_factory=GivenWalkFields)
    """What it says about the walk, as far as that could be read."""
    walk: Walk | None = None
    """Only if it is a finished walk with no problem."""
    remarks: Remarks = field(default_factory=Remarks)
    awaits_verdict: bool = False
    """Whether it has none and may yet get one, so that it is too early to publish it."""

    @classmethod
    def of(cls, walk: Walk) -> "Reading":
        return cls(str(walk.origin), walk=walk)

    @property
    def unfinished(self) -> bool:
        return self.given.finished is False

    @property
    def said(self) -> WalkFields:
        """The walk's fields, as far as they could be read."""
        if self.walk:
            return self.walk.fields
        return self.given.model_copy(update={"split_key": self.given.split_key or self.given.recording_id})

    def with_walk(self, **changes: Any) -> "Reading":
        return replace(self, walk=replace(self.walk, **changes)) if self.walk else self


@dataclass(frozen=True)
class Batch:
    readings: tuple[Reading, ...] = ()
    candidates: tuple[Candidate, ...] = ()
    replaces: Mapping[str, str] | None = None
    """Which of its walks came late, by the id that was published for their absence. None if that is not known yet."""

    @classmethod
    def of(cls, readings: Iterable[Reading], candidates: Iterable[Candidate] = ()) -> "Batch":
        """With each id taken once."""
        first: dict[str, Walk] = {}
        every = []
        for reading in readings:
            walk = reading.walk and reading.walk.with_key(as_whole_number(reading.walk.split_key))
            if walk and (other := first.setdefault(walk.trajectory_id, walk)) is not walk:
                message = f"trajectory_id {walk.trajectory_id!r} is also that of {other.origin}. Give each its own."
                remarks = replace(reading.remarks, problems=[walk.origin.problem(message)])
                every.append(Reading(reading.label, remarks=remarks))
            else:
                every.append(replace(reading, walk=walk))
        return cls(tuple(every), tuple(candidates))

    @cached_property
    def walks(self) -> tuple[Walk, ...]:
        return tuple(sorted((each.walk for each in self.readings if each.walk), key=lambda walk: walk.trajectory_id))

    @cached_property
    def remarks(self) -> Remarks:
        whole = Remarks()
        for reading in self.readings:
            whole.problems += reading.remarks.problems
            whole.notes += reading.remarks.notes
            whole.files += reading.remarks.files
        return whole

    @property
    def rows(self) -> int:
        """About how many, counting those of faulty walks."""
        return max(len(self.remarks.files) // 2, sum(len(walk.transitions) for walk in self.walks))


def linked(
    trajectory_id: str, rows: Sequence[tuple[RowFields, Observation, Observation, Extra]], rollbacks: Sequence[Rollback]
) -> tuple[Transition, ...]:
    links = link(trajectory_id, [row[0] for row in rows], rollbacks)
    return tuple(Transition(row[0], place, *row[1:]) for row, place in zip(rows, links, strict=True))


def link(trajectory_id: str, rows: Sequence[RowFields], rollbacks: Sequence[Rollback]) -> list[Links]:
    """The links of each row. A state id that the walker gave is kept, and its neighbours adopt it."""
    steps = sorted({row.step for row in rows})
    mains = {row.step: row for row in rows if row.transition_role == "main"}
    visit = _visits(steps, rollbacks)
    parent = {step: visit[step] - 1 for step in steps if visit[step] - 1 in mains}
    abandoned = _abandoned(steps, parent, rollbacks)

    given = {step + 1: row.next_state_id for step, row in mains.items() if row.next_state_id}
    given |= {visit[row.step]: row.state_id for row in reversed(rows) if row.state_id}

    def state(number: int) -> str:
        return given.get(number) or f"{trajectory_id}/state_{number:03d}"

    links = []
    for row in rows:
        branch = "" if row.branch_index is None else f"/branch_{row.branch_index:02d}"
        step_id = f"{trajectory_id}/step_{row.step:03d}"
        earlier = parent.get(row.step) if row.parent_step is None else row.parent_step
        links.append(
            Links(
                transition_id=step_id + branch,
                parent_transition_id=None if earlier is None else f"{trajectory_id}/step_{earlier:03d}",
                abandoned=row.step in abandoned if row.abandoned is None else row.abandoned,
                state_id=row.state_id or state(visit[row.step]),
                next_state_id=row.next_state_id or (f"{step_id}{branch}/state" if branch else state(row.step + 1)),
            )
        )
    return links


def _visits(steps: list[int], rollbacks: Sequence[Rollback]) -> dict[int, int]:
    """For each step, the number of the state it starts from. State n is the one that step n - 1 led to."""
    back_to = {rollback.from_step + 1: rollback.to_step for rollback in rollbacks}
    visit = {}
    for step in steps:
        number = step
        while number in back_to:  # it ends, as every rollback goes to an earlier step
            number = back_to[number]
        visit[step] = number
    return visit


def _abandoned(steps: list[int], parent: dict[int, int], rollbacks: Sequence[Rollback]) -> set[int]:
    def undone(step: int, since: int) -> bool:
        return any(rollback.to_step <= step <= rollback.from_step >= since for rollback in rollbacks)

    abandoned = {step for step in steps if undone(step, since=0)}
    # A rollback may return into a stretch that an earlier one discarded, which brings that stretch back.
    ancestor = steps[-1] if steps else None
    while ancestor is not None:
        if not undone(ancestor, since=steps[-1]):
            abandoned.discard(ancestor)
        ancestor = parent.get(ancestor)
    return abandoned
