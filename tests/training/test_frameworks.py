"""The manual's recipes, run as they stand, with two processes and a resume. `python scripts/run.py trainers`."""

import json
import re
import socket
from collections import Counter

import pytest

from tests.processes import python
from tests.synthetic import ROOT

pytestmark = pytest.mark.trainers

RECIPES = dict(
    re.findall(r"^#+ ([^\n]*)\n[^#]*?```py\n(.*?)```", (ROOT / "docs/frameworks.md").read_text("utf-8"), re.S | re.M)
)

# A model that notes the rows it gets. Before a resume, it stops the run in its fifth step.
MODEL = """
import json, os, sys, torch
checkpoint = sys.argv[1] if sys.argv[1:] else None

class Noting(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight, self.steps = torch.nn.Parameter(torch.ones(1)), 0

    def forward(self, **batch):
        self.steps += self.training
        if self.steps == 5 and not checkpoint:
            torch.distributed.barrier()
            os._exit(0)
        names = [name for name, padding in zip(batch["transition_id"], batch["padding"]) if not padding]
        with open(f"{'train' if self.training else 'val'}-{torch.distributed.get_rank()}", "a") as file:
            print(json.dumps(names), file=file)
        return {"loss": (self.weight * batch["after"].float().mean()).sum()}

model = Noting()
optimizer = torch.optim.SGD(model.parameters(), 0.001)
more = dict(num_train_epochs=2, save_steps=3, use_cpu=True, report_to="none", disable_tqdm=True)
"""
# Gloo's thread needs the GIL to free the last collective's tensors, and aborts if Python is exiting by then.
ENDING = """
import time
time.sleep(1)
"""
MODULE = """
import lightning

class Module(lightning.LightningModule):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner
    def training_step(self, batch):
        return self.inner(**batch)["loss"]
    validation_step = training_step
    def configure_optimizers(self):
        return optimizer

model = Module(model)
callbacks = [lightning.pytorch.callbacks.ModelCheckpoint(".", "checkpoint", every_n_train_steps=3)]
"""


@pytest.fixture
def run(published, tmp_path):
    def run(program, *arguments, torchrun=True, status=0):
        start = next(iter(RECIPES.values())).replace('"me/walks"', repr(str(published)))
        (tmp_path / "train.py").write_text(start + MODEL + program + ENDING)
        with socket.create_server(("127.0.0.1", 0)) as server:
            port = server.getsockname()[1]
        launcher = f"-m torch.distributed.run --nproc-per-node 2 --master-addr 127.0.0.1 --master-port {port}"
        variables = {"GLOO_SOCKET_IFNAME": "lo", "ACCELERATE_USE_CPU": "1", "PYTHONPATH": str(ROOT)}
        return python(*launcher.split() * torchrun, "train.py", *arguments, cwd=tmp_path, status=status, **variables)

    return run


@pytest.fixture
def taken(tmp_path):
    def taken(kind):
        """Each step's rows on both ranks, since this was last called."""
        paths = [tmp_path / f"{kind}-{rank}" for rank in (0, 1)]
        ranks = [list(map(json.loads, path.read_text().splitlines())) for path in paths]
        for path in paths:
            path.unlink()
        return [one + other for one, other in zip(*ranks, strict=True)]

    return taken


def rows(steps):
    return [name for step in steps for name in step]


def assert_two_epochs(first, resumed, data, repeats=0):
    """91 rows make 6 steps an epoch. The checkpoint is of step 3, so step 4 is taken again."""
    assert (len(first), len(resumed), first[3]) == (4, 9, resumed[0])
    epochs = rows(first[:3] + resumed[:3]), rows(resumed[3:])
    for epoch in epochs:
        assert set(epoch) == set(data.filter(split="train").index["transition_id"].to_pylist())
        assert len(epoch) == 91 + repeats
    assert epochs[0] != epochs[1]


def as_stream(recipe):
    return recipe.replace("train.pairs(", "train.stream(")


@pytest.mark.parametrize("change", [str, as_stream])
def test_lightning(run, taken, data, change):
    program = MODULE + change(RECIPES["Lightning"])
    run(program, torchrun=False)
    first, _ = taken("train"), taken("val")
    run(program, "checkpoint.ckpt", torchrun=False)
    assert_two_epochs(first, taken("train"), data)
    assert Counter(rows(taken("val"))) == dict.fromkeys(data.filter(split="val").index["transition_id"].to_pylist(), 2)


def test_lightning_with_shortened_epochs_gets_other_rows_in_each(run, taken):
    run(MODULE + RECIPES["Lightning"].replace("max_epochs=2", "max_epochs=2, limit_train_batches=2"), torchrun=False)
    steps = taken("train")
    assert len(steps) == 4
    assert set(rows(steps[:2])) != set(rows(steps[2:]))


def test_accelerate(run, taken, data):
    run(program := RECIPES["accelerate"])
    first = taken("train")
    run(program, "checkpoint")
    assert_two_epochs(first, taken("train"), data)


@pytest.mark.parametrize("recipe", ["Hugging Face's Trainer", "With a stream"])
def test_trainer(run, taken, data, recipe):
    run(RECIPES[recipe])
    first = taken("train")
    run(RECIPES[recipe], "run/checkpoint-3")
    assert_two_epochs(first, taken("train"), data, repeats=5)


def test_jax(run):
    step = """
import jax
state, train_step = 0, jax.jit(lambda state, batch: state + (~batch["padding"]).sum() * (batch["after"].ndim == 4))
"""
    assert run(f"{step}{RECIPES['JAX']}print(state)", torchrun=False).stdout == "91\n"


def test_trainer_with_a_stream_that_is_set_up_wrong_says_what_to_pass(run):
    program = RECIPES["With a stream"]
    assert "stream(rank=0, world_size=1)" in run(program.replace(", rank=0, world_size=1", ""), status=1).stderr
    assert "dispatch_batches=False" in run(re.sub("accelerator_config.*", "", program), status=1).stderr
