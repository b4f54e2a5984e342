"""A trained model: getting it back, starting from it, and watching it train."""

import pickle
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from torch.nn.functional import cross_entropy

import fedpoison as fp
from fedpoison.errors import ConfigError
from fedpoison.sweeps.execute.runner import run_cells
from fedpoison.sweeps.plan.sweep import Cell
from fedpoison.sweeps.store.runs import Runtime, Store
from tests.training import plain

MOMENTUM = plain.RECIPES["momentum"]
SCENARIO = """
data = { name = "logistic", size = 100, dim = 1000 }
model = "mlp(width=100)"
sources = 4
local = { epochs = 1 }
rounds = 3
seeds = 2
[sweep]
strategy = ["mean", "cwmed"]
"""


@pytest.mark.parametrize("buffers", ["sent", "frozen", "calibrated"])
def test_the_module_has_the_run_s_metrics_also_once_it_is_stored(tmp_path, buffers):
    e = plain.experiment(MOMENTUM, buffers=buffers)
    ((_, key),) = run_cells([Cell({}, e)], Store(tmp_path), Runtime(), 1).runs
    live, stored, test = fp.run(e), Store(tmp_path).load(key), e.data.load(0).test
    for module in (
        live.module(),
        pickle.loads(pickle.dumps(live)).module(),
        stored.module(e.model),
    ):
        assert not module.training
        loss = cross_entropy(module(test.inputs), test.labels).item()
        assert loss == pytest.approx(live.metrics["loss"], rel=1e-12)
    with pytest.raises(ConfigError, match="pass your model"):
        stored.module()
    with pytest.raises(ConfigError, match="Save it from the same model"):
        stored.module(torch.nn.Linear(5, 3))


def test_a_linear_model_is_a_module_too(small):
    result, inputs = fp.run(small()), torch.randn(4, 12, dtype=torch.float64)
    torch.testing.assert_close(result.module()(inputs)[:, 0], inputs @ result.parameters)


@pytest.mark.parametrize("form", ["result", "state dict", "module", "file"])
def test_a_run_from_a_start_goes_on_where_that_ended(tmp_path, form):
    e = plain.experiment(MOMENTUM, batch=None, tolerance=0)
    half = fp.run(e.replace(rounds=2))
    save_file(half.state_dict(), path := tmp_path / "half.SafeTensors")
    forms = {"result": half, "state dict": half.state_dict(), "module": half.module(), "file": path}
    rest = fp.run(e.replace(rounds=2, start=forms[form]))
    assert plain.gap(rest.state_dict(), fp.run(e).state_dict()) == 0
    assert rest.history.loc[0, "loss"] == half.metrics["loss"]


def test_a_folder_opens_from_python_and_keeps_a_start_once(cli):
    Path("s.toml").write_text(SCENARIO)
    cli("run", "s.toml", "--out", "first", "--jobs", 1)
    first = fp.load("first")
    assert len(first.history) == 4 * (3 + 1)
    last = first.history[first.history["round"] == 3]
    assert last[["strategy", "seed", "run"]].values.tolist() == (
        first.table[["strategy", "seed", "run"]].values.tolist()
    )
    np.testing.assert_allclose(last["loss"], first.table["loss"])
    with pytest.raises(ConfigError, match="there is no run 'abc'"):
        first.result("abc")

    trained = first.result(first.table["run"][0])
    save_file(trained.state_dict(), "start.safetensors")
    cli("run", "s.toml", "--out", "next", "--jobs", 1, "--set", "start=start.safetensors")
    Path("start.safetensors").unlink()
    (kept,) = Path("next/starts").iterdir()
    for path in [kept, *Path("next/runs").iterdir(), Path("next/index.json")]:
        assert path.stat().st_size < 1.05 * 4 * len(trained.parameters)
    again = fp.load("next").result(0)
    assert again.history.loc[0, "loss"] == trained.metrics["loss"]
    assert torch.equal(
        torch.nn.utils.parameters_to_vector(again.module().parameters()), again.parameters
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda s: {f"module.{k}": v for k, v in s.items()}, "lacks '0.bias'.*rename its keys"),
        (lambda s: s | {"3.bias": torch.zeros(4)}, r"'3.bias' has shape \(4,\).*has \(3,\)"),
        (lambda s: s | {"3.bias": torch.full([3], torch.nan)}, "holds NaN"),
        (lambda s: {"model": s, "epoch": 3}, "pass that part"),
        (lambda s: "model.pt", "does not unpickle"),
        (lambda s: "absent.safetensors", "cannot read"),
    ],
)
def test_a_start_that_does_not_fit_is_refused(change, message):
    with pytest.raises(ConfigError, match=message):
        plain.experiment(MOMENTUM, start=change(plain.network().state_dict()))


def test_on_round_sees_each_round_and_may_stop_the_run():
    seen, e = {}, plain.experiment(MOMENTUM, rounds=100, evaluate_every=2)

    def watch(round, record):
        seen[round] = record
        return round == 3 or "a reply that is not True"

    result = fp.run(e, on_round=watch)
    assert list(seen) == [1, 2, 3]
    assert seen[2] == result.history.loc[2].to_dict()
    assert result.metrics == fp.run(e.replace(rounds=3)).metrics
