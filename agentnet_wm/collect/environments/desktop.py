"""A desktop in a sandbox on this machine. Its copies are made by replay."""

from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import NamedTuple, cast

from agentnet_wm.actions.gestures import Action
from agentnet_wm.collect.environments.backing_out import steps_back
from agentnet_wm.collect.environments.helper import HelpedDesktop, Helper
from agentnet_wm.collect.environments.packages import DESKTOP, require
from agentnet_wm.collect.environments.protocol import Checked, EnvironmentFault
from agentnet_wm.collect.environments.sandbox import MEMORY, Sandbox, system_packages
from agentnet_wm.collect.guest.installed import lacking
from agentnet_wm.collect.tasks import Made, RunnableTask
from agentnet_wm.screens.decoding import Pixels

_MOST_ESCAPES = 3
_PROFILES: dict[str, bytes] = {}
"""What each application wrote at its first start, so that no copy has to wait for that."""


class _Step(NamedTuple):
    action: Action | None
    """None for the set-up, and where reading the tree changed the screen."""
    checksums: tuple[int, ...]
    """Of the screen that it led to."""


_Path = tuple[_Step, ...]


class _Look(NamedTuple):
    path: _Path
    tree: str
    pointer: object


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
        self.look: _Look | None = None
        """Its latest tree."""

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
        self.look = _Look(self.path, tree, self._helper.ask("pointer"))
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

    def unseen(self) -> object:
        return self._helper.ask("unseen")

    def has_backed_out(self, through: _Look, to: _Look, unseen: object) -> bool:
        """To the same pixels, tree, files, clipboards and focus."""
        checksums, self.path = through.path[-1].checksums, through.path
        times = 0 if self.look and self.look.tree == through.tree else _MOST_ESCAPES
        with suppress(EnvironmentFault):
            if checksums and self._helper.ask("escape", most_times=times, to=through.pointer, expected=checksums):
                return self.follow(to.path) and self.unseen() == unseen and super().tree() == to.tree
        return False


class _Branch(NamedTuple):
    copy: _Running
    start: _Path
    unseen: object


class Desktop:
    """The main path has a desktop of its own. While a branch runs on a copy, the next copy is being made."""

    _main: _Running
    _now: _Running
    """The main path's, or a branch's."""
    _is_waiting: bool
    """Whether nothing but copies has been touched since the last fork."""

    def __init__(self, size: tuple[int, int], memory: float = MEMORY) -> None:
        require({"bubblewrap": "bwrap", **DESKTOP}, "The desktop environment")
        self._size, self._sandbox, self._meanwhile = size, Sandbox(memory), ThreadPoolExecutor(1)
        self._branch: _Branch | None = None
        self._kept: _Running | None = None
        self._coming: tuple[_Running, Future[bool]] | None = None

    def start(self, task: RunnableTask) -> object:
        self._start = _Start(task, {}, [])
        for application in (each for each in task.applications.values() if each.first_run):
            if (key := application.model_dump_json()) not in _PROFILES:
                _PROFILES[key] = self._afresh().first_run(str(application.first_run))
            self._start.profiles.append(_PROFILES[key])
        self._looks, prepared = dict[int, _Look](), self._afresh().begin()
        self._main.act(None)
        return {"desktop": prepared, "system": system_packages()}

    def screen(self) -> Pixels:
        return self._now.screen()

    def tree(self) -> str:
        tree = self._now.tree()
        if self._now is self._main and self._main.look:
            self._looks[len(self._main.path)] = self._main.look
        return tree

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
        path, last, self._branch, self._is_waiting = cast(_Path, saved), self._branch, None, True
        if self._kept and self._kept.is_on(path):
            self._now, self._kept = self._kept, None
        elif last and ((last.copy.is_on(path) and last.start != path) or self._has_backed_out(last, path)):
            self._now = last.copy
        elif self._coming and (coming := self._coming):
            self._now, self._coming = coming[0], None
            coming[1].result()
            self._now = self._now if self._now.is_on(path) else self._new()
        else:
            self._now = self._new()
        self._end_the_unneeded()
        if not self._coming:
            self._coming = (copy := self._new()), self._meanwhile.submit(copy.follow, path)
        self._now.follow(path)
        self._branch = _Branch(self._now, path, self._now.unseen())

    def keep_copy(self) -> None:
        if self._branch and not self._way_back(self._branch):
            self._kept = self._branch.copy

    def restore(self, saved: object) -> None:
        is_waiting, self._is_waiting = self._is_waiting and self._main.path == saved, False
        if is_waiting:
            self._now = self._main
        else:
            self._main = self._now = self._new()
            self._end_the_unneeded()
            self._main.follow(cast(_Path, saved))

    def close(self) -> None:
        self._sandbox.stop()

    def _new(self) -> _Running:
        return _Running(self._sandbox.start(), self._size, self._start)

    def _afresh(self) -> _Running:
        self._sandbox.keep_only()
        self._branch, self._kept, self._coming, self._is_waiting = None, None, None, False
        self._main = self._now = self._new()
        return self._main

    def _end_the_unneeded(self) -> None:
        copies = self._kept, *(each[0] for each in (self._branch, self._coming) if each)
        self._sandbox.keep_only(*(each.helper for each in (self._main, self._now, *copies) if each))

    def _way_back(self, branch: _Branch) -> tuple[_Look, _Look] | None:
        """The state that Escape should lead to, and the branch's start."""
        (copy, start, _), steps = branch, branch.copy.path[len(branch.start) :]
        looks = [look for length, look in sorted(self._looks.items()) if look.path == start[:length]]
        if not (looks and looks[-1].path == start and len(steps) == 1 and (action := steps[0].action)):
            return None
        after = copy.look.tree if copy.look and copy.look.path == copy.path else None
        back = steps_back([look.tree for look in looks], action, after) if after else None
        return None if back is None else (looks[-1 - back], looks[-1])

    def _has_backed_out(self, branch: _Branch, path: _Path) -> bool:
        way = self._way_back(branch) if branch.start == path else None
        return way is not None and branch.copy.has_backed_out(*way, branch.unseen)
