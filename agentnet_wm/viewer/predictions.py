"""Looking at a model: its predictions from the worst down, each beside the truth and a second model's."""

import tempfile
import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

from PIL import Image
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from agentnet_wm.core.errors import Error
from agentnet_wm.core.geometry import Point
from agentnet_wm.core.labels import Side
from agentnet_wm.dataset.rows import Row
from agentnet_wm.dataset.selection import Selection
from agentnet_wm.dataset.terminals import terminal_rows
from agentnet_wm.evaluation.evaluate import evaluate, rows_to_score
from agentnet_wm.evaluation.predictions import Prediction, Predictions
from agentnet_wm.evaluation.tree_scores import RealChange
from agentnet_wm.pages.diff_lines import text_lines
from agentnet_wm.pages.marks import Marks, marks_of
from agentnet_wm.prompts.coordinates import Coordinates
from agentnet_wm.screens.decoding import Pixels
from agentnet_wm.screens.image_files import ScreenEncoder, as_jpeg
from agentnet_wm.screens.screen_set import ScreenSet
from agentnet_wm.screens.sizes import Geometry, Placement, Size, Stretch, geometry_of, placement_of
from agentnet_wm.snapshot import Snapshot, selection_of
from agentnet_wm.stores.scratch import scratch_folder
from agentnet_wm.viewer.catalog import Listing, NotShown, number_in
from agentnet_wm.viewer.mistakes import ComparedEdits, compared_edits, error_picture
from agentnet_wm.viewer.ranked_rows import RankedRows, Ranking
from agentnet_wm.viewer.site import Site, id_in, view_in
from agentnet_wm.viewer.texts import texts_of, without_codes

_A_PAGE = 20
_SMALL = (384, 384)
_OF_THE_LIST = "list-"  # a prediction's address carries the list's filters, and has a horizon of its own


@dataclass(frozen=True)
class PredictedStep:
    """One row at one horizon."""

    row: Row
    start: Row
    """The rollout's first step. Its `before` is what the model was given."""
    horizon: int
    said: list[Prediction]
    """By each model."""
    scores: dict[str, Any] | None
    """None for a step of a rollout that is not selected."""
    geometry: Geometry
    """How its screens were resized to be scored."""

    @property
    def is_comparable(self) -> bool:
        before, after = self.start.before, self.row.after
        return before is not None and after is not None and before.size == after.size

    @property
    def size(self) -> Placement | None:
        return self.row.before and placement_of(self.geometry, *self.row.before.size)

    @property
    def marks(self) -> Marks | None:
        return self.size and marks_of(self.row.columns).placed(self.size)


