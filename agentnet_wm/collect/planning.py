"""A round's tasks: drawn where the dataset is thinnest, written where the pool has none, and each one reviewed."""

import hashlib
import json
import random
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from agentnet_wm.collect.applications.records import Applications
from agentnet_wm.collect.chat import BudgetSpent, ModelFault
from agentnet_wm.collect.proposers import Agent
from agentnet_wm.collect.review import Rejected, Review, Reviewable
from agentnet_wm.collect.task_writer import TaskWriter, rewritten
from agentnet_wm.collect.tasks import runnable
from agentnet_wm.core.account import ACCEPTED, Candidate
from agentnet_wm.core.errors import BatchError
from agentnet_wm.dataset.ledger import LedgerRow
from agentnet_wm.findings.secrets import masked
from agentnet_wm.formats.files import Json
from agentnet_wm.tasks.coverage import by_cell, coverage
from agentnet_wm.tasks.task import Task, TaskHistory, TaskKey, histories, task_key

_WRITTEN = "grown-"  # the pool of a task that a model wrote
_NO_PART_OF_IT = ("attempt", "trajectory_id", "condition_count")
_GIVEN_UP_IN_A_CELL = 2  # new tasks in a round, before the cell is passed over


@dataclass(frozen=True)
class Reviewed:
    round: int
    candidate: Candidate
    task: Json
    source: str
    """A digest of the version that the first review saw."""


class Reviews:
    """Every review, in a file that only grows. So none is done twice, also after a kill."""

    def __init__(self, path: Path) -> None:
        self._path, self.every = path, list[Reviewed]()
        self._last = dict[str, Reviewed]()
        whole = path.read_bytes().rpartition(b"\n")[0] if path.exists() else b""
        with path.open("ab") as file:  # a kill may have cut the last line short
            file.truncate(len(whole) + bool(whole))
        for said in map(json.loads, whole.splitlines()):
            self._keep(Reviewed(**said | {"candidate": Candidate.model_validate(said["candidate"])}))

    def add(self, reviewed: Reviewed) -> Reviewed:
        with self._path.open("a", encoding="ascii") as file:
            file.write(json.dumps(vars(reviewed) | {"candidate": reviewed.candidate.model_dump()}) + "\n")
        return self._keep(reviewed)

    def note(self, task: Json, verdict: str, detail: str) -> None:
        """Of a task that was not run. No later review follows from it."""
        said = {"recording_id": task["recording_id"], "pool": task.get("pool"), "origin": "pool"}
        self.add(Reviewed(0, Candidate.model_validate(said | {"verdict": verdict, "detail": detail}), {}, ""))

    def last_of(self, task: Json) -> Reviewed | None:
        return self._last.get(_digest(task))

    def _keep(self, reviewed: Reviewed) -> Reviewed:
        self.every.append(reviewed)
        self._last |= dict.fromkeys((reviewed.source, _digest(reviewed.task)), reviewed)
        return reviewed

    @property
    def written(self) -> list[Json]:
        """The first versions of the tasks that a model wrote."""
        return [each.task for each in self.every if (each.candidate.origin, each.candidate.version) == ("model", 1)]


