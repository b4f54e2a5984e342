"""What CUDA refuses, and what makes the host wait for it."""

from functools import cache

import torch
from torch.utils._pytree import tree_leaves

aten = torch.ops.aten


def operators(names):
    return {getattr(aten, name) for name in names.split()}


COPYING = operators("copy_ _to_copy")
INDEXING = operators("index index_put index_put_ _index_put_impl_")
# Their answer, its shape or their error flag must reach the host.
READING = operators("""
    _local_scalar_dense is_nonzero equal allclose nonzero masked_select bincount _unique2 unique_dim
    unique_consecutive _linalg_check_errors _linalg_eigh _linalg_svd""")
FLOATS_ONLY = operators("""
    mm bmm mv dot vdot addmm addmv addbmm baddbmm convolution avg_pool2d avg_pool3d
    max_pool2d_with_indices max_pool3d_with_indices upsample_bilinear2d""")
TAKING_HOST_SCALARS = operators("fill_ masked_fill_ index_fill index_fill_ floor_divide rsub")
KERNELS = (
    *("CUDA", "CompositeImplicitAutograd"),
    *("CompositeExplicitAutograd", "CompositeExplicitAutogradNonFunctional"),
)


@cache
def has_kernel(operator):
    """A build of PyTorch without CUDA cannot tell."""
    keys = KERNELS if torch.backends.cuda.is_built() else (*KERNELS, "CPU")
    return any(torch._C._dispatch_has_kernel_for_dispatch_key(operator.name(), k) for k in keys)


def check(operator, args, kwargs, tensors):
    """Raise what CUDA would."""
    kind = operator.overloadpacket
    if not has_kernel(operator):
        raise NotImplementedError(f"Could not run '{operator.name()}' on the 'CUDA' backend")
    if kind in FLOATS_ONLY and not (tensors[0].is_floating_point() or tensors[0].is_complex()):
        raise NotImplementedError(f'"{kind.__name__}_cuda" not implemented for {tensors[0].dtype}')
    if kwargs.get("generator") is not None:
        raise RuntimeError("Expected a 'cuda' device type for generator but found 'cpu'")
    if kind is aten._int_mm:
        (rows, inner), columns = args[0].shape, args[1].shape[1]
        if rows <= 16 or not inner or inner % 8 or columns % 8:
            raise RuntimeError("_int_mm needs over 16 rows, and other sizes in multiples of 8")
    if _mixes_devices(operator, args, kwargs, tensors):
        raise RuntimeError(
            "Expected all tensors to be on the same device, but found at least two devices, "
            f"cuda:0 and cpu! ({operator})"
        )


def _mixes_devices(operator, args, kwargs, tensors):
    kind, on_host = operator.overloadpacket, [tensor for tensor in tensors if tensor.is_cpu]
    name = kind.__name__
    if kind in INDEXING:  # indices may be on the host, and so may one value
        return args[0].is_cpu or (len(args) > 2 and args[2].is_cpu and args[2].ndim > 0)
    if len(on_host) in (0, len(tensors)) or kind in COPYING:
        return False
    if name.endswith("_like") or name.startswith(("new_", "_has_compatible")):
        return False
    pairs = zip(args, operator._schema.arguments, strict=False)
    written = [given for given, formal in pairs if formal.is_write]
    if any(
        torch.is_tensor(own) and own.is_cpu for own in tree_leaves([written, kwargs.get("out")])
    ):
        return True
    takes_scalars = torch.Tag.pointwise in operator.tags or kind in TAKING_HOST_SCALARS
    return any(own.ndim for own in on_host) or not (takes_scalars or "_foreach" in name)


def transfers(operator, args, kwargs, goes_to_host):
    """Whether it reads the device, and whether it waits for an upload."""
    kind = operator.overloadpacket
    if kind in COPYING:
        source = args[kind is aten.copy_]
        moves = source.numel() > 0 and source.is_cpu != goes_to_host
        return moves and goes_to_host, moves and not goes_to_host
    if kind in INDEXING:
        indices = [index for index in args[1] if index is not None]
        fills = len(args) > 2 and len(indices) == 1 and args[2].is_cpu  # as masked_fill_ does
        masked = any(index.is_cuda and index.dtype == torch.bool for index in indices)
        return masked and not fills, any(index.is_cpu for index in indices)
    unsized = operator is aten.repeat_interleave.Tensor and kwargs.get("output_size") is None
    return kind in READING or unsized, False
