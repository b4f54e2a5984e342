"""Runs in threads and in forked processes, and what a finished run leaves in memory."""

import gc
import os
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn

import fedpoison as fp
from fedpoison.engines import local, memory
from fedpoison.gradients import Dense, kernels
from fedpoison.rounds import loop

FORKING = """
import multiprocessing, torch, fedpoison as fp
from fedpoison.strategies import CwTM, GeoMed, Krum

def work(seed):
    rows = torch.randn(30, 5000, generator=torch.Generator().manual_seed(seed))
    data = {"name": "linear", "size": 200, "dim": 50}
    run = fp.run(fp.Experiment(data=data, model="linear", strategy="clipmean", rounds=3))
    rules = [rule(rows) for rule in (CwTM(f=2), GeoMed(), Krum(f=2))]
    found = [run.parameters, *rules, rows.double().exp() @ rows.double().T]
    return torch.cat([part.flatten()[:50] for part in found]).tolist()

class Loaded(torch.utils.data.Dataset):
    __len__, __getitem__ = lambda self: 2, lambda self, seed: torch.tensor(work(seed))

torch.set_num_threads(2)
alone = [work(0), work(1)]
with multiprocessing.get_context("fork").Pool(1) as pool:
    assert pool.map_async(work, [0, 1]).get(200) == alone
loader = torch.utils.data.DataLoader(Loaded(), 2, num_workers=1, multiprocessing_context="fork")
torch.testing.assert_close(next(iter(loader)), torch.tensor(alone))
assert work(0) == alone[0]
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.long
def test_a_process_that_is_forked_after_a_kernel_gives_the_same_results():
    environment = {**os.environ, "OMP_NUM_THREADS": "2"}
    subprocess.run([sys.executable, "-c", FORKING], env=environment, check=True, timeout=400)


class AlwaysDropping(nn.Module):
    def forward(self, inputs):
        return nn.functional.dropout(inputs)


@pytest.mark.parametrize("dropout", [nn.Dropout, AlwaysDropping])
def test_networks_in_two_threads_give_what_they_give_alone(small, dropout):
    def network():
        return nn.Sequential(nn.Linear(12, 64), dropout(), nn.Linear(64, 1))

    def trained(seed):
        result = fp.run(small(model=network, attack="sign-flip", sources=8, rounds=10, seed=seed))
        return result.parameters.tolist(), result.metrics

    with ThreadPoolExecutor(2) as threads:
        assert list(threads.map(trained, range(8))) == list(map(trained, range(8)))


@pytest.fixture
def no_collector():
    gc.disable()
    yield
    gc.enable()


@pytest.mark.usefixtures("no_collector")
@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"attack": "optimal+alie", "strategy": "nnm+fltrust", "sources": 9, "momentum": 0.5},
        {"attack": "single-poison", "level": "data", "poison_data": {"fixed": True}},
        {"attack": "label-flip", "model": "mlp(width=3)", "sources": 9, "batch": 4},
    ],
    ids=str,
)
def test_a_run_is_freed_before_the_next_starts_without_the_collector(small, monkeypatch, changes):
    alive, init = weakref.WeakSet(), loop.Training.__init__

    def watched(training, federation, link):
        assert not list(alive)
        init(training, federation, link)
        parts = [federation, federation.learner, federation.roster, federation.byzantine]
        alive.update([training, training._rounds.link, federation.server, *parts])

    fp.run(small(**changes | {"rounds": 1}))  # an import or a compilation may hold its callers
    monkeypatch.setattr(loop.Training, "__init__", watched)
    experiment = small(**changes | {"rounds": 3, "evaluate_every": 1})
    local.run_all(
        [experiment.setup] * 2, torch.device("cpu"), local.Listener(on_result=lambda *_: None)
    )
    assert not list(alive)


def test_memory_is_needed_only_for_the_sources_of_a_round():
    settings = {"data": "mnist", "model": "resnet-18", "sources": 1000, "batch": 32}
    sampled = fp.Experiment(**settings, sampled=10)
    assert memory.on_host(sampled.setup) < 3e9
    assert memory.on_host(sampled.replace(momentum=0.9).setup) > 1000 * 11e6 * 4


def test_where_triton_fails_pytorch_sorts_and_that_is_said_once(monkeypatch):
    bisection = pytest.importorskip("fedpoison.gradients.kernels.bisection")

    def no_compiler(*arguments):
        raise RuntimeError("Failed to find C compiler")

    monkeypatch.setattr(bisection, "trimmed_mean", no_compiler)
    monkeypatch.setattr(kernels, "serve", lambda tensor: False)
    monkeypatch.setattr(kernels, "_without_triton", failed := set())
    monkeypatch.setattr(kernels, "triton_serves", lambda tensor: tensor.device not in failed)
    rows = torch.randn(9, 4)
    with pytest.warns(UserWarning, match="C compiler") as said:
        medians = [Dense(rows).median().float() for _ in range(3)]
    assert len(said) == 1
    assert all(torch.equal(median, rows.median(0).values) for median in medians)
