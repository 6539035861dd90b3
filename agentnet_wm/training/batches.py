"""From lazy items to items and batches. Arrays are stacked, padded with zeros to the largest; all else is listed."""

from collections.abc import Callable, Mapping, Sequence
from numbers import Number
from typing import Any

import numpy as np

from agentnet_wm.core.counts import grouped
from agentnet_wm.core.errors import Error
from agentnet_wm.core.labels import SIDES
from agentnet_wm.screens.lazy_arrays import Picture, Stack
from agentnet_wm.training.items import SCREENS, LazyItem, canvas_of, name_of, on_canvas
from agentnet_wm.training.pytorch import import_torch, register_collate
from agentnet_wm.training.ranks import refuse_dispatching
from agentnet_wm.training.sharing import as_one, as_tensor, painted_for_a_batch
from agentnet_wm.training.values import LISTED, Columns

STACKING_ERRORS = (AttributeError, RuntimeError, TypeError, ValueError)
"""What NumPy and torch raise for values that do not go together. They name neither the key nor the rows."""

_SHAPES_SHOWN = 4


class Item(dict[str, Any]):
    """A plain dict, under a type by which a stock `DataLoader` finds `collate`. Its own cannot batch a null."""

    def _repr_html_(self) -> str | None:
        from agentnet_wm.pages.html import transition_html  # no worker needs the templates

        return transition_html(self)


def painted(item: LazyItem) -> Item:
    done = Item(item)
    done.update((key, value.array()) for key, value in item.items() if isinstance(value, Picture))
    return done


def painted_together(items: Sequence[LazyItem]) -> list[dict[str, Any]]:
    """For a batch. Screens of one size are rows of one array, which `collate` then need not copy."""
    done = [dict(item) for item in items]
    for key in (key for key in SIDES if items[1:] and isinstance(items[0].get(key), Picture)):
        if len({item[key].shape for item in items}) == 1:
            for item, row in zip(done, painted_for_a_batch(Stack([item[key] for item in items])), strict=True):
                item[key] = row
    return list(map(painted, done))


def stacked(values: Sequence[Any]) -> Any:
    first = values[0]
    if isinstance(first, Picture):
        return Stack(values)
    if not _is_numbers(first):
        return list(values)
    if all(value.shape == first.shape for value in values):
        return np.array(values)
    return Stack([Picture.of(value) for value in values]).array()


def lazy_batch(items: Sequence[LazyItem], keys: Sequence[str] | None = None) -> Columns:
    """A batch whose large arrays are still pictures."""
    if canvas := canvas_of(items):
        items = [on_canvas(item, *canvas) for item in items]
    return {key: _column(key, [item[key] for item in items], canvas) for key in chosen(items[0], keys)}


def _column(key: str, values: list[Any], canvas: tuple[int, int] | None) -> Any:
    if not (canvas and key.removeprefix("past_") in SCREENS):
        return stacked(values)
    stack = Stack([each if isinstance(each, Picture) else Picture.of(each) for each in values])
    last_axes = canvas if key == "change_mask" else (*canvas, 3)
    stack.shape = (*stack.shape[: -len(last_axes)], *last_axes)
    return stack


def chosen(item: Mapping[str, Any], keys: Sequence[str] | None) -> dict[str, Any]:
    """`padding` always stays: a metric that counted those rows would be wrong."""
    if keys is None:
        return dict(item)
    if lacking := [key for key in keys if key not in item]:
        raise Error(f"columns names {lacking[0]!r}, which the items do not have. They have: {', '.join(item)}.")
    return {key: item[key] for key in (*keys, "padding") if key in item}


