"""Any torch.nn.Module as a model."""

from abc import abstractmethod
from functools import cached_property
from typing import Any, cast

import torch
from torch import nn

from fedpoison.data import Data, Task
from fedpoison.errors import ConfigError
from fedpoison.models import modules, outline
from fedpoison.models.base import PLAIN, Buffers, Layout, Learner, Model, Options
from fedpoison.models.module_learner import ModuleLearner
from fedpoison.models.objective import Loss, Objective
from fedpoison.models.outline import TRIED, Outline
from fedpoison.models.weights import Weights
from fedpoison.settings.plugins import explained
from fedpoison.support.streams import seeded

_FEW_ENTRIES, _TOO_LARGE_TO_TRY = 50_000_000, 200_000_000
_COPIES = 6  # of a factor: itself, in float64, transposed, and its activations


class Network(Model):
    """Subclass it and write `module`, for a network that depends on the data's shape.

    The loss is cross-entropy of the module's scores, or half the squared error in a regression,
    unless the experiment has a `loss`.

    Examples:
        >>> class Wide(Network):
        ...     width: int = 512
        ...     def module(self, data):
        ...         hidden = nn.Flatten(), nn.Linear(data.width, self.width), nn.Tanh()
        ...         return nn.Sequential(*hidden, nn.Linear(self.width, data.outputs))
    """

    tasks = tuple(Task)
    takes_many_labels = True

    @abstractmethod
    def module(self, data: Data) -> nn.Module:
        """A new module from (n, *data.shape) inputs to (n, data.outputs) scores."""

    def check_options(self, data: Data, loss: Loss | None, buffers: Buffers | None) -> None:
        objective, found = Objective.of(data, loss), self._outline(data)
        faults = []
        try:
            if loss is None:
                with explained(f"model {self.title!r}", self.code):
                    objective.check_scores(found.outputs, TRIED, data)
            else:
                with explained("loss", loss if hasattr(loss, "__code__") else type(loss)):
                    objective.check_loss(found.outputs, TRIED)
        except ConfigError as error:
            if found.parameters:
                raise
            faults.append(str(error))
        if not found.parameters:
            nothing = f"model {self.title!r} has no parameter to train"
            cure = "give it one, or unfreeze one with requires_grad_(True)"
            raise ConfigError(". Also, ".join([f"{nothing}: {cure}", *faults]))

    def parameter_count(self, data: Data) -> int:
        return self._outline(data).parameters

    def layout(self, data: Data) -> Layout:
        return self._outline(data).layout

    def takes_integers(self, data: Data) -> bool:
        return self._outline(data).takes_integers

    def differentiates_inputs(self, data: Data, loss: Loss | None = None) -> bool:
        def tried(objective: Objective | None) -> bool:
            with explained(f"model {self.title!r}", self.code), seeded(0, "trial"):
                return outline.differentiates_inputs(self.module(data), data, objective)

        if (found := self._outline(data)).differentiates_inputs is None:
            found.differentiates_inputs = not found.takes_integers and tried(None)
        return found.differentiates_inputs and (loss is None or tried(Objective.of(data, loss)))

    def has_batch_norm(self, data: Data) -> bool:
        """Whether a test needs statistics of the data."""
        return self._outline(data).has_batch_norm

    def has_trained_statistics(self, data: Data, start: Weights | None) -> bool:
        given = start is not None and modules.holds_statistics(start.tensors)
        return given or self._outline(data).has_statistics

    def least_batch(self, data: Data, options: Options) -> int:
        return 2 if self._outline(data).needs_two and options.buffers != "frozen" else 1

    def stored_numbers(self, data: Data, dtype: torch.dtype, per_datum_rows: int) -> int:
        each = 2 * (dim := self.parameter_count(data))
        if per_datum_rows * dim > _FEW_ENTRIES and dim < _TOO_LARGE_TO_TRY:
            each = min(each, _COPIES * self._factors_per_datum(data))
        return data.in_memory * data.width + per_datum_rows * each

    def _factors_per_datum(self, data: Data) -> int:
        if (found := self._outline(data)).factors is None:
            learner = self.build(data, 0, torch.float32, torch.device("cpu"))
            found.factors = cast(ModuleLearner, learner).numbers_per_datum()
        return found.factors

    def build(
        self,
        data: Data,
        seed: int,
        dtype: torch.dtype,
        device: torch.device,
        options: Options = PLAIN,
    ) -> Learner:
        found = self._outline(data)
        with seeded(seed, "model"):
            module = self.module(data).to(device, dtype)
        learner = ModuleLearner(module, data, seed, dtype, device, options, found)
        learner.least_batch = self.least_batch(data, options)
        return learner

    def _trial(self, data: Data) -> Outline:
        return outline.tried(self.module(data), data)

    def _outline(self, data: Data) -> Outline:
        key = (data.shape, data.outputs, data.label_shape, data.token_count)
        if key not in self._outlines:
            with explained(f"model {self.title!r}", self.code), seeded(0, "trial"):
                self._outlines[key] = self._trial(data)
        return self._outlines[key]

    @cached_property
    def _outlines(self) -> dict[Any, Outline]:
        return {}


class _Adopted(Network):
    """A module, whose weights every seed starts from, or a class or function that makes one."""

    unshown = ("source",)
    source: Any
    options: dict[str, Any]

    @classmethod
    def adopt(cls, source: Any, parameters: dict[str, Any]) -> Model | None:
        if parameters and isinstance(source, nn.Module):
            raise ConfigError(f"a module object takes no keys, such as {next(iter(parameters))!r}")
        return cls(source=source, options=parameters) if callable(source) else None

    @property
    def title(self) -> str:
        return self.code.__name__

    @property
    def code(self) -> Any:
        return type(self.source) if isinstance(self.source, nn.Module) else self.source

    def module(self, data: Data) -> nn.Module:
        if isinstance(self.source, nn.Module):
            return modules.working_copy(self.source)
        made = self.source(**self.options)
        if not isinstance(made, nn.Module):
            raise TypeError(f"it gave {type(made).__name__}, not a torch.nn.Module")
        return made
