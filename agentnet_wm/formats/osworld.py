"""The reader of OSWorld results: any folder with a traj.jsonl is a run, or several if the task was run again.

A run's id is its task's id and a hash of its first line, so moving it changes nothing. Steps follow the order of the
lines, not `step_num`. A second run in one file is a walk of its own, and only the last gets the score. A half that
lacks a run's rows has less to compare: it takes the run for new if it has no times and its first line has changed.
"""

import math
import reprlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from agentnet_wm.actions.parser import parse_action
from agentnet_wm.core.errors import Error, Problem
from agentnet_wm.core.labels import verdict_of
from agentnet_wm.formats.fields import GivenWalkFields, RowFields
from agentnet_wm.formats.files import Json, json_lines, text_of, validated
from agentnet_wm.formats.layout import RESTORE, WalkFolder, folders_under, leaves, outside
from agentnet_wm.formats.options import BatchOptions, given_folder
from agentnet_wm.formats.osworld_lines import Line, Run, is_text, runs_in
from agentnet_wm.formats.osworld_screens import NO_DATA, RunScreens, Sides
from agentnet_wm.formats.osworld_tasks import RunSubject, TaskFiles, subject_of
from agentnet_wm.formats.sequences import Act, files_digest, reading_of, short_digest, with_id, without_copies
from agentnet_wm.formats.walks import Identity, Origin, Reading, Remarks, Walk

_LOGS = ("traj.jsonl", "trajectory.jsonl")
_RESULTS = ("result.txt", "evaluation_score.txt")
_WORDS = {"true": 1.0, "false": 0.0, "": None, "none": None, "null": None, "nan": None}
_SAID = (
    "natural_language_action", "response", "plan_result", "executor_plan", "plan", "thought", "reasoning", "prediction",
)  # fmt: skip


def holds_runs(root: Path) -> bool:
    return any(names.intersection(_LOGS) for _, names in _folders(root))


def read_runs(root: Path, options: BatchOptions) -> Iterator[Reading]:
    task_files, subjects = TaskFiles(given_folder(options.task_files, "--task-files")), dict[Path, RunSubject]()

    def readings() -> Iterator[Reading]:
        for path, names in _folders(root):
            label = path.relative_to(root.parent).as_posix()
            if leaves(path, root):
                yield Reading(label, remarks=Remarks([Problem(label, None, outside("this link"))]))
            elif names.intersection(_LOGS):
                yield from _RunFolder(WalkFolder(path, root, []), names, label, task_files, subjects).read(options)
            elif _RESULTS[0] in names:
                yield _left_out(label, f"has no {_LOGS[0]}")

    if not root.is_dir():
        raise Error(f"{root} is not a folder, a zip or a tar file. Name the folder of {_LOGS[0]}, or one above it.")
    found = list(without_copies(readings()))
    shared = Counter(reading.walk.trajectory_id for reading in found if reading.walk)
    for reading in found:
        if (walk := reading.walk) and shared[walk.trajectory_id] > 1:
            reading.walk = with_id(walk, str(walk.identity.spare_id))
    if unknown := sum(reading.walk.fields.instruction is None for reading in found if reading.walk):
        note = f"The instruction of {unknown:,} of the runs is unknown. --task-files takes the benchmark's task files."
        found.append(Reading(root.name, remarks=Remarks(notes=[note])))
    return iter(found)


def _folders(root: Path) -> Iterator[tuple[Path, set[str]]]:
    """Each with its files' names in lower case. A link is not entered, and is given only if it leads out."""
    for parent, folders, names in folders_under(root):
        yield parent, {name.lower() for name in names}
        yield from ((path, set()) for path in folders if leaves(path, root))


def _left_out(label: str, why: str) -> Reading:
    return Reading(label, remarks=Remarks(notes=[f"{label} {why}, and was left out."]))


def _identity(walk: Walk, run: Run, subject: RunSubject, is_last: bool) -> Identity:
    """A later run in the same folder takes the score, and may write over the screens."""
    first, actions = run.lines[0].values if run.lines else {}, [row.fields.executed for row in walk.transitions]
    rest = walk.fields.collected_at or [actions, walk.extra, walk.fields.score, files_digest(walk)]
    digests = walk.trajectory_id.rpartition("-")[2], short_digest([first, rest])
    stated = ("collected_at", "instruction", "score", "actions", "screens") if is_last else ("collected_at", "actions")
    return Identity(
        inferred=subject.inferred,
        stated=tuple(name for name in stated if name not in subject.inferred),
        spare_id=f"{subject.task_id}-{digests[1]}",
        other_ids=tuple(f"{task}-{each}" for task in (subject.task_id, *subject.other_names) for each in digests),
    )


