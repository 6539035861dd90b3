"""From AgentNet's recordings to tasks: the application, the person's route, and an environment built to match."""

import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from agentnet_wm.collect.applications.records import Applications, applications_beside
from agentnet_wm.collect.chat import KEY, MAX_TOKENS, Chat
from agentnet_wm.collect.collector import CollectOptions, Collector
from agentnet_wm.collect.environments.packages import installed_for
from agentnet_wm.collect.halts import halting
from agentnet_wm.collect.planning import Planner, Reviews
from agentnet_wm.collect.task_writer import TaskWriter
from agentnet_wm.collect.tasks import NEEDS_A_MODEL, candidates_beside, list_in, read_runnable_tasks, runnable
from agentnet_wm.collect.work_files import json_lines_of, write_whole
from agentnet_wm.core.account import ACCEPTED, Candidate
from agentnet_wm.core.errors import Error, whole_number
from agentnet_wm.core.work import progress_bar
from agentnet_wm.formats.fields import WalkFields
from agentnet_wm.formats.files import Json
from agentnet_wm.stores.locations import Location
from agentnet_wm.tasks.draws import draw_pool
from agentnet_wm.tasks.task import TaskKey, task_key

_NAMES = {
    "a file": re.compile(
        r"[\w-]+\.(?:docx?|od[tsp]|xlsx?|pptx?|csv|txt|md|pdf|png|jpe?g|gif|xcf|svg|mp[34]|mkv|avi|wav|py|js|json"
        r"|html|sh|zip)\b|\b(?:th(?:e|is|at|ese)|my|current)(?: \w+)? (?:file|folder|document|(?:spread)?sheet|table"
        r"|slide|presentation|image|picture|photo|layer|video|project|script|paragraph|column)s?\b",
        re.IGNORECASE,
    ),
    "a web site": re.compile(r"https?://\S+|\b[\w-]+\.(?:com|org|net|edu|gov|io)\b|\bweb ?site\b", re.IGNORECASE),
    "a setting": re.compile(r"\b(?:settings?|preferences?|default|enable|disable|turn o(?:n|ff))\b", re.IGNORECASE),
}


@dataclass(frozen=True)
class PrepareResult:
    """What `prepare` did in this call. Each task is named by its `recording_id`.

    Attributes:
        tasks: What to pass to `collect` or `grow`.
        prepared: The tasks that it wrote.
        needs_model: Why, for each of those that was written with no model and names something that is not there.
        failed: Why, for each that it could not write. The next call tries them again, after the others.
        left: How many recordings `limit` left for the next call.
    """

    tasks: Path
    prepared: tuple[str, ...]
    needs_model: dict[str, str]
    failed: dict[str, str]
    left: int


