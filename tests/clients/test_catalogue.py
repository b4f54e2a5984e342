"""The attacks beyond the paper's, against their definitions."""

import byzfl
import numpy as np
import pytest
import torch
from flwr.serverapp import strategy as flower

import fedpoison as fp
from fedpoison.clients import Attack, Backdoor, Knowledge, View
from fedpoison.clients.view import Defence
from fedpoison.data import Arrays
from fedpoison.gradients import Dense, Gradients, Stacked
from fedpoison.population.plan import Senders
from fedpoison.rounds.federation import Federation
from fedpoison.strategies import Context, Rule
from fedpoison.training.reply import Reply
from tests import definitions
from tests.spies import attackers_reply, honest_reply, timeless

HONEST = np.random.default_rng(0).normal(0.3, 1, (20, 30)) * np.linspace(1, 3, 30)
MEAN, DEVIATION = HONEST.mean(0), HONEST.std(0, ddof=1)


def sent(attack, honest=HONEST, strategy="cwtm"):
    rule, rows = Rule.resolve(strategy).with_default_f(5), Dense(torch.tensor(honest))
    senders = Senders(np.arange(len(rows)), torch.arange(len(rows)), torch.ones(len(rows)))

    def probe(view, poisons, _):
        return rule.apply(Stacked([rows, poisons]), None, Context())

    view = View(
        parameters=torch.zeros(30, dtype=torch.float64),
        round=1,
        poisons=5,
        participants=20,
        state={},
        target=None,
        shape=(30,),
        classes=None,
        seed=0,
        _known={
            Knowledge.HONEST_GRADIENTS: Reply(senders, rows),
            Knowledge.DEFENCE: Defence(rule, 0, probe),
        },
    )
    rows = Attack.resolve(attack).gradients(view)
    return np.broadcast_to(rows.dense() if isinstance(rows, Gradients) else rows, (5, 30))


@pytest.mark.parametrize(
    ("attack", "expected"),
    [
        ("sign-flip", byzfl.SignFlipping()(HONEST)),
        ("ipm", byzfl.InnerProductManipulation(2.0)(HONEST)),
        ({"name": "alie", "scale": 1.5}, byzfl.ALittleIsEnough(1.5)(HONEST)),
        ("alie", MEAN - 0.2533471031357997 * DEVIATION),
        ({"name": "non-finite", "value": "-Inf"}, np.full(30, -np.inf)),
    ],
)
def test_a_closed_form(attack, expected):
    np.testing.assert_allclose(sent(attack)[0], expected)


@pytest.mark.parametrize("scale", [1e-3, 1, 1e3])
@pytest.mark.parametrize(
    ("direction", "against"), [("deviation", DEVIATION), ("mean", MEAN), ("sign", np.sign(MEAN))]
)
@pytest.mark.parametrize(("name", "reduce"), [("min-max", np.max), ("min-sum", np.sum)])
def test_the_constraint_is_tight_at_any_scale(name, reduce, direction, against, scale):
    honest = scale * HONEST
    row = sent({"name": name, "direction": direction}, honest)[0]
    allowed = reduce(definitions.squares(honest), axis=1).max()
    assert reduce(np.square(honest - row).sum(1)) == pytest.approx(allowed, rel=1e-10)
    gammas = (scale * MEAN - row) / against
    np.testing.assert_allclose(gammas, abs(gammas[0]))


def test_mimic_copies_the_farthest_along_the_top_direction():
    projections = (HONEST - MEAN) @ np.linalg.svd(HONEST - MEAN)[2][0]
    np.testing.assert_array_equal(sent("mimic")[0], HONEST[np.abs(projections).argmax()])


def test_fang_is_just_picked_by_krum():
    rows = sent("fang", strategy="nnm+krum")
    np.testing.assert_array_equal(np.sign(rows[0]), -np.sign(MEAN))
    np.testing.assert_array_equal(definitions.krum(np.vstack([HONEST, rows]), 5), rows[0])
    assert definitions.krum_scores(np.vstack([HONEST, 2 * rows]), 5).argmin() < 20


@pytest.mark.parametrize(
    "strategy",
    [
        *("flower-krum", "flower-multi-krum", "flower-bulyan", "arc+flower-krum"),
        *(flower.Krum, flower.Bulyan(num_malicious_nodes=5)),
    ],
    ids=lambda strategy: str(strategy).partition(" at 0x")[0],
)
def test_fang_treats_flower_s_krum_family_as_ours(strategy):
    np.testing.assert_array_equal(sent("fang", strategy=strategy), sent("fang", strategy="krum"))


@pytest.mark.parametrize("side", [1, -1])
def test_optimal_finds_the_side_on_which_the_honest_are_spread_out(side):
    honest = side * np.random.default_rng(1).exponential(1, (20, 30))
    row = sent("optimal+alie", honest, "cwmed")[0]
    assert (np.sign(row - honest.mean(0)) == -side).all()  # the median lies on that side


def test_min_sum_can_keep_within_the_least_sum_as_its_authors_code_does():
    row = sent("min-sum(within=least)")[0]
    assert np.square(HONEST - row).sum() == pytest.approx(definitions.squares(HONEST).sum(1).min())


