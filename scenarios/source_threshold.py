"""Poisoned sources needed, against the data of each honest one (§5.1's conjecture).

P*/H is the length of the honest sources' mean unit gradient. A source of N data spans N
dimensions, so Proposition 2 bounds that length by about √(N/D).
"""

from fedpoison.cli import run_script

if __name__ == "__main__":
    run_script(__file__)

import math

from fedpoison import Experiment, thresholds
from fedpoison.scenarios.grid import EACH, HOLDING, by_source, threshold
from fedpoison.sweeps import Scenario, Sweep

FIT, CONJECTURE = "GeoMed's fit √(H + H²N/(N + D))", "conjecture H·√(N/D)"


def beside_formulas(experiment: Experiment) -> dict[str, float]:
    honest, dim = experiment.honest_rows, experiment.model.parameter_count(experiment.data)
    each = experiment.data.count / honest
    return {
        **threshold(experiment),
        FIT: math.sqrt(honest + honest**2 * each / (each + dim)),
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
            },
            axes={EACH: by_source(sources, counts)},
            seeds=1 if quick else 3,
            measure=beside_formulas,
            obeys=[key for key in HOLDING if key != "sources"],
            check=thresholds.check,
            guides=[FIT, CONJECTURE],
        )
        for dim, counts in sizes.items()
    ]
    return Scenario(title=f"GeoMed with H = {sources:,} honest sources", panels=panels)
