"""A user's own OSWorld environment, with its tasks, set-up and evaluators."""

import socket
import subprocess
import sys
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple, cast

import numpy as np

from agentnet_wm.actions.canonical import code_of
from agentnet_wm.actions.gestures import Action, End, Hold, Keys, Type, Wait
from agentnet_wm.collect.environments.events import ending_of, events_of
from agentnet_wm.collect.environments.helper import GUEST
from agentnet_wm.collect.environments.protocol import Checked, EnvironmentFault
from agentnet_wm.collect.halts import Halt
from agentnet_wm.collect.tasks import RunnableTask
from agentnet_wm.core.errors import Error
from agentnet_wm.core.work import pause as sleep
from agentnet_wm.screens.decoding import BadScreen, Pixels, ScreenDecoder, pixel_hash

_PROMPT = b"(qemu) "
_PACE = "lambda is_stroke: time.sleep(0.02 if is_stroke else 0.1)"  # the second is pyautogui's pause
_LOOK_EVERY, _PATIENCE = 0.2, 10  # seconds, in waiting for a screen that is known


class _Step(NamedTuple):
    action: Action | None
    """None for the set-up."""
    screen: str | None = None
    """A digest of the screen that it led to."""


class _Saved(NamedTuple):
    snapshot: str | None
    path: tuple[_Step, ...]


