"""From an action's text to its gestures. Calls are joined into what a person would call one gesture."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import lru_cache
from itertools import groupby

from agentnet_wm.actions.calls import Call, NotUnderstood, Size, is_number
from agentnet_wm.actions.dialects import COMMANDS, calls_of
from agentnet_wm.actions.gestures import (
    LOST,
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
    Pointing,
    Position,
    Scroll,
    Type,
    Wait,
)
from agentnet_wm.actions.scales import STATED_SCALE, PointScale
from agentnet_wm.actions.tool_calls import NOT_KNOWN
from agentnet_wm.actions.touch import BUTTONS, LONG_PRESS, OPEN_APP

_MODULES = ("", "pyautogui", "computer", "time", "pyperclip")
_NAMED_CLICKS = {
    "leftclick": ("left", 1), "doubleclick": ("left", 2), "tripleclick": ("left", 3),
    "rightclick": ("right", 1), "middleclick": ("middle", 1),
}  # fmt: skip
_BUTTONS = {
    **dict.fromkeys(("left", "primary", "none", "1"), "left"),
    **dict.fromkeys(("right", "secondary", "3"), "right"),
    **dict.fromkeys(("middle", "2"), "middle"),
}
_KEY_NAMES = {
    " ": "space", "\n": "enter", "\t": "tab", "return": "enter", "escape": "esc", "del": "delete", "control": "ctrl",
    "page_up": "pageup", "pgup": "pageup", "page_down": "pagedown", "pgdn": "pagedown",
    **{f"arrow{way}": way for way in ("up", "down", "left", "right")},
}  # fmt: skip
# As pyautogui has them, with the names that other dialects use. Durations and intervals only set the pace.
_PARAMETERS = {
    name: f"{parameters} logScreenshot _pause{more}"
    for names, parameters, more in (
        ("moveto", "x y duration tween", ""),
        ("move moverel", "x|xOffset y|yOffset duration tween", ""),
        ("dragto", "x y duration tween button", " mouseDownUp"),
        ("drag dragrel", "x|xOffset y|yOffset duration tween button", " mouseDownUp"),
        ("scroll vscroll hscroll", "clicks x y", " dx dy"),
        ("mousedown mouseup", "x y button duration tween", ""),
        ("click", "x y clicks|num_clicks interval button duration tween", ""),
        ("leftclick rightclick middleclick", "x y interval duration tween", ""),
        ("doubleclick tripleclick", "x y interval button duration tween", ""),
        ("write typewrite typing", "first|message|text interval", ""),
        ("press", "first|keys|key presses interval", ""),
        ("hotkey shortcut", "first|keys|key interval", ""),
        ("keydown keyup", "first|key|keys", ""),
        ("copy", "first|text", ""),
        ("sleep wait calluser", "first|seconds|duration|time", ""),
        ("done fail terminate", "first|status", " answer"),
    )
    for name in names.split()
}
_LONG_PRESS = 0.5  # seconds, after which a key repeats
_COPY = "pyperclip.copy"
_PASTES = {("ctrl", "v"), ("command", "v"), ("cmd", "v"), ("ctrl", "shift", "v")}
_MOST_PRESSES, _MOST_KEYS = 1000, 100_000

_Given = dict[str, object]


def _parse_action(text: str, screen: Size | None = None, trusting: bool = False) -> Action:
    """Never raises: what cannot be understood has the kind "unparsed". `screen` gives pixels for fractions."""
    if stated := STATED_SCALE.match(text):
        return PointScale.parse(stated["scale"]).applied(_parse_action(text[stated.end() :], screen, True), screen)
    try:
        return action_of(calls_of(text, screen, trusting))
    except (NotUnderstood, RecursionError):
        return Action("unparsed")


# As a decorator it would hide the function's name, and `datasets` would then pickle its calls in an endless circle.
parse_action = lru_cache(maxsize=4096)(_parse_action)


def action_of(calls: Iterable[Call]) -> Action:
    hand = _Hand()
    gestures, keys = list[Gesture](), 0
    for gesture in (gesture for call in calls for gesture in hand.gestures(call)):
        gestures.append(gesture)
        if (keys := keys + (len(gesture.names) if isinstance(gesture, Keys) else 0)) > _MOST_KEYS:
            raise NotUnderstood
    gestures = list(_without_pauses(gestures)) or gestures[:1]
    if not gestures:
        raise NotUnderstood
    if gestures[1:]:
        for join in (_chords, _pastes, _drags, _without_approaches, _chords, _scrolls, _typing):
            gestures = list(join(gestures))
    return Action.of(tuple(gestures))


class _Hand:
    """Follows the pointer and its buttons from call to call."""

    def __init__(self) -> None:
        self._at = Position()
        self._is_down: dict[str, bool] = {}

    def gestures(self, call: Call) -> Iterator[Gesture]:
        module, _, name = call.function.rpartition(".")
        if call.function == LONG_PRESS:
            yield Click(self._go(call.bound("x y")), is_long=True)
        elif call.function in (*COMMANDS, *BUTTONS, OPEN_APP):
            yield Command(call.function, tuple(map(_plain, (*call.args, *call.keywords.values()))))
        elif module not in _MODULES:
            raise NotUnderstood
        elif (name := re.sub(r"[_\s]", "", name).lower()) != "print":
            if name not in _PARAMETERS:
                raise NotUnderstood
            if name in ("hotkey", "shortcut") and call.args[1:]:
                call = replace(call, args=(list(call.args),))
            given = call.bound(_PARAMETERS[name])
            yield from _of_the_keyboard(name, given) or self._of_the_mouse(name, given)

    def _of_the_mouse(self, name: str, given: _Given) -> list[Gesture]:
        start, button = self._at, _button(given)
        at = self._shift(given) if name in ("move", "moverel", "drag", "dragrel") else self._go(given)
        match name:
            case "dragto" | "drag" | "dragrel" if given.get("mouseDownUp", True):
                was_down, self._is_down[button] = self._is_down.get(button), False
                return [Move(at), Button(at, button, False)] if was_down else [Drag(start, (at,), button)]
            case "scroll" | "vscroll" | "hscroll":
                right, up = (given.get("clicks"), 0) if name == "hscroll" else (0, given.get("clicks"))
                if given.keys() & {"dx", "dy"}:
                    if "clicks" in given:
                        raise NotUnderstood
                    right, up = given.get("dx", 0), given.get("dy", 0)
                return [Scroll(at, right if is_number(right) else None, up if is_number(up) else None)]
            case "mousedown" | "mouseup":
                down = name == "mousedown"
                is_already, self._is_down[button] = self._is_down.get(button) == down, down
                return [Move(at)] * (at != start) if is_already else [Button(at, button, down)]
            case _ if name.endswith("click"):
                named, times = _NAMED_CLICKS.get(name, ("left", 1))
                count = times if given.get("clicks") is None else given["clicks"]
                if not (is_number(count) and 0 <= count <= _MOST_PRESSES):
                    raise NotUnderstood
                self._is_down[button := button if named == "left" else named] = False
                return [Click(at, button, int(count))]
        return [Move(at)]

    def _go(self, given: _Given) -> Position:
        """A coordinate that is left out stays as it is."""
        x, y = _pair(given)
        if x is NOT_KNOWN:
            self._at = LOST
        elif not ((x is None or is_number(x)) and (y is None or is_number(y))):
            raise NotUnderstood
        elif self._at != LOST or None not in (x, y):
            self._at = self._at if x is None else self._at._replace(x=x, x_is_set=True)
            self._at = self._at if y is None else self._at._replace(y=y, y_is_set=True)
        return self._at

    def _shift(self, given: _Given) -> Position:
        right, down = (far or 0 for far in _pair(given))
        if is_number(right) and is_number(down):
            self._at = self._at._replace(x=self._at.x + right, y=self._at.y + down)
        else:
            self._at = LOST
        return self._at


def _of_the_keyboard(name: str, given: _Given) -> list[Gesture]:
    """And whatever else does not point."""
    first = given.get("first")
    match name:
        case "sleep" | "wait" | "calluser":
            return [Wait(first if is_number(first) else None)]
        case "done" | "fail" | "terminate":
            return [End("done" if name != "fail" and str(first).lower() in ("success", "done", "none") else "fail")]
        case "write" | "typewrite" | "typing":
            return [Keys((key,)) for key in _keys(first)] if _spells(first) else _written(first)
        case "copy":
            return [Command(_COPY, (_text(first),))]
        case "press":
            times = 1 if (presses := given.get("presses")) is None else presses
            if not (is_number(times) and 0 < times * len(keys := _keys(first)) <= _MOST_PRESSES):
                raise NotUnderstood
            return [Keys(keys * int(times))]
        case "hotkey" | "shortcut":
            keys = _keys(first)
            return [Keys(keys, together=len(keys) > 1)]
        case "keydown" | "keyup":
            return [Hold(key, name == "keydown") for key in _keys(first)]
    return []


def _spells(given: object) -> bool:
    return isinstance(given, list) and len(given) > 1 and all(isinstance(key, str) and len(key) == 1 for key in given)


def _written(given: object) -> list[Gesture]:
    return [Keys(_keys(given)) if isinstance(given, list) else Type(_text(given))]


def _pair(given: _Given) -> tuple[object, object]:
    x, y = given.get("x"), given.get("y")
    return (x[0], x[1]) if isinstance(x, list) and len(x) == 2 and y is None else (x, y)


def _button(given: _Given) -> str:
    if (button := _BUTTONS.get(str(given.get("button")).lower())) is None:
        raise NotUnderstood
    return button


def _plain(value: object) -> object:
    return value if isinstance(value, str | int | float) else None


def _text(value: object) -> str | None:
    return None if _plain(value) is None else str(value)


def _keys(given: object) -> tuple[str | None, ...]:
    names = map(_text, given if isinstance(given, list) and given else [given])
    lower = [name.lower() if name and name[1:] else name for name in names]  # "A" is shift and a
    if any(name and name[1:] and re.search(r"[-+,\s]", name) for name in lower):  # pyautogui skips "ctrl+l" unseen
        raise NotUnderstood
    return tuple(name and _KEY_NAMES.get(name, name) for name in lower)


def _without_pauses(gestures: list[Gesture]) -> Iterator[Gesture]:
    """They only pace the other gestures, unless keys are held for their length."""
    for before, gesture, after in zip([None, *gestures], gestures, [*gestures[1:], None], strict=False):
        match before, gesture, after:
            case Hold(_, True), Wait(float() | int() as seconds), Hold(_, False) if seconds >= _LONG_PRESS:
                yield gesture
            case _ if not isinstance(gesture, Wait):
                yield gesture


def _drags(gestures: list[Gesture]) -> list[Gesture]:
    """A press, any moves and a release are a drag, or a click if the pointer stayed."""
    joined: list[Gesture] = []
    pressed: Button | None = None
    through: list[Position] = []
    for gesture in gestures:
        if pressed and isinstance(gesture, Move):
            through.append(gesture.at)
        elif pressed and isinstance(gesture, Button) and (gesture.button, gesture.down) == (pressed.button, False):
            del joined[len(joined) - len(through) - 1 :]
            start, *path = (place for place, _ in groupby([pressed.at, *through, gesture.at]))
            stayed = not path and not (through and start == LOST)
            gesture = Click(start, pressed.button) if stayed else Drag(start, tuple(path or [LOST]), pressed.button)
            pressed = None
        else:
            pressed, through = gesture if isinstance(gesture, Button) and gesture.down else None, []
        joined.append(gesture)
    return joined


def _without_approaches(gestures: list[Gesture]) -> list[Gesture]:
    """A move to where the next gesture starts is part of that."""
    kept: list[Gesture] = []
    next_start = None
    for gesture in reversed(gestures):
        if gesture != next_start:
            kept.append(gesture)
        if not isinstance(gesture, Hold):
            next_start = Move(gesture.at) if isinstance(gesture, Pointing) else None
    return kept[::-1]


def _chords(gestures: list[Gesture]) -> list[Gesture]:
    """Keys that go down, perhaps around one more, and all come up again."""
    joined: list[Gesture] = []
    held: set[str | None] = set()
    start = 0
    for gesture in gestures:
        start = start if held else len(joined)
        joined.append(gesture)
        if isinstance(gesture, Hold):
            (held.add if gesture.down else held.discard)(gesture.name)
            if not held and (names := _chord(joined[start:])):
                joined[start:] = [Keys(names, together=len(names) > 1)]
    return joined


def _chord(gestures: list[Gesture]) -> tuple[str | None, ...]:
    downs = tuple(each.name for each in gestures if isinstance(each, Hold) and each.down)
    if gestures[: len(downs)] != [Hold(name, True) for name in downs]:
        return ()
    match gestures[len(downs) : len(gestures) - len(downs)]:
        case []:
            return downs
        case [Keys(names, together)] if together or not names[1:]:
            return downs + names
    return ()


def _scrolls(gestures: list[Gesture]) -> list[Gesture]:
    """pyautogui scrolls along one axis at a time."""
    match gestures:
        case [Scroll(at, right, 0), Scroll(there, 0, up)] | [Scroll(at, 0, up), Scroll(there, right, 0)] if at == there:
            return [Scroll(at, right, up)]
    return gestures


def _pastes(gestures: list[Gesture]) -> list[Gesture]:
    """Text beyond ASCII is typed through the clipboard."""
    joined: list[Gesture | None] = list(gestures)
    copied: tuple[int, str | None] | None = None
    for place, gesture in enumerate(gestures):
        if isinstance(gesture, Command) and gesture.function == _COPY:
            copied = place, _text(gesture.args[0])
        elif copied and isinstance(gesture, Keys) and tuple(str(name).lower() for name in gesture.names) in _PASTES:
            joined[copied[0]], joined[place] = None, Type(copied[1])
        elif isinstance(gesture, Keys) and gesture.together and gesture.names[-1] in ("c", "x"):
            copied = None
    return list(filter(None, joined))


def _typing(gestures: list[Gesture]) -> Iterator[Gesture]:
    """Characters pressed one by one, and texts with Enter between them, are one text."""
    held, texts = set[str | None](), []
    for gesture in gestures:
        if isinstance(gesture, Hold):
            (held.add if gesture.down else held.discard)(gesture.name)
        texts.append((gesture, None if held else _typed(gesture)))
    for types, pairs in groupby(texts, lambda pair: pair[1] is not None):
        run = list(pairs)
        inside = [place for place, (_, text) in enumerate(run) if types and text != "\n"]
        start, stop = (inside[0], inside[-1] + 1) if inside[1:] else (0, 0)
        text = "".join(text or "" for _, text in run[start:stop])
        if text.strip():
            run[start:stop] = [(Type(text), text)]
        yield from (gesture for gesture, _ in run)


def _typed(gesture: Gesture) -> str | None:
    match gesture:
        case Type(text):
            return text
        case Keys([str(name)]):
            return {"space": " ", "enter": "\n"}.get(name, name if len(name) == 1 else None)
    return None
