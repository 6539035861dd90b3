"""Rewrites a Windows tree, as OSWorld and WindowsAgentArena capture it with pywinauto, in AT-SPI's terms.

An element's tag is its window class, which any program may choose freely. What kind of control it is comes from
pywinauto's "friendly class name" (OSWorld), or only from the name of the Python class that wraps it (both).
"""

import re
from collections import Counter

from agentnet_wm.trees.element import Node

# By friendly name, wrapper or UI Automation control type, in lower case.
_ROLES = {
    "button": "button", "splitbutton": "button", "checkbox": "check-box", "radiobutton": "radio-button",
    "hyperlink": "link", "edit": "entry", "static": "label", "text": "label", "image": "image",
    "combobox": "combo-box", "comboboxex": "combo-box", "slider": "slider", "trackbar": "slider",
    "updown": "spin-button", "spinner": "spin-button", "progress": "progress-bar", "progressbar": "progress-bar",
    "scrollbar": "scroll-bar", "menu": "menu", "popupmenu": "menu", "menubar": "menu-bar", "menuitem": "menu-item",
    "tabcontrol": "page-tab-list", "tab": "page-tab-list", "tabitem": "page-tab", "list": "list", "listbox": "list",
    "listview": "list", "listitem": "list-item", "tree": "tree", "treeview": "tree", "treeitem": "tree-item",
    "table": "table", "datagrid": "table", "dataitem": "table-cell", "headeritem": "table-column-header",
    "toolbar": "tool-bar", "statusbar": "statusbar", "titlebar": "title-bar", "separator": "separator",
    "tooltip": "tool-tip", "tooltips": "tool-tip", "document": "document-frame", "dialog": "frame", "window": "frame",
    "pane": "panel", "group": "panel", "groupbox": "panel", "header": "panel", "rebar": "panel",
}  # fmt: skip
# Window classes that say more than the kind of control does. `#32768` is written as `tag-32768`.
_ROLES_OF_CLASSES = {
    "tag-32768": "menu", "tag-32770": "dialog", "passwordbox": "password-text", "checkbox": "check-box",
    "radiobutton": "radio-button", "toggleswitch": "toggle-button", "hyperlinkbutton": "link", "syslink": "link",
    "richeditd2dpt": "entry", "richedit50w": "entry", "richedit20w": "entry", "menubar": "menu-bar",
    "uiproperty": "label",  # a column of a file's row in Explorer, which calls itself an edit field
    "intermediate-d3d-window": "panel",
}  # fmt: skip
# They hold the parts of one store app, and are no windows of their own.
_WINDOW_PARTS = {"windows-ui-core-corewindow", "applicationframetitlebarwindow"}
_WINDOW_TYPES = {"shell_traywnd": "dock", "shell_secondarytraywnd": "dock", "progman": "desktop", "workerw": "desktop"}
_STATES = {
    "st:has_keyboard_focus": "st:focused",
    "st:keyboard_focused": "st:focused",
    "st:is_keyboard_focusable": "st:focusable",
}
_WRAPPER = re.compile(r"\.(\w+)Wrapper'>")
_PASSWORD_NAME = re.compile(r"\bpass(word|phrase|code)\b|\bPIN\b", re.IGNORECASE)
_MASK = "\u25cf\u2022*"
_DIRECTION_MARKS = dict.fromkeys((0x200E, 0x200F))
_TIME = re.compile(r"\d:\d\d")
_MINIMISED_AT = -32000


def rewrite(window: Node) -> str:
    """Changes a top-level window in place. Returns what stands for its application, which the tree does not name.

    That is the window's class, because its title changes as one works.
    """
    window_class, corner = window.role, window.bounds
    on_screen = window.has("visible") and not (corner and corner.x <= _MINIMISED_AT)
    pending = [(window, on_screen)]
    while pending:
        node, on_screen = pending.pop()
        on_screen = on_screen and not node.has("minimized")
        _rewrite_element(node, on_screen)
        pending += [(child, on_screen) for child in node.children]
    _describe_window(window, window_class)
    return window_class


