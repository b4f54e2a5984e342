import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from fedpoison.data import Data, Task
from fedpoison.models.linear import LinearModel
from fedpoison.settings import PositiveCount
from fedpoison.support.streams import numpy_stream


class RandomFeatures(LinearModel):
    """Softmax on `dim` fixed random features σ(wᵀx), with w ~ N(0, I).

    For one seed, a larger model has the features of a smaller one. Hoang, 2024, §4.2.
    """

    name = "random-features"
    tasks = (Task.CLASSES,)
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

    def losses(self, scores: Tensor, labels: Tensor) -> Tensor:
        return cross_entropy(scores, labels, reduction="none")

    def residuals(self, scores: Tensor, labels: Tensor) -> Tensor:
        return scores.softmax(1) - torch.zeros_like(scores).scatter_(1, labels[:, None], 1)
