"""Data that come split among their sources, and the splits that papers use."""

import hashlib
import io
import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from torch.utils.data import TensorDataset
from torchvision import datasets

import fedpoison as fp
from fedpoison.data import Arrays, Sources
from fedpoison.data.partitions import Partition
from tests.spies import ENGINES, by_calls, roster_of

NUMBERS = torch.arange(60.0)[:, None]  # each datum's input is its own place
CLASSES = torch.arange(60) % 3
NUMBERED = Arrays(inputs=NUMBERS, labels=CLASSES, test_inputs=NUMBERS, test_labels=CLASSES)
SITES = {"south": (NUMBERS[:10], CLASSES[:10]), "north": TensorDataset(NUMBERS[10:], CLASSES[10:])}


def experiment(data, **keys):
    return fp.Experiment(**{"data": data, "model": "softmax", "rounds": 2} | keys)


def held(run):
    roster = roster_of(run)
    return [sorted(roster.dataset.train.inputs[share, 0].tolist()) for share in roster.shares]


def test_each_data_set_is_one_source_in_the_order_given():
    run = experiment(Sources(train=SITES, test=SITES))
    assert held(run) == [[*range(10)], [*range(10, 60)]]
    result = by_calls(run)
    right = (result.module()(NUMBERS).argmax(1) == CLASSES).numpy()
    expected = {"south": right[:10].mean(), "north": right[10:].mean()}
    assert result.sources["accuracy"].to_dict() == pytest.approx(expected)
    assert by_calls(experiment(Sources(train=SITES))).sources["size"].tolist() == [8, 40]


def test_indices_are_places_in_the_data_as_they_were_given():
    parts = [[5, 3, 59], np.arange(10, 30), range(40, 45)]
    assert held(experiment(NUMBERED, partition={"name": "indices", "parts": parts})) == [
        *map(sorted, parts)
    ]


def test_a_file_is_a_source_and_its_columns_are_matched_by_name(tmp_path):
    table = pd.DataFrame({"age": NUMBERS[:, 0], "ward": ["a", "b"] * 30, "ill": CLASSES})
    table[:20].to_csv(tmp_path / "west.csv", index=False)
    table[20:].iloc[:, ::-1].rename(columns=str.upper).to_csv(
        tmp_path / "east.csv", sep=";", index=False
    )
    whole = table.assign(site=["west"] * 20 + ["east"] * 40)
    pd.concat([whole[20:], whole[:20]]).iloc[:, ::-1].to_parquet(tmp_path / "all.parquet")
    keys = {"name": "table", "label": "ill", "classes": True}
    apart = by_calls(experiment(keys | {"path": tmp_path / "*.csv"}))
    joined = by_calls(experiment(keys | {"path": tmp_path / "all.parquet", "groups": "site"}))
    assert apart.sources.index.tolist() == ["east", "west"]
    assert torch.equal(apart.parameters, joined.parameters)
    table.drop(columns="ward").to_csv(tmp_path / "south.csv", index=False)
    with pytest.raises(fp.ConfigError, match=r"has the column 'WARD', but .*south\.csv has not"):
        experiment(keys | {"path": tmp_path / "*.csv"})


def write_leaf(file, users):
    file.parent.mkdir(exist_ok=True)
    data = {user: {"x": x, "y": y} for user, (x, y) in users.items()}
    sizes = [len(y) for _, y in users.values()]
    file.write_text(json.dumps({"users": [*users], "num_samples": sizes, "user_data": data}))


def test_leaf_s_users_are_sources_and_an_edit_is_followed(tmp_path):
    write_leaf(tmp_path / "train/0.json", {"u1": ([[1.0], [2.0]], [0.0, 2.0])})
    write_leaf(tmp_path / "train/1.json", {"u0": ([[3.0]], [1.0]), "idle": ([], [])})
    write_leaf(tmp_path / "test/0.json", {"u0": ([[4.0]], [1.0]), "u1": ([[5.0]], [0.0])})
    run = experiment({"name": "leaf", "path": tmp_path})
    assert (held(run), run.data.classes) == ([[3], [1, 2]], 3)
    write_leaf(tmp_path / "train/1.json", {"u0": ([[7.25]], [1.0])})
    assert held(run.refreshed()) == [[7.25], [1, 2]]


def test_leaf_s_texts_become_ids(tmp_path):
    write_leaf(tmp_path / "play.json", {"king": (["abc", "bca"] * 3, ["a", "d"] * 3)})
    data = fp.data.Leaf(path=tmp_path / "play.json")
    assert (data.inputs[:2].tolist(), data.labels[:2].tolist()) == ([[0, 1, 2], [1, 2, 0]], [0, 3])


def test_femnist_is_read_by_writer(tmp_path, monkeypatch):
    pixels = np.random.default_rng(0).integers(256, size=(30, 28, 28), dtype=np.uint8)

    def png(image):
        Image.fromarray(image).save(file := io.BytesIO(), "png")
        return {"bytes": file.getvalue(), "path": None}

    monkeypatch.setenv("FEDPOISON_DATA", str(tmp_path))
    (tmp_path / "femnist").mkdir()
    writers = np.repeat(["f0000_14", "f0001_41", "f0002_01"], 10)
    columns = {
        "image": [*map(png, pixels)],
        "writer_id": writers,
        "hsf_id": 0,
        "character": range(30),
    }
    pd.DataFrame(columns).to_parquet(tmp_path / "femnist/train-00000-of-00001.parquet")
    run = experiment("femnist(writers=2)", model="cnn(width=4)", normalize=True, augment="crop")
    np.testing.assert_allclose(run.data.inputs[:, 0], pixels[:20] / 255, rtol=1e-6)
    assert run.data.classes == 62
    assert by_calls(run).sources["size"].to_dict() == {"f0000_14": 8, "f0001_41": 8}


