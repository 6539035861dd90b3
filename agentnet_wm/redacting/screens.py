"""Painting over values on the screens of one walk."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence

import numpy as np

from agentnet_wm.core.geometry import Box
from agentnet_wm.core.text import shared_start
from agentnet_wm.findings.on_screens import Sought, Spot, plainly
from agentnet_wm.findings.secrets import Match
from agentnet_wm.screens.decoding import Pixels, ScreenDecoder
from agentnet_wm.screens.image_files import ScreenEncoder
from agentnet_wm.screens.ocr import ScreenReader, TextLine

_PAINT = 96  # a grey that shows in light and dark themes
_MARGIN = 2
_MOST_COATS = 4
_LEAST_EDGES = 12  # in a row of pixels that tells one text from another


class Painter:
    """What one screen of the walk shows clearly helps to find what the others show in part."""

    def __init__(
        self, reader: ScreenReader, sought: Sought, nearby: Collection[Match], files: Sequence[Callable[[], bytes]]
    ) -> None:
        self._reader, self._sought, self._decoder, self._encoder = reader, sought, ScreenDecoder(), ScreenEncoder()
        self._samples, self._places, self.used = dict[bytes, tuple[Match, Pixels]](), set[Spot](), set[Match]()
        self._nearby = {*nearby, *(spot.match for load in files for spot in sought.on(reader.lines(load())))}
        for file in (load() for load in files) if self._nearby else ():
            if spots := sought.on(reader.lines(file), self._nearby):
                pixels = self._decoder.pixels(file)
                self._places.update(spots)
                for match, box in spots:
                    crop = pixels[_grown(box, pixels).slices].copy()
                    self._samples[crop.tobytes()] = match, crop

    def painted(self, file: bytes, boxes: Sequence[Box]) -> bytes | None:
        """A PNG file, or None if it has nothing to hide. It is read again, until nothing is found."""
        if not (self._places or boxes):
            return None
        pixels, lines = self._decoder.pixels(file).copy(), self._reader.lines(file)
        spots = [*self._sought.on(lines, self._nearby), *_being_typed(lines, self._places)]
        spots, result = [*_with_margins(spots, pixels), *_alike(pixels, self._samples)], None
        for _ in range(_MOST_COATS):
            if not (spots or boxes):
                break
            for box in (*boxes, *(spot.box for spot in spots)):
                pixels[box.slices] = _PAINT
            self.used.update(spot.match for spot in spots)
            result, boxes = self._encoder.png(pixels), ()
            spots = _with_margins(self._sought.on(self._reader.lines(result), self._nearby), pixels)
        return result


def _with_margins(spots: list[Spot], pixels: Pixels) -> list[Spot]:
    return [Spot(match, _grown(box, pixels)) for match, box in spots]


def _grown(box: Box, pixels: Pixels) -> Box:
    larger = Box(box.x - _MARGIN, box.y - _MARGIN, box.width + 2 * _MARGIN, box.height + 2 * _MARGIN)
    return larger.shared_with(Box(0, 0, pixels.shape[1], pixels.shape[0]))


def _being_typed(lines: Sequence[TextLine], places: Collection[Spot]) -> Iterator[Spot]:
    """The start of a value, however short, where another screen has the whole."""
    for match, box in places:
        for line in (line for line in lines if 2 * line.box.shared_with(box).height > line.box.height):
            inside = [at for at, x in enumerate(line.centres) if box.x <= x < box.x + box.width]
            plain, letters = plainly(line.text[inside[0] : inside[-1] + 1] if inside else "")
            same = len(shared_start(plain, plainly(match.value)[0]))
            # A caret may be read as one more letter.
            if same and same >= len(plain) - 1 and line.centres[inside[letters[0]]] < box.x + 2 * box.height:
                right = sum(line.around(inside[0], inside[-1] + 1)[::2])
                yield Spot(match, box._replace(width=right - box.x))


def _alike(pixels: Pixels, samples: Mapping[bytes, tuple[Match, Pixels]]) -> Iterator[Spot]:
    """The very pixels of a value, of which only the upper or the lower half may show."""
    green, (height, width, _) = np.ascontiguousarray(pixels[:, :, 1]), pixels.shape
    flat = green.tobytes()
    for match, crop in samples.values():
        rows, columns, _ = crop.shape
        inner = crop[:, (trim := columns // 10) : columns - trim, 1]  # a caret may stand at either end
        for row in (rows * 2 // 5, rows * 2 // 3):
            at = -1
            is_distinct = np.count_nonzero(np.diff(inner[row])) >= _LEAST_EDGES
            while is_distinct and (at := flat.find(inner[row].tobytes(), at + 1)) >= 0:
                y, x = divmod(at, width)
                near = range(max(y - row, 0), min(y - row + rows, height))
                same = [r for r in near if np.array_equal(green[r, x : x + inner.shape[1]], inner[r - y + row])]
                if same:
                    box = Box(x - trim, same[0], columns, same[-1] + 1 - same[0])
                    yield Spot(match, box.shared_with(Box(0, 0, width, height)))
