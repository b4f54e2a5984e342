"""`fedpoison recommend`"""

from collections.abc import Sequence
from dataclasses import replace

from fedpoison.cli import comparing, output, running
from fedpoison.errors import ConfigError
from fedpoison.recommendation import report
from fedpoison.recommendation import running as recommending
from fedpoison.recommendation.question import Question
from fedpoison.settings import parsing
from fedpoison.settings.keys import unlabelled, value_at
from fedpoison.sweeps import Scenario
from fedpoison.sweeps.store.runs import Runtime, Store

_USUAL_SEEDS = 3


def question(
    scenario: Scenario,
    overrides: Sequence[str],
    search: Sequence[str],
    attacks: Sequence[str],
    seeds: int | None,
) -> Question:
    """The rules that a file sweeps are those among which to choose."""
    base, *others = running.overridden(scenario, overrides).panels
    if others:
        raise ConfigError(f"a recommendation is for one task, but there are {len(others) + 1}")
    axes, searched = dict(base.axes), comparing.searched(scenario, search)
    if rules := axes.pop("strategy", None):
        searched = {"strategy": [unlabelled("strategy", rule) for rule in rules]} | searched
    own = [*axes.pop("attack", filter(None, [value_at(base.settings, "attack")]))]
    base = replace(
        base, axes=axes, seeds=seeds or (_USUAL_SEEDS if base.seeds == 1 else base.seeds)
    )
    return Question(base, parsing.components(attacks) or recommending.with_auto(own), searched)


def run(
    asked: Question,
    effort: recommending.Effort,
    metric: str | None,
    store: Store,
    runtime: Runtime,
    jobs: int | None,
    *,
    dry: bool,
) -> int:
    """The command's exit status."""
    if dry:
        plan = recommending.plan(asked, effort, metric)
        return 0 if output.dry_run(plan, store, runtime, jobs) else 2
    _, outcome = recommending.run(asked, effort, metric, store, runtime, jobs)
    output.show(report.report(outcome), outcome)
    return int(bool(outcome.failures))
