"""The reader of AgentNet records: one recording a line, each step with the screen before its action."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel, ConfigDict, Field

from agentnet_wm.actions.parser import parse_action
from agentnet_wm.actions.points import with_points
from agentnet_wm.actions.scales import PointScale
from agentnet_wm.core.errors import Error, Problem
from agentnet_wm.core.geometry import Point
from agentnet_wm.formats.archives import ArchivePath, is_archive, refuse_split, streamed
from agentnet_wm.formats.broken import addresses_in
from agentnet_wm.formats.fields import Flag, Id
from agentnet_wm.formats.files import BadFile, Json, read_bytes, respelled, streamed_json_lines, validated
from agentnet_wm.formats.layout import RESTORE, WalkFolder, is_junk
from agentnet_wm.formats.options import BatchOptions, given_folder
from agentnet_wm.formats.points import ORIGINAL
from agentnet_wm.formats.sequences import Act, reading_of, short_digest, without_copies
from agentnet_wm.formats.walks import Identity, InputFile, Observation, Origin, Reading, Remarks
from agentnet_wm.screens.decoding import BadScreen, screen_size

_MAX_FRACTION = 4  # a second monitor lies beyond 1


class _Open(BaseModel):
    model_config = ConfigDict(frozen=True, extra="allow", coerce_numbers_to_str=True)


class _Value(_Open):
    code: str
    action: str | None = None


class _Step(_Open):
    index: int | None = Field(None, ge=0, lt=2**31)
    image: str | None = None
    value: _Value


class _Record(_Open):
    task_id: Id = None
    instruction: str | None = None
    task_completed: Flag = None
    reason: str | None = None
    traj: list[_Step]


def record_files(root: Path) -> list[Path]:
    while isinstance(root, ArchivePath) and len(inside := _entries(root)) == 1 and inside[0].is_dir():
        root = inside[0]
    files = _entries(root) if root.is_dir() else [root]
    return [path for path in files if path.is_file() and path.suffix.lower() == ".jsonl"]


def _entries(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if not is_junk(path.name))


def holds_records(root: Path) -> bool:
    return any(map(_has_records, record_files(root)))


def _has_records(path: Path) -> bool:
    with streamed(path) as file:
        return b'"traj"' in file.read(1 << 16)


def _is_record(values: Json) -> bool:
    return bool(respelled(values, ("task_id", "traj")).keys() & {"task_id", "traj"})


def public_id(task_id: str) -> str:
    for address, digest in addresses_in(task_id).items():
        task_id = task_id.replace(address, digest)
    return task_id


def application_of(record: Json) -> str | None:
    given = next(filter(None, map(record.get, ("application", "domain", "applications"))), None)
    return str(given[0] if isinstance(given, list) else given) if given else None


def what_was_done(record: Json) -> Json:
    """The instruction, the route that the person took, and all that the record says of where."""
    traj = given if isinstance(given := record.get("traj"), list) else []
    values = (step.get("value") for step in traj if isinstance(step, dict))
    steps = [value for value in values if isinstance(value, dict) and "terminate(" not in str(value.get("code"))]
    said = [" ".join(str(step.get("action") or step.get("code") or "").split()) for step in steps]
    route = [f"{number}. {text}" for number, text in enumerate(filter(None, said), 1)]
    route += ["The points are fractions of that person's screen."] * any(not step.get("action") for step in steps)
    places = (record.get(key) or [] for key in ("application", "applications", "domain"))
    labels = [str(label) for each in places for label in (each if isinstance(each, list) else [each])]
    done = {"instruction": record.get("instruction"), "hint_text": "\n".join(route) or None, "labels": labels or None}
    return _without(addresses_in(str(record.get("task_id"))), done)


def read_records(root: Path, options: BatchOptions) -> Iterator[Reading]:
    images = given_folder(options.images, "--images")
    files = record_files(root) if root.is_dir() else [root]
    # The release has a file of metadata beside the records.
    if not (with_records := [path for path in files if _has_records(path)]) and root.is_dir():
        raise Error(f"{root} holds no AgentNet records. Expected a JSONL file with task_id and traj on each line.")
    if not with_records and (first := next(streamed_json_lines(root), None)) and first[1] and not _is_record(first[1]):
        raise Error(f"{root} holds no AgentNet records. Expected task_id and traj on each line.")
    files = with_records or files
    return without_copies(reading for path in files for reading in _File(path, images, options.keep_broken).read())


class _File:
    def __init__(self, path: Path, images: Path | None, keep_broken: bool) -> None:
        self._path, self._keep_broken = path, keep_broken
        beside = [folder for folder in _entries(path.parent) if folder.name.endswith("images") and folder.is_dir()]
        self._near = near = [images] if images else [*beside, path.parent]
        self._problems: list[Problem] = []
        places = [place.resolve() for folder in near for place in (folder / "images", folder) if place.is_dir()]
        self._folders = [WalkFolder(place, place, self._problems) for place in places]

    def read(self) -> Iterator[Reading]:
        any_image, wanted = False, None
        for origin, values, problems in streamed_json_lines(self._path):
            self._problems[:] = problems
            values = respelled(values or {}, _Record.model_fields)
            record = None if problems else validated(_Record, values, origin, self._problems)
            reading = self._reading(record, values, origin)
            any_image |= bool(reading.remarks.files)
            wanted = wanted or (record and len(record.traj) > 1 and not reading.remarks.files and self._absent(record))
            yield reading
        if wanted and not any_image:  # even with --keep-broken: every record would be invalid for good
            archives = [path for folder in self._near for path in _entries(folder) if is_archive(path)]
            for archive in archives:
                refuse_split(archive)
            advice = f"If they are in {archives[0]}, name that" if archives else "Name their folder"
            raise Error(f"The images of {self._path.name}, such as {wanted}, are not there. {advice} with --images.")

    def _absent(self, record: _Record) -> str | None:
        names = [step.image for step in record.traj if step.image]
        found = any(folder.screen(name, Origin("")) for name in names for folder in self._folders)
        return None if found or not names else names[0]

    def _reading(self, record: _Record | None, values: Json, origin: Origin) -> Reading:
        task_id = str(record.task_id or "" if record else values.get("task_id") or "").strip()
        if record and not task_id:
            self._problems.append(origin.problem("task_id is missing. It decides the walk's split."))
        if not task_id and not self._keep_broken:
            return Reading(str(origin), remarks=Remarks(list(self._problems)))
        hidden = addresses_in(task_id)
        key = public_id(task_id) or f"unreadable-{short_digest([values, self._path.name, origin.line])}"
        # An id may come twice, with other steps or labels.
        fields: Json = {"trajectory_id": f"{key}-{short_digest(_content(record) or values)}", "split_key": key}
        extra, acts = dict((record and record.model_extra) or {}), []
        if record and task_id:
            acts = list(self._acts(record.traj, origin, hidden))
            fields |= {
                "instruction": record.instruction,
                "application": application_of(extra),
                "judged_outcome": {True: "success", False: "failure", None: None}[record.task_completed],
                "judge_rationale": record.reason,
                "human_steps": len(record.traj),
            }
        fields, extra = _without(hidden, fields | {"source": "agentnet"}), _without(hidden, extra)
        unscaled = [act.step for act in acts if act.before and _is_left_in_fractions(act)]
        notes = [f"{origin}: step {step} is not understood, so its points are still fractions." for step in unscaled]
        reading = reading_of(fields, extra, acts, origin, Remarks(list(self._problems), notes), self._keep_broken)
        return reading.with_walk(identity=Identity(stated=("screens",)))  # its id covers the rest

    def _acts(self, traj: list[_Step], origin: Origin, hidden: dict[str, str]) -> Iterator[Act]:
        steps = {place if step.index is None else step.index: step for place, step in enumerate(traj)}
        if len(steps) < len(traj):
            self._problems.append(origin.problem("two steps have the same index."))
            return
        screens = {index: self._screen(step.image, origin) for index, step in steps.items() if step.image}
        for index, step in sorted(steps.items()):
            before = screens.get(index)
            code = self._in_pixels(step.value.code, before, origin) if before else None
            extra = {**(step.model_extra or {}), **(step.value.model_extra or {}), ORIGINAL: step.value.code}
            # Across a gap in the indices, the next image is not what this action led to.
            files = (before, screens.get(index + 1)) if code is not None else (None, None)
            start, end = (Observation(file, None, None) if file else None for file in files)
            yield Act(index, code or step.value.code, step.value.action, start, end, _without(hidden, extra), origin)

    def _screen(self, name: str, origin: Origin) -> InputFile | None:
        known = len(self._problems)
        file = next(filter(None, (folder.screen(name, origin) for folder in self._folders)), None)
        if file is None and len(self._problems) == known:
            self._problems.append(origin.problem(f"the image {name} is missing. {RESTORE}"))
        return file

    def _in_pixels(self, code: str, screen: InputFile, origin: Origin) -> str | None:
        try:
            width, height = screen_size(read_bytes(screen.path))
        except (BadFile, BadScreen) as fault:
            self._problems.append(origin.problem(f"{screen.name} {fault}"))
            return None

        def in_pixels(point: Point) -> Point:
            if max(map(abs, point)) > _MAX_FRACTION:
                if point.x == point.y and "Rel(" in code:  # an offset that is in pixels already
                    return point
                raise OverflowError
            return PointScale((1, 1)).on((width, height), point)

        with suppress(OverflowError):
            return with_points(code, in_pixels)
        self._problems.append(
            origin.problem(f"expected fractions of the screen; the action on {screen.name} has pixels.")
        )
        return None


def _is_left_in_fractions(act: Act) -> bool:
    return bool(re.search(r"\b0\.\d", str(act.code))) and parse_action(str(act.code)).kind == "unparsed"


def _content(record: _Record | None) -> Json | None:
    """What tells two records apart, without the folders that their images are in."""
    if record is None:
        return None
    values = record.model_dump(exclude_none=True)
    for step in values["traj"]:
        step["image"] = re.split(r"[\\/]", step.get("image", ""))[-1]
    return values


def _without(addresses: dict[str, str], values: Json) -> Json:
    """An annotator's address that the id gave away is published nowhere else either."""
    text = json.dumps(values, ensure_ascii=False) if addresses else ""
    for address, digest in addresses.items():
        text = re.sub(re.escape(address), digest, text, flags=re.IGNORECASE)
    return dict(json.loads(text)) if addresses else values
