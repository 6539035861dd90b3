"""The reader of Harbor jobs: each trial is a walk, judged by its reward.

The reward is the one called `reward`, or the only one, and stands even beside an exception. The failed tests in
verifier/ctrf.json become `verifier_residuals`. A published trial is recognised by its name, task, start time, reward
and calls. An ATIF file in no trial is unjudged, and its task is a hash of its instruction.
"""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import filterfalse
from pathlib import Path
from typing import TypeVar
from urllib.parse import unquote

from agentnet_wm.actions.scales import PointScale
from agentnet_wm.core.errors import Error, Problem
from agentnet_wm.core.labels import verdict_of
from agentnet_wm.core.text import many
from agentnet_wm.formats.archives import ArchivePath, streamed
from agentnet_wm.formats.atif import AtifStep, Lenient, Trajectory
from agentnet_wm.formats.fields import GivenWalkFields
from agentnet_wm.formats.files import MAX_FILE_BYTES, BadFile, Json, check_storable, read_text, text_of, validated
from agentnet_wm.formats.harbor_steps import Stage, TrialSteps
from agentnet_wm.formats.layout import RESTORE, WalkFolder, folders_under, is_junk, leaves, outside
from agentnet_wm.formats.options import BatchOptions
from agentnet_wm.formats.sequences import reading_of, short_digest, without_copies
from agentnet_wm.formats.walks import SCREENS, Identity, InputFile, Origin, Reading, Remarks

_RESULT, _TRAJECTORY = "result.json", "trajectory.json"
_AGENTS_THAT_RECORD_NOTHING = ("oracle", "nop")
_A_LOG = re.compile(r"(^|/)agent/(?!setup/).*\.(jsonl?|traj|txt|log)$|traj[^/]*$")
_PATH_STARTS = r"(?:(?<=file://)|(?<![\w./\\~-]))"
_HOME = re.compile(_PATH_STARTS + r"(?:/?[A-Za-z]:)?(?:/|\\+)(?:Users|home)[\\/]+(?:[^\\/\n\"':]+(?=[\\/])|[\w.@-]+)")
# These name nobody, and a container is as likely to have them as the author's machine.
_NOBODYS_HOME = re.compile(
    r"/home/(ubuntu|debian|ec2-user|admin|user|agent|app|dev|developer|node|runner|vscode|jovyan|sandbox|daytona)"
)

_Model = TypeVar("_Model", bound=Lenient)


class _Exception(Lenient):
    exception_type: str
    exception_message: str = ""


class _Rewards(Lenient):
    rewards: dict[str, float | None] | None = None


class _Outcome(Lenient):
    step_name: str | None = None
    verifier_result: _Rewards | None = None
    exception_info: _Exception | None = None

    @property
    def rewards(self) -> dict[str, float]:
        given = (self.verifier_result and self.verifier_result.rewards) or {}
        return {name: value for name, value in given.items() if value is not None}


class _Named(Lenient, str_strip_whitespace=True):
    name: str | None = None
    provider: str | None = None
    version: str | None = None
    model_info: "_Named | None" = None


class _Result(_Outcome):
    task_name: str
    trial_name: str
    source: str | None = None
    task_checksum: str | None = None
    started_at: str | None = None
    agent_info: _Named = _Named()
    step_results: list[_Outcome] | None = None


class _Check(Lenient):
    name: str
    status: str


class _Checks(Lenient):
    tests: list[_Check]


class _Report(Lenient):
    """CTRF, which a verifier's pytest writes."""

    results: _Checks


def holds_trials(root: Path) -> bool:
    return any(_trials(root))


def read_trials(root: Path, options: BatchOptions) -> Iterator[Reading]:
    if not (root.is_dir() or _is_atif(root)):
        raise Error(f"{root} is not a folder, a zip, a tar or an ATIF file. Name a job's folder, or one above it.")
    found = list(without_copies(_Trial(path, root, options).read() for path in _trials(root)))
    if empty := sum(not (walk.transitions or walk.lost) for reading in found if (walk := reading.walk)):
        note = f"Only the ledger has {many(empty, 'trial')} with no action on record, such as an oracle's."
        found.append(Reading(root.name, remarks=Remarks(notes=[note])))
    return iter(found)


def _trials(root: Path) -> Iterator[Path]:
    """Each trial's folder, and each ATIF file that lies in none."""
    if not root.is_dir():
        yield from filter(_is_atif, [root])
    for path, folders, names in folders_under(root):
        if _is_trial(path, {folder.name for folder in folders}, names):
            folders.clear()  # what an agent left behind may look like a trial
            yield path
        else:
            yield from _trajectories(path, names, root)
        yield from (
            link
            for link in folders
            if link.is_symlink()
            and (isinstance(link, ArchivePath) or (link / _RESULT).is_file())
            and leaves(link, root)
        )


