"""Model replacement replaces the model, and a share is each attacker's share."""

import numpy as np
import pytest
import torch
from torch import nn

import fedpoison as fp
from fedpoison.clients.backdoors import Patch
from fedpoison.data import Arrays

INPUTS = np.random.default_rng(0).random((300, 1, 3, 3))
DATA = Arrays(inputs=INPUTS, labels=INPUTS[:, 0, 0].argmax(1))


def network(norm):
    torch.manual_seed(0)
    middle = nn.BatchNorm1d(5) if norm else nn.Identity()
    return nn.Sequential(nn.Flatten(), nn.Linear(9, 5), middle, nn.Tanh(), nn.Linear(5, 3))


def experiment(**changes):
    """The honest hardly move, so the global model must become the attacker's."""
    settings = {"data": DATA, "model": network(False), "sources": 5, "compromised": True}
    settings |= {"poisons": 1, "local": {"epochs": 1, "optimizer": {"lr": 1e-12}}}
    settings |= {"attack": "model-replacement(size=1, epochs=3, lr=0.5)", "dtype": "float64"}
    settings |= {"partition": "iid(spread=9)", "rounds": 9, "attack_rounds": [9]}
    return fp.Experiment(**settings | changes)


@pytest.mark.parametrize(
    "server",
    [
        {"strategy": "mean(weighted=true)"},
        {"strategy": "fedavg"},
        {"optimizer": {"lr": 0.7, "schedule": "exponential(gamma=0.5)"}},
        {"optimizer": {"lr": 2, "schedule": "cosine"}, "strategy": "rlr(threshold=0)+fedavg"},
    ],
    ids=str,
)
def test_replacement_lands_on_the_attacker_s_model(server):
    start = fp.run(experiment(attack_rounds="never")).parameters
    unscaled = fp.run(experiment(attack="backdoor(size=1, epochs=3, lr=0.5)")).parameters
    theirs = start + 5 * (unscaled - start)
    torch.testing.assert_close(fp.run(experiment(**server)).parameters, theirs)


def test_replacement_brings_the_attacker_s_statistics():
    def mean(**changes):
        result = fp.run(
            experiment(model=network(True), rounds=1, **{"attack_rounds": [1]} | changes)
        )
        return result.state_dict()["2.running_mean"]

    attack = "backdoor(size=1, epochs=3, lr=0.5)"
    alone = {"attack": attack, "sampled": 1, "placed": 1}
    theirs, honest_part = mean(**alone), mean(attack=attack) - mean(**alone) / 5
    torch.testing.assert_close(mean(), theirs + honest_part)


def test_replacement_is_refused_where_no_factor_replaces_the_model():
    with pytest.raises(fp.ConfigError, match="known multiple"):
        experiment(optimizer="adam")


@pytest.mark.parametrize("share", [0.01, 0.07, 0.5])
def test_each_attacker_poisons_its_share_however_small(share):
    owners = []

    class Counting(Patch):
        def marked(self, inputs, who, aim):
            owners.extend([] if who is None else who.tolist())
            return inputs

    attack = {"name": "backdoor", "poison": Counting(size=1), "share": share}
    keys = {"sources": 5, "poisons": 4, "batch": 8, "rounds": 50}
    fp.run(fp.Experiment(data=DATA, model="softmax", attack=attack, **keys))
    assert np.bincount(owners, minlength=4).tolist() == [round(share * 8 * 50)] * 4
