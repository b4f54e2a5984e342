"""Search for a recipe and judge it, from Python or from the command."""

import time
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from html import escape
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd
import torch

from fedpoison import metrics
from fedpoison.comparison import running as comparing
from fedpoison.comparison import tuning
from fedpoison.comparison.design import NO_ATTACK
from fedpoison.comparison.search import Candidate, Search
from fedpoison.comparison.space import PRE_RULE, RADIUS, RULE, Recipe, Span
from fedpoison.comparison.suites import named_or_auto
from fedpoison.comparison.trials import Trials
from fedpoison.errors import ClientError, ConfigError, brief
from fedpoison.experiment import Experiment
from fedpoison.recommendation import flower_lines, report, scenario_file
from fedpoison.recommendation.question import Question
from fedpoison.recommendation.variants import RECOMMENDED, variants
from fedpoison.reports import layout
from fedpoison.reports.report import publish
from fedpoison.settings.keys import canonical, show
from fedpoison.support.files import anchored
from fedpoison.sweeps import Sweep
from fedpoison.sweeps.execute.runner import run_cells
from fedpoison.sweeps.plan.sweep import Broken, Cell
from fedpoison.sweeps.store.outcome import Outcome
from fedpoison.sweeps.store.runs import Runtime, Store
from fedpoison.sweeps.store.study import TRIALS, RecommendationStudy

SCENARIO, FLOWER = "recommended.toml", "recommended.py"
_FINALISTS = 10


@dataclass(frozen=True)
class Effort:
    """How many recipes to try, unless the search and the judging would then outlast `minutes`."""

    trials: int
    minutes: float | None = None

    def __post_init__(self) -> None:
        tuning.checked_trials(self.trials)
        if self.minutes is not None and not (
            isinstance(self.minutes, int | float) and self.minutes > 0
        ):
            raise ConfigError(f"minutes must be a number above 0, not {brief(self.minutes)}")


@dataclass(frozen=True)
class Recommendation:
    """What `recommend` found. Printing it gives the findings in plain words.

    Attributes:
        experiment: the recipe, under the attack that harms it most.
        recipe: the keys that were chosen.
        table: a row for each recipe that was judged, with its `clean` and `worst` results.
        trials: a row for each run of the search.
        scenario: the text of a scenario file.
        flower: the Python code that deploys it.
        findings: the report's sentences.
    """

    experiment: Experiment = field(repr=False)
    recipe: Recipe
    table: pd.DataFrame = field(repr=False)
    trials: pd.DataFrame = field(repr=False)
    scenario: str = field(repr=False)
    flower: str = field(repr=False)
    findings: Sequence[str] = field(default=(), repr=False)

    def __str__(self) -> str:
        return "\n\n".join(self.findings)

    def _repr_html_(self) -> str:
        return "".join(f"<p>{escape(finding)}</p>" for finding in self.findings)


def recommend(
    settings: Experiment | Mapping[str, Any],
    *,
    trials: int = 40,
    seeds: int | Sequence[int] = 3,
    search: Mapping[str, Any] | None = None,
    minutes: float | None = None,
    attacks: Sequence[Any] | None = None,
    metric: str | None = None,
    out: str | Path | None = None,
    engine: str = "local",
    device: str | torch.device | None = None,
    jobs: int | None = None,
    threads: int = 1,
    ray: str | None = None,
    gpus: float = 0.0,
) -> Recommendation:
    """Search for the recipe with the best worst case, and judge it on new seeds.

    The keywords that are not listed here are the options of `fedpoison run` of the same names.

    Args:
        settings: the task and its attackers. Any rule, rate or momentum is your own recipe.
        trials: how many recipes to try.
        seeds: those on which the winner is judged: a count, or a list.
        search: dotted keys to fix or to add. Each has one value, a list, or a range such as
            `{"low": 0.01, "high": 1}`.
        minutes: fewer recipes are tried, if that is needed to end by then.
        attacks: by default `auto`, and any attack that the settings have.
        metric: what is ranked.
        out: a folder in which to keep the runs and the report. A second call goes on from them.

    Returns:
        The recipe as an `experiment`, with how it did and how to deploy it.

    Examples:
        >>> import fedpoison as fp
        >>> task = {"data": "logistic", "model": "logistic", "sources": 20, "poisons": "20%"}
        >>> found = fp.recommend(task, trials=20)  # doctest: +SKIP
        >>> fp.run(found.experiment).metrics  # doctest: +SKIP
    """
    settings = settings._as_given() if isinstance(settings, Experiment) else settings
    if attacks is None:
        attacks = with_auto([v for key, v in settings.items() if canonical(key) == "attack"])
    effort = Effort(trials, minutes)
    with anchored(), ExitStack() as stack:
        listed = [attacks] if isinstance(attacks, str) else attacks
        question = Question(Sweep(settings=settings, seeds=seeds), listed, search)
        store = Store(Path(out or stack.enter_context(TemporaryDirectory())))
        runtime = Runtime.of(engine, device, threads, ray, gpus)
        found, outcome = run(question, effort, metric, store, runtime, jobs, is_kept=bool(out))
        for message in dict.fromkeys(outcome.failures.values()):
            warnings.warn(message, stacklevel=2)
        made = report.report(outcome)
        if out:
            publish(made, outcome)
        return replace(found, findings=made.findings)


