"""A shell in a sandbox. A copy of it has its files, its working directory and its exported variables."""

import hashlib
import os
import tempfile
import weakref
from typing import NamedTuple, cast

from agentnet_wm.actions.gestures import Action, Type
from agentnet_wm.collect.environments.helper import Helped, Helper
from agentnet_wm.collect.environments.packages import require
from agentnet_wm.collect.environments.protocol import EnvironmentFault
from agentnet_wm.collect.environments.sandbox import MEMORY, Sandbox, system_packages
from agentnet_wm.collect.tasks import RunnableTask
from agentnet_wm.states.seen import TerminalView

_HOME = "/home/user"
_SECONDS = 30
_MOST_TEXT = 8000
_LARGEST_PIECE = 1 << 28  # which is the index of a million files


class _Saved(NamedTuple):
    digest: str
    """Of the piece that is the index of the others."""
    lines: str


class _Pieces:
    """Of the saved states of one task. They are on disk, and each is there once, however many states have it."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115 - it lasts as long as this does
        self._places: dict[str, tuple[int, int]] = {}
        weakref.finalize(self, self._file.close)

    def add(self, piece: bytes) -> str:
        if (digest := hashlib.sha256(piece).hexdigest()) not in self._places:
            self._places[digest] = self._file.seek(0, os.SEEK_END), self._file.write(piece)
        return digest

    def __getitem__(self, digest: str) -> bytes:
        start, size = self._places[digest]
        self._file.seek(start)
        return self._file.read(size)


class Terminal(Helped):
    def __init__(self, memory: float = MEMORY) -> None:
        require({"bubblewrap": "bwrap", "python3": "/usr/bin/python3"}, "The terminal environment")
        self._sandbox, self._memory = Sandbox(memory, "terminal"), memory
        self._forked_at: object = None

    def start(self, task: RunnableTask) -> object:
        if task.site_files:
            raise EnvironmentFault("only a desktop serves site_files")
        self._take(task)
        self._helper, self._lines, self._pieces = self._restart(), "", _Pieces()
        return {"terminal": True, "system": system_packages(), "home": self._prepare()}

    def screen(self) -> TerminalView:
        folder, entries = self._helper.ask("look")
        shown = "~" + folder.removeprefix(_HOME) if f"{folder}/".startswith(f"{_HOME}/") else folder
        return TerminalView(f"{self._lines}{shown}$ ", tuple(map(str, entries)))

    def tree(self) -> None:
        return None

    def act(self, action: Action) -> None:
        for command in (gesture.text for gesture in action.gestures if isinstance(gesture, Type)):
            before, done = self.screen().text, self._helper.ask("run", command=command, seconds=_SECONDS)
            output, status = str(done["output"]), done["status"]
            ending = f"[stopped after {_SECONDS} s]\n" if status is None else f"[exit {status}]\n" if status else ""
            output += "\n" * (output[-1:] not in ("", "\n"))
            self._lines = f"{before}{command}\n{output}{ending}"[-_MOST_TEXT:]

    def checkpoint(self) -> object:
        digest, room = "", self._memory * 2**30
        while piece := self._helper.ask("save", most=min(int(room), _LARGEST_PIECE)):
            digest, room = self._pieces.add(piece), room - len(piece)
        return _Saved(digest, self._lines)

    def fork(self, saved: object) -> None:
        self._sandbox.keep_only(self._main)
        self._forked_at = saved
        self._load(self._sandbox.start(), cast(_Saved, saved).digest)

    def restore(self, saved: object) -> None:
        """Files that nothing has changed are left alone."""
        digest, self._lines = cast(_Saved, saved)
        has_waited, self._forked_at, self._helper = self._forked_at is saved, None, self._main
        self._sandbox.keep_only(self._main)
        if not (has_waited or (self._helper.is_open and self._matches(digest))):  # a command may have ended the helper
            self._load(self._restart(), digest)

    def close(self) -> None:
        self._sandbox.stop()

    def _restart(self) -> Helper:
        self._sandbox.keep_only()
        self._main, self._forked_at = self._sandbox.start(), None
        return self._main

    def _load(self, helper: Helper, digest: str) -> None:
        self._helper, wanted = helper, digest
        while wanted:
            wanted = helper.ask("load", data=self._pieces[wanted])
        if not self._matches(digest):
            raise EnvironmentFault("the files could not be restored")

    def _matches(self, digest: str) -> bool:
        return bool(self._helper.ask("matches", data=self._pieces[digest]))
