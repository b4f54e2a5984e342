"""The user's own metrics, accuracy by class, and live curves."""

from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import f1_score, recall_score
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import fedpoison as fp
from tests.clients.test_crafting import blobs


def f1(outputs, labels):
    return f1_score(labels, outputs.argmax(1), average="macro")


class Margin:
    higher_is_better = True

    def __call__(self, outputs, labels):
        return outputs.gather(1, labels[:, None]).mean() - outputs.mean()


def experiment(**changes):
    return fp.Experiment(**{"data": blobs(), "model": "mlp(width=8)", "rounds": 6} | changes)


def test_they_are_taken_of_the_test_set_and_change_nothing():
    result = fp.run(experiment(metrics=[f1, Margin(), "accuracy_by_class"], validation=9))
    test = blobs().load(0).test
    outputs = result.module()(test.inputs.float()).detach()
    recalls = recall_score(test.labels, outputs.argmax(1), average=None)
    expected = {f"class_{c}_accuracy": recall for c, recall in enumerate(recalls)}
    expected |= {"worst_class_accuracy": recalls.min(), "f1": f1(outputs, test.labels)}
    expected["Margin"] = float(Margin()(outputs, test.labels))
    assert {name: result.metrics[name] for name in expected} == pytest.approx(expected)
    assert result.history["validation_f1"].notna().all()
    assert result.parameters.equal(fp.run(experiment(validation=9)).parameters)


@pytest.mark.parametrize(
    ("metrics", "message"),
    [
        ({"ratio": lambda outputs, labels: 1 / 0}, r"metric 'ratio' failed \(test_own.py.*Zero"),
        ({"all": lambda outputs, labels: outputs}, "not one number"),
        *(({name: f1}, "is taken") for name in ("accuracy", "lr", "seed", "class_1_accuracy")),
        ([f1, f1], "two metrics are named 'f1'"),
        ("f1", "must be a function"),
    ],
)
def test_a_bad_one_is_named_before_training(metrics, message):
    with pytest.raises(fp.ConfigError, match=message):
        fp.run(experiment(metrics=metrics), on_round=lambda *_: pytest.fail("it trained"))


@pytest.mark.long
def test_a_comparison_ranks_by_one_whose_direction_it_knows(cli):
    run = experiment(metrics={"margin": Margin(), "f1": f1}, sources=9, poisons=3, attack="ipm")
    board = fp.compare(run, ["mean", "cwmed"], seeds=1, jobs=1, metric="margin", out="out")
    assert board.query("worst")["attack"].tolist() == ["none", "ipm", "ipm"]
    written = Path("out/leaderboard.csv").read_text()
    assert cli("report", "out").exit_code == 0
    assert Path("out/leaderboard.csv").read_text() == written
    with pytest.raises(fp.ConfigError, match="higher_is_better"):
        fp.compare(run, ["mean"], metric="f1")


def logged(folder, name):
    events = EventAccumulator(str(folder)).Reload().Scalars(name)
    return [event.step for event in events], [event.value for event in events]


def test_tensorboard_gets_each_round(tmp_path):
    result = fp.run(experiment(), tensorboard=tmp_path)
    steps, values = logged(tmp_path, "accuracy")
    assert steps == [*range(7)]
    np.testing.assert_allclose(values, result.history["accuracy"], 1e-6)


def test_a_sweep_logs_its_new_and_its_stored_runs(cli):
    Path("a.toml").write_text('data = "linear(size=30, dim=3)"\nmodel = "linear"\nrounds = 3')
    assert cli("run", "a.toml", "--jobs", 1).exit_code == 0
    options = ["--set", "strategy=[mean,cwmed]", "--tensorboard", "--jobs", 1]
    assert "Trained 1 run," in cli("run", "a.toml", *options).output
    history = fp.load("results/a").history
    for rule in ("mean", "cwmed"):
        (folder,) = Path("results/a/tensorboard").glob(f"strategy={rule},seed=0,*")
        expected = history[history["strategy"] == rule]["error"]
        np.testing.assert_allclose(logged(folder, "error")[1], expected, 1e-6)


def test_a_run_that_diverges_is_no_failure_of_a_metric():
    def strict(outputs, labels):
        return np.asarray_chkfinite(outputs).mean()

    result = fp.run(experiment(metrics=strict, attack="gradient-ascent(scale=1e30)", poisons=9))
    assert (result.status, np.isnan(result.metrics["strict"])) == ("diverged", True)
