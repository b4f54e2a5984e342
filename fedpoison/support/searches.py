"""The least whole number that has a property."""

import math
from collections.abc import Callable


def least(holds: Callable[[int], bool], guess: int, most: int) -> float:
    """From 1 to `most`, or infinity. The property must also hold for all greater numbers.

    Steps from the guess grow, so that a good guess takes two tries.
    """
    fails, suffices, step = 0, most + 1, 1
    tried = min(max(guess, 1), most)
    while fails + 1 < suffices:
        if holds(tried):
            suffices, tried = tried, tried - step
        else:
            fails, tried = tried, tried + step
        if not fails < tried < suffices:
            tried = (fails + suffices) // 2
        step *= 2
    return suffices if suffices <= most else math.inf
