"""Any torch.nn.Module as a model."""

import inspect
from abc import abstractmethod
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import cached_property
from typing import Any, cast

import torch
from torch import nn

from fedpoison.data import Data, Task
from fedpoison.errors import ConfigError
from fedpoison.models.backward.passes import Footprint
from fedpoison.models.base import PLAIN, Buffers, Layout, Learner, Model, Options
from fedpoison.models.modules import anatomy, label_fit, loss_form, loss_trial, outline
from fedpoison.models.modules.learner import ModuleLearner
from fedpoison.models.modules.moving_buffers import Moving
from fedpoison.models.modules.objective import Loss, Objective
from fedpoison.models.modules.outline import Outline
from fedpoison.models.modules.pickling import picklable
from fedpoison.models.weights import Weights
from fedpoison.settings.plugins import explained
from fedpoison.support.placement import called_on, moved
from fedpoison.support.streams import seeded

_FEW_ENTRIES, _TOO_LARGE_TO_TRY = 50_000_000, 200_000_000
_CPU = torch.device("cpu")  # where a module is tried, whatever device it names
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
    takes_many_labels = takes_many_inputs = True

    @abstractmethod
    def module(self, data: Data) -> nn.Module:
        """A new module from (n, *data.shape) inputs to (n, data.outputs) scores."""

    def check_options(self, data: Data, loss: Loss | None, buffers: Buffers | None) -> None:
        found, faults = self._outline(data), []
        try:
            if loss is None:
                with explained(f"model {self.title!r}", self.code):
                    label_fit.check_scores(Objective.of(data, None), found.outputs, data)
            else:
                label_fit.check_loss(self._objective(data, loss), found.outputs, data)
        except ConfigError as error:
            if found.parameters:
                raise
            faults.append(str(error))
        if not found.parameters:
            nothing = f"model {self.title!r} has no parameter to train"
            cure = "give it one, or unfreeze one with requires_grad_(True)"
            raise ConfigError(". Also, ".join([f"{nothing}: {cure}", *faults]))

    def check_buffers(self, data: Data, options: Options) -> None:
        moving = self.moving_buffers(data)
        unsaved = [
            n for n in moving.unsaved if options.buffers != "frozen" or n in moving.of_weights
        ]
        if names := unsaved:
            fault = "it is not saved as a buffer: use register_buffer, with persistent=True"
        elif options.buffers == "sent" and (names := list(moving.unsent)):
            fault = "only finite numbers can be averaged: make it so, or set buffers = 'frozen'"
        elif options.buffers == "calibrated" and (names := list(moving.of_history)):
            fault = (
                "it depends on earlier steps, and a gradient does not carry it: give `local` with "
                "buffers = 'sent', or keep it as it is with buffers = 'frozen'"
            )
        else:
            return
        raise ConfigError(f"model {self.title!r} changes {names[0]!r} as it trains, but {fault}")

    def moving_buffers(self, data: Data) -> Moving:
        """Those that training changes, other than BatchNorm's."""
        return self._outline(data).moving

    def ignored_labels(self, data: Data, loss: Loss | None) -> tuple[int, ...]:
        return () if loss is None else self._objective(data, loss).ignored

    def parameter_count(self, data: Data) -> int:
        return self._outline(data).parameters

    def layout(self, data: Data) -> Layout:
        return self._outline(data).layout

    def takes_integers(self, data: Data) -> bool:
        return self._outline(data).calling.takes_integers

    def differentiates_inputs(self, data: Data, loss: Loss | None = None) -> bool:
        def tried(objective: Objective | None) -> bool:
            with explained(f"model {self.title!r}", self.code), seeded(0, "trial"):
                given = self.module(data), found.calling, data, objective
                return called_on(_CPU, outline.differentiates_inputs, *given)

        if (found := self._outline(data)).differentiates_inputs is None:
            found.differentiates_inputs = not found.calling.takes_integers and tried(None)
        return found.differentiates_inputs and (loss is None or tried(self._objective(data, loss)))

    def has_batch_norm(self, data: Data) -> bool:
        """Whether a test needs statistics of the data."""
        return self._outline(data).has_batch_norm

    def has_trained_statistics(self, data: Data, start: Weights | None) -> bool:
        given = start is not None and anatomy.holds_statistics(start.tensors)
        return given or self._outline(data).has_statistics

    def least_batch(self, data: Data, options: Options) -> int:
        return 2 if self._outline(data).needs_two and options.buffers != "frozen" else 1

    def stored_numbers(self, data: Data, dtype: torch.dtype, per_datum_rows: int) -> int:
        each = 2 * (dim := self.parameter_count(data))
        if per_datum_rows * dim > _FEW_ENTRIES and dim < _TOO_LARGE_TO_TRY:
            each = min(each, _COPIES * self.footprint(data).row)
        return data.in_memory * data.width + per_datum_rows * each

    def footprint(self, data: Data) -> Footprint:
        """What a datum takes in memory. The module is built to find out."""
        if (found := self._outline(data)).footprint is None:
            learner = self.build(data, 0, torch.float32, _CPU)
            found.footprint = cast(ModuleLearner, learner).footprint()
        return found.footprint

    def build(
        self,
        data: Data,
        seed: int,
        dtype: torch.dtype,
        device: torch.device,
        options: Options = PLAIN,
    ) -> Learner:
        self._outline(data)  # which explains a module that cannot be made
        with seeded(seed, "model"):
            module = self.module(data)
        self._forget_unless_like(module, data)
        found, objective = self._outline(data), self._objective(data, options.loss)
        module = module.to(device, dtype)
        if options.kept:
            found, options = _without_kept(module, found, options)
        learner = ModuleLearner(module, data, seed, dtype, device, options, found, objective)
        learner.least_batch = self.least_batch(data, options)
        learner.classes = loss_trial.classes_without(objective.ignored, data)
        learner.classifies = label_fit.classifies(objective, found.outputs, learner.classes)
        return learner

    def trained_module(self, data: Data, seed: int, dtype: torch.dtype, run: Weights) -> nn.Module:
        """With a run's weights and buffers. It is not tried, so it needs none of the data."""
        with explained(f"model {self.title!r}", self.code), seeded(seed, "model"):
            module = self.module(data).to(_CPU, dtype)
        shapes, trained, _ = anatomy.layout_of(module)
        run.check(shapes, trained, "the run")
        anatomy.put_untrained(module, run.tensors)
        module.load_state_dict({k: v for k, v in run.tensors.items() if k in trained}, strict=False)
        return module.eval()

    def _objective(self, data: Data, loss: Loss | None) -> Objective:
        found = self._outline(data)
        objective = replace(Objective.of(data, loss), scale=found.scale)
        if loss is None:
            return objective
        if nn.Module in getattr(loss, "__mro__", ()):
            raise ConfigError(f"loss is a class: give {loss.__name__}(), with the brackets")
        scores, labels = label_fit.scores_in(objective, found.outputs), data._examples.labels
        if data.task == Task.CLASSES and scores > 1:  # a label past them has a check of its own
            labels = labels.clamp(max=scores - 1)
        with _blamed_on(loss):
            objective = loss_form.fitted(objective, found.outputs, labels)
            if data.classes and scores and torch.is_tensor(found.outputs):
                objective = loss_trial.informed(objective, found.outputs, data)
        gives_scores = found.scale == found.training_scale == "scores"
        return loss_form.simplified(objective, found.outputs) if gives_scores else objective

    def _trial(self, data: Data) -> Outline:
        found = called_on(_CPU, outline.tried, self.module(data), data)
        return replace(found, outputs=moved(found.outputs, _CPU))

    def _outline(self, data: Data) -> Outline:
        if (key := _key(data)) not in self._outlines:
            blame = explained(f"model {self.title!r}", self.code)
            with blame, seeded(0, "trial"), torch.inference_mode(False):
                self._outlines[key] = self._trial(data)
        return self._outlines[key]

    def _forget_unless_like(self, module: nn.Module, data: Data) -> None:
        """A user may change a module, or what its maker reads, between two runs."""
        known = self._outlines.get(_key(data))
        if known and known.signature and known.signature != anatomy.signature(module):
            self._outlines.pop(_key(data), None)

    @cached_property
    def _outlines(self) -> dict[Any, Outline]:
        return {}


