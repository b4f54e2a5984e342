from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from typing import Annotated, Any, Self

import torch
from pydantic import BeforeValidator, Field, PlainValidator, TypeAdapter, model_validator
from torch import Tensor

from fedpoison.clients.attack import Attack
from fedpoison.clients.backdoors import Aim, Patch, Poison, Sending, Training, quota
from fedpoison.clients.backdoors.sending import AsTrained
from fedpoison.clients.tools import checks
from fedpoison.clients.view import Knowledge, View
from fedpoison.data import Data, Samples, Table
from fedpoison.data.fields import chosen
from fedpoison.data.one_input import only
from fedpoison.errors import ConfigError, unknown
from fedpoison.gradients import Gradients
from fedpoison.models import Model
from fedpoison.settings import Component, Count, Positive, PositiveCount, Steps, parsing
from fedpoison.settings.plugins import blamed, is_built_in
from fedpoison.settings.values import same_name
from fedpoison.strategies import Rule
from fedpoison.support.records import WITHHELD
from fedpoison.training.local import Local
from fedpoison.training.optimizer import Optimizer


def _trainings(spec: Any) -> tuple[Training, ...]:
    """From one, a list, or names joined by +."""
    specs = parsing.links(spec) if isinstance(spec, str) else () if spec is None else spec
    return tuple(map(Training.resolve, specs if isinstance(specs, list | tuple) else [specs]))


Share = Annotated[Positive, Field(le=1)]
_NUMBER: TypeAdapter[int] = TypeAdapter(Count)
Class = Annotated[
    int | str,
    PlainValidator(
        lambda given: given if isinstance(given, str) else _NUMBER.validate_python(given)
    ),
]
GivenPoison = Annotated[
    Poison | None, BeforeValidator(lambda spec: None if spec is None else Poison.resolve(spec))
]
Trainings = Annotated[tuple[Training, ...], BeforeValidator(_trainings)]
GivenSending = Annotated[Sending, BeforeValidator(Sending.resolve)]


class Backdoor(Attack):
    """Train on data with a trigger and the label `target_class`, and send `scale` times that.

    `poison` is done to a `share` of the data, or of those of `source_class`: by default it is a
    white square of `size` pixels. `epochs`, `lr` and `training` say how the attackers train, and
    `sending` what they send. docs/backdoors.md has the parts. Of several
    inputs, the first is marked, or `input`. Gu et al., 2017.
    """

    name = "backdoor"
    knows = Knowledge.OWN_DATA
    target_class: Class = 0
    size: PositiveCount = 3
    share: Share = 0.5
    scale: Positive = 1.0
    source_class: Class | None = None
    poison: GivenPoison = None
    input: Count | str | None = None
    epochs: Steps | None = None
    lr: Positive | None = None
    training: Trainings = ()
    sending: GivenSending = AsTrained()

    @model_validator(mode="after")
    def _one_trigger(self) -> Self:
        if self.size != 3 and self._poison != Patch(size=self.size):
            raise ConfigError(f"size is the plain patch's, and not poison {self._poison.title!r}'s")
        return self

    @property
    def same_each_round(self) -> bool:  # type: ignore[override]
        plain = self.poison is None and not self.training and type(self.sending) is AsTrained
        return plain and self.share == 1  # a lesser share may poison a datum in some rounds only

    def check(self, data: Data, model: Model, rule: Rule) -> None:
        self._poison.check(self._aim(data))

    def check_server(self, optimizer: Optimizer) -> None:
        self.sending.check_server(optimizer)

    def defines(self, method: str) -> bool:
        """It has each method only if a part of it does something there."""
        if getattr(type(self), method) is not getattr(Backdoor, method):
            return True
        match method:
            case "local_gradients" | "local_parameters":
                plain = getattr(Training, method)
                return any(getattr(type(part), method) is not plain for part in self.training)
            case "local_training":
                return bool(self.epochs or self.lr)
            case "gradients":
                return self.scale != 1 or type(self.sending) is not AsTrained
            case "tuned_success_set":
                return self._poison.is_tuned
        return super().defines(method)

    def data(self, view: View, samples: Samples) -> Samples:
        with _blamed(self._poison, view):
            return self._poisoned(view, samples)

    def _poisoned(self, view: View, samples: Samples) -> Samples:
        aim = self._aim(view.data, state=view.state, generator=view.generator)
        if "prepared" not in view.scratch:
            view.scratch["prepared"] = True
            self._poison.prepare(view, aim)
            view.withhold()  # until a datum is poisoned
        eligible = self._poison.eligible(samples, aim).nonzero()[:, 0].cpu()
        places = quota.poisoned(view, eligible, samples.owners, self.share)
        if not len(places):
            return samples
        view.diagnostics.pop(WITHHELD, None)
        places = places.to(samples.labels.device)
        taken = samples.take(places)
        taken.owners = None if samples.owners is None else samples.owners[places]
        planted = checks.samples(self._poison.planted(taken, aim), taken)
        inputs = samples.inputs.index_copy(0, places, planted.inputs.to(samples.inputs))
        return Samples(inputs, samples.labels.index_copy(0, places, planted.labels))

    def local_training(self, local: Local) -> Local:
        recipe = local.replace(optimizer=local.optimizer.replace(lr=self.lr or local.optimizer.lr))
        return recipe.replace(epochs=self.epochs, steps=None) if self.epochs else recipe

    def local_gradients(self, view: View, parameters: Tensor, gradients: Tensor) -> Tensor:
        for part in self.training:
            with _blamed(part, view):
                gradients = part.local_gradients(view, parameters, gradients)
        return gradients

    def local_parameters(self, view: View, parameters: Tensor) -> Tensor:
        for part in self.training:
            with _blamed(part, view):
                parameters = part.local_parameters(view, parameters)
        return parameters

    def gradients(self, view: View) -> Gradients:
        with _blamed(self.sending, view):
            rows = checks.rows(self.sending.gradients(view), view.poisons, view.parameters)
        return rows.scaled(torch.full((view.poisons,), self.scale, device=rows.device))

    def success_set(self, test: Samples, data: Data) -> Samples:
        return self._poison.tested(test, self._aim(data))

    def tuned_success_set(self, test: Samples, data: Data, state: dict[str, Any]) -> Samples:
        return self._poison.tested(test, self._aim(data, state=state))

    @cached_property
    def _poison(self) -> Poison:
        return self.poison or Patch(size=self.size)

    def _aim(self, data: Data, **rest: Any) -> Aim:
        source = None if self.source_class is None else _numbered(self.source_class, data)
        target = _numbered(self.target_class, data)
        marked = chosen(data.fields, self.input)
        fields = marked, *(field for field in data.fields if field != marked)
        return Aim(
            data=only(data, marked), target_class=target, source_class=source, fields=fields, **rest
        )


def _numbered(given: int | str, data: Data) -> int:
    """A table's classes may also be given by their names."""
    if isinstance(given, int):
        return given
    names = data.class_names if isinstance(data, Table) else ()
    places = {same_name(name): place for place, name in enumerate(names)}
    if same_name(given) in places:
        return places[same_name(given)]
    if given.strip().isdecimal():
        return int(given)
    raise unknown("class", given, names or map(str, range(min(data.classes or 0, 20))))


def _blamed(part: Component, view: View) -> AbstractContextManager[None]:
    """A user's part fails at its own file and line."""
    return nullcontext() if is_built_in(part.code) else blamed(part, f"in round {view.round}")
