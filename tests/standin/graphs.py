"""CUDA graphs, as tapes of operators that are played again on the same memory."""

from contextlib import contextmanager

import torch
from torch.utils._pytree import tree_leaves

from tests.standin.ledger import ledger


class Graph:
    """Python's numbers stay as they were when it was captured."""

    capturing = None
    replays = 0

    def __init__(self):
        self._tape, self._overwritten = [], []

    def remember(self, values):
        """Before they are written to, since a capture must leave no trace."""
        unshared = (own for own in values if 0 not in own.stride())
        self._overwritten += [(own, own.clone()) for own in unshared]

    def record(self, compute, results):
        self._tape.append((compute, results))

    def undo(self):
        while self._overwritten:
            own, before = self._overwritten.pop()
            own.copy_(before)

    @torch.no_grad()
    def replay(self):
        Graph.replays += 1
        ledger.launches += 1
        for compute, results in self._tape:
            for kept, new in zip(tree_leaves(results), tree_leaves(compute()), strict=True):
                if torch.is_tensor(kept) and kept is not new:
                    kept.copy_(new)


@contextmanager
def capture(graph, **_):
    Graph.capturing = graph
    try:
        yield
    finally:
        Graph.capturing = None
        with torch.no_grad():
            graph.undo()
