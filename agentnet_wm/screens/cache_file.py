"""A file of screens in which each distinct tile lies once, uncompressed. A screen is then one `np.take`.

The file holds the tiles, and then a table of tiles for each screen. Its index follows: a checksum for each page of
those, and a directory sorted by hash. Last come the lengths of the two, and the index's own checksum.
Reading a whole file to check it could take minutes, so a page is checked when a screen first needs it.
"""

import math
import struct
from collections.abc import Iterator, Sequence
from functools import cache, partial
from itertools import groupby
from pathlib import Path
from typing import BinaryIO, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest, xxh3_128_digest

from agentnet_wm.core.geometry import Box
from agentnet_wm.screens.decoding import Pixels
from agentnet_wm.screens.inflating import DistinctTiles, ScreenTiles
from agentnet_wm.screens.lazy_arrays import Array, PaintJob, Picture
from agentnet_wm.screens.tile_table import tile_lines

_TILE_ROWS = 8
_TILE_WIDTH = 128
_JOB_BYTES = 4 << 20  # enough that handing it to a thread costs next to nothing
_PAGE, _PAGES_A_SCREEN = 1 << 16, 8
_END, _END_BYTES = "<QQQ", 24
_SUM = np.dtype("<u8")
_TABLE = np.dtype("<u4")
_ENTRY = np.dtype([("hash", "S32"), ("height", "<u8"), ("width", "<u8"), ("table", "<u8")])


class DamagedTiles(ValueError):
    pass


@cache
def _tile_width(width: int) -> int:
    """A divisor, so that the lines of the tiles lie end to end in the screen."""
    divisors = (size for size in range(min(32, width), width + 1) if width % size == 0)
    return min(divisors, key=lambda size: abs(math.log(size / _TILE_WIDTH)))


def can_take(screen: ScreenTiles) -> bool:
    """Whether its stored tiles can be cut into the tiles that its width has here."""
    stored = screen.tiles.format
    return stored.height % _TILE_ROWS == 0 and _tile_width(stored.width) == _tile_width(screen.width)


