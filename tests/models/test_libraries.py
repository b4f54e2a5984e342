"""Models, data sets and partitioners as other libraries make them."""

import pytest
import torch
from torch import nn
from torch.nn.utils import parameters_to_vector

import fedpoison as fp
from tests.data.test_split_already import CLASSES, NUMBERED, NUMBERS, held
from tests.models.brought import IDS, MASK, Y, arrays
from tests.spies import by_calls

pytestmark = pytest.mark.long
IMAGES = torch.rand(8, 3, 32, 32, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
TEXTS = {"input_ids": IDS[:8], "attention_mask": MASK[:8].long()}
SMALL = {
    "hidden_size": 8,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "intermediate_size": 8,
    "num_labels": 3,
}


def of_torchvision(name, **keys):
    return pytest.importorskip("torchvision").models.get_model(name, num_classes=3, **keys)


def of_timm(name, **keys):
    return pytest.importorskip("timm").create_model(name, num_classes=3, **keys)


def of_transformers(name, task, **keys):
    library = pytest.importorskip("transformers")
    config = library.AutoConfig.for_model(name, **SMALL, **keys)
    return getattr(library, f"AutoModelFor{task}").from_config(config)


MODELS = {
    "mobilenet": (lambda: of_torchvision("mobilenet_v3_small", width_mult=0.25), IMAGES, Y[:8]),
    "lraspp": (
        lambda: of_torchvision("lraspp_mobilenet_v3_large", weights_backbone=None),
        IMAGES,
        IMAGES.argmax(1),
    ),
    "vit": (lambda: of_timm("vit_tiny_patch16_224", img_size=32, depth=1), IMAGES, Y[:8]),
    "convnext": (lambda: of_timm("convnext_atto", depths=(1, 1, 1, 1)), IMAGES, Y[:8]),
    "bert": (lambda: of_transformers("bert", "SequenceClassification", vocab_size=9), TEXTS, Y[:8]),
    "llama": (
        lambda: of_transformers("llama", "SequenceClassification", vocab_size=9, pad_token_id=0),
        TEXTS,
        Y[:8],
    ),
    "tagger": (
        lambda: of_transformers("roberta", "TokenClassification", vocab_size=9),
        TEXTS,
        (IDS[:8] % 3),
    ),
    "pixels by name": (
        lambda: of_transformers("vit", "ImageClassification", image_size=32),
        {"pixel_values": IMAGES},
        Y[:8],
    ),
}


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("local", [None, {"steps": 1, "optimizer": {"lr": 0.1}}])
def test_a_library_s_model_takes_the_step_of_a_plain_loop(name, local):
    make, inputs, labels = MODELS[name]
    torch.manual_seed(0)
    model = make().double().train()
    keys = {"data": arrays(inputs, labels), "model": model, "local": local, "dtype": "float64"}
    attacked = fp.Experiment(sources=2, rounds=2, attack="label-flip", poisons=1, **keys)
    assert by_calls(attacked).history["loss"].nunique() > 1
    for layer in model.modules():  # which would draw other numbers here than in the run
        if isinstance(layer, nn.Dropout):
            layer.p = 0
    found = by_calls(fp.Experiment(sources=1, rounds=1, **keys)).parameters
    if isinstance(inputs, dict):
        scores = model(**inputs).logits.movedim(-1, 1)
    else:
        scores = model(inputs)["out"] if name == "lraspp" else model(inputs)
    loss = nn.functional.cross_entropy(scores, labels)
    slopes = torch.autograd.grad(loss, model.parameters(), materialize_grads=True)
    expected = parameters_to_vector(model.parameters()) - 0.1 * torch.cat(
        [s.flatten() for s in slopes]
    )
    torch.testing.assert_close(found, expected, rtol=0, atol=1e-9)


@pytest.mark.parametrize("name", ["vit", "bert", "llama"])
def test_a_library_s_model_trains_with_a_participant_for_each_datum(name):
    make, inputs, labels = MODELS[name]
    result = by_calls(
        fp.Experiment(
            data=arrays(inputs, labels),
            model=make(),
            rounds=5,
            strategy="geomed",
            optimizer={"lr": 0.01},
        )
    )
    assert result.metrics["loss"] < result.untrained["loss"]


@pytest.mark.parametrize("format", [None, "torch", "numpy"])
def test_a_hugging_face_data_set_gives_the_run_of_its_arrays(format):
    datasets, model = pytest.importorskip("datasets"), MODELS["bert"][0]()
    columns = {key: values.tolist() for key, values in TEXTS.items()}
    rows = datasets.Dataset.from_dict({"text": ["words"] * 8, **columns, "label": Y[:8].tolist()})
    hidden = rows.map(lambda _: {"label": -1})
    splits = datasets.DatasetDict(train=rows, validation=rows, test=hidden).with_format(format)
    ours, theirs = (
        by_calls(fp.Experiment(data=data, model=model, sources=2, rounds=2))
        for data in (splits, arrays(TEXTS, Y[:8]))
    )
    assert torch.equal(ours.parameters, theirs.parameters)
    assert ours.metrics == theirs.metrics


def test_a_column_of_a_hugging_face_data_set_names_the_sources():
    columns = {"x": NUMBERS.tolist(), "kind": CLASSES.tolist(), "site": ["a", "b"] * 30}
    rows = pytest.importorskip("datasets").Dataset.from_dict(columns)
    run = fp.Experiment(data={"name": (rows, rows), "label": "kind", "groups": "site"}, model="mlp")
    assert held(run) == [[*range(0, 60, 2)], [*range(1, 60, 2)]]


@pytest.mark.parametrize(
    ("name", "keys"),
    [
        ("Iid", {}),
        ("Dirichlet", {"partition_by": "label", "alpha": 0.5, "min_partition_size": 2}),
        ("Pathological", {"partition_by": "label", "num_classes_per_partition": 2}),
    ],
)
def test_a_flower_partitioner_gives_its_own_parts_and_tells_no_one(name, keys, monkeypatch):
    library, events = pytest.importorskip("flwr_datasets"), []
    telemetry, kind = library.common.telemetry, getattr(library.partitioner, f"{name}Partitioner")
    monkeypatch.setattr(telemetry, "FLWR_TELEMETRY_ENABLED", "1")
    monkeypatch.setattr(
        telemetry.urllib.request, "urlopen", lambda *given, **_: events.append(given)
    )
    ours = held(fp.Experiment(data=NUMBERED, model="softmax", partition=kind(4, **keys)))
    theirs = kind(4, **keys)
    theirs.dataset = pytest.importorskip("datasets").Dataset.from_dict(
        {"x": range(60), "label": CLASSES.tolist()}
    )
    assert ours == [sorted(theirs.load_partition(source)["x"]) for source in range(4)]
    assert not events
