"""A data set and a model of one's own, in plain PyTorch. spirals.toml uses them."""

import torch
from torch import Tensor, nn
from torch.utils.data import TensorDataset


def spirals(size: int = 3000) -> TensorDataset:
    """Three interleaved arms. A (train, test) pair of data sets would do too."""
    labels, radii = torch.arange(size) % 3, torch.rand(size)
    angles = 2 * torch.pi * labels / 3 + 3 * radii + 0.2 * torch.randn(size)
    return TensorDataset(3 * radii[:, None] * torch.stack([angles.cos(), angles.sin()], 1), labels)


class Net(nn.Module):
    def __init__(self, width: int = 32) -> None:
        super().__init__()
        self.hidden, self.scores = nn.Linear(2, width), nn.Linear(width, 3)

    def forward(self, points: Tensor) -> Tensor:
        return self.scores(self.hidden(points).relu())
