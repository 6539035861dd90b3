"""A phone's actions and trees."""

import json

import pytest

import agentnet_wm as wm
from agentnet_wm.actions.canonical import canonical
from agentnet_wm.actions.parser import parse_action
from agentnet_wm.collect.environments.events import CannotBeSent, events_of
from agentnet_wm.core.geometry import Point
from agentnet_wm.trees.nodes import parse_tree
from agentnet_wm.trees.targets import field_typed_into, target_at

SWIPE = "pyautogui.moveTo(5, 90)\npyautogui.dragTo(5, 10)"


@pytest.mark.parametrize(
    ("given", "kind", "code"),
    [
        ({"action_type": "click", "x": 3, "y": 4, "text": None}, "click", "pyautogui.click(3, 4)"),
        ({"action": "tap", "coordinate": [3, 4], "clicks": 1}, "click", "pyautogui.click(3, 4)"),
        ({"action_type": "long_press", "x": 3, "y": 4}, "click", "mobile.long_press(3, 4)"),
        ("mobile.long_press(x=3, y=4)", "click", "mobile.long_press(3, 4)"),
        ("mobile.swipe(from_coord=[5, 90], to_coord=[5, 10])", "drag", SWIPE),
        ({"action": "swipe", "start_coordinate": [5, 90], "coordinate": [5, 10]}, "drag", SWIPE),
        ({"action": "swipe", "coordinate": [5, 90], "coordinate2": [5, 10]}, "drag", SWIPE),
        ({"action_type": "scroll", "direction": "down"}, "scroll", "pyautogui.scroll(-1)"),
        ({"action_type": "scroll", "direction": "right"}, "scroll", "pyautogui.hscroll(1)"),
        ({"action_type": "navigate_back"}, "key", "mobile.back()"),
        ({"action": "system_button", "button": "Recent"}, "key", "mobile.recents()"),
        ("mobile.home()", "key", "mobile.home()"),
        ({"action_type": "open_app", "app_name": "Bo's"}, "sequence", 'mobile.open_app("Bo\'s")'),
        ({"action_type": "input_text", "text": "hi"}, "type", "pyautogui.write('hi')"),
        (
            {"name": "mobile_use", "arguments": {"action": "long_press", "coordinate": [3, 4]}},
            "click",
            "mobile.long_press(...)",
        ),
    ],
)
def test_a_touch_has_its_kind_and_one_form(given, kind, code):
    text = given if isinstance(given, str) else json.dumps(given)
    assert (parse_action(text).kind, canonical(text), parse_action(code)) == (kind, code, parse_action(text))


@pytest.mark.parametrize(
    "text",
    [
        '{"action": "swipe", "direction": "up"}',
        '{"action_type": "long_press", "index": 4}',
        "mobile.back(2)",
        "mobile.x()",
    ],
)
def test_what_does_not_say_where_or_what_is_not_understood(text):
    assert parse_action(text).kind == "unparsed"


@pytest.mark.parametrize("code", ["mobile.long_press(3, 4)", "mobile.back()"])
def test_a_desktop_does_not_take_a_touch_for_a_click(code):
    with pytest.raises(CannotBeSent):
        events_of(parse_action(code))


def dump(clock, checked):
    def node(kind, bounds, more="", inside="", package="org.example"):
        return f'<node class="android.widget.{kind}" package="{package}" bounds="{bounds}" {more}>{inside}</node>'

    row = node("TextView", "[20,300][400,360]", 'text="Wi-Fi"') + node(
        "Switch", "[900,300][1000,360]", f'checked="{checked}"'
    )
    inside = node("LinearLayout", "[0,280][1080,380]", 'clickable="true"', row)
    inside += node("EditText", "[0,500][1080,600]", 'password="true" focused="true"')
    inside += node("TextView", "[20,0][90,60]", f'text="{clock}"', package="com.android.systemui")
    whole = node("FrameLayout", "[0,0][1080,2400]", "", inside)
    return f"<?xml version='1.0'?><hierarchy rotation=\"0\">{whole}</hierarchy>"


def test_uiautomators_tree_gives_targets_and_diffs_and_its_clock_is_noise():
    tree = parse_tree(before := dump("8:00", "false"))
    targets = [target_at(tree, Point(x, 330)) for x in (100, 600, 950)]
    assert [(each.role, each.name) for each in targets] == [*[("push-button", "Wi-Fi")] * 2, ("toggle-button", "")]
    assert field_typed_into(tree, None).is_password
    assert str(wm.tree_diff(before, dump("8:01", "false"))) == "no change"
    assert [(edit.field, edit.value) for edit in wm.tree_diff(before, dump("8:01", "true")).edits] == [
        ("checked", True)
    ]
