"""Walking a desktop with no model. It tries all kinds of action, and goes on where there is most that is new."""

import hashlib
import random
import re
import time
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from agentnet_wm.collect.fingerprints import digest_of
from agentnet_wm.collect.moves import MENU_ITEMS, PossibleMove, moves_in_a_menu, moves_on
from agentnet_wm.collect.state import Proposal, Seen
from agentnet_wm.collect.tasks import RunnableTask
from agentnet_wm.collect.work_files import write_whole

EXPLORER = "explorer"
_MEMORY_FILE = "explored.txt"

_SHARES = {"click": 40, "key": 18, "type": 14, "rightClick": 8, "doubleClick": 7, "drag": 7, "scroll": 6}
_JUST_APPEARED, _TRIED_ELSEWHERE, _TRIED_HERE = 8, 0.15, 0.001  # each multiplies a move's chance
_TIME = re.compile(r"(?<![\d:])0?(\d\d?:\d\d)(?!\d)")
_CLOSES = re.compile(r"\b(quit|exit|close|minimi[sz]e)\b", re.IGNORECASE)


class Explorer:
    """For one walk."""

    def __init__(self, task: RunnableTask, first: Seen, earlier: frozenset[str]) -> None:
        """`earlier` is what the walks before it have seen and tried."""
        self._name = str(task.fields.application)
        self._shortcuts = [keys for each in task.applications.values() for keys in each.shortcuts]
        self._words = re.findall(r"[^\W\d_]{3,}", str(task.fields.instruction)) or ["note"]
        self._applications, self._at_first = _applications(first), _named(first)
        self._earlier, self._own = earlier, set[str]()
        self._is_in_a_menu = False
        self.arrive(first)

    def arrive(self, seen: Seen) -> None:
        self._times_shown = set(_TIME.findall(seen.accessibility_tree or ""))
        self._note([_screen_key(seen), *(identity[1:] for identity, _ in (seen.tree.showing if seen.tree else ()))])

    def propose(self, seen: Seen, previous: Seen, count: int, chance: random.Random) -> list[Proposal]:
        """Those that may only open a menu come first, as their copy of the desktop may serve again."""
        screen, appeared = _screen_key(seen), _named(seen) - _named(previous)
        moves = list(moves_on(seen, self._shortcuts, self._words, chance))
        self._is_in_a_menu = any(role in MENU_ITEMS for role, _ in _named(seen) - self._at_first)
        if self._is_in_a_menu:  # anything else would only close it
            moves = [move for move in moves if move.role in (*MENU_ITEMS, "menu")] + moves_in_a_menu()
        if count == 1:  # nothing is tried ahead, so only its name can tell
            moves = [move for move in moves if not _CLOSES.search(move.name)]
        alike, weights = Counter(move[:2] for move in moves), dict[PossibleMove, float]()
        for move in moves:
            weight = alike[move[:2]] ** -0.6  # or a sheet's cells would crowd out its menus
            weight *= _JUST_APPEARED if (move.role, move.name) in appeared else 1
            weight *= _TRIED_ELSEWHERE if self._knows(move[:3]) else 1
            weights[move] = weight * (_TRIED_HERE if self._knows((screen, move[:3])) else 1)
        drawn = list[PossibleMove]()
        while weights and len(drawn) < count:
            kinds = list(dict.fromkeys(move.kind for move in weights))
            shares = [_SHARES[kind] * 0.6 ** sum(move.kind == kind != "click" for move in drawn) for kind in kinds]
            [kind] = chance.choices(kinds, shares)
            of_kind = [move for move in weights if move.kind == kind]
            drawn += chance.choices(of_kind, [weights[move] for move in of_kind])
            weights = {move: weight for move, weight in weights.items() if move.action != drawn[-1].action}
        self._note([*(move[:3] for move in drawn), *((screen, move[:3]) for move in drawn)])
        drawn.sort(key=lambda move: move.role != "menu" and move.kind not in ("rightClick", "scroll"))
        return [Proposal(move.action) for move in drawn]

    def worth(self, proposal: Proposal, after: Seen) -> float:
        """Of going on from there. It is below 0 where an application has been closed, or the time of day shows."""
        showing = after.tree.showing if after.tree else {}
        if after.is_bare or not self._applications <= _applications(after):
            return -2
        if _times_of_day_on(after) - self._times_shown:
            return -1
        news = {role for (_, role, name), _ in showing if not self._knows((role, name))}
        is_only_browsing = self._is_in_a_menu and news <= {*MENU_ITEMS, "menu", "separator"}
        luck = random.Random(proposal.action).random()  # among equals, and the same in every run
        return 2 * (not self._knows(_screen_key(after))) + 0.4 * bool(news and not is_only_browsing) + luck

    def leave_notes_in(self, folder: Path) -> None:
        write_whole(folder / _MEMORY_FILE, "\n".join(sorted(self._own - self._earlier)))

    def _knows(self, thing: object) -> bool:
        return (key := self._key(thing)) in self._own or key in self._earlier

    def _note(self, things: Iterable[object]) -> None:
        self._own.update(map(self._key, things))

    def _key(self, thing: object) -> str:
        return hashlib.blake2b(ascii((self._name, thing)).encode(), digest_size=6).hexdigest()


class Explored:
    """What the finished walks of a batch have seen and tried."""

    def __init__(self, batch: Path) -> None:
        self._batch, self._read, self._keys = batch, set[Path](), frozenset[str]()

    def so_far(self) -> frozenset[str]:
        if new := set(self._batch.glob(f"[!.]*/{_MEMORY_FILE}")) - self._read:
            self._keys |= {key for path in new for key in path.read_text("ascii", "replace").split()}
            self._read |= new
        return self._keys


def _named(seen: Seen) -> set[tuple[str, str]]:
    return {(control.role, control.name) for control in seen.elements}


def _applications(seen: Seen) -> set[str]:
    return {identity[0] for identity, _ in seen.tree.showing} - {""} if seen.tree else set()


def _times_of_day_on(seen: Seen) -> set[str]:
    """As a new comment or file has. A minute later, no copy of the desktop would show the same."""
    moments = (time.gmtime(time.time() - ago) for ago in (0, 60))  # a desktop's zone is UTC
    times = {f"{hour}:{now.tm_min:02d}" for now in moments for hour in (now.tm_hour, (now.tm_hour - 1) % 12 + 1)}
    return times.intersection(_TIME.findall(seen.accessibility_tree or ""))


def _screen_key(seen: Seen) -> str:
    """Without the pointer's place, where there is a tree."""
    return digest_of(sorted(map(ascii, seen.tree.showing.items()))) if seen.tree and seen.tree.showing else seen.digest
