import numpy as np
import torch
from torch import Tensor

from fedpoison.data import Data
from fedpoison.models.linear.softmax import SoftmaxRegression
from fedpoison.settings import PositiveCount
from fedpoison.support.streams import numpy_stream


class RandomFeatures(SoftmaxRegression):
    """Softmax on `dim` fixed random features σ(wᵀx), with w ~ N(0, I).

    For one seed, a larger model has the features of a smaller one. Hoang, 2024, §4.2.
    """

    name = "random-features"
    default_optimizer = ("adam", 0.01)
    dim: PositiveCount = 1000

    def features(
        self, inputs: Tensor, seed: int, dtype: torch.dtype, device: torch.device
    ) -> Tensor:
        shape = (self.dim, inputs.shape[1])
        weights = torch.from_numpy(numpy_stream(seed, "model").standard_normal(shape, np.float32))
        return (inputs.to(device, dtype) @ weights.to(device, dtype).T).sigmoid_()

    def feature_count(self, data: Data) -> int:
        return self.dim

    def stored_numbers(self, data: Data, dtype: torch.dtype, per_datum_rows: int) -> int:
        with_test_set = data.in_memory * 6 // 5
        return (with_test_set + data.width + 2 * per_datum_rows) * self.dim
