"""How settings are typed, checked, loaded and hashed."""

from fedpoison.settings.base import Settings, match_keys
from fedpoison.settings.component import Component, chain_of, import_all, is_same_each_round
from fedpoison.settings.values import (
    Amount,
    Count,
    Iterations,
    NonNegative,
    Positive,
    PositiveCount,
    Seed,
    Steps,
    Word,
    spelling,
)

__all__ = [
    "Amount",
    "Component",
    "Count",
    "Iterations",
    "NonNegative",
    "Positive",
    "PositiveCount",
    "Seed",
    "Settings",
    "Steps",
    "Word",
    "chain_of",
    "import_all",
    "is_same_each_round",
    "match_keys",
    "spelling",
]
