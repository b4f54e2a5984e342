"""Float64 arithmetic on matrices that are too large to copy into float64."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from fedpoison.gradients import kernels, slices
from fedpoison.gradients.kernels import array, inner, pairs, reductions
from fedpoison.gradients.kernels.simd import LANES
from fedpoison.support.backends import backend

TINY = 1e-290  # a sum of squares under this may have lost terms to underflow
HEADROOM = 2.0**32  # rows that are divided by this have finite sums and distances
LARGEST = torch.finfo(torch.float64).max
_SHIFT = 2.0**600  # brings any square that leaves the range back into it
_CHUNK_ENTRIES = 1 << 20
_BAND = 128
_LONG = 1 << 15

# glibc gives freed blocks back to the system unless it has freed a larger one before, of up to
# 32 MB. Without this, each round would pay again for every page of its temporaries.
np.empty(31 << 20, np.uint8)


def rows_per_chunk(width: int) -> int:
    """How many rows of this width to write out at a time."""
    return max(1, _CHUNK_ENTRIES // max(1, width))


def peak(tensor: Tensor) -> Tensor | float:
    """The largest magnitude, or NaN: a test for finite values in two passes and not five."""
    if not kernels.serve(tensor):
        return tensor.abs().max()
    if tensor.numel() > _LONG:
        return float(np.maximum(array(tensor).max(), -array(tensor).min()))
    magnitudes = abs(array(tensor)).ravel("K")
    return magnitudes.item(magnitudes.argmax())  # max() takes longer to start than to finish


def rounded(values: Tensor, bits: int) -> Tensor:
    """Float64 without its last bits, so that equal values tie however they were computed."""
    return ((values.view(torch.int64) + (1 << bits - 1)) >> bits << bits).view(torch.float64)


def transposed(matrix: Tensor) -> Tensor:
    """The transpose, contiguous. It shares memory with a matrix that is stored by column."""
    if kernels.serve(matrix) and matrix.is_contiguous() and not matrix.T.is_contiguous():
        return _compiled(reductions.transpose, matrix)
    return matrix.T.contiguous()


def empty(like: Tensor, *shape: int) -> Tensor:
    """On the CPU it comes from NumPy, which asks for huge pages: they are far faster to fill."""
    if kernels.serve(like):
        return torch.from_numpy(np.empty(shape, f"f{like.itemsize}"))
    return like.new_empty(shape)


def take(matrix: Tensor, index: Tensor) -> Tensor:
    """A copy of these rows."""
    if kernels.serve(matrix) and matrix.is_contiguous():
        return torch.index_select(matrix, 0, index, out=empty(matrix, len(index), matrix.shape[1]))
    return matrix[index]


def matmul(matrix: Tensor, other: Tensor) -> Tensor:
    """`matrix @ other` in float64, where `other` is narrow."""
    other = other.double()
    if kernels.serve(matrix) and (product := _matmul(array(matrix), array(other))) is not None:
        return torch.from_numpy(product)
    if matrix.dtype == torch.float64:
        return matrix @ other
    return torch.cat([chunk.double() @ other for chunk in _chunks(matrix)])


def outer_sum(weights: Tensor, left: Tensor, right: Tensor) -> Tensor:
    """Σ weights[i]·left[i] ⊗ right[i], flat and in float64."""
    if kernels.serve(right):
        with np.errstate(all="ignore"):
            product = _matmul(array(right).T, array(left) * array(weights)[:, None])
        if product is not None:
            return torch.from_numpy(product.T.ravel())
    return matmul(right.T, left * weights[:, None]).T.flatten()


def _matmul(matrix: np.ndarray, other: np.ndarray) -> np.ndarray | None:
    """None if no kernel suits the matrix's layout."""
    vectors = other.T
    if matrix.flags.c_contiguous:
        return kernels.call(reductions.dot_rows, matrix, vectors)
    if matrix.flags.f_contiguous and len(vectors) == 1:
        return kernels.call(reductions.combine_rows, matrix.T, vectors[0])[:, None]
    if matrix.flags.f_contiguous and len(matrix) >= LANES:
        sums = kernels.call(reductions.combine_rows_by_fours, matrix.T, _in_fours(vectors))
        return sums[: len(vectors)].T
    return None


