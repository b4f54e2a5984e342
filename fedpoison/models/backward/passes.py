"""How much memory a pass through a module takes, and so how many data one pass may have."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from fedpoison.data import Samples
from fedpoison.models.modules.forward import Forward
from fedpoison.support.streams import seeded

_WITH_SLOPES = 1.8  # times what the forward pass keeps, since the backward pass makes slopes


@dataclass(frozen=True)
class Footprint:
    """In numbers, for one datum: what a pass holds at its fullest, and what its own row keeps."""

    activations: int
    row: int
    together: int  # in place of `activations`, where sources share a pass. 0 if they cannot


@contextmanager
def _unfused() -> Iterator[None]:
    """A CPU's own kernels for attention and recurrence keep other amounts than a GPU's do."""
    before, torch.backends.mkldnn.enabled = torch.backends.mkldnn.enabled, False  # type: ignore[assignment]
    try:
        with sdpa_kernel(SDPBackend.MATH):
            yield
    finally:
        torch.backends.mkldnn.enabled = before


@torch.enable_grad()
def activations(forward: Forward, trial: Samples) -> int:
    """From what autograd keeps for four data and for two, so that the weights drop out."""

    def kept(samples: Samples) -> int:
        sizes = {}

        def note(tensor: Tensor) -> Tensor:
            sizes[tensor.data_ptr()] = tensor, tensor.numel() * tensor.itemsize
            return tensor.detach()

        weights = forward.named(forward.first().requires_grad_())
        noting = torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor)
        with seeded(0, "trial", device=samples.inputs.device), noting, _unfused():
            forward.loss(weights, samples.inputs.clone(), samples.labels)
        return sum(size for _, size in sizes.values()) // next(iter(weights.values())).itemsize

    try:
        each = (kept(trial) - kept(trial.part(0, 2))) // 2
    except RuntimeError:  # it calls torch.func, which allows no such hooks
        each = 0
    return round(_WITH_SLOPES * max(each, trial.inputs.shape[1]))


def data_in_a_pass(budget: int, numbers_each: int, dtype: torch.dtype, most: int) -> int:
    """That fit in so many bytes."""
    return max(1, min(most, budget // (numbers_each * dtype.itemsize)))
