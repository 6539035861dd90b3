"""Every reader gives from someone else's dataset what it gives from ours, and fetches no more than it needs."""

import json
import pickle
import random
import re
import shutil
import urllib.request

import numpy as np
import pyarrow.parquet as pq
import pytest
from huggingface_hub import HfApi

import agentnet_wm as wm
from scripts.benchmarks.mocks import LAYOUTS, own_split, rows_of, write_mock
from tests.others import check_screens, publish, renamed, upload, without
from tests.processes import command, serving
from tests.synthetic import SAMPLE, original

pytestmark = pytest.mark.thorough

# Where a row lies, and what the mocks say differently on purpose.
THEIR_OWN = ("part", "row_group", "row_in_group", "split", "state_id", "next_state_id")


def by_id(rows):
    return {row["transition_id"]: row for row in without(rows, *THEIR_OWN)}


def examined(source):
    return by_id(wm.open_dataset(source).filter(has_screens=True).index.to_pylist())


def bulky_bytes_fetched(hub, folder, pattern):
    """Of the column chunks whose names match. Reading a footer takes the last 64 kB of a file, whatever they hold."""
    fetched = 0
    for entry in hub.log:
        if entry.status == 206 and (name := re.search(r"/resolve/\w+/(data/.*)", entry.path)):
            start, last = map(int, re.findall(r"\d+", entry.range))
            footer = pq.read_metadata(folder / name[1])
            groups = map(footer.row_group, range(footer.num_row_groups))
            for chunk in (group.column(place) for group in groups for place in range(group.num_columns)):
                first = chunk.dictionary_page_offset or chunk.data_page_offset
                if re.search(pattern, chunk.path_in_schema) and last + 1 < (folder / name[1]).stat().st_size:
                    fetched += max(0, min(last + 1, first + chunk.total_compressed_size) - max(start, first))
    return fetched


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_gives_the_rows_screens_and_trees_that_ours_does(release, tmp_path, layout):
    source = publish(release.rounds, tmp_path / "theirs", str(tmp_path / "theirs"), layout)
    data = wm.open_dataset(source)
    items = list(data.pairs(trees=True))
    assert sorted(check_screens(items, release.batches)) == sorted(check_screens(data.stream(), release.batches))
    assert len(items) == 36
    for item in items:
        for column, name in (("before_a11y_xml", "before.a11y.xml"), ("after_a11y_text", "after.a11y.txt")):
            assert item[column] == original(release.batches, item["transition_id"], name).read_bytes().decode()
    assert examined(source) == examined(release.ours)


@pytest.mark.parametrize("layout", ["image", pytest.param("tar", marks=pytest.mark.slow), "zip"])
def test_its_own_rounds_and_splits_stand_anywhere(release, tmp_path, anywhere, layout):
    publish(release.rounds, tmp_path / "staging", anywhere, layout)
    first, second, newest = (wm.open_dataset(anywhere, revision) for revision in ("round1", "round2", None))
    assert [(len(data), data.revision) for data in (first, second)] == [(18, "round1"), (30, "round2")]
    assert newest.index["transition_id"].to_pylist()[:30] == second.index["transition_id"].to_pylist()
    assert wm.open_dataset(anywhere, newest.revision).digest == newest.digest
    splits = dict(zip(*(newest.walks[name].to_pylist() for name in ("split_key", "split")), strict=True))
    assert splits == {task: own_split(task).replace("validation", "val") for task in splits}
    assert any(split != wm.split_of(task) for task, split in splits.items())
    chosen = newest.filter(collection_round=2, application="chrome", transition_role="main")
    assert check_screens(chosen.pairs(), release.batches) == ["t1-v2/step_000", "t1-v2/step_001"]
    with pytest.raises(wm.RevisionError, match="has no revision 'round4'"):
        wm.open_dataset(anywhere, "round4")


def test_opening_and_filtering_fetch_no_screen_and_neither_does_any_use_of_text(tmp_path, hub, repo):
    folder = write_mock([row for walk in sorted(SAMPLE.glob("*/*")) for row in rows_of(walk, 1)], tmp_path / "theirs")
    upload(folder, repo, "round1")
    hub.reset()
    data = wm.open_dataset(repo, "round1")
    assert len(
        data.filter(collection_round=1, application="os", transition_role="main", split=("train", "val", "test"))
    )
    command("info", repo)
    assert bulky_bytes_fetched(hub, folder, "screenshot|a11y") == 0

    assert len(data.prompts("tree_to_diff")) == len(list(data.prompts("tree_to_diff", streaming=True))) == len(data)
    for streaming in (False, True):
        rows = [row for split in wm.load_dataset(data, screens=False, streaming=streaming).values() for row in split]
        assert len(rows) == len(data)
        assert all("before" not in row and row["after_a11y_text"].startswith("tag\t") for row in rows)
    predictions = [{"transition_id": row["transition_id"], "tree": row["after_a11y_xml"]} for row in rows]
    assert wm.evaluate(data.filter(split=["train", "val", "test"]), predictions).main["tree_diff_f1"].value == 1
    assert bulky_bytes_fetched(hub, folder, "a11y") > 0
    assert bulky_bytes_fetched(hub, folder, "screenshot") == 0

    data.filter(application="os").pairs((32, 18))
    assert bulky_bytes_fetched(hub, folder, "screenshot") > 0


