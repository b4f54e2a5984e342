"""Find where to cut unsorted values so that a given number fall at or below the cut."""

import numpy as np

from fedpoison.gradients.kernels.compiling import helper
from fedpoison.gradients.kernels.passes import count_up_to, greatest_up_to, least_above


@helper(error_model="numpy")
def find_cut(
    values: np.ndarray, count: int, rank: int, guess: np.ndarray, ahead: np.ndarray, slack: int
) -> tuple[float, int, int]:
    """A cut, and the number of values at or below it, which is within `slack` of `rank`.

    Or else equal values straddle the rank. The cut is then just under them, and the third
    result counts them too. The search interpolates, with one count a step. `guess` holds a first
    cut and the values' spread, and is updated: it changes the steps, never the counts returned.
    """
    real = values.dtype.type
    low, high = real(-np.inf), real(np.inf)
    below_low, below_high = 0 * count, count  # no constant, which Numba would compile for anew
    probe = real(guess[0])
    step = 0
    while True:
        below = count_up_to(values, probe, ahead)
        if abs(below - rank) <= slack:
            guess[0] = probe
            return probe, below, below
        stalled = below in (below_low, below_high)
        if below < rank:
            low, below_low = probe, below
        else:
            high, below_high = probe, below
        step += 1

        bracketed = np.isfinite(low) and np.isfinite(high)
        if not bracketed and step <= 4:
            # Overshoot more and more, to get a probe on the other side.
            probe = real(probe + _logits_between(below, rank, count) * guess[1] * step * step)
            if low < probe < high:
                continue
        if not bracketed or (stalled and step > 6):
            least, high = least_above(values, low), greatest_up_to(values, high)
            if least >= high:
                guess[0] = least
                return low, below_low, below_high
            low = np.nextafter(least, real(-np.inf))

        spread = (np.float64(high) - low) / _logits_between(below_low, below_high, count)
        if below_high - below_low > 2:
            guess[1] = spread
        probe = real(low + _logits_between(below_low, rank, count) * spread)
        if step > 8 and step % 2:
            probe = real(_middle_magnitude(np.float64(low), np.float64(high)))
        if not low < probe < high:
            probe = np.nextafter(low, high)
            if not low < probe < high:
                return low, below_low, below_high


@helper(error_model="numpy")
def _logits_between(first: int, second: int, count: int) -> float:
    """The logit of a rank is nearly linear in the cut, in the bulk and in exponential tails."""
    odds = (second + 0.5) * (count - first + 0.5) / ((first + 0.5) * (count - second + 0.5))
    return np.log(odds)


@helper
def _middle_magnitude(low: float, high: float) -> float:
    """Halve the number of floats between two, which bounds a search whatever the values are."""
    if low < 0 < high:
        return 0.0
    first, second = np.float64(abs(low)).view(np.int64), np.float64(abs(high)).view(np.int64)
    return np.copysign(np.int64(first // 2 + second // 2).view(np.float64), low + high)
