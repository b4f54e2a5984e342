"""Poisoned sources needed, against the data of each honest one (§5.1's conjecture).

P*/H is the length of the honest sources' mean unit gradient. A source of N data spans N
dimensions, so Proposition 2 bounds that length by about √(N/D).
"""

import math

from fedpoison import Experiment, thresholds
from fedpoison.cli import run_script
from fedpoison.sweeps import Scenario, Sweep

FIT, CONJECTURE = "fit √(H + H²N/(N + D))", "conjecture H·√(N/D)"


def threshold(experiment: Experiment) -> dict[str, float]:
    honest, dim = experiment.honest_rows, experiment.data.width
    each = experiment.data.count / honest
    return {
        "poisons_needed": thresholds.exact(experiment),
        FIT: thresholds.fitted_for_sources(honest, dim, each),
        CONJECTURE: honest * math.sqrt(each / dim),
    }


def scenario(quick: bool) -> Scenario:
    sources = 100 if quick else 1000
    sizes = {100: [1, 4, 16, 64, 256, 1024], 1000: [1, 2, 4, 8, 16, 32, 64, 128]}
    panels = [
        Sweep(
            title=f"D = {dim:,}",
            settings={
                "data": {"name": "linear", "dim": dim},
                "model": "linear",
                "strategy": "geomed",
                "attack": {"name": "stationary", "target": "opposite"},
                "sources": sources,
            },
            axes={"data per source N": {each: {"data.size": each * sources} for each in counts}},
            seeds=1 if quick else 3,
            measure=threshold,
            guides=[FIT, CONJECTURE],
        )
        for dim, counts in sizes.items()
    ]
    return Scenario(title=f"GeoMed with H = {sources:,} honest sources", panels=panels)


if __name__ == "__main__":
    run_script(__file__)
