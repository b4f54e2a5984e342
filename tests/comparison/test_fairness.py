"""What would make a comparison mislead, though each of its runs is computed exactly."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats

import fedpoison as fp
from fedpoison.data import Arrays
from fedpoison.strategies import Aggregate, Needs, Rule, TolerantRule
from tests.spies import attackers_data, roster_of

pytestmark = pytest.mark.filterwarnings("ignore")

LINEAR = {"data": "linear(size=360, dim=5, noise=0.3)", "model": "linear", "sources": 18}
LINEAR |= {"poisons": 2, "rounds": 30}
INPUTS = np.random.default_rng(0).random((1500, 1, 3, 3))
CLASSES = Arrays(inputs=INPUTS, labels=INPUTS.reshape(-1, 9)[:, :5].argmax(1))


def compare(settings, *given, **keys):
    return fp.compare(settings, *given, **{"seeds": 2, "jobs": 1} | keys)


def cell(board, strategy, attack):
    return board.set_index(["strategy", "attack"]).loc[strategy, attack]


class First(TolerantRule):
    def aggregate(self, gradients, state, context):
        weights = torch.zeros(len(gradients), dtype=torch.float64)
        weights[: len(gradients) - self.tolerated] = 1 / (len(gradients) - self.tolerated)
        return Aggregate(gradients.weighted_sum(weights), weights=weights, rejected=weights == 0)


@pytest.mark.parametrize("rule", [First, ["arc", First], ["rlr(threshold=0)", First]], ids=str)
def test_a_rule_cannot_find_the_attackers_by_their_places(rule):
    result = fp.run(fp.Experiment(**LINEAR | {"rounds": 200}, strategy=rule, attack="gaussian"))
    assert result.metrics["detection_recall"] == pytest.approx(0.1, abs=0.05)


def test_a_shuffled_row_keeps_its_id_its_size_and_its_place_in_the_record():
    class Largest(Rule):
        needs = Needs.IDS | Needs.SIZES

        def aggregate(self, gradients, state, context):
            poison = gradients.norms() > 1e3
            assert (context.sizes[poison] == 7).all()
            assert state is None or torch.equal(state, context.ids)  # the order of round 1
            weights = (~poison).double() / (~poison).sum()
            return Aggregate(gradients.weighted_sum(weights), context.ids, {}, weights, poison)

    keys = {"attack": "gaussian(scale=1e6)", "poison_data": {"size": 7}, "trace": True}
    result = fp.run(fp.Experiment(**LINEAR, **keys, strategy=Largest))
    assert result.rejections["rejected"].equals(result.rejections["attacker"])
    assert (result.trace["weight"] == 0).equals(result.trace["attacker"])
    clean = fp.run(fp.Experiment(**LINEAR | {"poisons": 0}))
    torch.testing.assert_close(result.parameters, clean.parameters)


@pytest.mark.parametrize("attack", ["ipm(scale=1e45)", "alie", "non-finite"])
def test_an_attack_that_was_not_delivered_is_not_survived(attack, tmp_path, drawn):
    assert fp.run(fp.Experiment(**LINEAR, attack=attack)).status == "undelivered"
    board = compare(LINEAR, ["mean", "cwtm"], [attack], out=tmp_path, seeds=1)
    attacked = board[board["attack"] != "none"]
    assert attacked["mean"].isna().all()
    assert not board[board["strategy"] != "clean mean"]["worst"].any()
    table = (tmp_path / "table.md").read_text()
    assert len(re.findall(r"\| not delivered \| unknown‡ \|", table)) == 2
    assert (pd.read_csv(tmp_path / "results.csv")["status"] == "undelivered").sum() == 2


def test_nor_is_one_whose_attackers_never_came_or_had_nothing_to_poison():
    absent = {"sampled": 1, "compromised": True, "attack": "gaussian", "attack_rounds": [1]}
    assert fp.run(fp.Experiment(**LINEAR | absent | {"poisons": 1})).status == "undelivered"
    idle = {"data": CLASSES, "model": "softmax", "attack": "backdoor(size=1, share=1e-6)"}
    assert fp.run(fp.Experiment(**LINEAR | idle)).status == "undelivered"


@pytest.mark.parametrize("partition", ["dirichlet(alpha=0.1)", "shards(each=1)"])
def test_attackers_that_join_are_as_skewed_as_honest_sources(partition):
    def largest_class(labels):
        return np.bincount(labels).max() / len(labels)

    keys = {"sources": 20, "poisons": 20, "partition": partition, "attack": "benign"}
    e = fp.Experiment(data=CLASSES, model="softmax", **keys)
    roster = roster_of(e)
    honest = np.mean([largest_class(roster.dataset.train.labels[own]) for own in roster.shares])
    theirs = np.mean([largest_class(own) for own in attackers_data(roster).labels.view(20, -1)])
    assert theirs == pytest.approx(honest, abs=0.1)
    pooled = attackers_data(roster_of(e.replace(poison_data={"skewed": False}))).labels
    assert np.mean([largest_class(own) for own in pooled.view(20, -1)]) < 0.35


def test_harm_is_against_the_same_federation_behaving():
    settings = {"data": CLASSES, "model": "softmax", "sources": 7, "poisons": 3, "rounds": 9}
    board = compare(
        settings | {"partition": "dirichlet(alpha=0.1)"}, "cwtm", "benign", metric="loss"
    )
    assert cell(board, "cwtm", "benign")["harm"] == 0


@pytest.mark.parametrize(("rule", "most"), [("cwtm", 4), ("krum", 3), ("zeno", 9)])
def test_f_is_rarely_exceeded_as_far_as_the_rule_allows(rule, most):
    keys = {"sources": 50, "sampled": 10, "compromised": True, "poisons": "20%", "rounds": 100}
    e = fp.Experiment(**LINEAR | keys, strategy=rule, attack="ipm", trace=True)
    safe = next(f for f in range(11) if 100 * stats.hypergeom(50, 10, 10).sf(f) <= 0.01)
    result = fp.run(e)
    assert result.metrics["f"] == e.rule.f == min(most, safe)
    attackers = result.trace.groupby("round")["attacker"].sum()
    assert result.metrics["rounds_over_f"] == (attackers > e.rule.f).sum()


@pytest.mark.parametrize("command", ["run", "compare"])
def test_every_table_gives_f_and_the_rounds_that_exceeded_it(cli, command, drawn):
    keys = 'data = "linear(size=60, dim=3)"\nmodel = "linear"\nsources = 8\npoisons = 3\nrounds = 4'
    Path("s.toml").write_text(keys + '\nattack = "ipm"\n[sweep]\nstrategy = ["cwtm", "cwtm(f=1)"]')
    cli(command, "s.toml", "--out", "out", "--jobs", 1)
    for name in ("table.md", "table.tex", "report.html"):
        text = Path("out", name).read_text()
        assert re.search(r"f = 1 for cwtm.f=1., exceeded in up to 4 of 4 rounds; f = 3", text)
    assert all("ne seed" in figure.get_suptitle() for figure in drawn.values())


def test_a_noisy_run_counts_by_its_last_evaluations_and_the_table_says_so(tmp_path, drawn):
    noisy = LINEAR | {"batch": 1, "rounds": 100, "attack": "gaussian"}
    board = compare(noisy, "cwmed", seeds=1, out=tmp_path)
    curve = fp.run(fp.Experiment(**noisy, strategy="cwmed")).history["error"]
    assert cell(board, "cwmed", "gaussian")["mean"] == pytest.approx(curve.loc[81:].mean())
    assert "mean of its evaluations in its last fifth" in (tmp_path / "table.md").read_text()
    board = compare(noisy | {"average_last": 1}, "cwmed", seeds=1)
    assert cell(board, "cwmed", "gaussian")["mean"] == curve[100]


def test_no_mean_spans_the_start_of_an_attack():
    late = LINEAR | {"batch": 5, "attack": "gaussian(scale=99)", "attack_rounds": [30]}
    expected = fp.run(fp.Experiment(**late)).metrics["error"]
    assert compare(late, "mean", seeds=1)["mean"].iloc[-1] == expected


@pytest.mark.long
def test_a_rule_that_is_still_learning_fast_is_not_ranked_as_finished(tmp_path, drawn):
    rules, attacks = ["cwtm", "clipmean(radius=0.05)"], ["ipm", "sign-flip"]
    short = compare(LINEAR | {"rounds": 60}, rules, attacks, out=tmp_path)
    slow = cell(short, rules[1], "ipm")
    assert slow["mean"] > cell(short, "cwtm", "ipm")["mean"]
    assert slow["gain"] > 0
    table = (tmp_path / "table.md").read_text()
    assert "Still learning fast" in table
    assert re.search(r"\| 1\. cwtm .*\| none \|\n\| 2\? clipmean", table)
    assert "| **" not in table
    compare(LINEAR | {"rounds": 400}, rules, attacks[:1], out=tmp_path, seeds=1)
    assert "Still learning" not in (tmp_path / "table.md").read_text()


def test_tuning_widens_its_search_until_the_best_is_inside(tmp_path, drawn):
    timid = LINEAR | {"optimizer": {"lr": 0.002}, "rounds": 10}
    board = compare(timid, "cwtm", "ipm", tune=True, seeds=1, out=tmp_path)
    trials = pd.read_csv(tmp_path / "tuning.csv").query("strategy == 'cwtm'")
    worst = trials.groupby("rate")["validation_loss"].max()
    assert worst.index.min() < worst.idxmin() < worst.index.max()
    assert worst.idxmin() > 4 * 0.002
    assert cell(board, "cwtm", "ipm")["mean"] < 0.2


def test_a_tie_in_tuning_goes_to_the_lower_loss(tmp_path, drawn):
    labels = np.zeros(100, int)
    labels[:3] = 1
    easy = {"data": Arrays(inputs=np.ones((100, 1)), labels=labels), "model": "logistic"}
    easy |= {"sources": 4, "poisons": 1, "rounds": 5}
    compare(easy, "cwmed", "gaussian", rates=[1e-6, 1.0], seeds=1, out=tmp_path)
    assert pd.read_csv(tmp_path / "tuning.csv")["validation_accuracy"].nunique() == 1
    assert "cwmed: rate=1.0" in (tmp_path / "table.md").read_text()


def test_fedavg_counts_each_source_by_its_data():
    uneven = fp.Experiment(**LINEAR | {"poisons": 0}, partition="iid(spread=30)", dtype="float64")
    pooled = fp.run(uneven.replace(sources=1, partition="iid")).parameters
    torch.testing.assert_close(fp.run(uneven.replace(strategy="fedavg")).parameters, pooled)


def test_a_share_of_attackers_follows_the_sources(tmp_path):
    shared = fp.Experiment(**LINEAR | {"sources": 20, "poisons": "20%", "rounds": 1}, attack="ipm")
    assert [shared.poisons, shared.replace(seed=1).replace(sources=100).poisons] == [5, 25]
    assert shared.replace(poisons=3).replace(sources=100).poisons == 3
    board = compare(shared, "cwtm", axes={"sources": [20, 100]}, seeds=1)
    assert list(board[board["attack"] == "ipm"]["f"]) == [5, 25]


def test_an_interval_for_a_share_stays_between_0_and_1():
    settings = {"data": CLASSES, "model": "mlp(width=2)", "sources": 3, "poisons": 1, "rounds": 9}
    board = compare(settings, "mean", "gaussian(scale=30)", seeds=[2, 3])
    assert board["low"].min() == 0
    assert board["high"].max() <= 1


def test_a_lifespan_that_was_cut_short_says_so(cli, drawn):
    Path("task.py").write_text(f"from {__name__} import CLASSES\ndef data(): return CLASSES")
    Path("s.toml").write_text(
        'data = "task.py:data"\nmodel = "softmax"\nsources = 2\npoisons = 2\nrounds = 6\n'
        'attack = "backdoor(size=1, share=1, scale=50)"\nattack_rounds = { last = 4 }\n'
        '[sweep]\nseed = [0]\n"attack.scale" = [50, 99]\n[plot]\nmetric = "lifespan"'
    )
    assert "≥ 2.0" in cli("run", "s.toml", "--out", "out", "--jobs", 1).output
    assert list(pd.read_csv("out/results.csv")["lifespan_cut_short"]) == [1, 1]


class Plain(Rule):
    def aggregate(self, gradients, state, context):
        return Aggregate(gradients.mean())


@pytest.mark.parametrize("rule", ["cwtm", "nnm+geomed", Plain], ids=str)
def test_a_detection_rate_without_a_rejecting_rule_is_refused_before_training(rule, tmp_path):
    with pytest.raises(fp.ConfigError, match="rejects rows"):
        compare(LINEAR, [rule], "ipm", metric="detection_recall", out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("name", sorted(Rule.built_in()))
def test_each_built_in_rule_knows_whether_it_rejects_rows(name):
    rule = {"name": name, **({"samples": 9} if name == "deepsight" else {})}
    e = fp.Experiment(**LINEAR | {"rounds": 1}, strategy=rule, attack="gaussian")
    assert ("false_positive_rate" in fp.run(e).metrics) == e.rule._rejects_rows
