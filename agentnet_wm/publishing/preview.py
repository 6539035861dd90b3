"""The source over a batch that is not published. A row is examined by the code that would publish it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import pyarrow as pa

from agentnet_wm.core.account import Account
from agentnet_wm.core.columns import arrow_schema
from agentnet_wm.core.errors import Error
from agentnet_wm.core.labels import SIDES
from agentnet_wm.dataset.rows import Block, Row, rows_in
from agentnet_wm.dataset.source import Source
from agentnet_wm.dataset.storage import FileFacts
from agentnet_wm.dataset.walk_rows import Columns, action_column, given_columns, ledger_columns, summarise, walk_columns
from agentnet_wm.formats.archives import as_folder
from agentnet_wm.formats.files import BadFile, read_bytes, read_tree
from agentnet_wm.formats.readers import holds_batch
from agentnet_wm.formats.walk_folders import holds_walks
from agentnet_wm.formats.walks import InputFile, Transition, Walk
from agentnet_wm.publishing.encode_walk import WalkFiles, derived_columns
from agentnet_wm.publishing.encoder import fingerprint
from agentnet_wm.screens.noise import change_class
from agentnet_wm.stores.locations import Location, has_log, holds_dataset

_ROUND = {"collection_round": 1}


@dataclass(frozen=True)
class _BatchFiles:
    """The `Storage` of a batch. A walk's folder is a file, and each row a block, so that a fault stays with its row."""

    walks: dict[str, Walk]

    def facts(self, file: str) -> FileFacts:
        walk = self.walks[file]
        return FileFacts(str(walk.origin), fingerprint(walk), len(walk.transitions))

    def read(self, block: Block, columns: Sequence[str], repeated: Sequence[str] = ()) -> pa.Table:
        transition, values = self.transition(block), Columns()
        for side, files in zip(SIDES, (transition.before, transition.after), strict=True):
            if side in columns:
                values[side] = files.screen and {"bytes": _screen(files.screen)}
            trees = {f"{side}_a11y_xml": files.xml, f"{side}_a11y_text": files.text}
            values |= {name: _tree(file) for name, file in trees.items() if name in columns}
        given = walk_columns(self.walks[block.file]) | given_columns(transition) | _ROUND
        return pa.Table.from_pylist([given | values], arrow_schema("default")).select(columns)

    def fetch(self, file: str) -> None:
        """Its files are local already."""

    def transition(self, block: Block) -> Transition:
        return self.walks[block.file].transitions[block.number]


class BatchSource(Source):
    def __init__(self, walks: Sequence[Walk], cache_dir: Path, examined: Iterable[Columns] = ()) -> None:
        """`examined` has the columns of rows whose files were opened already."""
        self._examined = {row["transition_id"]: row for row in examined}
        self._files = _BatchFiles({walk.trajectory_id: walk for walk in walks})
        self._summaries = {walk.trajectory_id: summarise(walk, "") for walk in walks}
        super().__init__((), self._files, cache_dir, notices=(), apply_notices=True)

    def as_known(self, rows: pa.RecordBatch) -> list[Row]:
        return [row._replace(examined=False) for row in rows_in(rows)]

    def examined(self, rows: Sequence[Row]) -> Sequence[Row]:
        """A row whose screen cannot be read has only its `fault` to show for it."""
        files, found = WalkFiles(None, keep_bytes=True), []
        open_start = lru_cache(1)(files.open)  # siblings share it
        for row in rows:
            transition = self._files.transition(row.block)
            before, after = open_start(transition.before), files.open(transition.after)
            derived = derived_columns(transition, before, after) if before and after else {}
            names = {file.name for file in transition.files}
            faults = " ".join(str(problem) for problem, name in files.faults.items() if name in names)
            columns = {name: derived.get(name, given) for name, given in row.columns.items()}
            found.append(Row.of(columns, change_class(columns))._replace(fault=faults or None))
        return found

    def _account(self) -> Account:
        return Account(list(self._summaries.values()), self._summaries, (), {}, ())

    def _published_ledger(self) -> pa.Table:
        rows = (ledger_columns(walk, self._summaries[name]) for name, walk in self._files.walks.items())
        return pa.Table.from_pylist([row | _ROUND | {"stored": True} for row in rows], arrow_schema("walks"))

    def _published_index(self) -> pa.Table:
        rows = [
            shared
            | given_columns(transition)
            | ({"action": action_column(transition)} if transition.in_terminal else {})
            | self._examined.get(transition.links.transition_id, {})
            | {"part": name, "row_group": number, "row_in_group": 0}
            for name, walk in self._files.walks.items()
            for shared in [walk_columns(walk) | _ROUND]
            for number, transition in enumerate(walk.transitions)
        ]
        return pa.Table.from_pylist(rows, arrow_schema("index"))


def is_batch(source: Location, format: str) -> bool:
    """Whether this is a batch and no dataset. A batch may have a stray Parquet file."""
    path = Path(source).expanduser()
    if not path.exists() or has_log(path):
        return False
    root = as_folder(path.resolve())
    return format != "walks" or holds_walks(root) or (not holds_dataset(path) and holds_batch(root))


def _screen(file: InputFile) -> bytes:
    try:
        return read_bytes(file.path)
    except BadFile as fault:
        raise Error(f"{file.name} {fault}") from None


def _tree(file: InputFile | None) -> str | None:
    try:
        return read_tree(file) if file else None
    except BadFile:  # the row's `fault` tells of it
        return None
