from types import SimpleNamespace

import pytest
import torch

import fedpoison as fp
from fedpoison.clients import Attack, GradientAscent, Knowledge
from fedpoison.gradients import Dense
from fedpoison.strategies import Aggregate, Rule
from tests.spies import timeless


def attack(send, knowledge=Knowledge.NOTHING):
    class Custom(Attack):
        knows = knowledge

        def gradients(self, view):
            return send(view)

    return Custom()


def test_gradient_ascent_opposes_the_mean_at_its_scale():
    attack = GradientAscent(scale=10)
    sent = attack.gradients(SimpleNamespace(honest=Dense(torch.tensor([[0.0, -4], [2, -10]]))))
    torch.testing.assert_close(sent.float(), torch.tensor([-2.0, 14]))
    assert not attack.gradients(SimpleNamespace(honest=Dense(torch.zeros(3, 2)))).any()


def test_a_user_s_attack_needs_no_registration(small):
    class Drift(Attack):
        knows = Knowledge.HONEST_GRADIENTS
        scale: float = 3.0

        def gradients(self, view):
            return -self.scale * view.honest.mean()

    # Three rows of −40 means cancel 120 honest ones.
    result = fp.run(small(strategy="mean", attack=Drift(scale=40), tolerance=0))
    assert result.parameters.abs().max() < 1e-12


@pytest.mark.parametrize(
    ("send", "message"),
    [
        (lambda view: view.honest.mean(), "needs `knows = Knowledge.HONEST_GRADIENTS`"),
        (lambda view: view.true_model, "needs `knows = Knowledge.TRUE_MODEL`"),
        (lambda view: torch.zeros(2, 12), r"shape \(2, 12\), not .* \(12,\) or \(3, 12\)"),
        (lambda view: None, "returned NoneType"),
        (lambda view: 1 / 0, "ZeroDivisionError"),
    ],
)
def test_a_faulty_attack_is_reported_at_its_own_line(small, send, message):
    with pytest.raises(fp.ClientError, match=rf"round 1 \(test_attacks.py, line \d+\).*{message}"):
        fp.run(small(attack=attack(send)))


def test_an_attack_cannot_write_to_what_it_sees(small):
    def vandalise(view):
        for tensor in (view.parameters, view.true_model, view.honest.dense()):
            tensor.zero_()
        return view.parameters

    knowledge = Knowledge.HONEST_GRADIENTS | Knowledge.TRUE_MODEL
    harmless = attack(lambda view: torch.zeros_like(view.parameters))
    results = [fp.run(small(attack=a)) for a in (attack(vandalise, knowledge), harmless)]
    assert timeless(results[0].history).equals(timeless(results[1].history))


def test_sending_nan_neither_halts_nor_steers_training(small):
    result = fp.run(small(attack=attack(lambda view: view.parameters * torch.nan)))
    clean = fp.run(small(poisons=0, strategy={"name": "cwtm", "f": 3}))
    assert torch.equal(result.parameters, clean.parameters)
    assert (result.history["dropped"][1:] == 3).all()


def test_a_round_with_too_few_usable_rows_is_recorded_and_skipped(small):
    class Demanding(Rule):
        def check(self, n):
            if n < 123:
                raise ValueError("too few")

        def aggregate(self, gradients, state, context):
            return Aggregate(gradients.mean())

    result = fp.run(small(strategy=Demanding(), attack=attack(lambda view: view.parameters / 0)))
    assert (result.status, result.rounds) == ("undelivered", 20)
    assert not result.parameters.any()
