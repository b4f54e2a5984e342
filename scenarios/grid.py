"""The paper's whole grid: how many attackers take a model over, in theory and by training."""

from fedpoison.cli import run_script

if __name__ == "__main__":
    run_script(__file__)

import math
from collections.abc import Callable
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from fedpoison import ConfigError, Experiment, Result, thresholds
from fedpoison.reports import style
from fedpoison.sweeps import Scenario, Sweep

RULES = ["GeoMed", "ClipMean", "CwMed", "CwTM"]
MODELS: dict[str, dict[str, Any]] = {
    "linear": {"data.name": "linear", "model": "linear", "optimizer.lr": 1},
    "logistic": {"data.name": "logistic", "model": "logistic", "optimizer.lr": 4},
}
TAKEOVER = {"model": "linear", "attack": "takeover", "optimizer": {"lr": 1}, "dtype": "float64"}
HOLDING = ["data", "model", "strategy", "attack.target", "level", "sources", "partition", "dtype"]
ARRIVING = [*HOLDING, "optimizer", "rounds", "start"]  # the keys that each measure follows
GRID, EQUAL, SANDBOX = "Grid", "Equal parts", "Sandboxing"
NEEDED, TRAINED, ENOUGH = "poisons_needed", "poisons_that_arrive", "arrives with 1.2 times as many"
FALLS, CONJECTURE = "least D that falls", "N·H²/P²"
EACH, DIM = "data per source N", "data.dim"
TITLE = "The fewest attackers that lead training to their target"
MOST = 10  # attackers that are tried, for each honest participant

Run = Callable[..., Result]


def threshold(experiment: Experiment) -> dict[str, float]:
    """P*, or at the level of data the fewest data that are known to hold the target."""
    found = thresholds.to_hold(experiment)
    return {NEEDED: found.data_at_most if experiment.level == "data" else found.gradients}


def certified_and_trained(experiment: Experiment, run: Run) -> dict[str, float]:
    needed, honest = threshold(experiment)[NEEDED], experiment.honest_rows
    trained = thresholds.to_arrive(experiment, run, near=needed, most=MOST * honest)
    try:
        enough = thresholds.arrives(experiment.replace(poisons=math.ceil(1.2 * needed)), run)
    except (OverflowError, ConfigError):  # no count holds it, or the rule cannot trim so many
        enough = False
    return {TRAINED: trained, NEEDED: needed, ENOUGH: enough, "H": honest}


def least_dimension(experiment: Experiment, run: Run) -> dict[str, float]:
    """At which training arrives, from a quarter of §5.1's estimate up to 4 times it."""
    honest = experiment.honest_rows
    estimate = experiment.data.count * honest / experiment.poisons**2
    dims = sorted({max(1, round(estimate * 2 ** (step / 4))) for step in range(-8, 9)})
    for dim in dims:
        if thresholds.arrives(experiment.replace(data=experiment.data.replace(dim=dim)), run):
            return {FALLS: dim, CONJECTURE: estimate}
    return {FALLS: math.inf, CONJECTURE: estimate}


def by_source(sources: int, sizes: list[int]) -> dict[int, dict[str, int]]:
    """Variants in which each source holds so many data."""
    return {each: {"sources": sources, "data.size": each * sources} for each in sizes}


