import shlex

import numpy as np
import pytest

from tests.findings import showing
from tests.processes import command, serving
from tests.synthetic import pixels_of

pytestmark = pytest.mark.slow


def test_a_finding_is_boxed_and_a_drawn_box_gives_the_command_that_paints_it(page, tmp_path):
    screens = [showing.screen("Nothing yet"), showing.screen("Write to", showing.ADDRESS)]
    with serving(showing.write(tmp_path / "my batch", "note", screens)) as address:
        page.goto(f"{address}/transition?id=note/step_000")
        page.wait_for_selector("rect.private", state="attached")
        [found] = (
            page.locator("figure", has_text="Found: e-mail address").first.locator("rect.private").element_handles()
        )
        assert 40 < int(found.get_attribute("y")) < 52
        assert "step_000/after.png" in page.inner_text("main") and showing.ADDRESS not in page.content()

        shown = page.locator("svg[data-found]").first.bounding_box()
        page.keyboard.down("Shift")
        page.mouse.move(shown["x"] + shown["width"] * 0.8, shown["y"] + shown["height"] * 0.7)
        page.mouse.down()
        page.mouse.move(shown["x"] + shown["width"] + 20, shown["y"] + shown["height"] + 20, steps=3)
        page.mouse.up()
        _, *words = shlex.split(page.inner_text("[data-redact]"))
    command(*words)
    painted = pixels_of(tmp_path / "my batch-redacted/note/step_000/before.png")
    assert np.ptp(painted[88:, 485:]) == 0
    assert np.array_equal(painted[:80], np.asarray(screens[0])[:80])
