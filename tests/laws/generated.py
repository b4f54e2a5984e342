"""Small experiments, drawn from the registries: a new key or component joins with no new test."""

import types
import typing
import warnings
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, assume, given, settings
from hypothesis import strategies as st
from torch import nn

import fedpoison as fp
from fedpoison.data import Arrays
from fedpoison.models import Network
from fedpoison.settings import Component, Settings
from fedpoison.settings.keys import assign
from fedpoison.training.optimizer import Optimizer
from tests.spies import timeless

WIDE = 1000


def sampled(count):
    """For a law's test: a sample of this size in CI, a quicker one, and a wide one."""
    more = pytest.param(count, marks=pytest.mark.long), pytest.param(WIDE, marks=pytest.mark.slow)
    return pytest.mark.parametrize("count", [count // 4, *more])


def check(law, count, allows=lambda experiment: True):
    """That `law(settings, chance)` holds for so many experiments, the same ones each time."""

    @settings(
        max_examples=count,
        derandomize=True,
        database=None,
        deadline=None,
        phases=[Phase.generate],  # the experiments are small already
        suppress_health_check=list(HealthCheck),
    )
    @given(experiments(allows), st.randoms(use_true_random=True))
    def holds(drawn, chance):
        assume((text := repr(drawn)) not in passed)  # so that each of them counts once
        law(drawn, chance)
        passed.add(text)

    passed = set()
    holds()


def pictures(grouped=False):
    stream = np.random.default_rng(0)
    inputs = stream.random((90, 1, 4, 4))
    groups = {"groups": np.arange(90) % 9} if grouped else {}
    return Arrays(inputs=inputs, labels=inputs[:, 0, 0, :3].argmax(1), **groups)


class Normed(Network):
    def module(self, data):
        hidden = nn.Linear(data.width, 4), nn.LayerNorm(4)
        return nn.Sequential(nn.Flatten(), *hidden, nn.Linear(4, data.outputs))


TASKS = [
    {"data": "linear(size=72, dim=5, noise=0.1)", "model": "linear"},
    {"data": "logistic(size=72, dim=5)", "model": "logistic"},
    {"data": pictures(), "model": "softmax"},
    {"data": pictures(), "model": "mlp(width=4)"},
    {"data": pictures(grouped=True), "model": "mlp(width=4)"},
    {"data": pictures(), "model": Normed()},
]
FEDERATIONS = [
    {"batch": 12},
    {"sources": 9},
    {"sources": 9, "batch": 4},
    {"sources": 9, "sampled": 7, "compromised": True},
    {"sources": 9, "sampled": 7, "batch": 4, "local": {"epochs": 1}},
    {"sources": 9, "local": {"steps": 2}, "partition": "shards"},
    {"sources": 9, "batch": 4, "local": {"epochs": 1}, "algorithm": "ditto"},
    {"sources": 9, "sampled": 7, "local": {"steps": 2}, "algorithm": "fedper"},
    {"sources": 9, "local": {"steps": 2}, "algorithm": "fedbn"},
]

# Values for the keys whose type does not tell, or whose range depends on the task.
VALUES = {
    "sources": [None, 6, 9, 12],
    "sampled": [None, 5, 7],
    "batch": [None, 3, 6, 12],
    "poisons": [0, 1, 2, "20%"],
    "f": [None, 1, 2, 3, 7, "20%"],
    "rounds": [3, 5],
    "validation": [0, 9],
    "start": ["untrained", "true", "opposite"],
    "target": ["untrained", "true", "opposite"],
    "near": [None, "opposite"],
    "ridge": [0, 0.1, "0.5/sqrt(n)"],
    "stop_norm": [0, 0.01, 1e6],
    "tolerance": [0, 1e-5, 0.9999, 1e3],
    "attack_rounds": [None, [2], {"first": 2}, {"last": 2}, {"every": 2}],
    "metrics": [None, ["accuracy_by_class"]],
    "loss": [None, lambda outputs, labels: outputs.square().sum(1)],
    "local": [None, {"epochs": 1}, {"steps": 2}],
    "box": [None, (0.0, 0.5), (-0.1, 0.1)],
    "sizes": [None, tuple(range(1, 10))],
    "target_class": [0, 1, 2],
    "source_class": [None, 1, 2],
    "data.size": [60, 72],
    "data.dim": [4, 5],
    "training": [(), "constrained", "pgd", "masked(data=8)"],
    "at": [((0, 0),), ((1, 1), (2, 2))],
    "parts": [(((0, 0),), ((1, 1),)), (((2, 2),), ((3, 3),))],
    "seed": [0, 1, 2],
    "compromised": [False, True, (4, 1)],
    "input": [None, 0],
    "personal": [None, ("3.bias",)],
    "attacks": [("ipm", "label-flip"), ("sign-flip", "alie")],
    "shares": [None, (3, 1)],
}
OPTIMIZERS = {
    "name": ["sgd", "adam", "rmsprop"],
    "lr": [0.03, 0.1],
    "weight_decay": [0, 0.1],
    "momentum": [0, 0.5],
}
# Where a default would take long, or not start within a few rounds.
SMALL = {
    "deepsight": {"samples": 9, "draws": 1},
    "fldetector": {"start": 1, "window": 1},
    "gradient-cancelling": {"steps": 3},
    "matching": {"steps": 3},
    "tuned": {"passes": 2, "epochs": 1, "size": 2, "offset": 0},
    "a3fl": {"poison": "tuned(passes=2, epochs=1, size=2, offset=0)"},
    "dba": {"poison": {"name": "parts", "parts": VALUES["parts"][0]}},
    "parts": {"parts": VALUES["parts"][0]},
    "pixels": {"at": VALUES["at"][0]},
    "class-flip": {"target_class": 0},
    "optimal": {"attack": "ipm"},
    "planned": {"steps": 3, "every": 2},
    "mixed": {"attacks": ("ipm", "label-flip")},
    "noise": {"sigma": 0.01},
    "indices": {"parts": tuple(tuple(range(first, 72, 9)) for first in range(9))},
    "crop": {"padding": 1},
    "top-k": {"share": 0.5},
    "step": {"step_size": 2},
    "appendix-g": {"every": 1},
    "poisonedfl": {"period": 2},
    "random-features": {"dim": 6},
    "mlp": {"width": 4},
    "zeno": {"data": 12},
    "fltrust": {"data": 12},
}
TOO_LARGE = {
    *("mnist", "fashion-mnist", "cifar-10", "cifar-100", "femnist", "leaf", "shakespeare"),
    *("cnn", "resnet-18", "appendix-d"),
}


def _kinds(annotation):
    if typing.get_origin(annotation) is typing.Annotated:
        return _kinds(typing.get_args(annotation)[0])
    if typing.get_origin(annotation) in (typing.Union, types.UnionType):
        return [kind for part in typing.get_args(annotation) for kind in _kinds(part)]
    return [annotation]


def components(kind):
    for name, own in sorted(kind.built_in().items()):
        if name not in TOO_LARGE:
            sized = {"size": 72, "dim": 5} if "heterogeneity" in own.model_fields else {}
            yield {"name": name, **sized, **SMALL.get(name, {})}


def _values(key, field):
    for known in (key, key.rpartition(".")[2]):
        if known in VALUES and (known == key or "." in key) and key != "model.loss":
            return VALUES[known]
    values = []
    for kind in _kinds(field.annotation):
        if typing.get_origin(kind) is typing.Literal:
            values += typing.get_args(kind)
        elif isinstance(kind, type) and issubclass(kind, Component):
            values += components(kind)
        elif isinstance(kind, type) and issubclass(kind, Settings):
            continue  # its own keys are varied
        else:
            values += {
                type(None): [None],
                bool: [False, True],
                int: [1, 2, 3, 7],
                float: [0.001, 0.03, 0.4, 0.9, 1.0, 2.5, 40.0],
            }[kind]
    return values


def options(part, prefix=""):
    """Each dotted key of an experiment as it stands, with the values that it may take."""
    found = {}
    for name, field in type(part).model_fields.items():
        if name in getattr(part, "unshown", ()):
            continue
        key, value = prefix + name, getattr(part, name)
        if isinstance(value, Optimizer):
            found |= {f"{key}.{option}": values for option, values in OPTIMIZERS.items()}
            found[f"{key}.schedule"] = _values("schedule", Optimizer.model_fields["schedule"])
            found |= options(value.schedule, f"{key}.schedule.")
            continue
        if values := _values(key, field):
            found[key] = values
        if isinstance(value, Settings) and name != "attack_rounds":
            found |= options(value, f"{key}.")
    return found


def changed(typed, key, value):
    """The settings with one key changed. A part that was left at its default is named first."""
    parts = key.split(".")
    for length in range(1, len(parts)):
        own, part = fp.Experiment(**typed), typed
        for name in parts[:length]:
            own, part = getattr(own, name), part.get(name) if isinstance(part, dict) else None
        if isinstance(own, Component) and not isinstance(part, dict):
            typed = assign(typed, ".".join(parts[:length]), {"name": own})
    return assign(typed, key, value)


def made(typed):
    """The experiment, or None if it is refused."""
    with suppress(fp.ConfigError):
        return fp.Experiment(**typed)


def run(typed):
    """Its result, or None if it is refused before training."""
    rounds = []
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            experiment = fp.Experiment(**typed)
            return fp.run(experiment, device="cpu", on_round=lambda *now: rounds.append(now))
        except fp.ConfigError:
            if rounds:
                raise
    return None


@st.composite
def experiments(draw, allows=lambda experiment: True):
    """The settings of a task and a federation, after each drawn change that leaves them valid."""
    chance = draw(st.randoms(use_true_random=True))  # evenly, where Hypothesis would favour few
    typed = chance.choice(TASKS) | chance.choice(FEDERATIONS)
    typed |= {"rounds": 4, "dtype": "float64", "attack": "ipm", "poisons": 2}
    if made(typed) is None:  # its groups are its sources, or it has no such layers
        typed.pop("algorithm" if "algorithm" in typed else "batch")
    experiment = fp.Experiment(**typed)
    for step in range(draw(st.integers(4, 14))):
        offered = options(experiment)
        key = ("strategy", "attack")[step % 2] if step < 4 else chance.choice(sorted(offered))
        other = changed(typed, key, chance.choice(offered[key]))
        if (candidate := made(other)) is not None and allows(candidate):
            typed, experiment = other, candidate
    if chance.random() < 0.15:  # as a user may forget one
        forgotten = chance.choice(["poisons", *sorted(typed)])
        fewer = {key: value for key, value in typed.items() if key != forgotten or key == "rounds"}
        if (candidate := made(fewer)) is not None and allows(candidate):
            return fewer
    return typed


def facts(result):
    """All that a run gives, as bytes."""
    tables = [timeless(result.history), result.sources, result.rejections, result.trace]
    kept = result._recipe.own.tensors.values() if result._recipe.own else ()
    tensors = [
        result.parameters,
        *kept,
        *(own.inputs for own in (result.poisons, result.triggered) if own),
    ]
    return (
        result.status,
        repr(result.metrics),
        [None if own is None else (list(own), own.to_numpy(float).tobytes()) for own in tables],
        [(own.dtype, own.numpy().tobytes()) for own in tensors],
    )
