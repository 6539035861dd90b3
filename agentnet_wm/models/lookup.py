"""A world model that needs no training, and a stronger baseline than copying."""

from collections import defaultdict
from functools import lru_cache
from typing import Any

import numpy as np

from agentnet_wm.actions.canonical import canonical
from agentnet_wm.actions.gestures import Action
from agentnet_wm.actions.parser import parse_action
from agentnet_wm.core.errors import Error
from agentnet_wm.core.labels import SIDES
from agentnet_wm.dataset.rows import Row, has_screens, one_batch, rows_in
from agentnet_wm.screens.changes import change_mask
from agentnet_wm.screens.decoding import Pixels, ScreenDecoder
from agentnet_wm.screens.sizes import Native, Stretch
from agentnet_wm.snapshot import Snapshot, selection_of
from agentnet_wm.states.seen import Seen
from agentnet_wm.states.state import State
from agentnet_wm.trees.diffs import showing_in, tree_diff

_SMALL = Stretch(160, 90)
_NEAR = np.array([24, 12]) / 1080  # of the screen's height, across and down
_MOST_TRIED = 200
# How far a row's screen may be from this one: in all, as levels, and where it changed, as a share of that change.
_MOST_UNLIKE, _MOST_UNLIKE_INSIDE = 10, 0.3


class Lookup:
    """A world model that repeats the change of the nearest training row, as an `image` and a `diff`.

    That row has the same kind of action at nearly the same point, or the same keys, on the screen that is most alike.
    If there is none, it predicts no change.

    Args:
        train: The rows to look in. Those without screens are left out.
        progress: Show a progress bar while small copies of their screens are cached.

    Example:
        wm.evaluate(test, model, against=wm.Lookup(train))
    """

    def __init__(self, train: Snapshot, *, progress: bool = True) -> None:
        source, rows = selection_of(train).source, selection_of(train).examined(True, progress)
        if not len(rows := rows.filter(has_screens(rows))):
            raise Error("Lookup needs training rows with screens, and the selection has none.")
        self._small, self._made_of = source.screens.cached(one_batch(rows), _SMALL, progress), (train.fingerprint,)
        self._files, self._trees = lru_cache(4)(source.screens.files), lru_cache(4)(source.trees.to_compare)
        alike = defaultdict[object, list[tuple[int, tuple[float, ...]]]](list)
        for start in range(0, len(rows), 1000):
            for place, row in enumerate(rows_in(self._small.rows.batch[start : start + 1000]), start):
                if (size := row.screen("before").size) == row.screen("after").size:
                    alike[_sort_of(action := row.action, row.executed, size)].append((place, _points_of(action)))
        self._alike = {sort: tuple(map(np.array, zip(*own, strict=True))) for sort, own in alike.items()}

    def __call__(self, state: State, action: str) -> dict[str, Any]:
        if not (seen := state.observation).has_screen:
            return {"diff": "no change"}
        image = seen.pixels(Native()).copy()
        if not (row := self._nearest(seen, action)):
            return {"image": image, "diff": "no change"}
        decoder = ScreenDecoder()
        before, after = (decoder.pixels(bytes(self._files(row.block, side).view(row))) for side in SIDES)
        np.copyto(image, after, where=change_mask(before, after)[..., None])
        old, new = self._trees(row.block).of(row).pair
        said = {"image": image, "diff": str(diff if (diff := tree_diff(old, new)).edits else "no change")}
        # A diff has no boxes, and a policy needs those to go on.
        return said | ({"tree": new} if diff.edits and showing_in(old) == showing_in(seen.accessibility_tree) else {})

    def _nearest(self, seen: Seen, code: str) -> Row | None:
        action, size = parse_action(code, seen.size), seen.size or (0, 0)
        if not (alike := self._alike.get(_sort_of(action, code, size))):
            return None
        places, points = alike
        apart = (np.abs(points - _points_of(action)) / np.tile(_NEAR * size[1], 2)).max(axis=1)
        nearest = np.argsort(apart, kind="stable")[:_MOST_TRIED]
        rows, now = self._small.rows.rows(places[nearest[apart[nearest] <= 1]]), seen.pixels(_SMALL)
        costs = [_cost(now, *(self._small.picture(row, side).array() for side in SIDES)) for row in rows]
        return rows[int(np.argmin(costs))] if min(costs, default=np.inf) < np.inf else None


def _sort_of(action: Action, code: str, size: tuple[int, int]) -> object:
    return size, (action.kind, *np.sign(action.scroll)) if action.point else canonical(code, size)


def _points_of(action: Action) -> tuple[float, ...]:
    return (*(action.point or (0, 0)), *(action.end or (0, 0)))


def _cost(now: Pixels, before: Pixels, after: Pixels) -> float:
    unlike, change = (np.abs(np.subtract(each, before, dtype=np.int16)).sum(axis=2) for each in (now, after))
    inside = unlike[change > 0].sum() / max(1, change.sum())
    return float(unlike.mean()) if unlike.mean() <= _MOST_UNLIKE and inside <= _MOST_UNLIKE_INSIDE else np.inf
