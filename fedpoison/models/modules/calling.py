"""How a module is given its inputs, which are kept as flat rows."""

import inspect
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.func import functional_call

from fedpoison.data.fields import Field
from fedpoison.errors import ConfigError
from fedpoison.models.modules.objective import logits

_KINDS = {"integer": torch.long, "bool": torch.bool}
_REFUSALS = (RuntimeError, TypeError, IndexError, ValueError, AssertionError, AttributeError)


@dataclass(frozen=True)
class Calling:
    """The inputs go in order, by name, or `together` as one tuple or dict.

    Integers become floats unless it `keeps_kinds`. A module that `overwrites` is given copies.
    """

    fields: tuple[Field, ...]
    form: Literal["in order", "by name", "together"] = "in order"
    keeps_kinds: bool = False
    overwrites: bool = False
    axes: int = 0  # of its outputs, where a trial has shown them

    @property
    def takes_integers(self) -> bool:
        """Whether the rows themselves are integers, as a single input of token ids is."""
        return self.keeps_kinds and len(self.fields) == 1

    def __call__(self, module: nn.Module, tensors: dict[str, Tensor] | None, rows: Tensor) -> Any:
        """The logits, with any `tensors` in place of the module's own."""
        given, named = self._arguments(rows.clone() if self.overwrites else rows)
        if tensors is None:
            outputs = logits(module(*given, **named))
        else:
            outputs = logits(functional_call(module, tensors, given, named))
        # A module that ends in `squeeze()` loses the batch's axis on a batch of one.
        return outputs[None] if getattr(outputs, "ndim", None) == self.axes - 1 else outputs

    def _arguments(self, rows: Tensor) -> tuple[tuple[Any, ...], dict[str, Tensor]]:
        if len(self.fields) == 1:
            inputs = [rows.unflatten(1, self.fields[0].shape)]
        else:
            inputs = [self._input(field, rows) for field in self.fields]
        if self.form == "in order":
            return tuple(inputs), {}
        named = {f.name: value for f, value in zip(self.fields, inputs, strict=True) if f.name}
        return ((), named) if self.form == "by name" else ((named or tuple(inputs),), {})

    def _input(self, field: Field, rows: Tensor) -> Tensor:
        """A copy in one piece, since a module may call `view` on it, or write to it."""
        kind = _KINDS.get(field.kind, rows.dtype) if self.keeps_kinds else rows.dtype
        return field.of(rows).to(kind, copy=True, memory_format=torch.contiguous_format)


def found(module: nn.Module, fields: tuple[Field, ...], rows: Tensor) -> tuple[Calling, Any]:
    """The first way that the module accepts for these rows of floats, and its logits."""
    refusals: list[tuple[bool, int, Exception]] = []
    for calling in _ways(module, fields):
        given = rows.long() if calling.takes_integers else rows.clone()
        try:
            outputs = calling(module, None, given)
        except _REFUSALS as refusal:
            refusals.append((not calling.keeps_kinds, len(refusals), refusal))
        else:
            axes = getattr(outputs, "ndim", 0)
            return replace(calling, overwrites=given._version > 0, axes=axes), outputs
    raise min(refusals)[-1]  # that of the inputs as they were given


def _ways(module: nn.Module, fields: tuple[Field, ...]) -> Iterator[Calling]:
    """One input of integers is tried as floats first, since pixels are often bytes."""
    if len(fields) == 1:
        kinds = [False, True] if fields[0].kind == "integer" else [False]
    else:
        kinds = [True, False] if any(field.kind != "float" for field in fields) else [False]
    for form in _forms(module, fields):
        yield from (Calling(fields, form, keeps_kinds) for keeps_kinds in kinds)


def _forms(module: nn.Module, fields: tuple[Field, ...]) -> list[Any]:
    taken: Mapping[str, inspect.Parameter] = {}
    if inspect.ismethod(module.forward):  # which a compiled module's is not
        taken = inspect.signature(module.forward).parameters
    names = [field.name for field in fields if field.name]
    if not names:
        return ["in order", "together"] if len(fields) > 1 else ["in order"]
    if not (unknown := [name for name in names if name not in taken]):
        return ["by name"]
    takes_any = not taken or any(p.kind == p.VAR_KEYWORD for p in taken.values())
    if len(fields) == 1:
        return ["in order", "by name" if takes_any else "together"]
    if takes_any or len(taken) == 1:
        return ["by name" if takes_any else "together"]
    raise ConfigError(
        f"the data have the input {unknown[0]!r}, but the module's `forward` takes only "
        f"{', '.join(taken)}: rename that input, or leave it out"
    )
