"""Each row's count of data stays with that row."""

import numpy as np
import pytest
import torch
from flwr.app import MetricRecord, RecordDict

import fedpoison as fp
from fedpoison.clients import Attack, Knowledge
from fedpoison.errors import ConfigError
from fedpoison.gradients import Dense
from fedpoison.strategies import Aggregate, Context, Rule
from fedpoison.strategies.flower import RobustStrategy
from tests.strategies.test_flower import one_round, record

WEIGHTED = "mean(weighted=true)"


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("before", ["", "nnm(f=0)+", "arc(f=0)+"])
def test_a_weighted_mean_is_numpy_s_of_the_finite_rows(seed, before):
    chance = np.random.default_rng(seed)
    rows, sizes = chance.standard_normal((9, 4)), chance.integers(1, 1000, 9).astype(float)
    kept = np.arange(9) != chance.integers(9)
    rows[~kept, 2] = np.nan
    context = Context(sizes=torch.tensor(sizes))
    ours = Rule.resolve(before + WEIGHTED).apply(Dense(torch.tensor(rows)), None, context).vector
    weights = None if before.startswith("nnm") else sizes[kept]  # NNM makes all rows their mean
    np.testing.assert_allclose(ours, np.average(rows[kept], axis=0, weights=weights))


def test_a_weighted_mean_of_sources_is_the_mean_of_their_data(small):
    pooled = small(strategy="mean", poisons=0)
    unequal = pooled.replace(sources=3, partition={"sizes": [1, 3, 8], "name": "iid"})
    torch.testing.assert_close(
        fp.run(unequal.replace(strategy=WEIGHTED)).parameters, fp.run(pooled).parameters
    )
    assert not torch.allclose(fp.run(unequal).parameters, fp.run(pooled).parameters)


@pytest.mark.parametrize(("claim", "seen"), [(None, [7, 7]), (500, [500, 500]), ([1, -3], [1, 0])])
def test_an_attacker_claims_its_true_count_unless_it_says_otherwise(small, claim, seen):
    told, probed = [], []

    class Boasting(Attack):
        knows = Knowledge.HONEST_GRADIENTS | Knowledge.DEFENCE

        def gradients(self, view):
            if claim is not None:
                view.claim(claim)
            probed.append(view.probe(view.parameters + 1))
            return view.parameters + 1

    class Counting(Rule):
        def aggregate(self, gradients, state, context):
            told.append(sorted(context.sizes.tolist()))
            return Aggregate(gradients.weighted_sum(context.sizes / 1000))

    e = small(strategy=Counting, attack=Boasting, sources=3, poisons=2, poison_data={"size": 7})
    result = fp.run(e.replace(rounds=1))
    assert told == [sorted([40, 40, 40, *seen])] * 2
    torch.testing.assert_close(result.parameters, -0.2 * probed[0])


@pytest.mark.parametrize(
    ("sizes", "expected"), [("claimed", 3.25), ({2: 1, 3: 1}, 2.5), (lambda node: 3 - node, 1)]
)
def test_a_flower_app_says_where_the_counts_come_from(sizes, expected):
    bodies = [
        [RecordDict({"arrays": record(w=[w]), "metrics": MetricRecord({"num-examples": n})})]
        for w, n in [(1.0, 1), (4.0, 3)]
    ]
    arrays, _ = one_round(RobustStrategy(WEIGHTED, sizes=sizes), record(w=[0.0]), bodies)
    assert arrays["w"].numpy() == [expected]
    with pytest.raises(ConfigError, match="pass sizes="):
        RobustStrategy(WEIGHTED)
