"""The viewer in real Chromium, and going back in Firefox too."""

import io
import json
import re
import shutil

import pytest
from PIL import Image
from playwright.sync_api import expect
from pypdf import PdfReader
from selenium.webdriver import Keys
from selenium.webdriver.support.ui import Select, WebDriverWait

import agentnet_wm as wm
from tests.processes import serving
from tests.synthetic import pixels_of, write_walk
from tests.viewer.served import HOSTILE, ODD_ID, centre, viewing


def loaded(images):
    expect(images.first).to_be_visible()
    return images.evaluate_all("all => Promise.all(all.map(each => each.decode().then(() => each.naturalWidth)))")


@pytest.fixture(scope="module")
def busy_site(busy):
    with serving(busy) as address:
        yield address


def test_the_overview_counts_and_leads_to_the_walks(page, site):
    page.goto(site)
    assert page.locator(".tiles dd").all_inner_texts() == ["4", "2", "2", "5", "13"]
    expect(page.get_by_role("img", name="Outcomes per round")).to_be_visible()
    page.get_by_role("link", name="round2").click()
    expect(page.locator(".walk-list li")).to_have_count(1)


def test_the_list_filters_searches_and_gives_reasons(page, site):
    page.goto(f"{site}/walks")
    walks = page.locator(".walk-list li")
    expect(walks).to_have_count(4)
    page.get_by_label("Outcome").select_option("invalid")
    expect(walks).to_have_text([re.compile("crashed.*The VM died", re.DOTALL)])
    page.get_by_role("link", name="clear").click()
    page.get_by_label("Search").fill("ADDRESS shows")
    page.keyboard.press("Enter")
    expect(walks).to_have_text([re.compile("withdrawn.*It shows an address", re.DOTALL)])
    page.reload()
    walks.get_by_role("link").click()
    expect(page.get_by_text("Withdrawn: It shows an address")).to_be_visible()
    expect(page.locator(".thumb")).to_have_count(0)


def test_a_walk_is_a_timeline_that_the_arrows_move_in(page, site):
    page.goto(f"{site}/walk?id=plain")
    first = page.locator("#step-0")
    assert first.locator("h3").all_inner_texts() == ["uniform-element", "policy-sampled", "policy-diverse"]
    expect(first.locator(".proposer", has_text="policy-sampled").locator("a.identical")).to_contain_text("no-op")
    assert loaded(first.locator("img")) == [64] * 4
    for key in ("ArrowDown", "ArrowDown", "ArrowRight", "Enter"):
        page.keyboard.press(key)
    expect(page).to_have_url(f"{site}/transition?id=plain/step_001/branch_00")


def test_a_transition_shows_its_facts_with_the_marks_in_their_places(page, site):
    page.goto(f"{site}/transition?id=plain/step_000")
    assert loaded(page.locator(".screen img")) == [64, 64]
    for words in (
        "pyautogui.click(12, 14)",
        "Press OK",
        "Look left",
        "It saved",
        'changed label "status" text="state 1"',
    ):
        expect(page.locator(".cards")).to_contain_text(words)

    assert centre(page, "before", "circle") == pytest.approx([12, 14], abs=0.2)
    assert centre(page, "before", ".target") == pytest.approx([20, 15], abs=0.2)
    assert centre(page, "after", ".changed-region") == pytest.approx([2, 21.5], abs=0.2)
    page.goto(f"{site}/transition?id=plain/step_000/branch_00")
    assert centre(page, "before", "line") == pytest.approx([22.5, 18], abs=0.2)


def test_keys_move_and_flip_and_every_view_has_its_address(page, site):
    def press(key, query):
        page.keyboard.press(key)
        page.wait_for_url(f"{site}/transition?{query}")

    page.goto(f"{site}/transition?id=plain/step_000")
    press("ArrowLeft", "id=plain/step_000")
    press("ArrowRight", "id=plain/step_001")
    press("ArrowDown", "id=plain/step_001/branch_00")
    press("f", "id=plain/step_001/branch_00&show=after")
    place = page.locator(".after img").bounding_box()
    expect(page.locator(".before img")).to_be_hidden()
    press("f", "id=plain/step_001/branch_00&show=before")
    assert page.locator(".before img").bounding_box() == place
    press("ArrowUp", "id=plain/step_001&show=before")
    expect(page.locator(".after img")).to_be_hidden()
    press("m", "id=plain/step_001&show=before&marks=off")
    expect(page.locator(".screen svg")).to_have_count(0)
    page.keyboard.press("Escape")
    expect(page).to_have_url(f"{site}/walk?id=plain#step-1")


