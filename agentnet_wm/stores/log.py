"""The log: one immutable entry per commit, each naming the digest of the one before. It is the truth."""

import hashlib
import json
import uuid
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property, reduce
from operator import or_
from typing import Annotated, Any, Literal, get_args

from pydantic import BaseModel, ConfigDict, Field, JsonValue, ValidationError

from agentnet_wm.core.account import Account, Candidate, Notice, declared_limits, reviews_after
from agentnet_wm.core.counts import WalkSummary, count, tally
from agentnet_wm.core.errors import Error, RevisionError
from agentnet_wm.core.labels import CONFIGS, OUTCOMES, Config, Encoding, Outcome, Split, Verdict
from agentnet_wm.core.splits import SPLIT_RULE, Splits
from agentnet_wm.core.summary import FileTally, Summary
from agentnet_wm.core.version import __version__

FORMAT = 3

# Also what keeps a path in someone else's log inside the dataset and the cache.
PART_PATH = r"^(data|index|walks)/(train|val|test)/part-[0-9]{5,}-[0-9a-f]{12}\.parquet$"

Kind = Literal["round", "prose", "withdraw", "correct", "verdicts"]
_KINDS = get_args(Kind)
_Digest = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]


class _Record(BaseModel):
    model_config = ConfigDict(frozen=True, extra="ignore")


class StoredFile(_Record):
    path: str = Field(pattern=PART_PATH)
    config: Config
    split: Split
    rows: int
    size: int
    sha256: _Digest


class Prose(_Record):
    """The owner's part of the card."""

    sections: dict[str, str]
    metadata: dict[str, JsonValue]
    other_half: str | None = None
    """Its Hub location, or else only its name: a path means nothing to the card's readers."""


class Amendment(_Record):
    """What a notice says of walks that are already published."""

    trajectory_ids: tuple[str, ...]
    reason: str
    outcome: Outcome | None = None
    """For a correction."""


class Entry(_Record):
    format: int
    min_reader: int
    dataset_id: str
    kind: Kind
    name: str = Field(pattern=r"^(round|notice)[1-9][0-9]*$")
    time: str = Field(pattern=r"^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ$")
    writer: str
    previous: _Digest | None
    outcomes: tuple[Outcome, ...]
    split_rule: str
    files: tuple[StoredFile, ...] = ()
    walks: tuple[WalkSummary, ...] = ()
    prose: Prose | None = None
    """Set where it changes."""
    amendment: Amendment | None = None
    human_verdicts: dict[str, Verdict] | None = None
    """Of formats 1 and 2, which name no reviewer."""
    reviews: dict[str, dict[str, Verdict | None]] | None = None
    kept_splits: dict[str, Split] | None = None
    """From this entry on, these recordings have another split than the rule gives."""
    converted_from: str | None = None
    """For a round that was copied from a dataset with no log."""
    erasure: Amendment | None = None
    """Which of this round's walks a copy left out, and why."""
    candidates: tuple[Candidate, ...] | None = None
    """The reviews of tasks that came with the batch, and that no earlier entry has."""
    encoding: Encoding = "png"
    """Of the screens. It is the same in every entry."""
    allowed: tuple[str, ...] = ()
    """What would have stopped it, and was let through."""
    screens_read: bool = False
    """Whether the text on this round's screens was read for secrets and personal data."""
    redacted: int | None = None
    """In a copy that was redacted, how many texts its owner named."""
    replaces: dict[str, str] = {}
    """By the id that was published for a draw with no walk, the walk of this round that came late for it."""

    @property
    def notices(self) -> Iterator[Notice]:
        if said := self.amendment:
            for name in said.trajectory_ids:
                yield Notice(self.name, self.time, self.kind, name, said.outcome, said.reason)
        for name, late in self.replaces.items():
            yield Notice(self.name, self.time, "replace", name, None, f"{late} arrived later, and counts in its place.")


def entry_path(number: int) -> str:
    return f"log/{number:06d}.json"


