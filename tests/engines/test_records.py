"""What a run's history says of its attack and its rule."""

from pathlib import Path

import pandas as pd
import pytest

import fedpoison as fp
from fedpoison.clients import SignFlip
from fedpoison.strategies import Aggregate, Mean
from tests.spies import timeless

NAMES = ["loss", "accuracy", "aggregate_norm", "lr", "dropped", "peak", "honest_distance", "round"]
NETWORK = {"data": "logistic(size=60, dim=4)", "model": "mlp(width=3)", "evaluate_every": 5}


class Noting(SignFlip):
    def gradients(self, view):
        view.diagnostics.update(dict.fromkeys([*NAMES, "shared", "mine"], 1e30))
        return super().gradients(view)


class Telling(Mean):
    def aggregate(self, gradients, state, context):
        plain = super().aggregate(gradients, state, context)
        return Aggregate(plain.vector, None, dict.fromkeys([*NAMES, "shared"], -7), plain.weights)


def test_a_diagnostic_never_takes_another_number_s_name(small):
    plain = fp.run(small(attack="sign-flip", strategy="mean", **NETWORK))
    noted = fp.run(small(attack=Noting(), strategy=Telling(), **NETWORK))
    assert (noted.status, noted.metrics) == (plain.status, plain.metrics)
    pd.testing.assert_frame_equal(
        timeless(noted.history[plain.history.columns]), timeless(plain.history)
    )
    assert dict(noted.history.drop(columns=plain.history.columns).loc[1]) == {
        **{f"attack.{name}": 1e30 for name in [*NAMES, "shared"]},
        **{f"strategy.{name}": -7 for name in NAMES},
        "mine": 1e30,
        "shared": -7,
    }


def test_the_user_is_told_when_every_poison_is_dropped(small, cli):
    with pytest.warns(UserWarning, match="every poison held NaN or infinity.* 20 of 20 rounds"):
        fp.run(small(attack="ipm(scale=1e300)", dtype="float32"))
    options = ["--strategy", "cwmed", "--attack", "ipm(scale=1e300),alie", "--set", "rounds=2"]
    printed = cli("compare", *options, "--seeds", 1, "--jobs", 1, "--out", ".").output
    for text in (printed, Path("table.md").read_text(), cli("report", ".").output):
        assert text.count("every poison held NaN") == 1
        assert "Under ipm(scale=1e+300), every" in text
