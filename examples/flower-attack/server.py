"""Flower's own FedAvg, for `flwr run`. A comparison brings its own server."""

import torch
from client import clusters, network
from flwr.app import ArrayRecord, Context
from flwr.serverapp import Grid, ServerApp
from flwr.serverapp.strategy import FedAvg

app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    nodes, rounds = int(context.run_config["nodes"]), int(context.run_config["rounds"])
    strategy = FedAvg(min_available_nodes=nodes, min_train_nodes=nodes, fraction_evaluate=0)
    torch.manual_seed(0)
    model = network()
    result = strategy.start(grid, ArrayRecord(model.state_dict()), rounds)

    model.load_state_dict(result.arrays.to_torch_state_dict())
    inputs, labels = clusters().tensors
    print(f"Final accuracy: {(model(inputs).argmax(1) == labels).float().mean():.3f}")
