"""Where a poison's features may lie (Hoang, 2024, §2.1)."""

from typing import Annotated, Any, Self

import torch
from pydantic import BeforeValidator, PrivateAttr, model_validator
from torch import Tensor

from fedpoison.data.fields import Field
from fedpoison.errors import ConfigError
from fedpoison.settings import Positive, Settings


def _as_interval(box: Any) -> Any:
    return (-box, box) if isinstance(box, int | float) else box


class Bounds(Settings):
    """`box` is (low, high) for each feature, or one number for ±that. `ball` bounds their norm."""

    box: Annotated[tuple[float, float] | None, BeforeValidator(_as_interval)] = None
    ball: Positive | None = None
    _field: Field | None = PrivateAttr(None)  # the one of several inputs that may be changed

    @model_validator(mode="after")
    def _one_region(self) -> Self:
        if self.box and self.ball:
            raise ConfigError("give the poisons a box or a ball, not both")
        if self.box and self.box[0] >= self.box[1]:
            raise ConfigError(f"a box is [low, high] with low < high, not {list(self.box)}")
        return self

    def project(self, inputs: Tensor) -> Tensor:
        """The nearest allowed point to each row."""
        own = inputs if self._field is None else inputs[:, self._field.columns]
        own = own.clamp(*self.box) if self.box else self.shrink(own)
        return own if self._field is None else self._field.put(inputs, own)

    @property
    def columns(self) -> slice:
        """Those of a row that may be changed."""
        return slice(None) if self._field is None else self._field.columns

    def shrink(self, inputs: Tensor) -> Tensor:
        """Each row shortened until it fits. What no shortening would fit is clipped."""
        if self.ball:
            return inputs * (self.ball / inputs.norm(dim=1, keepdim=True).clamp(min=self.ball))
        if self.box:
            low, high = self.box
            excess = torch.maximum(inputs / (high if high > 0 else torch.inf), torch.ones(()))
            excess = torch.maximum(excess, inputs / (low if low < 0 else -torch.inf))
            return (inputs / excess.amax(1, keepdim=True)).clamp(low, high)
        return inputs
