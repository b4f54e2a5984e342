"""An ordinary Flower client that imports nothing of fedpoison. Its first nodes are attackers."""

import torch
from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

CLASSES = 5

app = ClientApp()


def network() -> nn.Module:
    return nn.Sequential(nn.Linear(20, 32), nn.ReLU(), nn.Linear(32, CLASSES))


def clusters(size: int = 2000, seed: int = 0) -> TensorDataset:
    """Noisy clusters, so that nothing has to be downloaded."""
    centres = torch.randn(CLASSES, 20, generator=torch.Generator().manual_seed(1000))
    noise = torch.randn(size, 20, generator=torch.Generator().manual_seed(seed))
    labels = torch.arange(size) % CLASSES
    return TensorDataset(centres[labels] + 1.2 * noise, labels)


@app.train()
def train(message: Message, context: Context) -> Message:
    """An attacker trains on shifted labels, and boosts its change to the model."""
    node, config = int(context.node_config["partition-id"]), context.run_config
    attacks = node < int(config["attackers"])
    model = network()
    model.load_state_dict(message.content.array_records["arrays"].to_torch_state_dict())
    received = {name: value.clone() for name, value in model.state_dict().items()}

    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for inputs, labels in DataLoader(clusters(160, seed=node + 1), batch_size=32, shuffle=True):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(inputs), (labels + attacks) % CLASSES).backward()
        optimizer.step()

    boost = float(config["boost"]) if attacks else 1.0
    sent = {name: received[name].lerp(value, boost) for name, value in model.state_dict().items()}
    metrics = MetricRecord({"num-examples": 160})
    return Message(RecordDict({"arrays": ArrayRecord(sent), "metrics": metrics}), reply_to=message)
