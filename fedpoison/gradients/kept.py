"""Which rows a coordinate-wise mean took its values from."""

from collections.abc import Callable

import torch
from torch import Tensor

from fedpoison.gradients import kernels
from fedpoison.gradients.base import Gradients
from fedpoison.gradients.kernels import ranks
from fedpoison.gradients.order import sorted_rows, window_around_median


def after_trimming(gradients: Gradients, trim: int) -> Tensor:
    """Each row's share of the values that `trimmed_mean` keeps."""
    keep = len(gradients) - 2 * trim
    if len(gradients) <= ranks.MOST_ROWS and kernels.serve(gradients.coordinates(slice(0, 1))):
        counts = sum(kernels.call(ranks.kept, span.numpy(), trim) for span in gradients.spans())
        return torch.as_tensor(counts) / (keep * gradients.dim)
    return _shares(
        gradients, keep, lambda ordered: ordered.new_full((len(ordered), 1), trim, dtype=torch.long)
    )


def around_median(gradients: Gradients, keep: int) -> Tensor:
    """Each row's share of the values that `mean_around_median` keeps."""
    return _shares(gradients, keep, lambda ordered: window_around_median(ordered.double(), keep))


def _shares(gradients: Gradients, keep: int, first: Callable[[Tensor], Tensor]) -> Tensor:
    """Each coordinate keeps a window of its sorted values. Equal ones share their places in it."""
    total = torch.zeros(len(gradients), dtype=torch.float64, device=gradients.device)
    for span in gradients.spans():
        values = span.T.contiguous()
        ordered = sorted_rows(values)
        start = first(ordered)
        low, high = ordered.gather(1, start), ordered.gather(1, start + keep - 1)
        total += ((values > low) & (values < high)).sum(0)
        for edge, counts in ((low, True), (high, high > low)):
            below, upto = (torch.searchsorted(ordered, edge, right=side) for side in (False, True))
            places = (upto.minimum(start + keep) - below.maximum(start)) * counts
            total += (places.double() / (upto - below))[:, 0] @ (values == edge).double()
    return total / (keep * gradients.dim)
