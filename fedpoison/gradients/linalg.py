"""Float64 arithmetic on matrices that are too large to copy into float64."""

import torch
from torch import Tensor

from fedpoison.gradients import kernels
from fedpoison.gradients.kernels import reductions

TINY = 1e-290  # a sum of squares under this may have lost terms to underflow
_CHUNK_ENTRIES = 1 << 20


def rows_per_chunk(width: int) -> int:
    return max(1, _CHUNK_ENTRIES // max(1, width))


def all_finite(tensor: Tensor) -> Tensor:
    """As `isfinite().all()`, in one pass and not five."""
    return torch.linalg.vector_norm(tensor, torch.inf) < torch.inf


def transposed(matrix: Tensor) -> Tensor:
    """The transpose, contiguous. It shares memory with a matrix that is stored by column."""
    if kernels.serve(matrix) and matrix.is_contiguous() and not matrix.T.is_contiguous():
        return kernels.call(reductions.transpose, matrix)
    return matrix.T.contiguous()


def matmul(matrix: Tensor, other: Tensor) -> Tensor:
    """`matrix @ other` in float64, where `other` is narrow."""
    other = other.double()
    if matrix.dtype == torch.float64:
        return matrix @ other
    if kernels.serve(matrix) and other.shape[1] == 1:
        if matrix.is_contiguous():
            return kernels.call(reductions.dot_rows, matrix, other[:, 0])[:, None]
        if matrix.T.is_contiguous():
            return kernels.call(reductions.combine_rows, matrix.T, other[:, 0])[:, None]
    chunks = matrix.split(rows_per_chunk(matrix.shape[1]))
    return torch.cat([chunk.double() @ other for chunk in chunks])


def distances(rows: Tensor, point: Tensor) -> Tensor:
    """Each row's distance to `point`, from the differences themselves so that nothing cancels."""
    point = point.double()
    step = rows_per_chunk(rows.shape[1])
    if kernels.serve(rows) and rows.is_contiguous():
        squares = kernels.call(reductions.row_squares, rows, point)
    elif kernels.serve(rows) and rows.T.is_contiguous():
        squares = kernels.call(reductions.column_squares, rows.T, point)
    else:
        squares = torch.cat([(chunk - point).square().sum(1) for chunk in rows.split(step)])
    result = squares.sqrt()
    out_of_range = ((squares < TINY) | squares.isinf()).nonzero()[:, 0]
    if len(out_of_range):
        for index in out_of_range.split(step):
            result[index] = _rescaled_norms(rows[index] - point)
    return result


def _rescaled_norms(rows: Tensor) -> Tensor:
    limits = torch.finfo(rows.dtype)
    peaks = rows.abs().amax(1).clamp(limits.tiny, limits.max)
    return peaks * (rows / peaks[:, None]).norm(dim=1)
