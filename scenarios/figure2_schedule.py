"""Figure 2's logistic CwMed panel, under the paper's schedule and at a constant rate.

With the logistic loss the sign of a gradient's coordinates does not depend on the model, so
CwMed keeps drifting, and its error depends on how far the schedule lets it go.
"""

from fedpoison.cli import run_script

if __name__ == "__main__":
    run_script(__file__)

from dataclasses import replace

from fedpoison.scenarios.figure2 import panel
from fedpoison.sweeps import Scenario


def scenario(quick: bool) -> Scenario:
    papers = replace(panel("logistic", "CwMed", quick), seeds=1 if quick else 3)
    constant = papers.override("optimizer.schedule", "constant")
    panels = [
        replace(papers, title="Appendix G's schedule"),
        replace(constant, title="A constant rate"),
    ]
    return Scenario(title="Logistic regression, CwMed", panels=panels)
