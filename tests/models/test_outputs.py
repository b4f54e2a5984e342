"""Outputs that are probabilities, and labels that a loss ignores, against plain PyTorch."""

from copy import deepcopy

import pytest
import torch
from torch import nn
from torch.nn import functional

import fedpoison as fp
from fedpoison.data import Arrays

X = torch.randn(120, 6, generator=torch.Generator().manual_seed(0))
THREE, TWO = X[:, :3].argmax(1), (X[:, 0] > 0).long()
WAYS = [{}, {"sources": 4}, {"sources": 4, "local": {"steps": 1, "optimizer": {"lr": 0.5}}}]


def run(model, labels, inputs=X, **keys):
    data = Arrays(inputs=inputs, labels=labels, test_inputs=inputs, test_labels=labels)
    rate = {} if "local" in keys else {"optimizer": {"lr": 0.5}}
    return fp.run(fp.Experiment(data=data, model=model, **{"rounds": 8, **rate, **keys}))


class Ending(nn.Module):
    def __init__(self, outputs, end, *, in_training=True):
        super().__init__()
        torch.manual_seed(0)
        self.layer, self.end, self.in_training = nn.Linear(6, outputs), end, in_training

    def forward(self, inputs):
        scores = self.layer(inputs)
        return scores if self.training and not self.in_training else self.end(scores)


def bce(outputs, labels):
    return functional.binary_cross_entropy(outputs[:, 0], labels.float(), reduction="none")


def lopsided(outputs, labels):
    return functional.binary_cross_entropy_with_logits(
        outputs[:, 0], labels.float(), pos_weight=torch.tensor(5.0), reduction="none"
    )


@pytest.mark.parametrize(
    ("end", "loss", "even"),
    [
        (torch.sigmoid, bce, 0.5),
        (lambda s: (s.tanh() + 1) / 2, bce, 0.5),
        (lambda s: s, lambda o, y: (o[:, 0] - y).square() / 2, 0.5),
        (functional.logsigmoid, lambda o, y: bce(o.exp(), y), -0.693147),
        (lambda s: -functional.softplus(-s), lambda o, y: bce(o.exp(), y), -0.693147),
        (lambda s: s, lopsided, 0),
        (lambda s: s, lambda o, y: (1 - o[:, 0] * (2 * y - 1)).relu(), 0),
    ],
)
def test_one_output_is_cut_at_even_odds(end, loss, even):
    result = run(Ending(1, end), TWO, loss=loss)
    hits = (result.module()(X)[:, 0] > even) == TWO
    assert result.metrics["accuracy"] == pytest.approx(hits.double().mean().item())


@pytest.mark.parametrize("way", WAYS, ids=str)
@pytest.mark.parametrize(
    ("outputs", "end", "in_training"),
    [
        (1, torch.sigmoid, True),
        (1, lambda s: 1 / (1 + (-s).exp()).squeeze(1), True),
        (1, functional.logsigmoid, True),
        (3, nn.Softmax(1), True),
        (3, nn.Softmax(1), False),
    ],
)
def test_the_default_loss_of_probabilities_is_that_of_their_scores(outputs, end, in_training, way):
    labels, model = TWO if outputs == 1 else THREE, Ending(outputs, end, in_training=in_training)
    found, plain = run(model, labels, **way), run(model.layer, labels, **way)
    torch.testing.assert_close(found.parameters, plain.parameters)
    assert found.metrics == pytest.approx(plain.metrics, rel=1e-5)


@pytest.mark.parametrize("ignored", [255, 3, 1, -1, -100])
def test_a_datum_whose_label_is_ignored_counts_nowhere(ignored):
    labels = THREE.where(torch.arange(120) % 4 > 0, ignored)
    loss, counted = nn.CrossEntropyLoss(ignore_index=ignored, reduction="none"), labels != ignored
    result = run(nn.Linear(6, 3), labels, loss=loss, sources=2, metrics=["accuracy_by_class"])
    scores = result.module()(X).detach()
    hits = (scores.argmax(1) == labels).double()
    by_class = {c: hits[labels == c].mean().item() for c in range(3) if c != ignored}
    assert result.metrics["accuracy"] == pytest.approx(hits[counted].mean().item())
    assert result.metrics["loss"] == pytest.approx(loss(scores, labels)[counted].mean().item())
    assert result.metrics["worst_class_accuracy"] == pytest.approx(min(by_class.values()))
    assert "class_3_accuracy" not in result.metrics
    mixes = result.sources.filter(like="class").to_numpy()
    assert mixes.sum() == counted.sum()
    each = mixes @ [by_class.get(c, 0) for c in range(3)] / mixes.sum(1)
    assert result.sources["accuracy"].to_numpy() == pytest.approx(each)


@pytest.mark.parametrize("way", WAYS, ids=str)
@pytest.mark.parametrize("ignored", [255, 0])
def test_a_datum_s_loss_is_the_mean_over_its_labels_that_count(ignored, way):
    images = torch.randn(16, 3, 2, 2, generator=torch.Generator().manual_seed(0))
    labels = images.argmax(1)
    labels[:, 0, 0], labels[:, 1, 1] = ignored, 2
    model, loss = nn.Conv2d(3, 3, 1), nn.CrossEntropyLoss(ignore_index=ignored, reduction="none")
    result, plain = run(model, labels, images, loss=loss, rounds=1, **way), deepcopy(model)
    for image, own in zip(images.split(1), labels.split(1), strict=True):
        (functional.cross_entropy(plain(image), own, ignore_index=ignored) / 16).backward()
    torch.testing.assert_close(result.module().bias, plain.bias - 0.5 * plain.bias.grad)
    hits = (result.module()(images).argmax(1) == labels)[labels != ignored]
    assert result.metrics["accuracy"] == pytest.approx(hits.double().mean().item())


def test_attacks_leave_ignored_labels_alone():
    labels = THREE.where(torch.arange(120) % 4 > 0, 255)
    keys = {"loss": nn.CrossEntropyLoss(ignore_index=255, reduction="none"), "sources": 2}
    model, everyone = nn.Linear(6, 3), {"poisons": 2, "compromised": True}
    flipped = run(model, labels, attack="label-flip", **keys, **everyone)
    plain = run(model, (2 - labels).where(labels != 255, 255), **keys)
    torch.testing.assert_close(flipped.parameters, plain.parameters)

    attack = {"name": "backdoor", "poison": lambda inputs: inputs + 1}
    result = run(model, labels, attack=attack, poisons=1, **keys)
    tested = X[(labels == 1) | (labels == 2)] + 1
    success = (result.module()(tested).argmax(1) == 0).double().mean().item()
    assert result.metrics["attack_success"] == pytest.approx(success)
    with pytest.raises(fp.ConfigError, match="which the loss ignores"):
        run(model, labels, attack={**attack, "target_class": 255}, poisons=1, **keys)


@pytest.mark.parametrize("model", ["softmax", "mlp"])
def test_a_negative_label_that_nothing_ignores_is_refused(model):
    with pytest.raises(fp.ConfigError, match="have -1"):
        run(model, THREE - 1)
