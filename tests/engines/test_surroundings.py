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


def test_a_run_leaves_the_start_method_of_processes_open():
    program = (
        "import multiprocessing, fedpoison as fp;"
        "fp.run(fp.Experiment(data='linear(size=9, dim=3)', model='linear', strategy='cwmed'));"
        "print(multiprocessing.get_start_method(allow_none=True))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "None"
