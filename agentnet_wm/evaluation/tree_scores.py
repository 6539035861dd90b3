"""Scoring a diff, a next tree or a terminal's text. A tree is compared in the form that the model wrote it in."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import NamedTuple

from agentnet_wm.core.geometry import Box
from agentnet_wm.dataset.terminals import lines_showing
from agentnet_wm.dataset.trees import RowTrees
from agentnet_wm.evaluation.metrics import RowScore, RowScores, detection, ranking
from agentnet_wm.prompts.coordinates import Coordinates
from agentnet_wm.screens.screen_set import Screen
from agentnet_wm.trees.answers import TreeAnswer, read_answer
from agentnet_wm.trees.diffs import Element, Showing, diff_between, elements_in, form_of, quoted, tree_in
from agentnet_wm.trees.nodes import IN_A_TABLE, IN_AN_OUTLINE, Tree
from agentnet_wm.trees.outlines import outline, parse_outline

Edits = Counter[Hashable]
"""Besides edits, it has a model's lines that cannot be read, and its elements that are `Misplaced`."""

_OWN = "the row's own form"
_OFF_BY = 4  # pixels that a side of a box may always be off


class Misplaced(NamedTuple):
    role: str
    name: str
    box: Box

    def __str__(self) -> str:
        return f"{self.role} {quoted(self.name)} is not at ({self.box.x}, {self.box.y})"


class _Shown(NamedTuple):
    showing: Showing
    boxes: dict[Element, list[Box]]


class Guess(NamedTuple):
    edits: Edits | None
    form: str | None = _OWN
    fault: str | None = None


@dataclass(frozen=True)
class RealChange:
    """From the trees before a row's start and after the row."""

    trees: RowTrees
    is_terminal: bool
    coordinates: Coordinates
    screen: Screen | None
    _edits: dict[str | None, Edits | None] = field(default_factory=dict)

    def edits(self, form: str | None = _OWN) -> Edits | None:
        if form not in self._edits:
            edits = diff_between(*(side.showing for side in self._sides(form))).edits
            self._edits[form] = None if edits is None else Counter[Hashable](edits)
        return self._edits[form]

    def guess(self, reply: str | None) -> Guess:
        if reply is None:
            return Guess(None)
        return self.guess_in(read_answer(reply, partial(self.coordinates.to_screen, self.screen)))

    def guess_in(self, answer: TreeAnswer) -> Guess:
        if not answer.tree:
            return guess_of(answer)
        said = _listed(answer.tree)
        before, after = self._sides(form := form_of(said.showing))
        if (edits := diff_between(before.showing, said.showing).edits) is None or self.edits(form) is None:
            return Guess(None, fault="its tree is in a form that the dataset's row lacks")
        # A move alone is no edit, so where nothing else happened an element may also stay where it was.
        places = [after.boxes, *[before.boxes] * (before.showing == after.showing)]
        return Guess(Counter[Hashable](edits) + Counter(answer.strays) + _misplaced(said, places), form)

    def _sides(self, form: str | None) -> list[_Shown]:
        texts = self.trees.before_a11y_text, self.trees.after_a11y_text
        if self.is_terminal:
            return [_Shown(lines_showing(text), {}) for text in texts]
        if form == IN_AN_OUTLINE:
            return [_outlined(text, self.coordinates, self.screen) for text in self.trees.pair]
        return list(map(_parsed, texts if form == IN_A_TABLE and all(texts) else self.trees.pair))


def guess_of(answer: TreeAnswer) -> Guess:
    """Of one that is no tree. Beside lines that can be read, each that cannot is one wrong edit."""
    if not answer.diff:
        return Guess(None, fault=answer.fault)
    return Guess(Counter[Hashable](answer.diff.edits) + Counter(answer.strays))


def _listed(tree: Tree | None) -> _Shown:
    shown = _Shown(Counter(), defaultdict(list))
    for element, node in elements_in(tree) if tree and tree.complete else ():
        shown.showing[element] += 1
        shown.boxes[element] += [box] if (box := node.bounds) else []
    return shown


@lru_cache(maxsize=32)  # siblings share their `before`
def _parsed(text: str | None) -> _Shown:
    return _listed(tree_in(text))


@lru_cache(maxsize=32)
def _outlined(text: str | None, coordinates: Coordinates, screen: Screen | None) -> _Shown:
    tree = tree if (tree := tree_in(text)) and tree.complete else None
    lines = outline(tree, partial(coordinates.to_model, screen), screen and screen.size)
    return _listed(parse_outline(lines, partial(coordinates.to_screen, screen))[0])


def _misplaced(said: _Shown, places: list[dict[Element, list[Box]]]) -> Edits:
    found = Counter[Hashable]()
    for element, boxes in said.boxes.items():
        if true := [box for each in places for box in each.get(element, ())]:
            wrong = (box for box in set(boxes) - set(true) if not any(_is_near(box, other) for other in true))
            found.update(Misplaced(element.role, element.name, box) for box in wrong)
    return found


def _is_near(one: Box, other: Box) -> bool:
    shared = one.shared_with(other).area
    is_close = max(abs(a - b) for a, b in zip(one, other, strict=True)) <= _OFF_BY
    return is_close or 3 * shared >= one.area + other.area > 0  # which is an IoU of a half


def score_trees(changes: Sequence[RealChange], guesses: Sequence[Guess]) -> tuple[list[RowScores], list[RowScores]]:
    """The model's scores and the copy's, for siblings whose real diffs are known."""
    truths = [change.edits(guess.form) or Edits() for change, guess in zip(changes, guesses, strict=True)]
    forms = {guess.form for guess in guesses}
    alike = truths if len(forms) < 2 else [change.edits() or Edits() for change in changes]
    outcomes = [truth for place, truth in enumerate(alike) if truth not in alike[:place]]

    def scored(said: list[Edits | None]) -> list[RowScores]:
        distances = [None if each is None else [_distance(each, outcome) for outcome in outcomes] for each in said]
        state = {"tree_sibling_ranking": ranking(list(map(outcomes.index, alike)), distances)}
        return [state | _diff_scores(truth, each) for truth, each in zip(truths, said, strict=True)]

    return scored([guess.edits for guess in guesses]), scored([Edits()] * len(guesses))


def f1(truth: Edits, guess: Edits | None) -> float:
    """Of two that are both empty, it is 1."""
    if guess is None:
        return 0.0
    return 2 * (truth & guess).total() / (truth.total() + guess.total()) if truth or guess else 1.0


def _diff_scores(truth: Edits, guess: Edits | None) -> RowScores:
    return {
        "tree_diff_f1": RowScore(f1(truth, guess), 1) if truth else RowScore(),
        "tree_noop_detection": detection(bool(truth), None if guess is None else bool(guess)),
    }


def text_scores(truth: str, guess: str | None) -> RowScores:
    """A terminal pads its lines and its screen, so blank space at their ends does not count."""
    if guess is None:
        return {"text_f1": RowScore(0, 1), "text_match": RowScore(0, 1)}
    true_lines, said_lines = ([line.rstrip() for line in text.rstrip().split("\n")] for text in (truth, guess))
    words = f1(Edits(truth.split()), Edits(guess.split()))
    return {"text_f1": RowScore(words, 1), "text_match": RowScore(true_lines == said_lines, 1)}


def _distance(one: Edits, other: Edits) -> int:
    return one.total() + other.total() - 2 * (one & other).total()
