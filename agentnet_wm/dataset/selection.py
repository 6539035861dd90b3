"""Some of a source's rows, and the user's columns that are joined to them."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce

import pyarrow as pa
import pyarrow.compute as pc

from agentnet_wm.core.citation import selection_fingerprint
from agentnet_wm.core.columns import CHANGE_CLASS
from agentnet_wm.core.errors import Error
from agentnet_wm.core.text import many
from agentnet_wm.dataset.conditions import Condition, Matching, conditions_of, unmatched
from agentnet_wm.dataset.fields import OWN_NAMES, Field, Fields
from agentnet_wm.dataset.joins import Join
from agentnet_wm.dataset.rows import has_screens
from agentnet_wm.dataset.source import Source


@dataclass(frozen=True)
class _InTable(Condition):
    join: Join

    def __str__(self) -> str:
        return f"those with {self.join.names[0]}"

    def holds(self, rows: pa.Table) -> pa.ChunkedArray:
        return self.join.places(rows).is_valid()


@dataclass(frozen=True, eq=False)
class Selection:
    source: Source
    conditions: tuple[Condition, ...] = ()
    joins: tuple[Join, ...] = ()
    origins: Join | None = None
    """The one among the `joins` that the user did not make."""
    shares: Mapping[str, float] | None = None
    """Of each dataset in a mix, by its name in the column `dataset`."""

    @property
    def revision(self) -> str | tuple[str, ...]:
        names = tuple(pin.revision for pin in self.source.pins)
        return names[0] if len(set(names)) == 1 else names

    @cached_property
    def fields(self) -> Fields:
        return Fields(self.source, self.joins)

    @cached_property
    def index(self) -> pa.Table:
        """Conditions on screens and trees come last, so that only the rows that are left need examining."""
        rows = _applied([each for each in self.conditions if not each.needs_files], self.source.index)
        if not (later := [each for each in self.conditions if each.needs_files]):
            return rows
        screens = any(each.needs_screens for each in later)
        return _applied(later, self.source.examiner.examined(rows, screens, progress=True))

    @cached_property
    def shown_index(self) -> pa.Table:
        """As users get it: with `change_class`, and the joined columns that are not arrays."""
        rows = self.index
        classes = self.fields[CHANGE_CLASS.name].read(rows)
        if not (self.source.examiner.has_everything or any(each.needs_screens for each in self.conditions)):
            classes = pc.if_else(has_screens(rows), classes, pa.scalar(None, CHANGE_CLASS.type))
        rows = rows.append_column(CHANGE_CLASS.name, classes)
        for join in self.joins:
            for name in join.small_names:
                rows = rows.append_column(name, join.column(name, rows))
        return rows

    def values(self, field: Field) -> pa.ChunkedArray:
        examine = field.needs_screens or field.needs_trees
        return field.read(self.examined(field.needs_screens, progress=True) if examine else self.index)

    def examined(self, screens: bool = True, progress: bool = False) -> pa.Table:
        return self.source.examiner.examined(self.index, screens, progress)

    @cached_property
    def fingerprint(self) -> str:
        source, applied = self.source, set(self.source.applied_notices)
        ids = None if not self.conditions or len(self) == len(source.index) else self.index["transition_id"].to_pylist()
        # The digest covers only the notices up to the revision.
        later = [f"{each.trajectory_id} {each.outcome}" for each in source.later_notices if each in applied]
        return selection_fingerprint("\n".join([source.digest, *later]), source.applied_notices != source.notices, ids)

    @cached_property
    def ledger(self) -> pa.Table:
        """Only conditions on a whole walk narrow it, so it stays the denominator of the selection."""
        return _applied([each for each in self.conditions if each.of_walk], self.source.ledger)

    def filter(self, **columns: object) -> "Selection":
        return self.narrowed(conditions_of(self.fields, (), columns))

    def doubts(self, conditions: Sequence[Condition]) -> Iterator[str]:
        """What a user should be told of conditions that are about to narrow it."""
        for each in conditions:
            yield from unmatched(self.fields, each)
            # An exclusion names what is to go, so nobody expects the rows that have no value to go too.
            if isinstance(each, Matching) and each.excludes and each.undecided(self.source.index):
                rest = self.narrowed(other for other in conditions if other is not each)
                if count := each.undecided(rest.examined(each.needs_screens) if each.needs_files else rest.index):
                    yield (
                        f"The filter {each} also leaves out {many(count, 'row')} for which it is null. To keep them, "
                        "add `| pc.field(NAME).is_null()`. To drop them knowingly, add `& pc.field(NAME).is_valid()`."
                    )

    def narrowed(self, conditions: Iterable[Condition]) -> "Selection":
        return replace(self, conditions=(*self.conditions, *conditions))

    def joined(self, join: Join, drop_missing: bool) -> "Selection":
        if self.origins and set(self.origins.names) & set(join.names) and not self.shares:  # the user's own wins
            others = tuple(each for each in self.joins if each is not self.origins)
            return replace(self, joins=others, origins=None).joined(join, drop_missing)
        taken = {*OWN_NAMES, *self.source.ledger.column_names, *(name for each in self.joins for name in each.names)}
        if clash := [name for name in join.names if name in taken]:
            raise Error(f"The rows or their walks already have a column {clash[0]!r}. Rename or drop the table's.")
        joined = replace(self, joins=(*self.joins, join))
        if not drop_missing:
            join.required(self.index, "the selection", 'Filter first, or pass missing="drop" to leave those rows out.')
            return joined
        if not len(joined := joined.narrowed([_InTable((), join)])) and len(self):
            example = self.index[join.on][0].as_py()
            raise Error(f"The table has no {join.on} of the selection. They look like {example!r}.")
        return joined

    def __len__(self) -> int:
        return len(self.index)


def _applied(conditions: Iterable[Condition], table: pa.Table) -> pa.Table:
    return reduce(lambda rows, condition: condition.apply(rows), conditions, table)
