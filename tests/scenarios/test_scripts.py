import ast
import re
import subprocess
import sys
from dataclasses import replace
from importlib import import_module
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.image import imread

import fedpoison as fp
from fedpoison import scenarios, thresholds
from fedpoison.data.images import data_root
from fedpoison.settings.keys import value_at
from fedpoison.sweeps import Scenario, Sweep
from fedpoison.sweeps.plan.sweep import runnable
from tests.public import MODULES

OFFLINE = sorted({*scenarios.built_in()} - {"pretrained-threshold"})
ON_FASHION = {  # what else makes each small, or fits it to these images
    "backdoors": ["attack_rounds=[1]", "strategy=[flame]", "local={steps=1}", "attack=[dba]"],
    "foolsgold": ["data=fashion-mnist", "attack.poison=edge-cases(cases=fashion-mnist)"],
    "personal": [],
    "rlr": ["data.size=2000"],
    **{name: ["data=fashion-mnist"] for name in ("bucketing", "network-width")},
    "figure3": [],
    "fixed-poisons": ["strategy=[mean]"],
    "network-takeover": ["poisons=[20]"],
    "network-threshold": [],
}


def skip_without_images(name):
    labels = data_root() / "FashionMNIST/raw/t10k-labels-idx1-ubyte"
    if name in ON_FASHION and not labels.exists():
        pytest.skip("FashionMNIST is not under FEDPOISON_DATA")


@pytest.mark.parametrize("name", OFFLINE)
@pytest.mark.long
def test_a_script_plans_its_full_size_and_draws_its_quick_one(name, cli, monkeypatch):
    skip_without_images(name)
    panels = scenarios.load(name).scenario(False).panels
    assert all(hasattr(cell, "experiment") for panel in panels for cell in panel.plan())
    options = ["--quick", "--jobs", 1, "--seeds", 1, "--out", "."]
    trains = all(p.obeys is None or "rounds" in p.obeys for p in panels)
    for change in [*["rounds=2"] * trains, *ON_FASHION.get(name, ())]:
        options += ["--set", change]
    if name == "figure3":  # whose first panel needs MNIST
        whole = (script := scenarios.load(name)).scenario(True)
        monkeypatch.setattr(script, "scenario", lambda _: replace(whole, panels=whole.panels[1:]))
    result = cli("run", name, *options)
    assert result.exit_code == 0, result.output
    runs = pd.read_csv("results.csv")
    assert set(runs["status"]) <= {"converged", "unconverged", "measured"}
    trained = runs[runs["status"] != "measured"].loc[:, "status":]
    assert np.isfinite(trained.filter(["error", "excess_risk", "loss"])).any(axis=1).all()
    pixels = imread("backdoor.png" if name == "backdoors" else "figure.png")[..., :3]
    assert (pixels.max(2) - pixels.min(2) > 0.2).sum() > 100  # axes and text alone are grey


@pytest.mark.long
def test_the_pretrained_models_thresholds_are_drawn(cli, monkeypatch):
    pytest.importorskip("peft", reason="needs the extra 'lora'")
    from huggingface_hub import constants, try_to_load_from_cache

    script = scenarios.load("pretrained-threshold")
    cached = (try_to_load_from_cache(n, "model.safetensors") for n in (script.RESNET, script.GPT))
    if not (all(isinstance(c, str) for c in cached) and (data_root() / "FashionMNIST").exists()):
        pytest.skip("the two models or Fashion-MNIST have not been downloaded")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    speech = " ".join(f"The king has {count} horses." for count in range(30))
    monkeypatch.setattr(script.Shakespeare, "speeches", lambda self: {"York": speech})
    result = cli("run", "pretrained-threshold", "--quick", "--jobs", 1, "--out", ".")
    assert result.exit_code == 0, result.output
    table = pd.read_csv("results.csv")
    assert table["1/√D"].tolist() == pytest.approx(table["parameters D"] ** -0.5)
    assert table["poisoners_per_honest"].between(0, 1).all()


