"""The kinds of finding, and how they are counted and shown."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from agentnet_wm.core.counts import Rate, WalkSummary, grouped, rate
from agentnet_wm.core.text import many
from agentnet_wm.findings.secrets import Match, identity_of, masked

MISPLACED, UNREAD = "misplaced-actions", "unread-screens"
PRIVATE = ("secrets", "personal-data")

_OF_ROWS = {
    "unparsed-actions": "The action is not understood",
    "off-screen-points": "A point lies off the screen",
    "fraction-points": "A point looks like fractions of the screen, not pixels",
    "blank-screens": "A screen is all one colour",
    "unreadable-trees": "An accessibility tree is empty, cut off or of an unknown kind",
}
_OF_WALKS = {
    "no-transitions": "A run has actions, and none of them became a transition",
    MISPLACED: "The actions do not fit the screens",
    "duplicate-walks": "The actions and screens are those of another walk",
    "application-spellings": "The application is spelled another way elsewhere",
    "secrets": "A text looks like a secret",
    "personal-data": "A text looks like personal data",
    UNREAD: "The text on the screens was not read",
}
NAMES = (*_OF_ROWS, *_OF_WALKS)
_EXAMPLES, _MOST_PLACES, _MOST_VALUES = 5, 20, 10


class Sighting(NamedTuple):
    name: str
    trajectory_id: str
    transition_id: str | None = None
    detail: str = ""
    """It never quotes the data, which may hold a secret."""
    in_candidate: bool = False
    """Whether it is in the review of a task, which `trajectory_id` then names."""
    match: Match | None = None
    file: str | None = None
    """Of a batch, within its walk."""

    @property
    def unit(self) -> str:
        if self.name in _OF_WALKS:
            return "candidates" if self.in_candidate else "walks"
        return "branch" if "/branch_" in (self.transition_id or "").rpartition("/step_")[2] else "main"


@dataclass(frozen=True)
class Places:
    """Where one value is."""

    kind: str
    rows: tuple[str, ...]
    """A walk's own id stands for its description."""
    files: tuple[str, ...]

    def __str__(self) -> str:
        def listed(names: Sequence[str], noun: str) -> str:
            rest = f", and {len(names) - _MOST_PLACES:,} more that `audit --json` lists" * (len(names) > _MOST_PLACES)
            return f"{many(len(names), noun)} ({', '.join(names[:_MOST_PLACES])}{rest})"

        files = f" and {listed(self.files, 'file')}" if self.files else ""
        return f"One {self.kind} is in {listed(self.rows, 'row')}{files}."


@dataclass(frozen=True)
class Finding:
    """Something that looks wrong. `str()` says what, how often, and where.

    Attributes:
        name: Such as "unparsed-actions", as `allow` and `fail_on` take it.
        counts: By "main" and "branch" transitions, or by "walks" and task "candidates". Each has a `count`, `of` and
            `value`, their share.
        examples: A few of the ids, each with what was seen. A secret itself is never given.
        values: For secrets and personal data, each value's `kind`, and all the `rows` and `files` that have it.
    """

    name: str
    counts: dict[str, Rate]
    examples: tuple[str, ...]
    values: tuple[Places, ...] = ()

    @property
    def share(self) -> float:
        """The largest among its counts."""
        return max(each.value or 0 for each in self.counts.values())

    def __str__(self) -> str:
        units = {"main": "main transitions", "branch": "branches", "walks": "walks", "candidates": "task candidates"}
        counts = " and ".join(f"{n.count:,} of {n.of:,} {units[unit]}" for unit, n in self.counts.items() if n.count)
        head = f"{self.name}: {(_OF_ROWS | _OF_WALKS)[self.name]}, in {counts}. See {'; '.join(self.examples)}."
        rest = [f"`audit --json` lists all {len(self.values):,} values."] * (len(self.values) > _MOST_VALUES)
        return " ".join([head, *map(str, self.values[:_MOST_VALUES]), *rest])


def counted(
    sightings: Iterable[Sighting], walks: Sequence[WalkSummary], rows: Sequence[WalkSummary], candidates: int
) -> list[Finding]:
    """`rows` are those of the `walks` whose transitions were looked at."""
    main = sum(walk.main_steps for walk in rows)
    totals = {
        "main": main,
        "branch": sum(walk.rows for walk in rows) - main,
        "walks": len(walks),
        "candidates": candidates,
    }
    found, by_name = [], grouped(sightings, lambda each: each.name)
    for name in (name for name in NAMES if name in by_name):
        own = sorted(
            set(by_name[name]),
            key=lambda each: (each.trajectory_id, each.transition_id or "", each.detail, each.match or ()),
        )
        places = grouped(own, lambda each: each.transition_id if each.name in _OF_ROWS else each.trajectory_id)
        counts = Counter(same[0].unit for same in places.values())
        units = ("main", "branch") if name in _OF_ROWS else ("walks", *counts.keys() - {"walks"})
        # One of each kind comes before a second of any.
        firsts = [same[0] for same in grouped(own, lambda each: each.detail).values()]
        seconds = (same[0] for same in places.values())
        # A misreading is one of a whole group of walks, and each group needs its own advice.
        shown = firsts if name == MISPLACED else list(dict.fromkeys([*firsts, *seconds]))[:_EXAMPLES]
        examples = tuple(
            masked(f"{each.transition_id or each.trajectory_id}{f' ({each.detail})' * bool(each.detail)}")
            for each in shown
        )
        found.append(Finding(name, {unit: rate(counts[unit], totals[unit]) for unit in units}, examples, _places(own)))
    return found


def _places(sightings: Iterable[Sighting]) -> tuple[Places, ...]:
    found = []
    for own in grouped((each for each in sightings if each.match), lambda e: e.match and identity_of(e.match)).values():
        rows = dict.fromkeys(each.transition_id or each.trajectory_id for each in own)
        files = sorted({f"{each.trajectory_id}/{each.file}" for each in own if each.file})
        kind = min(each.match.kind for each in own if each.match)
        found.append(Places(kind, tuple(map(masked, rows)), tuple(map(masked, files))))
    return tuple(found)


def unread(walks: Iterable[str]) -> list[Sighting]:
    return [Sighting(UNREAD, name) for name in walks]


def on_reading(were_read: bool) -> str:
    if were_read:
        return "The text on the screens was read. Names, faces and text in photographs are not found."
    return "The text on the screens was not read. --deep reads it, with the extra `ocr`."
