"""What is measured of a model as it trains. A new metric is one new file here."""

from fedpoison.metrics.asking import check_metric
from fedpoison.metrics.base import (
    GLOBAL,
    VALIDATION,
    Metric,
    higher_is_better,
    known,
    named,
    of_run,
)
from fedpoison.metrics.evaluation import Evaluation
from fedpoison.metrics.subject import Subject
from fedpoison.settings import import_all

__all__ = [
    "GLOBAL",
    "VALIDATION",
    "Evaluation",
    "Metric",
    "Subject",
    "check_metric",
    "higher_is_better",
    "known",
    "named",
    "of_run",
]

import_all(__name__)
