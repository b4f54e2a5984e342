"""Flower clients that collude, or that know more than the model."""

from pathlib import Path

import numpy as np
import pytest
import torch
from flwr.client import NumPyClient

import fedpoison as fp
from fedpoison.clients import Attack, Knowledge, TargetedAttack
from fedpoison.settings.keys import show

ROOT = Path(__file__).parents[2]
APP = ROOT / "examples/antimodel_app.py"


class Informed(NumPyClient):
    def __init__(self, context):
        self.state = context.state

    def told(self, name):
        return self.state[name].to_numpy_ndarrays()


class Alie(Informed):
    def fit(self, parameters, config):
        pairs = zip(self.told("honest-mean"), self.told("honest-deviation"), strict=True)
        return [mean + 1.5 * deviation for mean, deviation in pairs], 1, {}


class Jump(Informed):
    def fit(self, parameters, config):
        return self.told("target"), 1, {}


class Pull(TargetedAttack):
    def gradients(self, view):
        return (view.parameters - view.target) / view.rate


def same(small, ours, theirs, **keys):
    one, other = (fp.run(small(attack=attack, rounds=6, **keys)) for attack in (ours, theirs))
    torch.testing.assert_close(one.parameters, other.parameters, rtol=1e-9, atol=1e-12)
    assert one.metrics == pytest.approx(other.metrics)


@pytest.mark.parametrize("collude", ["true", "false"])
@pytest.mark.parametrize("rule", ["clipmean", "geomed"])
def test_the_manual_s_app_is_the_antimodel_attack(small, rule, collude):
    same(small, "antimodel", f"{APP}:app(knows=true-model, collude={collude})", strategy=rule)


def test_the_manual_shows_that_app_in_under_20_lines():
    assert APP.read_text() in (ROOT / "docs/attack.md").read_text()
    assert len(APP.read_text().splitlines()) < 20


@pytest.mark.parametrize("keys", [{}, {"model": "mlp(width=3)", "local": {"steps": 2}}], ids=str)
def test_the_honest_rows_and_the_target_come_as_models(small, keys):
    keys = keys | {"sources": 8, "strategy": "geomed"}
    alie = {"name": Alie, "knows": Knowledge.HONEST_GRADIENTS, "collude": True}
    same(small, "alie(scale=-1.5)", alie, **keys)
    same(
        small,
        Pull(target="untrained"),
        {"name": Jump, "knows": "Target", "target": "untrained"},
        **keys,
    )


def test_one_node_answers_for_all_with_their_data_and_the_defence(small):
    seen = []

    class Spy(Informed):
        def fit(self, parameters, config):
            seen.append((self.told("own-data")[0].shape, dict(self.state["defence"])))
            return parameters, 7, {}

    for collude in (False, True):
        attack = {"name": Spy, "knows": ["own_data", "defence"], "collude": collude}
        fp.run(small(attack=attack, sources=6, rounds=1))
    defence = {"rule": "cwtm", "f": 3, "honest": 6, "attackers": 3}
    assert seen == [((20, 12), defence)] * 3 + [((60, 12), defence)]


def test_colluders_claim_one_size_and_send_one_set_of_buffers(small):
    class Shift(NumPyClient):
        def fit(self, parameters, config):
            return [array + np.ones_like(array) for array in parameters], 1000, {}

    module = torch.nn.Sequential(torch.nn.BatchNorm1d(12), torch.nn.Linear(12, 1))
    keys = {"model": module, "local": {"steps": 1}, "sources": 6, "sampled": 5}
    keys |= {"strategy": "mean(weighted=true)", "sample_attackers": True}
    same(small, Shift, {"name": Shift, "collude": True}, **keys)


@pytest.mark.parametrize(
    ("brackets", "message"),
    [
        ("knows=everything", "unknown knowledge 'everything'"),
        ("knows=honest-data", "no message can hold"),
        ("collude=3", "true or false"),
        ("knows=true-model, target=zero", "never names 'target'"),
    ],
)
def test_bad_options_are_refused(brackets, message):
    with pytest.raises(fp.ConfigError, match=message):
        Attack.resolve(f"{APP}:app({brackets})")


def test_the_true_model_is_refused_where_there_is_none(small):
    with pytest.raises(fp.ConfigError, match="'antimodel_app' needs the true model"):
        small(attack=f"{APP}:app(knows=true-model)", model="mlp")


def test_an_app_is_labelled_by_its_file():
    assert show(f"{APP}:app(collude=true)") == "antimodel_app(collude=true)"
