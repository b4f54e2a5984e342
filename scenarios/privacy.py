"""Privacy noise widens the honest spread in which poisons hide, so the two cost more together."""

from fedpoison.cli import run_script

if __name__ == "__main__":
    run_script(__file__)

from typing import Any

from fedpoison.sweeps import Scenario, Sweep

CLIP = "clip(radius=3)"
NOISE = f"{CLIP}+noise(sigma=0.5)"
SETTINGS: dict[str, dict[str, Any]] = {
    "neither": {"send": CLIP, "poisons": 0},
    "noise": {"send": NOISE, "poisons": 0},
    "poison": {"send": CLIP},
    "noise and poison": {"send": NOISE},
}


def scenario(quick: bool) -> Scenario:
    """Every source clips, so that the lines differ in noise and poison alone."""
    sources, attackers = (18, 2) if quick else (45, 5)
    panels = [
        Sweep(
            title=title,
            settings={
                "data": {"name": "linear", "size": 200 * sources, "noise": 0.1},
                "model": "linear",
                "sources": sources,
                "strategy": rule,
                "attack": "alie(scale=-1.5)",
                "poisons": attackers,
                "optimizer": {"lr": 0.3, "schedule": "cosine"},
                "rounds": 40 if quick else 100,
            },
            axes={
                "data.dim": [3, 30] if quick else [3, 10, 30, 100, 300, 1000],
                "setting": SETTINGS,
            },
            seeds=1 if quick else 3,
        )
        for title, rule in {"GeoMed": "geomed", "CwTM": f"cwtm(f={attackers})"}.items()
    ]
    title = f"{sources} honest sources with Gaussian noise, and {attackers} attackers"
    return Scenario(title=title, panels=panels)
