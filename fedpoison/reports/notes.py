"""What a table must say of its runs, under `run` and `compare` alike."""

from collections import Counter
from collections.abc import Iterator
from itertools import combinations
from typing import Any

import pandas as pd

from fedpoison.errors import counted
from fedpoison.reports import layout
from fedpoison.rounds import delivery
from fedpoison.support.records import CAUTIONS
from fedpoison.sweeps.store.outcome import Outcome

CUT_SHORT = "≥ In some seed the run ended first."
_AVERAGED = "A run that did not converge counts by the mean of its evaluations in its last fifth."


def terms(runs: pd.DataFrame) -> list[str]:
    """On which the numbers of these runs were had."""
    seeds = ["One seed."] if runs["seed"].nunique() == 1 else []
    averaged = [_AVERAGED] if runs.attrs.get("averaged") else []
    return [*seeds, *averaged, *_assumed_f(layout.finished(runs))]


def cautions(outcome: Outcome[Any], runs: pd.DataFrame) -> Iterator[str]:
    """Why some cells have no mean, and why others may be milder than they seem."""
    yield from outcome.outdated()
    reasons = (outcome.study.cannot_run.get(key) for _, key in outcome.runs)
    yield from (f"Cannot run: {reason}." for reason in dict.fromkeys(reasons) if reason)
    if (runs["status"] == "undelivered").any():
        yield f"In some runs {delivery.MEANING}. No rule counts as having survived it."
    if len(layout.finished(runs)) < runs["status"].isin(["converged", "unconverged"]).sum():
        yield "A cell has a mean only if all of its seeds have a result."
    for column, meaning in CAUTIONS.items():
        keys = outcome.recording(column)
        for attack, count in Counter(
            at.get("attack") for at, key in outcome.runs if key in keys
        ).items():
            where = f"Under {attack}" if attack else f"In {counted(count, 'run')}"
            yield f"{where}, {meaning} in some rounds or all."


def _assumed_f(runs: pd.DataFrame) -> list[str]:
    """Each f in use, with the most rounds of a run that had more attackers than that."""
    if "f" not in runs or (runs := runs[runs["f"].notna()]).empty:
        return []
    keys, parts = _deciding_f(runs), []
    for f, with_f in runs.groupby("f"):
        names = dict.fromkeys(layout.cell(row, " and ") for row in with_f[keys].to_dict("records"))
        where = f" for {', '.join(names)}" if keys else ""
        most = with_f.loc[with_f["rounds_over_f"].idxmax()]
        over = f"up to {most['rounds_over_f']:,.0f} of {most['rounds_run']:,.0f} rounds"
        parts.append((f"f = {f:,.0f}{where}", over if most["rounds_over_f"] else "no round"))
    if all(over == "no round" for _, over in parts):
        return [f"Attackers assumed: {'; '.join(f for f, _ in parts)}. No round had more."]
    return [f"Attackers assumed: {'; '.join(f'{f}, exceeded in {over}' for f, over in parts)}."]


def _deciding_f(runs: pd.DataFrame) -> list[str]:
    """The fewest swept keys that tell a run's f."""
    if runs["f"].nunique() == 1:
        return []
    swept = [key for key in runs.loc[:, :"status"].columns[:-1] if key != "seed"]
    for count in range(1, len(swept)):
        for keys in map(list, combinations(swept, count)):
            if (runs.groupby(keys, dropna=False)["f"].nunique() == 1).all():
                return keys
    return swept
