"""Every choice that depends on the device. Other code asks `backend`, and never the device."""

import platform
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import cache, cached_property

import psutil
import torch
from torch import Tensor

_FULL_FLOAT64 = {(6, 0), (7, 0), (8, 0), (9, 0), (10, 0)}  # others take 32 or 64 times as long
_LARGEST_PASS = 1 << 31  # bytes, which fill any card


class Backend:
    """A CPU. Its attributes say what suits it."""

    reads_freely = True  # whether looking at a value costs no wait
    fits_to_cache = True  # whether work is cut to a cache's size, and not into few launches
    has_one_queue = False  # so that more threads or processes gain little
    replays_graphs = False
    fuses_optimizers = True
    multiplies_in_slices = False  # whether large float64 products are faster as integer ones
    chunk_entries = 1 << 20  # that are converted to float64 at a time
    stacked_numbers = 1 << 21  # of the models that train side by side

    def __init__(self, device: torch.device) -> None:
        self.device = device

    @property
    def hardware(self) -> str:
        """What a stored run says that it ran on."""
        return platform.machine()

    def generators(self) -> list[torch.Generator]:
        """The global ones that code on this device may draw from. Its own is the last."""
        return [torch.default_generator]

    def free_memory(self) -> int:
        """In bytes."""
        return psutil.virtual_memory().available

    def pass_bytes(self) -> int | None:
        """The most that one pass through a network may take, if memory is what limits it."""
        return None

    def selected(self) -> AbstractContextManager[object]:
        """Within it, "cuda" means this card."""
        return nullcontext()

    def synchronize(self) -> None:
        """Wait until the work that was launched is done."""

    def without_cudnn(self) -> AbstractContextManager[object]:
        """Its recurrent layers have no second derivative, and no first one in eval mode."""
        return nullcontext()

    def kth_least(self, values: Tensor, k: int) -> Tensor:
        """Of a vector, from k = 1."""
        return values.kthvalue(k).values


class Cuda(Backend):
    """An NVIDIA GPU."""

    reads_freely = fits_to_cache = fuses_optimizers = False
    has_one_queue = replays_graphs = True
    chunk_entries = 1 << 25
    stacked_numbers = 1 << 26

    @property
    def hardware(self) -> str:
        return torch.cuda.get_device_name(self.device)

    @property
    def capability(self) -> tuple[int, int]:
        """The version of its architecture."""
        return torch.cuda.get_device_capability(self.device)

    @cached_property
    def multiplies_in_slices(self) -> bool:  # type: ignore[override]
        if self.capability in _FULL_FLOAT64 or self.capability < (7, 5):
            return False
        ones = torch.ones(32, 32, dtype=torch.int8, device=self.device)
        with suppress(RuntimeError):  # not every build of cuBLAS has it
            return bool((torch._int_mm(ones, ones.T) == 32).all())
        return False

    def generators(self) -> list[torch.Generator]:
        return [torch.default_generator, torch.cuda.default_generators[self.device.index]]

    def free_memory(self) -> int:
        cached = torch.cuda.memory_reserved(self.device) - torch.cuda.memory_allocated(self.device)
        return torch.cuda.mem_get_info(self.device)[0] + cached

    def pass_bytes(self) -> int:
        """A power of two, since another size of pass may round otherwise."""
        return min(_LARGEST_PASS, 1 << max(0, self.free_memory().bit_length() - 3))

    def selected(self) -> AbstractContextManager[object]:
        return torch.cuda.device(self.device)

    def synchronize(self) -> None:
        torch.cuda.synchronize(self.device)

    @contextmanager
    def without_cudnn(self) -> Iterator[None]:
        # `cudnn.flags` raises if the caller has set `fp32_precision`.
        before, torch.backends.cudnn.enabled = torch.backends.cudnn.enabled, False
        try:
            yield
        finally:
            torch.backends.cudnn.enabled = before

    def kth_least(self, values: Tensor, k: int) -> Tensor:
        return values.sort().values[k - 1]  # `kthvalue` gives a whole vector to one block


CPU = Backend(torch.device("cpu"))


def backend(place: Tensor | torch.device | None) -> Backend:
    """That of a device, or of a tensor's."""
    if isinstance(place, Tensor):
        return CPU if place.is_cpu else _cuda(place.device.index)
    if place is None or place.type != "cuda":
        return CPU
    return _cuda(torch.cuda.current_device() if place.index is None else place.index)


@cache
def _cuda(index: int) -> Cuda:
    return Cuda(torch.device("cuda", index))
