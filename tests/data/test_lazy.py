"""A torch Dataset that is read batch by batch."""

import random

import numpy as np
import pytest
import torch
from torch.utils.data import Dataset, IterableDataset

import fedpoison as fp
from fedpoison.errors import ConfigError
from fedpoison.rounds.federation import Federation
from tests.spies import Log, honest_reply

READ = Log()
LOCAL = {"sources": 5, "batch": 4, "local": {"epochs": 2}}


class Noisy(Dataset):
    """Its noise comes from all three global generators, as transforms' does."""

    def __init__(self, count=60, noise=0.1):
        self.count, self.noise = count, noise

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        noise = torch.rand(3) + np.random.rand() + random.random()
        inputs = (index * torch.arange(1.0, 4)).sin() + self.noise * noise
        READ.entries.append((index, inputs))
        return inputs, index % 3


def lazy(data, **changes):
    settings = {"model": "mlp(width=3)", "rounds": 3, "dtype": "float64", "lazy": True}
    return fp.Experiment(data=data, **settings | changes)


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"batch": 10, "attack": "label-flip", "poisons": 2, "validation": 8},
        {"sources": 5, "partition": "dirichlet", "sampled": 3, "strategy": "fltrust"},
        {**LOCAL, "attack": "label-flip", "poisons": 1},
    ],
    ids=str,
)
def test_without_random_transforms_it_gives_what_one_read_does(changes):
    read_once = fp.run(lazy(Noisy(noise=0), lazy=False, **changes))
    batch_by_batch = fp.run(lazy(Noisy(noise=0), **changes))
    torch.testing.assert_close(batch_by_batch.parameters, read_once.parameters)
    assert batch_by_batch.metrics == pytest.approx(read_once.metrics)


def test_transforms_act_anew_in_each_epoch_and_follow_the_seed():
    e = lazy((Noisy(), Noisy(1)), **LOCAL)
    READ.entries.clear()
    first, state = fp.run(e), torch.get_rng_state()
    versions = {tuple(inputs.tolist()) for index, inputs in READ.entries if index == 7}
    assert len(versions) == 3 * 2
    assert torch.equal(fp.run(e).parameters, first.parameters)
    assert torch.equal(torch.get_rng_state(), state)


def test_a_source_reads_the_same_in_any_cohort():
    federation = Federation(lazy(Noisy(), **LOCAL).setup, torch.device("cpu"))
    start = federation.parameters_at("untrained")
    apart = [honest_reply(federation, start, 2, index, 2).rows.dense() for index in range(2)]
    assert torch.equal(torch.cat(apart), honest_reply(federation, start, 2).rows.dense())


def test_a_round_reads_only_its_own_data():
    large = Noisy(100_000)
    large.targets = np.arange(100_000) % 3
    READ.entries.clear()
    fp.run(lazy((large, Noisy(10)), sources=1000, sampled=2, batch=4, local={"steps": 2}))
    assert len(READ.entries) < 400


def test_what_cannot_be_read_lazily_is_refused():
    class Stream(IterableDataset):
        def __iter__(self):
            yield torch.zeros(3), 0

    with pytest.raises(ConfigError, match="can be indexed"):
        lazy(Stream())
    with pytest.raises(ConfigError, match="lazy is for a torch Dataset"):
        lazy("linear")
