"""The estimate of a GPU's memory, against the peak in the stand-in's ledger."""

import gc

import pytest
import torch

import fedpoison as fp
from fedpoison.engines import memory
from tests.engines.memory_cases import CASES, experiment, images
from tests.standin.ledger import ledger

pytestmark = [pytest.mark.cuda, pytest.mark.standin]

CUDA = torch.device("cuda:0")


def peak_of(e):
    gc.collect()
    ledger.reset()
    before = ledger.held
    result = fp.run(e)
    return ledger.peak - before, result


@pytest.mark.parametrize("name", CASES)
def test_the_estimate_is_from_one_to_two_times_the_peak(name):
    e = experiment(CASES[name])
    peak, _ = peak_of(e)
    assert peak <= memory.on_device(e.setup, CUDA) <= 2 * peak


def test_passes_shrink_to_fit_the_free_memory(monkeypatch):
    e = experiment(
        {"data": images(400), "model": "cnn(width=20)", "dtype": "float64", "sources": 8}
    )
    roomy, expected = peak_of(e)
    monkeypatch.setattr(ledger, "capacity", ledger.held + roomy // 2)
    cramped, found = peak_of(e)
    assert cramped <= roomy // 2
    torch.testing.assert_close(found.parameters, expected.parameters, rtol=1e-9, atol=1e-12)


def test_a_run_that_cannot_fit_the_card_is_refused(monkeypatch):
    monkeypatch.setattr(ledger, "capacity", ledger.held + 10**7)
    with pytest.raises(fp.ConfigError, match="of the GPU's memory"):
        fp.run(experiment(CASES["mean, per datum"]))


def test_a_vast_network_is_refused_without_being_built():
    with pytest.raises(fp.ConfigError, match="of the GPU's memory"):
        fp.run(experiment({**CASES["mean, by source"], "model": "mlp(width=100000000)"}))
