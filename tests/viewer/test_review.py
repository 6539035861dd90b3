"""`view --review`: the sample, the file, who may write to it, and what stays hidden until the end."""

import csv
import json
import re
import shutil

import pytest
from playwright.sync_api import expect

import agentnet_wm as wm
from tests.processes import command, serving
from tests.synthetic import contents, write_batches, write_walk
from tests.viewer.served import HOSTILE, SECRET_REASONS, viewing, words

pytestmark = pytest.mark.thorough


@pytest.fixture
def file(tmp_path):
    return tmp_path / "answers.csv"


def rows_in(file):
    with file.open(encoding="utf-8-sig", newline="") as lines:
        return {row.pop("trajectory_id"): row for row in csv.DictReader(lines)}


def reviewing(source, file, *options):
    client = viewing(source, "--review", "--answers", file, *options)
    token = re.search('data-token="(.*?)"', client.get("/review?walk=1").text)[1]
    client.headers.update({"Origin": "http://127.0.0.1", "Review-Token": token})
    return client


def answer(client, name, **changes):
    return client.post("/answer", params={"id": name}, json=changes)


def test_the_seed_fixes_a_sample_of_the_walks_that_can_be_judged(judged, tmp_path):
    def drawn(name, *options):
        viewing(judged, "--review", "--answers", tmp_path / name, *options)
        return list(rows_in(tmp_path / name))

    everything = drawn("all.csv")
    assert sorted(everything) == [f"w{number:02d}" for number in range(20)] != everything
    assert drawn("five.csv", "--sample", 5) == everything[:5] != drawn("other.csv", "--sample", 5, "--seed", 1)
    assert drawn("five.csv", "--seed", 1) == everything[:5]
    assert drawn("five.csv", "--sample", 8) == everything[:8]


def test_no_page_tells_the_verdict_until_every_walk_has_an_answer(judged, file):
    client = reviewing(judged, file, "--sample", 2)
    first, second = rows_in(file)
    answer(client, first, human_verdict="failure")
    for path in ("", "walks", f"walk?id={second}", f"transition?id={second}/step_000", "agreement", "review?walk=2"):
        reply = client.get(f"/{path}")
        assert reply.url.params["walk"] == "2"
        assert SECRET_REASONS not in reply.text
        assert not re.search(r'class="badge|aria-pressed="true"|Score|j1', reply.text)
    assert second not in words(reply).replace(f"Do {second}.", "")
    answer(client, second, cannot_tell=True)
    assert client.get("/review").url.path == "/agreement"
    assert SECRET_REASONS in client.get(f"/walk?id={second}").text


def test_the_end_gives_the_agreement_that_verdicts_then_publishes(judged, file, tmp_path):
    dataset = shutil.copytree(judged, tmp_path / "dataset")
    wm.correct(dataset, "w00", outcome="failure", reason="A judge answers for its own verdict")
    before, client = contents(dataset), reviewing(dataset, file)
    for number, verdict in enumerate(["failure", "partial", *["success"] * 18]):
        answer(client, f"w{number:02d}", human_verdict=verdict)
    answer(client, "w00", first_wrong_step=1, note="=1+1, and\n" + HOSTILE)
    answer(client, "w01", first_wrong_step=0)
    page = client.get("/review")
    assert "90.0% agreement 69.9% to 97.2% 95% interval 20 walks compared 2 disagreements" in words(page)
    assert "it is the same in 1 of 2" in words(page)
    assert sorted(set(re.findall(r'walk\?id=(\w+)"', page.text))) == ["w00", "w01"]
    assert HOSTILE in words(page)
    assert rows_in(file)["w00"]["note"] == "'=1+1, and\n" + HOSTILE
    assert contents(dataset) == before
    assert sorted(path.name for path in tmp_path.iterdir()) == ["answers.csv", "dataset"]

    command(*re.search(r"agentnet-wm (verdicts \S+ \S+)", words(page))[1].split())
    assert "18 of 20 (90.0%), with a 95% interval of 69.9% to 97.2%" in (dataset / "README.md").read_text()


@pytest.mark.parametrize("suffix", ["csv", "jsonl"])
def test_a_review_resumes_with_its_own_sample_though_the_dataset_has_changed(judged, tmp_path, suffix):
    dataset, file = shutil.copytree(judged, tmp_path / "dataset"), tmp_path / f"answers.{suffix}"
    client = reviewing(dataset, file, "--sample", 3)
    first, second, third = re.findall(r"w\d\d", file.read_text("utf-8"))
    answer(client, first, human_verdict="partial", first_wrong_step=0, note="-5 € left")
    for number in range(9):
        write_walk(tmp_path / "more", f"more{number}", steps=1, branches=0)
    wm.append(tmp_path / "more", dataset, workers=1)
    wm.withdraw(dataset, second, reason="Private")
    client = reviewing(dataset, file)
    assert "Reviewing 2 walks of 28, with 1 answered" in client.said
    assert f"Do {third}." in client.get("/review").text
    page = client.get("/review?walk=1").text
    assert re.findall(r'data-(?:verdict|step)="(\w+)" aria-pressed="true"', page) == ["partial", "0"]
    assert ">-5 € left</textarea>" in page


