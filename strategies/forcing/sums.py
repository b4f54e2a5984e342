"""Forcing a mean, of rows that may be clipped (Hoang, 2024, Proposition 1 and Lemma 3)."""

import math

from torch import Tensor

from fedpoison.gradients import Gradients, linalg
from fedpoison.gradients.magnitudes import balanced
from fedpoison.strategies.forcing import Chunks, Floor, Forced, Threshold


def clipped_sum(rows: Gradients, radius: float) -> Tensor:
    """Σ row, each clipped to the radius, which may be infinite."""
    if math.isinf(radius):
        return len(rows) * rows.mean()
    scaled = balanced(rows)
    return scaled.rows.weighted_sum(scaled.clipping(radius))


def force(
    honest: Gradients, poisons: float, wanted: Tensor, floor: Floor | None, radius: float
) -> Forced:
    """The allowed rows are a convex set, so attackers lose nothing by all sending the same."""
    total, count = clipped_sum(honest, radius), len(honest) + poisons
    row = _nearest_allowed((count * wanted - total) / poisons, radius, floor)
    return Forced(row, (total + poisons * row) / count)


def threshold(chunks: Chunks, floor: Floor | None, radius: float) -> Threshold:
    """P rows cancel the honest sum S exactly if −S/P is an allowed row."""
    total = sum(clipped_sum(rows, radius) for rows in chunks())
    assert isinstance(total, Tensor)
    by_length = float(total.norm()) / radius
    by_floor = float(floor.parameters @ total) / -floor.least if floor else 0
    return Threshold(by_length, max(by_length, by_floor))


def _nearest_allowed(row: Tensor, radius: float, floor: Floor | None) -> Tensor:
    clipped = _clipped(row, radius)
    if floor is None or not floor.shortfall(clipped):
        return clipped
    # It lies on the floor's plane, in the disc that the ball cuts from that.
    centre = floor.least * floor.parameters / floor.parameters.square().sum()
    on_plane = row + centre - centre * (row @ centre) / centre.square().sum()
    disc = math.sqrt(max(0, radius**2 - float(centre.square().sum())))
    return centre + _clipped(on_plane - centre, disc)


def _clipped(row: Tensor, radius: float) -> Tensor:
    length = linalg.norm(row)
    return row * (radius / length) if length > radius else row
