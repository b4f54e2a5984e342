"""What a rule is told besides the rows, and how it asks for that."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Flag, auto
from functools import cached_property
from itertools import accumulate
from math import prod
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from fedpoison.errors import ClientError
from fedpoison.support.streams import torch_stream


class Needs(Flag):
    """What a rule cannot do without. Where that is missing, it is refused before training.

    Examples:
        >>> print(Needs.IDS | Needs.MODEL)
        each participant's id and the global model
    """

    NOTHING = 0
    SIZES = auto()  # `context.sizes`
    IDS = auto()  # `context.ids`
    EVERYONE = auto()  # every participant, in every round
    MODEL = auto()  # `parameters`, `layers` and `shapes`
    EVALUATE = auto()  # `context.evaluate`
    REPORTED = auto()  # `context.reported["loss"]`

    def __str__(self) -> str:
        return " and ".join(_IN_WORDS[need] for need in self)


_IN_WORDS = {
    Needs.SIZES: "each participant's count of data",
    Needs.IDS: "each participant's id",
    Needs.EVERYONE: "every participant in every round",
    Needs.MODEL: "the global model",
    Needs.EVALUATE: "the model's loss or outputs",
    Needs.REPORTED: "the loss that each participant reports",
}
OF_PARTICIPANTS = Needs.SIZES | Needs.IDS | Needs.EVERYONE | Needs.REPORTED


class Reported(dict[str, Tensor]):
    """By name, an (n,) float64 tensor with a finite number from each row's sender."""

    def __missing__(self, name: str) -> Tensor:
        if name == "loss":
            raise ClientError("the loss is reported only to a rule with `needs = Needs.REPORTED`")
        raise ClientError(f"the sources report no {name!r}, but: {', '.join(self) or 'nothing'}")


class Evaluated(NamedTuple):
    """A model's mean loss on m data, and its (m, …) outputs."""

    loss: Tensor
    outputs: Tensor


class Evaluator(Protocol):
    """Call it with (d,) parameters, to try them on the server's data."""

    def __call__(self, parameters: Tensor) -> Evaluated: ...

    def on_batch(self, count: int, generator: torch.Generator) -> "Evaluator":
        """The same on so many of the server's data, drawn once."""

    def on_noise(self, count: int, generator: torch.Generator) -> "Evaluator":
        """The same on so many uniformly random inputs, drawn once. Their loss means nothing."""


@dataclass(frozen=True, kw_only=True)
class Context:
    """What the server gives a rule besides the gradients.

    A row r stands for the model `parameters - rate * r`. A rule must not change `parameters`.

    Examples:
        >>> Context(shapes={"weight": (2, 3), "bias": (2,)}).layers["bias"]
        slice(6, 8, None)
    """

    seed: int = 0
    round: int = 1
    stream: str = "rule"
    server_gradient: Tensor | None = None  # on the server's own data, if the rule asks for some
    sizes: Tensor | None = None  # (n,) counts of data, in float64, as the participants claim them
    ids: Tensor | None = None  # (n,) integers that stay with a participant, and tell nothing else
    reported: Mapping[str, Tensor] = field(default_factory=Reported)  # (n,) each, as claimed
    parameters: Tensor | None = None  # (d,), the global model
    shapes: Mapping[str, tuple[int, ...]] | None = None  # of each parameter, in a row's order
    rate: float = 1.0
    evaluate: Evaluator | None = None
    faulty: int = 0  # how many rows the server left out as malformed

    @cached_property
    def generator(self) -> torch.Generator:
        """A CPU generator, seeded anew for each round."""
        return torch_stream(self.seed, self.stream, self.round)

    @cached_property
    def layers(self) -> dict[str, slice]:
        """Each parameter's name, with its slice of a row."""
        shapes = self.shapes or {}
        ends = list(accumulate(map(prod, shapes.values()), initial=0))
        return dict(zip(shapes, map(slice, ends, ends[1:]), strict=True))

    def with_senders(
        self, ids: Tensor | None, sizes: Tensor | None, /, **reported: Tensor
    ) -> "Context":
        """A copy for other rows, which goes on with the same random stream."""
        changed = object.__new__(type(self))  # five times as fast as copy(), in every round
        vars(changed).update(vars(self), ids=ids, sizes=sizes, reported=Reported(reported))
        return changed

    def selecting(self, rows: Tensor) -> "Context":
        """For the rows at these places, or under this mask."""
        ids, sizes = (None if each is None else each[rows] for each in (self.ids, self.sizes))
        reported = {name: numbers[rows] for name, numbers in self.reported.items()}
        return self.with_senders(ids, sizes, **reported)

    def lacks(self, needs: Needs) -> Needs:
        """Those of them that it cannot meet."""
        given = {
            Needs.SIZES: self.sizes,
            Needs.IDS: self.ids,
            Needs.MODEL: self.parameters if self.shapes else None,
            Needs.EVALUATE: self.evaluate,
            Needs.REPORTED: self.reported.get("loss"),
        }
        return Needs(sum(need.value for need in needs if given.get(need, True) is None))
