"""Data in the JSON files of LEAF (Caldas et al., 2018)."""

import json
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import AfterValidator

from fedpoison.data.from_files import FromFiles
from fedpoison.errors import ConfigError, cause_of
from fedpoison.settings import PositiveCount, Settings
from fedpoison.support.files import located


class _Keys(Settings):
    path: Annotated[Path, AfterValidator(located)]
    shape: tuple[PositiveCount, ...] | None = None

    @classmethod
    def label(cls) -> str:
        return "leaf"


class Leaf(FromFiles):
    """LEAF's files at `path`, with a source for each user. `shape` folds a flat input.

    `path` is a folder with `train/` and `test/`, a folder of files, or one file. Whole numbers as
    labels are classes. Texts of one length become their characters' ids, as do their labels.
    """

    name = "leaf"
    Keys = _Keys

    @classmethod
    def files(cls, keys: _Keys) -> list[Path]:
        path = keys.path
        split = sorted(path.glob("train/*.json"))
        files = (
            [*split, *sorted(path.glob("test/*.json"))] if split else sorted(path.glob("*.json"))
        )
        if not (files or path.is_file()):
            raise ConfigError(f"{path} has none of LEAF's files: no train/*.json, and no *.json")
        return files or [path]

    @classmethod
    def read(cls, keys: _Keys, files: list[Path]) -> dict[str, Any]:
        users, inputs, labels, is_test = [], [], [], []
        for file in files:
            for user, x, y in _users(file):
                users += [user] * len(y)
                is_test += [file.parent == keys.path / "test"] * len(y)
                inputs.append(x)
                labels.append(y)
        x, y = _as_numbers(inputs, labels, keys)
        groups, tested = np.array(users), np.array(is_test)
        train = {"inputs": x[~tested], "labels": y[~tested], "groups": groups[~tested]}
        test = {"test_inputs": x[tested], "test_labels": y[tested], "test_groups": groups[tested]}
        return train | test if tested.any() else train


def _users(file: Path) -> list[tuple[str, np.ndarray, np.ndarray]]:
    try:
        held = json.loads(file.read_bytes())["user_data"]
        users = [(str(u), np.array(data["x"]), np.array(data["y"])) for u, data in held.items()]
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise ConfigError(
            f"{file.name} must hold `user_data`, with an x and a y of one shape for each user "
            f"({cause_of(error)})"
        ) from None
    for user, x, y in users:
        if x.shape[:1] != y.shape[:1]:
            raise ConfigError(
                f"in {file.name}, user {user!r} has {len(x)} inputs and {len(y)} labels"
            )
    return [(user, x, y) for user, x, y in users if len(y)]


def _as_numbers(inputs: list[Any], labels: list[Any], keys: _Keys) -> tuple[np.ndarray, np.ndarray]:
    if len({x.shape[1:] for x in inputs}) != 1:
        raise ConfigError(f"the users at {keys.path} must have data, and all inputs of one shape")
    x, y = np.concatenate(inputs), np.concatenate(labels)
    if x.dtype.kind == "U":
        if x.ndim > 1 or len(set(np.char.str_len(x))) > 1 or y.dtype != "U1":
            raise ConfigError(
                f"the texts at {keys.path} differ in length, or their labels are no characters: "
                "tokenize them yourself, and give fedpoison.data.Sources"
            )
        codes = np.column_stack([x.view(np.uint32).reshape(len(x), -1), y.view(np.uint32)])
        ids = np.searchsorted(np.unique(codes), codes).astype(np.int32)
        return ids[:, :-1], ids[:, -1]
    if keys.shape and np.prod(keys.shape) != x[0].size:
        raise ConfigError(f"shape = {list(keys.shape)} does not fold inputs of {x[0].size} numbers")
    x = x.reshape(len(x), *(keys.shape or x.shape[1:] or (1,)))
    is_whole = y.dtype.kind == "f" and not (y % 1).any()
    return x, y.astype(np.int64) if is_whole else y
