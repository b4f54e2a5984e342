"""Nested state as plain arrays and JSON, so that it is stored and sent without pickle."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor


def flatten(tree: Any) -> dict[str, np.ndarray]:
    """Raises a TypeError for anything but tensors, arrays, numbers, text and their containers."""
    arrays: dict[str, np.ndarray] = {}

    def encode(node: Any) -> Any:
        if isinstance(node, Tensor):
            arrays[key := str(len(arrays))] = node.detach().cpu().numpy()
            return {"cpu" if node.is_cpu else "device": key}
        if isinstance(node, np.ndarray | np.generic) and not node.dtype.hasobject:
            arrays[key := str(len(arrays))] = np.asarray(node)
            return {"array": key}
        if type(node) is dict:
            return {"dict": [[encode(key), encode(value)] for key, value in node.items()]}
        if type(node) in (list, tuple):
            return {type(node).__name__: [encode(item) for item in node]}
        if node is None or isinstance(node, bool | int | float | str):
            return node
        raise TypeError(f"a {type(node).__name__} cannot be stored")

    structure = json.dumps(encode(tree)).encode()
    return {**arrays, "structure": np.frombuffer(structure, np.uint8)}


def unflatten(arrays: Mapping[str, np.ndarray], device: torch.device) -> Any:
    """The other way. Tensors that were on a device go to this one."""

    def decode(node: Any) -> Any:
        if not isinstance(node, dict):
            return node
        ((kind, content),) = node.items()
        if kind == "dict":
            return {decode(key): decode(value) for key, value in content}
        if kind in ("list", "tuple"):
            return (list if kind == "list" else tuple)(map(decode, content))
        if kind == "array":
            return arrays[content][()]
        return torch.from_numpy(arrays[content]).to("cpu" if kind == "cpu" else device)

    return decode(json.loads(arrays["structure"].tobytes()))
