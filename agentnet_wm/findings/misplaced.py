"""Whether the actions fit the screens. A click lands near what it changes, so a batch is set against other readings.

A rival reading has to pass two tests. A sign test asks whether it fits more clicks than the batch as it is. A
permutation test asks whether it fits each click's own change, and not merely a region that changes anyway.

A rival must also gain 15% of the clicks, and leave at most half as many unexplained. A pointer changes the screen as it
comes and as it goes, so the test for late screens discounts a click whose point changed a step earlier.
"""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import reduce
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from agentnet_wm.actions.calls import Size
from agentnet_wm.actions.scales import PointScale
from agentnet_wm.actions.tool_calls import claudes_scale
from agentnet_wm.core.counts import grouped
from agentnet_wm.findings.clicks import Changes, Clicks, Numbers, clicks_in
from agentnet_wm.findings.findings import MISPLACED, Sighting
from agentnet_wm.formats.fields import WalkFields

_LEVEL = 0.01
_FEWEST = math.ceil(-math.log2(_LEVEL))  # with fewer clicks the sign test cannot reach that level
_TELLING, _SMALL = -math.log(0.3), -math.log(0.03)  # the fit of a box that covers this much of the screen
_LEAST_GAIN = 0.15  # of the clicks. In a large sample, a slight lead is significant too.
_DRAWN_FROM = 12

_IN_WORDS = {"pixels": "pixels", "0-1000": "on a grid of 0 to 1000", "0-1": "fractions of the screen"}
_USUAL_SIZES = (
    "1024x768", "1280x720", "1280x800", "1280x960", "1280x1024", "1366x768", "1440x900", "1600x900", "1920x1080",
    "1920x1200", "2560x1440", "3840x2160",
)  # fmt: skip
_USUAL_FACTORS = (1 / 3, 1 / 2, 1 / 1.5, 1 / 1.25, 2)
_ANY_FACTOR = np.geomspace(0.2, 4, 300)


class _Rival(NamedTuple):
    says: str
    advice: str
    clicks: Clicks
    points: Numbers
    changes: Changes
    given: Numbers
    """The fit of each click in the batch as it is."""
    tried: int
    """How many readings it was the best of."""


class _Scale(NamedTuple):
    option: str
    points: Numbers
    score: Numbers
    tried: int


def misplaced(
    index: pa.Table, walks: Mapping[str, WalkFields], rounds: Mapping[str, int] | None = None
) -> Iterator[Sighting]:
    """Each round, source and model is tested apart. `index` needs the columns `CLICK_FACTS`."""
    groups = grouped(walks, lambda name: (rounds and rounds[name], walks[name].source, walks[name].policy_model))
    samples = clicks_in(index, list(groups.values()))
    for ((_, source, model), names), (every, main) in zip(groups.items(), samples, strict=True):
        rivals = [*_of_points(every, source), *_of_screens(main, source)]
        if found := [(rival, fit) for rival in rivals if (fit := _clear_fit(rival)) is not None]:
            rival, fit = max(found, key=lambda pair: pair[1].mean())
            detail = (
                f"source {source or 'not recorded'}, model {model or 'not recorded'}: "
                f"{np.count_nonzero(rival.given)} of {len(fit)} clicks fit what changed, "
                f"and {np.count_nonzero(fit)} would if {rival.says}. {rival.advice}"
            )
            yield from (Sighting(MISPLACED, name, detail=detail) for name in names)


def for_a_dataset(stops: Iterable[str]) -> list[str]:
    """The advice names an option of a batch, and these rows are in none."""
    how = (
        "A dataset's rows never change, so follow that advice with a new dataset, and with the batch that they came "
        "from or one that `agentnet-wm export` writes. For someone else's dataset, pass --map points=SCALE."
    )
    return [f"{stop} {how}" if stop.startswith(MISPLACED) else stop for stop in stops]


