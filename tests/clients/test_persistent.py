"""Attacks that keep to one way over many rounds."""

import numpy as np
import pytest
import torch

import fedpoison as fp
from fedpoison.clients import Attack, Knowledge, Persistent
from fedpoison.clients.attacks.auto import Auto
from fedpoison.clients.attacks.directions import DIRECTIONS
from fedpoison.clients.tools.tracking import tracked
from fedpoison.rounds.federation import Federation
from fedpoison.rounds.loop import Training
from fedpoison.strategies import Aggregate, Rule
from fedpoison.support import trees

CPU = torch.device("cpu")
NETWORK = {
    "data": {"name": "logistic", "size": 240, "dim": 6},
    "model": "mlp(width=4)",
    "sources": 8,
    "poisons": 2,
    "batch": 10,
}


def training(experiment):
    return Training(federation := Federation(experiment.setup, CPU)), federation.server


def watched(experiment):
    """Each round's model, honest rows and poisons."""
    rounds, seen = Federation(experiment.setup, CPU).rounds(), []

    def step(plan, honest, poisons):
        model = rounds.server.parameters.numpy().copy()
        seen.append((model, honest.rows.dense().numpy(), poisons.rows.dense().numpy()))
        return rounds.step(plan, honest, poisons)

    for round in range(1, experiment.rounds + 1):
        rounds.play(round, step)
    return seen


def unit(vector):
    return vector / np.linalg.norm(vector)


@pytest.mark.parametrize("seed", range(5))
def test_tracking_follows_a_cliff_that_drifts_and_jumps_with_few_probes(seed):
    walk = np.random.default_rng(seed).normal(0, 0.03, 200).cumsum()
    cliffs, memory = np.exp(walk + np.repeat([0, -0.7, 1, 0.5], 50)), {}
    found = [tracked(lambda s, _, c=cliff: s * (s <= c), 1, memory) for cliff in cliffs]
    shares = np.array([own.scale for own in found]) / cliffs
    assert (shares <= 1).all()
    assert shares.mean() > 0.85
    assert np.mean([own.probes for own in found]) < 3.3


def test_tracking_finds_a_far_peak_in_another_form():
    def gain(scale, form):
        return -abs(np.log(scale)) if form == 0 else 2 - abs(np.log(scale / 23))

    memory = {}
    found = [tracked(gain, 2, memory) for _ in range(3)][-1]
    assert (found.scale, found.form) == (pytest.approx(23, rel=0.1), 1)


@pytest.mark.parametrize("direction", ["start", "shrink", "grow", "unbalance", "signs"])
def test_each_direction_is_as_defined(small, direction):
    rounds = [*watched(small(**NETWORK, attack=Persistent(direction=direction, scale=2), rounds=3))]
    pushes = [honest.mean(0) - poisons[0] for _, honest, poisons in rounds]
    model, honest, _ = rounds[-1]
    body = 6 * 4 + 4
    expected = {
        "start": rounds[0][0] - model,
        "shrink": -model,
        "grow": model,
        "unbalance": np.concatenate([unit(np.ones(body)), -2 * unit(model[body:])]),
        "signs": np.sign(pushes[0]) * honest.std(0),
    }[direction]
    np.testing.assert_allclose(
        pushes[-1], 2 * honest.var(0).sum() ** 0.5 * unit(expected), atol=1e-12
    )


def test_the_variance_direction_settles_on_the_top_one(small):
    still = small(
        sources=6, attack="persistent(direction=variance, scale=1)", optimizer={"lr": 1e-12}
    )
    *_, (_, honest, poisons) = watched(still.replace(rounds=300))
    top = np.linalg.svd(honest - honest.mean(0))[2][0]
    assert abs(unit(poisons[0] - honest.mean(0)) @ top) > 0.999


def test_attackers_send_unlike_rows_where_like_ones_are_caught(small):
    histories = {
        rule: fp.run(small(**NETWORK, strategy=rule, attack="persistent", rounds=5)).history
        for rule in ("foolsgold", "geomed")
    }
    assert histories["foolsgold"]["split"][1:].all()
    assert (histories["foolsgold"]["attackers_kept"][1:] == 2).all()
    assert not histories["geomed"]["split"][1:].any()


@pytest.mark.parametrize("direction", DIRECTIONS)
def test_a_blind_attack_is_told_nothing_of_the_honest_or_the_rule(small, direction):
    attack = Persistent(direction=direction, blind=True)
    assert attack.knows == Knowledge.OWN_DATA
    alone = small(**{**NETWORK, "poisons": 1}, attack=attack, rounds=1)
    assert all(np.isfinite(poisons).all() and poisons.any() for *_, poisons in watched(alone))


@pytest.mark.parametrize("attack", [*Auto().members, "persistent(direction=variance)"], ids=str)
def test_a_resumed_attack_gives_the_same_bits_with_state_local_and_sampling(small, attack):
    recipe = {"local": {"steps": 2}, "sampled": 6, "sample_attackers": True, "rounds": 8}
    experiment = small(**NETWORK, **recipe, strategy="centered-clipping", attack=attack)
    (first, *_), (second, *_) = training(experiment), training(experiment)
    for _ in range(4):
        first.play()
    second.restore(trees.unflatten(trees.flatten(first.checkpoint()), CPU))
    while (status := second.play()) is None:
        pass
    assert torch.equal(second.result(status).parameters, fp.run(experiment).parameters)


def test_mpaf_is_the_scaled_update_to_the_untrained_model(small):
    rounds = [*watched(small(**NETWORK, attack="mpaf(scale=7)", optimizer={"lr": 0.25}, rounds=3))]
    for model, _, poisons in rounds:
        np.testing.assert_allclose(-0.25 * poisons[0], 7 * (rounds[0][0] - model))
    with pytest.raises(fp.ConfigError, match="has a target"):
        small(attack="optimal+mpaf")


def test_poisonedfl_follows_its_definition_and_backs_off_when_it_fails(small):
    class FirstNine(Rule):
        def aggregate(self, gradients, state, context):
            return Aggregate(gradients.select(slice(9)).mean())

    data = {"name": "linear", "size": 200, "dim": 40}
    settings = {
        "data": data,
        "sources": 9,
        "strategy": FirstNine,
        "local": {"steps": 1},
        "batch": 5,
    }
    experiment = small(**settings, attack="poisonedfl(scale=1.2, period=3)", rounds=13)
    models, _, poisons = zip(*watched(experiment), strict=True)
    updates, scale = [-rows[0] for rows in poisons], 1.2
    assert not updates[0].any()
    signs = np.sign(updates[1])
    for t in range(1, 13):
        if (
            t % 3 == 0
            and (np.sign(models[t] - models[t - 3]) == signs).sum() < 20 + 1.163 * 40**0.5
        ):
            scale *= 0.7 if scale * 0.7 >= 0.5 else 1
        step = models[t] - models[t - 1]
        length = np.linalg.norm(step)
        sizes = abs(step - updates[t - 1] * length / (np.linalg.norm(updates[t - 1]) + 1e-300))
        np.testing.assert_allclose(updates[t], scale * length * signs * unit(sizes), atol=1e-12)
    assert scale == pytest.approx(1.2 * 0.7**2)
    assert Attack.resolve("poisonedfl").knows == Knowledge.NOTHING