def test_what_was_pinned_opens_offline_and_nothing_else_does(release, tmp_path, hub, repo):
    publish(release.rounds, tmp_path / "staging", f"hf://datasets/{repo}")
    commit = HfApi().dataset_info(repo, revision="round1").sha
    wm.open_dataset(repo, "round2").filter(collection_round=2).pairs()
    assert len(wm.open_dataset(repo, commit)) == 18
    hub.go_down()
    assert len(wm.open_dataset(repo, commit[:8])) == 18
    data = wm.open_dataset(repo, "round2")
    assert len(check_screens(data.filter(collection_round=2).pairs(), release.batches)) == 12
    for revision in ("round3", None):
        with pytest.raises(wm.RevisionError, match="Pin one of the cached revisions: round2"):
            wm.open_dataset(repo, revision)
    with pytest.raises(wm.Error, match="503"):
        data.pairs()


def test_a_later_round_and_a_second_opening_fetch_only_what_is_new(release, tmp_path, hub, repo):
    publish(release.rounds, tmp_path / "staging", f"hf://datasets/{repo}")
    wm.open_dataset(repo, "round2").pairs()
    hub.reset()
    wm.open_dataset(repo, "round3").pairs()
    assert hub.downloads() == ["data/os-part-0000.parquet"]
    hub.reset()
    assert wm.audit(repo).status == "PASS_WITH_LIMITATIONS"
    assert hub.downloads() == []


def test_with_no_column_for_it_the_tags_give_the_round(release, tmp_path, repo):
    rounds = [without(rows, "collection_round") for rows in release.rounds]
    publish(rounds[:2], tmp_path / "staging", f"hf://datasets/{repo}")
    upload(write_mock(rounds[2], tmp_path / "staging"), repo)
    walks = wm.open_dataset(repo).walks
    assert walks["collection_round"].to_pylist() == [1, 1, 1, 2, 2, 3]
    HfApi().delete_tag(repo, tag="round2", repo_type="dataset")
    HfApi().create_tag(repo, tag="round2", repo_type="dataset")
    assert wm.open_dataset(repo).walks["collection_round"].to_pylist() == [1, 1, 1, 2, 2, 2]
    assert wm.open_dataset(tmp_path / "staging").walks["collection_round"].to_pylist() == [1] * 6


def test_windows_siblings_and_prompts_are_those_of_ours(release):
    theirs, ours = (wm.open_dataset(source) for source in (release.folder, release.ours))
    for kind, keys in (
        (lambda data: data.windows(2), ("past_transition_id", "past_before", "past_mask")),
        (lambda data: data.siblings(), ("after", "outcome_id", "action_points", "target_box")),
    ):
        one, other = ({str(item["transition_id"]): item for item in kind(data)} for data in (theirs, ours))
        assert one.keys() == other.keys()
        assert all(np.array_equal(one[name][key], other[name][key]) for name in one for key in keys)
    for task in ("screen_to_diff", "tree_to_diff", "screens_to_action", "choose_outcome"):
        options = {"coordinates": "0-1000"} if task == "tree_to_diff" else {}  # or theirs would not give the size
        one, other = (
            {row["transition_id"]: (row["prompt"], row["completion"]) for row in data.prompts(task, **options)}
            for data in (theirs, ours)
        )
        assert one == other
        assert one


@pytest.mark.parametrize("streaming", [False, True])
def test_load_dataset_gives_it_with_our_columns(release, streaming):
    splits = wm.load_dataset(release.folder, "round2", streaming=streaming, transition_role="branch")
    rows = [row for split in splits.values() for row in split]
    assert len(check_screens(rows, release.batches)) == 20
    ours = wm.load_dataset(release.ours, "round2", transition_role="branch")
    assert by_id(without(rows, "before", "after")) == by_id(
        without([row for split in ours.values() for row in split], "before", "after")
    )


def test_the_reports_work_and_say_what_is_unknown(release, tmp_path):
    said = json.loads(command("info", release.folder, "--json").stdout)
    assert (said["revision"], said["main"], said["branch"], said["attempts_known"]) == ("round3", 12, 24, False)
    assert json.loads(command("info", release.ours, "--json").stdout)["attempts_known"] is True
    assert "the number attempted and the true rates are unknown" in command("info", release.folder).stdout

    theirs, ours = (wm.audit(source) for source in (release.folder, release.ours))
    assert (theirs.status, theirs.walks) == ("PASS_WITH_LIMITATIONS", ours.walks)
    assert "unknown" in theirs.limitations[0]
    assert theirs.to_dict()["pass_at_k"] == ours.to_dict()["pass_at_k"]
    assert "no log" in theirs.to_html()

    data = wm.open_dataset(release.folder)
    truth = [{"transition_id": item["transition_id"], "image": item["after"]} for item in data.stream()]
    report = wm.evaluate(data.filter(split=["train", "val", "test"]), truth)
    assert (report.main["gain_over_copy"].value, report.branch["sibling_ranking"].value) == (1, 1)
    assert wm.export(data, tmp_path / "batch") == 36
    assert len(wm.append(tmp_path / "batch", tmp_path / "again", keep_splits=True, dry_run=True).added) == 6


