"""What a person could do on a screen: the actions that each element allows, or that its pixels suggest."""

import random
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from agentnet_wm.collect.state import Control, Seen
from agentnet_wm.core.geometry import Box, Point
from agentnet_wm.screens.decoding import opened, rgb_pixels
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
_KEYS = ("tab", "down", "right", "enter", "esc", "end", "delete", "backspace")
_KEYS_IN_A_MENU = ("down", "up", "right", "left", "esc")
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


def moves_on(
    seen: Seen, shortcuts: Sequence[str], words: Sequence[str], chance: random.Random
) -> Iterator[PossibleMove]:
    """`words` are for typing. A blank screen has no moves."""
    if seen.is_bare or not (controls := seen.elements or _marks(seen)):
        return
    for control in controls:
        yield _pointing("click", control, control.centre, chance, seen)
        for kind, roles in _BESIDES_A_CLICK.items():
            if control.role in roles or not seen.elements:
                yield _pointing(kind, control, control.centre, chance, seen)
    for surface in _surfaces(seen):
        box = surface.bounds
        for kind in ("click", *_BESIDES_A_CLICK):
            point = Point(box.x + chance.randrange(box.width), box.y + chance.randrange(box.height))
            yield _pointing(kind, surface, point, chance, seen)
    field = field_typed_into(seen.tree, None) or _focused_sheet(seen.tree) if seen.tree else None
    for text in _texts_for(field, words, chance) if field or not seen.elements else ():
        yield PossibleMove("type", field.role if field else "", text, f"pyautogui.write({text!r})")
    yield from map(keying, _KEYS)
    yield from (keying(keys)._replace(role="shortcut") for keys in shortcuts)


def moves_in_a_menu() -> list[PossibleMove]:
    return list(map(keying, _KEYS_IN_A_MENU))


def keying(keys: str) -> PossibleMove:
    names = [{"plus": "+", "minus": "-", "slash": "/", "backslash": "\\"}.get(name, name) for name in keys.split("+")]
    return PossibleMove(
        "key", "key", keys, f"pyautogui.{'hotkey' if names[1:] else 'press'}({', '.join(map(repr, names))})"
    )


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
    return PossibleMove(kind, control.role, control.name, action)


def _surfaces(seen: Seen) -> Iterator[Control]:
    """Those of the window that has the keyboard, cut to the screen."""
    width, height = seen.size or (0, 0)
    windows = [window for window in seen.tree.windows() if window.has("active")] if seen.tree else []
    for node in (node for window in windows for node in window.walk()):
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
