"""A desktop in a sandbox on this machine. Its copies are made by replay."""

from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple, cast

from agentnet_wm.actions.gestures import Action
from agentnet_wm.collect.applications.records import Application
from agentnet_wm.collect.environments.events import Event
from agentnet_wm.collect.environments.helper import HelpedDesktop, Helper
from agentnet_wm.collect.environments.packages import DESKTOP, require
from agentnet_wm.collect.environments.protocol import EnvironmentFault
from agentnet_wm.collect.environments.sandbox import MEMORY, Sandbox, system_packages
from agentnet_wm.collect.tasks import RunnableTask
from agentnet_wm.trees.diffs import tree_in
from agentnet_wm.trees.targets import target_at

_POINTING = ("click", "right_click", "double_click", "scroll", "move")
_MENU_ITEM = "menu-item name="
_PROFILES: dict[str, bytes] = {}


class _Step(NamedTuple):
    action: Action | None
    """None for the set-up."""
    checksums: tuple[int, ...]
    """Of the screen that it led to."""


_Path = tuple[_Step, ...]


@dataclass(eq=False)
class _Copy:
    helper: Helper
    start: _Path
    unseen: list[object]
    """As the helper gave it at the start."""
    path: _Path
    tree: str | None = None
    """Of the screen that it shows now."""


class Desktop(HelpedDesktop):
    def __init__(self, size: tuple[int, int], memory: float = MEMORY) -> None:
        super().__init__(size)
        require({"bubblewrap": "bwrap", **DESKTOP}, "The desktop environment")
        self._sandbox = Sandbox(memory)
        self._path: _Path = ()
        self._last: _Copy | None = None
        self._kept: _Copy | None = None
        self._tree: tuple[_Path, str] = (), ""
        """The main path's latest."""

    def start(self, task: RunnableTask) -> object:
        self._take(task)
        self._last = self._kept = None
        self._profiles = [self._profile(each) for each in task.applications.values() if each.first_run]
        prepared = self._begin(self._sandbox.restart())
        self._path = (_Step(None, self._settle()),)
        return {"desktop": prepared, "system": system_packages()}

    def act(self, action: Action) -> None:
        if copy := self._copy:
            copy.path, copy.tree = (), None  # until the action is known to have ended
        self._send(action)
        self._path += (_Step(action, self._settle()),)
        if copy:
            copy.path = self._path

    def tree(self) -> str:
        tree = super().tree()
        if copy := self._copy:
            copy.tree = tree
        else:
            self._tree = self._path, tree
        return tree

    def checkpoint(self) -> object:
        return self._path

    def fork(self, saved: object) -> None:
        """Replay is what costs most, so a copy that is there already is used where that is safe."""
        last, kept, self._last = self._last, self._kept, None
        self._kept = kept if kept and kept.start is saved else None
        ready = next((each for each in (last, kept) if each and each.path == saved and each.start is not saved), None)
        again = ready or (last if last and last.start is saved and self._has_backed_out(last) else None)
        self._helper = self._sandbox.fork(saved, self._spared, again.helper if again else None)
        if not again:
            self._replay(self._helper)
        self._last = _Copy(self._helper, self._path, self._helper.ask("unseen"), self._path)

    def keep_copy(self) -> None:
        if (copy := self._copy) and self._way_back(copy) is None:
            self._kept = copy

    def restore(self, saved: object) -> None:
        self._path = cast(_Path, saved)
        if original := self._sandbox.back_to(saved, self._spared):
            self._helper = original
        else:
            self._last = self._kept = None
            self._replay(self._sandbox.restart())

    def close(self) -> None:
        self._sandbox.stop()

    @property
    def _copy(self) -> _Copy | None:
        """If that is what is being acted on."""
        return self._last if self._last and self._last.helper is self._helper else None

    @property
    def _spared(self) -> list[Helper]:
        return [copy.helper for copy in (self._last, self._kept) if copy]

    def _way_back(self, copy: _Copy) -> list[Event] | None:
        """If its branch only opened a menu, or did nothing. Keys and buttons may do what nothing shows."""
        (path, before), [*_, x, y] = self._tree, copy.unseen
        action = copy.path[-1].action if len(copy.path) == len(copy.start) + 1 else None
        if not (action and action.point and copy.tree and path == copy.start and action.kind in _POINTING):
            return None
        back = ("move", x, y, True, True)
        if copy.tree.count(_MENU_ITEM) > before.count(_MENU_ITEM):
            return [("tap", "Escape"), back]
        target = (tree := tree_in(before)) and tree.showing and target_at(tree, action.point)
        is_harmless = action.kind == "scroll" or bool(target and "button" not in target.role)
        return [back] if copy.tree == before and is_harmless else None

    def _has_backed_out(self, copy: _Copy) -> bool:
        """To the same pixels, tree, files, clipboards and focus."""
        with suppress(EnvironmentFault):
            if events := self._way_back(copy):
                self._helper, (*_, (_, checksums)) = copy.helper, copy.start
                self._helper.ask("act", events=events)
                is_back = bool(checksums) and self._settle(checksums) == checksums
                return is_back and self._helper.ask("unseen") == copy.unseen and super().tree() == self._tree[1]
        return False

    def _replay(self, helper: Helper) -> None:
        """Each screen on the way is known, so the next action can follow as soon as it shows."""
        self._begin(helper)
        for action, checksums in self._path:
            if action:
                self._send(action)
            self._settle(checksums)

    def _begin(self, helper: Helper) -> object:
        self._open_in(helper)
        for profile in self._profiles:
            self._helper.ask("unpack", data=profile)
        return self._prepare()

    def _profile(self, application: Application) -> bytes:
        """What it writes at its first start, so that no copy has to wait for that."""
        if (key := application.model_dump_json()) not in _PROFILES:
            self._open_in(self._sandbox.restart())
            _PROFILES[key] = self._first_run(str(application.first_run))
        return _PROFILES[key]

    def _open_in(self, helper: Helper) -> None:
        self._helper = helper
        self._open(patience=1)
        self._install()
