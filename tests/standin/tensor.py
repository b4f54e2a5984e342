"""The device's tensors, and how an operator is carried out on them."""

from functools import partial

import torch
from torch.utils._python_dispatch import return_and_correct_aliasing
from torch.utils._pytree import tree_map_only

from tests.standin import rules
from tests.standin.graphs import Graph
from tests.standin.ledger import caller, ledger

DEVICE = torch.device("cuda:0")
GENERATOR = torch.Generator()  # the device's own


class OnDevice(torch.Tensor):
    """It has no memory of its own. `host` is the CPU tensor that holds its values."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, host):
        layout = host.shape, host.stride(), host.storage_offset()
        tensor = torch.Tensor._make_wrapper_subclass(cls, *layout, dtype=host.dtype, device=DEVICE)
        tensor.host = host
        ledger.note_memory(host.untyped_storage())
        return tensor

    @classmethod
    def __torch_dispatch__(cls, operator, types, args=(), kwargs=None):
        return carry_out(operator, args, kwargs or {})

    @property
    def data(self):
        return torch.Tensor.data.__get__(self)

    @data.setter
    def data(self, other):
        if isinstance(other, OnDevice):
            torch.Tensor.data.__set__(self, other)
            self.host = other.host
        else:  # as in `Module.cpu`, which must also change a parameter's class
            torch.utils.swap_tensors(self, torch.nn.Parameter(other.detach(), self.requires_grad))

    def __tensor_flatten__(self):
        """With this, `Module.to` swaps its parameters for new ones in place."""
        return ["host"], None

    @staticmethod
    def __tensor_unflatten__(inner, *_):
        return OnDevice(inner["host"])

    def __repr__(self):
        return f"OnDevice({self.host!r})"

    def __format__(self, spec):
        return repr(self) if self.ndim else format(self.item(), spec)

    def __reduce_ex__(self, protocol):
        is_parameter = isinstance(self, torch.nn.Parameter)
        return _placed, (self.detach().cpu(), self.requires_grad, is_parameter)

    def __deepcopy__(self, memo):
        is_parameter = isinstance(self, torch.nn.Parameter)
        copy = _placed(self.detach().clone(), self.requires_grad, is_parameter)
        return memo.setdefault(id(self), copy)

    def data_ptr(self):
        return self.host.data_ptr()

    def tolist(self):
        return self.cpu().tolist()

    def numpy(self, *, force=False):
        if force:
            return self.detach().cpu().numpy()
        raise TypeError("can't convert cuda:0 device type tensor to numpy. Use Tensor.cpu() first.")


def _placed(values, requires_grad, is_parameter):
    tensor = values.to(DEVICE).requires_grad_(requires_grad)
    return torch.nn.Parameter(tensor, requires_grad) if is_parameter else tensor


def carry_out(operator, args, kwargs):
    """Checks and counts it, and computes it on the hosts of its tensors."""
    tensors = list(_tensors_in([*args, *kwargs.values()]))
    ours = [tensor for tensor in tensors if isinstance(tensor, OnDevice)]
    asked = torch.device(kwargs["device"]).type if kwargs.get("device") else None
    if not ours and asked != "cuda":
        return operator(*args, **kwargs)
    copies_back = operator.overloadpacket is torch.ops.aten.copy_ and args[0].is_cpu
    leaves = asked not in (None, "cuda") or copies_back
    rules.check(operator, args, kwargs, tensors)
    _count_waits(operator, *rules.transfers(operator, args, kwargs, leaves))

    result = _computed(operator, args, kwargs, ours)
    if leaves:
        return result
    if torch.Tag.inplace_view in operator.tags or torch.is_tensor(kwargs.get("out")):
        return _reshaped(kwargs["out"] if "out" in kwargs else args[0])
    if type(result) is torch.Tensor and not operator.is_view and not operator._schema.is_mutable:
        return OnDevice(result)
    wrapped = tree_map_only(torch.Tensor, OnDevice, result)
    return return_and_correct_aliasing(operator, args, kwargs, wrapped)


def _tensors_in(values):
    for value in values:
        if isinstance(value, torch.Tensor):
            yield value
        elif isinstance(value, list | tuple):
            yield from _tensors_in(value)


def _hosts(value):
    if isinstance(value, list | tuple):
        return [_hosts(part) for part in value]
    return value.host if isinstance(value, OnDevice) else value


def _count_waits(operator, reads, uploads):
    for happens, counter in ((reads, ledger.reads), (uploads, ledger.uploads)):
        if happens and Graph.capturing:
            raise RuntimeError(
                f"CUDA error: operation not permitted when stream is capturing ({operator} at "
                f"{caller()})"
            )
        if happens:
            counter[caller()] += 1


def _computed(operator, args, kwargs, ours):
    args, kwargs = _hosts(args), {name: _hosts(value) for name, value in kwargs.items()}
    if kwargs.get("device") and torch.device(kwargs["device"]).type == "cuda":
        kwargs["device"] = torch.device("cpu")
    compute = partial(operator, *args, **kwargs)
    if torch.Tag.nondeterministic_seeded in operator.tags:
        compute = partial(_with_own_generator, compute)
    launches = not (operator.is_view or torch.Tag.inplace_view in operator.tags)
    graph = Graph.capturing if launches else None
    if graph and operator._schema.is_mutable:
        graph.remember(tensor.host for tensor in ours)
    with torch._C._SetExcludeDispatchKeyGuard(torch._C.DispatchKey.ADInplaceOrView, True):
        result = compute()
    if graph:
        graph.record(compute, result)
    elif launches:
        ledger.launches += 1
        ledger.operators[operator.overloadpacket.__name__] += 1
    return result


def _with_own_generator(compute):
    host = torch.default_generator
    before = host.get_state()
    host.set_state(GENERATOR.get_state())
    try:
        return compute()
    finally:
        GENERATOR.set_state(host.get_state())
        host.set_state(before)


def _reshaped(tensor):
    """After an operator that may have changed its host's shape in place."""
    if (tensor.shape, tensor.stride()) != (tensor.host.shape, tensor.host.stride()):
        with torch.no_grad():
            tensor.data = OnDevice(tensor.host)
    return tensor
