"""Kinds of model, data and loss that people bring, each with the user's own way to take a loss."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from PIL import Image
from torch import nn
from torch.nn import functional
from torch.nn.utils import prune
from torch.nn.utils.rnn import pack_padded_sequence, pad_sequence
from torch.utils.data import DataLoader, Dataset, TensorDataset

from fedpoison.data import Arrays, Sources

COUNT = 24
STREAM = torch.Generator().manual_seed(0)
X = torch.randn(COUNT, 6, generator=STREAM, dtype=torch.float64)
Y = X[:, :3].argmax(1)
BITS = (Y == 0).long()
IDS = torch.randint(1, 9, (COUNT, 5), generator=STREAM)
MASK = torch.arange(5) < 1 + torch.arange(COUNT)[:, None] % 5
PIXELS = torch.randint(256, (COUNT, 2, 3), generator=STREAM, dtype=torch.uint8)
WEIGHTS = torch.tensor([0.1, 0.2, 0.45], dtype=torch.float64)
KINDS = {}


@dataclass
class Brought:
    """`own(model, places)` is the loss of a batch, as the user's own loop takes it."""

    model: nn.Module
    data: object
    own: Callable
    loss: Callable | None = None
    labels: torch.Tensor = Y  # of classes, or None


def kind(make):
    def seeded():
        torch.manual_seed(0)
        return make()

    KINDS[make.__name__] = seeded
    return make


class Rows(Dataset):
    def __init__(self, rows):
        self.rows = list(rows)

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, index):
        return self.rows[index]


def mlp(outputs=3):
    return nn.Sequential(nn.Flatten(), nn.Linear(6, 5), nn.Tanh(), nn.Linear(5, outputs))


def both(dataset):
    return dataset, dataset


def arrays(inputs, labels):
    return Arrays(inputs=inputs, labels=labels, test_inputs=inputs, test_labels=labels)


def entropy(*inputs, **named):
    def own(model, at):
        outputs = model(*(x[at] for x in inputs), **{k: x[at] for k, x in named.items()})
        return functional.cross_entropy(outputs, Y[at])

    return own


def with_loss(loss, labels, outputs=3, given=None, classes=Y, factor=lambda at: 1):
    """`given` are the labels in the data, where the loop changes them before its loss."""
    data = both(TensorDataset(X, labels if given is None else given))
    return Brought(
        mlp(outputs), data, lambda m, at: loss(m(X[at]), labels[at]) * factor(at), loss, classes
    )


class Pair(nn.Module):
    def __init__(self):
        super().__init__()
        self.both = mlp()

    def forward(self, left, right):
        return self.both(torch.cat([left.view(-1, 2), right.view(-1, 4)], 1))


class Pooled(nn.Module):
    def __init__(self):
        super().__init__()
        self.votes = nn.Embedding(9, 3)

    def forward(self, input_ids, attention_mask):
        return self.votes(input_ids).masked_fill(~attention_mask[..., None], 0).sum(1)


class OfABatch(Pooled):
    def forward(self, batch):
        return super().forward(**batch)


class Mixed(nn.Module):
    def __init__(self):
        super().__init__()
        self.ward, self.rest = nn.Embedding(9, 3), mlp()

    def forward(self, ward, measured):
        return self.ward(ward) + self.rest(measured)


