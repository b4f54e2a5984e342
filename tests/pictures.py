"""Tiny images that a small network learns in a moment, and an experiment on them."""

import numpy as np
import torch

import fedpoison as fp
from fedpoison.data import Arrays
from tests.spies import timeless

_labels = np.arange(300) % 3
_images = 0.3 * np.random.default_rng(0).random((300, 1, 10, 10))
for _label in range(3):
    _images[_labels == _label, :, 5, 2 * _label : 2 * _label + 2] += 0.7
PICTURES = Arrays(inputs=_images, labels=_labels)
LOCAL = {"epochs": 1, "optimizer": {"lr": 0.3}}


def experiment(**changes):
    settings = {
        "data": PICTURES,
        "model": "mlp(width=6)",
        "sources": 8,
        "partition": "dirichlet(alpha=2)",
        "batch": 16,
        "local": LOCAL,
        "compromised": True,
        "poisons": 2,
        "rounds": 6,
        "dtype": "float64",
    }
    return fp.Experiment(**settings | changes)


def run(**changes):
    return fp.run(experiment(**changes), device="cpu")


def same(first, second):
    """Whether two results are equal to the bit."""
    return torch.equal(first.parameters, second.parameters) and timeless(first.history).equals(
        timeless(second.history)
    )
