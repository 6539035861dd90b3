"""A tree whose boxes cannot be right gives no target, and one that is only unusual keeps its own."""

import pytest
from PIL import Image

import agentnet_wm as wm
from agentnet_wm.core.geometry import Point
from agentnet_wm.trees.nodes import parse_tree
from agentnet_wm.trees.outlines import outline
from agentnet_wm.trees.targets import field_typed_into, target_column
from tests.synthetic import node, tree, write_walk
from tests.trees.test_targets import window, with_application

SCREEN = (1920, 1080)
OK = node("push-button", "OK", (290, 190, 40, 20))


def hit(xml, x=300, y=200, screen=SCREEN):
    target = target_column(parse_tree(xml), Point(x, y), screen)
    return target and target["name"]


def desktop(own=(200, 100, 500, 300), root=None, shell=None, **kinds):
    """One application's window, and what else says how large the screen is."""
    xml = tree(window(OK, box=own))
    for kind, box in kinds.items():
        other = node("frame", box=box).replace("<frame", f'<frame attr:window-type="{kind}"')
        xml = with_application(xml, kind, other)
    if shell:
        xml = with_application(xml, "gnome-shell", node("window", box=shell))
    place = f'cp:screencoord="(0, 0)" cp:size="{root}"' if root else ""
    return xml.replace("<desktop-frame", f"<desktop-frame {place}")


AT_ANOTHER_SCALE = {
    "a root at 200%": desktop(root=(960, 540)),
    "a desktop at 125%": desktop(desktop=(0, 0, 1536, 864)),
    "a desktop at 110%": desktop(desktop=(0, 0, 1745, 982)),
    "a screenshot that was shrunk": desktop(shell=(0, 0, 2560, 1440)),
    "a screenshot that was stretched": desktop(shell=(0, 0, 1024, 768)),
    "only a menu bar or taskbar says so": desktop(dock=(0, 0, 960, 24)),
    "the shell counts pixels and the rest does not": desktop(shell=(0, 0, *SCREEN), desktop=(0, 0, 960, 540)),
    "the root is right and the desktop is not": desktop(root=SCREEN, desktop=(0, 0, 1280, 720)),
    "only a maximised window says so": desktop((35, 14, 925, 526)),
    "a window far larger than the screen": desktop((0, 0, 3840, 2080)),
}
TO_SCALE = {
    "a small window": desktop(),
    "a small window in the corner": desktop((0, 0, 800, 600)),
    "a centred window of the screen's shape": desktop((160, 90, 1600, 900)),
    "a window on a quarter of the screen": desktop((0, 0, 960, 540), root=SCREEN),
    "a window that hangs over two edges": desktop((250, 150, 2400, 1400)),
    "a window that starts off the screen": desktop((-700, -300, 1200, 700)),
    "a maximised window with its borders": desktop((-8, -8, 1936, 1096)),
    "the root's size is AT-SPI's placeholder": desktop(root=(1024, 768)),
    "a desktop beside its panels": desktop(desktop=(70, 27, 1850, 1013)),
    "a second monitor": desktop(desktop=(0, 0, 4480, 1440), dock=(0, 1040, 1920, 40)),
    "a short dock": desktop(dock=(600, 1020, 700, 60)),
}


@pytest.mark.parametrize("case", AT_ANOTHER_SCALE)
def test_a_tree_at_another_scale_gives_no_target(case):
    assert (hit(AT_ANOTHER_SCALE[case]), hit(AT_ANOTHER_SCALE[case], screen=None)) == (None, "OK")


@pytest.mark.parametrize("case", TO_SCALE)
def test_a_window_may_have_any_size_and_place(case):
    assert hit(TO_SCALE[case]) == "OK"


def gtk4(states="showing active", corner=(0, 0), more=""):
    """As GTK 4.22 gives it: each size is true, and each corner is (0, 0)."""
    items = (
        node("menu-item", name, (0, 0, width + 16, 24), inside=node("label", name, (0, 0, width, 16)))
        for name, width in (("File", 23), ("Help", 31))
    )
    bar = node("menu-bar", "Menu bar", (0, 0, 400, 24), inside="".join(items))
    return window(bar, node("text", box=(0, 0, 398, 554)), more, states=states, box=(*corner, 400, 600))


@pytest.mark.parametrize("corner", [(0, 0), (250, 150)])
def test_a_window_whose_elements_all_start_at_one_corner_may_be_anywhere(corner):
    behind = window(OK, node("link", "Far", (900, 700, 40, 20)), states="showing", box=(0, 0, *SCREEN))
    xml = with_application(tree(gtk4(corner=corner)), "browser", behind)
    assert [hit(xml, 10, 10), hit(xml, 300, 200), hit(xml, 910, 710)] == [None] * 3


def test_what_covers_such_a_window_keeps_its_targets():
    assert hit(with_application(tree(gtk4("showing")), "browser", window(OK, box=(200, 100, 500, 300)))) == "OK"
    assert hit(with_application(tree(gtk4()), "gnome-shell", node("window", box=(0, 0, *SCREEN), inside=OK))) == "OK"


def test_a_password_field_in_such_a_window_is_not_overlooked():
    xml = tree(gtk4(more=node("password-text", "PIN", (0, 0, 90, 30))))
    assert field_typed_into(parse_tree(xml), Point(700, 500)).name == "PIN"


def test_two_controls_with_one_box_cannot_be_told_apart():
    assert hit(tree(window(OK, OK.replace("OK", "Cancel"), box=(0, 0, *SCREEN)))) is None
    assert hit(tree(window(OK, OK, box=(0, 0, *SCREEN)))) == "OK"


def test_an_outline_leaves_out_the_boxes_that_are_wrong():
    xml = with_application(tree(gtk4()), "browser", window(OK, box=(0, 0, *SCREEN)))
    lines = outline(parse_tree(xml), lambda point: point, SCREEN).split("\n")
    assert [line.split(" [")[1] for line in lines if "[" in line] == ["0, 0, 1920, 1080]", "290, 190, 330, 210]"]


@pytest.mark.thorough
def test_an_append_and_its_prompts_go_by_the_size_of_the_screenshot(tmp_path):
    write_walk(tmp_path / "batch", "plain", steps=1, branches=0)
    for path in write_walk(tmp_path / "batch", "scaled", steps=1, branches=0).rglob("*.png"):
        Image.open(path).resize((128, 96)).save(path)
    wm.append(tmp_path / "batch", tmp_path / "dataset")
    data = wm.open_dataset(tmp_path / "dataset")
    assert [target and target["name"] for target in data.index["action_target"].to_pylist()] == ["OK", None]
    assert ["[10, 10, 30, 20]" in str(example["prompt"]) for example in data.prompts("tree_to_diff")] == [True, False]
