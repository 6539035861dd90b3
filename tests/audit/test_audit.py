import csv
import json
import shutil

import pytest

import agentnet_wm as wm
from agentnet_wm.tasks.task import read_tasks
from tests.processes import command
from tests.synthetic import RECORDINGS, read_rows, write_batches, write_rows, write_walk

EVIDENCE = {"walker_version": "w1", "judge_version": "j1", "environment_hash": "e1", "environment_verified": True}
CRASHED = {"invalid_reason": "No VM", "steps": 0}


@pytest.fixture
def dataset(tmp_path):
    return tmp_path / "dataset"


@pytest.fixture
def publish(tmp_path, dataset):
    """Each argument is the fields of a walk, which is called w0, w1 and so on. Each call is a round."""
    names = iter(range(1000))

    def run(*walks, **options):
        batch = tmp_path / f"batch-{len(list(tmp_path.iterdir()))}"
        for fields in walks:
            write_walk(batch, f"w{next(names)}", **{"steps": 1, "branches": 0} | fields)
        wm.append(batch, dataset)
        return wm.audit(dataset, **options).to_dict()

    return run


def judged(*outcomes, **fields):
    return [{"judged_outcome": outcome, **fields} for outcome in outcomes]


def test_the_denominators_reconcile_per_round_and_stand_on_the_card(publish, dataset):
    publish(*judged("success") * 10, *[CRASHED] * 4, *judged("failure", "failure", "success", steps=0))
    found = publish(*judged("partial", "failure") * 7, *judged(None, None))
    assert found["walks"] == {
        "attempted": 33,
        "valid": 27,
        "invalid": 6,
        "empty": 3,
        "success": 10,
        "partial": 7,
        "failure": 10,
    }
    assert [(each["attempted"], each["valid"]) for each in found["rounds"].values()] == [(17, 13), (16, 14)]
    assert found["invalid_reasons"] == {"No VM": 4, "no verdict": 2}
    card = (dataset / "README.md").read_text("utf-8")
    assert "Of 33 attempted, 27 valid and 6 invalid" in card
    assert all(text in card for text in (f"**{found['status']}**", *found["limitations"]))


def test_pass_at_k_with_its_bounds_and_its_groups(publish):
    usual = {"walker_version": "w1", "hinted": False}
    found = publish(
        *judged("success", "success", "failure", "partial", "failure", **usual),
        *[CRASHED] * 2,
        *judged("success", walker_version="w1", hinted=True, recording_id="other"),
    )
    plain, hinted = found["pass_at_k"]
    at_3 = plain["at"][2]
    assert [round(at_3[key], 3) for key in ("k", "value", "nulls_as_failures", "nulls_as_successes")] == [
        3,
        0.9,
        0.714,
        0.971,
    ]
    assert (at_3["tasks"], plain["at"][5]["value"], hinted["at"][0]["value"]) == (1, None, 1)


@pytest.mark.parametrize(("first", "biased"), [("failure", True), ("success", False)])
def test_retrying_only_failures_is_called_biased(publish, dataset, first, biased):
    found = publish(*judged("success", attempt=2), *judged(first, attempt=1), *judged("success", recording_id="other"))
    assert found["pass_at_k"][0]["only_failures_retried"] is biased
    assert (found["first_attempt"]["count"], found["first_attempt"]["of"]) == (2 - biased, 2)
    assert ("is biased" in str(wm.audit(dataset))) is biased


def test_rollbacks_failures_yield_and_environment(publish):
    failed = {"judged_outcome": "failure", "rollbacks": []}
    found = publish(
        {
            "steps": 3,
            "rollbacks": [{"from_step": 1, "to_step": 0}],
            "environment_hash": "a",
            "environment_verified": True,
        },
        failed
        | {
            "deviation_step": 1,
            "failure_class": "Tool_Use",
            "verifier_residuals": ["saved", "bold"],
            "environment_hash": "b",
        },
        failed
        | {
            "deviation_step": 5,
            "verifier_residuals": ["bold"],
            "branches": 2,
            "branches_proposed": {"uniform-element": 4},
        },
        {"branches": 1},
    )
    rollbacks, failures, environment = (found[key] for key in ("rollbacks", "failures", "environment"))
    assert [(rollbacks[key]["count"], rollbacks[key]["of"]) for key in ("success_with_any", "success_with_none")] == [
        (1, 1),
        (0, 2),
    ]
    assert (failures["deviation_quartiles"], failures["classes"]["tool use"]) == ([2, 3, 4], 1)
    assert list(failures["residuals"].items()) == [("bold", 2), ("saved", 1)]
    assert [tuple(each.values()) for each in found["branch_yield"]] == [
        ("policy-sampled", 1, None, None),
        ("uniform-element", 2, 4, 1),
    ]
    assert (environment["hashed"]["value"], environment["verified"]["value"]) == (0.5, 0.25)
    assert environment["tasks_under_several"] == {RECORDINGS["train"]: ["a", "b"]}


