"""Reading the text on screens, on the CPU, with the two models that RapidOCR ships.

A walk's screens differ little. So text is looked for only in new tiles, and each distinct line is read once.
RapidOCR's own pipeline cannot do that, so the models are run here.
"""

import json
import sqlite3
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, partial
from importlib.util import find_spec
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from blake3 import blake3
from numpy.typing import NDArray

from agentnet_wm.core.geometry import Box
from agentnet_wm.screens.decoding import Pixels, ScreenDecoder

INSTALL = "pip install 'agentnet-wm[ocr]'"

_FINDER, _READER = "PP-OCRv6_det_small.onnx", "PP-OCRv6_rec_small.onnx"
_CACHE = "words/1.sqlite"  # a new name for whatever changes what is read
_TILE_HEIGHT, _TILE_WIDTH, _MARGIN = 128, 320, 16
_MOST_TILES = 4000
_IS_TEXT, _LEAST_HEIGHT, _SPREAD = 0.25, 3, 1.6  # the finder marks only a line's core
_HEIGHT, _STRIDE, _MOST_WIDTH = 48, 8, 6000  # of what the reader takes
_INK, _RULE = 24, 0.92  # how far from the background, and how much of a column


class TextLine(NamedTuple):
    text: str
    box: Box
    centres: tuple[int, ...]
    """The x of each character."""

    def around(self, start: int, stop: int) -> Box:
        """Those characters. A centre is rough, so it may take some of their neighbours."""
        x, y, width, height = self.box
        before, after = self.text[:start].rstrip(), self.text[stop:].lstrip()
        left = max(self.centres[start] - height * 0.6, self.centres[len(before) - 1]) if before else x
        right = min(self.centres[stop - 1] + height * 0.6, self.centres[-len(after)]) if after else x + width
        return Box(round(left), y, max(1, round(right) - round(left)), height)


def can_read() -> bool:
    return _models_folder() is not None and find_spec("onnxruntime") is not None


class ScreenReader:
    """Threads may share it. A screen gives the same lines whatever was read before it."""

    def __init__(self, cache_dir: Path) -> None:
        self._cache, self._own = _Cache(cache_dir / _CACHE), threading.local()
        self._tiles = dict[bytes, NDArray[np.uint8]]()

    def lines(self, file: bytes) -> list[TextLine]:
        """Of an image file, from the top. It raises `BadScreen`."""
        decoder = vars(self._own).setdefault("decoder", ScreenDecoder())
        found = self._cache.get(blake3(file).digest(), lambda: self.lines_in(decoder.pixels(file)))
        return [TextLine(text, Box(*box), tuple(centres)) for text, box, centres in found]

    def lines_in(self, pixels: Pixels) -> list[TextLine]:
        found = []
        for box, crop in _cut_out(self._cores(pixels), pixels):
            key = blake3(b"%d " % box.width).update(crop.reshape(-1).data).digest()
            text, centres = self._cache.get(key, partial(_read, crop))
            if text.strip():
                found.append(TextLine(text, box, tuple(box.x + each for each in centres)))
        return _joined(found)

    def _cores(self, pixels: Pixels) -> NDArray[np.uint8]:
        """1 in the middle of each line of text."""
        import cv2

        height, width, _ = pixels.shape
        below, right = -height % _TILE_HEIGHT, -width % _TILE_WIDTH
        padded = cv2.copyMakeBorder(pixels, _MARGIN, below + _MARGIN, _MARGIN, right + _MARGIN, cv2.BORDER_REPLICATE)
        cores = np.zeros((height + below, width + right), np.uint8)
        for y, x in product(range(0, height, _TILE_HEIGHT), range(0, width, _TILE_WIDTH)):
            tile = np.ascontiguousarray(padded[y : y + _TILE_HEIGHT + 2 * _MARGIN, x : x + _TILE_WIDTH + 2 * _MARGIN])
            if (bits := self._tiles.get(key := blake3(tile.reshape(-1).data).digest())) is None:
                if len(self._tiles) >= _MOST_TILES:
                    self._tiles.clear()
                inside = _run(_FINDER, tile)[0, _MARGIN:-_MARGIN, _MARGIN:-_MARGIN]
                bits = self._tiles[key] = np.packbits(inside > _IS_TEXT, axis=1)
            cores[y : y + _TILE_HEIGHT, x : x + _TILE_WIDTH] = np.unpackbits(bits, axis=1)
        return cores[:height, :width]


def _cut_out(cores: NDArray[np.uint8], pixels: Pixels) -> Iterator[tuple[Box, Pixels]]:
    """Each line is cut to its ink, so that it gives the same picture whatever is around it."""
    import cv2

    for outline in cv2.findContours(cores, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]:
        x, y, width, height = cv2.boundingRect(outline)
        if height < _LEAST_HEIGHT:
            continue
        spread = round(_SPREAD * width * height / (2 * (width + height))) + 2
        left, top = max(x - spread, 0), max(y - spread, 0)
        crop = pixels[top : y + height + spread, left : x + width + spread].copy()
        background = _background(pixels[y : y + height, x : x + width])
        is_ink = cv2.inRange(crop, background - _INK, background + _INK) == 0
        # A table's rule or a caret would be read as a letter.
        is_rule = is_ink.mean(axis=0) > _RULE
        is_rule &= is_rule.mean() < 0.2  # or it is another background
        crop[:, is_rule], is_ink[:, is_rule] = background, False
        start, stop = _run_around(is_ink[:, x - left : x - left + width].any(axis=1), y - top, y - top + height)
        if len(columns := np.flatnonzero(is_ink[start:stop].any(axis=0))):
            box = Box(int(columns[0]), start, int(columns[-1] - columns[0]) + 1, stop - start)
            yield box._replace(x=left + box.x, y=top + start), np.ascontiguousarray(crop[box.slices])


