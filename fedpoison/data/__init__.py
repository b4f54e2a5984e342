"""Data sets, and how they are shared out."""

from fedpoison.data.arrays import Arrays
from fedpoison.data.base import Data, Dataset, Samples, Task
from fedpoison.data.femnist import FEMNIST
from fedpoison.data.images import CIFAR10, CIFAR100, MNIST, FashionMNIST
from fedpoison.data.leaf import Leaf
from fedpoison.data.shakespeare import Shakespeare
from fedpoison.data.sources import Sources
from fedpoison.data.synthetic.appendix_d import AppendixD
from fedpoison.data.synthetic.bounded import BoundedBinary, BoundedReal
from fedpoison.data.synthetic.gaussian import LinearData, LogisticData
from fedpoison.data.tables.table import Table
from fedpoison.data.text import next_tokens
from fedpoison.settings import import_all

__all__ = [
    "CIFAR10",
    "CIFAR100",
    "FEMNIST",
    "MNIST",
    "AppendixD",
    "Arrays",
    "BoundedBinary",
    "BoundedReal",
    "Data",
    "Dataset",
    "FashionMNIST",
    "Leaf",
    "LinearData",
    "LogisticData",
    "Samples",
    "Shakespeare",
    "Sources",
    "Table",
    "Task",
    "next_tokens",
]

import_all(__name__)  # a new data set is one new file here
