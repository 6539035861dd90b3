"""Comparing a batch's walks with those that are published, by the `Identity` that their reader states."""

import json
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from agentnet_wm.core.counts import UNKNOWN_DIGEST, WalkSummary, grouped
from agentnet_wm.core.errors import Problem
from agentnet_wm.core.splits import as_whole_number
from agentnet_wm.dataset.ledger import LedgerRow
from agentnet_wm.dataset.rows import Row, rows_in
from agentnet_wm.dataset.source import Source
from agentnet_wm.formats.fields import WalkFields
from agentnet_wm.formats.points import ORIGINAL
from agentnet_wm.formats.sequences import UNPAIRED, marker_in, short_digest, with_id
from agentnet_wm.formats.walks import REDACTED, Extra, Origin, Walk
from agentnet_wm.publishing.digest import content_digest
from agentnet_wm.publishing.encode_walk import EncodedWalk

_JUDGEMENT = (
    "judged_outcome", "judged_behaviour", "score", "judge_rationale", "judge_version", "failure_class",
    "deviation_step", "verifier_residuals",
)  # fmt: skip


class _Step(NamedTuple):
    executed: str
    said: object
    extra: Extra


class Published:
    """The ledger and the index are fetched only for a walk that the log alone leaves in doubt."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self.walks: Mapping[str, WalkSummary] = {walk.trajectory_id: walk for walk in source.account.published}

    def agrees_with(self, said: WalkFields) -> bool:
        """Whether what little is known of a walk fits the published one of its id."""
        earlier = self._ledger.get(str(said.trajectory_id))
        return earlier is not None and not _contradict(said, earlier.fields, WalkFields.model_fields)

    def with_free_id(self, walk: Walk) -> Walk:
        """A run that only starts like the published one of its id takes its spare id."""
        # Version 0.2 read the UTF-8 names in a zip file as code page 437, and datasets have the ids that this gave.
        if (
            walk.trajectory_id not in self.walks
            and (garbled := walk.trajectory_id.encode().decode("cp437")) in self.walks
        ):
            walk = with_id(walk, garbled)
        if not (walk.identity.spare_id and walk.trajectory_id in self.walks):
            return walk
        earlier = self._ledger[walk.trajectory_id]
        if walk.fields.collected_at and earlier.fields.collected_at:
            is_another = walk.fields.collected_at != earlier.fields.collected_at
        else:
            both = zip(self._steps(earlier), _own_steps(walk), strict=False)
            is_another = any(one and other and _loaded(one.executed) != _loaded(other.executed) for one, other in both)
        return with_id(walk, walk.identity.spare_id) if is_another else walk

    def id_of(self, walk: Walk, result: EncodedWalk, taken: Collection[str]) -> str | None:
        """The id under which it is published, if it is. Those `taken` belong to other walks of its batch."""
        if earlier := self.walks.get(name := walk.trajectory_id):
            is_same = earlier.erased or earlier.content_digest in (result.summary.content_digest, UNKNOWN_DIGEST)
            # To bring it again as it was does not bring the values back.
            is_same = is_same or (name in self._ledger and REDACTED in self._ledger[name].extra.keys() - walk.extra)
            compare = self._has_its_digest if walk.identity.stated is None else self._has_what_is_stated
            return name if is_same or (name in self._ledger and compare(walk, result, self._ledger[name])) else None
        tasks = {other.rpartition("-")[0] for other in walk.identity.other_ids}
        others = (other for task in sorted(tasks) for other in self._by_task.get(task, ()) if other not in taken)
        return next((other for other in others if self._is_renamed(walk, result, other)), None)

    def notes_on(self, walk: Walk, result: EncodedWalk, name: str) -> Iterator[str]:
        """For a repeat that now gives more than was published, or something else."""
        earlier = self.walks[name]
        if earlier.rows < len(walk.transitions):
            counts = f"{earlier.rows:,} of its {len(walk.transitions):,} transitions"
            yield f"{name} was published with only {counts}, and stays so."
        elif earlier.route and result.summary.route and earlier.route != result.summary.route:
            yield f"{name} was published with other actions or screens than it now gives, and stays so."
        if earlier.outcome == "unjudged" != walk.outcome and not (self._ledger[name].notices or earlier.erased):
            yield f"{name} was published with no verdict. `agentnet-wm correct` can make it a {walk.outcome}."

    @cached_property
    def _ledger(self) -> dict[str, LedgerRow]:
        return {walk.id: walk for walk in self._source.walks} if self.walks else {}

    @cached_property
    def _by_task(self) -> dict[str, list[str]]:
        return grouped(sorted(self.walks), lambda name: name.rpartition("-")[0])

    def _rows(self, earlier: LedgerRow) -> list[Row]:
        if not earlier.stored:
            return []
        index = self._source.index
        return rows_in(index.filter(pc.equal(index["trajectory_id"], pa.scalar(earlier.id, pa.string()))))

    def _screens(self, earlier: LedgerRow) -> set[str]:
        return {screen.hash for row in self._rows(earlier) for screen in (row.before, row.after) if screen}

    def _steps(self, earlier: LedgerRow) -> list[_Step | None]:
        stored = {row.step: _step(row.executed, row.action_nl, _extra(row)) for row in self._rows(earlier)}
        return _steps(stored, earlier.extra, earlier.steps)

    def _has_its_digest(self, walk: Walk, result: EncodedWalk, earlier: LedgerRow) -> bool:
        """Once its whole numbers are written as they were, 1 or 1.0, and a verdict that came too late is left out."""
        held = {row.transition_id: _extra(row) for row in self._rows(earlier)}

        def as_held(extra: Extra, held: Extra | None) -> Extra:
            if held is None:  # in the other half. It is pandas that writes 1.0, and mostly afterwards.
                return dict(json.loads(json.dumps(extra), parse_float=_whole_if_it_is))
            return held if held == extra else extra

        if as_whole_number(key := str(earlier.fields.split_key)) == walk.split_key:
            walk = walk.with_key(key)
        if earlier.fields.judged_outcome is None and walk.fields.judged_outcome:
            as_then = {name: getattr(earlier.fields, name) for name in _JUDGEMENT}
            walk = replace(walk, fields=walk.fields.model_copy(update=as_then))
        rows = (replace(row, extra=as_held(row.extra, held.get(row.links.transition_id))) for row in walk.transitions)
        respelled = replace(walk, transitions=tuple(rows), extra=as_held(walk.extra, earlier.extra))
        digests = (content_digest(each, result.sides) for each in (walk, respelled))
        return bool(result.sides or not walk.transitions) and earlier.summary.content_digest in digests

    def _has_what_is_stated(self, walk: Walk, result: EncodedWalk, earlier: LedgerRow) -> bool:
        stated = walk.identity.stated or ()
        if _contradict(walk.fields, earlier.fields, stated):
            return False
        if "actions" in stated:
            theirs, ours = self._steps(earlier), _own_steps(walk)
            if earlier.fields.judged_outcome is None:  # it may have been published while it was running
                ours = ours[: len(theirs)]
            if not earlier.stored:  # whose count may take a marker for an action
                theirs = theirs[: len(ours)]
            if len(theirs) != len(ours) or not all(map(_agree, theirs, ours)):
                return False
        if (own := walk.identity.calls) is not None:
            held = (step.extra.get("tool_calls") for step in self._steps(earlier) if step)
            if any(calls and calls not in own and "~" not in str(calls) for calls in held):  # ~ may stand for a home
                return False
        # A better reader uses more of the run's screens, or fewer for fewer rows, but no others.
        screens = self._screens(earlier) if "screens" in stated else set()
        has_fewer_rows = len(walk.transitions) < earlier.summary.rows
        return screens <= result.screens or (has_fewer_rows and result.screens <= screens)

    def _is_renamed(self, walk: Walk, result: EncodedWalk, name: str) -> bool:
        """It takes proof: an id that its reader names, the same start time, or with no times the very same screens."""
        if self.walks[name].source != walk.fields.source:
            return False
        earlier = self._ledger[name]
        if walk.fields.collected_at:
            is_likely = walk.fields.collected_at == earlier.fields.collected_at
        else:
            is_likely = bool(result.screens) and result.screens == self._screens(earlier)
        return (is_likely or name in walk.identity.other_ids) and self._has_what_is_stated(walk, result, earlier)


def changed_since_published(trajectory_id: str, origin: Origin) -> Problem:
    return origin.problem(
        f"{trajectory_id!r} is already published with other content, and a published walk never changes. "
        "If this is a new attempt, give it a trajectory_id of its own. Otherwise move it out of the batch."
    )


def _contradict(given: WalkFields, held: WalkFields, names: Iterable[str]) -> bool:
    """A value that only one of them has is no contradiction."""
    one, other = (each.model_dump(include=set(names), exclude_none=True) for each in (given, held))
    for values in (values for values in (one, other) if "split_key" in values):
        values["split_key"] = as_whole_number(values["split_key"])
    return any(one[name] != other[name] for name in one.keys() & other.keys())


def _extra(row: Row) -> Extra:
    return dict(json.loads(row.columns["extra"] or "{}"))


def _whole_if_it_is(text: str) -> float:
    return int(number) if (number := float(text)).is_integer() else number


def _step(executed: str, said: object, extra: Extra) -> _Step:
    """As it was given, before any scaling."""
    return _Step(str(extra.get(ORIGINAL, executed)), said, extra)


def _own_steps(walk: Walk) -> list[_Step | None]:
    rows = {row.fields.step: _step(row.fields.executed, row.fields.action_nl, row.extra) for row in walk.transitions}
    return _steps(rows, walk.extra)


def _steps(rows: Mapping[int, _Step], extra: Extra, count: int | None = None) -> list[_Step | None]:
    """A run's actions, whether or not they made a transition. None for one that is stored elsewhere."""
    steps = dict(rows)
    for act in acts if isinstance(acts := extra.get(UNPAIRED), list) else ():
        rest = {key: value for key, value in act.items() if key not in ("step", "executed", "action_nl")}
        steps[act["step"]] = _Step(act["executed"], act["action_nl"], rest)
    every = map(steps.get, sorted(steps) if count is None else range(count))
    return [step for step in every if not (step and marker_in(step.executed))]


def _agree(theirs: _Step | None, ours: _Step | None) -> bool:
    """A key that only one of them has is no contradiction."""
    if theirs is None or ours is None:
        return True
    shared = theirs.extra.keys() & ours.extra.keys()
    facts = [
        {"executed": _loaded(step.executed), **{key: step.extra[key] for key in shared}} for step in (theirs, ours)
    ]
    return short_digest(facts[0]) == short_digest(facts[1]) and (
        theirs.said == ours.said or not (theirs.said and ours.said)
    )


def _loaded(executed: str) -> object:
    """The keys of an action that is a dict may have been saved in another order."""
    try:
        return json.loads(executed)
    except (ValueError, RecursionError):
        return executed
