"""A run stops early, and is called converged, only when later rounds would change nothing."""

import numpy as np
import pytest
import torch

import fedpoison as fp
from fedpoison.clients import IPM, Attack
from fedpoison.gradients import Dense
from fedpoison.strategies import Aggregate, FLTrust, Mean

EASY = {"strategy": "mean", "rounds": 200, "tolerance": 1e-3}


class Late(IPM):
    def gradients(self, view):
        return view.honest.mean() + (view.round > 190)


class Waking(Mean):
    def aggregate(self, gradients, state, context):
        return Aggregate(gradients.mean() + (context.round > 190))


@pytest.mark.parametrize("stop", [{}, {"tolerance": 0, "stop_norm": 0.01}])
@pytest.mark.parametrize(
    "changes",
    [
        {"attack": Late()},
        {"poisons": 0, "strategy": Waking()},
        {"poisons": 0, "strategy": {"name": "arc", "then": Waking()}},
    ],
)
def test_what_starts_late_is_waited_for(small, changes, stop):
    result = fp.run(small(**EASY | changes | stop))
    assert (result.status, result.rounds) == ("unconverged", 200)
    assert result.history["error"][190] < 1e-6 < 1e-3 < result.metrics["error"]


def test_a_run_stops_if_its_rule_and_attack_are_known_to_be_steady(small):
    class Plain(Attack):
        knows = IPM.knows

        def gradients(self, view):
            return -2 * view.honest.mean()

    class Declared(Plain):
        same_each_round = True

    results = [fp.run(small(attack=attack, **EASY)) for attack in ("ipm", Declared, Plain)]
    assert {result.status for result in results} == {"converged"}
    assert results[0].rounds == results[1].rounds < results[2].rounds == 200


def test_trusting_nobody_is_not_convergence(small):
    class Distrustful(FLTrust):
        same_each_round = True

        def aggregate(self, gradients, state, context):
            against = -context.server_gradient.expand(len(gradients), -1)
            return super().aggregate(Dense(against), state, context)

    result = fp.run(small(strategy=Distrustful(), sources=4, poisons=0))
    assert (result.history["aggregate_norm"][1:] == 0).all()
    assert (result.status, result.rounds) == ("unconverged", 20)


def test_fltrust_s_server_takes_the_clients_local_steps(small):
    experiment = small(strategy="fltrust", sources=4, poisons=0, local_steps=5, rounds=1)
    own = experiment.data.draw(100, 0, "server's data")
    x, y, model = own.inputs.double().numpy(), own.labels.numpy(), np.zeros(12)
    for _ in range(5):
        model = model - 0.2 * x.T @ (x @ model - y) / 100
    seen = []

    class Watching(FLTrust):
        def aggregate(self, gradients, state, context):
            seen.append(context.server_gradient)
            return super().aggregate(gradients, state, context)

    fp.run(experiment.replace(strategy=Watching()))
    torch.testing.assert_close(seen[0], torch.from_numpy(-model / 0.2))


def test_the_metrics_can_be_the_mean_of_the_last_evaluations(small):
    result = fp.run(small(batch=10, evaluate_every=6, average_last=3))
    assert result.metrics["error"] == pytest.approx(result.history["error"][[12, 18, 20]].mean())
