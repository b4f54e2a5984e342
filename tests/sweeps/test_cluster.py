"""Sweeps on a Ray cluster of two nodes, on loopback."""

import shutil
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
import pytest
import ray

from fedpoison.engines.flower.simulation import _PRIVATE
from fedpoison.sweeps.execute.cluster import dispatch
from fedpoison.sweeps.store.runs import Runtime

pytestmark = pytest.mark.flower

SCENARIO = """
data = { name = "linear", size = 200, dim = 10 }
model = "linear"
strategy = "cwtm"
attack = "slow.py:Slow"
poisons = 3
rounds = 8
dtype = "float64"
"""
SLOW = """
import time
from attacks import Drift

class Slow(Drift):
    def gradients(self, view):
        time.sleep(0.05)
        return super().gradients(view)
"""
WHERE = """
from pathlib import Path

import ray

from fedpoison.clients import Attack


class Where(Attack):
    def gradients(self, view):
        if ray.is_initialized():
            Path(__file__).with_name("nodes.txt").write_text(str(len(ray.nodes())))
        return view.parameters
"""


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    from ray.cluster_utils import Cluster

    home = tmp_path_factory.mktemp("home")
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    with pytest.MonkeyPatch.context() as patch:
        for key, value in {**_PRIVATE, "HOME": str(home)}.items():
            patch.setenv(key, value)
        node = {"num_cpus": 1, "object_store_memory": 10**8, "node_ip_address": "127.0.0.1"}
        cluster = Cluster(initialize_head=True, head_node_args={**node, "include_dashboard": False})
        cluster.add_node(**node)
        yield cluster
        cluster.shutdown()


@pytest.fixture
def files(cli):
    shutil.copy(Path(__file__).parents[2] / "examples/attacks.py", "attacks.py")
    Path("slow.py").write_text(SLOW)
    Path("s.toml").write_text(SCENARIO)


def start(*options):
    return subprocess.Popen([sys.executable, "-m", "fedpoison", "run", "s.toml", *options])


def test_the_flower_engine_uses_the_cluster(cluster, cli, files):
    """Also after the rounds that its runs share, which are a simulation of their own."""
    Path("where.py").write_text(WHERE)
    late = ["--set", "attack_rounds=[6,7]", "--set", "attack=[ipm,where.py:Where]"]
    far = ["--ray", cluster.address, "--engine", "flower", "--out", "far"]
    assert start(*late, *far).wait() == 0
    assert Path("nodes.txt").read_text() == "2"
    cli("run", "s.toml", *late, "--device", "cpu", "--out", "near")
    far, near = (pd.read_csv(f"{out}/results.csv")["error"] for out in ("far", "near"))
    assert list(far) == pytest.approx(list(near), rel=1e-10)


def test_a_sweep_equals_the_local_one_though_a_node_is_killed(cluster, cli, files):
    command = start("--set", "seeds=16", "--ray", cluster.address, "--out", "far")
    while len(list(Path("far/runs").glob("*.npz"))) < 4 and command.poll() is None:
        time.sleep(0.05)
    cluster.remove_node(next(iter(cluster.worker_nodes)), allow_graceful=False)
    assert len(list(Path("far/runs").glob("*.npz"))) < 14
    assert command.wait() == 0
    cli("run", "s.toml", "--set", "seeds=16", "--device", "cpu", "--jobs", 1, "--out", "near")
    assert Path("far/results.csv").read_bytes() == Path("near/results.csv").read_bytes()


def test_runs_share_their_first_rounds_on_a_cluster(cluster, cli, files):
    late = ["--set", "attack_rounds=[6,7]", "--set", "attack=[ipm,alie]"]
    assert "shared beginnings" in cli("run", "s.toml", *late, "--ray", cluster.address).output
    cli("run", "s.toml", *late, "--device", "cpu", "--jobs", 1, "--out", "near")
    assert Path("results/s/results.csv").read_bytes() == Path("near/results.csv").read_bytes()
    assert not any(Path("results/s").glob("runs/*.checkpoint"))


def test_what_the_cluster_lacks_is_named(cluster, cli, files):
    assert "0.5 GPUs" in cli("run", "s.toml", "--ray", cluster.address, "--gpus", 0.5).output
    assert "is for a Ray cluster" in cli("run", "s.toml", "--gpus", 0.5).output


def test_a_worker_with_a_gpu_outlives_its_task(monkeypatch):
    made, remote = [], ray.remote

    def spying(**options):
        return lambda work: made.append(remote(**options)(work))

    monkeypatch.setattr(ray, "remote", spying)
    assert list(dispatch({}, None, Runtime(), gpus=0.5, jobs=1)) == []
    assert made[0]._max_calls == 0
    assert remote(num_gpus=0.5)(lambda: None)._max_calls == 1
