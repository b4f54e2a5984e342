"""`fedpoison run` and `fedpoison report`"""

from collections.abc import Sequence
from pathlib import Path

from fedpoison import scenarios
from fedpoison.cli.output import console, show
from fedpoison.data.pictures import are_images
from fedpoison.errors import ConfigError, unknown
from fedpoison.result import POISON_FILES
from fedpoison.settings import parsing, plugins, spelling
from fedpoison.settings.keys import canonical
from fedpoison.support.files import as_typed
from fedpoison.sweeps import Scenario
from fedpoison.sweeps.execute.runner import run_cells
from fedpoison.sweeps.plan.plot import Plot
from fedpoison.sweeps.plan.scenario import read_toml
from fedpoison.sweeps.plan.sweep import runnable
from fedpoison.sweeps.store.outcome import Outcome
from fedpoison.sweeps.store.runs import Runtime, Store


def load(target: str, *, quick: bool) -> tuple[Scenario, str]:
    """The scenario, and its name."""
    path, scripts = Path(target), scenarios.built_in()
    if spelling(target) in scripts:
        scenario = scenarios.load(spelling(target)).scenario(quick)
    elif path.suffix.lower() == ".py":
        script = plugins.load_file(path)
        if not hasattr(script, "scenario"):
            raise ConfigError(f"{path} must define a function `scenario(quick)`")
        with plugins.explained(path.name, script.scenario):
            scenario = script.scenario(quick)
    elif not path.suffix and not path.is_file():
        raise unknown("scenario", target, scripts)
    elif quick:
        raise ConfigError(
            "--quick is for scenario scripts. Use --set to make a file's runs smaller."
        )
    else:
        scenario = read_toml(path)
    return scenario, spelling(path.stem)


def overridden(scenario: Scenario, overrides: Sequence[str]) -> Scenario:
    """With each `--set` applied in turn."""
    for override in overrides:
        scenario = scenario.override(*parsing.override(override))
    return scenario


def worth_saying(overrides: Sequence[str], before: Scenario, after: Scenario) -> list[str]:
    """Without those of keys that were swept and still are, whose values a report shows anyway."""
    swept = [
        {canonical(key) for key, values in panel.axes.items() if len(values) > 1}
        for panel in [*before.panels, *after.panels]
    ]

    def is_shown(override: str) -> bool:
        key, _ = parsing.override(override)
        return all(canonical(key) in keys for keys in swept)

    return [override for override in overrides if not is_shown(override)]


def run(
    scenario: Scenario,
    name: str,
    changed: Sequence[str],
    store: Store,
    runtime: Runtime,
    jobs: int | None,
) -> Outcome:
    """Train what the folder lacks, then write and print the report."""
    from fedpoison.reports import sweep  # Matplotlib is slow to import, and --dry-run needs none

    scenario.check_plot(plan := scenario.plan())
    outcome = run_cells(plan, store, runtime, jobs, sweep.study_of(scenario, name, changed))
    if scenario.tabulate:
        outcome = sweep.tabulated(outcome, scenario.tabulate)
    show(sweep.report(outcome, Plot(), scenario.draw), outcome)
    return outcome


def plot(metric: str | None, along: str | None, lines: str | None, panels: str | None) -> Plot:
    """From the four options of that name."""
    return Plot(metric=metric, along=along, lines=lines, panels=panels or ())


def report(folder: Path, plot: Plot, rows: str | None, columns: str | None) -> None:
    """From its stored runs alone."""
    from fedpoison.stored import reported  # Matplotlib is slow to import

    show(*reported(Outcome.read(folder), plot, rows or (), columns or ()))


def check_export(scenario: Scenario, kind: str) -> None:
    """Before training, that there will be poisoned data to export in this format."""
    if f".{spelling(kind)}" not in POISON_FILES:
        raise unknown("format", kind, [suffix[1:] for suffix in POISON_FILES])
    experiments = [cell.experiment for cell in runnable(scenario.plan())]
    if not any(e.threat.keeps_poisons for e in experiments):
        raise ConfigError("--export-poisons needs runs with poisons and level = 'data'")
    if spelling(kind) == "png" and not all(are_images(e.data.shape) for e in experiments):
        raise ConfigError("--export-poisons png needs data that are images")


def export_poisons(outcome: Outcome, kind: str) -> None:
    """A file for each run that has poisoned data."""
    folder = outcome.store.folder / "poisons"
    folder.mkdir(exist_ok=True)
    for key in filter(outcome.store.holds, {key for _, key in outcome.runs}):
        if (result := outcome.store.load(key)).poisons is not None:
            result.export_poisons(folder / f"{key}.{spelling(kind)}")
    console.print(
        f"Wrote {as_typed(folder)}, with a file for each `run` of results.csv that has poisons"
    )
