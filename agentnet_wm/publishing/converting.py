"""Converting someone else's dataset. Each round becomes a batch, with its screens and trees as files on disk."""

import shutil
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import pyarrow.compute as pc
from blake3 import blake3

from agentnet_wm.actions.canonical import canonical
from agentnet_wm.actions.scales import STATED_SCALE
from agentnet_wm.core.counts import WalkSummary, grouped
from agentnet_wm.core.errors import Error
from agentnet_wm.core.labels import SIDES
from agentnet_wm.core.work import Threads, progress_bar
from agentnet_wm.dataset.foreign.blocks import Value
from agentnet_wm.dataset.foreign.mapping import BULKY
from agentnet_wm.dataset.foreign.revision import ForeignDataset
from agentnet_wm.dataset.foreign.source import ForeignSource
from agentnet_wm.dataset.ledger import LedgerRow
from agentnet_wm.dataset.rows import Row, rows_in
from agentnet_wm.dataset.stored import StoredSource
from agentnet_wm.dataset.walk_rows import ledger_columns, summarise
from agentnet_wm.findings.findings import Finding
from agentnet_wm.formats.broken import is_broken
from agentnet_wm.formats.fields import WalkFields
from agentnet_wm.formats.files import BadFile
from agentnet_wm.formats.options import BatchOptions
from agentnet_wm.formats.points import ORIGINAL, size_of
from agentnet_wm.formats.walks import REDACTED, Batch, InputFile, Observation, Reading, Transition, Walk
from agentnet_wm.publishing.card import default_prose, overlaid
from agentnet_wm.publishing.commit import commit
from agentnet_wm.publishing.copy_target import CopyTarget
from agentnet_wm.publishing.destination import Converted, Destination
from agentnet_wm.publishing.encode_walk import EncodedWalk
from agentnet_wm.publishing.erasing import Erasure
from agentnet_wm.publishing.gate import check_batch
from agentnet_wm.redacting.walks import Redaction
from agentnet_wm.stores.log import Log, Prose
from agentnet_wm.stores.scratch import scratch_folder
from agentnet_wm.stores.store import public_name

_FILES_AT_ONCE = 4
_MOST_ROUNDS = 10_000


@dataclass(frozen=True)
class Conversion:
    dataset: ForeignDataset
    source: ForeignSource
    to: CopyTarget
    erasure: Erasure
    prose: Prose | None
    options: BatchOptions
    redaction: Redaction | None
    notes: list[str] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    """Each round's."""

    def run(self) -> None:
        where, by_round = self.dataset.files.location, grouped(self.source.walks, lambda walk: walk.round)
        if min(by_round) < 1 or max(by_round) > _MOST_ROUNDS:
            raise Error(
                f"{where} has rounds from {min(by_round)} to {max(by_round)}, and ours go from 1 to {_MOST_ROUNDS:,}. "
                "To go by its tags instead, or make it one round, pass --map collection_round=."
            )
        held = self.to.read()
        if held and held.entries[0].redacted is not None and not self.redaction:
            raise Error(f"{self.to.store.location} is a redacted copy. Pass --redact again, with the same --text.")
        numbers = range(1, max(by_round) + 1)
        copied = StoredSource([(self.to.store, self.to.view)], self.source.cache_dir).walks if held else []
        salvaged = {walk.id for walk in copied if is_broken(walk.fields.invalid_reason) or REDACTED in walk.extra}
        unlike = [
            entry
            for number, entry in zip(numbers, held.rounds, strict=False)
            if not (entry.converted_from and _same(entry.walks, by_round.get(number, ()), salvaged))
        ]
        self.to.check(where, unlike, self.erasure)
        for number in numbers[len(held.rounds) :]:
            self._convert(number)
        self.to.finish()
        if left_out := sorted({name for shard in self.dataset.shards for name in shard.columns.left_out}):
            names = ", ".join(left_out)
            self.notes.append(f"These columns hold images or bytes that are not screens, and are left out: {names}.")
        self.notes.extend(self.dataset.unlike_its_tags(numbers[-1]))
        self.notes.extend(self.erasure.notes() if self.erasure.ids else ())

    def _convert(self, number: int) -> None:
        walks, files = self.dataset.walks_of(number), self.dataset.files
        erased = {walk.trajectory_id: self._erased(walk) for walk in walks if walk.trajectory_id in self.erasure.ids}
        origin = public_name(files.store) + (f" at {files.view.commit}" if files.view.commit else "")
        texts = len(self.redaction.texts) if self.redaction else None
        converted = Converted(origin, self.erasure.among(walk.summary for walk in erased.values()), texts)
        to = Destination(self.to.store, prose=self._prose(self.to.view.log), round=number, converted=converted)
        with scratch_folder(self.source.cache_dir) as room:
            wanted = [walk for walk in walks if walk.trajectory_id not in erased]
            # Of an erased walk, the gate needs only the recording and its split.
            bare = (
                replace(w, fields=WalkFields(), extra={}, transitions=()) for w in walks if w.trajectory_id in erased
            )
            ready = list(_unpacked(self.source, wanted, room, self.options.progress))
            if self.redaction:
                ready = [self.redaction.walk(walk, room / "files") for walk in ready]
                self.redaction.check(ready, ())
            batch = Batch(tuple(map(Reading.of, (*ready, *bare))))
            with check_batch(batch, self.options, to) as checked:
                shutil.rmtree(room / "files")
                checked.new = [erased.get(walk.summary.trajectory_id, walk) for walk in checked.new]
                result = commit(checked, to)
        self.to.added.append(str(result.revision))
        self.notes.extend(result.notes)
        self.findings.extend(result.findings)
        self.to.read()

    def _erased(self, walk: Walk) -> EncodedWalk:
        """Its files are never fetched, so it has no digest of them."""
        summary = self.erasure.summary(summarise(walk, "erased"))
        return EncodedWalk(summary, self.erasure.ledger_row(ledger_columns(walk, summary)), None, 0, (), frozenset())

    def _prose(self, log: Log) -> Prose:
        """A licence goes with the data."""
        terms = {key: value for key, value in self.dataset.files.header().items() if key.startswith("license")}
        first = overlaid(default_prose(), Prose(sections={}, metadata=terms))
        return overlaid(log.prose or first, self.erasure.prose(self.prose))