CHANGES = {
    "strategy": "cwmed",
    "ridge": 0.125,
    "momentum": 0.5,
    "sampled": 3,
    "batch": 7,
    "rounds": 37,
    "optimizer.lr": 0.0123,
    "level": "data",
    "data.decay": 0.9,
    "start": "opposite",
}


def numbers(cell):
    trains = "run" in cell.measure.__code__.co_varnames[: cell.measure.__code__.co_argcount]
    return cell.measure(cell.experiment, *[fp.run] * trains)


@pytest.mark.parametrize("name", OFFLINE)
@pytest.mark.long
def test_a_scenario_obeys_a_changed_key_or_refuses_it(name):
    skip_without_images(name)
    scenario = scenarios.load(name).scenario(True)
    before = [panel.plan()[0] for panel in scenario.panels]
    for key, value in CHANGES.items():
        try:
            changed = scenario.override(key, value)
            plans = [runnable(panel.plan()) for panel in changed.panels]
        except fp.ConfigError:
            continue
        for cell in (cell for plan in plans for cell in plan):
            found = value_at(dict(cell.experiment), key)
            assert getattr(found, "name", found) == value, (key, cell.coordinates)
        if key == "strategy":
            names = f"{changed.title} {[plan[0].coordinates for plan in plans]}".lower()
            assert not any(old in names for old in ("geomed", "clipmean", "cwtm")), names
        # A measure that trains hands every key to `run`. Any other must show the change itself.
        measured = [(old, plan[0]) for old, plan in zip(before, plans, strict=True) if old.measure]
        only_measures = len(measured) == len(plans) and "rounds" not in changed.panels[0].obeys
        if measured and (key == "strategy" or (only_measures and key != "level")):
            assert any(numbers(old) != numbers(new) for old, new in measured[:2]), key


def test_a_threshold_scenario_gives_the_rule_as_many_to_trim_as_attack():
    changed = scenarios.load("heterogeneous").scenario(True).override("strategy", "cwtm")
    cell = changed.panels[0].plan()[0]
    needed = int(numbers(cell)["poisons_needed"])
    holding = cell.experiment.replace(attack="stationary(target=opposite)", start="opposite")
    at, under = (
        fp.run(holding.replace(poisons=p, rounds=1)).history["aggregate_norm"][1]
        for p in (needed, needed - 1)
    )
    assert at < 1e-6 < 1e-4 < under
    assert thresholds.to_hold(cell.experiment.replace(strategy="cwtm(f=0)")).gradients == 1
    assert changed.title.startswith("cwtm with")


def test_a_change_that_would_make_a_name_false_is_refused():
    base = {"data": "linear(size=50, dim=5)", "model": "linear", "attack": "ipm"}
    kinds = {"clean": {"poisons": 0}, "attacked": {"poisons": 5}}
    panels = [
        Sweep(
            title=rule, settings={**base, "strategy": rule, "rounds": rounds}, axes={"kind": kinds}
        )
        for rule, rounds in {"GeoMed": 5, "CwMed": 6}.items()
    ]
    scenario = Scenario(panels=panels)
    with pytest.raises(fp.ConfigError, match="tells panels such as 'GeoMed' apart"):
        scenario.override("strategy", "mean")
    with pytest.raises(fp.ConfigError, match=r"such as 'clean' apart.*names for 'kind'"):
        scenario.override("poisons", 3)
    with pytest.raises(fp.ConfigError, match="Did you mean 'attacked'"):
        scenario.override("kind", ["atacked"])
    chosen = scenario.override("rounds", 2).override("Kind", "Attacked").plan()
    assert [(c.experiment.poisons, c.experiment.rounds) for c in chosen] == [(5, 2)] * 2


