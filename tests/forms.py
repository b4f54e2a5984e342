"""Seeded gradients in every form, of the kinds that break aggregation."""

import numpy as np
import torch

from fedpoison.gradients import Dense, Outer, Repeated, Stacked
from fedpoison.gradients.indexed import Indexed

FORMS = [
    "dense",
    "outer",
    "outer-by-column",
    "repeated",
    "poisoned-outer",
    "poisoned-dense",
    "mixed",
    "indexed",
]
KINDS = ["normal", "ties", "zeros", "wild", "close", "huge"]
COUNTS = [1, 2, 3, 4, 7, 10, 33, 64, 255, 300, 701, 2048]


def numbers(rng, kind, shape, dtype):
    values = rng.standard_normal(shape)
    if kind == "ties":
        values = rng.integers(-2, 3, shape).astype(float)
    elif kind == "zeros":
        values *= rng.random(shape) < 0.3
    elif kind == "wild":
        values *= 10.0 ** rng.uniform(-8, 8, shape)
    elif kind == "close":
        values = 1 + 1e-4 * values
    return torch.tensor(values, dtype=dtype)


def make(form, kind, seed, dtype=torch.float64, device="cpu"):
    """Gradients, and the same rows as a float64 array built without them."""
    rng = np.random.default_rng([seed, FORMS.index(form), KINDS.index(kind)])
    count, outputs, width = COUNTS[seed % len(COUNTS)], rng.choice([1, 3]), rng.choice([1, 5, 45])
    few = int(rng.integers(0, min(12, (count - 1) // 2) + 1))

    def draw(*shape, poison=False):
        values = numbers(rng, kind, shape, dtype)
        if kind == "huge" and poison:
            values = 1e30 * values.sign()
        return values.to(device)

    def dense(n, poison=False):
        rows = draw(n, outputs * width, poison=poison)
        if kind == "huge" and n == count and form == "dense":
            rows[:few] = 1e30
        return Dense(rows), rows.cpu().numpy()

    def outer(n, by_column=False):
        residuals, features = draw(n, outputs), draw(width, n).T
        if kind == "huge" and form.startswith("outer"):
            residuals[:few] = 1e30
        rows = np.einsum("nc,nk->nck", residuals.cpu().numpy(), features.cpu().numpy())
        stored = features if by_column else features.contiguous()
        return Outer(residuals, stored), rows.reshape(n, outputs * width)

    def repeated(n):
        row = draw(outputs * width, poison=True)
        return Repeated(row, n), np.tile(row.cpu().numpy(), (n, 1))

    def indexed(n):
        distinct, index = draw(1 + n // 3, outputs * width), rng.integers(0, 1 + n // 3, n)
        return Indexed(distinct, torch.tensor(index, device=device)), distinct.cpu().numpy()[index]

    blocks = {
        "indexed": lambda: [indexed(count)],
        "dense": lambda: [dense(count)],
        "outer": lambda: [outer(count)],
        "outer-by-column": lambda: [outer(count, by_column=True)],
        "repeated": lambda: [repeated(count)],
        "poisoned-outer": lambda: [outer(count - few, by_column=True), repeated(few)],
        "poisoned-dense": lambda: [repeated(few), dense(count - few)],
        "mixed": lambda: [outer(3), dense(few, poison=True), outer(count), repeated(1)],
    }[form]()
    gradients = Stacked([block for block, _ in blocks]) if blocks[1:] else blocks[0][0]
    return gradients, np.concatenate([rows for _, rows in blocks]).astype(np.float64)


def cases(form, kind, dtype, device="cpu"):
    return (make(form, kind, seed, dtype, device) for seed in range(len(COUNTS)))
