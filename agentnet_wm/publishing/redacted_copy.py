"""Redacting a published round. A walk that changes is encoded again, so all that is derived follows its new pixels."""

import json
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path
from typing import Any

import pyarrow as pa
from blake3 import blake3

from agentnet_wm.core.columns import arrow_schema, columns_of
from agentnet_wm.core.counts import EVIDENCE, UNKNOWN_DIGEST, WalkSummary
from agentnet_wm.core.errors import BatchError
from agentnet_wm.core.labels import SIDES
from agentnet_wm.dataset.ledger import LedgerRow
from agentnet_wm.dataset.stored import read_table
from agentnet_wm.dataset.walk_rows import Columns, ledger_columns
from agentnet_wm.formats.fields import RowFields
from agentnet_wm.formats.walks import InputFile, Links, Observation, Origin, Transition, Walk
from agentnet_wm.publishing.encode_walk import EncodedWalk, EncodeJob, Spool, encode_walk
from agentnet_wm.publishing.parts import Round, Slot, row_groups, rows_of_part, with_new_parts, write_part, write_small
from agentnet_wm.redacting.walks import Redaction
from agentnet_wm.stores.log import Entry, Prose, StoredFile

_GIVEN = ("step", "transition_role", "branch_index", "action_nl", "candidate_origin", "action_target")
_FOLLOWING = ("content_digest", "route", "application", *EVIDENCE)  # what a redaction can change in the log


@dataclass(frozen=True)
class RedactedCopy:
    redaction: Redaction
    location: str
    format: int

    def entry(
        self, entry: Entry, files: Mapping[StoredFile, Path], walks: Sequence[LedgerRow], scratch: Path
    ) -> tuple[Entry, dict[StoredFile, Path]]:
        """`walks` are the entry's."""
        (scratch := scratch / "redacted").mkdir()
        by_id, changed, parts = {walk.id: walk for walk in walks}, dict[str, EncodedWalk](), {}
        for part in (file for file in files if file.config == "default"):
            with tempfile.TemporaryDirectory(dir=scratch) as folder:
                spools, count = [], len(changed)
                for place, (name, rows) in enumerate(groupby(rows_of_part(files[part]), lambda r: r["trajectory_id"])):
                    spools.append(spool := Spool(Path(folder, str(place))))
                    changed |= self._spooled(by_id[str(name)], rows, spool, entry)
                if len(changed) > count:
                    round = Round(walks[0].round, entry.outcomes, self.format, entry.encoding)
                    parts[part] = write_part(
                        row_groups(spools, round), Slot.of(part, scratch), self.format, entry.encoding
                    )
        summaries = {walk.trajectory_id: walk for walk in entry.walks}
        ledger = {name: each.ledger_row for name, each in changed.items()}
        for name, each in changed.items():
            summaries[name] = replace(summaries[name], **{key: getattr(each.summary, key) for key in _FOLLOWING})
        for name, summary in summaries.items():
            if (walk := by_id.get(name)) and (summary.erased or not (walk.stored and summary.rows)):
                summaries[name], ledger[name] = self._without_rows(walk, summary, scratch)
        files = with_new_parts(files, parts, scratch, self.location)
        files = dict(self._with_ledger(file, path, ledger, scratch) for file, path in files.items())
        return entry.model_copy(update=self.texts_of(entry) | {"walks": tuple(summaries.values())}), files

    def texts_of(self, entry: Entry) -> dict[str, Any]:
        clean, notices = self.redaction.cleaner().text, {"amendment": entry.amendment, "erasure": entry.erasure}
        return {
            **{key: said and said.model_copy(update={"reason": clean(said.reason)}) for key, said in notices.items()},
            "candidates": entry.candidates and tuple(map(self.redaction.candidate, entry.candidates)),
            "prose": self.prose(entry.prose),
        }

    def prose(self, prose: Prose | None) -> Prose | None:
        return prose and Prose.model_validate(self.redaction.cleaner().json(prose.model_dump()))

    def _spooled(self, walk: LedgerRow, rows: Iterable[Columns], spool: Spool, entry: Entry) -> dict[str, EncodedWalk]:
        """Returns it if it has changed."""
        with tempfile.TemporaryDirectory(dir=spool.path.parent) as folder:
            stored = [_on_disk(row, Path(folder)) for row in rows]
            given = _walk(walk, tuple(map(_transition, stored)))
            if (cleaned := self.redaction.walk(given, Path(folder))) is given:
                paths = dict.fromkeys(value for row in stored for value in row.values() if isinstance(value, Path))
                spool.path.touch()
                blobs = {path: spool.add(path.read_bytes()) for path in paths}
                spool.save_rows([{k: blobs[v] if isinstance(v, Path) else v for k, v in r.items()} for r in stored])
                return {}
            encoded = encode_walk(EncodeJob(cleaned, spool, encoding=entry.encoding))
            if encoded.problems:
                raise BatchError(encoded.problems)
            self.redaction.check([cleaned], encoded.sightings)
        return {walk.id: encoded}

    def _without_rows(self, walk: LedgerRow, summary: WalkSummary, scratch: Path) -> tuple[WalkSummary, Columns]:
        """Its digests may cover a value in rows that are not here, against which a guess could be tried."""
        cleaned = self.redaction.walk(given := _walk(walk, ()), scratch)
        if cleaned is given and not summary.rows:
            return summary, {}
        evidence: dict[str, Any] = cleaned.fields.model_dump(include={*_FOLLOWING}) | {"environment_hash": None}
        summary = replace(summary, content_digest=UNKNOWN_DIGEST, route=None, **evidence)
        return summary, ledger_columns(cleaned, summary) | evidence

    def _with_ledger(
        self, file: StoredFile, path: Path, changes: Mapping[str, Columns], scratch: Path
    ) -> tuple[StoredFile, Path]:
        rows = read_table(path, file, self.location).to_pylist() if file.config == "walks" else []
        if not any(changes.get(row["trajectory_id"]) for row in rows):
            return file, path
        rows = [row | changes.get(row["trajectory_id"], {}) for row in rows]
        return write_small(pa.Table.from_pylist(rows, arrow_schema("walks", self.format)), Slot.of(file, scratch))


