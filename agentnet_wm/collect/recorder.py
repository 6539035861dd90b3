"""Recording a walk while it runs, in the batch layout."""

import hashlib
import json
import os
import shutil
import sys
import uuid
from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import Path
from types import TracebackType
from typing import Any, Self, TypeVar

import numpy as np
from filelock import FileLock
from PIL import Image
from pydantic import BaseModel

from agentnet_wm.collect.fingerprints import fingerprint_of
from agentnet_wm.core.errors import Error, Problem, whole_number
from agentnet_wm.core.labels import verdict_of
from agentnet_wm.formats.fields import MAX_ROLLBACKS, GivenWalkFields, RowFields
from agentnet_wm.formats.files import MAX_FILE_BYTES, MAX_LINES, Json, json_object, validated
from agentnet_wm.formats.walk_folders import RUNNING, WALK_KEYS, is_being_recorded
from agentnet_wm.formats.walks import SCREENS, Origin
from agentnet_wm.formats.writing import DRAFT, Capture, add_row, as_json, folder_name, row_folder, write_description
from agentnet_wm.screens.decoding import BadScreen, check_screen, rgb_pixels
from agentnet_wm.screens.image_files import ScreenEncoder
from agentnet_wm.trees.nodes import MAX_TREE_BYTES, TreePastLimit, parse_tree

_Model = TypeVar("_Model", bound=BaseModel)
_OURS = {"finished", "trajectory_id", "recording_id", "split_key", "split", "rollbacks"}
_OURS_IN_A_ROW = {"step", "transition_role", "branch_index", "dir", "action", "parent_step", *WALK_KEYS}
_MOST_ROLLBACKS = {"rollbacks": [{"from_step": MAX_LINES, "to_step": MAX_LINES}] * MAX_ROLLBACKS}  # to leave them room


