"""From runs to a leaderboard."""

from collections.abc import Collection

import numpy as np
import pandas as pd

from fedpoison import metrics
from fedpoison.comparison import significance
from fedpoison.comparison.design import CEILING, NO_ATTACK, UNPOISONED
from fedpoison.comparison.endings import GAIN
from fedpoison.errors import unknown
from fedpoison.reports import layout
from fedpoison.reports.estimates import Estimate
from fedpoison.support.records import RULE_SECONDS

_FIFTHS_AHEAD = 20
_HARM = ("harm", "harm_low", "harm_high")


def main_metric(runs: pd.DataFrame, asked: str | None) -> str:
    """The one that is asked for, or else the runs' headline."""
    known = layout.metrics(runs)
    if asked and asked not in known:
        raise unknown("metric", asked, known)
    return asked or next((name for name in known if name in _headlines()), known[0])


def _headlines() -> list[str]:
    return [metric.name for metric in metrics.known() if metric.is_headline]


def sign(metric: str) -> int:
    """1 where more is worse for the defender, else −1."""
    return -1 if metrics.named(metric).higher_is_better else 1


def leaderboard(runs: pd.DataFrame, metric: str, blind: Collection[str] | None) -> pd.DataFrame:
    """A row for each strategy and attack.

    `low` and `high` bound the mean's 95% interval. `harm` is how much worse the cell is than the
    strategy's no-attack cell, seed by seed. `worst` marks each strategy's worst cell. Where
    an attack has a target, `success` and its two bounds follow, and `success_unattacked`.
    `blind` marks the attacks that are named in it, if the results tell of that. `p_value` is
    against the best rule under that attack, and `worst_p_value` against the best worst case.
    """
    board = cells(runs[runs["strategy"] != UNPOISONED], metric)
    if blind is not None:
        board["blind"] = board["attack"].isin(blind)
    if (success := successes(runs)) is not None:
        unattacked = success[success["strategy"] == UNPOISONED].set_index("attack")["mean"]
        names = {"mean": "success", "low": "success_low", "high": "success_high"}
        success = success.rename(columns=names)[["strategy", "attack", *names.values()]]
        board = board.merge(success.replace(np.inf, np.nan), how="left")
        board["success_unattacked"] = board["attack"].map(unattacked)
    board.attrs["metric"] = metric
    return board


def successes(runs: pd.DataFrame) -> pd.DataFrame | None:
    """As `cells`, for the attacks that have a target: as each ends, if that is before the run."""
    if "attack_success" not in runs:
        return None
    final = runs["attack_success"]
    ending = runs.get("attack_end_success", final).fillna(final)
    return _targeted(runs.assign(attack_success=ending), "attack_success")


def lifespans(runs: pd.DataFrame) -> pd.DataFrame:
    """As `cells`, for the same attacks."""
    return _targeted(runs[runs["strategy"] != UNPOISONED], "lifespan")


def _targeted(runs: pd.DataFrame, metric: str) -> pd.DataFrame:
    """A model that diverged has stopped no backdoor, so it is a worst case."""
    runs = runs[runs["attack"].isin(runs["attack"][runs["attack_success"].notna()])]
    values = runs[metric].mask(runs["status"] == "diverged", np.inf)
    return cells(runs.assign(**{metric: values, GAIN: 0.0}), metric)


def costs(runs: pd.DataFrame, metric: str) -> dict[str, Estimate]:
    """How much worse each strategy is than the plain mean when nobody attacks, seed by seed."""
    clean = runs.assign(value=_values(runs, metric))[runs["attack"] == NO_ATTACK]
    values = clean.pivot(index="seed", columns="strategy", values="value")
    costs = {name: sign(metric) * (by_seed - values[CEILING]) for name, by_seed in values.items()}
    return {name: Estimate.of(cost, metric, least=-1) for name, cost in costs.items()}


def by_seed(runs: pd.DataFrame, some: pd.DataFrame, metric: str) -> pd.DataFrame:
    """The runs of some cells, one a strategy: a row for each seed, where more is worse."""
    marked = some.assign(lost=np.isposinf(badness(some, metric)))
    own = runs.assign(value=sign(metric) * _values(runs, metric))
    own = own.merge(marked[["strategy", "attack", "lost"]])
    own["value"] = own["value"].mask(own["lost"] & (own["status"] == "diverged"), np.inf)
    return own.pivot(index="seed", columns="strategy", values="value")


