"""How a model steps: an optimizer from torch.optim, and a schedule for its rate."""

import inspect
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from fedpoison.errors import ConfigError, unknown
from fedpoison.settings import Positive, Settings, match_keys, spelling
from fedpoison.training.schedules import Constant, Schedule

OPTIMIZERS: dict[str, type[torch.optim.Optimizer]] = {
    name.lower(): value
    for name, value in vars(torch.optim).items()
    if isinstance(value, type) and issubclass(value, torch.optim.Optimizer) and name != "Optimizer"
}
_LOCAL_ONLY = {"lbfgs", "sparseadam", "muon"}  # they need a closure, sparsity or matrices
_FUSED = {"adam", "adamw", "sgd"}
_HOW = {"capturable", "differentiable", "foreach", "fused"}
_ELEMENTWISE = {
    *("adadelta", "adagrad", "adam", "adamax", "adamw", "asgd"),
    *("nadam", "radam", "rmsprop", "rprop", "sgd"),
}


class Optimizer(Settings):
    """`options` go to the torch.optim class that `name` names."""

    name: str
    lr: Positive
    schedule: Schedule = Constant()
    options: dict[str, Any] = {}  # noqa: RUF012

    @classmethod
    def resolve(cls, spec: Any, default: tuple[str, float], *, local: bool = False) -> "Optimizer":
        """From a name or a flat table. What it leaves out comes from the model's default."""
        if isinstance(spec, Optimizer):
            return spec
        table = {"name": spec} if isinstance(spec, str | type) else spec or {}
        if not isinstance(table, Mapping):
            raise ConfigError(f"optimizer must be a name or a table: {spec!r}")
        given = next((value for key, value in table.items() if spelling(key) == "name"), default[0])
        name = spelling(given.__name__ if given in [*OPTIMIZERS.values()] else given)
        if name not in (choices := OPTIMIZERS.keys() - (set() if local else _LOCAL_ONLY)):
            raise unknown("optimizer", name, choices)
        accepted = inspect.signature(OPTIMIZERS[name]).parameters
        options = match_keys(table, {"name", "schedule", *accepted} - {"params"}, name)
        options.pop("name", None)

        schedule = Schedule.resolve(options.pop("schedule", "constant"))
        usual_rate = default[1] if name == default[0] else accepted["lr"].default
        rate = options.pop("lr", schedule.usual_rate or usual_rate)
        optimizer = cls(name=name, lr=rate, schedule=schedule, options=options)
        if options:
            optimizer.build([torch.zeros(1, 1)])
        return optimizer

    @property
    def is_plain(self) -> bool:
        return self.name == "sgd" and not self.options

    @property
    def is_elementwise(self) -> bool:
        """Whether a parameter's step depends on its own gradients alone."""
        return self.name in _ELEMENTWISE

    def build(
        self, parameters: list[Tensor], rate: float | None = None, *, fused: bool = False
    ) -> torch.optim.Optimizer:
        """`fused` asks for one pass over contiguous tensors, where PyTorch has that."""
        options: dict[str, Any] = {"lr": self.lr if rate is None else rate, **self.options}
        if fused and self.name in _FUSED and not options.keys() & _HOW:
            options["fused"] = True
        try:
            return OPTIMIZERS[self.name](parameters, **options)
        except (TypeError, ValueError, RuntimeError) as error:
            raise ConfigError(f"optimizer {self.name!r} with {self.options}: {error}") from None

    def describe(self) -> dict[str, Any]:
        schedule = self.schedule.describe()
        return {"name": self.name, "lr": self.lr, "schedule": schedule, **self.options}
