"""The search against trying everything, and what it reports."""

import tomllib
from itertools import product
from pathlib import Path

import pandas as pd
import pytest
from torch import nn

import fedpoison as fp
from fedpoison.comparison.space import Span
from fedpoison.recommendation.question import Question
from fedpoison.sweeps import Sweep
from fedpoison.sweeps.store.runs import Store

pytestmark = pytest.mark.long

TASK = {
    "data": {"name": "linear", "size": 120, "dim": 12, "noise": 0.5},
    "model": "linear",
    "sources": 8,
    "poisons": "20%",
    "optimizer": {"lr": 0.1},
    "rounds": 8,
}
ATTACKS = ["ipm(scale=5)", "gaussian"]
FIXED = {"momentum": 0.0, "ridge": 0.0, "model.dim": 12}
GRID = FIXED | {"strategy": ["cwmed", "mean"], "optimizer.lr": [0.01, 0.4]}
STUDY = """
data = "linear(size=120, dim=12, noise=0.5)"
model = "linear"
sources = 8
poisons = "20%"
rounds = 6
[sweep]
strategy = ["cwtm", "centered-clipping"]
[search]
momentum = 0.5
optimizer.lr = { low = 0.05, high = 0.8 }
"""


def recommend(search=GRID, task=TASK, **more):
    return fp.recommend(task, search=search, attacks=ATTACKS, jobs=1, **{"seeds": 2} | more)


@pytest.fixture(scope="module")
def found():
    return recommend()


