"""Taking in predictions. They are checked first and wait on disk, so any number can come in any order."""

import math
import os
import pickle
import re
import reprlib
import threading
from collections.abc import Container, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from string import ascii_uppercase
from typing import Annotated, Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pydantic import BaseModel, BeforeValidator

from agentnet_wm.actions.gestures import Action
from agentnet_wm.actions.parser import parse_action
from agentnet_wm.core.errors import BatchError, Error, Problem
from agentnet_wm.core.geometry import Point
from agentnet_wm.core.labels import ActionKind
from agentnet_wm.core.replies import answer_in, without_thinking
from agentnet_wm.dataset.selection import Selection
from agentnet_wm.dataset.terminals import terminal_rows
from agentnet_wm.formats.files import BadFile, plain_key, read_bytes, respelled, streamed_json_lines, validated
from agentnet_wm.formats.walks import Origin
from agentnet_wm.screens.decoding import BadScreen, Pixels, ScreenDecoder, screen_size
from agentnet_wm.screens.given_images import as_array, as_pixels, described
from agentnet_wm.screens.rendering import rendered
from agentnet_wm.screens.sizes import Geometry, placement_of
from agentnet_wm.stores.locations import Location
from agentnet_wm.trees.diffs import TreeDiff

GivenPredictions = Location | Iterable[Mapping[str, Any]]

CHOOSE_A_SPLIT = (
    'Say which split to score, as in `--split val` or `data.filter(split="val")`. To score several together, list them.'
)

_ONE_STEP_FIELDS = ("action", "chosen_outcome")
_FIELDS = ("image", "html", "diff", "tree", "predicted_embedding", "true_embedding", "goal_scores", *_ONE_STEP_FIELDS)


@dataclass(frozen=True)
class Prediction:
    origin: Origin = Origin("")  # noqa: RUF009 - it is frozen
    image: Path | Pixels | None = None
    diff: str | None = None
    tree: str | None = None
    action: Action | None = None
    text: str | None = None
    predicted_embedding: NDArray[np.floating] | None = None
    true_embedding: NDArray[np.floating] | None = None
    goal_scores: dict[str, float] | None = None
    chosen_outcome: str | None = None
    true_letter: str | None = None
    """Among the outcomes that the model was offered."""

    def pixels(self, decoder: ScreenDecoder | None = None) -> Pixels | None:
        if not isinstance(self.image, Path):
            return self.image
        try:
            return (decoder or ScreenDecoder()).pixels(read_bytes(self.image))
        except (BadFile, BadScreen) as fault:
            raise Error(f"{self.origin}: {self.image} {fault}") from None

    @property
    def about_trees(self) -> str | None:
        return self.tree if self.diff is None else self.diff


