"""Redacting a batch, and a copy of a dataset."""

import html
import json
from urllib.parse import quote

import numpy as np
import pyarrow.parquet as pq
import pytest
from PIL import Image

import agentnet_wm as wm
from agentnet_wm.findings.secrets import GIVEN, Match, matches_in
from agentnet_wm.redacting import screens
from agentnet_wm.redacting.texts import Placeholders, TextCleaner
from tests.findings.showing import ADDRESS, CARD, KEY, PHONE, field, screen, write
from tests.processes import command
from tests.synthetic import ROOT


def pixels(path):
    return np.asarray(Image.open(path).convert("RGB"))


def texts_of(folder):
    return "".join(path.read_text() for path in sorted(folder.rglob("*.*")) if path.suffix != ".png")


def is_covered(path, shown, plain):
    """Whether every pixel in which the two pictures differ has been painted."""
    return (pixels(path)[(np.asarray(shown) != np.asarray(plain)).any(axis=2)] == screens._PAINT).all()


def private_walk(batch, name="w", **fields):
    shown = [screen("Start"), screen(f"Write to {ADDRESS}"), screen(f"Write to {ADDRESS}", KEY, is_dark=True)]
    actions = [f"pyautogui.write({ADDRESS!r})", f"pyautogui.write({KEY!r})"]
    trees = list(map(field, ["", ADDRESS, f"{ADDRESS} {KEY}"]))
    return write(batch, name, shown, actions, trees, instruction=f"Mail {ADDRESS}.", environment_hash="e", **fields)


@pytest.mark.parametrize(
    ("value", "written"),
    [
        (ADDRESS, ADDRESS.upper()),
        (ADDRESS, quote(ADDRESS)),
        (ADDRESS, ADDRESS[:14]),
        (PHONE, "415.555.0132"),
        (CARD, CARD.replace(" ", "")),
        ("Zoë O'Neil & Co", html.escape("Zoë O'Neil & Co")),
        ("Zoë O'Neil & Co", json.dumps("ZOë\nO'Neil & Co")[1:-1]),
        ("Zoë O'Neil & Co", quote("Zoë O'Neil & Co")),
    ],
)
def test_a_value_is_replaced_however_it_is_written(value, written):
    [match] = matches_in(value) or [Match("personal-data", GIVEN, value)]
    placeholders = Placeholders([match])
    assert TextCleaner(placeholders, [match], ()).text(f"a: {written}; b") == f"a: {placeholders.names[match]}; b"


@pytest.mark.parametrize(
    ("text", "left"),
    [
        ("git clone https://me:t0psecret9@localhost/x", "git clone https://me:redacted-secret-1@localhost/x"),
        ('password = "hunter2hunter2" # mine', 'password = "redacted-secret-1" # mine'),
        (
            "-----BEGIN RSA "
            + "PRIVATE KEY-----\nMIIEowIBAAKCAQEA7x\nq9Zt+/w==\n-----END RSA "
            + "PRIVATE KEY-----\nok",
            "-----redacted-secret-1-----\nok",
        ),
    ],
)
def test_a_whole_secret_goes_and_what_is_left_is_no_finding(text, left):
    assert TextCleaner(Placeholders(matches_in(text)), matches_in(text), ()).text(text) == left
    assert matches_in(left) == ()


def test_only_the_words_are_painted_and_the_copy_passes_the_gate(tmp_path, repo):
    batch, out = private_walk(tmp_path / "batch"), tmp_path / "out"
    write(batch, "clean", [screen("One"), screen("Two")])
    original = {path: path.read_bytes() for path in batch.rglob("*.*")}
    result = wm.redact(batch, out, progress=False)
    assert result.redacted == {"w": {"e-mail address": 1, "GitHub Token": 1}}
    assert original == {path: path.read_bytes() for path in batch.rglob("*.*")}
    assert (out / "clean/step_000/after.png").read_bytes() == original[batch / "clean/step_000/after.png"]
    assert is_covered(out / "w/step_000/after.png", screen(f"Write to {ADDRESS}"), screen("Write to"))
    changed = np.argwhere((pixels(out / "w/step_000/after.png") != pixels(batch / "w/step_000/after.png")).any(axis=2))
    assert (changed.min(axis=0) >= (18, 60)).all() and (changed.max(axis=0) <= (42, 262)).all()
    assert ADDRESS not in (texts := texts_of(out)) and KEY[4:] not in texts

    assert wm.append(out, f"hf://datasets/{repo}", public=True, progress=False).findings == ()
    data = wm.open_dataset(repo).filter(trajectory_id="w")
    first, _, second, branch = rows = data.index.to_pylist()
    assert first["after_hash"] == second["before_hash"] == branch["before_hash"] == branch["after_hash"]
    assert {row["instruction"] for row in rows} == {"Mail redacted-email-1."}
    assert first["action"]["executed"] == "pyautogui.write('redacted-email-1')"
    assert json.loads(data.walks["extra"][0].as_py()) == {"redacted": result.redacted["w"]}


