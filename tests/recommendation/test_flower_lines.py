"""The lines that a recommendation ends with, in a Flower app with attacking clients."""

import logging

import numpy as np
import pytest
import torch
from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from sklearn.datasets import load_digits
from torch import nn

import fedpoison as fp
from fedpoison.clients import Attack
from fedpoison.clients.flower import byzantine_mod
from fedpoison.data import Arrays
from fedpoison.recommendation import flower_lines
from fedpoison.rounds.federation import Federation
from fedpoison.strategies.flower.in_process import FIRST_NODE, InProcessGrid, in_process

PIXELS, DIGITS = (torch.tensor(part) for part in load_digits(return_X_y=True))
INPUTS, HONEST, ATTACKERS = PIXELS.float().view(-1, 1, 8, 8), 8, 2
TASK = {
    "data": Arrays(
        inputs=INPUTS[:800],
        labels=DIGITS[:800],
        test_inputs=INPUTS[800:],
        test_labels=DIGITS[800:],
        groups=np.arange(800) % HONEST,
    ),
    "model": "mlp(width=12)",
    "poisons": "20%",
    "rounds": 12,
}


class Shrink(Attack):
    """It knows only the model, so a real client can send just what a simulated one does."""

    def gradients(self, view):
        return 3 * view.parameters


def deployed(lines, experiment):
    """The test accuracy and the weights of an app that is made of nothing but these lines."""
    names = {}
    exec(lines, names)
    width = experiment.model.width
    model = nn.Sequential(nn.Flatten(), nn.Linear(64, width), nn.ReLU(), nn.Linear(width, 10))
    attacking = byzantine_mod(Shrink(), when=lambda context: context.node_id >= FIRST_NODE + HONEST)
    app = ClientApp(mods=[attacking, *names["mods"]])

    @app.train()
    def train(message, context):
        own = slice((context.node_id - FIRST_NODE) % HONEST, 800, HONEST)
        model.load_state_dict(message.content["arrays"].to_torch_state_dict())
        round = message.content["config"]["server-round"]
        names["train"](model, [(INPUTS[own], DIGITS[own])], nn.functional.cross_entropy, round)
        told = {"arrays": ArrayRecord(model.state_dict()), "metrics": MetricRecord()}
        return Message(RecordDict(told), reply_to=message)

    @app.evaluate()
    def evaluate(message, context):
        return Message(RecordDict({"metrics": MetricRecord()}), reply_to=message)

    places = range(FIRST_NODE, FIRST_NODE + HONEST + ATTACKERS)
    nodes = {node: Context(1, node, {}, RecordDict(), {}) for node in places}
    grid = InProcessGrid(places, lambda m: [app(m, nodes[m.metadata.dst_node_id])])
    learner = Federation(experiment.setup, torch.device("cpu")).learner
    first = ArrayRecord(learner.state_dict(learner.initial_parameters()))
    with in_process(logging.CRITICAL):
        last = names["strategy"].start(grid, first, experiment.rounds).arrays
    model.load_state_dict(last.to_torch_state_dict())
    scores = model((INPUTS[800:] - names.get("MEAN", 0)) / names.get("STD", 1))
    accuracy = (scores.argmax(1) == DIGITS[800:]).double().mean().item()
    return accuracy, nn.utils.parameters_to_vector(model.parameters()).detach()


@pytest.mark.long
def test_the_recommended_lines_get_the_simulation_s_accuracy():
    search = {"model.width": [6, 16], "momentum": [0.5, 0.9], "normalize": True}
    found = fp.recommend(TASK, trials=6, seeds=1, search=search, attacks=[Shrink], jobs=1)
    accuracy, _ = deployed(found.flower, found.experiment)
    assert accuracy == pytest.approx(fp.run(found.experiment).metrics["accuracy"], abs=0.003)
    assert accuracy > 0.3
    assert fp.run(fp.Experiment(**TASK, attack=Shrink)).metrics["accuracy"] < 0.2


@pytest.mark.parametrize(
    "recipe",
    [
        {"strategy": "nnm+cwtm", "momentum": 0.9, "normalize": True, "ridge": 0.03},
        {"strategy": "centered-clipping(radius=0.4)", "optimizer": {"name": "adam", "lr": 0.01}},
        {"strategy": "geomed", "local_steps": 3, "local_lr": 0.01, "optimizer": {"lr": 0.02}},
        {
            **{"strategy": "multi-krum", "normalize": True, "momentum": 0.5},
            "optimizer": {"lr": 0.7, "schedule": "step(step_size=2)"},
            "local": {"epochs": 2, "optimizer": {"momentum": 0.5}, "schedule": "cosine"},
        },
    ],
    ids=["momentum", "adam", "local steps", "fedavg"],
)
def test_the_lines_say_all_of_a_recipe(recipe):
    experiment = fp.Experiment(**TASK | recipe | {"rounds": 5}, attack=Shrink)
    _, weights = deployed(flower_lines.written(experiment), experiment)
    torch.testing.assert_close(weights, fp.run(experiment).parameters, rtol=0, atol=2e-4)


def test_what_has_no_lines_is_named():
    experiment = fp.Experiment(**TASK, attack="ipm", send="top-k(share=0.5)", local={"clip": 2})
    lines = flower_lines.written(experiment)
    assert "# Add this yourself: send = top-k(share=0.5)." in lines
    assert "# Add this yourself: local.clip = 2.0." in lines