def collate(items: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """Make a batch of items, as `loader()` does. A stock `DataLoader` calls this by itself.

    Pass it as `collate_fn` if you copy items into dicts of your own. It needs PyTorch.

    Args:
        items: Those of `Pairs`, a `Stream` or other samples. You may have changed values or added keys.

    Returns:
        A dict with the items' keys. NumPy values become tensors, padded with zeros to the largest, and points and
        boxes follow the padding. The items' other values become lists, and yours go to torch's `default_collate`.

    Raises:
        Error: The values of a key differ in shape, and cannot be padded.

    Example:
        torch.utils.data.DataLoader(my_dataset, batch_size=8, collate_fn=wm.collate)
    """
    names = [_name(item, place) for place, item in enumerate(items)]
    batch = as_tensors(collated(items, names, import_torch().utils.data.default_collate))
    if any(isinstance(batch[key], list) for key in LISTED & batch.keys()):
        refuse_dispatching()
    return batch


def collated(
    items: Sequence[Mapping[str, Any]], names: Sequence[str], of_others: Callable[[list[Any]], Any]
) -> dict[str, Any]:
    """Our own values are still NumPy's. `of_others` batches those that a user added. `names` are for errors."""
    if not items:
        raise Error("There are no items to make a batch of.")
    if odd := sorted(map(repr, {key for item in items for key in item.keys() ^ items[0].keys()})):
        raise Error(f"Only some items of this batch have the key {odd[0]}. Give every item the same keys.")
    own = [key for key, value in items[0].items() if _is_ours(key, value)]
    rows = [{key: item[key] for key in own} for item in items]
    uneven = [key for key in own if len({getattr(row[key], "shape", ()) for row in rows}) > 1]
    canvas = canvas_of(rows) if uneven and all(_is_screen(row.get(side)) for row in rows for side in SIDES) else None
    if canvas:
        rows = [on_canvas(row, *canvas) for row in rows]
    else:  # with no untransformed screens, only the number of siblings can be padded
        for key in uneven:
            if "sibling_mask" not in uneven or len({getattr(row[key], "shape", ())[1:] for row in rows}) > 1:
                refuse_uneven(key, [row[key] for row in rows], names)
    batch = {}
    try:
        for key in own:
            values = [row[key] for row in rows]
            if canvas or key not in SIDES or not _is_screen(values[0]):
                column = _column(key, values, canvas)
            elif (column := as_one(values)) is None:
                column = Stack(list(map(Picture.of, values)))
            batch[key] = painted_for_a_batch(column) if isinstance(column, Picture) else column
        for key in (key for key in items[0] if key not in own):
            batch[key] = of_others([item[key] for item in items])
    except STACKING_ERRORS:
        refuse_uneven(key, [item[key] for item in items], names)
        if canvas and key in own:  # such as a mask that was not cut with its screens
            subject = f"{key} has the shape {_shape_of(items[0][key])} and cannot be padded, but {uneven[0]}"
            refuse_uneven(subject, [item[uneven[0]] for item in items], names)
        raise
    return batch


def refuse_uneven(subject: str, values: Sequence[Any], names: Sequence[str]) -> None:
    by_shape = grouped(range(len(values)), lambda place: _shape_of(values[place]))
    if len(by_shape) > 1:
        shapes = [
            f"{shape} in {names[first]}" + f" and {len(others):,} more" * bool(others)
            for shape, (first, *others) in by_shape.items()
        ]
        shown = "; ".join(shapes[:_SHAPES_SHOWN]) + "; ..." * (len(shapes) > _SHAPES_SHOWN)
        raise Error(
            f"{subject} differs in shape between items: {shown}. Give it one shape, or use your own collate_fn."
        )


def _shape_of(value: Any) -> str:
    """Also of the dicts, tuples and lists that torch stacks piece by piece."""
    if isinstance(value, Mapping):
        return f"{{{', '.join(f'{key}: {_shape_of(each)}' for key, each in value.items())}}}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_shape_of, value))}]" if len(value) <= _SHAPES_SHOWN else f"a list of {len(value):,}"
    return str(tuple(value.shape)) if hasattr(value, "shape") else type(value).__name__


def _name(item: Mapping[str, Any], place: int) -> str:
    try:
        return name_of(item)
    except (LookupError, TypeError):  # a user's own dict need not have the ids
        return f"item {place}"


def plainly(values: list[Any]) -> Any:
    """Numbers and tensors are stacked, and all else is listed."""
    if all(hasattr(value, "detach") for value in values):
        return import_torch().stack(values)
    return np.array(values) if all(isinstance(value, Number) for value in values) else values


def _is_numbers(value: object) -> bool:
    return isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biufc"


def _is_ours(key: str, value: object) -> bool:
    if isinstance(value, np.ndarray | np.generic):
        return True
    return str(key).removeprefix("past_") in LISTED and not hasattr(value, "detach")  # as a tensor has


def _is_screen(value: object) -> bool:
    return isinstance(value, np.ndarray) and value.dtype == np.uint8 and value.ndim >= 3 and value.shape[-1] == 3


def as_tensors(batch: Mapping[str, Any]) -> dict[str, Any]:
    return {key: as_tensor(value) if isinstance(value, np.ndarray) else value for key, value in batch.items()}


register_collate(Item, collate)
