"""From an action's gestures to the input events that a desktop gets. No text of the action is ever run."""

from collections.abc import Iterator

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
    Pointing,
    Position,
    Scroll,
    Type,
    Wait,
)
from agentnet_wm.actions.parser import parse_action
from agentnet_wm.collect.environments.keysyms import KEYSYMS
from agentnet_wm.core.errors import Error
from agentnet_wm.core.text import is_text

Event = tuple[object, ...]

_BUTTONS = {"left": 1, "middle": 2, "right": 3}
_LONGEST_WAIT, _USUAL_WAIT = 60, 1
_MOST_EVENTS = 5000
_LONGEST_COMMAND = 30_000
_DRAG_STEPS = 4  # a program sees a drag only if the pointer moves on the way


class CannotBeSent(Error):
    """The action is not understood, or is no mouse or keyboard input."""


def action_for(text: str, screen: tuple[int, int] | None) -> Action:
    """With no screen it is a terminal's command line. Raises `CannotBeSent`."""
    if screen or text.strip() in ("DONE", "FAIL", "WAIT"):
        events_of(action := parse_action(text, screen))
        return action
    if not text.strip() or "\0" in text or not is_text(text) or len(text) > _LONGEST_COMMAND:
        raise CannotBeSent("the command is empty, is too long, or holds a character that none can")
    return Action.of((Type(text),))


def ending_of(action: Action) -> str | None:
    """If the walk ends with it, "done" or "fail"."""
    return last.kind if isinstance(last := action.gestures[-1], End) else None


def events_of(action: Action) -> list[Event]:
    if not action.gestures:
        raise CannotBeSent("the action is not understood")
    if any(isinstance(gesture, End) for gesture in action.gestures[:-1]):
        raise CannotBeSent("the action goes on after DONE or FAIL")
    events, pointer = list[Event](), Position()
    for gesture in action.gestures:
        if isinstance(gesture, Pointing):
            events += _move(pointer, gesture.at)
            pointer = gesture.through[-1] if isinstance(gesture, Drag) else gesture.at
        events += _events(gesture)
        if len(events) > _MOST_EVENTS:
            raise CannotBeSent(f"the action takes more than {_MOST_EVENTS:,} input events")
    return events


def _events(gesture: Gesture) -> Iterator[Event]:
    match gesture:
        case Click(_, button, count, False):
            yield "clicks", _BUTTONS[button], count
        case Button(_, button, down):
            yield "button", _BUTTONS[button], down
        case Drag(at, through, button):
            yield "button", _BUTTONS[button], True
            for start, end in zip((at, *through), through, strict=False):
                for step in range(1, _DRAG_STEPS) if start.point and end.point else ():
                    x, y = (
                        one + (other - one) * step / _DRAG_STEPS for one, other in zip(start[:2], end[:2], strict=True)
                    )
                    yield "move", round(x), round(y), True, True
                yield from _move(start, end)
            yield "button", _BUTTONS[button], False
        case Scroll(_, right, up) if right is not None and up is not None:
            for way, far in ((7 if right > 0 else 6, right), (4 if up > 0 else 5, up)):
                yield from [("clicks", way, 1)] * min(round(abs(far)), _MOST_EVENTS + 1)
        case Type(str(text)):
            yield from (("tap", _keysym(character)) for character in text.replace("\r\n", "\n"))
        case Keys(names, True):
            keys = [_keysym(name and name.lower()) for name in names]  # ctrl+S is meant as ctrl+s
            yield from (*(("key", key, True) for key in keys), *(("key", key, False) for key in reversed(keys)))
        case Keys(names):
            yield from (("tap", _keysym(name)) for name in names)
        case Hold(name, down):
            yield "key", _keysym(name), down
        case Wait(seconds):
            if (seconds or 0) > _LONGEST_WAIT:
                raise CannotBeSent(f"the action waits for more than {_LONGEST_WAIT} s")
            yield "wait", _USUAL_WAIT if seconds is None else max(seconds, 0)
        case Click() | Scroll() | Type() | Command():
            raise CannotBeSent("the action is not plain mouse and keyboard input")


def _move(start: Position, end: Position) -> list[Event]:
    if end.is_lost:
        raise CannotBeSent("the action does not give its point")
    x, y = end.x - (0 if end.x_is_set else start.x), end.y - (0 if end.y_is_set else start.y)
    return [] if end == start else [("move", round(x), round(y), end.x_is_set, end.y_is_set)]


def _keysym(name: str | None) -> str:
    if name in KEYSYMS:
        return KEYSYMS[name]
    if not (name and len(name) == 1 and name.isprintable()):
        raise CannotBeSent(f"there is no key {name!r}")
    return name