class Predictions:
    """One model's. `predictions[transition_id, horizon].pixels()` is a predicted screen, or None if there is none."""

    def __init__(
        self,
        given: GivenPredictions,
        data: Selection,
        spool: BinaryIO,
        geometry: Geometry,
        other_splits: Container[str] = (),
    ) -> None:
        """A prediction for a row in `other_splits` puts in doubt that `data` is what was meant."""
        self.sizes: dict[tuple[str, int], tuple[int, int]] = {}
        """The width and height of each predicted image, by id and horizon."""
        self.fields: dict[int, set[str]] = {}
        """For each horizon, what any row of the selection has a prediction of."""
        self.offered: dict[str, int] = {}
        """For each answer to `choose_outcome`, how many outcomes there were to choose from."""
        self.faults: dict[tuple[str, int], str] = {}
        """Why some have nothing to score."""
        self._data, self._geometry = data, geometry
        # Elsewhere `text` stays a key of the user's own, such as the model's whole reply.
        self._known = (*_FIELDS, "text") if pc.any(terminal_rows(data.source, data.index)).as_py() else _FIELDS
        self._spool, self._lock = spool, threading.Lock()
        self._places: dict[tuple[str, int], tuple[int, int, int]] = {}

        path = Path(given).expanduser() if isinstance(given, str | os.PathLike) else None
        self.name = path.name if path else "The list of predictions"
        selected, problems = set(data.index["transition_id"].to_pylist()), list[Problem]()
        origins, repeats = dict[tuple[str, int], Origin](), list[tuple[str, int, Origin]]()
        for origin, values in _from_file(path, problems) if path else _from_python(given, problems):
            values = respelled(values, ("transition_id", "horizon", "offered_outcomes", "unusable", *self._known))
            try:
                name, horizon = key = _id(values.get("transition_id")), _horizon(values.get("horizon"))
                if origins.setdefault(key, origin) != origin:
                    repeats.append((name, horizon, origin))
                elif name in selected:
                    self._add(key, origin, values, path.parent if path else Path())
                elif name in other_splits:
                    raise Error(f"{origin}: {name} is not in the test split, which is the default. {CHOOSE_A_SPLIT}")
            except _Malformed as fault:
                problems.append(origin.problem(str(fault)))
        # Rollouts share their earlier steps, and never their last one.
        longest = max((horizon for _, horizon in origins), default=1)
        for name, horizon, origin in (repeat for repeat in repeats if repeat[1] == longest):
            problems.append(origin.problem(f"{name} is repeated: it is also in {origins[name, horizon]}. Keep one."))
        unknown = set(data.source.unknown({name for name, _ in origins}))
        for (name, _), origin in (each for each in origins.items() if each[0][0] in unknown):
            problems.append(origin.problem(f"the dataset has no transition {name!r} at {data.revision}."))
        if problems:
            raise BatchError(problems, self.name)
        if not self.fields:
            raise Error(
                f"No prediction can be scored: {len(self._places):,} of the {len(origins):,} given are for selected "
                "rows, and each needs an image, html, a diff, a tree or an action, or for a terminal's row a text. To "
                "choose among siblings, give predicted_embedding and true_embedding, goal_scores or chosen_outcome."
            )
        self.outside = len(origins) - len(self._places)
        """How many are for rows that the selection leaves out."""
        self.repeated = len(repeats)
        """How many were passed over, as an earlier rollout had the same step at the same horizon."""

    def __contains__(self, key: tuple[str, int]) -> bool:
        return key in self._places

    def __getitem__(self, key: tuple[str, int]) -> Prediction:
        if key not in self._places:
            return Prediction()
        start, length, size = self._places[key]
        with self._lock:
            self._spool.seek(start)
            packed = self._spool.read(length)
        prediction: Prediction = pickle.loads(pa.decompress(packed, size, "zstd"))
        return prediction

    def ids_at(self, horizon: int) -> list[str]:
        return [name for name, steps in self._places if steps == horizon]

    @cached_property
    def _recorded_sizes(self) -> dict[str, tuple[int, int]]:
        columns = self._data.examined().select(["transition_id", "before_width", "before_height"]).to_pydict()
        return {name: (width, height) for name, width, height in zip(*columns.values(), strict=True) if width}

    def _add(self, key: tuple[str, int], origin: Origin, values: Mapping[str, Any], folder: Path) -> None:
        name, horizon = key
        said = {field: values[field] for field in self._known if values.get(field) is not None}
        for field in (field for field in _ONE_STEP_FIELDS if field in said and horizon > 1):
            raise _Malformed(f"{field} is scored for one step only. Leave it out at horizon {horizon}.")
        parts: dict[str, Any] = {"action": _action(said.get("action")), **_embeddings(said)}
        parts |= {field: _text(field, said.get(field)) for field in ("diff", "tree", "text", "chosen_outcome")}
        parts |= {field: without_thinking(parts[field]) for field in ("text", "chosen_outcome") if parts[field]}
        fault = _text("unusable", values.get("unusable"))
        if "html" in said and "image" not in said and not fault and (size := self._recorded_sizes.get(name)):
            page = answer_in(str(_text("html", said["html"])))
            said["image"] = rendered(page, placement_of(self._geometry, *size)[:2]) if page.strip() else None
            fault = "its page is empty, or could not be drawn" if said["image"] is None else None
        if said.get("image") is not None:
            parts["image"], self.sizes[key] = _image(said["image"], folder)
        if "goal_scores" in said:
            parts["goal_scores"] = _goal_scores(name, said["goal_scores"])
        if "chosen_outcome" in said:
            offered = _offered(name, values.get("offered_outcomes"))
            parts["true_letter"], self.offered[name] = ascii_uppercase[offered.index(name)], len(offered)
        if said:
            self.fields.setdefault(horizon, set()).update(said, ["image"] * ("html" in said))
        if fault:
            self.faults[key], parts = fault, {}
        data = pickle.dumps(Prediction(origin, **parts))
        self._places[key] = self._spool.tell(), self._spool.write(pa.compress(data, "zstd")), len(data)


class _GivenAction(BaseModel):
    kind: Annotated[ActionKind, BeforeValidator(lambda kind: plain_key(kind) if isinstance(kind, str) else kind)]
    x: float | None = None
    y: float | None = None


class _Malformed(ValueError):
    """The prediction is not of a form that is taken. One that is merely wrong is scored."""


def _from_file(path: Path, problems: list[Problem]) -> Iterator[tuple[Origin, dict[str, Any]]]:
    if not path.exists() or path.is_dir():
        raise Error(f"{path} is not a file. Expected JSONL, with a transition_id on each line.")
    for origin, values, faults in streamed_json_lines(path):
        problems += faults
        if values is not None:
            yield origin, values


