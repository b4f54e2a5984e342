"""Buffers, such as BatchNorm's statistics, are aggregated apart from the rows."""

from collections.abc import Sequence

import torch
from torch import Tensor

from fedpoison.gradients import Dense
from fedpoison.strategies.rule import Rule
from fedpoison.strategies.rules.mean import Mean, shares
from fedpoison.training.reply import Reply


def aggregated(rule: Rule, replies: Sequence[Reply]) -> Tensor | None:
    """`combined`, or None if no finite ones were sent.

    A participant whose row is not finite is left out here too.
    """
    kept, sizes = [], []
    for reply in replies:
        if reply.buffers is not None and reply.sizes is not None:
            finite = reply.rows.finite() & reply.buffers.isfinite().all(1)
            kept.append(reply.buffers[finite])
            sizes.append(reply.sizes[finite])
    if not sum(map(len, kept)):
        return None
    return combined(rule, torch.cat(kept), torch.cat(sizes))


def combined(rule: Rule, buffers: Tensor, sizes: Tensor | None) -> Tensor:
    """From a finite row for each participant: their mean under the mean, and else their median."""
    rows = Dense(buffers)
    if rule._weighs_by_size and not rule.wraps:
        return rows.mean() if sizes is None else rows.weighted_sum(shares(sizes))
    return rows.mean() if isinstance(rule, Mean) else rows.median()