class ModelPages:
    def __init__(
        self, site: Site, data: Snapshot, files: Sequence[str], size: Size, coordinates: str | None, progress: bool
    ) -> None:
        """It first scores the one or two `files`. The other arguments are those of `evaluate`."""
        for file in (file for file in files if Path(file).expanduser().is_fifo()):
            raise Error(f"{file} is a pipe, and the viewer reads the predictions twice. Save them to a file.")
        against = files[1] if files[1:] else None
        self._report = evaluate(data, files[0], against=against, size=size, coordinates=coordinates, progress=progress)
        self._site, self._files = site, files
        self._coordinates = Coordinates(geometry_of(size), coordinates or "pixels")
        selection, _ = rows_to_score(selection_of(data))
        self._models = [self._read(file, selection) for file in files]
        self._rows = RankedRows(self._report.row_scores, selection, site.catalog)
        self._terminal = set(
            selection.index["transition_id"].filter(terminal_rows(selection.source, selection.index)).to_pylist()
        )
        self._pixels = lru_cache(12)(self._recorded)  # a step's pictures are asked for together
        browsing = site.menu
        site.menu = lambda: {"/predictions": "Predictions", **browsing()}

    @property
    def routes(self) -> list[Route]:
        return [Route(f"/{page.__name__}", page) for page in (self.predictions, self.prediction, self.picture)]

    def predictions(self, request: Request) -> Response:
        ranking = self._rows.ranking(request.query_params)
        listing = Listing.of(ranking.places.tolist(), request.query_params, ranking.asked, _A_PAGE)
        scored = map(self._rows.__getitem__, listing.items)
        steps = [self._step(each["transition_id"], each["horizon"]) for each in scored]
        return self._page("predictions", ranking, listing=listing, steps=steps)

    def prediction(self, request: Request) -> Response:
        """`id` and `horizon` name a line of the list, and `at` the step of its rollout that is shown."""
        query, (name, horizon) = request.query_params, _key_in(request)
        if (place := self._rows.places.get((name, horizon))) is None:
            self._site.catalog.row(name)  # which says so if it was withdrawn, or never there
            raise NotShown(f"{name} is not among the rows that were scored at horizon {horizon}.")
        rollout = [self._step(row.transition_id, steps) for steps, row in enumerate(self._rollout(name, horizon), 1)]
        step = rollout[min(number_in(query.get("at")) or horizon, len(rollout)) - 1]
        ranking = self._rows.ranking(query, _OF_THE_LIST)
        order: list[int] = ranking.places.tolist()
        rank = order.index(place) if place in order else None
        return self._page(
            "prediction",
            ranking,
            walk=self._site.catalog.walk(step.row.trajectory_id),
            step=step,
            rollout=rollout,
            listed=self._rows[place],
            rank=rank,
            list_page=(rank or 0) // _A_PAGE + 1,
            order=[] if rank is None else order,
            view=view_in(request),
        )

    def picture(self, request: Request) -> Response:
        """At the size that was scored."""
        query = request.query_params
        pixels = self._picture(self._step(*_key_in(request)), query.get("of", ""), number_in(query.get("model")))
        if "small" in query:
            (image := Image.fromarray(pixels)).thumbnail(_SMALL)
            return self._site.image(as_jpeg(image), "image/jpeg")
        return self._site.image(ScreenEncoder().png(pixels), "image/png")

    def _picture(self, step: PredictedStep, kind: str, model: int) -> Pixels:
        recorded: dict[str, tuple[str, Side]] = {
            "start": (step.start.transition_id, "before"),
            "before": (step.row.transition_id, "before"),
            "true": (step.row.transition_id, "after"),
        }
        if kind in recorded:
            return self._pixels(*recorded[kind], step.geometry)
        if kind not in ("predicted", "error") or model >= len(step.said):
            raise NotShown("A picture is of the start, before, true, predicted or error, and of one of the models.")
        if (predicted := step.said[model].pixels()) is None:
            raise NotShown(f"{self._files[model]} has no image for {step.row.transition_id}.")
        if kind == "predicted":
            return predicted
        start, true = (self._pixels(*recorded[name], step.geometry) for name in ("start", "true"))
        if not step.is_comparable or predicted.shape != true.shape:
            raise NotShown("The screens differ in size, so there is no error to draw.")
        return error_picture(start, true, predicted)

    def _recorded(self, name: str, side: Side, geometry: Geometry) -> Pixels:
        file, screen = self._site.catalog.screen(name, side), self._site.catalog.examined(name).screen(side)
        return ScreenSet([(screen, memoryview(file))], geometry, f"A screen of {name}").picture(screen).array()

    def _step(self, name: str, horizon: int) -> PredictedStep:
        catalog, key = self._site.catalog, (name, horizon)
        row, start = catalog.examined(name), catalog.examined(self._path_to(name, horizon)[0].transition_id)
        geometry = self._coordinates.geometry
        size = next((model.sizes[key] for model in self._models if key in model.sizes), None)
        if size and start.before and size != placement_of(geometry, *start.before.size)[:2]:
            geometry = Stretch(*size)
        scores = self._rows[self._rows.places[key]] if key in self._rows.places else None
        return PredictedStep(row, start, horizon, [model[key] for model in self._models], scores, geometry)

    def _path_to(self, name: str, steps: int) -> list[Row]:
        path = [self._site.catalog.row(name)]
        while len(path) < steps:
            if (parent := path[0].columns["parent_transition_id"]) is None:
                raise NotShown(f"No rollout of {steps} steps ends at {name}.")
            path.insert(0, self._site.catalog.row(parent))
        return path

    def _rollout(self, name: str, horizon: int) -> list[Row]:
        """The steps that lead to this one, and those that were predicted from it: along the walk's path, if any."""
        path = self._path_to(name, horizon)
        rows = sorted(self._site.catalog.rows(path[0].trajectory_id), key=_distance_from_the_path)
        while True:
            children = (row for row in rows if row.columns["parent_transition_id"] == path[-1].transition_id)
            predicted = (row for row in children if (row.transition_id, len(path) + 1) in self._models[0])
            if (onward := next(predicted, None)) is None:
                return path
            path.append(onward)

    def _page(self, name: str, ranking: Ranking, **values: Any) -> Response:
        return self._site.page(
            self._site.catalog,
            name,
            report=self._report,
            files=self._files,
            rows=self._rows,
            ranking=ranking,
            carried={_OF_THE_LIST + name: value for name, value in ranking.asked.items()},
            fields=partial(_fields, self._models),
            texts_in=self._texts,
            text_lines=text_lines,
            edits_in=self._edits,
            point_in=self._point,
            **values,
        )

    def _texts(self, step: PredictedStep) -> list[str | None] | None:
        """The text before, the true one and each model's, if the row has text in place of screens."""
        if not (texts := texts_of(self._site.catalog, step.row)):
            return None
        return [*texts.values(), *(without_codes(each.text) for each in step.said)]

    def _edits(self, step: PredictedStep, said: Prediction) -> ComparedEdits | None:
        catalog = self._site.catalog
        first, last = catalog.trees(step.start), catalog.trees(step.row)
        trees = last._replace(before_a11y_xml=first.before_a11y_xml, before_a11y_text=first.before_a11y_text)
        is_terminal = step.row.transition_id in self._terminal
        return compared_edits(RealChange(trees, is_terminal, self._coordinates, step.start.before), said.about_trees)

    def _point(self, step: PredictedStep, said: Prediction) -> Point | None:
        """Where the predicted action points, in the screen's pixels."""
        point = said.action.point if said.action else None
        return point and self._coordinates.to_screen(step.row.before, point)

    def _read(self, file: str, data: Selection) -> Predictions:
        with scratch_folder(data.source.cache_dir) as scratch:
            spool = tempfile.TemporaryFile(dir=scratch)  # noqa: SIM115 - it has no name, and lasts as long as the pages
        weakref.finalize(self, spool.close)
        return Predictions(file, data, spool, self._coordinates.geometry)


def _fields(models: Sequence[Predictions], horizon: int) -> set[str]:
    """What any model predicts at this horizon."""
    return {field for model in models for field in model.fields.get(horizon, ())}


def _distance_from_the_path(row: Row) -> tuple[bool, bool]:
    return row.transition_role != "main", bool(row.abandoned)


def _key_in(request: Request) -> tuple[str, int]:
    return id_in(request), number_in(request.query_params.get("horizon")) or 1
