"""From recordings to tasks, with no model and with a scripted one whose work runs on a real desktop."""

import json

import pytest

import agentnet_wm as wm
from agentnet_wm.collect.tasks import read_runnable_tasks
from tests.collect.lamps import Lamps, walks_in
from tests.collect.model_server import refusal, serving, text_of
from tests.processes import command


def recording(name, instruction, **more):
    steps = [
        {"code": "pyautogui.click(x=0.1, y=0.2)", "action": "Click the first\ncell."},
        {"code": "pyautogui.write('4')", "action": "Type 4."},
        {"code": "computer.terminate(status='success')", "action": "Stop."},
    ]
    traj = [{"index": number, "image": f"{number}.png", "value": value} for number, value in enumerate(steps)]
    return {"task_id": name, "instruction": instruction, "traj": traj} | more


RECORDS = [
    recording("sum", "Put 4 into the first cell of prices.xlsx.", domain="libreoffice_calc"),
    recording("tab", "Open a new tab.", domain="Work", applications=["Google Chrome"]),
    recording("dark", "In GIMP, turn on the dark theme."),
    recording("mail", "Archive all mail.", domain="thunderbird"),
]


@pytest.fixture
def records(tmp_path):
    def written(some=RECORDS, name="agentnet_ubuntu.jsonl"):
        (path := tmp_path / name).write_text("".join(json.dumps(each) + "\n" for each in some))
        return path

    return written


def tasks_in(path):
    return {task.fields.split_key: task.given for task in read_runnable_tasks(path)}


@pytest.mark.parametrize("name", ["tasks.jsonl", "tasks"])
def test_with_no_model_a_task_has_the_route_and_launches_its_application(records, tmp_path, name):
    result = wm.prepare(records(), tmp_path / name)
    tasks = tasks_in(result.tasks)
    assert tasks["tab"] == {
        "recording_id": "tab",
        "instruction": "Open a new tab.",
        "pool": "v1",
        "human_steps": 3,
        "hint_text": "1. Click the first cell.\n2. Type 4.",
        "application": "chrome",
        "launch": ["chromium"],
    }
    assert (tasks["sum"]["launch"], tasks["dark"]["launch"], set(result.prepared)) == (["localc"], ["gimp"], set(tasks))
    assert result.needs_model == {"sum": "it names a file: prices.xlsx", "dark": "it names a setting: turn on"}
    assert [(name, why.partition(":")[0]) for name, why in result.failed.items()] == [("mail", "no application")]


def test_each_run_goes_on_keeps_what_a_person_changed_and_fills_its_own_pool(records, tmp_path):
    path = tmp_path / "tasks.jsonl"
    first = wm.prepare(records(), path, limit=2)
    own = "".join(f'{{"id": "own", "instruction": "Look.", "attempt": {number}}}\n' for number in (1, 2))
    path.write_text(path.read_text().replace("Type 4.", "Type four.") + own)
    second, third = (wm.prepare(records(), path, limit=2) for _ in range(2))
    assert (first.left, sorted([*first.prepared, *second.prepared])) == (2, ["dark", "sum", "tab"])
    assert (third.prepared, list(third.failed), path.read_text().count("four")) == ((), ["mail"], len(first.prepared))
    assert len(wm.prepare(records(), path, pool="v2").prepared) == 3
    assert len(read_runnable_tasks(path)) == 8


def test_what_could_not_be_prepared_is_counted_and_what_could_not_be_walked_comes_back(records, tmp_path):
    path = wm.prepare(records(), tmp_path / "tasks.jsonl").tasks

    class Failing(Lamps):
        def start(self, task):
            assert task.fields.split_key != "dark"
            return super().start(task)

    verdict = {"reasons": "", "outcome": "failure", "behaviour": "reasonable"}
    with serving(lambda _: verdict) as judge:
        wm.collect(path, tmp_path / "batch", env=Failing(), judge=judge.url, steps=1, branches=0)
    assert any("It made nothing else, though it names a file" in text_of(request) for request in judge.requests)
    wm.append(tmp_path / "batch", dataset := tmp_path / "dataset")
    assert "no application" in command("audit", dataset, "--full").stdout
    assert wm.prepare(records(), tmp_path / "again.jsonl", walked=dataset).prepared == ("dark",)


