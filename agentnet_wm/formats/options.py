"""The options of every command that checks a batch."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Self

from agentnet_wm.actions.scales import PointScale
from agentnet_wm.core.errors import Error
from agentnet_wm.core.labels import ENCODINGS, INPUT_FORMATS, PUBLIC_FORMATS, Encoding
from agentnet_wm.formats.archives import as_folder

Place = str | os.PathLike[str]
Shares = str | Iterable[str] | Mapping[str, float] | None
"""Names of findings, each perhaps with a share."""

_ONLY_FOR = {
    "resplit": ("walks", *PUBLIC_FORMATS),
    "keep_splits": ("walks",),
    "task_files": ("osworld",),
    "screenshots": ("osworld",),
    "images": ("agentnet", "odyssey", "gui360"),
}
READING = ("format", "points", "keep_broken", *_ONLY_FOR)
"""The options that say how to read a batch."""


@dataclass(frozen=True, kw_only=True)
class BatchOptions:
    """`append` describes each."""

    format: str = "walks"
    task_files: Place | None = None
    screenshots: str | None = None
    images: Place | None = None
    points: str | None = None

    resplit: bool = False
    keep_splits: bool = False
    splits_from: Place | None = None

    allow: Shares = None
    fail_on: Shares = None
    public: bool = False
    deep: bool = False
    keep_broken: bool = False

    encoding: Encoding | None = None
    keep_bytes: bool = False
    workers: int | None = None
    ray: str | None = None
    progress: bool = True
    token: str | None = None
    cache_dir: Place | None = None

    @classmethod
    def names(cls) -> list[str]:
        return [field.name for field in fields(cls)]

    @classmethod
    def of(cls, keywords: Mapping[str, Any]) -> Self:
        if unknown := keywords.keys() - (names := cls.names()):
            raise Error(f"There is no option {min(unknown)!r}. A batch's options are {', '.join(names)}.")
        return cls(**keywords)

    def __post_init__(self) -> None:
        for name in ("allow", "fail_on"):  # a generator could be read only once
            if not isinstance(given := getattr(self, name), str | Mapping | None):
                object.__setattr__(self, name, tuple(given))
        if self.format not in INPUT_FORMATS:
            raise Error(f"Expected a format among {', '.join(INPUT_FORMATS)}; found {self.format!r}.")
        if self.encoding not in (None, *ENCODINGS):
            raise Error(f"Expected the encoding {' or '.join(ENCODINGS)}; found {self.encoding!r}.")
        if self.screenshots not in (None, "before", "after"):
            raise Error(f'screenshots must be "before" or "after", not {self.screenshots!r}.')
        if self.points is not None and PointScale.parse(self.points) and self.format == "agentnet":
            raise Error("AgentNet's points are always fractions of the screen, so it takes no --points.")
        if self.points is not None and self.format in PUBLIC_FORMATS:
            raise Error(f"The scale of {self.format}'s points is known, so it takes no --points.")
        if self.resplit and self.keep_splits:
            raise Error("--resplit and --keep-splits say the opposite. Pass one.")
        for name, formats in _ONLY_FOR.items():
            if getattr(self, name) and self.format not in formats:
                raise Error(f"--{name.replace('_', '-')} is an option of --format {' or '.join(formats)}.")

    def refuse_for_a_dataset(self, location: object, but: Iterable[str] = ()) -> None:
        """These say how to read a batch, and an option that would have no effect is an error."""
        for name in sorted({*READING, "splits_from", "keep_bytes", "ray"} - set(but)):
            if getattr(self, name) != getattr(BatchOptions, name):
                raise Error(f"--{name.replace('_', '-')} is for a batch, and there is none at {location}.")


def given_folder(given: Place | None, option: str) -> Path | None:
    folder = None if given is None else as_folder(Path(given).expanduser().resolve())
    if folder and not folder.is_dir():
        raise Error(f"{option} takes a folder, a zip or a tar file, and {given} is none of these.")
    return folder