@pytest.mark.parametrize("width", [360, 1280])
def test_users_text_stays_text_and_no_page_overflows(page, site, width):
    def check():
        page.wait_for_load_state()
        expect(page.locator("main")).to_contain_text(HOSTILE[:70])
        assert page.locator("main script, main [onerror]").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth") <= width

    page.set_viewport_size({"width": width, "height": 800})
    page.goto(site)
    check()
    for link in (
        page.get_by_role("link", name=HOSTILE[:70]),
        page.locator(".walk-list a"),
        page.locator(".branches a").first,
    ):
        link.click()
        check()
    expect(page.locator(".crumbs")).to_contain_text(ODD_ID)
    assert loaded(page.locator(".screen img")) == [64, 64]


def test_a_batch_fills_in_its_no_ops_as_they_come_into_view(page, folder):
    with serving(folder / "one") as address:
        page.goto(address)
        expect(page.locator("header")).to_contain_text("not published")
        page.goto(f"{address}/walk?id=plain")
        expect(page.locator("[data-pending]")).to_have_count(0)
        page.locator("#step-0 a.identical", has_text="no-op").click()
        assert loaded(page.locator(".screen img")) == [64, 64]
        expect(page.locator(".diff")).to_have_text("no change")
        page.goto("about:blank")


@pytest.mark.parametrize("source", ["batch", "dataset"])
def test_a_terminals_search_is_a_tree_of_readable_steps(page, searched, source):
    def ids(selector):
        return page.locator(selector).evaluate_all("all => all.map(each => each.id)")

    with serving(searched / source) as address:
        page.goto(f"{address}/walk?id=search")
        assert ids(".timeline > .step") == ["step-0", "step-1", "step-5", "step-6"]
        assert ids(".dead-end .step") == ["step-4", "step-2", "step-3"]
        expect(page.locator(".dead-end h3").last).to_have_text("Dead end of 2 steps, from the state after step 1")
        assert ids(".rollback.reenters") == ["rollback-2"]
        expect(page.locator("#step-0 .sides")).to_contain_text(re.compile("a fresh shell.*the last file", re.DOTALL))
        expect(page.locator("#step-5 .command")).to_have_text(f"echo {HOSTILE}")
        page.set_viewport_size({"width": 360, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
        for key in ["ArrowDown"] * 6 + ["Enter"]:
            page.keyboard.press(key)
        expect(page).to_have_url(f"{address}/transition?id=search/step_005")
        assert page.locator(".screens pre").all_inner_texts() == ["in notes again", HOSTILE]
        assert page.locator(".diff li").all_inner_texts() == ["- in notes again", f"+ {HOSTILE}"]
        expect(page.locator(".crumbs")).to_contain_text("after rollback 2, from the state after step 1")
        assert page.locator("main script, main img").count() == 0
        page.goto("about:blank")


def test_back_leaves_the_boxes_as_the_list_is(page, site):
    def shown():
        boxes = (page.get_by_label(name).input_value() for name in ("Round", "Application", "Search"))
        return [*boxes, page.locator(".walk-list li").count()]

    page.goto(f"{site}/walks")
    with page.expect_navigation():
        page.get_by_label("Round").select_option("1")
    with page.expect_navigation():
        page.get_by_label("Application").select_option("editor")
    page.get_by_label("Search").fill("plain")
    with page.expect_navigation():
        page.keyboard.press("Enter")
    assert shown() == ["1", "editor", "plain", 1]
    for expected in (["1", "editor", "", 3], ["1", "", "", 3], ["", "", "", 4]):
        page.go_back()
        assert shown() == expected
    page.goto(f"{site}/walks?application=none+such")
    assert shown() == ["", "none such", "", 0]


@pytest.mark.slow
def test_back_does_so_in_firefox_which_keeps_whole_pages(firefox, site):
    def box(name):
        return firefox.find_element("name", name)

    def shows(*expected):
        state = """return document.readyState === "complete" && [location.search.includes("round=1"),
            ...["round", "outcome", "search"].map(name => document.forms[0][name].value),
            document.querySelectorAll(".walk-list li").length]"""
        WebDriverWait(firefox, 30, 0.05).until(lambda _: firefox.execute_script(state) == list(expected))

    firefox.get(f"{site}/walks")
    firefox.execute_script("window.isKept = true")
    Select(box("round")).select_by_value("1")
    shows(True, "1", "", "", 3)
    box("search").send_keys("do", Keys.ENTER)
    WebDriverWait(firefox, 30, 0.05).until(lambda _: "search=do" in firefox.current_url)
    Select(box("outcome")).select_by_value("invalid")
    shows(True, "1", "invalid", "do", 1)
    for expected in ((True, "1", "", "do", 3), (True, "1", "", "", 3), (False, "", "", "", 4)):
        firefox.back()
        shows(*expected)
    assert firefox.execute_script("return window.isKept")

    firefox.get(f"{site}/transition?id=plain/step_001/branch_01")
    firefox.find_element("tag name", "body").send_keys("z")
    assert "zoom=4," in firefox.current_url
    firefox.find_element("tag name", "body").send_keys(Keys.ESCAPE)
    focused = "return document.activeElement.id"
    WebDriverWait(firefox, 30, 0.05).until(lambda _: firefox.execute_script(focused) == "step-1-branch-1")


def test_escape_goes_back_to_where_one_was_and_a_no_op_shows_the_ring(page, site):
    def ring(thumb):
        """The colour beside the picture."""
        box = page.locator(thumb).bounding_box()
        return pixels_of(io.BytesIO(page.screenshot()))[round(box["y"]) + 30, round(box["x"]) - 2].tolist()

    page.goto(f"{site}/walks?split=train")
    page.get_by_role("link", name="Do plain.").click()
    page.wait_for_load_state()
    page.goto(f"{site}/transition?id=plain/step_000/branch_01")
    page.keyboard.press("Escape")
    expect(page.locator("#step-0-branch-1.identical")).to_be_focused()
    page.wait_for_load_state()
    assert ring("#step-0-branch-1") == [0x2B, 0x62, 0xD9] != ring("#step-0-branch-2")
    page.keyboard.press("ArrowRight")
    with page.expect_navigation(url=re.compile("branch_02")):
        page.keyboard.press("Enter")
    page.go_back()
    expect(page.locator("#step-0-branch-2")).to_be_focused()
    page.keyboard.press("Escape")
    expect(page.get_by_role("link", name="Do plain.")).to_be_focused()
    expect(page.get_by_label("Split")).to_have_value("train")


def test_both_screens_zoom_with_their_marks(page, site):
    def sizes():
        frame = page.locator(".before .screen").bounding_box()["width"]
        return [round(page.locator(f".{side} img").bounding_box()["width"] / frame, 2) for side in ("before", "after")]

    page.goto(f"{site}/transition?id=plain/step_000")
    loaded(page.locator(".screen img"))
    page.keyboard.press("z")
    assert sizes() == [4, 4]
    assert centre(page, "before", "circle") == pytest.approx([12, 14], abs=0.1)
    assert centre(page, "after", ".changed-region") == pytest.approx([2, 21.5], abs=0.1)
    frame, mark = (page.locator(f".before {name}").first.bounding_box() for name in (".screen", "circle"))
    x, y = frame["x"] + frame["width"] / 2, frame["y"] + frame["height"] / 2
    assert (mark["x"] + mark["width"] / 2, mark["y"] + mark["height"] / 2) == pytest.approx((x, y), abs=1)
    page.mouse.move(x, y)
    page.mouse.down()
    page.mouse.move(x - 100, y)
    page.mouse.up()
    assert page.locator(".before circle").first.bounding_box()["x"] == pytest.approx(mark["x"] - 100, abs=1)
    page.keyboard.press("+")
    with page.expect_navigation(url=re.compile("branch_00")):
        page.keyboard.press("ArrowDown")
    assert sizes() == [8, 8]
    page.mouse.click(x, y)
    assert sizes() == [1, 1]
    expect(page).to_have_url(f"{site}/transition?id=plain/step_000/branch_00")


def test_every_click_is_drawn_and_one_off_the_screen_is_explained(page, busy_site):
    page.goto(f"{busy_site}/transition?id=busy/step_000")
    assert page.locator(".before .order").all_text_contents() == ["1", "2", "3"]
    drawn = [centre(page, "before", f"circle >> nth={place}") for place in (0, 2, 4)]
    assert drawn == [pytest.approx(point, abs=0.2) for point in ([12, 14], [50, 8], [64, 30])]
    expect(page.locator(".pane .note")).to_contain_text("off the screen, which is 64x48: at (900, 30)")


def test_a_long_diff_can_be_read_to_its_end_without_leaving_the_page(page, busy_site):
    page.goto(address := f"{busy_site}/transition?id=busy/step_000")
    page.get_by_text("Show 641 more lines").click()
    expect(page.locator(".diff li:visible")).to_have_count(701)
    assert page.locator(".diff").evaluate_all("all => all.every(each => each.scrollHeight === each.clientHeight)")
    first, second = (page.locator(".diff li").nth(place).bounding_box() for place in (0, 1))
    assert second["y"] == pytest.approx(first["y"] + first["height"], abs=1)
    typed = page.locator(".diff .changed")
    expect(typed.locator("ins")).to_have_text("typed")
    assert len(typed.inner_text()) < 150
    typed.get_by_text("In full").click()
    assert "word399" in typed.inner_text()
    for start in ("document.activeElement.focus()", "document.activeElement.blur()"):
        page.evaluate(start)
        (line := page.locator(".diff li").nth(100)).evaluate("line => line.scrollIntoView()")
        page.keyboard.press("ArrowDown")
        expect(line).not_to_be_in_viewport()
    expect(page).to_have_url(address)
    page.keyboard.press("Escape")
    page.keyboard.press("ArrowDown")
    expect(page).to_have_url(f"{address}/branch_00")


def test_a_screenshot_that_was_blacked_out_is_black_after_a_reload(page, folder, tmp_path):
    def brightest(selector):
        loaded(image := page.locator(selector))
        return pixels_of(io.BytesIO(image.screenshot()))[30:-20, 30:-30].max()

    batch = shutil.copytree(folder / "one", tmp_path / "batch")
    with serving(batch) as address:
        page.goto(f"{address}/transition?id=plain/step_000&marks=off")
        pictures = (".after img", ".siblings [aria-current] img")
        assert min(map(brightest, pictures)) > 150
        expect(page.locator(".facts").first).to_contain_text("Changed pixels12")
        Image.new("RGB", (64, 48)).save(batch / "plain/step_000/after.png")
        page.reload()
        assert max(map(brightest, pictures)) == 0
        expect(page.locator(".facts").first).to_contain_text("Changed pixels3,072")
        page.goto("about:blank")


def test_it_shows_a_dataset_wherever_that_is(page, folder, anywhere, tmp_path):
    wm.append(folder / "one", anywhere, progress=False)
    with serving(anywhere) as address:
        page.goto(f"{address}/walks?outcome=success")
        expect(page.locator("header")).to_contain_text(f"{anywhere} at round1")
        page.get_by_role("link", name="Do plain.").click()
        assert loaded(page.locator("#step-0 img")) == [64] * 4
        page.locator("#step-0 .main-row a").click()
        assert loaded(page.locator(".screen img")) == [64, 64]
        expect(page.locator(".diff")).to_contain_text("state 1")
        file = page.request.get(f"{address}/screen?id=plain/step_000").body()
        assert (pixels_of(io.BytesIO(file)) == pixels_of(folder / "one/plain/step_000/after.png")).all()
        page.goto("about:blank")
    true = folder / "one/private/step_000/after.png"
    (file := tmp_path / "model.jsonl").write_text(json.dumps({"transition_id": "private/step_000", "image": str(true)}))
    reply = viewing(anywhere, "--predictions", file).get("/picture?id=private/step_000&of=true")
    assert (pixels_of(io.BytesIO(reply.content)) == pixels_of(true)).all()


@pytest.fixture(scope="module")
def long_audit(tmp_path_factory):
    """Of 20 rounds, with a wide grid."""
    folder = tmp_path_factory.mktemp("rounds")
    for number in range(20):
        fields = {"application": f"application-{number}", "pool": f"pool{number % 12:02d}"}
        write_walk(folder / str(number), f"w{number}", steps=1, branches=0, **fields)
        wm.append(folder / str(number), folder / "dataset", progress=False, workers=1, cache_dir=folder / "cache")
    cells = ("application", "pool")
    return wm.audit(folder / "dataset", cells=cells, progress=False, cache_dir=folder / "cache").to_html()


def test_a_printed_audit_has_every_row_and_column(page, long_audit):
    page.set_content(long_audit)
    text = "\n".join(each.extract_text() for each in PdfReader(io.BytesIO(page.pdf(format="A4"))).pages)
    assert re.findall(r"^(round\d+|all) +\d+ +\d+ +0 ", text, re.MULTILINE) == [
        *(f"round{n}" for n in range(1, 21)),
        "all",
    ]
    assert len(re.findall(r"^application-\d+ +pool\d+ +thin", text, re.MULTILINE)) == 12
    assert " ".join(f"pool{number:02d}" for number in range(12)) in text
    page.emulate_media(media="print")
    page.set_viewport_size({"width": 700, "height": 900})
    assert page.locator("table").evaluate_all("all => Math.max(...all.map(each => each.offsetWidth))") <= 700


@pytest.mark.parametrize("width", [320, 460, 1280])
def test_a_charts_labels_are_whole_legible_and_apart(page, long_audit, width):
    page.set_viewport_size({"width": width, "height": 800})
    page.set_content(long_audit)
    for chart in page.locator(".chart svg").all():
        frame, labels = chart.bounding_box(), [each.bounding_box() for each in chart.locator("text:visible").all()]
        assert min(label["height"] for label in labels) >= 12
        edges = [
            edge for each in labels if each["y"] > frame["y"] + 168 for edge in (each["x"], each["x"] + each["width"])
        ]
        assert edges
        assert (edges := [frame["x"] - 0.5, *edges, frame["x"] + frame["width"] + 0.5]) == sorted(edges)
