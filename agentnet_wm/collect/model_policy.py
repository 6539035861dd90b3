"""A vision model as the policy: what it is asked, and how its replies become actions."""

import json
import re
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from agentnet_wm.actions.calls import Call, NotUnderstood, is_number
from agentnet_wm.actions.canonical import code_of
from agentnet_wm.actions.parser import action_of
from agentnet_wm.actions.tool_calls import of_a_tool_call
from agentnet_wm.collect.chat import BadReply, Chat, ModelFault, Part, after_thinking, object_in
from agentnet_wm.collect.environments.events import CannotBeSent, action_for
from agentnet_wm.formats.files import Json
from agentnet_wm.states.seen import Seen
from agentnet_wm.states.state import Proposal, State

_ACTIONS = (
    "left_click", "double_click", "triple_click", "right_click", "middle_click", "mouse_move", "left_click_drag",
    "scroll", "hscroll", "type", "key", "wait", "terminate",
)  # fmt: skip
_POINT = {"type": "array", "items": {"type": "integer"}, "minItems": 2, "maxItems": 2}
_ARGUMENTS: dict[str, dict[str, object]] = {
    "action": {"type": "string", "enum": _ACTIONS},
    "element": {"type": "integer", "description": "The number of the element to act on, in place of a coordinate."},
    "coordinate": _POINT | {"description": "Where to act, or where a drag ends."},
    "start_coordinate": _POINT | {"description": "Where a drag starts."},
    "text": {"type": "string", "maxLength": 1000, "description": "What to type."},
    "keys": {"type": "array", "items": {"type": "string"}, "maxItems": 4, "description": "Pressed together."},
    "pixels": {"type": "integer", "description": "How far to scroll, in turns of the wheel. Positive is up or right."},
    "status": {"type": "string", "enum": ["success", "failure"], "description": "For terminate."},
}
_CLICKS = (*(name for name in _ACTIONS if name.endswith("_click")), "mouse_move")
# A server that enforces a schema then cannot leave out what an action needs.
_FORMS = (
    (_CLICKS, "element"),
    (_CLICKS, "coordinate"),
    (("left_click_drag",), "start_coordinate", "coordinate"),
    (("scroll", "hscroll"), "coordinate", "pixels"),
    (("type",), "text"),
    (("key",), "keys"),
    (("wait",),),
    (("terminate",), "status"),
)
_TOOL = {
    "type": "function",
    "function": {
        "name": "computer_use",
        "description": "Use the desktop's mouse and keyboard.",
        "parameters": {"type": "object", "properties": _ARGUMENTS, "required": ["action"]},
    },
}

_ROLE = "You operate a desktop with the mouse and the keyboard, one action at a time. When the task is done, terminate."
_COMMAND = {
    "type": "object",
    "properties": {"thought": {"type": "string", "maxLength": 300}, "command": {"type": "string"}},
    "required": ["thought", "command"],
}
_IN_A_TERMINAL = (
    "You work in a bash terminal, one command line at a time. No program gets any input from you. "
    "The command DONE says that the task is done, and FAIL that it cannot be. "
    f"Reply with one JSON object of this schema: {json.dumps(_COMMAND)}"
)
_HOW = {
    "json": 'Reply with one JSON object, such as {"thought": "Open the menu.", "do": {"action": "left_click", '
    f'"element": 3}}}}. These are the keys of "do": {json.dumps(_ARGUMENTS)}',
    "qwen": f"<tools>\n{json.dumps(_TOOL)}\n</tools>\nReply with a line that starts with `Action:` and says what you "
    'will do, and then <tool_call>{"name": "computer_use", "arguments": {...}}</tool_call>.',
}
_OTHERS = {
    "json": 'Give {count} other actions that a person might try here, each unlike the rest, as {{"actions": [...]}}.',
    "qwen": "Give {count} other actions that a person might try here, each unlike the rest, as tool calls.",
}
_TOOL_CALL = re.compile(r"(.*?)<tool_call>(.*?)(?:</tool_call>|\Z)", re.DOTALL)
_XML_ARGUMENT = re.compile(r"<parameter=(\w+)>\n?(.*?)\n?</parameter>", re.DOTALL)
_SAMPLING = 1.0
_PIXELS_A_TURN, _MOST_TURNS = 100, 20
_THOUSANDTHS = 999


