"""Many runs: grids of settings, run in parallel and stored."""

from fedpoison.sweeps.scenario import Scenario
from fedpoison.sweeps.sweep import Sweep

__all__ = ["Scenario", "Sweep"]
