"""What a run may leave behind in its process, and what it may find there."""

import subprocess
import sys

import pytest
import torch
from flwr.client import NumPyClient

import fedpoison as fp

CALLS = {"fit": 0}
COUNTING = """
from flwr.client import NumPyClient
calls = 0
class Counting(NumPyClient):
    def fit(self, parameters, config):
        global calls
        calls += 1
        return [calls + array for array in parameters], 1, {}
"""


class Counting(NumPyClient):
    def fit(self, parameters, config):
        CALLS["fit"] += 1
        return [CALLS["fit"] + array for array in parameters], 1, {}


@pytest.mark.parametrize("in_a_file", [False, True])
def test_a_flower_client_s_globals_end_with_its_run(small, tmp_path, in_a_file):
    (file := tmp_path / "counting.py").write_text(COUNTING)
    e = small(attack=f"{file}:Counting" if in_a_file else Counting, strategy="mean", rounds=2)
    assert torch.equal(fp.run(e).parameters, fp.run(e).parameters)


def test_a_key_that_a_flower_client_cannot_read_is_refused(small):
    with pytest.raises(fp.ConfigError, match="factor"):
        small(attack={"name": Counting, "factor": 2})


@pytest.mark.long
def test_a_run_leaves_the_start_method_of_processes_open():
    program = (
        "import multiprocessing, fedpoison as fp;"
        "fp.run(fp.Experiment(data='linear(size=9, dim=3)', model='linear', strategy='cwmed'));"
        "print(multiprocessing.get_start_method(allow_none=True))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "None"


SWITCHES = """
import torch, fedpoison as fp
from torch.backends import cuda, cudnn
def now():
    precisions = [own.fp32_precision for own in (cuda.matmul, cudnn.conv, cudnn.rnn)]
    fused = cuda.mem_efficient_sdp_enabled() or cuda.cudnn_sdp_enabled()
    return "tf32" in precisions, cudnn.deterministic, cudnn.benchmark, fused, precisions
def look(round, record):
    assert now()[:4] == (False, True, False, False), now()
    with cudnn.flags(enabled=True):  # a user's code may still read the older switch
        pass
e = fp.Experiment(data="linear(size=9, dim=3)", model="mlp", rounds=1)
for choice in [
    "cudnn.benchmark = True",
    "cudnn.conv.fp32_precision = 'ieee'",
    "cudnn.allow_tf32 = False",
    "torch.set_float32_matmul_precision('high')",
    "torch.backends.fp32_precision = 'tf32'",
]:
    exec(choice)
    before = now()
    fp.run(e, on_round=look)
    assert now() == before, (choice, before, now())
"""


@pytest.mark.long
def test_a_run_sets_cuda_s_switches_to_exact_and_puts_the_caller_s_back():
    subprocess.run([sys.executable, "-c", SWITCHES], check=True)