def test_a_value_that_is_typed_letter_by_letter_leaves_no_letter(tmp_path):
    address = "jo.ash@elm.io"
    starts = [address[:length] for length in range(len(address) + 1)]
    actions = [f"pyautogui.{'press' if place % 2 else 'write'}({letter!r})" for place, letter in enumerate(address)]
    shown = [screen(f"Send to: {start}") for start in starts]
    wm.redact(write(tmp_path / "batch", "w", shown, actions, list(map(field, starts))), out := tmp_path / "out")
    rows = map(json.loads, (out / "w/transitions.jsonl").read_text().splitlines())
    assert {row["action.executed"] for row in rows} == {"pyautogui.write('redacted-email-1')", "WAIT"}
    for step in range(len(address)):
        assert is_covered(out / f"w/step_{step:03d}/after.png", shown[step + 1], shown[0]), step
        assert (out / f"w/step_{step:03d}/after.a11y.xml").read_text() == field("redacted-email-1")


def test_a_value_that_is_half_scrolled_out_is_painted(tmp_path):
    whole = screen(KEY)
    left, right = (
        whole.transform(whole.size, Image.AFFINE, (1, 0, by, 0, 1, 0), fillcolor="white") for by in (200, -440)
    )
    shown = [whole, screen(KEY, top=-10), screen(KEY, top=110), left, right]
    wm.redact(write(tmp_path / "batch", "w", shown), tmp_path / "out", progress=False)
    for step in range(4):
        ink = (np.asarray(shown[step + 1]) < 128).all(axis=2)
        assert ink.any() and (pixels(tmp_path / f"out/w/step_{step:03d}/after.png")[ink] == screens._PAINT).all(), step


def test_a_given_text_and_an_area_go_too(tmp_path):
    inside = '<label name="Heron" st:showing="true" cp:screencoord="(502, 92)" cp:size="(40, 10)"/>'
    shown, xml = screen("Ask Rowan Birch", "Planning"), field("rowan  birch").replace("</frame>", f"{inside}</frame>")
    batch = write(tmp_path / "batch", "a:b", [shown] * 2, trees=[xml] * 2)
    said = command(
        "redact", batch, tmp_path / "out", "--text=Rowan Birch", "--text=Nobody", "--box=a:b:500,90,200,26"
    ).output
    assert "given text (1), area (1)" in said and "Text number 2 of --text was found nowhere" in said
    [after] = (tmp_path / "out").glob("*/step_000/after.png")
    assert is_covered(after, shown, screen("Ask", "Planning")) and (pixels(after)[90:116, 500:] == screens._PAINT).all()
    assert (pixels(after)[44:88] == np.asarray(shown)[44:88]).all()
    assert "Heron" not in (texts := texts_of(tmp_path / "out")) and "birch" not in texts and 'name="Note"' in texts


def test_a_typed_password_goes_from_its_action_and_from_the_screen_that_shows_it(tmp_path):
    xml = field("").replace("entry", "password-text").replace("st:editable", 'st:focused="true" st:editable')
    shown = [screen("Sign in"), screen("Sign in", "plum-Tree")]
    batch = write(tmp_path / "batch", "w", shown, ["pyautogui.write('plum-Tree\\n')"], [xml] * 2)
    wm.redact(batch, tmp_path / "out", progress=False)
    assert "write('redacted-secret-1\\\\n')" in texts_of(tmp_path / "out")
    assert is_covered(tmp_path / "out/w/step_000/after.png", *reversed(shown))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"box": "other:1,2,3,4"}, "names the walk 'other'"),
        ({"box": "w:900,2,3,4"}, "lies off every screen"),
        ({"box": "w:1,2,3"}, "Expected a box"),
        ({"text": "-"}, "at least 2"),
        ({"text": "rec77"}, "ids never change"),
    ],
)
def test_what_would_only_seem_redacted_is_refused(tmp_path, options, message):
    batch = write(tmp_path / "batch", "w", [screen("a")] * 2, recording_id="rec77")
    with pytest.raises(wm.Error, match=message):
        wm.redact(batch, tmp_path / "out", progress=False, **options)
    assert not any((tmp_path / "out").glob("*"))


