"""The paper's Figure 2: statistical error against model size, on synthetic data."""

from fedpoison.cli import run_script

if __name__ == "__main__":
    run_script(__file__)

from fedpoison.sweeps import Scenario, Sweep

DIMENSIONS = [1, 3, 10, 30, 100, 300, 1000, 2000, 5000]
FEATURES = {"linear": 5000, "logistic": 1000}
POISONS = {"CwMed": [0, 10, 50, 200], "CwTM": [0, 2, 10, 50]}


def panel(model: str, rule: str, quick: bool) -> Sweep:
    features = 1000 if quick else FEATURES[model]
    settings = {
        "data": {"name": model, "size": 2000 if quick else 5000, "dim": features},
        "model": model,
        "strategy": rule,
        "attack": "antimodel",
        "rounds": 100 if quick else 500,
    }
    if (model, rule) == ("logistic", "CwMed"):  # at a constant rate it drifts without end
        settings |= {"optimizer": {"schedule": "appendix-g"}, "rounds": 200 if quick else 1000}
    return Sweep(
        title=f"{model.capitalize()} regression, {rule}",
        settings=settings,
        axes={"model.dim": [d for d in DIMENSIONS if d <= features], "poisons": POISONS[rule]},
        seeds=2 if quick else 10,
    )


def scenario(quick: bool) -> Scenario:
    panels = [panel(model, rule, quick) for model in FEATURES for rule in POISONS]
    return Scenario(title="Statistical error under P antimodel poisons", panels=panels)
