"""Points and rectangles, in screen pixels."""

from typing import NamedTuple


class Point(NamedTuple):
    x: float
    y: float


class Box(NamedTuple):
    x: int
    y: int
    width: int
    height: int

    @property
    def area(self) -> int:
        return self.width * self.height

    @property
    def slices(self) -> tuple[slice, slice]:
        """For an array of rows."""
        return slice(self.y, self.y + self.height), slice(self.x, self.x + self.width)

    def shared_with(self, other: "Box") -> "Box":
        x, y = max(self.x, other.x), max(self.y, other.y)
        right, bottom = (
            min(self.x + self.width, other.x + other.width),
            min(self.y + self.height, other.y + other.height),
        )
        return Box(x, y, max(right - x, 0), max(bottom - y, 0))

    def contains(self, point: Point) -> bool:
        """Half-open: the right and bottom edges belong to the neighbour."""
        return self.x <= point.x < self.x + self.width and self.y <= point.y < self.y + self.height