def _trajectories(folder: Path, names: list[str], root: Path) -> list[Path]:
    """Without those that another one names, as its continuation or as a subagent's."""
    files = [folder / name for name in names if not is_junk(name) and not leaves(folder / name, root)]
    files, texts = list(filter(_is_atif, files)), dict[Path, str]()
    for path in files if files[1:] else ():
        with suppress(BadFile):  # reading it reports that
            texts[path] = " ".join(re.findall(r'"\w*trajectory_(?:ref|path)": *("[^"]*")', read_text(path)))
    return [path for path in files if not re.search(rf'["/]{re.escape(path.name)}"', " ".join(texts.values()))]


def _is_atif(path: Path) -> bool:
    if path.suffix.lower() != ".json" or not path.is_file():
        return False
    with suppress(OSError), streamed(path) as file:
        # Sorted keys put the version after the agent's tools, which may be long.
        start = file.read(MAX_FILE_BYTES if path.name == _TRAJECTORY else 1 << 20)
        is_usual = path.name == _TRAJECTORY and b'"source"' in start and b'"steps"' in start
        return is_usual or bool(re.search(rb'"schema_version"\s*:\s*"ATIF', start))
    return False


def _is_trial(path: Path, folders: set[str], names: list[str]) -> bool:
    """A job has a result.json and a config.json too. A trial that is running has only the second."""
    if {_RESULT, "config.json"} & set(names) and folders & {"agent", "verifier", "steps"}:
        return True
    with suppress(BadFile, ValueError, TypeError, RecursionError):
        return _RESULT in names and "trial_name" in json.loads(read_text(path / _RESULT))
    return False


