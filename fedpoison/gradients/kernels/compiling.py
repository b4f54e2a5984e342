"""How kernels are compiled and spread over threads, with the least wait before the first round.

Numba's `prange` and its array constructors take several times as long to compile as the loops
themselves. So NumPy allocates, and a few lines of LLVM hand the tasks to Numba's pool of threads,
by `numba_parallel_for`, which is no public interface.

Numba's cache notices a change only to a kernel's own file. After editing a helper such as
`simd.py`, delete the `*.nbi` and `*.nbc` files.
"""

import multiprocessing
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from types import FunctionType
from typing import Any

import numba
import numpy as np
import torch
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from fedpoison.gradients.kernels import forks
from fedpoison.gradients.kernels.simd import CACHE_LINE

helper = partial(numba.njit, _nrt=False, no_cpython_wrapper=True, no_cfunc_wrapper=True)
"""For code that only kernels call. It cannot allocate, and must not raise."""


def parallel(body: Any) -> Callable[..., None]:
    """From a helper `body(task, worker, *arguments)`, a function of `(tasks, *arguments)`.

    Each worker takes a run of the tasks, and has its own row of any `scratch`.
    """
    # Numba's cache goes by a function's file and name, and cannot keep a closure.
    source = body.py_func
    code = _entry.__code__.replace(co_filename=source.__code__.co_filename)
    entry = FunctionType(code, {"__name__": source.__module__, "_spread": _spreader(body)})
    entry.__qualname__ = source.__qualname__
    compiled = numba.njit(no_cfunc_wrapper=True)(entry)
    with suppress(RuntimeError):  # no folder for the cache is writable, so each process compiles
        compiled.enable_caching()

    def launch(tasks: int, *arguments: Any) -> None:
        if tasks:
            compiled(workers(tasks), tasks, *arguments)

    return launch


def workers(tasks: int) -> int:
    """As many threads as PyTorch may use."""
    most = _pool_size()
    return 1 if forks.threads_lost else max(1, min(tasks, torch.get_num_threads(), most))


def scratch(tasks: int, length: int, dtype: Any) -> np.ndarray:
    """Room for each worker's `aligned` buffer."""
    return np.empty((workers(tasks), length + CACHE_LINE), dtype)


@helper(inline="always")  # a helper cannot return an array
def aligned(memory: np.ndarray, worker: int) -> np.ndarray:
    """A worker's buffer, which starts on a cache line."""
    buffer = memory[worker]
    start = -np.int64(buffer.ctypes.data) % CACHE_LINE // buffer.itemsize
    return buffer[start : start + len(buffer) - CACHE_LINE]


@cache
def _pool_size() -> int:
    threads, start_method = torch.get_num_threads(), multiprocessing.get_start_method(True)
    numba.get_num_threads()  # starts the pool, which resets the OpenMP runtime that PyTorch shares
    torch.set_num_threads(threads)
    multiprocessing.set_start_method(start_method, force=True)  # which the pool's lock has fixed
    return numba.config.NUMBA_NUM_THREADS


def _entry(workers: int, tasks: int, *arguments: Any) -> None:
    _spread(workers, tasks, arguments)  # type: ignore[name-defined]  # noqa: F821


def _spreader(body: Any) -> Any:
    @intrinsic
    def spread(_: Any, workers: Any, tasks: Any, arguments: Any) -> Any:
        signature = types.void(types.intp, types.intp, *arguments)
        body.compile(signature.args)
        compiled = body.overloads[signature.args]

        def generate(context: Any, builder: Any, _: Any, values: Any) -> None:
            context.add_linking_libs([compiled.library])
            job = cgutils.alloca_once_value(builder, cgutils.make_anonymous_struct(builder, values))

            def do_task(builder: Any, *values: Any) -> None:
                context.call_internal_no_propagate(builder, compiled.fndesc, signature, values)

            _share_out(builder, _worker(builder.module, job.type, do_task), values[0], job)

        return types.void(types.intp, types.intp, arguments), generate

    return spread


def _worker(module: Any, job_type: Any, do_task: Callable[..., None]) -> Any:
    """A ufunc's inner loop, as the pool calls it. The address of its "array" counts the workers."""
    size = cgutils.intp_t
    kind = ir.FunctionType(ir.VoidType(), [size.as_pointer()] * 3 + [job_type])
    function = ir.Function(module, kind, "worker")
    function.linkage = "internal"
    builder = ir.IRBuilder(function.append_basic_block())
    first, count, _, job = map(builder.load, function.args)
    workers, tasks, arguments = cgutils.unpack_tuple(builder, job, 3)
    with cgutils.for_range(builder, builder.add(first, count), first) as worker:
        edges = worker.index, builder.add(worker.index, size(1))
        start, stop = (builder.sdiv(builder.mul(edge, tasks), workers) for edge in edges)
        with cgutils.for_range(builder, stop, start) as task:
            do_task(builder, task.index, worker.index, *cgutils.unpack_tuple(builder, arguments))
    builder.ret_void()
    return function


def _share_out(builder: Any, worker: Any, workers: Any, job: Any) -> None:
    size = cgutils.intp_t
    loop = [*(cgutils.alloca_once_value(builder, n) for n in (size(0), workers, size(1))), job]
    with builder.if_else(builder.icmp_signed("==", workers, size(1))) as (alone, together):
        with alone:
            builder.call(worker, loop)
        with together:
            given = [worker, *loop, size(0), size(1), builder.trunc(workers, cgutils.int32_t)]
            kind = ir.FunctionType(ir.VoidType(), [value.type for value in given])
            pool = cgutils.get_or_insert_function(builder.module, kind, "numba_parallel_for")
            builder.call(pool, given)
