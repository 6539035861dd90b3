"""How much private data is found on real screens, how often nothing is there, and what reading costs."""

import html
import random
import re
import string
import time
from collections import Counter
from collections.abc import Iterator
from difflib import SequenceMatcher
from itertools import product
from pathlib import Path

import agentnet_wm as wm
from agentnet_wm.findings.on_screens import plainly
from agentnet_wm.findings.screens import ScreenSearch, shown_in
from agentnet_wm.formats.readers import read_batch

KINDS = ("Keys", "E-mail addresses", "Phone numbers", "Card numbers")
_APPLICATIONS = ("chrome", "mousepad", "libreoffice_calc", "libreoffice_writer")
_EACH = 4  # of a kind on one screen
_READABLE = 0.5  # of a value's letters, in one run
_NAMES = ("oak.fern", "m_larch", "willow88", "hazel-birch", "j.rowan", "elm")
_HOSTS = ("mailbarn.com", "post.quillfield.org", "tidepool-labs.io", "orchard.co.uk")
_PHONES = ("+1 415 555 01##", "(212) 555-01##", "646-555-01##", "+44 20 7946 0###", "312.555.01##", "+49 30 23125###")
_KEYS = (("sk-proj-", 48), ("ghp_", 36), ("hf_", 34), ("AKIA", 16), ("AIza", 35), ("sk_live_", 24))


def made_up(chance: random.Random) -> Iterator[tuple[str, str]]:
    from stdnum import luhn

    for start, length in chance.sample(_KEYS, _EACH):
        letters = string.ascii_uppercase + "234567" if start == "AKIA" else string.ascii_letters + string.digits
        yield KINDS[0], start + "".join(chance.choices(letters, k=length))
    for name, host in zip(chance.sample(_NAMES, _EACH), chance.sample(_HOSTS, _EACH), strict=True):
        yield KINDS[1], f"{name}@{host}"
    for shape in chance.sample(_PHONES, _EACH):
        yield KINDS[2], re.sub("#", lambda _: chance.choice(string.digits), shape)
    for between in (" ", "-", "", " "):
        digits = chance.choice(("41", "45", "52", "55")) + "".join(chance.choices(string.digits, k=13))
        yield KINDS[3], between.join(re.findall("....", digits + luhn.calc_check_digit(digits)))


def _task(application: str, is_dark: bool, scale: int, values: list[str]) -> dict[str, object]:
    lines = [
        f"{('See', 'Noted', 'From before', 'Kept')[place % 4]} {value} today" for place, value in enumerate(values)
    ]
    page = "<br>".join(map(html.escape, lines))
    colours = "background:#1e1e1e;color:#d4d4d4" if is_dark else "color:#333"
    files, launch = {
        "chrome": (
            {"a.html": f"<body style='font:13px sans-serif;{colours}'>{page}"},
            f"chromium --force-device-scale-factor={scale} file:///home/user/a.html",
        ),
        "mousepad": ({"a.txt": "\n".join(lines)}, "mousepad ~/a.txt"),
        "libreoffice_calc": ({"a.xlsx": {"from": "\n".join(f"row,{line}" for line in lines)}}, "localc ~/a.xlsx"),
        "libreoffice_writer": ({"a.odt": {"from": f"<p style='font-size:9pt'>{page}</p>"}}, "lowriter ~/a.odt"),
    }[application]
    look = f"GTK_THEME=Adwaita{':dark' * is_dark} GDK_SCALE={1 if application == 'chrome' else scale}"
    name = f"{application}-{'dark' if is_dark else 'light'}-{scale}"
    return {
        "recording_id": name,
        "instruction": "Look.",
        "application": application,
        "files": files,
        "launch": f"{look} {launch}",
    }


def _run_of(value: str, text: str) -> float:
    one, other = plainly(value)[0], plainly(text)[0]
    return SequenceMatcher(None, one, other, autojunk=False).find_longest_match().size / len(one)


def recall(work: Path, seed: int = 0) -> Iterator[tuple[str, ...]]:
    """The trees are deleted, so that only the screens can tell. RapidOCR's own pipeline then reads what is left."""
    from rapidocr import RapidOCR

    chance, batch, cleaned = random.Random(seed), work / "shown", work / "redacted"
    looks = list(product(_APPLICATIONS, (False, True), (1, 2)))
    values = [list(made_up(chance)) for _ in looks]
    tasks = [_task(*look, [value for _, value in own]) for look, own in zip(looks, values, strict=True)]
    wm.collect(
        tasks, batch, policy=lambda _: "WAIT", steps=1, branches=0, screen_size=(1920, 1080), workers=3, progress=False
    )
    for tree in batch.rglob("*.a11y.xml"):
        tree.unlink()
    wm.redact(batch, cleaned, progress=False)
    search, reader, counts = (
        ScreenSearch((), work / "cache"),
        RapidOCR(params={"Global.log_level": "error"}),
        Counter[object](),
    )
    for task, own in zip(tasks, values, strict=True):
        before, after = (next(each.glob(f"{task['recording_id']}-*/step_000/after.png")) for each in (batch, cleaned))
        found, left = [spot.match.value for spot in search.spots("", before.read_bytes)], reader(after).txts or ()
        for kind, value in own:
            is_found = any(SequenceMatcher(None, plainly(value)[0], plainly(each)[0]).ratio() > 0.6 for each in found)
            is_gone = all(_run_of(value, line) < _READABLE for line in left)
            for name in (kind, "All"):
                counts.update({name: 1, (name, "found"): is_found, (name, "gone"): is_found and is_gone})
    yield "Kind", "Shown", "Found", "Found, and unreadable afterwards"
    for kind in (*KINDS, "All"):
        yield kind, str(counts[kind]), *(f"{counts[kind, what] / counts[kind]:.1%}" for what in ("found", "gone"))


def on_a_batch(batch: Path, work: Path) -> Iterator[tuple[str, ...]]:
    from rapidocr import RapidOCR

    walks = read_batch(batch).walks
    shown, rows, began = list(shown_in(walks)), sum(len(walk.transitions) for walk in walks), time.process_time()
    found, seconds = ScreenSearch((), work / "fresh").sightings(shown), time.process_time() - began
    reader = RapidOCR(params={"Global.log_level": "error", "EngineConfig.onnxruntime.intra_op_num_threads": 1})
    some, began = random.Random(0).sample(shown, min(6, len(shown))), time.process_time()
    for each in some:
        reader(each.load())
    peer = (time.process_time() - began) / len(some)
    yield "Measure", f"{rows:,} rows"
    yield "CPU seconds a row", f"{seconds / rows:.2f}"
    yield "RapidOCR's own pipeline, CPU seconds a screen", f"{peer:.2f}, which is {peer / seconds * rows:.0f}x"
    yield "Distinct values found", str(len({each.match for each in found}))
    yield "Rows with a finding, for each 1,000", f"{len({each.transition_id for each in found}) / rows * 1000:.1f}"
