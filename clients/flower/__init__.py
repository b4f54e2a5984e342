"""fedpoison's clients in Flower."""

from fedpoison.clients.flower.mod import byzantine_mod

__all__ = ["byzantine_mod"]
