import pickle

import numpy as np
import pytest

import agentnet_wm as wm
from tests.synthetic import write_batches, write_walk


def with_an_unjudged_walk(folder):
    first, second = write_batches(folder, 2)
    write_walk(second, "unjudged", judged_outcome=None, application="gimp")
    return first, second


@pytest.fixture
def data(tmp_path, prebuilt):
    return wm.open_dataset(prebuilt(with_an_unjudged_walk).copy_to(tmp_path / "dataset"))


def test_a_snapshot_stays_at_its_revision(tmp_path, dest):
    first, second = write_batches(tmp_path, 2)
    wm.append(first, dest)
    early = wm.open_dataset(dest)
    wm.append(second, dest)
    pinned, newest = wm.open_dataset(dest, revision="round1"), wm.open_dataset(dest)
    assert (early.revision, pinned.revision, newest.revision) == ("round1", "round1", "round2")
    assert early.index == pinned.index == newest.filter(collection_round=1).index != newest.index
    assert early.walks == pinned.walks == newest.filter(collection_round=1).walks
    assert len(wm.load_dataset(pickle.loads(pickle.dumps(early)), split="val")) == 6


@pytest.mark.parametrize("revision", ["round3", "Round1", "v1"])
def test_an_unknown_revision_lists_the_rounds(prebuilt, dest, revision):
    prebuilt(write_batches, 2).copy_to(dest)
    with pytest.raises(wm.RevisionError, match=f"no revision '{revision}'. It has: round1, round2."):
        wm.load_dataset(dest, revision=revision)


def test_a_missing_dataset_is_named(dest):
    with pytest.raises(wm.Error, match=f"There is no agentnet-wm dataset at {dest}"):
        wm.open_dataset(dest, "round1")


@pytest.mark.parametrize(
    ("columns", "rows", "walks"),
    [
        ({}, 42, 7),
        ({"split": "validation"}, 12, 2),
        ({"collection_round": range(2, 9), "application": ["gimp", "other"]}, 6, 1),
        ({"collection_round": np.array([1])}, 18, 3),
        ({"judged_outcome": "unjudged"}, 6, 1),
        ({"transition_role": "main"}, 14, 7),
        ({"candidate_origin": [None, "policy-sampled"]}, 28, 7),
        ({"action_kind": "type", "abandoned": False}, 28, 7),
        ({"changed_pixels": range(12, 10**12), "step": range(0, 9, 2)}, 21, 7),
        ({"split": []}, 0, 0),
    ],
)
def test_a_filter_takes_one_value_or_several_and_only_a_walks_own_columns_narrow_the_ledger(data, columns, rows, walks):
    assert (len(data.filter(**columns)), len(data.filter(**columns).walks)) == (rows, walks)


def test_filters_add_up_and_leave_the_original_alone(data):
    assert len(data.filter(split=["train", "val"]).filter(split=["val", "test"], step=0)) == 6
    assert len(data) == 42


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"app": "gimp"}, "no column 'app'.*application"),
        ({"action": "click"}, "no column 'action'.*action_kind"),
        ({"split": "dev"}, "train, val, test"),
        ({"collection_round": "round1"}, "takes a whole number"),
    ],
)
def test_a_mistake_is_an_error_and_not_an_empty_result(data, columns, message):
    with pytest.raises(wm.Error, match=message):
        data.filter(**columns)


def test_two_halves_read_as_the_whole(tmp_path, dest):
    halves = [tmp_path / "success", dest]
    for batch in write_batches(tmp_path, 2):
        wm.append(batch, tmp_path / "whole")
        wm.append(batch, halves[0], outcomes="success")
        wm.append(batch, halves[1], outcomes="partial,failure")
    both, whole = wm.open_dataset(halves), wm.open_dataset(tmp_path / "whole")
    assert (both.index.drop_columns(["dataset", "platform"]), both.walks) == (whole.index, whole.walks)
    assert set(both.filter(judged_outcome="success").index["dataset"].to_pylist()) == {str(halves[0])}
    assert wm.load_dataset(halves, "round1").num_rows == {"train": 6, "val": 6, "test": 6}
    assert len(wm.open_dataset([*halves, tmp_path / "whole"])) == len(whole)
    assert wm.open_dataset(halves, ["round2", "round1"]).revision == ("round2", "round1")


def test_different_walks_with_one_id_are_both_kept(tmp_path):
    wm.append(write_walk(tmp_path / "x", "a"), tmp_path / "one")
    wm.append(write_walk(tmp_path / "y", "a", steps=1), tmp_path / "other")
    assert wm.open_dataset([tmp_path / "one", tmp_path / "other"]).walks["trajectory_id"].to_pylist() == ["a", "a@2"]
