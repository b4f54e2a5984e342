"""Buffers, other than BatchNorm's, that a forward pass changes, and how to update them."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.utils._pytree import tree_leaves

from fedpoison.models.modules import anatomy
from fedpoison.support.streams import seeded, torch_stream

Named = dict[str, Tensor]

_SETTLED = 1e-4  # a pass's change, relative to the buffer
_COPIED = 1 << 20  # the most numbers in a frozen weight that a trial copies, and so can watch
_REFUSALS = (RuntimeError, ValueError, IndexError, TypeError, AssertionError)


@dataclass(frozen=True, kw_only=True)
class Moving:
    """Their names. All but `every` hold only those on which the outputs depend."""

    every: tuple[str, ...] = ()
    of_weights: tuple[str, ...] = ()  # they follow the weights alone, as spectral norm's do
    statistics: tuple[str, ...] = ()  # they follow the data, and only a test reads them
    of_history: tuple[str, ...] = ()  # they count steps, or carry the past into later training
    unsaved: tuple[str, ...] = ()  # of those three kinds: no state dict holds them as buffers
    unsent: tuple[str, ...] = ()  # of the last two kinds: they are no finite numbers


Pass = Callable[[nn.Module, Named], Any]
"""Gives a module's logits on some inputs, with these tensors in place of its own."""


def found(module: nn.Module, inputs: Pass, others: Sequence[Pass]) -> Moving:
    """By a few passes in training mode, on `inputs` and the first of the `others` that it takes."""
    if not (first := _watched(module)):
        return Moving()
    try:
        for other_inputs in others:
            with suppress(*_REFUSALS):
                return _classified(module, first, inputs, other_inputs)
        # It cannot train on so few inputs, so any buffer might move.
        return Moving(every=tuple(name for name, _ in module.named_buffers() if name in first))
    finally:
        module.eval()


def _watched(module: nn.Module) -> Named:
    """Frozen weights too, since some layers use them as buffers."""
    # An embedding with a `max_norm` changes its rows too, but to the same values in any order.
    known = {n for n, layer in module.named_modules() if type(layer) is nn.Embedding}
    known |= {n for n, layer in module.named_modules() if isinstance(layer, _BatchNorm)}
    frozen = {
        name: weight
        for name, weight in module.named_parameters()
        if not weight.requires_grad and weight.numel() <= _COPIED
    }
    named = dict(module.named_buffers()) | frozen
    return {name: tensor for name, tensor in named.items() if name.rpartition(".")[0] not in known}


def _classified(module: nn.Module, first: Named, inputs: Pass, other_inputs: Pass) -> Moving:
    module.train()
    once = _after(module, first, inputs)
    twice = _after(module, once, inputs)
    of_data = _differing(once, _after(module, first, other_inputs), first)
    shifted = _after(module, first | _other_weights(module), inputs)
    of_weights = _differing(once, shifted, first) - of_data
    # What only the first pass changes, and always in the same way, is a cache.
    moving = of_data | of_weights | _differing(once, twice, first)
    every = [name for name in first if name in moving]
    of_weights = {name for name in of_weights if not _accumulates(module, shifted, name, inputs)}
    in_training = {name for name in every if _is_read(module.train(), twice, name, inputs)}
    read = in_training | {name for name in every if _is_read(module.eval(), twice, name, inputs)}
    statistics = (of_data & read) - in_training
    buffers = dict(module.named_buffers()).keys() & anatomy.tensors_of(module).keys()
    return Moving(
        every=tuple(every),
        of_weights=tuple(sorted(of_weights & read)),
        statistics=tuple(sorted(statistics)),
        of_history=tuple(sorted(read - of_weights - statistics)),
        unsaved=tuple(sorted(read - buffers)),
        unsent=tuple(sorted(n for n in read - of_weights if not anatomy.can_be_sent(first[n]))),
    )


def _other_weights(module: nn.Module) -> Named:
    stream = torch_stream(0, "trial")
    trained = (
        (name, parameter)
        for name, parameter in module.named_parameters()
        if parameter.requires_grad
    )
    return {
        name: parameter + 0.1 * torch.randn(parameter.shape, generator=stream)
        for name, parameter in trained
    }


def _accumulates(module: nn.Module, tensors: Named, name: str, inputs: Pass) -> bool:
    """Whether its size carries over, as a running mean's does and a power iteration's does not."""
    doubled = tensors | {name: tensors[name] + tensors[name]}
    return not _same(_after(module, tensors, inputs)[name], _after(module, doubled, inputs)[name])


def _differing(ones: Named, others: Named, names: Collection[str]) -> set[str]:
    return {name for name in names if not _same(ones[name], others[name])}


def _same(one: Tensor, other: Tensor) -> bool:
    return torch.equal(one.to_dense().nan_to_num(), other.to_dense().nan_to_num())


def _is_read(module: nn.Module, tensors: Named, name: str, inputs: Pass) -> bool:
    """Whether a far larger value, or zero, changes the outputs."""
    tensor = tensors[name]
    lots = torch.rand(tensor.shape, generator=torch_stream(0, "trial"))
    values = [
        (tensor.nan_to_num(0, 0, 0) + 1e6 * (1 + lots)).to(tensor.dtype),
        torch.zeros_like(tensor),
    ]
    usual = _outputs(module, tensors, inputs)
    try:
        changed = [_outputs(module, tensors | {name: value}, inputs) for value in values]
    except _REFUSALS:
        return True
    return not all(all(map(_same, usual, outputs)) for outputs in changed)


def _outputs(module: nn.Module, tensors: Named, inputs: Pass) -> list[Tensor]:
    outputs = _passed(module, tensors, inputs)[0]
    return [leaf for leaf in tree_leaves(outputs) if torch.is_tensor(leaf)]


def _after(module: nn.Module, tensors: Named, inputs: Pass) -> Named:
    return _passed(module, tensors, inputs)[1]


@torch.no_grad()
def _passed(module: nn.Module, tensors: Named, inputs: Pass) -> tuple[Any, Named]:
    """The outputs, and copies of the tensors as the pass leaves them."""
    copies = {
        name: tensor.clone() for name, tensor in (dict(module.named_buffers()) | tensors).items()
    }
    with seeded(0, "trial"):
        return inputs(module, copies), copies


@torch.no_grad()
def settled(
    module: nn.Module,
    weights: Mapping[str, Tensor],
    names: Collection[str],
    inputs: Pass,
    most_passes: int,
) -> Named:
    """These buffers, once further passes of a module in training mode hardly change them.

    They start from the module's own each time, so nothing but the weights and inputs decides them.
    """
    tensors = {name: buffer.clone() for name, buffer in module.named_buffers()} | dict(weights)
    for _ in range(most_passes):
        before = [tensors[name].double().clone() for name in names]
        inputs(module, tensors)
        changes = [(tensors[name] - old).norm() for name, old in zip(names, before, strict=True)]
        if not any(c > _SETTLED * old.norm() for c, old in zip(changes, before, strict=True)):
            break
    return {name: tensors[name] for name in names}
