"""Who attacks when: compromised sources, attack rounds, and placed attackers."""

import numpy as np
import pytest
import torch
from torch import nn

import fedpoison as fp
from fedpoison.clients import Attack, Knowledge
from fedpoison.clients.attacks.published_backdoors import DBA
from fedpoison.strategies import Aggregate, Rule
from tests.pictures import LOCAL, experiment, run
from tests.spies import roster_of, timeless

DROPOUT = nn.Sequential(nn.Flatten(), nn.Dropout(0.3), nn.Linear(100, 3))
WAYS = {
    "updates": {},
    "sampled, with momentum": {"sampled": 4, "momentum": 0.5},
    "gradients, with momentum": {"local": None, "momentum": 0.5, "strategy": "cwmed"},
    "dropout, weighted": {"model": DROPOUT, "strategy": "mean(weighted=true)"},
}


@pytest.mark.parametrize("way", WAYS)
def test_compromised_sources_that_behave_are_the_sources_of_a_plain_run(way):
    plain, behaving = run(**WAYS[way], compromised=False, poisons=0), run(**WAYS[way])
    torch.testing.assert_close(behaving.parameters, plain.parameters, rtol=0, atol=1e-13)
    assert behaving.sources["compromised"].sum() == 2


@pytest.mark.parametrize("attack", ["dba", "alie", "a3fl(poison=tuned(passes=1))"])
@pytest.mark.parametrize(
    "way",
    [
        {"sampled": 5, "placed": 2, "strategy": "foolsgold"},
        {"compromised": False, "momentum": 0.5, "strategy": "bucketing+cwmed"},
        {"compromised": False, "sources": None, "partition": "iid", "local": None},
    ],
    ids=["placed", "added", "per datum"],
)
def test_before_its_first_attack_round_a_run_is_exactly_one_whose_attackers_behave(way, attack):
    behaving = timeless(run(**way, attack="benign", rounds=4).history)
    attacked = run(**way, attack=attack, attack_rounds=[4], rounds=4).history[behaving.columns]
    assert attacked[:4].equals(behaving[:4])
    assert attacked["loss"][4] != behaving["loss"][4]


class Noting(Attack):
    knows = Knowledge.OWN_DATA

    def data(self, view, samples):
        SEEN.append((view.round, view.attackers, samples.owners, samples.inputs))
        return samples


SEEN = []


@pytest.fixture
def seen():
    SEEN.clear()
    return SEEN


@pytest.mark.parametrize(
    ("given", "rounds"),
    [
        ({"first": 2, "last": 7, "every": 2}, [2, 4, 6]),
        ({"FIRST": 7}, [7, 8]),
        ([5, 2, 5], [2, 5]),
        ("Never", []),
    ],
)
def test_an_attack_is_asked_in_its_rounds_alone(seen, given, rounds):
    run(attack=Noting, attack_rounds=given, rounds=8)
    assert sorted({round for round, *_ in seen}) == rounds


@pytest.mark.parametrize("way", [{}, {"local": None}, {"poison_data": {"fixed": True}}])
def test_each_datum_tells_which_attacker_owns_it(seen, way):
    e = experiment(attack=Noting, poisons=3, sampled=6, **way)
    fp.run(e)
    roster = roster_of(e)
    held = [roster.shares[source] for source in roster.population.attackers]
    assert len({len(share) for share in held}) == 3
    for _, _, owners, inputs in seen:
        for owner, datum in zip(owners, inputs, strict=True):
            assert datum[0] in roster.dataset.train.inputs[held[owner], 0]
    assert {int(owner) for _, _, owners, _ in seen for owner in owners} == {0, 1, 2}


def test_an_attack_that_changes_nothing_trains_unequal_sources_as_the_honest_do():
    class Idle(Attack):
        knows = Knowledge.OWN_DATA

        def local_gradients(self, view, parameters, gradients):
            assert len(parameters) == len(gradients) == view.poisons
            return gradients

        def local_parameters(self, view, parameters):
            return parameters

    local = {"epochs": 2, "optimizer": {"lr": 0.1, "momentum": 0.9}}
    for way in ({"local": local}, {"local": None, "local_steps": 3}):
        way |= {"poisons": 4, "batch": 5, "rounds": 2}
        torch.testing.assert_close(run(attack=Idle, **way).parameters, run(**way).parameters)


@pytest.mark.parametrize("compromised", [True, False])
def test_placed_attackers_take_turns_and_the_round_keeps_its_size(compromised):
    window = {"first": 3, "last": 9, "every": 2}
    e = experiment(attack="dba", poisons=3, sampled=4, rounds=40, compromised=compromised)
    placed = roster_of(e.replace(placed=1, attack_rounds=window)).population
    by_chance = roster_of(e.replace(sample_attackers=True)).population
    assert [placed.plan(r).attackers.tolist() for r in (3, 5, 7, 9)] == [[0], [1], [2], [0]]
    for round in range(1, 41):
        _, honest, attackers, _ = placed.plan(round)
        assert len({*honest, *placed.attackers[attackers]}) == 4 == len(honest) + len(attackers)
        assert not np.isin(honest, placed.attackers).any()
        if round not in (3, 5, 7, 9):
            assert honest.tolist() == by_chance.plan(round).honest.tolist()
    assert len({len(by_chance.plan(round).attackers) for round in range(1, 41)}) > 2


def test_the_seed_draws_the_compromised_and_more_of_them_include_the_fewer():
    def drawn(**changes):
        return set(roster_of(experiment(**changes)).population.attackers)

    assert drawn(poisons=2) < drawn(poisons=5)
    assert len({frozenset(drawn(seed=seed)) for seed in range(6)}) > 3