def test_a_spreadsheets_edits_and_columns_are_kept(judged, file):
    client = reviewing(judged, file, "--sample", 2)
    file.write_text("Trajectory ID;Human Verdict;First wrong step;Owner\r\nw01;FAIL;1.0;team a\r\n;;;\r\nw02;;;\r\n")
    answer(client, "w02", human_verdict="success")
    kept = {name: (row["human_verdict"], row["first_wrong_step"], row["owner"]) for name, row in rows_in(file).items()}
    assert kept == {"w01": ("failure", "1", "team a"), "w02": ("success", "", "")}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("trajectory_id,human_verdict\nw01,maybe", "line 2: human_verdict is 'maybe'"),
        ("trajectory_id,first_wrong_step\nw01,two", "line 2: first_wrong_step is 'two'"),
        ("trajectory_id\nw01\nw01", "line 3: w01 is also in answers.csv line 2"),
        ("trajectory_id\nstranger", "line 2: there is no walk 'stranger' here"),
        ("trajectory_id,label\nw01,pass", "name that human_verdict"),
        ("name,price\nbeans,3", "expected a header that has trajectory_id"),
    ],
)
def test_a_file_that_cannot_be_resumed_is_refused_and_left_alone(judged, file, text, cause):
    file.write_text(text)
    assert cause in command("view", judged, "--review", "--answers", file, "--port", 0, status=1).stderr
    assert file.read_text() == text


def test_only_a_review_writes_and_only_for_its_own_pages(judged, file):
    client = reviewing(judged, file)
    before = file.read_bytes()
    for headers in ({"Origin": "http://127.0.0.1:1"}, {"Origin": "null"}, {"Origin": ""}, {"Review-Token": "old"}):
        assert client.post("/answer?id=w00", json={"human_verdict": "failure"}, headers=headers).status_code == 403
    assert client.get("/answer?id=w00").status_code == 405
    wrong = ({"human_verdict": "fine"}, {"first_wrong_step": 2}, {"note": "x" * 10_001}, {"trajectory_id": "w01"})
    assert {answer(client, "w00", **changes).status_code for changes in wrong} == {400}
    assert answer(client, "gone", human_verdict="failure").status_code == 400
    assert answer(viewing(judged), "w00", human_verdict="failure").status_code == 404
    assert file.read_bytes() == before
    assert "takes no --host" in command("view", judged, "--review", "--host", "127.0.0.2", status=1).stderr
    for name, cause in (("nowhere/a.csv", "cannot be written"), ("a.xlsx", "has to end in .csv or .jsonl")):
        assert (
            cause in command("view", judged, "--review", "--answers", file.parent / name, "--port", 0, status=1).stderr
        )


def test_a_half_says_that_its_review_is_not_blind_and_a_batch_can_be_reviewed(tmp_path):
    [batch] = write_batches(tmp_path, 1)
    for half, outcomes in (("good", "success"), ("bad", "partial,failure")):
        wm.append(batch, tmp_path / half, outcomes=outcomes)
    assert "stored elsewhere: 2 walks" in reviewing(tmp_path / "good", tmp_path / "half.csv").said
    assert "Reviewing 3 walks" in reviewing(tmp_path / "good", tmp_path / "both.csv", "--also", tmp_path / "bad").said
    client = reviewing(batch, tmp_path / "batch.jsonl", "--sample", 1)
    answer(client, json.loads((tmp_path / "batch.jsonl").read_text())["trajectory_id"], human_verdict="success")
    assert "Append the batch first" in words(client.get("/review"))


