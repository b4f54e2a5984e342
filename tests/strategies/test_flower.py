"""RobustStrategy, the client mod, and replies that nobody vouches for."""

import inspect
import io
import logging
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from flwr.app import Array, ArrayRecord, ConfigRecord, Context, Message, MetricRecord, RecordDict
from flwr.serverapp import strategy as stock

import fedpoison as fp
from benchmarks import faults
from fedpoison.clients import Attack
from fedpoison.clients.flower import byzantine_mod
from fedpoison.strategies import CwTM, GeoMed, Mean
from fedpoison.strategies.flower import RobustStrategy
from fedpoison.strategies.flower.in_process import InProcessGrid, in_process
from robust_app import client_app, task

OURS = ["RobustStrategy", "our engine"]


def record(**arrays):
    return ArrayRecord({key: Array(np.asarray(array)) for key, array in arrays.items()})


def one_round(strategy, model, bodies):
    def answer(message):
        return [
            Message(body, reply_to=message) for body in bodies[message.metadata.dst_node_id - 2]
        ]

    grid = InProcessGrid(range(2, 2 + len(bodies)), answer)
    with in_process(logging.WARNING):
        return strategy.aggregate_train(
            1, grid.send_and_receive(strategy.configure_train(1, model, ConfigRecord(), grid))
        )


def train_the_example(strategy, attackers):
    config = {"attackers": attackers}
    nodes = {n: Context(1, n, {"partition-id": n - 2}, RecordDict(), config) for n in range(2, 12)}
    grid = InProcessGrid([*nodes], lambda m: [client_app.app(m, nodes[m.metadata.dst_node_id])])
    torch.manual_seed(0)
    with in_process():
        return strategy.start(grid, ArrayRecord(task.network().state_dict()), 5)


def test_an_ordinary_app_trains_under_an_attack_that_beats_fedavg():
    clean, attacked = (train_the_example(stock.FedAvg(), attackers) for attackers in (0, 2))
    robust = train_the_example(RobustStrategy(GeoMed()), 2)
    accuracy = [r.evaluate_metrics_clientapp[5]["accuracy"] for r in (attacked, robust, clean)]
    assert accuracy[0] < 0.4 < accuracy[2] - 0.03 < accuracy[1]
    model = task.network()
    for key, tensor in robust.arrays.to_torch_state_dict().items():
        assert (tensor.dtype, tensor.shape) == (
            model.state_dict()[key].dtype,
            model.state_dict()[key].shape,
        )
    assert robust.arrays["1.num_batches_tracked"].numpy() == 50


def test_the_rule_sees_differences_across_all_layers_and_no_counts():
    rng = np.random.default_rng(0)
    flat = rng.standard_normal((8, 9))

    def layers(row, steps):
        half = row[6:].astype(np.float16)
        return record(w=np.asfortranarray(row[:6].reshape(2, 3)), b=half, steps=np.int32(steps))

    flat[:, 6:] = flat[:, 6:].astype(np.float16)
    bodies = [
        [
            RecordDict(
                {
                    "a": layers(row, 10**i),
                    "m": MetricRecord({"num-examples": count, "loss": float(i)}),
                }
            )
        ]
        for i, (row, count) in enumerate(zip(flat[1:], [0, -1, 10**9, 1, 1, 1, 1], strict=True))
    ]
    arrays, metrics = one_round(RobustStrategy("clipmean"), layers(flat[0], 0), bodies)
    changes = flat[1:] - flat[0]
    expected = flat[0] + (changes / np.linalg.norm(changes, axis=1, keepdims=True)).mean(0)
    np.testing.assert_allclose(arrays["w"].numpy().ravel(), expected[:6], rtol=1e-12)
    np.testing.assert_array_equal(arrays["b"].numpy(), expected[6:].astype(np.float16), strict=True)
    np.testing.assert_array_equal(arrays["steps"].numpy(), np.int32(1000), strict=True)
    assert dict(metrics) == {"loss": 3, "refused": 0}


def test_a_variance_stays_non_negative():
    bodies = [[RecordDict({"a": record(**{"bn.running_var": [v]})})] for v in (1.0, 1.0, -90.0)]
    model = record(w=[0.0], **{"bn.running_var": [1.0]})
    arrays, _ = one_round(RobustStrategy(Mean()), model, bodies)
    assert arrays["bn.running_var"].numpy() == [0]


