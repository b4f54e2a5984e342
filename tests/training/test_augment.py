"""`augment` crops and flips training batches, and nothing else."""

import itertools
from collections import Counter

import pytest
import torch
from scipy import stats
from torch import nn
from torch.utils.data import Dataset
from torchvision.transforms import functional

import fedpoison as fp
from fedpoison.data import Samples
from fedpoison.training.augment import Augment, Augmenter
from tests.models.brought import arrays
from tests.spies import ENGINES, Log, by_calls, by_messages, resumed

IMAGES = 1 + torch.rand(36, 3, 6, 5, generator=torch.Generator().manual_seed(0)).double()
LABELS = torch.arange(36) % 3


def variants(image):
    """By torchvision: each of the 18 that a padding of 1 and a flip give."""
    for top, left in itertools.product((-1, 0, 1), repeat=2):
        yield (cut := functional.crop(image, top, left, 6, 5))
        yield functional.hflip(cut)


def which(image, original):
    return [torch.allclose(image, one) for one in variants(original)].index(True)


def experiment(**keys):
    usual = {"data": arrays(IMAGES, LABELS), "model": "mlp(width=4)", "dtype": "float64"}
    return fp.Experiment(**usual | {"augment": "crop(padding=1)+flip", "rounds": 3} | keys)


@pytest.mark.parametrize("axis", [1, -1])
def test_each_image_gets_each_crop_and_flip_equally_often(axis, device):
    images = IMAGES.movedim(1, axis)
    zeros, augment = (
        torch.zeros(1, 90).to(device, torch.float64),
        Augment.resolve("crop(padding=1)+flip"),
    )
    change = Augmenter(augment, arrays(images, LABELS), zeros, seed=0)
    samples, drawn = Samples(images.flatten(1).to(device), LABELS), []
    for round, step in itertools.product(range(1, 7), range(3)):
        changed = change(samples, round, step).inputs.cpu().view(images.shape).movedim(axis, 1)
        drawn.append([*map(which, changed, IMAGES)])
    counts = Counter(itertools.chain(*drawn))
    assert len(counts) == 18
    assert stats.chisquare([*counts.values()]).pvalue > 0.01
    assert (torch.tensor(drawn[1:]) == torch.tensor(drawn[:-1])).double().mean() < 0.1


def test_only_training_is_augmented_and_the_padding_is_black_before_it_is_normalised():
    seen = Log()

    class Watched(nn.Linear):
        def forward(self, images):
            seen.entries.append((self.training, images.detach().clone()))
            return super().forward(images.flatten(1))

    run = experiment(model=Watched(90, 3), sources=1, local={"epochs": 1}, rounds=1, normalize=True)
    module = by_calls(run).module()
    raw = {
        training: (images.flatten(1) * module.input_std + module.input_mean).view(images.shape)
        for training, images in seen.entries
        if len(images) == 36
    }
    torch.testing.assert_close(raw[False], IMAGES)
    in_order = run.data.load(0).train.inputs.view(IMAGES.shape)
    assert len(set(map(which, raw[True].round(decimals=12), in_order))) > 9


@pytest.mark.parametrize(
    "keys",
    [
        {"model": "softmax"},
        {"batch": 9},
        {"sources": 4, "batch": 4, "local_steps": 2},
        {"sources": 5, "batch": 3, "partition": "dirichlet", "local": {"epochs": 2}},
    ],
)
def test_it_is_the_same_on_both_engines_and_after_a_resume(keys):
    run = experiment(attack="backdoor(size=1)", poisons=2, **keys)
    whole = by_calls(run).parameters
    torch.testing.assert_close(by_messages(run).parameters, whole, rtol=0, atol=1e-12)
    assert torch.equal(resumed(run, by_calls, after=1).parameters, whole)
    assert not torch.allclose(by_calls(run.replace(augment=None)).parameters, whole)


def test_the_seed_decides_it():
    first, second = (by_calls(experiment(model="softmax", seed=seed)) for seed in (0, 1))
    assert not torch.allclose(first.parameters, second.parameters)


@ENGINES
def test_a_linear_model_sees_a_random_transform_anew_in_each_round(play):
    class Noisy(Dataset):
        def __len__(self):
            return 36

        def __getitem__(self, index):
            return IMAGES[index] + torch.randn(()), LABELS[index]

    keys = {"data": Noisy(), "model": "softmax", "augment": None}
    one_by_one = by_calls(experiment(sources=28, **keys))
    torch.testing.assert_close(play(experiment(**keys)).parameters, one_by_one.parameters)


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"data": "logistic"}, "needs images"),
        ({"model": "random-features"}, "whole images"),
        ({"data": arrays(IMAGES, IMAGES.argmax(1)), "model": nn.Conv2d(3, 3, 1)}, "their labels"),
        ({"augment": "crop+flop"}, "Did you mean 'flip'"),
        ({"augment": True}, "augment must be a name"),
    ],
)
def test_what_it_cannot_go_with_is_named(keys, cause):
    with pytest.raises(fp.ConfigError, match=cause):
        experiment(**keys)
