"""The model, the data and the training: plain PyTorch."""

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


def network() -> nn.Module:
    return nn.Sequential(nn.Linear(20, 32), nn.BatchNorm1d(32), nn.ReLU(), nn.Linear(32, 5))


def load_data(partition: int) -> DataLoader:
    """Five noisy clusters, so that nothing has to be downloaded."""
    centres = torch.randn(5, 20, generator=torch.Generator().manual_seed(0))
    noise = torch.randn(320, 20, generator=torch.Generator().manual_seed(partition + 1))
    labels = torch.arange(320) % 5
    return DataLoader(TensorDataset(centres[labels] + 1.2 * noise, labels), batch_size=32)


def train(model: nn.Module, data: DataLoader) -> float:
    optimizer = torch.optim.SGD(model.train().parameters(), lr=0.1)
    for inputs, labels in data:
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(inputs), labels)
        loss.backward()
        optimizer.step()
    return loss.item()


@torch.no_grad()
def accuracy(model: nn.Module, data: DataLoader) -> float:
    right = torch.cat([model.eval()(inputs).argmax(1) == labels for inputs, labels in data])
    return right.float().mean().item()
