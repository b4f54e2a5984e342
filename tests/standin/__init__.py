"""A CUDA device that computes on the CPU, for machines that have no GPU.

Its tensors are on cuda:0 for Python and for C++, so autograd, torch.func and torch.optim take their
CUDA branches. It refuses what CUDA refuses, replays captured graphs, and keeps a `ledger` of waits,
launches and memory. It has no real kernel, no cuDNN, no second GPU, and says nothing of speed.

It takes over its process for good. To have one, and all that it starts, run on it:

    python -m tests.standin pytest -m cuda
    python -m tests.standin fedpoison run quickstart --quick
"""

import os

SWITCH = "CUDA_STANDIN"  # in the environment of every process that is to have it


def is_on():
    return bool(os.environ.get(SWITCH))
