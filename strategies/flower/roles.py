"""Which of a model's arrays are weights, for the rule, and which are buffers."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
from torch import nn

from fedpoison.errors import ConfigError, unknown
from fedpoison.strategies.flower.arrays import is_numeric
from fedpoison.strategies.flower.layers import Arrays

_BUFFER = re.compile(
    r"(.*[./])?((running|moving)_(mean|var|variance)|(min|max)_val|weight_[uv]|_[uv])(:\d+)?"
)
_VARIANCE = re.compile(r"(.*[./])?(running_var|moving_variance)(:\d+)?")
_OF_BATCH_NORM = ("running_mean", "running_var", "num_batches_tracked")


@dataclass(frozen=True, kw_only=True)
class Roles:
    """Each holds keys of the model's arrays, in its order."""

    names: dict[str, str]  # the module's own, where the keys are only numbers
    weights: list[str]
    ties: dict[str, str]  # weights that are an earlier one again
    buffers: list[str]
    ordered: list[str]  # buffers that cannot be averaged, such as a mask that holds infinity
    variances: list[str]

    def usual_parts(self, model: Arrays) -> list[list[str]]:
        """What clients often return in place of all: no buffers, or as in FedBN no BatchNorm."""
        keys, normalizing = list(model), set()
        for variance in self.variances:
            near = keys[max(0, keys.index(variance) - 3) : keys.index(variance) + 2]
            normalizing |= {key for key in near if model[key].shape in ((), model[variance].shape)}
        weights = {*self.weights, *self.ties}
        return [[k for k in keys if k in weights], [k for k in keys if k not in normalizing]]


def found(model: Arrays, module: nn.Module | None, buffers: Collection[str | int] | None) -> Roles:
    """From the module or the given buffers, and else from the arrays' names and shapes."""
    names = dict(zip(model, model, strict=True))
    ties: dict[str, str] = {}
    if module is not None:
        names, apart, ties = _of_module(model, module)
    else:
        names |= _batch_norm_names(model) if are_numbered(list(model)) else {}
        apart = {key for key, name in names.items() if _BUFFER.fullmatch(name)}
        if buffers is None and are_numbered(list(model)):
            _check_for_keras(model, apart)
    apart |= {_key(given, names) for given in buffers or ()}
    numeric = [key for key, array in model.items() if is_numeric(array.dtype)]
    ordered = [key for key in numeric if not _can_be_averaged(model[key])]
    apart |= {*ordered, *(key for key in numeric if model[key].dtype.kind not in "fc")}
    return Roles(
        names=names,
        weights=[key for key in numeric if key not in apart and key not in ties],
        ties={key: first for key, first in ties.items() if apart.isdisjoint((key, first))},
        buffers=[key for key in numeric if key in apart or ties.get(key) in apart],
        ordered=ordered,
        variances=[key for key in numeric if _VARIANCE.fullmatch(names[key])],
    )


def are_numbered(keys: Sequence[str]) -> bool:
    """Whether these are the keys of a bare list of arrays."""
    return all(key == str(place) for place, key in enumerate(keys))


def _of_module(model: Arrays, module: nn.Module) -> tuple[dict[str, str], set[str], dict[str, str]]:
    """Each key's name, those that are not trained, and the ties."""
    state = module.state_dict(keep_vars=True)
    names = dict(zip(model, model, strict=True))
    if are_numbered(list(model)):
        parameters = dict(module.named_parameters())
        trained = [name for name, weight in parameters.items() if weight.requires_grad]
        lists: list[Collection[str]] = [state, parameters, trained]
        names = dict(
            zip(model, next((n for n in lists if len(n) == len(model)), state), strict=False)
        )
    for key, array in model.items():
        if getattr(state.get(names.get(key, "")), "shape", None) != array.shape:
            raise ConfigError(f"the module has no array like {key!r}, of shape {array.shape}")
    firsts: dict[int, str] = {}
    ties = {key: firsts.setdefault(id(state[name]), key) for key, name in names.items()}
    apart = {key for key, name in names.items() if not state[name].requires_grad}
    return names, apart, {key: first for key, first in ties.items() if key != first}


def _batch_norm_names(model: Arrays) -> dict[str, str]:
    """Names for PyTorch's statistics, which stand out as two like vectors before an integer."""
    arrays = list(model.values())
    names: dict[str, str] = {}
    for place, (*pair, count) in enumerate(zip(arrays, arrays[1:], arrays[2:], strict=False)):
        if count.ndim == 0 and count.dtype.kind == "i" and _are_like_vectors(pair):
            names |= {str(place + i): f"{place}.{name}" for i, name in enumerate(_OF_BATCH_NORM)}
    return names


def _check_for_keras(model: Arrays, known: Collection[str]) -> None:
    """Its BatchNorm is four like vectors, which nothing tells from two LayerNorms."""
    for place in range(len(model) - 3):
        four = [model[key] for key in map(str, range(place, place + 4)) if key not in known]
        if len(four) == 4 and _are_like_vectors(four) and (four[3] > 0).all():
            raise ConfigError(
                f"the arrays have no names, and numbers {place + 2} and {place + 3} may be "
                "BatchNorm's statistics, which a rule must not see. Pass module= the torch module, "
                f"or buffers= their places, as in [{place + 2}, {place + 3}], or [] for none"
            )


def _are_like_vectors(arrays: Sequence[np.ndarray]) -> bool:
    return all(array.dtype.kind == "f" and array.shape == (arrays[0].size,) for array in arrays)


def _key(given: str | int, names: dict[str, str]) -> str:
    keys = {name: key for key, name in names.items()} | dict(zip(names, names, strict=True))
    keys = {str(place): key for place, key in enumerate(names)} | keys
    if str(given) not in keys:
        raise unknown("buffer", str(given), list(names.values()))
    return keys[str(given)]


def _can_be_averaged(array: np.ndarray) -> bool:
    if array.dtype.kind in "iu":  # as far as float64 is exact
        return not array.size or -(2**53) < int(array.min()) <= int(array.max()) < 2**53
    return array.dtype.kind != "b" and bool(np.isfinite(array).all())
