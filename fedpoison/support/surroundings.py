"""PyTorch as it is in a new process, whatever state the caller has put it in."""

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import torch

_SMALLEST = 5e-324  # which becomes 0 where subnormal numbers are flushed


class _ProcessWide:
    """Settings that all threads share: the first to enter sets them, and the last to leave
    restores them."""

    def __init__(self) -> None:
        self._lock, self._users, self._undo = threading.Lock(), 0, ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            self._users += 1
            self._set(torch.get_default_dtype(), torch.set_default_dtype, torch.float32)
            self._set(torch.is_anomaly_enabled(), torch.set_anomaly_enabled, False)
            self._set_attribute(torch.backends.mkldnn, "enabled", True)
            mkldnn = torch.backends.mkldnn
            for products in (torch.backends.cuda.matmul, mkldnn.matmul, mkldnn.conv, mkldnn.rnn):  # type: ignore[attr-defined]
                if products.fp32_precision != "none":
                    self._set_attribute(products, "fp32_precision", "ieee")
            if self._users == 1:
                self._make_cuda_exact()

    def _make_cuda_exact(self) -> None:
        """By default cuDNN rounds to TF32, and both it and fused attention sum in any order."""
        cuda, cudnn = torch.backends.cuda, torch.backends.cudnn
        self._set_attribute(cudnn, "deterministic", True)
        self._set_attribute(cudnn, "benchmark", False)
        self._set(cuda.mem_efficient_sdp_enabled(), cuda.enable_mem_efficient_sdp, False)
        self._set(cuda.cudnn_sdp_enabled(), cuda.enable_cudnn_sdp, False)
        # PyTorch raises wherever its older switch is read while the newer ones disagree with it.
        kinds: list[Any] = [cudnn.conv, cudnn.rnn]  # type: ignore[attr-defined]
        for kind in kinds:
            self._undo.callback(setattr, kind, "fp32_precision", kind.fp32_precision)
            kind.fp32_precision = "tf32"
        try:
            allowed = cudnn.allow_tf32
        except RuntimeError:  # so the older one was off
            allowed = False
        self._undo.callback(setattr, cudnn, "allow_tf32", allowed)
        cudnn.allow_tf32 = False
        for kind in kinds:
            kind.fp32_precision = "ieee"

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._undo.close()

    def _set(self, theirs: Any, setter: Callable[[Any], object], usual: Any) -> None:
        if theirs != usual:
            setter(usual)
            self._undo.callback(setter, theirs)

    def _set_attribute(self, owner: Any, name: str, usual: Any) -> None:
        self._set(getattr(owner, name), lambda value: setattr(owner, name, value), usual)


_process_wide = _ProcessWide()


@contextmanager
def usual_torch() -> Iterator[None]:
    """With gradients, in float32 at full precision, on the CPU. Also a decorator."""
    with ExitStack() as stack:
        stack.enter_context(_process_wide)
        stack.enter_context(np.errstate(all="warn", under="ignore"))
        if torch.is_inference_mode_enabled():
            stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.enable_grad())
        for kind in filter(torch.is_autocast_enabled, ("cpu", "cuda")):
            stack.enter_context(torch.autocast(kind, enabled=False))
        if torch.get_default_device().type != "cpu":
            stack.enter_context(torch.device("cpu"))
        if not _SMALLEST * float(True):
            torch.set_flush_denormal(False)
            stack.callback(torch.set_flush_denormal, True)
        yield