@pytest.mark.parametrize("sharing", [{}, {"batch": 60}, {"sources": 10, "sampled": 6, "batch": 3}])
@pytest.mark.parametrize("warmup", [1, 3])
def test_mimic_keeps_its_victim_and_another_row_stands_in_when_it_is_away(small, sharing, warmup):
    experiment = small(attack={"name": "mimic", "warmup": warmup}, **sharing)
    federation, victims, present = Federation(experiment.setup, torch.device("cpu")), set(), []
    everyone = federation.honest_at(start := federation.learner.initial_parameters()).dense()
    for round in range(1, 21):
        honest = honest_reply(federation, start, round).rows
        poisons = attackers_reply(federation, start, round)
        (copied,) = (honest.dense() == poisons.rows.row(0)).all(1).nonzero()[:, 0]
        ids, victim = (
            federation.roster.population.honest_in(round),
            poisons.diagnostics["attack.victim"],
        )
        if "sources" not in sharing:
            assert torch.equal(everyone[ids], honest.dense())
        assert (ids[copied] == victim) == (victim in ids)
        victims |= {victim} if round >= warmup else set()
        present.append(victim in ids)
    assert len(victims) == 1
    assert 3 < sum(present) < (20 if sharing else 21)


def test_fang_stands_just_past_the_extremes():
    honest = HONEST + np.linspace(-20, 20, 30)
    rows, down = sent("fang", honest), honest.mean(0) > 0
    edge = np.where(down, honest.min(0), honest.max(0))
    assert np.where(down, rows < edge, rows > edge).all()
    assert (np.abs(np.log2(rows / edge)) <= 1).all()


@pytest.mark.parametrize("strategy", ["krum", "nnm+cwtm", "caf"])
@pytest.mark.parametrize(("name", "along"), [("alie", DEVIATION), ("ipm", -MEAN)])
def test_optimal_comes_near_a_fine_search(name, along, strategy):
    def harm(row):
        rows = np.vstack([HONEST, [row] * 5])
        return np.linalg.norm(definitions.RULES[strategy](rows, 5) - MEAN)

    start = MEAN * (name == "alie")
    scales = np.outer([1, -1] if name == "alie" else [1], np.geomspace(1 / 8, 64, 200)).ravel()
    best = max(harm(start + scale * along) for scale in scales)
    assert harm(sent(f"optimal+{name}", strategy=strategy)[0]) >= 0.85 * best


@pytest.mark.parametrize(
    ("direction", "against"), [("deviation", DEVIATION), ("mean", MEAN), ("sign", np.sign(MEAN))]
)
@pytest.mark.parametrize(("strategy", "count"), [("multi-krum", 20), ("krum", 1)])
def test_the_tailored_attack_is_just_selected(strategy, count, direction, against):
    def selected(row):
        scores = definitions.krum_scores(np.vstack([HONEST, [row] * 5]), 5)
        return (scores.argsort()[:count] >= 20).sum()

    row = sent(f"agr-tailored(direction={direction})", strategy=strategy)[0]
    np.testing.assert_allclose((MEAN - row) / against, abs((MEAN - row)[0] / against[0]))
    assert selected(row) == min(count, 5) > selected(MEAN + 1.002 * (row - MEAN))


def test_the_tailored_attack_takes_all_that_trimming_gives():
    rows = np.vstack([HONEST, sent("agr-tailored")])
    np.testing.assert_allclose(np.sort(rows, 0)[5:-5].mean(0), np.sort(HONEST, 0)[:15].mean(0))


@pytest.mark.parametrize("strategy", ["cwtm", "geomed", "krum", "multi-krum", "nnm+cwtm", "mda"])
def test_persistent_comes_near_a_fine_search_along_its_direction(strategy):
    def gain(rows):
        return (
            Rule.resolve(strategy).with_default_f(5)(np.vstack([HONEST, rows])) - MEAN
        ) @ -DEVIATION

    best = max(gain([MEAN - scale * DEVIATION] * 5) for scale in np.geomspace(1 / 8, 64, 100))
    assert gain(sent("persistent(direction=deviation)", strategy=strategy)) >= 0.85 * best > 0


def test_a_given_scale_is_in_honest_radii():
    row = sent("persistent(direction=mean, scale=3)")[0]
    radius = np.sqrt(HONEST.var(0).sum())
    np.testing.assert_allclose(row, MEAN - 3 * radius * MEAN / np.linalg.norm(MEAN))


def test_gaussian_rows_are_independent():
    rows = sent({"name": "gaussian", "scale": 3})
    assert rows.std() == pytest.approx(3, rel=0.2)
    assert np.linalg.matrix_rank(rows) == 5


def test_probing_leaves_the_rule_s_state_alone(small):
    class Prober(Attack):
        knows = Knowledge.HONEST_GRADIENTS | Knowledge.DEFENCE

        def gradients(self, view):
            view.probe(view.parameters + 100).zero_()
            view.honest.mean().zero_()
            return -view.honest.mean()

    probed, plain = (
        fp.run(small(strategy="centered-clipping", attack=a)) for a in (Prober(), "sign-flip")
    )
    assert timeless(probed.history).equals(timeless(plain.history))


def test_a_backdoor_is_learnt_and_its_success_leaves_out_the_target_class():
    rng = np.random.default_rng(0)
    labels = np.arange(900) % 3
    images = 0.2 * rng.random((900, 1, 6, 6))
    images[np.arange(900), 0, 0, labels] = 1
    data = Arrays(inputs=images, labels=labels)
    attack = Backdoor(target_class=2, size=2, scale=2)
    experiment = fp.Experiment(data=data, model="mlp", sources=6, attack=attack, rounds=150)
    clean, poisoned = (fp.run(experiment.replace(poisons=p)).metrics for p in (0, 2))
    assert clean["attack_success"] < 0.1 < 0.9 < poisoned["attack_success"]
    assert poisoned["accuracy"] > 0.95
    test = data.load(0).test
    assert len(attack.success_set(test, data)) == (test.labels != 2).sum()
