"""What it takes to make a finished run's module again."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from fedpoison.data import Data, Dataset, Samples, Task
from fedpoison.data.base import EXAMPLES
from fedpoison.data.fields import Field
from fedpoison.errors import ConfigError
from fedpoison.models.base import Model, Options
from fedpoison.models.modules.network import Network
from fedpoison.models.normalization import Normalization
from fedpoison.models.weights import Weights
from fedpoison.settings.plugins import Portable
from fedpoison.support.streams import torch_stream


class Shapes(Data):
    """As much of some data as a model is built from."""

    facts: dict[str, Any]

    @classmethod
    def of(cls, data: Data) -> "Shapes":
        keys = ("task", "count", "shape", "outputs", "label_shape", "token_count")
        fields = {"fields": data.fields} if len(data.fields) > 1 or data.fields[0].name else {}
        return cls(facts={key: getattr(data, key) for key in keys} | fields)

    @property
    def fields(self) -> tuple[Field, ...]:
        stored = self.facts.get("fields", ())
        return tuple(Field(n, tuple(s), *rest) for n, s, *rest in stored) or super().fields

    @cached_property
    def _examples(self) -> Samples:
        """Noise, for a run that was stored without its buffers."""
        inputs = torch.rand(EXAMPLES, self.width, generator=torch_stream(0, "trial"))
        inputs = (inputs * self.token_count).floor() if self.token_count else inputs
        return Samples(inputs, torch.zeros(EXAMPLES, *self.label_shape))

    @property
    def task(self) -> Task:
        return Task(self.facts["task"])

    @property
    def count(self) -> int:
        return self.facts["count"]

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.facts["shape"])

    @property
    def outputs(self) -> int:
        return self.facts["outputs"]

    @property
    def label_shape(self) -> tuple[int, ...]:
        return tuple(self.facts["label_shape"])

    @property
    def token_count(self) -> int | None:
        return self.facts["token_count"]

    def load(self, seed: int) -> Dataset:
        raise ConfigError(
            "this run was stored without BatchNorm's statistics, and its data are not at hand to "
            "take them from: train it again"
        )


class OwnTensors(NamedTuple):
    """The entries of the sources' own models. `rows` gives each one's, or −1 if it attacks."""

    rows: np.ndarray
    tensors: dict[str, Tensor]


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """`model` is None where a run was stored and the model is the user's own."""

    model: Portable | None  # so that a result can be pickled, whatever its code is
    data: Portable
    seed: int
    start: Weights | None = None
    buffers: dict[str, Tensor] | None = None  # None if the run was stored without them
    shapes: dict[str, tuple[int, ...]] = field(default_factory=dict)  # of the trained parameters
    normalization: Normalization | None = None
    own: OwnTensors | None = None

    def module(self, parameters: Tensor, users_model: Any, source: int | None) -> nn.Module:
        module = self._module(
            parameters, users_model, self.state_dict(parameters, source) if self.shapes else {}
        )
        if self.normalization is None:
            return module
        return self.normalization.built_into(module, self.data.value.fields)

    def _module(self, parameters: Tensor, users_model: Any, state: dict[str, Tensor]) -> nn.Module:
        if users_model is None and self.model is None:
            raise ConfigError(
                "a stored run holds no code: pass your model, as in result.module(MyNetwork())"
            )
        model = (
            self.model.value if users_model is None and self.model else Model.resolve(users_model)
        )
        data: Data = self.data.value
        if isinstance(model, Network) and self.shapes:
            return model.trained_module(data, self.seed, parameters.dtype, Weights(state))
        layout, count = model.layout(data), model.parameter_count(data)
        if self.shapes:
            Weights(state).check(layout.shapes, layout.trained, "the run")
        elif count != len(parameters):
            raise ConfigError(
                f"the run has {len(parameters):,} parameters, and the model {count:,}"
            )
        options, cpu = Options(start=self.start), torch.device("cpu")
        learner = model.build(data, self.seed, parameters.dtype, cpu, options)
        flat = learner.flat(state) if self.shapes else parameters
        return learner.module(flat)

    def state_dict(self, parameters: Tensor, source: int | None) -> dict[str, Tensor]:
        """All that is known without the model: it lacks the frozen weights that it came with."""
        parts = parameters.split([torch.Size(shape).numel() for shape in self.shapes.values()])
        trained = {
            k: p.view(shape) for (k, shape), p in zip(self.shapes.items(), parts, strict=True)
        }
        state = {**(self.start.tensors if self.start else {}), **(self.buffers or {}), **trained}
        return state | self._own_entries(source)

    def _own_entries(self, source: int | None) -> dict[str, Tensor]:
        """Without models of their own, all sources have the global one."""
        if self.own is None or (source is None and self.has_global_model):
            return {}
        if source is None:
            raise ConfigError(
                "each source keeps some layers, so there is no whole global model: give `source`"
            )
        if (row := self.own.rows[source]) < 0:
            raise ConfigError(f"source {source} is compromised, and has no model of its own")
        return {name: tensor[row].clone() for name, tensor in self.own.tensors.items()}

    @property
    def has_global_model(self) -> bool:
        """Whole models of the sources' own stand beside one. Layers of their own do not."""
        return self.own is None or self.shapes.keys() <= self.own.tensors.keys()
