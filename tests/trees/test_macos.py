import pytest

import agentnet_wm as wm
from agentnet_wm.core.geometry import Point
from agentnet_wm.trees.nodes import changed_nodes, parse_tree
from agentnet_wm.trees.outlines import outline
from agentnet_wm.trees.targets import field_typed_into, target_at

ALL, HERE = (0, 0, 200, 100), (20, 30, 30, 20)


def element(role, title="", box=HERE, inside="", more=""):
    place = f'cp:screencoord="({box[0]}, {box[1]})" cp:size="({box[2]}, {box[3]})"' if box else ""
    return f'<gruppe role:AXRole="AX{role}" attr:AXTitle="{title}" {place} {more}>{inside}</gruppe>'


def window(*inside, application="Notes"):
    return element("Window", "Untitled", ALL, "".join(inside), f'name="{application}"')


def desktop(*windows):
    return f"<desktop>{''.join(windows)}</desktop>"


def hit(xml):
    target = target_at(parse_tree(xml), Point(30, 40))
    return target and (target.role, target.name)


SAVE, OPEN = element("Button", "Save"), element("Button", "Open", more='st:AXFocused="True"')


def test_the_outline_has_roles_names_values_and_states():
    xml = desktop(
        window(
            element("Button", inside="None", more='attr:AXDescription="Share" st:AXEnabled="False"'),
            element("StaticText", inside="Hello"),
            element("CheckBox", "Bold", inside="1"),
            element("Slider", "Zoom", inside="0.5"),
            element("TextField", "To", inside="Ann"),
            element("TabGroup", inside="&lt;AXUIElement 0x6000&gt; {pid=1}"),
            element("Menu", box=(0, 0, 0, 0), inside=element("MenuItem", "Closed")),
        )
    )
    assert [line.partition(" [")[0] for line in outline(parse_tree(xml), lambda point: point).split("\n")] == [
        'frame "Untitled"',
        'button "Share" disabled',
        'label "Hello"',
        'check-box "Bold" checked',
        'slider "Zoom" value="0.5"',
        'entry "To" text="Ann"',
    ]


def test_a_window_that_was_captured_twice_counts_once():
    def box(value):
        return element("CheckBox", "Bold", inside=value)

    before, after = (desktop(window(box(value), SAVE), window(box(value))) for value in "01")
    assert changed_nodes(parse_tree(before), parse_tree(after)) == 1
    assert str(wm.tree_diff(before, after)) == 'changed check-box "Bold" checked=true'
    assert hit(desktop(window(SAVE), window())) == ("button", "Save")


def test_the_focus_decides_between_windows():
    assert hit(desktop(window(SAVE), window(OPEN, application="Mail"))) == ("button", "Open")
    assert hit(desktop(window(SAVE), window(SAVE, application="Mail"))) is None


@pytest.mark.parametrize(("cover", "item", "role"), [("Sheet", "Button", "button"), ("Menu", "MenuItem", "menu-item")])
def test_a_sheet_and_a_menu_cover_their_window(cover, item, role):
    assert hit(desktop(window(element(cover, "", ALL, element(item, "OK", ALL)), SAVE))) == (role, "OK")


def test_the_dock_is_above_the_windows():
    dock = element("Application", "Dock", None, element("List", "", ALL, element("DockItem", "Finder")), 'name="Dock"')
    assert hit(desktop(window(OPEN), dock)) == ("button", "Finder")


def test_the_clock_in_the_menu_bar_is_no_change():
    clocks = (element("MenuBarItem", inside=f"Wed May 29 3:4{n} PM", more='attr:AXDescription="Clock"') for n in (1, 2))
    assert str(wm.tree_diff(*(desktop(element("MenuBar", "", ALL, clock)) for clock in clocks))) == "no change"


@pytest.mark.parametrize(("subrole", "expected"), [("AXSecureTextField", True), ("AXSearchField", False)])
def test_a_password_field_is_told_by_its_subrole(subrole, expected):
    xml = desktop(window(element("TextField", more=f'role:AXSubrole="{subrole}" st:AXFocused="True"')))
    assert field_typed_into(parse_tree(xml), None).is_password is expected
