"""Growing a dataset round by round: plan, review, collect, publish and audit."""

import json
from collections import Counter
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from agentnet_wm.audit.report import Audit, audit
from agentnet_wm.collect.chat import KEY, WRITER_KEY, BudgetSpent, Chat, Meter
from agentnet_wm.collect.collector import CollectOptions, Collector
from agentnet_wm.collect.environments.packages import installed_for
from agentnet_wm.collect.halts import halting
from agentnet_wm.collect.planning import Planner, Reviews
from agentnet_wm.collect.task_writer import TaskWriter
from agentnet_wm.collect.tasks import RunnableTask, Tasks, read_runnable_tasks, runnable, written_out
from agentnet_wm.collect.work_files import json_lines_of, write_whole
from agentnet_wm.core.errors import Error, whole_number
from agentnet_wm.core.labels import ENVIRONMENTS
from agentnet_wm.core.text import many
from agentnet_wm.core.work import progress_bar
from agentnet_wm.dataset.ledger import LedgerRow
from agentnet_wm.dataset.opening import open_source
from agentnet_wm.findings.findings import Finding
from agentnet_wm.formats.candidates import CANDIDATES
from agentnet_wm.formats.files import Json, plain_key
from agentnet_wm.publishing.append import PUBLISHING, append, check_ahead
from agentnet_wm.publishing.commit import AppendResult
from agentnet_wm.stores.locations import Location, store_at


@dataclass(frozen=True)
class GrowResult:
    """What `grow` has done in its folder, in this call and earlier ones.

    Attributes:
        rounds: The revisions that it published, such as "round3".
        walks, model_calls: What it has spent.
        candidates: How many versions of tasks were reviewed, by the reviewer's verdict.
        stopped: Why it made fewer rounds than were asked for, or None.
        audit: Of the dataset after the last round that this call made, or None.
        findings, notes: As `collect` and `append` gave them, for the rounds that this call made.
    """

    rounds: tuple[str, ...]
    walks: int
    model_calls: int
    candidates: dict[str, int]
    stopped: str | None
    audit: Audit | None
    findings: tuple[Finding, ...]
    notes: tuple[str, ...]


def grow(
    tasks: Tasks,
    dest: Location,
    *,
    rounds: int = 1,
    walks: int = 10,
    work: Location = "grow",
    cells: str | Sequence[str] = "application",
    writer: str | None = None,
    writer_name: str | None = None,
    rebuilds: int = 2,
    max_walks: int | None = None,
    max_model_calls: int | None = None,
    plan_only: bool = False,
    **options: Any,
) -> GrowResult:
    """Add rounds to the dataset at `dest`, each with reviewed tasks for the cells where it is thinnest.

    After any interruption, call it again with the same arguments to go on.

    Args:
        tasks: The pool, as `collect` takes it. A task needs `conditions` and a `solution` to be accepted.
        dest: The dataset, as for `append`. It need not exist yet.
        rounds: How many rounds the folder `work` should have made in all.
        walks: The walks in a round.
        work: The folder for plans, reviews, batches and audits.
        cells: One or two of the tasks' columns, which make the grid to fill.
        writer, writer_name: The server and the model that write and rebuild tasks. The default is the policy's model.
            With neither, tasks are only drawn from the pool. Another server's key is AGENTNET_WM_WRITER_KEY.
        rebuilds: How often a rejected task is rebuilt.
        max_walks, max_model_calls: The budget for all rounds together. With the second, `workers` is 1 by default.
        plan_only: Stop once the next round's tasks are in a file in `work`, so that you can read and edit them.
        options: Those of `collect`, such as `env`, `policy`, `model` and `rollbacks`; but not `attempts` or `ray`.
            Also those of `append` that say what to publish and how, such as `allow`, `public` and `encoding`.

    Example:
        result = wm.grow("examples/tasks.jsonl", "my-walks", rounds=3, walks=6, steps=2, branches=2)
        print(result.rounds, result.candidates)
    """
    limits = {"rounds": rounds, "walks": walks, "max_walks": max_walks, "max_model_calls": max_model_calls}
    for name, value in (*limits.items(), ("rebuilds", rebuilds)):
        if value is not None or not name.startswith("max_"):
            whole_number(name, value, least=name in ("rounds", "walks"))
    publishing = {name: options.pop(name) for name in PUBLISHING if name in options}
    if unknown := options.keys() - (known := [field.name for field in fields(CollectOptions) if field.name != "ray"]):
        raise Error(f"grow has no option {min(unknown)}. Of those of collect, it takes {', '.join(known)}.")
    if (collecting := CollectOptions(**options)).env not in ENVIRONMENTS:
        raise Error(f"The reviewer starts environments of its own, so env should be one of {', '.join(ENVIRONMENTS)}.")
    columns = [plain_key(name) for name in (cells.split(",") if isinstance(cells, str) else cells)]
    folder, pool = Path(work).expanduser().absolute(), read_runnable_tasks(tasks)
    meter = Meter(folder / "model-calls", max_model_calls)
    collector, model = Collector(collecting, meter), writer_name if writer else writer_name or collecting.model_name
    key = collecting.key_variable(writer, WRITER_KEY) if writer else KEY
    chat = Chat(url, model, key, meter, collecting.max_tokens) if (url := writer or collecting.model) else None
    if chat and "pool" in columns:
        raise Error("Each task that a model writes gets a pool of its own, so pool cannot be one of the cells.")
    writing = TaskWriter(chat, None if collecting.env == "terminal" else pool[0].known) if chat and chat.name else None

    check_ahead(dest, collecting.env != "terminal", **publishing)
    publishing["progress"] = collecting.progress
    with halting(), closing(collector.make()) as env:
        pool = list(filter(installed_for(pool, env.lacking, collecting.env == "vm"), pool))
    folder.mkdir(parents=True, exist_ok=True)
    try:
        with FileLock(folder / ".lock", timeout=0), halting():
            growth = _Growth(folder, dest, collector, writing, pool, columns, rebuilds, publishing)
            stopped = growth.run(rounds, walks, max_walks, plan_only, meter)
    except Timeout:
        raise Error(f"Another grow is at work in {folder}.") from None
    verdicts = Counter(each.candidate.verdict for each in growth.reviews.every)
    findings = tuple(finding for result in growth.appended for finding in result.findings)
    notes = (*dict.fromkeys(growth.notes), *(note for result in growth.appended for note in result.notes))
    return GrowResult(
        growth.published, growth.walked, meter.spent, dict(verdicts), stopped, growth.audit, findings, notes
    )


