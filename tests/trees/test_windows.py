import pytest

import agentnet_wm as wm
from agentnet_wm.core.geometry import Point
from agentnet_wm.trees.nodes import changed_nodes, parse_tree
from agentnet_wm.trees.outlines import outline
from agentnet_wm.trees.targets import Target, field_typed_into, target_at

ALL, HERE = (0, 0, 200, 100), (20, 30, 30, 20)


def element(tag, name, box, more="", inside="", **states):
    flags = " ".join(f'st:{state}="{str(on).lower()}"' for state, on in ({"visible": True} | states).items())
    place = f'cp:screencoord="({box[0]}, {box[1]})" cp:size="({box[2]}, {box[3]})"'
    return f'<{tag} name="{name}" {flags} {place} {more}>{inside}</{tag}>'


def osworld(kind, name="", box=HERE, inside="", tag="unknown", **states):
    wrapper = "&lt;class 'pywinauto.controls.uiawrapper.UIAWrapper'&gt;"
    return element(tag, name, box, f'class:class="{wrapper}" class:friendly_class_name="{kind}"', inside, **states)


def arena(wrapper, name="", box=HERE, inside="", tag="unknown", module="uia_controls", more="", **states):
    wrapper = f"&lt;class 'pywinauto.controls.{module}.{wrapper}Wrapper'&gt;"
    return element(tag, name, box, f'win:class="{wrapper}" {more}', inside, **states)


def app(*inside, title="Notes", **states):
    return osworld("dialog", title, ALL, "".join(inside), "notepad", **states)


def desktop(*windows):
    return f"<desktop>{''.join(windows)}</desktop>"


def hit(xml, x=30, y=40):
    target = target_at(parse_tree(xml), Point(x, y))
    return target and (target.role, target.name)


SAVE, OPEN = osworld("button", "Save"), osworld("button", "Open", has_keyboard_focus=True)


def test_a_tree_that_gives_only_tags_has_a_target_a_diff_and_an_outline():
    save, saved = element("button", "Save", HERE), element("text", "Saved", (60, 30, 30, 20))
    before, after = (desktop(element("window", "Notes", ALL, inside=inside)) for inside in (save, save + saved))
    assert target_at(parse_tree(before), Point(30, 40)) == Target("button", "Save", HERE)
    assert changed_nodes(parse_tree(before), parse_tree(after)) == 1
    assert str(wm.tree_diff(before, after)) == 'added label "Saved"'
    assert outline(parse_tree(before), lambda point: point).split("\n") == [
        'frame "Notes" [0, 0, 200, 100]',
        'button "Save" [20, 30, 50, 50]',
    ]


@pytest.mark.parametrize(
    ("control", "role"),
    [
        (osworld("hyperlink", "It", inside=osworld("static", "text"), tag="nav-link"), "link"),
        (osworld("listitem", "It", inside=osworld("edit", "Name", tag="uiproperty")), "list-item"),
        (arena("Button", "It", tag="netuiribbonbutton"), "button"),
        (arena("Button", "It", tag="checkbox"), "check-box"),
        (arena("UIA", "It", selected=False), "page-tab"),
        (arena("UIA", "It"), "control"),
    ],
)
def test_the_role_is_the_kind_of_control_and_not_its_window_class(control, role):
    assert hit(desktop(app(control))) == (role, "It")


def test_osworld_lists_windows_in_any_order_so_the_focus_decides():
    assert hit(desktop(app(SAVE), app(OPEN))) == ("button", "Open")
    assert hit(desktop(app(SAVE), app(SAVE))) is None


def test_the_arena_lists_windows_from_front_to_back():
    def window(name, active=False):
        return arena("UIA", name, ALL, arena("Button", name), active=active)

    assert hit(desktop(window("front"), window("back"))) == ("button", "front")
    assert hit(desktop(window("cloaked"), window("back", active=True))) == ("button", "back")


def test_prefixes_are_read_from_the_declared_namespaces():
    xml = desktop(arena("UIA", "Notes", ALL, arena("Button", "Save"))).replace("win:", "ns0:")
    assert hit(xml.replace("<desktop", '<desktop xmlns:ns0="uri:deskat:uia.windows.microsoft.org"')) == (
        "button",
        "Save",
    )


@pytest.mark.parametrize("states", [{"minimized": True}, {"visible": False}])
def test_nothing_shows_in_a_minimised_or_hidden_window(states):
    xml = desktop(app(OPEN, **states), app(SAVE))
    assert hit(xml) == ("button", "Save")
    assert str(wm.tree_diff(xml, desktop(app(SAVE)))) == "no change"


