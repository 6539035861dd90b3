"""Working out walks, branch numbers and parents from whichever columns there are, or saying why that cannot be done."""

import reprlib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple

import pyarrow as pa

from agentnet_wm.core.counts import grouped
from agentnet_wm.core.errors import Error
from agentnet_wm.core.labels import Split
from agentnet_wm.core.splits import as_whole_number, normal_key, split_of
from agentnet_wm.dataset.foreign.files import SPLIT_NAMES, round_named
from agentnet_wm.dataset.foreign.mapping import OF_A_WALK
from agentnet_wm.dataset.foreign.shards import Shard
from agentnet_wm.dataset.foreign.values import ONLY_A_SCREEN, means_something_else, plain, row_fields, valid
from agentnet_wm.formats.broken import invalid
from agentnet_wm.formats.fields import RowFields, WalkFields
from agentnet_wm.formats.files import Json
from agentnet_wm.formats.sequences import UNPAIRED
from agentnet_wm.formats.walks import Observation, Origin, Walk, linked

_TELL_ATTEMPTS_APART = ("attempt", "pool", "hinted")
_WHAT_AND_WHERE = ("trajectory_id", "task_id", "split_key", "walker_version", "split", "step")
_NAME_THE_WALK = (
    'Name a column that tells them apart: mapping={"trajectory_id": "COLUMN"}, or --map trajectory_id=COLUMN.'
)
_NOT_OPENED = Observation(None, None, None)


class RowPlace(NamedTuple):
    shard: Shard
    row: int

    def __str__(self) -> str:
        return self.shard.describe(self.row)


@dataclass(frozen=True)
class FoundWalk:
    name: str
    """What its rows go by. Other attempts at its task may too."""
    walk: Walk
    """Its transitions name no files."""
    round: int
    places: list[RowPlace]
    """Of each transition."""
    names: tuple[str, ...]
    """What a folder or an archive of its files might be called."""
    archives: list[object]
    """Of each transition, where a column names one."""
    neighbours: list[RowPlace]
    """Of each transition, the row that has its other screen. It may be its own."""
    start: RowPlace


class _Read(NamedTuple):
    place: RowPlace
    fields: RowFields
    extra: Json
    of_walk: dict[str, Any]
    archive: object


class Texts:
    """The text of one dataset's shards, by the name that each row's walk goes by."""

    def __init__(self, tables: Mapping[Shard, pa.Table]) -> None:
        self._tables = tables
        self._splits: dict[str, object] = {}
        self.by_name = defaultdict[str, list[RowPlace]](list)
        named, unnamed = dict[str | None, RowPlace](), dict[str | None, RowPlace]()
        steps = defaultdict[str | None, dict[str, set[str | None]]](dict)  # by recording, and then by name
        half_named: dict[tuple[str | None, str], RowPlace] = {}
        for shard, table in tables.items():
            columns, has = [_values(shard, table, ours) for ours in _WHAT_AND_WHERE], shard.columns.theirs
            has_ids = any(columns[0])
            for row, (name, task, key, version, split, step) in enumerate(zip(*columns, strict=True)):
                place, goes_by = RowPlace(shard, row), name or "-".join(filter(None, (task or key, version)))
                if not (name or task or key):
                    raise Error(f"{place} does not say which walk it belongs to.")
                if has_ids and not name:
                    raise _without_id(place)
                if split:
                    self._splits.setdefault(normal_key(str(key or task or name)), split)
                self.by_name[goes_by].append(place)
                if "trajectory_id" in has:
                    (named if name else unnamed).setdefault(key or task, place)
                if not name:
                    steps[key or task].setdefault(goes_by, set()).add(step)
                    if ("task_id" in has and not task) or ("walker_version" in has and not version):
                        half_named.setdefault((key or task, goes_by), place)
        for recording in (recording for recording in unnamed if recording in named):
            raise _without_id(unnamed[recording])
        for (recording, goes_by), place in half_named.items():
            for other in (other for other, own in steps[recording].items() if not own & steps[recording][goes_by]):
                raise Error(
                    f"{place} has no task_id or no walker_version, so it may be a walk of its own or more of {other}, "
                    f"with which it has no step in common. {_NAME_THE_WALK}"
                )

    def walks(self, names: Iterable[str], first_tagged: Callable[[str, int], int | None]) -> Iterator[FoundWalk]:
        """`first_tagged` gives the round where the rows do not say, from a name and its earlier walks' rows."""
        for name in names:
            earlier_rows = 0
            for number, rows in enumerate(_attempts(name, self._read(self.by_name[name])), 1):
                # The first keeps its name, so a later round renames no walk.
                yield _walk(
                    name, name if number == 1 else f"{name}~{number}", rows, partial(first_tagged, name, earlier_rows)
                )
                earlier_rows += len(rows)

    def _read(self, places: Sequence[RowPlace]) -> list[_Read]:
        read = []
        for shard, some in grouped(places, lambda place: place.shard).items():
            theirs = shard.columns.theirs
            of_walk = [(ours, theirs[ours]) for ours in OF_A_WALK if ours in theirs]
            for place, row in zip(
                some, _plain(shard, self._tables[shard].take([each.row for each in some])), strict=True
            ):
                said = {ours: value for ours, name in of_walk if (value := plain(ours, row[name])) is not None}
                recording = normal_key(str(said.get("split_key", said.get("task_id", said.get("trajectory_id")))))
                said["split"] = _split(said.get("split") or self._splits.get(recording) or shard.split, place)
                said["collection_round"] = _round(said.get("collection_round"), place)
                fields, extra = row_fields(row, shard.columns, str(place))
                read.append(_Read(place, fields, extra, said, row.get(theirs.get("archive", ""))))
        return read


