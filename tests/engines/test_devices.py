"""Rounds stay on their device. tests/remote.py stands in for a GPU."""

from contextlib import nullcontext

import pandas as pd
import pytest
import torch

import fedpoison as fp
from fedpoison.data import Arrays
from fedpoison.engines import graphs
from fedpoison.engines.federation import Federation
from fedpoison.engines.local import LocalLink
from fedpoison.engines.loop import Training
from tests import pictures, remote
from tests.names import ATTACKS_ON_ANY_DATA, RULES
from tests.training import plain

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
ATTACKS = sorted(ATTACKS_ON_ANY_DATA - {"stationary"})
ANY = [
    *({"strategy": name, **more} for name in RULES for more in ({}, SOURCES)),
    *({"attack": name, "strategy": "clipmean", "batch": 30} for name in ATTACKS),
    {"attack": "optimal+ipm", "batch": 30},  # scales that are all clipped would tie by rounding
    *({"attack": "takeover", "level": "data", **more} for more in ({}, LOGISTIC)),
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


def play(experiment, device, traffic=None):
    """Its history and parameters, and the reads and uploads of its last round."""
    federation = Federation(experiment, device)
    server = federation.server()
    training = Training(federation, server, LocalLink(federation, server))
    for _ in range(6):
        if traffic:
            traffic.reads = traffic.uploads = 0
        training.play()
    counts = traffic and (traffic.reads, traffic.uploads)
    return pd.DataFrame(training.history), server.parameters.cpu(), counts


def agree(experiment, device):
    with remote.opened() if device == remote.DEVICE else nullcontext() as traffic:
        history, parameters, counts = play(experiment, device, traffic)
    expected = play(experiment, torch.device("cpu"))
    precision = 1e-4 if experiment.dtype == "float32" else 1e-7
    torch.testing.assert_close(parameters, expected[1], rtol=precision, atol=precision)
    ours, theirs = (
        h.drop(columns="solver_iterations", errors="ignore") for h in (history, expected[0])
    )
    pd.testing.assert_frame_equal(ours, theirs, rtol=precision, atol=precision)
    return counts


@pytest.mark.parametrize("changes", STEADY, ids=str)
def test_a_steady_round_is_one_read_and_nothing_else(small, changes):
    assert graphs.is_steady(small(**changes))
    assert agree(small(**changes), remote.DEVICE) == (1, 0)


@pytest.mark.parametrize("changes", ONE_READ, ids=str)
def test_a_round_reads_its_device_once(small, changes):
    assert agree(small(**changes), remote.DEVICE)[0] == 1


@pytest.mark.long
@pytest.mark.parametrize("changes", ANY, ids=brief)
def test_no_tensor_strays(small, changes):
    assert agree(small(**changes), remote.DEVICE)[0] >= 1


@pytest.mark.parametrize("scale", [5, 1e308], ids=["finite", "overflowing"])
def test_replayed_rounds_equal_played_ones(small, monkeypatch, scale):
    launches = []

    def capture(work, device):
        return lambda: launches.append(work()), lambda: launches[-1]()

    monkeypatch.setattr(graphs, "capture", capture)
    monkeypatch.setattr(graphs, "suits", lambda experiment, device: device == remote.DEVICE)
    agree(small(attack={"name": "antimodel", "scale": scale}, start="opposite"), remote.DEVICE)
    assert len(launches) == (3 if scale == 5 else 0)


@pytest.mark.cuda
@pytest.mark.filterwarnings("error:rounds are launched")
@pytest.mark.parametrize("changes", STEADY + ONE_READ + ANY, ids=brief)
def test_cuda_agrees_with_the_cpu(small, changes):
    agree(small(**changes), torch.device("cuda"))


@pytest.mark.cuda
@pytest.mark.parametrize("model", ["cnn", "resnet-18"])
def test_a_network_on_cuda_agrees_with_the_cpu(model):
    generator = torch.Generator().manual_seed(0)
    data = Arrays(
        inputs=torch.rand(60, 1, 16, 16, generator=generator), labels=torch.arange(60) % 3
    )
    settings = {"sources": 4, "attack": "backdoor", "poisons": 1, "optimizer": {"lr": 1e-3}}
    agree(fp.Experiment(data=data, model=model, dtype="float64", **settings), torch.device("cuda"))
