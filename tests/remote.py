"""A device that is not the CPU, for machines that have no other.

Its tensors say that they are on `meta`, and hide real values. Mixing one with a CPU tensor is an
error, as on a GPU, and everything that would wait for a GPU is counted.
"""

from contextlib import contextmanager

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map_only

DEVICE = torch.device("meta")

aten = torch.ops.aten
_WAITING = {aten._local_scalar_dense, aten.nonzero, aten.equal, aten._unique2, aten.bincount}
_INDEXING = {aten.index, aten.index_put_, aten.index_put}


class Remote(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, values):
        layout = values.shape, values.stride(), values.storage_offset()
        tensor = torch.Tensor._make_wrapper_subclass(
            cls, *layout, dtype=values.dtype, device=DEVICE
        )
        tensor.values = values
        return tensor

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        raise RuntimeError("a remote tensor was used after its device was closed")


class Traffic(TorchDispatchMode):
    reads = uploads = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs, kind = dict(kwargs or {}), func.overloadpacket
        tensors = [t for t in tree_leaves((args, kwargs)) if isinstance(t, torch.Tensor)]
        remote = any(isinstance(t, Remote) for t in tensors)
        strays = [t for t in tensors if not isinstance(t, Remote) and t.ndim]
        going = kwargs.get("device") or (DEVICE if remote else None)
        if going != DEVICE and not remote:
            return func(*args, **kwargs)
        if going == DEVICE and strays:
            may_mix = kind is aten.copy_ or (kind in _INDEXING and isinstance(args[0], Remote))
            assert may_mix or not remote, f"{func} mixes devices"
            self.uploads += 1
        masked = kind in _INDEXING and any(i is not None and i.dtype == torch.bool for i in args[1])
        self.reads += kind in _WAITING or masked or going != DEVICE
        plain_args, plain = tree_map_only(Remote, lambda t: t.values, (args, kwargs))
        result = func(*plain_args, **plain | ({"device": "cpu"} if "device" in kwargs else {}))
        if going != DEVICE or (kind is aten.copy_ and not isinstance(args[0], Remote)):
            return result
        return return_and_correct_aliasing(
            func, args, kwargs, tree_map_only(torch.Tensor, Remote, result)
        )


class _Literals(TorchFunctionMode):
    """These would make a plain meta tensor, or refuse a subclass, before any dispatch."""

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if func is torch.tensor and kwargs.get("device") == DEVICE:
            return func(*args, **kwargs | {"device": "cpu"}).to(DEVICE)
        if func is torch.Tensor.tolist:
            return args[0].cpu().tolist()
        if func is torch.Tensor.__setitem__ and isinstance(args[2], int | float):
            return func(*args[:2], torch.tensor(args[2], dtype=args[0].dtype))
        return func(*args, **kwargs)


@contextmanager
def opened():
    with _Literals(), Traffic() as traffic:
        yield traffic
