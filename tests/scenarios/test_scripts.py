from pathlib import Path

import pandas as pd
import pytest

from fedpoison import scenarios
from fedpoison.data.images import data_root

ON_IMAGES = ("bucketing", "figure3", "network-width")


@pytest.mark.parametrize("name", scenarios.built_in())
def test_a_script_plans_its_full_size_and_draws_its_quick_one(name, cli):
    assert all(hasattr(cell, "experiment") for cell in scenarios.load(name).scenario(False).plan())
    options = ["--quick", "--jobs", 1, "--out", ".", "--set", "rounds=2", "--set", "seeds=1"]
    if name in ON_IMAGES:
        if not (data_root() / "FashionMNIST/raw/t10k-labels-idx1-ubyte").exists():
            pytest.skip("FashionMNIST is not under FEDPOISON_DATA")
        options += ["--set", "data=fashion-mnist"]
    result = cli("run", name, *options)
    assert result.exit_code == 0, result.output
    assert set(pd.read_csv("results.csv")["status"]) <= {"converged", "unconverged", "measured"}
    assert Path("figure.png").read_bytes().startswith(b"\x89PNG")
