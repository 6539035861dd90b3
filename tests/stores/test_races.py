import shutil

import pytest

import agentnet_wm as wm
from agentnet_wm.stores.folder import Folder
from tests import faults
from tests.synthetic import write_walk


@pytest.mark.parametrize("earlier", [0, 1], ids=["creating", "adding"])
@pytest.mark.slow
def test_eight_writers_get_a_round_each_and_a_walk_they_share_is_added_once(tmp_path, anywhere, earlier):
    if earlier:
        wm.append(write_walk(tmp_path, "earlier", steps=1, branches=0), anywhere)
    batches = [tmp_path / f"batch-{number}" for number in range(8)]
    for batch in batches:
        for name in ("shared", batch.name):
            write_walk(batch, name, steps=1, branches=0)
    barrier = faults.PROCESSES.Barrier(len(batches))
    writers = [faults.start(faults.append_when_all_are_ready, batch, anywhere, barrier) for batch in batches]
    assert [faults.status_of(writer) for writer in writers] == [0] * 8

    rows = wm.load_dataset(anywhere, split="train")
    assert sorted(rows["trajectory_id"]) == [*(batch.name for batch in batches), *["earlier"] * earlier, "shared"]
    assert sorted(rows["collection_round"]) == sorted([*range(1, 9 + earlier), 1 + earlier])
    result = wm.verify(anywhere, deep=True)
    assert (result.faults, result.notes) == ((), ())


def test_a_card_that_another_first_writer_has_just_made_is_not_taken_for_a_strangers(tmp_path, monkeypatch):
    wm.append(write_walk(tmp_path, "theirs"), tmp_path / "other")
    (dataset := tmp_path / "dataset").mkdir()
    listing = Folder.listing

    def with_their_card(files, folder):
        if not folder and not (dataset / "README.md").exists():
            shutil.copy(tmp_path / "other/README.md", dataset)
        yield from listing(files, folder)

    monkeypatch.setattr(Folder, "listing", with_their_card)
    wm.append(write_walk(tmp_path, "ours"), dataset)
    assert wm.open_dataset(dataset).walks["trajectory_id"].to_pylist() == ["ours"]
