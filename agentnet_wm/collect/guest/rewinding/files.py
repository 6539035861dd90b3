"""The sandbox's writable files, put back under the programs that have them open."""

import os
import stat
from collections.abc import Mapping
from pathlib import Path

from .threads import Changed

_FOLDERS = ("/home/user", "/tmp", "/var/tmp", "/dev/shm")


class SavedFiles:
    def __init__(self) -> None:
        self._listed = _listed()
        self._stamps = {path: _stamp(said) for path, said in self._listed.items()}
        self.size = sum(said.st_size for said in self._listed.values())

    def save(self) -> None:
        regular = (path for path, said in self._listed.items() if stat.S_ISREG(said.st_mode))
        self._contents = {path: Path(path).read_bytes() for path in regular}

    def paths(self) -> dict[tuple[int, int], str]:
        """By the device and inode that each has."""
        above = {path: _stamp(os.lstat(path)) for path in ("/", "/home")}  # a file manager watches them
        return {stamp[:2]: path for path, stamp in (above | self._stamps).items()}

    def restore(self) -> None:
        """A file that is there is written over, since a program may have it open."""
        now = _listed()
        for path in sorted(now.keys() - self._listed.keys(), reverse=True):
            (os.rmdir if stat.S_ISDIR(now[path].st_mode) else os.unlink)(path)
        changed = [path for path, stamp in self._stamps.items() if path not in now or _stamp(now[path]) != stamp]
        for path in changed:
            said = self._listed[path]
            both = said, now.get(path, said)
            if all(stat.S_ISDIR(each.st_mode) for each in both):
                Path(path).mkdir(exist_ok=True)
            elif all(stat.S_ISREG(each.st_mode) and each.st_nlink == 1 for each in both):
                Path(path).write_bytes(self._contents[path])
            else:
                raise Changed(f"{path} has changed")
        for path in reversed(changed):
            Path(path).chmod(stat.S_IMODE((said := self._listed[path]).st_mode))
            os.utime(path, ns=(said.st_atime_ns, said.st_mtime_ns))
            self._stamps[path] = _stamp(os.lstat(path))


class Nameless:
    """Files that are open but in no folder, such as shared memory. They are held, so that closing does not end them."""

    def __init__(self) -> None:
        self._held = dict[tuple[int, int], int]()

    def hold(self, file: tuple[int, int], descriptor: int) -> None:
        if file not in self._held:
            self._held[file] = os.open(f"/proc/self/fd/{descriptor}", os.O_PATH)

    def path_of(self, file: tuple[int, int]) -> Path | None:
        return Path(f"/proc/{os.getpid()}/fd/{self._held[file]}") if file in self._held else None

    def save(self, mapped: Mapping[tuple[int, int], int]) -> None:
        """`mapped` is how many bytes of a file are saved as memory."""
        paths = ((file, path) for file in self._held if (path := self.path_of(file)))
        self._contents = {path: path.read_bytes() for file, path in paths if path.stat().st_size > mapped.get(file, 0)}

    def restore(self) -> None:
        for path, contents in self._contents.items():
            if path.read_bytes() != contents:
                with path.open("r+b") as file:
                    file.write(contents)
                    file.truncate()

    def release(self) -> None:
        while self._held:
            os.close(self._held.popitem()[1])


def _stamp(said: os.stat_result) -> tuple[int, int, int]:
    return said.st_dev, said.st_ino, said.st_ctime_ns


def _listed() -> dict[str, os.stat_result]:
    """A folder comes before what is in it."""
    found, folders = {folder: os.lstat(folder) for folder in _FOLDERS}, list(_FOLDERS)
    while folders:
        for entry in os.scandir(folders.pop()):
            found[entry.path] = said = entry.stat(follow_symlinks=False)
            folders += [entry.path] * stat.S_ISDIR(said.st_mode)
    return found
