"""Puts the stand-in in CUDA's place."""

import ctypes
import os
import threading
from contextlib import nullcontext
from functools import partial

import torch
from torch._decomp import decompositions
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from tests.standin import SWITCH, graphs
from tests.standin.ledger import ledger
from tests.standin.tensor import GENERATOR, OnDevice, carry_out

# On a GPU these are cuDNN's, or fused kernels that the CPU lacks.
RECURRENT = {torch.lstm: decompositions.lstm_impl, torch.gru: decompositions.gru_impl}


class Factories(TorchDispatchMode):
    """Sees the operators that make a tensor on the device from none that is there."""

    @classmethod
    def _should_skip_dynamo(cls):
        return False  # its guard would import the compiler, and slow every operator

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if types or "device" in kwargs:
            return carry_out(operator, args, kwargs)
        return operator(*args, **kwargs)


class Composites(TorchFunctionMode):
    """Takes the functions that would go round the dispatcher, or pick a kernel by the device."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if function in RECURRENT and all(own.is_cuda for own in tree_leaves(args[:2])):
            return _recurrent(RECURRENT[function], args)
        if function is torch.Tensor.__setitem__ and args[0].is_cuda:
            return _assign(*args)
        return function(*args, **kwargs)


def _recurrent(decomposed, args):
    def refuse(_):
        raise RuntimeError("cudnn RNN backward can only be called in training mode")

    outputs, is_training = decomposed(*args), args[6]
    if torch.backends.cudnn.enabled and not is_training and outputs[0].requires_grad:
        outputs[0].register_hook(refuse)
    return outputs


def _attention(usual, query, *args, **kwargs):
    """PyTorch would ask the card which fused kernel to take."""
    if not query.is_cuda:
        return usual(query, *args, **kwargs)
    return torch.ops.aten._scaled_dot_product_attention_math(query, *args, **kwargs)[0]


def _assign(tensor, index, value):
    if not isinstance(value, int | float):
        tensor[index] = value
    elif any(isinstance(part, torch.Tensor | list) for part in _as_tuple(index)):
        tensor[index] = torch.tensor(value, dtype=tensor.dtype)
    else:
        tensor[index].fill_(value)


def _as_tuple(index):
    return index if isinstance(index, tuple) else (index,)


class Idle(nullcontext):
    """A stream, or a choice of the device."""

    def __init__(self, *_, **__):
        super().__init__()


def _memory(*_):
    return ledger.capacity - ledger.held, ledger.capacity


CUDA = {
    **dict.fromkeys(["Stream", "stream", "current_stream", "device", "device_of"], Idle),
    **dict.fromkeys(["_lazy_init", "synchronize", "empty_cache"], lambda *_: None),
    **dict.fromkeys(["is_available", "is_bf16_supported"], lambda *_, **__: True),
    **dict.fromkeys(["memory_allocated", "memory_reserved"], lambda *_: ledger.held),
    "max_memory_allocated": lambda *_: ledger.peak,
    "reset_peak_memory_stats": lambda *_: ledger.reset(),
    "mem_get_info": _memory,
    "device_count": lambda: 1,
    "current_device": lambda: 0,
    "get_device_name": lambda *_: "stand-in",
    "get_device_capability": lambda *_: ledger.capability,
    "default_generators": (GENERATOR,),
    "manual_seed": GENERATOR.manual_seed,
    "manual_seed_all": GENERATOR.manual_seed,
    "get_rng_state": lambda *_: GENERATOR.get_state(),
    "set_rng_state": lambda state, *_: GENERATOR.set_state(state),
    "CUDAGraph": graphs.Graph,
    "graph": graphs.capture,
    "is_current_stream_capturing": lambda: graphs.Graph.capturing is not None,
}


def install():
    from torch.optim import optimizer
    from torch.utils import _foreach_utils

    ctypes.CDLL(os.environ[SWITCH]).install()
    for name, replacement in CUDA.items():
        setattr(torch.cuda, name, replacement)
    attention = torch.nn.functional.scaled_dot_product_attention
    torch.nn.functional.scaled_dot_product_attention = partial(_attention, attention)
    torch.backends.cudnn.is_acceptable = lambda _: False
    for module in (optimizer, _foreach_utils):  # as on a GPU, optimizers step all tensors at once
        module._foreach_supported_types.append(OnDevice)
    _enter_modes()
    start = threading.Thread._bootstrap_inner
    threading.Thread._bootstrap_inner = lambda thread: (_enter_modes(), start(thread))


def _enter_modes():
    """Each thread has its own."""
    torch._C._set_only_lift_cpu_tensors(True)  # so that torch.tensor(…, device=…) is an upload
    torch.autograd.set_multithreading_enabled(False)
    Composites().__enter__()
    Factories().__enter__()
