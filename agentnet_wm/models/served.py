"""A world model on an OpenAI-compatible server."""

from functools import partial
from typing import Any

import numpy as np

from agentnet_wm.collect.chat import KEY, MAX_TOKENS, Chat, ModelFault, Part
from agentnet_wm.collect.halts import Halt
from agentnet_wm.core.errors import Error, whole_number
from agentnet_wm.core.geometry import Point
from agentnet_wm.core.labels import PREDICTING
from agentnet_wm.prompts.wording import TURNS
from agentnet_wm.screens.image_files import ScreenEncoder
from agentnet_wm.screens.screen_set import Screen
from agentnet_wm.screens.sizes import Size
from agentnet_wm.states.state import State, wording_for
from agentnet_wm.trees.answers import read_answer
from agentnet_wm.trees.nodes import IN_AN_OUTLINE
from agentnet_wm.trees.outlines import outline


class ServedModel:
    """A world model on an OpenAI-compatible server, which is asked with the prompt that it was trained on.

    It needs the extra `collect`. Its key is read from `OPENAI_API_KEY`. A reply that is cut off or refused is
    `unusable`, and a server that is down is an error.

    Args:
        url: Such as "http://localhost:8000/v1".
        task, size, coordinates, prompt, turns: As they were given to `Snapshot.prompts`.
        name: The model, if the server has several.
        max_tokens: The most that a reply may have.
        calls_at_once: How many calls `evaluate` has under way.

    Example:
        wm.evaluate(test, wm.ServedModel("http://localhost:8000/v1", "tree_to_diff"))
    """

    def __init__(
        self,
        url: str,
        task: str = "tree_to_diff",
        size: Size = None,
        *,
        coordinates: str = "pixels",
        prompt: str | None = None,
        turns: int = TURNS,
        name: str | None = None,
        max_tokens: int = MAX_TOKENS,
        calls_at_once: int = 8,
    ) -> None:
        self._scale = wording_for(task, size, coordinates, prompt, turns).coordinates
        self._prompt = partial(State.prompt, task=task, size=size, coordinates=coordinates, prompt=prompt, turns=turns)
        self._key, self.calls_at_once = PREDICTING[task], whole_number("calls_at_once", calls_at_once, least=1)
        self._chat = Chat(url, name, KEY, max_tokens=whole_number("max_tokens", max_tokens, least=1))
        self._made_of = (f"{self._chat.name} {task} {self._scale} {prompt} {turns}",)

    def __call__(self, state: State, action: str) -> dict[str, Any]:
        try:
            asked = self._prompt(state, action)
        except Error as lack:
            if state.observation.is_predicted:
                raise
            return {self._key: "", "unusable": str(lack).removesuffix(".")}  # as training left this row out
        files = (ScreenEncoder().png(np.asarray(image)) for image in asked.get("images", ()))

        def parts(content: Any) -> str | list[Part]:
            return content if isinstance(content, str) else [block.get("text") or next(files) for block in content]

        try:
            reply = self._chat.reply([(each["role"], parts(each["content"])) for each in asked["prompt"]])
        except ModelFault as fault:
            return {self._key: "", "unusable": str(fault)}
        except Halt as halt:  # `collect` still knows an outage by its cause
            raise Error(str(halt)) from ConnectionError()
        return {self._key: self._in_pixels(reply, state.observation.size)}

    def _in_pixels(self, reply: str, size: tuple[int, int] | None) -> str:
        """A world model's boxes are in the screen's pixels, as its actions are."""
        if not (size and self._scale.moves_points and self._key == "tree"):
            return reply
        _, tree, strays, _ = read_answer(reply, partial(self._scale.to_screen, Screen("", *size)))
        is_outline = tree and [each.name for each in tree.root.children] == [IN_AN_OUTLINE]
        return "\n".join([outline(tree, lambda point: Point(*point)), *strays]) if is_outline else reply