@dataclass(frozen=True)
class ModelPolicy:
    chat: Chat
    replies: str
    coordinates: str
    temperature: float

    def choose(self, state: State) -> Proposal:
        return self._ask(state, _schema(state), 1, self.temperature)[0][0]

    def sample(self, state: State, count: int) -> list[Proposal]:
        with suppress(ModelFault):
            return [reply[0] for reply in self._ask(state, _schema(state), count, _SAMPLING)]
        return []

    def others(self, state: State, count: int) -> list[Proposal]:
        several = {"type": "array", "items": _schema(state), "minItems": count, "maxItems": count}
        schema: Json = {"type": "object", "properties": {"actions": several}, "required": ["actions"]}
        avoid = "\n".join(["These were proposed already:", *state.avoid, _OTHERS[self.replies].format(count=count)])
        with suppress(ModelFault):
            return self._ask(state, schema, 1, _SAMPLING, avoid)[0][:count]
        return []

    @property
    def parameters(self) -> Json:
        """What main actions are really asked for with."""
        return self.chat.sent(self.temperature, self.replies == "json")

    def _ask(self, state: State, schema: Json, count: int, temperature: float, *more: Part) -> list[list[Proposal]]:
        """The actions in each reply."""
        system = _IN_A_TERMINAL if state.observation.terminal else f"{_ROLE}\n{_HOW[self.replies]}"
        parts, read = [*self._parts(state), *more], partial(self._read, state.observation)
        return self.chat.ask(system, parts, read, schema if self.replies == "json" else None, count, temperature)

    def _parts(self, state: State) -> list[Part]:
        seen, task = state.observation, {"Task": state.instruction, "Hint": state.hint, "Feedback": state.feedback}
        if not (seen.screenshot and seen.size):
            return [_lines(task | {"The terminal": f"\n{seen.accessibility_text}"})]
        right, bottom = seen.size if self.coordinates == "pixels" else (1000, 1000)
        said = task | {
            "Actions so far, in pixels": "".join(f"\n{action}" for action in state.history) or "none",
            "Elements": f"\n{state.observation.accessibility_text}",
            "Coordinates": f"from (0, 0) at the top left to ({right}, {bottom})",
        }
        return [seen.screenshot, _lines(said)]

    def _read(self, seen: Seen, text: str) -> list[Proposal]:
        """Either style of reply is taken, whichever was asked for. One bad action among several is left out."""
        found, fault = [], "it holds no action"
        for words, given in _actions_in(text):
            try:
                code = code_of(action_of(self._calls(seen, seen.size, given))) if seen.size else given.get("command")
                if not isinstance(code, str):
                    raise BadReply("it holds no command")
                action_for(code, seen.size)
            except NotUnderstood:
                fault = f"the action should be one of {', '.join(_ACTIONS)}, with the arguments that it needs"
            except (CannotBeSent, BadReply) as error:
                fault = str(error)
            else:
                found.append(Proposal(code, words.strip().encode(errors="replace").decode() or None))
        if not found:
            raise BadReply(fault)
        return found

    def _calls(self, seen: Seen, size: tuple[int, int], given: dict[Any, Any]) -> list[Call]:
        width, height = size

        def in_pixels(x: float, y: float) -> list[int]:
            if self.coordinates != "pixels":
                x, y = x * width / _THOUSANDTHS, y * height / _THOUSANDTHS
            if not (0 <= x <= width + 2 and 0 <= y <= height + 2):
                raise BadReply("the coordinate is off the screen")
            return [min(round(x), width - 1), min(round(y), height - 1)]

        given, calls = {key: value for key, value in given.items() if value is not None}, []
        if given.get("action") == "answer":
            given = {"action": "terminate"}
        if is_number(far := given.get("pixels")) and abs(far) > _MOST_TURNS:  # which are real pixels
            given["pixels"] = round(far / _PIXELS_A_TURN) or (1 if far > 0 else -1)
        if "element" in given and "coordinate" not in given and given.get("action") not in ("key", "wait", "terminate"):
            if not (isinstance(number := given["element"], int) and 1 <= number <= len(seen.elements)):
                raise BadReply(f"there is no element {number!r}")
            calls.append(Call("click" if given.get("action") == "type" else "moveTo", seen.elements[number - 1].centre))
        elif "click" in str(given.get("action")) and "coordinate" not in given and self.replies == "json":
            raise BadReply("a click needs an element or a coordinate")
        elif given.get("action") == "type" and "coordinate" in given:
            calls += of_a_tool_call({"action": "click", "coordinate": given.pop("coordinate")}, in_pixels)
        given.pop("element", None)
        return [*calls, *of_a_tool_call(given, in_pixels)]


def _schema(state: State) -> dict[str, Any]:
    if state.observation.terminal:
        return _COMMAND
    numbers = list(range(1, len(state.observation.elements) + 1))
    arguments = _ARGUMENTS | {"element": {"type": "integer", "enum": numbers}}
    forms = [
        _object({"action": {"type": "string", "enum": names}, **{key: arguments[str(key)] for key in keys}})
        for names, *keys in _FORMS
        if numbers or keys != ["element"]
    ]
    return _object({"thought": {"type": "string", "maxLength": 300}, "do": {"anyOf": forms}})


def _object(properties: dict[Any, Any]) -> dict[str, Any]:
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


def _lines(said: dict[str, str | None]) -> str:
    return "\n".join(f"{name}: {text}" for name, text in said.items() if text)


def _actions_in(text: str) -> list[tuple[str, dict[Any, Any]]]:
    """Each with the model's words for it."""
    if calls := _TOOL_CALL.findall(after_thinking(text)):
        return [(before.rpartition("Action:")[2], _arguments(inside)) for before, inside in calls]
    several = (reply := object_in(text)).get("actions", [reply])
    actions = (each for each in (several if isinstance(several, list) else ()) if isinstance(each, dict))
    return [
        (str(each.get("thought") or ""), do if isinstance(do := each.get("do"), dict) else each) for each in actions
    ]


def _arguments(call: str) -> dict[Any, Any]:
    """Qwen3-VL writes JSON, and Qwen3.5 XML."""
    if not (written := dict(_XML_ARGUMENT.findall(call))):
        given = (whole := object_in(call)).get("arguments", whole)
        return given if isinstance(given, dict) else object_in(str(given))
    if call.count("<parameter=") > len(written):
        raise BadReply("an argument of its tool call is left open or given twice")
    for name in written.keys() - {"text"}:
        with suppress(ValueError, RecursionError):
            written[name] = json.loads(written[name])
    return written
