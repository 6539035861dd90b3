"""Everything that rows can be filtered or grouped by, under one set of names."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cached_property, partial
from operator import itemgetter
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from agentnet_wm.core.columns import (
    ACTION_KIND,
    CHANGE_CLASS,
    COLUMNS,
    FROM_SCREENS,
    FROM_TREES,
    HAS_SCREENS,
    WALK_LEVEL,
)
from agentnet_wm.core.errors import Error
from agentnet_wm.dataset.joins import Join
from agentnet_wm.dataset.rows import action_kinds, has_screens
from agentnet_wm.dataset.source import Source
from agentnet_wm.formats.walks import PLATFORM
from agentnet_wm.screens.noise import change_classes

EXTRA = "extra."

_Read = Callable[[pa.Table], pa.ChunkedArray]
MOST_COMPARED = 20_000  # difflib takes a second for as many


@dataclass(frozen=True, eq=False)
class Field:
    name: str
    type: pa.DataType
    read: _Read
    """Its values for rows of the index and, if it is `of_walk`, of the ledger."""
    choices: Sequence[str] = ()
    of_walk: bool = False
    needs_screens: bool = False
    needs_trees: bool = False


def _by_batch(derive: Callable[[pa.RecordBatch], pa.Array], kind: pa.DataType, rows: pa.Table) -> pa.ChunkedArray:
    return pa.chunked_array(map(derive, rows.to_batches()), kind)


def _of_target(name: str, rows: pa.Table) -> pa.ChunkedArray:
    return pc.struct_field(rows["action_target"], name)


def _looked_up(key: str, ids: pa.ChunkedArray, values: pa.ChunkedArray, rows: pa.Table) -> pa.ChunkedArray:
    return values.take(pc.index_in(rows[key], ids))


_OF_THE_INDEX = {
    field.name: field
    for field in (
        *(
            Field(
                column.name,
                column.type,
                itemgetter(column.name),
                column.choices,
                of_walk=column in WALK_LEVEL,
                needs_screens=column.name in FROM_SCREENS,
                needs_trees=column.name in FROM_TREES,
            )
            for column in COLUMNS["index"]
        ),
        *(
            Field(column.name, column.type, partial(_by_batch, derive, column.type), column.choices, False, screens)
            for column, derive, screens in (
                (ACTION_KIND, action_kinds, False),
                (CHANGE_CLASS, change_classes, True),
                (HAS_SCREENS, has_screens, True),
            )
        ),
        *(
            Field(f"target_{name}", pa.string(), partial(_of_target, name), needs_trees=True)
            for name in ("role", "name")
        ),
    )
}
OWN_NAMES = {*_OF_THE_INDEX, *(column.name for column in COLUMNS["default"])}
"""What a joined column cannot be called."""


@dataclass(frozen=True, eq=False)
class Fields:
    source: Source
    joins: tuple[Join, ...] = ()

    def __getitem__(self, name: str) -> Field:
        if field := field_of_rows(name, self.joins):
            return field
        if name in (ledger := self.source.ledger).column_names:
            read = partial(_looked_up, "trajectory_id", ledger["trajectory_id"], ledger[name])
            return Field(name, ledger[name].type, read, of_walk=True)
        if name.startswith(EXTRA) and name in self.extra_names:
            return self._extra(name)
        if name == PLATFORM:  # which none of its walks says
            return Field(
                name, pa.string(), lambda rows: pa.chunked_array([pa.nulls(len(rows), pa.string())]), of_walk=True
            )
        raise self.unknown(name)

    @cached_property
    def names(self) -> list[str]:
        """All but the `extra_names`, which take long to find."""
        joined = (name for join in self.joins for name in join.small_names)
        return sorted({*_OF_THE_INDEX, *joined, *self.source.ledger.column_names})

    @cached_property
    def extra_names(self) -> list[str]:
        return sorted({EXTRA + key for extras in self._extras for extra in extras.values() for key in extra})

    def unknown(self, name: str) -> Error:
        if name.startswith(EXTRA):
            choices = self.extra_names
        else:
            choices = [*(each for each in self.names if not pa.types.is_nested(self[each].type)), f"{EXTRA}KEY"]
        return Error(
            f"There is no column {name!r} to filter on.{suggestion(name, choices)} "
            f"The choices: {', '.join(choices[:100]) or 'none'}."
        )

    @cached_property
    def _extras(self) -> list[dict[str, dict[str, Any]]]:
        """Of the rows and of the walks: each distinct text, parsed."""
        tables = (self.source.index, self.source.ledger)
        return [{text: _parsed(text) for text in table["extra"].unique().drop_null().to_pylist()} for table in tables]

    def _extra(self, name: str) -> Field:
        """A row's own value, or else its walk's."""
        key, (of_rows, of_walks), ledger = name.removeprefix(EXTRA), self._extras, self.source.ledger
        values = pa.chunked_array([_one_type([extra.get(key) for extra in (*of_rows.values(), *of_walks.values())])])
        by_walk = _looked_up("extra", pa.array(of_walks, pa.string()), values[len(of_rows) :], ledger)
        walks = partial(_looked_up, "trajectory_id", ledger["trajectory_id"], by_walk)
        if not any(key in extra for extra in of_rows.values()):
            return Field(name, values.type, walks, of_walk=True)
        rows = partial(_looked_up, "extra", pa.array(of_rows, pa.string()), values[: len(of_rows)])
        return Field(name, values.type, partial(_first_known, rows, walks))


def field_of_rows(name: str, joins: Sequence[Join]) -> Field | None:
    """One that can be read without the source."""
    for join in joins:
        if name in join.small_names:
            kind = (
                pa.float32() if join.type_of(name) == pa.float16() else join.type_of(name)
            )  # Arrow compares no halves
            return Field(name, kind, partial(_joined, join, name, kind), of_walk=join.on == "trajectory_id")
    return _OF_THE_INDEX.get(name)


def suggestion(word: str, among: Sequence[str]) -> str:
    """A sentence that names the near matches, with a space before it; or nothing."""
    by_case = {each.casefold(): each for each in among[:MOST_COMPARED]}
    near = get_close_matches(word.casefold(), by_case) or [each for each in by_case if word and word.casefold() in each]
    return f" Did you mean {' or '.join(repr(by_case[each]) for each in near[:3])}?" if near else ""


def _joined(join: Join, name: str, kind: pa.DataType, rows: pa.Table) -> pa.ChunkedArray:
    return join.column(name, rows).cast(kind)


def _first_known(one: _Read, other: _Read, rows: pa.Table) -> pa.ChunkedArray:
    return pc.coalesce(one(rows), other(rows))


def _parsed(text: str) -> dict[str, Any]:
    try:
        return extra if isinstance(extra := json.loads(text), dict) else {}
    except (ValueError, RecursionError):  # someone else's dataset may hold any text there
        return {}


def _one_type(values: list[Any]) -> pa.Array:
    """Values of several types, and lists and objects, are compared as text."""
    kinds = {type(value) for value in values if value is not None}
    if kinds == {bool} or (kinds and kinds <= {int, float} and all(abs(value or 0) < 2**53 for value in values)):
        return pa.array(values)
    texts = (value if value is None or isinstance(value, str) else json.dumps(value) for value in values)
    return pa.array((text and text.encode(errors="replace").decode() for text in texts), pa.string())
