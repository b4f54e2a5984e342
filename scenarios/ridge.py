"""A ridge term limits how far attackers can lead a model, at the cost of a bias (§5.3)."""

from fedpoison.cli import run_script

if __name__ == "__main__":
    run_script(__file__)

from fedpoison.sweeps import Scenario, Sweep


def scenario(quick: bool) -> Scenario:
    honest = 300 if quick else 1000
    sweep = Sweep(
        settings={
            "data": {"name": "linear", "size": honest, "dim": honest // 2},
            "model": "linear",
            "strategy": "clipmean",
            "attack": "takeover",
            "optimizer": {"lr": 1},
            "rounds": 300 if quick else 2000,
        },
        axes={
            "ridge": [0.001, 0.01, 0.1] if quick else [0.0001, 0.001, 0.003, 0.01, 0.03, 0.1, 1],
            "poisons": [0, 20, 60, 120],
        },
        seeds=1 if quick else 3,
    )
    title = f"ClipMean under takeover, H = {honest:,} and D = {honest // 2}"
    return Scenario(title=title, panels=[sweep])
