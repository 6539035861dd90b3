"""Copying a dataset, a commit at a time. It keeps no state of its own: the copy's log says what is left to do."""

import shutil
import uuid
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from agentnet_wm.core.errors import Error
from agentnet_wm.core.work import progress_bar
from agentnet_wm.dataset.foreign.revision import ForeignDataset
from agentnet_wm.dataset.foreign.source import ForeignSource
from agentnet_wm.dataset.ledger import LedgerRow
from agentnet_wm.dataset.opening import OpenOptions, open_one
from agentnet_wm.dataset.source import Source
from agentnet_wm.dataset.stored import StoredSource
from agentnet_wm.findings.findings import PRIVATE, UNREAD, Finding, Sighting, unread
from agentnet_wm.findings.inspector import in_candidates
from agentnet_wm.findings.limits import Limits
from agentnet_wm.findings.published import judged, on_screens, sightings_in, with_screens
from agentnet_wm.findings.secrets import Match
from agentnet_wm.formats.options import BatchOptions
from agentnet_wm.formats.walks import Extra
from agentnet_wm.publishing.card import check_card, own_text, read_prose
from agentnet_wm.publishing.converting import Conversion
from agentnet_wm.publishing.copy_target import CopyTarget
from agentnet_wm.publishing.destination import check_encoding, is_public
from agentnet_wm.publishing.erasing import Erasure
from agentnet_wm.publishing.notices import checked_reason
from agentnet_wm.publishing.redacted_copy import RedactedCopy
from agentnet_wm.publishing.reencoding import Reencoding
from agentnet_wm.publishing.workers import Workers
from agentnet_wm.redacting.walks import Redaction, given_texts
from agentnet_wm.screens.ocr import can_read
from agentnet_wm.stores.cache import cache_root
from agentnet_wm.stores.locations import Location, store_at, store_to_read
from agentnet_wm.stores.log import FORMAT, Entry, Log, StoredFile
from agentnet_wm.stores.scratch import scratch_folder
from agentnet_wm.stores.store import CARD, Store, View, card_text, no_tags


@dataclass(frozen=True)
class CopyResult:
    """What `copy` did.

    Attributes:
        location: The copy.
        revision: Its newest revision afterwards, such as "round4".
        added: The revisions that this call added. It is empty if the copy was up to date.
        converted: Whether something else wrote the source, so that it was converted and not copied byte for byte.
        erased: The ids of the walks that were to be erased.
        notes: What is worth telling, or is left for the owner to do, a few sentences each.
        findings: What looks wrong in the rounds that were added, as for `append`.
        screens_read: Whether the text on their screens was read for that.
    """

    location: str
    revision: str
    added: tuple[str, ...]
    converted: bool
    erased: tuple[str, ...]
    notes: tuple[str, ...]
    findings: tuple[Finding, ...]
    screens_read: bool


