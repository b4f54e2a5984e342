"""How well a rule that rejects rows tells the attackers from the honest, over all rounds."""

from typing import ClassVar

import pandas as pd

from fedpoison.metrics.base import RunMetric
from fedpoison.run_setup import Setup
from fedpoison.settings import chain_of
from fedpoison.settings.plugins import is_built_in
from fedpoison.settings.plugins.holdings import Holdings
from fedpoison.strategies import Rule


def _may_reject(link: Rule) -> bool:
    """A user's rule may if its code speaks of that, picks rows, or calls another rule."""
    if link._rejects_rows or is_built_in(link.code):
        return link._rejects_rows
    return Holdings(link).mentions("rejected", "select", "filtered", "aggregate", "apply")


class _Rate(RunMetric):
    is_share = True
    counted: ClassVar[str]  # a column of the history
    beside: ClassVar[str]  # the one that makes up the rest of the whole

    @classmethod
    def why_not(cls, setup: Setup) -> str | None:
        if not any(map(_may_reject, chain_of(setup.method.rule))):
            return "it needs a rule that rejects rows, such as multi-krum"
        if cls.counted.startswith("attackers") and not setup.population.attack_rounds:
            return "it needs an attack"
        return None

    @classmethod
    def of_run(cls, history: pd.DataFrame, setup: Setup) -> float | None:
        if cls.counted not in history:
            return None
        counted, rest = history[cls.counted].sum(), history[cls.beside].sum()
        return counted / (counted + rest) if counted + rest else None


class DetectionRecall(_Rate):
    """The share of the attackers' rows that were rejected."""

    name, place, higher_is_better = "detection_recall", 60, True
    counted, beside = "attackers_rejected", "attackers_kept"


class DetectionPrecision(_Rate):
    """The share of the rejected rows that were the attackers'."""

    name, place, higher_is_better = "detection_precision", 61, True
    counted, beside = "attackers_rejected", "honest_rejected"


class FalsePositiveRate(_Rate):
    """The share of the honest rows that were rejected."""

    name, place = "false_positive_rate", 62
    counted, beside = "honest_rejected", "honest_kept"
