"""What the collector asks of an environment."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

from agentnet_wm.actions.gestures import Action
from agentnet_wm.collect.tasks import RunnableTask
from agentnet_wm.core.errors import Error
from agentnet_wm.screens.decoding import Pixels
from agentnet_wm.states.seen import TerminalView


class EnvironmentFault(Error):
    """This walk cannot go on, though the next one may."""


@dataclass(frozen=True)
class Checked:
    met: Mapping[str, bool]
    """By the condition's name."""
    score: float | None = None
    """For an environment that scores the task itself."""


@runtime_checkable
class Environment(Protocol):
    def start(self, task: RunnableTask) -> object:
        """Prepare the task afresh. Returns a JSON value that describes the result, to be hashed."""

    def screen(self) -> Pixels | TerminalView: ...

    def tree(self) -> str | None:
        """The accessibility tree, as XML."""

    def act(self, action: Action) -> None:
        """It returns once the screen has settled."""

    def checkpoint(self) -> object:
        """A token for the present state."""

    def restore(self, saved: object) -> None: ...

    def check(self, at_the_start: bool) -> Checked | None:
        """None if it cannot tell. It may change the state, as the collector restores that afterwards."""

    def close(self) -> None:
        """End whatever it started. It may be called from another thread, to interrupt."""


@runtime_checkable
class Forking(Protocol):
    """An environment that tries each branch on a copy, so that the main path never has to be undone."""

    def fork(self, saved: object) -> None:
        """Go on in a copy of the present state, which is `saved`. Restoring that returns to the original."""


@runtime_checkable
class Installed(Protocol):
    """One that knows what is installed in it."""

    def lacking(self, needs: list[str]) -> list[str]:
        """Those of the packages and paths that are not."""