def errors(seeds, **changes):
    runs = (fp.Experiment(**TASK | changes, attack=a, seed=s) for a in ATTACKS for s in seeds)
    values = [fp.run(e).history["error"].iloc[-2:].mean() for e in runs]
    return pd.Series(values).groupby(lambda place: place // len(seeds)).mean()


def test_it_finds_the_best_worst_case_and_judges_it_on_new_seeds(found):
    worst = {
        (rule, rate): errors([0, 1], strategy=rule, optimizer={"lr": rate}).max()
        for rule, rate in product(GRID["strategy"], GRID["optimizer.lr"])
    }
    best = min(worst, key=worst.get)
    assert (found.experiment.strategy.title, found.experiment.optimizer.lr) == best
    table = found.table.set_index("recipe")
    assert table["worst"]["recommended"] == pytest.approx(worst[best])
    assert table["worst"]["undefended mean"] == pytest.approx(errors([0, 1]).max())
    assert table["worst"]["optimizer.lr = 0.1"] == pytest.approx(
        errors([0, 1], strategy=best[0]).max()
    )
    assert not {0, 1} & {*found.trials["seed"]}
    assert fp.run(found.experiment).status == "unconverged"


def test_a_recipe_that_cannot_win_meets_only_one_attack(found):
    assert found.trials["trial"].nunique() == 4
    assert found.trials.groupby("trial")["attack"].nunique().min() == 1


def test_the_winner_has_the_best_mean_over_the_search_s_seeds(found):
    cells = found.trials.drop_duplicates("run").groupby(["strategy", "rate", "attack"])
    means = cells["validation_loss"].mean()[cells.size() == 3]
    known = means.groupby(["strategy", "rate"]).agg(["max", "count"])
    assert len(known) == 3
    assert known["max"].idxmin() == (found.recipe["strategy"], found.recipe["optimizer.lr"])
    assert known["count"][known["max"].idxmin()] == len(ATTACKS) + 1 > known["count"].min()


def test_with_more_attackers_the_rule_expects_no_more(tmp_path, drawn):
    recommend(GRID | {"strategy": "cwtm"}, seeds=1, out=tmp_path)
    runs = fp.load(tmp_path).table
    more = [Store(tmp_path).about(key)["experiment"] for key in runs["run"]]
    assert {(e["poisons"], e["strategy"].get("f")) for e in more} == {
        *((count, 2) for count in (2, 3, 4)),
        (2, None),
    }


def test_its_scenario_file_is_the_same_experiment(found):
    assert fp.Experiment(**tomllib.loads(found.scenario)).describe() == found.experiment.describe()
    assert str(found).startswith("Deploy strategy = cwmed, ")


def test_the_command_resumes_reports_again_and_writes_a_scenario_that_runs(cli):
    Path("study.toml").write_text(STUDY)
    words = "recommend", "study.toml", "--trials", 5, "--seeds", 2, "--jobs", 1, "--attack", "ipm"
    assert "runs to do" in cli(*words, "--dry-run").output
    first, folder = cli(*words), Path("results/recommend-study")
    assert first.exit_code == 0
    for said in "Deploy strategy", "momentum = 0.5", "By the model's size", "RobustStrategy(":
        assert said in first.output
    table, runs = (folder / "table.md").read_text(), {*folder.glob("runs/*")}
    assert "Trained 0 runs" in cli(*words).output
    assert cli("report", folder).exit_code == 0
    assert ((folder / "table.md").read_text(), {*folder.glob("runs/*")}) == (table, runs)
    assert {*pd.read_csv(folder / "tuning.csv")["strategy"]} <= {"cwtm", "centered-clipping"}
    assert cli("run", folder / "recommended.toml").exit_code == 0


def test_paths_in_the_scenario_file_start_at_its_folder(cli):
    table = pd.DataFrame({"a": range(60), "b": [i % 7 for i in range(60)]})
    table.assign(big=table["a"] > 30).to_csv("rows, all.csv", index=False)
    task = {"data": {"name": "table", "path": "rows, all.csv", "label": "big"}, "sources": 6}
    experiment = fp.Experiment(**task, model="logistic", poisons=1, attack="ipm", rounds=3)
    recommend(FIXED | {"model.dim": 3}, experiment, trials=1, seeds=1, out="deep/down")
    assert cli("run", "deep/down/recommended.toml").exit_code == 0


def test_a_time_budget_ends_the_search():
    found = recommend(FIXED | {"strategy": "cwmed"}, trials=100, minutes=1e-6, seeds=1)
    assert found.trials["trial"].nunique() == 4
    assert "tried 4 recipes, of 100 that the time did not allow" in str(found)


def test_a_radius_follows_the_rows_scale():
    def radius(noise):
        task = TASK | {"data": TASK["data"] | {"noise": noise}}
        search = FIXED | {"strategy": "clipmean", "optimizer.lr": 0.1}
        return recommend(search, task, trials=1, seeds=1).recipe["strategy.radius"]

    assert radius(1e4) / radius(1e2) == pytest.approx(100, rel=0.15)


def keys(**changes):
    return Question(Sweep(settings=TASK | changes), ATTACKS, None).space.dimensions


def test_it_searches_the_keys_that_the_task_allows():
    assert {"momentum", "model.dim", "pre_rule"} <= keys().keys()
    assert "normalize" not in keys()
    assert "momentum" not in keys(sources=None, poisons=3)
    assert "local.optimizer.lr" in keys(local={"epochs": 1})
    images = keys(data="mnist", model="mlp(width=32)")
    assert images["model.width"] == Span(2, 128, whole=True)
    assert "normalize" in images


def hidden_layer(width=8, dim=12):
    return nn.Sequential(nn.Linear(dim, width), nn.Tanh(), nn.Linear(width, 1))


def test_it_searches_the_width_of_a_user_s_model():
    assert keys(model=hidden_layer)["model.width"] == Span(2, 32, whole=True)
    assert keys(model={"name": hidden_layer, "width": 64})["model.width"].high == 256
    search = {"strategy": "cwmed", "momentum": 0.0, "model.width": [2, 4]}
    found = recommend(search, TASK | {"model": hidden_layer}, trials=2, seeds=1)
    assert found.experiment.task.dim == 14 * found.recipe["model.width"] + 1
    assert "model.width = 8" in set(found.table["recipe"])
    assert "size was not searched" not in str(found)


def test_it_says_if_the_model_s_size_was_not_searched():
    task = TASK | {"model": hidden_layer()}
    found = recommend({"strategy": "cwmed", "momentum": 0.0}, task, trials=1, seeds=1)
    assert "size was not searched" in str(found)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"search": {"poisons": [1, 2]}}, "part of the test"),
        ({"search": {"momentom": [0.5]}}, "unknown experiment key 'momentom'"),
        ({"search": {"strategy": ["cwtm", "cwtn"]}}, "unknown strategy 'cwtn'"),
        ({"search": {"batch": []}}, "no values"),
        ({"search": {"batch": {"low": 8, "high": 2}}}, "low < high"),
        ({"search": {"batch": {"low": 8, "hihg": 9}}}, "unknown range key"),
        ({"search": {"strategy": "bulyan(f=3)"}}, "4f"),
        ({"trials": 0}, "trials must be from 1"),
        ({"minutes": -1}, "minutes must be"),
        ({"task": TASK | {"poisons": 0}}, "needs attackers"),
    ],
)
def test_bad_questions_name_their_cause(given, message):
    with pytest.raises(fp.ConfigError, match=message):
        recommend(**given)


def test_a_comparison_tunes_any_key(tmp_path, drawn):
    search = {"batch": {"low": 2, "high": 12}, "momentum": [0.0, 0.5], "strategy.m": [1, 3]}
    given = {"search": search, "trials": 4, "seeds": 1, "jobs": 1, "out": tmp_path}
    fp.compare(TASK, ["cwmed", "multi-krum"], "ipm", **given)
    trials, runs = pd.read_csv(tmp_path / "tuning.csv"), fp.load(tmp_path).table
    assert trials["strategy.m"].notna().tolist() == (trials["strategy"] == "multi-krum").tolist()
    for rule, own in trials.groupby("strategy"):
        best = own[own["trial"] == own.groupby("trial")["validation_loss"].max().idxmin()].iloc[0]
        used = Store(tmp_path).about(runs["run"][runs["strategy"] == rule].iloc[0])["experiment"]
        assert (used["batch"], used["momentum"]) == (best["batch"], best["momentum"])
