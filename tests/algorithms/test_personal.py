"""Ditto, FedPer and FedBN."""

import re
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import fedpoison as fp
from fedpoison.algorithms import Algorithm
from fedpoison.data import Arrays
from fedpoison.deployment import Deployment
from fedpoison.engines import memory
from fedpoison.rounds.federation import Federation
from fedpoison.strategies import Aggregate, Needs, Rule
from tests.algorithms.personal_loops import NAMES, Plain, experiment, network, sites
from tests.laws.generated import facts, pictures
from tests.spies import CPU, ENGINES, by_calls, by_messages, resumed, roster_of, timeless

FEDPER = {"name": "fedper", "personal": ["head.*", "second"]}
KINDS = {
    "ditto": ("ditto(strength=0.7)", False, lambda plain: plain.ditto(0.7)),
    "ditto with buffers": ("ditto", True, lambda plain: plain.ditto(0.1)),
    "fedper": ("fedper", False, lambda plain: plain.keeping("head")),
    "fedper with buffers": (FEDPER, True, lambda plain: plain.keeping("head", "second")),
    "fedbn": ("fedbn", True, lambda plain: plain.keeping("norm", "second")),
}
ATTACKED = {"attack": "label-flip", "compromised": ["hills"]}
EACH = pytest.mark.parametrize("kind", KINDS)


def of_kind(kind, **changes):
    return experiment(*KINDS[kind][:2], **changes)


def own_test(source):
    inputs, labels, groups = sites(2)
    return torch.tensor(inputs[groups == source]), torch.tensor(labels[groups == source])


def assert_as_plain(result, run, kind):
    plain = KINDS[kind][2](Plain(run))
    for source in set(range(5)) - set(run.population.attackers):
        expected = plain.own[source].state_dict()
        torch.testing.assert_close(result.state_dict(source=source), expected, rtol=0, atol=1e-11)
    if "ditto" in kind:
        torch.testing.assert_close(
            result.state_dict(), plain.model.state_dict(), rtol=0, atol=1e-11
        )


@EACH
@ENGINES
@pytest.mark.parametrize(
    "changes", [{}, {"sampled": 2, "rounds": 3}, {"strategy": "cwmed", **ATTACKED}], ids=str
)
def test_it_equals_a_plain_loop_also_after_a_resume(kind, play, changes):
    run = of_kind(kind, **changes)
    assert_as_plain(whole := play(run), run, kind)
    again = resumed(run, play, after=2)
    assert facts(again) == facts(whole)
    torch.testing.assert_close(
        again.state_dict(source=0), whole.state_dict(source=0), rtol=0, atol=0
    )


@EACH
def test_so_it_does_on_any_device(kind, device):
    run = of_kind(kind, sampled=4, **ATTACKED)
    assert_as_plain(fp.run(run, device=device), run, kind)


@EACH
def test_each_own_model_is_tested_on_its_own_data(kind):
    attack = {"name": "backdoor", "poison": lambda x: x.index_fill(1, torch.tensor(3), 5)}
    result = by_calls(
        of_kind(kind, attack=attack, compromised=["hills"], metrics={"count": lambda s, y: len(y)})
    )
    found = {"accuracy": [], "loss": [], "attack_success": [], "count": []}
    for source in "east", "north", "south", "west":
        (x, y), module = own_test(source), result.module(source=source)
        found["accuracy"].append((module(x).argmax(1) == y).double().mean().item())
        found["loss"].append(nn.functional.cross_entropy(module(x), y).item())
        marked = module(attack["poison"](x[y != 0]))
        found["attack_success"].append((marked.argmax(1) == 0).double().mean().item())
        found["count"].append(len(y))
    for name, values in found.items():
        assert result.metrics[name] == pytest.approx(np.mean(values), 1e-12)
        assert name == "count" or result.sources[name].dropna().tolist() == pytest.approx(values)
    assert result.metrics["source_accuracy_std"] == pytest.approx(np.std(found["accuracy"]))
    assert result.metrics["worst_source_accuracy"] == min(found["accuracy"])
    assert ("global_attack_success" in result.metrics) == ("ditto" in kind)


@pytest.mark.parametrize("norms", [False, True])
def test_ditto_s_global_model_is_fedavg_s(norms):
    ours, plain = (by_calls(experiment(name, norms, **ATTACKED)) for name in ("ditto", "fedavg"))
    assert torch.equal(ours.parameters, plain.parameters)
    assert ours.history["global_accuracy"].equals(plain.history["accuracy"])
    assert ours.sources["global_accuracy"].equals(plain.sources["accuracy"])


