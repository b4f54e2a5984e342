"""Law 1: a small run equals a short, plain float64 simulator."""

import numpy as np
import pytest
import torch
from hypothesis import assume

import fedpoison as fp
from tests.laws import generated, plain, plain_parts
from tests.laws.draws import Draws


def is_defined(e):
    """Whether the tests have a plain definition of all that it uses. A new key is taken to."""
    attack, rules = e.attack and e.attack.label(), plain.chain(e.strategy)
    plain_backdoor = not hasattr(e.attack, "share") or not (
        e.attack.training or (e.attack.poison and attack != "class-flip")
    )
    return (
        e.model.label() in ("linear", "logistic", "softmax", "mlp")
        and all(link.label() in plain_parts.RULES for link in rules)
        and len({link.f for link in rules if getattr(link, "f", None) is not None}) < 2
        and all(getattr(link, "max_iterations", 2000) == 2000 for link in rules)
        and not any(getattr(link, "tolerance", None) for link in rules)
        and attack in (None, *plain_parts.SENT, *plain_parts.TRAINED)
        and plain_backdoor
        and (attack != "class-flip" or getattr(e.attack.poison, "name", "") == "relabel")
        and (e.level == "gradient" or not e.attack or e.attack.data_only)
        and not e.poison_data.bounds_or_fixes
        and e.method.algorithm.label() in ("fedavg", "fedsgd", "ditto", "fedper")
        and e.loss is None
        and e.augment is None
        and e.dtype == "float64"
    )


def is_settled(experiment, draws, rounds, expected):
    """Whether rounding and ties leave the answer alone. If not, there are several right ones."""
    for seed in range(6):
        other = plain.Simulator(experiment, draws, np.random.default_rng(seed)).run(rounds)
        if not torch.allclose(other, expected, rtol=1e-7, atol=1e-7):
            return False
    return True


def law(settings, chance):
    result = generated.run(settings)
    assume(result is not None and result.status != "diverged")
    experiment = fp.Experiment(**settings)
    assume(is_defined(experiment))  # which the first task and federation need not be
    draws = Draws(experiment)
    try:
        expected = (simulator := plain.Simulator(experiment, draws)).run(result.rounds)
    except plain.TooFewRows:
        assume(False)
    if not torch.allclose(result.parameters, expected, rtol=1e-6, atol=1e-6):
        assume(is_settled(experiment, draws, result.rounds, expected))
    torch.testing.assert_close(result.parameters, expected, rtol=1e-6, atol=1e-6)
    if experiment.setup.has_personal_models:
        for source in set(range(experiment.sources)) - set(experiment.population.attackers):
            own, kept = result.module(source=source).parameters(), simulator.kept[source]
            found = torch.nn.utils.parameters_to_vector(own)[-len(kept) :]
            torch.testing.assert_close(found, kept, rtol=1e-5, atol=1e-5)
    elif draws.test:
        loss = plain.loss(experiment, result.parameters, draws.test.inputs, draws.test.labels)
        assert result.history["loss"].iloc[-1] == pytest.approx(float(loss))


@generated.sampled(60)
def test_a_run_equals_the_plain_simulator(count):
    generated.check(law, count, is_defined)
