"""`fedpoison run`"""

import tomllib
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rich.console import Console

from fedpoison import plugins, scenarios
from fedpoison.engines.preflight import resolve_device
from fedpoison.errors import ConfigError, unknown
from fedpoison.reports import curves, layout, style, tables
from fedpoison.settings import spelling
from fedpoison.sweeps import Scenario
from fedpoison.sweeps.runner import Outcome, run_cells
from fedpoison.sweeps.scenario import read_toml
from fedpoison.sweeps.store import Runtime, Store

console = Console(markup=False, highlight=False, soft_wrap=True, emoji=False)


def load(target: str, *, quick: bool, overrides: Sequence[str]) -> tuple[Scenario, str]:
    """The scenario, and the name of its result folder."""
    path, scripts = Path(target), scenarios.built_in()
    if spelling(target) in scripts:
        scenario = scenarios.load(spelling(target)).scenario(quick)
    elif path.suffix.lower() == ".py":
        script = plugins.load_file(path)
        if not hasattr(script, "scenario"):
            raise ConfigError(f"{path} must define a function `scenario(quick)`")
        scenario = script.scenario(quick)
    elif not path.suffix and not path.is_file():
        raise unknown("scenario", target, scripts)
    elif quick:
        raise ConfigError(
            "--quick is for scenario scripts. Use --set to make a file's runs smaller."
        )
    else:
        scenario = read_toml(path)
    for override in overrides:
        scenario = scenario.override(*parse_override(override))
    return scenario, spelling(path.stem)


def parse_override(text: str) -> tuple[str, Any]:
    key, equals, value = text.partition("=")
    if not (key.strip() and equals and value.strip()):
        raise ConfigError(f"--set takes KEY=VALUE, not {text!r}")
    return key, _parse_value(value.strip())


def _parse_value(text: str) -> Any:
    """A TOML value, whose strings may have lost their quotes to the shell."""
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError as error:
        if "{" in text:
            raise ConfigError(f"--set cannot read the table {text}: {error}") from None
    if text.startswith("[") and text.endswith("]"):
        return [_parse_value(item.strip()) for item in text[1:-1].split(",")]
    return None if text.lower() == "none" else text


def runtime(engine: str, device: str | None, threads: int) -> Runtime:
    return Runtime(engine=spelling(engine), device=str(resolve_device(device)), threads=threads)


def run(scenario: Scenario, folder: Path, runtime: Runtime, jobs: int | None) -> bool:
    """Whether every run gave a result."""
    outcome = run_cells(scenario.cells(), Store(folder), runtime, jobs)
    _report(outcome, scenario)
    for message, count in Counter(outcome.failures.values()).items():
        Console(stderr=True).out(f"error in {count} of the runs: {message}", highlight=False)
    return not outcome.failures


def _report(outcome: Outcome, scenario: Scenario) -> None:
    table, store = outcome.table(), outcome.store
    written = [tables.write_csv(table, store.folder / "results.csv")]
    finished = table[table["status"] != "failed"]
    if len(finished):
        metric = scenario.metric or layout.main_metric(table)
        panels = layout.lay_out(finished, outcome.swept)
        for panel in panels:
            console.print(tables.summary(panel, metric))
        with style.styled():
            figure = curves.draw(
                panels, metric, scenario.title, lambda key: store.load(key).history
            )
            written += style.save(figure, store.folder)
    console.print(
        ", ".join(f"{n} {status}" for status, n in table["status"].value_counts().items())
    )
    console.print("Wrote", *written)
