"""What a Harbor agent's tool call did: a command, the mouse and the keyboard, or something that we only quote.

An action has a line for each call. A mouse or keyboard call with an error is written `failed:` and stays unparsed,
since there is no telling how much of it ran. A call that we do not know is written as its name and arguments.
"""

import re
import shlex
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from agentnet_wm.actions.calls import Call, NotUnderstood, Size, is_nothing, is_number, is_only_said
from agentnet_wm.actions.canonical import code_of
from agentnet_wm.actions.parser import action_of
from agentnet_wm.actions.scales import PointScale
from agentnet_wm.actions.tool_calls import CLICKS, DIRECTIONS, NOT_KNOWN, claudes_scale, is_modifier, of_a_tool_call
from agentnet_wm.core.geometry import Point
from agentnet_wm.formats.atif import ToolCall

DESKTOP_AGENT = "computer-1"
"""Harbor's own. It records the model's raw arguments, so what it makes of them is worked out again here."""

_SHELL = re.compile(r"bash|shell|exec|terminal|command", re.IGNORECASE)
_A_SERVERS_SHELL = re.compile(r"bash|shell|terminal|(run|exec|execute)_command", re.IGNORECASE)
_DESKTOP = re.compile(r"computer|desktop|browser|screenshot", re.IGNORECASE)
_ENDINGS = ("mark_task_complete", "finish", "done", "answer")
_OF_A_SHELL = re.compile(
    r"duration|\w*timeout\w*|yield_time_ms|max_output\w*|description|justification|security_risk|\w+_permissions"
    r"|login|tty|source"
)  # none of which changes what a command does
_GESTURES = (
    *CLICKS, "move", "mouse_move", "mouse_down", "mouse_up", "drag", "drag_and_drop", "scroll", "type", "key",
    "keypress", "press_key", "hotkey", "key_down", "key_up", "hold_key", "wait", "zoom", "cursor_position",
    "left_click_drag", "left_mouse_down", "left_mouse_up",
)  # fmt: skip
_SHORTCUTS = {"go_back": "alt+left", "go_forward": "alt+right"}
_ONE_MODIFIER = ("shift", "ctrl", "control", "alt", "super")
# A provider's name says nothing: any model can be served under `openai/`.
_CLAUDE, _SEES_PIXELS = (
    re.compile("claude|sonnet|opus|haiku"),
    re.compile(r"gpt-|computer-use-preview|\bo[34]\b|tinker/"),
)
_A_NOTCH = 100  # of the wheel, in the desktop agent's units

_Given = dict[str, Any]


class Tools:
    """Those of one trial."""

    def __init__(self, agent: str, model: str, calls: Sequence[ToolCall], points: PointScale | None) -> None:
        self.is_harbors, self._points = agent.lower() == DESKTOP_AGENT, points
        self._model = model.lower()
        self._has_a_mouse = any(call.function_name in CLICKS and _has_a_point(call.given) for call in calls)
        self._mice = {call.function_name for call in calls if _is_claudes_click(call.given)}
        """Tools that take Claude's arguments under another name."""
        self.points_lost = 0
        """How many calls gave a point whose scale is not known."""

    def on_desktop(self, call: ToolCall) -> bool:
        """An x and a y do not make a call the mouse's: a game or a robot has them too."""
        name = call.function_name
        if self.is_harbors:
            return not (self._is_a_shell(call) or name == _ENDINGS[0])
        has_a_mouse = self._has_a_mouse and name in _GESTURES
        return bool(_DESKTOP.search(name)) or has_a_mouse or name in self._mice

    def only_looks(self, call: ToolCall) -> bool:
        return self.on_desktop(call) and bool(re.search("^zoom|screenshot|cursor_position", self._verb(call)))

    def zooms(self, call: ToolCall) -> bool:
        return self._verb(call).startswith("zoom")

    def ends(self, call: ToolCall) -> bool:
        return self._verb(call) in _ENDINGS and ("__" not in call.function_name or self.on_desktop(call))

    def code(self, call: ToolCall, screen: Size | None) -> str:
        """A command as it was given, pyautogui code for the mouse and the keyboard, or else the call itself."""
        if self.ends(call):
            said = (str(call.given.get(name)).lower() for name in ("success", "status", "task_completed"))
            return "FAIL" if any(re.match("false|fail|infeasible", word) for word in said) else "DONE"
        if self._is_a_shell(call) and (command := _command(call.given)):
            return command
        if self.on_desktop(call):
            with suppress(NotUnderstood):
                action = action_of(self._calls(call, screen))
                return "WAIT" if action.kind == "wait" else code_of(action)
        return call.quoted

    def _is_a_shell(self, call: ToolCall) -> bool:
        """An MCP server's `execute` may as well be a database's or a robot's."""
        is_a_servers = "__" in call.function_name and not self._verb_key(call)
        return bool(_A_SERVERS_SHELL.search(call.function_name) if is_a_servers else _SHELL.search(self._verb(call)))

    def _verb_key(self, call: ToolCall) -> str | None:
        """A desktop's tool names what it does in an argument."""
        is_general = _DESKTOP.search(call.function_name) or call.function_name in self._mice
        keys = (key for key in ("action", "type") if is_general and isinstance(_arguments(call).get(key), str))
        return next(keys, None)

    def _verb(self, call: ToolCall) -> str:
        """An MCP tool has its server's name in front."""
        return _arguments(call)[key] if (key := self._verb_key(call)) else call.function_name.rpartition("__")[2]

    def _calls(self, call: ToolCall, screen: Size | None) -> list[Call]:
        given = {name: value for name, value in _arguments(call).items() if name != self._verb_key(call)}
        if "action" in given:
            raise NotUnderstood
        given["action"], was_lost = self._verb(call), list[bool]()

        def in_pixels(x: float, y: float) -> object:
            point = self._in_pixels(call, screen, Point(x, y))
            was_lost.append(point is None)
            return NOT_KNOWN if point is None else list(point)

        is_harbors = self.is_harbors or call.function_name == "computer_action"
        steps = _as_carried_out(given, call.function_name, screen) if is_harbors else [given]
        calls = [each for step in steps for each in of_a_tool_call(step, in_pixels)]
        self.points_lost += any(was_lost)
        return calls

    def _in_pixels(self, call: ToolCall, screen: Size | None, point: Point) -> Point | None:
        if self._points:
            return self._points.on(screen, point) if screen else point if self._points == PointScale() else None
        is_on_a_grid = self.is_harbors and "gemini" in self._model
        if call.function_name == "computer_action":  # it is recorded once it is scaled, which then sets model_x
            if call.given.get("source") != "normalized_completion" or "model_x" in call.given:
                return point
            is_on_a_grid = True
        if is_on_a_grid:
            return screen and Point(
                *(
                    max(0, min(round(part * (size - 1) / 999), size - 1))
                    for part, size in zip(point, screen, strict=True)
                )
            )
        if _CLAUDE.search(self._model) or (self.is_harbors and call.function_name == "computer"):
            shrunk = claudes_scale(screen) if screen else None
            if shrunk and self.is_harbors:
                return Point(int(point.x / shrunk), int(point.y / shrunk))
            return point if shrunk == 1 else None  # another agent shrinks a large screen in its own way
        return point if _SEES_PIXELS.search(self._model) else None


