"""The one check of a batch. Whatever publishes, builds, audits or shows a batch gets its answer here."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

import pyarrow as pa

from agentnet_wm.core.account import Candidate
from agentnet_wm.core.errors import BatchError, Error, Problem
from agentnet_wm.core.labels import Encoding
from agentnet_wm.core.splits import Splits
from agentnet_wm.core.text import many
from agentnet_wm.dataset.stored import StoredSource
from agentnet_wm.findings.across_walks import duplicates, routes_in, spellings
from agentnet_wm.findings.clicks import CLICK_FACTS
from agentnet_wm.findings.findings import Finding, Sighting, counted, unread
from agentnet_wm.findings.inspector import in_candidates
from agentnet_wm.findings.limits import UNJUDGED, Limits
from agentnet_wm.findings.misplaced import for_a_dataset, misplaced
from agentnet_wm.findings.screens import ScreenSearch, shown_in
from agentnet_wm.formats.broken import broken, broken_note, is_broken
from agentnet_wm.formats.options import BatchOptions, Place
from agentnet_wm.formats.readers import read_batch
from agentnet_wm.formats.sequences import unpaired_note
from agentnet_wm.formats.walks import Batch, Origin, Reading, Walk
from agentnet_wm.publishing.destination import Destination, is_public, one_encoding
from agentnet_wm.publishing.encode_walk import EncodedWalk
from agentnet_wm.publishing.encoder import BatchEncoder, Keep, open_encoder
from agentnet_wm.publishing.kept_splits import SplitConflict, with_splits
from agentnet_wm.publishing.repeats import Published, changed_since_published
from agentnet_wm.screens.ocr import can_read
from agentnet_wm.stores.cache import cache_root
from agentnet_wm.stores.store import View
from agentnet_wm.tasks.draws import late_walks, may_be_missing

_Examine = Callable[[Sequence[Walk]], list[EncodedWalk]]


@dataclass(kw_only=True)
class CheckedBatch:
    """All that is known of a batch before it is published. Only `check_batch` makes one."""

    seen: Mapping[Destination, View]
    """Each place that it was checked against, as it was then."""
    public: bool
    encoding: Encoding
    encoder: BatchEncoder

    walks: list[Walk] = field(default_factory=list)
    """Those that could be read, as they would be published."""
    new: list[EncodedWalk] = field(default_factory=list)
    """Those that a destination lacks, in stored order."""
    repeats: list[str] = field(default_factory=list)
    """The ids of those that every destination has."""
    unfinished: list[str] = field(default_factory=list)
    unjudged: list[str] = field(default_factory=list)
    """Like the unfinished, they wait for a later run."""
    candidates: list[Candidate] = field(default_factory=list)
    kept_splits: Splits = field(default_factory=dict)
    replaces: Mapping[str, str] = field(default_factory=dict)

    problems: list[Problem] = field(default_factory=list)
    stops: list[str] = field(default_factory=list)
    """The reasons to refuse it that lie in no one file, such as findings."""
    sightings: list[Sighting] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    allowed: list[str] = field(default_factory=list)
    screens_read: bool = False
    notes: list[str] = field(default_factory=list)

    def raise_if_refused(self) -> None:
        if self.problems:
            raise BatchError(self.problems)
        if self.stops:
            raise Error("\n".join(["The batch was not published, because:", *self.stops]))


@contextmanager
def check_batch(
    batch: Batch | Place, options: BatchOptions, *destinations: Destination, examine: _Examine | None = None
) -> Iterator[CheckedBatch]:
    """Read it, settle its splits, encode it, find its repeats, and look for findings. Nothing is published.

    A refusal is not raised, but recorded. The encoded rows last until the block ends. With no destination they lack
    their screens and trees. `examine` stands in for the workers, for a caller that keeps results and needs no rows.
    """
    limits = Limits.of(options)
    batch = batch if isinstance(batch, Batch) else read_batch(batch, options)
    seen = {to: to.store.read_for_writing() for to in destinations}
    encoding, opened = one_encoding(seen, options.encoding), [(to.store, view) for to, view in seen.items() if view.log]
    for to, view in seen.items():
        to.check_plan(view, encoding, options)
    if seen:
        limits = replace(limits, public=any(is_public(to.store, view, options) for to, view in seen.items()))
    source = StoredSource(opened, cache_root(options.cache_dir), apply_notices=False)
    published = Published(source)

    def keep(walk: Walk) -> Keep:
        return "all" if any(to.stores(walk, view.log) for to, view in seen.items()) else "nothing" if seen else "rows"

    with open_encoder(options, batch.rows) as encoder:
        checked = CheckedBatch(seen=seen, public=limits.public, encoding=encoding, encoder=encoder)
        ready = Batch(tuple(each for each in batch.readings if _is_ready(each, checked, published, limits)))
        checked.notes[:0], checked.problems = ready.remarks.notes, [*checked.problems, *ready.remarks.problems]
        if unread := len(checked.repeats):
            checked.notes.append(
                f"Some files of {many(unread, 'published walk')} are missing or faulty, so only fields were compared."
            )
        checked.walks = list(map(published.with_free_id, ready.walks))
        try:
            checked.walks, checked.kept_splits = with_splits(checked.walks, options, opened, checked.problems)
        except SplitConflict as conflict:
            checked.stops.append(str(conflict))
        if checked.problems:  # with a quick look at every file, so that one run lists all that it can
            checked.problems += encoder.faults_in(ready.remarks.files)
        if not (seen and (checked.problems or checked.stops)):
            encode = examine or (lambda walks: encoder.encode(walks, keep, encoding))
            _sort_out(checked, _encoded(checked, encode, options.keep_broken), published)
            _add_what_comes_along(checked, batch, source)
            _find(checked, source, limits)
        yield checked


def _is_ready(reading: Reading, checked: CheckedBatch, published: Published, limits: Limits) -> bool:
    """Whether it goes on to be checked. If not, `checked` is told why."""
    said = reading.said
    name, waits = str(said.trajectory_id), reading.awaits_verdict and UNJUDGED not in limits.allow
    is_faulty = bool(reading.remarks.problems) or is_broken(said.invalid_reason)
    # Teams delete the files of what is published, and an earlier reader may have taken what this one refuses.
    if (is_faulty or waits) and said.split_key and _is_everywhere(checked, name):
        if published.agrees_with(said):
            checked.repeats.append(name)
            return False
        if is_faulty:
            checked.problems.append(changed_since_published(name, Origin(reading.label)))
            return False
    if waits or reading.unfinished:
        (checked.unfinished if reading.unfinished else checked.unjudged).append(reading.label)
    return not waits


def _is_everywhere(checked: CheckedBatch, name: str) -> bool:
    return bool(checked.seen) and all(name in view.log.walks for view in checked.seen.values())


def _encoded(checked: CheckedBatch, encode: _Examine, keep_broken: bool) -> list[EncodedWalk]:
    """With `keep_broken`, a walk that turns out to have a bad file becomes invalid, and is encoded without it."""
    walks, results = checked.walks, encode(checked.walks)
    while keep_broken and (faulty := [place for place, result in enumerate(results) if result.problems]):
        for place in faulty:
            checked.notes.append(broken_note(results[place].problems))
            walks[place] = broken(walks[place], results[place].problems, results[place].bad_files)
        for place, result in zip(faulty, encode([walks[place] for place in faulty]), strict=True):
            results[place] = result
    return results


def _sort_out(checked: CheckedBatch, results: Sequence[EncodedWalk], published: Published) -> None:
    """Into new walks, repeats and problems."""
    taken = {walk.trajectory_id for walk in checked.walks}
    for walk, result in zip(checked.walks, results, strict=True):
        earlier = published.walks.get(walk.trajectory_id)
        checked.problems += result.problems
        if not result.problems and _is_everywhere(checked, name := published.id_of(walk, result, taken) or ""):
            taken.add(name)
            checked.repeats.append(name)
            checked.notes += published.notes_on(walk, result, name)
        # A half that catches up must get the very walk that the other has.
        elif not earlier or earlier.content_digest == result.summary.content_digest:
            checked.new.append(result)
        elif not result.problems:
            checked.problems.append(changed_since_published(walk.trajectory_id, walk.origin))
    # An application's walks lie together: they compress better, and a filter on it needs fewer parts.
    checked.new.sort(key=lambda result: (result.summary.application or "", result.summary.trajectory_id))
    for to, view in () if checked.problems else checked.seen.items():
        to.check_round(view.log, [*checked.repeats, *(result.summary.trajectory_id for result in checked.new)])


def _add_what_comes_along(checked: CheckedBatch, batch: Batch, source: StoredSource) -> None:
    """The reviews of tasks, the places that late walks take, and what to say of the new walks."""
    ids = {result.summary.trajectory_id for result in checked.new}
    new = [walk for walk in checked.walks if walk.trajectory_id in ids]
    known = [set(view.log.candidates) for view in checked.seen.values()] or [set()]
    checked.candidates = [each for each in batch.candidates if not all(each in some for some in known)]
    replaces = batch.replaces
    if replaces is None and new and any(map(may_be_missing, source.account.counted)):
        replaces = late_walks([walk.fields for walk in source.walks], [walk.fields for walk in new], ())
    checked.replaces = {gap: name for gap, name in (replaces or {}).items() if name in ids}
    checked.notes += unpaired_note(new)
    checked.notes += (f"{name} came late, and counts in place of {gap}." for gap, name in checked.replaces.items())
    if early := sum(each.awaits_verdict and each.said.trajectory_id in ids for each in batch.readings):
        checked.allowed.append(UNJUDGED)
        checked.notes.append(f"--allow {UNJUDGED} publishes {many(early, 'walk')} with no verdict, as they are.")


def _find(checked: CheckedBatch, source: StoredSource, limits: Limits) -> None:
    summaries = [result.summary for result in checked.new]
    routes = dict(sorted((walk.trajectory_id, walk.route) for walk in summaries))
    earlier = [walk for walk in source.account.published if walk.trajectory_id not in routes]
    others = {walk.trajectory_id: walk.route for walk in earlier}
    # The logs of formats 1 and 2 have no routes, so there it takes the index.
    sizes = {(walk.main_steps, walk.rows) for walk in summaries if walk.route}
    if alike := [walk.trajectory_id for walk in earlier if not walk.route and (walk.main_steps, walk.rows) in sizes]:
        others |= routes_in(source.index, alike)
    checked.sightings = [each for result in checked.new for each in result.sightings]
    facts = {result.summary.trajectory_id: result.click_facts for result in checked.new if result.click_facts}
    walks = {walk.trajectory_id: walk.fields for walk in checked.walks if walk.trajectory_id in facts}
    checked.sightings += (
        *misplaced(pa.Table.from_batches(facts.values(), CLICK_FACTS), walks),
        *duplicates(routes, others),
        *spellings(summaries, earlier),
        *in_candidates(checked.candidates),
    )
    _read_screens(checked, limits)
    checked.findings = counted(checked.sightings, summaries, summaries, len(checked.candidates))
    stops = limits.stops(checked.findings)
    checked.stops += for_a_dataset(stops) if any(to.converted for to in checked.seen) else stops
    checked.allowed += limits.let_through(each.name for each in checked.findings)


def _read_screens(checked: CheckedBatch, limits: Limits) -> None:
    """Those that would be stored. It takes longest, so it comes last."""
    options, new = checked.encoder.options, {result.summary.trajectory_id for result in checked.new}
    places = [(replace(to, dry_run=False), view.log) for to, view in checked.seen.items()]
    stored = (walk for walk in checked.walks if not places or any(to.stores(walk, log) for to, log in places))
    faulty = {result.summary.trajectory_id for result in checked.new if result.problems}
    shown = list(shown_in(walk for walk in stored if walk.trajectory_id in new - faulty))
    if limits.wants_screens_read and can_read() and not (places and checked.problems):
        search = ScreenSearch(checked.sightings, cache_root(options.cache_dir), options.workers)
        checked.sightings += search.sightings(shown, options.progress)
        checked.screens_read = True
    elif limits.wants_screens_read or limits.public:
        checked.sightings += unread({each.trajectory_id for each in shown})
