"""Pickles modules with a parametrization, such as spectral norm, which PyTorch refuses to."""

from dataclasses import dataclass
from typing import Any

from torch import nn
from torch.nn.utils import parametrize

from fedpoison.models.modules.anatomy import derived_weights, working_copy


def picklable(source: Any) -> Any:
    """Something that is unpickled as a copy of `source`."""
    if isinstance(source, nn.Module) and any(map(parametrize.is_parametrized, source.modules())):
        return _Parametrized(source)
    return (
        working_copy(source)
        if isinstance(source, nn.Module) and derived_weights(source)
        else source
    )


@dataclass(frozen=True)
class _Parametrized:
    """The obstacle is the class that PyTorch makes for each such layer, so that is made again."""

    module: nn.Module

    def __reduce__(self) -> tuple[Any, ...]:
        copy = working_copy(self.module)
        for layer in filter(parametrize.is_parametrized, copy.modules()):
            layer.__class__ = parametrize.type_before_parametrizations(layer)
        return _restored, (copy,)


def _restored(module: nn.Module) -> nn.Module:
    for layer in filter(parametrize.is_parametrized, module.modules()):
        parametrize._inject_new_class(layer)
        for name, _ in layer.get_submodule("parametrizations").named_children():
            parametrize._inject_property(layer, name)
    return module
