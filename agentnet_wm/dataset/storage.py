"""What a source has to provide for its screens and trees to be read and cached."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

import pyarrow as pa

from agentnet_wm.dataset.rows import Block
from agentnet_wm.screens.tile_table import StoredTiles


@dataclass(frozen=True)
class FileFacts:
    location: str
    """For messages."""
    digest: str
    """It changes with any byte of the file, so caches go by it."""
    rows: int
    size: int = 0
    """In bytes, where it is one of our parts."""


class Storage(Protocol):
    """It holds no index, so it is small enough to hand to a worker process."""

    def facts(self, file: str) -> FileFacts: ...

    def read(self, block: Block, columns: Sequence[str], repeated: Sequence[str] = ()) -> pa.Table:
        """These columns of the config `default` and nothing else, with nulls for one that is not stored.

        The values of the `repeated` columns are often equal, and may come as a dictionary.
        """

    def fetch(self, file: str) -> None:
        """Get ready for all of the file to be read, and check it."""


class Examiner:
    """Fills in the columns that take opening a row's screens and trees. This one is for an index that has them all."""

    has_everything = True

    def is_done(self, rows: pa.Table) -> bool:
        """Whether `examined` would fetch nothing."""
        return True

    def examined(self, rows: pa.Table, screens: bool = True, progress: bool = False) -> pa.Table:
        """Rows of the index, with the columns `FROM_TREES` and, if `screens`, those `FROM_SCREENS`."""
        return rows

    def decoded(self, block: Block) -> Mapping[str, StoredTiles]:
        """The screens that this thread has just decoded in examining the block, by their hashes."""
        return {}


def whole_file(storage: Storage, file: str, columns: Sequence[str]) -> Iterator[pa.Table]:
    """Each block in turn."""
    left, number = storage.facts(file).rows, 0
    while left > 0:
        yield (table := storage.read(Block(file, number), columns))
        left, number = left - len(table), number + 1
