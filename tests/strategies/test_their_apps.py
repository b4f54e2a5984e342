"""The robust strategies in apps as people write them."""

import tracemalloc
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from flwr.app import ArrayRecord, ConfigRecord, Context, Message, MetricRecord, RecordDict
from flwr.client import NumPyClient
from flwr.server import LegacyContext, ServerConfig
from flwr.server.workflow import SecAggPlusWorkflow
from flwr.server.workflow.constant import MAIN_CONFIGS_RECORD, MAIN_PARAMS_RECORD, Key
from torch import nn

import fedpoison as fp
from fedpoison.errors import ClientError
from fedpoison.strategies.flower import LegacyRobustStrategy, RobustStrategy, aggregation, step
from fedpoison.strategies.flower.in_process import InProcessGrid, in_process
from tests.strategies.apps import BOTH, FIRST, as_arrays, play

W = {"w": np.zeros(4, "f4")}
both = pytest.mark.parametrize("kind", BOTH)


def network(norm=True):
    torch.manual_seed(0)
    middle = [nn.BatchNorm1d(5)] if norm else []
    return nn.Sequential(nn.Linear(12, 5), *middle, nn.Tanh(), nn.Linear(5, 1)).double()


def arrays_of(module):
    return {key: tensor.numpy().copy() for key, tensor in module.state_dict().items()}


def moved(place, sent, round):
    """Statistics move far more than weights do, and node 0's weights more than the others'."""
    rng = np.random.default_rng([place, round])

    def noise(key, array):
        if array.dtype.kind == "i":
            return rng.integers(9)
        return rng.uniform(0, 50 if "running" in key else 0.1 if place else 1, array.shape)

    return {key: np.asarray(array + noise(key, array)) for key, array in sent.items()}


@pytest.mark.parametrize("norm", [False, True])
@pytest.mark.parametrize(
    "rule",
    ["mean", "cwmed", "cwtm(f=2)", "geomed", "multi-krum(f=2)", "nnm+meamed(f=1)", "weak-dp"],
)
def test_both_strategies_and_the_simulator_give_one_model(small, rule, norm, monkeypatch):
    start = arrays_of(network(norm))

    class Client(NumPyClient):
        def __init__(self, partition_id):
            self.place = partition_id

        def fit(self, parameters, config):
            sent = dict(zip(start, parameters, strict=True))
            return list(moved(self.place, sent, config["server-round"]).values()), 1, {}

    everyone = {"sources": 7, "poisons": 7, "compromised": True, "local": {"steps": 1}}
    run = small(model=network(norm), strategy=rule, attack=Client, rounds=3, **everyone)
    expected = fp.run(run).state_dict()
    monkeypatch.setattr(step, "_SPAN_ENTRIES", 7 * 8)  # so that spans cross the arrays' edges
    for kind in BOTH:
        model, _ = play(kind(rule), start, 7, moved, rounds=3)
        torch.testing.assert_close({k: torch.tensor(a) for k, a in model.items()}, dict(expected))


@both
def test_statistics_do_not_hide_a_poison(kind):
    play(strategy := kind("multi-krum(f=1)"), arrays_of(network()), 7, moved, rounds=4)
    assert strategy.rejected == [(round, FIRST) for round in range(1, 5)]


@both
@pytest.mark.parametrize("told", ["module", "buffers"])
def test_other_buffers_and_ties_are_known_from_the_module(kind, told):
    module = nn.Sequential(nn.Linear(3, 3), nn.Linear(3, 3))
    module[1].weight = module[0].weight
    module.register_buffer("running_code", torch.zeros(6))
    keywords = {"module": module} if told == "module" else {"buffers": [0]}
    model, _ = play(strategy := kind("multi-krum(f=1)", **keywords), arrays_of(module), 7, moved)
    assert strategy.rejected == [(1, FIRST)]
    codes = [moved(place, arrays_of(module), 1)["running_code"] for place in range(7)]
    np.testing.assert_allclose(model["running_code"], np.median(codes, axis=0), rtol=1e-6)
    assert (model["0.weight"] == model["1.weight"]).all() == (told == "module")


