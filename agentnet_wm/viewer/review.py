"""Checking the judge: a sample of walks, shown without their verdicts, and how far the reviewer's agree."""

import hashlib
import os
import secrets
import shlex
import threading
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from pydantic import ValidationError
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.routing import Route

from agentnet_wm.audit.sections import agreement
from agentnet_wm.core.counts import rate
from agentnet_wm.core.errors import BatchError, Error
from agentnet_wm.core.labels import Verdict
from agentnet_wm.core.text import many
from agentnet_wm.dataset.ledger import LedgerRow
from agentnet_wm.dataset.rows import Row
from agentnet_wm.formats.files import Json
from agentnet_wm.formats.lists import REVIEWER, reviewer_of
from agentnet_wm.viewer.answers import AnswerRow, HumanAnswer, read_answers, write_answers
from agentnet_wm.viewer.catalog import Catalog, NotShown, number_in
from agentnet_wm.viewer.site import NOT_KEPT, Site, id_in, link, view_in

_USUAL_SAMPLE = 30
_LATE = "added_late"


class JudgeReview:
    """The file is the only state. It is read for every request, so an edit made in a spreadsheet is never lost."""

    def __init__(self, site: Site, path: Path, sources: Sequence[str]) -> None:
        """`sources` are the datasets as the user named them."""
        self._site, self._path, self._sources = site, path, sources
        self._token, self._lock = secrets.token_urlsafe(), threading.Lock()
        self._browsing = site.menu
        site.menu = self._menu

    @property
    def routes(self) -> list[Route]:
        site = self._site
        telling = {f"/{page.__name__}": page for page in (site.walks, site.walk, site.step, site.transition)}
        return [
            Route("/review", self.review),
            Route("/answer", self.answer, methods=["POST"]),
            Route("/agreement", self._once_finished(self.agreement)),
            *(Route(path, self._once_finished(page)) for path, page in {"/": site.overview, **telling}.items()),
        ]

    def draw(self, sample: int | None, seed: int | None) -> list[str]:
        """Write the sample to the file, or take up the one that is there. It returns what to tell the user."""
        catalog, rows = self._site.catalog, read_answers(self._path)
        if unknown := [(name, row) for name, row in rows.items() if name not in catalog.walks]:
            advice = "If the file is of another dataset, name a new one with --answers."
            problems = (row.origin.problem(f"there is no walk {name!r} here. {advice}") for name, row in unknown)
            raise BatchError(problems, self._path.name)
        ids = sorted(_reviewable(catalog), key=lambda name: hashlib.sha256(f"{seed or 0} {name}".encode()).digest())
        wanted = sample or len(rows) or _USUAL_SAMPLE
        new = [name for name in ids if name not in rows][: max(0, wanted - len(rows))]
        if not (new or rows.keys() & set(ids)):
            raise Error(
                "There is no walk to review: none has both a verdict and main transitions that are stored here."
            )
        if new:
            reviewer = next((row.others.get(REVIEWER) for row in rows.values()), f"review-{secrets.token_hex(3)}")
            is_late = bool(rows) and self._is_finished()  # so the judge's verdicts could be browsed
            columns: Json = ({REVIEWER: reviewer} if reviewer else {}) | ({_LATE: "yes"} if is_late else {})
            write_answers(self._path, rows | dict.fromkeys(new, AnswerRow(others=columns)))
        answers = self._answers()
        given = sum(answer.is_given for answer in answers.values())
        said = [f"Reviewing {many(len(answers), 'walk')} of {len(ids):,}, with {given:,} answered in {self._path}."]
        if rows and not new and (seed is not None or wanted < len(rows)):
            said.append("That file holds the sample. To draw another, name a new file with --answers.")
        return [*said, *self._not_blind(), *_left_out(catalog)]

    def review(self, request: Request) -> Response:
        """Walks go by their place in the sample, since an id may give the verdict away."""
        answers, asked = self._answers(), request.query_params
        names = {str(place): name for place, name in enumerate(answers, 1)}
        waiting = [place for place, name in names.items() if not answers[name].is_given]
        if (place := asked.get("walk")) is None:
            later = [each for each in waiting if int(each) > number_in(asked.get("after"))]
            address = link("review", walk=(later or waiting)[0]) if waiting else "/agreement"
            return RedirectResponse(address, 303, NOT_KEPT)
        if place not in names:
            raise NotShown(f"The review has walks 1 to {len(names):,}, and none is {place!r}.")
        catalog = self._site.fresh(name := names[place])
        if not (steps := _main_rows(catalog, name)):
            raise NotShown("This walk has no main transitions any more.")
        step = next((row for row in steps if row.step >= number_in(asked.get("step"))), steps[-1])
        page = self._site.page(
            catalog,
            "review",
            walk=catalog.walk(name),
            row=catalog.examined(step.transition_id),
            steps=steps,
            place=int(place),
            answers=list(answers.values()),
            token=self._token,
            review=hashlib.sha256(os.fsencode(self._path.resolve())).hexdigest()[:12],
            notes=self._not_blind(),
            view=view_in(request),
        )
        page.headers.update(NOT_KEPT)
        return page

    async def answer(self, request: Request) -> Response:
        """Another website can make a browser send a request here, but it cannot read the token from a page."""
        is_same_origin = request.headers.get("origin") == f"http://{request.headers['host']}"
        token = request.headers.get("review-token", "").encode()
        if not (is_same_origin and secrets.compare_digest(token, self._token.encode())):
            return PlainTextResponse("This page is not of the review that is running. Reload it.", 403)
        try:
            await run_in_threadpool(self._save, id_in(request), HumanAnswer.model_validate_json(await request.body()))
        except ValidationError as invalid:
            [fault, *_] = invalid.errors()
            return PlainTextResponse(f"{' '.join(map(str, fault['loc'])) or 'The answer'}: {fault['msg']}.", 400)
        except Error as error:
            return PlainTextResponse(str(error), 400 if isinstance(error, NotShown) else 500)
        return Response(status_code=204)

    def agreement(self, _: Request) -> Response:
        catalog, rows = self._site.catalog, read_answers(self._path)
        answers = {name: row.answer for name, row in rows.items() if name in catalog.walks}
        humans = {name: answer.human_verdict for name, answer in answers.items() if answer.human_verdict}
        judged = {walk.trajectory_id: walk.outcome for walk in catalog.account.published if walk.outcome != "unjudged"}
        compared = [(catalog.walks[name], answers[name]) for name in humans if name in judged]
        differing = [(walk, answer) for walk, answer in compared if judged[walk.id] != answer.human_verdict]
        steps = [(walk.fields.deviation_step, answer.first_wrong_step) for walk, answer in compared]
        same_step = [theirs == own for theirs, own in steps if None not in (theirs, own)]
        first, *others = self._sources if catalog.published else ["DATASET"]
        also = (word for other in others for word in ("--also", other))
        reviews = defaultdict[str, dict[str, Verdict | None]](dict)
        for name, answer in answers.items():
            reviews[reviewer_of(rows[name].others, self._path)][name] = answer.human_verdict
        own, card = (each.with_reviews(reviews) for each in (replace(catalog.account, reviews={}), catalog.account))
        page = self._site.page(
            catalog,
            "agreement",
            agreement=rate(len(compared) - len(differing), len(compared)),
            by_judge=list(agreement(own.judges, {})) if own.judges else [],
            on_the_card=list(agreement(card.judges, card.disputed)) if card.reviews != own.reviews else [],
            can_publish=bool(humans) or card.reviews != catalog.account.reviews,
            same_step=rate(sum(same_step), len(same_step)),
            differing=differing,
            judged=judged,
            undecided=[(catalog.walks[name], answer) for name, answer in answers.items() if name not in humans],
            places={name: place for place, name in enumerate(self._answers(), 1)},
            left_out=[*self._not_blind(), *_left_out(catalog)],
            command=shlex.join(["agentnet-wm", "verdicts", first, str(self._path), *also]),
        )
        page.headers.update(NOT_KEPT)
        return page

    def _save(self, name: str, change: HumanAnswer) -> None:
        """Only the fields that were sent change, so an older tab cannot undo the others."""
        with self._lock:
            rows = read_answers(self._path)
            if name not in rows:
                raise NotShown(f"{self._path} does not list this walk.")
            steps = {row.step for row in _main_rows(self._site.catalog, name)}
            if change.first_wrong_step not in {None, *steps}:
                raise NotShown(f"This walk has no step {change.first_wrong_step}.")
            answer = rows[name].answer.model_copy(update=change.model_dump(exclude_unset=True))
            write_answers(self._path, rows | {name: replace(rows[name], answer=answer)})

    def _answers(self) -> dict[str, HumanAnswer]:
        """Those of the walks that can be looked at. One may have been withdrawn since it was drawn."""
        if not (rows := read_answers(self._path)):
            raise Error(f"{self._path} is gone or empty. Put it back, or start the viewer again for a new review.")
        reviewable = _reviewable(self._site.catalog)
        return {name: row.answer for name, row in rows.items() if name in reviewable}

    def _not_blind(self) -> list[str]:
        late = sum(bool(row.others.get(_LATE)) for row in read_answers(self._path).values())
        advice = "If you looked at those, your answers to them are not blind."
        return [f"Added after the judge's verdicts could be browsed: {many(late, 'walk')}. {advice}"] * bool(late)

    def _is_finished(self) -> bool:
        return all(answer.is_given for answer in self._answers().values())

    def _menu(self) -> dict[str, str]:
        try:
            is_finished = self._is_finished()
        except Error:  # the page is then the one that tells of it
            is_finished = False
        return {"/agreement": "Agreement", **self._browsing()} if is_finished else {"/review": "Review"}

    def _once_finished(self, page: Callable[[Request], Response]) -> Callable[[Request], Response]:
        """For a page that shows the judge's verdicts."""
        return lambda request: page(request) if self._is_finished() else RedirectResponse("/review", 303, NOT_KEPT)


def _judged(catalog: Catalog) -> list[LedgerRow]:
    walks = (catalog.walks[walk.trajectory_id] for walk in catalog.account.published if walk.outcome != "unjudged")
    return [walk for walk in walks if not walk.withdrawn]


def _reviewable(catalog: Catalog) -> set[str]:
    return {walk.id for walk in _judged(catalog) if walk.stored and walk.summary.main_steps}


def _left_out(catalog: Catalog) -> list[str]:
    """What makes the sample less than fair."""
    walks = [walk for walk in _judged(catalog) if not walk.summary.erased]
    elsewhere = sum(bool(walk.summary.main_steps) and not walk.stored for walk in walks)
    bare = sum(not walk.summary.main_steps for walk in walks)
    reasons = {
        f"Left out, as the transitions are stored elsewhere: {many(elsewhere, 'walk')}. A half holds only some "
        "verdicts, so its review is neither blind nor fair. Add the other half with --also.": elsewhere,
        f"Left out, with no main transition to look at: {many(bare, 'walk')}.": bare,
    }
    return [reason for reason, count in reasons.items() if count]


def _main_rows(catalog: Catalog, walk: str) -> list[Row]:
    return [row for row in catalog.rows(walk) if row.transition_role == "main"]
