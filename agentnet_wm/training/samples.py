"""Map-style samples over the tile cache: pairs, windows, rollouts and siblings."""

import operator
from abc import ABC, abstractmethod
from collections.abc import Collection, Generator, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from agentnet_wm.core.columns import WALK_LEVEL
from agentnet_wm.core.errors import Error, whole_number
from agentnet_wm.core.labels import SIDES
from agentnet_wm.dataset.chains import Chains
from agentnet_wm.dataset.fields import Field
from agentnet_wm.dataset.rows import Places, SharedBatch, is_main, one_batch, require_screens, runs
from agentnet_wm.dataset.selection import Selection
from agentnet_wm.screens.cache_file import TiledPicture, TiledStack
from agentnet_wm.screens.lazy_arrays import Picture, Stack
from agentnet_wm.training.batches import chosen, lazy_batch, painted, painted_together, stacked
from agentnet_wm.training.items import ItemOptions, LazyItem, padded_alike, refuse_taken_keys
from agentnet_wm.training.loader import CollateFn, Cursor, Loader, LoaderOptions, Sampler, Transform, describe
from agentnet_wm.training.order import Balance, Flags, Order, per_rank
from agentnet_wm.training.ranks import Ranks
from agentnet_wm.training.values import NUMBERS, Columns, RowValues, by_row, with_join_places
from agentnet_wm.training.weights import GivenWeights, Weights, weights_of

_PAST = ("transition_id", "action", "action_nl", *NUMBERS)
_OF_THE_STATE = {
    *("step", "state_id", "parent_transition_id", "abandoned"),
    *("before_width", "before_height", "before_a11y_xml", "before_a11y_text", "screen_box"),
}

_ITEMS_AT_ONCE = 64
_ROWS_AT_ONCE = 1024