def test_what_was_not_recorded_is_not_zero(publish, dataset):
    found = publish(*judged("failure"))
    unknown = [found["failures"][key] for key in ("deviation_quartiles", "classes", "residuals")]
    unknown += [found["environment"]["verified"], found["breadth"]["behaviours"], found["solved_at_setup"]["value"]]
    assert unknown == [None] * 6
    assert "Rollbacks\n=========\n\nnot recorded" in str(wm.audit(dataset))


def test_leakage_breadth_depth_and_pre_simplified_walks(tmp_path, dataset):
    first, second = tmp_path / "first", tmp_path / "second"
    train = write_walk(first, "train", steps=3, branches=1, human_steps=4, behaviours=["undo"])
    write_walk(first, "short", steps=1, branches=0, human_steps=9, recording_id="short")
    leaky = write_walk(second, "leaky", "test", steps=2, branches=1, judged_outcome="failure", solved_at_setup=True)
    shutil.copy(train / "step_001/before.png", leaky / "step_000/before.png")
    write_rows(
        leaky, [row | {"action": "WAIT"} if row["transition_role"] == "branch" else row for row in read_rows(leaky)]
    )
    idle = write_walk(second, "idle", steps=1, branches=0)
    shutil.copy(idle / "step_000/before.png", idle / "step_000/after.png")
    for batch in (first, second):
        wm.append(batch, dataset)
    found = wm.audit(dataset).to_dict()
    shares = [
        (each["role"], each["start_screen"]["value"], each["screen_and_action"]["value"]) for each in found["leakage"]
    ]
    assert shares == [("main", 0.5, 0.5), ("branch", 0.5, 0)]
    assert (found["breadth"]["new_screens"], found["breadth"]["behaviours"]) == (
        {"round1": 9, "round2": 5},
        {"undo": 1},
    )
    success = found["depth"][0]
    assert (success["steps"], success["median"], success["screens_per_step"]) == ([1, 1, 3], 1, 7 / 5)
    assert [(each["trajectory_id"], each["confirmed"]) for each in found["pre_simplified"]] == [
        ("leaky", True),
        ("idle", False),
        ("short", False),
    ]


def test_notices_with_the_rates_before_and_after(publish, dataset):
    publish(*judged("success", "success", "failure"), CRASHED | {"steps": 1})
    wm.withdraw(dataset, "w0", reason="Private.")
    wm.correct(dataset, "w3", outcome="failure", reason="It did run.")
    found = wm.audit(dataset).to_dict()
    assert [(found[key]["count"], found[key]["of"]) for key in ("success", "success_without_notices")] == [
        (1, 3),
        (2, 3),
    ]
    assert (found["walks"]["attempted"], found["invalid_reasons"]) == (4, {"withdrawn": 1})
    assert wm.audit(dataset, "round1").to_dict()["notices"] == []


def test_human_verdicts_measure_the_judge_and_once_published_give_a_pass(publish, dataset, tmp_path):
    publish(*judged("success", **EVIDENCE) * 20)
    assert "j1" in command("audit", dataset, "--strict", status=1).stdout
    sheet = tmp_path / "people.csv"
    lines = ["Checked in May", "Trajectory ID;judged_outcome;Human verdict", "w0;success;", ";;"]
    sheet.write_text(
        "\r\n".join([*lines, *(f"w{n};success; {'FAIL' if n < 2 else 'Success'}" for n in range(20))]), "utf-8-sig"
    )
    [judge] = wm.audit(dataset, human_verdicts=sheet).to_dict()["judges"]
    assert [round(end, 3) for end in judge["agreement"]["interval"]] == [0.699, 0.972]
    assert judge["confusion"]["success"] == {"success": 18, "partial": 0, "failure": 2}

    assert "notice1" in command("verdicts", dataset, sheet).stdout
    assert wm.publish_verdicts(dataset, sheet) == {str(dataset): None}
    assert json.loads(command("audit", dataset, "--strict", "--json").stdout)["status"] == "PASS"
    stated = "Judge version j1 agrees with human verdicts on 18 of 20 (90.0%), with a 95% interval of 69.9% to 97.2%."
    assert all(stated in (dataset / name).read_text("utf-8") for name in ("README.md", "PROVENANCE.md"))

    (tmp_path / "card").mkdir()
    (tmp_path / "card/limits.md").write_text("- One theme,\n  one font.\n- English only.")
    wm.append(tmp_path / "batch-0", dataset, card=tmp_path / "card")
    assert wm.audit(dataset).limitations == [
        f"Declared by the owner: {limit}" for limit in ("One theme, one font.", "English only.")
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("trajectory_id,verdict\nw0,good", "line 2: verdict is 'good'"),
        ("trajectory_id,verdict\nw0,pass\nw0,fail", "line 3: w0 has another verdict"),
        ("trajectory_id,human_verdict", "lists no walk"),
        ("trajectory_id,judged_outcome\nw0,success", "expected one column of verdicts"),
        ("trajectory_id,verdict\nstranger,pass", "no verdict on any walk"),
    ],
)
def test_unclear_human_verdicts_are_refused(publish, tmp_path, text, message):
    (tmp_path / "people.csv").write_text(text)
    with pytest.raises(wm.Error, match=message):
        publish({}, human_verdicts=tmp_path / "people.csv")


