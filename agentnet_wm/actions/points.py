"""Action code with its coordinates moved to another scale, and otherwise as it was written."""

import ast
import re
from collections.abc import Callable

from agentnet_wm.actions.calls import Call, NotUnderstood, calls_in, is_number, syntax
from agentnet_wm.actions.canonical import code_of
from agentnet_wm.actions.parser import parse_action
from agentnet_wm.core.geometry import Point

# Where `x` stands among a function's arguments. `y` follows it.
_X_AT = {
    **dict.fromkeys(("scroll", "vscroll", "hscroll"), 1),
    **dict.fromkeys(("click", "leftclick", "doubleclick", "tripleclick", "rightclick", "middleclick", "longpress"), 0),
    **dict.fromkeys(("moveto", "dragto", "mousedown", "mouseup", "move", "moverel", "drag", "dragrel"), 0),
}
_KEYWORDS = (("x", "y"), ("xOffset", "yOffset"), ("from_coord", None), ("to_coord", None))


def with_points(code: str, move: Callable[[Point], Point]) -> str:
    """`move` only scales. Code that names no point, or cannot be read, comes back as it is. Comments are lost."""
    try:
        module = syntax(code)
        calls = {id(call.node): call for call in calls_in(module)}
        if any(
            isinstance(node, ast.For) or (isinstance(node, ast.keyword) and not node.arg) for node in ast.walk(module)
        ):
            action = parse_action(code)  # its points are not written in the calls
            return code_of(action, move) if action.points else code
        if not [call for call in calls.values() if _moved(call, move)]:
            return code
        # A variable that held a point would still show it on the old scale.
        used, kept = set[str](), []
        for line in module.body[::-1]:
            if not isinstance(line, ast.Assign) or _names(line.targets[0]) & used:
                used |= _names(line)
                kept.append(line)
        return ast.unparse(ast.Module(kept[::-1], []))
    except (NotUnderstood, RecursionError):
        return code


def _moved(call: Call, move: Callable[[Point], Point]) -> bool:
    """A function that is not known may still name its `x` and `y`."""
    if (node := call.node) is None:
        return False
    at = _X_AT.get(re.sub("_", "", call.function.rpartition(".")[2]).lower(), len(call.args))
    axes = {at: 0, at + 1: 1} | {name: axis for pair in _KEYWORDS for axis, name in enumerate(pair)}
    given: list[tuple[int | str, object]] = [*enumerate(call.args), *call.keywords.items()]
    moved = {key: new for key, value in given if key in axes and (new := _scaled(value, axes[key], move))}
    if any(isinstance(arg, ast.Starred) for arg in node.args):
        node.args = [ast.Constant(value if isinstance(value, str | int | float) else None) for value in call.args]
    node.args = [moved.get(place, arg) for place, arg in enumerate(node.args)]
    node.keywords = [ast.keyword(word.arg, moved.get(word.arg or "", word.value)) for word in node.keywords]
    return bool(moved)


def _scaled(value: object, axis: int, move: Callable[[Point], Point]) -> ast.expr | None:
    match value:
        case [x, y] if is_number(x) and is_number(y):
            return ast.Tuple(list(map(ast.Constant, move(Point(x, y)))))
    return ast.Constant(move(Point(value, value))[axis]) if is_number(value) else None


def _names(code: ast.AST) -> set[str]:
    return {node.id for node in ast.walk(code) if isinstance(node, ast.Name)}