def scenario(quick: bool) -> Scenario:
    honest, dims = (60, [10, 100]) if quick else (300, [10, 30, 100, 300, 1000])
    common: dict[str, Any] = {"seeds": 1 if quick else 2, "check": thresholds.check}
    settings = {**TAKEOVER, "rounds": 300 if quick else 1500}
    grid = Sweep(
        title=GRID,
        settings={**settings, "data": {"name": "linear", "size": honest}},
        axes={
            "model": MODELS,
            "level": ["gradient", "data"],
            "setting": {"pooled": {}, "sandboxed": by_source(honest, [4])[4]},
            "strategy": RULES,
            DIM: dims,
        },
        measure=certified_and_trained,
        obeys=ARRIVING,
        **common,
    )
    equal = Sweep(
        title=EQUAL,
        settings={**settings, "data": {"name": "linear", "size": honest, "decay": 0}},
        axes={"strategy": RULES, DIM: dims},
        measure=certified_and_trained,
        obeys=ARRIVING,
        **common,
    )
    sources = 24 if quick else 100
    sandbox = Sweep(
        title=SANDBOX,
        settings={**settings, "data": "linear(dim=10)", "poisons": sources // (2 if quick else 4)},
        axes={
            "strategy": RULES[:2],
            EACH: by_source(sources, [1, 4] if quick else [1, 4, 16, 64]),
        },
        measure=least_dimension,
        obeys=ARRIVING,
        **common,
    )
    return Scenario(title=TITLE, panels=[grid, equal, sandbox], draw=draw, tabulate=tabulate)


def cells(runs: pd.DataFrame, panel: str, keys: list[str]) -> list[tuple[Any, pd.DataFrame]]:
    """A panel's runs by these keys, and by any other that the command has swept."""
    in_panel = runs[runs["panel"] == panel]
    swept = in_panel.loc[:, :"seed"].columns.drop(["panel", "seed", DIM, EACH], errors="ignore")
    keys = [*keys, *(key for key in swept if key not in keys and in_panel[key].nunique() > 1)]
    return list(in_panel.groupby(keys, sort=False))


def verdict(runs: pd.DataFrame) -> str:
    """Of all of a cell's dimensions and seeds."""
    known = runs[runs[NEEDED] < math.inf]
    beyond = known[TRAINED] - (known[NEEDED] - 1e-9).map(math.ceil)
    if known.empty or beyond.max() == math.inf:
        return "does not always arrive"
    if beyond.min() < 0:
        return f"arrives with up to {-beyond.min():g} fewer"
    found = f"needs up to {beyond.max():g} more" if beyond.any() else "exact"
    return found if known[ENOUGH].all() else f"{found}; not always with 1.2 times as many"


def counts(runs: pd.DataFrame, panel: str, keys: list[str]) -> pd.DataFrame:
    rows = []
    for names, cell in cells(runs, panel, keys):
        means = cell.groupby(DIM)[[NEEDED, TRAINED]].mean()
        pairs = {f"D = {dim:,g}": f"{p:.1f} / {q:.1f}" for dim, (p, q) in means.iterrows()}
        rows.append({"": ", ".join(map(str, names)), **pairs, "verdict": verdict(cell)})
    return pd.DataFrame(rows)


def tabulate(runs: pd.DataFrame) -> dict[str, pd.DataFrame]:
    falls = []
    for names, cell in cells(runs, SANDBOX, ["strategy"]):
        means = cell.groupby(EACH)[[CONJECTURE, FALLS]].mean()
        pairs = {f"N = {each:g}": f"{p:,.0f} / {q:,.0f}" for each, (p, q) in means.iterrows()}
        falls.append({"": ", ".join(map(str, names)), **pairs})
    both = "the threshold / the fewest attackers that arrive, as means over seeds"
    tables = {
        f"The grid: {both}": counts(runs, GRID, ["model", "level", "setting", "strategy"]),
        f"With ω = 0: {both}": counts(runs, EQUAL, ["strategy"]),
        f"Where sandboxing stops protecting: {CONJECTURE} / the {FALLS}": pd.DataFrame(falls),
    }
    return {title: table for title, table in tables.items() if len(table)}


def draw(runs: pd.DataFrame) -> Figure:
    shown = [(", ".join(map(str, names)), block) for names, block in blocks(runs)]
    count = len(shown) + 1
    figure, panels = style.panels(count, TITLE, columns=min(4, count))
    rules = list(runs["strategy"].unique())
    for axes, (title, block) in zip(panels, shown, strict=False):
        shares = block.assign(**{key: block[key] / block["H"] for key in (NEEDED, TRAINED)})
        lines_and_marks(axes, shares, rules, DIM, NEEDED, TRAINED)
        axes.set(title=title, xlabel="dimension D", ylabel="attackers, P/H")
    limits = [limit for axes in panels[:-1] for limit in axes.get_ylim()]
    for axes in panels[:-1]:
        axes.set_ylim(min(limits), max(limits))
    sandbox = runs[runs["panel"] == SANDBOX]
    lines_and_marks(panels[-1], sandbox, rules, EACH, CONJECTURE, FALLS)
    panels[-1].set(title="where sandboxing stops protecting", xlabel=EACH, ylabel=FALLS)
    handles = [Line2D([], [], label=rule, **look(place)) for place, rule in enumerate(rules)]
    handles.append(Line2D([], [], color="grey", label=f"line: the threshold, or {CONJECTURE}"))
    handles.append(Line2D([], [], color="grey", marker="o", ls="", label="mark: by training"))
    figure.legend(handles=handles, loc="outside lower center", ncols=min(4, len(handles)))
    return figure


def blocks(runs: pd.DataFrame) -> list[tuple[Any, pd.DataFrame]]:
    """The runs of each panel that has a line for each rule."""
    anonymous = runs.assign(strategy="")
    found = cells(anonymous, GRID, ["model", "level", "setting"])
    found += [
        (("linear, pooled, ω = 0", *names[1:]), cell)
        for names, cell in cells(anonymous, EQUAL, ["panel"])
    ]
    return [(names, runs.loc[cell.index]) for names, cell in found]


def lines_and_marks(
    axes: Axes, runs: pd.DataFrame, rules: list[str], along: str, line: str, mark: str
) -> None:
    for rule, of_rule in runs.groupby("strategy", sort=False):
        means, marked = of_rule.groupby(along)[[line, mark]].mean(), look(rules.index(rule))
        axes.plot(means[line], color="grey" if line == CONJECTURE else marked["color"], lw=1)
        axes.plot(means[mark], linestyle="", **marked)
    axes.set(xscale="log", yscale="log")


def look(place: int) -> dict[str, Any]:
    return {"color": f"C{place}", "marker": "osDv^P"[place % 6], "fillstyle": "none", "ms": 6}
