"""Walks as someone else would publish them: with `datasets` alone, and nothing of this package.

The columns and file names are those that are known of gui-wm/agentnet-partial-and-fail-v1. How that release holds its
screens is not known, so there is a mock for each way that it could. The tests use these too.
"""

import hashlib
import json
import shutil
import tarfile
import zipfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import datasets

Row = dict[str, Any]
"""A screen or a tree is the `Path` of its file."""

LAYOUTS = ("image", "bytes", "loose", "tar", "tar.gz", "zip")

_FILES = {"screenshot": "png", "a11y_xml": "a11y.xml", "a11y_txt": "a11y.txt"}
_OF_THE_WALK = ("instruction", "application", "judged_outcome", "judged_behaviour", "hinted", "hint_text", "pool")


def own_split(recording: str) -> str:
    """A rule that is not ours."""
    return ("train", "train", "train", "validation", "test")[hashlib.md5(recording.encode()).digest()[0] % 5]


def rows_of(folder: Path, round: int) -> Iterator[Row]:
    """Of one walk's folder. No column names the walk or numbers a branch: a re-walk only has another version."""
    walk = json.loads((folder / "walk.json").read_bytes())
    task, version = walk["recording_id"], f"v{walk.get('attempt', 1)}"
    for line in (folder / "transitions.jsonl").read_text("utf-8").splitlines():
        row = json.loads(line)
        step, state = folder / row["dir"].partition("/")[0], f"{folder.name}:{row['step']}"
        is_main = row["transition_role"] == "main"
        files = {
            f"{side}_{column}": path if (path := where / f"{side}.{suffix}").exists() else None
            for side, where in (("before", step), ("after", folder / row["dir"]))
            for column, suffix in _FILES.items()
        }
        yield {
            "task_id": task,
            "step": row["step"],
            "transition_role": row["transition_role"],
            "candidate_origin": row.get("candidate_origin"),
            "action_nl": row.get("action_nl"),
            "action_pyautogui": row.get("action.executed") or row["action"]["executed"],
            "action_target": json.dumps(row["action_target"]) if row.get("action_target") else None,
            "state_id": state,
            "next_state_id": f"{folder.name}:{row['step'] + 1 if is_main else row['dir']}",
            **{name: walk.get(name) for name in (*_OF_THE_WALK, "condition_count")},
            "walker_version": version,
            "split": own_split(task),
            "split_key": task,
            "collection_round": round,
            **files,
        }


def write_mock(rows: Sequence[Row], out: Path, layout: str = "image", group_rows: int = 100) -> Path:
    """Adds a part for each application, so each call is one more round."""
    by_application = defaultdict(list)
    for row in rows:
        by_application[row.get("application", "all")].append(row)
    (out / "data").mkdir(parents=True, exist_ok=True)
    for application, some in by_application.items():
        name = f"{application}-part-{len(list(out.glob(f'data/{application}-part-*'))):04d}"
        files = {path: _name_of(path) for row in some for path in row.values() if isinstance(path, Path)}
        cells = [{column: _cell(value, layout, files) for column, value in row.items()} for row in some]
        part = datasets.Dataset.from_list(cells)
        for column in {column for row in some for column, value in row.items() if _is_screen(value)}:
            part = part.cast_column(column, datasets.Image()) if layout == "image" else part
        part.to_parquet(out / "data" / f"{name}.parquet", batch_size=group_rows)
        if layout not in ("image", "bytes"):
            _store(files, out / "files", name, layout)
    return out


def _is_screen(value: object) -> bool:
    return isinstance(value, Path) and value.suffix == ".png"


def _name_of(path: Path) -> str:
    walk = next(folder for folder in path.parents if (folder / "walk.json").exists())
    return path.relative_to(walk.parent).as_posix()


def _cell(value: object, layout: str, names: dict[Path, str]) -> object:
    if not isinstance(value, Path):
        return value
    if layout not in ("image", "bytes"):
        return f"files/{names[value]}" if layout == "loose" else names[value]
    if not _is_screen(value):
        return value.read_bytes().decode()
    return {"bytes": value.read_bytes(), "path": value.name} if layout == "image" else value.read_bytes()


def _store(files: dict[Path, str], folder: Path, name: str, layout: str) -> None:
    folder.mkdir(exist_ok=True)
    if layout == "loose":
        for path, inside in files.items():
            (folder / inside).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, folder / inside)
    elif layout == "zip":
        with zipfile.ZipFile(folder / f"{name}.zip", "w", zipfile.ZIP_DEFLATED) as zipped:
            for path, inside in files.items():
                zipped.write(path, inside)
    else:
        with tarfile.open(folder / f"{name}.{layout}", "w:gz" if layout == "tar.gz" else "w") as tarred:
            for path, inside in files.items():
                tarred.add(path, inside)