def copy(
    source: Location,
    dest: Location,
    revision: str | None = None,
    *,
    mapping: Mapping[str, str | None] | None = None,
    erase: str | Iterable[str] = (),
    reason: str | None = None,
    card: Location | None = None,
    redact: bool = False,
    text: str | Iterable[str] = (),
    **options: Any,
) -> CopyResult:
    """Copy a dataset round by round, with the same round numbers, tags, splits and notices.

    One that this package wrote is copied byte for byte, unless `erase`, `redact` or `encoding` changes it. Any
    other is converted. Running it again goes on after an interruption, and brings only the rounds that are new.

    Args:
        source, mapping: As for `open_dataset`, with one source.
        dest: A folder, `hf://datasets/org/name` or `s3://bucket/prefix`: new, or an earlier copy of the source.
        revision: Copy up to this one. The default is the newest.
        erase: The `trajectory_id` of a walk, or of several. The copy gets none of their screens, trees, actions or
            texts, and still counts them.
        reason: Why they are erased. The card shows it.
        card: For converting, as for `append`.
        redact: Take secrets and personal data out, as `redact` does. Walks, ids, rounds and splits stay.
        text: With `redact`, what no pattern finds, such as a name.
        options: Those of `append` that do not say how to read a batch, such as `allow`, `public` and `encoding`.
            The same findings stop a copy. The default encoding is that of an earlier copy at `dest`, or else the
            source's, or else "png". The cache needs room for one round.

    Example:
        wm.copy("gui-wm/agentnet-partial-and-fail-v1", "hf://datasets/me/partial-and-fail")
    """
    ids = frozenset([erase] if isinstance(erase, str) else erase)
    if bool(ids) != (reason is not None):
        raise Error("Erasing takes both the walks' ids and a reason: --erase ID --reason TEXT.")
    reason, prose = checked_reason(reason) if reason is not None else "", read_prose(Path(card)) if card else None
    if text and not redact:
        raise Error("--text is an option of --redact.")
    texts, chosen = given_texts(text) if redact else None, BatchOptions.of(options)
    chosen = replace(chosen, deep=chosen.deep or redact)
    token, cache = chosen.token, cache_root(chosen.cache_dir)
    to = CopyTarget(store_at(dest, cache, token), chosen.public)
    if store_to_read(source, cache, token).location == to.store.location:
        raise Error(f"{to.store.location} cannot be copied onto itself. Choose a new place.")
    opened = open_one(source, revision, OpenOptions(mapping=mapping, token=token, cache_dir=cache))
    if isinstance(opened, ForeignDataset):
        chosen.refuse_for_a_dataset(source, but=("keep_broken", "keep_bytes", "splits_from", "ray"))
        erasure = Erasure(foreign := ForeignSource([opened], cache), ids, reason)
        redaction = None if texts is None else _redaction([foreign], texts, to, ids, chosen)
        (conversion := Conversion(opened, foreign, to, erasure, prose, chosen, redaction)).run()
        notes, findings = conversion.notes, conversion.findings
    elif card or chosen.keep_broken:
        raise Error(f"{opened[0].location} is copied as it is, so --card and --keep-broken do not apply.")
    else:
        chosen.refuse_for_a_dataset(source)
        with scratch_folder(cache) as scratch:
            # Downloads go to the scratch folder and not to the cache, so that they last for one round.
            store = store_to_read(source, scratch / "cache", token)
            stored = StoredSource([(store, opened[1])], scratch, apply_notices=False)
            ids |= {gap for entry in opened[1].log.entries for gap, late in entry.replaces.items() if late in ids}
            erasure = Erasure(stored, ids, reason)
            for notice in stored.later_notices:
                if notice.kind == "withdraw" and notice.trajectory_id not in ids:
                    raise Error(
                        f"{notice.trajectory_id} was withdrawn in {notice.revision}, and a copy up to {revision} would "
                        f"publish it again without that. Copy up to {notice.revision} or later, or pass --erase."
                    )
            notes = list(erasure.notes()) if ids else []
            rounds = (_alone(store, opened[1], number, scratch) for number in range(len(opened[1].log)))
            redaction = None if texts is None else _redaction(rounds, texts, to, ids, chosen, scratch / "cache")
            findings = _copy_entries(store, opened[1], to, erasure, scratch, chosen, redaction)
    if redaction and to.added:
        notes += (*redaction.unfound(), f"{source} still holds what was redacted. Delete it, and clear the caches.")
    if untaggable := to.store.untaggable(to.view.log):
        notes.append(no_tags(to.store.location, untaggable))
    converted, where = isinstance(opened, ForeignDataset), to.store.location
    was_read = all(entry.screens_read for entry in to.view.log.rounds if entry.name in to.added)
    done = tuple(to.added), converted, tuple(sorted(ids)), tuple(notes), tuple(findings), was_read
    return CopyResult(where, to.view.log.revision, *done)


