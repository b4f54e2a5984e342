"""A rule must not learn who attacks from where their rows stand."""

from dataclasses import replace
from typing import Any

import torch

from fedpoison.gradients import Gradients
from fedpoison.gradients.forms.shuffled import Shuffled
from fedpoison.settings import chain_of, plugins
from fedpoison.strategies.context import Context
from fedpoison.strategies.rule import Aggregate, Rule
from fedpoison.support.streams import torch_stream


def ignores_order(rule: Rule) -> bool:
    """Whether our tests show that of every link. They cannot for a user's class."""
    return all(
        plugins.is_built_in(link.code) and not link._leans_on_order for link in chain_of(rule)
    )


def apply_blindly(
    rule: Rule, gradients: Gradients, state: Any, context: Context
) -> Aggregate | None:
    """`rule.apply`, on a seeded shuffle of the rows unless their order cannot matter.

    A rule that has a state keeps its first order, since it may remember the rows by their places.
    """
    if ignores_order(rule):
        return rule.apply(gradients, state, context)
    stream = torch_stream(context.seed, "order of rows", context.round if state is None else 1)
    order = torch.randperm(len(gradients), generator=stream).to(gradients.device)
    rows = Shuffled(gradients, order)
    result = rule.apply(rows, state, context.selecting(order))
    if result is None:
        return None
    weights, rejected, shares = result.weights, result.rejected, result._shares

    def shares_in_order() -> torch.Tensor:
        found = result._weights_or_shares(len(rows))
        return order[:0] if found is None else rows.unshuffled(found)

    return replace(
        result,
        weights=None if weights is None else rows.unshuffled(weights),
        rejected=None if rejected is None else rows.unshuffled(rejected),
        _shares=shares and shares_in_order,
    )
