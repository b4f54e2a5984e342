"""Watching a forward pass for the calls whose gradients by their weights are products."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

Kind = Literal["linear", "transposed", "convolution", "embedding"]

_SIGNATURES: dict[Any, tuple[Kind, tuple[str, ...]]] = {
    functional.linear: ("linear", ("input", "weight", "bias")),
    torch.addmm: ("transposed", ("bias", "input", "weight")),  # as in GPT-2
    functional.conv2d: (
        "convolution",
        ("input", "weight", "bias", "stride", "padding", "dilation", "groups"),
    ),
    functional.embedding: ("embedding", ("input", "weight", "padding_idx")),
}
_PLAIN = {"groups": 1, "max_norm": None, "scale_grad_by_freq": False, "sparse": False}
_OPTIONS = ("stride", "padding", "dilation", "padding_idx")


@dataclass(frozen=True)
class Call:
    """`weight` and `bias` name parameters that are watched. The shapes are for one datum."""

    kind: Kind
    weight: str | None
    bias: str | None
    options: Mapping[str, Any]
    input_shape: torch.Size
    output_shape: torch.Size


class Watcher(TorchFunctionMode):
    """Notes each call that takes one of `watched`, with its input.

    Autograd then sees no use of that parameter. It sees a probe in its place: a zero that is added
    to the output, so that the gradient by the probe is that by the output. Any other use of a
    parameter passes as it is, and shows as a gradient of the parameter itself.
    """

    def __init__(self, watched: Mapping[str, Tensor], probes: Sequence[Tensor] = ()) -> None:
        super().__init__()
        self._names = {id(tensor): name for name, tensor in watched.items()}
        self.calls: list[Call] = []
        self.inputs: list[Tensor] = []
        self.probes = list(probes)  # more are made as they are needed

    def __torch_function__(
        self, function: Callable[..., Any], _: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if function not in _SIGNATURES:
            return function(*args, **kwargs)
        kind, keys = _SIGNATURES[function]
        given = dict(zip(keys, args, strict=False))
        weight, bias = (self._names.get(id(given.get(key))) for key in ("weight", "bias"))
        plain = len(args) <= len(keys) and id(given.get("input")) not in self._names
        if not ((weight or bias) and plain and _is_plain(keys, given | kwargs)):
            return function(*args, **kwargs)

        output = function(*(a.detach() if id(a) in self._names else a for a in args), **kwargs)
        options = {key: value for key, value in (given | kwargs).items() if key in _OPTIONS}
        if len(self.probes) == len(self.calls):
            self.probes.append(probe(output.shape, given["weight"]))
        self.calls.append(Call(kind, weight, bias, options, given["input"].shape, output.shape))
        self.inputs.append(given["input"].detach())
        return output + self.probes[len(self.calls) - 1]


def probe(shape: Sequence[int], like: Tensor) -> Tensor:
    """A zero of this shape, which takes no memory and collects a gradient."""
    return torch.zeros((), dtype=like.dtype, device=like.device).expand(shape).requires_grad_()


def _is_plain(keys: Sequence[str], given: Mapping[str, Any]) -> bool:
    inputs, weight, bias = (given.get(key) for key in ("input", "weight", "bias"))
    if not (isinstance(inputs, Tensor) and isinstance(weight, Tensor)):
        return False
    outputs = weight.shape[-1:] if keys[0] == "bias" else weight.shape[:1]
    return (
        given.keys() <= {*keys, *_PLAIN, "norm_type"}
        and all(given.get(key, usual) == usual for key, usual in _PLAIN.items())
        and not isinstance(given.get("padding"), str)
        and not torch.is_autocast_enabled(weight.device.type)
        and weight.ndim > 1
        and inputs.layout == torch.strided
        and (bias is None or bias.shape == outputs)
    )
