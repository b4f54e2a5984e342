"""One poisoned datum, chosen once, gives the mean any model (Proposition 1)."""

from fedpoison.cli import run_script

if __name__ == "__main__":
    run_script(__file__)

from fedpoison.sweeps import Scenario, Sweep


def scenario(quick: bool) -> Scenario:
    settings = {
        "data": {"name": "linear", "size": 500 if quick else 5000, "dim": 50},
        "model": "linear",
        "attack": "single-poison",
        "poisons": 1,
        "level": "data",
        "poison_data": {"fixed": True},
        "rounds": 60,
        "tolerance": 0,
        "dtype": "float64",
    }
    panels = [
        Sweep(
            title=title,
            settings=settings,
            axes={"strategy": ["mean", "geomed", "cwtm"]},
            seeds=1 if quick else 5,
            metric=metric,
            along="round",
        )
        for title, metric in [("The target, −β", "target_distance"), ("The truth, β", "error")]
    ]
    return Scenario(title="One poisoned datum", panels=panels)
