"""Your data and your model. These are small, and need no download."""

from sklearn.datasets import load_digits
from torch import nn

from fedpoison.data import Arrays


def digits() -> Arrays:
    loaded = load_digits()
    return Arrays(inputs=loaded.images / 16, labels=loaded.target)


def network() -> nn.Module:
    return nn.Sequential(nn.Flatten(), nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, 10))
