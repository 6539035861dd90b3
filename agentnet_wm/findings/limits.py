"""Which findings stop a publication: the defaults, and what `--allow` and `--fail-on` make of them."""

import math
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

from agentnet_wm.core.errors import Error
from agentnet_wm.findings.findings import MISPLACED, NAMES, PRIVATE, UNREAD, Finding
from agentnet_wm.formats.options import BatchOptions, Shares
from agentnet_wm.screens.ocr import INSTALL

UNJUDGED = "unjudged"
"""No finding, though `--allow` takes it: a walk with no verdict waits, and stops nothing."""

TO_READ = f"To read them, install the extra: {INSTALL}. To publish them unread, pass --allow {UNREAD}."

_STOP_ALWAYS = ("secrets", "no-transitions", MISPLACED)
_STOP_IN_PUBLIC = ("personal-data", UNREAD)


@dataclass(frozen=True)
class Limits:
    allow: Mapping[str, float]
    fail_on: Mapping[str, float]
    public: bool
    deep: bool = False

    @classmethod
    def of(cls, options: BatchOptions, public: bool = False) -> Self:
        """`public` says that the place is so already, whatever the options say."""
        allow, fail_on = parse_shares("--allow", options.allow), parse_shares("--fail-on", options.fail_on)
        for name in allow.keys() & fail_on.keys():
            raise Error(f"--allow and --fail-on both name {name}. Pass one: each takes a share, as in {name}=5%.")
        return cls(allow, fail_on, public or options.public, options.deep)

    def stops(self, findings: Iterable[Finding], were_allowed: bool = False) -> list[str]:
        """A few sentences for each finding that is past its limit. No default stops those that `were_allowed`."""
        return [f"{each} {why}" for each in findings if (why := self._why(each, were_allowed))]

    def stops_by_default(self, name: str) -> bool:
        return name in _STOP_ALWAYS or (self.public and name in _STOP_IN_PUBLIC) or (self.deep and name == UNREAD)

    def let_through(self, names: Iterable[str]) -> list[str]:
        """Those of these findings that only `--allow` keeps from stopping a publication. The log records them."""
        return [name for name in dict.fromkeys(names) if name in self.allow and self.stops_by_default(name)]

    def asks_for(self, *names: str) -> bool:
        """Whether the user set a limit on any of these."""
        return bool(self.fail_on.keys() & {*names, "all"})

    @property
    def wants_screens_read(self) -> bool:
        """A limit on secrets is only as good as what was read for it."""
        return self.deep or (UNREAD not in self.allow and (self.public or self.asks_for(UNREAD, *PRIVATE)))

    def _why(self, finding: Finding, is_allowed: bool) -> str | None:
        name, share = finding.name, finding.share
        if name not in self.allow and self.stops_by_default(name) and not is_allowed:
            where = " to a public repository" * (name in _STOP_IN_PUBLIC and self.public)
            if name == UNREAD:
                return f"That stops a publication{where}. {TO_READ}"
            cure = " `agentnet-wm redact` takes it out." * (name in PRIVATE)
            return f"That stops a publication{where}.{cure} If it is harmless, pass --allow {name}."
        option, limits = ("--allow", self.allow) if name in self.allow else ("--fail-on", self.fail_on)
        limit = limits.get(name, limits.get("all", 1))
        return f"That is {share:.1%}, and {option} allows {limit:.1%}." if share > limit else None


def parse_shares(option: str, given: Shares) -> dict[str, float]:
    """The share of each finding that is still published."""
    also, unsaid = (UNJUDGED, 1) if option == "--allow" else ("all", 0)
    if isinstance(given, Mapping):
        given = [f"{name}={share}" for name, share in given.items()]
    shares: dict[str, float] = {}
    for text in filter(str.strip, ",".join([given] if isinstance(given, str) else map(str, given or ())).split(",")):
        name, has_share, written = (part.strip().lower() for part in text.partition("="))
        name, share = name.replace("_", "-"), math.nan if has_share else unsaid
        with suppress(ValueError):
            share = float(written.removesuffix("%")) / (100 if written.endswith("%") else 1)
        if name not in (*NAMES, also):
            raise Error(f"{option} takes {also}, or any of {', '.join(NAMES)}; found {text.strip()!r}.")
        if not 0 <= share <= 1:
            raise Error(f"{option} takes a share from 0 to 1, or such as 5%; found {text.strip()!r}.")
        if name == UNJUDGED and share != 1:
            raise Error(f"{option} takes {UNJUDGED} with no share; found {text.strip()!r}.")
        shares[name] = share
    return shares
