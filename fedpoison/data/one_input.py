"""One of several inputs, as data of its own: what an attack that changes only that one sees."""

from typing import Any

from fedpoison.data.base import Data, Dataset, Samples, Task
from fedpoison.data.fields import Field


class _OneInput(Data):
    whole: Data
    field: Any

    @property
    def title(self) -> str:
        return f"{self.whole.title}: {self.field.name or 'one input'}"

    @property
    def task(self) -> Task:
        return self.whole.task

    @property
    def count(self) -> int:
        return self.whole.count

    @property
    def shape(self) -> tuple[int, ...]:
        return self.field.shape or (1,)

    @property
    def outputs(self) -> int:
        return self.whole.outputs

    @property
    def label_shape(self) -> tuple[int, ...]:
        return self.whole.label_shape

    @property
    def token_count(self) -> int | None:
        return self.field.token_count

    def load(self, seed: int) -> Dataset:
        def narrowed(samples: Samples) -> Samples:
            return Samples(samples.inputs[:, self.field.columns], samples.labels)

        loaded = self.whole.load(seed)
        return Dataset(loaded.train.mapped(narrowed), loaded.test and loaded.test.mapped(narrowed))


def only(data: Data, field: Field) -> Data:
    """The data themselves, if they have no other input."""
    return data if len(data.fields) == 1 else _OneInput(whole=data, field=field)