@pytest.mark.parametrize("strength", [0, 0.5, 3])
def test_to_estimate_a_mean_ditto_weighs_its_own_against_the_global_one(strength):
    values, groups = np.random.default_rng(0).normal(size=40), np.arange(40) % 4
    keys = {"inputs": np.ones((40, 1)), "labels": values + groups}
    data = Arrays(**keys, groups=groups, **{f"test_{key}": value for key, value in keys.items()})
    algorithm, local = f"ditto(strength={strength})", {"steps": 10, "optimizer": {"lr": 0.2}}
    result = by_calls(
        fp.Experiment(
            data=data, model="linear", algorithm=algorithm, local=local, rounds=30, dtype="float64"
        )
    )
    for source in range(4):
        own_mean, shared = keys["labels"][groups == source].mean(), keys["labels"].mean()
        expected = (own_mean + strength * shared) / (1 + strength)
        assert result.module(source=source).weight.item() == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize(
    "attack", ["ipm(scale=30)", "ipm(scale=1e308)", "backdoor(poison=relabel, source_class=1)"]
)
@pytest.mark.parametrize("norms", [False, True])
def test_at_no_strength_no_attack_has_any_effect(attack, norms):
    clean = experiment("ditto(strength=0)", norms, rounds=6, optimizer={"lr": 9})
    attacked, clean = by_calls(clean.replace(attack=attack, poisons=2)), by_calls(clean)
    assert attacked.history[["accuracy", "loss"]].equals(clean.history[["accuracy", "loss"]])
    assert not attacked.history["global_loss"].equals(clean.history["global_loss"])


def test_the_error_of_an_own_model_is_against_its_source_s_true_one():
    data, local = "linear(size=400, dim=5, heterogeneity=2)", {"steps": 40}
    run = fp.Experiment(
        data=data,
        model="linear",
        sources=4,
        local=local,
        algorithm="ditto(strength=1)",
        rounds=3,
        dtype="float64",
    )
    result, roster = by_calls(run), roster_of(run)
    for source in range(4):
        held = roster._data_of([source])
        truth = torch.linalg.lstsq(held.inputs.double(), held.labels).solution
        error = (result.module(source=source).weight[0] - truth).square().sum().item()
        assert result.sources["error"][source] == pytest.approx(error, 1e-5)
    assert result.metrics["global_error"] == pytest.approx(
        (result.parameters - run.data.true_model).square().sum()
    )


def test_a_source_without_test_data_is_dealt_some_in_its_own_mix_of_classes():
    def shares(outputs, labels):
        return len(labels.unique())

    keys = {"sources": 6, "partition": "classes(each=1)", "local": {"epochs": 3}, "validation": 15}
    run = fp.Experiment(
        data=pictures(),
        model="mlp(width=4)",
        algorithm="ditto(strength=0)",
        rounds=9,
        metrics=[shares],
        **keys,
    )
    metrics = by_calls(run).metrics
    assert metrics["shares"] == metrics["validation_shares"] == 1
    assert metrics["accuracy"] == metrics["validation_accuracy"] == 1 > metrics["global_accuracy"]


@pytest.mark.parametrize("kind", ["fedper with buffers", "fedbn"])
def test_what_is_kept_is_in_no_row_and_counts_in_the_reported_loss(kind):
    seen = []

    class Watching(Rule):
        needs = Needs.REPORTED

        def aggregate(self, rows, f, context):
            seen.append((rows.shape[1], context.reported["loss"].sort().values))
            return Aggregate(rows.mean())

    run = of_kind(kind, batch=None, strategy=Watching())
    result, before = by_calls(run), by_calls(run.replace(rounds=3))
    kept = {"fedbn": 2 * 6 + 2 * 5}.get(kind, 2 * 5 + 18)
    assert (
        seen[3][0]
        == len(result.parameters)
        == sum(map(torch.numel, network(True).parameters())) - kept
    )
    losses = [
        nn.functional.cross_entropy(before.module(source=s)(x), y)
        for s, (x, y) in enumerate(Plain(run).data)
    ]
    torch.testing.assert_close(seen[3][1], torch.stack(losses).sort().values)


