"""FedNova (Wang et al., 2020), as an algorithm of your own: `algorithm = "fednova.py:FedNova"`."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor

from fedpoison.algorithms import Algorithm, Number, Replies, Sources


class FedNova(Algorithm):
    """A source sends its mean step, so that one which takes more steps does not count for more."""

    parts = {"steps": Number()}  # noqa: RUF012

    def train(self, sources: Sources) -> Mapping[str, Tensor]:
        return {"update": sources.train() / sources.steps[:, None], "steps": sources.steps}

    def aggregate(self, state: dict[str, Any], replies: Replies) -> Mapping[str, Tensor]:
        steps = replies.reported["steps"] @ replies.sizes / replies.sizes.sum()
        return {"update": steps * replies.combined("update")}
