"""Drawing tasks from a pool, and a night's draw against its walks: which left no walk, and which go back."""

import hashlib
import itertools
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path

from agentnet_wm.core.counts import WalkSummary, grouped
from agentnet_wm.core.errors import BatchError, Error, Problem
from agentnet_wm.core.splits import normal_key
from agentnet_wm.dataset.ledger import LedgerRow
from agentnet_wm.dataset.opening import open_source
from agentnet_wm.dataset.source import DifferentWalks
from agentnet_wm.formats.agentnet import application_of, public_id, record_files, what_was_done
from agentnet_wm.formats.fields import WalkFields
from agentnet_wm.formats.files import Json, respelled, streamed_json_lines
from agentnet_wm.formats.walks import Walk
from agentnet_wm.stores.locations import Location
from agentnet_wm.tasks.task import Task, TaskHistory, TaskKey, histories, may_be_one_task

_METADATA = "meta_data_merged.jsonl"

NO_FOLDER = "drawn, but left no walk"


def draw_pool(
    records: Path,
    walked: Sequence[Location],
    system: str,
    pool: str | None,
    count: int | None,
    seed: int,
    whole: bool = False,
) -> list[Json]:
    """Each recording once, in an order that the seed fixes whatever has been walked since. `whole` adds its route."""
    walks, recordings = _walks_in(walked), _recordings(records)
    left_out = {"system": None} | ({} if whole else {"hint_text": None, "labels": None})
    if system != "any" and (unknown := sum(not record.get("system") for record in recordings.values())):
        raise Error(
            f"{unknown:,} of the recordings do not say which system they are from. "
            f"Put the release's {_METADATA} beside them, or pass --system any."
        )
    in_pool = WalkFields(pool=pool)
    wanted = (key for key, record in recordings.items() if system == "any" or system in str(record["system"]))
    listed = (Task(in_pool.model_copy(update={"split_key": key})) for key in wanted)
    left = [each.task.recording_id for each in histories(walks, listed) if each.listed and each.needs_walking]
    left.sort(key=lambda key: hashlib.sha256(f"{seed} {key}".encode()).digest())
    drawn = (recordings[key] | {"pool": pool} | left_out for key in left[:count])
    return [{name: value for name, value in record.items() if value is not None} for record in drawn]


def _walks_in(sources: Sequence[Location]) -> list[LedgerRow]:
    """Halves are read as one, so that a notice in either counts. Unrelated datasets may not allow that."""
    try:
        return open_source(sources).walks if sources else []
    except DifferentWalks:
        return [walk for source in sources for walk in open_source(source).walks]


def _recordings(records: Path) -> dict[str, Json]:
    if not (files := record_files(records)):
        raise Error(f"{records} holds no AgentNet records. Expected a .jsonl file, or a folder of them.")
    recordings: dict[str, Json] = {}
    metadata = records.parent / _METADATA
    for path in [*files, metadata] if records.is_file() and metadata.is_file() else files:
        for record in _read(path):
            if (key := normal_key(str(record["recording_id"]))) in recordings or path in files:
                recordings[key] = record | {
                    name: value for name, value in recordings.get(key, {}).items() if value is not None
                }
    return recordings


def _read(path: Path) -> Iterator[Json]:
    by_name = "ubuntu" if "ubuntu" in path.name.lower() else None
    faults: list[Problem] = []
    for origin, values, problems in streamed_json_lines(path):
        values = respelled(values or {}, ("task_id", "instruction", "system"))
        if not (task_id := str(values.get("task_id") or "").strip()):
            faults += problems or [origin.problem("task_id is missing.")]
            continue
        steps = values.get("traj")
        yield {
            "recording_id": public_id(task_id),
            **what_was_done(values),
            "application": application_of(values),
            "human_steps": len(steps) if isinstance(steps, list) else None,
            "system": str(values.get("system") or values.get("os") or "").lower() or by_name,
        }
    if faults:
        raise BatchError(faults, path.name)


