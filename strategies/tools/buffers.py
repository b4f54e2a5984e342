"""Buffers, such as BatchNorm's statistics, are aggregated apart from the rows."""

from torch import Tensor

from fedpoison.gradients import Dense
from fedpoison.strategies.rule import Rule
from fedpoison.strategies.rules.mean import Mean, shares


def combined(rule: Rule, buffers: Tensor, sizes: Tensor | None) -> Tensor:
    """From a finite row for each participant: their mean under the mean, and else their median."""
    rows = Dense(buffers)
    if rule._weighs_by_size and not rule.wraps:
        return rows.mean() if sizes is None else rows.weighted_sum(shares(sizes))
    return rows.mean() if isinstance(rule, Mean) else rows.median()
