"""The `fedpoison` command. Each command imports its own work, so that `--help` is instant."""

import gc
import shlex
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from fedpoison.errors import ConfigError, cause_of
from fedpoison.support.files import anchored
from fedpoison.support.provenance import typed_as

__all__ = ["run_script"]


class _Remembering(TyperGroup):
    def main(self, args: Any = None, *more: Any, **keywords: Any) -> Any:
        with typed_as(["fedpoison", *(sys.argv[1:] if args is None else args)]):
            return super().main(args, *more, **keywords)


app = typer.Typer(
    cls=_Remembering,
    help="Simulate poisoning in federated learning.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)

Overrides = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Change a setting. A list of values is swept."),
]
Out = Annotated[Path | None, typer.Option(help="The result folder.", show_default="results/NAME")]
Engine = Annotated[str, typer.Option(help="local or flower.")]
Device = Annotated[
    str | None, typer.Option(help="cpu or cuda.", show_default="cuda if there is one")
]
Jobs = Annotated[
    int | None,
    typer.Option(min=1, help="Runs at a time.", show_default="all cores; 1 on cuda or flower"),
]
DryRun = Annotated[
    bool, typer.Option("--dry-run", help="Check every run, and estimate memory and time.")
]
Ray = Annotated[str | None, typer.Option(metavar="ADDRESS", help="Use this Ray cluster.")]
Gpus = Annotated[float, typer.Option(min=0, max=1, help="A run's share of a GPU on the cluster.")]
Threads = Annotated[int, typer.Option(min=1, help="CPU threads for each run.")]
TensorBoard = Annotated[
    bool, typer.Option("--tensorboard", help="Write live curves to the folder's tensorboard/.")
]
Search = Annotated[
    list[str] | None,
    typer.Option(metavar="KEY=VALUES", help="One value, a list, or {low=…, high=…}, to try."),
]
Ranked = Annotated[
    str | None, typer.Option(help="What is ranked.", show_default="accuracy, error or loss")
]
Rows = Annotated[
    str | None,
    typer.Option(metavar="KEYS", help="Of a comparison's table.", show_default="strategy"),
]
Columns = Annotated[
    str | None, typer.Option(metavar="KEYS", help="Of that table.", show_default="the swept keys")
]
Plotted = Annotated[str | None, typer.Option(help="What the figure shows.")]
Along = Annotated[
    str | None, typer.Option(metavar="KEY", help="Its x axis: a swept key, or round.")
]
Lines = Annotated[str | None, typer.Option(metavar="KEY", help="A line for each of its values.")]
Panels = Annotated[str | None, typer.Option(metavar="KEY", help="A panel for each of its values.")]


def _tell_version(asked: bool) -> None:
    if asked:
        typer.echo(version("fedpoison"))
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[
        bool, typer.Option("--version", callback=_tell_version, help="Print the version.")
    ] = False,
) -> None:
    pass


@app.command()
def new(folder: Annotated[Path, typer.Argument(help="Where to put it.")]) -> None:
    """Start a study of your own: a rule, an attack, a scenario file and a test."""
    with _one_message(light=True):
        from fedpoison.cli import starting

        typer.echo(f"Wrote to {folder}: {' '.join(starting.new(folder.expanduser()))}")
        typer.echo(f"Next: fedpoison compare {shlex.quote(str(folder / 'study.toml'))}")


