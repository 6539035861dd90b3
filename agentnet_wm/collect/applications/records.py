"""Reading the applications' records: those of the package, and those beside a user's tasks."""

import re
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, ConfigDict, StringConstraints

from agentnet_wm.core.errors import BatchError, Problem
from agentnet_wm.formats.files import text_of, validated
from agentnet_wm.formats.layout import is_junk, leaves
from agentnet_wm.formats.walks import Origin

FOLDER = "applications"

_PackageName = Annotated[str, StringConstraints(pattern=r"^[a-z0-9][a-z0-9+.-]+$")]
_Word = Annotated[str, StringConstraints(pattern=r"^\w[\w+.-]*$")]
_SystemPath = Annotated[str, StringConstraints(pattern=r"^/usr(/\w[\w+.-]*)+$")]
_RelativePath = Annotated[str, StringConstraints(pattern=r"^\w[\w +.-]*(/\w[\w +.-]*)*$")]


class Application(BaseModel):
    """docs/applications.md describes each field."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    launch: str | None = None
    names: list[str] = []
    packages: list[_PackageName] = []
    unpackaged: dict[_SystemPath, str] = {}
    commands: dict[_Word, str] = {}
    variables: dict[_Word, str] = {}
    profile: dict[_RelativePath, str] = {}
    first_run: str | None = None
    shortcuts: list[str] = []
    noise: list[re.Pattern[str]] = []

    def is_started_by(self, commands: Iterable[str]) -> bool:
        own = {*self.commands, *(self.launch or "").split()[:1]}
        return any(own.intersection(re.findall(r"(?<![\w./~-])(?:/usr/bin/)?([\w+.-]+)", line)) for line in commands)


Applications = Mapping[str, Application]


@cache
def built_in() -> Applications:
    return dict(_read(Path(__file__).parent, []))


def applications_beside(tasks: Path) -> Applications:
    """With the built-in ones, of which a record of the same name replaces one. Raises `BatchError`."""
    problems: list[Problem] = []
    own = dict(_read(tasks / FOLDER, problems))
    if problems:
        raise BatchError(problems, "The folder of applications")
    return {**built_in(), **own}


def _read(folder: Path, problems: list[Problem]) -> Iterator[tuple[str, Application]]:
    for path in sorted(path for path in folder.glob("*.[tT][oO][mM][lL]") if not is_junk(path.name)):
        origin = Origin(f"{FOLDER}/{path.name}")
        if leaves(path, folder.parent.resolve()):
            problems.append(origin.problem("this is a link out of the folder of the tasks. Copy the file there."))
        elif (text := text_of(path, origin.file, problems)) is not None:
            try:
                values = tomllib.loads(text)
            except tomllib.TOMLDecodeError as fault:
                problems.append(origin.problem(f"this is not TOML: {fault}."))
            else:
                yield from [(path.stem, found)] if (found := validated(Application, values, origin, problems)) else []
