"""Factored per-datum gradients, against autograd on one datum at a time."""

from contextlib import suppress
from copy import deepcopy

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

import fedpoison as fp
from fedpoison.data import Arrays, Samples
from fedpoison.gradients import Dense, Repeated, Stacked
from fedpoison.gradients.forms.factored import Factored
from fedpoison.gradients.forms.sums import OuterSum
from fedpoison.rounds.federation import Federation
from fedpoison.strategies import Context, GeoMed, Rule

COUNT = 12


class Custom(nn.Module):
    def __init__(self, forward, **parts):
        super().__init__()
        self.run = forward
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, inputs):
        return self.run(self, inputs)


def linear(inputs=6, outputs=3, **options):
    return nn.Linear(inputs, outputs, **options)


def tied():
    table = nn.Embedding(40, 8)
    return Custom(
        lambda m, x: m.out(functional.linear(m.table(x).mean(1), m.table.weight)),
        table=table,
        out=linear(40),
    )


def lora():
    def forward(m, x):
        hidden = m.table(x)
        return (m.base(hidden) + m.b(m.a(hidden).tanh())).mean(1)[:, :3]

    table, base = nn.Embedding(40, 64).requires_grad_(False), linear(64, 64).requires_grad_(False)
    return Custom(forward, table=table, base=base, a=linear(64, 32, bias=False), b=linear(32, 64))


def frozen_weight():
    layer = linear()
    layer.weight.requires_grad_(False)
    return nn.Sequential(linear(6, 6), nn.Tanh(), layer)


def tied_and_padded():
    module = tied()
    module.table.padding_idx = 5
    return module


def reversing(m, x):
    hidden = m.a(x)
    if hidden.requires_grad:
        hidden.register_hook(torch.neg)
    return m.b(hidden)


def hooked():
    module = nn.Sequential(linear(6, 6), nn.Tanh(), linear())
    module[2].register_full_backward_hook(lambda _, slopes, __: (-slopes[0],))
    return module


@torch.enable_grad()
def force(m, x):
    x = x.detach().requires_grad_()
    return torch.autograd.grad(m.b(x).tanh().sum(), x, create_graph=True)[0][:, :3] + m.a(x)


