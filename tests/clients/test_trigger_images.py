"""Triggers on images in other units, and with their channels last."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.data import TensorDataset

import fedpoison as fp
from fedpoison.data import Arrays, Samples
from fedpoison.data.pictures import are_images, pictures

IMAGES = torch.rand(40, 3, 10, 12, generator=torch.Generator().manual_seed(0))
IMAGES[0], IMAGES[1] = 0, 1
LABELS = torch.arange(40) % 3
MEANS, DEVIATIONS = torch.tensor([[0.5, 0.4, 0.3], [0.2, 0.25, 0.3]])[..., None, None]
TRIGGERS = ["patch", "pixels(at=[[0, 1], [9, 11]])", "parts", "tuned(size=2, passes=2, weight=0)"]
FORMS = {
    "doubled": (lambda x: 2 * x, lambda x: x / 2),
    "255": (lambda x: 255 * x, lambda x: x / 255),
    "normalised": (lambda x: (x - MEANS) / DEVIATIONS, lambda x: x * DEVIATIONS + MEANS),
    "channels last": (lambda x: x.movedim(1, 3), lambda x: x.movedim(3, 1)),
}


class Undoing(nn.Linear):
    def __init__(self, undo):
        super().__init__(360, 3)
        self.undo = undo

    def forward(self, images):
        return super().forward(self.undo(images).flatten(1))


def attacked(poison, do=torch.clone, undo=torch.clone, *, lazy=False):
    """The trained parameters, and some marked images in their first form."""
    images = do(IMAGES)
    data = Arrays(inputs=images, labels=LABELS, test_inputs=images, test_labels=LABELS)
    experiment = fp.Experiment(
        data=(TensorDataset(images, LABELS),) * 2 if lazy else data,
        lazy=lazy,
        model=lambda: Undoing(undo),
        attack={"name": "backdoor", "poison": poison},
        sources=2,
        poisons=2,
        rounds=2,
    )
    result = fp.run(experiment)
    return result.parameters, undo(result.triggered.inputs.unflatten(1, images.shape[1:]))


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("poison", TRIGGERS)
def test_a_trigger_is_the_same_picture_in_any_form(poison, form):
    torch.testing.assert_close(attacked(poison, *FORMS[form]), attacked(poison))


def test_white_is_found_in_lazy_data_too():
    marked = attacked("patch", *FORMS["doubled"], lazy=True)[1]
    assert (marked[..., -3:, -3:] == 1).all()


def test_a_value_is_in_the_units_of_the_data():
    assert (attacked("patch(value=1)", *FORMS["doubled"])[1][..., -3:, -3:] == 0.5).all()


def test_a_blended_plane_serves_all_channels():
    poison = {"name": "pattern", "pattern": np.eye(10, 12), "mask": np.full((10, 12), 0.2)}
    torch.testing.assert_close(attacked(poison, *FORMS["channels last"]), attacked(poison))


def test_pictures_with_channels_last_are_drawn_as_they_are():
    last = IMAGES[2:].movedim(1, 3)
    assert are_images(last.shape[1:])
    drawn = pictures(Samples(last.flatten(1), LABELS[2:]), last.shape[1:])
    np.testing.assert_allclose(drawn, last, atol=0.03)