def _run_around(has_ink: NDArray[np.bool_], start: int, stop: int) -> tuple[int, int]:
    """From the core's rows, as far as the ink goes on. One blank row may lie under a dot, or over an underscore."""
    inside = np.flatnonzero(has_ink[start:stop]) + start
    start, stop = (int(inside[0]), int(inside[-1]) + 1) if len(inside) else (start, stop)
    while has_ink[max(start - 2, 0) : start].any():
        start -= 1
    while has_ink[stop : stop + 3].any():
        stop += 1
    return start, stop


def _background(crop: Pixels) -> NDArray[np.float64]:
    """The colour that has the commonest green."""
    flat = crop.reshape(-1, 3)
    return np.asarray(flat[np.argmax(flat[:, 1] == np.bincount(flat[:, 1]).argmax())], np.float64)


def _read(crop: Pixels) -> tuple[str, list[int]]:
    import cv2

    pad = max(3, len(crop) // 4)
    padded = cv2.copyMakeBorder(crop, pad, pad, pad, pad, cv2.BORDER_CONSTANT, value=_background(crop).tolist())
    height, width, _ = padded.shape
    steps = min(max(round(width * _HEIGHT / height / _STRIDE), 2), _MOST_WIDTH // _STRIDE)
    best = _run(_READER, cv2.resize(padded, (steps * _STRIDE, _HEIGHT))).argmax(axis=1)
    places = np.flatnonzero((best != 0) & (best != np.r_[0, best[:-1]]))
    centres = ((places + 0.5) * width / len(best) - pad).round().astype(int)
    return "".join(_alphabet()[number][:1] for number in best[places]), centres.tolist()


def _joined(lines: list[TextLine]) -> list[TextLine]:
    """The finder may cut a line at a wide space."""
    found = list[TextLine]()
    for line in sorted(lines, key=lambda line: line.box.x):
        x, y, width, height = line.box
        for place, (text, box, centres) in enumerate(found):
            top, bottom, gap = min(y, box.y), max(y + height, box.y + box.height), x - box.x - box.width
            if bottom - top < 1.3 * max(height, box.height) < 2.6 * min(height, box.height) and abs(gap) < height:
                whole = Box(box.x, top, max(x + width - box.x, box.width), bottom - top)
                found[place] = TextLine(f"{text} {line.text}", whole, (*centres, x - gap // 2, *line.centres))
                break
        else:
            found.append(line)
    return sorted(found, key=lambda line: (line.box.y, line.box.x))


def _run(model: str, pixels: Any) -> NDArray[np.float32]:
    planes = pixels.transpose(2, 0, 1)[None, ::-1].astype(np.float32, order="C") / 127.5 - 1
    return np.asarray(_session(model).run(None, {"x": planes})[0][0])


@cache
def _alphabet() -> list[str]:
    return ["", *_session(_READER).get_modelmeta().custom_metadata_map["character"].split("\n"), " "]


@cache
def _session(model: str) -> Any:
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3  # each core has a screen of its own
    return onnxruntime.InferenceSession(f"{_models_folder()}/{model}", options, ["CPUExecutionProvider"])


def _models_folder() -> Path | None:
    folder = Path(spec.origin).with_name("models") if (spec := find_spec("rapidocr")) and spec.origin else None
    return folder if folder and all((folder / name).is_file() for name in (_FINDER, _READER)) else None


class _Cache:
    """One that is damaged, cleared or read-only costs only time."""

    def __init__(self, path: Path) -> None:
        self._path, self._lock = path, threading.Lock()
        self._database: sqlite3.Connection | None = None

    def get(self, key: bytes, make: Callable[[], object]) -> Any:
        for text, check in self._ask("SELECT value, seal FROM words WHERE key = ?", key):
            if isinstance(text, bytes) and blake3(key + text).digest(8) == check:
                return json.loads(text)
        text = json.dumps(make()).encode()
        self._ask("INSERT OR REPLACE INTO words VALUES (?, ?, ?)", key, text, blake3(key + text).digest(8))
        return json.loads(text)

    def _ask(self, statement: str, *values: bytes) -> list[Any]:
        with self._lock, suppress(OSError):
            try:
                self._database = self._database or self._opened()
                return self._database.execute(statement, values).fetchall()
            except sqlite3.DatabaseError as error:
                self._database = None
                if not isinstance(error, sqlite3.OperationalError):
                    self._path.unlink()
        return []

    def _opened(self) -> sqlite3.Connection:
        self._path.parent.mkdir(0o700, parents=True, exist_ok=True)  # it holds whatever the screens show
        database = sqlite3.connect(self._path, isolation_level=None, check_same_thread=False)
        database.executescript(
            "PRAGMA synchronous = OFF; CREATE TABLE IF NOT EXISTS words (key BLOB PRIMARY KEY, value BLOB, seal BLOB)"
        )
        return database