def test_the_taskbar_is_above_the_windows_and_the_desktop_below():
    assert hit(desktop(app(OPEN), osworld("pane", "Taskbar", ALL, SAVE, "shell_traywnd"))) == ("button", "Save")
    assert hit(desktop(osworld("pane", "Program Manager", ALL, OPEN, "progman"), app(SAVE))) == ("button", "Save")


def test_a_dialog_is_inside_the_window_that_owns_it():
    dialog = osworld("dialog", "Font", (10, 10, 300, 80), osworld("button", "OK", (10, 10, 300, 80)), "tag-32770")
    assert hit(desktop(app(dialog, SAVE))) == hit(desktop(app(dialog, SAVE)), 250, 40) == ("button", "OK")


def test_a_menu_covers_the_active_window_but_a_menu_bar_does_not():
    def items(second):
        return osworld("menuitem", "Cut", (0, 30, 90, 20)) + osworld("menuitem", "Copy", second)

    popup = osworld("pane", "", ALL, osworld("menu", "", ALL, items((0, 50, 90, 20))))
    assert hit(desktop(app(OPEN), popup)) == ("menu-item", "Cut")
    assert hit(desktop(app(OPEN), app(osworld("menu", "", ALL, items((90, 30, 90, 20)))))) == ("button", "Open")


def test_a_new_title_and_new_text_are_all_that_changes_when_typing():
    def typed(title, text):
        field = arena("Edit", "Body", inside=text, more=f'val:value="{text}"')
        return desktop(app(SAVE, field, title=title))

    lines = str(wm.tree_diff(typed("Notes", ""), typed("*Notes", "hi"))).split("\n")
    assert lines == ['added frame "*Notes"', 'changed entry "Body" text="hi"', 'removed frame "Notes"']


def test_a_chosen_radio_button_is_checked():
    before, after = (desktop(app(osworld("radiobutton", "Left", selected=on))) for on in (False, True))
    assert str(wm.tree_diff(before, after)) == 'changed radio-button "Left" checked=true'


@pytest.mark.parametrize(
    "name", ["Clock 3:4{} PM&#10;Wednesday, September 25, 2024", "System Clock, 3:4{} PM, \u200e12/\u200e25/\u200e2024"]
)
def test_the_clock_is_no_change(name):
    clocks = (osworld("button", name.format(minute), (150, 80, 50, 20)) for minute in (1, 2))
    assert (
        str(wm.tree_diff(*(desktop(osworld("pane", "", ALL, one, "shell_traywnd")) for one in clocks))) == "no change"
    )


def test_the_win32_backend_repeats_controls_and_each_counts_once():
    def form(name):
        button = arena("Button", name, module="win32_controls")
        pane = arena("Hwnd", "", ALL, button, "pane", "hwndwrapper", minimized=False)
        return parse_tree(desktop(arena("Dialog", "Form", ALL, pane + button, "form", "hwndwrapper")))

    assert changed_nodes(form("Start"), form("Stop")) == 2


@pytest.mark.parametrize(
    ("name", "text", "tag", "expected"),
    [
        ("Secret", "", "passwordbox", True),
        ("Enter password", "", "edit", True),
        ("Kennwort", "\u25cf\u25cf", "edit", True),
        ("Search passwords", "bank", "edit", False),
    ],
)
def test_a_password_field_is_told_by_its_class_name_or_dots(name, text, tag, expected):
    xml = desktop(app(osworld("edit", name, inside=text, tag=tag, has_keyboard_focus=True)))
    assert field_typed_into(parse_tree(xml), None).is_password is expected


def test_a_cut_tree_cannot_tell():
    xml = desktop(app(SAVE), app(OPEN))[:-40]
    assert (hit(xml), str(wm.tree_diff(xml, xml))) == (None, "unknown")


@pytest.mark.parametrize("tag", ["listitem", "ListItem", "list-item"])
def test_the_root_may_have_at_spis_name(tag):
    xml = desktop(element("window", "Notes", ALL, inside=element(tag, "a.txt", HERE)))
    assert hit(xml.replace("desktop>", "desktop-frame>")) == ("list-item", "a.txt")


def test_a_linux_tree_in_which_nothing_shows_is_not_taken_for_one_of_windows():
    hidden = element("frame", "Notes", ALL, inside=element("button", "Save", HERE))
    assert not parse_tree(f'<desktop-frame><application name="notes">{hidden}</application></desktop-frame>').showing
