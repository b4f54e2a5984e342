"""Results that a later version corrected. Only the runs that a correction touches are done again.

Add to these lists, and never change an entry: its name is part of stored keys.
"""

from collections.abc import Callable
from typing import Any

import pandas as pd

from fedpoison.clients import ALIE, Attack, Fang, Mimic, Optimal
from fedpoison.experiment import Experiment
from fedpoison.models import Network
from fedpoison.settings import chain_of
from fedpoison.settings.plugins import is_built_in
from fedpoison.strategies import stock


def _attacks(e: Experiment, kind: type[Attack] = Attack) -> list[Any]:
    links = chain_of(e.attack) if e.attack and e.poisons else []
    return [link for link in links if isinstance(link, kind)]


def _fang_meets_flower_krum(e: Experiment) -> bool:
    choosing = any(fang.against is None for fang in _attacks(e, Fang))
    return choosing and stock.krum_f(chain_of(e.rule)[-1]) is not None


def _calibrates_on_held_out_data(e: Experiment) -> bool:
    held_out = e.honest_data < e.data.count
    return held_out and isinstance(e.model, Network) and e.model.has_batch_norm(e.data)


def _has_extreme_parameter(e: Experiment) -> bool:
    values = [value for link in _attacks(e) + chain_of(e.strategy) for _, value in link]
    sizes = [abs(value) for value in values if isinstance(value, float) and value]
    return e.dtype == "float64" and any(not 1e-140 < size < 1e140 for size in sizes)


BY_SETTINGS: dict[str, Callable[[Experiment], bool]] = {
    "alie subtracts": lambda e: any(alie.scale is None for alie in _attacks(e, ALIE)),
    "optimal tries both signs": lambda e: any(len(o.scales) > 1 for o in _attacks(e, Optimal)),
    "mimic keeps its victim": lambda e: bool(_attacks(e, Mimic)),
    "fang knows Flower's Krum": _fang_meets_flower_krum,
    "the server takes local steps": lambda e: bool(e.rule.server_data) and e.local_steps > 1,
    "calibration spares validation data": _calibrates_on_held_out_data,
    "the whole range of float64": _has_extreme_parameter,
    "trained statistics are kept": lambda e: not e.buffers and e.model_options.buffers == "frozen",
}
"""These join the key of each run for which they hold."""


def by_settings(experiment: Experiment) -> list[str]:
    """The names of the corrections that touch a run."""
    return [name for name, touches in BY_SETTINGS.items() if touches(experiment)]


def _stopped_too_soon(e: Experiment, about: dict[str, Any], history: pd.DataFrame) -> bool:
    if about["status"] != "converged" or e.steady:
        return False
    trusted_none = e.rule.server_data and history["aggregate_norm"].iloc[-1] == 0
    return len(history) <= e.rounds or bool(trusted_none)


def _diagnostic_took_a_metric_s_name(
    e: Experiment, about: dict[str, Any], history: pd.DataFrame
) -> bool:
    """The metric then has a value in round 1, in which it was not due."""
    own = any(not is_built_in(link.code) for link in _attacks(e) + chain_of(e.strategy))
    names = [name for name, _ in about["metrics"]]
    every = e.evaluate_every or (1 if "error" in names and not e.validation else e.rounds // 20)
    return own and every > 1 and e.rounds > 1 and history.loc[1, names].notna().any()


BY_RESULT = [_stopped_too_soon, _diagnostic_took_a_metric_s_name]
"""For faults that only a stored run can show. It knows how many of these it was made with."""


def spoil(e: Experiment, about: dict[str, Any], history: Callable[[], pd.DataFrame]) -> bool:
    """Whether a stored run shows a fault that was found after it was made."""
    later = BY_RESULT[about.get("corrections", 0) :] if about["status"] != "measured" else []
    return any(shows(e, about, history()) for shows in later)
