"""A dataset or a batch as the pages need it: its walks to list and search, and each one's rows."""

import secrets
import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from itertools import pairwise
from typing import Generic, Self, TypeVar

import pyarrow as pa
import pyarrow.compute as pc
from blake3 import blake3

from agentnet_wm.audit.figures import figures
from agentnet_wm.audit.sections import charts
from agentnet_wm.core.account import Account, corrected, is_empty, withdrawn
from agentnet_wm.core.counts import NOT_RECORDED_TEXT, grouped, tally
from agentnet_wm.core.errors import Error
from agentnet_wm.core.labels import SPLITS, VERDICTS, Side
from agentnet_wm.core.text import many
from agentnet_wm.dataset.ledger import LedgerRow
from agentnet_wm.dataset.rows import Row, runs
from agentnet_wm.dataset.source import Source, walk_of
from agentnet_wm.dataset.trees import RowTrees
from agentnet_wm.findings.findings import Finding, Sighting
from agentnet_wm.screens.image_files import thumbnail
from agentnet_wm.viewer.private import Redacting

_FILTERS: dict[str, Callable[[LedgerRow], str | int | None]] = {
    "round": lambda walk: walk.round,
    "split": lambda walk: walk.summary.split,
    "application": lambda walk: walk.fields.application,
    "outcome": lambda walk: listed_outcome(walk),
}
_SEARCHED = ("trajectory_id", "split_key", "instruction", "application", "hint_text", "judge_rationale")
_ORDER = (*SPLITS, *VERDICTS)
_A_PAGE = 50
_KEPT_BLOCKS = 8  # one side of each, of up to 100 MB, though a `before` is far smaller

_Item = TypeVar("_Item")


class NotShown(Error):
    """A link leads to a walk or a transition that is not here."""

    def __init__(self, message: str, walk: str | None = None) -> None:
        super().__init__(message)
        self.walk = walk
        """The walk whose page says more."""


@dataclass
class BatchChecks:
    """What `append` would say of a batch, as far as its files have been checked."""

    walks: int
    checked: int = 0
    finished: bool = False
    problems: dict[str, str | None] = field(default_factory=dict)
    """Each with its walk, if it has one that is shown."""
    findings: Sequence[Finding] = ()
    sightings: Mapping[str, Sequence[Sighting]] = field(default_factory=dict)
    """By walk."""
    on_reading: str = ""


