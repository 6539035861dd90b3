"""What a policy is shown, and what it gives back."""

import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from typing import NamedTuple

from agentnet_wm.collect.environments.protocol import TerminalView
from agentnet_wm.core.errors import Error
from agentnet_wm.core.geometry import Box, Point
from agentnet_wm.trees.diffs import tree_in
from agentnet_wm.trees.element import Node
from agentnet_wm.trees.nodes import Tree
from agentnet_wm.trees.targets import Target, target_at

_CONTROLS = {
    "push-button", "button", "toggle-button", "check-box", "radio-button", "combo-box", "entry", "text", "slider",
    "password-text", "spin-button", "link", "menu", "menu-item", "check-menu-item", "radio-menu-item", "page-tab",
    "list-item", "tree-item", "table-cell", "table-column-header", "icon",
}  # fmt: skip
_KEYS = ("screenshot", "accessibility_tree", "accessibility_text")
_MOST_ELEMENTS = 500
_MOST_TEXT = 200


class Control(NamedTuple):
    """An element that can be clicked."""

    role: str
    name: str
    text: str
    bounds: Box

    @property
    def centre(self) -> Point:
        return Point(self.bounds.x + self.bounds.width // 2, self.bounds.y + self.bounds.height // 2)

    def __str__(self) -> str:
        text = f" text={json.dumps(self.text, ensure_ascii=False)}" if self.text not in ("", self.name) else ""
        return f"{self.role} {json.dumps(self.name, ensure_ascii=False)}{text}"


@dataclass(frozen=True, eq=False)
class Seen(Mapping[str, object]):
    """One screen. It also reads as OSWorld's dict."""

    screenshot: bytes | None = field(repr=False)
    """A PNG file. A terminal has none, and no size."""
    accessibility_tree: str | None = field(repr=False)
    size: tuple[int, int] | None
    digest: str
    terminal: TerminalView | None = None

    @cached_property
    def tree(self) -> Tree | None:
        return tree_in(self.accessibility_tree)

    @property
    def is_bare(self) -> bool:
        """Whether the desktop is known to have no window."""
        return bool(self.tree and self.tree.root.has("showing") and self.tree.showing.total() == 1)

    @cached_property
    def controls(self) -> list[Control]:
        """Those that are enabled, on the screen, and not behind a modal dialog."""
        if not (self.size and (tree := self.tree)):
            return []
        modal = [window for window in tree.windows() if window.has("modal") and window.has("showing")]
        usable = (node for window in tree.windows() if not (modal and window.role == "frame") for node in window.walk())
        controls = (each for each in map(_control, usable) if each and Box(0, 0, *self.size).contains(each.centre))
        return list(islice(controls, _MOST_ELEMENTS))

    @cached_property
    def elements(self) -> list[Control]:
        """The controls that nothing covers. They take much longer to find."""
        found = {
            control.centre: control
            for control in self.controls
            if self.tree and target_at(self.tree, control.centre) == Target(control.role, control.name, control.bounds)
        }
        return sorted(found.values(), key=lambda control: (control.bounds.y, control.bounds.x))

    @property
    def accessibility_text(self) -> str:
        """The elements, numbered from 1; or a terminal's text."""
        if self.terminal:
            return self.terminal.text
        return "\n".join(f"{number}. {control}" for number, control in enumerate(self.elements, 1))

    def __getitem__(self, key: str) -> object:
        if key not in _KEYS:
            raise KeyError(key)
        return getattr(self, key)

    def __iter__(self) -> Iterator[str]:
        return iter(_KEYS)

    def __len__(self) -> int:
        return len(_KEYS)


def _control(node: Node) -> Control | None:
    box = node.bounds if node.role in _CONTROLS and node.has("showing") and node.has("enabled") else None
    return Control(node.role, node.name, node.text.strip()[:_MOST_TEXT], box) if box and box.area > 1 else None


@dataclass(frozen=True)
class State:
    """What a policy gets. It has nothing of the task's conditions or solution.

    Attributes:
        instruction, hint: The task's. The hint may be None.
        observation: The screen now. It has `screenshot` (a PNG file's bytes), `size`, `accessibility_tree` (XML),
            `elements` (each with a `role`, a `name`, `bounds` and a `centre`) and `accessibility_text`, their numbered
            list. It also reads as OSWorld's dict. In a terminal it has only `accessibility_text`, the terminal's text.
        history: The actions on the path to this screen.
        feedback: None before a rollback. After one, it says what was left unmet.
        avoid: The actions that were proposed here already, when a different one is wanted. Otherwise it is empty.
    """

    instruction: str
    hint: str | None
    observation: Seen
    history: tuple[str, ...]
    feedback: str | None = None
    avoid: tuple[str, ...] = ()


class Proposal(NamedTuple):
    action: str
    words: str | None = None


Policy = Callable[[State], object]


def proposal_in(reply: object) -> Proposal:
    match reply:
        case str(action):
            return Proposal(action)
        case (str(action), str() | None as words):
            return Proposal(action, words)
    raise Error(f"a policy should return an action, or an action and its words, as text; not {type(reply).__name__}")
