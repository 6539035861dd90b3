import numpy as np
import pytest
import torch

import agentnet_wm as wm
from tests.synthetic import SAMPLE

pytestmark = pytest.mark.thorough


def flipped_and_darkened(items):
    for item in items:
        item["before"] //= 2
    return wm.collate([item | {"after": item["after"][::-1]} for item in items])


@pytest.mark.parametrize("collate", [None, flipped_and_darkened])
@pytest.mark.parametrize("kept_every", [1, 5])
def test_a_batch_that_is_kept_is_never_painted_over_by_a_worker(tmp_path, collate, kept_every):
    wm.append(SAMPLE / "batch-001", tmp_path / "dataset")
    pairs = wm.open_dataset(tmp_path / "dataset").pairs((640, 360))
    batches = np.random.default_rng(0).integers(len(pairs), size=(50, 2)).tolist()
    loader = torch.utils.data.DataLoader(pairs, batch_sampler=batches, num_workers=2, collate_fn=collate)
    kept = [
        {side: batch[side][1].numpy() for side in ("before", "after")}
        for n, batch in enumerate(loader)
        if n % kept_every == 0
    ]
    for (_, place), screens in zip(batches[::kept_every], kept, strict=True):
        assert np.array_equal(screens["before"], pairs[place]["before"] // (2 if collate else 1))
        assert np.array_equal(screens["after"], pairs[place]["after"][:: -1 if collate else 1])
