"""Rewrites an Android tree, in uiautomator's XML, in AT-SPI's terms."""

import re

from agentnet_wm.core.geometry import Box
from agentnet_wm.trees.element import Node

# By how the class's name ends, since applications have subclasses of their own. The first that fits wins.
_ROLES = {
    "EditText": "entry", "AutoCompleteTextView": "entry", "CheckBox": "check-box", "CheckedTextView": "check-box",
    "RadioButton": "radio-button", "Switch": "toggle-button", "SwitchCompat": "toggle-button",
    "ToggleButton": "toggle-button", "Button": "push-button", "Spinner": "combo-box", "SeekBar": "slider",
    "ProgressBar": "progress-bar", "TextView": "label", "ImageView": "image", "Image": "image", "WebView": "section",
}  # fmt: skip
_STATES = ("checked", "enabled", "focusable", "focused", "selected")
_BOUNDS = re.compile(r"\[(-?\d{1,9}),(-?\d{1,9})\]\[(-?\d{1,9}),(-?\d{1,9})\]")
_SYSTEM = ("com.android.systemui", "")  # a tree that was read off the screen names no package
_STATUS_BAR = 0.07  # of the screen's height, at most
_MOST_CAPTIONS = 3


def applications(root: Node) -> list[Node]:
    """One for each window, from the front. The elements are changed in place."""
    windows = [node for node in root.walk() if node.role == "window"]
    windows.sort(key=lambda window: -int(layer if (layer := window.attributes.get("layer", "")).isdecimal() else 0))
    nodes = [node for node in root.walk() if node is not root and node not in windows]
    height = max((box.y + box.height for node in nodes if (box := bounds_in(node.attributes.get("bounds")))), default=0)
    for node in reversed(nodes):  # children first
        _rewrite(node, height)
    tops = [[inner for node in each.children for inner in _without_wrapper(node)] for each in windows] or [
        root.children
    ]
    return [
        _application(inside) for inside in tops if any(node.has("showing") for top in inside for node in top.walk())
    ]


def bounds_in(text: str | None) -> Box | None:
    left, top, right, bottom = map(int, found.groups()) if (found := _BOUNDS.search(text or "")) else (0,) * 4
    return Box(left, top, right - left, bottom - top) if right > left and bottom > top else None


def _without_wrapper(node: Node) -> list[Node]:
    return [node] if "class" in node.attributes else node.children


def _application(inside: list[Node]) -> Node:
    showing = [node for top in inside for node in top.walk() if node.has("showing")]
    boxes = [box for node in showing if (box := node.bounds)]
    left, top = min(box.x for box in boxes), min(box.y for box in boxes)
    right, bottom = max(box.x + box.width for box in boxes), max(box.y + box.height for box in boxes)
    window = Node("frame", {"st:showing": "true"} | _place(Box(left, top, right - left, bottom - top)), children=inside)
    packages = [node.attributes.get("package", "") for node in showing]
    return Node("application", {"name": max(packages, key=packages.count) or "android"}, children=[window])


def _rewrite(node: Node, height: int) -> None:
    given = node.attributes
    box, text, kind = bounds_in(given.get("bounds")), given.get("text", ""), given.get("class", "")
    role = next((role for ending, role in _ROLES.items() if kind.endswith(ending)), None)
    name = given.get("content-desc") or (given.get("hint", "") if role == "entry" else text)
    if given.get("password") == "true":
        role = "password-text"
    elif role is None and given.get("checkable") == "true":
        role = "check-box"
    elif role in (None, "label", "image") and given.get("clickable") == "true" and given.get("scrollable") != "true":
        captions = [each.name for each in node.walk() if each.role == "label" and each.has("showing") and each.name]
        is_a_page = len(captions) > 2 * _MOST_CAPTIONS or (box and box.height > height / 2)
        role, name = (role, name) if is_a_page else ("push-button", name or " ".join(captions[:_MOST_CAPTIONS]))
    node.role, node.text = role or ("label" if name else "panel"), text if text != name else ""
    # Its clock and icons change by themselves.
    is_status = box and given.get("package", "") in _SYSTEM and box.y + box.height <= _STATUS_BAR * height
    given |= {"name": name} | {f"st:{state}": "true" for state in _STATES if given.get(state) == "true"}
    given |= {"st:editable": "true"} if role in ("entry", "password-text") else {}
    if box and not is_status and "false" not in (given.get("visible-to-user"), given.get("displayed")):
        given |= {"st:showing": "true"} | _place(box)


def _place(box: Box) -> dict[str, str]:
    return {"cp:screencoord": f"({box.x}, {box.y})", "cp:size": f"({box.width}, {box.height})"}
