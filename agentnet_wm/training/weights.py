"""Drawing some samples more often than others."""

import reprlib
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from operator import itemgetter
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from blake3 import blake3
from numpy.typing import NDArray

from agentnet_wm.core.errors import Error
from agentnet_wm.core.text import is_text, many
from agentnet_wm.dataset.fields import Field, field_of_rows
from agentnet_wm.dataset.joins import KEYS, Join
from agentnet_wm.dataset.origins import DATASET
from agentnet_wm.dataset.rows import Places
from agentnet_wm.training.order import Order

GivenWeights = str | Mapping[str, float] | Sequence[float] | NDArray[Any]


class Weights:
    """An epoch keeps its length. Each sample comes as often as its share says, rounded up or down at random."""

    def __init__(self, order: Order, shares: NDArray[np.float64]) -> None:
        self._order, self._shares = order, shares

    def __str__(self) -> str:
        return f"weights {blake3(self._shares.astype('<f8').tobytes()).hexdigest(8)}"

    def drawn(self, epoch: int) -> Places:
        """The epoch's samples in the index's order: those at even steps along the shares, laid end to end."""
        count, possible = len(self._shares), np.flatnonzero(self._shares)
        noise = self._order.noise(len(possible) + 1, "weights", epoch)
        line, offset = possible[noise[1:].argsort()], int(noise[0] >> np.uint64(11)) / 2**53
        ends = self._shares[line].cumsum()
        hit = ends.searchsorted((np.arange(count) + offset) / count * ends[-1], "right")
        return np.sort(line[hit.clip(max=len(line) - 1)])


def weights_of(
    order: Order,
    count: int,
    weights: GivenWeights | None,
    balance: str | None,
    joins: Sequence[Join],
    read: Callable[[Field], pa.ChunkedArray],
    of_datasets: Mapping[str, float] | None = None,
) -> Weights | None:
    """From a loader's arguments. `read` gives a field's value for each of the `count` samples."""
    if (weights is None and balance is None and not of_datasets) or not count:
        return None
    if order.main_share is not None:
        raise Error(
            "main_share does not go with weights, balance or shares. Give the roles their shares in the weights."
        )

    def column(argument: str, name: object) -> pa.ChunkedArray:
        if not (isinstance(name, str) and (field := field_of_rows(name, joins))) or pa.types.is_nested(field.type):
            raise Error(
                f"{argument} names {name!r}, which is not a plain column of `.index`, action_kind or target_role. "
                "Join any other column first."
            )
        return read(field)

    if isinstance(weights, str):
        shares = _numbers(column("weights", weights), weights)
    else:
        shares = np.ones(count) if weights is None else _aligned(weights, read)
    if shares.shape != (count,):
        raise Error(f"weights must have one number for each of the {count:,} samples; its shape is {shares.shape}.")
    if len(bad := np.flatnonzero(~(np.isfinite(shares) & (shares >= 0)))):
        raise Error(f"weights must be finite and not negative. That of sample {bad[0]:,} is {shares[bad[0]]}.")
    if not shares.any():
        raise Error("weights are all zero, so there is nothing to draw.")
    shares = shares / shares.max()
    if balance is not None:
        values = column("balance", balance).combine_chunks()
        values = values.dictionary_decode() if pa.types.is_dictionary(values.type) else values
        groups = np.asarray(pc.dictionary_encode(values, null_encoding="encode").indices)
        shares = np.divide(shares, np.bincount(groups, shares)[groups], out=shares, where=shares > 0)
    if of_datasets:  # within each, the weights and the balance stand
        names = pc.dictionary_encode(column("shares", DATASET).combine_chunks())
        groups, wanted = (
            np.asarray(names.indices),
            np.array([of_datasets[name] for name in names.dictionary.to_pylist()]),
        )
        shares = np.divide(shares * wanted[groups], np.bincount(groups, shares)[groups], out=shares, where=shares > 0)
        if not shares.any():
            raise Error("Every dataset that has a selected row has the share 0, so there is nothing to draw.")
    return Weights(order, shares)


def _aligned(weights: Any, read: Callable[[Field], pa.ChunkedArray]) -> NDArray[np.float64]:
    """Whatever has keys or an index goes by them, never by its order. pandas' default index is that order."""
    if hasattr(weights, "indexes") and hasattr(weights, "to_series"):  # xarray
        weights = weights.to_series()
    if not hasattr(weights, "keys"):
        return _numbers(weights, weights)
    keys = list(weights.keys())
    numbers = _numbers(weights if hasattr(weights, "iloc") else [weights[key] for key in keys], weights)
    if numbers.ndim != 1 or keys == list(range(len(keys))):
        return numbers
    if odd := [key for key in keys if not (isinstance(key, str) and is_text(key))]:
        raise Error(
            f"The index or keys of weights must be transition_ids or trajectory_ids; found {odd[0]!r}. "
            "Index it by one of those, or pass a plain list in the order of the samples."
        )
    if repeated := [key for key, times in Counter(keys).items() if times > 1]:
        raise Error(f"weights repeats {many(len(repeated), 'id')}, such as {repeated[0]!r}. Keep one of each.")
    ids = pa.array(keys, pa.string())

    def of_rows(rows: pa.Table) -> pa.ChunkedArray:
        return pa.chunked_array([numbers]).take(pc.coalesce(*(pc.index_in(rows[key], ids) for key in KEYS)))

    if (found := read(Field("weights", pa.float64(), of_rows))).null_count:
        walks = read(Field("trajectory_id", pa.string(), itemgetter("trajectory_id"))).filter(found.is_null())
        raise Error(
            f"weights has keys such as {keys[0]!r}, and none for {many(len(walks), 'sample')}, such as one of the walk "
            f"{walks[0].as_py()!r}. Give a number for every transition_id or trajectory_id, or 0 to leave it out."
        )
    return np.asarray(found)


def _numbers(values: object, weights: object) -> NDArray[np.float64]:
    try:
        return np.asarray(values, np.float64)
    except (TypeError, ValueError, RuntimeError):
        raise Error(f"weights must be numbers, or a column of them; found {reprlib.repr(weights)}.") from None