def test_other_systems_are_left_out_and_an_address_in_an_id_stays_private(records, tmp_path):
    private = recording("20240101120000_someone@example.org_1", "Open a tab for someone@example.org.", domain="chrome")
    mixed = records([private | {"system": "Ubuntu"}, RECORDS[1] | {"system": "Windows"}], "all.jsonl")
    said = command("prepare", mixed, tmp_path / "tasks.jsonl").stdout
    assert "Prepared 1 task" in said
    assert "someone" not in said + (tmp_path / "tasks.jsonl").read_text()
    with pytest.raises(wm.Error, match="no recording from darwin"):
        wm.prepare(mixed, tmp_path / "tasks.jsonl", system="darwin")


def test_a_route_with_no_words_is_given_as_its_code(records, tmp_path):
    bare = RECORDS[1] | {"traj": [{"value": {"code": "pyautogui.moveTo(x=0.4, y=0.7)\npyautogui.scroll(-3)"}}]}
    hint = tasks_in(wm.prepare(records([bare]), tmp_path / "tasks").tasks)["tab"]["hint_text"]
    assert hint.startswith("1. pyautogui.moveTo(x=0.4, y=0.7) pyautogui.scroll(-3)\nThe points are fractions")


def test_a_model_that_writes_no_task_or_has_an_outage_loses_nothing(records, tmp_path, desktop):
    path = wm.prepare(records(RECORDS[:1]), tmp_path / "tasks.jsonl").tasks
    plain = path.read_text()
    with serving(lambda _: {"files": {"a.txt": {"path": "agentnet_ubuntu.jsonl"}}}) as server:
        assert wm.prepare(records(RECORDS[:1]), path, model=server.url).failed["sum"].startswith("no usable reply")
    with serving(lambda _: refusal("No credit.", 402)) as server, pytest.raises(wm.Error, match="No credit"):
        wm.prepare(records(RECORDS[:1]), path, model=server.url)
    assert path.read_text() == plain
    assert "no conditions" not in (tmp_path / "tasks.candidates.jsonl").read_text()


def test_a_model_builds_a_real_sheet_and_gets_its_fault_back(records, tmp_path, desktop):
    solution = ["pyautogui.write('4\\n')", "pyautogui.hotkey('ctrl', 's')"]
    right = {
        "instruction": "Something else.",
        "files": {"prices.xlsx": {"from": "1,=A1*2\n"}},
        "launch": ["localc ~/prices.xlsx"],
        "conditions": {"it is 4": "text-of ~/prices.xlsx | grep -qx 4,8"},
        "solution": solution,
    }
    replies = iter([right | {"files": {"prices.xlsx": {"from": "4,=A1*2\n"}}}, right])
    path = wm.prepare(records(RECORDS[:1]), tmp_path / "tasks.jsonl").tasks
    path.write_text(path.read_text().replace("Type 4.", "Type four."))
    with serving(lambda _: next(replies)) as server:
        first, second, third = (wm.prepare(records(RECORDS[:1]), path, model=server.url, rebuilds=0) for _ in range(3))
    asked, asked_again = map(text_of, server.requests)
    assert all(words in asked for words in ("2. Type four.", "one condition", "localc", '{"from": text}'))
    assert "solved at set-up" in first.failed["sum"] and "solved at set-up" in asked_again
    assert (second.prepared, second.needs_model, third.prepared, third.failed) == (("sum",), {}, (), {})
    [task] = tasks_in(path).values()
    assert (task["instruction"], task["hint_text"][:8]) == (RECORDS[0]["instruction"], "1. Click")

    def policy(state):
        return [*solution, "DONE"][len(state.history)]

    with serving(lambda _: {"reasons": "", "outcome": "success", "behaviour": "reasonable"}) as judge:
        wm.collect(path, tmp_path / "batch", policy=policy, judge=judge.url, branches=0)
    assert 'wrote the file prices.xlsx, made from "1,=A1*2\\n"' in text_of(judge.requests[0])
    assert [(walk["judged_outcome"], walk["hinted"]) for walk in walks_in(tmp_path / "batch")] == [("success", True)]
