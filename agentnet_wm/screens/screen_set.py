"""Screens that were stored together, painted at one geometry. What they have in common is worked out once."""

import threading
from collections import Counter, OrderedDict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

import numpy as np

from agentnet_wm.core.errors import Error
from agentnet_wm.screens.cache_file import TileWriter, can_take
from agentnet_wm.screens.decoding import ScreenDecoder, is_deep_grey, opened, pixel_hash
from agentnet_wm.screens.image_files import split_screen
from agentnet_wm.screens.inflating import DistinctTiles, ScreenTiles, TilePool
from agentnet_wm.screens.lazy_arrays import Picture
from agentnet_wm.screens.resizing import Resizer, Strips
from agentnet_wm.screens.sizes import Geometry, Placement, placement_of
from agentnet_wm.screens.tile_table import BadScreen, Pixels, StoredTiles, Table, TileFormat

_KEPT_SCREENS = 2.5  # a step's `before`, and the outcome that is the next step's


class Screen(NamedTuple):
    """What is known of a screen without reading it."""

    hash: str
    width: int
    height: int

    @property
    def size(self) -> tuple[int, int]:
        return self.width, self.height


class ScreenSet:
    def __init__(
        self, files: Sequence[tuple[Screen, memoryview | StoredTiles]], geometry: Geometry, where: str
    ) -> None:
        """`files` names a screen once for each time that it will be painted. An error starts with `where`."""
        self._where, self._geometry, self._decoder = where, geometry, ScreenDecoder()
        self._uses = Counter(screen for screen, _ in files)
        self._tiles: dict[TileFormat, DistinctTiles] = {}
        self._contents: dict[Screen, ScreenTiles | bytes] = {}
        with self._located():
            for screen, file in files:
                if screen not in self._contents:
                    self._contents[screen] = self._content(screen, file)
        sizes = {screen.size: placement_of(geometry, *screen.size).screen[2:] for screen in self._uses}
        self._resizers = {size: Resizer(size, new_size) for size, new_size in sizes.items() if size != new_size}
        self._pools = {tiles: self._pool(tiles) for tiles in self._tiles.values()}
        self._kept: OrderedDict[Screen, Pixels] = OrderedDict()
        self._room = _KEPT_SCREENS * 3 * max(width * height for width, height in (*sizes, *sizes.values()))
        self._lock = threading.Lock()

    def picture(self, screen: Screen) -> Picture:
        placement = placement_of(self._geometry, screen.width, screen.height)
        return Picture((placement.height, placement.width, 3), partial(self._paint, screen, placement))

    def add_to(self, writer: TileWriter) -> None:
        """Put every screen in a file of the cache. One that keeps its size goes tile by tile, and is not painted."""
        for screen, content in self._contents.items():
            as_stored = placement_of(self._geometry, *screen.size) == Placement.filling(*screen.size)
            with self._located():
                if as_stored and isinstance(content, ScreenTiles) and can_take(content):
                    writer.add(screen.hash, content)
                else:
                    writer.add(screen.hash, self.picture(screen).array())

    def _content(self, screen: Screen, file: memoryview | StoredTiles) -> ScreenTiles | bytes:
        if isinstance(file, StoredTiles):
            stored = file
        elif (split := split_screen(file)) and (split.width, split.height) == screen.size:
            stored = split
        else:
            return bytes(file)
        tiles = self._tiles.setdefault(stored.format, DistinctTiles(stored.format))
        return ScreenTiles(tiles, tiles.add(stored), *screen.size)

    def _pool(self, tiles: DistinctTiles) -> TilePool:
        """A resizer asks for each distinct strip only once."""
        own = {
            screen: content.table
            for screen, content in self._contents.items()
            if isinstance(content, ScreenTiles) and content.tiles is tiles
        }
        whole = [(table, self._uses[screen]) for screen, table in own.items() if screen.size not in self._resizers]
        strips = {strip for screen, table in own.items() if screen.size in self._resizers for strip in _strips(table)}
        once = [(np.frombuffer(b"".join(strips), np.intp), 1)]
        return TilePool(tiles, whole + once, max(table.size for table in own.values()))

    def _paint(self, screen: Screen, placement: Placement, out: Pixels) -> None:
        content = self._contents[screen]
        x, y, width, height = placement.screen
        if out.shape[:2] != (height, width):
            out.fill(0)
        area = out[y : y + height, x : x + width]
        with self._located():
            if isinstance(content, bytes):
                self._paint_once(screen, partial(self._paint_file, screen, content), area)
            elif screen.size in self._resizers:
                self._paint_once(screen, partial(self._paint_resized, screen, content), area)
            else:
                self._pools[content.tiles].paint(content.table, area)

    def _paint_resized(self, screen: Screen, content: ScreenTiles, out: Pixels) -> None:
        tiles, table, *_ = content

        def read(numbers: list[int], strips: Pixels) -> None:
            if table.shape[1] == 1 and tiles.format.width == screen.width:  # a strip is a tile, which no other shares
                for number, strip in zip(numbers, strips.reshape(len(numbers), -1, screen.width, 3), strict=True):
                    tiles.inflate(table.item(number), strip)
            else:
                self._pools[tiles].paint(table[numbers], strips)

        self._resizers[screen.size].paint(
            Strips([(tiles, row) for row in _strips(table)], tiles.format.height, read), out
        )

    def _paint_file(self, screen: Screen, file: bytes, out: Pixels) -> None:
        pixels = self._decoder.pixels(file)
        if pixels.shape[:2] != (screen.height, screen.width):
            raise BadScreen("does not have the size that the index gives.")
        with opened(file) as image:
            if is_deep_grey(image) and pixel_hash(pixels) != screen.hash:  # screens that differ may share that hash
                raise BadScreen(
                    "is 16-bit grey, which version 0.1 took for white in its index. `load_dataset` gives the file "
                    "as it is. To train on it, `export` the walks and append them to a new dataset."
                )
        if resizer := self._resizers.get(screen.size):
            resizer.paint(Strips.of(pixels), out)
        else:
            out[:] = pixels

    def _paint_once(self, screen: Screen, paint: Callable[[Pixels], None], out: Pixels) -> None:
        """A screen that will be wanted again is kept, if there is room."""
        with self._lock:
            self._uses[screen] -= 1
            again = self._uses[screen] > 0
            if (kept := self._kept.pop(screen, None)) is not None:
                if again:
                    self._kept[screen] = kept
                else:
                    self._room += kept.nbytes
        if kept is not None:
            out[:] = kept
            return
        paint(out)
        if again:
            kept = out.copy()
            with self._lock:
                if screen not in self._kept:
                    self._kept[screen] = kept
                    self._room -= kept.nbytes
                while self._room < 0 and self._kept:
                    self._room += self._kept.popitem(last=False)[1].nbytes

    @contextmanager
    def _located(self) -> Iterator[None]:
        try:
            yield
        except BadScreen as fault:
            raise Error(f"{self._where} {fault}") from None


def _strips(table: Table) -> list[bytes]:
    """A key for each row of tiles."""
    data, size = table.tobytes(), table[0].nbytes
    return [data[start : start + size] for start in range(0, len(data), size)]