def _rewrite_element(node: Node, on_screen: bool) -> None:
    attributes, box = node.attributes, node.bounds
    wrapper = attributes.get("class:class") or attributes.get("win:class", "")
    if wrapper and ".uia" not in wrapper:
        node.children = _without_repeats(node.children)
    node.role = _role(node, wrapper)
    if on_screen and node.has("visible") and (not box or box.area):
        attributes["st:showing"] = "true"
    attributes.setdefault("st:enabled", "true")
    attributes |= {usual: "true" for given, usual in _STATES.items() if attributes.get(given) == "true"}
    if node.role in ("entry", "password-text"):
        attributes.setdefault("st:editable", "true")
        value = attributes.pop("val:value", "")  # the same as the text, where both are given
        node.text = node.text or value
        # Neither capture records that a field is for a password, so go by what a person would see.
        if _PASSWORD_NAME.search(node.name) or (node.text and not node.text.strip(_MASK)):
            attributes["attr:text-input-type"] = "password"
    elif node.role == "radio-button" and attributes.pop("st:selected", None) == "true":
        attributes["st:checked"] = "true"
    elif node.role in ("document-frame", "panel") and node.children:
        node.text = ""  # a whole page's text, which its elements repeat


def _without_repeats(children: list[Node]) -> list[Node]:
    """The win32 backend lists all descendants as children, so each control comes once for every ancestor."""
    kept, inner = [], Counter[object]()
    for child in children:
        if inner[key := (child.role, child.name, child.bounds)]:
            inner[key] -= 1
        else:
            kept.append(child)
            inner.update((below.role, below.name, below.bounds) for below in child.children)
    return kept


def _role(node: Node, wrapper: str) -> str:
    if role := _ROLES_OF_CLASSES.get(node.role):
        return role
    wrapped_as = match[1].lower() if (match := _WRAPPER.search(wrapper)) else ""
    friendly = node.attributes.get("class:friendly_class_name", "")
    role = _ROLES.get(friendly) or _ROLES.get(wrapped_as if wrapper else node.role.lower().replace("-", ""))
    if not role and wrapped_as == "uia" and "st:minimized" in node.attributes:
        role = "frame"  # only a window answers that question
    if role == "frame" and node.role in _WINDOW_PARTS:
        return "panel"
    if role == "menu" and len({box.y for item in node.children if (box := item.bounds) and box.area}) == 1:
        return "menu-bar"  # pywinauto has one name for both, but a bar's items stand in a row
    return role or _unnamed_kind(node, wrapped_as)


def _unnamed_kind(node: Node, wrapped_as: str) -> str:
    """Links, tabs, images and panes share one wrapper, and differ only in the questions that they answer."""
    if node.role == "chrome_renderwidgethosthwnd":
        return "document-web" if node.children else "panel"
    if node.name and wrapped_as == "uia" and "st:selected" in node.attributes:
        return "page-tab"
    return "control" if node.name and not node.children else "panel"


def _describe_window(window: Node, window_class: str) -> None:
    inside = [node for node in window.walk() if node.has("showing")]
    if window.role not in ("dialog", "menu", "tool-tip"):
        window.role = "frame"
    if not inside:
        window.attributes.pop("st:active", None)
    elif "st:active" not in window.attributes and any(node.has("focused") for node in inside):
        window.attributes["st:active"] = "true"  # OSWorld does not ask, because it is slow
    if kind := _WINDOW_TYPES.get(window_class):
        window.attributes["attr:window-type"] = kind
    elif not window.name and any(node.role == "menu" for node in inside):
        window.attributes["attr:window-type"] = "popup-menu"
    if kind == "dock":
        for node in inside:
            # The clock's name has marks of direction in its date, and may spell the date out on a second line.
            name = node.name.translate(_DIRECTION_MARKS)
            first_line = name.partition("\n")[0].strip()
            node.attributes["name"] = first_line if _TIME.search(first_line) else name


def role_of_control(kind: str) -> str:
    """From its type in UI Automation."""
    return _ROLES.get(kind.lower(), "panel")