def missing_walks(draws: Iterable[Task], known: Iterable[WalkFields], used: Collection[str] = ()) -> Iterator[Walk]:
    """An invalid walk for each draw that no known walk accounts for. Once they are known, the same list gives none.

    None gets an id that is `used`.
    """
    by_recording, times = _by_recording(known), defaultdict[TaskKey, int](int)
    for draw in draws:
        recording, pool = task = draw.key
        times[task] += 1
        walks = by_recording[recording]
        for place, fields in enumerate(walks):
            if pool and not fields.pool and not _accounted(draw.fields, times[task], walks):
                walks[place] = fields.model_copy(update={"pool": pool})  # so that it stands in for one pool only
        if not _accounted(draw.fields, times[task], walks):
            taken = {fields.trajectory_id for fields in walks}
            stem = "-".join(filter(None, (draw.recording_id, pool, "missing")))
            names = (f"{stem}-{number}" for number in itertools.count(1))
            name = next(name for name in names if name not in taken and name not in used)
            fields = draw.fields.model_copy(update={"trajectory_id": name, "invalid_reason": NO_FOLDER})
            walks.append(fields)
            yield Walk(name, draw.recording_id, fields, draw.extra, (), draw.origin)


def may_be_missing(walk: WalkSummary) -> bool:
    """Whether it may be one of `missing_walks`, as far as the log tells."""
    return not walk.rows and "-missing-" in walk.trajectory_id


def late_walks(published: Iterable[WalkFields], new: Iterable[WalkFields], draws: Iterable[Task]) -> dict[str, str]:
    """By the id of one of `missing_walks`, the new walk that it stood for. A further attempt is no such walk."""
    earlier, arrived, drawn = _by_recording(published), _by_recording(new), grouped(draws, lambda draw: draw.key[0])
    late: dict[str, str] = {}
    for recording in sorted(earlier.keys() & arrived.keys()):
        walks, own = [*earlier[recording], *arrived[recording]], drawn.get(recording, ())
        for gap in (walk for walk in earlier[recording] if walk.invalid_reason == NO_FOLDER):
            rest = [walk for walk in walks if walk is not gap]
            if len(list(missing_walks(own, rest))) > len(list(missing_walks(own, walks))):
                continue  # the list has a later draw of the task, and the new walk is that one's
            before = [walk for walk in earlier[recording] if walk is not gap and walk.pool in (None, gap.pool)]
            for walk in arrived[recording]:
                is_its_task = walk.pool == gap.pool or None in (walk.pool, gap.pool)
                is_its_attempt = walk.attempt is None or _attempts([*before, walk]) == _attempts([*before, gap])
                is_free = walk.invalid_reason != NO_FOLDER and walk.trajectory_id not in late.values()
                if is_its_task and is_its_attempt and is_free and gap.trajectory_id not in late:
                    late[str(gap.trajectory_id)], walks = str(walk.trajectory_id), rest
    return late


def _by_recording(walks: Iterable[WalkFields]) -> dict[str, list[WalkFields]]:
    """Also by their own ids, since a list of draws often has the names of folders."""
    found = defaultdict(list)
    for walk in walks:
        for name in {normal_key(walk.split_key or ""), normal_key(walk.trajectory_id or "")}:
            found[name].append(walk)
    return found


def to_requeue(walks: Sequence[LedgerRow], running: Sequence[WalkFields]) -> list[TaskHistory]:
    """The tasks that need walking, and are not being walked now. In order of pool."""
    needed = (history for history in histories(walks) if history.needs_walking)
    idle = (each for each in needed if not any(may_be_one_task(each.task.fields, walk) for walk in running))
    return sorted(idle, key=lambda history: (history.task.fields.pool or "", history.task.recording_id))


def requeue_line(history: TaskHistory) -> Json:
    """In this form the task can be drawn again."""
    fields = history.task.fields
    drawn = {"recording_id": history.task.recording_id, "pool": fields.pool, "attempt": history.next_attempt}
    about = {name: getattr(fields, name) for name in ("application", "instruction", "condition_count")}
    return drawn | about | {"last_failure": history.last_failure}


def _accounted(draw: WalkFields, times_drawn: int, of_recording: list[WalkFields]) -> bool:
    walks = [fields for fields in of_recording if draw.pool in (None, fields.pool)]
    return len(walks) >= times_drawn if draw.attempt is None else draw.attempt in _attempts(walks)


def _attempts(walks: Sequence[WalkFields]) -> set[int]:
    """The attempt numbers that these walks fill. One that gives none, or repeats one, takes the lowest left."""
    given = {fields.attempt for fields in walks if fields.attempt is not None}
    return given | set(
        islice((number for number in itertools.count(1) if number not in given), len(walks) - len(given))
    )