def test_cells_that_differ_in_letter_case_are_one(publish, tmp_path):
    (tmp_path / "tasks.csv").write_text("task_id,application\na,GIMP\nb,gimp\nc,gimp\n")
    found = publish(*judged("failure", recording_id="a"), tasks=tmp_path / "tasks.csv", cells=["application"])
    assert [(cell["key"], cell["tasks"], cell["state"]) for cell in found["coverage"]["cells"]] == [
        (("gimp",), 3, "thin")
    ]


def test_coverage_and_the_file_of_what_to_collect_next(publish, dataset, tmp_path):
    tasks = tmp_path / "tasks.csv"
    tasks.write_text(
        "task_id,application,difficulty,instruction\nA,gimp,easy,\nb,gimp,hard,\nc,calc,easy,\nd,calc,hard,=1+1\n"
    )
    walks = [*judged("success", "failure", recording_id="a"), {"recording_id": "b"}, CRASHED | {"recording_id": "c"}]
    found = publish(*walks, tasks=tasks, cells=["application", "Difficulty"], min_walks=2)
    states = {" ".join(cell["key"]): cell["state"] for cell in found["coverage"]["cells"]}
    assert states == {
        "gimp easy": "covered",
        "gimp hard": "thin",
        "calc easy": "always invalid",
        "calc hard": "never drawn",
    }
    for name in ("next.jsonl", "next.csv"):
        command(
            "audit",
            dataset,
            "--tasks",
            tasks,
            "--cells",
            "application,difficulty",
            "--min-walks",
            2,
            "--next",
            tmp_path / name,
        )
        drawn = [(task.recording_id, task.fields.attempt, task.extra["kind"]) for task in read_tasks(tmp_path / name)]
        assert drawn == [("d", 1, "never drawn"), ("c", 2, "walk again"), ("b", 2, "thin cell")]
    assert next(csv.DictReader((tmp_path / "next.csv").read_text("utf-8-sig").splitlines()))["instruction"] == "'=1+1"


def test_a_half_has_the_full_denominators_and_no_part_is_fetched(tmp_path, hub, repo):
    [batch], halves = write_batches(tmp_path, 1), [f"hf://datasets/{repo}", f"hf://datasets/{repo}-rest"]
    for half, outcomes in zip(halves, ("success", "partial,failure"), strict=True):
        wm.append(batch, half, outcomes=outcomes)
    hub.reset()
    one, both = wm.audit(halves[0]), wm.audit(halves)
    assert one.walks == both.walks
    assert set(one.limitations) - set(both.limitations) == {
        "Transitions stored elsewhere or not at all: 2 of 3 walks attempted."
    }
    assert "leaves out 2 walks stored elsewhere" in str(one)
    fetched = " ".join(entry.path for entry in hub.log)
    assert "/index/" in fetched and "/data/" not in fetched


@pytest.mark.parametrize("pattern", ["data/test/*", "index/val/*", "walks/train/*", "log/000001.json"])
def test_damage_fails(tmp_path, dataset, pattern):
    for batch in write_batches(tmp_path, 2):
        wm.append(batch, dataset)
    path = next(dataset.glob(pattern))
    path.write_bytes(path.read_bytes()[:-2])
    found = json.loads(command("audit", dataset, "--json", "--html", tmp_path / "page.html", status=1).stdout)
    assert found["status"] == "FAIL"
    assert path.name in found["faults"][0] and path.name in (tmp_path / "page.html").read_text("utf-8")


def test_users_text_stays_text(publish, dataset):
    odd = "<script>x</script>\x1b[31m|[a](b)"
    publish(
        {
            "judged_outcome": "failure",
            "behaviours": [odd],
            **dict.fromkeys(("application", "pool", "judge_version", "source"), odd),
        }
    )
    report = wm.audit(dataset)
    assert "\x1b" not in str(report) and "\\x1b[31m" in str(report)
    assert "<script>" not in report.to_html() and "&lt;script&gt;" in report.to_html()
    for name in ("README.md", "PROVENANCE.md"):
        assert not any(mark in (dataset / name).read_text("utf-8") for mark in ("<script>", "[a](b)", "\x1b"))


def test_the_command_prints_one_screen_and_takes_no_conditions_for_a_judge(tmp_path):
    write_walk(tmp_path / "batch", "a", judge_version="conditions-1")
    wm.append(tmp_path / "batch", tmp_path / "dataset")
    summary, whole = (command("audit", tmp_path / "dataset", *flags).stdout for flags in ((), ["--full"]))
    assert len(summary.splitlines()) < 30 < len(whole.splitlines()) and "attempted 1, valid 1" in summary
    assert "was not checked against human verdicts" not in whole
