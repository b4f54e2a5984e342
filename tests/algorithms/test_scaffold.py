import re
from pathlib import Path

import pytest
import torch

import fedpoison as fp
from fedpoison.clients import Attack, Knowledge
from fedpoison.strategies import Aggregate, TolerantRule
from fedpoison.training.send import privacy
from fedpoison.training.updates import UpdateTrainer
from tests.algorithms.loops import Plain, uneven
from tests.laws.generated import pictures
from tests.spies import ENGINES, by_calls, by_messages, resumed

ROOT = Path(__file__).parents[2]
ATTACKED = {"compromised": True, "poisons": 1}


class Steering(Attack):
    def gradients(self, view):
        view.report(control=torch.ones(4))
        return torch.zeros(4)


def assert_same(result, expected):
    torch.testing.assert_close(result.parameters, expected, rtol=0, atol=1e-12)


@ENGINES
@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"sampled": 3},
        {"sampled": 5, "strategy": "cwtm(f=1)", "local": {"steps": 4, "proximal": 0.3}},
        {"batch": None, "availability": 0.7},
    ],
    ids=str,
)
def test_it_equals_a_plain_loop_also_after_a_resume(play, changes):
    experiment = uneven(algorithm="scaffold", **changes)
    assert_same(whole := play(experiment), Plain(experiment).scaffold())
    assert torch.equal(resumed(experiment, play, after=3).parameters, whole.parameters)


def test_sources_that_train_in_turn_do_too(monkeypatch):
    monkeypatch.setattr(UpdateTrainer, "_at_once", lambda *_: 1)
    experiment = uneven(algorithm="scaffold", sampled=5, local={"epochs": 1, "proximal": 0.3})
    assert_same(fp.run(experiment), Plain(experiment).scaffold())


@ENGINES
@pytest.mark.parametrize("rule", ["mean", "cwtm"])
@pytest.mark.parametrize(
    ("attack", "plainly"),
    [
        ("ipm(scale=2)", lambda honest: (-2 * honest.mean(0), None)),
        (Steering, lambda honest: (honest[0] * 0, torch.ones(4).double())),
    ],
    ids=["an update alone", "its own change"],
)
def test_an_attacker_s_change_goes_through_the_rule(play, rule, attack, plainly):
    experiment = uneven(algorithm="scaffold", strategy=rule, attack=attack, sampled=6, **ATTACKED)
    assert_same(play(experiment), Plain(experiment).scaffold(plainly))


def test_it_reaches_the_optimum_that_fedavg_stops_short_of(device):
    experiment = uneven(batch=None, local={"steps": 20}, rounds=150)
    held = Plain(experiment).data
    best = torch.linalg.solve(
        sum(x.T @ x / len(x) for x, _ in held), sum(x.T @ y / len(x) for x, y in held)
    )
    drifted, corrected = (
        fp.run(experiment.replace(algorithm=a), device=device) for a in ("fedavg", "scaffold")
    )
    assert (drifted.parameters - best).norm() > 0.1
    assert (corrected.parameters - best).norm() < 1e-9


def test_a_rule_has_a_state_of_its_own_for_the_changes():
    experiment, states = uneven(algorithm="scaffold", strategy="centered-clipping"), []
    by_calls(
        experiment, on_round=lambda run, round, taken: states.append(taken()["server"]["rules"])
    )
    assert states[-1].keys() == {"update", "control"}
    assert not torch.allclose(*states[-1].values())


@pytest.mark.parametrize(
    "attack", ["label-flip", "model-replacement(size=2)", "non-finite", "optimal+alie"]
)
def test_the_engines_agree_on_a_network_with_everything_else(attack):
    experiment = fp.Experiment(
        **{"data": pictures(), "model": "mlp(width=4)", "sources": 9, "sampled": 7, "batch": 4},
        **{"local": {"epochs": 1}, "algorithm": "scaffold", "strategy": "nnm+cwtm", "rounds": 4},
        **{"attack": attack, "poisons": 2, "attack_rounds": [2, 3], "momentum": 0.5},
        send="clip+top-k(share=0.5, error_feedback=true)",
        dtype="float64",
    )
    assert_same(resumed(experiment, by_messages, after=2), fp.run(experiment).parameters)


