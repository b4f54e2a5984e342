"""How runs that did not converge are judged: one noisy last round would be a lottery."""

from collections.abc import Iterable
from typing import TypeVar

import numpy as np
import pandas as pd

from fedpoison import metrics
from fedpoison.sweeps.store.outcome import Outcome
from fedpoison.sweeps.store.study import JudgedStudy

Judged = TypeVar("Judged", bound=JudgedStudy)

GAIN = "gain by fifth"
_PARTS = 5
_FAST_SHARE, _FAST = 0.01, 0.05  # a gain in one fifth: of a share, and else of the value itself


def judged(outcome: Outcome[Judged], metric: str | None = None) -> pd.DataFrame:
    """The table of runs, with each metric's mean over the last fifth of an unconverged run.

    GAIN is how much `metric` improved in that fifth, if the run was still learning fast, or 0.
    """
    runs, store = outcome.table(), outcome.store
    runs[GAIN], runs.attrs["averaged"] = 0.0, False
    unconverged = runs["run"][runs["status"] == "unconverged"]
    windows = {tuple(store.about(key).get("attack_window", ())) for key in unconverged}
    for place, key in unconverged.items():
        history = store.history(key)
        since = _since(windows, rounds := int(history.index[-1]))
        measured = history.columns.intersection([name for name, _ in store.about(key)["metrics"]])
        measured = measured.intersection(runs.columns)
        fifths = _last_fifths(history[measured].loc[since:].dropna(how="all"), rounds)
        told = store.about(key)["experiment"]["average_last"] > 1
        if outcome.study.averages and not told and len(fifths[-1]) > 1:
            runs.loc[place, measured] = fifths[-1].mean(skipna=False)
            runs.attrs["averaged"] = True
        if metric is not None and metric in measured:
            runs.loc[place, GAIN] = _gain([fifth[metric] for fifth in fifths], metric)
    return runs


def _since(windows: Iterable[tuple[int, ...]], rounds: int) -> int:
    """The first round after every attack has begun or ended, so that no mean spans that."""
    starts = [1]
    for first, last in filter(None, windows):
        starts.append(last + 1 if last < rounds else first)
    return min(max(starts), rounds)


def _last_fifths(evaluations: pd.DataFrame, rounds: int) -> list[pd.DataFrame]:
    fifth = np.ceil(evaluations.index * _PARTS / rounds)
    return [evaluations[fifth == number] for number in range(_PARTS - 2, _PARTS + 1)]


def _gain(fifths: list[pd.Series], metric: str) -> float:
    """It must have improved from each fifth to the next, and by more than its noise."""
    kind = metrics.named(metric)
    first, second, last = (fifth.mean() * (-1 if kind.higher_is_better else 1) for fifth in fifths)
    noise = 2 * np.sqrt(np.nansum([fifth.sem() ** 2 for fifth in fifths[1:]]))
    fast = _FAST_SHARE if kind.is_share else _FAST * abs(last)
    return second - last if first > second and second - last > max(noise, fast) else 0.0
