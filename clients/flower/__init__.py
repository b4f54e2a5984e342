"""fedpoison's clients in Flower."""

from fedpoison.clients.flower.mod import byzantine_mod
from fedpoison.clients.flower.momentum import momentum_mod

__all__ = ["byzantine_mod", "momentum_mod"]