def _redaction(
    rounds: Iterable[Source],
    texts: list[Match],
    to: CopyTarget,
    erased: frozenset[str],
    options: BatchOptions,
    downloads: Path | None = None,
) -> Redaction:
    """All rounds are searched first, since an early one may have a value that only a later one gives away."""
    sightings, extras, held = list[Sighting](), list[Extra](), to.read()
    if held and (was := held.entries[-1].redacted) != len(texts) and (was is None or was > len(texts)):
        how = "without --redact. Choose a new place" if was is None else f"with {was} of --text. Pass them again"
        raise Error(f"{to.store.location} was copied {how}.")
    for source in rounds:
        walks, index = _without(source, erased)
        found = sightings_in(source, walks, source.examiner.examined(index), True, False, options.progress)
        sightings += (*found, *on_screens(source, source.examiner.examined(index), found, options))
        sightings += in_candidates(source.account.candidates)
        extras += (walk.extra for walk in walks)
        if downloads:
            shutil.rmtree(downloads, ignore_errors=True)
    return Redaction(sightings, texts, cache_root(options.cache_dir), extras)


def _alone(store: Store, view: View, place: int, scratch: Path) -> StoredSource:
    """One entry, so a walk that is withdrawn later is looked at too: its bytes are copied."""
    log = Log(view.log.texts[place : place + 1], view.log.entries[place : place + 1])
    return StoredSource([(store, View(log, view.commit))], scratch)


def _without(source: Source, erased: frozenset[str]) -> tuple[list[LedgerRow], pa.Table]:
    walks = [walk for walk in source.walks if walk.id not in erased]
    return walks, source.index.filter(pc.field("trajectory_id").isin(pa.array([w.id for w in walks], pa.string())))


def _copy_entries(
    store: Store,
    view: View,
    to: CopyTarget,
    erasure: Erasure,
    scratch: Path,
    options: BatchOptions,
    redaction: Redaction | None,
) -> list[Finding]:
    source, held = view.log, to.read()
    check_encoding(held, options.encoding, to.store.location)
    encoding = held.encoding if held else options.encoding or source.encoding  # a copy that was begun keeps its own
    reencoding = Reencoding(store.location, source.format, encoding) if encoding != source.encoding else None
    redacting = redaction and RedactedCopy(redaction, store.location, source.format)
    if (erasure.ids or reencoding or redacting) and max(entry.format for entry in source.entries) > FORMAT:
        action = "erase from" if erasure.ids else "encode again"
        raise Error(f"{store.location} is in a newer format than this version can {action}. Upgrade agentnet-wm.")
    if held and not redacting and held.entries[0].redacted is not None and source.entries[0].redacted is None:
        raise Error(f"{to.store.location} is a redacted copy. Pass --redact again, with the same --text.")
    card = card_text(store.small_file(view.commit, CARD), store.location)
    check_card(card)
    both = zip(held.entries, source.entries, strict=False)
    unlike = [own for own, other in both if _outline(own, not redacting) != _outline(other, not redacting)]
    gone = {
        name
        for name, walk in held.walks.items()
        if walk.erased and not unlike and not source.walks.get(name, walk).erased
    }
    if len(held) < len(source) and gone - erasure.ids:  # a later notice may quote them
        raise Error(
            f"{to.store.location} was copied with {', '.join(sorted(gone))} erased. "
            "Pass the same --erase and --reason again."
        )
    to.check(store.location, unlike, erasure)
    first = Log().next_entry("round", source.outcomes, encoding=encoding, prose=erasure.prose(source.prose))
    card = card and erasure.unquoted(own_text(card))
    to.begin(redaction.cleaner().text(card) if card and redaction else card, Log().extended(first))
    limits, findings = replace(Limits.of(options), public=is_public(to.store, to.view, options)), list[Finding]()
    for number, entry in list(enumerate(source.entries, 1))[len(held) :]:
        (room := scratch / "round").mkdir()
        files = _fetched(store, view.commit, entry, room, options.progress)
        alone = _alone(store, view, number - 1, scratch)
        found, checks = _checked(alone, entry, erasure, limits, options, redaction)
        if erasure.ids:
            files = erasure.files(entry, files, source.format, room)
            entry = erasure.entry(entry, files)
        if redacting:
            entry, files = redacting.entry(entry, files, _without(alone, erasure.ids)[0], room)
        if reencoding:
            with Workers(options.workers, sum(walk.rows for walk in entry.walks), options.progress) as workers:
                files = reencoding.files(files, len(to.view.log.rounds) + 1, workers, room)
        changes = {"files": tuple(files), "encoding": encoding, **checks}
        is_exact = not (erasure.ids or reencoding or redacting or checks) and to.view.log.digest == entry.previous
        to.commit(source.up_to(number) if is_exact else to.view.log.continued(entry.model_copy(update=changes)), files)
        findings += found
        shutil.rmtree(room)
        shutil.rmtree(scratch / "cache", ignore_errors=True)
    return findings


