"""The contract of rules. Each property raises Broken where a case shows that it does not hold."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import torch
from torch import Tensor

from fedpoison.checking.cases import Broken, Case
from fedpoison.errors import ClientError
from fedpoison.gradients import Dense, Gradients, Outer, Repeated, Stacked
from fedpoison.gradients.forms.factored import Factored
from fedpoison.gradients.forms.indexed import Indexed
from fedpoison.settings.plugins.digests import held
from fedpoison.strategies import Claims, Rule
from fedpoison.support import trees

_HUGE, _BOUND = 1e30, 1e15
_NUDGE, _NEAR = 1e-11, 1e-4
_CLOSE = {torch.float64: 1e-7, torch.float32: 1e-3}


@dataclass(frozen=True)
class Property:
    """`exempt` gives the reason why a rule is not held to it, if there is one."""

    name: str
    test: Callable[[Case], None]
    exempt: Callable[[Rule], str] = lambda rule: ""


def _show(answers: Tensor) -> str:
    return "[" + ", ".join(f"{value:.4g}" for value in answers.tolist()) + "]"


def _agree(found: Tensor, expected: Tensor, how: str, *, exactly: bool = False) -> None:
    """Both have an answer for each round."""
    tolerance = 0 if exactly else _CLOSE[found.dtype]
    close = torch.isclose(found, expected.to(found), rtol=tolerance, atol=tolerance).all(1)
    for round in (~close).nonzero()[:1, 0].tolist():
        when = f" in round {round + 1}" if len(found) > 1 else ""
        raise Broken(f"{how}, it gives {_show(found[round])}{when}, not {_show(expected[round])}")


def _answers(case: Case) -> None:
    if not (answers := case.play()).isfinite().all():
        raise Broken(f"it gives {_show(answers[~answers.isfinite().all(1)][0])} for finite rows")


def _changes_nothing(case: Case) -> None:
    state = None
    for round, rows in enumerate(case.rounds.clone(), 1):
        context = case.context(round)
        told = {
            f"context.{key}": value
            for key, value in vars(context).items()
            if torch.is_tensor(value)
        }
        inputs = {"the rows": rows, "its state": state, **told}
        before = {name: _fingerprint(tensor) for name, tensor in inputs.items()}
        state = case.step(Dense(rows), state, context).state
        for name, tensor in inputs.items():
            if _fingerprint(tensor) != before[name]:
                raise Broken(f"it changes {name} in round {round}")


def _fingerprint(tree: Any) -> Any:
    try:
        return {key: array.tobytes() for key, array in trees.flatten(tree).items()}
    except TypeError:
        return held(tree)


def _repeats(case: Case) -> None:
    first = case.play()
    _agree(case.play(), first, "when it is asked again", exactly=True)
    if not case.rule.draws_at_random:
        how = "it does not say `draws_at_random = True`, but with another seed"
        _agree(case.play(seed=1), first, how, exactly=True)


def _ignores_order(case: Case) -> None:
    expected, places = case.play(), torch.arange(case.count)
    for order in (places.flip(0), places.roll(1), (7 * places % 5).argsort(stable=True)):
        moved = case.on(case.rounds[:, order]).play(senders=order)
        _agree(moved, expected, f"with the rows in the order {order.tolist()}")


def _ignores_names(case: Case) -> None:
    ids = torch.tensor([2**63 - 1, -(2**63), *range(5, 5 - case.count, -1)])[: case.count]
    _agree(case.play(ids=ids), case.play(), f"with the ids {ids.tolist()}")


def _forms(rows: Tensor) -> Iterator[tuple[str, Gradients]]:
    """Matrices that are made of these numbers, as runs make them."""
    count, pair = len(rows), rows[:, :2].roll(1, 0)
    yield "a linear model's factors", Outer(pair, rows)
    yield "a network's factors", Factored([Outer(pair, rows), Dense(rows)])
    yield "a few distinct rows", Indexed(rows, torch.arange(count).clamp(min=min(1, count - 1)))
    yield "honest rows over a poison", Stacked([Dense(rows[1:]), Repeated(rows[0], 1)])


def _takes_every_form(case: Case) -> None:
    for dtype in _CLOSE:
        for named in zip(*map(_forms, case.rounds.to(dtype)), strict=True):
            (name, *_), forms = zip(*named, strict=True)
            written = case.on(torch.stack([form.dense() for form in forms]))
            _agree(written.play(forms), written.play(), f"on {name} in {dtype}")


def _drops_nan(case: Case) -> None:
    spoilt = case.rounds[:, :1].expand(-1, 2, -1) * torch.tensor([[torch.nan], [torch.inf]])
    more = case.on(torch.cat([spoilt[:, :1], case.rounds, spoilt[:, 1:]], dim=1))
    found = more.play(senders=torch.arange(-1, case.count + 1))
    _agree(found, case.play(), "after a row of NaN and before one of infinities")
    lacking = case.rounds.clone()
    lacking[len(lacking) // 2, : case.f] = torch.nan  # so that it has fewer rows than it expects
    if case.rule.fitted_to(left := case.count - case.f).accepts(left):
        _answers(case.on(lacking))


def _takes_identical_rows(case: Case) -> None:
    for size in (1, 0):
        same = case.on(size * case.rounds[:1, :1].expand_as(case.rounds))
        try:
            _answers(same)
        except (Broken, ClientError) as broken:
            raise Broken(f"if every row is {_show(same.rounds[0, 0])}, {broken}") from None
        if Claims.UNANIMOUS in case.rule.claims:
            _agree(same.play(), same.rounds[:, 0], f"if every row is {_show(same.rounds[0, 0])}")


def _takes_ties(case: Case) -> None:
    """Attackers often send one row. Its copies must count as rows that are nearly alike do."""
    nudges = 1 + _NUDGE * torch.linspace(-1, 1, case.rounds.shape[2]).double().cos()
    for place in range(case.count if case.count > 1 else 0):
        tied, twin = case.rounds.clone(), (place + 1) % case.count
        tied[:, twin] = tied[:, place]
        found, nearly = case.on(tied).play(), []
        for factors in nudges, 1 / nudges:
            apart = tied.clone()
            apart[:, twin] *= factors
            nearly.append(case.on(apart).play())
        if not any(torch.allclose(found, other, _NEAR, _NEAR) for other in nearly):
            how = f"if row {twin} is just row {place}, and not nearly so"
            _agree(found, nearly[0], how, exactly=True)


def _takes_no_attackers(case: Case) -> None:
    if (alone := replace(case, f=0)).is_playable:
        _answers(alone)


def _resumes(case: Case) -> None:
    def stored(state: Any) -> Any:
        try:
            arrays = {key: array.copy() for key, array in trees.flatten(state).items()}
        except TypeError as error:
            raise Broken(f"its state fits in no checkpoint: {error}") from None
        return trees.unflatten(arrays, torch.device("cpu"))

    _agree(case.play(between=stored), case.play(), "from a saved copy of its state", exactly=True)


def _is_bounded(case: Case) -> None:
    f, turns = case.f, torch.arange(case.f)[:, None]
    poisons = {
        f"{_HUGE:g}": torch.tensor(_HUGE),
        f"{-_HUGE:g}": torch.tensor(-_HUGE),
        f"{_HUGE:g} and {-_HUGE:g} in turn": _HUGE * (-1.0) ** turns,
        f"{_HUGE:g} times themselves": _HUGE * case.rounds[:, :f],
    }
    for (name, poison), first in product(poisons.items(), (True, False)):
        rounds = case.rounds.clone()
        rounds[:, slice(f) if first else slice(case.count - f, None)] = poison
        for answer in case.on(rounds).play():
            if not answer.norm() < _BOUND:
                which = f"the {'first' if first else 'last'} {f} of these rows"
                raise Broken(f"with {which} set to {name}, it gives {_show(answer)}")


ANSWERS = Property("gives a finite vector", _answers)
OTHERS = [
    Property("changes neither its input nor its state", _changes_nothing),
    Property("repeats its answer", _repeats),
    Property(
        "ignores the order of the rows",
        _ignores_order,
        lambda rule: "it draws at random" * rule.draws_at_random,
    ),
    Property("ignores the values of ids", _ignores_names),
    Property("takes every gradient form and dtype", _takes_every_form),
    Property("leaves out rows with NaN", _drops_nan),
    Property("takes identical rows", _takes_identical_rows),
    Property("takes rows that tie", _takes_ties),
    Property("takes f = 0", _takes_no_attackers),
    Property("resumes from saved state", _resumes),
    Property(
        "stays bounded beside f huge rows",
        _is_bounded,
        lambda rule: "it does not claim that" if Claims.BOUNDED not in rule.claims else "",
    ),
]
