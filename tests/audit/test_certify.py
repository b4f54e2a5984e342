"""`certify` against a float64 autograd loop, and through the rules themselves."""

import math
from copy import deepcopy

import pytest
import torch
from torch import nn
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy, smooth_l1_loss
from torch.utils.data import IterableDataset, TensorDataset

import fedpoison as fp
from fedpoison.audit import any_model
from fedpoison.strategies import ClipMean, CwMed, CwTM, GeoMed


def made(kind, count=41):
    """A module, its data, a plain definition of the loss, and what `certify` is told of it."""
    torch.manual_seed(0)
    flat, classes = torch.randn(count, 5), torch.randint(3, (count,))
    one = nn.Sequential(nn.Linear(5, 4), nn.Tanh(), nn.Linear(4, 1))
    if kind == "cnn":
        layers = nn.Conv2d(1, 2, 2), nn.BatchNorm2d(2), nn.Tanh(), nn.Dropout(), nn.Flatten()
        module, images = nn.Sequential(*layers, nn.Linear(8, 3)), torch.randn(count, 1, 3, 3)
        module(2 * images + 1)  # which gives it statistics
        return module, images, classes, cross_entropy, None
    if kind == "tokens":
        module = nn.Sequential(nn.Embedding(7, 2), nn.Flatten(), nn.Linear(8, 3))
        module[2].bias.requires_grad_(False)
        return module, torch.randint(7, (count, 4)), classes, cross_entropy, None
    if kind == "binary":
        plain = lambda out, y: binary_cross_entropy_with_logits(out[:, 0], y)  # noqa: E731
        return one, flat, (classes > 0).float(), plain, None
    if kind == "regression":
        return one, flat, flat[:, :1] ** 3, lambda out, y: ((out - y) ** 2).sum() / 2, None
    own = lambda out, y: smooth_l1_loss(out[:, 0], y, reduction="none")  # noqa: E731
    return one, flat, flat.sum(1), own, own


def by_autograd(module, inputs, labels, loss):
    module, rows = deepcopy(module).double().eval(), []
    trained = [p for p in module.parameters() if p.requires_grad]
    for pair in zip(inputs.split(1), labels.split(1), strict=True):
        x, y = (t.double() if t.is_floating_point() else t for t in pair)
        parts = torch.autograd.grad(loss(module(x), y).sum(), trained)
        rows.append(torch.cat([part.flatten() for part in parts]))
    return torch.stack(rows)


@pytest.mark.parametrize("by_source", [False, True])
@pytest.mark.parametrize("kind", ["cnn", "tokens", "binary", "regression", "own loss"])
def test_it_equals_an_autograd_loop_and_leaves_the_model_alone(
    kind, by_source, device, monkeypatch
):
    monkeypatch.setattr(any_model, "_HELD", 150)  # so that there are many chunks
    module, inputs, labels, plain, loss = made(kind)
    before, rows = deepcopy(module.state_dict()), by_autograd(module, inputs, labels, plain)
    sources = torch.arange(41) ** 2 % 13 if by_source else None
    if by_source:
        rows = torch.stack([rows[sources == source].mean(0) for source in sources.unique()])
    norms = rows.norm(dim=1, keepdim=True)
    expected = {
        "geomed": float((rows / norms).sum(0).norm()),
        "clipmean(radius=2)": float((rows / (norms / 2).clamp(min=1)).sum(0).norm() / 2),
        **{rule: fp.poisons_needed(rows, rule) for rule in ("cwmed", "cwtm", "cwtm(f=2)")},
    }
    data = TensorDataset(inputs, labels)
    for rule, needed in expected.items():
        found = fp.certify(module, data, rule, loss=loss, sources=sources, device=device)
        assert found == pytest.approx(needed, rel=1e-11), rule
    torch.testing.assert_close(module.state_dict(), before, rtol=0, atol=0)
    assert module.training