ROWS, IMAGES, TOKENS = (6,), (2, 9, 9), "tokens"
O, D, S, L = "Outer", "Dense", "OuterSum", "Lookups"  # noqa: E741
# The inputs, the module, and the form of each parameter's gradients.
MODULES = {
    "mlp": (ROWS, lambda: nn.Sequential(linear(6, 40), nn.ReLU(), linear(40)), [O] * 4),
    "in place": (ROWS, lambda: nn.Sequential(linear(6, 9), nn.ReLU(True), linear(9)), [O] * 4),
    "layer norm": (ROWS, lambda: nn.Sequential(nn.LayerNorm(6), linear()), [O] * 4),
    "frozen weight": (ROWS, frozen_weight, [O] * 3),
    "called twice": (
        (16,),
        lambda: Custom(lambda m, x: m.a(m.a(x).tanh())[:, :3], a=linear(16, 16)),
        [S, O],
    ),
    "weight used outside": (
        ROWS,
        lambda: Custom(lambda m, x: m.a(x) * m.a.weight.norm(), a=linear()),
        [D, O],
    ),
    "unused layer": (
        ROWS,
        lambda: Custom(lambda m, x: m.a(x), a=linear(), b=linear()),
        [O, O, D, O],
    ),
    "output unused": (
        ROWS,
        lambda: Custom(lambda m, x: (m.a(x), m.b(x))[0], a=linear(), b=linear()),
        [O] * 4,
    ),
    "data that mix": (ROWS, lambda: Custom(lambda m, x: m.a(x + x.mean(0)), a=linear()), [O, O]),
    "transposed": (
        ROWS,
        lambda: Custom(
            lambda m, x: torch.addmm(m.a.bias[:3] * 0 + m.b, x, m.a.weight),
            a=linear(3, 6),
            b=nn.Parameter(torch.ones(3)),
        ),
        [O, O, O],
    ),
    "convolutions": (
        IMAGES,
        lambda: nn.Sequential(
            nn.Conv2d(2, 8, 3, padding=(1, 0), dilation=2),
            nn.ReLU(),
            nn.Conv2d(8, 32, (4, 3), stride=2),
            nn.Conv2d(32, 3, 2),
            nn.Flatten(),
        ),
        [D, O, S, O, O, O],
    ),
    "odd convolutions": (
        IMAGES,
        lambda: nn.Sequential(
            nn.Conv2d(2, 4, 3, groups=2),
            nn.Conv2d(4, 2, 3, padding="same"),
            nn.Conv2d(2, 2, 3, padding=1, padding_mode="reflect"),
            nn.Flatten(),
            linear(98),
        ),
        [D, O, D, O, D, O, O, O],
    ),
    "embedding": (
        TOKENS,
        lambda: nn.Sequential(nn.Embedding(40, 4, padding_idx=1), nn.Flatten(), linear(20)),
        [L, O, O],
    ),
    "positions, with time first": (
        TOKENS,
        lambda: Custom(
            lambda m, x: m.out(
                m.mix(m.word(x.T) + m.place(torch.arange(5))[:, None]).tanh().sum(0)
            ),
            word=nn.Embedding(40, 32),
            place=nn.Embedding(5, 32),
            mix=linear(32, 32),
            out=linear(32),
        ),
        [L, D, S, O, O, O],
    ),
    "tied": (TOKENS, tied, [D, O, O]),
    "tied, with padding": (TOKENS, tied_and_padded, [D, O, O]),
    "a tensor's hook": (ROWS, lambda: Custom(reversing, a=linear(6, 6), b=linear()), [O] * 4),
    "a layer's hook": (ROWS, hooked, [O] * 4),
    "differentiates itself": (ROWS, lambda: Custom(force, a=linear(), b=linear()), None),
    "overwrites its inputs": (
        ROWS,
        lambda: Custom(lambda m, x: m.a(x.div_(2)), a=linear()),
        [O, O],
    ),
    "an expert with no tokens": (
        ROWS,
        lambda: Custom(lambda m, x: m.a(x) + m.b(x[x[:, 0] > 50]).sum(0), a=linear(), b=linear()),
        [O, O, D, O],
    ),
    "one stride for both sides": (
        IMAGES,
        lambda: nn.Sequential(nn.Conv2d(2, 3, 8, stride=(2,)), nn.Flatten()),
        [O, O],
    ),
    "lora": (TOKENS, lora, [S, S, O]),
    "lstm": (
        TOKENS,
        lambda: Custom(
            lambda m, x: m.out(m.lstm(m.word(x))[0][:, -1]),
            word=nn.Embedding(40, 4),
            lstm=nn.LSTM(4, 4, batch_first=True),
            out=linear(4),
        ),
        [L, D, D, O, O, O, O],
    ),
    "attention": (
        (4, 6),
        lambda: Custom(
            lambda m, x: m.out(m.attend(x, x, x)[0].mean(1)),
            attend=nn.MultiheadAttention(6, 2, batch_first=True),
            out=linear(),
        ),
        [D, O, D, O, O, O],
    ),
    "a branch on the data": (
        ROWS,
        lambda: Custom(lambda m, x: m.a(x) if x.sum() >= 0 else m.b(x), a=linear(), b=linear()),
        None,
    ),
    "a use that the trial misses": (
        ROWS,
        lambda: Custom(lambda m, x: m.a(x) * (m.a.weight.sum() if x.sum() < 0 else 1), a=linear()),
        None,
    ),
}


