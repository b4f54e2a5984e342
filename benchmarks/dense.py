"""Rules called directly on 50 rows of a million coordinates."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import torch

from benchmarks.peers import peers, takes_array
from benchmarks.timing import Line, race
from fedpoison.strategies import Rule


def dense(device: torch.device) -> Iterator[Line]:
    array = np.random.default_rng(0).standard_normal((50, 1_000_000), np.float32)
    array *= np.linspace(1, 2, 50, dtype=np.float32)[:, None]  # no near ties, for the peers' sake
    tensor = torch.from_numpy(array).to(device)
    for name in ("cwtm", "cwmed", "krum", "nnm+cwtm"):
        calls = {
            library: partial(peer, array if takes_array(library) else tensor)
            for library, peer in peers(name, 10, device).items()
        }
        ours = partial(Rule.resolve(name).with_default_f(10), tensor)
        yield race(f"dense 50 × 1,000,000: {name}", tensor.sum, ours, calls)
