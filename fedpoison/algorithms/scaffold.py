"""SCAFFOLD: control variates against the drift of local training."""

from collections.abc import Mapping
from typing import ClassVar

import torch
from torch import Tensor

from fedpoison.algorithms.base import Algorithm, State
from fedpoison.algorithms.parts import Part, Vector
from fedpoison.algorithms.replies import Replies
from fedpoison.algorithms.sources import Sources
from fedpoison.errors import ConfigError
from fedpoison.training.local import Local


class Scaffold(Algorithm):
    """Each source corrects its local steps by how its gradient differs from everyone's.

    The server's control c estimates the mean gradient, and source i's control cᵢ its own. A source
    sends the change of cᵢ beside its update, and the rule combines those changes too.
    Karimireddy et al., 2020, option II.
    """

    name = "scaffold"
    parts: ClassVar[Mapping[str, Part]] = {"control": Vector()}

    def check(self, local: Local) -> None:
        optimizer = local.optimizer
        if optimizer.name != "sgd" or optimizer.options.get("momentum"):
            raise ConfigError(
                "scaffold reads a source's mean gradient off its update, which takes plain steps: "
                "give local.optimizer = 'sgd', with no momentum"
            )

    def start(self, parameters: Tensor) -> State:
        return {"control": torch.zeros_like(parameters)}

    def train(self, sources: Sources) -> Mapping[str, Tensor]:
        updates = sources.train(correction=sources.told["control"] - sources.recall("control"))
        return {"update": updates, **self.derive(sources, updates)}

    def sent(self, sources: Sources, parts: Mapping[str, Tensor]) -> None:
        # Not by the true change: what `send` cut from it would part c from the mean cᵢ for good.
        sources.remember("control", sources.recall("control").add_(parts["control"]))

    def derive(self, sources: Sources, updates: Tensor) -> Mapping[str, Tensor]:
        if not sources.rate:  # as at a schedule's end, where an update tells nothing
            return {"control": torch.zeros_like(updates)}
        lengths = sources.steps[:, None] * sources.rate
        return {"control": torch.addcdiv(-sources.told["control"], updates, lengths)}

    def aggregate(self, state: State, replies: Replies) -> Mapping[str, Tensor]:
        change = replies.share * replies.combined("control")
        return {"update": replies.combined("update"), "control": change}

    def apply(self, state: State, outcome: Mapping[str, Tensor]) -> State:
        return {"control": state["control"] + outcome["control"]}
