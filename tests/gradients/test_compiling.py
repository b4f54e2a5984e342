import numpy as np
from numba.core.caching import _CacheLocator

from fedpoison.gradients.kernels.compiling import helper, parallel


def test_a_kernel_runs_where_no_folder_for_its_cache_is_writable(monkeypatch):
    def refuse(locator):
        raise PermissionError

    monkeypatch.setattr(_CacheLocator, "ensure_cache_path", refuse)

    @parallel
    @helper
    def square(task, worker, values):
        values[task] *= values[task]

    square(4, values := np.arange(4.0))
    assert values.tolist() == [0, 1, 4, 9]
