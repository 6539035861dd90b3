"""One place that something else wrote, at one revision: its shards, its walks, and the round of each."""

from collections.abc import Iterator
from functools import cached_property
from itertools import takewhile

from agentnet_wm.core.counts import grouped
from agentnet_wm.core.errors import Error, RevisionError
from agentnet_wm.core.text import many
from agentnet_wm.core.work import Threads
from agentnet_wm.dataset.foreign.completeness import check_whole
from agentnet_wm.dataset.foreign.files import ForeignFiles
from agentnet_wm.dataset.foreign.mapping import GivenMapping, named_columns
from agentnet_wm.dataset.foreign.shards import Shard
from agentnet_wm.dataset.foreign.walks import FoundWalk, Texts
from agentnet_wm.formats.walks import Walk

_AT_ONCE = 8


class ForeignDataset:
    def __init__(
        self, files: ForeignFiles, revision: str | None, last_round: int | None, mapping: GivenMapping
    ) -> None:
        """Only the footers are read yet."""
        self.files, self._revision, self._last_round, self._mapping = files, revision, last_round, mapping
        every = _shards(files, mapping)
        check_whole(files, {shard.file.name: shard.rows for shard in every})
        self.shards = _of_transitions(files, every)
        self._have_rounds = ["collection_round" in shard.columns.theirs for shard in self.shards]
        found = {name for shard in self.shards for name in shard.columns.types}
        for ours, theirs in (pair for pair in named_columns(mapping).items() if pair[1] not in found):
            raise Error(
                f"{files.location} has no column {theirs!r} to map {ours} to. It has: {', '.join(sorted(found))}."
            )

    @property
    def identity(self) -> object:
        """All that its walks follow from."""
        tags = [] if all(self._have_rounds) else [(n, files.view.commit) for n, files in self.files.round_tags()]
        shards = [(shard.file, shard.split, shard.columns.theirs) for shard in self.shards]
        return self.files.location, self._last_round, self._mapping, shards, self.files.others_digest, tags

    def walks(self) -> Iterator[FoundWalk]:
        rounds = set()
        for found in self._texts.walks(self._texts.by_name, self._first_tagged):
            rounds.add(found.round)
            if self._last_round is None or found.round <= self._last_round:
                yield found
        if not rounds:
            raise Error(f"The files of {self.files.location} hold no row.")
        if self._last_round is not None and not min(rounds) <= self._last_round <= max(rounds):
            names = ", ".join(f"round{number}" for number in sorted(rounds))
            raise RevisionError(f"{self.files.location} has no revision {self._revision!r}. It has: {names}.")

    def walks_of(self, round: int) -> list[Walk]:
        """Worked out again, as holding every round's would take too much memory."""
        names = [name for name, rounds in self._rounds_of.items() if round in rounds]
        return [found.walk for found in self._texts.walks(names, self._first_tagged) if found.round == round]

    def unlike_its_tags(self, last_round: int) -> Iterator[str]:
        """Nothing stops its owner from removing a walk, or from giving it another round than its tag."""
        for number, tagged in takewhile(lambda tag: tag[0] <= last_round, self._tagged_names()):
            if differing := tagged.keys() ^ {name for name, rounds in self._rounds_of.items() if min(rounds) <= number}:
                yield (
                    f"The tag round{number} of {self.files.location} differs in {many(len(differing), 'walk')}, such "
                    f"as {min(differing)}, from what its rows now say of that round. The copy follows the rows."
                )

    def revision(self, last_round: int) -> str:
        """What opens this again."""
        if self._last_round is not None or self._revision in self.files.view.tags:
            return str(self._revision)
        return self.files.view.commit or f"round{last_round}"

    @cached_property
    def _texts(self) -> Texts:
        return _texts(self.shards)

    @cached_property
    def _rounds_of(self) -> dict[str, list[int]]:
        """By the name that walks go by."""
        by_name = grouped(((found.name, found.round) for found in self.walks()), lambda pair: pair[0])
        return {name: [round for _, round in pairs] for name, pairs in by_name.items()}

    def _tagged_names(self) -> Iterator[tuple[int, dict[str, int]]]:
        """What the walks at each tag go by, and how many rows go by each name."""
        for number, files in self.files.round_tags():
            shards = _of_transitions(files, _shards(files, self._mapping))
            yield number, {name: len(rows) for name, rows in _texts(shards).by_name.items()}

    def _first_tagged(self, name: str, earlier_rows: int) -> int | None:
        """The first tag with more rows of that name than earlier walks account for; or else the round after."""
        if all(self._have_rounds) or (any(self._have_rounds) and not self._tags):
            return None
        holding = (number for number, rows in self._tags.items() if rows.get(name, 0) > earlier_rows)
        return next(holding, max(self._tags, default=0) + 1)

    @cached_property
    def _tags(self) -> dict[int, dict[str, int]]:
        """Up to the first that has every row."""
        tags = {}
        for number, rows in self._tagged_names():
            tags[number] = rows
            if all(rows.get(name, 0) >= len(places) for name, places in self._texts.by_name.items()):
                break
        return tags


def _shards(files: ForeignFiles, mapping: GivenMapping) -> list[Shard]:
    data_files = files.data_files()
    with Threads(_AT_ONCE) as pool:
        return list(pool.map(lambda file: Shard(files, file, data_files[file], mapping), data_files))


def _of_transitions(files: ForeignFiles, shards: list[Shard]) -> list[Shard]:
    shards = [shard for shard in shards if shard.rows] or shards
    if len(files.configs()) > 1:  # one may be a table of tasks
        shards = [shard for shard in shards if shard.columns.has_transitions] or shards
    for shard in shards:
        shard.columns.settle()
    return shards


def _texts(shards: list[Shard]) -> Texts:
    with Threads(_AT_ONCE) as pool:
        return Texts(dict(zip(shards, pool.map(Shard.text, shards), strict=True)))