@app.command()
def run(
    scenario: Annotated[
        str, typer.Argument(metavar="NAME|FILE", help="A name from `list`, or a .toml or .py file.")
    ],
    overrides: Overrides = None,
    seeds: Annotated[
        int | None, typer.Option(min=1, help="How many.", show_default="the scenario's")
    ] = None,
    out: Out = None,
    dry_run: DryRun = False,
    quick: Annotated[bool, typer.Option("--quick", help="A small version of a script.")] = False,
    engine: Engine = "local",
    device: Device = None,
    jobs: Jobs = None,
    threads: Threads = 1,
    ray: Ray = None,
    gpus: Gpus = 0,
    export_poisons: Annotated[
        str | None,
        typer.Option(metavar="FORMAT", help="Save poisoned data: csv, parquet, npz or png."),
    ] = None,
    metric: Plotted = None,
    along: Along = None,
    lines: Lines = None,
    panels: Panels = None,
    tensorboard: TensorBoard = False,
) -> None:
    """Run a scenario, and write its table and figure. Finished runs are not done again."""
    with _one_message():
        from fedpoison.cli import output, running
        from fedpoison.sweeps.store.runs import Runtime, Store

        loaded, name = running.load(scenario, quick=quick)
        loaded = loaded.plotted(running.plot(metric, along, lines, panels))
        loaded = loaded.override("seeds", seeds) if seeds else loaded
        store = Store(out or Path("results", name + "-quick" * quick))
        runtime = Runtime.of(engine, device, threads, ray, gpus, tensorboard)
        if loaded.is_comparison and not export_poisons:
            from fedpoison.cli import comparing

            design = comparing.design(loaded, [], [], overrides or [], None)
            raise typer.Exit(comparing.run(design, store, runtime, jobs, dry=dry_run))
        as_written, loaded = loaded, running.overridden(loaded, overrides or [])
        if export_poisons:
            running.check_export(loaded, export_poisons)
        if dry_run:
            loaded.check_plot(plan := loaded.plan())
            raise typer.Exit(0 if output.dry_run(plan, store, runtime, jobs) else 2)
        changed = running.worth_saying(overrides or [], as_written, loaded)
        outcome = running.run(loaded, name, changed, store, runtime, jobs)
        if export_poisons:
            running.export_poisons(outcome, export_poisons)
        raise typer.Exit(int(bool(outcome.failures)))


@app.command()
def compare(
    file: Annotated[
        str | None,
        typer.Argument(
            help="A scenario with the shared settings.", show_default="a small regression"
        ),
    ] = None,
    strategy: Annotated[
        list[str] | None,
        typer.Option(help="Such as cwtm, 'clipmean(radius=2)', Ours=mine.py:Rule."),
    ] = None,
    attack: Annotated[
        list[str] | None,
        typer.Option(
            help="Such as alie, optimal+ipm, drift.py:Drift.", show_default="the file's, or auto"
        ),
    ] = None,
    overrides: Overrides = None,
    seeds: Annotated[
        int | None,
        typer.Option(min=1, help="How many.", show_default="the file's; with no file, 3"),
    ] = None,
    metric: Ranked = None,
    tune: Annotated[
        bool, typer.Option("--tune", help="Pick each rate and radius on validation data.")
    ] = False,
    search: Search = None,
    trials: Annotated[
        int | None, typer.Option(help="Recipes that tuning tries.", show_default="12 for each key")
    ] = None,
    rate: Annotated[list[float] | None, typer.Option(help="A rate for tuning to try.")] = None,
    radius: Annotated[list[float] | None, typer.Option(help="A radius for tuning to try.")] = None,
    rows: Rows = None,
    columns: Columns = None,
    out: Out = None,
    dry_run: DryRun = False,
    engine: Engine = "local",
    device: Device = None,
    jobs: Jobs = None,
    threads: Threads = 1,
    ray: Ray = None,
    gpus: Gpus = 0,
    tensorboard: TensorBoard = False,
) -> None:
    """Run each rule against each attack. For several, repeat the option or use commas."""
    with _one_message():
        from fedpoison.cli import comparing, running
        from fedpoison.comparison.tuning import Tuning
        from fedpoison.sweeps.store.runs import Runtime, Store

        loaded = running.load(file, quick=False)[0] if file else None
        named = strategy or [], attack or []
        design = comparing.design(loaded, *named, overrides or [], seeds, rows, columns)
        tuning = None
        if tune or search or trials is not None or rate or radius:
            searched = comparing.searched(loaded, search or [])
            tuning = Tuning.of(searched, rate or (), radius or (), trials)
        store = Store(out or Path("results", Path(file).stem if file else "compare"))
        runtime = Runtime.of(engine, device, threads, ray, gpus, tensorboard)
        raise typer.Exit(
            comparing.run(design, store, runtime, jobs, dry=dry_run, tuning=tuning, metric=metric)
        )


