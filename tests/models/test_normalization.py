"""`normalize` equals normalising by hand, and all that a user sees stays raw."""

import pickle

import numpy as np
import pytest
import torch
from torch import nn

import fedpoison as fp
from fedpoison.data import Arrays
from tests.models import brought
from tests.models.brought import IDS, MASK, X, Y, arrays
from tests.spies import ENGINES, by_calls

STREAM = torch.Generator().manual_seed(1)
SCALES = torch.tensor([1.0, 30.0, 255.0], dtype=torch.float64)
IMAGES = torch.rand(24, 3, 6, 5, generator=STREAM, dtype=torch.float64) * SCALES[:, None, None]
TABLE = X * 1e3 + 1e7


def by_hand(inputs, axes):
    return (inputs - inputs.mean(axes, keepdim=True)) / inputs.std(axes, False, keepdim=True)


def experiment(inputs, labels=Y, **keys):
    usual = {"model": "mlp(width=4)", "rounds": 3, "dtype": "float64", "normalize": True}
    return fp.Experiment(data=arrays(inputs, labels), **usual | keys)


@pytest.mark.parametrize("model", ["mlp(width=4)", "softmax", "random-features(dim=5)"])
@pytest.mark.parametrize(
    ("inputs", "axes"),
    [
        (TABLE, 0),
        (IMAGES, (0, 2, 3)),
        (IMAGES.movedim(1, -1), (0, 1, 2)),
        (IMAGES[:, 1], (0, 1, 2)),
    ],
)
def test_it_goes_by_column_or_by_channel(inputs, axes, model, device):
    ours = fp.run(experiment(inputs, model=model), device=device)
    theirs = by_calls(experiment(by_hand(inputs, axes), model=model, normalize=False))
    torch.testing.assert_close(ours.parameters, theirs.parameters, rtol=0, atol=1e-9)
    outputs = pickle.loads(pickle.dumps(ours.module()))(inputs)
    torch.testing.assert_close(outputs, theirs.module()(by_hand(inputs, axes)), rtol=0, atol=1e-9)
    assert ours.module().state_dict().keys() == theirs.module().state_dict().keys()


@ENGINES
def test_attackers_train_on_normalised_data_too(play):
    keys = {"sources": 4, "batch": 2, "local": {"epochs": 1}, "attack": "label-flip", "poisons": 1}
    theirs = by_calls(experiment(by_hand(TABLE, 0), normalize=False, **keys))
    torch.testing.assert_close(play(experiment(TABLE, **keys)).parameters, theirs.parameters)


def test_it_learns_nothing_from_the_test_or_validation_data():
    data = Arrays(inputs=TABLE, labels=Y)
    module = by_calls(
        fp.Experiment(
            data=data, model="mlp", normalize=True, validation=5, rounds=1, dtype="float64"
        )
    ).module()
    torch.testing.assert_close(module.input_std, data.load(0).train.inputs[:-5].std(0, False))


def test_a_constant_becomes_zero_and_bytes_are_normalised():
    inputs = (IMAGES / 2).byte()
    inputs[:, 0] = 77
    module = by_calls(
        experiment(inputs, model=nn.Sequential(nn.Flatten(), nn.Linear(90, 3)))
    ).module()
    module[1] = nn.Identity()
    seen = module(inputs).view(inputs.shape)
    assert not seen[:, 0].any()
    torch.testing.assert_close(seen[:, 1:], by_hand(inputs[:, 1:].double(), (0, 2, 3)))


def test_ids_and_masks_stay_as_they_are_however_the_module_is_called():
    class Masked(brought.Mixed):
        def forward(self, ward, measured, mask):
            return super().forward(ward, measured) * mask[:, 2:]

    model, others = Masked(), {"mask": MASK.double(), "ward": IDS[:, 0]}
    ours = by_calls(experiment({"measured": TABLE, **others}, model=model)).module()
    theirs = by_calls(
        experiment({"measured": by_hand(TABLE, 0), **others}, model=model, normalize=False)
    ).module()
    expected = theirs(measured=by_hand(TABLE, 0), **others)
    torch.testing.assert_close(ours(measured=TABLE, **others), expected)
    torch.testing.assert_close(ours(IDS[:, 0], TABLE, mask=MASK.double()), expected)


def test_a_trigger_lives_in_the_raw_inputs():
    result = by_calls(experiment(IMAGES, attack="backdoor(size=1)", poisons=3))
    marked = IMAGES[Y != 0].clone()
    marked[..., -1, -1] = IMAGES.max()
    assert torch.equal(result.triggered.inputs, marked[:8].flatten(1))
    assert (
        result.metrics["attack_success"] == (result.module()(marked).argmax(1) == 0).double().mean()
    )


@pytest.mark.parametrize("bounds", [{}, {"box": [-20, 40]}, {"ball": 60}])
def test_poisons_in_closed_form_are_raw_and_exact(bounds):
    keys = {"model": "linear", "labels": X[:, 0], "attack": "ipm", "poisons": 2}
    sent = by_calls(experiment(3 * X + 10, **keys))
    poisoned = by_calls(experiment(3 * X + 10, level="data", poison_data=bounds, **keys))
    torch.testing.assert_close(poisoned.parameters, sent.parameters)
    assert float(poisoned.poisons.inputs.mean()) == pytest.approx(10, abs=3)


def test_a_stored_run_s_module_takes_raw_inputs(tmp_path):
    fp.compare(experiment(TABLE, attack="ipm", poisons=1), ["mean"], seeds=1, jobs=1, out=tmp_path)
    stored = fp.load(tmp_path).result(0)
    loss = nn.functional.cross_entropy(stored.module()(TABLE), Y).item()
    assert loss == pytest.approx(stored.metrics["loss"], 1e-9)


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"data": "logistic", "model": "logistic"}, "true model"),
        ({"data": arrays(IDS, Y), "model": brought.Packed()}, "token ids"),
        ({"sources": 2, "send": "clip(radius=1)+noise(sigma=1, delta=1e-5)"}, "`normalize` takes"),
    ],
)
def test_what_it_cannot_go_with_is_named(keys, cause):
    with pytest.raises(fp.ConfigError, match=cause):
        fp.Experiment(
            **{"data": arrays(np.asarray(X), Y), "model": "mlp", "normalize": True} | keys
        )