@dataclass(frozen=True)
class Planner:
    env: Reviewable
    agent: Agent | None
    writer: TaskWriter | None
    reviews: Reviews
    folder: Path
    """Where the files of the tasks are."""
    known: Applications
    rebuilds: int
    round: int

    def plan(
        self, pool: Sequence[Json], walks: Sequence[LedgerRow], cells: Sequence[str], count: int, seed: int
    ) -> Iterator[Json]:
        """Each next task is for the cell with the fewest valid walks, counting those that are planned."""
        read = (runnable(task, self.folder, self.known) for task in (*pool, *self._written()))
        by_key = {task_key(task.fields): task for task in read}
        every = {key: task.given for key, task in by_key.items()}
        tasks = histories(walks, [Task(task.fields, task.extra) for task in by_key.values()])
        members = by_cell([history for history in tasks if history.listed], cells)
        filled = Counter({cell.key: cell.valid_walks for cell in coverage(tasks, cells, 1).cells})
        chance, open_cells = random.Random(f"{seed} {self.round}"), list(members)
        chance.shuffle(open_cells)
        draws = {
            cell: self._draws(dict(zip(cells, cell, strict=True)), members[cell], every, chance) for cell in members
        }
        with suppress(BudgetSpent):
            while open_cells and count:
                cell = min(open_cells, key=lambda cell: filled[cell])
                if (task := next(draws[cell], None)) is None:
                    open_cells.remove(cell)
                else:
                    filled[cell], count = filled[cell] + 1, count - 1
                    yield task

    def accepted(self, task: Json, origin: str = "pool") -> Json | None:
        """The task or its rebuilt version, once the reviewer accepts it."""
        last = self.reviews.last_of(task) or self._review(task, origin, 1, _digest(task))
        while not last.candidate.accepted and self.writer and last.candidate.version <= self.rebuilds:
            said = last.candidate
            try:
                script = self.writer.rebuild(last.task, Rejected(said.verdict, said.detail or ""))
            except ModelFault:
                return None
            last = self._review(rewritten(last.task, script), said.origin, said.version + 1, last.source)
        return last.task if last.candidate.accepted else None

    def _draws(
        self, cell: dict[str, str | None], members: list[TaskHistory], every: dict[TaskKey, Json], chance: random.Random
    ) -> Iterator[Json]:
        """The pool's tasks that still need walking, then new ones, and last those that were walked before."""
        members = sorted(chance.sample(members, len(members)), key=lambda history: len(history.walks))

        def from_the_pool(histories: list[TaskHistory]) -> Iterator[Json]:
            for history in histories:
                if task := self.accepted(every[history.task.key]):
                    yield task | {"attempt": history.next_attempt}

        yield from from_the_pool([history for history in members if history.needs_walking])
        earlier, given_up = [str(history.task.fields.instruction) for history in members], 0
        while self.writer and given_up < _GIVEN_UP_IN_A_CELL:
            example = every[chance.choice(members).task.key]
            task = self._new_task(self.writer, example, cell, earlier)
            given_up += task is None
            earlier += [str(task["instruction"])] if task else []
            yield from [task | {"attempt": 1}] if task else []
        yield from from_the_pool([history for history in members if not history.needs_walking])

    def _new_task(
        self, writer: TaskWriter, example: Json, cell: dict[str, str | None], earlier: list[str]
    ) -> Json | None:
        """It keeps the example's recording, and so that recording's split. Its pool tells it apart."""
        try:
            script = writer.write(self.accepted(example) or example, cell, earlier)
        except ModelFault:
            return None
        name = f"{_WRITTEN}{self.round}-{_digest(script)[:8]}"
        labels = {key: example[key] for key in ("recording_id", "application", *cell) if key in example}
        task = self.accepted(labels | {"pool": name} | script, origin="model")
        return None if task and task["instruction"] in earlier else task

    def _written(self) -> Iterator[Json]:
        lasts = (self.reviews.last_of(task) for task in self.reviews.written)
        return (last.task for last in lasts if last and last.candidate.accepted)

    def _review(self, task: Json, origin: str, version: int, source: str) -> Reviewed:
        verdict, detail = ACCEPTED, None
        try:
            Review(self.env, runnable(task, self.folder, self.known), self.agent).run()
        except BatchError as faulty:
            verdict, detail = "faulty task", " ".join(problem.message for problem in faulty.problems)
        except Rejected as rejection:
            verdict, detail = rejection.verdict, rejection.detail
        said = {"recording_id": task["recording_id"], "pool": task.get("pool"), "origin": origin, "version": version}
        candidate = Candidate.model_validate(said | {"verdict": verdict, "detail": detail and masked(detail)[:500]})
        return self.reviews.add(Reviewed(self.round, candidate, task, source))


def _digest(task: Json) -> str:
    own = {key: value for key, value in task.items() if key not in _NO_PART_OF_IT and value}
    return hashlib.sha256(json.dumps(own, sort_keys=True).encode()).hexdigest()