def best_against(rule, rows, count):
    """The aggregate's norm under the poisons that bring it nearest to zero."""

    def aggregate(poison):
        return rule.with_default_f(count)(torch.cat([rows, poison.expand(count, -1)]))

    if isinstance(rule, GeoMed):
        return aggregate(torch.zeros_like(rows[0])).norm()
    if isinstance(rule, ClipMean):
        return aggregate(-len(rows) * rule(rows) / count).norm()
    low, high = torch.full_like(rows[0], -1e3), torch.full_like(rows[0], 1e3)
    for _ in range(70):
        under = aggregate(middle := (low + high) / 2) < 0
        low, high = middle.where(under, low), high.where(under, middle)
    return aggregate(high).norm()


@pytest.mark.parametrize("rule", [GeoMed(), ClipMean(), CwMed(), CwTM()], ids=str)
def test_so_many_poisons_make_the_aggregate_zero_and_one_fewer_cannot(rule):
    module, inputs, labels, plain, _ = made("cnn", 120)
    rows = by_autograd(module, inputs, labels, plain)
    enough = math.ceil(fp.certify(module, TensorDataset(inputs, labels), rule))
    assert best_against(rule, rows, enough) < 1e-12
    assert best_against(rule, rows, enough - 1) > 1e-7


class Stream(IterableDataset):
    def __init__(self, count):
        self.count = count

    def __iter__(self):
        for place in range(self.count):
            yield torch.randn(5) + place % 2, place % 2


class Once(IterableDataset):
    def __init__(self, count):
        self.left = iter([(torch.ones(5) * place, 0) for place in range(count)])

    def __iter__(self):
        return self.left


def test_a_loss_gets_labels_in_their_own_shape_and_dropped_rows_are_told():
    module, inputs, labels, plain, _ = made("regression")
    needed = fp.poisons_needed(by_autograd(module, inputs[2:], labels[2:], plain), "geomed")
    inputs[:2] = torch.nan
    data, loss = TensorDataset(inputs, labels), nn.MSELoss(reduction="none")
    with pytest.warns(UserWarning, match="2 gradients with NaN"):
        found = fp.certify(module, data, "geomed", loss=loss, dtype="float32")
    assert found == pytest.approx(needed, rel=1e-5)


def test_a_stream_with_random_transforms_is_the_same_in_each_pass():
    module, state = made("binary")[0], torch.get_rng_state()
    first, second = (fp.certify(module, Stream(50), "cwtm") for _ in range(2))
    assert 0 < first == second
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model": "mlp"}, "takes a torch.nn.Module"),
        ({"model": nn.Linear(5, 3).requires_grad_(False)}, "no parameter"),
        ({"model": nn.Linear(4, 3)}, "certifying 'Linear' in float64 failed"),
        ({"dtype": "half"}, "unknown dtype"),
        ({"dataset": TensorDataset(torch.ones(3, 5), torch.eye(3))}, "entries sum to 1"),
        ({"dataset": Once(300)}, "the same data each time"),
        ({"model": nn.Linear(5, 2)}, "2 classes apart, but a label is 2"),
        ({"dataset": TensorDataset(torch.ones(4, 5), torch.ones(4) / 2)}, "3 scores for a label"),
        ({"dataset": TensorDataset(torch.ones(4, 5))}, "a datum must be"),
        ({"dataset": Stream(0)}, "is empty"),
        ({"dataset": Stream(3), "sources": [0, 1, 2]}, "can be indexed"),
        ({"sources": [0, 1]}, "each of the 3 data"),
        ({"loss": lambda outputs, labels: 0.0}, "must give a tensor"),
        ({"rule": "krum"}, "has no certificate"),
    ],
)
def test_bad_input_is_named(changes, message):
    data = TensorDataset(torch.ones(3, 5), torch.arange(3))
    with pytest.raises(fp.ConfigError, match=message):
        fp.certify(**{"model": nn.Linear(5, 3), "dataset": data, "rule": "geomed", **changes})
