"""Writing a walk's folder in the batch layout, for the recorder, an export and a redacted batch."""

import hashlib
import json
import os
import re
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from agentnet_wm.core.errors import Error
from agentnet_wm.formats.files import Json, read_bytes, read_tree
from agentnet_wm.formats.walks import SCREENS, Observation, Walk
from agentnet_wm.screens.image_files import file_suffix

DRAFT = ".walk.json"

_STAGED = ".unfinished-"  # hidden, so that no append takes half a walk


@dataclass(frozen=True)
class Capture:
    screen: bytes | None
    xml: str | None = None
    text: str | None = None

    @classmethod
    def of(cls, side: Observation) -> "Capture":
        xml, text = (read_tree(file) if file else None for file in (side.xml, side.text))
        return cls(read_bytes(side.screen.path) if side.screen else None, xml, text)

    def write(self, folder: Path, side: str) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        for old in folder.glob(f"{side}.*"):
            old.unlink()
        if self.screen is not None:
            (folder / f"{side}.{file_suffix(self.screen)}").write_bytes(self.screen)
        for suffix, tree in (("xml", self.xml), ("txt", self.text)):
            if tree is not None:
                (folder / f"{side}.a11y.{suffix}").write_bytes(tree.encode(errors="replace"))


@contextmanager
def new_folder(out: str | os.PathLike[str]) -> Iterator[Path]:
    """What is written in the block appears in `out` only if the block ends well."""
    folder = Path(out).expanduser().resolve()
    for left in folder.glob(f"{_STAGED}*"):  # by a process that was killed
        shutil.rmtree(left)
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise Error(f"{out} is not empty. Choose a new folder.")
    (staged := folder / f"{_STAGED}{uuid.uuid4().hex}").mkdir(parents=True)
    try:
        yield staged
        for path in list(staged.iterdir()):
            path.rename(folder / path.name)
    finally:
        shutil.rmtree(staged)


def write_walk(walk: Walk, out: Path) -> None:
    """One of any format."""
    (folder := out / folder_name(walk.trajectory_id)).mkdir()
    values = walk.fields.model_dump(exclude_none=True, exclude={"split_key"}) | {"recording_id": walk.split_key}
    split = walk.given_splits[0][0] if walk.given_splits else walk.kept_split
    extra = {key: value for key, value in walk.extra.items() if not (key == "split" and split)}
    if not all(side.screen for row in walk.transitions for side in row.sides):
        extra[SCREENS] = False
    values |= {"split": split} if split else {}
    write_description(folder, values | {"trajectory_id": walk.trajectory_id} | ({"extra": extra} if extra else {}))
    starts = dict[int, Observation]()
    for row in walk.transitions:
        name, is_first = row_folder(step := row.fields.step, row.fields.branch_index), step not in starts
        if starts.setdefault(step, row.before) != row.before or is_first:
            Capture.of(row.before).write(folder / (row_folder(step, None) if is_first else name), "before")
        Capture.of(row.after).write(folder / name, "after")
        values = row.fields.model_dump(exclude_none=True, by_alias=True) | {"dir": name}
        add_row(folder, values | ({"extra": dict(row.extra)} if row.extra else {}))


def folder_name(trajectory_id: str) -> str:
    """The id where that is safe as a name. Otherwise a digest keeps it apart, also where letter case does not count."""
    safe = re.sub(r"[^a-z0-9_.@-]+", "_", trajectory_id.lower()).strip("._")[:100]
    return safe if safe == trajectory_id else f"{safe}-{hashlib.sha256(trajectory_id.encode()).hexdigest()[:8]}"


def row_folder(step: int, branch: int | None) -> str:
    return f"step_{step:03d}" + ("" if branch is None else f"/branch_{branch:02d}")


def write_description(folder: Path, values: Json) -> None:
    """Whole or not at all, as an append may be reading it."""
    (folder / DRAFT).write_bytes(as_json(values, indent=1))
    (folder / DRAFT).replace(folder / "walk.json")


def add_row(folder: Path, values: Json) -> None:
    with (folder / "transitions.jsonl").open("ab") as file:
        file.write(as_json(values))


def as_json(values: Json, indent: int | None = None) -> bytes:
    return (json.dumps(values, ensure_ascii=False, indent=indent) + "\n").encode(errors="replace")
