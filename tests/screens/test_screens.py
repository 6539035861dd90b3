import io
import struct
import zlib
from contextlib import suppress

import numpy as np
import pytest
from blake3 import blake3
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from agentnet_wm.screens.banded_png import BandedEncoder, split_bands
from agentnet_wm.screens.changes import MAX_BOXES, pixel_change
from agentnet_wm.screens.decoding import SIGNATURE, BadScreen, ScreenDecoder, chunk, decode_plain_png
from agentnet_wm.screens.unfiltering import Unfilterer
from tests.synthetic import SAMPLE, painted, pixels_of


@st.composite
def similar_screens(draw, channels=3, height=None, width=None):
    """A screen of flat areas and noise, and a few that each differ from it in some rectangles."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    height, width = (
        draw(st.integers(1, 120) if height is None else height),
        draw(st.integers(1, 70) if width is None else width),
    )

    def scribbled(pixels):
        pixels = pixels.copy()
        for _ in range(rng.integers(0, 4)):
            y, x = rng.integers(height), rng.integers(width)
            area = pixels[y : y + rng.integers(1, 40), x : x + rng.integers(1, 40)]
            area[:] = rng.integers(0, 256, area.shape if rng.random() < 0.5 else channels)
        return pixels

    first = scribbled(np.full((height, width, channels), 200, np.uint8))
    return [first, *(scribbled(first) for _ in range(3))]


def saved(image, format="PNG", **options):
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


def chunks(png):
    place = len(SIGNATURE)
    while place < len(png):
        length, kind = struct.unpack_from(">I4s", png, place)
        yield kind, png[place + 8 : place + 8 + length]
        place += length + 12


def noise(height=48, width=64):
    return np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)


@given(similar_screens())
def test_banded_png_is_an_ordinary_png_of_the_same_pixels(screens):
    encoder = BandedEncoder()
    for pixels in screens:
        png = encoder.encode(pixels)
        assert np.array_equal(pixels_of(io.BytesIO(png)), pixels)
        assert png == BandedEncoder().encode(pixels)
        stream = b"".join(body for kind, body in chunks(png) if kind == b"IDAT")
        assert len(zlib.decompress(stream)) == pixels.size + len(pixels)  # zlib checks the Adler-32


@given(similar_screens())
def test_our_band_reader_gives_the_same_pixels(screens):
    file = split_bands(memoryview(BandedEncoder().encode(screens[0])))
    assert np.array_equal(file.pixels(), screens[0])
    assert split_bands(memoryview(saved(Image.fromarray(screens[0])))) is None
    band, rows = bytes(file.tiles[0]), file.variants[0]
    for each, count in ((flipped(band, 5), rows), (band, rows + 1), (band, rows - 1 or 3)):
        with pytest.raises(BadScreen):
            file.format.inflate(each, count, np.empty((16, file.width, 3), np.uint8))


def test_each_band_inflates_alone_and_equal_bands_are_equal_bytes():
    before = noise(height=40)
    one, other = (
        [body for kind, body in chunks(BandedEncoder().encode(pixels)) if kind == b"IDAT"][1:-1]
        for pixels in (before, painted(before, 3, 20))
    )
    assert [a == b for a, b in zip(one, other, strict=True)] == [True, False, True]
    bands = [zlib.decompressobj(-15).decompress(band) for band in other]
    assert [len(band) // (1 + 64 * 3) for band in bands] == [16, 16, 8]
    assert [band[0] for band in bands] == [0, 0, 0]  # no band's first row refers to the row above


@given(st.one_of(similar_screens(), similar_screens(channels=4)), st.booleans())
def test_decoding_by_way_of_a_similar_png_gives_its_exact_pixels(screens, optimize):
    unfilterer = Unfilterer()
    for pixels in screens:
        assert np.array_equal(decode_plain_png(saved(Image.fromarray(pixels), optimize=optimize), unfilterer), pixels)


@pytest.mark.parametrize("channels", [3, 4])
def test_flat_stretches_decode_as_in_pillow_under_every_filter(channels):
    chance, decoder = np.random.default_rng(channels), ScreenDecoder()
    for trial in range(150):
        width = int(chance.integers(1, 400))
        rows = np.zeros((40, 1 + width * channels), np.uint8)
        rows.flat[chance.integers(0, rows.size, trial % 30)] = chance.integers(1, 256, trial % 30)
        rows[:, 0] = chance.choice([[0, 1, 2, 3, 4], [1, 2, 4], [0, 1, 2, 4], [4]][trial % 4], 40)
        header = struct.pack(">IIBBBBB", width, 40, 8, 2 if channels == 3 else 6, 0, 0, 0)
        png = SIGNATURE + chunk(b"IHDR", header) + chunk(b"IDAT", zlib.compress(rows.tobytes())) + chunk(b"IEND", b"")
        assert np.array_equal(decoder.pixels(png), np.asarray(Image.open(io.BytesIO(png)))[..., :3])


def test_a_change_that_the_filters_carry_down_the_screen_is_followed():
    # With every row filtered against the one above, only the first row's bytes differ, and yet every pixel does.
    def png(shade):
        rows = b"\x00" + bytes([shade]) * 6 + (b"\x02" + bytes(6)) * 99
        header = struct.pack(">IIBBBBB", 2, 100, 8, 2, 0, 0, 0)
        return SIGNATURE + chunk(b"IHDR", header) + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")

    decoder = ScreenDecoder()
    assert [np.unique(decoder.pixels(png(shade))).tolist() for shade in (7, 9)] == [[7], [9]]


def test_real_screens_decode_as_pillow_decodes_them():
    decoder = ScreenDecoder()
    paths = sorted(SAMPLE.rglob("*.png"))
    assert len(paths) > 10
    for path in paths:
        screen = decoder.decode(path.read_bytes())
        assert np.array_equal(screen.pixels, pixels_of(path))


def test_the_hash_is_of_the_size_and_pixels_however_they_were_saved():
    image = Image.fromarray(noise() // 64 * 64)
    expected = blake3(struct.pack(">II", 64, 48) + image.tobytes()).hexdigest()[:32]
    files = [saved(image), saved(image.convert("RGBA")), saved(image.quantize(64)), saved(image, "BMP")]
    screens = [ScreenDecoder().decode(data) for data in files]
    assert {(screen.hash, screen.identity, screen.plain) for screen in screens} == {(expected, expected, True)}


def test_what_banded_png_would_lose_or_inflate_is_not_plain():
    image = Image.fromarray(noise())
    translucent = image.convert("RGBA")
    translucent.putpixel((0, 0), (1, 2, 3, 4))
    deep = Image.fromarray(np.arange(12, dtype=np.uint16).reshape(3, 4) * 5000)
    for data in (saved(image, "JPEG"), saved(image, "WEBP"), saved(translucent), saved(deep)):
        assert not ScreenDecoder().decode(data).plain


def flipped(data, place):
    return data[:place] + bytes([data[place] ^ 1]) + data[place + 1 :]


GOOD = saved(Image.fromarray(noise()))
HUGE = SIGNATURE + chunk(b"IHDR", struct.pack(">IIBBBBB", 9000, 9000, 8, 2, 0, 0, 0)) + chunk(b"IDAT", b"")


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "is empty"),
        (b"<html>404</html>", "is not a PNG"),
        (GOOD[: len(GOOD) // 2], "cut short"),
        (flipped(GOOD, len(GOOD) // 2), "damaged"),
        (flipped(GOOD, len(GOOD) - 13), "damaged"),
        (HUGE, "more than 36,000,000 pixels"),
    ],
    ids=["empty", "text", "cut", "flipped", "checksum", "huge"],
)
def test_an_unusable_screen_is_refused_with_its_cause(data, message):
    with pytest.raises(BadScreen, match=message):
        ScreenDecoder().decode(data)


@given(similar_screens())
def test_changed_boxes_cover_every_changed_pixel_once(screens):
    before, after = screens[:2]
    differs = (before != after).any(axis=2)
    change = pixel_change(before, after)
    cover = np.zeros(differs.shape, int)
    for x, y, width, height in change.boxes:
        cover[y : y + height, x : x + width] += 1
    assert change.pixels == differs.sum()
    assert (cover[differs] == 1).all()
    assert cover.max() == differs.any()


def test_scattered_changes_give_a_bounded_list_and_distant_ones_stay_apart():
    before = np.zeros((600, 800, 3), np.uint8)
    speckled = before.copy()
    speckled[::40, ::40, 2] = 1
    assert pixel_change(before, speckled).pixels == 300
    assert len(pixel_change(before, speckled).boxes) <= MAX_BOXES
    assert pixel_change(before, painted(painted(before, 700, 5), 10, 500)).boxes == ((700, 5, 4, 3), (10, 500, 4, 3))
    assert pixel_change(before, before[1:]) is None


@given(similar_screens(), st.data())
def test_damage_gives_an_error_and_never_wrong_pixels(screens, data):
    png = bytearray(BandedEncoder().encode(screens[0]))
    place = data.draw(st.integers(0, len(png) - 1))
    png[place:] = data.draw(st.sampled_from([b"", png[place + 1 :], bytes([png[place] ^ 4]) + png[place + 1 :]]))

    def by_bands():
        if (file := split_bands(memoryview(png))) is None:
            raise BadScreen
        return file.pixels()

    for read in (by_bands, lambda: ScreenDecoder().decode(bytes(png)).pixels):
        with suppress(BadScreen):
            assert np.array_equal(read(), screens[0])