class Recorder:
    """Writes one walk into the folder `batch`. It counts as unfinished until it is closed.

    Use it in a `with` block: an exception then closes the walk as invalid, with the steps that were finished.
    An observation is OSWorld's dict, with `screenshot` and perhaps `accessibility_tree` and `accessibility_text`, or
    just the screenshot: the bytes of an image file, a Pillow image, or a uint8 array [height, width, 3].

    Args:
        batch: The folder that `append` will take. The walk gets a folder in it.
        recording_id: The task's id, which decides the split.
        trajectory_id: The default is the recording's id and a random suffix.
        walker: The code that `walker_version` fingerprints: a file, folder, module or object, or a list of them. The
            default is the file that makes this call.
        environment: Any JSON value that describes where the walk runs. Only its hash is kept.
        screens: False for a terminal. An observation is then `{"accessibility_text": text}`, and an action a command.
        fields: Those of walk.json, such as `instruction` and `application`.

    Attributes:
        trajectory_id, folder: The walk's id, and where it is written.

    Example:
        with wm.Recorder("batch-003", "rename-notes", instruction="Rename notes.txt.") as walk:
            walk.observe(first_screenshot)
            walk.branch("pyautogui.rightClick(40, 90)", other_screenshot, candidate_origin="uniform-element")
            walk.step("pyautogui.click(40, 90)", next_screenshot)
            walk.judge("success")
    """

    def __init__(
        self,
        batch: str | os.PathLike[str],
        recording_id: str,
        *,
        trajectory_id: str | None = None,
        walker: object = None,
        environment: object = None,
        screens: bool = True,
        **fields: object,
    ) -> None:
        ids = {"recording_id": recording_id, "trajectory_id": trajectory_id or f"{recording_id}-{uuid.uuid4().hex[:8]}"}
        checked = _checked(GivenWalkFields, _plain(ids))
        if not checked.recording_id:
            raise Error("recording_id is missing. It decides the walk's split.")
        self.trajectory_id = str(checked.trajectory_id)
        self.folder = Path(batch).expanduser().absolute() / folder_name(self.trajectory_id)
        if walker is None and Path(caller := sys._getframe(1).f_code.co_filename).is_file():
            walker = caller
        self._rollbacks: list[Json] = []
        self._fields: Json = checked.model_dump(include=set(ids)) | {
            "finished": False,
            "collected_at": datetime.now(UTC).isoformat(timespec="seconds"),
            "walker_version": None if walker is None or fields.get("walker_version") else fingerprint_of(walker),
            "environment_hash": None if environment is None else environment_hash(environment),
            "rollbacks": self._rollbacks,
            **({} if screens else {SCREENS: False}),
        }
        self._needs_screens = screens
        self._take(fields)
        self._encoder, self._now = ScreenEncoder(), Capture(None)
        self._step = self._branches = self._rows = self._bytes = 0
        self._step_start: Capture | None = None
        self._sharing: list[str] = []  # the branches that have no `before` but their step's
        try:
            self.folder.mkdir(parents=True)
        except FileExistsError:
            raise Error(f"{self.folder} exists already. Give each attempt a trajectory_id of its own.") from None
        self._running = FileLock(self.folder / RUNNING, thread_local=False)
        try:
            self._running.acquire()
            write_description(self.folder, self._fields)
        except BaseException:  # or on a full disk, a folder with no walk would keep its id taken
            discard(self)
            raise

    def observe(self, observation: object) -> None:
        """Give the `observation` of the screen now: at the start, or whenever it was captured afresh."""
        self._now = self._capture(observation)

    def step(self, action: object, observation: object, **fields: object) -> int:
        """Record the main `action`, and the `observation` that it led to. Returns the number of the step.

        `action` is pyautogui code in screen pixels, or a command. `fields` are those of a row, such as `action_nl`.
        """
        self._now = self._add(action, observation, None, fields)
        self._step, self._branches, self._step_start, self._sharing = self._step + 1, 0, None, []
        return self._step - 1

    def branch(
        self, action: object, observation: object, *, candidate_origin: str | None = None, **fields: object
    ) -> None:
        """Record an alternative that was tried from the present screen and undone. Do so before its `step`.

        `action`, `observation` and `fields` are as for `step`. `candidate_origin` names what proposed it.
        """
        self._add(action, observation, self._branches, {"candidate_origin": candidate_origin, **fields})
        self._branches += 1

    def rollback(self, to_step: int, observation: object) -> None:
        """Record a return to the state that step `to_step` started from, and the `observation` there."""
        last = self._step if self._branches else self._step - 1
        if whole_number("to_step", to_step, least=0) > last:
            raise Error(f"to_step is {to_step}, and no such step has been recorded.")
        if len(self._rollbacks) >= MAX_ROLLBACKS:
            raise Error(f"A walk can have at most {MAX_ROLLBACKS:,} rollbacks. Close this one.")
        self.observe(observation)
        self._step, self._branches, self._step_start, self._sharing = last + 1, 0, None, []
        self._rollbacks.append({"from_step": last, "to_step": int(to_step)})
        write_description(self.folder, self._fields)

    def judge(self, verdict: str | float, **fields: object) -> None:
        """Record the `verdict`: "success", "partial", "failure" or a score from 0 to 1. `fields` go to `update`."""
        if isinstance(verdict, str):
            self.update(judged_outcome=verdict, **fields)
        elif isinstance(verdict, int | float | np.number | np.bool_) and 0 <= float(verdict) <= 1:
            self.update(judged_outcome=verdict_of(float(verdict)), score=float(verdict), **fields)
        else:
            raise Error(f"Expected success, partial, failure or a score from 0 to 1; found {verdict!r}.")

    def update(self, **fields: object) -> None:
        """Set `fields` of walk.json, such as `stop_reason` or `invalid_reason`."""
        self._check_open()
        self._take(fields)
        write_description(self.folder, self._fields)

    def close(self) -> None:
        """Mark the walk finished, so that an append takes it."""
        if self._running.is_locked:
            write_description(self.folder, self._fields | {"finished": True})
            self._running.release()
            (self.folder / RUNNING).unlink(missing_ok=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        if kind and not self._fields.get("invalid_reason"):
            self._fields["invalid_reason"] = f"{kind.__name__}: {str(error)[:500]}".removesuffix(": ")
        self.close()

    def _take(self, fields: Json) -> None:
        _refuse(fields, _OURS)
        _checked(GivenWalkFields, plain := _plain(fields))
        _size_of(self._fields | plain | _MOST_ROLLBACKS, indent=1)
        self._fields |= plain

    def _add(self, action: object, observation: object, branch: int | None, fields: Json) -> Capture:
        after, name = self._capture(observation), row_folder(self._step, branch)
        if self._now == Capture(None):
            raise Error("The screen before this action is unknown. Call observe() with the first observation.")
        _refuse(fields, _OURS_IN_A_ROW)
        role = "main" if branch is None else "branch"
        row = _plain({"step": self._step, "transition_role": role, "dir": name, "action.executed": action, **fields})
        _checked(RowFields, row)
        size = _size_of(row)
        if self._rows >= MAX_LINES or self._bytes + size > MAX_FILE_BYTES:
            raise Error(f"A walk can have at most {MAX_LINES:,} rows, of {MAX_FILE_BYTES:,} bytes. Close this one.")
        self._write_before(name, is_main=branch is None)
        after.write(self.folder / name, "after")
        add_row(self.folder, row)  # last, so that a row's files are whole
        self._rows, self._bytes = self._rows + 1, self._bytes + size
        return after

    def _write_before(self, name: str, is_main: bool) -> None:
        start = self._step_start
        if start and start != self._now and not is_main:
            self._now.write(self.folder / name, "before")
            return
        if start != self._now:
            for sharing in self._sharing:
                (start or self._now).write(self.folder / sharing, "before")
            self._now.write(self.folder / row_folder(self._step, None), "before")
        self._step_start = self._now
        self._sharing.append(name)

    def _capture(self, observation: object) -> Capture:
        self._check_open()
        if getattr(observation, "is_predicted", False):
            raise Error("This observation is a world model's prediction. Only what really happened can be recorded.")
        given: Mapping[str, Any] = observation if isinstance(observation, Mapping) else {"screenshot": observation}
        screen, trees = given.get("screenshot"), [given.get(f"accessibility_{form}") for form in ("tree", "text")]
        if not all(tree is None or isinstance(tree, str) for tree in trees):
            raise Error("An accessibility tree must be text.")
        _check_trees(*trees)
        if not self._needs_screens and (screen is None or isinstance(screen, str)):
            if trees[1] is None:
                raise Error('With screens=False, give an observation as {"accessibility_text": text}.')
            return Capture(None, *trees)
        if (
            isinstance(screen, np.ndarray)
            and screen.dtype == np.uint8
            and screen.shape[2:] in ((), (3,), (4,))
            and screen.size
        ):
            screen = Image.fromarray(screen)
        if isinstance(screen, Image.Image):
            screen = self._encoder.png(rgb_pixels(screen))
        if not isinstance(screen, bytes | bytearray | memoryview):
            found = f"{screen.dtype} {list(screen.shape)}" if isinstance(screen, np.ndarray) else type(screen).__name__
            raise Error(f"Expected a screenshot as bytes, a Pillow image or uint8 [height, width, 3]; found {found}.")
        try:
            if len(screen) > MAX_FILE_BYTES:
                raise BadScreen(f"is larger than {MAX_FILE_BYTES:,} bytes, the limit for such a file.")
            check_screen(bytes(screen))
        except BadScreen as fault:
            raise Error(f"The screenshot {fault}") from None
        return Capture(bytes(screen), *trees)

    def _check_open(self) -> None:
        if not self._running.is_locked:
            raise Error(f"The walk {self.trajectory_id} is closed.")


def discard(recorder: Recorder) -> None:
    """Remove a walk that is not finished."""
    shutil.rmtree(recorder.folder, ignore_errors=True)
    recorder._running.release()


def was_never_begun(folder: Path) -> bool:
    """Whether its recorder was killed before it wrote walk.json. The folder would keep the walk's id taken."""
    return all(path.name in (RUNNING, DRAFT) for path in folder.iterdir()) and not is_being_recorded(folder)


def _size_of(record: Json, indent: int | None = None) -> int:
    """Raises for one that an append would not read."""
    data, problems = as_json(record, indent), list[Problem]()
    if json_object(data.decode(), Origin(""), problems) is None:
        raise Error(f"This cannot be recorded: {problems[0].message}")
    return len(data)


def _check_trees(xml: str | None, text: str | None) -> None:
    stored = [(tree or "").encode(errors="replace") for tree in (xml, text)]
    try:
        if max(map(len, stored)) > MAX_TREE_BYTES:
            raise TreePastLimit(f"is larger than {MAX_TREE_BYTES:,} bytes, the limit for a tree.")
        parse_tree(stored[0].decode())
    except TreePastLimit as fault:
        raise Error(f"The accessibility tree {fault}") from None


def _refuse(fields: Json, ours: set[str]) -> None:
    if taken := fields.keys() & ours:
        raise Error(f"{min(taken)} cannot be set here.")


def _plain(values: Mapping[str, object]) -> Json:
    def simpler(value: Any) -> object:
        if isinstance(value, np.generic | np.ndarray):
            return value.tolist()
        if isinstance(value, os.PathLike | uuid.UUID | datetime):
            return str(value)
        raise Error(f"A {type(value).__name__} cannot be recorded. Give text, numbers, lists or dicts.")

    try:
        return dict(json.loads(json.dumps(values, default=simpler)))
    except (RecursionError, ValueError, TypeError) as error:
        raise Error(f"These values cannot be recorded as JSON ({error}).") from None


def _checked(model: type[_Model], values: Json) -> _Model:
    """A fault shows now, in the walker, and not hours later in the append."""
    known, problems = {field.alias or name for name, field in model.model_fields.items()}, list[Problem]()
    if (valid := validated(model, {key: values[key] for key in known & values.keys()}, Origin(""), problems)) is None:
        raise Error(problems[0].message)
    return valid


def environment_hash(description: object) -> str:
    plain = _plain({"environment": description})["environment"]
    return hashlib.sha256(json.dumps(plain, sort_keys=True, separators=(",", ":")).encode()).hexdigest()
