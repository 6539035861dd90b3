"""Likely secrets and personal data in a text. detect-secrets knows the keys, and python-stdnum checks the numbers."""

import re
from collections.abc import Callable, Iterator
from functools import cache, lru_cache, partial
from itertools import filterfalse
from typing import Any, NamedTuple

_TOKEN = r"[A-Za-z0-9_+/-]{20}|PRIVATE KEY|://[^/ ]*@"
_KEYWORD = r"(?i:passw|pwd|secret|_?key\b|_pass|token|bearer)"
_ADDRESS = r"@[A-Za-z0-9-]+\.[A-Za-z0-9]"
_NUMBER = r"[0-9][0-9 ().-]{7}[0-9]"

WORTH_A_LOOK = "|".join((_TOKEN, _KEYWORD, _ADDRESS, _NUMBER))
"""No text without a match holds anything. Arrow's regular expressions take it too."""

ADDRESS, PHONE, CARD, PRIVATE_KEY = "e-mail address", "phone number", "card number", "Private Key"
NUMBERS = (PHONE, CARD, "bank account", "US social security number")
TYPED_PASSWORD, GIVEN = "text typed into a password field", "given text"  # which no pattern finds
REDACTED_VALUE = re.compile(r"redacted-[a-z]+-\d")
KEY_BODY = re.compile(r"(?<![\w+/\\])(?=[A-Za-z0-9+/]*[0-9+])(?=[A-Za-z0-9+/]*[A-Z])[A-Za-z0-9+/]{24,}=*")
"""A line of a private key."""

# Some patterns take time that grows with the square of a text's length.
_PIECE, _OVERLAP = 600, 200
_NOISY = {"Public IP (ipv4)"}
_NEWER_KEYS = {
    "Hugging Face token": r"\bhf_[A-Za-z0-9]{30,}",
    "API key": r"\bsk-(?:[a-z]+-)*[A-Za-z0-9_-]*[A-Za-z0-9]{20}[\w-]*",
    "GitHub Token": r"\bgithub_pat_\w{40,}",
    "Google API key": r"\bAIza[\w-]{35}",
}
# As in a shell, an address or a header, with no quotes. A word with no digit is more likely prose. Nor are these
# secrets: a line of /etc/passwd, a tokenizer, a count of tokens, a path, and code that calls or indexes something.
_UNQUOTED = re.compile(
    r"(?:(?:password|(?<!/)passwd|secret|token(?!iz|s)|api_?key|access_key)\w* ?[=:]|bearer) ?"
    r"(?![~.]*/[\w.-]+/)(?=[^\s'\"$<>{(\[&\\]*\d)([^\s'\"$<>{(\[&\\]{8,}+)(?![(\[])",
    re.IGNORECASE,
)
_PLACEHOLDER = re.compile(r"(\w+-)?your[ _-].*|.*placeholder.*|(\w+[-_])?[x*.]{6,}", re.IGNORECASE)
_PHONES = (
    r"\+[1-9]\d{0,2}[ .-]?(?:\(0\) ?)?\(?\d{1,5}\)?(?:[ .-]?\d{2,4}){2,4}",
    r"(?:(?:00)?1[ .-]?)?(?:\([2-9]\d\d\) ?\d{3}[ .-]|[2-9]\d\d-\d{3}-|[2-9]\d\d\.\d{3}\.)\d{4}",  # North American
    r"(?<!\d )(?:\(0[1-9]\d{0,3}\) ?|0[1-9]\d{1,3} )\d{3,4} ?\d{3,4}(?! \d)",  # national, from a 0
    r"(?<!\d )0[1-9](?: \d\d){4}(?! \d)",
)
_PHONE = rf"(?:{'|'.join(_PHONES)})(?:x\d{{1,5}})?"
_REST_OF_A_KEY = re.compile(r"[\w+/=-]*(?:\.[\w+/=-]{16,})*", re.ASCII)
_WHOLE_PRIVATE_KEY = re.compile(r"[^\n]*?-+(?:\\[rn]|[\sA-Za-z0-9+/=])*+(?:-+END [A-Z0-9 ]*)?")
_EMAIL = re.compile(r"(?<![\w.+%-])[\w.+%-]+@(?:[A-Za-z0-9-]+\.)+[A-Za-z]{2,}")
_NOBODYS = re.compile(
    r"(git|no-?reply)@.*|.*[@.]example\.(com|org|net)|.*\.(example|test|invalid|png|jpe?g|svg|gif|webp|service|local|js)"
    r"|ubuntu-\w+@ubuntu\.com",  # GNOME's extensions
    re.IGNORECASE,
)


class Match(NamedTuple):
    finding: str
    kind: str
    value: str

    def __repr__(self) -> str:
        return f"<{self.kind}>"


class _Detector(NamedTuple):
    finding: str
    kind: str
    values: Callable[[str], Iterator[str]]


