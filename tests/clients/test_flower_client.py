"""An ordinary Flower client as an attack."""

import os
import random
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from flwr.app import ArrayRecord, Error, Message, MetricRecord, RecordDict
from flwr.client import NumPyClient
from flwr.clientapp import ClientApp
from torch import nn

import fedpoison as fp
from fedpoison.clients import Attack
from fedpoison.engines import local
from fedpoison.engines.local import Listener
from fedpoison.support import trees

EXAMPLES = Path(__file__).parents[2] / "examples"
RATE = 0.2


def kinds():
    """Each moves the model a share of the way to its partition-id. They travel to Ray whole."""

    def moved(array, partition, round):
        return array + 0.5 / round * (partition - array)

    class Reference(Attack):
        def gradients(self, view):
            rows = [moved(view.parameters, i, view.round) for i in range(view.poisons)]
            return (view.parameters - torch.stack(rows)) / RATE

    class Client(NumPyClient):
        def __init__(self, partition_id):
            self.partition = partition_id

        def fit(self, parameters, config):
            return [moved(a, self.partition, config["server_round"]) for a in parameters], 1, {}

    def client_fn(context):
        return Client(context.node_config["partition-id"]).to_client()

    app = ClientApp()

    @app.train()
    def train(message, context):
        counter = context.state.setdefault("seen", MetricRecord({"rounds": 0}))
        counter["rounds"] += 1
        state = message.content["arrays"].to_torch_state_dict()
        node = context.node_config["partition-id"]
        sent = {name: moved(state[name], node, counter["rounds"]) for name in reversed(state)}
        return Message(RecordDict({"model": ArrayRecord(sent)}), reply_to=message)

    clients = {"class": Client, "client_fn": client_fn, "old app": ClientApp(client_fn), "app": app}
    return Reference, clients


Reference, CLIENTS = kinds()


def tied():
    """With buffers, a frozen layer and a shared weight, none of which has a place of its own."""
    layers = [nn.Linear(12, 12), nn.BatchNorm1d(12), nn.Linear(12, 12), nn.Linear(12, 1)]
    layers[2].weight = layers[0].weight
    layers[2].bias.requires_grad_(False)
    return nn.Sequential(*layers)


@pytest.mark.parametrize("name", CLIENTS)
@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"model": "mlp(width=3)", "dtype": "float32", "strategy": "geomed"},
        {"model": tied, "local_steps": 2, "local_lr": RATE, "optimizer": {"lr": 0.01}},
    ],
    ids=["linear", "float32", "tied"],
)
def test_a_client_gives_the_same_model_as_the_attack_that_does_the_same(small, name, changes):
    settings = {"sources": 8, "strategy": "mean", "optimizer": {"lr": RATE}, "rounds": 6} | changes
    ours, theirs = (fp.run(small(attack=a, **settings)) for a in (CLIENTS[name], Reference))
    print(f"gap {(ours.parameters - theirs.parameters).abs().max():.1e}")
    torch.testing.assert_close(ours.parameters, theirs.parameters, rtol=0, atol=1e-6)


def replying(answer):
    app = ClientApp()
    app.train()(lambda message, context: answer(message, context))
    return app


def with_arrays(change):
    def answer(message, context):
        arrays = change(message.content["arrays"].to_torch_state_dict())
        return Message(RecordDict({"arrays": ArrayRecord(arrays)}), reply_to=message)

    return replying(answer)


def test_a_node_gets_the_state_dict_its_own_id_and_the_config(small):
    seen = []

    def answer(message, context):
        assert context.run_config["boost"] == 3
        seen.append((message.content, context))
        return Message(message.content, reply_to=message)

    attack = {"name": replying(answer), "boost": 3}
    sampling = {"sources": 8, "sampled": 5, "sample_attackers": True}
    experiment = small(model=(module := tied()), attack=attack, strategy="mean", **sampling)
    fp.run(experiment)
    content, context = seen[0]
    assert list(content["arrays"]) == list(module.state_dict())
    assert (content["config"]["boost"], content["config"]["lr"]) == (3, 0.1)
    assert (context.run_config, context.node_config["num-partitions"]) == ({"boost": 3}, 3)
    roster = local.Federation(experiment.setup, torch.device("cpu")).roster
    expected = [(r, node) for r in range(1, 21) for node in roster.population.plan(r).attackers]
    found = [(c["config"]["server-round"], x.node_config["partition-id"]) for c, x in seen]
    assert found == expected


def test_a_client_s_random_numbers_follow_the_seed_and_leave_the_user_s_alone(small):
    class Noisy(NumPyClient):
        def fit(self, parameters, config):
            noise = random.random() + np.random.rand() + float(torch.rand(()))
            return [array + noise for array in parameters], 1, {}

    before = random.getstate(), torch.get_rng_state()
    first, second = (fp.run(small(attack=Noisy(), strategy="mean", rounds=3)) for _ in range(2))
    assert torch.equal(first.parameters, second.parameters)
    assert before[0] == random.getstate()
    assert torch.equal(before[1], torch.get_rng_state())