def cells(runs: pd.DataFrame, metric: str) -> pd.DataFrame:
    """The leaderboard of one metric."""
    runs = runs.assign(value=_values(runs, metric))
    clean = runs[runs["attack"] == NO_ATTACK].groupby(["strategy", "seed"])["value"].first()
    paired = clean.reindex(pd.MultiIndex.from_frame(runs[["strategy", "seed"]])).to_numpy()
    runs["harm"] = sign(metric) * (runs["value"] - paired)
    board = pd.DataFrame(
        {
            "strategy": strategy,
            "attack": attack,
            **Estimate.of(cell["value"], metric)._asdict(),
            **dict(zip(_HARM, Estimate.of(cell["harm"], metric, least=-1), strict=True)),
            "seeds": int(cell["status"].isin(["converged", "unconverged", "diverged"]).sum()),
            "diverged": int((cell["status"] == "diverged").sum()),
            "absent": layout.why_absent(cell) or "",
            "gain": cell[GAIN].mean() if GAIN in cell and cell[GAIN].all() else 0.0,
            **{name: cell[name].max() for name in ("f", "rounds_over_f") if name in cell},
            **({RULE_SECONDS: cell[RULE_SECONDS].mean()} if RULE_SECONDS in cell else {}),
        }
        for (strategy, attack), cell in runs.groupby(["strategy", "attack"], sort=False)
    )
    judged = badness(board, metric).dropna()
    attacked = board["attack"] != NO_ATTACK
    met = (attacked & (board["absent"] == "")).groupby(board["strategy"]).transform("any")
    spared = ~attacked.groupby(board["strategy"]).transform("any")
    judged = judged[(met | spared)[judged.index]]  # a rule that met no attack has no worst case
    board["worst"] = board.index.isin(judged.groupby(board["strategy"]).idxmax())
    rules = board[~board["strategy"].isin([CEILING, UNPOISONED]) & (board["absent"] == "")]
    board["p_value"] = board["worst_p_value"] = np.nan
    for _, column in rules.groupby("attack"):
        board.loc[column.index, "p_value"] = against_the_best(runs, column, metric)
    worst = rules[rules["worst"] & ~rules["strategy"].isin(incomplete(board))]
    board.loc[worst.index, "worst_p_value"] = against_the_best(runs, worst, metric)
    return board


def incomplete(board: pd.DataFrame) -> set[str]:
    """The strategies that lack a result which another has, so that their worst case is unknown."""
    absent = board["absent"] != ""
    lacking = absent & ~absent.groupby(board["attack"]).transform("all")
    return set(board["strategy"][lacking])


def against_the_best(runs: pd.DataFrame, some: pd.DataFrame, metric: str) -> pd.Series:
    """Holm's p for each of some cells, one a strategy. The best has 1, and one seed gives NaN."""
    if (judged := badness(some, metric).dropna()).empty:
        return pd.Series(np.nan, some.index)
    p_values = significance.holm(by_seed(runs, some, metric))
    return some["strategy"].map(p_values[some["strategy"][judged.idxmin()]])


def badness(board: pd.DataFrame, metric: str) -> pd.Series:
    """Each cell's mean, so that more is worse. One in which every seed diverged is the worst."""
    lost = (board["diverged"] == board["seeds"]) & board["mean"].notna()
    return (sign(metric) * board["mean"]).mask(lost, np.inf)


def may_overtake(cells: pd.DataFrame, metric: str) -> pd.DataFrame:
    """Whether each row's cell is behind each column's, and would pass it at today's pace.

    That is within four more runs' worth of rounds.
    """
    now = badness(cells, metric).to_numpy(float)
    later = now - _FIFTHS_AHEAD * cells["gain"].to_numpy(float)
    passes = (now[:, None] > now) & (later[:, None] < later)
    return pd.DataFrame(passes, cells["strategy"], cells["strategy"])


def _values(runs: pd.DataFrame, metric: str) -> pd.Series:
    """A run that diverged has an infinite error or loss. Its accuracy is as measured.

    A cell that lacks a seed has no values.
    """
    unbounded = metrics.named(metric).is_loss
    values = runs[metric].mask((runs["status"] == "diverged") & unbounded, np.inf)
    return values.where(runs.index.isin(layout.finished(runs).index))
