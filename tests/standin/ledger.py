"""What the device has been asked to do, and how much memory it holds."""

import sys
import weakref
from collections import Counter
from dataclasses import dataclass, field

BLOCK = 512  # bytes, to which CUDA's allocator rounds up


@dataclass
class Ledger:
    """`reads` and `uploads` make the host wait. They are counted by the line that caused them."""

    reads: Counter = field(default_factory=Counter)
    uploads: Counter = field(default_factory=Counter)
    launches: int = 0  # operators that are no views. A graph's replay is one
    operators: Counter = field(default_factory=Counter)
    held: int = 0
    peak: int = 0
    capacity: int = 24 << 30
    capability: tuple = (7, 5)  # under 8.0 fedpoison sorts, and so needs no Triton
    _sizes: dict = field(default_factory=dict)

    @property
    def waits(self):
        return self.reads.total() + self.uploads.total()

    def reset(self):
        for counter in (self.reads, self.uploads, self.operators):
            counter.clear()
        self.launches, self.peak = 0, self.held

    def note_memory(self, storage):
        """Of a new storage, or of one that has grown."""
        key, size = id(storage), -(-storage.nbytes() // BLOCK) * BLOCK
        if key not in self._sizes:
            weakref.finalize(storage, self._release, key)
        self.held += size - self._sizes.get(key, 0)
        self._sizes[key], self.peak = size, max(self.peak, self.held)

    def _release(self, key):
        self.held -= self._sizes.pop(key)


def caller():
    """The innermost line of fedpoison that is running."""
    frame = sys._getframe()
    while frame and not frame.f_globals.get("__name__", "").startswith("fedpoison."):
        frame = frame.f_back
    return f"{frame.f_globals['__name__']}:{frame.f_lineno}" if frame else "elsewhere"


ledger = Ledger()
