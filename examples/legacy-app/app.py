"""A Flower app on the older interface, in which 2 of 8 nodes attack. Only the strategy is ours."""

import numpy as np
from flwr.client import Client, ClientApp, NumPyClient
from flwr.common import Context, NDArrays, Scalar, ndarrays_to_parameters
from flwr.server import ServerApp, ServerAppComponents, ServerConfig
from flwr.server.strategy import FedAvg, Strategy

from fedpoison.strategies.flower import LegacyRobustStrategy

NODES, ATTACKERS, FEATURES = 8, 2, 10
Config = dict[str, Scalar]


def data(seed: int) -> tuple[np.ndarray, np.ndarray]:
    inputs = np.random.default_rng(seed).standard_normal((200, FEATURES))
    return inputs, inputs.sum(1) > 0


class Logistic(NumPyClient):
    def __init__(self, partition: int) -> None:
        self.partition = partition

    def fit(self, parameters: NDArrays, config: Config) -> tuple[NDArrays, int, Config]:
        (weights,), (inputs, labels) = parameters, data(self.partition)
        chances = (1 + np.tanh(inputs @ weights / 2)) / 2
        step = inputs.T @ (labels - chances) / len(labels)
        return [weights + (-10 if self.partition < ATTACKERS else 1) * step], len(labels), {}


def client_fn(context: Context) -> Client:
    return Logistic(int(context.node_config["partition-id"])).to_client()


def tested(round: int, parameters: NDArrays, config: Config) -> tuple[float, Config]:
    inputs, labels = data(NODES)
    accuracy = float(((inputs @ parameters[0] > 0) == labels).mean())
    return 1 - accuracy, {"accuracy": accuracy}


def server_fn(context: Context) -> ServerAppComponents:
    keywords: dict = {
        "initial_parameters": ndarrays_to_parameters([np.zeros(FEATURES)]),
        "min_fit_clients": NODES,
        "min_available_clients": NODES,
        "fraction_evaluate": 0,
        "evaluate_fn": tested,
    }
    strategy: Strategy = LegacyRobustStrategy("geomed", **keywords)
    if context.run_config.get("strategy") == "fedavg":
        strategy = FedAvg(**keywords)
    return ServerAppComponents(strategy=strategy, config=ServerConfig(num_rounds=5))


client = ClientApp(client_fn=client_fn)
server = ServerApp(server_fn=server_fn)
