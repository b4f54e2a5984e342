"""Data sets, and how they are shared out."""

from fedpoison.data.appendix_d import AppendixD
from fedpoison.data.arrays import Arrays
from fedpoison.data.base import Data, Dataset, Samples, Task
from fedpoison.data.bounded import BoundedBinary, BoundedReal
from fedpoison.data.gaussian import LinearData, LogisticData
from fedpoison.data.images import CIFAR10, MNIST, FashionMNIST
from fedpoison.settings import import_all

__all__ = [
    "CIFAR10",
    "MNIST",
    "AppendixD",
    "Arrays",
    "BoundedBinary",
    "BoundedReal",
    "Data",
    "Dataset",
    "FashionMNIST",
    "LinearData",
    "LogisticData",
    "Samples",
    "Task",
]

import_all(__name__)  # a new data set is one new file here
