"""What honest sources do to their rows, whether they answer, and what is reported of both."""

import math

import numpy as np
import pytest
import torch
from scipy import optimize, special

import fedpoison as fp
from fedpoison.clients import Attack, Knowledge
from fedpoison.engines import local
from fedpoison.engines.local import Listener
from fedpoison.strategies import Aggregate, Rule
from fedpoison.support import trees
from fedpoison.training import Send

CHAIN = "clip(radius=1)+noise(sigma=0.1)+top-k(share=0.5, error_feedback=true)+quantize(bits=4)"


def applied(spec, row, state=None, seed=0):
    generator = torch.Generator().manual_seed(seed)
    return Send.resolve(spec).apply(row.clone(), {} if state is None else state, generator)


def seen_by_the_server(experiment):
    rounds = []

    class Spy(Rule):
        __module__ = "fedpoison.tests"  # as a built-in rule, it gets the rows in their order

        def aggregate(self, gradients, state, context):
            rounds.append((gradients.dense(), context.ids))
            return Aggregate(gradients.mean())

    return rounds, fp.run(experiment.replace(strategy=Spy()))


def test_each_step_is_its_definition():
    row = torch.tensor([3.0, -4, 0, 1e-3])
    torch.testing.assert_close(applied("clip(radius=2)", row).float(), 2 * row / row.norm())
    assert torch.equal(applied("clip(radius=9)", row).float(), row)
    assert applied("top-k(share=0.5)", row).tolist() == [3, -4, 0, 0]
    assert applied("top-k(share=0.001)", row).tolist() == [0, -4, 0, 0]
    noise = applied("noise(sigma=2)", torch.ones(100_000)) - 1
    assert (noise.mean(), noise.std()) == pytest.approx((0, 2), abs=0.02)
    for spec in ("clip", "top-k", "quantize"):
        assert not applied(spec, 0 * row).any()


@pytest.mark.parametrize("bits", [1, 2, 4, 8])
def test_quantisation_is_unbiased_and_fits_its_bits(bits):
    row, count = torch.tensor([-2.0, -0.7, 0, 0.013, 1.3]).double(), 200_000
    drawn = applied(f"quantize(bits={bits})", row.repeat(count)).view(count, -1)
    assert ((drawn.mean(0) - row).abs() <= 4 * drawn.std(0) / count**0.5 + 1e-12).all()
    assert len(drawn.unique()) <= 2**bits
    assert (drawn - row).abs().max() <= 4 / max(1, 2**bits - 2)


@pytest.mark.parametrize("spec", ["top-k(share=0.2", "quantize(bits=3"])
def test_error_feedback_loses_nothing_in_the_end(spec):
    rows, state = torch.randn(50, 10, generator=torch.Generator().manual_seed(0)).double(), {}
    sent = [applied(f"{spec}, error_feedback=true)", row, state, i) for i, row in enumerate(rows)]
    torch.testing.assert_close(sum(sent) + state["lost"], rows.sum(0))
    assert not torch.equal(sum(sent), rows.sum(0))


def test_attackers_see_the_rows_as_sent_and_their_own_are_untouched(small):
    shown = []

    class Looking(Attack):
        knows = Knowledge.HONEST_GRADIENTS | Knowledge.OWN_DATA

        def gradients(self, view):
            shown.append((view.honest.dense(), view.own.dense()))
            return view.own

    run = small(sources=6, attack=Looking(), rounds=1)
    ((plain_rows, _),), _ = seen_by_the_server(run)
    ((rows, _),), _ = seen_by_the_server(run.replace(send="clip(radius=0.1)+top-k(share=0.25)"))
    assert torch.equal(shown[1][0], rows[:6])
    assert torch.equal(rows[6:], plain_rows[6:])
    assert ((rows[:6] != 0).sum(1) == 3).all()
    clipped = 0.1 * torch.nn.functional.normalize(plain_rows[:6])
    torch.testing.assert_close(rows[:6], clipped * (rows[:6] != 0))


def test_attackers_that_behave_send_as_the_honest_do(small):
    shared = {"sources": 8, "sampled": 5, "send": CHAIN, "momentum": 0.5, "strategy": "cwmed"}
    behaving = fp.run(small(**shared, compromised=True, attack_rounds="never"))
    torch.testing.assert_close(behaving.parameters, fp.run(small(**shared, poisons=0)).parameters)


@pytest.mark.parametrize("more", [{}, {"local": {"steps": 2}, "sampled": 5, "compromised": True}])
def test_a_run_resumes_exactly(small, more):
    attacked = {"attack": "sign-flip", "attack_rounds": [2, 9]}
    run = small(sources=8, send=CHAIN, availability=0.7, trace=True, **attacked, **more)
    cpu, results, saved = torch.device("cpu"), [], {}

    def keep(_, round, checkpoint):
        saved[round] = {k: a.copy() for k, a in trees.flatten(checkpoint()).items()}

    def finish(_, result):
        results.append(result)

    local.run_all([run.setup], cpu, Listener(on_result=finish, on_round=keep))
    resumed = Listener(on_result=finish, resume=lambda _: trees.unflatten(saved[5], cpu))
    local.run_all([run.setup], cpu, resumed)
    assert torch.equal(results[0].parameters, results[1].parameters)
    assert results[0].trace.equals(results[1].trace)
    assert results[0].metrics == results[1].metrics


