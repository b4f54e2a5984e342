import pytest
import torch

import fedpoison as fp
from fedpoison.gradients import Dense
from fedpoison.strategies import CwTM


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"poison": 3}, "unknown experiment key 'poison'. Did you mean 'poisons'"),
        ({"strategy": "geomedian"}, "Did you mean 'geomed'"),
        ({"model": {"name": "linear", "dims": 3}}, "unknown linear key 'dims'. Did you mean 'dim'"),
        ({"model": {"dim": 3}}, "model needs a name"),
        ({"model": 3}, "model must be a name"),
        ({"poisons": 120}, "2f < n, but f = 120 and n = 240"),
        ({"sources": 3}, "2f < n, but f = 3 and n = 6"),
        ({"model": {"name": "linear", "dim": 13}}, "13 is more than the data's 12"),
        ({"poisons": -1}, "'poisons'.*greater than or equal to 0, not -1"),
        ({"poisons": 2.5}, "'poisons'.*integer"),
        ({"poisons": True}, "'poisons'.*number"),
        ({"rounds": 10**12}, "'rounds'.*less than"),
        ({"attack": None}, "needs an attack"),
        ({"batch": 121}, "there are 120 data"),
        ({"model": "logistic"}, "needs labels 0 and 1"),
        ({"data": "mnist", "model": "random-features"}, "needs the true model"),
        ({"data": {"name": "mnist", "size": 70_000}}, "60000 training images"),
        ({"dtype": "float16"}, "'float32' or 'float64'"),
        ({"optimizer": "adamm"}, "Did you mean 'adam'"),
        ({"optimizer": {"momentom": 0.9}}, "Did you mean 'momentum'"),
        ({"optimizer": {"momentum": -1}}, "Invalid momentum"),
        ({"optimizer": {"lr": 0}}, "'lr'.*greater than 0"),
        ({"optimizer": {"schedule": "apendix"}}, "Did you mean 'appendix-g'"),
        ({"Poisons": 2}, "given twice"),
    ],
)
def test_a_bad_setting_is_named(small, changes, message):
    with pytest.raises(fp.ConfigError, match=message):
        small(**changes)


def test_a_missing_setting_is_named():
    with pytest.raises(fp.ConfigError, match="'model' is missing"):
        fp.Experiment(data="linear")


def test_names_tables_and_objects_are_the_same(small):
    specs = ["CwTM", {"Name": "cwtm", "F": 3}, CwTM(f=3), CwTM, CwTM()]
    assert all(small(strategy=spec).rule == CwTM(f=3) for spec in specs)


def test_f_follows_poisons_unless_it_is_set(small):
    assert small().replace(poisons=5).rule.f == 5
    assert small(strategy={"name": "cwtm", "f": 1}).replace(poisons=5).rule.f == 1


def test_a_run_that_cannot_fit_is_refused_at_once(small):
    with pytest.raises(fp.ConfigError, match="GB of memory"):
        fp.run(small(data={"name": "linear", "size": 10**9, "dim": 10**6}))


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_cuda_without_a_gpu_is_refused(small):
    with pytest.raises(fp.ConfigError, match="finds no GPU"):
        fp.run(small(), device="cuda")


def test_habits_from_other_libraries_get_a_pointer():
    with pytest.raises(fp.ConfigError, match=r"Did you mean 'optimizer\.lr'"):
        fp.Experiment(data="linear", model="linear", lr=0.1)
    experiment = fp.Experiment(data="linear", model="linear", attack="ipm(scale=4)")
    assert experiment.attack.scale == 4
    with pytest.raises(AttributeError, match=r"view\.state"):
        experiment.attack.last = 1
    with pytest.raises(AttributeError, match="deviation"):
        Dense(torch.ones(2, 2)).std(0)
