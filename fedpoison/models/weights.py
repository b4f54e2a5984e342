"""A model's named tensors, as a start for training or an attack's target."""

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from fedpoison.errors import ConfigError, brief
from fedpoison.settings.plugins.digests import Described, digest


class Weights(Described):
    """A copy of a state dict, known by its hash."""

    def __init__(self, tensors: Mapping[str, Any], role: str = "start") -> None:
        self.tensors: dict[str, Tensor] = {}
        for name, given in tensors.items():
            if not isinstance(given, Tensor | np.ndarray):
                raise ConfigError(
                    f"{role} must be a state dict of tensors, but {brief(name)} is a "
                    f"{type(given).__name__}. If the model lies under one key, pass that part"
                )
            tensor = torch.as_tensor(given).detach().cpu()
            self.tensors[name] = tensor.clone(memory_format=torch.contiguous_format)

    def __repr__(self) -> str:
        return f"Weights({self.hash})"

    @classmethod
    def read(cls, path: Path) -> "Weights":
        try:
            return cls(safetensors.torch.load_file(path))
        except (OSError, safetensors.SafetensorError) as error:
            raise ConfigError(f"cannot read {path} as safetensors: {error}") from None

    def as_bytes(self) -> bytes:
        return safetensors.torch.save(self.tensors)

    @cached_property
    def hash(self) -> str:
        return digest(self.tensors)

    def describe(self) -> dict[str, str]:
        return {"weights": self.hash}

    def check(
        self, shapes: Mapping[str, tuple[int, ...]], trained: Mapping[str, str], what: str = "start"
    ) -> None:
        """Against a model's state dict. `trained` gives each trained entry's first name.

        Frozen weights and buffers may be left out, as they are from an adapter's file.
        """
        given = {trained[name] for name in self.tensors if name in trained}
        missing = sorted(set(trained.values()) - given)
        unknown = sorted(self.tensors.keys() - shapes.keys())
        if missing or unknown:
            faults = [f"lacks {_few(missing)}"] if missing else []
            faults += [f"has {_few(unknown)}, which the model has not"] if unknown else []
            raise ConfigError(
                f"{what} {' and '.join(faults)}. Save it from the same model, or rename its keys"
            )
        for name, tensor in self.tensors.items():
            if tensor.shape != shapes[name]:
                raise ConfigError(
                    f"{what}'s {name!r} has shape {tuple(tensor.shape)}, but the model's has "
                    f"{shapes[name]}. Give the model the sizes that it was saved with"
                )


def _few(names: list[str]) -> str:
    more = f" and {len(names) - 3:,} more" if len(names) > 3 else ""
    return ", ".join(map(brief, names[:3])) + more
