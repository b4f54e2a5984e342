"""Natural sources, and how well a model serves each."""

from pathlib import Path

import numpy as np
import pytest
import torch

import fedpoison as fp
from fedpoison.data import Arrays, Shakespeare, next_tokens
from fedpoison.data.images import data_root
from fedpoison.errors import ConfigError

EXAMPLES = Path(__file__).parents[2] / "examples"
INPUTS = np.random.default_rng(0).standard_normal((200, 4))
LABELS = INPUTS[:, :3].argmax(1)
GROUPS = np.array(["Oslo", "Lima", "=Pune"])[np.minimum(np.arange(200) % 5, 2)]


def grouped(**changes):
    data = Arrays(inputs=INPUTS, labels=LABELS, groups=GROUPS)
    settings = {"data": data, "model": "mlp(width=3)", "partition": "groups", "rounds": 5}
    return fp.Experiment(**settings | changes)


def test_each_group_is_a_source_and_is_tested_on_its_own_data():
    e = grouped(dtype="float64")
    result, test = fp.run(e), e.data.load(0).test
    assert result.sources["size"].to_dict() == {"=Pune": 96, "Lima": 32, "Oslo": 32}
    owners = GROUPS[[INPUTS[:, 0].tolist().index(x) for x in test.inputs[:, 0].tolist()]]
    hits = (result.module()(test.inputs).argmax(1) == test.labels).numpy()
    each = [hits[owners == name].mean() for name in result.sources.index]
    np.testing.assert_allclose(result.sources["accuracy"], each)
    assert result.metrics["worst_source_accuracy"] == pytest.approx(min(each))
    assert result.metrics["source_accuracy_std"] == pytest.approx(np.std(each))
    held = np.bincount(LABELS[GROUPS == "Lima"]) - np.bincount(test.labels[owners == "Lima"])
    assert result.sources.filter(like="class").loc["Lima"].tolist() == held.tolist()


def test_a_drawn_source_s_accuracy_is_that_of_its_mix_of_classes():
    e = grouped(partition="dirichlet(alpha=0.3)", sources=4, dtype="float64")
    result, test = fp.run(e), e.data.load(0).test
    hits = (result.module()(test.inputs).argmax(1) == test.labels).double()
    by_class = [hits[test.labels == label].mean() for label in range(3)]
    mixes = result.sources.filter(like="class").div(result.sources["size"], axis=0)
    np.testing.assert_allclose(result.sources["accuracy"], mixes.to_numpy() @ by_class)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Arrays(inputs=INPUTS, labels=LABELS, groups=GROUPS[1:]), "199 values for 200"),
        (lambda: Arrays(inputs=INPUTS, labels=LABELS, groups=[None] * 200), "none may be missing"),
        (lambda: grouped(data=Arrays(inputs=INPUTS, labels=LABELS)), "give one for each datum"),
        (lambda: grouped(sources=4), "the data have 3 groups: leave it out"),
        (lambda: next_tokens({"a": range(10)}, 5), "no text is long enough"),
    ],
)
def test_what_cannot_work_is_refused_before_training(make, message):
    with pytest.raises(ConfigError, match=message):
        make()


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_play_becomes_each_speaker_s_next_characters(tmp_path, monkeypatch, cli, newline):
    play = (
        "ANNE:\nabcdefghij\nklmno\n\nPAGE:\nab\n\nLORD GREY:\n" + "onml" * 7 + "\n\nANNE:\nabcd\n"
    )
    (tmp_path / "shakespeare").mkdir()
    (tmp_path / "shakespeare/input.txt").write_text(play, newline=newline)
    monkeypatch.setenv("FEDPOISON_DATA", str(tmp_path))
    data, letters = Shakespeare(length=4, min_characters=10), np.array(list("\nabcdefghijklmno"))
    assert data.speeches() == {"ANNE": "abcdefghij\nklmno\nabcd\n", "LORD GREY": "onml" * 7 + "\n"}
    test = data.load(0).test
    pieces = [["".join(letters[row]) for row in x.long()] for x in (test.inputs, test.labels)]
    assert pieces == [["\nabc", "onml"], ["abcd", "nml\n"]]

    smaller = ["data=shakespeare(length=4, min_characters=10)", "sampled=2", "batch=2", "rounds=2"]
    sets = [word for change in smaller for word in ("--set", change)]
    assert cli("run", EXAMPLES / "shakespeare.toml", "--jobs", 1, *sets).exit_code == 0
    assert Path("results/shakespeare/sources.png").exists()
    assert fp.load("results/shakespeare").result(0).sources["size"].to_dict() == {
        "ANNE": 4,
        "LORD GREY": 6,
    }


def test_the_character_model_beats_a_bigram_model():
    if not (data_root() / "shakespeare/input.txt").exists():
        pytest.skip("shakespeare/input.txt is not under FEDPOISON_DATA")
    dataset, counts = Shakespeare().load(0), np.zeros((65, 65))
    np.add.at(counts, (dataset.train.inputs.long().numpy(), dataset.train.labels.numpy()), 1)
    guesses = torch.tensor(counts.argmax(1))[dataset.test.inputs.long()]
    bigram = (guesses == dataset.test.labels).double().mean()
    e = fp.Experiment(
        data="shakespeare",
        model="char-lstm(width=64)",
        partition="groups",
        sampled=4,
        batch=10,
        local={"epochs": 1, "optimizer": {"name": "adam", "lr": 0.02}},
        strategy="mean(weighted=true)",
        rounds=20,
        evaluate_every=20,
    )
    assert fp.run(e).metrics["accuracy"] > bigram + 0.03
