"""A tree as prompts show it: a line for each element that says something."""

import json
import re
from collections.abc import Callable
from contextlib import suppress

from agentnet_wm.core.geometry import Point
from agentnet_wm.trees.diffs import STRING, UNKNOWN, elements_in, quoted
from agentnet_wm.trees.element import Node
from agentnet_wm.trees.nodes import IN_AN_OUTLINE, Tree, flat_tree
from agentnet_wm.trees.scale import fits

_STATES = ("checked", "selected", "expanded")
_CORNERS = r" *, *".join([r"(-?\d{1,9})(?:\.\d*)?"] * 4)
_LINE = re.compile(
    rf"([^\s\"]+) +({STRING})(?: +text=({STRING}))?(?: +value=({STRING}))?"
    rf"((?: +(?:{'|'.join(_STATES)}|disabled))*+)(?: +\[ *{_CORNERS} *\])?"
)


def outline(tree: Tree | None, place: Callable[[Point], Point], screen: tuple[int, int] | None = None) -> str:
    """Each element has its corners as `place` gives them, unless they are wrong."""
    if not tree:
        return UNKNOWN
    lines, is_to_scale = [], not screen or fits(tree, screen)
    unplaced = {node for window in tree.unplaced for node in window.walk()}
    for element, node in sorted(elements_in(tree), key=lambda found: found[0].application):
        if not (element.name or element.text or element.value or node.has("editable") or node.has("focusable")):
            continue
        words = [element.role, quoted(element.name)]
        words += [f"text={quoted(element.text)}"] if element.text not in ("", element.name) else []
        words += [f"value={quoted(element.value)}"] if element.value else []
        words += [state for state in _STATES if node.has(state)] + ["disabled"] * (not element.enabled)
        if is_to_scale and node not in unplaced and (box := node.bounds):
            corners = place(Point(box.x, box.y)) + place(Point(box.x + box.width, box.y + box.height))
            words.append(str(list(corners)))
        lines.append(" ".join(words))
    return "\n".join(lines) or UNKNOWN


def parse_outline(text: str, place: Callable[[Point], Point]) -> tuple[Tree | None, list[str]]:
    """As a model may write it: what parses, with its corners as `place` gives them, and the lines that do not."""
    nodes, strays = [], []
    for line in filter(None, map(str.strip, text.split("\n"))):
        if match := _LINE.fullmatch(line):
            with suppress(ValueError):
                nodes.append(_node(match, place))
                continue
        if not line.endswith(":"):  # such as the prompt's own heading
            strays.append(line)
    return flat_tree(IN_AN_OUTLINE, nodes) if nodes else None, strays


def _node(line: re.Match[str], place: Callable[[Point], Point]) -> Node:
    role, name, text, value, words, *corners = line.groups()
    states = {"showing", "focusable", "enabled", *words.split()} - ({"enabled"} if "disabled" in words else set())
    attributes = {"name": json.loads(name), **{f"st:{state}": "true" for state in sorted(states - {"disabled"})}}
    if value:
        attributes["val:value"] = json.loads(value)
    if corners[0]:
        ends = (place(Point(*map(int, pair))) for pair in (corners[:2], corners[2:]))
        left, top, right, bottom = (round(number) for end in ends for number in end)
        attributes |= {"cp:screencoord": f"({left}, {top})", "cp:size": f"({right - left}, {bottom - top})"}
    return Node(role, attributes, json.loads(text or '""'))
