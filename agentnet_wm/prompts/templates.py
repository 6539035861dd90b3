"""The wording of each task, and the wording that a user gives in its place."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from string import Formatter
from typing import TypeVar

import pyarrow as pa

from agentnet_wm.core.columns import COLUMNS
from agentnet_wm.core.errors import Error
from agentnet_wm.core.labels import PROMPT_TASKS, SIDES, Side
from agentnet_wm.core.text import is_text
from agentnet_wm.dataset.rows import Row

_Image = TypeVar("_Image")

Piece = str | tuple[Row, Side]
"""Text, or the screen that stands at this place in it."""

_EXTENT = "Points run from (0, 0) at the top left to ({width}, {height}). "
LATER_TURN = "This action is taken:\n"
_ACTION = f"{_EXTENT}{LATER_TURN}{{action}}\n"
_TREE = f"These elements are on the screen:\n{{tree}}\n\n{_ACTION}"
_DIFF = 'List the elements that it adds, changes and removes, or answer "no change".'
_TERMINAL = "The terminal shows:\n{tree}\n\nThis is entered:\n{action}\n"
_DEFAULTS = {
    "screen_to_diff": f"{{before}}This is the screen. {_ACTION}{_DIFF}",
    "tree_to_diff": _TREE + _DIFF,
    "tree_to_tree": f"{_TREE}List the elements that are on the screen next, in the same form.",
    "screens_to_action": (
        f"{{before}}{{after}}These are the screens before and after one action. {_EXTENT}"
        "Write the action as pyautogui code."
    ),
    "choose_outcome": f"{{before}}This is the screen. {_ACTION}{{outcomes}}\nWhich follows? Answer with its letter.",
    "text_to_text": f"{_TERMINAL}Write what the terminal shows next.",
}
_SCREENS = {task: re.findall(r"\{(before|after|outcomes)\}", wording) for task, wording in _DEFAULTS.items()}
_TEXTS = ("action", "tree", "width", "height", *(c.name for c in COLUMNS["index"] if not pa.types.is_nested(c.type)))

# What LLaMA-Factory, ms-swift and the usual processors take for a piece of media, wherever it stands.
_MEDIA = re.compile(r"<(?=(?:image|video|audio|bbox|ref-object|cot-process|start-image|start_of_image)>)")


@dataclass(frozen=True)
class Template:
    parts: tuple[tuple[str, str | None], ...]
    """Literal text, and the field that follows it."""

    @property
    def fields(self) -> set[str]:
        return {name for _, name in self.parts if name}

    @property
    def sides(self) -> tuple[Side, ...]:
        """The screens that it shows."""
        return () if "before" not in self.fields else SIDES if self.fields & {"after", "outcomes"} else SIDES[:1]

    def filled(self, values: Mapping[str, Sequence[str | _Image]]) -> list[str | _Image]:
        pieces: list[str | _Image] = []
        for piece in (piece for text, name in self.parts for piece in (text, *(values[name] if name else ())) if piece):
            if pieces and isinstance(piece, str) and isinstance(pieces[-1], str):
                pieces[-1] += piece
            else:
                pieces.append(piece)
        return pieces


def template_for(task: str, prompt: str | None, joined: Sequence[str] = ()) -> Template:
    """Screens that the prompt does not place come first. `joined` are the user's own columns."""
    if task not in PROMPT_TASKS:
        raise Error(f"Expected a task among {', '.join(PROMPT_TASKS)}; found {task!r}.")
    screens, text = _SCREENS[task], _DEFAULTS[task] if prompt is None else prompt
    try:
        parsed = list(Formatter().parse(text))
    except (ValueError, TypeError) as error:
        raise Error(f"The prompt is not text with {{fields}} ({error}). Double a brace to keep it.") from None
    for _, name, spec, conversion in parsed:
        if name in joined and name in (*screens, *_TEXTS):
            raise Error(f"{{{name}}} is both a field of the prompt and a joined column. Rename the column.")
        if name is not None and (name not in (*screens, *_TEXTS, *joined) or spec or conversion):
            choices = ", ".join((*screens, *_TEXTS, *joined))
            raise Error(f"The prompt of {task} has no field {{{name}}}. Double a brace to keep it. Fields: {choices}.")
    if not is_text(text):
        raise Error("The prompt holds half of a surrogate pair, which is not text.")
    if _MEDIA.search(text):
        raise Error("The prompt has a tag such as <image>. Screens are placed with {before}, {after} and {outcomes}.")
    parts = [(literal, name) for literal, name, _, _ in parsed]
    return Template((*(("", name) for name in screens if all(name != placed for _, placed in parts)), *parts))


def without_extent(task: str) -> Template | None:
    """A text-only task's own wording, for a row whose screen's size is not known."""
    return None if _SCREENS[task] else template_for(task, _DEFAULTS[task].replace(_EXTENT, ""))


def for_a_terminal(task: str) -> Template | None:
    """`tree_to_diff` in the words that suit a terminal's row."""
    wording = f'{_TERMINAL}List the lines that it adds and removes, or answer "no change".'
    return template_for(task, wording) if task == "tree_to_diff" else None


def without_media_tags(text: str) -> str:
    """The escape means the same `<` inside a diff's or an action's strings, so both still read back."""
    return _MEDIA.sub(r"\\u003c", text)


def inert(text: str) -> str:
    """What was on a screen must not open a turn of the chat either."""
    return without_media_tags(text).replace("<|", r"\u003c|")
