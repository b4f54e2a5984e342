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
from fedpoison.reports import sweep
from fedpoison.result import POISON_FILES
from fedpoison.settings import spelling
from fedpoison.sweeps import Scenario
from fedpoison.sweeps.outcome import Outcome
from fedpoison.sweeps.runner import run_cells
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


def run(scenario: Scenario, folder: Path, runtime: Runtime, jobs: int | None) -> Outcome:
    outcome = run_cells(scenario.cells(), Store(folder), runtime, jobs, sweep.describe(scenario))
    show(sweep.write(outcome, scenario.draw), outcome)
    return outcome


def show(report: sweep.Report, outcome: Outcome) -> None:
    console.print(*report.for_terminal)
    counts = report.table["status"].value_counts()
    console.print(", ".join(f"{n} {status}" for status, n in counts.items()))
    console.print("Wrote", *report.files)
    for message, count in Counter(outcome.failures.values()).items():
        Console(stderr=True).out(f"error in {count} of the runs: {message}", highlight=False)


def check_export(scenario: Scenario, kind: str) -> None:
    if f".{spelling(kind)}" not in POISON_FILES:
        raise unknown("format", kind, [suffix[1:] for suffix in POISON_FILES])
    if not any(c.experiment.level == "data" and c.experiment.poisons for c in scenario.cells()):
        raise ConfigError("--export-poisons needs runs with poisons and level = 'data'")


def export_poisons(outcome: Outcome, kind: str) -> None:
    folder = outcome.store.folder / "poisons"
    folder.mkdir(exist_ok=True)
    for key in filter(outcome.store.holds, {key for _, key in outcome.runs}):
        if (result := outcome.store.load(key)).poisons is not None:
            result.export_poisons(folder / f"{key}.{spelling(kind)}")
    console.print(f"Wrote {folder}, with a file for each `run` of results.csv that has poisons")
