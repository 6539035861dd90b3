"""Replacing values in texts and trees, however they are escaped there."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import lru_cache
from html.entities import codepoint2name
from itertools import pairwise
from typing import Any

from agentnet_wm.core.geometry import Box
from agentnet_wm.core.text import shared_start
from agentnet_wm.findings.inspector import XML_VALUE
from agentnet_wm.findings.secrets import (
    ADDRESS,
    CARD,
    GIVEN,
    KEY_BODY,
    NUMBERS,
    PHONE,
    PRIVATE_KEY,
    TYPED_PASSWORD,
    Match,
    identity_of,
)
from agentnet_wm.trees.android import bounds_in
from agentnet_wm.trees.element import Node

_WORDS = {ADDRESS: "email", PHONE: "phone", CARD: "card", GIVEN: "text"}
_SHORTEST = 6  # of a password that is replaced everywhere, and of the start of a value
_PLACE = re.compile(r"""(cp:(?:screencoord|size))=["']([^"']*)""")
_NO_TEXT = re.compile(r""" (xmlns|bounds=|class=|[\w-]+=.(true|false).$)""")
_IN_A_BOX = "redacted-area"


class Placeholders:
    """One for each distinct value. It is numbered as it first appears, so it says nothing of the value."""

    def __init__(self, values: Iterable[Match], taken: int = 0) -> None:
        """The numbers up to `taken` belong to an earlier redaction."""
        values, counts, by_identity = list(dict.fromkeys(values)), Counter[str](), dict[object, str]()
        longest: dict[Match, Match] = {}
        in_order = sorted((each for each in values if each.kind not in (GIVEN, TYPED_PASSWORD)), key=lambda m: m.value)
        for match, following in reversed(list(pairwise(in_order))):
            if following.value.startswith(match.value):  # as it looked while it was being typed
                longest[match] = longest.get(following, following)
        self.names, self.whole = dict[Match, str](), {match: longest.get(match, match) for match in values}
        for match, whole in self.whole.items():
            if (key := identity_of(whole)) not in by_identity:
                word = _WORDS.get(whole.kind, "secret" if whole.finding == "secrets" else "number")
                counts[word] += 1
                by_identity[key] = f"redacted-{word}-{taken + counts[word]}"
            self.names[match] = by_identity[key]
        general = (each for each in values if each.kind != TYPED_PASSWORD or len(each.value) >= _SHORTEST)
        self._values = sorted(general, key=lambda match: -len(match.value))
        self.pattern = re.compile("|".join(f"({_however_written(each)})" for each in self._values) or "(?!)")

    def match_of(self, found: re.Match[str]) -> Match:
        return self._values[int(found.lastindex or 0) - 1]


class TextCleaner:
    """For one walk."""

    def __init__(self, placeholders: Placeholders, nearby: Collection[Match], boxes: Sequence[Box]) -> None:
        """Of the values that are `nearby`, a start is replaced too."""
        self._placeholders, self._boxes, self.used = placeholders, boxes, set[Match]()
        self.typed_slowly = set[Match]()
        """A field may show any start of these."""
        self._starts = [match for match in nearby if match.kind not in (GIVEN, TYPED_PASSWORD)]
        self._keys = sorted(match for match in nearby if match.kind == PRIVATE_KEY)[:1]
        self._element = lru_cache(1 << 16)(self._in_element)

    def name_of(self, match: Match) -> str:
        self.used.add(match)
        return self._placeholders.names[match]

    def text(self, text: str) -> str:
        text = self._placeholders.pattern.sub(lambda found: self.name_of(self._placeholders.match_of(found)), text)
        for match in self._starts:
            text = self._without_starts(text, match, _SHORTEST, r"(?![^\W_])")
        for key in self._keys:
            text = KEY_BODY.sub(self.name_of(key), text) if KEY_BODY.search(text) else text
        return text

    def json(self, value: Any) -> Any:
        if isinstance(value, Mapping):
            return {self.text(key): self.json(inner) for key, inner in value.items()}
        if isinstance(value, list | tuple):
            return list(map(self.json, value))
        if type(value) is int and (found := self._placeholders.pattern.fullmatch(str(value))) and len(found[0]) > 8:
            return self.text(found[0])
        return self.text(value) if isinstance(value, str) else value

    def tree(self, text: str) -> str:
        """In XML, no tag, state or place is touched."""
        return "<".join(map(self._element, text.split("<"))) if text.lstrip().startswith("<") else self.text(text)

    def is_in_a_box(self, bounds: Box | None) -> bool:
        """Most of it, as a box that is drawn by hand may cut a corner."""
        return bool(bounds and any(2 * bounds.shared_with(box).area > bounds.area > 0 for box in self._boxes))

    def _in_element(self, element: str) -> str:
        is_hidden = self._boxes and self.is_in_a_box(
            Node("", dict(_PLACE.findall(element))).bounds or bounds_in(element)
        )
        is_a_field = "st:editable" in element or 'focused="true"' in element

        def cleaned(found: re.Match[str]) -> str:
            start, stop = (at - found.start() for at in found.span(found.lastindex or 0))
            if _NO_TEXT.match(found[0]) or not (text := found[0][start:stop]).strip():
                return found[0]
            text = _IN_A_BOX if is_hidden else self.text(text)
            for match in self.typed_slowly if is_a_field else ():
                text = self._without_starts(text, match, 1, r"(?=\s*$|\n)")
            return found[0][:start] + text + found[0][stop:]

        return XML_VALUE.sub(cleaned, element)

    def _without_starts(self, text: str, match: Match, least: int, ending: str) -> str:
        """A start that is a plain word is left, unless it stands where the value was being typed."""
        for found in reversed(list(re.finditer(rf"(?<![\w-]){re.escape(match.value[:least])}", text))):
            start = shared_start(match.value, text[found.start() :]).rstrip()
            stop = found.start() + len(start)
            if len(start) >= least and (least == 1 or not start.isalpha()) and re.compile(ending).match(text, stop):
                text = text[: found.start()] + self.name_of(match) + text[stop:]
        return text


def _however_written(match: Match) -> str:
    if match.kind in NUMBERS:
        between = r"(?:[ ().\xa0-]|%2[089]){0,3}"
        return r"(?:\+|%2B)?\(?(?<!\d)" + between.join(re.findall(r"\w", match.value)) + r"(?!\d)"
    pattern = "".join(map(_spellings, re.findall(r"\s+|\S", match.value)))
    if match.kind in (GIVEN, TYPED_PASSWORD):  # only as whole words, though an escape may stand before them
        pattern = rf"(?:(?<![a-zA-Z0-9])|(?<=\\[nt])|(?<=%\w\w)){pattern}(?![a-zA-Z0-9])"
    return f"(?i:{pattern})" if match.kind in (GIVEN, ADDRESS) else pattern


def _spellings(letter: str) -> str:
    """As it is, and in XML, an address, JSON and code."""
    if letter.isascii() and letter.isalnum():
        return letter
    if letter.isspace():
        return r"(?:[\s+_]|%20|%0[aA]|&#(?:10|13|160);|\\[ntr])+"
    code = ord(letter)
    names = [f"#{code}", f"#x{code:x}", codepoint2name.get(code, "apos" if letter == "'" else "#")]
    percent = "".join(f"%{byte:02x}" for byte in letter.encode(errors="replace"))
    return rf"(?:\\?{re.escape(letter)}|(?i:&(?:{'|'.join(names)});|{percent}|\\u{code:04x}|\\x{code:02x}))"
