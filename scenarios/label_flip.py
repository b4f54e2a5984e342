"""As D grows, optimised features take a model over, and flipped labels do not (§3.2)."""

from fedpoison.cli import run_script

if __name__ == "__main__":
    run_script(__file__)

from fedpoison.sweeps import Scenario, Sweep

POISONS = {
    "no poison": {"poisons": 0},
    "flipped labels": {"attack": "label-flip"},
    "optimised features": {"attack": "takeover"},
}


def scenario(quick: bool) -> Scenario:
    honest, poisons = (400, 40) if quick else (2000, 100)
    sweep = Sweep(
        settings={
            "data": {"name": "linear", "size": honest, "noise": 0.5},
            "model": "linear",
            "strategy": "geomed",
            "poisons": poisons,
            "level": "data",
            "optimizer": {"lr": 1},
            "rounds": 100 if quick else 300,
        },
        axes={
            "data.dim": [3, 30, 200] if quick else [3, 10, 30, 100, 300, 1000],
            "poison": POISONS,
        },
        seeds=1 if quick else 3,
    )
    return Scenario(title=f"GeoMed, {poisons} poisoned data among {honest:,}", panels=[sweep])
