"""The attackers' data: how many, within which bounds, and how often they are chosen."""

from typing import Any, Self

from pydantic import field_validator

from fedpoison.clients.tools.inversions import ClosedForm, Inversion, Matching
from fedpoison.data import Data
from fedpoison.data.bounds import Bounds
from fedpoison.data.fields import chosen
from fedpoison.models import Model
from fedpoison.settings import Count, PositiveCount


class PoisonData(Bounds):
    """`fixed` poisons are chosen once, and others again in each round.

    `size` is the number of data that each poisoned source holds. `inversion` turns gradients into
    data: by default the model's closed form where it has one, and else `matching`. Attackers that
    join hold data as `skewed` as an honest source's, or else a draw from all the data. Of
    several inputs, the bounds and the inversion are for the first, or for `input`.
    """

    fixed: bool = False
    size: PositiveCount | None = None
    skewed: bool = True
    inversion: Inversion | None = None
    input: Count | str | None = None

    @field_validator("inversion", mode="before")
    @classmethod
    def _resolve_inversion(cls, spec: Any) -> Inversion | None:
        return None if spec is None else Inversion.resolve(spec)

    @classmethod
    def label(cls) -> str:
        return "poison_data"

    @property
    def bounds_or_fixes(self) -> bool:
        return bool(self.box or self.ball or self.fixed)

    def on(self, data: Data) -> Self:
        """For these data's own inputs."""
        placed = self.replace()
        placed._field = chosen(data.fields, self.input) if len(data.fields) > 1 else None
        return placed

    def inversion_for(self, data: Data, model: Model) -> Inversion:
        return self.inversion or (ClosedForm() if model.closed_form(data) else Matching())