def gaussian_epsilon(mu, delta):
    """Balle and Wang, 2018, Theorem 8."""

    def excess(epsilon):
        second = math.exp(epsilon + special.log_ndtr(-mu / 2 - epsilon / mu))
        return special.ndtr(mu / 2 - epsilon / mu) - second - delta

    return optimize.brentq(excess, 0, 1e9)


@pytest.mark.parametrize("sigma", [300, 10, 0.5, 0.37, 0.3, 0.01])
@pytest.mark.parametrize("delta", [None, 1e-8])
def test_epsilon_is_that_of_composed_gaussian_mechanisms(small, sigma, delta):
    send = {"name": "top-k(error_feedback=true)+clip(radius=1)+noise+quantize", "sigma": sigma}
    result = fp.run(small(sources=3, poisons=0, send=send | {"delta": delta}))
    expected = gaussian_epsilon(2 * math.sqrt(20) / sigma, delta or 1e-5)
    assert expected * (1 - 1e-9) <= result.metrics["epsilon"] <= expected * 1.003


@pytest.mark.filterwarnings("ignore:too few participants")
def test_epsilon_and_bytes_count_the_rounds_in_which_a_source_answered(small):
    send = "clip(radius=1)+noise(sigma=4)"
    run = small(sources=10, sampled=6, availability=0.5, send=send, poisons=0, rounds=200)
    rounds, result = seen_by_the_server(run)
    answers = torch.cat([ids for _, ids in rounds]).bincount()
    assert answers.sum() == pytest.approx(200 * 6 * 0.5, rel=0.1)
    assert result.metrics["bytes_sent"] == answers.sum() * 12 * 8
    expected = gaussian_epsilon(2 * math.sqrt(answers.max()) / 4, 1e-5)
    assert result.metrics["epsilon"] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("send", "bits"),
    [
        (None, 1000 * 32),
        ("clip+noise(sigma=1)", 1000 * 32),
        ("top-k(share=0.01)", 10 * (32 + 10)),
        ("top-k(share=0.5)", 500 * 32 + 1000),
        ("quantize(bits=4)", 1000 * 4 + 32),
        ("top-k(share=0.01)+quantize(bits=4)+clip", 10 * (4 + 10) + 32),
        ("top-k(share=0.01)+noise(sigma=1)", 1000 * 32),
    ],
)
def test_bytes_are_those_of_the_last_form(small, send, bits):
    data = {"name": "linear", "size": 6, "dim": 1000}
    result = fp.run(small(data=data, sources=3, poisons=0, send=send, rounds=2, dtype="float32"))
    assert result.metrics["bytes_sent"] == 6 * math.ceil(bits / 8)


def test_who_answers_depends_on_no_attack_and_an_empty_round_leaves_the_model(small):
    run = small(sources=3, availability=0.3, poisons=0, strategy="geomed", trace=True, rounds=30)
    with pytest.warns(UserWarning, match=r"too few participants answered .* of 30 rounds"):
        clean, attacked = fp.run(run), fp.run(run.replace(poisons=1, attack="alie"))
    honest = attacked.trace.query("not attacker")
    np.testing.assert_array_equal(clean.trace[["round", "source"]], honest[["round", "source"]])
    empty = clean.history.index.difference([0, *clean.trace["round"]])
    assert [*empty] == [*clean.history["too_few_rows"].dropna().index] != []
    assert (clean.history["error"].diff()[empty] == 0).all()


def test_a_user_s_step_joins_a_chain_and_keeps_state(small):
    class Late(Send):
        def apply(self, row, state, generator):
            sent, state["row"] = state.get("row", 0 * row), row
            return sent

    run = small(sources=4, poisons=0, rounds=2)
    (first, _), _ = seen_by_the_server(run.replace(send="clip"))[0]
    (zeros, _), (late, _) = seen_by_the_server(run.replace(send=[Late, "clip"]))[0]
    assert not zeros.any()
    assert torch.equal(late, first)

    class Short(Send):
        def apply(self, row, state, generator):
            return row[1:]

    with pytest.raises(fp.ClientError, match=r"send 'Short' failed in round 1 .*shape \(11,\)"):
        fp.run(run.replace(send=["clip", Short]))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"send": "noise(sigma=1, delta=1e-5)"}, "right after a clip"),
        ({"send": "clip+quantize+noise(sigma=1, delta=1e-5)"}, "right after a clip"),
        (
            {
                "send": "clip+noise(sigma=1, delta=1e-5)",
                "model": lambda: torch.nn.Sequential(
                    torch.nn.BatchNorm1d(12), torch.nn.Linear(12, 1)
                ),
                "attack": "ipm",
            },
            "from the data with no noise",
        ),
        ({"send": "noise"}, "'sigma' is missing"),
        ({"send": "top-kk"}, "Did you mean 'top-k'"),
        ({"send": "quantize(bits=1, error_feedback=true)"}, "would diverge"),
        ({"send": "clip", "sources": None}, "send needs `sources`"),
        ({"availability": 0}, "greater than 0"),
        ({"availability": 0.5, "strategy": "fldetector"}, "leave out `availability`"),
    ],
)
def test_a_bad_setting_is_named(small, changes, message):
    with pytest.raises(fp.ConfigError, match=message):
        small(**{"sources": 8} | changes)
