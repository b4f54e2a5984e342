"""Rules that remember senders, or try models, in an ordinary Flower app."""

import logging

import numpy as np
import pytest
import torch
from flwr.app import Array, ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict

import fedpoison as fp
from fedpoison.gradients import Dense
from fedpoison.strategies import Context, FoolsGold
from fedpoison.strategies.flower import RobustStrategy
from fedpoison.strategies.flower.in_process import InProcessGrid, in_process

NODES = [2**64 - 1, 7, 2**63, 12, 5]  # Flower's are any unsigned 64-bit numbers
ROWS = np.random.default_rng(0).standard_normal((3, len(NODES), 8)) / 4
ROWS[:, 2] = ROWS[:, 0]  # two sybils


def arrays(flat):
    return ArrayRecord({"weight": Array(flat[:6].reshape(2, 3)), "bias": Array(flat[6:])})


def flat(record):
    return np.concatenate([array.ravel() for array in record.to_numpy_ndarrays()])


def play(strategy):
    model = arrays(np.ones(8))
    for round, rows in enumerate(ROWS, 1):
        sent = flat(model) - rows

        def answer(message, sent=sent):
            own = arrays(sent[NODES.index(message.metadata.dst_node_id)])
            content = RecordDict({"arrays": own, "metrics": MetricRecord({"num-examples": 1})})
            return [Message(content, reply_to=message)]

        grid = InProcessGrid(NODES, answer)
        with in_process(logging.WARNING):
            asked = strategy.configure_train(round, model, ConfigRecord(), grid)
            model, metrics = strategy.aggregate_train(round, grid.send_and_receive(asked))
    return flat(model), metrics


def test_an_id_is_a_node():
    expected, state = np.ones(8), None
    for rows in ROWS:
        step = FoolsGold().apply(Dense(torch.tensor(rows)), state, Context(ids=torch.arange(5)))
        expected, state = expected - step.vector.numpy(), step.state
    strategy = RobustStrategy("foolsgold")
    model, metrics = play(strategy)
    np.testing.assert_allclose(model, expected, rtol=1e-12)
    assert {(r, node) for r in (1, 2, 3) for node in (NODES[0], NODES[2])} <= {*strategy.rejected}
    assert metrics["rejected"] == step.rejected.sum()


def test_a_rule_tries_models_with_the_user_s_function():
    def evaluate(record):
        return float(np.square(flat(record)).sum()), flat(record)[None]

    expected = np.ones(8)
    for rows in ROWS:
        expected = min(expected - rows, key=lambda model: model @ model)
    model, _ = play(RobustStrategy("zeno(f=4, penalty=1e-9)", evaluate=evaluate))
    np.testing.assert_allclose(model, expected, rtol=1e-12)


@pytest.mark.parametrize("rule", ["flame", "lasa", "alignins", "multi-metrics"])
def test_rules_that_need_the_model_get_it(rule):
    model, _ = play(strategy := RobustStrategy(rule))
    parameters = torch.ones(8, dtype=torch.float64)
    for round, rows in enumerate(ROWS, 1):
        shapes = {"weight": (2, 3), "bias": (2,)}
        context = Context(round=round, parameters=parameters, shapes=shapes)
        parameters = (
            parameters - strategy.rule.apply(Dense(torch.tensor(rows)), None, context).vector
        )
    np.testing.assert_allclose(model, parameters, rtol=1e-9)


@pytest.mark.parametrize(
    ("rule", "keywords", "message"),
    [
        ("zeno(f=1)", {}, "pass evaluate="),
        ("deepsight", {}, "pass evaluate="),
        ("fldetector", {"fraction_train": 0.5}, "every participant in every round"),
        ("bucketing+foolsgold", {}, "no longer one participant's"),
    ],
)
def test_a_rule_is_refused_without_what_it_needs(rule, keywords, message):
    with pytest.raises(fp.ConfigError, match=message):
        RobustStrategy(rule, **keywords)
