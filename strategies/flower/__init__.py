"""Flower strategies that serve fedpoison's rules."""

from fedpoison.strategies.flower.legacy import LegacyRobustStrategy
from fedpoison.strategies.flower.robust import RobustStrategy

__all__ = ["LegacyRobustStrategy", "RobustStrategy"]
