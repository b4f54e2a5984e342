"""Under poison, a larger model first helps and then hurts. Small, and offline."""

from fedpoison.cli import run_script

if __name__ == "__main__":
    run_script(__file__)

from fedpoison.sweeps import Scenario, Sweep


def scenario(quick: bool) -> Scenario:
    sweep = Sweep(
        settings={
            "data": {"name": "linear", "size": 2000, "dim": 2000},
            "model": "linear",
            "strategy": "cwtm",
            "attack": "antimodel",
            "rounds": 60 if quick else 150,
        },
        axes={"model.dim": [1, 3, 10, 30, 100, 300, 600, 1000], "poisons": [0, 5, 10, 20]},
        seeds=1 if quick else 3,
    )
    title = "P attackers among 2,000 honest participants, against CwTM"
    return Scenario(title=title, panels=[sweep])
