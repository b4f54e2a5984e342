import itertools
import math

import numpy as np
import pytest
import torch

import fedpoison as fp
from fedpoison.convergence import gradient_gap, rademacher_complexity, soft_margin
from fedpoison.data import AppendixD, Arrays
from fedpoison.scenarios import relu_complexity


def test_least_squares_has_a_gap_in_closed_form():
    """With no noise it is ‖(Σ̂ − I)(w − β)‖, whose peak a fine grid on the circle finds."""
    data = {"name": "linear", "size": 50, "dim": 2}
    for seed in range(3):
        e = fp.Experiment(data=data, model="linear", dtype="float64", seed=seed)
        x, angles = e.data.load(seed).train.inputs.double(), torch.linspace(0, 6.3, 20_000).double()
        misses = torch.stack([angles.cos(), angles.sin()], 1) - e.data.true_model
        peak = float((misses @ (x.T @ x / 50 - torch.eye(2))).norm(dim=1).max())
        assert 0.999 * peak <= gradient_gap(e) <= 1.0001 * peak


def test_over_an_l1_ball_the_gap_peaks_at_a_corner_and_is_measured_in_linf():
    e = fp.Experiment(
        data={"name": "linear", "size": 40, "dim": 5}, model="linear", constraint="l1"
    )
    x = e.data.load(0).train.inputs.double()
    misses = torch.cat([torch.eye(5), -torch.eye(5)]) - e.data.true_model
    peak = float((misses @ (x.T @ x / 40 - torch.eye(5))).abs().max())
    assert gradient_gap(e, starts=8) == pytest.approx(peak, rel=1e-3)


@pytest.mark.parametrize(
    ("model", "data"), [("glm", "bounded-binary"), ("robust-regression", "bounded-real")]
)
def test_the_smooth_gap_falls_as_the_root_of_n_whatever_d_is(model, data):
    def gap(size, dim):
        e = fp.Experiment(
            data={"name": data, "size": size, "dim": dim},
            model=model,
            constraint={"name": "l2", "radius": 3},
        )
        return np.mean([gradient_gap(e.replace(seed=s), starts=0, steps=6) for s in range(4)])

    assert math.log(gap(6400, 50) / gap(100, 50), 64) == pytest.approx(-0.5, abs=0.1)
    assert gap(100, 10_000) < 1.2 * gap(100, 10)


def test_the_relu_s_complexity_grows_as_the_root_of_dn_and_a_margin_cures_it():
    def complexity(size, dim, margin=0):
        e = fp.Experiment(data=AppendixD(size=size, dim=dim), model="relu")
        return relu_complexity.complexity(e, margin)["complexity"]

    base = complexity(729, 27)
    assert math.log(complexity(6561, 27) / base, 9) == pytest.approx(0.5, abs=0.1)
    assert math.log(complexity(729, 243) / base, 9) == pytest.approx(0.5, abs=0.1)
    assert complexity(729, 243, 0.03) < 1.5 * math.sqrt(729)


def test_the_witnesses_reach_the_supremum_over_every_pattern():
    data = AppendixD(size=18, dim=6)
    e, rows = fp.Experiment(data=data, model="relu"), data.load(0).train.inputs
    peaks = []

    def candidates(signs):
        patterns = torch.tensor([*itertools.product((0, 1), repeat=6)]).repeat_interleave(3, 1)
        peaks.append(float(((patterns * signs) @ rows).norm(dim=1).max()))
        return relu_complexity.witnesses(data, signs)

    found = rademacher_complexity(e, starts=0, candidates=candidates)
    assert found == pytest.approx(np.mean(peaks), rel=1e-5)


def test_the_soft_margin_counts_cosines():
    inputs = np.array([[1.0, 0], [0, 2], [3, 3], [-1, 3**0.5]])
    labels = np.array([0, 1, 1, 0])
    e = fp.Experiment(
        data=Arrays(inputs=inputs, labels=labels, test_inputs=inputs, test_labels=labels),
        model="relu",
    )
    profile = soft_margin(e, [5, 0], [0, 0.4, 0.6, 0.8, 1])
    assert profile.tolist() == [0.25, 0.25, 0.5, 0.75, 1]


def test_a_user_s_module_gets_the_same_estimates_as_the_model_that_it_equals():
    settings = {"data": {"name": "logistic", "size": 100, "dim": 4}, "dtype": "float64"}
    module = torch.nn.Linear(4, 1, bias=False)
    torch.nn.init.zeros_(module.weight)
    own, ours = (fp.Experiment(model=model, **settings) for model in (module, "logistic"))
    w = [1, -2, 0.5, 3]
    assert soft_margin(own, w).equals(soft_margin(ours, w))
    assert rademacher_complexity(own, draws=3) == pytest.approx(
        rademacher_complexity(ours, draws=3), rel=0.02
    )
    assert gradient_gap(own) == pytest.approx(gradient_gap(ours), rel=0.35)  # 1,600 data stand in


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda e: soft_margin(e, [1, 2]), "takes 27 finite parameters"),
        (lambda e: soft_margin(e, [1] * 27, [2]), "from 0 to 1"),
        (lambda e: rademacher_complexity(e, draws=0), "draws must be a whole number from 1"),
        (gradient_gap, "no test set"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(fp.ConfigError, match=message):
        call(fp.Experiment(data="appendix-d", model="relu"))


def test_sources_with_their_own_labels_are_refused():
    data = {"name": "linear", "size": 40, "dim": 3, "heterogeneity": 1}
    with pytest.raises(fp.ConfigError, match="one distribution"):
        gradient_gap(fp.Experiment(data=data, model="linear", sources=4))
