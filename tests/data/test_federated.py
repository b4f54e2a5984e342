"""Partitions, momentum and sampling."""

import numpy as np
import pytest
import torch

import fedpoison as fp
from fedpoison.clients import Attack, Knowledge
from fedpoison.data.partitions import IID
from fedpoison.data.partitions.dirichlet import Dirichlet
from fedpoison.data.partitions.shards import Shards
from fedpoison.rounds.federation import Federation
from tests.names import ATTACKS_ON_ANY_DATA, RULES

LABELS = np.arange(100) % 4


@pytest.mark.parametrize(
    "partition",
    [*(Dirichlet(alpha=a) for a in (0.01, 0.1, 1, 100)), Shards(), IID(), IID(spread=1e6)],
    ids=repr,
)
@pytest.mark.parametrize("sources", [5, 50])
def test_a_partition_is_disjoint_complete_and_leaves_none_empty(partition, sources):
    for seed in range(20):
        shares = partition.split(LABELS, sources, np.random.default_rng(seed))
        assert sorted(np.concatenate(shares)) == list(range(100))
        assert len(shares) == sources
        assert 0 < min(map(len, shares)) <= max(map(len, shares)) <= partition.largest(100, sources)


@pytest.mark.parametrize("alpha", [0.1, 1, 10])
def test_dirichlet_shares_have_its_variance(alpha):
    labels = np.arange(200_000) % 400
    shares = Dirichlet(alpha=alpha).split(labels, 5, np.random.default_rng(0))
    fractions = np.array([np.bincount(labels[share], minlength=400) for share in shares]) / 500
    assert fractions.var() == pytest.approx(0.2 * 0.8 / (5 * alpha + 1), rel=0.1)


@pytest.mark.parametrize(
    ("classes", "size", "alpha"), [(100, 20, 1e3), (62, 30, 1e3), (10, 130, 1e5)]
)
def test_a_large_alpha_is_nearly_even_however_small_the_classes(classes, size, alpha):
    labels = np.arange(classes * size) % classes
    shares = Dirichlet(alpha=alpha).split(labels, 100, np.random.default_rng(0))
    assert sorted(np.concatenate(shares)) == list(range(len(labels)))
    assert max(abs(len(share) - len(labels) / 100) for share in shares) < 3
    assert max(np.bincount(labels[share]).max() for share in shares) <= size // 100 + 1


@pytest.mark.parametrize("alpha", [0.1, 0.9, 5])
@pytest.mark.parametrize(("size", "sources"), [(140, 20), (500, 100), (6000, 100)])
def test_large_classes_are_cut_at_their_rounded_proportions(alpha, size, sources):
    labels, stream = np.arange(10 * size) % 10, np.random.default_rng(0)
    shares = Dirichlet(alpha=alpha).split(labels, sources, np.random.default_rng(0))
    plain = [[] for _ in shares]
    for label in range(10):
        members = stream.permutation(np.flatnonzero(labels == label))
        edges = np.rint(size * stream.dirichlet([alpha] * sources).cumsum()).astype(int)
        for own, part in zip(plain, np.split(members, edges[:-1]), strict=True):
            own.extend(part)
    moved = sum(len(set(own) - set(share)) for own, share in zip(plain, shares, strict=True))
    assert moved == plain.count([])


def test_a_source_with_two_shards_has_at_most_two_labels():
    shares = Shards().split(LABELS, 10, np.random.default_rng(0))
    assert max(len(set(LABELS[share])) for share in shares) == 2


def test_momentum_is_each_source_s_own(small):
    experiment = small(sources=7, poisons=0, strategy="cwmed", momentum=0.8)
    federation = Federation(experiment.setup, torch.device("cpu"))
    alpha, momentum = torch.zeros(12, dtype=torch.float64), 0
    for _ in range(20):
        momentum = 0.8 * momentum + 0.2 * federation.honest_at(alpha).dense()
        alpha = alpha - 0.2 * momentum.median(0).values
    torch.testing.assert_close(fp.run(experiment).parameters, alpha)


def test_an_attacker_sees_only_the_sampled_and_nothing_stale(small):
    seen = []

    class Watcher(Attack):
        knows = Knowledge.HONEST_GRADIENTS | Knowledge.HONEST_DATA

        def gradients(self, view):
            gaps = torch.cdist(view.honest.dense(), view.honest_at(view.parameters).dense())
            seen.append((gaps < 1e-6).nonzero()[:, 1].tolist())
            return view.parameters

    experiment = small(sources=10, sampled=3, poisons=1, attack=Watcher())
    fp.run(experiment)
    roster = Federation(experiment.setup, torch.device("cpu")).roster
    assert seen == [roster.population.plan(round).honest.tolist() for round in range(1, 21)]
    assert {len(sampled) for sampled in seen} == {3}
    assert len({tuple(sampled) for sampled in seen}) > 10


def test_sampled_attackers_come_in_their_share_and_a_round_may_have_none(small):
    sampling = {"sources": 8, "poisons": 2, "sampled": 3, "sample_attackers": True}
    result = fp.run(small(strategy="mean", attack="gaussian", rounds=400, **sampling))
    weights = result.history["attacker_weight"][1:]
    assert set((3 * weights).round()) == {0, 1, 2}
    assert weights.mean() == pytest.approx(0.2, abs=0.03)


def test_the_diagnostics_of_a_known_round(small):
    history = fp.run(small(sources=7, strategy="mean", attack="sign-flip")).history[1:]
    # The aggregate is 0.4 of the honest mean.
    np.testing.assert_allclose(history["honest_distance"], 1.5 * history["aggregate_norm"])
    np.testing.assert_allclose(history["attacker_weight"], 0.3)


@pytest.mark.parametrize("sources", [None, 15])
@pytest.mark.parametrize("strategy", RULES)
@pytest.mark.filterwarnings("ignore:every poison held NaN")
@pytest.mark.long
def test_every_rule_meets_every_attack(small, strategy, sources):
    names = ATTACKS_ON_ANY_DATA - {"stationary"}
    for attack in [*sorted(names), "optimal+alie", "gradient-cancelling(steps=1)"]:
        data = {"name": "linear", "size": 30, "dim": 4}
        result = fp.run(
            small(data=data, strategy=strategy, attack=attack, sources=sources, rounds=1)
        )
        assert result.parameters.isfinite().all(), attack
