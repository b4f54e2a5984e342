"""Data sets, and how they are shared out."""

from fedpoison.data.arrays import Arrays
from fedpoison.data.base import Data, Dataset, Samples, Task
from fedpoison.data.images import CIFAR10, MNIST, FashionMNIST
from fedpoison.data.synthetic import LinearData, LogisticData

__all__ = [
    "CIFAR10",
    "MNIST",
    "Arrays",
    "Data",
    "Dataset",
    "FashionMNIST",
    "LinearData",
    "LogisticData",
    "Samples",
    "Task",
]
