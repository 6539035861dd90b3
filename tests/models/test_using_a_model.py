import json
import pickle
import warnings

import numpy as np
import pytest

import agentnet_wm as wm
from tests.collect import model_server
from tests.collect.lamps import TASK, walks_in
from tests.evaluation.models import values
from tests.models.conftest import LitLamps
from tests.processes import command
from tests.test_docs import blocks

SIZES = [None, (40, 30), wm.Fit(64, 64), wm.MultipleOf(28)]


def lit(state):
    return {int(node.name[-1]) for node in state.observation.tree.root.walk() if node.has("checked")}


def answering(rows):
    """A server that has learnt these rows by heart, and knows no other prompt."""
    known = {json.dumps(row["prompt"]): row["completion"][0]["content"] for row in rows}
    return model_server.serving(
        lambda request: f"<think>Hm.</think>\n{known.get(json.dumps(request['messages']), '?')}"
    )


@pytest.mark.parametrize("size", SIZES)
def test_a_live_state_a_rows_state_and_training_give_the_same_arrays_and_prompts(collected, train, size):
    last = train.filter(step=2, transition_role="main")
    [item] = last.pairs(size, draw_action=True)
    recorded, _ = wm.Simulator(None, last).reset()
    for state in (collected[1][2], recorded):
        made = state.item(code := item["action"]["executed"], size, draw_action=True)
        assert made.keys() > {"before", "before_drawn", "action_points", "target_box", "screen_box"}
        for key, value in made.items():
            assert np.array_equal(value, item[key]) and np.asarray(value).dtype == np.asarray(item[key]).dtype, key
        assert wm.collate([made, made])["action_points"].shape == (2, 2, 2)
        for task in ("screen_to_diff", "tree_to_diff", "tree_to_tree"):
            [row], asked = (
                last.prompts(task, size, coordinates="0-1000"),
                state.prompt(code, task, size, coordinates="0-1000"),
            )
            assert asked == {key: row[key] for key in ("prompt", "images") if key in row}
    assert [turn["role"] for turn in asked["prompt"]] == ["user", "assistant"] * 2 + ["user"]
    assert recorded == collected[1][2]


@pytest.mark.parametrize("size", SIZES)
def test_a_model_that_is_called_scores_as_its_predictions_do_and_is_rolled_out_on_its_own(test, size, tmp_path):
    def brighten(screen):
        return np.minimum(screen, 245) + 10

    by_hand = [
        {"transition_id": name, "horizon": steps, "image": brighten(item["before"]) + 10 * (steps - 1)}
        for item in test.rollouts(2, size)
        for name, steps in zip(item["transition_id"], item["horizon"].tolist(), strict=True)
    ]
    options = {"size": size, "horizon": 2, "save": tmp_path / "said.jsonl"}
    called = wm.evaluate(test, lambda state, action: brighten(state.item(action, size)["before"]), **options)
    assert called.by_horizon == wm.evaluate(test, tmp_path / "said.jsonl", size=size).by_horizon
    if not isinstance(size, wm.Fit):  # whose bars are black again in each state
        assert called.by_horizon == wm.evaluate(test, by_hand, size=size).by_horizon
    with pytest.raises(wm.Error, match="exists already"):
        wm.evaluate(test, lambda *_: {"diff": ""}, **options)


def test_lookup_repeats_what_it_has_seen_at_any_models_size_and_copies_otherwise(train, test):
    lookup = wm.Lookup(train)
    for found in wm.evaluate(test, lookup, horizon=3).by_horizon.values():
        assert found.main["gain_over_copy"].value == found.main["tree_diff_f1"].value == 1
    report = wm.evaluate(test, lambda state, action: state.item(action, (50, 25))["before"], against=lookup)
    assert (report.branch["gain_over_copy"].value, report.branch["gain_over_copy"].against.value) == (0, 1)
    assert "tree_diff_f1" not in report.branch
    state, _ = wm.Simulator(lookup, test).reset(seed=0)
    said = lookup(state, "pyautogui.click(50, 45)")
    assert said["diff"] == "no change" and np.array_equal(said["image"], state.item("WAIT")["before"])


@pytest.mark.parametrize("task", ["tree_to_diff", "tree_to_tree"])
def test_a_served_model_gets_the_training_prompts_also_from_its_own_predictions(collected, test, task):
    with answering(test.prompts(task, coordinates="0-1000")) as server:
        flags = (
            "--model",
            server.url,
            "--task",
            task,
            "--coordinates",
            "0-1000",
            "--horizon",
            "3",
            "--against",
            "lookup",
        )
        report = json.loads(command("evaluate", collected[0], *flags, "--json", "--quiet").stdout)
    assert report["unusable"] == {}
    assert [found["main"]["tree_diff_f1"]["value"] for found in report["by_horizon"].values()] == [1, 1, 1]
    assert report["by_horizon"]["3"]["branch"]["tree_diff_f1"]["against"]["value"] == 1