@lru_cache(maxsize=1024)  # a walk repeats its texts
def matches_in(text: str) -> tuple[Match, ...]:
    pieces = (text[start : start + _PIECE + _OVERLAP] for start in range(0, len(text), _PIECE))
    groups = {_TOKEN: _keys, _KEYWORD: _keywords, _ADDRESS: _addresses, _NUMBER: _numbers}
    found = (
        Match(detector.finding, detector.kind, _whole(value, text, detector) if sign == _TOKEN else value)
        for piece in pieces
        for sign, detectors in groups.items()
        if re.search(sign, piece)
        for detector in detectors()
        for value in detector.values(piece)
    )
    return tuple(match for match in dict.fromkeys(found) if not REDACTED_VALUE.search(match.value))


def identity_of(match: Match) -> str:
    """Equal for two ways to write one value."""
    return re.sub(r"\W", "", match.value) if match.kind in NUMBERS else match.value.casefold()


def is_somebodys(address: str) -> bool:
    return not _NOBODYS.fullmatch(address)


def _whole(start: str, text: str, detector: _Detector) -> str:
    """A key's pattern may match only its start, and a private key's only its first line."""
    rest = (_WHOLE_PRIVATE_KEY if detector.kind == PRIVATE_KEY else _REST_OF_A_KEY).match(
        text, text.index(start) + len(start)
    )
    return (start + (rest[0] if rest else "")).rstrip()


def masked(text: str) -> str:
    for value in sorted({match.value for match in matches_in(text)}, key=len, reverse=True):
        rest = r"(?s:.*)" if "PRIVATE KEY" in value else r"[\w+/=-]*"
        text = re.sub(re.escape(value) + rest, "(hidden)", text)
    return text


def _where(pattern: str | re.Pattern[str], is_real: Callable[[str], object]) -> Callable[[str], Iterator[str]]:
    return lambda text: (_bare(match) for match in re.finditer(pattern, text) if is_real(match[0]))


def _bare(match: re.Match[str]) -> str:
    """Without what only shows that it is a key, such as a name and quotes."""
    if re.search(r"""['"]|://.*@""", match[0]) and len(inner := max(match.groups(""), key=len, default="")) > 3:
        return inner
    return match[0].strip("\"' \t\n=:")


def _is_no_word(value: str) -> bool:
    return not re.fullmatch(r"\W*([A-Z]+|[a-z-]+)\W*", value)


@cache
def _keys() -> list[_Detector]:
    """Only the patterns are used. The library's own scan would send what it finds to each service, to try it."""
    from detect_secrets.core.plugins.util import get_mapping_from_secret_type_to_class
    from detect_secrets.plugins.base import RegexBasedDetector

    def confirmed_by(plugin: RegexBasedDetector) -> Callable[[str], bool]:
        return lambda value: _is_no_word(value) and any(plugin.analyze_string(value))

    kinds: dict[str, Any] = get_mapping_from_secret_type_to_class()
    plugins = {
        kind: kinds[kind]() for kind in sorted(kinds.keys() - _NOISY) if issubclass(kinds[kind], RegexBasedDetector)
    }
    known = [(kind, _where(pattern, confirmed_by(each))) for kind, each in plugins.items() for pattern in each.denylist]
    newer = [(kind, _where(pattern, _is_no_word)) for kind, pattern in _NEWER_KEYS.items()]
    return [_Detector("secrets", kind, values) for kind, values in known + newer]


@cache
def _keywords() -> list[_Detector]:
    from detect_secrets.filters import heuristic
    from detect_secrets.plugins.keyword import KeywordDetector

    def values(text: str) -> Iterator[str]:
        no_secret = (heuristic.is_templated_secret, heuristic.is_not_alphanumeric_string, _PLACEHOLDER.fullmatch)
        for value in KeywordDetector().analyze_string(text):
            if len(value) > 5 and not any(test(value) for test in no_secret):
                yield value
        yield from filterfalse(_PLACEHOLDER.fullmatch, _UNQUOTED.findall(text))

    return [_Detector("secrets", "password or key", values)]


@cache
def _addresses() -> list[_Detector]:
    return [_Detector("personal-data", ADDRESS, _where(_EMAIL, is_somebodys))]


@cache
def _numbers() -> list[_Detector]:
    from stdnum import iban, luhn
    from stdnum.us import ssn

    def is_card(value: str) -> bool:
        digits = re.sub(r"\D", "", value)
        return bool(re.fullmatch(r"(4\d|5[1-5]|2[2-7]|6[05])\d{14}|3[47]\d{13}", digits)) and luhn.is_valid(digits)

    alone = r"(?<![\w.+-]){}(?![\w-]|\.\d)".format
    numbers = {
        CARD: _where(alone(r"\d{4}([ -]?)\d{4,6}\1\d{4,5}(?:\1\d{4})?"), is_card),
        "bank account": _where(
            alone(r"[A-Z]{2}\d\d(?: ?[A-Z0-9]{4}){2,7}(?: ?(?![A-Z]{3})[A-Z0-9]{1,3})?"),
            partial(iban.is_valid, check_country=False),
        ),
        "US social security number": _where(alone(r"\d{3}-\d\d-\d{4}"), ssn.is_valid),
        PHONE: _where(
            alone(_PHONE),
            lambda value: 10 <= sum(map(str.isdigit, value.partition("x")[0])) <= 15,
        ),
    }
    return [_Detector("personal-data", kind, values) for kind, values in numbers.items()]
