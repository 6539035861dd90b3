"""Undoing PNG's filters, which is most of the work of decoding. Pillow gets only what is new, and not flat."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from xxhash import xxh3_128_digest
from zlib_ng import zlib_ng

BAND_ROWS = 16  # as in a banded PNG, where it is part of the format

_RUN = 16  # pixels across
_AVERAGE = 3
_KEPT_SCREENS = 2  # and as many again that are on their way out

_Bytes = NDArray[np.uint8]


class Unfilterer:
    """It is fastest on a run of similar screens. Threads may share it."""

    def __init__(self) -> None:
        self._recent, self._older = dict[bytes, _Bytes](), dict[bytes, _Bytes]()

    def bands(self, filtered: _Bytes, mode: str) -> list[_Bytes]:
        """From [height, 1 + width * channels]. A band that was seen lately, below the same row, is the same array."""
        if len(self._recent) * BAND_ROWS > _KEPT_SCREENS * len(filtered):
            self._recent, self._older = {}, self._recent
        above, bands = np.zeros(filtered.shape[1] - 1, np.uint8), []
        for top in range(0, len(filtered), BAND_ROWS):
            rows = filtered[top : top + BAND_ROWS]
            key = xxh3_128_digest(rows.data, len(mode)) + xxh3_128_digest(above.data)
            if (band := self._recent.get(key)) is None:
                band = self._recent[key] = _band(rows, above, mode) if (old := self._older.get(key)) is None else old
            bands.append(band)
            above = band[-1]
        return bands


def _band(rows: _Bytes, above: _Bytes, mode: str) -> _Bytes:
    """A column repeats the one to its left if it does so in the row above, and neither adds anything to its prediction.

    That holds for every filter but the average. So all but the first of such runs can be left out, and put back after.
    """
    channels, line = len(mode), len(above)
    run = _RUN * channels
    lines = np.zeros((1 + len(rows), -(-line // run) * run), np.uint8)
    lines[0, :line], lines[1:, :line] = above, rows[:, 1:]
    busy = np.bitwise_or.reduce(lines[1:], 0)
    busy[channels:] |= lines[0, channels:] ^ lines[0, :-channels]
    is_kept = busy.reshape(-1, run).any(axis=1)
    is_kept[0] = True
    is_kept[1:] |= is_kept[:-1] | (_AVERAGE in rows[:, 0])
    narrow = np.zeros((len(lines), 1 + run * np.count_nonzero(is_kept)), np.uint8)  # the row above has no filter
    narrow[1:, 0], narrow[:, 1:] = rows[:, 0], lines.reshape(len(lines), -1, run)[:, is_kept].reshape(len(lines), -1)
    size = (narrow.shape[1] - 1) // channels, len(lines)
    done = np.frombuffer(Image.frombytes(mode, size, zlib_ng.compress(narrow.data, 0), "zip", mode).tobytes(), np.uint8)
    wide = done.reshape(len(lines), -1, run)[1:].take(is_kept.cumsum() - 1, 1).reshape(len(rows), -1)
    return np.ascontiguousarray(wide[:, :line])