def _plain(shard: Shard, table: pa.Table) -> list[Any]:
    try:
        return list(table.to_pylist())
    except (ValueError, OverflowError) as error:  # such as a date beyond the year 9999
        raise Error(f"{shard.where} holds a value that cannot be read ({error}).") from None


def _values(shard: Shard, table: pa.Table, ours: str) -> list[str | None]:
    if (name := shard.columns.theirs.get(ours)) is None:
        return [None] * len(table)
    if pa.types.is_nested(kind := table[name].type):
        raise Error(f"{shard.where}: {name} is a {kind}. Expected a text or a number. {means_something_else(ours)}")
    values = (plain(ours, row[name]) for row in _plain(shard, table.select([name])))
    return [None if value is None else str(value).strip() for value in values]


def _without_id(place: RowPlace) -> Error:
    return Error(
        f"{place} has no trajectory_id, as others do, so its walk cannot be told. Fill it in. To go by the tasks "
        'instead, pass mapping={"trajectory_id": None}, or --map trajectory_id=.'
    )


def _split(given: object, place: RowPlace) -> Split | None:
    if given is None:
        return None
    if (split := SPLIT_NAMES.get(str(given).strip().lower())) is None:
        advice = 'To split by our rule instead, pass mapping={"split": None}, or --map split=.'
        raise Error(f"{place}: split is {given!r}, and not train, val or test. {advice}")
    return split


def _round(given: object, place: RowPlace) -> int | None:
    if given is None:
        return None
    if (number := round_named("round" + str(given).strip().lower().removeprefix("round").lstrip(" _-"))) is None:
        advice = means_something_else("collection_round")
        raise Error(f"{place}: collection_round is {given!r}, and not a number such as 2. {advice}")
    return number


def _attempts(name: str, rows: list[_Read]) -> list[list[_Read]]:
    """Rows that share only a task may be several walks. An id that the dataset gave is one."""
    if any("trajectory_id" in row.of_walk for row in rows):
        return [rows]
    attempts: list[list[_Read]] = []
    for _, some in sorted(grouped(rows, lambda row: row.of_walk["collection_round"] or 0).items()):
        mains = Counter(row.fields.step for row in some if row.fields.transition_role == "main")
        apart = _TELL_ATTEMPTS_APART if max(mains.values(), default=0) > 1 else ()
        kinds = grouped(some, partial(_said_of, apart))
        attempts += sorted(kinds.values(), key=lambda own: str(own[0].of_walk.get("attempt", "")).zfill(12))  # stable
    steps = [{row.fields.step for row in some if row.fields.transition_role == "main"} for some in attempts]
    for later, own in zip(attempts[1:], steps[1:], strict=True):
        if not own & steps[0]:
            raise Error(
                f"{later[0].place}: this may be a new walk of {name}, or more of the one in {attempts[0][0].place}: "
                f"they are in different rounds or attempts, and have no main step in common. {_NAME_THE_WALK}"
            )
    return attempts


def _said_of(names: Sequence[str], row: _Read) -> tuple[str, ...]:
    return tuple(str(row.of_walk.get(ours)) for ours in names)


def _walk(goes_by: str, name: str, rows: list[_Read], first_tagged: Callable[[], int | None]) -> FoundWalk:
    ordered, said = _with_parents(_numbered(name, rows)), _agreed(name, rows)
    has_no_version = "walker_version" in rows[0].place.shard.columns.theirs and "walker_version" not in said
    if has_no_version and "trajectory_id" not in said and all(row.fields.transition_role == "branch" for row in rows):
        raise Error(f"{rows[0].place} is a branch with no walker_version, so its walk cannot be told. {_NAME_THE_WALK}")
    split, round, task = said.pop("split", None), said.pop("collection_round", None), said.pop("task_id", None)
    key = as_whole_number(str(said.get("split_key", said.get("trajectory_id") if task is None else task)))
    fields = valid(WalkFields, said | {"trajectory_id": name, "split_key": key}, str(rows[0].place))
    if (round := first_tagged() if round is None else round) is None:
        raise Error(
            f"{rows[0].place} has no collection_round, as others do. {means_something_else('collection_round')}"
        )
    pairs, unpaired = _paired(name, ordered)
    ordered = [row for row, _ in pairs]
    placed = [(row.fields, _NOT_OPENED, _NOT_OPENED, row.extra) for row in ordered]
    walk = Walk(
        name,
        str(fields.split_key),
        fields,
        ({} if task is None else {"task_id": task}) | ({UNPAIRED: unpaired} if unpaired else {}),
        linked(name, placed, fields.rollbacks or ()),
        Origin(str(rows[0].place)),
        kept_split=split or split_of(str(fields.split_key)),
    )
    return FoundWalk(
        goes_by,
        invalid(walk, fields.invalid_reason) if fields.invalid_reason else walk,
        round,
        [row.place for row in ordered],
        tuple(str(each) for each in (name, task, fields.split_key) if each is not None),
        [row.archive for row in ordered],
        [other.place for _, other in pairs],
        rows[0].place,
    )


