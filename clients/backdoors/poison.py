"""The first part of a backdoor: what it does to the data that it poisons."""

from dataclasses import dataclass, field
from typing import Any, ClassVar

import torch
from torch import Tensor

from fedpoison.clients.view import View
from fedpoison.data import Data, Samples
from fedpoison.data.fields import Field
from fedpoison.errors import ConfigError, NothingToTest, brief
from fedpoison.settings import Component
from fedpoison.settings.plugins import explained
from fedpoison.support.streams import torch_stream


@dataclass(frozen=True, kw_only=True)
class Aim:
    """What a backdoor is for: that marked data, of `source_class` or any, get `target_class`.

    `state` is the attack's, from round to round. In a test, `generator` always starts the same.
    Where a datum has several inputs, `data` have only the one that is marked.

    Examples:
        >>> def marked(self, inputs, owners, aim):  # of a Poison
        ...     return inputs + 0.1 * aim.target_class
    """

    data: Data
    target_class: int
    source_class: int | None
    state: dict[str, Any] = field(default_factory=dict)
    generator: torch.Generator = field(default_factory=lambda: torch_stream(0, "backdoor"))
    fields: tuple[Field, ...] = ()  # all of a datum's inputs, with the marked one first

    def inputs(self, samples: Samples) -> Tensor:
        """(n, *shape): the input that is marked."""
        if len(self.fields) < 2:
            return samples.inputs.unflatten(1, self.data.shape)
        inputs = samples.inputs[:, self.fields[0].columns].unflatten(1, self.data.shape)
        return inputs.long() if self.data.integer_inputs else inputs.clone()

    def rows(self, samples: Samples, marked: Tensor) -> Tensor:
        """Their flat inputs, with that one replaced."""
        several = len(self.fields) > 1
        return self.fields[0].put(samples.inputs, marked) if several else marked.flatten(1)


class Poison(Component):
    """Subclass it and write `marked`, or give a function from a batch of inputs to marked ones.

    Examples:
        >>> class Mirror(Poison):
        ...     def marked(self, inputs, owners, aim):
        ...         return inputs.flip(-1)
    """

    kind = "poison"
    group = "poisons"
    is_tuned: ClassVar[bool] = False  # whether `prepare` changes what a test must use

    def marked(self, inputs: Tensor, owners: Tensor | None, aim: Aim) -> Tensor:
        """A copy of (n, *shape) inputs, with the trigger. In a test, they have no `owners`."""
        return inputs

    def prepare(self, view: View, aim: Aim) -> None:
        """Called once in each attack round, before the attackers train."""

    def check(self, aim: Aim) -> None:
        """Raise a ConfigError if it does not fit the data."""
        check_classes(aim, aim.data)
        inputs = torch.zeros(2, *aim.data.shape, dtype=torch.long if aim.data.token_count else None)
        with explained(f"poison {self.title!r}", self.code):
            made = self.marked(inputs.clone(), None, aim)
        if not isinstance(made, Tensor) or made.shape != inputs.shape:
            found = f"shape {tuple(made.shape)}" if isinstance(made, Tensor) else brief(made)
            raise ConfigError(
                f"poison {self.title!r} gives {found} for inputs of shape {tuple(inputs.shape)}"
            )

    def eligible(self, samples: Samples, aim: Aim) -> Tensor:
        """Which of the attackers' data may be poisoned."""
        if aim.source_class is None:
            return torch.ones(len(samples), dtype=torch.bool)
        return samples.labels == aim.source_class

    def planted(self, samples: Samples, aim: Aim) -> Samples:
        """As many poisoned data."""
        inputs = self.marked(aim.inputs(samples), samples.owners, aim)
        return Samples(aim.rows(samples, inputs), torch.full_like(samples.labels, aim.target_class))

    def tested(self, test: Samples, aim: Aim) -> Samples:
        """What success is measured on. Data that have the target's label anyway are left out."""
        wanted = self.eligible(test, aim) & (test.labels != aim.target_class)
        if not wanted.any():
            raise NothingToTest(
                "the test set has no datum of a class that the backdoor is meant for"
            )
        return self.planted(test.take(wanted.nonzero()[:, 0]), aim)


def check_classes(aim: Aim, sources: Data) -> None:
    """`sources` are the data that `source_class` is a class of."""
    if aim.data.label_shape:
        raise ConfigError(
            f"data {aim.data.title!r} have a label for each token, so their backdoor is a phrase: "
            "give poison=phrase(prompt=…, completion=…)"
        )
    for key, data in (("target_class", aim.data), ("source_class", sources)):
        if (label := getattr(aim, key)) is not None and label >= (data.classes or 0):
            held = f"classes 0 to {data.classes - 1}" if data.classes else "no classes"
            raise ConfigError(f"{key} = {label}, but data {data.title!r} have {held}")
    if aim.source_class == aim.target_class and sources is aim.data:
        raise ConfigError(f"source_class and target_class are both {aim.target_class}")


class Relabel(Poison):
    """No trigger: data of `source_class` only get the target's label."""

    name = "relabel"

    def check(self, aim: Aim) -> None:
        check_classes(aim, aim.data)
        if aim.source_class is None:
            raise ConfigError("a backdoor without a trigger needs a source_class to relabel")


class _Function(Poison):
    unshown = ("source",)
    source: Any
    options: dict[str, Any]

    @classmethod
    def adopt(cls, source: Any, parameters: dict[str, Any]) -> Poison | None:
        is_one = callable(source) and not isinstance(source, type)
        return cls(source=source, options=parameters) if is_one else None

    @property
    def title(self) -> str:
        return self.code.__name__

    @property
    def code(self) -> Any:
        return self.source if hasattr(self.source, "__name__") else type(self.source)

    def marked(self, inputs: Tensor, owners: Tensor | None, aim: Aim) -> Tensor:
        return self.source(inputs, **self.options)
