"""Any torch.nn.Module as a `Learner`."""

import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import deepcopy
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn
from torch.func import functional_call, grad, replace_all_batch_norm_modules_, vmap
from torch.nn import functional
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.modules.conv import _ConvNd

from fedpoison.data import Data, Samples, Task
from fedpoison.gradients import Dense, linalg
from fedpoison.models import layerwise
from fedpoison.models.base import Learner
from fedpoison.models.predictions import Predictions
from fedpoison.support.streams import GLOBAL_STATE, seeded

_CHUNK = 1024  # data in one pass
_IMAGES = 128  # whose activations stay in a CPU's cache
_CALIBRATION = 512


class ModuleLearner(Learner):
    """Only trainable parameters are learnt. No buffer is sent, so none can be poisoned.

    BatchNorm uses each batch's own statistics in training. For a test, the server takes them from
    512 training data. Other buffers keep their first values.
    """

    def __init__(
        self, module: nn.Module, data: Data, seed: int, dtype: torch.dtype, device: torch.device
    ) -> None:
        self._tested = module.to(device, dtype)
        self._trained = replace_all_batch_norm_modules_(deepcopy(module)).train()
        self._first = {k: p.detach() for k, p in module.named_parameters() if p.requires_grad}
        trained = {id(p): name for name, p in module.named_parameters() if p.requires_grad}
        # A trained entry by its name, which tied ones share, and any other as it is at first.
        self._saved: dict[str, Any] = {
            key: trained.get(id(t)) or (t.detach() if isinstance(t, nn.Parameter) else t.clone())
            for key, t in module.state_dict(keep_vars=True).items()
            if isinstance(t, Tensor)
        }
        self._sizes = [first.numel() for first in self._first.values()]
        self._norms = [layer for layer in module.modules() if isinstance(layer, _BatchNorm)]
        self._layered = layerwise.suits(module)
        self._convolves = any(isinstance(layer, _ConvNd) for layer in module.modules())
        self._pass_size = _IMAGES if self._convolves else _CHUNK
        self._data, self._task, self._seed = data, data.task, seed
        super().__init__(sum(self._sizes), dtype, device)

    def initial_parameters(self) -> Tensor:
        return torch.cat([first.flatten() for first in self._first.values()])

    def encode(self, samples: Samples) -> Samples:
        return self._placed(samples.inputs.contiguous(), samples.labels)

    def gradients(self, parameters: Tensor, samples: Samples) -> Dense:
        return Dense(self.mean_gradients(parameters, samples, [1] * len(samples)))

    def mean_gradients(self, parameters: Tensor, samples: Samples, sizes: Sequence[int]) -> Tensor:
        with self._exactly():
            return self._mean_gradients(parameters, samples, sizes)

    @contextmanager
    def _exactly(self) -> Iterator[None]:
        """By default, cuDNN rounds to TF32 and sums in any order."""
        if self.device.type != "cuda":
            yield
            return
        flags = torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False)
        with GLOBAL_STATE, flags:
            yield

    def _mean_gradients(self, parameters: Tensor, samples: Samples, sizes: Sequence[int]) -> Tensor:
        equal = len(set(sizes)) == 1 and len(sizes) > 1
        least = 2 if self._convolves else 1  # for single images, vmap is the faster
        if equal and self._layered and parameters.ndim == 1 and least <= sizes[0] <= _CHUNK:
            return self._by_layers(parameters, samples, sizes[0])
        if equal and self._pays_together(sizes[0]):
            return self._together(parameters, samples, sizes[0])
        rows = linalg.empty(parameters, len(sizes), self.dim)
        groups = zip(samples.inputs.split([*sizes]), samples.labels.split([*sizes]), strict=True)
        for row, own, (inputs, labels) in zip(
            rows, parameters.expand_as(rows), groups, strict=True
        ):
            if self._is_random:
                # Dropout then depends on the step and the data, not on who shares the node.
                which = zlib.crc32(inputs[0].cpu().numpy().tobytes())
                with seeded(self._seed, "dropout", self.step, which, device=self.device):
                    self._alone(own, inputs, labels, row)
            else:
                self._alone(own, inputs, labels, row)
        return rows

    @torch.no_grad()
    def predict(self, parameters: Tensor, samples: Samples) -> Predictions:
        scores = self.scores(parameters, samples.inputs)
        return Predictions.of(
            self._task, self.losses(scores, samples.labels), scores, samples.labels
        )

    def scores(self, parameters: Tensor, inputs: Tensor) -> Tensor:
        if not self._is_random:
            return self._test_scores(parameters, inputs)
        with seeded(self._seed, "test", device=self.device):  # some modules draw in eval mode too
            return self._test_scores(parameters, inputs)

    def _test_scores(self, parameters: Tensor, inputs: Tensor) -> Tensor:
        weights, module = self._named(parameters), self._tested.eval()
        if self._norms:
            for layer in self._norms:
                layer.reset_running_stats()
                layer.momentum = None
                layer.train()
            with torch.no_grad():
                self._scores(module, weights, self._calibration)
            module.eval()
        return torch.cat([self._scores(module, weights, x) for x in inputs.split(_CHUNK // 4)])

    def losses(self, scores: Tensor, labels: Tensor) -> Tensor:
        if self._task == Task.REGRESSION:
            return (scores[:, 0] - labels).square() / 2
        if scores.shape[1] == 1:
            return -functional.logsigmoid(scores[:, 0] * (2 * labels - 1))
        return -scores.log_softmax(1).gather(1, labels.long()[:, None])[:, 0]

    def state_dict(self, parameters: Tensor) -> dict[str, Tensor]:
        named = self._named(parameters)
        return {k: named[v] if isinstance(v, str) else v for k, v in self._saved.items()}

    def flat(self, state_dict: Mapping[str, Tensor]) -> Tensor:
        return torch.cat([state_dict[name].flatten() for name in self._first])

    def _by_layers(self, parameters: Tensor, samples: Samples, size: int) -> Tensor:
        rows = linalg.empty(parameters, len(samples) // size, self.dim)
        sources = max(1, (self._pass_size if self.device.type == "cpu" else 8 * _CHUNK) // size)
        parts = (tensor.split(sources * size) for tensor in (samples.inputs, samples.labels))
        for some, inputs, labels in zip(rows.split(sources), *parts, strict=True):

            def loss(scores: Tensor, labels: Tensor = labels) -> Tensor:
                return self.losses(scores.flatten(1), labels).sum() / size

            shaped = inputs.unflatten(1, self._data.shape)
            layerwise.fill(self._named(some), self._trained, self._named(parameters), shaped, loss)
        return rows

    def _together(self, parameters: Tensor, samples: Samples, size: int) -> Tensor:
        shared = None if parameters.ndim == 1 else 0
        each = vmap(grad(self._loss), (shared, 0, 0), chunk_size=max(1, 8 * _CHUNK // size))
        inputs, labels = (t.unflatten(0, (-1, size)) for t in (samples.inputs, samples.labels))
        parts = each(self._named(parameters), inputs, labels).values()
        rows = linalg.empty(parameters, len(inputs), self.dim)
        return torch.cat([part.reshape(len(inputs), -1) for part in parts], dim=1, out=rows)

    @torch.enable_grad()
    def _alone(self, parameters: Tensor, inputs: Tensor, labels: Tensor, row: Tensor) -> None:
        weights = {k: w.detach().requires_grad_() for k, w in self._named(parameters).items()}
        step = len(labels) if self._norms else _CHUNK
        for index, (x, y) in enumerate(zip(inputs.split(step), labels.split(step), strict=True)):
            loss = self._loss(weights, x, y) * (len(y) / len(labels))
            parts = torch.autograd.grad(loss, [*weights.values()], materialize_grads=True)
            for place, part in zip(self._named(row).values(), parts, strict=True):
                place.add_(part) if index else place.copy_(part)

    def _named(self, parameters: Tensor) -> dict[str, Tensor]:
        pieces = zip(self._first.items(), parameters.split(self._sizes, -1), strict=True)
        return {k: piece.view(*piece.shape[:-1], *first.shape) for (k, first), piece in pieces}

    def _loss(self, weights: dict[str, Tensor], inputs: Tensor, labels: Tensor) -> Tensor:
        buffers = {name: buffer.clone() for name, buffer in self._trained.named_buffers()}
        return self.losses(self._scores(self._trained, buffers | weights, inputs), labels).mean()

    def _scores(self, module: nn.Module, weights: dict[str, Tensor], inputs: Tensor) -> Tensor:
        with self._exactly():
            scores = functional_call(module, weights, inputs.unflatten(1, self._data.shape))
        return scores.reshape(len(inputs), -1)

    def _pays_together(self, size: int) -> bool:
        """On a CPU, vmap turns convolutions into grouped ones, which are slower than a loop."""
        slow = self.device.type == "cpu" and self._convolves and size > 2
        return not slow and size <= _CHUNK and self._can_vmap

    @cached_property
    def _trial(self) -> Samples:
        return self._placed(torch.zeros(4, self._data.width), torch.zeros(4))

    @cached_property
    def _can_vmap(self) -> bool:
        try:
            self._together(self.initial_parameters(), self._trial, 2)
        except RuntimeError:  # dropout, recurrent layers, or a branch on the data
            return False
        return True

    @cached_property
    def _is_random(self) -> bool:
        with seeded(0, "trial", device=self.device) as generator:
            before = generator.get_state()
            self._loss(self._first, self._trial.inputs, self._trial.labels)
            return not torch.equal(before, generator.get_state())

    @cached_property
    def _calibration(self) -> Tensor:
        if self.training_data:
            return self.encode(self.training_data(_CALIBRATION)).inputs
        count = min(_CALIBRATION, self._data.count)
        return self.encode(self._data.draw(count, self._seed, "calibration")).inputs
