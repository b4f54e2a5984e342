"""The next model, from those that the clients have returned."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from fedpoison.gradients import Dense
from fedpoison.strategies.context import Context
from fedpoison.strategies.flower.layers import Arrays, Layers, as_real
from fedpoison.strategies.flower.roles import Roles
from fedpoison.strategies.flower.server_optimizer import ServerOptimizer
from fedpoison.strategies.rule import Rule
from fedpoison.strategies.shuffling import apply_blindly
from fedpoison.strategies.tools.buffers import combined

_SPAN_ENTRIES = 1 << 18  # so that a span of the rows stays in the cache


class Step(NamedTuple):
    """The new weights, and the rest of the rule's answer."""

    arrays: dict[str, np.ndarray]
    state: Any
    weights: Tensor | None
    rejected: Tensor | None


def of_weights(
    rule: Rule,
    layers: Layers,
    models: Sequence[Arrays],
    state: Any,
    context: Context,
    optimizer: ServerOptimizer | None,
) -> Step | None:
    """None if the models, whose changes must be finite, are too few for the rule.

    A rule that takes each coordinate by itself gets a few at a time, so no row is written out.
    """
    width = layers.dim
    if vars(type(rule)).get("_by_coordinate"):  # a subclass may do otherwise
        width = max(1, _SPAN_ENTRIES // len(models))
    else:
        context = replace(context, parameters=layers.flat())
    arrays, parts, spans = layers.empty(), [], []
    for start in range(0, layers.dim, width):
        rows = Dense(layers.changes(models, span := slice(start, start + width)))
        rows._known_finite = True
        if (result := apply_blindly(rule, rows, state, context)) is None:
            return None
        if optimizer:
            spans.append(result.vector)
        else:
            layers.write(result.vector, arrays, span)
        if (weights := result._weights_or_shares(len(models))) is not None:
            parts.append(weights * (rows.dim / layers.dim))
    assert result is not None
    if optimizer:
        aggregate = torch.cat(spans)  # which must not reach its state unless it is finite
        is_finite = aggregate.isfinite().all()
        model = (
            optimizer.stepped(layers.flat(), aggregate, context.round) if is_finite else aggregate
        )
        arrays = layers.named(model)
    return Step(arrays, result.state, torch.stack(parts).sum(0) if parts else None, result.rejected)


@np.errstate(all="ignore")
def of_buffer(
    rule: Rule,
    key: str,
    ours: np.ndarray,
    roles: Roles,
    models: Sequence[Arrays],
    sizes: Tensor | None,
) -> np.ndarray:
    """As a simulation's server would combine it."""
    theirs = [model[key] for model in models]
    if all(array is ours or np.array_equal(array, ours) for array in theirs):
        return ours
    if key in roles.ordered:
        return np.asarray(np.sort(theirs, axis=0)[len(theirs) // 2], ours.dtype)
    rows = np.stack([as_real(array).reshape(-1) for array in theirs], dtype=np.float64)
    values = combined(rule, torch.from_numpy(rows), sizes).numpy()
    values = values.clip(min=0) if key in roles.variances else values
    values = values.view(np.complex128) if ours.dtype.kind == "c" else values
    whole = values if ours.dtype.kind in "fc" else np.floor(values + 1e-6)
    return whole.astype(ours.dtype).reshape(ours.shape)
