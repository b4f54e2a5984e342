import os

import pytest
import torch
from typer.testing import CliRunner

import fedpoison as fp
from fedpoison.cli import app
from fedpoison.data.images import data_root
from fedpoison.reports import style
from tests import standin


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("needs a GPU, or `make test-standin`")
    if item.get_closest_marker("standin") and not standin.is_on():
        pytest.skip("reads the stand-in's ledger: `make test-standin`")
    if item.get_closest_marker("kernels") and standin.is_on():
        pytest.skip("needs a real GPU's kernels")


@pytest.fixture(autouse=True)
def _default_device(request, monkeypatch):
    """A test that does not ask for CUDA gives the same bits on a machine that has it."""
    if not (request.node.get_closest_marker("cuda") or "FEDPOISON_DEVICE" in os.environ):
        monkeypatch.setenv("FEDPOISON_DEVICE", "cpu")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def device(request):
    return request.param


@pytest.fixture
def small():
    """Makes an experiment that takes a moment."""

    def make(**changes):
        settings = {
            "data": {"name": "linear", "size": 120, "dim": 12},
            "model": "linear",
            "strategy": "cwtm",
            "attack": "antimodel",
            "poisons": 3,
            "rounds": 20,
            "dtype": "float64",
        }
        return fp.Experiment(**{**settings, **changes})

    return make


@pytest.fixture(params=[("mnist", "MNIST"), ("fashion-mnist", "FashionMNIST")], ids=lambda p: p[0])
def images(request):
    """The name of each image data set that is at hand. Tests never download one."""
    name, folder = request.param
    if not (data_root() / folder / "raw" / "t10k-labels-idx1-ubyte").exists():
        pytest.skip(f"{folder} is not under FEDPOISON_DATA")
    return name


@pytest.fixture
def cli(tmp_path, monkeypatch):
    """Runs the command in an empty folder."""
    monkeypatch.chdir(tmp_path)
    return lambda *words: CliRunner().invoke(app, [str(w) for w in words], catch_exceptions=False)


@pytest.fixture
def drawn(monkeypatch):
    """The latest figure of each name, laid out and not written."""
    figures = {}

    def save(figure, folder, name="figure"):
        figures[name] = figure
        (folder / f"{name}.png").write_bytes(b"")
        return []

    monkeypatch.setattr(style, "save", save)
    return figures
