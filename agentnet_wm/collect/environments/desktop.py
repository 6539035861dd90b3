"""A desktop in a sandbox on this machine. Branches run on a copy, which is made by replay and then rewound in place."""

from contextlib import suppress
from typing import NamedTuple, cast

from agentnet_wm.actions.gestures import Action
from agentnet_wm.collect.environments.helper import HelpedDesktop, Helper
from agentnet_wm.collect.environments.packages import DESKTOP, require
from agentnet_wm.collect.environments.protocol import Checked, EnvironmentFault
from agentnet_wm.collect.environments.sandbox import MEMORY, Sandbox, system_packages
from agentnet_wm.collect.guest.installed import lacking
from agentnet_wm.collect.tasks import Made, RunnableTask
from agentnet_wm.screens.decoding import Pixels

_SAVED_SHARE = 0.3  # of a sandbox's memory, at most
_PROFILES: dict[str, bytes] = {}
"""What each application wrote at its first start, so that no copy has to wait for that."""


class _Step(NamedTuple):
    action: Action | None
    """None for the set-up, and where reading the tree changed the screen."""
    checksums: tuple[int, ...]
    """Of the screen that it led to."""


_Path = tuple[_Step, ...]


class _Start(NamedTuple):
    """All that two desktops need to begin alike."""

    task: RunnableTask
    made: dict[tuple[str, Made], bytes]
    profiles: list[bytes]


class _Running(HelpedDesktop):
    """One sandbox's desktop, and the path that it has come by."""

    def __init__(self, helper: Helper, size: tuple[int, int], start: _Start) -> None:
        super().__init__(size)
        self.helper = self._helper = helper
        self._task, self._made, self._profiles = start
        self.path: _Path = ()
        self._saved: _Path = ()

    def begin(self) -> object:
        self._open(patience=1)
        self._install()
        for profile in self._profiles:
            self._helper.ask("unpack", data=profile)
        return self._prepare()

    def first_run(self, command: str) -> bytes:
        self._open(patience=1)
        self._install()
        return self._first_run(command)

    def act(self, action: Action | None) -> None:
        path, self.path = self.path, ()  # in case it fails half-way
        if action:
            self._send(action)
        self.path = (*path, _Step(action, self._settle()))

    def tree(self) -> str:
        """Being asked can make an application draw something. A replay then has to ask too."""
        tree = super().tree()
        if (checksums := self.path[-1].checksums) and (now := self._settle(checksums)) != checksums:
            self.path += (_Step(None, now),)
        return tree

    def is_on(self, path: _Path) -> bool:
        return bool(self.path) and path[: len(self.path)] == self.path

    def follow(self, path: _Path) -> bool:
        """Each screen on the way is known, so the next action can follow as soon as it shows. Tells if the last did."""
        is_there = True
        if not self.path:
            self.begin()
        for number, (action, checksums) in list(enumerate(path))[len(self.path) :]:
            if action:
                self._send(action)
            elif number:
                super().tree()
            is_there = self._settle(checksums) == checksums
        self.path = path
        return is_there

    def save(self, most_bytes: int) -> None:
        if self._saved != self.path:
            super().tree()  # as on the main path. The first reading costs most, and no branch then has to pay for it.
            self._saved = () if self._helper.ask("save", most_bytes=most_bytes) else self.path

    def rewind(self) -> bool:
        """To where it was saved. If that fails, it is of no further use."""
        with suppress(EnvironmentFault):
            if self._saved and not self._helper.ask("rewind"):
                self.path = self._saved
                return self._settle(self.path[-1].checksums) == self.path[-1].checksums
        return False


class Desktop:
    """The main path has a desktop of its own, which no branch touches."""

    _main: _Running
    _copy: _Running | None
    _now: _Running
    """One of those two."""
    _is_waiting: bool
    """Whether nothing but the copy has been touched since the last fork."""

    def __init__(self, size: tuple[int, int], memory: float = MEMORY) -> None:
        require({"bubblewrap": "bwrap", **DESKTOP}, "The desktop environment")
        self._size, self._sandbox, self._most_saved = size, Sandbox(memory), int(memory * 2**30 * _SAVED_SHARE)

    def start(self, task: RunnableTask) -> object:
        self._start = _Start(task, {}, [])
        for application in (each for each in task.applications.values() if each.first_run):
            if (key := application.model_dump_json()) not in _PROFILES:
                _PROFILES[key] = self._afresh().first_run(str(application.first_run))
            self._start.profiles.append(_PROFILES[key])
        prepared = self._afresh().begin()
        self._main.act(None)
        return {"desktop": prepared, "system": system_packages()}

    def screen(self) -> Pixels:
        return self._now.screen()

    def tree(self) -> str:
        return self._now.tree()

    def act(self, action: Action) -> None:
        self._now.act(action)

    def check(self, at_the_start: bool) -> Checked | None:
        self._is_waiting = False
        return self._now.check(at_the_start)

    def files(self) -> dict[str, str]:
        return self._now.files()

    def lacking(self, needs: list[str]) -> list[str]:
        return lacking(needs)

    def checkpoint(self) -> object:
        return self._now.path

    def fork(self, saved: object) -> None:
        path, copy, self._is_waiting = cast(_Path, saved), self._copy, True
        if not (copy and copy.rewind() and copy.is_on(path)):
            self._sandbox.keep_only(self._main.helper)
            self._copy = copy = self._new()
        self._now = copy
        if copy.follow(path):
            copy.save(self._most_saved)

    def restore(self, saved: object) -> None:
        is_waiting, self._is_waiting = self._is_waiting and self._main.path == saved, False
        if is_waiting:
            self._now = self._main
        else:
            self._sandbox.keep_only(*([self._copy.helper] if self._copy else []))
            self._main = self._now = self._new()
            self._main.follow(cast(_Path, saved))

    def close(self) -> None:
        self._sandbox.stop()

    def _new(self) -> _Running:
        return _Running(self._sandbox.start(), self._size, self._start)

    def _afresh(self) -> _Running:
        self._sandbox.keep_only()
        self._copy, self._is_waiting = None, False
        self._main = self._now = self._new()
        return self._main
