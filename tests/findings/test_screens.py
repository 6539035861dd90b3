"""Secrets and personal data that only a screen shows."""

import json
import subprocess
import sys

import pytest

import agentnet_wm as wm
from agentnet_wm.core.geometry import Box
from agentnet_wm.findings.on_screens import Sought
from agentnet_wm.findings.secrets import GIVEN, Match
from agentnet_wm.screens import ocr
from tests.findings.showing import ADDRESS, KEY, field, screen, write
from tests.processes import command


def lines(*texts):
    return [
        ocr.TextLine(text, Box(0, 20 * place, 8 * len(text), 14), tuple(range(4, 8 * len(text), 8)))
        for place, text in enumerate(texts)
    ]


@pytest.fixture
def without_the_extra(monkeypatch):
    monkeypatch.setattr(ocr, "_models_folder", lambda: None)


@pytest.mark.parametrize(
    ("texts", "kind"),
    [
        ([KEY.replace("_", " ")[:20] + " " + KEY[20:-1]], "API key"),
        (["AKlA" + "Q7R2M4X6B3N5W2Z"], "API key"),
        (["fern.oakley @quillfield. org"], "e-mail address"),
        (["4111 1111 1l11 1112"], "card number"),
        (["(4I5) 555-O132"], "phone number"),
        (["Phone", "4155550132"], "phone number"),
        (["Order", "4155550132"], None),
        (["Call on 2026-03-14", "sk-learn is a library for machine learning", "shop@example.org"], None),
        (["1920 1080 1280 1024", "192.168.100.200", "Version 120.0.6099.109"], None),
    ],
)
def test_a_value_is_found_though_letters_are_misread(texts, kind):
    assert {spot.match.kind for spot in Sought(()).on(lines(*texts))} == {kind} - {None}


def test_a_given_text_is_found_only_as_whole_words():
    sought = Sought([Match("personal-data", GIVEN, "Ann")])
    [spot] = sought.on(lines("Planning", "Annual", "ask ANN now"))
    assert (spot.box.y, 20 <= spot.box.x <= 32, 56 <= spot.box.x + spot.box.width <= 68) == (40, True, True)


def test_a_public_round_stops_on_what_only_a_screen_shows_and_says_everywhere_that_it_is(tmp_path, repo):
    batch = write(tmp_path / "batch", "w", [screen("Nothing yet"), screen(f"Use {KEY}"), screen(f"Use {KEY}", "then")])
    with pytest.raises(wm.Error, match=r"secrets: .* on the screen after") as refusal:
        wm.append(batch, f"hf://datasets/{repo}", public=True, progress=False)
    assert "3 rows (w/step_000, w/step_001, w/step_001/branch_00)" in str(refusal.value)
    assert "4 files (w/step_000/after.png, w/step_001/after.png, " in str(refusal.value)
    assert KEY[6:14] not in str(refusal.value) + json.dumps(wm.audit(batch, deep=True, progress=False).to_dict())
    assert not wm.append(batch, tmp_path / "private", progress=False).screens_read
    for asking in ({"deep": True}, {"fail_on": "secrets"}, {"public": True}):
        assert wm.audit(tmp_path / "private", progress=False, **asking).status == "FAIL"
    with pytest.raises(wm.Error, match="pass --redact"):
        wm.copy(tmp_path / "private", f"hf://datasets/{repo}", public=True, progress=False)


def test_a_value_in_a_tree_is_listed_in_every_row_and_file(tmp_path):
    texts = ["", ADDRESS, f"To {ADDRESS}", ""]
    batch = write(tmp_path / "batch", "w", [screen()] * 4, trees=list(map(field, texts)))
    [[value]] = [each.values for each in wm.audit(batch, progress=False).findings if each.name == "personal-data"]
    assert (len(value.rows), len(value.files)) == (5, 6)


def test_a_key_that_is_typed_in_pieces_stops_a_round(tmp_path):
    actions = [f"pyautogui.write({KEY[start : start + 10]!r})" for start in range(0, 40, 10)]
    with pytest.raises(wm.Error, match=r"in several actions.* 4 rows"):
        wm.append(write(tmp_path / "batch", "w", [screen()] * 5, actions), tmp_path / "dataset", progress=False)


def test_without_the_extra_a_public_round_stops_until_that_is_allowed(tmp_path, repo, without_the_extra):
    batch, dest = write(tmp_path / "batch", "w", [screen("a"), screen("b")]), f"hf://datasets/{repo}"
    with pytest.raises(wm.Error, match=r"unread-screens: .*agentnet-wm\[ocr\].*--allow unread-screens"):
        wm.append(batch, dest, public=True, progress=False)
    with pytest.raises(wm.Error, match="unread-screens"):
        wm.append(batch, tmp_path / "private", deep=True, progress=False)
    with pytest.raises(wm.Error, match="Install the extra"):
        wm.redact(batch, tmp_path / "out")
    wm.append(batch, dest, public=True, allow="unread-screens", progress=False)
    report = wm.audit(dest, deep=True, progress=False)
    assert (report.faults, report.limitations[0]) == ([], "Published with --allow unread-screens: round1.")


def test_the_card_and_the_audit_say_which_rounds_were_read(tmp_path):
    for number, more in enumerate(([], ["--deep"], ["--deep"])):
        batch = write(tmp_path / str(number), f"w{number}", [screen("a"), screen(str(number))])
        command("append", batch, tmp_path / "dataset", *more)
    said = "was read before publishing round2 to round3, and not before round1."
    assert said in (tmp_path / "dataset/README.md").read_text()
    assert said in " ".join(str(wm.audit(tmp_path / "dataset", progress=False)).split())


def test_each_line_is_read_once_and_a_damaged_cache_costs_only_time(tmp_path, monkeypatch, own_cache):
    read, real = [], ocr._read
    monkeypatch.setattr(ocr, "_read", lambda crop: read.append(1) or real(crop))
    batch = write(tmp_path / "batch", "w", [screen(ADDRESS), screen(ADDRESS, "More"), screen(ADDRESS, "More", top=44)])
    counts = []
    for is_damaged in (False, False, True):
        if is_damaged:
            next(own_cache.glob("words/*")).write_bytes(b"no database" * 100)
        assert "personal-data" in [each.name for each in wm.audit(batch, deep=True, progress=False).findings]
        counts.append(len(read))
    assert 2 <= counts[0] == counts[1] <= 3 < counts[2]


@pytest.mark.thorough
def test_a_private_append_does_not_load_the_reader(tmp_path):
    batch = write(tmp_path / "batch", "w", [screen("a"), screen("b")])
    code = "import agentnet_wm as wm, sys; wm.append(*sys.argv[1:]); assert not {'cv2', 'onnxruntime'} & {*sys.modules}"
    subprocess.run([sys.executable, "-c", code, batch, tmp_path / "dataset"], check=True)