def _same(copied: Sequence[WalkSummary], source: Sequence[LedgerRow], salvaged: Collection[str]) -> bool:
    """As far as can be told with no screen fetched. A broken walk was copied as invalid, and with fewer rows."""
    theirs = {walk.id: walk.summary for walk in source}
    return theirs.keys() == {walk.trajectory_id for walk in copied} and all(
        walk.split == (other := theirs[walk.trajectory_id]).split
        and (
            walk.trajectory_id in salvaged or replace(walk, content_digest=other.content_digest, erased=False) == other
        )
        for walk in copied
    )


def _unpacked(source: ForeignSource, walks: Collection[Walk], folder: Path, progress: bool) -> Iterator[Walk]:
    """The walks, with their files written to `folder`. Each distinct one is written once."""
    by_id, reader = {walk.trajectory_id: walk for walk in walks}, source.storage.reader
    rows = rows_in(source.index.filter(pc.field("trajectory_id").isin(list(by_id)))) if walks else []
    files: dict[str, dict[str, InputFile | None]] = {}
    (folder := folder / "files").mkdir()

    def written(value: Value, row: Row, ours: str) -> InputFile | None:
        if value is None:
            return None
        name, origin = f"`{ours}` of {row.transition_id}", by_id[row.trajectory_id].origin
        if isinstance(value, BadFile):
            return InputFile(folder / "none", name, origin, fault=str(value))
        if not (path := folder / blake3(value).hexdigest(16)).exists():
            path.write_bytes(value)
        return InputFile(path, name, origin)

    def unpack(same_file: list[Row]) -> None:
        for block, some in grouped(same_file, lambda row: row.block).items():
            if pool.stopping.is_set():
                return
            values = reader.values(block, BULKY)
            for row in some:
                files[row.transition_id] = {
                    ours: written(values[ours][row.place_in_block], row, ours) for ours in BULKY
                }
            bar.update(len(some))

    bar = progress_bar("Fetching", len(rows), progress)
    with bar, reader.unpacking_in(folder / "unpacked"), Threads(_FILES_AT_ONCE) as pool:
        list(pool.map(unpack, grouped(rows, lambda row: row.block.file).values()))
    for walk in walks:
        own = [files[row.links.transition_id] for row in walk.transitions]
        before, after = ([_observation(each, side) for each in own] for side in SIDES)
        placed = zip(walk.transitions, _shared(before), after, strict=True)
        yield replace(walk, transitions=tuple(_in_pixels(replace(row, before=a, after=b)) for row, a, b in placed))


def _in_pixels(row: Transition) -> Transition:
    if not ((stated := STATED_SCALE.match(given := row.fields.executed)) and (size := size_of(row.before.screen))):
        return row
    fields = row.fields.model_copy(update={"executed": canonical(given, size)})
    return replace(row, fields=fields, extra={**row.extra, ORIGINAL: given[stated.end() :]})


def _observation(files: dict[str, InputFile | None], side: str) -> Observation:
    return Observation(files[side], files[f"{side}_a11y_xml"], files[f"{side}_a11y_text"])


def _shared(starts: list[Observation]) -> Iterator[Observation]:
    """Siblings get one and the same start where its files are the same, which the encoder then opens once."""
    seen: dict[object, Observation] = {}
    for start in starts:
        yield seen.setdefault(tuple(file and (file.path, file.fault) for file in vars(start).values()), start)
