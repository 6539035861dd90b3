"""What a stopped process has open: files, sockets, pipes, counters, and what it watches and waits for."""

import fcntl
import os
import re
import select
import stat
import struct
import termios
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import NamedTuple

from .files import Nameless
from .threads import AtWork, Changed, Thread, system_call

_OPEN, _CLOSE, _CONTROL, _EPOLL, _WATCH, _UNWATCH, _RENUMBER, _COPY = 2, 3, 72, 233, 254, 255, 292, 438
_ADD, _DROP, _SET_NEXT_WATCH = 1, 2, 0x40044900
_POSITION_AND_FLAGS = re.compile(rb"pos:\s*(\d+)\nflags:\s*(\d+)")
_COUNT = re.compile(rb"^eventfd-count: *(\w+)\n", re.MULTILINE)
_WATCHES = re.compile(rb"^inotify wd:(\w+) ino:(\w+) sdev:(\w+) mask:(\w+).*\n", re.MULTILINE)
_AWAITED = re.compile(rb"^tfd: *(\d+) events: *(\w+) data: *(\w+)", re.MULTILINE)
_LOCKS = re.compile(rb"^lock:.* POSIX +ADVISORY +(READ|WRITE) .* (\d+) (\w+)$", re.MULTILINE)
_INODES = re.compile(rb" ino:\w+|^ino:.*", re.MULTILINE)  # a file that had to be made again has a new one


class _State(NamedTuple):
    target: str
    file: tuple[int, int] | None
    """Its device and inode, if it is a regular file."""
    details: bytes
    """Its position, flags and locks, and what it counts, watches or waits for."""
    unread: bytes
    is_ready: bool

    @property
    def comparable(self) -> object:
        return self.target, sorted(_INODES.sub(b"", self.details).splitlines()), self.unread, self.is_ready


class Descriptors:
    """A socket or a pipe that was closed is lost. To hold it open would hide its closing from its other end."""

    def __init__(self, process: int, nameless: Nameless) -> None:
        self._process, self._nameless, self._states = process, nameless, dict[int, _State]()
        for number, copy in self._copies():
            self._states[number] = state = self._state(number, copy)
            if state.file and not os.fstat(copy).st_nlink:
                nameless.hold(state.file, copy)

    def look(self) -> None:
        """Before anything is put back."""
        self._present = {number: self._state(number, copy) for number, copy in self._copies()}
        for number in self._present.keys() & self._states.keys():
            now, saved = self._present[number], self._states[number]
            if now.target == saved.target and now.target.startswith(("socket", "pipe")) and now.unread != saved.unread:
                raise AtWork("a message is on its way")

    def close_new(self, thread: Thread) -> None:
        for number in self._present.keys() - self._states.keys():
            thread.call(_CLOSE, number)

    def restore(self, thread: Thread, paths: Mapping[tuple[int, int], str]) -> None:
        """`paths` are of the files that may be watched, by the device and inode that they had."""
        present, states = self._present, self._states.items()
        # Putting the files back has stirred whatever watches them.
        changed = {number for number, saved in states if present.get(number) != saved or "inotify" in saved.target}
        for number in changed:
            if number not in present or present[number][:2] != self._states[number][:2]:
                self._open_again(number, thread)
        for number, copy in self._copies(changed):
            now, saved = self._state(number, copy), self._states[number]
            if "inotify" in saved.target and not saved.is_ready:
                _restore_watches(copy, now.details, saved.details, paths)
            elif "eventpoll" in saved.target:
                _restore_waits(number, now.details, saved.details, thread)
            elif count := _COUNT.search(saved.details):
                if now.is_ready:
                    os.eventfd_read(copy)
                os.eventfd_write(copy, int(count[1], 16))
            elif saved.file:
                os.lseek(copy, _position_and_flags(saved)[0], os.SEEK_SET)
                _restore_locks(number, now.details, saved.details, thread)
        for number, copy in self._copies(changed):
            if (now := self._state(number, copy)).comparable != self._states[number].comparable:
                raise Changed(f"{now.target} has changed")
            self._states[number] = now

    def _open_again(self, number: int, thread: Thread) -> None:
        if not (saved := self._states[number]).file:
            raise Changed(f"{saved.target} has been closed")
        flags = _position_and_flags(saved)[1] & ~(os.O_NOFOLLOW | os.O_TMPFILE)
        opened = thread.call(_OPEN, os.fsencode(self._nameless.path_of(saved.file) or saved.target), flags)
        if opened != number:
            thread.call(_RENUMBER, opened, number, flags & os.O_CLOEXEC)
            thread.call(_CLOSE, opened)

    def _numbers(self) -> set[int]:
        return {int(entry.name) for entry in os.scandir(f"/proc/{self._process}/fd")}

    def _copies(self, numbers: set[int] | None = None) -> Iterator[tuple[int, int]]:
        with _closing(os.pidfd_open(self._process)) as process:
            for number in self._numbers() if numbers is None else numbers:
                with _closing(system_call(_COPY, process, number, 0)) as copy:
                    yield number, copy

    def _state(self, number: int, copy: int) -> _State:
        folder, said, unread = f"/proc/{self._process}", os.fstat(copy), b""
        with suppress(OSError):  # it holds no bytes
            unread = fcntl.ioctl(copy, termios.FIONREAD, bytes(4))
        with _closing(os.open(f"{folder}/fdinfo/{number}", os.O_RDONLY)) as info:
            details = os.read(info, 1 << 16)
        (waiting := select.poll()).register(copy, select.POLLIN)
        file = (said.st_dev, said.st_ino) if stat.S_ISREG(said.st_mode) else None
        target = os.readlink(f"{folder}/fd/{number}")  # noqa: PTH115 - it is often no path
        return _State(target, file, details, unread, "eventpoll" not in target and bool(waiting.poll(0)))


