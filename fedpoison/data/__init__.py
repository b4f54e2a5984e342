"""Data sets, and how they are shared out."""

from fedpoison.data.base import Data, Dataset, Samples, Task
from fedpoison.data.images import MNIST, FashionMNIST
from fedpoison.data.synthetic import LinearData, LogisticData

__all__ = [
    "MNIST",
    "Data",
    "Dataset",
    "FashionMNIST",
    "LinearData",
    "LogisticData",
    "Samples",
    "Task",
]