def gram(rows: Tensor) -> Tensor:
    """`rows @ rows.T` in float64. A CPU computes little more than one triangle of it."""
    count = len(rows)
    if count <= _BAND and rows.shape[1] > _LONG // 4 and kernels.serve(rows):
        return _compiled(inner.gram, rows)
    if slices.pay(rows, rows):
        return slices.products(rows, rows)
    products = rows.new_empty(count, count, dtype=torch.float64)
    banded = backend(rows).fits_to_cache and rows.shape[1] > _BAND
    step = max(_BAND, -(-count // 8)) if banded else count + 1
    for index, span in enumerate(rows.split(max(1024, rows_per_chunk(count)), dim=1)):
        wide = span.double()
        for top in range(0, count, step):
            band = products[top : top + step, top:]
            band.addmm_(wide[top : top + step], wide[top:].T, beta=min(index, 1))
    for top in range(step, count, step):
        products[top:, top - step : top] = products[top - step : top, top:].T
    return products


def products(rows: Tensor, others: Tensor) -> Tensor:
    """`rows @ others.T` in float64."""
    if slices.pay(rows, others):
        return slices.products(rows, others)
    total = rows.new_zeros(len(rows), len(others), dtype=torch.float64)
    step = max(1024, rows_per_chunk(len(rows) + len(others)))
    for ours, theirs in zip(rows.split(step, dim=1), others.split(step, dim=1), strict=True):
        total.addmm_(ours.double(), theirs.double().T)
    return total


def _in_fours(weights: np.ndarray) -> np.ndarray:
    return np.concatenate([weights, np.zeros((-len(weights) % 4, weights.shape[1]))])


def _compiled(kernel: Callable[..., np.ndarray], *tensors: Tensor) -> Tensor:
    return torch.from_numpy(kernels.call(kernel, *map(array, tensors)))


def distances(rows: Tensor, point: Tensor) -> Tensor:
    """Each row's distance to `point`, from the differences themselves so that nothing cancels."""
    point = point.double()
    if kernels.serve(rows) and rows.is_contiguous():
        squares = _compiled(reductions.row_squares, rows, point)
    elif kernels.serve(rows) and rows.T.is_contiguous():
        squares = _compiled(reductions.column_squares, rows.T, point)
    elif rows.dtype == torch.float64:
        return torch.cat([norms(chunk - point) for chunk in _chunks(rows)])
    else:
        squares = torch.cat([(chunk - point).square_().sum(1) for chunk in _chunks(rows)])
    result = squares.sqrt()
    if rows.dtype == torch.float64 and not _in_range(squares):  # as any other type's are
        out_of_range = ((squares < TINY) | squares.isinf()).nonzero()[:, 0]
        for index in out_of_range.split(rows_per_chunk(rows.shape[1])) if len(out_of_range) else ():
            result[index] = norms(rows[index] - point)
    return result


def _in_range(squares: Tensor) -> bool:
    if not (squares.is_cpu and len(squares)):
        return False
    values = array(squares)
    return values[values.argmin()] >= TINY and values[values.argmax()] < np.inf


def long_norms(rows: Tensor) -> Tensor | None:
    """Those of long float32 rows on the CPU, in the time that it takes to read them. Else None."""
    if rows.shape[1] > _LONG and kernels.serve(rows) and rows.dtype == torch.float32:
        return _compiled(reductions.own_squares, rows).sqrt_()
    return None


def _chunks(matrix: Tensor) -> tuple[Tensor, ...]:
    """Sized for a CPU's cache, or for few launches on another device."""
    return matrix.split(max(1, backend(matrix).chunk_entries // max(1, matrix.shape[1])))


def pairwise(rows: Tensor) -> Tensor:
    """Distances between rows, from the differences themselves."""
    squares = _pairwise_squares(rows)
    result = squares.sqrt()
    if rows.dtype != torch.float64:
        return result
    small = (squares < TINY).triu_(1)
    # Two rows as near as that agree in every entry that the clamp changes.
    for lost, bound, factor in ((squares.isinf(), LARGEST, 1 / _SHIFT), (small, 2.0**-400, _SHIFT)):
        lost = lost | lost.T
        some = lost.any(1) if backend(rows).reads_freely else slice(None)
        if len(shifted := rows[some].clamp(-bound, bound).mul_(factor)):
            again = _pairwise_squares(shifted).sqrt_().div_(factor)
            if backend(rows).reads_freely:
                result[lost] = again[lost[some][:, some]]
            else:
                result = again.where(lost, result)
    return result


def _pairwise_squares(rows: Tensor) -> Tensor:
    if kernels.serve(rows):
        return _compiled(pairs.squared_distances, rows)
    squares = rows.new_zeros(len(rows), len(rows), dtype=torch.float64)
    for span in rows.split(16 * rows_per_chunk(len(rows)), dim=1):
        wide = span.double()
        squares += torch.cdist(wide, wide, compute_mode="donot_use_mm_for_euclid_dist").square()
    return squares


def mixed(weights: Tensor, rows: Tensor, extras: Tensor) -> Tensor:
    """`weights` @ `rows` over `extras`, summed in float64 and rounded to their dtype."""
    out = empty(rows, len(weights), rows.shape[1])
    if kernels.serve(rows):
        kernels.call(pairs.mixed, _in_fours(array(weights)), *map(array, (rows, extras, out)))
        return out
    step = 16 * rows_per_chunk(weights.shape[1])
    for place, *spans in zip(*(t.split(step, 1) for t in (out, rows, extras)), strict=True):
        place.copy_(weights @ torch.cat(spans).double())
    return out


def scale_rows(rows: Tensor, factors: Tensor) -> Tensor:
    """Only rows that change go through float64, where a factor of 1e-40 keeps its digits."""
    if not backend(rows).reads_freely:
        scaled = torch.empty_like(rows)
        step = len(_chunks(rows)[0]) or 1
        for place, chunk, factor in zip(
            *(t.split(step) for t in (scaled, rows, factors)), strict=True
        ):
            place.copy_(chunk * factor[:, None].double())
        return scaled
    scaled, changed = rows.clone(), (factors != 1).nonzero()[:, 0]
    scaled[changed] = (rows[changed] * factors[changed, None].double()).to(rows.dtype)
    return scaled


def add_scaled(vector: Tensor, factor: float, other: Tensor, *, out: Tensor) -> None:
    """vector + factor·other in float64, rounded once. `out` is contiguous."""
    if len(out) > _LONG and kernels.serve(out) and kernels.serve(other):
        kernels.call(reductions.add_scaled, array(vector), factor, array(other), array(out))
    else:
        out.copy_(vector.double().add(other, alpha=factor))


def norms(rows: Tensor) -> Tensor:
    """Each row's norm, taken so that no square leaves the range."""
    units = power_of_two(rows.abs().amax(1))
    return units * (rows / units[:, None]).norm(dim=1)


def norm(vector: Tensor) -> Tensor:
    """As `norms`, of one vector of any dtype."""
    if vector.shape[0] > _LONG:  # BLAS is several times as fast
        plain = (wide := vector.double()).dot(wide).sqrt_()
    else:
        plain = torch.linalg.vector_norm(vector, dtype=torch.float64)
    if vector.dtype != torch.float64 or (
        backend(vector).reads_freely and 1e-140 < float(plain) < 1e140
    ):
        return plain
    return norms(vector[None])[0]


def distance(vector: Tensor, point: Tensor) -> Tensor:
    """To a float64 point. A long vector's difference from it is not written out."""
    if vector.shape[0] > _LONG and kernels.serve(vector):
        return distances(vector[None], point)[0]
    return norm(vector - point)


def power_of_two(values: Tensor) -> Tensor:
    """The one at or under each float64, within 2^±1022. Dividing by it changes no digit."""
    return (values.view(torch.int64) & 0x7FF << 52).view(torch.float64).clamp(2.0**-1022, 2.0**1022)


def saturated(means: Tensor) -> Tensor:
    """A mean of the largest numbers can round up to infinity. This takes it back, in place."""
    return means.clamp_(-LARGEST, LARGEST) if means.dtype == torch.float64 else means