def test_unnamed_arrays_that_may_be_statistics_are_asked_about():
    keras = dict(enumerate([np.ones((3, 2)), *np.ones((4, 2))]))
    keras = {str(place): array for place, array in keras.items()}
    with pytest.raises(fp.ConfigError, match=r"module= .* buffers= their places, as in \[3, 4\]"):
        play(LegacyRobustStrategy("geomed"), keras, 3, moved)
    assert play(LegacyRobustStrategy("geomed", buffers=[3, 4]), keras, 3, moved)[0]["0"].min() > 1
    with pytest.raises(fp.ConfigError, match="unknown buffer '9'"):
        play(LegacyRobustStrategy("geomed", buffers=[9]), keras, 3, moved)
    with pytest.raises(fp.ConfigError, match="the module has no array like '0'"):
        play(LegacyRobustStrategy("geomed", module=network()), keras, 3, moved)


@both
@pytest.mark.parametrize("rule", ["geomed", "cwmed", "mean"])
def test_masks_observers_and_other_dtypes_train(kind, rule):
    start = {
        "w": np.zeros(4),
        "mask": np.array([[0, -np.inf]], "f4"),
        "least": np.array(np.inf, "f4"),
        "seed": np.array([2**62 + 1]),
        "on": np.array([True]),
    }

    def client(place, sent, round):
        return sent | {"w": (sent["w"] + 1).astype("f4"), "least": np.float32(-round - place)}

    model, _ = play(kind(rule), start, 5, client, rounds=2)
    for key, array in (start | {"w": np.full(4, 2.0), "least": np.array(-4, "f4")}).items():
        np.testing.assert_array_equal(model[key], array, strict=True)


@both
@pytest.mark.parametrize("kept", ["1.", "1.running 1.num", "0.weight"])
def test_layers_that_clients_keep_stay_and_are_not_sent_again(kind, kept):
    start, counts = arrays_of(network(norm="0." not in kept)), []
    shared = [key for key in start if not key.startswith(tuple(kept.split()))]

    def client(place, sent, round):
        counts.append(len(sent))
        sent = dict(zip(shared, sent, strict=True)) if isinstance(sent, list) else sent
        return {key: sent[key] + 1 for key in shared}

    model, _ = play(strategy := kind("weak-dp(radius=99, sigma=1e-9)"), start, 5, client, rounds=2)
    assert (strategy.refused, counts) == ([], [len(start)] * 5 + [len(shared)] * 5)
    for key, array in start.items():
        assert model[key] == (
            pytest.approx(array + 2) if key in shared else pytest.approx(array, 0)
        )


def test_only_an_array_that_most_leave_unchanged_may_be_left_out():
    start = W | {"frozen": np.ones(2, "f4")}
    replies = [{"w": W["w"] + 1}, {"frozen": start["frozen"]}, *[start | {"w": W["w"] + 1}] * 3]
    model, _ = play(strategy := RobustStrategy("mean"), start, 5, lambda i, *_: replies[i])
    assert (model["w"].tolist(), model["frozen"].tolist()) == ([1] * 4, [1] * 2)
    assert [(own.node, "missing" in own.reason) for own in strategy.refused] == [(FIRST + 1, True)]


@both
@pytest.mark.parametrize(("second", "expected"), [(None, 0), ({"w": W["w"] + np.nan}, 1)])
def test_a_timeout_does_not_lower_f_and_nan_does_not_halt(kind, second, expected):
    first = {"w": W["w"] + (1e6 if second is None else 1)}
    replies = [first, second, *[{"w": W["w"] + 1}] * 5]
    model, metrics = play(kind("bulyan(f=1)"), W, 7, lambda i, *_: (replies[i], {"loss": 3.0}))
    assert (model["w"] == expected).all()
    assert metrics == {"refused": 1} | ({"loss": 3} if expected else {})


@both
@pytest.mark.parametrize(("valid", "steps"), [(3, False), (4, True)])
def test_the_quorum_is_more_than_half(kind, valid, steps):
    model, _ = play(kind("cwmed"), W, 6, lambda i, *_: {"w": W["w"] + 1} if i < valid else None)
    assert model["w"].all() == steps


