from pathlib import Path

import pandas as pd
import pytest

from fedpoison import scenarios
from fedpoison.data.images import data_root

ON_FASHION = {  # what else makes each small, or fits it to these images
    "backdoors": ["attack_rounds=[1]", "strategy=[flame]", "local={steps=1}", "attack=[dba]"],
    "foolsgold": ["data=fashion-mnist", "attack.poison=edge-cases(cases=fashion-mnist)"],
    "rlr": ["data.size=2000"],
    **{name: ["data=fashion-mnist"] for name in ("bucketing", "figure3", "network-width")},
}


@pytest.mark.parametrize("name", scenarios.built_in())
def test_a_script_plans_its_full_size_and_draws_its_quick_one(name, cli):
    if (
        name in ON_FASHION
        and not (data_root() / "FashionMNIST/raw/t10k-labels-idx1-ubyte").exists()
    ):
        pytest.skip("FashionMNIST is not under FEDPOISON_DATA")
    assert all(hasattr(cell, "experiment") for cell in scenarios.load(name).scenario(False).plan())
    options = ["--quick", "--jobs", 1, "--out", "."]
    for change in ["rounds=2", "seeds=1", *ON_FASHION.get(name, ())]:
        options += ["--set", change]
    result = cli("run", name, *options)
    assert result.exit_code == 0, result.output
    assert set(pd.read_csv("results.csv")["status"]) <= {"converged", "unconverged", "measured"}
    assert (
        Path("backdoor.png" if name == "backdoors" else "figure.png")
        .read_bytes()
        .startswith(b"\x89PNG")
    )
