"""One screen, with its tree and the elements that can be clicked."""

import json
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from itertools import islice
from typing import NamedTuple

from agentnet_wm.core.errors import Error
from agentnet_wm.core.geometry import Box, Point
from agentnet_wm.screens.decoding import SIGNATURE, Pixels, ScreenDecoder
from agentnet_wm.screens.image_files import ScreenEncoder
from agentnet_wm.screens.sizes import Geometry, Native, placed, placement_of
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


class TerminalView(NamedTuple):
    text: str
    entries: tuple[str, ...] = ()
    """Of the working directory. A folder's name ends in a slash."""


class Seen(Mapping[str, object]):
    """It also reads as OSWorld's dict."""

    def __init__(
        self,
        screen: bytes | Pixels | Callable[[], bytes] | None,
        tree: str | Callable[[], str | None] | None,
        size: tuple[int, int] | None,
        digest: str = "",
        terminal: TerminalView | None = None,
        is_predicted: bool = False,
    ) -> None:
        """A dataset's files are read when they are first needed. Predicted pixels need not have the `size`."""
        self._screen, self._tree, self._arrays = screen, tree, dict[Geometry, Pixels]()
        self.size, self.digest, self.terminal, self.is_predicted = size, digest, terminal, is_predicted
        self.targets = dict[str, dict[str, object] | None]()
        """By action, where a dataset has them."""

    @property
    def has_screen(self) -> bool:
        return self._screen is not None

    @property
    def is_empty(self) -> bool:
        """As after a prediction that cannot be used."""
        return not (self.has_screen or self.terminal or self.accessibility_tree)

    @cached_property
    def screenshot(self) -> bytes | None:
        """A PNG file. A terminal has none, and no size."""
        file = self._screen() if callable(self._screen) else self._screen
        if file is None or (isinstance(file, bytes) and file.startswith(SIGNATURE)):
            return file
        return ScreenEncoder().png(self.pixels(Native()))

    @cached_property
    def accessibility_tree(self) -> str | None:
        return self._tree() if callable(self._tree) else self._tree

    def pixels(self, geometry: Geometry) -> Pixels:
        """As training has them. They are kept, so they must not be changed."""
        if self._screen is None or not self.size:
            raise Error("This state has no screen" + ", since the model predicted no image" * self.is_predicted + ".")
        if geometry not in self._arrays:
            given = self._screen() if callable(self._screen) else self._screen
            whole = ScreenDecoder().pixels(given) if isinstance(given, bytes) else given
            self._arrays[geometry] = placed(whole, placement_of(geometry, *self.size))
        return self._arrays[geometry]

    def without_bars(self, predicted: Pixels) -> Pixels:
        """A model predicts at the size that it asked for."""
        asked = (geometry for geometry, pixels in list(self._arrays.items()) if pixels.shape == predicted.shape)
        geometry = next(asked, None)
        return predicted[placement_of(geometry, *self.size).screen.slices] if geometry and self.size else predicted

    def __repr__(self) -> str:
        return f"<Seen: {'predicted' if self.is_predicted else 'real'}, {self.size or 'no screen'}>"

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
