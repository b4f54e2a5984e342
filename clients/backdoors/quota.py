"""Which data are poisoned, so that each attacker keeps to its share however small that is."""

import math
from fractions import Fraction

import torch
from torch import Tensor

from fedpoison.clients.view import View


def poisoned(view: View, eligible: Tensor, owners: Tensor | None, share: float) -> Tensor:
    """Those of the `eligible` places that are poisoned in this step, evenly spaced.

    What is left of a datum carries over to an attacker's next step. Attackers start at different
    fractions of one, so that they take turns. Those that are one datum each count together.
    """
    held = view.held
    holders = owners[eligible] if held and owners is not None else torch.zeros_like(eligible)
    exact = Fraction(share).limit_denominator(10**9) or Fraction(share)
    seen = view.state.setdefault("data seen", {})
    chosen = [eligible[:0]]
    for holder in holders.unique().tolist():
        places, before = eligible[holders == holder], seen.get(holder, 0)
        seen[holder] = before + len(places)
        start = Fraction(2 * holder + 1, 2 * len(held or [0]))
        count = math.floor(start + seen[holder] * exact) - math.floor(start + before * exact)
        chosen.append(places[[k * exact.denominator // exact.numerator for k in range(count)]])
    return torch.cat(chosen).sort().values
