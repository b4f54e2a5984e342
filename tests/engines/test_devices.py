"""Rounds stay on their device. The stand-in counts their waits."""

from pathlib import Path

import pandas as pd
import pytest
import torch

import fedpoison as fp
from fedpoison.data import Arrays
from fedpoison.rounds import graphs
from fedpoison.rounds.federation import Federation
from fedpoison.rounds.loop import Training
from tests import pictures
from tests.names import ATTACKS_ON_ANY_DATA, RULES
from tests.standin.graphs import Graph
from tests.standin.ledger import ledger
from tests.training import plain

pytestmark = [pytest.mark.cuda, pytest.mark.filterwarnings("error:rounds are launched")]

CUDA = torch.device("cuda:0")
LOGISTIC = {"data": {"name": "logistic", "size": 120, "dim": 12}, "model": "logistic"}
SOURCES = {"sources": 15, "batch": 4, "momentum": 0.5}
STEADY = [
    {"strategy": strategy, "attack": attack, **more}
    for strategy, attack, more in [
        ("cwtm", "antimodel", {}),
        ("cwmed", "gradient-ascent", {"dtype": "float32"}),
        ("clipmean", "alie", {"ridge": 0.1, **LOGISTIC}),
        ("mean", "sign-flip", {"sources": 7, "local_steps": 2, "validation": 9}),
        ("cwtm", "ipm", {"sources": 8, "evaluate_every": 1}),
    ]
]
ONE_READ = [
    {"batch": 30, "optimizer": "adam"},
    {**SOURCES, "strategy": "nnm+cwtm", "attack": "label-flip"},
    {**SOURCES, "strategy": "arc+multi-krum", "attack": "gaussian", "sampled": 9},
    {**SOURCES, "strategy": "bucketing+centered-clipping"},
    {**SOURCES, "strategy": "meamed", "model": {"name": "mlp", "width": 3}, "attack": "ipm"},
]
ATTACKS = sorted(ATTACKS_ON_ANY_DATA)
ANY = [
    *({"strategy": name, **more} for name in RULES for more in ({}, SOURCES)),
    *({"attack": name, "strategy": "clipmean", "batch": 30} for name in ATTACKS),
    {"attack": "optimal+ipm", "batch": 30},  # scales that are all clipped would tie by rounding
    *({"attack": "takeover", "level": "data", **more} for more in ({}, LOGISTIC)),
    *({"attack": "takeover", "strategy": rule, "poisons": 40} for rule in ("geomed", "krum")),
    {"level": "data", "poison_data": {"box": 0.5, "fixed": True}, "attack": "single-poison"},
    *(
        {
            "data": {"name": data, "size": 120, "dim": 12, "ball": ball},
            "model": model,
            "constraint": norm,
        }
        for data, ball, model, norm in [
            ("bounded-binary", "l2", "glm", "l2"),
            ("bounded-binary", "l2", "relu", None),
            ("bounded-real", "linf", "robust-regression", "l1"),
        ]
    ),
    {**SOURCES, "local": {"epochs": 1, "proximal": 0.1}, "strategy": "mean(weighted=true)"},
    {
        **SOURCES,
        "model": f"{plain.__file__}:network",
        "data": plain.experiment(None).data,
        "partition": "iid",
        "local": {"steps": 2, "optimizer": {"lr": 0.01, "momentum": 0.9}, "clip": 1},
        "attack": "label-flip",
    },
    *(
        {"model": "mlp(width=3)", "strategy": rule, "attack": attack, "batch": 30}
        for rule, attack in [("geomed", "label-flip"), ("clipmean", "alie"), ("nnm+cwtm", "ipm")]
    ),
    {
        **SOURCES,
        "model": "mlp(width=3)",
        "attack": "ipm",
        "local": {"optimizer": {"momentum": 0.9}, "clip": 1},
    },
    *(
        {
            "data": pictures.PICTURES,
            "model": "mlp(width=3)",
            "strategy": "foolsgold",
            "attack": attack,
            "attack_rounds": [2, 3],
            **{"sources": 8, "sampled": 4, "compromised": True, "placed": 2, "local": {"steps": 1}},
        }
        for attack in ("a3fl(poison=tuned(passes=2, epochs=1), training=masked+pgd)", "dba")
    ),
    {"attack": "non-finite", "optimizer": "adam", "strategy": "centered-clipping"},
]


def brief(changes):
    return str({key: value for key, value in changes.items() if key != "data"})[:120]


def play(experiment, device):
    """Its history and parameters, and the reads, uploads and launches of its last round."""
    federation = Federation(experiment.setup, device)
    server, training = federation.server, Training(federation)
    for _ in range(6):
        ledger.reset()
        training.play()
    counts = ledger.reads.total(), ledger.uploads.total(), ledger.launches
    return pd.DataFrame(training.history), server.parameters.cpu(), counts


