"""Whether a classifier's outputs are scores, probabilities or the logarithms of probabilities."""

import math
from collections.abc import Callable
from typing import Literal

import torch
from torch import Tensor

Scale = Literal["scores", "probabilities", "log-probabilities"]

EVEN_ODDS: dict[Scale, float] = {
    "scores": 0.0,
    "probabilities": 0.5,
    "log-probabilities": math.log(0.5),
}

# Autograd's names for steps after which a probability is still one.
_NEUTRAL = {"View", "UnsafeView", "ReshapeAlias", "Squeeze", "Unsqueeze", "Select", "Slice"}
_NEUTRAL |= {"Permute", "Transpose", "Clone", "ToCopy", "Alias", "Clamp", "Mean"}
_SIGMOIDS = (["Sigmoid"], ["Hardsigmoid"], ["Softmax"], ["Mul", "Reciprocal", "Add", "Exp"])


def of_outputs(outputs: Tensor) -> Scale:
    """Of a module's outputs, which have a last axis of classes, and autograd's record.

    Several log-probabilities are scores as well, and need not be told from them.
    """
    are_shares = bool(((outputs >= 0) & (outputs <= 1)).all())
    if outputs.shape[-1] > 1:
        sum_to_one = are_shares and bool(((outputs.double().sum(-1) - 1).abs() < 1e-5).all())
        return "probabilities" if sum_to_one else "scores"
    return _after(_last_steps(outputs)) if are_shares or (outputs <= 0).all() else "scores"


def _last_steps(outputs: Tensor) -> list[str]:
    """The names of the last few operations that made them, the last first."""
    steps: list[str] = []
    node = outputs.grad_fn
    while node is not None and len(steps) < 5:
        if (name := node.name().partition("Backward")[0]) not in _NEUTRAL:
            steps.append(name)
        parents = [parent for parent, _ in node.next_functions if parent is not None]
        node = parents[0] if len(parents) == 1 else None
    return steps


def _after(steps: list[str]) -> Scale:
    if any(steps[: len(sigmoid)] == sigmoid for sigmoid in _SIGMOIDS):
        return "probabilities"
    if steps[:1] in (["LogSigmoid"], ["LogSoftmax"]):
        return "log-probabilities"
    if steps[:1] == ["Log"] and _after(steps[1:]) == "probabilities":
        return "log-probabilities"
    if steps[:1] == ["Exp"] and _after(steps[1:]) == "log-probabilities":
        return "probabilities"
    return "scores"


def of_loss(loss: Callable[[float, int], float]) -> Scale:
    """What a loss of (one output, label 0 or 1) takes. It is NaN where it is not defined."""

    def is_defined(output: float) -> bool:
        return math.isfinite(loss(output, 0) + loss(output, 1))

    if is_defined(-0.25) and not is_defined(0.25):
        return "log-probabilities"
    stops_at_zero = not is_defined(-0.25) or loss(-0.25, 0) >= loss(0.0, 0)
    rises = loss(0.1, 0) < loss(0.9, 0) and loss(0.9, 1) < loss(0.1, 1)
    return "probabilities" if stops_at_zero and rises else "scores"


def as_scores(outputs: Tensor, scale: Scale) -> Tensor:
    """What cross-entropy takes. Outputs have a last axis of classes, or of one for two."""
    if scale == "scores":
        return outputs
    least = torch.finfo(outputs.dtype).tiny ** 0.5  # so that a certainty has a finite gradient
    if scale == "log-probabilities":
        return outputs - (-outputs.expm1()).clamp(min=least).log()
    logarithms = outputs.clamp(min=least).log()
    if outputs.shape[-1] > 1:
        return logarithms
    return logarithms - (1 - outputs).clamp(min=least).log()