class _Growth:
    """Each round has a folder. What lies in it says how far the round has come."""

    def __init__(
        self,
        folder: Path,
        dest: Location,
        collector: Collector,
        writer: TaskWriter | None,
        pool: Sequence[RunnableTask],
        cells: Sequence[str],
        rebuilds: int,
        publishing: dict[str, Any],
    ) -> None:
        self._folder, self._dest, self._collector, self._writer = folder, dest, collector, writer
        self._cells, self._rebuilds, self._publishing = cells, rebuilds, publishing
        self._progress: bool = publishing["progress"]
        self.appended: list[AppendResult] = []
        self.notes: list[str] = []
        self._place, noted = store_at(dest).location, folder / "dataset"
        if noted.exists() and (other := noted.read_text("utf-8")) != self._place:
            raise Error(f"{folder} holds the work on {other}. Name another folder with --work.")
        write_whole(noted, self._place)
        self._known = pool[0].known
        self._pool = [written_out(task, folder) for task in pool]
        self.reviews = Reviews(folder / "reviews.jsonl")
        self.audit: Audit | None = None

    @property
    def published(self) -> tuple[str, ...]:
        return tuple(path.read_text("utf-8") for path in sorted(self._folder.glob("round-*/published")))

    @property
    def walked(self) -> int:
        """Those that a kill left unfinished are walked again, and so are not counted."""
        return sum(len(_finished_in(batch)) for batch in self._folder.glob("round-*/batch"))

    def run(self, rounds: int, walks: int, max_walks: int | None, plan_only: bool, meter: Meter) -> str | None:
        for number in range(len(self.published) + 1, rounds + 1):
            here, plan = self._folder / f"round-{number:03d}", self._folder / f"tasks-{number:03d}.jsonl"
            done_here = len(_finished_in(here / "batch"))
            room = None if max_walks is None else max_walks - self.walked + done_here
            if room is not None and room <= 0:
                return f"the budget of {many(max_walks or 0, 'walk')} is spent"
            tasks = self._tasks(number, plan, min(walks, room or walks))[:room]
            if tasks and plan_only:
                return f"the plan is in {plan}"
            with suppress(BudgetSpent):
                self.notes += self._collector.walk(tasks, here / "batch", most=room and room - done_here).notes
            if _finished_in(here / "batch"):
                self._publish(number, here)
            if meter.is_spent:
                return f"the budget of {many(meter.spent, 'model call')} is spent"
            if not tasks:
                return "the reviewer accepted no task"
        return None

    def _tasks(self, number: int, plan: Path, count: int) -> list[RunnableTask]:
        """A plan that is there already is kept. Whatever a person changed in it is reviewed."""
        accepted = list[Json]()
        with closing(self._collector.make()) as env, suppress(BudgetSpent):
            settings = self._collector.settings
            planner = Planner(
                env, settings.agent, self._writer, self.reviews, self._folder, self._known, self._rebuilds, number
            )
            if not plan.exists():
                planned = planner.plan(self._pool, self._published_walks(), self._cells, count, settings.seed)
                with progress_bar("Planning", count, self._progress, "task") as bar:
                    for task in planned:
                        accepted.append(task)
                        bar.update()
                if accepted:
                    write_whole(plan, json_lines_of(accepted))
            else:
                for task in (written_out(task, self._folder) for task in read_runnable_tasks(plan)):
                    found = planner.accepted(task)
                    accepted += [found | {"attempt": task.get("attempt")}] if found else []
        return [runnable(task, self._folder, self._known) for task in accepted]

    def _published_walks(self) -> Sequence[LedgerRow]:
        is_new = not store_at(self._dest).read_for_writing().log
        return [] if is_new else open_source(self._place).walks

    def _publish(self, number: int, here: Path) -> None:
        own = (each.candidate for each in self.reviews.every if each.round == number)
        write_whole(here / "batch" / CANDIDATES, json_lines_of(each.model_dump(exclude_none=True) for each in own))
        self.appended.append(result := append(here / "batch", self._dest, **self._publishing))
        accepted = (each.task for each in self.reviews.every if each.candidate.accepted)
        write_whole(listed := self._folder / "pool.jsonl", json_lines_of([*self._pool, *accepted]))
        self.audit = audit(self._place, tasks=listed, cells=self._cells, progress=self._progress)
        write_whole(here / "audit.html", self.audit.to_html())
        write_whole(here / "published", str(result.revision))


def _finished_in(batch: Path) -> list[Path]:
    return [path for path in batch.glob("*/walk.json") if json.loads(path.read_bytes()).get("finished")]