class TileWriter:
    def __init__(self, file: BinaryIO) -> None:
        self._file, self._size = file, 0
        self._page, self._sums = bytearray(), list[int]()
        self._tiles: dict[tuple[int, bytes], int] = {}
        self._strips: dict[tuple[int, bytes], list[int]] = {}
        self._screens: dict[str, tuple[int, int, bytes]] = {}
        self._stored: WeakKeyDictionary[DistinctTiles, NDArray[np.int64]] = WeakKeyDictionary()

    def add(self, screen_hash: str, screen: Pixels | ScreenTiles) -> None:
        if isinstance(screen, ScreenTiles):
            height, width, table = screen.height, screen.width, self._table_of_stored(screen)
        else:
            (height, width, _), table = screen.shape, self._table(screen)
        self._screens[screen_hash] = height, width, table.astype(_TABLE).tobytes()

    def finish(self) -> None:
        entries = [
            (name, height, width, self._write(table, _TABLE.itemsize) * _TABLE.itemsize)
            for name, (height, width, table) in sorted(self._screens.items())
        ]
        self._write(b"", _PAGE)
        index = np.array(self._sums, _SUM).tobytes() + np.array(entries, _ENTRY).tobytes()
        self._file.write(index + struct.pack(_END, len(self._sums), len(entries), xxh3_64_intdigest(index)))

    def _table(self, pixels: Pixels) -> NDArray[np.int64]:
        return np.array([self._strip(pixels[top : top + _TILE_ROWS]) for top in range(0, len(pixels), _TILE_ROWS)])

    def _table_of_stored(self, screen: ScreenTiles) -> NDArray[np.int64]:
        """Each stored tile is inflated and cut up once, and has a small table of its own from then on."""
        tiles, (wide, high, _) = screen.tiles, screen.tiles.format
        if tiles not in self._stored:
            self._stored[tiles] = np.full((len(tiles), high // _TILE_ROWS, wide // _tile_width(wide)), -1)
        tables, pixels = self._stored[tiles], np.empty((high, wide, 3), np.uint8)
        for number in dict.fromkeys(screen.table[tables[screen.table, 0, 0] < 0].tolist()):
            tiles.inflate(number, pixels)
            tables[number] = self._table(pixels)
        whole = tables[screen.table].swapaxes(1, 2).reshape(-1, screen.width // _tile_width(wide))
        return whole[: -(-screen.height // _TILE_ROWS)]

    def _strip(self, strip: Pixels) -> list[int]:
        """Most strips have been seen whole, which spares cutting them up."""
        rows, width, _ = strip.shape
        if (line := _tile_width(width) * 3) == width * 3:
            return [self._tile(strip.data, line)]
        if (key := (width, xxh3_128_digest(strip.data))) not in self._strips:
            tiles = np.ascontiguousarray(strip.reshape(rows, -1, line).swapaxes(0, 1))
            self._strips[key] = [self._tile(tile.data, line) for tile in tiles]
        return self._strips[key]

    def _tile(self, tile: memoryview, line: int) -> int:
        if (key := (line, xxh3_128_digest(tile))) not in self._tiles:
            self._tiles[key] = self._write(tile, line)
        return self._tiles[key]

    def _write(self, data: bytes | memoryview, unit: int) -> int:
        """Write at the next multiple of `unit`, and say which multiple that is."""
        gap = -self._size % unit
        place, held = (self._size + gap) // unit, len(self._page)
        self._page += bytes(gap)
        self._page += data
        self._size += len(self._page) - held
        while len(self._page) >= _PAGE:
            self._sums.append(xxh3_64_intdigest(page := self._page[:_PAGE]))
            self._file.write(page)
            del self._page[:_PAGE]
        return place


class TiledScreen(NamedTuple):
    """Where a screen lies in a file."""

    file: "TileFile"
    offset: int
    height: int
    width: int

    def table(self) -> NDArray[np.uint32]:
        """Where each of its tiles starts, in lines of a tile."""
        start, tiles = (
            self.offset // _TABLE.itemsize,
            -(-self.height // _TILE_ROWS) * (self.width // _tile_width(self.width)),
        )
        return self.file.words[start : start + tiles]


class TileFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        with pa.memory_map(str(path)) as file:  # unlike `mmap`, it keeps no descriptor, and there may be thousands
            self._bytes = np.frombuffer(file.read_buffer(), np.uint8)
        pages, screens, checksum = struct.unpack(_END, self._bytes[-_END_BYTES:].tobytes().rjust(_END_BYTES, b"\0"))
        index = self._bytes[pages * _PAGE : -_END_BYTES]
        if len(index) != pages * _SUM.itemsize + screens * _ENTRY.itemsize or xxh3_64_intdigest(index.data) != checksum:
            raise DamagedTiles
        self._sums = index[: pages * _SUM.itemsize].view(_SUM)
        self._entries = index[pages * _SUM.itemsize :].view(_ENTRY)
        self._sound_pages = np.zeros(pages, np.bool_)
        self._unchecked, self._lines = True, dict[int, NDArray[np.uint8]]()
        self.words: NDArray[np.uint32] = self._bytes[: pages * _PAGE].view(_TABLE)
        self.hashes: NDArray[np.bytes_] = self._entries["hash"].copy()

    def find(self, hashes: NDArray[np.bytes_]) -> tuple[NDArray[np.bool_], NDArray[np.uint64]]:
        """Which of them it has, and the offset, height and width of each of those. Raises `DamagedTiles`."""
        entries = self._entries[self.hashes.searchsorted(hashes).clip(max=len(self.hashes) - 1)]
        entries = entries[is_here := entries["hash"] == hashes]
        found = np.stack([entries["table"], entries["height"], entries["width"]], axis=1)
        if self._unchecked and len(self._sums) <= _PAGES_A_SCREEN * len(found):  # which is quicker than choosing
            self._check(np.arange(len(self._sums)))
        for offset, height, width in found.tolist() if self._unchecked else ():
            table, line = TiledScreen(self, offset, height, width).table(), _tile_width(width) * 3
            self._check(np.arange(offset // _PAGE, (offset + table.nbytes - 1) // _PAGE + 1))
            # A tile may reach into the next pages. One of the last strip may be shorter than the others.
            reaches = np.array([*range(0, line * _TILE_ROWS, _PAGE), line * _TILE_ROWS - 1])[:, None]
            self._check(np.minimum((table * np.int64(line) + reaches) // _PAGE, len(self._sums) - 1))
        return is_here, found

    def lines(self, line: int) -> NDArray[np.uint8]:
        """The whole file, cut into the lines of tiles that are `line` bytes wide."""
        if line not in self._lines:
            self._lines[line] = self._bytes[: len(self._bytes) // line * line].reshape(-1, line)
        return self._lines[line]

    def _check(self, pages: NDArray[np.int64]) -> None:
        if doubtful := set(pages[~self._sound_pages[pages]].tolist()):
            for page in doubtful:
                if xxh3_64_intdigest(self._bytes.data[page * _PAGE : (page + 1) * _PAGE]) != self._sums.item(page):
                    raise DamagedTiles
                self._sound_pages[page] = True
            self._unchecked = not self._sound_pages.all()


class TiledPicture(Picture):
    def __init__(self, screen: TiledScreen) -> None:
        super().__init__((screen.height, screen.width, 3), partial(_paint, [screen]))
        self._screen = screen

    def cropped(self, box: Box) -> Picture:
        return Picture((box.height, box.width, 3), partial(self._paint_box, box))

    def _paint_box(self, box: Box, out: Pixels) -> None:
        """It reads only the tiles that the box touches."""
        screen, wide = self._screen, _tile_width(self._screen.width)
        rows, first, last = np.arange(box.y, box.y + box.height), box.x // wide, (box.x + box.width - 1) // wide
        table = screen.table().reshape(-1, screen.width // wide)[rows // _TILE_ROWS, first : last + 1]
        pixels = screen.file.lines(wide * 3).take(table + (rows % _TILE_ROWS)[:, None], axis=0, mode="clip")
        out[:] = pixels.reshape(box.height, -1, 3)[:, box.x % wide : box.x % wide + box.width]


class TiledStack(Picture):
    """Screens of one size, along a new first axis."""

    def __init__(self, screens: Sequence[TiledScreen]) -> None:
        self.shape, self.dtype = (len(screens), screens[0].height, screens[0].width, 3), np.dtype(np.uint8)
        self._screens = screens

    def jobs(self, out: Array) -> Iterator[PaintJob]:
        if out.shape != self.shape:
            yield partial(self._paint_corner, out)
            return
        step = max(1, _JOB_BYTES // math.prod(self.shape[1:]))
        for start in range(0, len(out), step):
            yield partial(_paint, self._screens[start : start + step], out[start : start + step])


def _paint(screens: Sequence[TiledScreen], out: Pixels) -> None:
    """One `take` for each run of screens in the same file. It copies without holding the GIL."""
    _, _, height, width = screens[0]
    tables = np.concatenate([screen.table() for screen in screens], dtype=np.intp)
    lines = tile_lines(tables.reshape(len(screens), -1, width // _tile_width(width)), _TILE_ROWS, height)
    start, out = 0, out.reshape(*lines.shape, -1)
    for file, run in groupby(screen.file for screen in screens):
        stop = start + len(list(run))
        file.lines(out.shape[3]).take(lines[start:stop], 0, out[start:stop], "clip")  # the default mode copies `out`
        start = stop
