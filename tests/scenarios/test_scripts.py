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
    "fixed-poisons": ["strategy=[mean]"],
    "network-takeover": ["poisons=[20]"],
    "network-threshold": [],
}


@pytest.mark.parametrize("name", sorted({*scenarios.built_in()} - {"pretrained-threshold"}))
@pytest.mark.long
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