class _Samples(ABC):
    def __init__(self, selection: Selection, rows: pa.Table, options: ItemOptions, progress: bool, name: str) -> None:
        """`rows` are the selected ones, and any others that an item may show."""
        source, self._joins, self._shares = selection.source, selection.joins, selection.shares
        self._subject, self._options = describe(selection, name), options
        refuse_taken_keys(self._joins)
        advice = "Join a table that has the earlier steps of the selected rows too."
        rows = with_join_places(rows, self._joins, f"the steps that {name} looks back on", advice)
        if options.screens:
            if source.examiner.has_everything:  # or building the cache will tell
                require_screens(selection.index, name)
            tiles = source.screens.cached(one_batch(rows), options.geometry, progress)
            require_screens(selection.examined(), name)
            self._rows = tiles.rows
        else:
            self._rows = SharedBatch(one_batch(source.examiner.examined(rows, progress=progress)), source.cache_dir)
        self._tiles = tiles if options.screens else None
        self._trees = source.trees.cached(self._rows.batch, progress) if options.trees else None
        self._values = RowValues(self._rows, options.geometry, self._joins)

    def __len__(self) -> int:
        return len(self._own_rows())

    def __getitem__(self, place: int) -> dict[str, Any]:
        return self.__getitems__([place])[0]

    def __getitems__(self, places: Sequence[int]) -> list[dict[str, Any]]:
        """How a `DataLoader` asks for a batch's items."""
        every = range(len(self))
        some = np.array([every[operator.index(place)] for place in places], np.int64)
        return painted_together(list(self._items(some))) if len(some) else []

    def __iter__(self) -> Iterator[dict[str, Any]]:
        for start in range(0, len(self), _ITEMS_AT_ONCE):
            for item in self._items(np.arange(start, min(start + _ITEMS_AT_ONCE, len(self)))):
                yield painted(item)

    def __repr__(self) -> str:
        return f"<{self._subject['samples']}: {len(self):,} samples at {self._options.geometry}>"

    def loader(
        self,
        batch_size: int,
        *,
        seed: int = 0,
        shuffle: bool = True,
        main_share: float | None = None,
        weights: GivenWeights | None = None,
        balance: str | None = None,
        drop_last: bool = False,
        transform: Transform | None = None,
        collate_fn: CollateFn | None = None,
        columns: Sequence[str] | None = None,
        tensors: str = "torch",
        device: object = None,
        threads: int | None = None,
        rank: int | None = None,
        world_size: int | None = None,
    ) -> Loader:
        """Batches of these samples. Each comes once an epoch across all ranks, in an order set by `seed`.

        Args:
            batch_size: The samples in each batch, on each rank.
            seed, shuffle: The order depends only on these, the selection and the epoch. Unshuffled it is the index's.
            main_share: The share of main rows in an epoch, from 0 to 1. The default takes every row.
            weights: How often to draw each sample: a number for each in order, a dict or a pandas Series of numbers by
                `transition_id` or `trajectory_id`, or the name of a column that holds them.
            balance: The name of a column, such as "application", whose values get equal shares of an epoch.
            drop_last: Leave out an incomplete last batch. Otherwise ranks are evened out with rows marked `padding`.
            transform: Called as `transform(item, rng)` in the loader's threads, and returns the item to batch. `rng`
                is a NumPy generator that depends only on the seed, the epoch and the row. `Crop` is such a function.
            collate_fn: Makes the batch from a list of items, in place of `collate`.
            columns: The keys that a batch has, besides `padding`. The default is all of them.
            tensors: "torch", or "numpy", which needs no PyTorch.
            device: A torch device to deliver the tensors on, such as "cuda".
            threads: The default is one per core, up to 8. The order does not depend on it.
            rank, world_size: The default is those of `torch.distributed` or `torchrun` when an iteration starts, or
                else a single rank.
        """
        options = LoaderOptions(batch_size, drop_last, transform, collate_fn, columns, tensors, device, threads)
        order = Order(seed, shuffle, main_share)
        drawn = weights_of(order, len(self), weights, balance, self._joins, self._value_of_each, self._shares)
        return Loader(_Epochs(self, order, drawn, Ranks(rank, world_size)), Cursor(), options)

    @abstractmethod
    def _items(self, places: Places) -> Iterator[LazyItem]: ...

    @abstractmethod
    def _own_rows(self) -> Places:
        """For each sample, the row that it goes by."""

    def _value_of_each(self, field: Field) -> pa.ChunkedArray:
        return field.read(pa.table(self._rows.batch)).take(self._own_rows())

    def _batches(self, places: Places, padding: Flags, size: int, keys: Sequence[str] | None) -> Iterator[Columns]:
        for start in range(0, len(places), size):
            items = zip(self._items(places[start : start + size]), padding[start:], strict=False)
            yield lazy_batch([item | {"padding": flag} for item, flag in items], keys)

    def _pairs(self, places: Places) -> list[LazyItem]:
        items = by_row(self._values.of(places) | {"padding": np.zeros(len(places), np.bool_)})
        if self._tiles:
            screens = zip(items, *(map(TiledPicture, self._tiles.screens(places, side)) for side in SIDES), strict=True)
            items = [self._options.with_screens(*each) for each in screens]
        if self._trees:
            return [
                item | self._trees.of(row)._asdict() for item, row in zip(items, self._rows.rows(places), strict=True)
            ]
        return items

    def _as_one(self, places: Places, once: Collection[str] = ()) -> LazyItem:
        """An item with an entry for each of these rows of a walk, but for what is the same in all or stands `once`."""
        pairs = padded_alike(self._pairs(places))
        of_walk = [name for join in self._joins if join.on == "trajectory_id" for name in join.names]
        once = {*once, *of_walk, *(column.name for column in WALK_LEVEL), "before", "padding"}
        return {key: pairs[0][key] if key in once else stacked([pair[key] for pair in pairs]) for key in pairs[0]}


class Pairs(_Samples):
    """The selected transitions, with `len()` and indexing. Get them from `Snapshot.pairs`.

    Batch them with `loader`, or with a stock `torch.utils.data.DataLoader`. An item is a dict of the index's
    columns, such as `transition_id`, `action` and `instruction`, and of these:

        before, after       uint8 [height, width, 3]: the screens
        action_kind_id      int64: the kind's place in `ACTION_KINDS`
        action_points       float32 [2, 2]: (x, y) where the action starts and where it ends
        action_points_mask  bool [2]: which of the two are known
        action_scroll       float32 [2]: clicks of the wheel, to the right and upwards
        target_box          float32 [4]: the element that was hit, as (left, top, right, bottom)
        has_target          bool: whether there is one
        screen_box          float32 [4]: where the screen lies in the array
        change_class        "identical", "noise", "changed" or "unknown"
        padding             bool: true on a row that is repeated only to even out the ranks

    Points and boxes are fractions of the array, from 0 to 1, and are clipped to the screen. For a `sequence` of
    gestures they describe the first.
    """

    def __init__(self, selection: Selection, options: ItemOptions, progress: bool) -> None:
        super().__init__(selection, selection.index, options, progress, "pairs")

    def __len__(self) -> int:
        return len(self._rows)

    def _items(self, places: Places) -> Iterator[LazyItem]:
        return iter(self._pairs(places))

    def _own_rows(self) -> Places:
        return np.arange(len(self))

    def _batches(self, places: Places, padding: Flags, size: int, keys: Sequence[str] | None) -> Iterator[Columns]:
        """By columns, with no work in Python for each row."""
        if self._trees or self._options.change_mask or self._options.draw_action:
            yield from super()._batches(places, padding, size, keys)
            return
        columns = self._values.of(places, keys) | {"padding": padding}
        screens = {side: self._tiles.screens(places, side) for side in SIDES} if self._tiles else {}
        complete = keys is None or set(keys) <= {*columns, *screens}
        for start in range(0, len(places), size):
            some = slice(start, start + size)
            if not complete or len({screen[2:] for each in screens.values() for screen in each[some]}) > 1:
                yield from super()._batches(places[some], padding[some], size, keys)  # which pads, or names the fault
            else:
                stacks = {side: TiledStack(each[some]) for side, each in screens.items()}
                yield chosen({key: column[some] for key, column in columns.items()} | stacks, keys)