def test_a_fraction_of_the_nodes_is_sampled():
    strategy = RobustStrategy(Mean(), fraction_train=0.3)
    arrays, _ = one_round(
        strategy, record(w=np.zeros(10)), [[RecordDict({"a": record(w=row)})] for row in np.eye(10)]
    )
    assert sorted(arrays["w"].numpy()) == pytest.approx([0] * 7 + [1 / 3] * 3)
    assert not strategy.refused


@pytest.mark.parametrize(
    ("rule", "valid", "message"),
    [(GeoMed(), 0, "0 of 6 replies"), (GeoMed(), 3, "4 are needed")],
)
def test_too_few_valid_replies_leave_the_model_intact(rule, valid, message, caplog):
    bodies = [[RecordDict({"a": record(w=[5.0 if i < valid else np.nan])})] for i in range(6)]
    logging.getLogger("flwr").addHandler(caplog.handler)
    arrays, metrics = one_round(RobustStrategy(rule), record(w=[1.0]), bodies)
    logging.getLogger("flwr").removeHandler(caplog.handler)
    assert arrays["w"].numpy() == [1]
    assert metrics["refused"] == 6 - valid
    assert message in caplog.text
    assert "The model stays" in caplog.text


@pytest.mark.parametrize("fault", faults.FAULTS)
@pytest.mark.parametrize("name", OURS)
def test_a_fault_is_survived_and_recorded(name, fault):
    strategy = faults.STRATEGIES[name]()
    assert faults.verdict(strategy, faults.FAULTS[fault]) == "ok"
    harmless = fault.startswith("count") or (name, fault) == (
        "our engine",
        "NaN",
    )  # it is `dropped`
    assert {refusal.node for refusal in strategy.refused} == (
        set() if harmless else {faults.FAULTY}
    )


def mangled(rng, key, values):
    def array(like):
        shape = [like.shape, (), (0,), (1,), (1, 1), (6, 1), (1, 6), (6,), (0, 6)][rng.integers(9)]
        dtype = rng.choice(["f4", "f4", "f4", "f8", "i8", "i8", ">f4", "U3", "?", "c8"])
        number = rng.choice([0, 1, -1, 3e38, 2**62, np.inf, np.nan])
        good = Array(np.full(shape, number).astype(dtype))
        data, kind = bytearray(good.data), rng.integers(7)
        if kind == 0:
            for place in rng.integers(len(data), size=rng.integers(1, 4)):
                data[place] = rng.integers(256)
        elif kind == 1:
            data = data[: rng.integers(len(data))]
        elif kind == 2:
            np.save(stream := io.BytesIO(), np.array([print], object))
            data = stream.getvalue()
        elif kind == 3:
            return Array(str(like.dtype), like.shape, "other", bytes(data))
        return Array(good.dtype, good.shape, good.stype, bytes(data))

    keys = [
        [key],
        [key],
        ["row", "copies"],
        ["residuals", "columns"],
        ["residuals"],
        [],
        [key, "x"],
    ]
    chosen = keys[rng.integers(len(keys))]
    records = {
        f"r{i}": ArrayRecord({k: array(values) for k in chosen})
        for i in range(rng.choice([0, 1, 1, 1, 1, 2]))
    }
    metrics = {"num-examples": [[], [1.0, np.nan], 2**62, np.inf][rng.integers(4)], "refused": 99}
    return [RecordDict({**records, "metrics": MetricRecord(metrics)})]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", OURS)
@pytest.mark.long
def test_no_fuzzed_reply_crashes_or_steers_a_round(name):
    rng, refused = np.random.default_rng(0), 0
    for _ in range(600):
        strategy = faults.STRATEGIES[name]()
        model = faults.play(strategy, lambda key, values: mangled(rng, key, values))
        assert np.abs(model - 1).max() < 0.12
        refused += len(strategy.refused)
    assert 400 < refused < 600


