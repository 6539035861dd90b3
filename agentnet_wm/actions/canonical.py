"""An action as plain pyautogui code, the same whichever agent wrote it, and with nothing that the agent said."""

import ast
import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress

from agentnet_wm.actions.calls import NotUnderstood, Size, read_mapping, syntax
from agentnet_wm.actions.dialects import code_in
from agentnet_wm.actions.gestures import (
    Action,
    Button,
    Click,
    Command,
    Drag,
    End,
    Gesture,
    Hold,
    Keys,
    Move,
    Position,
    Scroll,
    Type,
    Wait,
)
from agentnet_wm.actions.parser import parse_action
from agentnet_wm.core.geometry import Point

Scale = Callable[[Point], Point]

_CLICKS = {
    ("left", 1): "click", ("left", 2): "doubleClick", ("left", 3): "tripleClick",
    ("right", 1): "rightClick", ("middle", 1): "middleClick",
}  # fmt: skip
_SAID = re.compile(r"(^|_)id$|respon|thought|think|reason|plan|reflect|explan|descri|observ|comment|summary|checks")
_MARKED = re.compile(r"```\w*\n(.*?)```|^Action:(.*)", re.DOTALL | re.MULTILINE)  # in a model's whole reply
_REMARKS = re.compile(r"""(?s:^('{3}|"{3}).*^\1)|^[ \t]*#.*|(?<=\s)# [^'"\n]*$""", re.MULTILINE)


def canonical(text: str, screen: Size | None = None, scale: Scale | None = None) -> str:
    """An action that is not understood only loses the agent's words, and its points are not scaled."""
    action = parse_action(text, screen)
    return code_of(action, scale) if action.gestures else _without_words(text.strip()) or "pass"


def code_of(action: Action, scale: Scale | None = None) -> str:
    writer = _Writer(scale or (lambda point: point))
    return "\n".join(line for gesture in action.gestures for line in writer.lines(gesture))


class _Writer:
    def __init__(self, scale: Scale) -> None:
        self._scale, self._at = scale, Position()

    def lines(self, gesture: Gesture) -> Iterator[str]:
        match gesture:
            case Move(at):
                yield from self._moves(at) or [_call("moveTo", *self._given(at))]
            case Click(at, is_long=True):
                yield from (line.replace("pyautogui.long", "mobile.long") for line in self._acting(at, "long_press"))
            case Click(at, button, count) if name := _CLICKS.get((button, count)):
                yield from self._acting(at, name)
            case Click(at, button, count):
                yield from self._acting(at, "click", clicks=count, **_unless_left(button))
            case Button(at, button, down):
                yield from self._acting(at, "mouseDown" if down else "mouseUp", **_unless_left(button))
            case Drag():
                yield from self._drag(gesture)
            case Scroll(at, right, up):
                for name, far in [("hscroll", right)] * (right != 0) + [("scroll", up)] * (up != 0 or right == 0):
                    yield from self._acting(at, name, far)
            case Type(text):
                yield _call("write", text)
            case Keys(names, True):
                yield _call("hotkey", *names)
            case Keys(names) if names[1:]:
                yield (
                    _call("press", list(names)) if len(set(names)) > 1 else _call("press", names[0], presses=len(names))
                )
            case Keys(names):
                yield _call("press", names[0])
            case Hold(name, down):
                yield _call("keyDown" if down else "keyUp", name)
            case Wait(seconds):
                yield "WAIT" if seconds is None else f"time.sleep({_literal(seconds)})"
            case End(kind):
                yield kind.upper()
            case Command(function, args):
                yield f"{function}({', '.join(map(_literal, args))})"

    def _acting(self, at: Position, name: str, *args: object, **keywords: object) -> Iterator[str]:
        moves, given = self._moves(at), self._given(at)
        yield from [] if given else moves
        if args:  # a scroll's point would read as more amounts
            yield _call(name, *args, **dict(zip("xy", given, strict=False)), **keywords)
        else:
            yield _call(name, *given, **keywords)

    def _drag(self, drag: Drag) -> Iterator[str]:
        yield from self._moves(drag.at)
        button = _unless_left(drag.button)
        moves = [move for place in drag.through for move in self._steps(place) or [("moveTo", self._given(place))]]
        if moves[1:]:
            yield from (_call("mouseDown", **button), *(_call(name, *args) for name, args in moves))
            yield _call("mouseUp", **button)
        else:
            yield _call(moves[0][0].replace("move", "drag"), *moves[0][1], **button)

    def _moves(self, to: Position) -> list[str]:
        return [_call(name, *args) for name, args in self._steps(to)]

    def _steps(self, to: Position) -> list[tuple[str, tuple[object, ...]]]:
        """The calls that take the pointer there."""
        start, self._at = self._at, to
        if to == start or (given := self._given(to)):
            return [] if to == start else [("moveTo", given)]
        (x, y), was = self._scale(Point(to.x, to.y)), self._scale(Point(start.x, start.y))
        fixed = (x if to.x_is_set else _STAYS, y if to.y_is_set else _STAYS)
        offsets = (0 if to.x_is_set else x - was.x, 0 if to.y_is_set else y - was.y)
        is_fixed = to.x_is_set or to.y_is_set
        return [*[("moveTo", fixed)] * is_fixed, *[("moveRel", offsets)] * (any(offsets) or not is_fixed)]

    def _given(self, at: Position) -> tuple[object, ...]:
        return (None,) if at.is_lost else tuple(self._scale(at.point)) if at.point else ()


_STAYS = object()


def _unless_left(button: str) -> dict[str, object]:
    return {} if button == "left" else {"button": button}


def _call(name: str, *args: object, **keywords: object) -> str:
    written = (*map(_literal, args), *(f"{key}={_literal(value)}" for key, value in keywords.items()))
    return f"pyautogui.{name}({', '.join(written)})"


def _literal(value: object) -> str:
    """What only running the code would give is written `...`."""
    if isinstance(value, list):
        return f"[{', '.join(map(_literal, value))}]"
    if isinstance(value, float):
        return f"{value + 0:.3f}".rstrip("0").removesuffix(".")
    return "..." if value is None else "None" if value is _STAYS else repr(value)


def _without_words(text: str) -> str:
    with suppress(NotUnderstood, RecursionError, TypeError, ValueError):
        if not text.startswith(("{", "[")):
            return ast.unparse(_WithoutStrings().visit(syntax(text)))
        action = read_mapping(f'{{"action": {text}}}')["action"]
        if isinstance(action, dict) and (code := code_in(action)) is not None:
            return _without_words(code.strip())
        return json.dumps(_without_keys_of_words(action), ensure_ascii=False)
    if marked := _MARKED.findall(text):
        return _without_words("".join(marked[-1]).strip())
    return re.sub(r"\n\s*\n", "\n", _REMARKS.sub("", text)).strip()


def _without_keys_of_words(value: object) -> object:
    if isinstance(value, dict):
        return {key: _without_keys_of_words(inner) for key, inner in value.items() if not _SAID.search(str(key))}
    return list(map(_without_keys_of_words, value)) if isinstance(value, list) else value


class _WithoutStrings(ast.NodeTransformer):
    def visit_Expr(self, node: ast.Expr) -> ast.Expr | None:
        return None if isinstance(node.value, ast.Constant) else node
