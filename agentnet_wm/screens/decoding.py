"""Screenshots as pixels: decoding, identity, and which files may be re-encoded."""

import hashlib
import io
import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import deflate
import numpy as np
from blake3 import blake3
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError
from zlib_ng import zlib_ng

from agentnet_wm.screens.lazy_arrays import reused_array
from agentnet_wm.screens.tile_table import MAX_PIXELS as MAX_PIXELS
from agentnet_wm.screens.tile_table import BadScreen as BadScreen
from agentnet_wm.screens.tile_table import Pixels as Pixels
from agentnet_wm.screens.tiled_tiff import split_tiles
from agentnet_wm.screens.unfiltering import Unfilterer

_FORMATS = ("PNG", "JPEG", "WEBP", "BMP")
_PNG_BIT_DEPTH = 24  # offset in the file: the header chunk always comes first

SIGNATURE = b"\x89PNG\r\n\x1a\n"

_MODES = {2: "RGB", 6: "RGBA"}  # by colour type
# Chunks that have no bearing on the pixels Pillow gives. Text can: it may hold an orientation.
_HARMLESS = {b"IHDR", b"IDAT", b"IEND", b"pHYs", b"sRGB", b"gAMA", b"cHRM", b"sBIT", b"bKGD", b"tIME", b"baND"}
_ON_ITS_SIDE = (5, 6, 7, 8)  # of EXIF's orientations


@dataclass(frozen=True)
class DecodedScreen:
    pixels: Pixels
    hash: str
    plain: bool
    """Whether 8-bit RGB holds all there is, and a lossless copy would not be far larger."""
    identity: str
    """What the content digest uses: the same for any lossless re-saving of a plain screen."""


def pixel_hash(pixels: Pixels) -> str:
    """The first 128 bits of the BLAKE3 of the width, the height and the RGB bytes."""
    height, width, _ = pixels.shape
    return blake3(struct.pack(">II", width, height)).update(pixels.reshape(-1).data).hexdigest(16)


class ScreenDecoder:
    """Decodes files to the pixels that `datasets` shows for them, fastest when they resemble each other."""

    def __init__(self) -> None:
        self._unfilterer = Unfilterer()

    def pixels(self, data: bytes) -> Pixels:
        """For a caller that has no use for the hash."""
        return self._decoded(data)[0]

    def decode(self, data: bytes) -> DecodedScreen:
        pixels, plain = self._decoded(data)
        digest = pixel_hash(pixels)
        return DecodedScreen(pixels, digest, plain, digest if plain else hashlib.sha256(data).hexdigest())

    def _decoded(self, data: bytes) -> tuple[Pixels, bool]:
        if tiled := split_tiles(memoryview(data)):
            return tiled.pixels(), True
        with opened(data) as image:
            if (own := decode_plain_png(data, self._unfilterer)) is not None:
                return np.ascontiguousarray(own[..., :3]), bool((own[..., 3:] == 255).all())
        check_screen(data)  # Pillow decodes some damaged PNGs to wrong pixels, and only their checksums tell
        with opened(data) as image:
            image.load()
            plain = _is_plain(image, data)
            turn_upright(image)
            return rgb_pixels(image), plain


def turn_upright(image: Image.Image) -> None:
    """A file that this fails on is refused though its pixels decode, since `datasets` fails on it too."""
    image.load()
    try:
        ImageOps.exif_transpose(image, in_place=True)
    except Exception as error:  # Pillow takes each tag's type on trust, so it may be any
        raise BadScreen(f"has damaged EXIF data ({error}). Save it again without that.") from None


def rgb_pixels(image: Image.Image) -> Pixels:
    """Pillow takes the high byte of 16-bit colour, but clips 16-bit grey, which turns it white."""
    if is_deep_grey(image):
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))


def is_deep_grey(image: Image.Image) -> bool:
    return image.mode.startswith("I;16")


def screen_size(data: bytes) -> tuple[int, int]:
    """The width and height that it decodes to, from the file's header."""
    with opened(data) as image:
        # The base class reads only the header, where PNG's own would decode every pixel to look further.
        is_turned = Image.Image.getexif(image).get(ExifTags.Base.Orientation) in _ON_ITS_SIDE
        return (image.height, image.width) if is_turned else image.size


def check_screen(data: bytes) -> None:
    """Raise `BadScreen` for the faults that show without decoding."""
    with opened(data) as image:
        image.verify()


@contextmanager
def opened(data: bytes) -> Iterator[Image.Image]:
    too_large = BadScreen(f"has more than {MAX_PIXELS:,} pixels, the limit for a screen.")
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(io.BytesIO(data), formats=_FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise too_large
            yield image
    except BadScreen:
        raise
    except Image.DecompressionBombError:
        raise too_large from None
    except UnidentifiedImageError:
        raise BadScreen("is not a PNG, JPEG, WebP or BMP image." if data else "is empty.") from None
    except (OSError, SyntaxError, ValueError, IndexError, struct.error) as error:  # Pillow's ways to say "damaged"
        raise BadScreen(f"is damaged or cut short ({error}).") from None


def _is_plain(image: Image.Image, data: bytes) -> bool:
    if image.format not in ("PNG", "BMP") or getattr(image, "is_animated", False):
        return False
    if image.format == "PNG" and data[_PNG_BIT_DEPTH] == 16:  # Pillow reports 16-bit colour as plain "RGB"
        return False
    return not image.has_transparency_data or image.convert("RGBA").getchannel("A").getextrema() == (255, 255)


def chunk(kind: bytes, data: bytes) -> bytes:
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib_ng.crc32(data, zlib_ng.crc32(kind)))


def decode_plain_png(data: bytes, unfilterer: Unfilterer) -> NDArray[np.uint8] | None:
    """A sound 8-bit RGB or RGBA PNG, with all its channels. None for any other file, which is for Pillow to judge."""
    try:
        chunks = list(_chunks(data))
        width, height, depth, colour, *methods = struct.unpack(">IIBBBBB", chunks[0][1])
        if depth != 8 or colour not in _MODES or any(methods) or {kind for kind, _ in chunks} - _HARMLESS:
            return None
        mode = _MODES[colour]
        size = height * (1 + width * len(mode))
        inflated = deflate.zlib_decompress(b"".join(body for kind, body in chunks if kind == b"IDAT"), size)
        if len(inflated) != size:
            return None
        filtered = np.frombuffer(inflated, np.uint8).reshape(height, -1)
        pixels = reused_array((height, width, len(mode)), filtered.dtype)
        np.concatenate(unfilterer.bands(filtered, mode), out=pixels.reshape(height, -1))
        return pixels
    except (ValueError, IndexError, struct.error, deflate.DeflateError):
        return None


def _chunks(data: bytes) -> Iterator[tuple[bytes, memoryview]]:
    if not data.startswith(SIGNATURE):
        raise ValueError("not a PNG")
    place, kind = len(SIGNATURE), b""
    while kind != b"IEND":
        length, kind = struct.unpack_from(">I4s", data, place)
        named = memoryview(data)[place + 4 : place + 8 + length]
        if (deflate.crc32(named),) != struct.unpack_from(">I", data, place + 8 + length):
            raise ValueError("damaged")
        yield kind, named[4:]
        place += length + 12