def agree(experiment):
    history, parameters, counts = play(experiment, CUDA)
    expected = play(experiment, torch.device("cpu"))
    precision = 1e-4 if experiment.dtype == "float32" else 1e-7
    torch.testing.assert_close(parameters, expected[1], rtol=precision, atol=precision)
    ours, theirs = (
        h.drop(columns=["solver_iterations", "rule_seconds"], errors="ignore")
        for h in (history, expected[0])
    )
    pd.testing.assert_frame_equal(ours, theirs, rtol=precision, atol=precision)
    return counts


@pytest.mark.standin
@pytest.mark.parametrize("changes", STEADY, ids=str)
def test_a_steady_round_is_one_launch_and_one_read(small, changes):
    assert graphs.launches_alike(small(**changes).setup)
    assert play(small(**changes), CUDA)[2] == (1, 0, 2)


@pytest.mark.standin
@pytest.mark.parametrize("changes", ONE_READ, ids=str)
def test_a_round_reads_its_device_once(small, changes):
    assert play(small(**changes), CUDA)[2][0] == 1


@pytest.mark.standin
@pytest.mark.parametrize("scale", [5, 1e308], ids=["finite", "overflowing"])
def test_replayed_rounds_equal_played_ones(small, scale):
    before = Graph.replays
    agree(small(attack={"name": "antimodel", "scale": scale}, start="opposite"))
    assert Graph.replays - before == (3 if scale == 5 else 0)


@pytest.mark.parametrize("changes", STEADY + ONE_READ + ANY, ids=brief)
def test_cuda_agrees_with_the_cpu(small, changes):
    agree(small(**changes))


@pytest.mark.parametrize("model", ["cnn", pytest.param("resnet-18", marks=pytest.mark.long)])
def test_a_network_on_cuda_agrees_with_the_cpu(model):
    generator = torch.Generator().manual_seed(0)
    data = Arrays(
        inputs=torch.rand(20, 1, 16, 16, generator=generator), labels=torch.arange(20) % 3
    )
    settings = {"sources": 4, "attack": "backdoor", "poisons": 1, "optimizer": {"lr": 1e-3}}
    agree(fp.Experiment(data=data, model=model, dtype="float64", **settings))


WAYS = {
    "per datum": {},
    "per datum, in batches": {"batch": 500},
    "by source": {"sources": 50},
    "by source, MLP": {"sources": 50, "model": "mlp(width=50)"},
    "FedAvg, MLP": {"sources": 50, "model": "mlp(width=50)", "batch": 20, "local": {"steps": 2}},
}


def counted(way, rule):
    data = "logistic(size=2000, dim=200)"
    usual = {"data": data, "model": "logistic", "attack": "ipm", "poisons": 5, "rounds": 1000}
    reads, uploads, launches = play(fp.Experiment(**usual | WAYS[way], strategy=rule), CUDA)[2]
    return f"{reads + uploads} / {launches}"


@pytest.mark.standin
@pytest.mark.parametrize("way", WAYS)
def test_the_manual_has_a_round_s_waits_and_launches(way):
    page = (Path(__file__).parents[2] / "docs/machines.md").read_text()
    rules = ["mean(weighted=true)" if "FedAvg" in way else "mean", "clipmean", "cwmed", "cwtm"]
    found = [counted(way, rule) for rule in [*rules, "geomed"]]
    row = next(line for line in page.splitlines() if line.startswith(f"| {way} |"))
    for ours, listed in zip(found, row.strip("| ").split(" | ")[1:], strict=True):
        (waits, launches), (its_waits, its_launches) = (
            map(int, c.split("/")) for c in (ours, listed)
        )
        assert waits == its_waits <= 8, found
        assert launches == pytest.approx(its_launches, rel=0.1), found  # as PyTorch's versions do


@pytest.mark.standin
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("dim", [3, 30, 1000])
def test_geomed_waits_at_most_eight_times_at_any_dimension(small, dim, dtype):
    e = small(data=f"linear(size=500, dim={dim})", strategy="geomed", poisons=50, dtype=dtype)
    reads, uploads, _ = agree(e)
    assert reads + uploads <= 8


@pytest.mark.standin
def test_lasa_does_not_ask_cuda_for_a_kth_value(small):
    play(small(strategy="lasa", sources=15), CUDA)
    assert ledger.operators["sort"] >= 18
    assert not ledger.operators["kthvalue"]


@pytest.mark.flower
def test_the_flower_engine_on_cuda_agrees_with_the_cpu(small):
    e = small(**SOURCES, model="mlp(width=3)", attack="ipm", strategy="geomed", rounds=3)
    there = fp.run(e, engine="flower", device="cuda").parameters
    torch.testing.assert_close(there, fp.run(e, device="cpu").parameters)
