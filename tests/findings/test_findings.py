"""A batch that is sound and still looks wrong, before and after it is published."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

import agentnet_wm as wm
from agentnet_wm.findings.secrets import masked, matches_in
from agentnet_wm.screens.blank import is_blank
from tests.processes import command
from tests.synthetic import node, read_rows, tree, write_rows, write_walk

pytestmark = pytest.mark.thorough

# Put together here, so that no scanner takes this file for a leak.
KEY, TOKEN = "AKIA" + "Q7RT2M4KX9WB3ZLD", "ghp" + "_" + "a1B2" * 9
PASSWORD, ADDRESS = "tulip-77-anchor", "r.oak@mail-provider.com"


def with_actions(walk, *actions):
    rows = read_rows(walk)
    write_rows(walk, [{"step": row["step"], "action": action} for row, action in zip(rows, actions, strict=True)])
    return walk


@pytest.fixture(scope="module")
def batch(tmp_path_factory):
    batch = tmp_path_factory.mktemp("findings")
    write_walk(batch, "plain", application="chrome")
    write_walk(batch, "second", steps=1, branches=0, application="chrome")
    shutil.copytree(batch / "plain", batch / "plain-again")
    description = json.loads((batch / "plain/walk.json").read_text()) | {"trajectory_id": "plain-again"}
    (batch / "plain-again/walk.json").write_text(json.dumps(description))

    odd = write_walk(batch, "odd", steps=4, branches=0, application="Chrome")
    with_actions(
        odd, "pyautogui.click(5000, 4000)", "pyautogui.click(0.4, 0.3)", "tap it", "moveTo(3, 3); dragTo(3, 900)"
    )
    Image.new("RGB", Image.open(odd / "step_000/after.png").size).save(odd / "step_000/after.png")
    (odd / "step_001/after.a11y.xml").write_text("<desktop-frame><applica")

    said = {"recording_id": "letter", "instruction": f"Write to {ADDRESS}.", "invalid_reason": TOKEN}
    leaky = write_walk(batch, "leaky", steps=3, branches=0, **said)
    with_actions(leaky, f"pyautogui.write({KEY!r})", f"pyautogui.click(5, 5); pyautogui.write({PASSWORD!r})", "WAIT")
    (leaky / "step_001/before.a11y.xml").write_text(tree(node("frame", inside=node("password-text"))))
    (leaky / "step_002/after.a11y.xml").write_text(tree(node("frame", inside=node("label", "4111 1111 1111 1111"))))
    return batch


@pytest.fixture(scope="module")
def dataset(batch, tmp_path_factory):
    wm.append(batch, dest := tmp_path_factory.mktemp("published") / "dataset", progress=False, allow="secrets")
    return dest


def examples(report):
    return {finding.name: set(finding.examples) for finding in report.findings}


def test_a_dry_run_and_both_kinds_of_audit_find_the_same(batch, dataset, tmp_path):
    planned = wm.append(batch, tmp_path / "dataset", dry_run=True, allow="secrets")
    assert examples(planned) == {
        "unparsed-actions": {"odd/step_002"},
        "off-screen-points": {"odd/step_000 (5000, 4000 on 64x48)", "odd/step_003 (3, 900 on 64x48)"},
        "fraction-points": {"odd/step_001 (0.4, 0.3)"},
        "blank-screens": {"odd/step_000 (after)"},
        "unreadable-trees": {"odd/step_001 (after)"},
        "duplicate-walks": {"plain-again (as plain)"},
        "application-spellings": {"odd ('Chrome' for 'chrome')"},
        "secrets": {
            "leaky (GitHub Token, in invalid_reason)",
            "leaky/step_000 (AWS Access Key, in action)",
            "leaky/step_001 (text typed into a password field)",
        },
        "personal-data": {"leaky (e-mail address, in instruction)", "leaky/step_002 (card number, in tree after)"},
    }
    assert wm.audit(batch).findings == list(planned.findings)
    without_files = [replace(f, values=tuple(replace(v, files=()) for v in f.values)) for f in planned.findings]
    assert wm.audit(dataset).findings == without_files
    assert "in 2 of 12 main transitions" in str(planned.findings[1])


def test_no_output_holds_the_secret(batch, dataset, tmp_path):
    report = wm.audit(dataset)
    outputs = [
        command("append", batch, tmp_path / "dataset", "--dry-run", "--allow=secrets").output,
        str(report),
        report.to_html(),
    ]
    assert "screens was not read" in outputs[0]
    assert all("This audit did not read it." in " ".join(output.split()) for output in outputs[1:])
    outputs += [command("append", batch, tmp_path / "dataset", status=1).output]
    outputs += json.dumps(report.to_dict()), command("audit", batch, "--fail-on", "all", status=1).output
    assert [each for each in (KEY, TOKEN, PASSWORD, ADDRESS, "4111") if each in "".join(outputs)] == []
    report.write_next(tmp_path / "next.jsonl")
    assert ADDRESS in (tmp_path / "next.jsonl").read_text()  # the task is to be walked again


def test_other_findings_only_warn_until_a_limit_is_passed(batch, dataset, tmp_path):
    dest = tmp_path / "dataset"
    refusal = command("append", batch, dest, "--fail-on", "off-screen-points=10%", status=1).stderr
    assert "That is 16.7%, and --fail-on allows 10.0%" in refusal
    assert not dest.exists()
    assert wm.append(batch, dest, fail_on={"off_screen_points": 0.2}, allow="secrets").round == 1
    assert wm.append(batch, dest, fail_on="all").findings == ()  # a repeat stays harmless
    statuses = [wm.audit(dataset, fail_on=limit).status for limit in (None, "secrets=0.2", "secrets", "all=0.5")]
    assert statuses == ["PASS_WITH_LIMITATIONS", "PASS_WITH_LIMITATIONS", "FAIL", "PASS_WITH_LIMITATIONS"]
    command("upload", batch, tmp_path / "a", tmp_path / "b", "--fail-on", "blank-screens", "--allow=secrets", status=1)
    assert not (tmp_path / "a").exists()


@pytest.mark.parametrize("limit", ["secret", "secrets=5", "secrets=", "secrets=nan"])
def test_a_limit_that_cannot_be_meant_is_refused(limit):
    assert "--fail-on takes" in command("audit", "anywhere", "--fail-on", limit, status=2).stderr


def test_on_the_hub_a_copy_of_a_published_walk_is_found_and_trees_are_read_on_request(batch, repo):
    url = f"hf://datasets/{repo}"
    for name in ("plain", "leaky"):
        wm.append(batch / name, url, allow="secrets")
    assert examples(wm.append(batch / "plain-again", url)) == {"duplicate-walks": {"plain-again (as plain)"}}
    assert "Trees were not read." in " ".join(str(wm.audit(url)).split())
    assert "card number" in wm.audit(url, fail_on="personal-data").faults[0]


@pytest.mark.parametrize(
    ("action", "is_found"),
    [("write('bob'); press('tab'); write('x')", True), ("write('bob\\tx')", True), ("write('bob\\t\\n')", False)],
)
def test_a_password_field_may_be_reached_with_tab(tmp_path, action, is_found):
    walk = with_actions(write_walk(tmp_path, "a", steps=1, branches=0), action)
    (walk / "step_000/before.a11y.xml").write_text(tree(node("frame", inside=node("password-text"))))
    assert ("secrets" in examples(wm.audit(walk))) == is_found


def test_a_withdrawn_walk_is_no_finding(dataset, tmp_path):
    wm.withdraw(copy := shutil.copytree(dataset, tmp_path / "dataset"), ["odd", "leaky"], reason="Wrong")
    assert list(examples(wm.audit(copy))) == ["duplicate-walks"]


def test_a_faulty_batch_fails_its_audit(tmp_path):
    (write_walk(tmp_path, "a") / "step_000/after.png").write_bytes(b"no image")
    report = wm.audit(tmp_path)
    assert (report.status, report.walks.attempted) == ("FAIL", 1)
    assert "step_000/after.png" in report.faults[0]


def test_a_dark_screen_with_a_pointer_takes_a_deep_audit(tmp_path):
    pixels = np.full((480, 640, 3), 20, np.uint8)
    pixels[:19, :12] = 255
    Image.fromarray(pixels).save(write_walk(tmp_path, "a", steps=1, branches=0) / "step_000/after.png")
    found = examples(wm.append(tmp_path / "a", tmp_path / "dataset"))
    assert [examples(wm.audit(tmp_path / "dataset", deep=deep)) for deep in (False, True)] == [{}, found]
    assert found == {"blank-screens": {"a/step_000 (after)"}}
    pixels[300, 300] = 255
    assert not is_blank(pixels)


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        ("token hf_" + "aB3d" * 9, "Hugging Face token"),
        ("sk-" + "ant-api03-" + "Zx9y" * 12, "API key"),
        ("-----BEGIN RSA " + "PRIVATE KEY-----\nMIIEow", "Private Key"),
        ("https://admin:" + "s3cr3t@localhost/db", "Basic Auth Credentials"),
        (f'password = "{PASSWORD}"', "password or key"),
        (f"export DB_PASSWORD={PASSWORD}", "password or key"),
        *((f"{form}{PASSWORD}", "password or key") for form in ("--password=", "?api_key=", "Bearer ", "Password: ")),
        *((text, "phone number") for text in ("+14155552671", "415-555-2671")),
        ("BE68 5390 0754 7034 EUR", "bank account"),
        *((text, None) for text in ("user@ubuntu.local: ~", "ubuntu-dock@ubuntu.com", "Password: required")),
        *((text, None) for text in ("token = self._fp.read(1)[0]", "tokenizer=Qwen2.5-7B", "max_tokens=10000000")),
        *((text, None) for text in ("/etc/passwd:root:x:0:0:root", "TOKEN_FILE=/run/user/1000/token")),
        *((text, None) for text in ('password="your_password"', 'api_key = "sk-xxxxxxxx"', "secret = h.sha256(key)")),
        ("PASSWORD=/Zk3+a9Qw81x", "password or key"),
        ("GB82 WEST 1234 5698 7654 32", "bank account"),
        ("SSN 536-90-4399", "US social security number"),
        ("Call +44 20 7946 0958", "phone number"),
        (" " * 590 + KEY, "AWS Access Key"),
        *((text, None) for text in ("Enter your password", "icon@2x.png", "user@example.com", "git@github.com")),
        *((text, None) for text in ("20260301@100010", "4111 1111 1111 1112", "0.4111111111111111", "2026-03-01")),
        *((text, None) for text in ("0a1b2c3d-0000-4000-8000-00000000abcd", "APACHELICENSEVERSIONTWO", "a" * 9000)),
    ],
    ids=lambda value: str(value)[:24],
)
def test_what_a_text_looks_like(text, kind):
    assert {match.kind for match in matches_in(text)} == {kind} - {None}
    assert (masked(text) != text) == bool(kind)
