"""The nightly upload of a release: one growing folder of walks, into two halves that are kept in step.

It keeps no state of its own: the two logs say what is left to do.

Halves that are more than a round apart are refused, as one of them is probably mistyped. So is a published folder whose
content has changed, since a new attempt was probably written over it. Its screens are read again only if a file is
newer than its round.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from itertools import chain
from pathlib import Path

from agentnet_wm.core.counts import grouped
from agentnet_wm.core.errors import BatchError, Error
from agentnet_wm.core.labels import HALF_TITLES, HALVES, OUTCOMES
from agentnet_wm.core.splits import as_whole_number
from agentnet_wm.core.text import many
from agentnet_wm.dataset.ledger import LedgerRow
from agentnet_wm.dataset.stored import StoredSource
from agentnet_wm.dataset.walk_rows import summarise
from agentnet_wm.findings.limits import UNJUDGED, Limits
from agentnet_wm.formats.broken import is_broken
from agentnet_wm.formats.options import BatchOptions
from agentnet_wm.formats.walk_folders import is_walk
from agentnet_wm.formats.walks import Batch, Origin, Reading, Walk
from agentnet_wm.publishing.card import default_prose, overlaid, read_prose
from agentnet_wm.publishing.commit import AppendResult, commit
from agentnet_wm.publishing.destination import Destination, can_become
from agentnet_wm.publishing.gate import check_batch
from agentnet_wm.stores.cache import cache_root
from agentnet_wm.stores.log import Entry, Log, Prose
from agentnet_wm.stores.store import Store, View, public_name
from agentnet_wm.tasks.draws import late_walks, missing_walks, to_requeue
from agentnet_wm.tasks.task import Task, TaskHistory, task_key


@dataclass(frozen=True)
class Release:
    """Two halves as they stand. One may be a round ahead."""

    halves: tuple[Destination, ...]
    ahead: Log
    rounds_in_both: int
    behind: str
    """Where the other half is."""
    walks: dict[str, LedgerRow]
    public: frozenset[str]
    """The locations of those that are so already."""

    @property
    def rounds(self) -> int:
        return len(self.ahead.rounds)


def read_release(success: Store, failure: Store, card: Path | None = None) -> Release:
    if success.location == failure.location:
        raise Error(f"Both halves are {success.location}. Give each a place of its own.")
    given = [read_prose(card, half) if card else None for half in HALVES]
    opened = [(store, _read_half(store, half)) for store, half in zip((success, failure), HALVES, strict=True)]
    halves = tuple(map(Destination, (success, failure), HALVES.values(), _prose_of_halves(opened, given)))
    logs = [(store.location, view.log) for store, view in opened]
    (slow, behind), (fast, ahead) = sorted(logs, key=lambda half: len(half[1].rounds))
    for one, other in zip(behind.rounds, ahead.rounds, strict=False):
        if one.walks != other.walks and not _may_differ(one, other):
            places = f"{success.location} and {failure.location}"
            raise Error(f"{places} hold different batches as {one.name}, so they are not the halves of one release.")
    # No failed upload can cause either.
    if len(ahead.rounds) > len(behind.rounds) + 1 or len(ahead.converted) > len(behind.rounds):
        raise Error(
            f"{fast} has {many(len(ahead.rounds), 'round')} and {slow} has {len(behind.rounds)}. If both are "
            "spelled right, bring the second up with `agentnet-wm append --round N` or `agentnet-wm copy`."
        )
    source = StoredSource([(store, view) for store, view in opened if view.log], cache_root(), apply_notices=False)
    walks = source.walks if ahead else []
    public = frozenset(store.location for store, view in opened if view.public)
    return Release(halves, ahead, len(behind.rounds), slow, {walk.id: walk for walk in walks}, public)


class Upload:
    """It only cuts the batches. Each goes through the gate, against both halves."""

    def __init__(
        self, release: Release, folder: Batch, draws: Sequence[Task], options: BatchOptions, dry_run: bool
    ) -> None:
        self._release, self._options, self._dry_run, self._candidates = release, options, dry_run, folder.candidates
        self._may_be_unjudged = UNJUDGED in Limits.of(options).allow
        self._new: list[Reading] = []
        self._in_one_half: dict[str, Reading] = {}
        self._others: list[Reading] = []
        """Whatever will not be published, and which the gate has to see: to refuse it, or to count it."""
        for reading in folder.readings:
            self._sort(_marked(reading))
        self._running = [
            each.said
            for each in self._others
            if each.unfinished or (each.awaits_verdict and each.said.trajectory_id not in release.walks)
        ]
        published, new = [walk.fields for walk in release.walks.values()], [each.said for each in self._new]
        self._late = late_walks(published, new, draws)
        known = [*(walk for walk in published if walk.trajectory_id not in self._late), *new, *self._running]
        self._new += map(Reading.of, missing_walks(draws, known, release.ahead.walks))
        self.left: AppendResult | None = None
        """What the gate said of the others, once `run` has ended."""

    def run(self, batch_size: int) -> Iterator[list[AppendResult]]:
        """Finish a round that only one half has, and then cut and publish new ones. Yields each round's results."""
        release, number = self._release, self._release.rounds
        if number > release.rounds_in_both:
            last = release.ahead.rounds[-1]
            again = Batch(tuple(self._last_round_again()), last.candidates or (), last.replaces)
            yield self._publish(again, number, self._as_allowed(last))
        self.left = self._publish(Batch(tuple(self._others)), None, self._options, dry_run=True)[-1]
        # A run that only starts like a published one is new after all.
        self._new += (each for each in self._others if each.walk and each.walk.identity.spare_id in self.left.added)
        if not self._new:  # a tag may be missing, or the card's prose changed
            yield self._publish(Batch((), self._candidates), None, self._options)
        candidates = self._candidates
        for readings in _in_batches(self._new, batch_size):
            results = self._publish(Batch(tuple(readings), candidates, self._late), number + 1, self._options)
            number, candidates = number + bool(results[0].round), ()
            yield results

    def to_requeue(self) -> list[TaskHistory]:
        """The halves are read again, since a walk may have turned out broken as it was published."""
        release = read_release(self._release.halves[0].store, self._release.halves[1].store)
        unpublished = (  # which only a dry run leaves
            LedgerRow(summarise(walk, ""), walk.fields, walk.extra, release.rounds + 1, stored=True)
            for walk in Batch(tuple(self._new)).walks
            if walk.trajectory_id not in release.walks
        )
        return to_requeue([*release.walks.values(), *unpublished], self._running)

    def _as_allowed(self, entry: Entry) -> BatchOptions:
        """What was allowed in a private half is not thereby allowed in a public one."""
        release, limits = self._release, Limits.of(self._options)
        goes_public = (limits.public or release.behind in release.public) and release.public <= {release.behind}
        earlier = (
            name for name in entry.allowed if name not in limits.fail_on and not (goes_public and name == "secrets")
        )
        return replace(self._options, allow={**dict.fromkeys(earlier, 1), **limits.allow})

    def _publish(
        self, batch: Batch, number: int | None, options: BatchOptions, dry_run: bool = False
    ) -> list[AppendResult]:
        # A dry run commits nothing, so its second round would not follow from the log.
        round, dry_run = None if self._dry_run else number, self._dry_run or dry_run
        halves = [replace(half, round=round, dry_run=dry_run) for half in self._release.halves]
        with check_batch(batch, options, *halves) as checked:
            results = [commit(checked, half) for half in halves]
        return [replace(result, round=number) if result.round else result for result in results]

    def _sort(self, reading: Reading) -> None:
        walk, walks = reading.walk, self._release.walks
        published = walks.get(str(walk and walk.identity.spare_id)) or walks.get(reading.said.trajectory_id or "")
        if published is None:
            _refuse_if_nested(reading)
            is_ready = walk and (self._may_be_unjudged or not reading.awaits_verdict)
            (self._new if is_ready else self._others).append(reading)
        elif published.round > self._release.rounds_in_both:
            self._in_one_half[published.id] = reading
        elif not _is_as_published(reading, published, self._release.ahead):
            self._others.append(reading)

    def _last_round_again(self) -> list[Reading]:
        """The half that has this round then checks the walks' digests, before the other commits."""
        readings, gone = [], []
        for name, published in self._release.walks.items():
            if published.round < self._release.rounds:
                continue
            if (reading := self._in_one_half.get(name)) and reading.walk and published.summary.rows:
                readings.append(reading)
            elif not published.summary.rows:  # the ledger has all of it
                fields, origin = published.fields, Origin(f"the ledger of round{published.round}")
                identity = reading.walk.identity if reading and reading.walk else Walk.identity
                readings.append(
                    Reading.of(Walk(name, str(fields.split_key), fields, published.extra, (), origin, identity))
                )
            elif reading and reading.remarks.problems:
                raise BatchError(reading.remarks.problems)
            else:
                gone.append(name)
        if gone:
            raise Error(
                f"{self._release.behind} lacks round{self._release.rounds}, which needs {many(len(gone), 'walk')} that "
                f"the folder no longer holds as published: {', '.join(gone)}. Put them back, and run this again."
            )
        return readings