def _on_disk(row: Columns, folder: Path) -> dict[str, Any]:
    """With a path in place of each screen and tree."""
    found: dict[str, Any] = dict(row)
    for name in (column.name for column in columns_of("default") if column.bulky):
        if (value := found.get(name)) is not None:
            data = value["bytes"] if name in SIDES else value.encode()
            found[name] = path = folder / blake3(data).hexdigest(16)
            if not path.exists():
                path.write_bytes(data)
    return found


def _walk(walk: LedgerRow, transitions: tuple[Transition, ...]) -> Walk:
    key, split = str(walk.fields.split_key), walk.summary.split
    return Walk(walk.id, key, walk.fields, walk.extra, transitions, Origin(walk.id), kept_split=split)


def _transition(row: dict[str, Any]) -> Transition:
    executed, origin = row["action"]["executed"], Origin(row["transition_id"])
    is_command = not (row["before"] or row["after"]) and row["action"]["kind"] == "type"

    def file(name: str, is_terminal: bool = False) -> InputFile | None:
        return row[name] and InputFile(row[name], f"`{name}`", origin, in_place_of_screen=is_terminal)

    fields = RowFields.model_validate({name: row[name] for name in _GIVEN} | {"action.executed": executed})
    links = Links(*(row[name] for name in Links.__dataclass_fields__))
    before, after = (Observation(file(s), file(f"{s}_a11y_xml"), file(f"{s}_a11y_text", is_command)) for s in SIDES)
    return Transition(fields, links, before, after, json.loads(row["extra"] or "{}"))
