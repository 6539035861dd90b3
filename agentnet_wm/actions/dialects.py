"""The ways in which agents write an action, each brought to plain pyautogui calls."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace

from agentnet_wm.actions.calls import (
    Call,
    NotUnderstood,
    Size,
    calls_in,
    check_harmless,
    is_number,
    read_mapping,
    syntax,
)
from agentnet_wm.actions.tool_calls import NOT_KNOWN, chord, claudes_scale, of_a_tool_call
from agentnet_wm.actions.touch import is_touch, of_a_mobile_call, of_a_touch

# These act through the window manager, and send no input.
COMMANDS = (
    "computer.os.open_program",
    "computer.os.maximize_window",
    "computer.window_manager.switch_to_application",
    "computer.clipboard.copy_image",
)

_WORDS = ("wait", "done", "fail", "call_user")
_CODE_KEYS = ("command", "code", "pyautogui_code", "exec_code", "action")
_A_CALL = re.compile(r"\w\(")
_AGENT_S_SWITCH = re.compile(r"""get_close_matches\((['"])([^'"\n]{1,200})\1, window_titles""")
_ARENA_SCROLL = {"up": 400, "down": -400}
_TOOL_KEYS = ("input", "arguments", "action")
_ENVELOPE = ("name", "type", "action_type", "status")
_DID_NOT_RUN = re.compile(r"fail|error|incomplete|skip|cancel|not.executed|denied|rejected", re.IGNORECASE)
_A_COMPUTER = re.compile(r"computer|desktop|mobile")


def calls_of(text: str, screen: Size | None, trusting: bool = False) -> list[Call]:
    """With `trusting`, a model's own points are taken as they stand, since the caller knows their scale."""
    if (text := text.strip()).lower() in _WORDS:
        return [Call(text)]
    if text.startswith("{"):
        return _of_a_mapping(read_mapping(text), screen, trusting)
    if text.startswith("[") and isinstance(several := read_mapping(f'{{"actions": {text}}}')["actions"], list):
        return [call for each in several for call in _of_a_mapping(each, screen, trusting)]
    if "wmctrl" in text and (switch := _AGENT_S_SWITCH.search(text)):
        return [Call("computer.window_manager.switch_to_application", (switch[2],))]
    return [
        plain
        for call in calls_in(syntax(text), screen)
        for plain in (of_a_mobile_call(call) if call.function.startswith("mobile.") else _of_the_arena(call, screen))
    ]


def code_in(action: Mapping[object, object]) -> str | None:
    """The code that a runner executed, where it logs that beside the model's own words."""
    texts = (text for key in _CODE_KEYS if isinstance(text := action.get(key), str))
    return next((text for text in texts if _A_CALL.search(text) or text.strip() in map(str.upper, _WORDS)), None)


def _of_a_mapping(action: object, screen: Size | None, trusting: bool) -> list[Call]:
    if not isinstance(action, dict):
        raise NotUnderstood
    key = next((key for key in (*_TOOL_KEYS, "parameters") if isinstance(action.get(key), dict)), None)
    inner = action[key] if key else action
    if key and _DID_NOT_RUN.match(str(action.get("status"))):
        raise NotUnderstood
    if (code := code_in(action)) is not None:  # which is what ran, whatever else is logged beside it
        # One character, or a line break, looks like a key when it is typed key by key.
        only_types = key and inner.keys() == {"action", "text"} and inner["action"] == "type"
        return [Call("write", (inner["text"],))] if only_types else calls_of(code, screen, trusting)
    if key:
        check_harmless({name: value for name, value in action.items() if name not in (key, *_ENVELOPE)}, True)
    if "action_type" in action and key in (None, "parameters"):
        keywords = {str(name): value for name, value in inner.items() if name != "action_type" and value is not None}
        name = str(action["action_type"])
        return of_a_touch(name, keywords) if is_touch(name, keywords) else list(_of_osworld(name, keywords))
    if not _A_COMPUTER.search(tool := str(action.get("name", "computer") if key else "computer")):
        raise NotUnderstood
    # Qwen's points are thousandths or resized pixels, by version. Claude is shown a large screen at a smaller size.
    is_scaled = tool in ("computer_use", "mobile_use") or (key == "input" and screen and claudes_scale(screen) < 1)
    scale = (lambda x, y: NOT_KNOWN) if is_scaled and not trusting else None
    if is_touch(name := str(inner.get("action")), inner):
        return of_a_touch(name, {key: value for key, value in inner.items() if key != "action"}, scale)
    return of_a_tool_call(inner, scale)


def _of_osworld(name: str, keywords: dict[str, object]) -> Iterator[Call]:
    if name.lower() in ("press", "hotkey") and len(keywords) == 1 and "+" in str(*keywords.values())[1:]:
        yield from of_a_tool_call({"action": name.lower().replace("press", "key"), **keywords})
    else:
        yield Call(name, (), keywords)


def _of_the_arena(call: Call, screen: Size | None) -> Iterator[Call]:
    """WindowsAgentArena's `computer`."""

    def given(parameters: str) -> list[object]:
        bound = call.bound(parameters)
        return [bound.get(each.partition("|")[0]) for each in parameters.split()]

    match call.function.removeprefix("computer."):
        case "mouse.move_abs" | "mouse.move":
            yield Call("moveTo", (_in_pixels(given("x y"), screen),))
        case "mouse.move_id" if given("id"):
            yield Call("moveTo", (NOT_KNOWN,))
        case "mouse.drag":  # it takes pixels, though the prompt teaches fractions
            end = given("x|screen_x y|screen_y")
            are_fractions = all(is_number(part) and part <= 1 for part in end)
            yield Call("dragTo", (_in_pixels(end, screen) if are_fractions else end,))
        case "mouse.single_click" | "mouse.double_click" | "mouse.right_click" as name if not given(""):
            yield Call(name.removeprefix("mouse.").removeprefix("single_"))
        case "mouse.scroll":
            if (way := str(given("dir|direction")[0] or "down")) not in _ARENA_SCROLL:
                raise NotUnderstood
            yield Call("scroll", (_ARENA_SCROLL[way],))
        case "keyboard.press" if isinstance(keys := given("key|keys")[0], str):
            yield Call("hotkey", tuple(chord(keys, "+" if "+" in keys else "-")))
        case "clipboard.copy_text" if text := given("text description")[0]:
            yield Call("copy", (text,))
        case "clipboard.copy_text":
            yield from (Call("doubleClick"), Call("hotkey", ("ctrl", "c")))
        case "clipboard.paste" if not given(""):
            yield Call("hotkey", ("ctrl", "v"))
        case name if name.startswith("keyboard.") and name != call.function:
            yield replace(call, function=name.partition(".")[2])
        case _:
            yield call


def _in_pixels(fractions: list[object], screen: Size | None) -> object:
    if not (is_number(x := fractions[0]) and is_number(y := fractions[1])):
        raise NotUnderstood
    return [round(x * screen[0], 2), round(y * screen[1], 2)] if screen else NOT_KNOWN
