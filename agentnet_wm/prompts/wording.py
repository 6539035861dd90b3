"""A task's prompt for one step. Training and a model that is in use both get theirs from here."""

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import islice
from typing import NamedTuple, TypeVar

from agentnet_wm.actions.parser import parse_action
from agentnet_wm.core.errors import whole_number
from agentnet_wm.prompts.coordinates import Coordinates
from agentnet_wm.prompts.templates import LATER_TURN, for_a_terminal, inert, template_for, without_extent
from agentnet_wm.screens.screen_set import Screen
from agentnet_wm.screens.sizes import Size, geometry_of
from agentnet_wm.trees.diffs import UNKNOWN, tree_in
from agentnet_wm.trees.outlines import outline

TURNS = 2

_Image = TypeVar("_Image")

Turns = list[tuple[str, str]]
"""What was asked and answered earlier."""


class Asked(NamedTuple):
    """A screen, and the action on it."""

    screen: Screen | None
    tree: str | None
    """Or a terminal's text."""
    executed: str
    is_command: bool = False
    is_terminal: bool = False


class Wording:
    def __init__(
        self,
        task: str,
        size: Size,
        coordinates: str,
        prompt: str | None,
        turns: int,
        joined: Sequence[str] = (),
        knows_sizes: bool = True,
    ) -> None:
        self.template, self.coordinates = (
            template_for(task, prompt, joined),
            Coordinates(geometry_of(size), coordinates),
        )
        self.turns = whole_number("turns", turns, least=0) * (task == "tree_to_tree")
        self._unsized = without_extent(task) if prompt is None and not self.coordinates.moves_points else None
        if self._unsized and not knows_sizes:  # no screen is fetched just for its size
            self.template = self._unsized
        self._of_terminal = for_a_terminal(task) if prompt is None else None

    @property
    def needs_screens(self) -> bool:
        sized = self.coordinates.moves_points or self.template.fields & {"width", "height"}
        return bool(self.template.sides or (sized and not self._unsized))

    def code(self, step: Asked) -> str:
        return step.executed if step.is_command else self.coordinates.code(step.screen, step.executed)

    def outline(self, tree: str | None, screen: Screen | None) -> str:
        return outline(tree_in(tree), partial(self.coordinates.to_model, screen), screen and screen.size)

    def prompt(
        self,
        step: Asked,
        past: Sequence[Asked],
        texts: Mapping[str, object],
        images: Mapping[str, Sequence[str | _Image]],
    ) -> tuple[Turns, list[str | _Image]]:
        """`past` is newest first. The turns go back no further than a step that cannot be shown."""
        steps, trees = [step], [self._tree(step)]
        for earlier in islice(past, self.turns):
            is_stuck = self.coordinates.moves_points and parse_action(earlier.executed).kind == "unparsed"
            if is_stuck or (tree := self._tree(earlier)) == UNKNOWN:
                break
            steps, trees = [earlier, *steps], [tree, *trees]
        first, *later = steps
        template = self._unsized if self._unsized and not first.screen else self.template
        template = self._of_terminal if self._of_terminal and first.is_terminal else template
        texts = {**texts, "action": self.code(first), "tree": trees[0]}
        if first.screen:
            texts |= zip(("width", "height"), self.coordinates.extent(first.screen), strict=True)
        values = {name: ["" if (text := texts.get(name)) is None else inert(str(text))] for name in template.fields}
        asked: list[list[str | _Image]] = [template.filled({**values, **images})]
        asked += ([LATER_TURN + inert(self.code(each))] for each in later)
        return [(str(words), inert(tree)) for [words], tree in zip(asked[:-1], trees[1:], strict=True)], asked[-1]

    def _tree(self, step: Asked) -> str:
        if step.is_terminal:
            return step.tree or ""
        return self.outline(step.tree, step.screen) if "tree" in self.template.fields or self.turns else ""


def as_messages(turns: Turns, pieces: Sequence[object]) -> list[dict[str, object]]:
    """As TRL takes them. With no image, a message's content is plain text."""
    blocks = [{"type": "text", "text": each} if isinstance(each, str) else {"type": "image"} for each in pieces]
    is_text = all(isinstance(each, str) for each in pieces)
    earlier = (
        {"role": r, "content": text} for turn in turns for r, text in zip(("user", "assistant"), turn, strict=True)
    )
    return [
        *map(dict[str, object], earlier),
        {"role": "user", "content": "".join(map(str, pieces)) if is_text else blocks},
    ]
