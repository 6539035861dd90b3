"""The states that a dataset's rows start from."""

from functools import lru_cache, partial

from agentnet_wm.dataset.chains import Chains
from agentnet_wm.dataset.rows import Row, SharedBatch, one_batch
from agentnet_wm.dataset.selection import Selection
from agentnet_wm.dataset.terminals import terminal_rows
from agentnet_wm.states.seen import Seen, TerminalView
from agentnet_wm.states.state import State


class RecordedStates:
    """Threads may share it. Rows are quickest in the selection's order."""

    def __init__(self, data: Selection, progress: bool) -> None:
        source, chains = data.source, Chains(data, len(data.source.index) + 1)
        rows = source.examiner.examined(chains.rows, True, progress)
        rows = rows.append_column("is_terminal", terminal_rows(source, rows))
        self._rows, self._places = SharedBatch(one_batch(rows), source.cache_dir), chains.in_rows[chains.selected]
        self._parents = chains.in_rows[chains.parents[chains.members]]
        self._files, self.trees = lru_cache(4)(source.screens.files), lru_cache(4)(source.trees.read)
        self._row = lru_cache(512)(lambda place: self._rows.rows([place])[0])
        self._last: tuple[object, Seen | None] = None, None

    def __len__(self) -> int:
        return len(self._places)

    def path(self, number: int) -> list[Row]:
        """The selection's row of this number, after the steps that led to it."""
        places = [int(self._places[number])]
        while (parent := int(self._parents[places[-1]])) >= 0:
            places.append(parent)
        return list(map(self._row, reversed(places)))

    def state(self, path: list[Row]) -> State:
        """Before the last row's action. Siblings share their screen, which is then decoded once."""
        *past, row = path
        key, seen = self._last
        if not seen or key != (row.trajectory_id, row.step, row.before):
            self._last = (row.trajectory_id, row.step, row.before), (seen := self._seen(row))
        seen.targets[row.code] = row.columns["action_target"]
        said, history = row.columns, tuple(each.executed for each in past)
        return State(said["instruction"] or "", said["hint_text"], seen, history, earlier=tuple(map(self._seen, past)))

    def _seen(self, row: Row) -> Seen:
        if row.columns["is_terminal"]:
            return Seen(None, None, None, terminal=TerminalView(self.trees(row.block).of(row).before_a11y_text or ""))
        if not row.before:
            return Seen(None, partial(self._tree, row), None)
        return Seen(partial(self._file, row), partial(self._tree, row), row.before.size, row.before.hash)

    def _file(self, row: Row) -> bytes:
        return bytes(self._files(row.block, "before").view(row))

    def _tree(self, row: Row) -> str | None:
        return self.trees(row.block).of(row).pair[0]
