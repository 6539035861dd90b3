"""This side of the helper that runs inside a sandbox or a virtual machine. Its replies are not trusted."""

import base64
import json
import os
import socket
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from agentnet_wm.actions.gestures import Action
from agentnet_wm.collect.environments.events import events_of
from agentnet_wm.collect.environments.protocol import Checked, EnvironmentFault
from agentnet_wm.collect.guest.installed import lacking
from agentnet_wm.collect.tasks import Made, RunnableTask
from agentnet_wm.screens.decoding import Pixels
from agentnet_wm.trees.nodes import MAX_TREE_BYTES

GUEST = Path(__file__).parents[1] / "guest"

QUIET = 0.6  # seconds without a change. A tooltip takes half a second to come.
_COMMAND_SECONDS = 60
_LONGEST_LINE = 1 << 20
_MOST_BYTES = 200 << 20


class Helper:
    def __init__(self, patience: float) -> None:
        """`far_end` is for the process that runs the helper."""
        self._socket, self.far_end = socket.socketpair()
        self._replies, self._patience = self._socket.makefile("rb"), patience
        self.why_ended = "the environment ended"

    def descriptor(self) -> int | None:
        """The one that it sends as it starts in a sandbox, or None if it did not start."""
        self._socket.settimeout(120)
        with suppress(OSError):
            for descriptor in socket.recv_fds(self._socket, 1, 1)[1]:
                os.set_inheritable(descriptor, False)
                return descriptor
        return None

    def ask(
        self, name: str, limit: float = 120, most: int = MAX_TREE_BYTES, data: bytes = b"", **arguments: object
    ) -> Any:
        try:
            self._socket.settimeout(limit * self._patience)
            self._socket.sendall(json.dumps([name, arguments, len(data)]).encode() + b"\n" + data)
            reply = json.loads(self._replies.readline(_LONGEST_LINE))
            if not 0 <= reply["size"] <= most or len(data := self._replies.read(reply["size"])) < reply["size"]:
                raise ValueError
        except TimeoutError:
            self.close()
            raise EnvironmentFault(f"the environment did not answer within {limit * self._patience:g} s") from None
        except (OSError, ValueError, TypeError, KeyError):
            self.close()
            raise EnvironmentFault(self.why_ended) from None
        if "error" in reply:
            raise EnvironmentFault(str(reply["error"])[:300])
        return reply.get("result", data)

    @property
    def is_open(self) -> bool:
        return self._socket.fileno() >= 0 and not self._replies.closed

    def close(self) -> None:
        for each in (self._replies, self._socket, self.far_end):
            each.close()


class Helped:
    """An environment whose task is set up and checked by the helper."""

    _helper: Helper
    _task: RunnableTask

    def check(self, at_the_start: bool) -> Checked | None:
        if not (conditions := self._task.conditions):
            return None
        commands = list(conditions.values())
        met = self._helper.ask("check", _time_for(commands), commands=commands, seconds=_COMMAND_SECONDS)
        return Checked(dict(zip(conditions, map(bool, met), strict=True)))

    def files(self) -> dict[str, str]:
        """The start of each of the task's files, by its path."""
        return {str(path): str(text) for path, text in json.loads(self._helper.ask("files", most=1 << 27)).items()}

    def lacking(self, needs: list[str]) -> list[str]:
        return lacking(needs)

    def _take(self, task: RunnableTask) -> None:
        self._task, self._made = task, dict[tuple[str, Made], bytes]()

    def _prepare(self) -> object:
        task = self._task
        made = {name: content.text for name, content in task.files.items() if isinstance(content, Made)}
        given: dict[str, Any] = {"files": self._encoded(task.files), "setup": task.setup, "launch": task.launch}
        limit = _time_for(task.setup + task.launch)
        home = str(self._helper.ask("prepare", limit, made=list(made), seconds=_COMMAND_SECONDS, **given))
        return [home, made] if made else home

    def _encoded(self, files: Mapping[str, bytes | Made]) -> dict[str, str]:
        """Each is made once, so that every copy of the environment gets the same bytes."""
        found = {}
        for name, content in files.items():
            if isinstance(content, Made) and (name, content) not in self._made:
                self._made[name, content] = self._helper.ask("make", most=_MOST_BYTES, path=name, text=content.text)
            found[name] = base64.b64encode(self._made[name, content] if isinstance(content, Made) else content).decode()
        return found


class HelpedDesktop(Helped):
    """What `desktop` and `vm` have in common: all but starting and undoing."""

    def __init__(self, size: tuple[int, int]) -> None:
        self._size = size

    def screen(self) -> Pixels:
        width, height = self._size
        data = self._helper.ask("pixels", most=width * height * 4)
        if len(data) != width * height * 4:
            raise EnvironmentFault("the desktop sent a damaged screen")
        return np.ascontiguousarray(np.frombuffer(data, np.uint8).reshape(height, width, 4)[:, :, 2::-1])

    def tree(self) -> str:
        return str(self._helper.ask("tree").decode(errors="replace"))

    def _open(self, patience: float) -> None:
        self._helper.ask("open", width=self._size[0], height=self._size[1], patience=patience)

    def _install(self) -> None:
        self._helper.ask("install", applications=[each.model_dump(mode="json") for each in self._task.known.values()])

    def _first_run(self, command: str) -> bytes:
        return bytes(self._helper.ask("first_run", _time_for([command]), _MOST_BYTES, command=command, seconds=120))

    def _prepare(self) -> object:
        task = self._task
        if site := self._encoded(task.site_files):
            self._helper.ask("serve", files=site)
        records = {name: each.model_dump(mode="json") for name, each in task.applications.items()}
        return {"size": self._size, "home": super()._prepare(), "site": site, "launch": task.launch, **records}

    def _send(self, action: Action) -> None:
        events = events_of(action)
        self._helper.ask("act", 120 + len(events), events=events)

    def _settle(self, expected: Sequence[int] = ()) -> tuple[int, ...]:
        """The screen's checksum; several if it blinks, and none if it never came to rest."""
        return tuple(map(int, self._helper.ask("settle", quiet=QUIET, expected=expected)))


def _time_for(commands: list[str]) -> float:
    return (_COMMAND_SECONDS + 10) * (len(commands) + 1)