def test_a_mod_takes_an_attack_from_a_file_through_ray_s_pickler(monkeypatch):
    from ray import cloudpickle

    mod = byzantine_mod(
        f"{Path(__file__).parents[2] / 'examples/attacks.py'}:Replay", stand_in=True
    )
    sent = cloudpickle.dumps(mod)
    for name in [name for name in sys.modules if name.startswith("fedpoison_plugin_")]:
        monkeypatch.delitem(sys.modules, name)
    assert cloudpickle.loads(sent).__name__ == mod.__name__


def test_a_mod_keeps_its_attack_s_state_and_refuses_what_it_cannot_do():
    class Counting(Attack):
        def gradients(self, view):
            view.state["sum"] = view.state.get("sum", 0) + view.round
            return torch.full_like(view.parameters, view.state["sum"])

    def honest(message, context):
        return Message(RecordDict({"a": record(w=[7.0], steps=3)}), reply_to=message)

    mod, context = byzantine_mod(Counting()), Context(1, 2, {}, RecordDict(), {})
    with in_process():
        message = Message(RecordDict({"a": record(w=[10.0], steps=0)}), 2, "train")
        replies = [mod(message, context, honest).content["a"] for _ in range(3)]
    assert [(r["w"].numpy()[0], r["steps"].numpy()) for r in replies] == [(9, 3), (7, 3), (4, 3)]
    for attack, reason in [("alie", "stand_in"), ("label-flip", "data"), ("fang", "DEFENCE")]:
        with pytest.raises(fp.ConfigError, match=reason):
            byzantine_mod(attack)


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        ("FedAvg", "mean"),
        ("FedMedian", "cwmed"),
        ("FedTrimmedAvg", "cwtm"),
        ("flower-krum", "krum"),
        ("flower-multi-krum", "multi-krum"),
        (stock.Krum, "krum"),
        (stock.FedTrimmedAvg(beta=0.21), "cwtm"),
    ],
    ids=lambda value: str(value).partition(" at 0x")[0],
)
def test_flower_s_strategies_run_as_rules(small, theirs, ours):
    found, expected = (fp.run(small(strategy=s, sources=12, attack="alie")) for s in (theirs, ours))
    torch.testing.assert_close(found.parameters, expected.parameters)


def test_a_user_s_strategy_keeps_its_state(small):
    momentum = {"name": stock.FedAvgM, "server_momentum": 0.5}
    theirs = small(strategy=momentum, sources=12, attack="alie")
    ours = theirs.replace(strategy="mean", optimizer={"momentum": 0.5})
    torch.testing.assert_close(fp.run(theirs).parameters, fp.run(ours).parameters)


def test_what_we_assume_of_flower_and_ray_is_in_their_source():
    from flwr.simulation import run_simulation
    from flwr.supercore import task_identity, telemetry
    from ray._private import ray_constants
    from ray.dashboard.modules.usage_stats import usage_stats_head

    for source, assumed in [
        (Array.numpy, "np.load(bytes_io, allow_pickle=False)"),
        (stock.Strategy.start, "if agg_arrays is not None:"),
        (stock.FedAvg.configure_train, 'config["server-round"] = server_round'),
        (stock.fedtrimmedavg.trim_mean, "lowercut = int(cut_fraction * nobs)"),
        (client_app.ClientApp.__call__, "if self._call:"),
        (client_app.ClientApp.__call__, "self._registered_funcs[full_name]"),
        (task_identity, "_node_id: int | None = None"),
        (telemetry, 'FLWR_TELEMETRY_ENABLED == "1"'),
        (run_simulation, "`run_simulation` function is deprecated"),
        (ray_constants, "ENABLE_RAY_CLUSTER = env_bool("),
        (ray_constants, '"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"'),
        (usage_stats_head, "~/ray_bootstrap_config.yaml"),
    ]:
        assert assumed in inspect.getsource(source)


@pytest.mark.parametrize("rule", ["cwtm", CwTM(), "nnm+cwmed", "bucketing+krum"])
def test_a_rule_without_its_f_is_refused_at_once(rule):
    with pytest.raises(fp.ConfigError, match="needs f"):
        RobustStrategy(rule)


def test_f_is_given_with_the_rule():
    assert RobustStrategy("cwtm(f=20)").rule == CwTM(f=20)
    with pytest.raises(fp.ConfigError, match="f belongs to the rule"):
        RobustStrategy(GeoMed(), f=1)