@pytest.mark.slow
def test_the_viewer_shows_it(release):
    def get(path):
        with urllib.request.urlopen(f"{site}/{path}", timeout=60) as reply:
            return reply.read()

    with serving(release.folder) as site:
        assert b"unknown" in get("")
        assert b"Carry out the task t3." in get("walks?application=gimp")
        assert b"t1-v2/step_001" in get("walk?id=t1-v2")
        assert b"state 2" in get("transition?id=t1-v2/step_001")
        name = "t1-v2/step_001/branch_01"
        assert get(f"screen?id={name}") == original(release.batches, name, "after.png").read_bytes()
        assert get(f"thumbnail?id={name}").startswith(b"\xff\xd8")


def test_samples_can_be_handed_to_a_worker(release, tmp_path):
    source = publish(release.rounds, tmp_path / "theirs", str(tmp_path / "theirs"), "tar")
    data = wm.open_dataset(source)
    for samples in (data.stream(), data.pairs()):
        assert len(check_screens(pickle.loads(pickle.dumps(samples)), release.batches)) == 36


def test_shuffled_rows_give_the_same_walks(release, tmp_path):
    rows = [
        row | {"branch_index": name[-1] if "branch" in (name := row["next_state_id"]) else None} for row in release.rows
    ]
    random.Random(0).shuffle(rows)
    source = write_mock(rows, tmp_path / "theirs", group_rows=7)
    assert examined(source) == examined(release.ours)
    assert len(check_screens(wm.open_dataset(source).stream(), release.batches)) == 36


def test_with_only_tab_separated_trees_those_give_the_diffs(tmp_path):
    rows = without(rows_of(SAMPLE / "batch-001/os-3e82dbdc-a1", 1), "before_a11y_xml", "after_a11y_xml")
    rows = renamed(without(rows, "before_screenshot", "after_screenshot"), after_a11y_txt="after.a11y.txt")
    data = wm.open_dataset(write_mock(rows, tmp_path / "theirs"))
    main = data.prompts("tree_to_diff")[0]
    names = [
        {line.split("\t")[1] for line in rows[0][key].read_text().splitlines() if "\t" in line}
        for key in ("before_a11y_txt", "after.a11y.txt")
    ]
    appeared = names[1] - names[0]
    assert appeared
    assert all(name in str(main["completion"]) for name in appeared)
    assert data.filter(changed_nodes=range(len(appeared), 100), transition_role="main").index.num_rows == 1
    with pytest.raises(wm.Error, match="needs screens"):
        data.pairs()


def test_a_file_that_is_replaced_is_never_read_through_what_was_cached_of_it(release, tmp_path):
    source = write_mock(release.rounds[2], tmp_path / "theirs")
    opened = wm.open_dataset(source)
    opened.pairs()
    swapped = renamed(release.rounds[2], before_screenshot="after_screenshot", after_screenshot="before_screenshot")
    shutil.copy(next(write_mock(swapped, tmp_path / "other").glob("data/*")), next(source.glob("data/*")))
    with pytest.raises(wm.Error, match="was changed or removed after the dataset was opened"):
        list(opened.stream())
    new, old = wm.open_dataset(source).pairs()[0], opened.pairs()[0]
    assert np.array_equal(new["before"], old["after"])


def test_two_halves_read_as_one_and_any_others_keep_all_their_rows(release, tmp_path):
    halves = [write_mock(rows, tmp_path / str(number)) for number, rows in enumerate(release.rounds[:2])]
    assert len(check_screens(wm.open_dataset(halves).pairs(), release.batches)) == 30
    for other in (release.folder, release.ours):
        mixed = wm.open_dataset([halves[0], other])
        assert len(set(mixed.index["transition_id"].to_pylist())) == len(wm.open_dataset(halves[0])) + len(
            wm.open_dataset(other)
        )


def test_a_second_attempt_under_a_later_tag_is_in_that_round(tmp_path, repo):
    rounds = [[{"task_id": "a", "step": 0, "action": "DONE", "attempt": attempt}] for attempt in (1, 2)]
    walks = wm.open_dataset(publish(rounds, tmp_path / "staging", f"hf://datasets/{repo}")).walks
    assert (walks["trajectory_id"].to_pylist(), walks["collection_round"].to_pylist()) == (["a", "a~2"], [1, 2])
