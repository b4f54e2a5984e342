"""Products from integer slices, against exact fractions."""

from fractions import Fraction

import pytest
import torch

from fedpoison.gradients import slices


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_they_are_as_precise_as_a_float64_sum(dtype, monkeypatch):
    monkeypatch.setattr(slices, "_SPAN", 64)
    stream = torch.Generator().manual_seed(0)
    sizes = 10 ** (4 * torch.randn(9, 150, generator=stream, dtype=dtype)).clamp(-9, 9)
    rows = sizes * torch.randn(9, 150, generator=stream, dtype=dtype)
    rows[0], rows[1], rows[2], rows[3] = 0, 1e20 * rows[1], 1e-20 * rows[2], -2 + 2.0**-22
    exact = [[Fraction(value) for value in row] for row in rows.tolist()]
    norms, found = rows.double().norm(dim=1), slices.products(rows, rows[:5])
    for i, row in enumerate(exact):
        for j, other in enumerate(exact[:5]):
            error = sum(a * b for a, b in zip(row, other, strict=True)) - Fraction(
                float(found[i, j])
            )
            assert abs(error) <= 2.0**-51 * float(norms[i] * norms[j])


def test_the_longest_span_of_the_largest_slices_does_not_overflow():
    rows = torch.full((1, slices._SPAN), 2 - 2.0**-52, dtype=torch.float64)
    assert slices.products(rows, rows).item() == pytest.approx(4 * slices._SPAN, rel=1e-15)


def test_a_row_that_is_not_finite_spoils_only_its_own_products():
    rows = torch.tensor([[1.0, 2], [torch.inf, 0], [3, torch.nan]])
    found = slices.products(rows, rows)
    assert found[0, 0] == 5
    assert found.isnan().sum() == 8
