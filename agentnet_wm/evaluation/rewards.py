"""The score of one completion, for reinforcement learning."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import pairwise

import pyarrow as pa

from agentnet_wm.core.errors import Error
from agentnet_wm.core.labels import PREDICTING
from agentnet_wm.core.replies import without_thinking
from agentnet_wm.core.version import __version__
from agentnet_wm.core.work import progress_bar
from agentnet_wm.dataset.rows import SharedBatch, block_edges, mapped, one_batch, rows_in, write_arrow
from agentnet_wm.dataset.selection import Selection
from agentnet_wm.dataset.terminals import terminal_rows
from agentnet_wm.dataset.trees import TreeCache
from agentnet_wm.evaluation.tree_scores import Edits, RealChange, f1, guess_of, text_scores
from agentnet_wm.prompts.coordinates import Coordinates
from agentnet_wm.screens.sizes import Size, geometry_of
from agentnet_wm.snapshot import Snapshot, selection_of
from agentnet_wm.trees.answers import read_answer
from agentnet_wm.trees.diffs import TreeDiff, read_diff

_DIFFS = pa.schema([("diff", pa.large_string())])


def reward(
    data: Snapshot, task: str = "tree_to_diff", size: Size = None, *, coordinates: str = "pixels", progress: bool = True
) -> Callable[..., list[float]]:
    """A function `reward(completions=..., transition_id=..., **rest)` that scores each completion from 0 to 1.

    The score is the row's `tree_diff_f1`, as `evaluate` gives it. Where nothing really changed, it is 1 for saying so.
    A completion that cannot be read gets 0. Each is text, or a list of chat messages. Ids may repeat.

    Args:
        data: The snapshot that the prompts came from.
        task, size, coordinates: As they were given to `Snapshot.prompts`. Diffs and trees are told apart anyway, so
            `task` matters only for "text_to_text", which is scored by `text_f1`.
        progress: Show a progress bar while the real diffs are worked out, which is done once and cached.

    Example:
        GRPOTrainer(model, reward_funcs=wm.reward(train), train_dataset=train.prompts("tree_to_diff"))
    """
    if task not in PREDICTING:
        raise Error(f"Expected a task that predicts what comes next: {', '.join(PREDICTING)}; found {task!r}.")
    return _Reward(selection_of(data), task == "text_to_text", Coordinates(geometry_of(size), coordinates), progress)


class _Reward:
    __name__ = "next_state"  # what TRL logs it as

    def __init__(self, data: Selection, is_text: bool, coordinates: Coordinates, progress: bool) -> None:
        source, self._is_text, self._coordinates = data.source, is_text, coordinates
        rows = data.examined(coordinates.moves_points, progress)
        self._rows = SharedBatch(
            one_batch(rows.append_column("is_terminal", terminal_rows(source, rows))), source.cache_dir
        )
        self._places = {name: place for place, name in enumerate(rows["transition_id"].to_pylist())}
        self._trees = TreeCache(source.trees)

        def diffs() -> Iterator[pa.RecordBatch]:
            with progress_bar("Comparing trees", len(rows), progress) as bar:
                for start, stop in pairwise(block_edges(self._rows.batch).tolist()):
                    some = rows_in(self._rows.batch[start:stop])
                    trees = source.trees.to_compare(some[0].block)
                    changes = (RealChange(trees.of(row), row.columns["is_terminal"], coordinates, None) for row in some)
                    yield pa.record_batch([[str(TreeDiff(each.edits())) for each in changes]], _DIFFS)  # type: ignore[arg-type]
                    bar.update(len(some))

        path = write_arrow(source.cache_dir / f"prompts/diffs-{__version__}-{data.fingerprint}.arrow", _DIFFS, diffs())
        self._diffs = pa.ipc.open_stream(mapped(path)).read_all()["diff"]

    def __call__(self, completions: Sequence[object], transition_id: Sequence[str], **_: object) -> list[float]:
        if isinstance(completions, str) or isinstance(transition_id, str) or len(completions) != len(transition_id):
            raise Error("Expected a list of completions, and a list with the transition_id of each.")
        for name in (name for name in transition_id if name not in self._places):
            raise Error(f"{name!r} is not among the rows that this reward was made for.")
        change = lru_cache(1)(self._change)  # a group's completions come together
        pairs = zip(completions, map(self._places.__getitem__, transition_id), strict=True)
        return [self._score(_text_of(each), place, change) for each, place in pairs]

    def _score(self, reply: str, place: int, change: Callable[[int], RealChange]) -> float:
        if self._is_text:
            return text_scores(change(place).trees.after_a11y_text or "", without_thinking(reply))["text_f1"].sum
        answer = read_answer(reply, lambda point: self._coordinates.to_screen(change(place).screen, point))
        guess = change(place).guess_in(answer) if answer.tree else guess_of(answer)
        truth = change(place).edits(guess.form) if answer.tree else _edits_in(self._diffs[place].as_py())
        return 0.0 if truth is None else f1(truth, guess.edits)

    def _change(self, place: int) -> RealChange:
        [row] = self._rows.rows([place])
        return RealChange(self._trees.of(row), row.columns["is_terminal"], self._coordinates, row.before)


@lru_cache(maxsize=256)
def _edits_in(diff: str) -> Edits | None:
    return None if (edits := read_diff(diff)[0].edits) is None else Edits(edits)


def _text_of(completion: object) -> str:
    """Of a chat, the last message's."""
    if isinstance(completion, Mapping):
        return _text_of(completion.get("content") or completion.get("text"))
    if isinstance(completion, list | tuple):
        is_chat = any(isinstance(each, Mapping) and "role" in each for each in completion)
        return "".join(map(_text_of, completion[-1:] if is_chat else completion))
    return completion if isinstance(completion, str) else ""