def prepared(name, device="cpu", count=COUNT):
    kind, make, _ = MODULES[name]
    rng = np.random.default_rng(0)
    inputs = rng.integers(0, 6, (count, 5)) if kind == TOKENS else rng.normal(size=(count, *kind))
    labels = np.arange(count) % 3
    torch.manual_seed(0)
    module = make().double()
    data = Arrays(inputs=inputs, labels=labels, test_inputs=inputs, test_labels=labels)
    experiment = fp.Experiment(data=data, model=module, dtype="float64")
    learner = Federation(experiment.setup, torch.device(device)).learner
    samples = learner.encode(Samples(torch.tensor(inputs).flatten(1), torch.tensor(labels)))
    gradients = learner.gradients(learner.initial_parameters(), samples)
    return gradients, by_autograd(deepcopy(module), torch.tensor(inputs), torch.tensor(labels))


def by_autograd(module, inputs, labels):
    trained, rows = [p for p in module.parameters() if p.requires_grad], []
    for x, y in zip(inputs, labels, strict=True):
        loss = functional.cross_entropy(module(x[None]), y[None])
        parts = torch.autograd.grad(loss, trained, materialize_grads=True)
        rows.append(torch.cat([part.flatten() for part in parts]))
    return torch.stack(rows)


def close(found, expected, tolerance=1e-11):
    assert (found.cpu() - expected).abs().max() <= tolerance * expected.abs().max()


@pytest.mark.parametrize("name", MODULES)
def test_rows_are_each_datum_s_gradient(name, device):
    gradients, rows = prepared(name, device)
    forms = [type(p).__name__ for p in gradients._pieces] if type(gradients) is Factored else None
    assert forms == MODULES[name][2]
    weights, vector = rows[:, -1] + 1, rows.mean(0)
    close(gradients.dense(), rows)
    close(gradients.norms(), rows.norm(dim=1))
    close(gradients.dots(vector.to(device)), rows @ vector)
    close(gradients.weighted_sum(weights.to(device)), weights @ rows)
    close(gradients.pairwise(squared=False), (rows[:, None] - rows).norm(dim=2))
    close(gradients.trimmed_mean(2), rows.sort(0).values[2:-2].mean(0))
    places = torch.arange(0, rows.shape[1], 7)
    close(gradients.coordinates(places.to(device)), rows[:, places])
    close(gradients.coordinates(slice(5, -2)), rows[:, 5:-2])


@pytest.mark.parametrize("name", ["mlp", "convolutions", "positions, with time first"])
def test_every_rule_gives_what_it_gives_on_the_rows_written_out(name, monkeypatch):
    monkeypatch.setattr("fedpoison.gradients.forms.sums._SPAN_ENTRIES", 3000)
    gradients, rows = prepared(name, count=30)
    poison = Repeated(-3 * rows.mean(0), 3)
    chains = [f"{pre}+{rule}" for pre in ("nnm", "arc", "bucketing") for rule in ("cwtm", "geomed")]
    own = [r for r in Rule.built_in() if not (r.startswith("flower") or Rule.resolve(r).needs)]
    for rule in (Rule.resolve(text).with_default_f(3) for text in (*own, *chains, "flower-krum")):
        found, expected = (
            rule.apply(Stacked([form, poison]), None, Context(server_gradient=rows[0])).vector
            for form in (gradients, Dense(rows))
        )
        close(found, expected, 1e-8)