class _Trial:
    def __init__(self, path: Path, root: Path, options: BatchOptions) -> None:
        """`path` is its folder, or a bare ATIF file."""
        self._path, self._label, self._remarks = path, path.relative_to(root.parent).as_posix(), Remarks()
        self._root, self._options, self._problems = (
            root if root.is_dir() else root.parent,
            options,
            self._remarks.problems,
        )
        self._is_bare = path.is_file()
        self._folder = WalkFolder(path.parent if self._is_bare else path, self._root, self._problems)
        self._homes: set[str] = set()
        self._taken: set[tuple[object, ...]] = set()
        self._agent = Trajectory(steps=[]).agent

    def read(self) -> Reading:
        if leaves(self._folder.path, self._root):
            return Reading(self._label, remarks=Remarks([Problem(self._label, None, outside("this link"))]))
        if self._is_bare:
            return self._bare()
        if (file := self._file(self._folder.path, _RESULT)) is None and not self._problems:
            return Reading(self._label, given=GivenWalkFields(finished=False))
        if file is None or (result := self._loaded(_Result, file, self._without_any_home, self._problems)) is None:
            return self._unreadable()

        places = self._places(result)
        stages = [self._stage(name, file) for name, path in places.items() if (file := self._trajectory(path, name))]
        agent, model = result.agent_info, result.agent_info.model_info or _Named()
        values: Json = {
            "trajectory_id": result.trial_name,
            "split_key": result.task_name,
            "pool": result.source,
            "policy_model": "/".join(filter(None, (model.provider, model.name))) or agent.name,
            "walker_version": " ".join(filter(None, (agent.name, agent.version))),
            "collected_at": result.started_at,
            **self._verdict(result),
            **self._checks(places),
        }
        extra: Json = {
            "task_checksum": result.task_checksum,
            "rewards": result.rewards or None,
            "stage_rewards": {each.step_name or "": each.rewards for each in result.step_results or ()} or None,
        }
        reading = self._reading(self._steps(stages, agent.name, str(values["policy_model"])), values, extra)
        reading.awaits_verdict = not (result.rewards or values.get("invalid_reason"))
        if result.rewards and not stages and agent.name not in _AGENTS_THAT_RECORD_NOTHING:
            for log in self._logs():
                return reading.with_walk(lost=f"it has no ATIF file, and {log} is not read")
        return reading

    def _logs(self) -> Iterator[str]:
        """The files in which an agent may have recorded its actions in its own way."""
        for folder, _, names in folders_under(self._folder.path):
            paths = ((folder / name).relative_to(self._folder.path).as_posix() for name in names)
            yield from filter(_A_LOG.search, paths)

    def _bare(self) -> Reading:
        """With no result.json, its task goes by its instruction, and it will never have a verdict."""
        stage = self._stage(None, InputFile(self._path, self._label, Origin(self._label)))
        if not stage.steps and self._problems:
            return self._unreadable()
        agent, steps = self._agent, self._steps([stage], None, None)
        record = short_digest([step.model_dump(include={"timestamp", "message", "tool_calls"}) for step in stage.steps])
        task = short_digest(" ".join(" ".join(steps.instructions).split())) if steps.instructions else record
        values: Json = {
            "trajectory_id": f"{task}-{record}",
            "split_key": task,
            "policy_model": agent.model_name or agent.name,
            "walker_version": " ".join(filter(None, (agent.name, agent.version))),
            "collected_at": next((step.timestamp for step in stage.steps if step.timestamp), None),
        }
        self._remarks.notes.append(f"{self._label} has no {_RESULT} beside it, so it is unjudged.")
        return self._reading(steps, values, {})

    def _unreadable(self) -> Reading:
        if self._options.keep_broken:  # with no task there is no telling the split
            return Reading(self._label, remarks=Remarks(notes=[f"Left out: {self._problems[0]}"]))
        return Reading(self._label, remarks=self._remarks)

    def _steps(self, stages: list[Stage], agent: str | None, model: str | None) -> TrialSteps:
        points = PointScale.parse(self._options.points) if self._options.points else None
        return TrialSteps(stages, agent or self._agent.name or "", f"{model} {self._agent.model_name}", points)

    def _reading(self, steps: TrialSteps, values: Json, extra: Json) -> Reading:
        acts, messages = steps.acts, list(steps.messages)
        usual: Json = {
            "instruction": "\n\n".join(dict.fromkeys(steps.instructions)) or None,
            "application": None if steps.on_desktop else "terminal",
            "source": "harbor",
            "stop_reason": "done" if acts and acts[-1].code == "DONE" else None,
        }
        extra = extra | {
            SCREENS: False if any(act.before and act.after and not act.before.screen for act in acts) else None,
            "last_message": messages.pop()["text"] if messages and messages[-1]["source"] == "agent" else None,
            "messages": messages or None,
        }
        if steps.points_lost:
            self._remarks.notes.append(
                f"{self._label}: the scale of its points is not known, so {many(steps.points_lost, 'call')} will have "
                "none. If you know it, pass --points."
            )
        extra = {key: value for key, value in extra.items() if value is not None}
        reading = reading_of(usual | values, extra, acts, Origin(self._label), self._remarks, self._options.keep_broken)
        if steps.only_writes_commands:
            reading = reading.with_walk(lost="its commands are only in the agent's messages, and no step has a call")
        # Not its screens: which of them a row gets depends on how the calls are understood.
        return reading.with_walk(identity=Identity(stated=("split_key", "collected_at", "score"), calls=steps.calls))

    def _verdict(self, result: _Result) -> Json:
        """A reward stands beside an exception: an agent that ran out of time is still checked."""
        rewards, outcomes = result.rewards, (result, *reversed(result.step_results or ()))
        score = rewards.get("reward", next(iter(rewards.values())) if len(rewards) == 1 else None)
        values: Json = {"score": score}
        if score is not None and 0 <= score <= 1:
            values["judged_outcome"] = verdict_of(score)
        elif rewards:
            self._remarks.notes.append(f"{self._label} is unjudged: expected one reward from 0 to 1, found {rewards}.")
        if error := next((each.exception_info for each in outcomes if each.exception_info), None):
            values["stop_reason"], said = error.exception_type, error.exception_message.strip().partition("\n")[0]
            values["invalid_reason"] = None if rewards else f"{error.exception_type}: {said[:500]}".removesuffix(": ")
        return values

    def _checks(self, places: dict[str | None, Path]) -> Json:
        checks, faults = list[tuple[str, str]](), list[Problem]()
        for stage, path in places.items():
            file = self._file(path / "verifier", "ctrf.json")
            if file and (report := self._loaded(_Report, file, self._without_own_homes, faults)):
                checks += (
                    (f"{stage}: {each.name}" if stage else each.name, each.status) for each in report.results.tests
                )
        # The reward does not depend on the report, which a verifier that crashed may have left half-written.
        self._remarks.notes += (f"Its failed checks are unknown: {fault}" for fault in faults[:1])
        failed = [name for name, status in checks if status == "failed"]
        return {"condition_count": len(checks), "verifier_residuals": failed} if checks else {}

    def _places(self, result: _Result) -> dict[str | None, Path]:
        """The folder of each stage, in the order in which they ran."""
        present = sorted(self._folder.names("steps"))
        names = [each.step_name for each in result.step_results or () if each.step_name in present] or present
        return {None: self._folder.path, **{name: self._folder.path / "steps" / str(name) for name in names}}

    def _trajectory(self, place: Path, stage: str | None) -> InputFile | None:
        """Its usual place is agent/, but an agent may leave it among the artifacts, or give it another name."""
        if file := self._file(place / "agent", _TRAJECTORY):
            return file
        found = []
        for folder, inside, names in folders_under(place):
            inside[:] = [path for path in inside if stage or path != place / "steps"]
            found += _trajectories(folder, names, self._root)
        found = [path for path in found if path.name == _TRAJECTORY] or found
        if len(distinct := {text_of(path, self._label, []) for path in found}) > 1:
            names = [path.relative_to(place).as_posix() for path in found]
            message = f"{names[0]} and {names[1]} are both ATIF files. Copy the trial's own to agent/{_TRAJECTORY}."
            self._problems.append(Problem(self._label, None, message))
        return self._file(found[0].parent, found[0].name) if len(distinct) == 1 else None

    def _stage(self, name: str | None, first: InputFile) -> Stage:
        """An agent that shortened its context goes on in another file."""
        path = first.path.parent
        steps, read, file = list[AtifStep](), set[Path](), first
        while part := self._loaded(Trajectory, file, self._without_own_homes, self._problems):
            steps += (step for step in part.steps if not step.is_copied_context and _identity(step) not in self._taken)
            read.add(file.path)
            self._agent = part.agent
            if not (rest := part.continued_trajectory_ref):
                break
            if (following := self._file(path, rest)) is None or following.path in read:
                self._problems.append(Problem(file.name, None, f"its continuation {rest} is missing. {RESTORE}"))
                break
            file = following
        # An agent that resumes its conversation in the next stage records the earlier steps again.
        self._taken |= {_identity(step) for step in steps if step.timestamp}
        return Stage(name, WalkFolder(path, self._root, self._problems), first, steps)

    def _file(self, folder: Path, name: str) -> InputFile | None:
        file = self._folder.file(folder, name, Origin(self._label))
        return replace(file, name=f"{self._label}/{file.name}") if file else None

    def _loaded(
        self, model: type[_Model], file: InputFile, clean: Callable[[str], str], problems: list[Problem]
    ) -> _Model | None:
        """A trajectory is often longer than the limit for a record, so it is not read as one."""
        if (text := text_of(file.path, file.name, problems)) is None:
            return None
        try:
            values = _cleaned(json.loads(text, parse_constant=lambda _: None), clean)
            check_storable(values)
        except (ValueError, RecursionError) as error:
            problems.append(Problem(file.name, None, f"this is not valid JSON ({error}). {RESTORE}"))
            return None
        if not isinstance(values, dict):
            problems.append(Problem(file.name, None, f"expected a JSON object, found a {type(values).__name__}."))
            return None
        return validated(model, values, Origin(file.name), problems)

    def _without_any_home(self, text: str) -> str:
        """For result.json, whose addresses and tracebacks are those of the author's machine."""
        if text.startswith("file:"):
            self._homes |= set(_HOME.findall(unquote(text).removeprefix("file://")))
        self._homes |= set(_HOME.findall("\n".join(re.findall(r'File "(.*site-packages.harbor.*)"', text))))
        return _HOME.sub(lambda home: home[0] if _NOBODYS_HOME.fullmatch(home[0]) else "~", text)

    def _without_own_homes(self, text: str) -> str:
        """Other homes are the container's, and part of the task."""
        for home in filterfalse(_NOBODYS_HOME.fullmatch, sorted(self._homes, reverse=True)):
            text = re.sub(rf"{_PATH_STARTS}{re.escape(home)}(?![\w-]|\.\w)", "~", text)
        return text


def _identity(step: AtifStep) -> tuple[object, ...]:
    return step.timestamp, step.source, *(call.tool_call_id for call in step.calls)


def _cleaned(value: object, clean: Callable[[str], str]) -> object:
    """Output that was cut short may end in half a character, which becomes a question mark."""
    if isinstance(value, dict):
        return {_cleaned(key, clean): _cleaned(inner, clean) for key, inner in value.items()}
    if isinstance(value, list):
        return [_cleaned(inner, clean) for inner in value]
    return clean(value).encode(errors="replace").decode() if isinstance(value, str) else value
