"""Whose a file is. Every walk may have a step_0/before.png, so that a path fits a file does not make it the row's.

It is the row's in these cases, and an error in any other:

- It lies in a folder or an archive named after its walk, or after its task if that was walked once.
- It has a hash in its name, or is given by a whole path that has no number, such as shared/home.png.
- No two walks name the same file in its folder, or at least two walks also have files to themselves there.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import NamedTuple

from agentnet_wm.stores.store import PlainFile

ARCHIVE = re.compile(r"\.(tar|tar\.gz|tgz|zip)\Z", re.IGNORECASE)

_CALLED_A_WALK = re.compile(r"(?:episode|ep|walk|trajectory|traj)(?:[-_= ]|(?=\d))(.+)", re.IGNORECASE)
_HASH = re.compile(r"(?=\d*[a-f])[0-9a-f]{12}", re.IGNORECASE)


class Member(NamedTuple):
    """A loose file, or one in an archive."""

    file: PlainFile
    name: str
    start: int
    size: int

    @property
    def path(self) -> str:
        return f"{ARCHIVE.sub('', self.file.name)}/{self.name}" if self.name else self.file.name


class PathFit(NamedTuple):
    """A file that a row's path may mean."""

    member: Member
    path: str
    folder: str
    """The part of the file's name that the path leaves out."""
    is_whole: bool
    """Whether the path leads to it from the top of the dataset, or from the file that has the row."""


class Claims:
    """Which walks' paths fit the files of one archive, or the loose files."""

    def __init__(self, fits: Iterable[tuple[PathFit, set[str]]]) -> None:
        fits = list(fits)
        walks = defaultdict[tuple[Member, bool], set[str]](set)
        for fit, some in fits:
            for is_whole in {False, fit.is_whole}:  # a whole path has no rival in one that only ends alike
                walks[fit.member, is_whole] |= some
        self.shared: set[PathFit] = set()
        self.alone = defaultdict[str, set[str]](set)
        """By folder, the walks that have a file in it to themselves."""
        for fit, some in fits:
            if len(walks[fit.member, fit.is_whole]) == 1:
                self.alone[fit.folder] |= some
            elif not _HASH.search(fit.path):
                self.shared.add(fit)
        self.contested = {fit.folder for fit in self.shared}


class Owners:
    def __init__(self, walk_names: Mapping[str, int]) -> None:
        """`walk_names` has what a walk's folder might be called, and by how many walks."""
        self._walk_names = walk_names
        self._named: dict[str, tuple[set[str], bool]] = {}

    def is_named_after(self, folder: str, own_names: Collection[str]) -> bool:
        return not self._names_in(folder)[0].isdisjoint(own_names)

    def its_own(self, fits: list[PathFit], own_names: Collection[str]) -> list[PathFit]:
        """Those that lie under this walk's name. That of a task which was walked twice is neither walk's."""

        def names_it(path: str, by_number: bool) -> bool:
            names, is_sure = self._names_in(path)
            is_only_its = any(self._walk_names[name] == 1 for name in names)
            return is_only_its and names <= set(own_names) and (is_sure or by_number)

        # A number in the path itself may be the step's.
        in_its_folder = [fit for fit in fits if names_it(fit.folder, by_number=True)]
        return in_its_folder or [fit for fit in fits if names_it(fit.path, by_number=False)]

    def may_have(self, fit: PathFit, own_names: Collection[str], claims: Callable[[], Claims]) -> bool:
        """For a file that is not under its name. `claims` takes every row's paths to know, so it is asked last."""
        names, is_sure = self._names_in(fit.folder)
        is_anothers = not (fit.is_whole or names <= set(own_names))
        if is_anothers and is_sure:
            return False
        if _HASH.search(fit.path) or (fit.is_whole and not re.search(r"\d", fit.path)):  # which counts no steps
            return True
        known = claims()
        if not (fit in known.shared if fit.is_whole else fit.folder in known.contested):
            return True
        # Walks do share screens, in a folder that plainly serves several of them.
        return not is_anothers and len(known.alone[fit.folder]) > 1

    def _names_in(self, path: str) -> tuple[set[str], bool]:
        """And whether they surely mean walks. A bare number may be a shard's, so it counts only for want of more."""
        if path not in self._named:
            pieces = path.split("/")
            called = (match[1] for piece in pieces if (match := _CALLED_A_WALK.fullmatch(piece)))
            readings = (
                ([piece for piece in pieces if not piece.isdecimal()], True),
                ([each for name in called for each in (name, _unpadded(name))], True),
                (pieces, False),
                (list(map(_unpadded, pieces)), False),
            )
            found = (({name for name in names if name in self._walk_names}, is_sure) for names, is_sure in readings)
            self._named[path] = next((each for each in found if each[0]), (set(), False))
        return self._named[path]


def _unpadded(name: str) -> str:
    return re.sub(r"\A0+(?=\d+\Z)", "", name)