def _paired(name: str, rows: list[_Read]) -> tuple[list[tuple[_Read, _Read]], list[Json]]:
    """Each row with the one that has its other screen; and the actions at a gap or an end, which have none."""
    if not (side := rows[0].place.shard.columns.borrowed):
        return [(row, row) for row in rows], []
    for row in (row for row in rows if row.fields.transition_role == "branch" or row.fields.parent_step is not None):
        if row.fields.parent_step != row.fields.step - 1 or row.fields.transition_role == "branch":
            raise Error(
                f"{row.place}: {name} branches here, so a neighbouring row does not have this one's other screen."
            )
    by_step, acting = (
        {row.fields.step: row for row in rows},
        [row for row in rows if row.fields.executed != ONLY_A_SCREEN],
    )
    others = [by_step.get(row.fields.step + (1 if side == "after" else -1)) for row in acting]
    pairs = list(zip(acting, others, strict=True))
    unpaired = [row.fields.model_dump(include={"step", "executed", "action_nl"}) for row, other in pairs if not other]
    return [(row, other) for row, other in pairs if other], unpaired


def _agreed(name: str, rows: list[_Read]) -> dict[str, Any]:
    first: dict[str, _Read] = {}
    for row in rows:
        for ours, value in row.of_walk.items():
            if value is not None and (other := first.setdefault(ours, row)).of_walk[ours] != value:
                raise Error(
                    f"{row.place}: {ours} is {reprlib.repr(value)} here and {reprlib.repr(other.of_walk[ours])} in "
                    f"{other.place}, and both belong to the walk {name}. A walk has one. {means_something_else(ours)}"
                )
    return {ours: row.of_walk[ours] for ours, row in first.items()}


def _numbered(name: str, rows: list[_Read]) -> list[_Read]:
    """By step, main first. A branch with no number gets its place among its siblings in the files."""
    ordered: list[_Read] = []
    for step, siblings in groupby(sorted(rows, key=lambda row: row.fields.step), lambda row: row.fields.step):
        numbered: dict[int, _Read] = {}
        for row in siblings:
            number, branches = -1, len(numbered) - (-1 in numbered)
            if row.fields.transition_role == "branch":
                number = branches if row.fields.branch_index is None else row.fields.branch_index
                row = row._replace(fields=row.fields.model_copy(update={"branch_index": number}))
            if (other := numbered.setdefault(number, row)) is not row:
                raise _twice(row, other, f"step {step} of {name}")
        if -1 not in numbered and "transition_role" not in row.place.shard.columns.theirs:
            raise Error(
                f"{row.place}: every row of step {step} of {name} has a proposer or a branch number, so the main one "
                'cannot be told. Pass mapping={"transition_role": "COLUMN"}, or --map transition_role=COLUMN.'
            )
        ordered += (numbered[number] for number in sorted(numbered))
    return ordered


def _with_parents(rows: list[_Read]) -> list[_Read]:
    """For a dataset whose rows have ids of its own."""
    steps = {row.extra.get("transition_id"): row.fields.step for row in rows if row.fields.transition_role == "main"}

    def with_parent(row: _Read) -> _Read:
        if (parent := row.extra.get("parent_transition_id")) in (None, "", -1) or row.fields.parent_step is not None:
            return row
        if "parent_transition_id" not in row.place.shard.columns.theirs or steps.get(parent) == row.fields.step:
            return row  # a branch that names its main sibling has that one's parent
        if steps.get(parent, row.fields.step) >= row.fields.step:
            advice = means_something_else("parent_transition_id")
            raise Error(f"{row.place}: its parent {parent!r} is the transition_id of no earlier main row. {advice}")
        return row._replace(fields=row.fields.model_copy(update={"parent_step": steps[parent]}))

    return list(map(with_parent, rows))


def _twice(row: _Read, other: _Read, step: str) -> Error:
    if row.fields.transition_role == "branch":
        advice = (
            'To number them in the order of the files, pass mapping={"branch_index": None}, or --map branch_index=.'
        )
        return Error(f"{row.place}: {step} has another branch {row.fields.branch_index}, in {other.place}. {advice}")
    return Error(
        f"{row.place}: {step} has another main transition, in {other.place}. They may be two walks of one task. "
        f"{_NAME_THE_WALK} If one is a branch, map transition_role."
    )