def _position_and_flags(state: _State) -> tuple[int, int]:
    [(position, flags)] = _POSITION_AND_FLAGS.findall(state.details)
    return int(position), int(flags, 8)


def _restore_watches(copy: int, now: bytes, saved: bytes, paths: Mapping[tuple[int, int], str]) -> None:
    """Each gets the number by which its program knows it. What was told of the files since is dropped."""
    present, wanted = (set(_WATCHES.findall(details)) for details in (now, saved))
    for number, *_ in present - wanted:
        system_call(_UNWATCH, copy, int(number, 16))
    for number, inode, device, mask in ([int(word, 16) for word in watch] for watch in wanted - present):
        if not (path := paths.get((os.makedev(device >> 20, device & 0xFFFFF), inode))):
            raise Changed("a file is no longer watched")
        fcntl.ioctl(copy, _SET_NEXT_WATCH, number)
        system_call(_WATCH, copy, os.fsencode(path), mask)
    (waiting := select.poll()).register(copy, select.POLLIN)
    while waiting.poll(0):
        os.read(copy, 1 << 16)


def _restore_locks(file: int, now: bytes, saved: bytes, thread: Thread) -> None:
    if (wanted := _LOCKS.findall(saved)) != _LOCKS.findall(now):
        for kind, first, last in [(b"", b"0", b"EOF"), *wanted]:
            size = 0 if last == b"EOF" else int(last) - int(first) + 1
            how = {b"READ": fcntl.F_RDLCK, b"WRITE": fcntl.F_WRLCK}.get(kind, fcntl.F_UNLCK)
            thread.call(_CONTROL, file, fcntl.F_SETLK, struct.pack("hhqqi", how, os.SEEK_SET, int(first), size, 0))


def _restore_waits(epoll: int, now: bytes, saved: bytes, thread: Thread) -> None:
    present, wanted = (set(_AWAITED.findall(details)) for details in (now, saved))
    for number, _, _ in present - wanted:
        thread.call(_EPOLL, epoll, _DROP, int(number), 0)
    for number, events, data in wanted - present:
        thread.call(_EPOLL, epoll, _ADD, int(number), struct.pack("<IQ", int(events, 16), int(data, 16)))


@contextmanager
def _closing(descriptor: int) -> Iterator[int]:
    try:
        yield descriptor
    finally:
        os.close(descriptor)
