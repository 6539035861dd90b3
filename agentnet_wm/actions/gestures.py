"""What an action does, as gestures: a click, a drag, some typing. None stands for what only running it would give."""

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple

from agentnet_wm.core.geometry import Point
from agentnet_wm.core.labels import ActionKind

_CLICKS: dict[tuple[str, int], ActionKind] = {
    ("left", 1): "click",
    ("left", 2): "double_click",
    ("left", 3): "triple_click",
}


class Position(NamedTuple):
    """Where the pointer is. An axis that the action never sets is counted from where the pointer was before it."""

    x: float = 0
    y: float = 0
    x_is_set: bool = False
    y_is_set: bool = False

    @property
    def is_lost(self) -> bool:
        return math.isinf(self.x)

    @property
    def point(self) -> Point | None:
        return Point(float(self.x), float(self.y)) if self.x_is_set and self.y_is_set and not self.is_lost else None


LOST = Position(math.inf, math.inf, True, True)
"""The action names a place, but not in a way that gives its pixel."""


@dataclass(frozen=True)
class Move:
    at: Position


@dataclass(frozen=True)
class Click:
    at: Position
    button: str = "left"
    count: int = 1
    is_long: bool = False
    """A finger that stays down."""


@dataclass(frozen=True)
class Drag:
    at: Position
    through: tuple[Position, ...]
    """It lets go at the last."""
    button: str = "left"


@dataclass(frozen=True)
class Button:
    """Half of a click or a drag."""

    at: Position
    button: str
    down: bool


@dataclass(frozen=True)
class Scroll:
    at: Position
    right: float | None
    up: float | None


@dataclass(frozen=True)
class Type:
    text: str | None


@dataclass(frozen=True)
class Keys:
    names: tuple[str | None, ...]
    together: bool = False


@dataclass(frozen=True)
class Hold:
    """A key goes down or comes up, around other gestures."""

    name: str | None
    down: bool


@dataclass(frozen=True)
class Wait:
    seconds: float | None = None


@dataclass(frozen=True)
class End:
    kind: Literal["done", "fail"]


@dataclass(frozen=True)
class Command:
    """It acts without the mouse or the keyboard, as in opening a program."""

    function: str
    args: tuple[object, ...]


Pointing = Move | Click | Drag | Button | Scroll
Gesture = Pointing | Type | Keys | Hold | Wait | End | Command


@dataclass(frozen=True)
class Action:
    kind: ActionKind
    point: Point | None = None
    """Where the pointer acts first: the start of a drag, or the opening click of a sequence."""
    end: Point | None = None
    """Where a drag lets go."""
    scroll: tuple[float, float] = (0, 0)
    """Clicks of the wheel, to the right and upwards."""
    gestures: tuple[Gesture, ...] = ()

    @classmethod
    def of(cls, gestures: tuple[Gesture, ...]) -> "Action":
        """Held keys only modify the other gestures. A path that is dragged in pieces is one drag."""
        acts = [gesture for gesture in gestures if not isinstance(gesture, Hold)]
        if acts and isinstance(acts[-1], Click | Scroll | Drag) and all(isinstance(act, Move) for act in acts[:-1]):
            acts = acts[-1:]  # the moves are only the way there
        first, kinds = next(iter(acts), None), set(map(_kind, acts))
        if any(isinstance(gesture, Hold) for gesture in gestures) and kinds <= {"key", "wait"}:
            return cls("key", gestures=gestures)
        point = first.at.point if isinstance(first, Pointing) else None
        drags = [gesture for gesture in acts if isinstance(gesture, Drag)]
        if drags == acts and [drag.at for drag in drags[1:]] == [drag.through[-1] for drag in drags[:-1]]:
            return cls("drag", point, drags[-1].through[-1].point, gestures=gestures)
        end = first.through[-1].point if isinstance(first, Drag) else None
        scroll = (first.right or 0, first.up or 0) if isinstance(first, Scroll) else (0, 0)
        return cls("sequence" if acts[1:] else kinds.pop(), point, end, scroll, gestures)

    @property
    def points(self) -> list[Point]:
        """Every one that is known, in order."""
        places = (
            place
            for gesture in self.gestures
            if isinstance(gesture, Pointing)
            for place in (gesture.at, *(gesture.through if isinstance(gesture, Drag) else ()))
        )
        return list(dict.fromkeys(point for place in places if (point := place.point)))


def _kind(gesture: Gesture) -> ActionKind:
    match gesture:
        case Click(_, "right"):
            return "right_click"
        case Click(_, "middle"):
            return "middle_click"
        case Click(_, button, count):
            return _CLICKS.get((button, count), "sequence")
        case End(kind):
            return kind
        case Command(function, ()) if function.startswith("mobile."):  # one of a phone's buttons
            return "key"
    return _KINDS.get(type(gesture), "sequence")


_KINDS: dict[type, ActionKind] = {Move: "move", Drag: "drag", Scroll: "scroll", Type: "type", Keys: "key", Wait: "wait"}
