"""Points that are not pixels of the screens."""

import re
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple, Self

from agentnet_wm.actions.calls import Size
from agentnet_wm.actions.gestures import LOST, Action, Drag, Gesture, Pointing, Position
from agentnet_wm.core.errors import Error
from agentnet_wm.core.geometry import Point

_GRIDS = {"0-1": 1, "0-1000": 1000}
_SCALE = r"(pixels|0-1|0-1000|([1-9]\d{0,4})x([1-9]\d{0,4}))(,yx)?"

STATED_SCALE = re.compile(rf"# The points are on the scale (?P<scale>{_SCALE})\.\n")
"""It starts an action of someone else's dataset, until the size of its screen is known."""


class PointScale(NamedTuple):
    extent: Size | None = None
    """What stands for the screen's width and height. None for its own pixels."""
    y_first: bool = False

    @classmethod
    def parse(cls, text: str) -> Self:
        if not (match := re.fullmatch(_SCALE, text.lower().replace(" ", ""))):
            raise Error(
                "--points takes pixels, 0-1000, 0-1 or the size that the model saw, such as 1280x720, "
                f"and then ,yx if y comes first; found {text!r}."
            )
        grid = _GRIDS.get(match[1])
        return cls((grid, grid) if grid else (int(match[2]), int(match[3])) if match[2] else None, bool(match[4]))

    def on(self, screen: Size, point: Point) -> Point:
        """The far edge of the scale is the last pixel."""
        parts = zip(point[::-1] if self.y_first else point, screen, self.extent or screen, strict=True)
        return Point(*(size - 1 if part == far else round(part * size / far) for part, size, far in parts))

    def applied(self, action: Action, screen: Size | None) -> Action:
        """With no screen, its points are not known."""

        def moved(at: Position) -> Position:
            if at == Position() or at.is_lost:
                return at
            return Position(*self.on(screen, Point(at.x, at.y)), *at[2:]) if screen else LOST

        return Action.of(tuple(_moved(each, moved) for each in action.gestures)) if action.gestures else action


def with_stated_scale(executed: str, scale: str) -> str:
    return f"# The points are on the scale {scale.lower().replace(' ', '')}.\n{executed}"


def _moved(gesture: Gesture, move: Callable[[Position], Position]) -> Gesture:
    if isinstance(gesture, Drag):
        return replace(gesture, at=move(gesture.at), through=tuple(map(move, gesture.through)))
    return replace(gesture, at=move(gesture.at)) if isinstance(gesture, Pointing) else gesture