@pytest.mark.parametrize("kind", ["ditto with buffers", "fedper with buffers", "fedbn"])
@pytest.mark.parametrize(
    "changes",
    [
        {"strategy": "fltrust(data=12)", "attack": "optimal+ipm"},
        {"strategy": "zeno(data=12)", "attack": "persistent", "send": "top-k(share=0.5)"},
        {
            "strategy": "nnm+cwtm",
            "attack": "backdoor(poison=relabel, source_class=1, training=pgd+constrained, "
            "sending=replacement)",
            "attack_rounds": [2],
            "momentum": 0.5,
        },
    ],
    ids=str,
)
def test_it_goes_with_rules_attacks_and_send_on_both_engines(kind, changes):
    run = of_kind(kind, poisons=1, rounds=3, **changes)
    ours, theirs = by_calls(run), by_messages(run)
    torch.testing.assert_close(ours.state_dict(source="west"), theirs.state_dict(source="west"))
    assert ours.metrics == pytest.approx(theirs.metrics)
    assert not torch.equal(ours.parameters, by_calls(run.replace(attack="benign")).parameters)


@pytest.mark.parametrize("kind", ["ditto with buffers", "fedbn"])
@pytest.mark.long
def test_a_comparison_stores_each_source_s_model_and_ranks_by_their_accuracy(kind, tmp_path):
    run = of_kind(
        kind,
        compromised=["hills"],
        attack="backdoor(poison=relabel, source_class=1)",
        attack_rounds={"first": 3},
    )
    board = fp.compare(run, ["cwmed"], [run.attack, "ipm"], seeds=1, jobs=1, out=tmp_path)
    stored = fp.load(tmp_path)
    place = (stored.table["strategy"] + stored.table["attack"]).str.match("cwmedback").argmax()
    found, alone = stored.result(int(place)), by_calls(run.replace(strategy="cwmed"))
    assert found.history[[*timeless(alone.history)]].equals(timeless(alone.history))
    assert set(found.metrics) == set(alone.metrics)
    assert found.sources.equals(alone.sources)
    own = found.module(network(True), source="north").state_dict()
    torch.testing.assert_close(own, alone.state_dict(source="north"))
    assert len(board)


def test_memory_follows_the_sources_that_have_taken_part():
    run = experiment("ditto", sampled=2, rounds=1)
    rounds = Federation(run.setup, CPU).rounds()
    rounds.play(1)
    keeping = [source for source, kept in rounds.link.state()["sources"].items() if kept]
    assert keeping == run.population.honest_in(1).tolist()
    large = {
        "data": "logistic(size=100000, dim=100)",
        "model": "mlp(width=50000)",
        "sources": 50_000,
    }
    many = fp.Experiment(**large, sampled=10, local={"epochs": 1}, algorithm="ditto", rounds=5000)
    assert memory.on_host(many.replace(rounds=2).setup) < 4e9 < 1e12 < memory.on_host(many.setup)
    with pytest.raises(fp.ConfigError, match="this run needs about"):
        fp.run(many, device="cpu")


def test_a_user_s_own_algorithm_may_personalise():
    class FineTuned(Algorithm):
        def personalise(self, sources):
            return sources.parameters - sources.train()

    run = experiment(FineTuned, rounds=1)
    expected = (plain := Plain(run)).train(plain.own[2], 2, 1)
    torch.testing.assert_close(by_calls(run).state_dict(source=NAMES[2]), expected)


@pytest.mark.parametrize("name", ["ditto", "fedper", "fedbn"])
def test_no_other_file_of_the_package_names_it(name):
    package = Path(fp.__file__).parent
    files = [f for part in ("", "clients/", "strategies/") for f in package.glob(f"{part}**/*.py")]
    assert {f.name for f in files if re.search(name, f.read_text())} == {f"{name}.py"}


@pytest.mark.parametrize(
    ("action", "cause"),
    [
        (lambda: experiment("fedbn"), "needs a model with normalisation layers"),
        (lambda: experiment("fedper(personal=haed.weight)"), "Did you mean 'head.weight'"),
        (lambda: experiment({"name": "fedper", "personal": "*"}), "no parameter to share"),
        (lambda: experiment("fedper", model="softmax"), "no parameter to share"),
        (lambda: experiment("fedper", local={"proximal": 0.1}), "local.proximal"),
        (lambda: experiment("fedbn", True, buffers="calibrated"), "cannot be 'calibrated'"),
        (lambda: experiment("ditto", local=None), "needs `sources` and `local`"),
        (lambda: Deployment(experiment("ditto"), nodes=2), "Simulate it instead"),
        (lambda: by_calls(experiment("fedper")).module(), "no whole global model: give `source`"),
        (lambda: by_calls(experiment("ditto")).module(source="nort"), "Did you mean 'north'"),
        (lambda: by_calls(experiment("ditto", **ATTACKED)).module(source=1), "is compromised"),
    ],
)
def test_what_cannot_work_is_named(action, cause):
    with pytest.raises(fp.ConfigError, match=cause):
        action()
