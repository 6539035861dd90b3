"""Several sources read as one. A walk whose id an earlier one has gets `@` and its source's number after that."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import pyarrow as pa
import pyarrow.compute as pc
from blake3 import blake3

from agentnet_wm.core.account import Account, Notice
from agentnet_wm.core.columns import FROM_SCREENS, FROM_TREES
from agentnet_wm.dataset.rows import Block, Row, one_batch, runs
from agentnet_wm.dataset.source import Source
from agentnet_wm.dataset.storage import Examiner, FileFacts, Storage
from agentnet_wm.screens.tile_table import StoredTiles

_IDS = ("trajectory_id", "transition_id", "parent_transition_id", "state_id", "next_state_id")


@dataclass(frozen=True)
class _Member:
    storage: Storage
    examiner: Examiner
    names: Mapping[str, str]
    """The new ids of those that need one."""

    def renamed(self, table: pa.Table) -> pa.Table:
        if not self.names or "trajectory_id" not in table.column_names:
            return table
        walks = table["trajectory_id"].to_pylist()
        for name in (name for name in _IDS if name in table.column_names):
            texts = [
                self.names[walk] + text[len(walk) :] if walk in self.names and text and text.startswith(walk) else text
                for walk, text in zip(walks, table[name].to_pylist(), strict=True)
            ]
            table = table.set_column(table.column_names.index(name), name, pa.array(texts, pa.string()))
        return table

    def notices(self, notices: Sequence[Notice]) -> list[Notice]:
        return [replace(each, trajectory_id=self.names.get(each.trajectory_id, each.trajectory_id)) for each in notices]


@dataclass(frozen=True)
class _MixedStorage(Examiner):
    """A file's name starts with its source's place in the list."""

    members: Sequence[_Member]
    has_everything: bool

    def facts(self, file: str) -> FileFacts:
        member, own = self._route(file)
        facts = member.storage.facts(own)
        return (
            replace(facts, digest=blake3(f"{facts.digest} {member.names}".encode()).hexdigest())
            if member.names
            else facts
        )

    def read(self, block: Block, columns: Sequence[str], repeated: Sequence[str] = ()) -> pa.Table:
        member, own = self._route(block.file)
        wanted = list(dict.fromkeys([*columns, *["trajectory_id"] * bool(member.names)]))
        return member.renamed(member.storage.read(Block(own, block.number), wanted, repeated)).select(columns)

    def fetch(self, file: str) -> None:
        member, own = self._route(file)
        member.storage.fetch(own)

    def decoded(self, block: Block) -> Mapping[str, StoredTiles]:
        member, own = self._route(block.file)
        return member.examiner.decoded(Block(own, block.number))

    def is_done(self, rows: pa.Table) -> bool:
        return all(member.examiner.is_done(own) for member, _, own in self._by_member(rows))

    def examined(self, rows: pa.Table, screens: bool = True, progress: bool = False) -> pa.Table:
        tables = []
        for member, some, own in () if self.has_everything else self._by_member(rows):
            done = member.examiner.examined(own, screens, progress)
            for name in {"action", *FROM_SCREENS, *FROM_TREES} & set(some.column_names):
                some = some.set_column(some.column_names.index(name), name, done[name])
            tables.append(some)
        return pa.concat_tables(tables) if tables else rows

    def _by_member(self, rows: pa.Table) -> Iterator[tuple[_Member, pa.Table, pa.Table]]:
        """Each run of one source's rows, also as that source has them."""
        halves = pc.split_pattern(rows["part"], ":", max_splits=1)
        numbers, parts = (pc.list_element(halves, place) for place in (0, 1))
        own = rows.set_column(rows.column_names.index("part"), "part", parts)
        for start, stop in pairwise(runs(one_batch(pa.table({"n": numbers})), "n").tolist() if len(rows) else ()):
            yield self.members[int(numbers[start].as_py())], rows[start:stop], own[start:stop]

    def _route(self, file: str) -> tuple[_Member, str]:
        number, _, own = file.partition(":")
        return self.members[int(number)], own


class MixedSource(Source):
    def __init__(self, sources: Sequence[Source], apply_notices: bool | str) -> None:
        self._pairs, taken = list[tuple[Source, _Member]](), set[str]()
        every = {walk.trajectory_id for source in sources for walk in source.account.published}
        for number, source in enumerate(sources, 1):
            own, names = {walk.trajectory_id for walk in source.account.published}, {}
            for name in sorted(own & taken):
                names[name] = f"{name}@{number}"
                while names[name] in every:
                    names[name] += "@"
            taken |= own
            self._pairs.append((source, _Member(source.storage, source.examiner, names)))
        members = [member for _, member in self._pairs]
        storage = _MixedStorage(members, all(member.examiner.has_everything for member in members))
        later = [each for source, member in self._pairs for each in member.notices(source.later_notices)]
        notices = [
            each for source, member in self._pairs for each in member.notices(source.notices) if each not in later
        ]
        pins = [pin for source in sources for pin in source.pins]
        super().__init__(pins, storage, sources[0].cache_dir, notices, apply_notices, storage, later)

    def as_known(self, rows: pa.RecordBatch) -> list[Row]:
        return [row._replace(examined=self.examiner.has_everything) for row in super().as_known(rows)]

    def _published_index(self) -> pa.Table:
        tables = []
        for number, (source, member) in enumerate(self._pairs):
            table = member.renamed(source._published_index())
            parts = pc.binary_join_element_wise(str(number), table["part"], ":")
            tables.append(table.set_column(table.column_names.index("part"), "part", parts))
        return pa.concat_tables(tables)

    def _published_ledger(self) -> pa.Table:
        return pa.concat_tables(member.renamed(source._published_ledger()) for source, member in self._pairs)

    def _account(self) -> Account:
        walks, stored = [], set[str]()
        for source, member in self._pairs:
            new = {name: member.names.get(name, name) for name in (w.trajectory_id for w in source.account.published)}
            walks += [replace(walk, trajectory_id=new[walk.trajectory_id]) for walk in source.account.published]
            stored |= {new[name] for name in source.account.stored}
        return Account(walks, stored, (), {}, (), all(source.account.attempts_known for source, _ in self._pairs))
