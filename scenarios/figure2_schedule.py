"""Figure 2's logistic CwMed panel under the paper's own schedule.

With the logistic loss the sign of a gradient's coordinates does not depend on the model, so
CwMed keeps drifting, and its error depends on how far the schedule lets it go.
"""

from dataclasses import replace

from fedpoison.cli import run_script
from fedpoison.scenarios.figure2 import panel
from fedpoison.sweeps import Scenario


def scenario(quick: bool) -> Scenario:
    sweep = panel("logistic", "CwMed", quick).override("optimizer.schedule", "appendix-g")
    sweep = replace(sweep.override("rounds", 200 if quick else 1000), title="", seeds=3)
    return Scenario(title="Logistic regression, CwMed, Appendix G's schedule", panels=[sweep])


if __name__ == "__main__":
    run_script(__file__)
