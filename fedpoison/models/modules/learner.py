"""Any torch.nn.Module as a `Learner`."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from functools import cached_property, partial
from itertools import accumulate, islice, pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.func import replace_all_batch_norm_modules_
from torch.nn.modules.batchnorm import _BatchNorm
from torch.utils._pytree import tree_map

from fedpoison.data import Data, Samples
from fedpoison.gradients import Gradients
from fedpoison.models.backward import layerwise
from fedpoison.models.backward.chooser import CHUNK, ModuleGradients
from fedpoison.models.backward.passes import Footprint
from fedpoison.models.backward.stacked_modules import (
    is_perceptron,
)
from fedpoison.models.base import Learner, LocalModel, Options, Outers, StackedModels
from fedpoison.models.modules import anatomy, moving_buffers
from fedpoison.models.modules.forward import Forward
from fedpoison.models.modules.local_module import LocalModule
from fedpoison.models.modules.loss_form import TRIED, with_own_loss
from fedpoison.models.modules.objective import Objective
from fedpoison.models.modules.outline import Outline
from fedpoison.models.predictions import Predictions
from fedpoison.support.backends import backend
from fedpoison.support.placement import gathering
from fedpoison.support.streams import seeded

_CALIBRATION = 512
_PASSES_FOR_WEIGHTS, _PASSES_FOR_STATISTICS = 100, 1000  # the most, for buffers to settle
_SCORES = 1 << 25  # the most that one pass gives, since a language model has many for each token


class ModuleLearner(Learner):
    """Only trainable parameters are learnt. docs/own-model.md gives the three ways with buffers."""

    def __init__(
        self,
        module: nn.Module,
        data: Data,
        seed: int,
        dtype: torch.dtype,
        device: torch.device,
        options: Options,
        outline: Outline,
        objective: Objective,
    ) -> None:
        super().__init__(outline.parameters, dtype, device, options)
        self._data, self._seed, self._policy, self._outline = data, seed, options.buffers, outline
        if options.start is not None:
            anatomy.put_untrained(module, options.start.tensors)
        self._objective = with_own_loss(objective, device, dtype)
        self.ignored, self.pools_losses = objective.ignored, objective.reduction is not None
        self._tested = Forward(module.eval(), outline.calling, self._objective)
        self._first_buffers = self._own_buffers()
        # These are never sent: the mean of the sources' would not fit the mean of their weights.
        self._followers = outline.moving.of_weights
        self._sent = (
            anatomy.SentBuffers(module, self._followers) if self._policy == "sent" else None
        )
        self.buffers = self.flat_buffers(self._first_buffers)
        self._norms = [layer for layer in module.modules() if isinstance(layer, _BatchNorm)]
        self._whole_batches = self.pools_losses or (bool(self._norms) and self._policy != "frozen")
        self._local: dict[int, LocalModule] = {}
        per_datum = outline.outputs.numel() // TRIED if torch.is_tensor(outline.outputs) else 1
        self._most = max(1, _SCORES // per_datum)
        self._followed: tuple[Tensor, dict[str, Tensor]] | None = None
        self._last_settled: dict[str, Tensor] = {}
        trial = data._examples.part(0, 4).copy()
        self._trial, self._trained = self.encode(trial), self._for_training(tracks=False)
        whole = self._whole_batches
        self._gradients = ModuleGradients(self._trained, self._trial, seed, whole=whole)

    @property
    def is_random(self) -> bool:  # type: ignore[override]
        return self._gradients.is_random

    def initial_parameters(self) -> Tensor:
        return self._tested.first()

    def _features(self, inputs: Tensor) -> Tensor:
        dtype = torch.long if self._outline.calling.takes_integers else self.dtype
        return inputs.contiguous().to(self.device, dtype)

    def gradients(self, parameters: Tensor, samples: Samples) -> Gradients:
        self._follow(parameters)
        return self._gradients.per_datum(parameters, samples, self.step)

    def footprint(self) -> Footprint:
        """What a datum takes in memory."""
        return self._gradients.footprint()

    def mean_gradients(self, parameters: Tensor, samples: Samples, sizes: Sequence[int]) -> Tensor:
        if self._followers and parameters.ndim == 2 and len(sizes):  # each has its own buffers
            parts = (samples.part(*edge) for edge in pairwise(accumulate(sizes, initial=0)))
            pairs = zip(parameters, parts, strict=True)
            return torch.cat(
                [self.mean_gradients(model, part, [len(part)]) for model, part in pairs]
            )
        self._follow(parameters)
        return self._gradients(parameters, samples, sizes, self.step)

    def local_model(
        self, parameters: Tensor, slot: int, buffers: Tensor | None = None
    ) -> LocalModel:
        if slot not in self._local:
            whole = self._whole_batches or self._sent
            chunk = None if whole else self._gradients.fitting(min(CHUNK, self._most))
            forward = self._for_training(tracks=self._policy == "sent")
            if self._gains_from_channels_last:
                forward.module.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
            self._local[slot] = LocalModule(forward, self._sent, chunk)
        own = self._sent.named(buffers) if self._sent and buffers is not None else {}
        self._local[slot].reset(parameters, self._buffers_at(parameters) | own)
        return self._local[slot]

    def steady_outputs(self, parameters: Tensor, inputs: Tensor) -> Any:
        tensors = self._steady.named(parameters) | self._following(parameters)
        with self._test_randomness():
            return self._steady(tensors, inputs)

    def outers(
        self, parameters: Tensor, inputs: Tensor, loss: Callable[[Tensor], Tensor]
    ) -> Outers | None:
        self._following(parameters)  # now, since `steady_outputs` may next be called under vmap
        if not is_perceptron(forward := self._steady):
            return None
        weights, shaped = forward.named(parameters), inputs.unflatten(1, forward.shape)
        outers, ones = [], inputs.new_ones(len(inputs), 1)
        for p in layerwise.passages(forward.module, weights, shaped, loss, traced=True):
            if p.given.ndim > 2:  # a sum of outer products
                return None
            outers += [
                (p.slope, p.given),
                *([(p.slope, ones)] if f"{p.name}.bias" in weights else []),
            ]
        return outers

    @cached_property
    def _steady(self) -> Forward:
        """BatchNorm that keeps no statistics takes the batch's even in eval mode."""
        forward = self._for_training(tracks=False)
        forward.module.eval()
        return forward

    def trains_together(self, batches: Sequence[int]) -> int:
        tokens = self._data.fields[0].columns.stop if self._outline.calling.keeps_kinds else 1
        has_buffers = next(self._tested.module.buffers(), None) is not None
        return self._gradients.to_stack(batches, tokens, self._most, has_buffers=has_buffers)

    def stacked_models(self, parameters: Tensor, count: int) -> StackedModels:
        return self._gradients.stacked(parameters, count)

    @cached_property
    def _gains_from_channels_last(self) -> bool:
        """A CPU convolves and pools faster so. A module that calls `view` may not allow it."""
        convolves = any(type(layer) is nn.Conv2d for layer in self._tested.module.modules())
        if not (convolves and backend(self.device).fits_to_cache and self.dtype == torch.float32):
            return False
        forward = self._for_training(tracks=False)
        try:
            forward.module.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
            with seeded(0, "trial"):
                LocalModule(forward, None, None).backward(self._trial)
        except RuntimeError:
            return False
        return True

    @torch.no_grad()
    def predict(self, parameters: Tensor, samples: Samples) -> Predictions:
        size = self._gradients.fitting(min(self._gradients.tested_at_once, self._most))
        # A loss that takes its own mean is given as many outputs at once as memory allows.
        joined = (
            self._most // size
            if self.pools_losses and torch.is_tensor(self._outline.outputs)
            else 1
        )
        with self._testing(parameters) as tensors:
            passes = ((self._tested(tensors, p.inputs), p.labels) for p in samples.chunks(size))
            return Predictions.joined(
                self._objective.predictions(*tested, classifies=self.classifies)
                for tested in _joined(passes, joined)
            )

    def scores(self, parameters: Tensor, inputs: Tensor) -> Tensor:
        # cuDNN's recurrent layers have no backward pass in eval mode.
        followed = torch.is_grad_enabled() and anatomy.recurs(self._tested.module)
        plain = backend(self.device).without_cudnn() if followed else nullcontext()
        with self._testing(parameters) as tensors, plain:
            passes = [(self._tested(tensors, part), len(part)) for part in inputs.split(CHUNK // 4)]
        if self._objective.loss is None:
            return torch.cat([self._objective.by_label(*passed) for passed in passes])
        return tree_map(lambda *parts: torch.cat(parts), *(outputs for outputs, _ in passes))

    def losses(self, scores: Tensor, labels: Tensor) -> Tensor:
        with self._test_randomness() if self._objective.loss else nullcontext():
            return self._objective.losses(scores, labels)

    def state_dict(self, parameters: Tensor) -> dict[str, Tensor]:
        named, trained = self._tested.named(parameters), self._outline.layout.trained
        tensors = self._first_buffers | self._buffers_at(parameters)
        tensors |= {name: named[first] for name, first in trained.items()}
        saved = anatomy.tensors_of(self._tested.module)
        return {name: tensors.get(name, tensor.detach()) for name, tensor in saved.items()}

    def flat(self, state_dict: Mapping[str, Tensor]) -> Tensor:
        trained = self._outline.layout.trained
        given = {
            trained[name]: state_dict[name] for name in reversed(trained) if name in state_dict
        }
        return torch.cat([given[name].flatten() for name in self._tested.trained])

    def flat_buffers(self, state_dict: Mapping[str, Tensor]) -> Tensor | None:
        return self._sent.flat(state_dict).to(self.device) if self._sent else None

    def tested_buffers(self) -> dict[str, Tensor]:
        buffers = self._own_buffers() | self._global_buffers() | self._last_settled
        return {name: buffer.cpu() for name, buffer in buffers.items()}

    @torch.no_grad()
    def buffers_in_a_test(self, parameters: Tensor) -> dict[str, Tensor]:
        with self._testing(parameters):
            return self.tested_buffers()

    @torch.no_grad()
    def module(self, parameters: Tensor) -> nn.Module:
        buffers = self.buffers_in_a_test(parameters)
        module = anatomy.working_copy(self._tested.module)
        module.load_state_dict({**self._tested.named(parameters), **buffers}, strict=False)
        return module.eval()

    def _for_training(self, *, tracks: bool) -> Forward:
        """`tracks` says whether BatchNorm keeps running statistics as it trains."""
        module = anatomy.working_copy(self._tested.module).train()
        if self._policy == "frozen":
            for layer in anatomy.norm_layers(module):
                layer.eval()
        elif not tracks:
            replace_all_batch_norm_modules_(module)
        objective = replace(self._objective, scale=self._outline.training_scale)
        return Forward(module, self._outline.calling, objective)

    @contextmanager
    def _testing(self, parameters: Tensor) -> Iterator[dict[str, Tensor]]:
        """Gives the tensors for a test. Some modules change their buffers in eval mode too."""
        self._last_settled = self._following(parameters) | self._statistics(parameters)
        moving = self._outline.moving.every
        buffers = {name: buffer for name, buffer in self._first_buffers.items() if name in moving}
        buffers |= self._global_buffers() | self._last_settled
        tensors = self._tested.named(parameters) | {
            k: buffer.clone() for k, buffer in buffers.items()
        }
        with self._test_randomness():
            if self._norms and self._policy == "calibrated":
                self._calibrate(tensors)
            yield tensors

    def _test_randomness(self) -> AbstractContextManager[object]:
        if not self._is_random_in_tests:
            return nullcontext()
        return seeded(self._seed, "test", device=self.device)

    @cached_property
    def _is_random_in_tests(self) -> bool:
        """Some modules draw random numbers in eval mode too, or only there."""
        with torch.no_grad():
            return self.is_random or self._tested.is_random(self._trial.inputs, self._trial.labels)

    def _buffers_at(self, parameters: Tensor) -> dict[str, Tensor]:
        return self._global_buffers() | self._following(parameters)

    def _following(self, parameters: Tensor) -> dict[str, Tensor]:
        """The buffers that follow the weights, brought up to date with these."""
        if not self._followers:
            return {}
        if self._followed is None or not torch.equal(self._followed[0], parameters):
            found = self._settled(
                parameters, self._followers, self._trial.inputs, _PASSES_FOR_WEIGHTS
            )
            self._followed = parameters.detach().clone(), found
        return self._followed[1]

    def _follow(self, parameters: Tensor) -> None:
        """Gives those buffers to the module that gradients are taken of."""
        for name, buffer in self._following(parameters).items():
            self._trained.module.get_buffer(name).copy_(buffer)

    def _statistics(self, parameters: Tensor) -> dict[str, Tensor]:
        """Running statistics other than BatchNorm's, where they are calibrated."""
        if self._policy != "calibrated" or not (names := self._outline.moving.statistics):
            return {}
        return self._settled(parameters, names, self._calibration, _PASSES_FOR_STATISTICS)

    def _settled(
        self, parameters: Tensor, names: Sequence[str], inputs: Tensor, most_passes: int
    ) -> dict[str, Tensor]:
        forward = self._settling
        weights, passed = forward.named(parameters.detach()), partial(forward.calling, rows=inputs)
        with seeded(self._seed, "buffers", device=self.device), gathering(self.device):
            return moving_buffers.settled(forward.module, weights, names, passed, most_passes)

    @cached_property
    def _settling(self) -> Forward:
        return self._for_training(tracks=False)

    @torch.no_grad()
    def _calibrate(self, tensors: Mapping[str, Tensor]) -> None:
        momenta = [layer.momentum for layer in self._norms]
        for layer in self._norms:
            layer.reset_running_stats()
            layer.momentum = None
            layer.train()
        self._tested(tensors, self._calibration)
        for layer, momentum in zip(self._norms, momenta, strict=True):
            layer.eval().momentum = momentum

    def _own_buffers(self) -> dict[str, Tensor]:
        saved = anatomy.tensors_of(self._tested.module).items()
        return {
            name: buffer.clone() for name, buffer in saved if not isinstance(buffer, nn.Parameter)
        }

    def _global_buffers(self) -> dict[str, Tensor]:
        return self._sent.named(self.buffers) if self._sent and self.buffers is not None else {}

    @cached_property
    def _calibration(self) -> Tensor:
        if self.training_data:
            return self.encode(self.training_data(_CALIBRATION)).inputs
        count = min(_CALIBRATION, self._data.count)
        return self.encode(self._data.draw(count, self._seed, "calibration")).inputs


def _joined(passes: Iterator[tuple[Any, Tensor]], count: int) -> Iterator[Sequence[Any]]:
    """The outputs and the labels of so many passes at a time."""
    while some := list(islice(passes, count)):
        yield some[0] if len(some) == 1 else [*map(torch.cat, zip(*some, strict=True))]