class OSWorld:
    """OSWorld's `DesktopEnv`, as the `env` of `collect`. It stays yours to close.

    It undoes with the provider's snapshots on VMware and VirtualBox, and elsewhere, as on Docker, by a reset and a
    replay. Each action is parsed and sent as input events, so no text of a model's is run.

    Args:
        env: A `DesktopEnv` with the action space "pyautogui".
        monitor: The address of a QEMU monitor behind it, as "host:port", to undo with. No stock provider has one.
        hide: A box, as x, y, width and height, that is painted black in every screenshot. Put it over the clock, since
            a restored screen must match in every pixel.
        pause: The seconds to wait after each action.
        after_reset, before_score: The seconds to wait for the task's programs to start, and before the evaluator is
            asked. The defaults are those of OSWorld's own runner.

    Example:
        wm.collect("evaluation_examples/examples/os", "batch-005", env=wm.OSWorld(desktop_env), policy=my_policy)
    """

    def __init__(
        self,
        env: Any,
        *,
        monitor: str | None = None,
        hide: tuple[int, int, int, int] | None = None,
        pause: float = 2,
        after_reset: float = 60,
        before_score: float = 20,
    ) -> None:
        if getattr(env, "action_space", "pyautogui") != "pyautogui":
            raise Error(f'The DesktopEnv should have action_space="pyautogui", not {env.action_space!r}.')
        if monitor and not monitor.rpartition(":")[2].isdecimal():
            raise Error(f'monitor should be "host:port", not {monitor!r}.')
        self._env, self._monitor, self.hide, self._provider = env, monitor, hide, getattr(env, "provider_name", None)
        self._pause, self._after_reset, self._before_score = pause, after_reset, before_score
        self.size = getattr(env, "screen_width", 1920), getattr(env, "screen_height", 1080)
        self._path: tuple[_Step, ...] = (_Step(None),)
        self._snapshots: list[str] = []
        self._last_screen: str | None = None
        self._awaited: Pixels | None = None

    def start(self, task: RunnableTask) -> object:
        """Reset the desktop for the `task`."""
        while self._snapshots:
            self._ask_qemu(f"delvm {self._snapshots.pop()}")
        self._task, self._path, self._awaited = task, (_Step(None),), None
        self._reset()
        sleep(self._after_reset)
        system = [getattr(self._env, name, None) for name in ("os_type", "snapshot_name")]
        return {"osworld": list(map(str, system)), "config": task.given.get("config"), "hide": self.hide}

    def screen(self) -> Pixels:
        """The screenshot, as pixels."""
        pixels, self._awaited = self._screenshot() if self._awaited is None else self._awaited, None
        self._last_screen = pixel_hash(pixels)
        return pixels

    def tree(self) -> str | None:
        """The accessibility tree, unless the environment was made without."""
        return self._env.controller.get_accessibility_tree() if getattr(self._env, "require_a11y_tree", True) else None

    def act(self, action: Action) -> None:
        """Do the `action`, or raise."""
        self._send(action)
        self._path += (_Step(action),)

    def checkpoint(self) -> object:
        """A token for the present state."""
        name = f"collect-{uuid.uuid4().hex[:12]}"
        self._path = (*self._path[:-1], self._path[-1]._replace(screen=self._last_screen))
        if self._monitor:
            self._ask_qemu(f"savevm {name}")
            self._snapshots.append(name)
        elif self._provider == "vmware":
            self._vmrun("snapshot", name)
        elif self._provider == "virtualbox":
            with _of_the_provider("take a snapshot"):
                self._env._save_state(name)
        else:
            return _Saved(None, self._path)
        return _Saved(name, self._path)

    def restore(self, saved: object) -> None:
        """Go back to a state that was `saved`."""
        snapshot, self._path = cast(_Saved, saved)
        if snapshot is None:
            self._reset()
            self._wait_for(self._path[0].screen, self._after_reset)
            sleep(self._pause)
            for before, step in pairwise(self._path):
                self._wait_for(before.screen, _PATIENCE)
                self._send(cast(Action, step.action))
        elif self._monitor:
            self._ask_qemu(f"loadvm {snapshot}")
        else:
            self._revert(snapshot)
        self._awaited = self._wait_for(self._path[-1].screen, _PATIENCE)

    def check(self, at_the_start: bool) -> Checked | None:
        """The evaluator's score. It is not asked `at_the_start`, as it may take minutes."""
        if at_the_start or "evaluator" not in self._task.given:
            return None
        sleep(self._before_score)
        # An infeasible task is scored by whether the last of these is FAIL.
        actions = (step.action for step in self._path if step.action)
        self._env.action_history = [(ending_of(action) or "").upper() or code_of(action) for action in actions]
        score = float(self._env.evaluate())
        self._screenshot()  # its getters take a guest that is gone for a file that is missing
        return Checked({}, min(max(score, 0), 1))

    def close(self) -> None:
        """Nothing was started here."""

    def _send(self, action: Action) -> None:
        """Not through `step`, which does not say whether the guest ran it."""
        controller, events = self._env.controller, events_of(action)
        self._env.is_environment_used, self._awaited = True, None
        if action.gestures == (Wait(),):
            sleep(self._pause)
        elif events:
            if getattr(self._env, "os_type", "Ubuntu") == "Ubuntu":  # there pyautogui drops some keys and swaps others
                code = f"{(GUEST / 'hands.py').read_text('utf-8')}\nHands({_PACE}).send({events!a})"
            else:
                code = _checked_pyautogui(action)
            usual, controller.retry_times = controller.retry_times, 1  # or a lost reply would have it done twice
            try:
                done = controller.execute_python_command(f"\n{code}")
            finally:
                controller.retry_times = usual
            if not done or done.get("returncode") != 0:
                self._screenshot()
                said = str((done or {}).get("error") or "it gave no answer").strip().rpartition("\n")[2]
                raise EnvironmentFault(f"the guest did not run the action: {said[:200]}")
        sleep(self._pause)

    def _screenshot(self) -> Pixels:
        if not (file := self._env.controller.get_screenshot()):
            self._reset()  # which stops the run, unless it was this walk that broke the guest
            raise EnvironmentFault("the guest stopped answering")
        try:
            pixels = np.array(ScreenDecoder().pixels(file))
        except BadScreen as fault:
            raise EnvironmentFault(f"the screenshot {fault}") from None
        if self.hide:
            x, y, width, height = self.hide
            pixels[y : y + height, x : x + width] = 0
        return pixels

    def _wait_for(self, screen: str | None, seconds: float) -> Pixels | None:
        """A screen that is known ends the wait as it shows. With a blinking caret, it may not show a moment later."""
        end = time.monotonic() + seconds
        while screen and time.monotonic() < end:
            if pixel_hash(pixels := self._screenshot()) == screen:
                return pixels
            sleep(_LOOK_EVERY)
        return None

    def _reset(self) -> None:
        env = self._env
        self._revert(env.snapshot_name)
        env.is_environment_used = False  # or it would revert once more
        needed = {"id": self._task.fields.split_key, "evaluator": {"func": "infeasible"}}
        try:
            env.reset(task_config=deepcopy(needed | self._task.given))  # its set-up adds to the lists in there
        except Exception as error:
            if "Failed to download" in str(error):  # it does not say why, and an outage would use up every task
                raise Halt(f"{error} If that file is gone for good, leave out the task {needed['id']}.") from error
            raise
        finally:
            env.is_environment_used = True
            if not env.controller.get_screenshot():
                raise Halt("OSWorld's guest does not answer after a reset.")

    def _revert(self, snapshot: str) -> None:
        """Docker's provider takes no notice of the name, and starts a new container."""
        usual, self._env.snapshot_name = self._env.snapshot_name, snapshot
        try:
            with _of_the_provider("start its machine"):
                if self._provider == "vmware":
                    self._vmrun("revertToSnapshot", snapshot)
                else:
                    self._env._revert_to_snapshot()
                self._env._start_emulator()
        finally:
            self._env.snapshot_name = usual

    def _vmrun(self, verb: str, snapshot: str) -> None:
        """The provider neither waits for it to end, nor reads its status."""
        command = ["vmrun", "-T", "fusion" if sys.platform == "darwin" else "ws", verb, self._env.path_to_vm, snapshot]
        if (done := subprocess.run(command, capture_output=True, text=True, errors="replace")).returncode:
            raise Halt(f"vmrun {verb} failed: {(done.stdout + done.stderr).strip().removesuffix('.')}.")

    def _ask_qemu(self, line: str) -> None:
        """The monitor echoes the line, and then prints nothing unless it failed."""
        host, _, port = str(self._monitor).rpartition(":")
        try:
            with socket.create_connection((host, int(port)), timeout=300) as monitor:
                _until_the_prompt(monitor)
                monitor.sendall(f"{line}\n".encode())
                said = _until_the_prompt(monitor).partition("\n")[2].strip()
        except OSError as error:
            advice = "Without monitor=, it undoes by replay."
            raise Halt(f"No QEMU monitor answers at {self._monitor} ({error.strerror or error}). {advice}") from None
        if said:
            raise Halt(f"QEMU could not {line}: {said}.")


@contextmanager
def _of_the_provider(doing: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise Halt(f"OSWorld's provider could not {doing}: {type(error).__name__}: {error}.") from error


def _checked_pyautogui(action: Action) -> str:
    """For a guest with no X server. It fails on a key that pyautogui would skip."""
    gestures, keys = [], set[str | None]()
    for gesture in (each for each in action.gestures if not isinstance(each, End)):
        match gesture:
            case Keys(names, together):
                gesture = Keys(tuple(str(name).lower() for name in names), True) if together else gesture
                keys |= set(gesture.names)
            case Hold(name):
                keys.add(name)
            case Type(text):
                keys |= set(str(text))
        gestures.append(gesture)
    check = (
        f"for key in {sorted(map(str, keys))!a}: assert pyautogui.isValidKey(key), f'pyautogui has no key {{key!a}}'"
    )
    return f"{check}\n{code_of(replace(action, gestures=tuple(gestures)))}"


def _until_the_prompt(monitor: socket.socket) -> str:
    said = b""
    while not said.endswith(_PROMPT):
        if not (more := monitor.recv(1 << 16)):
            raise ConnectionError("it hung up")
        said += more
    return said.removesuffix(_PROMPT).decode(errors="replace")
