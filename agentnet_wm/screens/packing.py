"""Screens that were decoded for one purpose, kept small in memory so that the next need not decode them again."""

import numpy as np
import pyarrow as pa
from xxhash import xxh3_128_digest

from agentnet_wm.screens.tile_table import Pixels, StoredTiles, TileFormat
from agentnet_wm.screens.unfiltering import BAND_ROWS


class Packer:
    def __init__(self) -> None:
        self._bands, self._codec = dict[bytes, memoryview](), pa.Codec("lz4_raw")

    def packed(self, pixels: Pixels) -> StoredTiles:
        height, width, _ = pixels.shape
        bands = [pixels[top : top + BAND_ROWS] for top in range(0, height, BAND_ROWS)]
        tiles, rows, table = list(map(self._band, bands)), list(map(len, bands)), np.arange(len(bands))[:, None]
        return StoredTiles(width, height, TileFormat(width, BAND_ROWS, _unpack), tiles, rows, table)

    def _band(self, rows: Pixels) -> memoryview:
        if (key := xxh3_128_digest(rows.data)) not in self._bands:
            self._bands[key] = memoryview(self._codec.compress(rows.reshape(-1), asbytes=True))
        return self._bands[key]


def _unpack(band: bytes | memoryview, rows: int, out: Pixels) -> None:
    out[:rows].reshape(-1)[:] = np.frombuffer(pa.decompress(band, out[:rows].size, "lz4_raw"), np.uint8)
    out[rows:] = 0