def _of_points(clicks: Clicks, source: str | None) -> Iterator[_Rival]:
    """The scale and the order of the axes that fit best."""
    changes = clicks.changes()
    if np.count_nonzero((given := changes.fit(clicks.points)) == 0) < max(_FEWEST, _LEAST_GAIN * len(clicks)):
        return
    [(screen, _)] = Counter(map(tuple, clicks.screens.tolist())).most_common(1)
    sizes = [*_USUAL_SIZES, *_times(screen, [*_USUAL_FACTORS, claudes_scale(screen)])]
    families = (_IN_WORDS, sizes, _times(screen, _ANY_FACTOR))
    grid, usual, estimate = (_best_scale(names, clicks, changes) for names in families)
    top = max(grid, usual, estimate, key=lambda scale: scale.score.sum())
    # The best of many sizes leads a little by luck, so what is more often used wins unless it is clearly behind.
    best = grid if _lead(top, grid) < 3 else usual if _lead(top, usual) < 1.5 else top
    name, _, y_first = best.option.partition(",")
    says = f"the points are {_IN_WORDS.get(name, f'on a screen of about {name}')}"
    advice = f"Publish these walks by themselves, with --points {best.option}"
    advice += " or, if you know it, the exact size that the model saw" * (best is not grid)
    advice = "Correct the points in the records" if source == "agentnet" else advice  # which takes no --points
    yield _Rival(says + ", with y first" * bool(y_first), advice, clicks, best.points, changes, given, best.tried)


def _times(screen: Size, factors: Iterable[float]) -> list[str]:
    return ["x".join(str(max(1, int(side * factor))) for side in screen) for factor in factors]


def _best_scale(names: Collection[str], clicks: Clicks, changes: Changes) -> _Scale:
    factors = np.stack([clicks.screens / (PointScale.parse(name).extent or clicks.screens) for name in names])
    points = np.concatenate([clicks.written * factors, clicks.written[:, ::-1] * factors])
    scores = np.sqrt(changes.fit(points))  # or one lucky hit on a speck would outweigh several on buttons
    best = int(scores.sum(axis=1).argmax())
    return _Scale([*names, *(f"{name},yx" for name in names)][best], points[best], scores[best], len(points))


def _lead(one: _Scale, other: _Scale) -> float:
    """In standard errors."""
    differences = one.score - other.score
    return float(differences.sum() / (np.linalg.norm(differences) or 1))


def _of_screens(clicks: Clicks, source: str | None) -> Iterator[_Rival]:
    """Each action has the screens of the step before it, or of the step after it."""

    def advice(side: str, step: str) -> str:
        option = f"Publish these runs by themselves, with --screenshots {side}"
        return option if source == "osworld" else f"Give each action the screens that the {step} step has now"

    # Typing shows where the click before it was, and a move shows where the click after it will be.
    if len(early := clicks.having(clicks.children, but="type")) >= _FEWEST:
        given, says = early.changes().fit(early.points), "the screens are one step early"
        yield _Rival(says, advice("before", "next"), early, early.points, early.changes(early.children), given, 1)
    if len(late := clicks.having(clicks.parents, but="move")) >= _FEWEST:
        previous, own, following = (late.changes(each) for each in (late.parents, late.places, late.children))
        # A pointer or a highlight shows twice, as it comes and as it goes. So a small change in the previous step,
        # with none in the next, makes the one in this step its going.
        goes = (previous.fit(late.points) > _SMALL) & (following.fit(late.points) == 0) & (late.children >= 0)
        given, says = np.where(goes, 0, own.fit(late.points)), "the screens are one step late"
        yield _Rival(says, advice("after", "previous"), late, late.points, previous, given, 1)


def _clear_fit(rival: _Rival) -> Numbers | None:
    """The rival's fit of each click, if it is clearly the better reading."""
    fit, misses = rival.changes.fit(rival.points), rival.given == 0
    won, lost = int(np.count_nonzero(misses & (fit > _TELLING))), int(np.count_nonzero(~misses & (fit == 0)))
    is_large = won - lost >= _LEAST_GAIN * len(fit) and 2 * np.count_nonzero(fit == 0) <= np.count_nonzero(misses)
    is_clear = is_large and _sign_test(won, lost) <= _LEVEL and _by_chance(rival) <= _LEVEL / rival.tried
    return fit if is_clear else None


def _sign_test(won: int, lost: int) -> float:
    """The chance of losing so seldom, if both readings were equally good."""
    return float(sum(math.comb(won + lost, count) for count in range(lost + 1)) / 2 ** (won + lost))


def _by_chance(rival: _Rival) -> float:
    """The chance of so close a fit in all, if each click drew its change at random from those of the clicks nearest it.

    Every item of a list changes the same panel, and a scale that moves the list onto the panel explains nothing.
    """
    points = rival.clicks.points
    fits = np.rint(4 * rival.changes.fit(np.repeat(rival.points[:, None], len(points), axis=1))).astype(int)
    nearest = np.linalg.norm(points[:, None] - points, axis=2).argsort(kind="stable")[:, :_DRAWN_FROM]
    sums = reduce(np.convolve, (np.bincount(some) / len(some) for some in np.take_along_axis(fits, nearest, 1)))
    return float(sums[fits.trace() :].sum())