def _marked(reading: Reading) -> Reading:
    """Neither half stores a walk with no verdict, so here that waits in any format."""
    fields = reading.walk and reading.walk.fields
    return (
        replace(reading, awaits_verdict=True)
        if fields and not (fields.judged_outcome or fields.invalid_reason)
        else reading
    )


def _is_as_published(reading: Reading, published: LedgerRow, log: Log) -> bool:
    """As far as shows with no file opened. Otherwise each night would decode all the nights before it."""
    if published.summary.erased or is_broken(published.fields.invalid_reason):  # nothing is left to compare it with
        return True
    if published.round <= len(log.converted):  # which did not come from this folder, and is only in its own half
        return True
    if not (walk := reading.walk):
        return False
    summary = log.walks[published.id]
    held = published.fields.model_copy(update={"split_key": as_whole_number(str(published.fields.split_key))})
    if walk.fields != held or summarise(replace(walk, kept_split=summary.split), summary.content_digest) != summary:
        return False
    published_at = datetime.fromisoformat(log.rounds[published.round - 1].time).timestamp()
    files = (path for path in (reading.path.rglob("*") if reading.path else walk.paths) if path.is_file())
    return all(path.stat().st_mtime < published_at for path in files)


def _read_half(store: Store, half: str) -> View:
    view = store.read_for_writing()
    if view.log and not can_become(view.log, HALVES[half]):
        found = [outcome for outcome in OUTCOMES if any(walk.outcome == outcome for walk in view.log.walks.values())]
        stored = found if view.log.converted and view.log.outcomes == OUTCOMES else view.log.outcomes
        raise Error(
            f"{store.location} stores {','.join(stored)}, so it cannot be the "
            f"{','.join(HALVES[half])} half. Name the success half first."
        )
    return view


