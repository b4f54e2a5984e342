"""Modules as researchers write them: trained already, on tokens, tied, frozen, with any loss."""

from types import SimpleNamespace

import pytest
import torch
from torch import nn
from torch.nn.functional import cross_entropy

import fedpoison as fp
from fedpoison.data import Arrays
from fedpoison.errors import ConfigError
from fedpoison.rounds.federation import Federation
from tests.training import plain

WAYS = [{}, {"sources": 4}, {"sources": 4, "local": {"steps": 1, "optimizer": {"lr": 1}}}]


class Language(nn.Module):
    """Its output layer is its embedding, and its middle is frozen."""

    def __init__(self, wrap=lambda scores: scores):
        super().__init__()
        torch.manual_seed(0)
        self.embedding, self.head = nn.Embedding(11, 6), nn.Linear(6, 11)
        self.middle = nn.Linear(6, 6).requires_grad_(False)
        self.head.weight, self.wrap = self.embedding.weight, wrap
        self.double()

    def forward(self, tokens):
        return self.wrap(self.head(self.middle(self.embedding(tokens)).tanh()))


def text():
    tokens = torch.randint(11, (50, 6), generator=torch.Generator().manual_seed(0))
    labels = tokens[:, 1:].clone()
    labels[::3, 3:] = -100
    parts = {"inputs": tokens[:40, :-1], "labels": labels[:40]}
    return Arrays(**parts, test_inputs=tokens[40:, :-1], test_labels=labels[40:])


def each_text_s_loss(module, inputs, labels):
    pairs = zip(module(torch.as_tensor(inputs)), torch.as_tensor(labels), strict=True)
    return torch.stack([cross_entropy(scores, own) for scores, own in pairs])


def stepped(module, loss):
    loss.backward()
    torch.optim.SGD([p for p in module.parameters() if p.requires_grad], lr=0.5).step()
    return module.state_dict()


def one_step(data, model, **changes):
    settings = {"rounds": 1, "optimizer": {"lr": 0.5}, "dtype": "float64", "partition": "iid"}
    settings |= changes
    return fp.run(fp.Experiment(data=data, model=model, **settings))


@pytest.mark.parametrize("way", WAYS, ids=str)
@pytest.mark.parametrize(
    "wrap",
    [lambda s: s, lambda s: {"logits": s}, lambda s: SimpleNamespace(logits=s), lambda s: s.mT],
    ids=["tensor", "dict", "object", "classes first"],
)
def test_a_step_on_tokens_is_autograd_s(way, wrap):
    data, reference = text(), Language()
    result = one_step(data, Language(wrap), **way)
    expected = stepped(reference, each_text_s_loss(reference, data.inputs, data.labels).mean())
    assert plain.gap(result.state_dict(), expected) <= 1e-12
    assert len(result.parameters) == 11 * 6 + 11
    inputs, labels = torch.as_tensor(data.test_inputs), torch.as_tensor(data.test_labels)
    hits = (reference(inputs).argmax(-1) == labels)[labels != -100]
    assert result.metrics["accuracy"] == pytest.approx(hits.double().mean().item())


@pytest.mark.parametrize("way", WAYS, ids=str)
def test_a_user_s_loss_is_trained_on_and_reported(way):
    def smoothed(outputs, labels):
        return cross_entropy(outputs, labels, label_smoothing=0.3, reduction="none")

    data = plain.experiment(None).data
    module = nn.Linear(5, 3).double()
    result = one_step(data, module, loss=smoothed, **way)
    train, test = data.load(0).train, data.load(0).test
    expected = stepped(module, smoothed(module(train.inputs), train.labels).mean())
    assert plain.gap(result.state_dict(), expected) <= 1e-12
    tested = smoothed(module(test.inputs), test.labels).mean().item()
    assert result.metrics["loss"] == pytest.approx(tested, rel=1e-12)


def test_frozen_weights_are_not_copied():
    module = Language()
    e = fp.Experiment(data=text(), model=module, dtype="float64", **WAYS[2])
    learner = Federation(e.setup, torch.device("cpu")).learner
    copies = [
        learner.local_model(learner.initial_parameters(), i)._forward.module for i in range(3)
    ]
    assert {copy.middle.weight.data_ptr() for copy in copies} == {module.middle.weight.data_ptr()}


@pytest.mark.parametrize("way", [*WAYS, {**WAYS[2], "buffers": "frozen"}], ids=str)
@pytest.mark.parametrize("given_as", ["model", "start"])
def test_a_trained_module_starts_with_the_metrics_of_its_own_forward_pass(way, given_as):
    data, module = plain.experiment(None).data, plain.network()
    module.load_state_dict(plain.fedavg(data, plain.RECIPES["momentum"]))
    module[1].running_mean += 0.3  # as from other data, which no calibration would find
    given = {"model": plain.network(), given_as: module}
    result = one_step(data, **given, **way)
    test = data.load(0).test
    scores, first = module.eval()(test.inputs), result.history.loc[0]
    print(f"gap {abs(first['loss'] - cross_entropy(scores, test.labels).item()):.1e}")
    assert first["loss"] == pytest.approx(cross_entropy(scores, test.labels).item(), rel=1e-12)
    assert first["accuracy"] == pytest.approx((scores.argmax(1) == test.labels).double().mean())
    moved = not torch.equal(result.module()[1].running_mean, module[1].running_mean)
    assert moved == (way == WAYS[2])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"loss": lambda outputs, labels: outputs}, r"shape \(3, 3\) for 3 data.*their mean"),
        ({"loss": lambda outputs, labels: outputs.nothing}, r"test_any_module.py, line \d+"),
        ({"model": nn.Linear(5, 3).requires_grad_(False)}, "no parameter to train.*unfreeze"),
        ({"model": nn.Linear(5, 2)}, "gives 2 scores for an input, not 3: the labels run up to 2"),
    ],
)
def test_what_cannot_work_is_refused_before_training(changes, message):
    with pytest.raises(ConfigError, match=message):
        plain.experiment(None, **changes)
