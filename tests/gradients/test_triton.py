"""The GPU kernel: under Triton's interpreter, through its compiler, and on any GPU."""

import importlib
import os
import subprocess
import sys
import warnings
from itertools import product
from pathlib import Path

import numpy as np
import pytest
import torch

from fedpoison.gradients import Dense, kernels
from tests.forms import FORMS, KINDS, make

triton = pytest.importorskip("triton")
pytestmark = pytest.mark.long

ROOT = Path(__file__).parents[2]
NAME = "fedpoison.gradients.kernels.bisection"


def check(form, kind, seed, dtype, device="cpu"):
    gradients, rows = make(form, kind, seed, dtype, device)
    most = (len(rows) - 1) // 2
    for trim in {min(3, most), most} - {0}:
        kept = np.sort(rows, axis=0)[trim : len(rows) - trim]
        error = np.abs(gradients.trimmed_mean(trim).cpu().numpy() - kept.mean(0))
        assert (error <= 1e-13 * np.abs(kept).mean(0)).all(), (gradients, kind, trim)


@pytest.mark.parametrize("tile", [8192, 64], ids=["resident", "read again"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_the_interpreted_kernel_equals_sorting(dtype, tile):
    """In a process of its own, since Triton picks the interpreter as it is imported."""
    program = f"from tests.gradients.test_triton import *; interpret({dtype}, {tile})"
    environment = {**os.environ, "TRITON_INTERPRET": "1"}
    subprocess.run([sys.executable, "-c", program], env=environment, cwd=ROOT, check=True)


def interpret(dtype, tile):
    bisection = importlib.import_module(NAME)
    kernels.serve, kernels.triton_serves, bisection._TILE = lambda _: False, lambda _: True, tile
    warnings.filterwarnings("error", "Triton cannot run")
    done = 0
    for index, (form, kind) in enumerate(product(FORMS, KINDS)):
        seed = 7 if tile == 64 else 2 + index % 7
        narrow = make(form, kind, seed)[0].dim <= (3 if tile == 64 else 45)
        if narrow and index % 2:
            check(form, kind, seed, dtype)
            done += 1
    assert done >= 4


@pytest.mark.parametrize("capability", [80, 86, 89, 90, 100, 120])
@pytest.mark.parametrize(
    ("count", "real", "factored"),
    [(5010, "fp32", True), (50, "fp32", False), (10**6, "fp32", True), (5010, "fp64", False)],
)
def test_it_compiles(capability, count, real, factored, tmp_path, monkeypatch):
    from triton.backends.compiler import GPUTarget
    from triton.compiler import ASTSource

    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    bisection = importlib.import_module(NAME)
    constants = bisection.constants(count, int(real[2:]) // 8, factored)
    signature = dict.fromkeys(bisection.select.arg_names, "i32") | dict.fromkeys(
        constants, "constexpr"
    )
    signature |= dict.fromkeys(["residuals", "columns", "extras"], f"*{real}") | {"means": "*fp64"}
    source = ASTSource(bisection.select, signature, constants)
    compiled = triton.compile(source, GPUTarget("cuda", capability, 32), {"num_warps": 8})
    assert f"sm_{capability}" in compiled.asm["ptx"]
    assert compiled.asm["cubin"]


@pytest.mark.cuda
@pytest.mark.kernels
@pytest.mark.filterwarnings("error:Triton cannot run")
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_the_compiled_kernel_equals_sorting(dtype):
    for form, kind, seed in product(FORMS, KINDS, (4, 7, 11)):
        check(form, kind, seed, dtype, "cuda")
    rows = torch.randn(20_001, 7, dtype=dtype, device="cuda")
    assert torch.equal(Dense(rows).median(), rows.median(0).values.double())