def _may_differ(one: Entry, other: Entry) -> bool:
    """Halves that were converted each know only their own walks, and one may have been copied with a walk erased."""
    if one.converted_from and other.converted_from:
        return True
    digests = [[(walk.trajectory_id, walk.content_digest) for walk in entry.walks] for entry in (one, other)]
    return bool(one.erasure or other.erasure) and digests[0] == digests[1]


def _prose_of_halves(opened: Sequence[tuple[Store, View]], given: Sequence[Prose | None]) -> Iterator[Prose]:
    """Each names the other, and a title that both would have also says which half it is."""
    whole = [overlaid(view.log.prose or default_prose(), own) for (_, view), own in zip(opened, given, strict=True)]
    one, other = (prose.metadata.get("pretty_name") for prose in whole)
    for prose, (sibling, _), which in zip(whole, opened[::-1], HALF_TITLES.values(), strict=True):
        title = {"pretty_name": f"{one}, {which}"} if one and one == other else {}
        yield prose.model_copy(update={"metadata": prose.metadata | title, "other_half": public_name(sibling)})


def _refuse_if_nested(reading: Reading) -> None:
    """Left out, its walks would pass for draws that left none."""
    if reading.path and not reading.given.trajectory_id and any(map(is_walk, reading.path.glob("*"))):
        raise Error(f"{reading.label} is not a walk, and holds walks. Name the folder that they are directly in.")


def _in_batches(readings: Iterable[Reading], size: int) -> list[list[Reading]]:
    """Of `size` tasks each, in order of id. A task's walks stay together."""
    in_order = sorted(readings, key=lambda reading: str(reading.said.trajectory_id))
    tasks = list(grouped(in_order, lambda reading: task_key(reading.said)).values())
    return [list(chain(*tasks[start : start + size])) for start in range(0, len(tasks), size)]
