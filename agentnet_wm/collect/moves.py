"""What a person could do on a screen: the actions that each element allows, or that its pixels suggest."""

import random
import re
from collections.abc import Iterator, Sequence
from itertools import starmap
from typing import NamedTuple

import numpy as np

from agentnet_wm.core.geometry import Box, Point
from agentnet_wm.screens.decoding import opened, rgb_pixels
from agentnet_wm.states.seen import Control, Seen
from agentnet_wm.trees.element import Node
from agentnet_wm.trees.nodes import Tree
from agentnet_wm.trees.targets import field_typed_into

MENU_ITEMS = ("menu-item", "check-menu-item", "radio-menu-item")

_ITEMS = ("table-cell", "list-item", "tree-item", "icon")
_FIELDS = ("text", "entry", "spin-button")
_BESIDES_A_CLICK = {
    "doubleClick": (*_ITEMS, *_FIELDS),
    "rightClick": (*_ITEMS, *_FIELDS, "link", "page-tab", "table-column-header"),
    "scroll": ("spin-button", "slider", "combo-box"),
    "drag": (*_ITEMS, "slider", "table-column-header"),
}
# These hold content, and what happens depends on where in them the pointer is.
_SURFACES = (
    "paragraph", "heading", "shape", "static", "drawing-area", "document-text", "document-web", "document-presentation",
    "document-spreadsheet", "tree-table", "table", "tree", "list", "text",
)  # fmt: skip
# How likely a move is to change the elements on the screen, before anything is known of the application.
_CLICKS = {
    0.9: ("menu", "check-box", "combo-box", "check-menu-item", "toggle-button"),
    0.7: ("page-tab", "radio-button", "radio-menu-item", "link", *_ITEMS),
    0.45: ("menu-item", "push-button", "button", "table-column-header", "slider", "mark"),
}
_OTHER_POINTING = {"rightClick": 0.6, "doubleClick": 0.4, "drag": 0.35, "scroll": 0.3, "click": 0.12}
_KEYS = {
    "tab": 0.25,
    "down": 0.35,
    "right": 0.25,
    "enter": 0.5,
    "esc": 0.1,
    "end": 0.2,
    "delete": 0.3,
    "backspace": 0.4,
}
_KEYS_IN_A_MENU = {"down": 0.85, "up": 0.75, "right": 0.3, "left": 0.3, "esc": 0.05}
_TYPING, _SHORTCUT, _ASIDE = 0.95, 0.5, 0.25  # the last multiplies that of what is outside the open dialog
_LEAVES = re.compile(r"(cancel|close|no|ok|help)$", re.IGNORECASE)
_OPENS = ("...", "…")
_TEXTS = {
    "mail": ("shop@example.org",),
    "address|url|location": ("localhost:8000\n", "file:///home/user/\n", "/home/user/\n"),
    "name box": ("B4\n", "A1:C3\n"),
    "font size|size|width|height|number|packets|amount": ("12", "20", "3"),
}
_CELL, _CONTRAST, _TITLE_BAR = 16, 48, 32


class PossibleMove(NamedTuple):
    kind: str
    role: str
    name: str
    action: str
    promise: float

    @property
    def sort(self) -> object:
        """Moves that are likely to fare alike."""
        return self.kind, self.role, self.promise


def moves_on(
    seen: Seen, elements: list[Control], shortcuts: Sequence[str], words: Sequence[str], chance: random.Random
) -> Iterator[PossibleMove]:
    """`words` are for typing. A blank screen has no moves."""
    if seen.is_bare or not (controls := elements or _marks(seen)):
        return
    dialog = next((window.bounds for window in _active_windows(seen) if window.role != "frame"), None)
    for control in controls:
        is_aside = dialog and not dialog.contains(control.centre) and control.role not in MENU_ITEMS
        besides = (kind for kind, roles in _BESIDES_A_CLICK.items() if control.role in roles or not elements)
        for move in (_pointing(kind, control, control.centre, chance, seen) for kind in ("click", *besides)):
            yield move._replace(promise=move.promise * _ASIDE) if is_aside else move
    for surface in _surfaces(seen):
        box = surface.bounds
        for kind in ("click", *_BESIDES_A_CLICK):
            point = Point(box.x + chance.randrange(box.width), box.y + chance.randrange(box.height))
            yield _pointing(kind, surface, point, chance, seen)
    field = field_typed_into(seen.tree, None) or _focused_sheet(seen.tree) if seen.tree else None
    for text in _texts_for(field, words, chance) if field or not elements else ():
        yield PossibleMove("type", field.role if field else "", text, f"pyautogui.write({text!r})", _TYPING)
    yield from starmap(_keying, _KEYS.items())
    yield from (_keying(keys, _SHORTCUT * (_ASIDE if dialog else 1))._replace(role="shortcut") for keys in shortcuts)


