"""One real simulation serves all these tests, because starting one is slow."""

import ipaddress
import os
from itertools import product
from pathlib import Path

import pandas as pd
import psutil
import pytest
import torch
from torch import nn

import fedpoison as fp
from fedpoison.clients import Attack
from fedpoison.data import next_tokens
from fedpoison.engines.flower import engine as flower
from fedpoison.engines.local import Listener
from tests import pictures
from tests.algorithms.loops import uneven
from tests.clients.test_flower_client import CLIENTS
from tests.clients.test_informed_clients import Alie
from tests.training import plain

EXAMPLES = Path(__file__).parents[2] / "examples"
pytestmark = pytest.mark.flower


def experiments():
    # Defined here, so that they travel to the nodes whole, as a notebook's classes would.
    class Broken(Attack):
        def gradients(self, view):
            raise ZeroDivisionError("no poison today")

    class Wandering(Attack):
        def gradients(self, view):
            step = torch.randn(view.poisons, len(view.parameters), generator=view.generator)
            view.state["place"] = view.state.get("place", 0) + step
            view.diagnostics["reach"] = view.state["place"].norm()
            return view.state["place"]

    class Boasting(Attack):
        def gradients(self, view):
            view.claim(50)
            return view.parameters

    class Noisy(torch.utils.data.Dataset):
        def __len__(self):
            return 60

        def __getitem__(self, index):
            return torch.rand(3) + index % 3, index % 3

    base = fp.Experiment(
        data={"name": "linear", "size": 150, "dim": 20, "noise": 0.1},
        model={"name": "linear", "dim": 15},
        attack={"name": "antimodel", "scale": 5},
        poisons=3,
        rounds=20,
        tolerance=0,
        dtype="float64",
    )
    rules = ["mean", "geomed", "clipmean", "cwmed", "cwtm"]
    omniscient = base.replace(strategy="cwtm", attack="gradient-ascent", rounds=6)
    return {
        "broken": base.replace(attack=Broken()),
        **{
            f"{rule}, {'sources' if sources else 'per datum'}": base.replace(
                strategy=rule, sources=sources, rounds=20 if rule == "geomed" else 6
            )
            for rule, sources in product(rules, [None, 11])
        },
        "omniscient": omniscient,
        "batches that miss a node": omniscient.replace(batch=4),
        "sources with batches": omniscient.replace(sources=9, batch=4),
        "fewer sources than nodes": base.replace(sources=2, poisons=0, rounds=3),
        "data level": omniscient.replace(level="data", poison_data={"ball": 1}),
        "send, availability and a trace": omniscient.replace(
            sources=9,
            compromised=True,
            attack_rounds=[2, 3],
            availability=0.6,
            send="clip+noise(sigma=0.1)+top-k(share=0.3, error_feedback=true)+quantize",
            trace=True,
            rounds=5,
        ),
        "matching": omniscient.replace(
            level="data", poison_data={"inversion": "matching(steps=3)"}, sources=9, rounds=2
        ),
        "cancelling": omniscient.replace(attack="gradient-cancelling(steps=3)", rounds=2),
        "probing a rule with state": omniscient.replace(
            strategy="nnm+centered-clipping", attack="optimal+alie", sources=9, momentum=0.5
        ),
        "a network, sampled": omniscient.replace(
            model={"name": "mlp", "width": 3},
            attack="label-flip",
            sources=9,
            sampled=5,
            sample_attackers=True,
            local_steps=2,
            momentum=0.5,
        ),
        **{
            model: omniscient.replace(
                data={"name": data, "size": 150, "dim": 20}, model=model, constraint="l1"
            )
            for model, data in [
                ("glm", "bounded-binary"),
                ("relu", "bounded-binary"),
                ("robust-regression", "bounded-real"),
            ]
        },
        "a plug-in file": omniscient.replace(attack=f"{EXAMPLES}/attacks.py:Drift"),
        **{
            f"a Flower client: {name}": omniscient.replace(attack=client, sources=8, rounds=3)
            for name, client in CLIENTS.items()
        },
        "the antimodel app": omniscient.replace(
            attack=f"{EXAMPLES}/antimodel_app.py:app(knows=true-model, collude=true)", rounds=3
        ),
        "an informed client": omniscient.replace(
            attack={"name": Alie, "knows": "honest-gradients"}, sources=8, rounds=3
        ),
        "a Flower client's file": omniscient.replace(
            data=f"{EXAMPLES}/flower-attack/client.py:clusters",
            model=f"{EXAMPLES}/flower-attack/client.py:network",
            attack=f"{EXAMPLES}/flower-attack/client.py:app",
            sources=8,
            rounds=2,
        ),
        "persistent": omniscient.replace(attack="persistent", sources=9, sampled=6, rounds=3),
        "poisonedfl": omniscient.replace(attack="poisonedfl", rounds=3),
        "mimic, sampled": omniscient.replace(attack="mimic", sources=9, sampled=6),
        "an attack with state": base.replace(attack=Wandering(), rounds=4),
        **{f"local: {name}": plain.experiment(recipe) for name, recipe in plain.RECIPES.items()},
        "local, sampled and attacked": plain.experiment(
            plain.RECIPES["momentum"],
            model=nn.Sequential(plain.network(), nn.Dropout(0.2)),
            strategy="nnm+cwtm",
            attack="label-flip",
            poisons=1,
            sampled=3,
            momentum=0.5,
        ),
        "a claimed size": plain.experiment(None, attack=Boasting, poisons=1, batch=None),
        "local, with a Flower client": omniscient.replace(
            attack=CLIENTS["app"], strategy="mean(weighted=true)", sources=8, local={"epochs": 2}
        ),
        "a rule that remembers, and a tuned trigger": pictures.experiment(
            strategy="foolsgold",
            attack="a3fl(poison=tuned(passes=2, epochs=1))",
            sampled=5,
            placed=1,
            attack_rounds=[2, 3],
            rounds=4,
        ),
        "probing a rule that remembers": pictures.experiment(
            strategy="foolsgold", attack="optimal+ipm", sampled=5, momentum=0.5, rounds=3
        ),
        "scaffold, against two groups": uneven(
            algorithm="scaffold",
            strategy="cwtm",
            attack="mixed(attacks=[ipm, label-flip])",
            poisons=2,
            sampled=5,
        ),
        "lazy": omniscient.replace(
            lazy=True, data=Noisy(), model="mlp(width=3)", sources=8, batch=3, local={"steps": 2}
        ),
        "tokens": omniscient.replace(
            data=next_tokens({name: torch.arange(60) % (3 + name) for name in range(7)}, 5),
            model="char-lstm(width=4, embedding=3)",
            partition="groups",
            local={"epochs": 1},
        ),
    }


