"""What can be told of any torch module, and done to it."""

from collections.abc import Collection, Mapping
from copy import deepcopy

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _NormBase

from fedpoison.errors import ConfigError
from fedpoison.models.base import Layout


def working_copy(module: nn.Module) -> nn.Module:
    """A deep copy that shares the memory of the frozen weights."""
    frozen = (p for p in module.parameters() if type(p) is nn.Parameter and not p.requires_grad)
    copies: dict[int, Tensor] = {id(p): nn.Parameter(p.data, requires_grad=False) for p in frozen}
    # `weight_norm` and `prune` keep a weight that a hook works out anew, and deepcopy refuses it.
    copies |= {id(tensor): tensor.detach().clone() for tensor in derived_weights(module)}
    copy = deepcopy(module, copies)
    for layer in copy.modules():  # or else cuDNN would gather the weights anew in every call
        if isinstance(layer, nn.RNNBase):
            layer.flatten_parameters()
    return copy


def check_is_plain(module: nn.Module) -> None:
    """Raise a ConfigError unless it has weights, and can be given others."""
    if isinstance(module, torch.jit.ScriptModule):
        raise ConfigError("a TorchScript module cannot be given other weights: give the plain one")
    if any(map(nn.parameter.is_lazy, module.parameters())):
        raise ConfigError(
            "the module has a lazy layer with no weights yet: call it on a batch first"
        )


def derived_weights(module: nn.Module) -> list[Tensor]:
    """Tensors that its layers keep, and that autograd can follow back to others."""
    kept = (value for layer in module.modules() for value in vars(layer).values())
    return [value for value in kept if isinstance(value, Tensor) and not value.is_leaf]


def has_users_code(module: nn.Module) -> bool:
    """Whether any layer is neither PyTorch's nor ours, or has a hook."""
    return any(
        not type(layer).__module__.startswith(("torch.nn.", "fedpoison."))
        or layer._forward_hooks
        or layer._forward_pre_hooks
        for layer in module.modules()
    )


def norm_layers(module: nn.Module) -> list[nn.Module]:
    """Those with running statistics."""
    return [m for m in module.modules() if isinstance(m, _NormBase) and m.running_mean is not None]


def recurs(module: nn.Module) -> bool:
    """Whether it has a recurrent layer, which `vmap` refuses or else loops over."""
    return any(isinstance(layer, nn.RNNBase) for layer in module.modules())


def padded_tables(module: nn.Module) -> list[Tensor]:
    """Trained embeddings with a padding row. Of many copies, `vmap` spares only the first's."""
    kinds = nn.Embedding | nn.EmbeddingBag
    padded = (m for m in module.modules() if isinstance(m, kinds) and m.padding_idx is not None)
    return [layer.weight for layer in padded if layer.weight.requires_grad]


def tensors_of(module: nn.Module) -> dict[str, Tensor]:
    """The state dict's own objects."""
    entries = module.state_dict(keep_vars=True).items()
    return {name: entry for name, entry in entries if isinstance(entry, Tensor)}


def layout_of(module: nn.Module) -> Layout:
    """A weight that layers share goes by its first name."""
    first = {id(p): name for name, p in module.named_parameters() if p.requires_grad}
    tensors = tensors_of(module)
    layers = module.named_modules(remove_duplicate=False)
    norms = {name for name, layer in layers if _normalises(layer)}
    return Layout(
        {name: tuple(tensor.shape) for name, tensor in tensors.items()},
        {name: first[id(tensor)] for name, tensor in tensors.items() if id(tensor) in first},
        tuple(name for name in tensors if name.rpartition(".")[0] in norms),
    )


def _normalises(layer: nn.Module) -> bool:
    """By its name, since libraries write their own. `_SpectralNorm` is of weights, and is none."""
    names = [kind.__name__ for kind in type(layer).__mro__]
    return isinstance(layer, _NormBase) or any("Norm" in n and n[0] != "_" for n in names)


def holds_statistics(state_dict: Mapping[str, Tensor]) -> bool:
    """Whether any running mean or variance has left its first value."""
    first = {"running_mean": 0, "running_var": 1}
    return any(
        not tensor.is_meta and bool((tensor != first[kind]).any())
        for name, tensor in state_dict.items()
        if (kind := name.rpartition(".")[2]) in first
    )


def put_untrained(module: nn.Module, state_dict: Mapping[str, Tensor]) -> None:
    """Its frozen weights and buffers. Their memory may be shared, so it is not written to."""
    for name, tensor in tensors_of(module).items():
        if name in state_dict and not tensor.requires_grad:
            tensor.data = state_dict[name].to(tensor, copy=not isinstance(tensor, nn.Parameter))


def can_be_sent(buffer: Tensor) -> bool:
    """Masks, which are boolean or infinite, cannot be averaged."""
    return buffer.dtype != torch.bool and bool(buffer.isfinite().all())


def signature(module: nn.Module) -> list[object]:
    """All that an outline may depend on, so that a change in place is noticed."""
    layers = []
    for name, layer in module.named_modules(remove_duplicate=False):
        settings = {k: v for k, v in vars(layer).items() if isinstance(v, int | float | str)}
        settings.pop("training", None)
        hooks = len(layer._forward_hooks) + len(layer._forward_pre_hooks)
        layers.append((name, str(type(layer)), settings, hooks))  # a class may not be picklable
    tensors = dict(module.named_parameters()) | dict(module.named_buffers())
    shapes = [(name, tensor.shape, tensor.requires_grad) for name, tensor in tensors.items()]
    return [layers, shapes, holds_statistics(tensors)]


class SentBuffers:
    """A module's buffers as one float64 vector, of those that can be sent."""

    def __init__(self, module: nn.Module, but: Collection[str]) -> None:
        saved = tensors_of(module).keys() - set(but)
        self._like = {
            name: buffer.clone()
            for name, buffer in module.named_buffers()
            if name in saved and can_be_sent(buffer)
        }

    def __bool__(self) -> bool:
        return bool(self._like)

    def flat(self, buffers: Mapping[str, Tensor]) -> Tensor:
        return torch.cat([buffers[name].double().flatten() for name in self._like])

    def named(self, vector: Tensor) -> dict[str, Tensor]:
        """A variance stays at or above 0, and a count is rounded down."""
        named, sizes = {}, [like.numel() for like in self._like.values()]
        for (name, like), part in zip(self._like.items(), vector.split(sizes), strict=True):
            part = part.clamp(min=0) if name.endswith("running_var") else part
            part = part if like.is_floating_point() else (part + 1e-6).floor()
            named[name] = part.view(like.shape).to(like.dtype, copy=True)
        return named
