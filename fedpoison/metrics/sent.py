"""What the honest sources have sent over a whole run: its size, and its privacy."""

import pandas as pd

from fedpoison.metrics.base import RunMetric
from fedpoison.metrics.privacy import no_epsilon
from fedpoison.run_setup import Setup
from fedpoison.training.send import privacy
from fedpoison.training.send.base import payload_of

_NUMBER = 8  # bytes


class BytesSent(RunMetric):
    """The size of all the honest sources' rows, and of the algorithm's parts beside them."""

    name, place, label = "bytes_sent", 70, "bytes sent by honest sources"

    @classmethod
    def why_not(cls, setup: Setup) -> str | None:
        return None if setup.population.sources else "it needs `sources`"

    @classmethod
    def of_run(cls, history: pd.DataFrame, setup: Setup) -> float | None:
        if cls.why_not(setup):
            return None
        method, dtype = setup.method, setup.task.dtype
        vectors, numbers = 1 + len(method.sent_parts), len(method.parts) - len(method.sent_parts)
        each = vectors * payload_of(method.send, setup.task.dim, dtype).bytes + numbers * _NUMBER
        return each * int(setup.population.honest_rounds(len(history) - 1).sum())


class Epsilon(RunMetric):
    """The differential privacy of the honest source that has answered most often."""

    name, place, label = "epsilon", 71, "privacy loss ε"

    @classmethod
    def why_not(cls, setup: Setup) -> str | None:
        return no_epsilon(setup)

    @classmethod
    def of_run(cls, history: pd.DataFrame, setup: Setup) -> float | None:
        if (found := privacy.mechanism(setup.method.send)) is None or cls.why_not(setup):
            return None
        rounds = setup.population.honest_rounds(len(history) - 1).max()
        return privacy.epsilon(*found, int(rounds) * (1 + len(setup.method.sent_parts)))