def digest_of(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


@dataclass(frozen=True)
class Log:
    texts: tuple[str, ...] = ()
    """The entries exactly as stored, which is what their digests cover."""
    entries: tuple[Entry, ...] = ()

    @classmethod
    def parse(cls, texts: Iterable[str], location: str, revision: str | None = None) -> "Log":
        """The log up to `revision`, or all of it. Later entries are not read, so a pin outlives newer formats."""
        read: list[str] = []
        entries: list[Entry] = []
        for number, text in enumerate(texts, 1):
            where = f"{location}: {entry_path(number)}"
            entries.append(_parse_entry(text, where))
            if entries[-1].previous != (digest_of(read[-1]) if read else None):
                raise Error(f"{where} does not follow the entry before it. One of the two has been altered.")
            read.append(text)
            if entries[-1].name == revision:
                break
        if revision is not None and entries and entries[-1].name != revision:
            names = ", ".join(entry.name for entry in entries)
            raise RevisionError(f"{location} has no revision {revision!r}. It has: {names}.")
        return cls(tuple(read), tuple(entries))

    def __len__(self) -> int:
        return len(self.entries)

    def next_entry(
        self, kind: Kind, outcomes: tuple[Outcome, ...], encoding: Encoding = "png", **contents: Any
    ) -> Entry:
        return Entry(
            format=FORMAT,
            min_reader=FORMAT,
            dataset_id=self._dataset_id(),
            kind=kind,
            name=f"round{len(self.rounds) + 1}" if kind == "round" else f"notice{len(self) - len(self.rounds) + 1}",
            time=datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ"),
            writer=f"agentnet-wm {__version__}",
            previous=self.digest,
            outcomes=outcomes,
            split_rule=SPLIT_RULE,
            encoding=self.encoding if self else encoding,
            **contents,
        )

    def continued(self, entry: Entry) -> "Log":
        """With an entry of another log, which a copy has changed. Its files keep the columns of their format."""
        changes = {"previous": self.digest, "dataset_id": self._dataset_id(), "min_reader": FORMAT}
        return self.extended(entry.model_copy(update=changes))

    def _dataset_id(self) -> str:
        """A copy that differs from its first entry on is another dataset, and no cache may take one for the other."""
        return self.entries[0].dataset_id if self else str(uuid.uuid4())

    def extended(self, entry: Entry) -> "Log":
        return Log((*self.texts, entry.model_dump_json(indent=1) + "\n"), (*self.entries, entry))

    @property
    def revision(self) -> str:
        return self.entries[-1].name

    @property
    def digest(self) -> str | None:
        """It covers every entry and, through them, every file."""
        return digest_of(self.texts[-1]) if self.texts else None

    @property
    def format(self) -> int:
        """The format that the dataset was created in, which fixes its columns."""
        return self.entries[0].format if self.entries else FORMAT

    @property
    def encoding(self) -> Encoding:
        return self.entries[0].encoding

    @property
    def outcomes(self) -> tuple[Outcome, ...]:
        """They only ever narrow, and never so that a walk is affected."""
        return self.entries[-1].outcomes

    @property
    def prose(self) -> Prose | None:
        return next((entry.prose for entry in reversed(self.entries) if entry.prose), None)

    @cached_property
    def rounds(self) -> tuple[Entry, ...]:
        return tuple(entry for entry in self.entries if entry.kind == "round")

    @cached_property
    def walks(self) -> dict[str, WalkSummary]:
        return {walk.trajectory_id: walk for entry in self.entries for walk in entry.walks}

    @cached_property
    def stored(self) -> set[str]:
        """The ids of the walks whose transitions are here."""
        return {name for name, walk in self.walks.items() if walk.outcome in self.outcomes and not walk.erased}

    @cached_property
    def kept_splits(self) -> Splits:
        return {key: split for entry in self.entries for key, split in (entry.kept_splits or {}).items()}

    @property
    def converted(self) -> list[Entry]:
        return [entry for entry in self.rounds if entry.converted_from]

    @cached_property
    def notices(self) -> tuple[Notice, ...]:
        return tuple(notice for entry in self.entries for notice in entry.notices)

    @property
    def candidates(self) -> list[Candidate]:
        return [candidate for entry in self.entries for candidate in entry.candidates or ()]

    def files(self, config: Config) -> list[StoredFile]:
        return [file for entry in self.entries for file in entry.files if file.config == config]

    def up_to(self, number: int) -> "Log":
        """Its first `number` entries."""
        return Log(self.texts[:number], self.entries[:number])

    def head_json(self) -> str:
        """The whole log in one file, so that opening takes the same few requests at any round."""
        head = {"revision": self.revision, "rounds": len(self.rounds), "digest": self.digest, "log": self.texts}
        return json.dumps(head, indent=1) + "\n"


def notices_in(logs: Sequence[Log]) -> tuple[Notice, ...]:
    """A notice counts whichever half it was given to. The sort is stable, so one log keeps its own order."""
    notices = (notice for log in logs for notice in log.notices)
    return tuple(sorted(notices, key=lambda notice: notice.time) if len(logs) > 1 else notices)


def account_of(*logs: Log) -> Account:
    """Of one dataset, or of halves together."""
    owner = owners(logs)
    walks = [logs[number].walks[name] for name, number in owner.items()]
    stored = {name for name, number in owner.items() if name in logs[number].stored}
    said = (entry for log in logs for entry in log.entries if entry.kind == "verdicts")
    verdicts = dict[str, dict[str, Verdict]]()
    for entry in sorted(said, key=lambda entry: entry.time) if logs[1:] else said:
        verdicts = reviews_after(verdicts, entry.reviews or {"": entry.human_verdicts or {}})
    declared = (limit for log in logs if log.prose for limit in declared_limits(log.prose.sections.get("limits", "")))
    attempts_known = not any(log.converted for log in logs)
    # Each half has the whole list, as it has the whole ledger.
    candidates = list(reduce(or_, (Counter(log.candidates) for log in logs), Counter[Candidate]()).elements())
    allowed = dict.fromkeys((name, entry.name) for log in logs for entry in log.entries for name in entry.allowed)
    limits = list(dict.fromkeys(declared))
    unread = {entry.name for log in logs for entry in log.rounds if not entry.screens_read}
    read = {entry.name: entry.name not in unread for log in logs for entry in log.rounds}
    return Account(walks, stored, notices_in(logs), verdicts, limits, attempts_known, candidates, tuple(allowed), read)


def summary_of(*logs: Log) -> Summary:
    """Of one dataset, or of halves together."""
    account = account_of(*logs)
    by_round = {entry.name: list[WalkSummary]() for log in logs for entry in log.rounds}
    round_of = {walk.trajectory_id: entry.name for log in logs[::-1] for entry in log.rounds for walk in entry.walks}
    for walk in account.counted:
        by_round[round_of[walk.trajectory_id]].append(walk)
    files = {config: [file for log in logs for file in log.files(config)] for config in CONFIGS}
    return Summary(
        revision=" + ".join(dict.fromkeys(log.revision for log in logs)),
        outcomes=tuple(outcome for outcome in OUTCOMES if any(outcome in log.outcomes for log in logs)),
        counts=count(account.counted, account.stored),
        by_round={name: tally(walks, account.stored) for name, walks in by_round.items()},
        files={config: FileTally(len(held), sum(file.size for file in held)) for config, held in files.items()},
        notices=tuple(account.notices),
    )


def owners(logs: Sequence[Log]) -> dict[str, int]:
    """For each walk, the log that speaks for it: the first that erased it, or else stores it, or else has it."""
    owner: dict[str, int] = {}
    for number, log in enumerate(logs):
        for name in log.walks:
            first = logs[owner.setdefault(name, number)]
            if (log.walks[name].erased, name in log.stored) > (first.walks[name].erased, name in first.stored):
                owner[name] = number
    return owner


def texts_in_head(head_json: bytes) -> list[str]:
    """The entries that HEAD.json repeats. None if it is damaged, since the log can stand in for it."""
    try:
        head = _Head.model_validate_json(head_json)
    except ValidationError:
        return []
    # The chain vouches for every entry but the last.
    return head.log if head.log and digest_of(head.log[-1]) == head.digest else []


class _Head(_Record):
    digest: str
    log: list[str]


class _Envelope(_Record):
    """The keys that every format version keeps."""

    min_reader: int
    kind: str


def _parse_entry(text: str, where: str) -> Entry:
    try:
        envelope = _Envelope.model_validate_json(text)
        if envelope.min_reader > FORMAT or envelope.kind not in _KINDS:
            raise Error(
                f"{where} is a {envelope.kind!r} entry that needs format {envelope.min_reader}, and this version "
                f"reads {', '.join(_KINDS)} entries up to format {FORMAT}. Upgrade agentnet-wm."
            )
        return Entry.model_validate_json(text)
    except ValidationError as invalid:
        error = invalid.errors()[0]
        raise Error(f"{where} is damaged ({' '.join(map(str, (*error['loc'], error['msg'])))}).") from None
