"""One moment of all the sandbox's programs, at which none was at work and no message was on its way.

What cannot be put back, such as a signal's handler or a connection, is compared.
"""

import mmap
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from .descriptors import Descriptors
from .files import Nameless, SavedFiles
from .memory import Memory, Shared
from .threads import AtWork, Changed, Thread

_SETTINGS = re.compile(rb"^(?:Umask|SigPnd|ShdPnd|SigIgn|SigCgt):.*", re.MULTILINE)

_Stopped = dict[int, dict[int, Thread]]
"""By process, and by thread."""


class Moment:
    def __init__(self, most_bytes: int) -> None:
        self._room, self._nameless = mmap.mmap(-1, most_bytes, mmap.MAP_PRIVATE), Nameless()
        self._memories, self._is_saved = dict[int, Memory](), False

    def save(self) -> None:
        """In place of the one before."""
        self._is_saved = False
        self._nameless.release()
        with _stopped() as processes:
            earlier, self._memories, shared = self._memories, {}, Shared()
            for process in earlier.keys() & processes.keys():
                earlier[process].release(processes[process][process])
            self._files = SavedFiles()
            self._settings = {process: _settings_of(process) for process in processes}
            self._descriptors = {process: Descriptors(process, self._nameless) for process in processes}
            for process, threads in processes.items():
                self._memories[process] = Memory(threads[process], shared)
            if self._files.size + sum(memory.size for memory in self._memories.values()) > len(self._room):
                raise Changed("the programs take too much memory")
            self._files.save()
            self._nameless.save({file: size for file, offset, size in sorted(shared) if not offset})
            free = memoryview(self._room)
            for memory in self._memories.values():
                memory.save(free[: memory.size])
                free = free[memory.size :]
            self._registers = {
                process: {number: thread.registers for number, thread in threads.items()}
                for process, threads in processes.items()
            }
        self._is_saved = True

    def restore(self) -> None:
        """If it raises anything but AtWork, the programs are in no state to go on."""
        if not self._is_saved:
            raise Changed("nothing was saved")
        with _stopped() as processes:
            if processes.keys() != self._settings.keys():
                raise Changed("a program has started or ended")
            for descriptors in self._descriptors.values():
                descriptors.look()
            for process, threads in processes.items():
                self._descriptors[process].close_new(threads[process])
            paths = self._files.paths()
            self._files.restore()
            self._nameless.restore()
            for process, threads in processes.items():
                self._descriptors[process].restore(threads[process], paths)
                if _settings_of(process) != self._settings[process]:
                    raise Changed("a program has changed its signals or its folder")
            for process, threads in processes.items():
                self._restore(process, threads)

    def _restore(self, process: int, threads: dict[int, Thread]) -> None:
        registers, memory, first = self._registers[process], self._memories[process], threads[process]
        for number in threads.keys() - registers.keys():
            threads.pop(number).end()
        for number, thread in threads.items():
            thread.registers = registers[number]
        memory.restore_layout(first)
        memory.restore_contents()
        for number in registers.keys() - threads.keys():  # as a pool's threads end when they have been idle a while
            thread = first.sibling(saved := registers.pop(number))
            threads[thread.number], registers[thread.number] = thread, saved
            memory.renumber(thread, number)


@contextmanager
def _stopped() -> Iterator[_Stopped]:
    processes = _Stopped()
    try:
        for process, number in (listed := _threads()):
            processes.setdefault(process, {})[number] = thread = Thread(number)
            try:
                thread.stop()
            except ProcessLookupError:
                raise AtWork("a program is ending") from None
        if listed != _threads():
            raise AtWork("a program is starting")
        yield processes
    finally:
        for thread in (thread for threads in processes.values() for thread in threads.values()):
            with suppress(ProcessLookupError):
                thread.resume()


def _threads() -> list[tuple[int, int]]:
    """But for the sandbox's first process and this one, and those that have ended."""
    found = []
    for folder in Path("/proc").iterdir():
        if folder.name.isdigit() and int(folder.name) not in (1, os.getpid()):
            with suppress(FileNotFoundError, ProcessLookupError):
                (folder / "exe").readlink()
                found += [(int(folder.name), int(thread.name)) for thread in (folder / "task").iterdir()]
    return found


def _settings_of(process: int) -> object:
    folder = Path("/proc", str(process))
    return _SETTINGS.findall((folder / "status").read_bytes()), [(folder / name).readlink() for name in ("cwd", "exe")]
