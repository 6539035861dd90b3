"""Walking a desktop with no model. It tries all kinds of action, and goes on where there is most that is new."""

import hashlib
import heapq
import random
import re
import time
from collections import Counter
from collections.abc import Callable, Iterable
from pathlib import Path

from agentnet_wm.collect.fingerprints import digest_of
from agentnet_wm.collect.moves import MENU_ITEMS, PossibleMove, moves_in_a_menu, moves_on
from agentnet_wm.collect.tasks import RunnableTask
from agentnet_wm.collect.work_files import write_whole
from agentnet_wm.states.seen import Control, Seen
from agentnet_wm.states.state import Proposal

EXPLORER = "explorer"
_MEMORY_FILE = "explored.txt"

_SHARES = {"click": 40, "key": 18, "type": 16, "rightClick": 10, "doubleClick": 7, "drag": 7, "scroll": 6}
_JUST_APPEARED, _TRIED_ELSEWHERE, _WAS_IN_VAIN, _TRIED_HERE = 1.25, 0.65, 0.4, 0.02  # each multiplies a move's promise
_TRUST = 4  # how many tries a promise is worth, against what this walk has found
_AHEAD = 8  # how many of a screen's moves say what can still be found there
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
        self._tries, self._finds = Counter[object](), Counter[object]()
        self._drawn: dict[str, PossibleMove] = {}
        self.arrive(first)

    def arrive(self, seen: Seen) -> None:
        self._times_shown = set(_TIME.findall(seen.accessibility_tree or ""))
        self._note([_screen_key(seen), ("entered", _screen_key(seen)), ("entered", _place_of(seen)), *_named(seen)])

    def propose(self, seen: Seen, previous: Seen, count: int, chance: random.Random) -> list[Proposal]:
        promises, appeared = self._promises(seen, seen.elements, chance), _named(seen) - _named(previous)
        if count == 1:  # nothing is tried ahead, so only its name can tell
            promises = {move: promise for move, promise in promises.items() if not _CLOSES.search(move.name)}
        for move in promises:
            promises[move] *= _JUST_APPEARED if (move.role, move.name) in appeared else 1
        alike, self._drawn = Counter(move[:2] for move in promises), {}
        while promises and len(self._drawn) < count:
            kinds = {move.kind: 0.0 for move in promises}
            for move, promise in promises.items():
                kinds[move.kind] = max(kinds[move.kind], promise)
            taken = Counter(move.kind for move in self._drawn.values())
            [kind] = chance.choices(list(kinds), [_SHARES[k] * best**2 * 0.75 ** taken[k] for k, best in kinds.items()])
            moves = [move for move in promises if move.kind == kind]
            # Without `alike`, a sheet's cells would crowd out its menus.
            [drawn] = chance.choices(moves, [promises[move] ** 4 * alike[move[:2]] ** -0.6 for move in moves])
            self._drawn[drawn.action] = drawn
            promises = {move: promise for move, promise in promises.items() if move.action != drawn.action}
        self._note([*map(_tries_on(seen), self._drawn.values()), *(move[:3] for move in self._drawn.values())])
        return [Proposal(action) for action in self._drawn]

    def learn(self, proposal: Proposal, after: Seen) -> None:
        move, is_new = self._drawn[proposal.action], not self._knows(_screen_key(after))
        self._tries[move.sort] += 1
        self._finds[move.sort] += is_new
        self._note([_screen_key(after) if is_new else ("in vain", move[:3])])

    def worth(self, proposal: Proposal, after: Seen) -> float:
        """Of going on from there. It is below 0 where an application has been closed, or the time of day shows."""
        if after.is_bare or not self._applications <= _applications(after):
            return -2
        if _times_of_day_on(after) - self._times_shown:
            return -1
        chance = random.Random(proposal.action)  # the same in every run
        promises = self._promises(after, after.controls, chance) if after.controls else {}
        ahead = sum(heapq.nlargest(_AHEAD, promises.values())) / _AHEAD
        is_new = [not self._knows(("entered", key(after))) for key in (_screen_key, _place_of)]
        has_news = not all(map(self._knows, _named(after)))
        return 2 * ahead + 0.6 * is_new[0] + 0.2 * is_new[1] + 0.3 * has_news + 0.4 * chance.random()

    def _promises(self, seen: Seen, elements: list[Control], chance: random.Random) -> dict[PossibleMove, float]:
        """How likely each move is to show what no walk has seen."""
        moves, found, tries = list(moves_on(seen, elements, self._shortcuts, self._words, chance)), {}, _tries_on(seen)
        if any(role in MENU_ITEMS for role, _ in _named(seen) - self._at_first):  # anything else would only close it
            moves = [move for move in moves if move.role in (*MENU_ITEMS, "menu")] + moves_in_a_menu()
        for move in moves:
            promise = (self._finds[move.sort] + _TRUST * move.promise) / (self._tries[move.sort] + _TRUST)
            promise *= _WAS_IN_VAIN if move.role != "menu" and self._knows(("in vain", move[:3])) else 1
            promise *= _TRIED_ELSEWHERE if self._knows(move[:3]) else 1  # or it would open the same few menus for ever
            found[move] = promise * (_TRIED_HERE if self._knows(tries(move)) else 1)
        return found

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
    return {(control.role, control.name) for control in seen.controls}


def _applications(seen: Seen) -> set[str]:
    return {identity[0] for identity, _ in seen.tree.showing} - {""} if seen.tree else set()


def _times_of_day_on(seen: Seen) -> set[str]:
    """As a new comment or file has. A minute later, no copy of the desktop would show the same."""
    moments = (time.gmtime(time.time() - ago) for ago in (0, 60))  # a desktop's zone is UTC
    times = {f"{hour}:{now.tm_min:02d}" for now in moments for hour in (now.tm_hour, (now.tm_hour - 1) % 12 + 1)}
    return times.intersection(_TIME.findall(seen.accessibility_tree or ""))


def _tries_on(seen: Seen) -> Callable[[PossibleMove], object]:
    """A key acts on the menu that is open. A click gives the same whichever menu was open before it."""
    screen, place = _screen_key(seen), _place_of(seen)
    return lambda move: (screen if move.kind == "key" else place, move[:3])


def _place_of(seen: Seen) -> str:
    """The screen without its menus."""
    showing = seen.tree.showing.items() if seen.tree else ()
    rest = [ascii(each) for each in showing if each[0][0][1] not in (*MENU_ITEMS, "menu", "separator", "window")]
    return digest_of(sorted(rest)) if rest else seen.digest


def _screen_key(seen: Seen) -> str:
    """Without the pointer's place, where there is a tree."""
    return digest_of(sorted(map(ascii, seen.tree.showing.items()))) if seen.tree and seen.tree.showing else seen.digest