def _arguments(call: ToolCall) -> _Given:
    """OpenAI's lie one level down."""
    given = call.given
    if not isinstance(inner := given.get("action"), dict) or inner.keys() & given.keys() - {"action"}:
        return given
    return {name: value for name, value in given.items() if name != "action"} | inner


def _is_claudes_click(given: _Given) -> bool:
    return "coordinate" in given and str(given.get("action")) in CLICKS.keys() - {"click"}


def _has_a_point(given: _Given) -> bool:
    return "coordinate" in given or given.keys() >= {"x", "y"}


def _command(given: _Given) -> str | None:
    """None if it has none, or has another argument that may change what the command does."""
    rest = {name: value for name, value in given.items() if not (is_only_said(name) or _OF_A_SHELL.fullmatch(name))}
    for key in ("type", "action"):  # which may as well say "kill"
        if rest.get(key) in ("bash", "shell", "exec", "execute", "run"):
            del rest[key]
    command = next((rest.pop(key) for key in ("keystrokes", "command", "cmd", "input") if key in rest), None)
    folder = next((rest.pop(key) for key in ("workdir", "cwd") if isinstance(rest.get(key), str)), None)
    if not isinstance(command, list | str) or not all(is_nothing(value) or value == "false" for value in rest.values()):
        return None
    text = shlex.join(map(str, command)) if isinstance(command, list) else command.removesuffix("\n") or command
    return f"cd {shlex.quote(folder)} && {text}" if folder and text else text or "WAIT"


def _as_carried_out(given: _Given, tool: str, screen: Size | None) -> Iterator[_Given]:
    """The desktop agent's action, as the plain ones that it sends to the screen."""
    given = {name: value for name, value in given.items() if name not in ("source", "model_x", "model_y")}
    if tool == "computer" and re.search("click|mouse|scroll", given["action"]):
        given.setdefault("coordinate", [0, 0])
        if given["action"] == "left_click_drag":
            given.setdefault("start_coordinate", given["coordinate"])
        if str(given.get("text")).lower() not in _ONE_MODIFIER or re.search("drag|mouse", given["action"]):
            given.pop("text", None)  # it holds no key, not even for "ctrl+shift"
    if tool == "computer_action" and given["action"] == "scroll" and not _has_a_point(given) and screen:
        given |= {"x": screen[0] // 2, "y": screen[1] // 2}
    match given["action"]:
        case "go_back" | "go_forward" as name:
            yield given | {"action": "key", "text": _SHORTCUTS[name]}
        case "navigate":
            yield {"action": "key", "keys": ["ctrl+l", "ctrl+a"]}
            yield {"text": given.pop("url", None), **given, "action": "type", "press_enter": True}
        case "type_text_at":
            yield {"action": "click", "x": given.pop("x", 0), "y": given.pop("y", 0)}
            yield from [{"action": "key", "text": "ctrl+a"}] if given.pop("clear_before_typing", True) else []
            yield {"press_enter": True, **given, "action": "type"}
        case "key" | "keypress" if isinstance(keys := given.get("keys"), list) and not all(map(is_modifier, keys[:-1])):
            yield from (given | {"keys": [key]} for key in keys)
        case "scroll" if tool == "computer":
            yield {"scroll_direction": "down", "scroll_amount": 3} | given
        case "scroll" if "direction" in given or "magnitude_in_pixels" in given:
            way, far = str(given.pop("direction", "down")).lower(), given.pop("magnitude_in_pixels", 0) or 300
            yield given | {"scroll_direction": way if way in DIRECTIONS else "down", "scroll_amount": _notches(far)}
        case "scroll":
            yield given | {
                "scroll_x": _notches(given.get("scroll_x", 0)),
                "scroll_y": _notches(given.get("scroll_y", 500)),
            }
        case _:
            yield given


def _notches(far: object) -> int:
    if not is_number(far):
        raise NotUnderstood
    return 0 if not far else max(1, int(abs(far)) // _A_NOTCH) * (1 if far > 0 else -1)
