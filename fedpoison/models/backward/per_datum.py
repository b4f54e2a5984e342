"""Each datum's gradient of a module, as factors wherever a layer has them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Literal

import torch
from torch import Tensor
from torch.func import vmap

from fedpoison.data import Samples
from fedpoison.gradients.forms.factored import Factored
from fedpoison.models.backward import layer_factors, layerwise
from fedpoison.models.backward.layer_calls import Call, Watcher, probe
from fedpoison.models.backward.layer_factors import Factors, Use
from fedpoison.models.modules import anatomy
from fedpoison.models.modules.forward import Forward
from fedpoison.support.streams import seed_again

Way = Literal["layers", "vmap", "in turn"]
Reseed = Callable[[Tensor], None]  # seeds the global generators, given a datum's inputs


class Irregular(Exception):
    """The module has used its parameters in another way than it did in the trial."""


class PerDatum:
    """Each datum is a batch of one to the module, so none can affect another.

    It is made, and a random module is called, within `seeded`.
    """

    def __init__(self, forward: Forward, trial: Samples, *, is_random: bool) -> None:
        self._forward, self._trial, self._is_random = forward, trial.part(0, 2), is_random
        weights = forward.named(forward.first())
        self._shapes = [weight.shape for weight in weights.values()]
        self._watched = set(weights)
        calls, *_, others = self._alone(weights, trial.inputs[:1], trial.labels[:1])
        roles: dict[str | None, set[str]] = {}
        for call in calls:
            roles.setdefault(call.weight, set()).add(call.kind)
            roles.setdefault(call.bias, set()).add("bias")
        # A weight that is both an embedding and an output layer, say, is written out.
        self._watched = {name for name in weights.keys() - others if len(roles.get(name, ())) == 1}
        self._calls = self._alone(weights, trial.inputs[:1], trial.labels[:1])[0]
        right = (way for way in self._ways() if self._is_right(way))
        self._way: Way | None = next(right, None) if self._watched else None

    def __bool__(self) -> bool:
        """Whether there is a way to any parameter's factors."""
        return self._way is not None

    def __call__(
        self, parameters: Tensor, samples: Samples, chunk: int, reseed: Reseed
    ) -> Factored:
        weights = self._forward.named(parameters)
        if self._way == "layers":
            parts = [self._by_layers(weights, part) for part in samples.chunks(chunk)]
        elif self._way == "vmap":
            parts = [self._together(weights, part) for part in samples.chunks(chunk)]
        else:
            parts = [self._in_turn(weights, part, reseed) for part in samples.chunks(1)]
        factors = parts[0]
        if len(parts) > 1:
            by_parameter = (zip(*column, strict=True) for column in zip(*parts, strict=True))
            factors = [tuple(map(torch.cat, calls)) for calls in by_parameter]
        return Factored(layer_factors.pieces(factors, self._shapes))

    def numbers(self) -> int:
        """How many are kept for each datum."""
        weights = self._forward.named(self._forward.first())
        factors = self._in_turn(weights, self._trial.part(0, 1), lambda _: None)
        return sum(factor.numel() for own in factors for factor in own)

    def _ways(self) -> Iterator[Way]:
        """The fastest first."""
        module, trained = self._forward.module, self._forward.trained
        if layerwise.suits(self._forward) and self._watched == trained.keys():
            yield "layers"
        copied = {id(parameter) for name, parameter in trained.items() if name not in self._watched}
        misled = copied & set(map(id, anatomy.padded_tables(module)))
        if not (self._is_random or anatomy.recurs(module) or misled):
            yield "vmap"
        yield "in turn"

    def _is_right(self, way: Way) -> bool:
        self._way, last = way, self._trial.part(1, 2)

        def alike(_: Tensor) -> None:
            seed_again(0, "trial", device=last.inputs.device)

        try:
            row = self(self._forward.first(), self._trial, 2, alike).dense()[1]
        except (RuntimeError, ValueError, Irregular):  # a branch on the data, say
            return False
        alike(row)
        return self._forward.confirms(row, last.inputs, last.labels)

    def _by_layers(self, weights: Mapping[str, Tensor], samples: Samples) -> list[Factors]:
        def loss(scores: Tensor) -> Tensor:
            return self._forward.objective.losses(scores, samples.labels).sum()

        inputs = samples.inputs.unflatten(1, self._forward.shape)
        passed = layerwise.passages(self._forward.module, weights, inputs, loss)
        return self._factors([p.given for p in passed], [p.slope for p in passed], {}, weights)

    @torch.enable_grad()
    def _together(self, weights: Mapping[str, Tensor], samples: Samples) -> list[Factors]:
        count, like = len(samples), next(iter(weights.values()))
        watched = {name: weights[name] for name in self._watched}
        others = {
            name: weight.detach().expand(count, *weight.shape).requires_grad_()
            for name, weight in weights.items()
            if name not in watched
        }
        probes = [probe((count, *call.output_shape), like) for call in self._calls]

        def one(
            tensors: dict[str, Tensor], probes: list[Tensor], inputs: Tensor, labels: Tensor
        ) -> tuple[Tensor, list[Tensor]]:
            watcher = Watcher(watched, probes)
            loss = self._forward.loss(watched | tensors, inputs[None], labels[None], watcher)
            if watcher.calls != self._calls:
                raise Irregular
            return loss, watcher.inputs

        losses, inputs = vmap(one)(others, probes, samples.inputs, samples.labels)
        leaves = [*probes, *others.values()]
        slopes = torch.autograd.grad(losses.sum(), leaves, materialize_grads=True)
        written = dict(zip(others, slopes[len(probes) :], strict=True))
        return self._factors(inputs, slopes[: len(probes)], written, weights)

    def _in_turn(
        self, weights: Mapping[str, Tensor], datum: Samples, reseed: Reseed
    ) -> list[Factors]:
        reseed(datum.inputs)
        calls, inputs, slopes, written = self._alone(weights, datum.inputs, datum.labels)
        if calls != self._calls or written.keys() & self._watched:
            raise Irregular
        return self._factors(inputs, slopes, written, weights)

    @torch.enable_grad()
    def _alone(
        self, weights: Mapping[str, Tensor], inputs: Tensor, labels: Tensor
    ) -> tuple[list[Call], list[Tensor], list[Tensor], dict[str, Tensor]]:
        """For one datum: the calls, their inputs and slopes, and what gradients are left."""
        leaves = {name: weight.detach().requires_grad_() for name, weight in weights.items()}
        watcher = Watcher({name: leaves[name] for name in self._watched})
        loss = self._forward.loss(leaves, inputs, labels, watcher)
        found = torch.autograd.grad(loss, [*leaves.values(), *watcher.probes], allow_unused=True)
        left = {k: g.to_dense()[None] for k, g in zip(leaves, found, strict=False) if g is not None}
        pairs = zip(watcher.probes, found[len(leaves) :], strict=True)
        slopes = [(zero.detach() if slope is None else slope)[None] for zero, slope in pairs]
        return watcher.calls, [given[None] for given in watcher.inputs], slopes, left

    def _factors(
        self,
        inputs: Sequence[Tensor],
        slopes: Sequence[Tensor],
        written: Mapping[str, Tensor],
        weights: Mapping[str, Tensor],
    ) -> list[Factors]:
        uses: dict[str | None, list[Use]] = {}
        for use in map(Use, self._calls, inputs, slopes):
            for name in (use.call.weight, use.call.bias):
                uses.setdefault(name, []).append(use)

        def of(name: str, weight: Tensor) -> Factors:
            if name not in self._watched:
                rows = written[name] if name in written else torch.zeros_like(weight)[None]
                return (rows.reshape(len(rows), -1),)
            if uses[name][0].call.bias == name:
                return layer_factors.of_bias(uses[name])
            return layer_factors.of_weight(uses[name], weight.shape)

        return [of(*named) for named in weights.items()]
