"""Screens as image files: for a dataset, for a folder and for a browser. Reading a file raises `BadScreen`."""

import io
from functools import lru_cache

import numpy as np
from blake3 import blake3
from PIL import Image

from agentnet_wm.core.labels import Encoding
from agentnet_wm.screens.banded_png import BandedEncoder, split_bands
from agentnet_wm.screens.decoding import DecodedScreen, Pixels, ScreenDecoder, opened, rgb_pixels, turn_upright
from agentnet_wm.screens.tile_table import StoredTiles, TileFormat, paint_tiles
from agentnet_wm.screens.tiled_tiff import TiledEncoder, can_be_tiled, split_tiles

SCREEN_SUFFIXES = ("png", "jpg", "jpeg", "webp", "bmp")

_SUFFIX_BY_SIGNATURE = {b"\xff\xd8": "jpg", b"RI": "webp", b"BM": "bmp"}
_THUMBNAIL_SIDE = 384
_SHARED_ENCODER = BandedEncoder()  # threads may share it: at worst, two deflate the same band


class ScreenEncoder:
    """It is fastest on a run of similar screens, and its files do not depend on what it encoded before."""

    def __init__(self, keep_bytes: bool = False, encoding: Encoding = "png") -> None:
        self._keep_bytes, self._banded = keep_bytes, BandedEncoder()
        self._tiled = TiledEncoder() if encoding == "tiles" else None

    def png(self, pixels: Pixels) -> bytes:
        return self._banded.encode(pixels)

    def stored_name(self, screen: DecodedScreen, file: bytes) -> str:
        """Equal for screens whose `stored` files are equal, and far quicker to get."""
        return blake3(file).hexdigest() if self._keeps(screen, file) else screen.hash

    def stored(self, screen: DecodedScreen, file: bytes) -> bytes:
        """What a dataset holds for `file`, which decodes to `screen`."""
        if self._keeps(screen, file):
            return file
        height, width, _ = screen.pixels.shape
        return (self._tiled if self._tiled and can_be_tiled(width, height) else self._banded).encode(screen.pixels)

    def _keeps(self, screen: DecodedScreen, file: bytes) -> bool:
        """Never a tiled file, which a reader of format 1 would find in a dataset that is open to it."""
        return (self._keep_bytes and not split_tiles(memoryview(file))) or not screen.plain


def split_screen(file: memoryview) -> StoredTiles | None:
    """None for a file that has to be decoded whole."""
    return split_bands(file) or split_tiles(file)


def portable(file: bytes) -> bytes:
    """A file that browsers and other programs read: PNG in place of a tiled one, and any other as it is."""
    return _as_png(file) if split_tiles(memoryview(file)) else file


@lru_cache(4)  # siblings share their `before`
def _as_png(tiled: bytes) -> bytes:
    return _SHARED_ENCODER.encode(ScreenDecoder().pixels(tiled))


def file_suffix(file: bytes) -> str:
    return _SUFFIX_BY_SIGNATURE.get(file[:2], "png")


def media_type(file: bytes) -> str:
    if split_tiles(memoryview(file)):
        return "image/tiff"
    with opened(file) as image:
        return Image.MIME[str(image.format)]


def thumbnail(file: bytes) -> bytes:
    if stored := split_screen(memoryview(file)):
        factor = next((factor for factor in (8, 4, 2) if stored.width >= factor * _THUMBNAIL_SIDE), 1)
        small = [
            _shrunk(stored.format, bytes(tile), variant, factor)
            for tile, variant in zip(stored.tiles, stored.variants, strict=True)
        ]
        # Whole pixels only: a part of one would be mixed with the black beyond the edge.
        pixels = np.empty((max(1, stored.height // factor), stored.width // factor, 3), np.uint8)
        paint_tiles(np.stack(small), stored.table, pixels)
        image = Image.fromarray(pixels)
    else:
        with opened(file) as whole:
            turn_upright(whole)
            image = Image.fromarray(rgb_pixels(whole))
    image.thumbnail((_THUMBNAIL_SIDE, _THUMBNAIL_SIDE), Image.Resampling.BILINEAR, reducing_gap=1)
    return as_jpeg(image)


def raw_as_png(data: bytes, size: tuple[int, int], channels: int) -> bytes:
    """Quickly, for a file that is only passed on."""
    image = Image.frombytes({1: "L", 3: "RGB", 4: "RGBA"}[channels], size, data)
    image.save(file := io.BytesIO(), "PNG", compress_level=1)
    return file.getvalue()


def as_jpeg(image: Image.Image) -> bytes:
    image.save(out := io.BytesIO(), "JPEG", quality=85)
    return out.getvalue()


@lru_cache(1024)  # a step's outcomes have most of their tiles in common
def _shrunk(format: TileFormat, tile: bytes, variant: int, factor: int) -> Pixels:
    format.inflate(tile, variant, pixels := np.empty((format.height, format.width, 3), np.uint8))
    return np.asarray(Image.fromarray(pixels).reduce(factor))
