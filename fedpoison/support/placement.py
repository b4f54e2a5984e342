"""Users' code may name a device, as tutorials teach. It must run wherever the run does."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map_only

T = TypeVar("T")


class _Gathering(TorchFunctionMode):
    """An operation that fails on tensors of two devices is tried again with them on one."""

    def __init__(self, home: torch.device) -> None:
        super().__init__()
        self._home = home

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        try:
            return func(*args, **kwargs or {})
        except RuntimeError:
            tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, Tensor)]
            if len({tensor.device for tensor in tensors}) < 2:
                raise
        # A tensor that is written to must stay where it is.
        name, out = getattr(func, "__name__", ""), (kwargs or {}).get("out")
        in_place = (
            name.startswith(("__i", "__setitem")) if name.endswith("__") else name[-1:] == "_"
        )
        written = out if isinstance(out, Tensor) else tensors[0] if in_place else None
        args, kwargs = moved(
            (args, kwargs or {}), self._home if written is None else written.device
        )
        return func(*args, **kwargs)


def moved(values: T, device: torch.device) -> T:
    """With every tensor in them on the device."""
    return tree_map_only(Tensor, lambda tensor: tensor.to(device), values)


def gathering(device: torch.device | None) -> AbstractContextManager[object]:
    """Within it, tensors that meet from two devices are brought to this one."""
    return _Gathering(device) if device is not None and _has_gpu() else nullcontext()


def called_on(device: torch.device, function: Callable[..., T], *args: Any) -> T:
    """Its result, on the device, wherever the function put its own tensors."""
    if not _has_gpu():
        return function(*args)
    with _Gathering(device):
        return moved(function(*args), device)


@cache
def _has_gpu() -> bool:
    return torch.cuda.is_available()
