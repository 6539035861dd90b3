"""What knows nothing gains nothing, and what is right is not marked down for its form."""

import html
import re
import socket

import numpy as np
import pytest

import agentnet_wm as wm
from agentnet_wm.screens.rendering import rendered
from scripts.benchmarks.cheating import cheats
from tests.evaluation.models import predict, values
from tests.findings import showing
from tests.synthetic import SAMPLE


@pytest.fixture(scope="module")
def real(tmp_path_factory):
    for batch in ("batch-001", "batch-002"):
        wm.append(SAMPLE / batch, folder := tmp_path_factory.getbasetemp() / "real", progress=False)
    return wm.open_dataset(folder).filter(split=["train", "val", "test"])


@pytest.mark.parametrize("size", [(320, 180), pytest.param((960, 540), marks=pytest.mark.thorough)])
def test_no_cheat_beats_the_baseline_in_any_metric(real, size):
    held_out = real.filter(split=["val", "test"])
    for title, model in cheats(real.filter(split="train"), size).items():
        report = wm.evaluate(held_out if title == "The commonest change" else real, model, size=size)
        for name, found in (*report.main.items(), *report.branch.items()):
            by_luck = 0.02 * ((title, name) == ("The commonest change", "tree_diff_f1"))  # a few of its edits do happen
            if found.value is not None:
                assert (found.value - found.copy) * (-1 if name.startswith("error") else 1) <= by_luck, (title, name)
    assert values(wm.evaluate(real, predict(real, size, image="after")).branch)["planning"] == 1


WRAPPERS = [
    "{}", "```\n{}\n```", "Here it is:\n```xml\n{}\n```\nAnything else?", "<think>added link \"No\"</think>{}",
    "So a menu opens.\n</think>\n\n<answer>\n{}\n</answer>",
]  # fmt: skip


@pytest.mark.parametrize("form", ["diff", "after_a11y_xml", "after_a11y_text", "outline"])
def test_a_perfect_answer_is_perfect_in_every_form(real, form):
    scale = {"size": wm.MultipleOf(28), "coordinates": "0-1000"}
    if form.startswith("after"):
        said = {item["transition_id"]: item[form] for item in real.pairs(trees=True, screens=False)}
    else:
        rows = real.prompts("tree_to_diff" if form == "diff" else "tree_to_tree", **scale)
        said = {row["transition_id"]: row["completion"][0]["content"] for row in rows}
    for first in (0, 2):
        wrapped = [
            WRAPPERS[(first + place) % len(WRAPPERS)].replace("{}", text) for place, text in enumerate(said.values())
        ]
        report = wm.evaluate(
            real, [{"transition_id": i, "tree": t} for i, t in zip(said, wrapped, strict=True)], **scale
        )
        assert (report.unusable, {*values(report.main).values(), *values(report.branch).values()}) == ({}, {1})
    assert set(wm.reward(real, **scale)(completions=wrapped, transition_id=list(said))) == {1}


def test_a_tree_with_its_boxes_in_the_wrong_places_is_far_from_perfect(real):
    def moved(by):
        def tree(item):
            return re.sub(r'(?<=screencoord="\()\d+', lambda x: str(int(x[0]) + by), item["after_a11y_xml"])

        return wm.evaluate(real, predict(real, (32, 18), tree=tree)).branch["tree_diff_f1"].value

    assert moved(3) == 1 and moved(700) < 0.6


def test_answers_that_cannot_be_used_are_counted_first_by_their_reasons(data):
    said = ["", "<think>So", "unknown", "A menu opens.", "A menu.", "<desktop-frame><a", "<desktop-frame/>"]
    ids = data.index["transition_id"].to_pylist()
    report = wm.evaluate(data, [{"transition_id": name, "diff": text} for name, text in zip(ids, said, strict=False)])
    assert report.unusable == {
        "it is neither a diff nor a tree": 2, "it is empty": 1, "it has only thinking": 1, "it says unknown": 1,
        "its tree is cut off or damaged": 1, "its tree has no showing element": 1,
    }  # fmt: skip
    assert str(report).splitlines()[3].startswith("- 2 answers could not be used")


def test_a_real_diff_applied_to_its_tree_gives_that_diff_again(real):
    for item in real.pairs(trees=True, screens=False):
        for before, after in ((item[f"before_a11y_{form}"], item[f"after_a11y_{form}"]) for form in ("xml", "text")):
            again = wm.tree_diff(before, (diff := wm.tree_diff(before, after)).apply(before))
            assert {edit for edit in diff.edits.items() ^ again.edits.items() if edit[0].name} == set()


BEFORE = ("File Edit View Help", "Shopping list for Monday", "beans and rice")
AFTER = (*BEFORE[:2], "milk with honey")


@pytest.fixture
def worded(tmp_path):
    wm.append(
        showing.write(tmp_path / "batch", "note", [showing.screen(*BEFORE), showing.screen(*AFTER)]), tmp_path / "d"
    )
    return wm.open_dataset(tmp_path / "d").filter(transition_role="main")


def word_score(data, prediction):
    return wm.evaluate(data, lambda *_: prediction, words=True).main["word_f1"].value


def test_words_forgive_a_shift_and_do_not_pay_for_a_blank(worded):
    assert word_score(worded, np.roll(showing.screen(*AFTER), 2, (0, 1))) == 1
    assert word_score(worded, showing.screen(*BEFORE)) == 0
    assert word_score(worded, showing.screen()) < 0


@pytest.mark.slow
def test_a_page_is_scored_by_its_words_and_reaches_nothing(worded, tool, tmp_path):
    tool("chromium", "chromium-browser", "google-chrome")
    showing.screen("words from a file", "and more of them", "and yet more").save(tmp_path / "file.png")
    with socket.create_server(("127.0.0.1", 0)) as server:
        url, file = f"http://127.0.0.1:{server.getsockname()[1]}/", (tmp_path / "file.png").as_uri()
        page = "".join(
            f"<div style='position:absolute;left:12px;top:{20 + 24 * n}px;font:15px serif'>{html.escape(line)}</div>"
            for n, line in enumerate(AFTER)
        )
        reaching = f"""{page}<meta http-equiv=refresh content="0;{url}"><link rel=preconnect href={url}>
            <img alt="" src={url}><link rel=stylesheet href={url}><img alt="" src={file}>
            <script>document.write("a script ran")</script>"""
        assert np.array_equal(rendered(reaching, (600, 120)), rendered(page, (600, 120)))
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()
    report = wm.evaluate(worded, [{"transition_id": "note/step_000", "html": f"```html\n{page}\n```"}])
    assert report.main["word_f1"].value > 0.9 and report.image_sizes == {"600x120": 1}
    assert word_score(worded, {"html": "<p>"}) < 0