def with_auto(named: Sequence[Any]) -> list[Any]:
    """A recipe that stops one attack is not safe, so a task's own attacks only join the suite."""
    listed = named_or_auto(named)
    has_suite = any(str(show(spec)).strip().lower().startswith("auto") for spec in listed)
    return listed if has_suite else ["auto", *listed]


def plan(question: Question, effort: Effort, metric: str | None) -> list[Cell | Broken]:
    """About as many runs as `run` will do, of the same sizes."""
    search = _search(question, effort)
    entries = tuning.first_runs(question.for_trials, [search])
    _check_tried(search)
    entries += variants(question, search.candidates[-1].recipe).entries
    comparing.terms(question.for_judging.base, metric, entries)
    return entries


def run(
    question: Question,
    effort: Effort,
    metric: str | None,
    store: Store,
    runtime: Runtime,
    jobs: int | None,
    *,
    is_kept: bool = True,
) -> tuple[Recommendation, Outcome[RecommendationStudy]]:
    """Unless the folder `is_kept`, the scenario's paths start at the current one."""
    design, row, start = question.for_judging, question.row, time.monotonic()
    terms = comparing.terms(design.base, metric, [Cell({}, question.own)])
    study = RecommendationStudy(**terms, files=(TRIALS,))
    search, trials = _search(question, effort), Trials(store, runtime, jobs, study)

    def has_time() -> bool:
        recipes = (len(question.space.dimensions) + 6) * design.base.seed_count + _FINALISTS // 2
        to_come = recipes * len(design.columns(row)) * trials.seconds_a_run
        return effort.minutes is None or time.monotonic() - start + to_come < 60 * effort.minutes

    with metrics.higher_is_better(study.rising):
        tuner = tuning.Tuner(question.for_trials, [search], trials, study.metric)
        tuner.run(has_time)
        _check_tried(search)
        ranked = sorted(search.candidates, key=Candidate.place)
        winner = tuner.confirmed(ranked[: min(_FINALISTS, max(3, len(ranked) // 4))])
        if winner.worst_attack is None:
            raise ClientError(next(iter(trials.failures.values()), "no attack was delivered"))
        judged = variants(question, winner.recipe)
        study = replace(
            study,
            recipe=_shown(question, winner.recipe),
            **{name: getattr(judged, name) for name in ("undone", "sizes", "attackers")},
            notes=tuple(_notes(question, search, winner, effort, trials)),
        )
        outcome = run_cells(judged.entries, store, runtime, jobs, study)
        if layout.stored(outcome.table()).empty:
            raise ClientError(next(iter(outcome.failures.values())))
        verdicts = report.Verdicts(outcome)
        attack = verdicts.worst_attack(RECOMMENDED) or next(iter(design.attacks))
        table = verdicts.table
    settings = dict(design.settings(row, attack, winner.recipe))
    if "diagnostics" not in design.base.settings:
        del settings["diagnostics"]
    experiment = Experiment(**settings)
    scenario = scenario_file.written(settings, store.folder if is_kept else None)
    listings = {SCENARIO: scenario, FLOWER: flower_lines.written(experiment)}
    outcome = replace(outcome, study=replace(outcome.study, listings=listings))
    outcome.save()
    found = Recommendation(experiment, winner.recipe, table, trials.table, *listings.values())
    return found, outcome


def _search(question: Question, effort: Effort) -> Search:
    return tuning.search_of(question.for_trials, question.row, question.space, effort.trials)


def _check_tried(search: Search) -> None:
    if not search.candidates:
        raise ConfigError(f"no recipe of the search can be run: {search.refusal}")


def _shown(question: Question, recipe: Recipe) -> dict[str, str]:
    """The rule first, as one chain."""
    rule = question.for_judging.experiment(question.row, NO_ATTACK, recipe).strategy
    others = {key: value for key, value in recipe.items() if key not in (RULE, PRE_RULE, RADIUS)}
    return {key: str(show(value)) for key, value in {RULE: rule, **others}.items()}


def _notes(
    question: Question, search: Search, winner: Candidate, effort: Effort, trials: Trials
) -> Iterator[str]:
    suite, tried = question.for_judging.suite, len(search.candidates)
    against = f"auto, version {suite.version}" if suite.version else "the attacks that you gave"
    cut = f", of {effort.trials:,} that the time did not allow" if tried < search.trials else ""
    yield (
        f"The search tried {tried:,} recipes{cut}, against {against}. Other attacks may do more "
        "harm, and other recipes may do better."
    )
    if not any(key.startswith("model") for key in question.space.dimensions):
        yield (
            "The model's size was not searched. For that, give your model a keyword `width`, or "
            "search the key that sets its size."
        )
    ranges = {key for key, d in question.space.dimensions.items() if isinstance(d, Span)}
    if ends := [key for key in question.space.at_an_end(winner.proposed) if key in ranges]:
        yield f"The choice of {', '.join(ends)} is at an end of its range: search a wider one."
    for attack, reason in suite.skipped.items():
        yield f"auto skipped {attack}: {reason}."
    for failure in dict.fromkeys(trials.failures.values()):
        yield f"Some recipes failed, and came last: {failure}"
