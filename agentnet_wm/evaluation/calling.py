"""Calling a world model on every selected row, and rolling it out."""

import json
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from agentnet_wm.core.errors import Error
from agentnet_wm.core.work import Threads, progress_bar
from agentnet_wm.dataset.chains import Chains
from agentnet_wm.dataset.rows import Row
from agentnet_wm.dataset.selection import Selection
from agentnet_wm.evaluation.predictions import Predictions
from agentnet_wm.screens.image_files import ScreenEncoder
from agentnet_wm.screens.sizes import Geometry, placed, placement_of, resized
from agentnet_wm.states.recorded import RecordedStates
from agentnet_wm.states.state import State, WorldModel, prediction_in
from agentnet_wm.trees.diffs import tree_diff

Said = dict[str, Any]

_LOST = "an earlier step of its rollout could not be used"


def predictions_of(
    model: WorldModel, data: Selection, horizon: int, geometry: Geometry, progress: bool
) -> Iterator[Said]:
    """For the rollouts that `rollouts(horizon)` gives. A step that several of them share is predicted once."""
    states, selected = RecordedStates(data, progress), set(data.index["transition_id"].to_pylist())
    if not len(ends := np.flatnonzero(Chains(data, horizon).lengths() >= horizon)):
        raise Error(f"No selected row has {horizon - 1} steps before it, so there is no rollout of {horizon}.")
    paths = map(states.path, ends.tolist())
    jobs = (list(alike) for _, alike in groupby(paths, lambda path: path[-horizon].transition_id))

    def roll_out(alike: list[list[Row]]) -> list[Said]:
        start = states.state(alike[0][: len(alike[0]) - horizon + 1])
        reached, found = dict[str, tuple[State, Said]](), list[Said]()
        for path in alike:
            state, said = start, Said()
            for steps, row in enumerate(path[-horizon:], 1):
                if row.transition_id not in reached:
                    said = _predicted(model, state, row, said)
                    state = state.after(row.code, said) if horizon > 1 else state
                    reached[row.transition_id] = state, said
                    scored = _shrunk(_since(start, state, said) if steps > 1 else said, row, geometry)
                    found.append(scored | {"transition_id": row.transition_id, "horizon": steps})
                state, said = reached[row.transition_id]
        bar.update(len(alike))
        return [each for each in found if each["transition_id"] in selected]

    with progress_bar("Predicting", len(ends), progress) as bar:
        for found in _mapped(roll_out, jobs, getattr(model, "calls_at_once", 1)):
            yield from found


def _predicted(model: WorldModel, state: State, row: Row, last: Said) -> Said:
    if state.observation.is_predicted and state.observation.is_empty:
        return dict.fromkeys(last.keys() & {"diff", "tree", "text", "html"}, "") | {"unusable": _LOST}
    try:
        said = prediction_in(model(state, row.code))
    except Exception as error:
        error.add_note(f"The model was predicting {row.transition_id}.")
        raise
    return said if said.get("image") is None else said | {"image": said["image"].copy()}  # it may be used again


def _since(start: State, now: State, said: Said) -> Said:
    """A rollout's diff is scored from its start."""
    if said.get("diff") is None or not (tree := now.observation.accessibility_tree):
        return said
    return said | {"diff": str(tree_diff(start.observation.accessibility_tree, tree))}


def _shrunk(said: Said, row: Row, geometry: Geometry) -> Said:
    """An image at its screen's recorded size is brought to the size that is scored."""
    if (image := said.get("image")) is None or not row.before or image.shape[1::-1] != row.before.size:
        return said
    return said | {"image": placed(image, placement_of(geometry, *row.before.size))}


def _mapped(work: Callable[[Any], list[Said]], jobs: Iterable[object], at_once: int) -> Iterator[list[Said]]:
    """In order. A model that is called one at a time stays in the caller's thread, as `torch.no_grad` needs."""
    if at_once == 1:
        yield from map(work, jobs)
        return
    with Threads(at_once) as pool:
        waiting = deque[Future[list[Said]]]()
        for job in jobs:
            waiting.append(pool.submit(work, job))
            if len(waiting) > 4 * at_once:
                yield waiting.popleft().result()
        yield from (each.result() for each in waiting)


def like(predictions: Iterable[Said], first: Predictions) -> Iterator[Said]:
    """A second model's, at the first one's sizes and with only the kinds of prediction that the first gave."""
    for said in predictions:
        key, kinds = (said["transition_id"], said["horizon"]), first.fields.get(said["horizon"], set())
        left_out = [names for names in (("image", "html"), ("diff", "tree")) if kinds.isdisjoint(names)]
        said = {name: value for name, value in said.items() if not any(name in names for names in left_out)}
        if said.get("image") is not None and key in first.sizes:
            said["image"] = resized(said["image"], *first.sizes[key])
        yield said


def saved(predictions: Iterable[Said], path: Path) -> Iterator[Said]:
    """As a file that can be scored again, or viewed. Its images go to a folder beside it."""
    if path.exists() or path.with_suffix("").exists():
        raise Error(f"{path} or the folder {path.with_suffix('')} exists already. Choose a new name.")
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("x", encoding="utf-8") as lines:
        for number, said in enumerate(predictions):
            line = dict(said)
            if said.get("image") is not None:
                line["image"] = f"{path.stem}/{number}.png"
                path.with_suffix("").mkdir(exist_ok=True)
                (path.parent / line["image"]).write_bytes(ScreenEncoder().png(said["image"]))
            print(json.dumps(line, default=_plain), file=lines, flush=True)
            yield said


def _plain(value: Any) -> object:
    return value.tolist() if hasattr(value, "tolist") else str(value)