@pytest.mark.parametrize("name", scenarios.built_in())
def test_a_script_imports_public_names_only(name):
    public = {"fedpoison", *(f"fedpoison.{module}" for module in MODULES.split())}
    tree = ast.parse(Path(scenarios.load(name).__file__).read_text())
    for node in ast.walk(tree):
        assert not (isinstance(node, ast.Attribute) and re.match("_[a-z]", node.attr))
        home = getattr(node, "module", None) or ""
        if home.startswith("fedpoison") and not home.startswith("fedpoison.scenarios"):
            for alias in node.names:
                named = home in public and alias.name in import_module(home).__all__
                assert named or f"{home}.{alias.name}" in public, f"{home}.{alias.name}"


SCRIPT_WITH_DATA = """
from fedpoison.data import Dataset, LinearData, Samples
from fedpoison.sweeps import Scenario, Sweep

class Scaled(LinearData):
    def load(self, seed):
        plain = super().load(seed).train
        return Dataset(Samples(plain.inputs, FACTOR * plain.labels))

def scenario(quick):
    settings = {"data": Scaled(size=20, dim=3), "model": "linear", "rounds": 2}
    return Scenario(panels=[Sweep(settings=settings, axes={"strategy": ["mean"]})])
"""


def test_an_edit_to_a_class_in_a_built_in_script_is_followed(cli, monkeypatch, tmp_path):
    monkeypatch.setattr(scenarios, "__path__", [*scenarios.__path__, str(tmp_path)])
    models = []
    for factor, trained in (("1", "1 run"), ("1", "0 runs"), ("10", "1 run")):
        (tmp_path / "scaled.py").write_text(SCRIPT_WITH_DATA.replace("FACTOR", factor))
        output = cli("run", "scaled", "--jobs", 1).output
        del sys.modules["fedpoison.scenarios.scaled"]
        assert f"Trained {trained}," in output
        models.append(fp.load("results/scaled").result(0).parameters.numpy())
    assert models[0].all()
    np.testing.assert_allclose(models[2], 10 * models[0], rtol=1e-5)


def test_a_script_s_help_loads_no_heavy_library():
    script = scenarios.load("grid").__file__
    asked = [sys.executable, "-X", "importtime", script, "--help"]
    done = subprocess.run(asked, capture_output=True, text=True, check=True)
    assert done.stdout.startswith("The paper's whole grid")
    assert "--quick" in done.stdout
    assert " torch" not in done.stderr


def test_every_script_is_listed_under_one_paper(cli):
    names = [name for own in scenarios.by_paper().values() for name in own]
    assert sorted(names) == sorted(scenarios.built_in())
    listed = cli("list", "Scenario").output
    assert listed.index("Hoang") < listed.index("figure2") < listed.index("Foster")
    assert "cwtm" not in cli("list", "attacks").output
    assert "Did you mean 'rules'" in cli("list", "rulez").output


@pytest.mark.parametrize(
    ("typed", "meant"),
    [("sandboxed=true", "'sources'"), ("omega=1", "'data.decay'"), ("data.ω=1", "'decay'")],
)
def test_the_paper_s_words_lead_to_their_keys(cli, typed, meant):
    assert f"Did you mean {meant}" in cli("run", "quickstart", "--set", typed).output


def test_a_report_says_pooled_and_gives_its_settings(cli):
    Path("s.toml").write_text('data = "linear(size=60, dim=3)"\nmodel = "linear"\nrounds = 2\n')
    result = cli("run", "s.toml", "--set", "sources=[none,5]", "--seeds", 2, "--jobs", 1)
    table = pd.read_csv("results/s/results.csv")
    assert [*zip(table["sources"], table["seed"], strict=True)][::3] == [("pooled", 0), ("5", 1)]
    assert re.search(r"\n pooled +\d", result.output)
    assert "linear(size=60, dim=3)" in Path("results/s/report.html").read_text()
    assert fp.Experiment(data="linear", model="linear", sources="Pooled").sources is None