def test_it_fails_and_keeps_nothing_if_a_value_is_still_there(tmp_path, monkeypatch):
    monkeypatch.setattr(screens.Painter, "painted", lambda *_: None)
    with pytest.raises(wm.Error, match=r"still there.*w/step_000 \(e-mail address, on the screen after"):
        wm.redact(private_walk(tmp_path / "batch"), tmp_path / "out", progress=False)
    assert not any((tmp_path / "out").iterdir())


@pytest.mark.thorough
def test_a_batch_with_nothing_to_hide_is_the_same_batch(tmp_path):
    batch = min(ROOT.glob("tests/stores/format-2/batch-*"))
    assert wm.redact(batch, tmp_path / "out", progress=False).redacted == {}
    wm.append(batch, tmp_path / "dataset", progress=False)
    assert wm.append(tmp_path / "out", tmp_path / "dataset", progress=False).added == ()


@pytest.mark.parametrize("encoding", ["png", pytest.param("tiles", marks=pytest.mark.thorough)])
def test_a_redacted_copy_keeps_its_rounds_and_holds_no_trace(tmp_path, encoding):
    source, copy, quiet = tmp_path / "source", tmp_path / "copy", {"progress": False}
    first = write(
        private_walk(tmp_path / "1", "w", recording_id="r"), "clean", [screen("One"), screen("Two")], recording_id="r"
    )
    wm.append(first, source, allow="secrets", encoding=encoding, **quiet)
    wm.withdraw(source, ["clean"], reason=f"{ADDRESS} asked")
    wm.copy(source, copy, redact=True, text="Heron", **quiet)
    wm.append(write(tmp_path / "2", "late", [screen("Heron"), screen(ADDRESS)]), source, **quiet)
    for forgetful in ({}, {"redact": True}):
        with pytest.raises(wm.Error, match="again"):
            wm.copy(source, copy, **forgetful, **quiet)
    assert wm.copy(source, copy, redact=True, text="Heron", **quiet).added == ("round2",)

    old, new = (wm.open_dataset(place, apply_notices=False) for place in (source, copy))
    kept = ["transition_id", "split", "collection_round", "state_id", "parent_transition_id", "judged_outcome"]
    assert old.index.select(kept) == new.index.select(kept)
    assert wm.verify(copy, deep=True).faults == () and wm.audit(copy, public=True, **quiet).findings == []
    held = "".join(str(pq.read_table(path).to_pylist()) for path in copy.rglob("*.parquet"))
    held += "".join(path.read_text() for path in copy.rglob("*") if path.suffix in (".json", ".md"))
    digests = old.filter(trajectory_id=["w", "late"]).walks["content_digest"].to_pylist()
    hashes = old.filter(trajectory_id="w").index["after_hash"].to_pylist()
    assert [each for each in (ADDRESS, KEY, *digests, hashes[0], hashes[2]) if each in held] == []
    assert "This is a redacted copy" in held and "--allow secrets" not in held
    assert wm.append(first, copy, **quiet).skipped == ("clean", "w")


@pytest.mark.thorough
def test_redacted_halves_still_open_together(tmp_path):
    batch = private_walk(private_walk(tmp_path / "batch"), "lost", judged_outcome="failure")
    for half in ("success", "failure"):
        wm.append(batch, tmp_path / half, outcomes=half, allow="secrets", progress=False)
        wm.copy(tmp_path / half, tmp_path / f"{half}-2", redact=True, progress=False)
        assert wm.verify(tmp_path / f"{half}-2", deep=True).faults == ()
    data = wm.open_dataset([tmp_path / "success-2", tmp_path / "failure-2"])
    assert (len(data), set(data.walks["instruction"].to_pylist())) == (8, {"Mail redacted-email-1."})


@pytest.mark.thorough
def test_someone_elses_dataset_is_redacted_as_it_is_converted(tmp_path):
    batch = private_walk(tmp_path / "batch")
    wm.append(batch, tmp_path / "ours", allow="secrets", progress=False)
    (tmp_path / "theirs").mkdir()
    pq.write_table(pq.read_table(next(tmp_path.glob("ours/data/*/*.parquet"))), tmp_path / "theirs/train.parquet")
    wm.copy(tmp_path / "theirs", tmp_path / "copy", redact=True, progress=False)
    assert wm.audit(tmp_path / "copy", public=True, progress=False).findings == []
    assert wm.copy(tmp_path / "theirs", tmp_path / "copy", redact=True, progress=False).added == ()
