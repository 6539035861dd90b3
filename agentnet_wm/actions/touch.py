"""A phone's actions, as AndroidControl, Aguvis, Qwen and CUA-Lite write them, brought to plain calls."""

from collections.abc import Iterator, Mapping

from agentnet_wm.actions.calls import Call, NotUnderstood, check_harmless, is_number
from agentnet_wm.actions.tool_calls import DIRECTIONS, Scale

BUTTONS = ("mobile.back", "mobile.home", "mobile.recents")
OPEN_APP, LONG_PRESS = "mobile.open_app", "mobile.long_press"

_BUTTONS = {
    **dict.fromkeys(("back", "navigate_back", "press_back"), BUTTONS[0]),
    **dict.fromkeys(("home", "navigate_home", "press_home"), BUTTONS[1]),
    **dict.fromkeys(("recent", "recents", "press_recent"), BUTTONS[2]),
}
_ONLY_ON_PHONES = {
    *_BUTTONS, "tap", "double_tap", "long_press", "swipe", "system_button", "open_app", "open", "input_text",
    "keyboard_enter", "status",
}  # fmt: skip


def is_touch(name: str, fields: Mapping[str, object]) -> bool:
    return name in _ONLY_ON_PHONES or (name == "scroll" and fields.get("direction") is not None)


def of_a_touch(name: str, given: Mapping[str, object], scale: Scale | None = None) -> list[Call]:
    """As for a tool call, a field that is left over must be known to do nothing."""
    left = {key: value for key, value in given.items() if value is not None}
    calls = list(_calls(name, left, scale or (lambda x, y: [x, y])))
    check_harmless(left, has_point=True)
    return calls


def of_a_mobile_call(call: Call) -> list[Call]:
    if call.function == LONG_PRESS and call.args == (...,):  # as a point that is not known is written
        return [call]
    name = call.function.removeprefix("mobile.")
    order = {"swipe": ("from_coord", "to_coord"), "open_app": ("app_name",), "terminate": ("status",)}.get(name, "xy")
    if len(call.args) > len(order):
        raise NotUnderstood
    fields = dict(zip(order, call.args, strict=False)) | call.keywords
    return of_a_touch(name, fields) if is_touch(name, fields) else [Call(name, call.args, call.keywords)]


def _calls(name: str, left: dict[str, object], scale: Scale) -> Iterator[Call]:
    def take(*names: str, default: object = None) -> object:
        return next((left.pop(each) for each in names if each in left), default)

    def point(*names: str) -> object:
        match take(*names) or [take("x"), take("y")]:
            case [None, None] if name == "scroll":
                return None
            case [x, y] if is_number(x) and is_number(y):
                return scale(x, y)
        raise NotUnderstood

    take("duration", "time")  # which only sets the pace
    name = str(take("button")).lower() if name == "system_button" else name
    match name:
        case "tap" | "double_tap":
            yield Call("click", (point("coordinate"),), {"clicks": take("clicks", default=1 + (name != "tap"))})
        case "long_press":
            yield Call(LONG_PRESS, (point("coordinate"),))
        case "swipe":
            yield Call("moveTo", (point("start_coordinate", "from_coord", "coordinate"),))
            yield Call("dragTo", (point("coordinate2", "end_coordinate", "to_coord", "coordinate"),))
        case "scroll" if (way := take("direction")) in tuple(DIRECTIONS) and is_number(
            far := take("amount", default=1)
        ):
            right, up = DIRECTIONS[str(way)]
            yield Call("scroll", (), {"x": point("coordinate"), "dx": right * far, "dy": up * far})
        case "open_app" | "open" if isinstance(application := take("app_name", "text"), str):
            yield Call(OPEN_APP, (application,))
        case "input_text":
            yield from [Call("click", (point(),))] if "x" in left else []
            yield Call("write", (take("text"),))
        case "keyboard_enter" | "enter":
            yield Call("press", ("enter",))
        case "status":
            yield Call("done" if take("goal_status") in ("complete", "successful") else "fail")
        case _ if name in _BUTTONS:
            yield Call(_BUTTONS[name])
        case _:
            raise NotUnderstood
