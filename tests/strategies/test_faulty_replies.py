"""Whatever f clients send, and whoever is missing, a bounded rule holds and the server goes on."""

import io
import itertools
import os
import time

import numpy as np
import pytest
from flwr.app import Array

from fedpoison.strategies import Claims, Rule
from tests.strategies.apps import BOTH, FIRST, play

MODEL = {
    "w": np.zeros((2, 3), "f4"),
    "z": np.zeros(2, "c8"),
    "bn.running_mean": np.zeros(4, "f4"),
    "bn.running_var": np.zeros(4, "f4"),
    "bn.num_batches_tracked": np.array(0),
    "mask": np.array([0, -np.inf], "f4"),
}
MADE = [Rule.resolve(name).with_default_f(1) for name in Rule.built_in()]
BOUNDED = [rule.label() for rule in MADE if Claims.BOUNDED in rule.claims]
BOUNDED.remove("fltrust")  # which needs a gradient of the server's own
NUMBERS = [0, 1, -1, 1e-45, 1e6, -1e19, 3e38, -3e38, 1e308, 2**62, np.inf, -np.inf, np.nan]
DTYPES = ["f2", "f4", "f8", ">f4", "g", "i1", "i8", "u8", "?", "c8", "c16", "U3", "M8[s]", "V0"]
HEADERS = [
    "{'descr':'<f4','fortran_order':False,'shape':(0x" + "f" * size + ",)}" for size in (17, 4000)
] + [
    "{'descr':'<f4','fortran_order':True,'shape':(True,-1)}",
    "{'descr':'|O','fortran_order':False,'shape':(2,3)}",
    "{'descr':[('a','<f4',(999999999,))],'fortran_order':False,'shape':(2,3)}",
    "{'descr':('<f4',(3,)),'fortran_order':False,'shape':(2,)}",
    "{'descr':'<f4','fortran_order':False,'shape':(2L,3L)}",
    "(" * 900,
]
METRICS = [10**400, -(10**400), 1e308, np.nan, -7, [], [10**400], [1.0, 2.0]]


def pick(rng, choices):
    return choices[rng.integers(len(choices))]


def spoilt(rng, like):
    """Wrong in value, and perhaps in shape, type, header or bytes."""
    shape = like.shape if rng.random() < 0.8 else pick(rng, [(), (0,), (6,), (3, 2), (1,) * 40])
    values = rng.choice(np.array(NUMBERS)[rng.integers(len(NUMBERS), size=2)], shape)
    dtype = like.dtype if rng.random() < 0.6 else pick(rng, DTYPES)
    good = Array(np.asarray(values).astype(dtype, order=pick(rng, "CF")))
    data, declared = bytearray(good.data), good.shape
    match rng.integers(12):
        case 0:
            for place in rng.integers(len(data), size=rng.integers(1, 4)):
                data[place] = rng.integers(256)
        case 1:
            data = data[: rng.integers(len(data))]
        case 2:
            header = pick(rng, HEADERS).encode() + b"\n"
            data = data[:8] + len(header).to_bytes(2, "little") + header + like.tobytes()
        case 3:
            np.save(stream := io.BytesIO(), np.array([print], object))
            data = stream.getvalue()
        case 4:
            declared = (16**4000,)
    return Array(good.dtype, declared, good.stype, bytes(data))


def faulty(rng, honest):
    reply = dict(honest)
    for key in rng.choice(list(MODEL), rng.integers(1, 3)):
        reply[key] = spoilt(rng, MODEL[key])
    match rng.integers(10):
        case 0:
            del reply[pick(rng, list(MODEL))]
        case 1:
            reply["more"] = reply["w"]
        case 2:
            reply = {}
    return reply, {"loss": pick(rng, METRICS), "num-examples": pick(rng, METRICS[:5])}


def evaluated(arrays):
    first = arrays[0] if isinstance(arrays, list) else arrays["w"].numpy()
    return float(np.square(first - 1.5).sum()), first.astype("f8")


def one_case(seed):
    """Whether it stepped. The honest move each number from 0 to between 1 and 2."""
    rng = np.random.default_rng(seed)
    f = int(rng.integers(1, 3))
    name = BOUNDED[seed % len(BOUNDED)]
    rule = Rule.resolve(f"{name}+cwtm" if Rule.built_in()[name].wraps else name).with_default_f(f)
    nodes = next(n for n in range(4 * f, 40) if rule.accepts(n)) + int(rng.integers(3))
    missing = rng.choice(range(f, nodes), pick(rng, [0, 0, 1, 2, nodes - f]), replace=False)

    def client(place, sent, round):
        own = {k: a + np.asarray(rng.uniform(1, 2, a.shape), a.dtype) for k, a in MODEL.items()}
        return faulty(rng, own) if place < f else None if place in missing else (own, {"loss": 1.5})

    strategy = pick(rng, BOTH)(rule, sizes="claimed", evaluate=evaluated)
    model, metrics = play(strategy, MODEL, nodes, client)
    assert {own.node for own in strategy.refused} <= {FIRST + i for i in [*range(f), *missing]}
    assert model["mask"][1] == -np.inf
    model["mask"] = model["mask"][:1]
    numbers = np.concatenate([np.abs(array).ravel() for array in model.values()])
    if not numbers.any():
        assert "loss" not in metrics
        return False
    assert metrics["loss"] == 1.5
    # Only a rule that works by coordinate stays within the honest range of each.
    low, high = (1, 2) if rule._by_coordinate else (0, 4)
    assert low <= numbers.min() <= numbers.max() <= high + 1e-6, (rule, model)
    assert 1 <= model["bn.running_var"].min() <= model["bn.running_var"].max() <= 2
    return True


@pytest.mark.filterwarnings("ignore")
def test_the_model_stays_within_the_honest_range_or_does_not_move():
    assert 0.4 < np.mean([one_case(seed) for seed in range(600)]) < 0.9


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_so_it_does_for_minutes_on_end():
    end = time.monotonic() + float(os.environ.get("FUZZ_SECONDS", 600))
    seeds = itertools.takewhile(lambda _: time.monotonic() < end, itertools.count(600))
    stepped = [one_case(seed) for seed in seeds]
    print(f"{len(stepped):,} rounds, of which {sum(stepped):,} stepped")
    assert any(stepped)