def test_a_reply_that_is_cut_off_is_counted_and_a_server_that_fails_is_an_error(test):
    main = test.filter(transition_role="main")
    with model_server.serving(lambda _: model_server.cut('changed toggle-button "lamp 0" checked=true')) as server:
        report = wm.evaluate(main, wm.ServedModel(server.url, "screen_to_diff", (50, 25)), horizon=2)
    assert server.requests[0]["messages"][0]["content"][0]["image_url"]["url"].startswith("data:image/png")
    assert list(report.unusable.values()) == [2, 2] and report.main["tree_diff_f1"].value == 0
    assert "2 answers could not be used, and scored worst: it was cut off" in str(report)[:400]
    busy = model_server.serving(lambda _: model_server.refusal("Busy", 503))
    with busy as server, pytest.raises(wm.Error, match="cannot be used"):
        wm.evaluate(main, wm.ServedModel(server.url))


@pytest.mark.parametrize("output", [None, "no change", np.zeros((4, 4))])
def test_a_model_that_returns_something_else_is_refused_at_once(test, output):
    calls = []
    with pytest.raises(wm.Error, match="should return an image, or a dict"):
        wm.evaluate(test, lambda *given: calls.append(given) or output)
    assert len(calls) == 1


def test_the_reward_is_the_rows_score_and_junk_gets_nothing(train):
    rows, reward = train.prompts("tree_to_tree"), pickle.loads(pickle.dumps(wm.reward(train)))
    ids, trees = list(rows["transition_id"]), [turn["content"] for [turn] in rows["completion"]]
    both = 'changed toggle-button "lamp 0" checked=true\nchanged toggle-button "lamp 4" checked=true'
    for said in ([both] * len(ids), trees[:1] * len(ids), [tree.replace(", 0, ", ", 9, ", 1) for tree in trees]):
        report = wm.evaluate(train, [{"transition_id": i, "diff": text} for i, text in zip(ids, said, strict=True)])
        expected = report.row_scores["tree_diff_f1"].to_pylist()
        assert reward(completions=said, transition_id=ids, prompts=None) == expected and 0 < np.mean(expected) < 1
    assert reward(completions=list(rows["completion"]) * 2, transition_id=ids * 2) == [1] * 2 * len(ids)
    junk = ["", None, 7, [], [{"role": "assistant"}], "<", "\ud800", "<a>" * 9999, "x" * 10**6, 'a "\\u"', "<think>"]
    assert reward(completions=junk, transition_id=ids[:1] * len(junk)) == [0] * len(junk)
    with pytest.raises(wm.Error, match="'other' is not among"):
        reward(completions=[""], transition_id=["other"])


def test_the_simulator_is_a_gymnasium_environment_in_which_a_policy_runs_unchanged(train, tmp_path):
    from gymnasium.utils.env_checker import check_env

    def policy(state):
        assert state.observation.screenshot.startswith(b"\x89PNG")
        lamps = [each for each in state.observation.elements if int(each.name[-1]) not in lit(state)]
        return ("pyautogui.click({}, {})".format(*lamps[0].centre), "The next.") if len(lamps) > 7 else "DONE"

    simulator = wm.Simulator(wm.Lookup(train), train.filter(step=0), lambda state: len(lit(state)))
    with warnings.catch_warnings(action="error"):
        check_env(simulator, skip_render_check=True)
    state, rewards, is_over = simulator.reset(seed=1)[0], [], False
    while not is_over:
        state, reward, is_over, is_cut, _ = simulator.step(policy(state))
        rewards.append(reward)
    assert (rewards, is_cut, len(state.history)) == ([1, 2, 3, 3], False, 4)
    with wm.Recorder(tmp_path, "dream") as walk, pytest.raises(wm.Error, match="a world model's prediction"):
        walk.observe(state.observation)


def test_looking_ahead_solves_what_the_policy_alone_does_not_and_records_only_real_screens(train, tmp_path):
    def policy(state):
        return f"pyautogui.click({(35, 25, 5, 15)[len(state.avoid)]}, 5)"

    def walked(policy):
        wm.collect([TASK], tmp_path, env=LitLamps(), policy=policy, steps=2, branches=0, progress=False)
        return sorted(walk["judged_outcome"] for walk in walks_in(tmp_path))

    assert walked(wm.LookAhead(policy, wm.Lookup(train), lambda state: 0)) == ["failure"]
    assert walked(wm.LookAhead(policy, wm.Lookup(train), lambda state: len(lit(state) & {0, 1}))) == [
        "failure",
        "success",
    ]


def test_every_use_on_the_page_runs(collected, test, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "my-walks").symlink_to(collected[0])
    (tmp_path / "tasks.jsonl").write_text(json.dumps(TASK))
    monkeypatch.setattr(wm, "collect", lambda *a, real=wm.collect, **k: real(*a, env=LitLamps(), **k), raising=False)
    with answering(test.prompts("tree_to_diff")) as server:
        examples, names = [each for each in blocks("docs/world-models.md", "py") if "GRPO" not in each], {}
        for example in examples:
            assert len(list(filter(None, example.splitlines()))) < 10
            exec(example.replace("http://localhost:8000/v1", server.url), names)
    assert values(names["report"].main)["tree_diff_f1"] == 1
    first = names["train"].filter(transition_role="main").index["transition_id"][0].as_py()
    assert names["compute_score"]("", 'changed toggle-button "lamp 0" checked=true', first) == 1
    assert len(walks_in(tmp_path / "batch-003")) == 1
