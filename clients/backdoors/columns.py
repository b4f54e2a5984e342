from typing import Annotated

from pydantic import Field
from torch import Tensor

from fedpoison.clients.backdoors.poison import Aim, Poison
from fedpoison.data import Data, Table
from fedpoison.errors import ConfigError, unknown
from fedpoison.settings.values import same_name


class Columns(Poison):
    """For a table: give some features these `values`, by name.

    They are in the model's units, so a number counts deviations from its column's mean.
    """

    name = "columns"
    values: Annotated[dict[str, float], Field(min_length=1)]

    def check(self, aim: Aim) -> None:
        self._places(aim.data)
        super().check(aim)

    def marked(self, inputs: Tensor, owners: Tensor | None, aim: Aim) -> Tensor:
        inputs[:, self._places(aim.data)] = inputs.new_tensor([*self.values.values()])
        return inputs

    def _places(self, data: Data) -> list[int]:
        if not isinstance(data, Table):
            raise ConfigError(f"poison 'columns' needs a table, and data {data.title!r} are none")
        places = {same_name(name): place for place, name in enumerate(data.feature_names)}
        if strange := [name for name in self.values if same_name(name) not in places]:
            raise unknown("feature", strange[0], data.feature_names)
        return [places[same_name(name)] for name in self.values]
