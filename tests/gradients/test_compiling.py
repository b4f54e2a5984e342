import os
import subprocess
import sys

import numpy as np
import pytest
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


THROUGH_THREADS = """
from concurrent.futures import ThreadPoolExecutor
import numba, numpy as np, torch
from scipy.stats import trim_mean
from fedpoison.gradients import Dense

torch.set_num_threads(2)
rows = np.random.default_rng(0).normal(size=(20, 40_000))

def errs(_):
    ours = Dense(torch.from_numpy(rows))
    found = ours.trimmed_mean(5), ours.mean(), ours._gram / 40_000, ours.norms()
    gram = rows @ rows.T
    right = trim_mean(rows, 0.25), rows.mean(0), gram / 40_000, gram.diagonal() ** 0.5
    return max(np.abs(a.numpy() - b).max() for a, b in zip(found, right))

with ThreadPoolExecutor(3) as pool:  # which the workqueue would end, if two launches overlapped
    print(max(pool.map(errs, range(9))), numba.threading_layer())
"""


@pytest.mark.long
@pytest.mark.parametrize("layer", ["workqueue", "omp"])
def test_the_kernels_run_on_each_of_numba_s_threading_layers(layer):
    settings = {"NUMBA_THREADING_LAYER": layer, "NUMBA_NUM_THREADS": "2", "OMP_NUM_THREADS": "2"}
    command = [sys.executable, "-c", THROUGH_THREADS]
    error, used = subprocess.check_output(command, env=os.environ | settings, text=True).split()
    assert used == layer
    assert float(error) < 1e-11
