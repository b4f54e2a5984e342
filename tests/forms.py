"""Seeded gradients in every form, of the kinds that break aggregation."""

import numpy as np
import torch

from fedpoison.gradients import Dense, Outer, Repeated, Stacked
from fedpoison.gradients.forms.factored import Factored
from fedpoison.gradients.forms.indexed import Indexed
from fedpoison.models.backward.layer_factors import pieces

FORMS = [
    "dense",
    "outer",
    "outer-by-column",
    "repeated",
    "poisoned-outer",
    "poisoned-dense",
    "mixed",
    "indexed",
    "network",
    "poisoned-network",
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

    def repeated(n, dim=outputs * width):
        row = draw(dim, poison=True)
        return Repeated(row, n), np.tile(row.cpu().numpy(), (n, 1))

    def indexed(n):
        distinct, index = draw(1 + n // 3, outputs * width), rng.integers(0, 1 + n // 3, n)
        return Indexed(distinct, torch.tensor(index, device=device)), distinct.cpu().numpy()[index]

    def network(n):
        """A layer and its bias, one that tokens pass, an embedding, and one that is written out."""
        slopes, inputs, plain = draw(n, outputs), draw(n, width), draw(n, 2)
        slopes[: few if kind == "huge" and form == "network" else 0] = 1e30
        # Eighths add up exactly, so that a sum's rounding does not depend on its order.
        left, right, looked_up = (
            torch.tensor(rng.integers(-8, 9, (n, 2, k)) / 8, dtype=dtype, device=device)
            for k in (5, 7, 2)
        )
        ids = torch.tensor(rng.integers(0, 6, (n, 2)), device=device)
        factors = [(slopes[:, None], inputs[:, None]), (slopes,), (left, right), (ids, looked_up)]
        shapes = [(outputs, width), (outputs,), (5, 7), (6, 2), (2, 1)]
        rows = [
            torch.einsum("nc,nk->nck", slopes, inputs),
            slopes,
            torch.einsum("ntc,ntk->nck", left, right),
            torch.einsum("ntc,ntk->nck", torch.eye(6).to(looked_up)[ids], looked_up),
            plain,
        ]
        gradients = Factored(pieces([*factors, (plain,)], shapes))
        return gradients, torch.cat([part.flatten(1) for part in rows], dim=1).cpu().numpy()

    blocks = {
        "network": lambda: [network(count)],
        "poisoned-network": lambda: [
            network(count - few),
            repeated(few, outputs * (width + 1) + 49),
            network(2),
        ],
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