def _from_python(given: object, problems: list[Problem]) -> Iterator[tuple[Origin, dict[str, Any]]]:
    if isinstance(given, Mapping) or not isinstance(given, Iterable):
        raise Error(f"Expected a model, a JSONL file, or dicts with a transition_id; found {reprlib.repr(given)}.")
    for number, values in enumerate(given, 1):
        if isinstance(values, Mapping):
            yield Origin("predictions", number), dict(values)
        else:
            problems.append(Problem("predictions", number, f"expected a dict, found {reprlib.repr(values)}."))


def _image(given: object, folder: Path) -> tuple[Path | Pixels, tuple[int, int]]:
    if isinstance(given, str | os.PathLike):
        path = next((path for path in (folder / given, Path(given)) if os.path.isfile(path)), folder / given)  # noqa: PTH113
        try:
            return path, screen_size(read_bytes(path))
        except (BadFile, BadScreen, ValueError) as fault:
            raise _Malformed(f"the image {path} {fault}") from None
    try:
        return (pixels := as_pixels(given)), (pixels.shape[1], pixels.shape[0])
    except ValueError as fault:
        raise _Malformed(str(fault)) from None


def _number(given: object) -> float:
    """NaN, if it is none."""
    with suppress(TypeError, ValueError, OverflowError):
        return float(as_array(given).item())
    return math.nan


def _id(given: object) -> str:
    if not isinstance(given, str):
        raise _Malformed("expected a transition_id, as text.")
    return given


def _horizon(given: object) -> int:
    if given is None:
        return 1
    if isinstance(given, bool) or not ((steps := _number(given)).is_integer() and steps >= 1):
        raise _Malformed(f"horizon should be a whole number of steps, at least 1; found {reprlib.repr(given)}.")
    return int(steps)


def _embeddings(said: Mapping[str, object]) -> dict[str, NDArray[np.floating]]:
    arrays = {field: as_array(said[field]) for field in ("predicted_embedding", "true_embedding") if field in said}
    for field, array in arrays.items():
        if not (array.size and array.dtype.kind in "fiu" and np.isfinite(array).all()):
            raise _Malformed(f"{field} should be an array of finite numbers; found {described(said[field])}.")
    if len(arrays) == 1:
        raise _Malformed(
            "give both predicted_embedding and true_embedding, which is your encoding of the real outcome."
        )
    if len(shapes := dict.fromkeys(str(list(array.shape)) for array in arrays.values())) > 1:
        raise _Malformed(f"predicted_embedding and true_embedding should have one shape; found {' and '.join(shapes)}.")
    return {field: array.astype(np.result_type(array, np.float32)) for field, array in arrays.items()}


def _goal_scores(name: str, given: object) -> dict[str, float]:
    if not isinstance(given, Mapping):
        raise _Malformed(f"goal_scores should map each sibling's transition_id to a number; found {described(given)}.")
    scores = {goal: _number(score) for goal, score in given.items()}
    for goal, score in scores.items():
        if not (isinstance(goal, str) and _step_of(goal) == _step_of(name)):
            raise _Malformed(f"goal_scores names {reprlib.repr(goal)}, which is not {name} or one of its siblings.")
        if math.isnan(score):
            raise _Malformed(f"the goal score for {goal} should be a number; found {reprlib.repr(given[goal])}.")
    return scores


def _offered(name: str, given: object) -> list[str]:
    """Only the prompt knows its letters: another seed, or another version, would draw other ones."""
    ids = given.tolist() if isinstance(given, np.ndarray) else given
    if (
        isinstance(ids, list | tuple)
        and all(isinstance(each, str) and _step_of(each) == _step_of(name) for each in ids)
        and 2 <= len(set(ids)) == len(ids) <= len(ascii_uppercase)
        and name in ids
    ):
        return list(ids)
    raise _Malformed(
        "chosen_outcome needs offered_outcomes, the list of the ids behind the letters that the model saw; found "
        f"{reprlib.repr(given)}. Copy it from the row of {name} in the prompts or the export."
    )


def _step_of(transition_id: str) -> str:
    return re.sub(r"/branch_\d+$", "", transition_id)


def _text(field: str, given: object) -> str | None:
    if given is None or isinstance(given, str | TreeDiff):
        return None if given is None else str(given)
    raise _Malformed(f"{field} should be text, not {reprlib.repr(given)}.")


def _action(given: object) -> Action | None:
    match given:
        case None:
            return None
        case str(code) | {"executed": str(code)}:
            return parse_action(answer_in(code))
        case Mapping():
            faults: list[Problem] = []
            said = validated(_GivenAction, respelled(dict(given), _GivenAction.model_fields), Origin(""), faults)
            if said is None:
                raise _Malformed(f"action.{faults[0].message}")
            if said.x is None and said.y is None:
                return Action(said.kind)
            if said.x is None or said.y is None:
                raise _Malformed("action has only one of x and y.")
            return Action(said.kind, Point(said.x, said.y))
    raise _Malformed(f"action should be pyautogui code, or have kind, x and y; found {reprlib.repr(given)}.")
