"""Making a checked batch the next round of a dataset."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from agentnet_wm.core.counts import Counts, count
from agentnet_wm.core.errors import Error
from agentnet_wm.core.splits import split_given
from agentnet_wm.core.text import many
from agentnet_wm.findings.findings import Finding
from agentnet_wm.publishing.card import generated_files
from agentnet_wm.publishing.destination import Destination
from agentnet_wm.publishing.encode_walk import EncodedWalk
from agentnet_wm.publishing.gate import CheckedBatch
from agentnet_wm.publishing.parts import write_round
from agentnet_wm.stores.log import Entry, Log, StoredFile
from agentnet_wm.stores.store import View, until_won


@dataclass(frozen=True)
class AppendResult:
    """What `append` did or, in a dry run, would do.

    Attributes:
        location: The dataset.
        round: The number of the round that was made. None if no walk was new.
        revision: The dataset's newest revision afterwards, such as "round3".
        added: The ids of the new walks, whether their transitions are stored or they only join the ledger.
        skipped: The ids of walks that were already there.
        unfinished: The folders of walks marked `"finished": false`.
        unjudged: The runs that wait for a later append, as they have no verdict yet.
        notes: What is worth telling about the batch, a sentence each.
        card_changed: Whether the owner's prose was set or changed.
        counts: Of the new walks: `total`, `by_split`, `by_outcome` and `by_application`, each with the walks
            `attempted` and `stored` and the `main` and `branch` transitions; and `branches_by_proposer`.
        findings: What looks wrong in the new walks, such as actions that are not understood.
        screens_read: Whether the text on their screens was read for that.
    """

    location: str
    round: int | None
    revision: str | None
    added: tuple[str, ...]
    skipped: tuple[str, ...]
    unfinished: tuple[str, ...]
    unjudged: tuple[str, ...]
    notes: tuple[str, ...]
    card_changed: bool
    counts: Counts
    findings: tuple[Finding, ...]
    screens_read: bool


def commit(checked: CheckedBatch, to: Destination) -> AppendResult:
    """`to` is one of the destinations that it was checked against."""
    checked.raise_if_refused()
    view = checked.seen[to]
    if to.dry_run or not (checked.new or view.log or to.converted):
        return _result(checked, to, view.log, _entry(checked, to, view.log, _lacking(checked, view.log), []))
    to.store.prepare(view, checked.encoder.options.public)
    return until_won(partial(_attempt, checked, to), to.store.location)


def _attempt(checked: CheckedBatch, to: Destination) -> AppendResult:
    view = to.store.read_for_writing()  # afresh: encoding may have taken an hour
    log, render = view.log, partial(generated_files, to.store.repo_id)
    outcomes, new = to.outcomes_in(view), _lacking(checked, log)
    to.check_round(log, [*checked.repeats, *(walk.summary.trajectory_id for walk in checked.new)])
    if change := _change(checked, to, view):
        raise Error(f"{to.store.location} {change} while this append ran. Run it again.")
    if log:
        to.store.finish(view, render)
    files = write_round(new, log, outcomes, checked.encoding, checked.encoder)
    if entry := _entry(checked, to, log, new, list(files)):
        to.store.commit(view, log.extended(entry), {file.path: path for file, path in files.items()}, render)
    return _result(checked, to, log, entry)


def _lacking(checked: CheckedBatch, log: Log) -> list[EncodedWalk]:
    return [walk for walk in checked.new if walk.summary.trajectory_id not in log.walks]


def _change(checked: CheckedBatch, to: Destination, view: View) -> str | None:
    """What has happened to the destination since, so that the check no longer holds."""
    log, outcomes = view.log, to.outcomes_in(view)
    for name, summary in ((walk.summary.trajectory_id, walk.summary) for walk in checked.new):
        if log.walks.get(name, summary).content_digest != summary.content_digest:
            return f"was given {name!r} with other content"
    new = [walk for walk in _lacking(checked, log) if not walk.summary.erased]
    to_store = [walk for walk in new if walk.summary.rows and walk.summary.outcome in outcomes]
    is_lost = any(name not in log.walks for name in checked.repeats)
    if is_lost or not all(walk.spool for walk in to_store) or (to_store and log and log.encoding != checked.encoding):
        return "was created or replaced"
    kept = {**checked.kept_splits, **log.kept_splits}
    if any(walk.split != split_given(kept, walk.split_key) for walk in checked.walks):
        return "was given other splits"
    return "was made public" if view.public and not checked.public else None


def _entry(
    checked: CheckedBatch, to: Destination, log: Log, new: Sequence[EncodedWalk], files: list[StoredFile]
) -> Entry | None:
    """A round; or, with no new walk, a notice if the prose or the candidates have changed; or nothing."""
    prose, known = to.prose_after(log), set(log.candidates)
    candidates = tuple(each for each in checked.candidates if each not in known)
    if not (is_round := bool(new or to.converted)) and (not log or (prose == log.prose and not candidates)):
        return None
    return log.next_entry(
        "round" if is_round else "prose",
        to.outcomes_in(View(log)),
        encoding=checked.encoding,
        files=tuple(files),
        walks=tuple(walk.summary for walk in new),
        prose=None if prose == log.prose else prose,
        kept_splits=dict(sorted(checked.kept_splits.items() - log.kept_splits.items())) or None,
        candidates=candidates or None,
        allowed=tuple(checked.allowed) if new or candidates else (),
        screens_read=is_round and checked.screens_read,
        replaces=dict(checked.replaces) if new else {},
        **(to.converted._asdict() if to.converted else {}),
    )


def _result(checked: CheckedBatch, to: Destination, before: Log, entry: Entry | None) -> AppendResult:
    log, new = (before.extended(entry), entry.walks) if entry else (before, ())
    added, notes = {walk.trajectory_id for walk in new}, list(checked.notes)
    if entry and entry.candidates:
        notes.append(f"The batch adds {many(len(entry.candidates), 'task candidate')}.")
    elif checked.candidates and not log:
        notes.append("Its task candidates were not published, as a dataset has to start with a walk.")
    return AppendResult(
        location=to.store.location,
        round=len(log.rounds) if new else None,
        revision=log.revision if log else None,
        added=tuple(sorted(added)),
        skipped=tuple(sorted({*checked.repeats, *(walk.summary.trajectory_id for walk in checked.new)} - added)),
        unfinished=tuple(checked.unfinished),
        unjudged=tuple(checked.unjudged),
        notes=tuple(notes),
        card_changed=bool(entry and entry.prose),
        counts=count(new, log.stored),
        findings=tuple(checked.findings),
        screens_read=checked.screens_read,
    )
