"""Keys, scrolling and search, and what a page must not hide, in real Chromium."""

import io
import json
import re
import shutil

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

import agentnet_wm as wm
from tests.processes import command, serving
from tests.synthetic import read_rows, write_rows, write_walk


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    """Of 16 rounds. The first has a long walk and a terminal's."""
    folder = tmp_path_factory.mktemp("places")
    rows = read_rows(walk := write_walk(folder / "0", "long", steps=14, branches=0))
    rows[0] |= {
        "action": {"executed": "pyautogui.click(x=2, y=46)"},
        "action_target": {"role": "link", "name": "Zebra"},
    }
    write_rows(walk, rows)
    with wm.Recorder(folder / "0", "shell", trajectory_id="shell", screens=False) as walk:
        walk.observe({"accessibility_text": "$ "})
        text = "\x1b]0;a title\x07\x1b(B\x1b[m\x1b=first\n" + "line\n" * 300 + "\x1b]8;;x\x1b\\last"
        walk.step("cat", {"accessibility_text": text})
        walk.step("WAIT", {"accessibility_text": text})
        walk.judge("success")
    for number in range(16):
        write_walk(folder / str(number), f"w{number}", "test", steps=1, branches=0)
        wm.append(folder / str(number), folder / "dataset", progress=False, workers=1, cache_dir=folder / "cache")
    wm.correct(folder / "dataset", "w3", outcome="failure", reason="Nothing was printed")
    wm.withdraw(folder / "dataset", "w15", reason="Private")
    return folder / "dataset"


@pytest.fixture(scope="module")
def address(dataset):
    with serving(dataset) as address:
        yield address


def test_the_down_key_goes_on_from_where_the_wheel_left_the_page(page, address):
    page.goto(f"{address}/walk?id=long")
    page.keyboard.press("ArrowDown")
    page.mouse.wheel(0, 1800)
    page.wait_for_function("() => scrollY > 1500")
    page.keyboard.press("ArrowDown")
    assert int(page.locator(".step:focus-within .dot").inner_text()) > 5


def test_zooming_keeps_an_action_at_the_edge_in_view_and_a_key_shows_both_screens_again(page, address):
    page.goto(f"{address}/transition?id=long/step_000")
    for _ in range(3):
        page.keyboard.press("+")
    zoom, left, top = map(float, page.url.partition("zoom=")[2].split(","))
    assert zoom == 8 and left <= 2 / 64 <= left + 1 / 8 and top <= 46 / 48 <= top + 1 / 8
    for key, shown in (("f", 1), ("s", 2)):
        page.keyboard.press(key)
        expect(page.locator(".screens figure:visible")).to_have_count(shown)


def test_a_filter_waits_for_enter_and_keeps_the_focus(page, address):
    page.goto(f"{address}/walks")
    page.get_by_label("Round").focus()
    for key in ("ArrowDown", "ArrowDown", "Enter"):
        page.keyboard.press(key)
    page.wait_for_url(re.compile("round=2"))
    expect(page.get_by_label("Round")).to_be_focused()


@pytest.mark.parametrize(
    ("words", "walk"),
    [("long/step_013", "long"), ("click “Zebra”", "long"), ("click(2, 46)", "long"), ("printed", "w3")],
)
def test_search_finds_a_transition_a_caption_and_a_corrections_reason(page, address, words, walk):
    page.goto(f"{address}/walks")
    page.get_by_label("Search").fill(words)
    page.keyboard.press("Enter")
    expect(page.locator(".walk-list li")).to_have_count(1)
    expect(page.locator(f".walk-list #{walk}")).to_be_visible()


def test_a_terminal_hides_its_codes_marks_its_no_ops_and_scrolls_by_keys(page, address):
    page.goto(f"{address}/walk?id=shell")
    assert [step.locator(".flag").count() for step in page.locator(".step").all()] == [0, 1]
    page.goto(f"{address}/transition?id=shell/step_000")
    text = page.locator(".after .terminal")
    assert set(text.inner_text().split()) == {"first", "line", "last"}
    page.keyboard.press("Shift+ArrowUp")
    top = text.evaluate("each => each.scrollTop")
    assert top < 0
    text.click()
    page.keyboard.press("ArrowUp")
    page.wait_for_function(f"() => document.querySelector('.after .terminal').scrollTop < {top}")


def test_the_overview_shows_every_round_and_an_axis_and_counts_as_the_manual_says(page, address, dataset):
    page.goto(address)
    rounds = page.locator("section", has_text="By round").locator(".scroll")
    assert rounds.evaluate("each => each.scrollHeight <= each.clientHeight")
    assert rounds.locator("tr").last.inner_text().split() == ["round16", "0", "0", "0"]
    assert page.locator(".chart").first.locator(".tick").all_text_contents() == ["1", "2", "3"]
    assert "1 invalid (unjudged or withdrawn)" in command("info", dataset).stdout


def test_a_table_that_is_too_wide_shows_that_there_is_more_until_its_end(page, dataset):
    page.set_viewport_size({"width": 380, "height": 900})
    page.set_content(wm.audit(dataset).to_html())
    table = page.locator(".scroll").first

    def right_edge():
        return np.asarray(Image.open(io.BytesIO(table.screenshot())).convert("L"))[:, -3].mean()

    assert right_edge() < 215
    table.evaluate("each => each.scrollBy(9999, 0)")
    assert right_edge() > 240


def test_a_screen_that_is_put_back_shows_on_its_walks_page(page, tmp_path):
    screen = write_walk(tmp_path / "batch", "a") / "step_001/after.png"
    shutil.move(screen, tmp_path / "aside.png")
    with serving(tmp_path / "batch") as address:
        page.goto(f"{address}/walk?id=a")
        expect(page.locator(".note.failure")).to_contain_text("after.png")
        shutil.move(tmp_path / "aside.png", screen)
        page.reload()
        expect(page.locator(".note.failure")).to_have_count(0)


def test_unusable_answers_are_listed_apart_and_the_others_have_their_counts(page, dataset, tmp_path):
    items = list(wm.open_dataset(dataset).filter(trajectory_id="long").pairs(trees=True))
    lines = [
        {"transition_id": items[0]["transition_id"], "tree": "<desktop-frame><application"},
        {"transition_id": items[1]["transition_id"], "diff": 'added link "No"'},
        {"transition_id": items[1]["transition_id"], "horizon": 2, "tree": items[1]["after_a11y_xml"]},
    ]
    Image.fromarray(items[1]["after"]).save(tmp_path / "said.png")
    (tmp_path / "said.jsonl").write_text("\n".join(json.dumps(line | {"image": "said.png"}) for line in lines))
    with serving(dataset, "--predictions", tmp_path / "said.jsonl", "--split", "train", "-q") as address:
        page.goto(f"{address}/predictions?horizon=2")
        expect(page.locator(".report summary")).to_contain_text("at horizon 2")
        page.goto(f"{address}/predictions?horizon=1")
        expect(page.locator(".prediction-list .counts")).to_have_text(re.compile(r"0 right, [1-9] missed, 1 invented"))
        page.locator(".prediction-list a").click()
        expect(page.locator(".crumbs .counts")).to_be_visible()
        true, predicted = (page.locator(f".{name} img").bounding_box() for name in ("true", "predicted"))
        assert true["y"] == predicted["y"] and true["x"] < predicted["x"]
        page.goto(f"{address}/predictions?horizon=1")
        page.get_by_role("link", name="1 more with an answer that cannot be used").click()
        page.locator(".prediction-list a").click()
        expect(page.locator(".written")).to_have_text("<desktop-frame><application")
        assert "no edit was predicted" not in page.inner_text("main")
