"""The strategy for apps with a `server_fn`, on Flower's own older server."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from flwr.app import Context, RecordDict
from flwr.client import NumPyClient
from flwr.common import ndarrays_to_parameters, parameters_to_ndarrays
from flwr.server import Server, SimpleClientManager
from flwr.server.client_proxy import ClientProxy
from flwr.server.strategy import FedAvg

import fedpoison as fp
from fedpoison.strategies import CwTM
from fedpoison.strategies.flower import LegacyRobustStrategy, RobustStrategy
from fedpoison.strategies.flower.in_process import InProcessGrid, in_process

START = [np.zeros((2, 2), np.float32), np.array(0)]


class Proxy(ClientProxy):
    def __init__(self, cid, client):
        super().__init__(cid)
        self.client = client.to_client()

    def fit(self, ins, timeout, group_id):
        return self.client.fit(ins)

    def evaluate(self, ins, timeout, group_id):
        return self.client.evaluate(ins)

    def get_parameters(self, ins, timeout, group_id):
        return self.client.get_parameters(ins)

    get_properties = reconnect = None


class Adding(NumPyClient):
    def __init__(self, step, returned=None):
        self.step, self.returned = step, returned

    def fit(self, parameters, config):
        moved = [parameters[0] + np.float32(self.step), parameters[1] + 1]
        return self.returned() if self.returned else moved, 10, {"step": self.step, "note": "text"}

    def evaluate(self, parameters, config):
        return float(self.step), 10**9 if self.step > 9 else 1, {"loss": 2.0 * self.step}


def served(strategy, clients):
    server = Server(client_manager=(manager := SimpleClientManager()), strategy=strategy)
    server.set_max_workers(1)  # on Python 3.11, NumPy's headers cannot be parsed on two threads
    for cid, client in enumerate(clients):
        manager.register(Proxy(str(cid) if cid % 2 else f"client {cid}", client))
    history, _ = server.fit(num_rounds=1, timeout=None)
    return parameters_to_ndarrays(server.parameters), history


def robust(rule, **keywords):
    return LegacyRobustStrategy(rule, initial_parameters=ndarrays_to_parameters(START), **keywords)


def test_it_trims_and_takes_medians_where_fedavg_is_led_astray():
    clients = [Adding(step) for step in (1, 2, 3, 4, 1e6)]
    (weights, count), history = served(strategy := robust(CwTM(f=1)), clients)
    assert (weights == 3).all()
    assert (weights.dtype, count, count.dtype) == (np.float32, 1, START[1].dtype)
    assert history.losses_distributed == [(1, 3.0)]
    assert history.metrics_distributed == {"loss": [(1, 6.0)]}
    assert sorted(strategy.weights[1].values()) == pytest.approx([0, 0, 1 / 3, 1 / 3, 1 / 3])
    assert strategy.weights[1][3] == pytest.approx(1 / 3)
    assert served(FedAvg(initial_parameters=ndarrays_to_parameters(START)), clients)[0][0].min() > 9


@pytest.mark.parametrize(
    ("returned", "reason"),
    [
        (lambda: [np.ones(3, np.float32), START[1]], r"wrong shape: (3,)"),
        (lambda: [np.ones((2, 2), complex), START[1]], "wrong dtype"),
        (lambda: START[:1], "wrong keys"),
        (lambda: [*START, START[0]], "wrong keys"),
        (lambda: [START[0] + np.nan, START[1]], "NaN"),
        (lambda: 1 / 0, "it failed: ZeroDivisionError"),
    ],
)
def test_a_faulty_reply_is_refused(returned, reason):
    (weights, _), _ = served(
        strategy := robust("mean"), [Adding(1), Adding(5, returned), Adding(3)]
    )
    assert (weights == 2).all()
    (refusal,) = strategy.refused
    assert (refusal.node, reason in refusal.reason) == (1, True)


@pytest.mark.parametrize(("silent", "doubt"), [(0, ""), (1, ", or else it did not reply in time")])
def test_a_failure_that_a_workflow_does_not_place_is_no_timeout(silent, doubt):
    strategy, manager = robust("geomed"), SimpleClientManager()
    for cid in range(4):
        manager.register(Proxy(str(cid), Adding(1)))
    orders = strategy.configure_fit(1, ndarrays_to_parameters(START), manager)
    results = [(proxy, proxy.fit(order, None, 1)) for proxy, order in orders[1 + silent :]]
    strategy.aggregate_fit(1, results, [Exception("out of memory")])
    reasons = [refusal.reason for refusal in strategy.refused]
    assert reasons == [f"it failed: Exception: out of memory{doubt}"] * (1 + silent)


def test_no_one_client_sets_the_first_model():
    class Offering(Adding):
        def get_parameters(self, config):
            return [START[0] + np.float32(self.step), START[1]] if self.step else 1 / 0

    clients = [Offering(step) for step in (1e6, 0, 1, 1, 1)]
    for _ in range(8):
        assert (served(LegacyRobustStrategy("cwmed"), clients)[0][0] == 2).all()
    with pytest.raises(fp.ConfigError, match="give initial_parameters: only 1 of 3"):
        served(LegacyRobustStrategy("cwmed"), [Offering(1e6), Adding(1), Adding(1)])


def test_the_wrong_one_of_the_two_names_the_right_one():
    with pytest.raises(fp.ConfigError, match="use LegacyRobustStrategy"):
        served(RobustStrategy("geomed"), [Adding(1), Adding(1)])
    with pytest.raises(fp.ConfigError, match="use RobustStrategy"):
        robust("geomed").start(grid=None, initial_arrays=None)
    with pytest.raises(fp.ConfigError, match="would trust the clients"):
        robust("geomed", evaluate_metrics_aggregation_fn=max)


@pytest.mark.flower
def test_an_app_with_a_server_fn_survives_two_attackers_among_eight():
    """Both apps are Flower's own, and its messages are passed in this process."""
    app = runpy.run_path(Path(__file__).parents[2] / "examples/legacy-app/app.py")
    nodes = {n: Context(1, n, {"partition-id": n - 2}, RecordDict(), {}) for n in range(2, 10)}

    class Grid(InProcessGrid):
        run = SimpleNamespace(run_id=1)

    def accuracy(**config):
        seen = []
        test = app["tested"]
        app["server_fn"].__globals__["tested"] = lambda *given: seen.append(test(*given))
        grid = Grid([*nodes], lambda m: [app["client"](m, nodes[m.metadata.dst_node_id])])
        with in_process():
            app["server"](grid, Context(1, 1, {}, RecordDict(), config))
        return seen[-1][1]["accuracy"]

    robust, plain = accuracy(), accuracy(strategy="fedavg")
    print(f"accuracy {robust:.3f}, and under FedAvg {plain:.3f}")
    assert plain < 0.2 < 0.95 < robust
