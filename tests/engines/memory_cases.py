"""A run of each family of rules and of models, large enough that its tensors decide its memory."""

import torch
from torch import nn

import fedpoison as fp
from fedpoison.data import Arrays


def images(count, shape=(1, 28, 28)):
    inputs = torch.rand(count + 50, *shape, generator=torch.Generator().manual_seed(0))
    labels = torch.arange(count + 50) % 10
    held_out = {"test_inputs": inputs[count:], "test_labels": labels[count:]}
    return Arrays(inputs=inputs[:count], labels=labels[:count], **held_out)


def tokens(count):
    ids = torch.randint(60, (count + 20, 41), generator=torch.Generator().manual_seed(0))
    held_out = {"test_inputs": ids[count:, :-1], "test_labels": ids[count:, 1:]}
    return Arrays(inputs=ids[:count, :-1], labels=ids[:count, 1:], **held_out)


def attention():
    layer = nn.TransformerEncoderLayer(32, 4, 64, dropout=0, batch_first=True)
    return nn.Sequential(nn.Embedding(60, 32), layer, nn.Linear(32, 60))


PER_DATUM = {"data": "linear(size=1500, dim=2000)", "model": "linear"}
BY_SOURCE = {"data": lambda: images(400), "model": "mlp(width=200)", "sources": 40}
FACTORED = {"data": lambda: images(600), "model": "mlp(width=12)"}
LOCAL = {"local": {"steps": 2, "optimizer": {"momentum": 0.9}}}
RULES = {
    "per datum": (PER_DATUM, "mean clipmean geomed cwtm meamed krum arc+mean nnm+cwtm"),
    "by source": (
        BY_SOURCE,
        "mean clipmean geomed cwmed meamed multi-krum bulyan arc+mean nnm+cwtm bucketing+cwmed "
        "centered-clipping dnc caf signguard lasa foolsgold flame rlr fltrust",
    ),
    "a network's data": (FACTORED, "clipmean geomed cwtm krum bucketing+mean"),
}
CASES = {
    **{
        f"{rule}, {rows}": {**settings, "strategy": rule}
        for rows, (settings, rules) in RULES.items()
        for rule in rules.split()
    },
    "geomed, a wide network's data": {**FACTORED, "model": "mlp", "strategy": "geomed"},
    "linear, by source": {**PER_DATUM, "sources": 50},
    "linear, in float64": {**PER_DATUM, "dtype": "float64"},
    "linear, in batches": {**PER_DATUM, "batch": 100},
    "softmax": {"data": lambda: images(3000), "model": "softmax"},
    "random features": {"data": lambda: images(3000), "model": "random-features(dim=1000)"},
    "mlp, with momentum": {**BY_SOURCE, "momentum": 0.9},
    "mlp, locally": {**BY_SOURCE, **LOCAL},
    "mlp, sampled": {**BY_SOURCE, **LOCAL, "sampled": 10},
    "cnn, per datum": {"data": lambda: images(200), "model": "cnn(width=50)"},
    "cnn, by source": {"data": lambda: images(600), "model": "cnn(width=50)", "sources": 6},
    "cnn, locally": {"data": lambda: images(600), "model": "cnn", "sources": 6, **LOCAL},
    "resnet, locally": {
        "data": lambda: images(40, (3, 12, 12)),
        "model": "resnet-18",
        "sources": 5,
        "local": {"steps": 1},
    },
    "lstm, by source": {"data": lambda: tokens(400), "model": "char-lstm", "sources": 5},
    "attention, by source": {"data": lambda: tokens(400), "model": attention, "sources": 5},
    "attention, per datum": {"data": lambda: tokens(200), "model": attention},
}


def experiment(case):
    data = case["data"]() if callable(case["data"]) else case["data"]
    usual = {"strategy": "clipmean", "attack": "ipm", "poisons": 2, "rounds": 2}
    return fp.Experiment(**{**usual, **case, "data": data})