@dataclass(frozen=True)
class Listing(Generic[_Item]):
    """One page of a long list."""

    items: Sequence[_Item]
    found: int
    page: int
    pages: int
    asked: dict[str, str]

    @classmethod
    def of(cls, found: Sequence[_Item], query: Mapping[str, str], asked: dict[str, str], size: int = _A_PAGE) -> Self:
        pages = max(1, -(-len(found) // size))
        number = min(number_in(query.get("page")) or 1, pages)
        return cls(found[(number - 1) * size : number * size], len(found), number, pages, asked)


class Catalog:
    def __init__(self, source: Source, title: str, notes: Sequence[str], checks: BatchChecks | None = None) -> None:
        """All that depends on the number of rows is done here, once, so that no page waits for it."""
        self.title, self.notes, self.published = title, notes, bool(source.pins)
        self.checks, self.account, self.total = checks, source.account, source.account.denominators
        self.unlike_info = _unlike_info(source.account, "info" if self.published else "append")
        self.redacting: Redacting | None = None
        """For a batch."""
        self.run = secrets.token_hex(4)
        """It is in each image's address, since the next dataset may use the same port."""
        self.charts = charts(figures(source, source.index, source.account))
        self.walks = {walk.id: walk for walk in sorted(source.walks, key=lambda walk: (walk.round, walk.id))}
        self.tallies = {name: self._tallies(name) for name in _FILTERS}
        self._source, self._pieces = source, defaultdict[str, list[pa.RecordBatch]](list)
        self._texts = {name: _searched_text(walk) for name, walk in self.walks.items()}
        for batch in source.index.to_batches():
            for start, stop in pairwise(runs(batch, "trajectory_id").tolist()):
                self._pieces[batch["trajectory_id"][start].as_py()].append(batch[start:stop])
        self.rows, self.siblings = lru_cache(16)(self._rows), lru_cache(256)(self._siblings)
        kept = lru_cache(_KEPT_BLOCKS * self.published)  # a batch's files may be edited meanwhile
        self._files, self._trees = kept(source.screens.files), kept(source.trees.to_compare)
        self._locks = defaultdict[object, threading.Lock](threading.Lock)
        self._thumbnail = lru_cache(4096)(lambda name, side, _: thumbnail(self.screen(name, side)))

    @classmethod
    def of(cls, dataset: Source) -> Self:
        title = " + ".join(f"{pin.location} at {pin.revision}" for pin in dataset.pins)
        return cls(dataset, title, dataset.account.limitations())

    def walk(self, name: str) -> LedgerRow:
        if name not in self.walks:
            raise NotShown(f"There is no walk {name!r} here.")
        return self.walks[name]

    def row(self, name: str) -> Row:
        """Perhaps not examined."""
        walk = self.walks.get(walk_of(name))
        for row in self.rows(walk.id) if walk else ():
            if row.transition_id == name:
                return row
        reason = absence(walk) if walk else None
        raise NotShown(reason or f"There is no transition {name!r} here.", walk.id if walk else None)

    def examined(self, name: str) -> Row:
        return next(row for row in self.siblings(walk_of(name), self.row(name).step) if row.transition_id == name)

    def listing(self, query: Mapping[str, str]) -> Listing[LedgerRow]:
        asked = {name: query[name] for name in (*_FILTERS, "finding", "search") if query.get(name)}
        words = asked.get("search", "").casefold().split()
        in_rows = {word: set(self.rows_with(word)["trajectory_id"].unique().to_pylist()) for word in words}
        found = [
            walk
            for walk in self.walks.values()
            if all(_value(walk, name) == asked[name] for name in _FILTERS if name in asked)
            and ("finding" not in asked or asked["finding"] in self.findings_in(walk))
            and all(word in self._texts[walk.id] or walk.id in in_rows[word] for word in words)
        ]
        return Listing.of(found, query, asked)

    def walks_with(self, word: str) -> list[str]:
        """The ids of those that a search for this word finds."""
        return [name for name, text in self._texts.items() if word.casefold() in text]

    def rows_with(self, word: str) -> pa.Table:
        """The ids of those whose own id or caption has this word. A caption is made of the action and its target."""
        found = pc.match_substring(self._row_texts, word.strip('“”"'), ignore_case=True)
        return self._source.index.select(["transition_id", "trajectory_id"]).filter(found)

    @cached_property
    def _row_texts(self) -> pa.ChunkedArray:
        index = self._source.index
        code, kind = (pc.struct_field(index["action"], name) for name in ("executed", "kind"))
        plain = pc.replace_substring_regex(code, r"\b[xy]=", "")
        texts = (index["transition_id"], kind, pc.struct_field(index["action_target"], "name"), plain)
        return pc.binary_join_element_wise(*texts, "\n", null_handling="replace")

    def findings_in(self, walk: LedgerRow) -> dict[str, list[Sighting]]:
        """By their name. Only a batch's are known."""
        return grouped(self.checks.sightings.get(walk.id, ()) if self.checks else (), lambda each: each.name)

    def screen(self, name: str, side: Side) -> bytes:
        """The image file, as it is stored."""
        row = self.row(name)
        if row.examined and getattr(row, side) is None:
            raise NotShown(f"{name} has no screen {side} its action.", row.trajectory_id)
        with self._locks[row.block, side]:  # a page asks for many thumbnails at once, and they share one read
            return bytes(self._files(row.block, side).view(row))

    def thumbnail(self, name: str, side: Side) -> bytes:
        return self._thumbnail(name, side, None if self.published else blake3(self.screen(name, side)).digest())

    def lacks_screens(self, row: Row) -> bool:
        """False until that is known. Of a batch's rows, only a terminal's has its kind of action from the start."""
        is_known = row.examined or (not self.published and row.columns["action"]["kind"] is not None)
        return is_known and not (row.before or row.after or row.fault)

    def trees(self, row: Row) -> RowTrees:
        return self._trees(row.block).of(row)

    def _rows(self, walk: str) -> list[Row]:
        """At once, so perhaps not examined. Every page has them in this order, with a proposer's branches together."""
        rows = (row for piece in self._pieces.get(walk, ()) for row in self._source.as_known(piece))
        groups = grouped(rows, lambda row: (row.step, row.transition_role, row.candidate_origin or ""))
        return [row for group in groups.values() for row in group]

    def _siblings(self, walk: str, step: int) -> Sequence[Row]:
        return self._source.examined([row for row in self.rows(walk) if row.step == step])

    def _tallies(self, name: str) -> dict[str, Counter[str]]:
        """By a filter's value: its walks and the transitions that can be looked at. Withdrawn walks count apart."""
        found: dict[str, Counter[str]] = {}
        for walk in sorted(self.walks.values(), key=lambda walk: _place(_FILTERS[name](walk))):
            shown, main = walk.stored and not walk.withdrawn, walk.summary.main_steps
            counts = {
                "walks": int(name == "outcome" or not walk.withdrawn),
                "main": main * shown,
                "branch": (walk.summary.rows - main) * shown,
            }
            found.setdefault(_value(walk, name), Counter()).update(counts)
        return found


def number_in(text: str | None) -> int:
    """From an address. Whatever is no number is 0."""
    return int(text[:9]) if text and text.isdecimal() else 0


def listed_outcome(walk: LedgerRow) -> str:
    return "withdrawn" if walk.withdrawn else walk.outcome if walk.valid else "invalid"


def listed_reason(walk: LedgerRow) -> str | None:
    """Why it is listed under that outcome, where its verdict does not say."""
    reason = "no action was taken, so it counts as a failure" if walk.empty else walk.invalid_reason
    return next((notice.reason for notice in walk.notices if notice.kind == "withdraw"), reason)


def absence(walk: LedgerRow) -> str | None:
    """Why its transitions are not shown, if it has any and they are not."""
    for notice in (notice for notice in walk.notices if notice.kind == "withdraw"):
        earlier = "" if walk.summary.erased else " An earlier revision has them."
        return f"{walk.id} was withdrawn in {notice.revision}, so its transitions are not shown.{earlier}"
    if walk.summary.erased:
        return f"{walk.id} was erased. Only its verdict and its counts are left."
    if walk.summary.rows and not walk.stored:
        return f"This dataset does not store the transitions of {walk.id}. Add the other half with --also."
    return None


def _unlike_info(account: Account, command: str) -> list[str]:
    """Why the pages' numbers are not those in the command's tables, which count each walk as it was published."""
    gone, now = withdrawn(account.notices), corrected(account.notices)
    kept = [walk for walk in account.counted if walk.trajectory_id not in gone]
    whole, left = tally(account.counted, account.stored), tally(kept, account.stored)
    changed = sum(now.get(walk.trajectory_id, walk.outcome) != walk.outcome for walk in kept)
    empty = sum(is_empty(walk) and walk.outcome != "failure" for walk in account.walks)
    reasons = {
        f"Withdrawn: {many(len(gone), 'walk')}, with {whole.main - left.main:,} main and "
        f"{whole.branch - left.branch:,} branch transitions, which this page leaves out. The tables of {command} "
        f"still count them, and so give {whole.main:,} main and {whole.branch:,} branch.": len(gone),
        f"Corrected: {many(changed, 'walk')}. This page goes by the new verdict, and the tables of {command} by the "
        "one that was published.": changed,
        f"Empty, yet judged a success or partial: {many(empty, 'walk')}. A walk with no action counts as a failure "
        f"on this page, and the tables of {command} go by its verdict.": empty,
    }
    return [reason for reason, count in reasons.items() if count]


def _searched_text(walk: LedgerRow) -> str:
    texts = (
        listed_reason(walk),
        *(each.reason for each in walk.notices),
        *(getattr(walk.fields, name) for name in _SEARCHED),
    )
    return "\n".join(filter(None, texts)).casefold()


def _place(value: str | int | None) -> tuple[int, str | int]:
    """The closed sets keep their own order, and what was not recorded comes last."""
    return (_ORDER.index(value) if value in _ORDER else len(_ORDER) + (value is None)), value or ""


def _value(walk: LedgerRow, name: str) -> str:
    value = _FILTERS[name](walk)
    return NOT_RECORDED_TEXT if value is None else str(value)
