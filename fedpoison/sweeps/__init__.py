"""Many runs: grids of settings, run in parallel and stored."""

from fedpoison.sweeps.plan.scenario import Scenario
from fedpoison.sweeps.plan.sweep import Sweep

__all__ = ["Scenario", "Sweep"]
