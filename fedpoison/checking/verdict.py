"""Try each property on some cases, and make a case that breaks one as small as it will go."""

import warnings
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from fedpoison.checking import properties
from fedpoison.checking.cases import Broken, Case, drawn
from fedpoison.checking.kappa import largest_kappa
from fedpoison.checking.properties import Property
from fedpoison.errors import ClientError, ConfigError, ConvergenceWarning, brief
from fedpoison.settings import chain_of
from fedpoison.settings.keys import show
from fedpoison.settings.plugins import explained
from fedpoison.strategies import Rule

_F, _DIMS, _MOST_ROWS, _MOST_ROUNDS = 2, (6, 3), 500, 1000
_TRIES = 400  # to make one case smaller


@dataclass(frozen=True)
class Finding:
    """How a rule fares on one property. If it fails, `case` is the smallest that was found."""

    name: str
    fault: str = ""
    case: Case | None = None
    exempt: str = ""

    def __str__(self) -> str:
        if self.case is None:
            return (
                f"skipped  {self.name}: {self.exempt}" if self.exempt else f"ok       {self.name}"
            )
        rounds = self.case.rounds.tolist()
        lines = [self.fault, f"The smallest input found has f = {self.case.f}, and these rows:"]
        lines += [
            (f"round {k}: " if len(rounds) > 1 else "") + str(rows)
            for k, rows in enumerate(rounds, 1)
        ]
        return "\n         ".join([f"FAILED   {self.name}", *lines])


@dataclass(frozen=True)
class Verdict:
    """What `check_rule` found. Printed, it has a line for each property."""

    case: Case
    findings: list[Finding]

    @property
    def holds(self) -> bool:
        return not any(finding.fault for finding in self.findings)

    @cached_property
    def kappa(self) -> float:
        """The largest robustness coefficient that a search finds: a lower bound on the rule's."""
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            return largest_kappa(self.case)

    def __str__(self) -> str:
        heading = f"{show(self.case.given)}, with f = {self.case.f} of n = {self.case.count} rows"
        return "\n".join([heading, *map(str, self.findings)])


def check_rule(rule: Any, *, rounds: int = 4) -> Verdict:
    """Test a rule against the contract of rules, and raise an AssertionError if it breaks that.

    In a pytest file, `def test_my_rule(): fp.check_rule(MyRule)` is all that it takes.

    Args:
        rule: as an experiment's `strategy`.
        rounds: for how many a rule that keeps state is played.

    Returns:
        What was found, with the robustness coefficient `kappa`.

    Examples:
        >>> import fedpoison as fp
        >>> fp.check_rule("cwmed").kappa > 0
        True
    """
    if not (verdict := judged(rule, rounds)).holds:
        raise AssertionError(str(verdict))
    return verdict


def judged(spec: Any, rounds: int) -> Verdict:
    """Play a rule on made-up rounds, and test each property that it owes."""
    if type(rounds) is not int or not 1 <= rounds <= _MOST_ROUNDS:
        raise ConfigError(f"rounds must be from 1 to {_MOST_ROUNDS:,}, not {brief(rounds)}")
    first = _first_case(Rule.resolve(spec), rounds)
    cases = [first.on(drawn(rounds, first.count, dim, seed)) for seed, dim in enumerate(_DIMS)]
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        findings = [_tried(properties.ANSWERS, cases)]
        if not findings[0].fault:  # else every other would fail for the same reason
            findings += [_tried(promise, cases) for promise in properties.OTHERS]
    return Verdict(first, findings)


def _first_case(rule: Rule, rounds: int) -> Case:
    """With the rule's own f if it has one, and as few rows as any built-in rule needs for that."""
    given = (getattr(link, "f", None) for link in chain_of(rule))
    f = next((finding for finding in given if type(finding) is int), _F)
    with explained(f"strategy {rule.title!r}", rule.code):
        told = rule.with_default_f(f)
        if count := next((n for n in range(4 * f + 3, _MOST_ROWS) if told.accepts(n)), None):
            return Case(rule, f, drawn(rounds, count, 1, 0))
    raise ConfigError(
        f"check tries from 4f + 3 to {_MOST_ROWS} rows, and {rule.title} takes none of those "
        f"counts with f = {f}"
    )


def _tried(promise: Property, cases: list[Case]) -> Finding:
    if reason := promise.exempt(cases[0].rule):
        return Finding(promise.name, exempt=reason)
    for case in cases:
        if fault := _fault(promise, case):
            return _shrunk(promise, case, fault)
    return Finding(promise.name)


def _shrunk(promise: Property, case: Case, fault: Exception) -> Finding:
    tries, smaller = 0, case.smaller()
    while tries < _TRIES and (tried := next(smaller, None)):
        if tried.is_playable:
            tries += 1
            if type(found := _fault(promise, tried)) is type(fault) and found:
                case, fault, smaller = tried, found, tried.smaller()
    return Finding(promise.name, str(fault), case)


def _fault(promise: Property, case: Case) -> Exception | None:
    try:
        promise.test(case)
    except (Broken, ClientError) as fault:
        return fault
    return None