def test_send_covers_the_change_which_costs_privacy_and_bytes_as_a_second_row_does():
    experiment = uneven(send="clip(radius=0.1)+noise(sigma=1)")
    plain, result = fp.run(experiment), fp.run(experiment.replace(algorithm="scaffold"))
    assert result.metrics["bytes_sent"] == 2 * plain.metrics["bytes_sent"] == 2 * 8 * 6 * 4 * 8
    twice = privacy.epsilon(*privacy.mechanism(experiment.send), 12)
    assert result.metrics["epsilon"] == twice > plain.metrics["epsilon"]
    controls = []
    by_calls(
        uneven(algorithm="scaffold", send="clip(radius=0.001)"),
        on_round=lambda run, round, taken: controls.append(
            taken()["server"]["algorithm"]["control"]
        ),
    )
    assert 0 < controls[0].norm() <= 0.001


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"local": None}, "needs `sources` and `local`"),
        ({"local": {"optimizer": "adam"}}, "plain steps"),
        ({"local": {"optimizer": {"name": "sgd", "momentum": 0.9}}}, "no momentum"),
        ({"strategy": "fltrust"}, "cannot judge the 'control'"),
        ({"strategy": "scaffold"}, "give it as the key `algorithm`"),
        ({"algorithm": "fedsgd"}, "leave out `local`"),
    ],
)
def test_what_it_cannot_go_with_is_refused(changes, message):
    with pytest.raises(fp.ConfigError, match=message):
        uneven(algorithm="scaffold").replace(**changes)


def test_no_other_file_names_it():
    files = [
        p for top in ("fedpoison", "strategies", "clients") for p in (ROOT / top).rglob("*.py")
    ]
    assert [p.name for p in files if re.search("scaffold", p.read_text(), re.I)] == ["scaffold.py"]


def test_a_trimmed_mean_stops_a_lie_about_the_change_only_on_whole_data():
    class Lying(Attack):
        knows = Knowledge.OWN_DATA

        def gradients(self, view):
            view.report(control=view.parameters * 0 + 10)
            return view.own

    def error(**changes):
        task = {
            "data": "linear(size=2000, dim=10, heterogeneity=1)",
            "model": "linear",
            "sources": 20,
        }
        recipe = {"local": {"steps": 7, "optimizer": {"name": "sgd", "lr": 0.01}}, "rounds": 100}
        lie = {"algorithm": "scaffold", "attack": Lying, **ATTACKED}
        return fp.run(fp.Experiment(**task, **recipe, **lie, **changes)).metrics["error"]

    assert error(strategy="cwtm") < 0.4 < 3 < error(strategy="cwtm", batch=16) < 1e4 < error()


class Trusting(TolerantRule):
    def aggregate(self, gradients, state, context):
        return Aggregate(gradients.mean())


@ENGINES
@pytest.mark.parametrize(
    "changes",
    [{"send": "clip(radius=0.5)"}, {"availability": 0.7, "strategy": Trusting(f=2)}],
    ids=["changes that are cut short", "rounds that take no step"],
)
def test_the_server_s_control_stays_the_mean_of_the_sources(play, changes):
    taken = []
    experiment = uneven(algorithm="scaffold", rounds=12, **changes)
    result = play(experiment, on_round=lambda run, round, checkpoint: taken.append(checkpoint()))
    controls = [kept["algorithm's control"] for kept in taken[-1]["sources"].values()]
    torch.testing.assert_close(taken[-1]["server"]["algorithm"]["control"], sum(controls) / 8)
    assert experiment.send or "too_few_rows" in result.history


def test_an_attacker_that_sends_what_it_trained_is_honest_even_with_momentum():
    class Idle(Attack):
        knows = Knowledge.OWN_DATA

        def gradients(self, view):
            return view.own

    experiment = uneven(algorithm="scaffold", momentum=0.9, attack="benign", **ATTACKED)
    assert_same(fp.run(experiment.replace(attack=Idle)), fp.run(experiment).parameters)


def test_a_change_that_is_not_finite_is_left_out_and_counted():
    class Broken(Attack):
        def gradients(self, view):
            view.report(control=torch.full((4,), torch.nan))
            return torch.zeros(4)

    result = fp.run(uneven(algorithm="scaffold", attack=Broken, **ATTACKED))
    assert result.parameters.isfinite().all()
    assert result.history[["dropped", "dropped_control"]].sum().tolist() == [0, 6]


@pytest.mark.parametrize("send", ["clip(radius=0.1)", "top-k(share=0.5, error_feedback=true)"])
def test_it_reaches_the_same_optimum_through_send(send):
    experiment = uneven(algorithm="scaffold", batch=None, local={"steps": 5}, rounds=300)
    found, best = (fp.run(e).parameters for e in (experiment.replace(send=send), experiment))
    torch.testing.assert_close(found, best)
