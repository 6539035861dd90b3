"""The pages for browsing. An id travels in the query, where no character of it means anything to a browser."""

from collections.abc import Callable
from functools import partial
from typing import Any
from urllib.parse import urlencode

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, Response
from starlette.routing import Route

from agentnet_wm.core.labels import SIDES, Side
from agentnet_wm.dataset.source import walk_of
from agentnet_wm.pages.html import render
from agentnet_wm.pages.marks import marks_of
from agentnet_wm.screens.decoding import BadScreen
from agentnet_wm.screens.image_files import media_type, portable
from agentnet_wm.viewer.batch import WatchedBatch
from agentnet_wm.viewer.catalog import Catalog, NotShown, absence, listed_outcome, listed_reason
from agentnet_wm.viewer.texts import caption_of, diff_of, ending, texts_of
from agentnet_wm.viewer.tree import path_of, steps_of

NOT_KEPT = {"Cache-Control": "no-store"}

_KEPT = {"Cache-Control": "private, max-age=86400"}
_VIEW = ("show", "marks", "zoom")


class Site:
    def __init__(self, shown: Catalog | WatchedBatch) -> None:
        self._shown = shown
        self.menu: Callable[[], dict[str, str]] = lambda: {"/": "Overview", "/walks": "Walks"}
        """The links at the top of every page."""

    @property
    def routes(self) -> list[Route]:
        pages = (self.walks, self.walk, self.step, self.transition, self.screen, self.thumbnail, self.checks)
        return [
            Route("/", self.overview),
            *(Route(f"/{page.__name__}", page) for page in (*pages, self.found, self.styles)),
        ]

    @property
    def catalog(self) -> Catalog:
        return self._shown if isinstance(self._shown, Catalog) else self._shown.catalog

    def fresh(self, walk: str | None = None) -> Catalog:
        """With whatever has been edited in a batch, or in one walk of it."""
        if isinstance(self._shown, WatchedBatch):
            self._shown.refresh(walk)
        return self.catalog

    def overview(self, _: Request) -> Response:
        return self.page(self.fresh(), "overview")

    def walks(self, request: Request) -> Response:
        catalog = self.fresh()
        return self.page(catalog, "walks", listing=catalog.listing(request.query_params))

    def walk(self, request: Request) -> Response:
        catalog = self.fresh(name := id_in(request))
        walk = catalog.walk(name)
        steps = steps_of(catalog.rows(name), walk.fields.rollbacks)
        return self.page(catalog, "walk", walk=walk, steps=steps, path=path_of(steps), absence=absence(walk))

    def step(self, request: Request) -> Response:
        """A piece of the walk's page, which a batch's fills in as it comes into view."""
        catalog = self.catalog
        row = catalog.row(id_in(request))
        return self.page(catalog, "step", siblings=catalog.siblings(row.trajectory_id, row.step))

    def transition(self, request: Request) -> Response:
        catalog = self.fresh(walk_of(name := id_in(request)))
        row = catalog.examined(name)
        walk = catalog.walk(row.trajectory_id)
        steps = steps_of(catalog.rows(walk.id), walk.fields.rollbacks)
        return self.page(
            catalog,
            "transition",
            walk=walk,
            row=row,
            siblings=catalog.siblings(walk.id, row.step),
            steps=[each.siblings[0] for each in steps],
            here=next(each for each in steps if each.number == row.step),
            diff=diff_of(catalog, row),
            view=view_in(request),
        )

    def screen(self, request: Request) -> Response:
        file = portable(self.catalog.screen(id_in(request), _side(request)))
        return self.image(file, media_type(file))

    def thumbnail(self, request: Request) -> Response:
        return self.image(self.catalog.thumbnail(id_in(request), _side(request)), "image/jpeg")

    def checks(self, _: Request) -> Response:
        if (checks := self.catalog.checks) is None:
            raise NotShown("Only a batch is checked while it is shown.")
        return JSONResponse({"checked": checks.checked, "finished": checks.finished}, headers=NOT_KEPT)

    def found(self, request: Request) -> Response:
        catalog, name = self.catalog, id_in(request)
        if not (catalog.redacting and catalog.checks):
            raise NotShown("Only a batch's screens are read while they are shown.")
        load, known = partial(catalog.screen, name, _side(request)), catalog.checks.sightings.get(walk_of(name), ())
        return JSONResponse(catalog.redacting.found_on(load, known), headers=NOT_KEPT)

    def styles(self, _: Request) -> Response:
        return Response(render("report.css") + render("viewer/viewer.css"), media_type="text/css")

    def problem(self, _: Request, error: Exception) -> Response:
        message = f"This screen {error}" if isinstance(error, BadScreen) else getattr(error, "detail", str(error))
        walk = self.catalog.walks.get(error.walk or "") if isinstance(error, NotShown) else None
        status = 404 if isinstance(error, NotShown | HTTPException) else 500
        return self.page(self.catalog, "problem", status, message=message, walk=walk)

    def image(self, file: bytes, kind: str) -> Response:
        """A batch's is never kept, since people black out personal data in it and then look again."""
        return Response(file, media_type=kind, headers=_KEPT if self.catalog.published else NOT_KEPT)

    def page(self, catalog: Catalog, name: str, status: int = 200, **values: Any) -> Response:
        helpers = {"link": link, "outcome_of": listed_outcome, "reason_of": listed_reason, "marks_of": marks_of}
        texts = {"text_of": partial(texts_of, catalog), "ending": ending, "caption_of": caption_of}
        page = render(f"viewer/{name}.html", catalog=catalog, menu=self.menu(), **helpers, **texts, **values)
        return HTMLResponse(page, status, {} if catalog.published else NOT_KEPT)


def id_in(request: Request) -> str:
    return request.query_params.get("id", "")


def view_in(request: Request) -> dict[str, str]:
    """How the screens are shown. Links to other transitions carry it along."""
    return {key: request.query_params[key] for key in _VIEW if key in request.query_params}


def link(page: str, /, **query: object) -> str:
    given = {key: value for key, value in query.items() if value not in (None, "")}
    return f"/{page}?{urlencode(given, safe='/,')}".removesuffix("?")


def _side(request: Request) -> Side:
    for side in SIDES:
        if request.query_params.get("side", "after") == side:
            return side
    raise NotShown("A transition has a before and an after.")
