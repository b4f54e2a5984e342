"""Many sources' gradients of one module, each by the fastest way that suits it."""

import warnings
import zlib
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import cached_property, partial

import torch
from torch import Tensor
from torch.func import grad, vmap
from torch.nn.modules.conv import _ConvNd

from fedpoison.data import Samples
from fedpoison.gradients import Dense, Gradients, linalg
from fedpoison.models.backward import layerwise, passes
from fedpoison.models.backward.per_datum import Irregular, PerDatum
from fedpoison.models.backward.stacked_modules import (
    StackedModules,
    StackedPerceptrons,
    can_be_stacked,
    is_perceptron,
)
from fedpoison.models.base import StackedModels, room_for
from fedpoison.models.modules import anatomy
from fedpoison.models.modules.forward import Forward
from fedpoison.support.backends import backend
from fedpoison.support.streams import seed_again, seeded

CHUNK = 1024  # data in one pass
MOST = 8 * CHUNK  # where many sources or data go through together
_SMALL_STEP = 30_000_000  # multiplications, beside which PyTorch's overhead for a step counts
_NARROW = 256  # units, so few that a test of many data at once stays in the cache
_IMAGES = 128  # whose activations stay in a CPU's cache


class ModuleGradients:
    """`trial` holds four data of the right kind, and `whole` says that a batch is one pass."""

    def __init__(self, forward: Forward, trial: Samples, seed: int, *, whole: bool) -> None:
        self._forward, self._trial, self._seed, self._whole = forward, trial, seed, whole
        self._device, module = trial.inputs.device, forward.module
        self._backend = backend(self._device)
        self._budget = self._backend.pass_bytes()
        self._layered = layerwise.suits(forward)
        self.convolves = any(isinstance(layer, _ConvNd) for layer in module.modules())
        self._is_perceptron = is_perceptron(forward)
        self._pass_size = _IMAGES if self.convolves else CHUNK
        widest = max((len(p) for p in forward.trained.values() if p.ndim), default=1)
        is_narrow = self._is_perceptron and widest <= _NARROW
        self.tested_at_once = 2 * CHUNK if is_narrow else CHUNK // 4

    def __call__(
        self, parameters: Tensor, samples: Samples, sizes: Sequence[int], step: int
    ) -> Tensor:
        if not len(sizes):
            return parameters.new_empty(0, parameters.shape[-1])
        equal = len(set(sizes)) == 1 and len(sizes) > 1
        least = 2 if self.convolves else 1  # for single images, vmap is the faster
        if equal and self._layered and parameters.ndim == 1 and least <= sizes[0] <= CHUNK:
            return self._by_layers(parameters, samples, sizes[0])
        misled = parameters.ndim == 2 and anatomy.padded_tables(self._forward.module)
        if equal and not misled and self._pays_together(sizes[0]):
            return self._together(parameters, samples, sizes[0])
        rows = linalg.empty(parameters, len(sizes), parameters.shape[-1])
        groups = zip(samples.inputs.split([*sizes]), samples.labels.split([*sizes]), strict=True)
        with self._generators():
            for row, model, (inputs, labels) in zip(
                rows, parameters.expand_as(rows), groups, strict=True
            ):
                self._reseed(step, inputs)
                self._alone(model, inputs, labels, row)
        return rows

    def per_datum(self, parameters: Tensor, samples: Samples, step: int) -> Gradients:
        """Factored, unless no layer allows it."""
        if self._factors and len(samples):
            cached = self.convolves and self._backend.fits_to_cache
            chunk = self._pass_size if cached else self.fitting(MOST, self._row_numbers)
            with suppress(Irregular), self._generators():
                return self._factors(parameters, samples, chunk, partial(self._reseed, step))
        return Dense(self(parameters, samples, [1] * len(samples), step))

    def to_stack(
        self, batches: Sequence[int], tokens: int, largest: int, *, has_buffers: bool
    ) -> int:
        """How many sources to train together, if each datum has so many `tokens`."""
        batch, dim = max(batches), sum(map(Tensor.numel, self._forward.trained.values()))
        slow = self.convolves or batch * tokens * dim > _SMALL_STEP
        if (slow and self._backend.fits_to_cache) or batch > min(CHUNK, largest):
            return 1
        mostly_full = 2 * batches.count(batch) > len(batches)
        if not (self._is_perceptron or (mostly_full and not has_buffers and self._can_be_stacked)):
            return 1
        room = room_for(dim, batches, self._device)
        return min(room, self.fitting(room * batch) // batch)

    def stacked(self, parameters: Tensor, count: int) -> StackedModels:
        kind = StackedPerceptrons if self._is_perceptron else StackedModules
        return kind(self._forward, parameters, count)

    @cached_property
    def _can_be_stacked(self) -> bool:
        return not self.is_random and can_be_stacked(self._forward, self._trial)

    def numbers_per_datum(self) -> int:
        """That `per_datum` keeps."""
        with seeded(0, "trial", device=self._device):
            return self._factors.numbers() if self._factors else len(self._forward.first())

    def fitting(self, most: int, beside: int = 0) -> int:
        """How many data a pass may have, up to `most`, if each also takes so many numbers."""
        if self._budget is None:
            return most
        dtype = next(iter(self._forward.trained.values())).dtype
        return passes.data_in_a_pass(self._budget, self.activations + beside, dtype, most)

    @cached_property
    def activations(self) -> int:
        """The numbers that a pass holds for each datum."""
        return passes.activations(self._forward, self._trial)

    def footprint(self) -> passes.Footprint:
        """What a datum takes in a GPU's memory."""
        mapped = not anatomy.recurs(self._forward.module) and self._can_vmap
        together = self.activations if self._layered else mapped * self._mapped_activations
        return passes.Footprint(self.activations, self.numbers_per_datum(), together)

    @property
    def _mapped_activations(self) -> int:
        """`torch.func.grad` keeps the backward pass's graph too."""
        return self.activations * 3 // 2

    @cached_property
    def _row_numbers(self) -> int:
        return self.numbers_per_datum() if self._budget else 0

    @cached_property
    def _factors(self) -> PerDatum | None:
        try:
            with seeded(0, "trial", device=self._device):
                return PerDatum(self._forward, self._trial, is_random=self.is_random)
        except (RuntimeError, ValueError, TypeError):  # as when it recomputes its forward pass
            return None

    def _generators(self) -> AbstractContextManager[object]:
        """Borrows the global ones, for `_reseed`."""
        return seeded(0, "trial", device=self._device) if self.is_random else nullcontext()

    def _reseed(self, step: int, inputs: Tensor) -> None:
        """Dropout depends on the step and the data, and not on who shares the node."""
        if self.is_random:
            which = zlib.crc32(inputs[0].cpu().numpy().tobytes())
            seed_again(self._seed, "dropout", step, which, device=self._device)

    def _by_layers(self, parameters: Tensor, samples: Samples, size: int) -> Tensor:
        rows = linalg.empty(parameters, len(samples) // size, parameters.shape[-1])
        cached = self._backend.fits_to_cache
        sources = max(1, (self._pass_size if cached else self.fitting(MOST)) // size)
        parts = (tensor.split(sources * size) for tensor in (samples.inputs, samples.labels))
        for some, inputs, labels in zip(rows.split(sources), *parts, strict=True):

            def loss(scores: Tensor, labels: Tensor = labels) -> Tensor:
                return self._forward.objective.losses(scores, labels).sum() / size

            shaped = inputs.unflatten(1, self._forward.shape)
            weights = self._forward.named(parameters)
            passed = layerwise.passages(self._forward.module, weights, shaped, loss)
            layerwise.fill(self._forward.named(some), passed)
        return rows

    def _together(self, parameters: Tensor, samples: Samples, size: int) -> Tensor:
        shared = None if parameters.ndim == 1 else 0
        more = self._mapped_activations - self.activations if self._budget else 0
        chunk = max(1, self.fitting(MOST, more + parameters.shape[-1] // size) // size)
        each = vmap(grad(self._forward.loss), (shared, 0, 0), chunk_size=chunk)
        inputs, labels = (t.unflatten(0, (-1, size)) for t in (samples.inputs, samples.labels))
        parts = each(self._forward.named(parameters), inputs, labels).values()
        rows = linalg.empty(parameters, len(inputs), parameters.shape[-1])
        return torch.cat([part.reshape(len(inputs), -1) for part in parts], dim=1, out=rows)

    @torch.enable_grad()
    def _alone(self, parameters: Tensor, inputs: Tensor, labels: Tensor, row: Tensor) -> None:
        weights = {
            k: w.detach().requires_grad_() for k, w in self._forward.named(parameters).items()
        }
        size = len(labels) if self._whole else self.fitting(CHUNK)
        for index, (x, y) in enumerate(zip(inputs.split(size), labels.split(size), strict=True)):
            loss = self._forward.loss(weights, x, y) * (len(y) / len(labels))
            parts = torch.autograd.grad(loss, [*weights.values()], materialize_grads=True)
            for place, part in zip(self._forward.named(row).values(), parts, strict=True):
                place.add_(part) if index else place.copy_(part)

    def _pays_together(self, size: int) -> bool:
        """Under vmap, a CPU's convolutions are grouped and slow, and a GPU loses cuDNN's RNNs."""
        if self._backend.fits_to_cache:
            slow = self.convolves and size > 2
        else:
            slow = anatomy.recurs(self._forward.module)
        return not slow and size <= CHUNK and self._can_vmap

    @cached_property
    def _can_vmap(self) -> bool:
        if self.is_random:  # under vmap, one draw of NumPy's or Python's would serve all sources
            return False
        try:
            with warnings.catch_warnings(action="ignore"):  # that it loops, before it fails
                self._together(self._forward.first(), self._trial, 2)
        except (RuntimeError, ValueError):  # recurrent layers, or a branch on the data
            return False
        return True

    @cached_property
    def is_random(self) -> bool:
        return self._forward.is_random(self._trial.inputs, self._trial.labels)