class _WithPast(_Samples):
    """Selected rows, each with up to `k` of the steps that led to it. One that has fewer than `least` is left out."""

    def __init__(
        self, selection: Selection, options: ItemOptions, progress: bool, k: int, least: int, name: str
    ) -> None:
        chains, self._k = Chains(selection, k + 1), k
        super().__init__(selection, chains.rows, options, progress, name)
        if options.screens:
            chains.end_where_screens_do(self._rows.batch)
        self._selected, self._parents = (
            SharedBatch(pa.record_batch({"row": chains.in_rows[places]}), selection.source.cache_dir)
            for places in (chains.selected[chains.lengths() > least], chains.parents[chains.members])
        )

    def _own_rows(self) -> Places:
        return self._selected.column("row")

    def _chain(self, place: int) -> Places:
        """Oldest first, and ending with that row."""
        chain, parents = [place], self._parents.column("row")
        while len(chain) <= self._k and parents[chain[-1]] >= 0:
            chain.append(int(parents[chain[-1]]))
        return np.array(chain[::-1])


class Windows(_WithPast):
    """The selected transitions, each with the `k` that led to it. Get them from `Snapshot.windows`.

    An item has the keys of `Pairs`, and these, oldest first:

        past_before         uint8 [k, height, width, 3]: the screen that each earlier action started from
        past_mask           bool [k]: false at the front, where the past is shorter than `k` and the rest is zeros
        past_transition_id, past_action, past_action_nl   lists of `k`, with None where `past_mask` is false

    The action's numbers and `screen_box` have a `past_` form too, such as `past_action_points`, float32 [k, 2, 2].
    So has each column that is joined by `transition_id`.
    """

    def __init__(self, selection: Selection, options: ItemOptions, progress: bool, k: int) -> None:
        k = whole_number("k", k, least=1)
        super().__init__(selection, options, progress, k, 0, f"windows({k})")
        self._past = [*_PAST, *(name for join in self._joins if join.on == "transition_id" for name in join.names)]

    def _items(self, places: Places) -> Iterator[LazyItem]:
        rows = self._own_rows()[places]
        return map(self._window, rows.tolist(), self._pairs(rows))

    def _window(self, place: int, pair: LazyItem) -> LazyItem:
        frames = []
        if len(earlier := self._chain(place)[:-1]):
            screens = {"before": map(TiledPicture, self._tiles.screens(earlier, "before"))} if self._tiles else {}
            frames = by_row(self._values.of(earlier, self._past) | screens)
        now, *past = padded_alike([pair, *frames])
        lacking = self._k - len(past)
        for key in (*self._past, "before") if self._tiles else self._past:
            blank = np.zeros_like(now[key]) if isinstance(now[key], np.ndarray | np.generic) else None
            values = [blank] * lacking + [frame[key] for frame in past]
            now[f"past_{key}"] = Stack(values, least=now[key]) if isinstance(now[key], Picture) else stacked(values)
        return now | {"past_mask": np.arange(self._k) >= lacking}