class Packed(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.gru = nn.Embedding(9, 4, padding_idx=0), nn.GRU(4, 3, batch_first=True)

    def forward(self, ids, lengths=None):
        lengths = (ids != 0).sum(1) if lengths is None else lengths
        return self.gru(pack_padded_sequence(self.embed(ids), lengths.cpu(), True, False))[1][0]


class Squeezed(nn.Linear):
    def forward(self, inputs):
        return super().forward(inputs).squeeze()


def pad(items):
    texts, labels = zip(*items, strict=True)
    return (
        pad_sequence(texts, batch_first=True),
        torch.tensor([*map(len, texts)]),
        torch.stack(labels),
    )


TEXTS = Rows((ids[mask], y) for ids, mask, y in zip(IDS, MASK, Y, strict=True))
DICTS = Rows(
    {"attention_mask": mask, "text": "words", "input_ids": ids.tolist(), "label": int(y)}
    for ids, mask, y in zip(IDS, MASK, Y, strict=True)
)


@kind
def two_inputs():
    return Brought(Pair(), both(TensorDataset(X[:, :2], X[:, 2:], Y)), entropy(X[:, :2], X[:, 2:]))


@kind
def a_pair_of_inputs():
    rows = Rows(((x[:2].numpy(), x[2:].numpy()), y) for x, y in zip(X, Y, strict=True))
    return Brought(Pair(), both(rows), entropy(X[:, :2], X[:, 2:]))


@kind
def named_arrays():
    data = arrays({"right": X[:, 2:], "left": X[:, :2]}, Y)
    return Brought(Pair(), data, entropy(X[:, :2], X[:, 2:]))


@kind
def dicts_with_a_mask():
    return Brought(Pooled(), both(DICTS), entropy(IDS, MASK))


@kind
def lazy_dicts():
    return Brought(Pooled(), {"name": both(DICTS), "lazy": True}, entropy(IDS, MASK))


@kind
def a_module_that_takes_the_dict():
    def own(model, at):
        outputs = model({"input_ids": IDS[at], "attention_mask": MASK[at]})
        return functional.cross_entropy(outputs, Y[at])

    return Brought(OfABatch(), both(DICTS), own)


@kind
def a_category_beside_measurements():
    return Brought(Mixed(), both(TensorDataset(IDS[:, 0], X, Y)), entropy(IDS[:, 0], X))


@kind
def lengths_from_the_padding():
    return Brought(Packed(), both(TensorDataset(IDS * MASK, Y)), entropy(IDS * MASK))


@kind
def a_collate_function():
    data = {"name": both(TEXTS), "collate_fn": pad}
    return Brought(Packed(), data, entropy(IDS * MASK, MASK.sum(1)))


@kind
def a_data_loader():
    loader = DataLoader(TEXTS, batch_size=4, shuffle=True, collate_fn=pad)
    return Brought(Packed(), both(loader), entropy(IDS * MASK, MASK.sum(1)))


@kind
def pil_images():
    rows = Rows((Image.fromarray(x.numpy()), int(y)) for x, y in zip(PIXELS, Y, strict=True))
    return Brought(mlp(), both(rows), entropy((PIXELS / 255).double()))


@kind
def a_set_for_each_source():
    return Brought(mlp(), Sources(train={"only": (X, Y)}, test=(X, Y)), entropy(X))


@kind
def whole_floats():
    return Brought(mlp(), arrays(X, Y.float()), entropy(X))


@kind
def a_column_of_labels():
    return Brought(mlp(), arrays(X, Y[:, None]), entropy(X))


@kind
def one_hot_labels():
    return Brought(mlp(), arrays(X, functional.one_hot(Y).float()), entropy(X))


@kind
def spare_outputs():
    return Brought(mlp(7), arrays(X, Y), entropy(X))


@kind
def weight_norm():
    model = mlp().double()
    nn.utils.weight_norm(model[1])
    return Brought(model, arrays(X, Y), entropy(X))


@kind
def pruned():
    model = mlp().double()
    prune.l1_unstructured(model[1], "weight", 0.5)
    return Brought(model, arrays(X, Y), entropy(X))


@kind
def plain_cross_entropy():
    return with_loss(nn.CrossEntropyLoss(), Y)


@kind
def cross_entropy_after_a_softmax():
    return Brought(mlp().append(nn.Softmax(1)), arrays(X, Y), entropy(X), nn.CrossEntropyLoss())


@kind
def class_weights():
    return with_loss(nn.CrossEntropyLoss(WEIGHTS), Y)


@kind
def class_weights_and_whole_floats():
    return with_loss(nn.CrossEntropyLoss(WEIGHTS), Y, given=Y.double())


@kind
def a_sum():
    return with_loss(
        nn.CrossEntropyLoss(WEIGHTS, reduction="sum"), Y, factor=lambda at: 1 / len(at)
    )


@kind
def a_function_that_sums():
    def loss(outputs, labels):
        return -outputs.log_softmax(1).gather(1, labels[:, None]).sum()

    return with_loss(loss, Y, factor=lambda at: 1 / len(at))


@kind
def a_loss_of_one_hot_labels():
    return with_loss(nn.CrossEntropyLoss(label_smoothing=0.1), functional.one_hot(Y).double())


@kind
def binary_labels_that_the_loop_casts():
    return with_loss(nn.BCEWithLogitsLoss(), BITS.double()[:, None], 1, BITS, BITS)


@kind
def a_module_that_squeezes_away_a_batch_of_one():
    loss, bits = nn.BCEWithLogitsLoss(), BITS.double()

    def own(model, at):
        return loss(model(X[at]).view(-1), bits[at])

    return Brought(Squeezed(6, 1), both(TensorDataset(X, bits)), own, loss, BITS)


@kind
def a_regression_in_a_column():
    return with_loss(nn.MSELoss(), X[:, :1] * 2, 1, classes=None)


@kind
def a_regression_that_would_broadcast():
    return with_loss(nn.L1Loss(), X[:, :1] * 2, 1, X[:, 0] * 2, None)


@kind
def a_column_for_a_loss_that_adds_the_axis_itself():
    def loss(outputs, labels):
        return (outputs - labels[:, None]).square().sum(1)

    data = both(TensorDataset(X, X[:, :1] * 2))
    return Brought(mlp(1), data, lambda m, at: loss(m(X[at]), X[at, 0] * 2).mean(), loss, None)


@kind
def a_regression_on_integers():
    return with_loss(nn.MSELoss(), IDS[:, :1].double(), 1, IDS[:, 0], None)


@kind
def whole_floats_with_a_mean_and_a_variance():
    def loss(outputs, labels):
        return functional.gaussian_nll_loss(outputs[:, 0], labels, outputs[:, 1].exp())

    return with_loss(loss, Y.double(), 2, classes=None)
