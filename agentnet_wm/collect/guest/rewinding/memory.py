"""A stopped process's memory: what is mapped where, and what it has written."""

import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from .threads import Changed, Thread

_PAGE = 4096
_OPEN, _CLOSE, _MAP, _UNMAP, _BREAK, _MAP_AGAIN, _ADVISE = 2, 3, 9, 11, 12, 25, 28
_ANYWHERE, _THERE = 1, 3  # for mremap, which with a size of 0 maps the same pages a second time
_SHARED, _PRIVATE, _FIXED, _ANONYMOUS = 1, 2, 0x10, 0x4020  # the last with MAP_NORESERVE
_FORGET = 4  # MADV_DONTNEED
# By the last byte of a page's entry in pagemap: it is in memory or in swap, and is not a file's.
_IS_WRITTEN = bytes(bool(byte & 0xC0 and not byte & 0x20) for byte in range(256))
_RUN = re.compile(b"\x01+")

Shared = set[tuple[tuple[int, int], int, int]]
"""The shared memory that has been saved: each file's device and inode, an offset and a size."""


class _Mapping(NamedTuple):
    start: int
    end: int
    rights: str
    offset: int
    file: tuple[int, int]
    """Its device and inode."""
    name: str

    @property
    def size(self) -> int:
        return self.end - self.start

    @property
    def is_anonymous(self) -> bool:
        return self.file == (0, 0) and not self.name.startswith("[v")  # those are the kernel's own

    @property
    def is_shared(self) -> bool:
        return self.rights[1::2] == "ws"

    @property
    def is_own(self) -> bool:
        return self.rights[3] == "p" and (self.rights[1] == "w" or (self.is_anonymous and self.rights[0] == "r"))


class Memory:
    def __init__(self, thread: Thread, shared: Shared) -> None:
        self._process = thread.number
        # Shared memory that has no name would be gone once it is unmapped. The program does not know of these spares.
        self._spares = {
            each: thread.call(_MAP_AGAIN, each.start, 0, each.size, _ANYWHERE)
            for each in map(_mapping, _lines_of(self._process))
            if each.rights[3] == "s" and each.name.endswith(" (deleted)")
        }
        self._lines = _lines_of(self._process)
        self._mappings = mappings = list(map(_mapping, self._lines))
        self._written = dict(self._written_pages([each for each in mappings if each.is_own]))
        self._spans = [span for each, pages in self._written.items() for span in _spans(each, pages)]
        for each in (each for each in mappings if each.start not in self._spares.values()):
            if each.is_shared and (key := (each.file, each.offset, each.size)) not in shared:
                shared.add(key)
                self._spans.append((each.start, each.size))
        self.size = sum(size for _, size in self._spans)

    def release(self, thread: Thread) -> None:
        present = set(map(_mapping, _lines_of(self._process)))
        for each, spare in self._spares.items():
            if each._replace(start=spare, end=spare + each.size) in present:
                thread.call(_UNMAP, spare, each.size)

    def save(self, room: memoryview) -> None:
        self._room = room
        self._move(os.preadv)

    def restore_layout(self, thread: Thread) -> None:
        now = _lines_of(self._process)
        gone, new = (sorted(map(_mapping, lines)) for lines in (self._lines - now, now - self._lines))
        for each in new:
            if each.name not in ("[heap]", "[stack]"):
                thread.call(_UNMAP, each.start, each.size)
        if any(each.name == "[heap]" for each in gone + new):
            thread.call(_BREAK, max((each.end for each in self._mappings if each.name == "[heap]"), default=0))
        for each in gone:
            if each.name not in ("[heap]", "[stack]"):
                self._map(each, thread)
        for each, pages in self._written_pages(list(self._written)):
            if since := int.from_bytes(pages, "big") & ~int.from_bytes(self._written[each], "big"):
                for span in _spans(each, since.to_bytes(len(pages), "big")):
                    thread.call(_ADVISE, *span, _FORGET)

    def restore_contents(self) -> None:
        self._move(os.pwritev)

    def renumber(self, thread: Thread, old: int) -> None:
        """A thread that was made again has a new id, which it keeps in its own storage."""
        address, at = thread.registers.id_address, 0
        for start, size in self._spans:
            if 0 <= address - start < size and (word := self._room[at + address - start :][:4].cast("i"))[0] == old:
                word[0] = thread.number
                thread.write(address, word.tobytes())
                return
            at += size
        raise Changed("a thread has ended")

    def _map(self, mapping: _Mapping, thread: Thread) -> None:
        start, _, letters, offset, (_, inode), name = mapping
        rights = sum(1 << bit for bit, letter in enumerate(letters[:3]) if letter != "-")
        if mapping in self._spares:
            thread.call(_MAP_AGAIN, self._spares[mapping], 0, mapping.size, _THERE, start)
        elif mapping.is_anonymous:
            thread.call(_MAP, start, mapping.size, rights, _FIXED | _PRIVATE | _ANONYMOUS, -1, 0)
        elif name.startswith("/") and Path(name).exists() and Path(name).stat().st_ino == inode:
            file = thread.call(_OPEN, os.fsencode(name), os.O_RDWR if mapping.is_shared else os.O_RDONLY)
            flags = _FIXED | (_PRIVATE if letters[3] == "p" else _SHARED)
            thread.call(_MAP, start, mapping.size, rights, flags, file, offset)
            thread.call(_CLOSE, file)
        else:
            raise Changed(f"{name} is no longer mapped")

    def _move(self, move: Callable[[int, list[memoryview], int], int]) -> None:
        with Path(f"/proc/{self._process}/mem").open("r+b", buffering=0) as memory:
            at = 0
            for start, size in self._spans:
                if move(memory.fileno(), [self._room[at : (at := at + size)]], start) != size:
                    raise Changed("some memory is out of reach")

    def _written_pages(self, mappings: list[_Mapping]) -> Iterator[tuple[_Mapping, bytes]]:
        """A byte for each page, which is 1 if the process has its own copy of it."""
        with Path(f"/proc/{self._process}/pagemap").open("rb", buffering=0) as table:
            for each in mappings:
                entries = os.pread(table.fileno(), each.size // _PAGE * 8, each.start // _PAGE * 8)
                yield each, entries[7::8].translate(_IS_WRITTEN)


def _lines_of(process: int) -> set[bytes]:
    return set(Path(f"/proc/{process}/maps").read_bytes().splitlines())


def _mapping(line: bytes) -> _Mapping:
    span, rights, offset, device, inode, *name = os.fsdecode(line).split(maxsplit=5)
    start, end, major, minor = (int(word, 16) for word in (*span.split("-"), *device.split(":")))
    return _Mapping(start, end, rights, int(offset, 16), (os.makedev(major, minor), int(inode)), "".join(name))


def _spans(mapping: _Mapping, pages: bytes) -> Iterator[tuple[int, int]]:
    return ((mapping.start + run.start() * _PAGE, len(run[0]) * _PAGE) for run in _RUN.finditer(pages))