def moves_in_a_menu() -> list[PossibleMove]:
    return list(starmap(_keying, _KEYS_IN_A_MENU.items()))


def _keying(keys: str, promise: float) -> PossibleMove:
    names = [{"plus": "+", "minus": "-", "slash": "/", "backslash": "\\"}.get(name, name) for name in keys.split("+")]
    action = f"pyautogui.{'hotkey' if names[1:] else 'press'}({', '.join(map(repr, names))})"
    return PossibleMove("key", "key", keys, action, promise)


def _pointing(kind: str, control: Control, point: Point, chance: random.Random, seen: Seen) -> PossibleMove:
    x, y = point
    if kind == "scroll":
        action = f"pyautogui.scroll({chance.choice((-5, -3, -1, 2))}, x={x}, y={y})"
    elif kind == "drag":
        width, height = seen.size or (0, 0)
        across, down = (chance.choice((-1, 1, 1)) * chance.randrange(20, most) for most in (200, 100))
        end = min(max(x + across, 0), width - 1), min(max(y + down * (control.role != "slider"), 0), height - 1)
        action = f"pyautogui.moveTo({x}, {y}); pyautogui.dragTo({end[0]}, {end[1]})"
    else:
        action = f"pyautogui.{kind}({x}, {y})"
    return PossibleMove(kind, control.role, control.name, action, _promise_of(kind, control))


def _promise_of(kind: str, control: Control) -> float:
    if kind == "click" and control.name.strip().endswith(_OPENS):
        return max(_CLICKS)
    if kind == "click" and not _LEAVES.match(control.name):
        return next((promise for promise, roles in _CLICKS.items() if control.role in roles), _OTHER_POINTING[kind])
    return max(_CLICKS) if kind == "scroll" and control.role in _BESIDES_A_CLICK[kind] else _OTHER_POINTING[kind]


def _active_windows(seen: Seen) -> list[Node]:
    return [window for window in seen.tree.windows() if window.has("active")] if seen.tree else []


def _surfaces(seen: Seen) -> Iterator[Control]:
    """Those of the window that has the keyboard, cut to the screen."""
    width, height = seen.size or (0, 0)
    for node in (node for window in _active_windows(seen) for node in window.walk()):
        if node.role in _SURFACES and node.has("showing") and (box := node.bounds):
            x, y = max(box.x, 0), max(box.y, 0)
            shown = Box(x, y, min(box.x + box.width, width) - x, min(box.y + box.height, height) - y)
            if min(shown.width, shown.height) >= _CELL:
                yield Control(node.role, node.name, "", shown)


def _focused_sheet(tree: Tree) -> Node | None:
    """A spreadsheet takes typing although nothing in it says so."""
    sheets = (node for node in tree.root.walk() if node.role == "document-spreadsheet")
    return next((sheet for sheet in sheets if any(node.has("focused") for node in sheet.walk())), None)


def _texts_for(field: Node | None, words: Sequence[str], chance: random.Random) -> Sequence[str]:
    word, number = chance.choice(words), str(chance.randrange(1, 100))
    if field and field.role in ("document-spreadsheet", "table-cell", "table"):
        return word, f"{number}\n", f"{word}\t", f"={number}*2\n", "=SUM(B2:B4)\n"
    if field and (field.role == "spin-button" or field.text.strip().isdigit()):
        return number, f"{number}\t"
    for pattern, texts in _TEXTS.items():
        if field and re.search(pattern, field.name, re.IGNORECASE):
            return texts
    start = chance.randrange(len(words))
    return word, f"{word}\n", " ".join(words[start : start + 3])


def _marks(seen: Seen) -> list[Control]:
    """Where there is no tree, the small squares that have something drawn in them."""
    with opened(seen.screenshot or b"") as image:
        grey = rgb_pixels(image)[:, :, 1]
    rows, columns = grey.shape[0] // _CELL, grey.shape[1] // _CELL
    cells = grey[: rows * _CELL, : columns * _CELL].reshape(rows, _CELL, columns, _CELL)
    # A line that runs right through a square is only a border.
    is_drawn = np.minimum(*(np.ptp(cells, axis).max(other) for axis, other in ((1, 2), (3, 1)))) > _CONTRAST
    boxes = [Box(column * _CELL, row * _CELL, _CELL, _CELL) for row, column in np.argwhere(is_drawn).tolist()]
    # The title bar's buttons would close the window.
    below = [box for box in boxes if box.y >= _TITLE_BAR] or boxes
    return [Control("mark", f"{box.x} {box.y}", "", box) for box in below]
