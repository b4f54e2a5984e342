"""A search for the inputs that take a rule farthest from the honest mean."""

from itertools import product

import torch
from torch import Tensor

from fedpoison.checking.cases import Case
from fedpoison.support.streams import torch_stream

_SCALES = (0.5, 1, 1.5, 2, 3, 5, 10, 1e3, 1e6)  # of a poison, in honest deviations
_DIMS = (1, 6)
_STEPS = 150


def largest_kappa(case: Case) -> float:
    """Of ‖answer − honest mean‖² over the honest variance, in a first round with f attackers."""
    honest, generator, best = case.count - case.f, torch_stream(0, "kappa"), 0.0

    def kappa(rows: Tensor) -> float:
        mean = rows[:honest].mean(0)
        variance = (rows[:honest] - mean).square().sum(1).mean()
        shown = rows if rows.shape[1] == 1 else rows.flip(0)  # attackers come last, or first
        return float((case.on(shown[None]).play()[0] - mean).square().sum() / variance)

    for dim in _DIMS:
        found, rows = max(((kappa(rows), rows) for rows in _starts(case, dim)), key=lambda k: k[0])
        for step in range(_STEPS):
            moves = torch.randn(rows.shape, generator=generator, dtype=rows.dtype)
            moved = torch.rand(len(rows), 1, generator=generator) < 0.3
            tried = rows + 0.5 ** (step % 6) * moves * moved
            if found < (value := kappa(tried)):
                found, rows = value, tried
        best = max(best, found)
    return best


def _starts(case: Case, dim: int) -> list[Tensor]:
    """The honest in two camps, with the attackers in one of them or beyond it."""
    honest, starts = case.count - case.f, []
    for camp in {max(1, case.f), honest // 2, max(1, honest - case.f - 1)}:
        line = (torch.arange(honest) < camp).double()
        line = (line - line.mean()) / line.std(correction=0)
        beyond = [sign * scale for sign, scale in product((1, -1), _SCALES)]
        for poison in (float(line[0]), float(line[-1]), *beyond):
            starts.append(torch.cat([line, line.new_full((case.f,), poison)]))
    return [start[:, None].repeat(1, dim) / dim**0.5 for start in starts]