@app.command()
def recommend(
    file: Annotated[str, typer.Argument(help="A scenario with the task and its attackers.")],
    overrides: Overrides = None,
    search: Search = None,
    trials: Annotated[int, typer.Option(help="How many recipes to try.")] = 40,
    minutes: Annotated[
        float | None, typer.Option(help="Try fewer, if it must end by then.")
    ] = None,
    seeds: Annotated[
        int | None,
        typer.Option(min=1, help="On which the winner is judged.", show_default="the file's, or 3"),
    ] = None,
    attack: Annotated[
        list[str] | None, typer.Option(help="To defend against.", show_default="auto")
    ] = None,
    metric: Ranked = None,
    out: Annotated[
        Path | None, typer.Option(help="The result folder.", show_default="results/recommend-NAME")
    ] = None,
    dry_run: DryRun = False,
    engine: Engine = "local",
    device: Device = None,
    jobs: Jobs = None,
    threads: Threads = 1,
    ray: Ray = None,
    gpus: Gpus = 0,
) -> None:
    """Search for the recipe with the best worst case, and say how to deploy it."""
    with _one_message():
        from fedpoison.cli import recommending, running
        from fedpoison.recommendation.running import Effort
        from fedpoison.sweeps.store.folder import check_spared
        from fedpoison.sweeps.store.runs import Runtime, Store

        loaded, name = running.load(file, quick=False)
        question = recommending.question(loaded, overrides or [], search or [], attack or [], seeds)
        store = Store(out or Path("results", f"recommend-{name}"))
        if Path(file).is_file():
            check_spared(Path(file), store.folder)
        runtime, effort = Runtime.of(engine, device, threads, ray, gpus), Effort(trials, minutes)
        raise typer.Exit(
            recommending.run(question, effort, metric, store, runtime, jobs, dry=dry_run)
        )


@app.command()
def check(
    rule: Annotated[str, typer.Argument(help="Such as mine.py:Rule, or 'nnm+cwtm(f=3)'.")],
    rounds: Annotated[int, typer.Option(help="To play, for a rule that keeps state.")] = 4,
) -> None:
    """Test a rule against the contract of rules. Exits with 1 if it breaks that."""
    with _one_message():
        from fedpoison.cli import checking

        raise typer.Exit(0 if checking.check(rule, rounds) else 1)


@app.command()
def report(
    folder: Annotated[Path, typer.Argument(help="A result folder.")],
    metric: Plotted = None,
    along: Along = None,
    lines: Lines = None,
    panels: Panels = None,
    rows: Rows = None,
    columns: Columns = None,
) -> None:
    """Make a folder's tables, figures and page again, from its stored runs."""
    with _one_message():
        from fedpoison.cli import running

        running.report(folder, running.plot(metric, along, lines, panels), rows, columns)


