import torch
from flwr.app import ArrayRecord, Context
from flwr.serverapp import Grid, ServerApp
from flwr.serverapp.strategy import FedAvg, Strategy

from fedpoison.strategies.flower import RobustStrategy
from robust_app import task

app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    name, nodes = str(context.run_config["strategy"]), int(context.run_config["nodes"])
    strategy: Strategy
    if name == "fedavg":
        strategy = FedAvg(min_available_nodes=nodes, min_train_nodes=nodes)
    else:
        strategy = RobustStrategy(name, min_available_nodes=nodes)  # or RobustStrategy(GeoMed())

    torch.manual_seed(0)
    rounds = int(context.run_config["rounds"])
    result = strategy.start(grid, ArrayRecord(task.network().state_dict()), rounds)
    print(f"Final accuracy: {result.evaluate_metrics_clientapp[rounds]['accuracy']:.3f}")
