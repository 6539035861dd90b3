"""The tasks to collect: what each asks for, how its desktop is set up, and what counts as done."""

import hashlib
import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path, PurePosixPath
from typing import Annotated, Any, NamedTuple

from pydantic import BaseModel, BeforeValidator, Field, StringConstraints

from agentnet_wm.collect.applications.records import Application, Applications, applications_beside, built_in
from agentnet_wm.collect.guest.documents import MAKERS, maker_of
from agentnet_wm.core.errors import BatchError, Error, Problem
from agentnet_wm.core.splits import as_whole_number
from agentnet_wm.formats.candidates import CANDIDATES
from agentnet_wm.formats.fields import WalkFields
from agentnet_wm.formats.files import (
    BadFile,
    Json,
    check_storable,
    json_object,
    read_bytes,
    respelled,
    text_of,
    validated,
)
from agentnet_wm.formats.layout import is_junk, leaves
from agentnet_wm.formats.lists import entries_in
from agentnet_wm.formats.osworld_tasks import application_in
from agentnet_wm.formats.walks import Origin
from agentnet_wm.tasks.task import task_key

Tasks = str | os.PathLike[str] | Iterable[Mapping[str, object]]

NEEDS_A_MODEL = "needs_model"
"""A field that says what a task names and its set-up does not make."""

_IDS = ("recording_id", "split_key", "task_id", "id")
_WITH_FILES = ("files", "site_files")
_OF_OSWORLD = ("config", "evaluator")
# The collector finds these out. A list made from an earlier ledger may still have them.
_RESULTS = {
    "judged_outcome", "judged_behaviour", "judge_rationale", "judge_version", "score", "invalid_reason", "stop_reason",
    "failure_class", "deviation_step", "verifier_residuals", "rollbacks", "branches_proposed", "solved_at_setup",
    "environment_hash", "environment_verified", "collected_at", "finished", "source", "recipe_hash",
    "policy_parameters", "judge_parameters",
}  # fmt: skip
_MOST_FILE_BYTES = 100_000_000

_Command = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, pattern=r"^[^\x00]*$")]
_Commands = Annotated[list[_Command], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)]


class _Copied(NamedTuple):
    path: str


class Made(NamedTuple):
    """A document, picture or film that the environment makes from this text."""

    text: str


def _file(value: object) -> object:
    match value:
        case str():
            return value
        case {"path": str(path), **others} if not others:
            return _Copied(path)
        case {"from": str(text), **others} if not others:
            return Made(text)
    raise ValueError('expected the file\'s text, {"path": "its/path"} or {"from": "the text to make it from"}')


_Files = dict[str, Annotated[Any, BeforeValidator(_file)]]


class _Script(BaseModel):
    setup: _Commands = []
    launch: _Commands = []
    conditions: dict[_Command, _Command] = {}
    guards: _Commands = []
    files: _Files = {}
    site_files: _Files = {}
    solution: _Commands = Field([], repr=False)


@dataclass(frozen=True)
class RunnableTask:
    fields: WalkFields
    """What each of its walks has. `split_key` is the recording's id."""
    extra: Json
    given: Json
    """As it was written, for an environment with keys of its own."""
    origin: Origin
    setup: list[str]
    launch: list[str]
    conditions: dict[str, str]
    files: dict[str, bytes | Made]
    """By their paths in the home folder."""
    site_files: dict[str, bytes | Made]
    solution: list[str]
    guards: list[str]
    """The conditions that are met from the start, and only have to stay so."""
    known: Applications
    """Any of them may be opened during a walk."""

    @property
    def applications(self) -> dict[str, Application]:
        """Those that it launches."""
        return {name: each for name, each in self.known.items() if each.is_started_by(self.launch)}

    @property
    def needs(self) -> dict[str, str | None]:
        """Debian's packages; and paths, each with the command that installs it."""
        files = (*self.files.items(), *self.site_files.items())
        makers = (maker_of(name) for name, content in files if isinstance(content, Made))
        needs: dict[str, str | None] = dict.fromkeys(maker.package for maker in makers if maker)
        for application in self.applications.values():
            needs |= dict.fromkeys(application.packages) | application.unpackaged
        return needs


def read_runnable_tasks(tasks: Tasks, for_osworld: bool = False) -> list[RunnableTask]:
    """Raises `BatchError` with every fault."""
    problems: list[Problem] = []
    found: dict[object, RunnableTask] = {}
    known = applications_for(tasks)
    for origin, values, folder in _entries(tasks, problems):
        if task := _task(origin, values, folder, known, for_osworld, problems):
            key = task_key(task.fields), task.fields.attempt or 1
            if (first := found.setdefault(key, task)) is not task:
                problems.append(
                    origin.problem(f"this is also the task of {first.origin}. To repeat it, use --attempts.")
                )
    if problems:
        raise BatchError(problems, "The list of tasks")
    if not found:
        raise Error("There is no task to collect.")
    return list(found.values())


def list_in(tasks: Path) -> Path:
    """The file that `prepare` writes, given the file or a folder."""
    return tasks if tasks.suffix in (".jsonl", ".json") else tasks / "tasks.json"


def candidates_beside(tasks: Path) -> Path:
    """What became of each recording that `prepare` took, for the batch."""
    return list_in(tasks).with_suffix(f".{CANDIDATES}")


def applications_for(tasks: Tasks) -> Applications:
    if not isinstance(tasks, str | os.PathLike):
        return built_in()
    return applications_beside(root if (root := Path(tasks).expanduser().resolve()).is_dir() else root.parent)


def runnable(values: Json, folder: Path, known: Applications) -> RunnableTask:
    """Raises `BatchError`."""
    problems: list[Problem] = []
    if (task := _task(Origin("the task"), values, folder, known, False, problems)) is None:
        raise BatchError(problems, "The task")
    return task