class Watching(Rule):
    """Rejects everyone, so that the model stays and a source's row is the same in each round."""

    @property
    def server_data(self):
        return 10

    def aggregate(self, gradients, state, context):
        SEEN.append((context, gradients.dense(), context.evaluate(context.parameters)))
        return Aggregate(0 * gradients.mean(), rejected=torch.ones(len(gradients), dtype=bool))


@pytest.mark.parametrize("compromised", [True, False])
def test_an_id_stays_with_its_source_and_does_not_tell_who_attacks(seen, compromised):
    way = {"local": None, "batch": None, "sampled": 5, "sample_attackers": True, "rounds": 12}
    result = run(strategy=Watching, attack="label-flip", compromised=compromised, **way)
    rows = {}
    for context, sent, _ in seen:
        for id, size, row in zip(context.ids.tolist(), context.sizes, sent, strict=True):
            torch.testing.assert_close(rows.setdefault(id, (size, row)), (size, row))
    assert len(rows) == (8 if compromised else 10)
    assert result.metrics["detection_recall"] == result.metrics["false_positive_rate"] == 1
    e = experiment(attack="benign", compromised=compromised)
    ranks = [roster_of(e.replace(seed=seed)).population for seed in range(20)]
    assert len({int(own.aliases[own.attackers[0]]) for own in ranks}) > 5


def test_a_rule_is_told_the_model_and_can_try_it_on_the_server_s_data(seen):
    e = experiment(strategy=Watching, rounds=1)
    module = fp.run(e).module()
    ((context, _, (loss, outputs)),) = seen
    for name, parameter in module.named_parameters():
        assert torch.equal(context.parameters[context.layers[name]], parameter.flatten())
    held = roster_of(e).draw(10, "server's data")
    torch.testing.assert_close(outputs, module(held.inputs))
    torch.testing.assert_close(loss, nn.functional.cross_entropy(outputs, held.labels))


@pytest.mark.parametrize("rule", ["mean", "foolsgold", "flame", "multi-krum(f=0)"])
@pytest.mark.parametrize("attack", ["neurotoxin", "alie"])
def test_rounds_of_only_attackers_and_of_none_are_recorded(rule, attack):
    e = experiment(strategy=rule, attack=attack, sampled=3, poisons=4, rounds=16)
    counts = {len(roster_of(e).population.plan(round).attackers) for round in range(1, 17)}
    assert {0, 3} <= counts
    result = fp.run(e)
    assert (result.rounds, result.status) == (16, "unconverged")


def test_every_source_may_be_compromised():
    assert run(poisons=8, attack="backdoor", rounds=12).metrics["attack_success"] > 0.9


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"poisons": 9}, "poisons = 9 cannot be compromised among 8 sources"),
        ({"sources": None, "partition": "iid", "local": None}, "compromised needs `sources`"),
        ({"poison_data": {"size": 5}}, "keep their own data"),
        ({"poisons": 8, "attack": "alie"}, "no source is honest"),
        ({"attack_rounds": {"first": 7}}, "names round 7, but the run has rounds 1 to 6"),
        ({"attack_rounds": {"last": 9}}, "names round 9"),
        ({"attack_rounds": [2, 8]}, "names round 8"),
        ({"attack_rounds": [0]}, "greater than or equal to 1"),
        ({"attack_rounds": {"first": 4, "last": 2}}, "last = 2 is before first = 4"),
        ({"attack_rounds": {"frist": 4}}, "Did you mean 'first'"),
        ({"attack_rounds": 3}, "must be a table"),
        ({"placed": 1}, "placed needs `sampled`"),
        ({"placed": 3, "sampled": 4}, "more than poisons = 2"),
        ({"placed": 2, "sampled": 2, "attack": "alie"}, "placed = sampled leaves it none"),
        ({"placed": 1, "sampled": 8}, "needs 7 honest sources, but there are 6"),
        ({"strategy": "bucketing+foolsgold"}, "needs each participant's id, but after bucketing"),
        ({"strategy": "fldetector", "sampled": 7}, "every participant in every round"),
        ({"attack": "dba(epochs=2)", "local": None}, "its own epochs or rate: give `local`"),
        ({"attack": "neurotoxin", "local": LOCAL | {"optimizer": "lbfgs"}}, "lbfgs takes its own"),
    ],
)
def test_what_cannot_be_played_is_refused_before_training(changes, message):
    with pytest.raises(fp.ConfigError, match=message):
        experiment(**changes)


def test_attackers_of_unequal_sizes_train_together_as_they_would_in_step():
    class InStep(DBA):
        def local_parameters(self, view, parameters):
            return parameters

    way = {"poisons": 4, "batch": 7, "rounds": 2}
    together, in_step = (run(attack=a(epochs=2), **way).parameters for a in (DBA, InStep))
    torch.testing.assert_close(together, in_step, rtol=0, atol=1e-13)


def test_fixed_poisons_are_chosen_for_all_attackers_after_some_have_behaved(small):
    class Reversed(Attack):
        knows = Knowledge.OWN_DATA

        def gradients(self, view):
            return -view.own.dense()

    way = {"sources": 9, "sampled": 7, "compromised": True, "momentum": 0.5, "rounds": 5}
    fixed = {"level": "data", "poison_data": {"fixed": True}, "attack_rounds": {"first": 4}}
    assert len(fp.run(small(attack=Reversed, **way, **fixed)).poisons) == 3