def mlp_gradients(dtype, count=300, width=128):
    rng = np.random.default_rng(0)
    inputs = rng.normal(size=(count, 600)).clip(0)
    labels = np.arange(count) % 4
    data = Arrays(inputs=inputs, labels=labels, test_inputs=inputs[:9], test_labels=labels[:9])
    experiment = fp.Experiment(data=data, model=f"mlp(width={width})", dtype=dtype)
    learner = Federation(experiment.setup, torch.device("cpu")).learner
    samples = learner.encode(Samples(torch.tensor(inputs), torch.tensor(labels)))
    return learner.gradients(learner.initial_parameters(), samples), experiment


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-6), ("float64", 1e-10)])
@pytest.mark.parametrize("poison", ["none", "far", "huge", "at the median", "beside it", "zero"])
def test_geomed_on_the_gram_matrix_meets_the_first_order_condition(poison, dtype, tolerance):
    honest, _ = mlp_gradients(dtype, count=120, width=16)
    median = GeoMed()(honest)
    row = {"far": 1e3, "huge": -1e30, "at the median": 1, "beside it": 1.5}.get(poison, 0) * median
    gradients = Stacked([honest, Repeated(row, 0 if poison == "none" else 20)])
    assert gradients._gram_passes < 16
    found = GeoMed().aggregate(gradients, None, Context())
    rows = torch.stack([gradients.row(i) for i in range(len(gradients))])
    distances = (rows - found.vector).norm(dim=1)
    on = distances <= tolerance * distances.median()
    pull = ((rows - found.vector) / distances[:, None])[~on].sum(0).norm()
    assert (pull - on.sum()) / len(rows) <= 1.01 * tolerance
    close(found.weights @ rows, found.vector, 1e-4)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_products_that_skip_zeros_equal_plain_ones(dtype):
    gradients, _ = mlp_gradients(dtype)
    layer = gradients._pieces[0]
    assert layer._features._skips_zeros(128)
    slopes, inputs = layer._residuals.double(), layer._features.matrix.double()
    weights, matrix = torch.linspace(-1, 2, 300).double(), torch.randn(128, 600).double()
    for left, right, form in ((slopes, inputs, layer), (inputs, slopes, swapped(layer))):
        close(form.weighted_sum(weights), ((left.T * weights) @ right).flatten(), 1e-14)
        close(form.dots(matrix.flatten()), ((left @ matrix) * right).sum(1), 1e-14)
        close(form._products(form), (left @ left.T) * (right @ right.T), 1e-14)
        matrix = matrix.T.contiguous()


def swapped(layer):
    return type(layer)(layer._features, layer._left)


def test_terms_that_cancel_are_written_out():
    rng = np.random.default_rng(0)
    left, right = (
        torch.tensor(rng.normal(size=(5, 1, 30))),
        torch.tensor(rng.normal(size=(5, 2, 30))),
    )
    right[:, 1] = 1e-7 * right[:, 1] - right[:, 0]
    gradients = OuterSum(left.repeat(1, 2, 1), right, 30)
    rows = (left.mT * right.sum(1, keepdim=True)).flatten(1)
    close(gradients.norms(), rows.norm(dim=1), 1e-8)
    close(gradients.pairwise(squared=False), (rows[:, None] - rows).norm(dim=2), 1e-8)


class Largest(TorchFunctionMode):
    size = 0

    def __torch_function__(self, function, _, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        if isinstance(result, torch.Tensor) and result.layout == torch.strided:
            with suppress(NotImplementedError, RuntimeError):  # under vmap it has no storage
                self.size = max(self.size, result.untyped_storage().nbytes() // result.itemsize)
        return result


@pytest.mark.parametrize("rule", ["clipmean", "geomed", "cwtm", "krum"])
@pytest.mark.parametrize("dropout", [0, 0.2])
def test_a_run_never_writes_the_rows_out(rule, dropout):
    _, experiment = mlp_gradients("float32")
    module = nn.Sequential(linear(600, 128), nn.Dropout(dropout), nn.ReLU(), linear(128, 4))
    changes = {"model": module, "strategy": rule, "attack": "label-flip", "poisons": 3}
    with Largest() as largest:
        result = fp.run(experiment.replace(rounds=2, **changes))
    assert 300 * 600 <= largest.size < 300 * len(result.parameters) / 20


def test_dropout_is_that_of_sources_of_one_datum():
    _, experiment = mlp_gradients("float64", count=20)
    module = nn.Sequential(linear(600, 8), nn.Dropout(), linear(8, 4))
    federation = Federation(experiment.replace(model=module).setup, torch.device("cpu"))
    learner, samples = federation.learner, federation.honest().data.at(1, None).samples
    gradients = learner.gradients(start := learner.initial_parameters(), samples)
    assert isinstance(gradients, Factored)
    close(gradients.dense(), learner.mean_gradients(start, samples, [1] * 20))