def _without_kept(module: nn.Module, found: Outline, options: Options) -> tuple[Outline, Options]:
    """Freezes what the sources keep. If that is every buffer, a server has only its own data."""
    for name, parameter in module.named_parameters():
        parameter.requires_grad &= name not in options.kept
    buffers = dict(module.named_buffers()).keys() & found.layout.shapes.keys()
    if options.buffers == "sent" and buffers <= set(options.kept):
        options = replace(options, buffers="calibrated")
    count = sum(p.numel() for p in module.parameters() if p.requires_grad)
    return replace(found, parameters=count, layout=found.layout.without(options.kept)), options


def _key(data: Data) -> tuple[Any, ...]:
    return data.outputs, data.classes, data.label_shape, data.fields


def _blamed_on(loss: Loss) -> AbstractContextManager[None]:
    return explained("loss", loss if hasattr(loss, "__code__") else type(loss))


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
            return anatomy.working_copy(self.source)
        made = self.source(**self.options)
        if not isinstance(made, nn.Module):
            raise TypeError(f"it gave {type(made).__name__}, not a torch.nn.Module")
        return made

    def size_setting(self) -> tuple[str, int] | None:
        # In a user's code, `dim` is as often the size of the inputs.
        keyword = inspect.signature(self.source).parameters.get("width")
        width = self.options.get("width", keyword and keyword.default)
        return ("width", width) if isinstance(width, int) else None

    def own_outputs(self, data: Data) -> Any:
        return self._outline(data).outputs

    def _outline(self, data: Data) -> Outline:
        if isinstance(self.source, nn.Module):
            self._forget_unless_like(self.source, data)
        return super()._outline(data)

    def __getstate__(self) -> dict[Any, Any]:
        state = super().__getstate__()
        return state | {"__dict__": state["__dict__"] | {"source": picklable(self.source)}}
