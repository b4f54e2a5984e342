"""Text as data."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fedpoison.data.arrays import Arrays
from fedpoison.errors import ConfigError


def next_tokens(texts: Mapping[str, ArrayLike], length: int) -> Arrays:
    """Data for a language model: each token's label is the next one.

    Args:
        texts: each group's token ids. The last fifth of each is the test set.
        length: of the pieces that a text is cut into. A group with fewer than two is left out.

    Returns:
        The data, with a source for each group.

    Examples:
        >>> next_tokens({"Anne": range(21), "York": range(21)}, length=4).count
        8
    """
    train, test = [], []
    for group, text in texts.items():
        tokens = np.asarray(text)
        pieces = [
            (group, tokens[i : i + length + 1]) for i in range(0, len(tokens) - length, length)
        ]
        if held_out := len(pieces) > 1 and max(1, len(pieces) // 5):
            train += pieces[:-held_out]
            test += pieces[-held_out:]
    if not train:
        raise ConfigError(f"no text is long enough for two pieces of {length:,} tokens")
    columns: dict[str, Any] = {}
    for prefix, part in (("", train), ("test_", test)):
        groups, rows = zip(*part, strict=True)
        cut = np.stack(rows)
        made = {"inputs": cut[:, :-1], "labels": cut[:, 1:], "groups": groups}
        columns |= {prefix + key: value for key, value in made.items()}
    return Arrays(**columns, origin="text")
