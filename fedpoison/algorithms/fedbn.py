"""FedBN: normalisation layers stay with each source."""

from collections.abc import Collection

from fedpoison.algorithms.base import Algorithm
from fedpoison.errors import ConfigError
from fedpoison.models.base import Layout


class FedBN(Algorithm):
    """Each source keeps its normalisation layers, with their buffers, and FedAvg trains the rest.

    Li et al., 2021.
    """

    name = "fedbn"

    def kept(self, layout: Layout) -> Collection[str]:
        if not layout.of_norms:
            raise ConfigError("fedbn needs a model with normalisation layers, such as BatchNorm")
        return layout.of_norms