def test_cifar_100_trains_a_resnet_with_group_norm(tmp_path, monkeypatch):
    pixels = np.random.default_rng(0).integers(256, size=(2, 3072), dtype=np.uint8)
    content = {
        "data": pixels,
        "fine_labels": [99, 4],
        "coarse_labels": [0, 1],
        "fine_label_names": [],
    }
    (folder := tmp_path / "cifar-100-python").mkdir()
    (folder / "train").write_bytes(batch := pickle.dumps(content))
    listed = ["train", hashlib.md5(batch).hexdigest()]
    meta = {"filename": "train", "key": "fine_label_names", "md5": listed[1]}
    for name, value in {"train_list": [listed], "test_list": [listed], "meta": meta}.items():
        monkeypatch.setattr(datasets.CIFAR100, name, value)
    monkeypatch.setenv("FEDPOISON_DATA", str(tmp_path))
    run = experiment("cifar-100(size=2)", model="resnet18(norm=group)", sources=1, rounds=1)
    train, module = run.data.load(0).train, by_calls(run).module()
    np.testing.assert_allclose(train.inputs, pixels / 255, rtol=1e-6)
    assert (train.labels.tolist(), module.fc.out_features) == ([99, 4], 100)
    assert isinstance(module.bn1, torch.nn.GroupNorm)
    assert not [*module.buffers()]


def split(partition, labels, sources, seed):
    shares = Partition.resolve(partition).split(labels, sources, np.random.default_rng(seed))
    assert sorted(np.concatenate(shares)) == [*range(len(labels))]
    return np.array([np.bincount(labels[share], minlength=10) for share in shares])


@pytest.mark.parametrize("seed", range(5))
def test_the_splits_that_papers_use(seed):
    labels = np.random.default_rng(seed).integers(10, size=3000)
    for each in 1, 2, 7:
        counts = split(f"classes(each={each})", labels, 33, seed)
        assert set((counts > 0).sum(1)) == {each}
        assert np.ptp((counts > 0).sum(0)) <= 1
    skewed, even = (
        split(f"dirichlet(alpha={a}, balanced=true)", labels, 100, seed) for a in (0.01, 100)
    )
    assert set(skewed.sum(1)) == set(even.sum(1)) == {30}
    assert skewed.max(1).mean() > 26
    assert even.max(1).mean() < 8
    assert split("dirichlet(alpha=0.01, least=10)", labels, 100, seed).sum(1).min() == 10


@ENGINES
@pytest.mark.parametrize("named", [["north"], [1], ("NORTH",)])
def test_the_named_sources_attack(named, play):
    flipped = SITES | {"north": (NUMBERS[10:], 2 - CLASSES[10:])}
    result = play(experiment(Sources(SITES, SITES), attack="label-flip", compromised=named))
    assert result.sources["compromised"].to_dict() == {"south": 0, "north": 1}
    by_hand = by_calls(experiment(Sources(flipped, SITES)))
    torch.testing.assert_close(result.parameters, by_hand.parameters)


def test_named_sources_are_stored_and_can_be_set_on_the_command_line(cli):
    Path("s.toml").write_text(
        'data = "logistic(size=60, dim=3)"\nmodel = "logistic"\n'
        'sources = 6\nrounds = 2\nattack = "ipm"\ncompromised = [0]'
    )
    assert cli("run", "s.toml", "--set", "compromised=[4, 2]", "--out", "out").exit_code == 0
    assert len((stored := fp.load("out")).table) == 1
    assert stored.result(0).sources["compromised"].tolist() == [0, 0, 1, 0, 1, 0]


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"partition": [list(range(30)), list(range(30, 60))]}, "'indices', 'parts'"),
        ({"partition": {"name": "indices", "parts": [[0, 1], [1]]}}, "datum 1 twice"),
        ({"partition": {"name": "indices", "parts": [[60]]}}, "from 0 to 59"),
        ({"partition": "classes(each=4)", "sources": 3}, "there are 3 classes"),
        ({"partition": "dirichlet(least=30)", "sources": 3}, "cannot give 3 sources 30 each"),
        ({"strategy": "scaffold"}, "give it as the key `algorithm`"),
        ({"data": {"a": SITES["north"], "b": SITES["north"]}}, "Sources"),
        ({"sources": 3, "compromised": [3]}, "from 0 to 2"),
        ({"sources": 3, "compromised": [1, 1]}, "twice"),
        ({"sources": 3, "compromised": [1], "poisons": 2}, "names only 1"),
        ({"sources": 3, "compromised": 0.5}, "a list of sources"),
        ({"data": Sources(SITES), "compromised": ["nort"]}, "Did you mean 'north'"),
        ({"data": NUMBERED.replace(groups=CLASSES + 1), "compromised": [1]}, "in quotes"),
    ],
)
def test_a_wrong_value_gets_one_line(keys, cause):
    with pytest.raises(fp.ConfigError, match=cause) as raised:
        experiment(**{"data": NUMBERED} | keys)
    assert len(str(raised.value)) < 200