@app.command()
def audit(
    file: Annotated[Path, typer.Argument(help="A table: CSV, Excel, Parquet and others.")],
    label: Annotated[str, typer.Option(metavar="COLUMN", help="What the model predicts.")],
    model: Annotated[
        str | None,
        typer.Option(help="linear, logistic or softmax.", show_default="as the label is"),
    ] = None,
    strategy: Annotated[
        str, typer.Option(help="The rule: geomed, clipmean, cwmed or cwtm.")
    ] = "geomed",
    radius: Annotated[float | None, typer.Option(help="clipmean's.", show_default="1")] = None,
    target: Annotated[
        str, typer.Option(help="untrained, opposite, or a file of parameters.")
    ] = "untrained",
    rate: Annotated[
        float,
        typer.Option(min=0, max=1, help="Attackers for each honest participant, in the search."),
    ] = 0.05,
    drop: Annotated[list[str] | None, typer.Option(metavar="A,B", help="Leave these out.")] = None,
    categories: Annotated[
        list[str] | None, typer.Option(metavar="A,B", help="These numbers are only codes.")
    ] = None,
    columns: Annotated[
        str | None, typer.Option(metavar="A,B", help="All the names, if there is no header.")
    ] = None,
    missing: Annotated[
        str, typer.Option(help="fill the gaps, drop their rows, or refuse them.")
    ] = "fill",
    raw: Annotated[bool, typer.Option("--raw", help="No standardising, no intercept.")] = False,
    splits: Annotated[
        int, typer.Option(min=0, max=1000, help="Held-out splits. 0 skips the search.")
    ] = 3,
    rounds: Annotated[int, typer.Option(min=1, help="Of each run in the search.")] = 200,
    rows: Annotated[int, typer.Option(min=10, help="The most that the search uses.")] = 3000,
    out: Out = None,
    jobs: Jobs = None,
) -> None:
    """Count the attackers that can hold a table's model at a target, and find its best size."""
    with _one_message():
        from fedpoison.audit import dimensions, table
        from fedpoison.cli import auditing
        from fedpoison.sweeps.store.folder import check_spared
        from fedpoison.sweeps.store.runs import Store

        rule = auditing.resolve_rule(strategy, radius)
        names = [name.strip() for name in columns.split(",")] if columns else []
        loaded = table.load(
            file, label, model, drop or [], raw, names, categories=categories or [], missing=missing
        )
        store = Store(out or Path("results", f"audit-{file.stem}"))
        check_spared(file, store.folder)
        found = auditing.hold(loaded, rule, target, store)
        effort = dimensions.Effort(splits=splits, rounds=rounds, rows=rows)
        if splits and not auditing.search(loaded, rule, rate, effort, store, jobs, found):
            raise typer.Exit(1)


@app.command("list")
def list_names(
    kind: Annotated[
        str | None, typer.Argument(help="Such as scenarios, rules or attacks, or all.")
    ] = None,
) -> None:
    """List the names of scenarios, rules, attacks and more, or explain those of one kind."""
    with _one_message():
        from fedpoison.cli import listing

        listing.show(kind)


def run_script(file: str) -> None:
    """Give a scenario script the options of `fedpoison run`. Call it with `__file__`.

    It does not return, and loads the script anew. So it may stand above the script's other imports,
    and `--help` then answers at once.

    Examples:
        >>> if __name__ == "__main__":
        ...     run_script(__file__)
    """
    if "--help" in sys.argv and (about := sys.modules["__main__"].__doc__):
        typer.echo(about.strip())
    app(["run", file, *sys.argv[1:]], prog_name="fedpoison")


@cache
def _import_the_rest() -> None:
    """The collector would go through PyTorch's million objects again and again, for seconds."""
    gc.disable()
    try:
        import_module("fedpoison.cli.output")
    finally:
        gc.freeze()
        gc.enable()


@contextmanager
def _one_message(*, light: bool = False) -> Iterator[None]:
    try:
        if not light:
            _import_the_rest()
        with anchored(), warnings.catch_warnings():
            warnings.showwarning = lambda text, *_, **__: typer.echo(f"warning: {text}", err=True)
            yield
    except SystemExit as leaving:
        typer.echo(f"error: a plug-in failed: {cause_of(leaving)}", err=True)
        raise typer.Exit(1) from None
    except (ConfigError, OSError) as error:
        typer.echo(f"error: {error}", err=True)
        raise typer.Exit(2 if isinstance(error, ConfigError) else 1) from None
    except KeyboardInterrupt:
        typer.echo("Stopped. Finished runs are kept: the same command goes on from them.", err=True)
        raise typer.Exit(130) from None