def written_out(task: RunnableTask, folder: Path) -> Json:
    """As a line of a list of tasks in `folder`. A file that is not text is copied there."""

    def entry(content: bytes | Made) -> object:
        if isinstance(content, Made):
            return {"from": content.text}
        try:
            return content.decode()
        except UnicodeDecodeError:
            (path := folder / "files" / hashlib.sha256(content).hexdigest()).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
            return {"path": f"files/{path.name}"}

    script = {name: getattr(task, name) for name in _Script.model_fields}
    script |= {key: {name: entry(content) for name, content in script[key].items()} for key in _WITH_FILES}
    fields = task.fields.model_dump(exclude_none=True)
    return {
        "recording_id": fields.pop("split_key"),
        **fields,
        **{key: script[key] for key in script if script[key]},
        **task.extra,
    }


def _entries(tasks: Tasks, problems: list[Problem]) -> Iterator[tuple[Origin, Json, Path]]:
    """Each with the folder that its files are in."""
    if not isinstance(tasks, str | os.PathLike):
        for number, given in enumerate([tasks] if isinstance(tasks, Mapping) else tasks, 1):
            try:
                check_storable(dict(given))
                yield Origin(f"task {number}"), dict(given), Path.cwd()
            except (TypeError, ValueError, RecursionError):
                problems.append(Problem(f"task {number}", None, "expected a dict of JSON values."))
        return
    root = Path(tasks).expanduser().resolve()
    for path in sorted(root.glob("**/*.json")) if root.is_dir() else [root]:
        label = path.relative_to(root.parent).as_posix()
        if any(map(is_junk, path.relative_to(root).parts)) or "files" in path.relative_to(root).parts:
            continue
        text = text_of(path, label, problems) if path.suffix.lower() == ".json" else "["
        if text and text.lstrip().startswith("["):
            yield from ((origin, values, path.parent) for origin, values in entries_in(path, _IDS, problems))
        elif text is not None and (values := json_object(text, Origin(label), problems)) is not None:
            yield Origin(label), values, path.parent


def _task(
    origin: Origin, given: Json, folder: Path, known: Applications, for_osworld: bool, problems: list[Problem]
) -> RunnableTask | None:
    earlier = len(problems)
    names = (*_IDS, *WalkFields.model_fields, *_Script.model_fields)
    values = {key: value for key, value in respelled(given, names).items() if value is not None and key not in _RESULTS}
    ids = [values.pop(name) for name in _IDS if name in values]
    described = {key: values.pop(key) for key in WalkFields.model_fields if key in values}
    if for_osworld and (application := application_in(given)):
        described.setdefault("application", application)
    fields = validated(WalkFields, described | {"split_key": next(iter(ids), None)}, origin, problems)
    script = validated(
        _Script, {key: values.pop(key) for key in _Script.model_fields if key in values}, origin, problems
    )
    if fields and not fields.split_key:
        problems.append(origin.problem("recording_id is missing. It decides the walks' split."))
    if fields and not (fields.instruction or "").strip():
        problems.append(origin.problem("instruction is missing."))
    if any([values.pop(key, None) for key in _OF_OSWORLD]) and not for_osworld:  # noqa: C419 - each is taken out
        problems.append(origin.problem("this is a task of OSWorld's. Collect it in Python, with env=wm.OSWorld(...)."))
    if (
        script
        and for_osworld
        and (script.setup or script.launch or script.conditions or script.files or script.site_files)
    ):
        problems.append(origin.problem("OSWorld takes config and evaluator, not setup, launch, conditions or files."))
    for key in () if for_osworld else values:  # a task whose conditions were not seen would be walked for nothing
        near = get_close_matches(key.lower(), [*_Script.model_fields, "hint_text"], 1, 0.8)
        if meant := "hint_text" if key == "hint" else "".join(near):
            problems.append(origin.problem(f"{key} is no field of a task. Did you mean {meant}?"))
    unknown = [name for name in script.guards if name not in script.conditions] if script else []
    problems += (origin.problem(f"the guard {name!r} is not the name of a condition.") for name in unknown)
    files = {key: dict(_files(getattr(script, key, {}), folder, origin, problems)) for key in _WITH_FILES}
    if not (fields and script) or len(problems) > earlier:
        return None
    fields = fields.model_copy(update={"split_key": as_whole_number(str(fields.split_key))})
    fields = fields.model_copy(update={"condition_count": len(script.conditions)} if script.conditions else {})
    scripted: dict[str, Any] = vars(script) | files
    return RunnableTask(fields, values, given, origin, known=known, **scripted)


def _files(
    given: Mapping[str, str | _Copied | Made], folder: Path, origin: Origin, problems: list[Problem]
) -> Iterator[tuple[str, bytes | Made]]:
    for name, content in given.items():
        path = PurePosixPath(name.removeprefix("~/"))
        if path.is_absolute() or ".." in path.parts or not path.name or "\0" in name:
            problems.append(
                origin.problem(f"the file {name!r} should lie in the home folder, as Documents/a.txt does.")
            )
        elif isinstance(content, str):
            yield str(path), content.encode()
        elif isinstance(content, Made):
            if not maker_of(name):
                problems.append(origin.problem(f"{name} cannot be made from a text. These can: {' '.join(MAKERS)}."))
            yield str(path), content
        elif "\0" in content.path or leaves(source := folder / content.path.replace("\\", "/"), folder.resolve()):
            problems.append(origin.problem(f"{content.path} lies outside the folder of the tasks. Copy it there."))
        else:
            try:
                yield str(path), read_bytes(source, _MOST_FILE_BYTES)
            except BadFile as fault:
                problems.append(origin.problem(f"{content.path} {fault}"))