def test_a_whole_review_by_keyboard(page, judged, file):
    def go(key, address):
        with page.expect_navigation(url=re.compile(address)):
            page.keyboard.press(key)

    with serving(judged, "--review", "--answers", file, "--sample", 3) as address:
        first, second, third = rows_in(file)
        page.goto(address)
        page.keyboard.press("Enter")
        expect(page.get_by_role("status")).to_contain_text("Give a verdict first")
        go("End", "walk=1&step=1")
        for key in ("w", "2", "3"):
            page.keyboard.press(key)
        expect(page.get_by_role("status")).to_have_text("Saved")
        assert list(rows_in(file)[first].values())[:4] == ["failure", "1", "", ""]
        expect(page.locator("#step-1")).to_have_class(re.compile("first-wrong"))
        page.keyboard.type("tWrong menu: 1, w, z <b>")
        go("Enter", "walk=2")
        assert list(rows_in(file)[first].values())[:4] == ["failure", "1", "Wrong menu: 1, w, z <b>", ""]
        page.go_back()
        expect(page.get_by_label("Note")).to_have_value("Wrong menu: 1, w, z <b>")
        go("n", "walk=2")
        page.keyboard.press("1")
        go("Enter", "walk=3")
        page.goto("about:blank")
    with serving(judged, "--review", "--answers", file) as address:
        page.goto(address)
        expect(page.locator("h1")).to_have_text(f"Do {third}.")
        page.set_viewport_size({"width": 360, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
        page.keyboard.press("4")
        go("Enter", "agreement")
        assert page.locator(".tiles dd").all_inner_texts() == ["50.0%", "9.5% to 90.5%", "2", "1"]
        expect(page.locator(".disagreements")).to_contain_text(re.compile(f"{first}.*{SECRET_REASONS}.*<b>", re.DOTALL))
        expect(page.locator(".undecided")).to_contain_text(third)
        assert rows_in(file)[second]["human_verdict"] == "success"
        page.goto("about:blank")


def test_an_answer_that_cannot_be_saved_says_so_and_is_sent_again(browser, judged, file):
    with serving(judged, "--review", "--answers", file, "--sample", 2) as address, browser.new_page() as page:
        page.goto(address)
        file.rename(aside := file.with_name("aside.csv"))
        page.keyboard.press("3")
        expect(page.get_by_role("status")).to_contain_text("Not saved")
        aside.rename(file)
        page.keyboard.press("Enter")
        expect(page).to_have_url(f"{address}/review?walk=2")
        assert [row["human_verdict"] for row in rows_in(file).values()] == ["failure", ""]


def test_verdicts_can_be_taken_back_and_a_second_reviewer_replaces_none(judged, anywhere, tmp_path):
    def published(client):
        page = words(client.get("/agreement"))
        said = command(*re.search(r"agentnet-wm (verdicts \S+ \S+)", page)[1].split()).stdout
        [judge] = wm.audit(anywhere).to_dict()["judges"]
        agreed = f"{judge['agreement']['count']} of {judge['agreement']['of']}"
        assert f"agrees on {agreed}" in said and f"agrees on {agreed}" in page.rpartition("the card will then say")[2]
        return agreed, said

    wm.copy(judged, anywhere)
    files = [tmp_path / folder / "answers.csv" for folder in ("one", "two")]
    for file in files:
        file.parent.mkdir()
    first = reviewing(anywhere, files[0], "--sample", 4)
    a, b, c, d = rows_in(files[0])
    for name, verdict in ((a, "success"), (b, "success"), (c, "failure"), (d, "failure")):
        answer(first, name, human_verdict=verdict)
    assert published(first)[0] == "2 of 4"
    answer(first, d, human_verdict=None, cannot_tell=True)
    assert published(first)[0] == "2 of 3"
    assert "says so already" in published(first)[1]

    second = reviewing(anywhere, files[1], "--sample", 2)
    answer(second, a, human_verdict="success"), answer(second, b, human_verdict="partial")
    agreed, said = published(second)
    assert agreed == "1 of 2" and f"the reviewers disagree: {b} " in said
    assert sorted(wm.audit(anywhere).to_dict()["disputed"][b].values()) == ["partial", "success"]


def test_a_reviewers_name_may_be_spelt_in_any_case(judged, tmp_path):
    name = wm.open_dataset(judged).filter(judged_outcome="success").walks["trajectory_id"][0]
    (file := tmp_path / "a.csv").write_text(f"id,verdict,reviewer\n{name},success,Second\n{name},failure,second \n")
    with pytest.raises(wm.Error, match="has another verdict"):
        wm.audit(judged, human_verdicts=file)


def test_walks_that_are_added_to_a_finished_review_are_not_passed_off_as_blind(judged, file):
    client = reviewing(judged, file, "--sample", 1)
    assert "could be browsed" not in reviewing(judged, file, "--sample", 2).said
    for name in rows_in(file):
        answer(client, name, human_verdict="success")
    client = reviewing(judged, file, "--sample", 5)
    assert all("could be browsed: 3 walks" in text for text in (client.said, client.get("/review").text))


def test_enter_goes_on_after_a_click_on_a_button_and_an_answer_outlasts_the_viewer(browser, judged, file):
    arguments = judged, "--review", "--answers", file, "--sample", 3
    with browser.new_page() as page:
        with serving(*arguments) as address:
            page.goto(address)
            for walk, button in enumerate(("[data-zoom='2']", "[data-show='after']"), 2):
                page.keyboard.press("1")
                page.click(button)
                page.keyboard.press("Enter")
                page.wait_for_url(re.compile(f"walk={walk}"))
        page.keyboard.press("3")
        expect(page.locator(".saved")).to_contain_text("Not saved")
        with serving(*arguments, port=address.rpartition(":")[2]):
            expect(page.locator(".saved")).to_have_text("Saved")
    assert [row["human_verdict"] for row in rows_in(file).values()] == ["success", "success", "failure"]
