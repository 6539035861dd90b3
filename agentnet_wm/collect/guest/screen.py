"""The screen, straight from the X server's memory, and telling when it has settled."""

import mmap
import os
import time
import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

_POLL = 0.015
_SURE = 0.03  # how long an expected screen has to stand
_LITTLE = 0.02  # CPU seconds in a quiet spell. An idle browser's timers take less.
_AT_WORK = 0.15
_MOST_FRAMES, _IDLE_SHARE = 8, 0.2  # of a screen that blinks, and of the processor meanwhile


class _Frame(NamedTuple):
    checksum: int
    time: float
    cpu_seconds: float


class Framebuffer:
    def __init__(self, path: Path, width: int, height: int, server: int, patience: float) -> None:
        """`server` is the X server's process."""
        with path.open("rb") as file:
            self._memory = memoryview(mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ))[-width * height * 4 :]
        self._server, self._patience, self._programs = server, patience, _Programs()
        self._last, self._looked_at = bytearray(self._memory), 0.0
        self._blinks, self._chosen = list[int](), b""

    def pixels(self) -> bytes:
        """Blue, green, red and one spare byte each."""
        now = bytes(self._memory)
        return self._chosen if self._blinks and _checksum(now) in self._blinks else now

    def settle(self, quiet: float, limit: float, expected: Sequence[int] = ()) -> list[int]:
        """Returns the screen's checksum; several if it blinks, and none if it never came to rest.

        Pixels alone are not enough: a program may work for a long time before it draws. Of the frames of a screen that
        blinks, the one with the lowest checksum stands for all, so that every copy of the desktop gives the same.
        """
        since, worked, frames = time.monotonic(), self._programs.cpu_seconds(), list[_Frame]()
        is_new, self._blinks, kept = True, [], dict[int, bytes]()
        for now in self._moments(limit * self._patience):
            so_far = self._programs.cpu_seconds()
            if (has_changed := self._has_changed()) or so_far - worked > _LITTLE * self._patience:
                since, worked, is_new = now, so_far, is_new or has_changed
            elif now - since >= min(quiet, _SURE):
                if is_new and (checksum := _checksum(self._last)) not in [frame.checksum for frame in frames[-1:]]:
                    if checksum in (*(expected[1:] and expected), *(frame.checksum for frame in frames)):
                        kept.setdefault(checksum, bytes(self._last))
                    frames.append(_Frame(checksum, now, so_far))
                is_new, shown = False, frames[-1].checksum
                is_still = now - since >= quiet * (2 if expected else 1)
                found = list(expected) if shown in expected[:1] else [shown] if is_still else _cycle_in(frames)
                if found and not self._programs.are_running():
                    self._blinks, self._chosen = (found, kept[found[0]]) if found[1:] else ([], b"")
                    return found
        return []

    def _moments(self, limit: float) -> Iterator[float]:
        """To look at. On a crowded machine work takes long, so time at work counts for little of the `limit`."""
        began = last = time.monotonic()
        while limit > 0:
            yield last
            time.sleep(_POLL * self._patience**0.5)
            then, last = last, time.monotonic()
            limit -= (last - then) * (_AT_WORK if last - began > 2 and self._programs.are_running() else 1)

    def is_idle_for(self, seconds: float) -> bool:
        end = time.monotonic() + seconds
        while not self._programs.are_running():
            if time.monotonic() >= end:
                return True
            time.sleep(min(_POLL, seconds))
        return False

    def wait_until_idle(self, limit: float) -> None:
        end, pause = time.monotonic() + limit, 0.002
        while not self.is_idle_for(0.002) and time.monotonic() < end:
            time.sleep(pause := min(1.3 * pause, _POLL * self._patience))

    def _has_changed(self) -> bool:
        """Comparing is costly, and nothing can have been drawn while the server did not run."""
        then, self._looked_at = self._looked_at, _cpu_seconds(self._server)
        if has_changed := then != self._looked_at and self._last != self._memory:
            memoryview(self._last)[:] = self._memory
        return has_changed


def _checksum(pixels: bytes | bytearray) -> int:
    """Some programs leave rubbish in the spare bytes."""
    (cleaned := bytearray(pixels))[3::4] = bytes(len(pixels) // 4)
    return zlib.crc32(cleaned)


def _cycle_in(frames: list[_Frame]) -> list[int]:
    """The checksums of the last frames, if they have come round twice and no program was at work meanwhile."""
    for count in range(2, min(_MOST_FRAMES, (len(frames) - 1) // 2) + 1):
        first, *_, last = recent = frames[-2 * count - 1 :]
        is_idle = last.cpu_seconds - first.cpu_seconds < _IDLE_SHARE * (last.time - first.time)
        if is_idle and all(one.checksum == other.checksum for one, other in zip(recent, recent[count:], strict=False)):
            return sorted({frame.checksum for frame in recent})
    return []


class _Programs:
    """The other processes of this user. Looking at them must not take the processor from them."""

    def __init__(self) -> None:
        self._is_ours, self._seconds, self._at_work = {str(os.getpid()): False}, dict[str, float](), ""

    def cpu_seconds(self) -> float:
        for process in self._processes():
            with suppress(OSError):
                self._seconds[process] = _cpu_seconds(int(process))
        return sum(self._seconds.values())

    def are_running(self) -> bool:
        """Or waiting for the processor or the disk. Most often it is the same thread as last time."""
        if _is_at_work(self._at_work):
            return True
        for process in self._processes():
            with suppress(OSError):
                for thread in os.scandir(f"/proc/{process}/task"):
                    if _is_at_work(path := f"{thread.path}/stat"):
                        self._at_work = path
                        return True
        return False

    def _processes(self) -> list[str]:
        names = [entry.name for entry in os.scandir("/proc") if entry.name.isdigit()]
        for name in set(names) - self._is_ours.keys():
            with suppress(OSError):
                self._is_ours[name] = Path("/proc", name).stat().st_uid == os.getuid()
        return [name for name in names if self._is_ours.get(name)]


def _cpu_seconds(process: int) -> float:
    return time.clock_gettime(~process << 3 | 2)  # as clock_getcpuclockid() makes it


def _is_at_work(stat: str) -> bool:
    try:
        file = os.open(stat, os.O_RDONLY)
        try:
            return os.read(file, 128).rpartition(b") ")[2][:1] in (b"R", b"D")
        finally:
            os.close(file)
    except OSError:
        return False
