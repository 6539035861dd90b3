"""One walk: at each screen, alternatives are tried and undone, and then the main action is taken.

A walk that fails may be rolled back to where it went wrong, and go on from there.
"""

import random
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Future, wait
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from agentnet_wm.actions.canonical import canonical
from agentnet_wm.collect.environments.events import CannotBeSent, action_for, ending_of
from agentnet_wm.collect.environments.protocol import Environment, EnvironmentFault, Forking
from agentnet_wm.collect.explorer import EXPLORER, Explorer
from agentnet_wm.collect.halts import halt_if_the_machine_failed
from agentnet_wm.collect.judging import ModelJudge, Taken, by_checks
from agentnet_wm.collect.model_policy import ModelPolicy
from agentnet_wm.collect.proposers import DIVERSE, SAMPLED, UNIFORM, uniform
from agentnet_wm.collect.recorder import Recorder, discard, environment_hash
from agentnet_wm.collect.search import Search, Visit, after_last_progress, feedback, first_break
from agentnet_wm.collect.tasks import RunnableTask
from agentnet_wm.collect.walk_settings import WalkSettings
from agentnet_wm.core.errors import Error
from agentnet_wm.formats.files import Json
from agentnet_wm.screens.decoding import Pixels, pixel_hash
from agentnet_wm.screens.image_files import ScreenEncoder
from agentnet_wm.states.seen import Seen, TerminalView
from agentnet_wm.states.state import Proposal, State

_Result = TypeVar("_Result")

_LAST_SCREEN = "last-screen.png"
_NO_VERDICT = "no verdict, as its task has no conditions and no model judges it"
_NOT_REPEATABLE = "screen cannot be made again"
_TRIES = 3  # to restore a screen. The main action gets twice as many, since the walk depends on it.


@dataclass(frozen=True)
class Attempt:
    task: RunnableTask
    number: int
    trajectory_id: str
    explored: frozenset[str] = frozenset()
    """By the walks that had finished when it began."""


@dataclass
class Effort:
    """What walks have done so far."""

    counts: Counter[str] = field(default_factory=Counter)
    seconds: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))
    notes: set[str] = field(default_factory=set)


class _Branch(NamedTuple):
    origin: str
    proposal: Proposal
    after: Seen