EXPERIMENTS = experiments()


@pytest.fixture(scope="module")
def simulation():
    seen = {"results": {}, "listening": set(), "environment": dict(os.environ)}
    names = list(EXPERIMENTS)

    def keep(run, outcome):
        from flwr.supercore import telemetry

        seen["results"][names[run]] = outcome
        if run == 1:
            seen["telemetry"] = telemetry.FLWR_TELEMETRY_ENABLED
            seen["children"] = psutil.Process().children(recursive=True)
            family = {os.getpid(), *(child.pid for child in seen["children"])}
            seen["listening"] = {
                connection.laddr.ip
                for connection in psutil.net_connections()
                if connection.pid in family and connection.status == psutil.CONN_LISTEN
            }

    before = set(psutil.Process().children(recursive=True))
    listener = Listener(on_result=keep, on_failure=keep)
    flower.run_all([e.setup for e in EXPERIMENTS.values()], torch.device("cpu"), listener)
    seen["children"] = set(seen["children"]) - before
    seen["environment restored"] = seen["environment"] == dict(os.environ)
    return seen


@pytest.mark.parametrize("name", list(EXPERIMENTS)[1:])
def test_both_engines_give_the_same_model(simulation, name):
    ours, local = simulation["results"][name], fp.run(EXPERIMENTS[name], device="cpu")
    assert isinstance(ours, fp.Result), ours
    gap = float((ours.parameters - local.parameters).norm() / local.parameters.norm())
    print(f"relative gap {gap:.1e}")
    assert gap <= 1e-8
    torch.testing.assert_close(ours.state_dict(), local.state_dict(), rtol=1e-8, atol=1e-8)
    assert ours.rounds == EXPERIMENTS[name].rounds
    assert list(ours.history) == list(local.history)
    assert ours.metrics == pytest.approx(local.metrics, rel=1e-6)
    assert ours.rejections is local.rejections or ours.rejections.equals(local.rejections)
    if local.trace is not None:
        pd.testing.assert_frame_equal(ours.trace, local.trace)


def test_a_client_s_exception_reaches_the_user(simulation):
    error = simulation["results"]["broken"]
    assert isinstance(error, fp.ClientError)
    assert "test_flower_engine.py, line" in str(error)
    assert "ZeroDivisionError: no poison today" in str(error)


def test_a_simulation_is_private_and_leaves_nothing_behind(simulation):
    addresses = [ipaddress.ip_address(ip.removeprefix("::ffff:")) for ip in simulation["listening"]]
    assert addresses
    assert all(address.is_loopback for address in addresses), addresses
    assert simulation["telemetry"] == "0"
    assert simulation["environment restored"]
    _, alive = psutil.wait_procs(simulation["children"], timeout=20)
    assert [process for process in alive if process.status() != psutil.STATUS_ZOMBIE] == []