class Rollouts(_WithPast):
    """Runs of `n` actions along a walk, each ending in a selected row. Get them from `Snapshot.rollouts`.

    An item has the keys of `Pairs`. `before` is the screen that the run starts from, and it and the walk's columns
    appear once. All else has an entry for each action in turn, so `after` is uint8 [n, height, width, 3]. It also has:

        horizon             int64 [n]: 1 to `n`, which is how many actions lie between `before` and each `after`
    """

    def __init__(self, selection: Selection, options: ItemOptions, progress: bool, n: int) -> None:
        n = whole_number("n", n, least=1)
        super().__init__(selection, options, progress, n - 1, n - 1, f"rollouts({n})")

    def _items(self, places: Places) -> Iterator[LazyItem]:
        for place in self._own_rows()[places].tolist():
            yield self._as_one(self._chain(place)) | {"horizon": np.arange(1, self._k + 2)}


class Siblings(_Samples):
    """One item for each step: its screen, and the `n` selected actions from it. Get them from `Snapshot.siblings`.

    An item has the keys of `Pairs`. `before`, `screen_box` and the columns of the walk and the state appear once. All
    else has an entry for each action, main first, so `after` is uint8 [n, height, width, 3]. It also has:

        outcome_id          int64 [n]: the place of the first sibling that led to exactly the same screen
        sibling_mask        bool [n]: false where a batch pads a step that has fewer siblings than another

    `before` is the first sibling's. Compare `before_hash` to find a branch that started from other pixels.
    """

    def __init__(self, selection: Selection, options: ItemOptions, progress: bool) -> None:
        super().__init__(selection, selection.index, options, progress, "siblings")
        starts = runs(self._rows.batch, "trajectory_id", "step")
        self._starts = SharedBatch(pa.record_batch({"row": starts}), selection.source.cache_dir)

    def _items(self, places: Places) -> Iterator[LazyItem]:
        starts = self._starts.column("row")
        for start, stop in zip(starts[places], starts[places + 1], strict=True):
            item = self._as_one(np.arange(start, stop), _OF_THE_STATE)
            outcomes = [screen or place for place, screen in enumerate(item["after_hash"])]
            firsts = np.array(list(map(outcomes.index, outcomes)))
            yield item | {"outcome_id": firsts, "sibling_mask": np.ones(len(outcomes), np.bool_)}

    def _own_rows(self) -> Places:
        return self._starts.column("row")[:-1]

    def _value_of_each(self, field: Field) -> pa.ChunkedArray:
        values, firsts = field.read(pa.table(self._rows.batch)), self._own_rows()
        if not values.equals(values.take(firsts.repeat(np.diff(self._starts.column("row"))))):
            raise Error(f"The siblings of a step differ in {field.name}, so it cannot weigh or balance the steps.")
        return values.take(firsts)


class _Epochs(Sampler):
    """The ranks take the samples in turn, so a position counts the rows of all ranks together."""

    def __init__(self, samples: _Samples, order: Order, weights: Weights | None, ranks: Ranks) -> None:
        if order.main_share is not None and isinstance(samples, Siblings):
            raise Error("main_share does not apply to siblings, where each sample has both roles.")
        super().__init__(samples._subject, order, weights, ranks)
        self._samples = samples
        self._is_main = is_main(samples._rows.batch)[samples._own_rows()]
        self._balance, self._turns = Balance(order, self._is_main), Balance.turns(order, self._is_main)

    @property
    def stride(self) -> int:
        return self.ranks.share.of

    def rows_left(self, position: int, drop_last: bool) -> int:
        return per_rank(max(0, len(self._balance) - position), self.stride, drop_last)

    def items(self, epoch: int, position: int) -> Generator[LazyItem, None, None]:
        for places, padding in self._chunks(epoch, position, _ITEMS_AT_ONCE):
            for item, flag in zip(self._samples._items(places), padding, strict=True):
                yield item | {"padding": flag}

    def batches(
        self, epoch: int, position: int, size: int, keys: Sequence[str] | None
    ) -> Generator[Columns, None, None]:
        for places, padding in self._chunks(epoch, position, -(-_ROWS_AT_ONCE // size) * size):
            yield from self._samples._batches(places, padding, size, keys)

    def _chunks(self, epoch: int, position: int, size: int) -> Iterator[tuple[Places, Flags]]:
        """This rank's samples, and which of them are padding."""
        places, rank = self.order.permutation(len(self._turns), "samples", epoch), self.ranks.share
        if self._weights:
            places = self._weights.drawn(epoch)[places][position:]
        else:
            places = places[self._balance.keeps(self._turns, self._is_main, epoch)[places]][position:]
        own = np.arange(self.rows_left(position, drop_last=False)) * rank.of + rank.number
        for start in range(0, len(own), size):
            laps, some = np.divmod(own[start : start + size], len(places))
            yield places[some], laps > 0