class Walker:
    def __init__(
        self, env: Environment, attempt: Attempt, settings: WalkSettings, effort: Effort, stop: threading.Event
    ) -> None:
        self._env, self._attempt, self._task, self._settings = env, attempt, attempt.task, settings
        self._effort, self._stop, self._encoder = effort, stop, ScreenEncoder()
        self._spent = self._rollbacks = 0
        self._feedback: str | None = None
        self._proposed, self._dropped = Counter[str](), defaultdict[str, Counter[str]](Counter)
        self._shown: Seen | None = None
        self._explorer: Explorer | None = None
        self._is_stuck = False
        """Whether the explorer is on a screen of which no copy can be made. Going on would only cost time."""
        self._has_moved = False
        """Whether the environment has left the state that was saved last."""

    def walk(self, batch: Path) -> str | None:
        """Returns why the walk is invalid, if it is. An interrupted walk is discarded, as nobody failed at it."""
        task, name = self._task, self._attempt.trajectory_id
        own: Json = {"attempt": self._attempt.number, "extra": task.extra or None}
        given: dict[str, Any] = self._settings.fields_for(task) | own
        recorder = Recorder(batch, str(task.fields.split_key), trajectory_id=name, **given)
        reason, outcome = None, Json()
        try:
            try:
                recorder.update(**(outcome := self._walk(recorder)))
            except Exception as error:
                self._check_stop()
                halt_if_the_machine_failed(error)
                if isinstance(error, OSError) and Path(error.filename or "").is_relative_to(batch):
                    raise
                reason = " ".join(_described(error).split())[:500]
                if self._shown and self._shown.screenshot:
                    (recorder.folder / _LAST_SCREEN).write_bytes(self._shown.screenshot)
            if self._explorer:
                self._explorer.leave_notes_in(recorder.folder)
            dropped = {origin: dict(reasons) for origin, reasons in self._dropped.items() if reasons}
            final = self._settings.fields_for(task) | own
            recorder.update(**{key: value for key, value in final.items() if value != given[key]})
            recorder.update(invalid_reason=reason, branches_proposed=dict(self._proposed), branches_dropped=dropped)
            allowed = {"actions": self._settings.actions, "rollbacks": self._settings.rollbacks}
            recorder.update(budget=allowed | {"actions_spent": self._spent, "rollbacks_spent": self._rollbacks})
            recorder.close()
        except BaseException:
            discard(recorder)
            raise
        for role in (self._settings.agent, self._settings.judge):
            if isinstance(role, ModelPolicy | ModelJudge):
                self._effort.notes.update(role.chat.notes)
        return reason or (None if outcome.get("judged_outcome") else _NO_VERDICT)

    def _walk(self, recorder: Recorder) -> Json:
        """Returns the fields that say how it ended."""
        with self._timed("set-up", "the set-up failed"):
            recorder.update(environment_hash=environment_hash(self._env.start(self._task)))
        start = self._here = Visit(self._observe())
        self._shown = start.seen
        self._save()
        self._check(at_the_start=True)
        # This also shows whether the set-up gives the same screen twice.
        recorder.update(environment_verified=(is_restored := self._restored(2 * _TRIES if self._needs_undo else 2)))
        if not is_restored and self._needs_undo:
            raise EnvironmentFault("the set-up does not give the same screen twice, so nothing can be undone")
        if not is_restored:
            start.seen, self._has_moved = self._observe(), False
        recorder.observe(_files_of(start.seen))
        recorder.update(solved_at_setup=start.checked and not start.unmet)
        if start.checked and not start.unmet:
            return self._verdict("solved at set-up") | {"stop_reason": "solved at set-up"}
        if self._settings.explores:
            self._explorer = Explorer(self._task, start.seen, self._attempt.explored)
        return self._tries(recorder)

    def _tries(self, recorder: Recorder) -> Json:
        """Returns the verdict on the last, with where the first went wrong."""
        search, first_failure = Search(), Json()
        while True:
            stop_reason = self._steps(recorder)
            end, verdict = self._here, self._verdict(stop_reason) | {"stop_reason": stop_reason}
            if self._settings.rollbacks and end.parent and verdict.get("judged_outcome") not in ("success", None):
                estimate = verdict.get("deviation_step")
                judged = end.path[estimate + 1] if isinstance(estimate, int) else None
                deviation = (broke := first_break(end)) or judged or after_last_progress(end)
                why = "broke a condition" if broke else verdict.get("failure_class")
                first_failure = first_failure or {"deviation_step": deviation.step, "failure_class": why}
                if self._rollbacks < self._settings.rollbacks and self._spent < self._settings.actions:
                    self._roll_back(recorder, search.back_to(end, deviation))
                    continue
            return verdict | first_failure

    def _roll_back(self, recorder: Recorder, state: Visit) -> None:
        self._feedback, self._here, self._has_moved = feedback(self._here, state), state, True
        if not self._restored(2 * _TRIES):
            raise EnvironmentFault(f"the screen before step {state.children[0].step} could not be restored")
        recorder.rollback(state.children[0].step, _files_of(state.seen))
        self._rollbacks += 1
        self._effort.counts["rollbacks"] += 1

    def _steps(self, recorder: Recorder) -> str:
        """Returns why they ended."""
        while len(self._here.path) <= self._settings.steps and self._spent < self._settings.actions:
            choices, branches = self._explore()
            if not choices and not self._spent:
                raise EnvironmentFault(f"the first screen shows nothing to act on: see {_LAST_SCREEN} in its folder")
            if not choices:
                return _NOT_REPEATABLE if self._is_stuck else "no element"
            main, after = self._take(choices, branches)
            for origin, (action, words), outcome in branches:
                recorder.branch(action, _files_of(outcome), candidate_origin=origin, action_nl=words)
            number = recorder.step(main.action, _files_of(after), action_nl=main.words)
            self._effort.counts.update(steps=1, branches=len(branches))
            self._here.children.append(visit := Visit(after, self._here, main, number))
            self._here, self._shown, self._spent, self._has_moved = visit, after, number + 1, False
            if self._explorer:
                self._explorer.arrive(after)
            if self._needs_undo:
                self._save()
            if self._settings.rollbacks and self._task.conditions:
                self._check(at_the_start=False)
            if ending := ending_of(action_for(main.action, self._now.size)):
                return ending
        return "step limit"

    def _take(self, choices: list[Proposal], branches: list[_Branch]) -> tuple[Proposal, Seen]:
        """The first choice that gives the screen that it gave on a copy, since later copies have to make that again.

        The one that is taken is a branch no longer.
        """
        for main in choices[:_TRIES]:
            if self._needs_undo and not self._restored(2 * _TRIES):
                self._drop(branches, "not restored")
                raise EnvironmentFault(f"the screen before step {self._spent} could not be restored")
            try:
                after = self._tried(main)
            except Error as fault:
                self._drop(branches, "failed")
                raise EnvironmentFault(f"step {self._spent} failed: {fault}") from None
            foreseen = next((branch for branch in branches if branch.proposal is main), None)
            if not (foreseen and isinstance(self._env, Forking)) or foreseen.after.digest == after.digest:
                break
            place = branches.index(foreseen)
            foreseen = branches[place] = foreseen._replace(after=after)  # as it went on the main path's own desktop
        if foreseen:
            branches[:] = (branch for branch in branches if branch is not foreseen)
            self._proposed[foreseen.origin] -= 1
        return main, after

    @property
    def _now(self) -> Seen:
        return self._here.seen

    @property
    def _needs_undo(self) -> bool:
        return bool(self._settings.branches or self._settings.rollbacks)

    def _explore(self) -> tuple[list[Proposal], list[_Branch]]:
        """The main action, and any to fall back on. The policy thinks while the branches that need none are tried."""
        agent, count, task = self._settings.agent, self._settings.branches, self._task.fields
        chance = random.Random(
            f"{self._settings.seed} {task.split_key} {task.pool} {self._attempt.number} {self._spent}"
        )
        if self._explorer:
            return self._look_ahead(self._explorer, count, chance)
        with self._timed("listing elements"):
            drawn = uniform(self._now, count + (not agent), chance)
        branches: list[_Branch] = []
        if not agent:
            self._branch(UNIFORM, drawn[1:], len(drawn[1:]), None, branches)
            return drawn[:1], branches
        history = tuple(visit.proposal.action for visit in self._here.path[1:])
        earlier = tuple(visit.seen for visit in self._here.path[:-1])
        state = State(str(task.instruction), task.hint_text, self._now, history, self._feedback, earlier=earlier)
        chosen = _meanwhile(lambda: agent.choose(state))
        sampled = _meanwhile(lambda: agent.sample(state, count) if chosen.result() and count else [])

        def unlike_those() -> list[Proposal]:
            avoid = tuple(dict.fromkeys(each.action for each in (chosen.result(), *sampled.result(), *drawn)))
            return agent.others(replace(state, avoid=avoid), count) if count else []

        diverse = _meanwhile(unlike_those)
        self._branch(UNIFORM, drawn, len(drawn), None, branches)
        try:
            main = self._awaited(chosen, "the policy failed")
        except Error:
            self._drop(branches, "failed")
            raise
        self._drop(repeats := [each for each in branches if self._code(each.proposal) == self._code(main)], "repeat")
        branches = [each for each in branches if each not in repeats]
        for origin, proposals in ((SAMPLED, sampled), (DIVERSE, diverse)):
            self._branch(origin, self._awaited(proposals, "the policy failed"), count, main, branches)
        return [main], branches

    def _look_ahead(
        self, explorer: Explorer, count: int, chance: random.Random
    ) -> tuple[list[Proposal], list[_Branch]]:
        """One more than the branches is tried, and the best of them becomes the main action."""
        with self._timed("listing elements"):
            drawn = explorer.propose(self._now, (self._here.parent or self._here).seen, count + 1, chance)
        tried, lost = list[_Branch](), self._dropped[EXPLORER]["not restored"]
        for proposal in drawn if count else ():
            self._branch(EXPLORER, [proposal], 1, None, tried)
            if self._dropped[EXPLORER]["not restored"] - lost == 2 and not tried and self._spent:
                self._is_stuck = True
                self._env.restore(self._here.saved)  # so that the verdict is not of a copy
                return [], []
            if tried and tried[-1].proposal is proposal:
                explorer.learn(proposal, tried[-1].after)
        with self._timed("listing elements"):
            worth = {branch.proposal: explorer.worth(branch.proposal, branch.after) for branch in tried}
        ranked = sorted(worth, key=lambda each: -worth[each]) or drawn
        return [each for each in ranked if worth.get(each, 0) >= 0] or ranked[:1], tried

    def _branch(
        self, origin: str, proposals: list[Proposal], asked: int, main: Proposal | None, kept: list[_Branch]
    ) -> None:
        self._proposed += Counter({origin: asked})
        for _ in range(asked - len(proposals)):
            self._count_dropped(origin, "failed")
        for proposal in proposals:
            if self._code(proposal) in map(self._code, filter(None, (main, *(each.proposal for each in kept)))):
                self._count_dropped(origin, "repeat")
                continue
            try:
                action_for(proposal.action, self._now.size)  # before an undo is spent on it
                if self._restored(_TRIES, for_a_branch=True):
                    kept.append(_Branch(origin, proposal, self._tried(proposal)))
                else:
                    self._count_dropped(origin, "not restored")
            except (CannotBeSent, EnvironmentFault):
                self._count_dropped(origin, "failed")

    def _drop(self, branches: list[_Branch], reason: str) -> None:
        for branch in branches:
            self._count_dropped(branch.origin, reason)

    def _count_dropped(self, origin: str, reason: str) -> None:
        self._dropped[origin][reason] += 1
        self._effort.counts[reason] += 1

    def _code(self, proposal: Proposal) -> str:
        return canonical(proposal.action, self._now.size) if self._now.size else proposal.action.strip()

    def _save(self) -> None:
        with self._timed("saving"):
            self._here.saved = self._env.checkpoint()

    def _check(self, at_the_start: bool) -> None:
        """It may leave a trace, so the state is restored before the next action."""
        with self._timed("judging", "the conditions could not be checked"):
            self._here.checked, self._has_moved = self._env.check(at_the_start), True

    def _restored(self, tries: int, for_a_branch: bool = False) -> bool:
        """Whether the very pixels of this step's screen are showing. Even an untouched screen may have moved on."""
        forking = self._env if for_a_branch and isinstance(self._env, Forking) else None
        with self._timed("undoing"):
            for is_undo in [False] * (not self._has_moved) + [True] * tries:
                self._check_stop()
                try:
                    if is_undo:
                        self._effort.counts["undos"] += 1
                        self._env.restore(self._here.saved)
                    if forking:
                        forking.fork(self._here.saved)
                    if _digest(self._env.screen()) == self._now.digest:
                        self._has_moved = False
                        return True
                except EnvironmentFault:
                    pass
                self._effort.counts["undo failures"] += is_undo or bool(forking)
                self._has_moved = True
        return False

    def _tried(self, proposal: Proposal) -> Seen:
        action, self._has_moved = action_for(proposal.action, self._now.size), True
        with self._timed("acting"):
            self._env.act(action)
        return self._observe()

    def _observe(self) -> Seen:
        with self._timed("observing"):
            return observed(self._env, self._encoder)

    def _verdict(self, stop_reason: str) -> Json:
        if not (end := self._here).checked:
            self._check(at_the_start=False)
        start, *rest = end.path
        fields, judge = by_checks(start.checked, end.checked, stop_reason) if end.checked else {}, self._settings.judge
        if not judge or (fields and not self._settings.always_judge):
            return fields
        path = [Taken(visit.proposal, visit.seen) for visit in rest]
        ruling = _meanwhile(lambda: judge.ruling(self._task, start.checked, start.seen, path, fields))
        return self._awaited(ruling, "the judge failed")

    def _awaited(self, future: "Future[_Result]", failure: str) -> _Result:
        with self._timed("waiting for the model", failure):
            while not wait([future], timeout=0.1).done:
                self._check_stop()
            return future.result()

    def _check_stop(self) -> None:
        if self._stop.is_set():
            raise CancelledError

    @contextmanager
    def _timed(self, part: str, failure: str | None = None) -> Iterator[None]:
        self._check_stop()
        began = time.perf_counter()
        try:
            yield
        except Exception as error:
            if failure is None or self._stop.is_set():
                raise
            raise Error(f"{failure}: {_described(error)}") from error
        finally:
            self._effort.seconds[part] += time.perf_counter() - began


def observed(env: Environment, encoder: ScreenEncoder) -> Seen:
    """The tree has to be that of the screen, and takes time to read."""
    screen, tree = env.screen(), None
    for _ in range(0 if isinstance(screen, TerminalView) else _TRIES):
        tree, before, screen = env.tree(), screen, env.screen()
        if _digest(before) == _digest(screen):
            break
    if isinstance(screen, TerminalView):
        return Seen(None, None, None, _digest(screen), screen)
    return Seen(encoder.png(screen), tree, (screen.shape[1], screen.shape[0]), _digest(screen))


def _described(error: Exception) -> str:
    return str(error) if isinstance(error, Error) else f"{type(error).__name__}: {error}"


def _digest(screen: Pixels | TerminalView) -> str:
    return repr(screen) if isinstance(screen, TerminalView) else pixel_hash(screen)


def _files_of(seen: Seen) -> Json:
    if seen.terminal:
        return {"accessibility_text": seen.terminal.text}
    return {"screenshot": seen.screenshot, "accessibility_tree": seen.accessibility_tree}


def _meanwhile(work: Callable[[], _Result]) -> "Future[_Result]":
    """In a thread that does not keep Python from exiting, as a model's call cannot be interrupted."""
    future: Future[_Result] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future
