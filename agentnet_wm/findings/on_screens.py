"""Secrets and personal data among the lines of a screen, where any letter may have been misread."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from difflib import SequenceMatcher
from functools import lru_cache
from typing import NamedTuple

from agentnet_wm.core.geometry import Box
from agentnet_wm.findings.secrets import (
    ADDRESS,
    CARD,
    GIVEN,
    KEY_BODY,
    PHONE,
    PRIVATE_KEY,
    TYPED_PASSWORD,
    Match,
    is_somebodys,
    matches_in,
)
from agentnet_wm.screens.ocr import TextLine

_ALIKE = str.maketrans("oli", "011")
_DIGITS = str.maketrans("OoIl|", "00111")
_NUMBER = re.compile(r"(?<![A-Za-z])[\dOoIl|]*\d[\dOoIl|]*(?![A-Za-z])")
# A reader drops underscores, and puts spaces into a long word.
_KEY_STARTS = (
    "A[KS][Il1]A", "A[Il1]za", "gh[pousr][_ ]", "github[_ ]pat", "hf[_ ]", "sk ?-", "[sr]k[_ ]?[l1I]ive", "sk[_ ]?test",
    "xox[abprs] ?-", "g[l1I]pat ?-", "npm[_ ]", "pypi-", r"SG\.", "eyJ",
)  # fmt: skip
_RANDOM = r"(?=[\w+/=-]*(?:\d|[a-z][A-Z]|[A-Z]{2}))[\w+/=-]+"
_KEY = re.compile(rf"(?<![A-Za-z0-9])(?:{'|'.join(_KEY_STARTS)})[\w+/=.-]*(?: ?{_RANDOM})*+", re.ASCII)
_REST = re.compile(rf"(?: ?{_RANDOM})*+", re.ASCII)
_SHORTEST_KEY = 18
_EMAIL = re.compile(r"(?:[\w+%-]+\. ?(?=[a-z0-9]))*[\w.+%-]+ ?@ ?(?:[\w-]+ ?[.,] ?(?=[a-z])|[\w-]+\.)+[A-Za-z0]{2,}")
_CARD = re.compile(
    r"(?<![\w.+-])(?:(?:4\d|5[1-5]|2[2-7]|6[05])\d\d(?:[ -]{0,2}\d{4}){3}|3[47]\d\d[ -]?\d{6}[ -]?\d{5})(?![\w-]|\.\d)"
)
_ANY_PHONE = re.compile(r"(?<![\w.:/-])[+(]?\d(?:[ ().-]{0,2}\d){6,14}(?: ?(?:x|ext\.?) ?\d{1,5})?(?![\w:/])")
_DATE = re.compile(r"\d{4}[.-]\d\d[.-]\d\d|\d\d?[.-]\d\d?[.-]\d{4}")
_SAYS_PHONE = re.compile(r"phone|\b(tel|mobile|cell|fax|call)\b", re.IGNORECASE)
_GRAM, _SHORTEST_PART, _SURE_PART = 3, 6, 12  # letters and digits


class Spot(NamedTuple):
    match: Match
    box: Box


class _Span(NamedTuple):
    match: Match
    start: int
    stop: int


class Sought:
    """The patterns, and values that are known from elsewhere."""

    def __init__(self, values: Iterable[Match]) -> None:
        self._by_gram = defaultdict[str, list[Match]](list)
        for match in dict.fromkeys(values):
            if len(match.value) >= (1 if match.kind == GIVEN else _SHORTEST_PART):
                for gram in _grams(plain := plainly(match.value)[0]) or {plain}:
                    self._by_gram[gram].append(match)
        self._known_in = lru_cache(1 << 16)(self._known)

    def on(self, lines: Sequence[TextLine], nearby: Collection[Match] = ()) -> list[Spot]:
        """Of the values that are `nearby`, which is in the same walk, a part is enough."""
        spots = list[Spot]()
        for line in lines:
            known = [span for span, is_whole in self._known_in(line.text) if is_whole or span.match in nearby]
            for match, start, stop in (*known, *_by_patterns(line.text), *_in_context(line, lines, spots, nearby)):
                same = (other.match for other in known if other.start < stop and start < other.stop)
                spots.append(Spot(next(same, match), line.around(start, stop)))
        return list(dict.fromkeys(spots))

    def _known(self, text: str) -> list[tuple[_Span, bool]]:
        plain, found = plainly(text)[0], []
        grams = _grams(plain) | {plain[at : at + size] for at in range(len(plain)) for size in range(1, _GRAM)}
        for match in dict.fromkeys(match for gram in sorted(grams) for match in self._by_gram.get(gram, ())):
            rest = text
            while hit := _aligned(match, rest):
                found.append(hit)
                rest = rest[: hit[0].start] + " " * (hit[0].stop - hit[0].start) + rest[hit[0].stop :]
        return sorted(found, key=lambda hit: not hit[1])


@lru_cache(1 << 14)
def plainly(text: str) -> tuple[str, tuple[int, ...]]:
    """Its letters and digits, with those that look alike made equal, and the place of each."""
    places = tuple(place for place, letter in enumerate(text) if letter.isalnum())
    return "".join(text[place].lower()[0] for place in places).translate(_ALIKE), places


def _grams(plain: str) -> set[str]:
    return {plain[at : at + _GRAM] for at in range(len(plain) - _GRAM + 1)}


def _aligned(match: Match, text: str) -> tuple[_Span, bool] | None:
    """Where the text has the value or a part of it, and whether that is the whole."""
    (value, own), (plain, places) = plainly(match.value), plainly(text)
    is_words = match.kind in (GIVEN, TYPED_PASSWORD)

    def is_edge(at: int) -> bool:
        return (
            at in (0, len(plain))
            or places[at] - places[at - 1] > 1
            or not text[places[at - 1] : places[at] + 1].isascii()
        )

    exact = (found.span() for found in re.finditer(re.escape(value), plain))
    for start, stop in (span for span in exact if not is_words or all(map(is_edge, span))):
        return _Span(match, *_with_marks(text, places[start], places[stop - 1] + 1)), True
    matcher = SequenceMatcher(None, plain, value, autojunk=False)
    if (best := matcher.find_longest_match()).size < _GRAM:
        return None
    blocks = [each for each in matcher.get_matching_blocks()[:-1] if abs(each.a - each.b - best.a + best.b) <= 2]
    blocks = [each for each in blocks if each.size > 1] or [best]
    first, last, same = blocks[0], blocks[-1], sum(each.size for each in blocks)
    start, stop, missing = first.a, last.a + last.size, (first.b, len(value) - last.b - last.size)
    if is_whole := len(value) - same <= len(value) // (8 if is_words else 6):
        start, stop = max(start - missing[0], 0), min(stop + missing[1], len(plain))
    else:
        part = match.value[own[first.b] : own[last.b + last.size - 1] + 1]
        is_cut = min(missing) <= 1 and not part.isalpha() and same >= _SHORTEST_PART
        is_domain = match.kind == ADDRESS and own[first.b] > match.value.find("@")
        if is_domain or same < 0.8 * (stop - start) or not (is_cut or same >= _SURE_PART):
            return None
        ends = (max(start - 1, 0), start), (stop, min(stop + 1, len(plain)))  # a letter that is cut may be misread
        if same < _SURE_PART and not all(any(map(is_edge, end)) for end in ends):
            return None
    if is_words and not (is_edge(start) and is_edge(stop)):
        return None
    return _Span(match, *_with_marks(text, places[start], places[stop - 1] + 1)), is_whole


def _with_marks(text: str, start: int, stop: int) -> tuple[int, int]:
    return len(text[:start].rstrip("+(")), stop


@lru_cache(1 << 16)
def _by_patterns(text: str) -> list[_Span]:
    text = _NUMBER.sub(lambda found: found[0].translate(_DIGITS), text.replace("（", "(").replace("）", ")"))  # noqa: RUF001
    spans = [
        _Span(match, *found.span()) for match in matches_in(text) for found in re.finditer(re.escape(match.value), text)
    ]
    for found in _KEY.finditer(text):
        body = re.sub(r"[\W_]", "", found[0])
        if len(body) >= _SHORTEST_KEY and len(re.findall(r"\d+|[A-Z]+", body)) >= 3:
            spans.append(_Span(Match("secrets", "API key", found[0]), *found.span()))
    for found in _EMAIL.finditer(text):
        if is_somebodys(address := found[0].replace(" ", "").replace(",", ".")):
            spans.append(_Span(Match("personal-data", ADDRESS, address), *found.span()))
    spans += (_Span(Match("personal-data", CARD, found[0]), *found.span()) for found in _CARD.finditer(text))
    for place, span in enumerate(spans):
        if span.match.finding == "secrets" and (rest := _REST.match(text, span.stop)):
            spans[place] = span._replace(stop=rest.end())
    return [
        span._replace(match=next(o.match for o in spans if o.start < span.stop and span.start < o.stop))
        for span in spans
    ]


def _in_context(
    line: TextLine, lines: Sequence[TextLine], above: list[Spot], nearby: Collection[Match]
) -> Iterator[_Span]:
    """What only its neighbours give away: a number beside the word "phone", and the further lines of a key."""
    x, y, _, height = line.box
    for found in (found for found in _ANY_PHONE.finditer(line.text) if not _DATE.search(found[0])):
        near = (other for other in lines if -3.5 * height < other.box.y - y < height and other.box.x < x + 2 * height)
        if any(_SAYS_PHONE.search(other.text) and x - other.box.x < 25 * height for other in near):
            yield _Span(Match("personal-data", PHONE, found[0]), *found.span())
    for match in dict.fromkeys(each for each in (*nearby, *(spot.match for spot in above)) if each.kind == PRIVATE_KEY):
        yield from (_Span(match, *found.span()) for found in KEY_BODY.finditer(line.text))
    if (rest := _REST.match(line.text)) and rest.end() >= _SHORTEST_PART and _is_random(rest[0]):
        ends = {(other.box.y, _right(other.box)) for other in lines}
        for match, box in above[:]:
            is_below = 0 < y - box.y < 2.2 * box.height and x <= box.x + height
            if match.finding == "secrets" and is_below and (box.y, _right(box)) in ends:
                yield _Span(match, 0, rest.end())


def _right(box: Box) -> int:
    return box.x + box.width


def _is_random(word: str) -> bool:
    return "=" not in word.rstrip("=") and len(re.findall(r"\d+|[A-Z]+|[a-z]+", word)) > len(word) / 3