def test_a_node_s_state_outlives_a_checkpoint(small):
    experiment, saved, results = small(attack=CLIENTS["app"], strategy="mean", rounds=6), {}, []
    listener = Listener(
        on_result=lambda _, result: results.append(result),
        on_round=lambda _, round, state: saved.setdefault(round, _copied(state())),
        resume=lambda _: saved.get(3),
    )
    local.run_all([experiment.setup] * 2, torch.device("cpu"), listener)
    assert torch.equal(results[0].parameters, results[1].parameters)


def _copied(state):
    arrays = {key: array.copy() for key, array in trees.flatten(state).items()}
    return trees.unflatten(arrays, torch.device("cpu"))


class Short(NumPyClient):
    def fit(self, parameters, config):
        return [], 1, {}


class Idle(NumPyClient):
    pass


class Raising(NumPyClient):
    def fit(self, parameters, config):
        return config["epochs"]


@pytest.mark.parametrize(
    ("client", "message"),
    [
        (Short, "'Short'.*partition-id 0 returned 0 arrays, but was sent 1"),
        (Idle, "'Idle'.*did not fit"),
        (Raising, r"'Raising'.*test_flower_client.py, line \d+.*KeyError: 'epochs'"),
        (with_arrays(lambda s: {"weight": s["weight"].T}), r"shape \(12, 1\), not \(1, 12\)"),
        (with_arrays(lambda s: {"w": s["weight"]}), "test_flower_client.py.*no array 'weight'"),
        (replying(lambda m, c: Message(Error(1, "no data"), reply_to=m)), "error: no data"),
        (replying(lambda m, c: None), "returned NoneType, not a Message"),
        (lambda view: view, "not a Flower client"),
    ],
    ids=range(8),
)
def test_a_faulty_client_is_named_with_the_cause(small, client, message):
    with pytest.raises(fp.ClientError, match=message):
        fp.run(small(attack=client))


def test_an_app_that_cannot_train_is_refused_before_training(small):
    with pytest.raises(fp.ConfigError, match=r"no @app.train\(\)"):
        small(attack=ClientApp())


@pytest.mark.long
def test_two_files_apps_share_a_comparison_and_their_runs_are_kept(cli):
    shutil.copytree(EXAMPLES / "flower-attack", ".", dirs_exist_ok=True)
    shutil.copy("client.py", "other.py")
    attacks = "client.py:app,other.py:app,client.py:app(boost=1)"
    command = ["compare", "attacked.toml", "--strategy", "mean", "--attack", attacks, "--seeds", 1]
    assert cli(*command, "--jobs", 2).exit_code == 0
    accuracy = pd.read_csv("results/attacked/results.csv").set_index("attack")["accuracy"]
    assert accuracy["client"] == accuracy["other"] < 0.6 < accuracy["client(boost=1)"]
    again = [sys.executable, "-m", "fedpoison", *map(str, command), "--dry-run"]
    assert "0 runs to do" in subprocess.check_output(again, text=True)
    Path("pyproject.toml").write_text(Path("pyproject.toml").read_text().replace("5.0", "6.0"))
    assert "1 run to do" in cli(*command, "--dry-run").output


@pytest.mark.long
def test_an_app_that_is_a_package_is_found_with_its_own_imports(tmp_path):
    program = (
        "from fedpoison.clients import Attack;"
        f"attack = Attack.resolve(r'{EXAMPLES}/flower-app/robust_app/client_app.py:app');"
        "print(attack.defaults['attackers'])"
    )
    environment = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
    printed = subprocess.check_output(
        [sys.executable, "-c", program], cwd=tmp_path, env=environment
    )
    assert printed.strip() == b"2"


APP = """
from flwr.client import NumPyClient
from myapp.utils.poison import FACTOR

class Scaling(NumPyClient):
    def __init__(self, **options):
        self.extra = options.get("extra_factor", 1)

    def fit(self, parameters, config):
        from myapp.late import LATE

        return [FACTOR * LATE * self.extra * config["boost"] * a for a in parameters], 1, {}
"""


@pytest.mark.long
def test_copies_of_an_app_keep_their_own_helpers_config_and_keys(cli):
    def errors(*attacks):
        settings = {"data": "linear(size=40, dim=3)", "model": "linear", "poisons": 2, "rounds": 4}
        board = fp.compare(settings, "mean", attacks, seeds=1, jobs=2, out="out")
        return list(board["mean"][2:])

    factors = {"A": (1, 1, 1), "B": (-3, 1, 1), "C": (1, -3, 1), "D": (1, 1, -3)}
    for folder, (factor, late, boost) in factors.items():
        Path(folder, "myapp/utils").mkdir(parents=True)
        texts = {"__init__": "", "app": APP, "utils/poison": f"FACTOR = {factor}"}
        for name, text in (texts | {"late": f"LATE = {late}"}).items():
            Path(folder, f"myapp/{name}.py").write_text(text)
        Path(folder, "pyproject.toml").write_text(f"tool.flwr.app.config.boost = {boost}")
    apps = [f"{folder}/myapp/app.py:Scaling" for folder in factors]
    plain, *scaled = errors(*apps, apps[0] + "(extra-factor=-3)")
    assert scaled == [scaled[0]] * 4 != [plain] * 4