def prepare(
    records: Location,
    tasks: Location,
    *,
    model: str | None = None,
    model_name: str | None = None,
    env: str = "desktop",
    limit: int | None = None,
    pool: str = "v1",
    system: str = "ubuntu",
    walked: Location | Sequence[Location] = (),
    rebuilds: int = 2,
    max_tokens: int = MAX_TOKENS,
    vm_image: Location | None = None,
    progress: bool = True,
) -> PrepareResult:
    """Turn AgentNet's recordings into tasks for `collect` and `grow`. Calling it again goes on where it stopped.

    Args:
        records: AgentNet's JSONL file, or a folder of them. The images are not needed.
        tasks: The .jsonl file, or the folder, to write the tasks to.
        model, model_name: An OpenAI-compatible server, and the model on it, which writes each task's files, set-up and
            conditions. Its key is OPENAI_API_KEY. With none, a task only launches its application.
        env: Where the model's work is run and reviewed: "desktop" or "vm".
        limit: The most recordings to take in this call.
        pool: The tasks' pool. For "v1" the model is asked for one condition, and for "v2" for two.
        system: The operating system of the recordings to take, or "any".
        walked: Datasets. A recording that has a valid walk of this pool in one of them is left out.
        rebuilds: How often the model gets a rejected task back with its fault.
        max_tokens: The model's longest reply.
        vm_image: The folder of the image that "vm" boots.
        progress: Show a progress bar.

    Example:
        result = wm.prepare("agentnet_ubuntu_5k.jsonl", "tasks.jsonl", limit=100)
        print(len(result.prepared), result.needs_model, result.failed)
    """
    whole_number("rebuilds", rebuilds, least=0)
    limit = None if limit is None else whole_number("limit", limit, least=1)
    if env not in ("desktop", "vm"):
        raise Error(f"A recording needs a desktop, so env should be desktop or vm; found {env!r}.")
    if model_name and not model:
        raise Error("--model-name needs --model, the address of its server.")
    sources = [walked] if isinstance(walked, str | os.PathLike) else walked
    recordings = draw_pool(Path(records).expanduser(), sources, system.lower(), pool, None, 0, whole=True)
    if not (recordings or sources):
        raise Error(f"{records} has no recording from {system}. To take another system's, pass --system.")
    collector = Collector(CollectOptions(env=env, vm_image=vm_image, max_tokens=max_tokens))
    chat = Chat(model, model_name, KEY, None, max_tokens) if model else None
    (path := list_in(given := Path(tasks).expanduser().absolute())).parent.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        try:
            stack.enter_context(FileLock(path.with_name(f".{path.name}.lock"), timeout=0))
        except Timeout:
            raise Error(f"Another prepare is at work on {tasks}.") from None
        stack.enter_context(halting())
        work = _Preparation(path, applications_beside(path.parent))
        waiting = work.waiting(recordings, with_a_model=bool(chat and chat.name))
        if chat:
            desktop = stack.enter_context(closing(collector.make()))
            writer = TaskWriter(chat, work.known)
            work.planner = Planner(desktop, None, writer, work.reviews, path.parent, work.known, rebuilds, 0)
            # One that has no instruction is told so in its turn.
            plain = [runnable(task | {"instruction": "any"}, path.parent, work.known) for task in waiting]
            waiting = list(compress(waiting, map(installed_for(plain, desktop.lacking, env == "vm"), plain)))
        bar = stack.enter_context(progress_bar("Preparing", len(waiting[:limit]), progress, "task"))
        stack.callback(work.write)
        for task in waiting[:limit]:
            work.prepare(task)
            bar.update()
    needs = {name: str(task[NEEDS_A_MODEL]) for name, task in work.prepared.items() if NEEDS_A_MODEL in task}
    return PrepareResult(given, tuple(work.prepared), needs, work.failed, len(waiting) - len(waiting[:limit]))


