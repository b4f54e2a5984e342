"""The same data and the same poisons, pooled or sandboxed by source (§5.1)."""

from fedpoison.cli import run_script

if __name__ == "__main__":
    run_script(__file__)

from fedpoison.sweeps import Scenario, Sweep


def scenario(quick: bool) -> Scenario:
    honest, poisons, sources = (1000, 100, 10) if quick else (4000, 200, 20)
    settings = {
        "data": {"name": "linear", "size": honest, "dim": honest // 4},
        "model": "linear",
        "strategy": "geomed",
        "level": "data",
        "rounds": 60 if quick else 150,
        "tolerance": 0,
        "dtype": "float64",  # the fixed poisons hold a point that a GPU's float32 rounding leaves
    }
    learning = {
        f"pooled: {poisons} poisoned data": {"poisons": poisons},
        "sandboxed: one source holds them": {
            "sources": sources,
            "poisons": 1,
            "poison_data.size": poisons,
        },
    }
    holding = {
        "attack": {"name": "stationary", "target": "opposite", "disguised": True},
        "poison_data": {"fixed": True},
        "start": "opposite",
    }
    attacks: dict[str, dict] = {
        "One fixed poison set, starting at −β": holding,
        "Poisons chosen each round, starting at 0": {"attack": "takeover"},
    }
    panels = [
        Sweep(
            title=title,
            settings=settings | attack,
            axes={"learning": learning},
            seeds=1 if quick else 3,
            along="round",
        )
        for title, attack in attacks.items()
    ]
    return Scenario(title=f"GeoMed on {honest:,} honest data from {sources} sources", panels=panels)