def _checked(
    source: Source, entry: Entry, erasure: Erasure, limits: Limits, options: BatchOptions, redaction: Redaction | None
) -> tuple[list[Finding], dict[str, object]]:
    """The gate's findings and limits, for one entry whose rows are encoded already. Also what its log has to add."""
    walks, index = _without(source, erasure.ids)
    sightings = sightings_in(source, walks, index, not redaction, limits.asks_for("blank-screens"), options.progress)
    sightings += in_candidates(erasure.entry(entry, ()).candidates or ())
    is_read = limits.wants_screens_read and can_read()
    if redaction:  # which checks its own work
        sightings = [each for each in sightings if each.name not in PRIVATE]
    elif is_read:
        sightings += on_screens(source, index, sightings, options)
    elif limits.wants_screens_read or limits.public:
        sightings += unread(with_screens(index))
    # A secret that was allowed in a private dataset is not thereby allowed in a public one.
    kept = [pair for pair in source.account.allowed if not (limits.public and pair[0] == "secrets")]
    findings, stops = judged(sightings, walks, replace(source.account, allowed=kept), limits)
    if stops:
        advice = "To take private values out, pass --redact. To leave a walk out, pass --erase and --reason."
        raise Error("\n".join([f"{entry.name} was not copied, because:", *stops, advice]))
    kept_names = [name for name in entry.allowed if not (redaction and name in (*PRIVATE, UNREAD))]
    allowed = (*kept_names, *limits.let_through(each.name for each in findings if each.name not in entry.allowed))
    now: dict[str, object] = {"allowed": allowed, "screens_read": entry.screens_read or (is_read and bool(entry.walks))}
    now |= {"redacted": len(redaction.texts)} if redaction else {}
    return findings, {name: value for name, value in now.items() if value != getattr(entry, name)}


def _outline(entry: Entry, with_digests: bool) -> object:
    """What erasing and another encoding leave as it was."""
    walks = [(walk.trajectory_id, with_digests and walk.content_digest) for walk in entry.walks]
    notice = entry.amendment and (entry.amendment.trajectory_ids, entry.amendment.outcome)
    return entry.name, entry.kind, entry.time, walks, notice, entry.human_verdicts, entry.reviews


def _fetched(store: Store, commit: str | None, entry: Entry, room: Path, progress: bool) -> dict[StoredFile, Path]:
    """Checked against the log. A folder's files are copied, since a commit would link the copy to the original."""
    files, rows = {}, sum(file.rows for file in entry.files if file.config == "default")
    with progress_bar(f"Copying {entry.name}", rows, progress) as bar:
        for file in entry.files:
            path = store.fetch(commit, file)
            files[file] = path if path.is_relative_to(room.parent) else shutil.copyfile(path, room / uuid.uuid4().hex)
            bar.update(file.rows * (file.config == "default"))
    return files
