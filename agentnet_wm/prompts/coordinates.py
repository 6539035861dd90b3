"""Between a screen's pixels and the numbers that a model reads and writes."""

from dataclasses import dataclass
from functools import partial

from agentnet_wm.actions.canonical import canonical
from agentnet_wm.core.errors import Error
from agentnet_wm.core.geometry import Point
from agentnet_wm.core.labels import COORDINATES
from agentnet_wm.screens.screen_set import Screen
from agentnet_wm.screens.sizes import Geometry, Native, placement_of


@dataclass(frozen=True)
class Coordinates:
    """Each method takes the screen as it was recorded."""

    geometry: Geometry
    units: str

    def __post_init__(self) -> None:
        if self.units not in COORDINATES:
            raise Error(f"Expected coordinates among {', '.join(COORDINATES)}; found {self.units!r}.")

    @property
    def moves_points(self) -> bool:
        return self != Coordinates(Native(), "pixels")

    def extent(self, screen: Screen) -> tuple[int, int]:
        return placement_of(self.geometry, *screen.size)[:2] if self.units == "pixels" else (1000, 1000)

    def to_model(self, screen: Screen | None, point: Point) -> Point:
        (across, left), (down, top) = self._axes(screen)
        return Point(round(left + point.x * across), round(top + point.y * down))

    def to_screen(self, screen: Screen | None, point: Point) -> Point:
        (across, left), (down, top) = self._axes(screen)
        return Point((point.x - left) / across, (point.y - top) / down)

    def code(self, screen: Screen | None, executed: str) -> str:
        scale = partial(self.to_model, screen) if self.moves_points else None
        return canonical(executed, screen and screen.size, scale)

    def _axes(self, screen: Screen | None) -> tuple[tuple[float, float], tuple[float, float]]:
        """The scale and the offset of each. With no screen there is no scale, and points stay as they are."""
        if screen is None or (self.units == "pixels" and isinstance(self.geometry, Native)):
            return (1, 0), (1, 0)
        image_width, image_height, box = placement_of(self.geometry, *screen.size)
        right, bottom = self.extent(screen)
        across, down = right / image_width, bottom / image_height
        return (across * box.width / screen.width, across * box.x), (down * box.height / screen.height, down * box.y)
