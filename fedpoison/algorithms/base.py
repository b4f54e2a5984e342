"""The interface of an algorithm, and the two that need nothing beside it."""

from collections.abc import Collection, Mapping
from typing import Any, ClassVar

import torch
from torch import Tensor

from fedpoison.algorithms.parts import Part
from fedpoison.algorithms.replies import Replies
from fedpoison.algorithms.sources import Sources
from fedpoison.gradients import Gradients
from fedpoison.models.base import Layout
from fedpoison.settings import Component
from fedpoison.training.local import Local
from fedpoison.training.reply import UPDATE

State = dict[str, Any]


class Algorithm(Component):
    """A way of training. Subclass it, and write the methods in which yours differs from FedAvg.

    `train`, `sent`, `derive` and `personalise` run at the sources, and the others on the server,
    which may be another process. `parts` declares what a source sends beside its "update".

    Examples:
        >>> class Cautious(Algorithm):
        ...     share: float = 0.5
        ...     def train(self, sources):
        ...         return {"update": self.share * sources.train()}
    """

    kind = "algorithm"
    group = "algorithms"
    read_only_hint = (
        "declare a parameter like `strength: float = 0.1`, and keep state by `sources.remember` "
        "or `apply`"
    )
    parts: ClassVar[Mapping[str, Part]] = {}
    trains_locally: ClassVar[bool] = True  # by the recipe in `local`, and not on single gradients

    def check(self, local: Local) -> None:
        """Raise a ConfigError if the sources cannot train by this recipe."""

    def start(self, parameters: Tensor) -> State:
        """The server's state before the first round.

        Args:
            parameters: (d,), the first model.

        Returns:
            Tensors, numbers, and lists or dicts of those, by name.
        """
        return {}

    def broadcast(self, state: State) -> Mapping[str, Tensor]:
        """What goes out with the model. By default, the state's tensors and numbers."""
        return {
            name: value if torch.is_tensor(value) else torch.tensor(value, dtype=torch.float64)
            for name, value in state.items()
            if isinstance(value, Tensor | int | float)
        }

    def train(self, sources: Sources) -> Mapping[str, Tensor | Gradients]:
        """The sources' half of a round.

        Args:
            sources: some n of those that take part.

        Returns:
            Their (n, d) "update", and each of `parts` with a first axis of n.
        """
        return {UPDATE: sources.train()}

    def sent(self, sources: Sources, parts: Mapping[str, Tensor]) -> None:
        """Called after `train`, for sources that must remember just what the server has got.

        Args:
            sources: as in `train`.
            parts: each of `parts` as it left them, after any `send`.
        """

    def derive(self, sources: Sources, updates: Tensor) -> Mapping[str, Tensor]:
        """The parts that follow from an update, for attackers whose attack gives only that.

        Args:
            sources: the attackers.
            updates: (n, d), which they send.

        Returns:
            Any of `parts`.
        """
        return {}

    def kept(self, layout: Layout) -> Collection[str]:
        """The entries of the model's state dict that stay with each source, and are in no row.

        Args:
            layout: their `shapes` by name, those that are `trained`, and those `of_norms`.
        """
        return ()

    def personalise(self, sources: Sources) -> Tensor | None:
        """If you write this, each source has a whole model of its own. It is called after `train`.

        Args:
            sources: honest ones, whose models so far are `sources.own`.

        Returns:
            (n, d), their models from now on.
        """
        return None

    @property
    def personalises(self) -> bool:
        """Whether its class has written `personalise`."""
        return type(self).personalise is not Algorithm.personalise

    def aggregate(self, state: State, replies: Replies) -> Mapping[str, Tensor]:
        """The outcome of a round. It must change neither of its arguments.

        Args:
            state: the server's.
            replies: those of all who took part.

        Returns:
            The (d,) "update" on which the server's optimizer steps, and whatever `apply` needs.
            By default, each part as it is `combined`.
        """
        return {name: replies.combined(name) for name in (UPDATE, *self.parts)}

    def apply(self, state: State, outcome: Mapping[str, Tensor]) -> State:
        """The server's next state, once the model has stepped. It must not change the old one.

        Args:
            state: the server's.
            outcome: what `aggregate` gave.

        Returns:
            As `start`.
        """
        return state


class FedAvg(Algorithm):
    """Each source trains by `local`, and sends its update. The default where `local` is given.

    With `local.proximal` it is FedProx. McMahan et al., 2017.

    Examples:
        >>> Algorithm.resolve("fedavg")
        FedAvg()
    """

    name = "fedavg"
    same_each_round = True


class FedSGD(Algorithm):
    """Each participant sends a gradient, or the sum over `local_steps`. The default otherwise.

    Examples:
        >>> class Signs(FedSGD):
        ...     def train(self, sources):
        ...         return {"update": sources.train().sign()}
    """

    name = "fedsgd"
    same_each_round = True
    trains_locally = False

    def train(self, sources: Sources) -> Mapping[str, Tensor | Gradients]:
        return {UPDATE: sources.rows()}
