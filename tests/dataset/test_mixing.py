"""Several datasets as one."""

import pickle
from collections import Counter

import pytest

import agentnet_wm as wm
from tests import phones
from tests.dataset.foreign.test_steps_and_episodes import NEXT, as_image, pages, steps, written


@pytest.fixture(scope="module")
def places(tmp_path_factory):
    """Ours, another of ours and someone else's. All have a walk of one id."""
    root, options = tmp_path_factory.mktemp("mix"), {"format": "androidcontrol", "progress": False}
    for name, ids, actions in (("a", (0, 1, 2), phones.ACTIONS), ("b", (0,), phones.ACTIONS[:1])):
        wm.append(
            phones.android_control(root / f"{name}-records", ids, actions), root / name, cache_dir=root, **options
        )
    written(root / "c", steps("androidcontrol-0", range(4), as_image, first=6))
    return [str(root / name) for name in "abc"]


def test_equal_ids_do_not_collide_and_each_row_says_where_it_is_from(places):
    data = wm.open_dataset(places, mapping=NEXT)
    assert Counter(data.index["dataset"].to_pylist()) == dict(zip(places, (9, 1, 3), strict=True))
    assert len(set(data.index["transition_id"].to_pylist())) == 13
    theirs = data.filter(dataset=places[2])
    assert pages(theirs) == [(6, 7), (7, 8), (8, 9)] and len(data.filter(platform=None)) == 3
    assert theirs.windows(2)[2]["past_transition_id"] == [f"androidcontrol-0@3/step_00{n}" for n in (0, 1)]
    for streaming in (False, True):
        rows = [row for split in wm.load_dataset(data, streaming=streaming).values() for row in split]
        assert {(row["transition_id"], row["dataset"]) for row in rows} == {
            (row["transition_id"], row["dataset"]) for row in data.index.to_pylist()
        }
    truth = ({"transition_id": item["transition_id"], "image": item["after"]} for item in theirs.pairs())
    assert wm.evaluate(theirs.filter(split="train"), truth, progress=False).to_dict()["rows"]["main"] == 3


def test_shares_hold_in_loaders_streams_and_prompts(places):
    data = wm.open_dataset([places[0], places[2]], mapping=[None, NEXT], shares=[1, 3])
    loaded = [name for batch in data.pairs((27, 60)).loader(4, tensors="numpy") for name in batch["dataset"]]
    streamed = [item["dataset"] for item in pickle.loads(pickle.dumps(data.stream()))]
    ids = data.prompts("screens_to_action")["transition_id"]
    prompted = [places[2 * ("@" in name)] for name in ids]
    assert [Counter(each) for each in (loaded, streamed, prompted)] == [{places[0]: 3, places[2]: 9}] * 3


def test_a_mix_resumes_exactly_and_not_with_other_shares(places):
    def loader(shares):
        return wm.open_dataset(places, mapping=NEXT, shares=shares).pairs((27, 60)).loader(2, tensors="numpy")

    whole = [batch["transition_id"] for batch in loader([1, 1, 1])]
    batches = iter(first := loader([1, 1, 1]))
    begun, second = [next(batches)["transition_id"] for _ in range(2)], loader([1, 1, 1])
    second.load_state_dict(first.state_dict())
    assert begun + [batch["transition_id"] for batch in second] == whole
    with pytest.raises(wm.Error):
        loader([5, 1, 1]).load_state_dict(first.state_dict())


@pytest.mark.parametrize("shares", [[1], [1, -1], [0, 0], {"other": 1, "one": 1}])
def test_shares_that_do_not_fit_are_refused(places, shares):
    with pytest.raises(wm.Error, match="shares"):
        wm.open_dataset(places[:2], shares=shares)
