"""Banded PNG: an ordinary PNG in which equal bands of rows are equal bytes.

In a usual PNG nothing after the first changed pixel is the same, so parquet's zstd finds no repeats between two
screens. Here each band is deflated on its own, and zstd stores a band once for all the screens that share it.
docs/stored-format.md has the layout.
"""

import struct
from itertools import pairwise
from typing import NamedTuple

import deflate
import numpy as np
from xxhash import xxh3_128_digest
from zlib_ng import zlib_ng

from agentnet_wm.screens.decoding import SIGNATURE, chunk
from agentnet_wm.screens.tile_table import MAX_PIXELS, BadScreen, Pixels, StoredTiles, TileFormat
from agentnet_wm.screens.unfiltering import BAND_ROWS

_ZLIB_HEADER = b"\x78\x9c"
_FINAL_BLOCK = b"\x03\x00"
_LENGTH = ">I"
_FILTER_UP = 2
_RAW_DEFLATE = -15
_ADLER_MODULUS = 65521
_CACHE_BYTES = 64 << 20


class _Band(NamedTuple):
    chunk: bytes
    adler: int
    length: int  # of the filtered rows, which is what `adler` covers


class BandedEncoder:
    """Encodes a run of similar screens, deflating only the bands it has not seen."""

    def __init__(self) -> None:
        self._seen: dict[tuple[int, bytes], _Band] = {}
        self._cached_bytes = 0

    def encode(self, pixels: Pixels) -> bytes:
        """The PNG file. It depends on the pixels alone, not on what was encoded before."""
        height, width, _ = pixels.shape
        rows = np.ascontiguousarray(pixels).reshape(height, width * 3)
        bands = [self._band(rows[top : top + BAND_ROWS]) for top in range(0, height, BAND_ROWS)]
        return b"".join(
            [
                _head(width, height),
                *(band.chunk for band in bands),
                chunk(b"IDAT", _FINAL_BLOCK + struct.pack(">I", _joint_adler(bands))),
                chunk(b"IEND", b""),
            ]
        )

    def _band(self, rows: Pixels) -> _Band:
        key = (len(rows), xxh3_128_digest(rows.data))
        if (band := self._seen.get(key)) is None:
            if self._cached_bytes > _CACHE_BYTES:
                self._seen.clear()
                self._cached_bytes = 0
            band = self._seen[key] = _deflate(rows)
            self._cached_bytes += len(band.chunk)
        return band


def split_bands(png: memoryview) -> StoredTiles | None:
    """None if this is not a banded PNG as we write it. A tile is a band's chunk, from its type to its checksum."""
    try:
        width, height = struct.unpack_from(">II", png, 16)
    except struct.error:
        return None
    head = _head(width, height)
    if png[: len(head)] != head or not 0 < width * height <= MAX_PIXELS:
        return None
    whole, rest = divmod(height, BAND_ROWS)
    rows, bands, place = [BAND_ROWS] * whole + [rest] * bool(rest), [], len(head)
    try:
        for _ in rows:
            start, place = place + 4, place + struct.unpack_from(_LENGTH, png, place)[0] + 12
            bands.append(png[start:place])
        struct.unpack_from(_LENGTH, png, place)
    except struct.error:
        raise BadScreen("is cut short.") from None
    format = TileFormat(width, BAND_ROWS, _inflate_band)
    return StoredTiles(width, height, format, bands, rows, np.arange(len(rows))[:, None])


def _inflate_band(band: bytes | memoryview, rows: int, out: Pixels) -> None:
    body, lines = memoryview(band)[:-4], out.reshape(BAND_ROWS, -1)
    if deflate.crc32(body) != int.from_bytes(band[-4:]):
        raise BadScreen("has a band that does not match its checksum.")
    size = rows * (line := 1 + lines.shape[1])
    try:
        inflated = deflate.deflate_decompress(b"".join((body[4:], _FINAL_BLOCK)), size)
    except deflate.DeflateError:
        raise BadScreen("has a damaged band.") from None
    filters = inflated[::line]
    if len(inflated) != size or filters not in (bytes(rows), bytes([0] + [_FILTER_UP] * (rows - 1))):
        raise BadScreen("has a damaged band.")
    lines[:rows] = np.frombuffer(inflated, np.uint8).reshape(rows, -1)[:, 1:]
    if filters[-1]:
        for above, below in pairwise(lines[:rows]):
            below += above
    if rows < BAND_ROWS:
        lines[rows:] = 0


def _head(width: int, height: int) -> bytes:
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0))
    return SIGNATURE + header + chunk(b"baND", struct.pack(">H", BAND_ROWS)) + chunk(b"IDAT", _ZLIB_HEADER)


def _deflate(rows: Pixels) -> _Band:
    unfiltered = np.zeros((len(rows), rows.shape[1] + 1), np.uint8)  # each row starts with its filter's number
    unfiltered[:, 1:] = rows
    up = unfiltered.copy()
    up[1:] -= unfiltered[:-1]
    up[1:, 0] = _FILTER_UP
    # The quickest level is enough to rank the two filters. libdeflate cannot end a band with a full flush.
    filtered = min(unfiltered.data, up.data, key=lambda data: len(zlib_ng.compress(data, 1, _RAW_DEFLATE)))
    stream = zlib_ng.compressobj(6, wbits=_RAW_DEFLATE)
    deflated = stream.compress(filtered) + stream.flush(zlib_ng.Z_FULL_FLUSH)
    return _Band(chunk(b"IDAT", deflated), zlib_ng.adler32(filtered), filtered.nbytes)


def _joint_adler(bands: list[_Band]) -> int:
    """The Adler-32 of all the bands in a row, from each band's own."""
    low, high = 1, 0
    for band in bands:
        high = (high + (band.adler >> 16) + band.length * (low - 1)) % _ADLER_MODULUS
        low = (low + (band.adler & 0xFFFF) - 1) % _ADLER_MODULUS
    return high << 16 | low
