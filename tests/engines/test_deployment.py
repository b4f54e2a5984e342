import os
import subprocess
import sys
from pathlib import Path

import pandas as pd
import psutil
import pytest
import torch
from flwr.app import Context, RecordDict
from flwr.server.superlink.linkstate.utils import create_message_error_unavailable_res_message

import fedpoison as fp
from fedpoison.clients.flower.app import client_app
from fedpoison.deployment import Deployment
from fedpoison.engines.flower.link import FlowerLink
from fedpoison.engines.flower.network import Network
from fedpoison.rounds.federation import Federation
from fedpoison.settings.plugins import load_file
from fedpoison.strategies.flower.in_process import in_process
from fedpoison.sweeps.store.outcome import Outcome

EXAMPLE = Path(__file__).parents[2] / "examples/deployment"


class Wire:
    """A grid whose nodes answer at once. It notes the keys of the arrays that cross it."""

    def __init__(self, app):
        self.app, self.replies, self.keys, self.silent = app, [], [], set()
        self.nodes = {
            n: Context(1, n, {"partition-id": n - 2}, RecordDict(), {}) for n in (2, 3, 4)
        }

    def get_node_ids(self):
        return self.nodes

    def push_messages(self, messages):
        for number, message in enumerate(messages):
            message.metadata.__dict__["_message_id"] = str(number)
            if (node := message.metadata.dst_node_id) not in self.silent:
                self.replies.append(reply := self.app(message, self.nodes[node]))
                for record in [
                    *message.content.array_records.values(),
                    *(reply.content.array_records.values() if reply.has_content() else ()),
                ]:
                    self.keys += record
        return [message.metadata.message_id for message in messages]

    def pull_messages(self, waiting):
        replies, self.replies = self.replies, []
        return replies


def serve(deployment, folder, grid=None):
    grid = grid or Wire(deployment.client_app())
    with in_process():
        deployment.server_app()(
            grid, Context(1, 1, {}, RecordDict(), {"out": str(folder), "timeout": 5})
        )
    return grid.keys, stored(folder)


def stored(folder):
    outcome = Outcome.read(folder)
    return outcome.store.load(outcome.runs[0][1])


@pytest.mark.parametrize("factored", [False, True])
def test_features_cross_only_if_a_deployment_opts_in_and_then_once(small, tmp_path, factored):
    keys, result = serve(Deployment(small(rounds=3), 3, factored=factored), tmp_path)
    assert (keys.count("columns"), keys.count("rows")) == ((2, 0) if factored else (0, 6))
    torch.testing.assert_close(result.parameters, fp.run(small(rounds=3)).parameters)


def test_a_server_cannot_make_a_node_show_its_features(small, tmp_path):
    wary = Wire(Deployment(small(rounds=1), 3).client_app())
    keys, _ = serve(Deployment(small(rounds=1), 3, factored=True), tmp_path, wary)
    assert "columns" not in keys


def test_an_omniscient_attack_must_be_switched_on(small, tmp_path):
    experiment = small(attack="alie", rounds=2)
    with pytest.raises(fp.ConfigError, match="omniscient=True"):
        Deployment(experiment, 3)
    _, result = serve(Deployment(experiment, 3, omniscient=True), tmp_path)
    torch.testing.assert_close(result.parameters, fp.run(experiment).parameters)


def test_a_simulation_sends_features_once_and_outlives_a_silent_node(small):
    federation = Federation(small(attack="alie").setup, torch.device("cpu"))
    grid = Wire(client_app(lambda run: federation, simulated=True, factored=True))
    network = Network(grid, timeout=0.2)
    with in_process():
        link = FlowerLink(network.exchange, [2, 3, 4], federation, simulated=True, factored=True)
        rounds = federation.rounds(link)
        records = [rounds.play(round) for round in (1, 2, 3)]
        assert grid.keys.count("columns") == 2
        grid.silent = {3}
        records.append(rounds.play(4))
        grid.silent = set()
        records.append(rounds.play(5))
    assert [record.get("refused") for record in records] == [None, None, None, 1, None]
    assert all(record["aggregate_norm"] > 0 for record in records)


@pytest.mark.flower
@pytest.mark.slow
def test_real_supernodes_give_the_local_model_and_outlive_one_of_their_own(tmp_path):
    command = [sys.executable, EXAMPLE / "on_loopback.py", "--out", tmp_path]
    environment = {**os.environ, "FEDPOISON_TEST": str(tmp_path)}
    subprocess.run([*command, "--kill-after", "2"], check=True, env=environment, timeout=800)
    history = stored(tmp_path).history
    local = fp.run(load_file(EXAMPLE / "deployed.py").experiment).history
    assert list(history["error"][:3]) == pytest.approx(list(local["error"][:3]), rel=1e-12)
    assert history["error"][4] < history["error"][3] < history["error"][2]
    refused = pd.read_csv(tmp_path / "refused.csv")
    assert 4 in set(refused["round"])
    assert refused["reason"].str.contains("Node Unavailable|no longer connected").all()
    processes = psutil.process_iter(["environ"])
    assert not [p for p in processes if (p.info["environ"] or {}).get("FEDPOISON_TEST")]


def test_the_superlink_s_word_on_a_failed_node_is_kept_as_that_node_s_reason(small, tmp_path):
    class Failing(Wire):
        def push_messages(self, messages):
            ids = super().push_messages(messages)
            if messages[0].metadata.message_type == "train":
                lost = create_message_error_unavailable_res_message(messages[1].metadata, "node")
                self.replies[1] = lost
            return ids

    deployment = Deployment(small(rounds=1), 3)
    serve(deployment, tmp_path, Failing(deployment.client_app()))
    ((_, node, reason),) = pd.read_csv(tmp_path / "refused.csv").to_numpy()
    assert node == 3
    assert reason.startswith("it failed: Error: Node Unavailable")


def test_a_node_that_fails_at_the_start_gives_its_reason(small, tmp_path):
    deployment = Deployment(small(rounds=1), 3)
    grid = Wire(deployment.client_app())
    grid.nodes[3].node_config.clear()
    with pytest.raises(fp.ClientError, match=r"(?s)Node 3 failed.*KeyError: 'partition-id'"):
        serve(deployment, tmp_path, grid)


def test_mimic_finds_its_victim_when_an_earlier_node_is_silent(small):
    federation = Federation(
        small(attack="mimic", strategy="mean", sources=8).setup, torch.device("cpu")
    )
    grid = Wire(client_app(lambda run: federation, simulated=True, factored=True))
    network = Network(grid, timeout=0.2)
    grid.silent = {2}
    with in_process():
        link = FlowerLink(network.exchange, [2, 3, 4], federation, simulated=True, factored=True)
        rounds = federation.rounds(link)
        assert 4 <= rounds.play(1)["attack.victim"] < 8