class _Preparation:
    def __init__(self, path: Path, known: Applications) -> None:
        self._path, self.known = path, known
        self._tasks = dict[TaskKey, list[Json]]()
        for task in read_runnable_tasks(path) if path.exists() else ():  # a person may have added attempts
            self._tasks.setdefault(task_key(task.fields), []).append(task.given)
        self.reviews = Reviews(path.with_suffix(".reviews.jsonl"))
        self.planner: Planner | None = None
        self.prepared, self.failed = dict[str, Json](), dict[str, str]()

    def waiting(self, recordings: Sequence[Json], with_a_model: bool) -> list[Json]:
        """With a model, also those that were written without one. Those that failed before come last."""
        plain = (_plain_task(recording, self.known) for recording in recordings)
        tasks = (task | self._tasks[key][0] if (key := _key(task)) in self._tasks else task for task in plain)
        waiting = (
            task for task in tasks if _key(task) not in self._tasks or (with_a_model and "conditions" not in task)
        )
        failed_at = {each.task: place for place, each in enumerate(self._candidates(), 1) if not each.accepted}
        return sorted(waiting, key=lambda task: failed_at.get(_key(task), 0))

    def prepare(self, task: Json) -> None:
        instruction = str(task["instruction"])
        if not instruction.strip():
            self._fail(task, "no instruction", "The recording has none.")
        elif self.planner:
            self._build(self.planner, task)
            self.write()
        elif "launch" not in task:
            self._fail(task, "no application", "It names none of the known applications, so it needs a model.")
        else:
            named = ((kind, pattern.search(instruction)) for kind, pattern in _NAMES.items())
            why = next((f"it names {kind}: {match[0]}" for kind, match in named if match), None)
            self._keep(task | ({NEEDS_A_MODEL: why} if why else {}))
            self.reviews.note(task, ACCEPTED, "It was written with no model, and was not run.")

    def write(self) -> None:
        if tasks := [task for lines in self._tasks.values() for task in lines]:
            write_whole(
                self._path, json_lines_of(tasks) if self._path.suffix != ".json" else json.dumps(tasks, indent=1)
            )
        candidates = (each.model_dump(exclude_none=True) for each in dict.fromkeys(self._candidates()))
        write_whole(candidates_beside(self._path), json_lines_of(candidates))

    def _candidates(self) -> Iterator[Candidate]:
        """The reviews start with the plain task, which the model was yet to build. That is no failure of anyone's."""
        for candidate, was_run in ((each.candidate, bool(each.task)) for each in self.reviews.every):
            if not was_run or candidate.version > 1:
                yield candidate.model_copy(update={"version": candidate.version - was_run})

    def _keep(self, task: Json) -> None:
        self.prepared[str(task["recording_id"])] = task
        self._tasks.setdefault(_key(task), [task])[0] = task

    def _build(self, planner: Planner, task: Json) -> None:
        """The first version is the plain task, so the model's first is the second. Each call has as many tries."""
        last = self.reviews.last_of(task)
        most = (last.candidate.version if last else 1) + planner.rebuilds
        if built := replace(planner, rebuilds=most).accepted(task):
            started = runnable(built, self._path.parent, self.known).applications
            launched = [name for name, each in started.items() if each.launch]
            self._keep({"application": launched[0]} | built if launched else built)
        elif (last := self.reviews.last_of(task)) and last.candidate.version > most:
            self.failed[str(task["recording_id"])] = f"{last.candidate.verdict}: {last.candidate.detail}"
        else:
            self._fail(task, "no usable reply", "The model wrote nothing that is a task.")

    def _fail(self, task: Json, verdict: str, detail: str) -> None:
        self.failed[str(task["recording_id"])] = f"{verdict}: {detail}"
        self.reviews.note(task, verdict, detail)


def _key(task: Json) -> TaskKey:
    return task_key(WalkFields.model_validate({"split_key": task["recording_id"], "pool": task.get("pool")}))


def _plain_task(recording: Mapping[str, Any], known: Applications) -> Json:
    instruction = str(recording.get("instruction") or "")
    task: Json = {"recording_id": recording["recording_id"], "instruction": instruction}
    task |= {name: recording[name] for name in ("pool", "human_steps", "hint_text") if name in recording}
    if name := _application_of(recording.get("labels", ()), instruction, known):
        task |= {"application": name, "launch": [known[name].launch]}
    return task


def _application_of(labels: Sequence[str], instruction: str, known: Applications) -> str | None:
    """The one that the recording is labelled with, or else the only one that its instruction names in full."""

    def words(text: str) -> str:
        return " " + " ".join(re.findall(r"[a-z0-9]+", text.lower())) + " "

    launchable = {name: each for name, each in known.items() if each.launch}
    by_label = {words(label): name for name, each in launchable.items() for label in (name, *each.names)}
    if labelled := [by_label[words(label)] for label in labels if words(label) in by_label]:
        return labelled[0]
    named = [name for name in launchable if len(name) > 2 and words(name) in words(instruction)]
    return named[0] if len(named) == 1 else None
