"""`fedpoison audit`"""

import math
from dataclasses import asdict
from pathlib import Path

import pandas as pd

from fedpoison.audit import dimensions
from fedpoison.audit.certificate import certify, read_target
from fedpoison.audit.fit import fit
from fedpoison.audit.table import Table
from fedpoison.cli.output import console, show
from fedpoison.errors import counted
from fedpoison.reports import layout, sweep, tables
from fedpoison.strategies import Rule
from fedpoison.strategies.forcing.certificate import Certificate, certifiable
from fedpoison.support.files import as_typed
from fedpoison.sweeps.execute.runner import run_cells
from fedpoison.sweeps.plan.plot import Plot
from fedpoison.sweeps.store.runs import Runtime, Store
from fedpoison.sweeps.store.study import SweepStudy

_LEAST_GAIN = 0.01  # a loss that is lower by a smaller share is no better


def resolve_rule(strategy: str, radius: float | None) -> Rule:
    """From `--strategy` and `--radius`."""
    return certifiable({"name": strategy} | ({} if radius is None else {"radius": radius}))


def hold(table: Table, rule: Rule, target: str, store: Store) -> str:
    """Returns the certificate in a sentence, for the report."""
    fitted = fit(table.model, table.features, table.labels, table.outputs)
    certificate = certify(table, read_target(target, table, fitted), rule)
    store.create()
    (rows, width), dim = table.features.shape, len(fitted)
    console.print(
        f"{rows:,} rows encode to {width:,} columns, for a {table.model.title} model of {dim:,} "
        "parameters."
    )
    console.print(*table.notes, sep="\n")
    console.print(f"\nPoisons that can hold the model at {target!r}, against {rule.title}:")
    console.print(_explain(certificate, rows))
    finding = _finding(certificate, target, rule, rows)
    console.print(f"\n{finding}\n", style="bold")

    about = {"rows": rows, "parameters": dim, "strategy": rule.title, "target": target}
    exact = {"data_is_exact": certificate.data_is_exact}
    files = {
        store.folder / "certificate.csv": pd.DataFrame([about | asdict(certificate) | exact]),
        store.folder / "fit.csv": pd.DataFrame({"name": table.names, "fit": fitted}),
    }
    given = Path(target).expanduser().resolve()  # an edited fit.csv is the user's now
    written = [tables.write_csv(t, path) for path, t in files.items() if path.resolve() != given]
    console.print("Wrote", *map(as_typed, written), end="\n\n")
    return finding


def _finding(certificate: Certificate, target: str, rule: Rule, rows: int) -> str:
    held = f"hold the full model at {target!r} against {rule.title} and all {rows:,} rows"
    if math.isinf(certificate.data):
        return f"No number of poisoned data can {held}."
    least = "" if certificate.data_is_exact else "at least "
    return f"To {held} takes {least}{certificate.data:,} poisoned data."


def _explain(certificate: Certificate, rows: int) -> str:
    def count(poisons: float) -> str:
        return f"{poisons:,} ({poisons / rows:.1%} of the honest rows)"

    if math.isinf(certificate.gradients):
        return "  no number: some coordinate has the same sign in every honest gradient"
    data = f"exactly {count(certificate.data)}"
    if not certificate.data_is_exact:
        data = (
            f"at least {count(certificate.data)}. This is only a lower bound, since a datum of "
            "this model cannot have every gradient"
        )
        if certificate.data_at_most < math.inf:
            data += f". {certificate.data_at_most:,} are enough"
    return (
        f"  as gradients: exactly {count(certificate.gradients)}\n"
        f"  as data, with unbounded features: {data}\n"
        "This is about stationarity: so many can keep training from leaving the target.\n"
        "It does not say that they can lead training there."
    )


def search(
    table: Table,
    rule: Rule,
    rate: float,
    effort: dimensions.Effort,
    store: Store,
    jobs: int | None,
    certificate: str,
) -> bool:
    """Whether every run gave a result."""
    rows = dimensions.training_rows(table, effort.rows)
    sources = dimensions.sources(table, effort.rows)
    poisons = math.ceil(rate * (sources or rows) - 1e-9)
    kind = "data" if table.model.invertible else "gradients"
    title = f"P poisoned {kind} among {rows:,} training rows, against {rule.title}"
    if sources:
        title = (
            f"P sources of poisoned {kind} beside {sources:,} that share {rows:,} training rows, "
            f"against {rule.title}"
        )
    cells = list(dimensions.cells(table, rule, poisons, effort))
    study = SweepStudy(title=title, charts={"": {"along": "model.dim"}}, notes=(certificate,))
    outcome = run_cells(cells, store, Runtime(), jobs, study)
    report = sweep.report(outcome, Plot(), None)
    console.print(f"{title}. Columns are taken by their correlation with the label.")
    if effort.rows < len(table.labels):
        console.print(f"Each split draws {effort.rows:,} of the rows. --rows takes more.")
    console.print("Whatever --target is, these poisons lead to the opposite of each clean fit.")
    show(report, outcome)
    if not outcome.failures:
        _conclude(layout.finished(report.runs))
    return not outcome.failures


def _conclude(finished: pd.DataFrame) -> None:
    best = []
    for count, runs in finished.groupby("poisons"):
        losses = runs["loss"].fillna(math.inf).groupby(runs["model.dim"]).mean()
        untrained = runs["untrained_loss"].mean()
        if losses.min() < untrained * (1 - _LEAST_GAIN):
            best.append(losses.min())
            verdict = f"d = {losses.idxmin():,} does best on held-out rows: loss"
        else:
            verdict = "no size does better than the untrained model: the least loss is"
        console.print(
            f"With {counted(count, 'poison')}, {verdict} {losses.min():.3g}, against "
            f"{untrained:.3g} untrained."
        )
    if len(best) == 2 and best[1] < best[0] * (1 - _LEAST_GAIN):
        console.print(
            "Poison helps here: a robust rule has a bias of its own, which it can offset."
        )
    console.print("That is against one attack, for a fixed number of rounds. Others may do worse.")