@pytest.mark.parametrize(("train", "test", "told"), [(7, 7, True), (1, 7, False), (7, 4, False)])
def test_an_accuracy_needs_a_step_and_an_honest_majority(train, test, told):
    def answer(message):
        count = train if message.metadata.message_type == "train" else test
        records = {"arrays": ArrayRecord(as_arrays(W)), "told": MetricRecord({"accuracy": 1.0})}
        silent = message.metadata.dst_node_id >= FIRST + count
        return [] if silent else [Message(RecordDict(records), reply_to=message)]

    with in_process():
        grid = InProcessGrid(range(FIRST, FIRST + 7), answer)
        result = RobustStrategy("cwtm(f=2)").start(grid, ArrayRecord(as_arrays(W)), 1)
    assert bool(result.evaluate_metrics_clientapp) == told


@both
@pytest.mark.parametrize("sizes", [{2: 1, 3: 3}, {2: 1, 3: 3}.get, {2: 1, 3: 3}.__getitem__])
def test_a_node_without_a_size_is_left_out(kind, sizes):
    strategy = kind("mean(weighted=true)", sizes=sizes)
    model, _ = play(strategy, W, 3, lambda place, *_: {"w": W["w"] + place})
    assert (model["w"][0], [own.node for own in strategy.refused]) == (0.75, [4])


@both
def test_an_app_that_can_never_step_stops_with_the_cause(kind, monkeypatch):
    monkeypatch.setattr(aggregation, "_JOINING_SECONDS", 0.0)
    with pytest.raises(fp.ConfigError, match=r"5 nodes are asked, and bulyan needs n ≥ 4f \+ 3"):
        play(kind("bulyan(f=1)"), W, 5, moved)
    with pytest.raises(fp.ConfigError, match="min_replies = 6"):
        play(kind("geomed", min_replies=6), W, 5, moved)
    with pytest.raises(ClientError, match=r"5 of 5 nodes .* wrong shape: \(3,\)"):
        play(kind("geomed"), W, 5, lambda *_: {"w": np.ones(3)}, rounds=9)
    # A minority cannot stop it, even while every honest node is silent.
    model, _ = play(kind("geomed"), W, 5, lambda i, *_: {"w": np.ones(3)} if i < 2 else None, 9)
    assert not model["w"].any()


def test_secure_aggregation_is_refused_before_any_message():
    context = Context(1, 1, {}, RecordDict(), {})
    context.state[MAIN_CONFIGS_RECORD] = ConfigRecord({Key.CURRENT_ROUND: 1})
    context.state[MAIN_PARAMS_RECORD] = ArrayRecord(as_arrays(W))
    legacy = LegacyContext(context, ServerConfig(1), LegacyRobustStrategy("geomed"))
    with pytest.raises(fp.ConfigError, match="secure aggregation"):
        SecAggPlusWorkflow(num_shares=3, reconstruction_threshold=2)(SimpleNamespace(), legacy)


@pytest.mark.parametrize("rule", ["cwmed", "cwtm(f=1)"])
def test_a_coordinate_wise_rule_holds_one_model_and_gives_each_node_s_share(rule):
    rng = np.random.default_rng(0)
    models = rng.integers(-9, 9, (8, 10, 200_000)).astype("f4")
    start, *replies = (as_arrays({f"layer{i}": a for i, a in enumerate(own)}) for own in models)

    def answer(message):
        content = RecordDict({"arrays": ArrayRecord(replies[message.metadata.dst_node_id - FIRST])})
        return [Message(content, reply_to=message)]

    strategy, grid = RobustStrategy(rule), InProcessGrid(range(FIRST, FIRST + 7), answer)
    play(RobustStrategy(rule), W, 7, moved)  # compiles
    with in_process():
        tracemalloc.start()
        asked = strategy.configure_train(1, ArrayRecord(start), ConfigRecord(), grid)
        arrays, _ = strategy.aggregate_train(1, grid.send_and_receive(asked))
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 2 * models[0].nbytes
    trim, values = 3 if rule == "cwmed" else 1, models[1:].reshape(7, -1)
    window = np.sort(values, axis=0)[trim : 7 - trim]
    np.testing.assert_allclose(np.ravel(arrays.to_numpy_ndarrays()), window.mean(0), atol=2e-6)
    shares = [((window == own).sum(0) / (values == own).sum(0)).mean() for own in values]
    assert list(strategy.weights[1].values()) == pytest.approx(np.array(shares) / len(window))
