"""What a policy and a world model are shown, and what they give back."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from PIL import Image

from agentnet_wm.actions.parser import parse_action
from agentnet_wm.actions.terminal import is_command
from agentnet_wm.core.errors import Error
from agentnet_wm.core.labels import PREDICTING
from agentnet_wm.core.replies import answer_in, without_thinking
from agentnet_wm.formats.files import read_bytes
from agentnet_wm.prompts.wording import TURNS, Asked, Wording, as_messages
from agentnet_wm.screens.decoding import ScreenDecoder
from agentnet_wm.screens.given_images import as_pixels
from agentnet_wm.screens.rendering import rendered
from agentnet_wm.screens.screen_set import Screen
from agentnet_wm.screens.sizes import Size, geometry_of
from agentnet_wm.states.seen import Seen, TerminalView
from agentnet_wm.training.items import draw_action_on
from agentnet_wm.training.values import NUMBERS, numbers_of
from agentnet_wm.trees.answers import read_answer
from agentnet_wm.trees.diffs import showing_in
from agentnet_wm.trees.nodes import as_xml
from agentnet_wm.trees.targets import target_column

_KNOWN = {"action", "tree", "width", "height", "before", "instruction", "hint_text"}


@dataclass(frozen=True)
class State:
    """What a policy or a world model gets, from a live desktop, a dataset's row or a prediction.

    It has nothing of the task's conditions or solution.

    Attributes:
        instruction, hint: The task's. The hint may be None.
        observation: The screen now. It has `screenshot` (a PNG file's bytes), `size`, `accessibility_tree` (XML),
            `elements` (each with a `role`, a `name`, `bounds` and a `centre`) and `accessibility_text`, their numbered
            list. It also reads as OSWorld's dict. In a terminal it has only `accessibility_text`, the terminal's text.
            If `is_predicted`, what the model did not predict is None.
        history: The actions on the path to this screen.
        feedback: None before a rollback. After one, it says what was left unmet.
        avoid: The actions that were proposed here already, when a different one is wanted. Otherwise it is empty.
        earlier: The observation before each action of `history`.
    """

    instruction: str
    hint: str | None
    observation: Seen
    history: tuple[str, ...]
    feedback: str | None = None
    avoid: tuple[str, ...] = ()
    earlier: tuple[Seen, ...] = field(default=(), repr=False, compare=False)

    def item(self, action: str, size: Size = None, *, draw_action: bool = False) -> dict[str, Any]:
        """What `pairs(size)` would give for this `action` here: `before`, the action and its numbers.

        `draw_action` adds `before_drawn`. `collate` makes a batch of such items.
        """
        seen, geometry = self.observation, geometry_of(size)
        before, parsed = seen.pixels(geometry).copy(), parse_action(action, seen.size)
        x, y = parsed.point or (None, None)
        stored = {"executed": action, "kind": parsed.kind, "x": x, "y": y}
        target = seen.targets[action] if action in seen.targets else target_column(seen.tree, parsed.point, seen.size)
        [numbers] = numbers_of([(stored, target and target["bounds"], *(seen.size or ()))], geometry)
        item: dict[str, Any] = {"instruction": self.instruction, "hint_text": self.hint, "action": stored}
        item |= {"action_target": target, "before": before, "padding": False, **{key: numbers[key] for key in NUMBERS}}
        if draw_action:
            draw_action_on(item.setdefault("before_drawn", before.copy()), item)
        return item

    def prompt(
        self,
        action: str,
        task: str,
        size: Size = None,
        *,
        coordinates: str = "pixels",
        prompt: str | None = None,
        turns: int = TURNS,
    ) -> dict[str, Any]:
        """What `prompts(task, size)` would give for this `action` here: `prompt`, and `images` if the task has any.

        `coordinates`, `prompt` and `turns` are as for `Snapshot.prompts`.
        """
        wording, seen = wording_for(task, size, coordinates, prompt, turns), self.observation
        if (task == "text_to_text") != bool(seen.terminal) and task != "tree_to_diff":
            raise Error(f"{task} does not suit {'a terminal' if seen.terminal else 'a desktop'}.")
        if "tree" in wording.template.fields and not (seen.terminal or seen.tree):
            raise Error("This state has no tree" + ", since the model predicted none" * seen.is_predicted + ".")
        images = [Image.fromarray(seen.pixels(wording.coordinates.geometry)) for _ in wording.template.sides]
        steps = zip(self.earlier[::-1][: wording.turns], reversed(self.history), strict=False)
        texts = {"instruction": self.instruction, "hint_text": self.hint}
        asked = wording.prompt(_asked(seen, action), [_asked(*each) for each in steps], texts, {"before": images})
        return {"prompt": as_messages(*asked)} | ({"images": images} if images else {})

    def after(self, action: str, prediction: object) -> "State":
        """The predicted state that `action` leads to, given a world model's `prediction` for it.

        A diff is applied to this state's tree. What the prediction lacks, or says unreadably, is None.
        """
        now, said = self.observation, prediction_in(prediction)
        said = {} if said.get("unusable") else said
        if (image := said.get("image")) is None and said.get("html") is not None and now.size:
            image = rendered(answer_in(said["html"]), now.size)
        size = now.size or (None if image is None else (image.shape[1], image.shape[0]))
        screen = None if image is None else now.without_bars(image).copy()  # the model may use its array again
        text = said.get("text") if now.terminal else None
        terminal = None if text is None else TerminalView(without_thinking(text))
        seen = Seen(screen, _tree_after(now, said), size, terminal=terminal, is_predicted=True)
        return replace(self, observation=seen, history=(*self.history, action), avoid=(), earlier=(*self.earlier, now))


def wording_for(task: str, size: Size, coordinates: str, prompt: str | None, turns: int) -> Wording:
    if task not in PREDICTING:
        raise Error(f"Expected a task that predicts what comes next: {', '.join(PREDICTING)}; found {task!r}.")
    if unknown := (wording := Wording(task, size, coordinates, prompt, turns)).template.fields - _KNOWN:
        raise Error(f"A state has no {{{min(unknown)}}}. Its prompt can have {', '.join(sorted(_KNOWN))}.")
    return wording


def _asked(seen: Seen, action: str) -> Asked:
    if seen.terminal:
        return Asked(None, seen.terminal.text, action, is_command(action), is_terminal=True)
    return Asked(seen.size and Screen(seen.digest, *seen.size), seen.accessibility_tree, action)


def _tree_after(now: Seen, said: Mapping[str, Any]) -> str | None:
    answer = read_answer(str(said.get("tree") or said.get("diff") or ""))
    if answer.diff and showing_in(tree := now.accessibility_tree):
        return answer.diff.apply(str(tree)) if answer.diff.edits else tree
    return as_xml(answer.tree) if answer.tree else None


def prediction_in(output: object) -> dict[str, Any]:
    """What a world model returned, as a dict whose image is pixels."""
    said = dict(output) if isinstance(output, Mapping) else {"image": output}
    try:
        if output is None or isinstance(output, str):
            raise ValueError(f"found {output!r:.60}.")
        if isinstance(image := said.get("image"), str | os.PathLike | bytes):
            image = ScreenDecoder().pixels(image if isinstance(image, bytes) else read_bytes(Path(image)))
        return said if image is None else said | {"image": as_pixels(image)}
    except ValueError as fault:
        raise Error(f'A world model should return an image, or a dict such as {{"diff": text}}: {fault}') from None


WorldModel = Callable[[State, str], object]


class Proposal(NamedTuple):
    action: str
    words: str | None = None


Policy = Callable[[State], object]


def proposal_in(reply: object) -> Proposal:
    match reply:
        case str(action):
            return Proposal(action)
        case (str(action), str() | None as words):
            return Proposal(action, words)
    raise Error(f"a policy should return an action, or an action and its words, as text; not {type(reply).__name__}")