class _RunFolder:
    def __init__(
        self, folder: WalkFolder, names: set[str], label: str, task_files: TaskFiles, subjects: dict[Path, RunSubject]
    ) -> None:
        """`subjects` has those of the run folders read so far, and gets this one's."""
        self._folder, self._label, self._task_files, self._subjects = folder, label, task_files, subjects
        self._problems = folder.problems
        self._log = next(name for name in _LOGS if name in names)
        self._result = _RESULTS[self._log != _LOGS[0] and _RESULTS[0] not in names]

    def read(self, options: BatchOptions) -> Iterator[Reading]:
        score = self._score()
        may_get_one = score is None and not self._problems
        lines, cut_short = self._lines(finished=score is not None)
        runs, screens = runs_in(lines), RunScreens(self._folder, lines, options.screenshots)
        if self._log != _LOGS[0] and score is None and not (screens.has_images or any(line.error for line in lines)):
            yield _left_out(self._label, f"has a {self._log}, but no screenshot and no score")  # another kind of log
            return
        if lines and "initial_state" in lines[0].values and not any(line.acts or line.error for line in lines):
            yield _left_out(self._label, "records no action")  # a person's run
            return
        if lines and all(line.is_remark for line in lines):
            self._problems.append(lines[0].origin.problem("expected action and screenshot_file, or Error."))
        elif (shown := [line for line in lines if line.screenshot])[1:] and all(
            "action" not in line.values for line in lines
        ):
            self._problems.append(
                shown[0].origin.problem("no line has an action under the key action. Rename the key.")
            )
        if not (lines or self._problems) and score is not None and screens.show_steps:
            message = f"it is empty, yet the run has a score and screenshots. {RESTORE}"
            self._problems.append(Problem(f"{self._label}/{self._log}", None, message))
        if not runs and (score is not None or self._problems):
            runs = [Run([])]
        if not runs:
            yield Reading(self._label, given=GivenWalkFields(finished=False))
            self._subject(Run(lines), screens)
        shared = list(self._problems)
        for run in runs:
            self._problems[:] = shared
            last = run is runs[-1]
            error = run.error or ("its last line is cut short" if cut_short and last else None)
            reading = self._reading(run, screens, score if last else None, error, options.keep_broken, last)
            yield replace(reading, awaits_verdict=may_get_one and last and not run.error)

    def _subject(self, run: Run, screens: RunScreens) -> RunSubject:
        around = next((self._subjects[path] for path in self._folder.path.parents[:2] if path in self._subjects), None)
        said = [line.values for line in run.lines]
        subject = subject_of(self._folder, self._label, said, self._task_files, around, screens.is_arena)
        self._subjects[self._folder.path] = subject
        return subject

    def _reading(
        self, run: Run, screens: RunScreens, score: float | None, error: str | None, keep: bool, is_last: bool
    ) -> Reading:
        origin = run.lines[0].origin if run.lines else Origin(f"{self._label}/{self._log}")
        subject, acts = self._subject(run, screens), [self._act(*each) for each in enumerate(screens.sides(run))]
        final = acts and validated(RowFields, {"step": 0, "action.executed": acts[-1].code}, origin, [])
        ending = parse_action(final.executed).kind if final else None
        values: Json = {
            "trajectory_id": f"{subject.task_id}-{short_digest(run.lines[0].values if run.lines else None)}",
            "split_key": subject.task_id,
            "instruction": subject.instruction,
            "application": subject.application,
            "policy_model": subject.model,
            "source": "osworld",
            "collected_at": next((line.time.isoformat() for line in run.lines if line.time), None),
            "score": score,
            "judged_outcome": None if score is None else verdict_of(score),
            "invalid_reason": error,
            "stop_reason": ending if ending in ("done", "fail") else None,
        }
        lost = "no line names its screenshot under a key that is known, such as screenshot_file. Rename the key."
        doubt = subject.doubt or (lost if screens.are_lost else None)
        if doubt:
            self._problems.append(origin.problem(doubt))
        if screens.lacks_a_side:  # which is no damage, so it is never recorded as broken
            ask = "Look at one, and pass --screenshots before or --screenshots after."
            message = f"nothing says whether a line's screenshot is from before or after its action. {ask}"
            self._problems.append(origin.problem(message))
            keep = False
        others = [line.values for line in run.lines if line.is_remark]
        remarks = Remarks(list(self._problems), [f"{self._label}: {note}" for note in (*subject.notes, *screens.notes)])
        reading = reading_of(values, {"other_lines": others} if others else {}, acts, origin, remarks, keep)
        return reading.with_walk(identity=reading.walk and _identity(reading.walk, run, subject, is_last))

    def _act(self, step: int, sides: Sides) -> Act:
        line, before, after = sides
        stored = ("action", "screenshot_file", "instruction", line.screenshot_key, line.tree_key)
        extra = {key: value for key, value in line.values.items() if key not in stored}
        key = next((key for key in _SAID if is_text(extra.get(key))), None)
        said = self._words(str(extra.pop(key)), line.origin) if key else None
        return Act(step, line.code, said, before, after, extra, line.origin)

    def _words(self, said: str, origin: Origin) -> str | None:
        """WindowsAgentArena keeps the plan in a file, and the line names that."""
        if not (said.startswith("plan_result") and (file := self._folder.named(said, origin))):
            return said
        text = text_of(file.path, f"{self._label}/{file.name}", self._problems)
        return text if is_text(text) and text != NO_DATA else None

    def _lines(self, finished: bool) -> tuple[list[Line], bool]:
        """Also whether the runner stopped in the middle of writing one."""
        text, faults = self._folder.text(self._log, self._label) or "", list[Problem]()
        lines = [Line(origin, values) for origin, values in json_lines(text, f"{self._label}/{self._log}", faults)]
        cut_short = (
            not finished and [fault.line for fault in faults] == [text.count("\n") + 1] and text.lstrip()[0] == "{"
        )
        self._problems += [] if cut_short else faults
        return lines, cut_short

    def _score(self) -> float | None:
        text = (self._folder.text(self._result, self._label) or "").strip()
        try:
            score = _WORDS[text.lower()] if text.lower() in _WORDS else float(text)
        except ValueError:
            score = math.nan
        if score is None or 0 <= score <= 1 + 1e-6:  # a mean of floats can overshoot
            return score
        message = f"expected one score from 0 to 1, or true or false; found {reprlib.repr(text)}."
        self._problems.append(Problem(f"{self._label}/{self._result}", 1, message))
        return None
