"""What the honest sources have sent over a whole run: its size, and its privacy."""

import pandas as pd

from fedpoison.experiment import Experiment
from fedpoison.experiment.privacy import no_epsilon
from fedpoison.metrics.base import RunMetric
from fedpoison.training.send import privacy
from fedpoison.training.send.base import payload_of


class BytesSent(RunMetric):
    """The size of all the honest sources' rows."""

    name, place, label = "bytes_sent", 70, "bytes sent by honest sources"

    @classmethod
    def why_not(cls, experiment: Experiment) -> str | None:
        return None if experiment.sources else "it needs `sources`"

    @classmethod
    def of_run(cls, history: pd.DataFrame, experiment: Experiment) -> float | None:
        if cls.why_not(e := experiment):
            return None
        each = payload_of(e.send, e.model.parameter_count(e.data), e.torch_dtype).bytes
        return each * int(e.attendance().honest_rounds(len(history) - 1).sum())


class Epsilon(RunMetric):
    """The differential privacy of the honest source that has answered most often."""

    name, place, label = "epsilon", 71, "privacy loss ε"

    @classmethod
    def why_not(cls, experiment: Experiment) -> str | None:
        return no_epsilon(experiment)

    @classmethod
    def of_run(cls, history: pd.DataFrame, experiment: Experiment) -> float | None:
        if (found := privacy.mechanism(experiment.send)) is None or cls.why_not(experiment):
            return None
        rounds = experiment.attendance().honest_rounds(len(history) - 1).max()
        return privacy.epsilon(*found, int(rounds))
