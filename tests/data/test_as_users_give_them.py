"""Data that mean something else than they seem to: random ones, and a language model's labels."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.data import Dataset, TensorDataset

import fedpoison as fp

IDS = torch.randint(9, (200, 6), generator=torch.Generator().manual_seed(0))


class Mirrored(Dataset):
    def __len__(self):
        return 40

    def __getitem__(self, place):
        return torch.tensor([place / 40, np.random.rand()]).float(), place % 2


def test_a_random_dataset_is_read_anew():
    def run(**keys):
        settings = {"data": Mirrored(), "model": "logistic", "sources": 2, "rounds": 3}
        return fp.run(fp.Experiment(**settings, **keys)).parameters

    assert torch.equal(run(), run(lazy=True))
    assert not torch.equal(run(), run(lazy=False))


def language_model(labels, model=None, **keys):
    torch.manual_seed(0)
    settings = {"model": model or nn.Embedding(9, 9), "sources": 2, "rounds": 30}
    data = TensorDataset(IDS, labels)
    return fp.run(fp.Experiment(data=data, optimizer={"lr": 9}, **settings | keys))


@pytest.mark.parametrize("lazy", [False, True])
def test_labels_that_repeat_the_ids_are_shifted(lazy):
    padded = IDS.where(torch.arange(6) < 5, -100)
    by_hand = nn.functional.pad(padded[:, 1:], (0, 1), value=-100)
    result = language_model(padded, lazy=lazy)
    assert result.metrics["accuracy"] < 0.25
    assert torch.equal(result.parameters, language_model(by_hand).parameters)


def test_a_model_that_sees_later_tokens_keeps_its_labels():
    class Autoencoder(nn.Embedding):
        def forward(self, ids):
            return (own := super().forward(ids)) + 0.1 * own.mean(1, keepdim=True)

    assert language_model(IDS, Autoencoder(9, 9)).metrics["accuracy"] == 1


def test_they_are_refused_beside_a_loss_that_might_shift_them_too():
    def loss(outputs, labels):
        return nn.functional.cross_entropy(outputs.mT, labels, reduction="none")

    with pytest.raises(fp.ConfigError, match="repeat the input ids"):
        language_model(IDS, loss=loss)
