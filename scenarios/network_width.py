"""Neural networks of growing width, with a gradient for each datum (§5.2)."""

from fedpoison.cli import run_script

if __name__ == "__main__":
    run_script(__file__)

from fedpoison.sweeps import Scenario, Sweep


def scenario(quick: bool) -> Scenario:
    panels = [
        Sweep(
            title=rule,
            settings={
                "data": "Fashion-MNIST",
                "model": "mlp",
                "strategy": rule,
                "attack": "gradient-ascent",
                "batch": 200,
                "optimizer": {"name": "adam", "lr": 0.002},
                "rounds": 30 if quick else 300,
            },
            axes={
                "model.width": [2, 8] if quick else [2, 4, 8, 16, 32, 64, 128],
                "poisons": [0, 10] if quick else [0, 4, 10, 20],
            },
            seeds=1 if quick else 3,
        )
        for rule in ("CwTM", "ClipMean")
    ]
    title = "One hidden layer on Fashion-MNIST, with P poisons in each batch of 200"
    return Scenario(title=title, panels=panels)
