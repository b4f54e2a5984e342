"""How a model steps: an optimizer from torch.optim, and a schedule for its rate."""

import inspect
from collections.abc import Callable, Mapping
from itertools import count
from typing import Any

import torch
from torch import Tensor

from fedpoison.errors import ConfigError, brief, unknown
from fedpoison.settings import Positive, Settings, match_keys, spelling
from fedpoison.settings.plugins import explained, is_reference, load_reference
from fedpoison.settings.plugins.digests import fingerprint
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
    """`options` go to the torch.optim class that `name` names, or to a source's `own` class."""

    name: str
    lr: Positive
    schedule: Schedule = Constant()
    options: dict[str, Any] = {}  # noqa: RUF012
    own: Any = None

    @classmethod
    def resolve(cls, spec: Any, default: tuple[str, float], *, local: bool = False) -> "Optimizer":
        """From a name or a flat table. What it leaves out comes from the model's default."""
        if isinstance(spec, Optimizer):
            return spec
        table = {"name": spec} if isinstance(spec, str | type) else spec or {}
        if not isinstance(table, Mapping):
            raise ConfigError(f"optimizer must be a name, a class or a table, not {brief(spec)}")
        given = next((value for key, value in table.items() if spelling(key) == "name"), default[0])
        name, kind = _found(given, local=local)
        accepted, own = inspect.signature(kind).parameters, None if name in OPTIMIZERS else kind
        keys = {"name", "schedule", "lr", *list(accepted)[1:]}
        if any(parameter.kind == parameter.VAR_KEYWORD for parameter in accepted.values()):
            keys |= {key for key in table if spelling(key) not in map(spelling, keys)}
        options = match_keys(table, keys, name)
        options.pop("name", None)

        schedule = Schedule.resolve(options.pop("schedule", "constant"))
        usual_rate = (
            default[1] if name == default[0] else getattr(accepted.get("lr"), "default", None)
        )
        rate = options.pop("lr", schedule.usual_rate or usual_rate)
        if rate in (None, inspect.Parameter.empty):
            raise ConfigError(f"optimizer {name!r} has no usual rate: give `lr`")
        optimizer = cls(name=name, lr=rate, schedule=schedule, options=options, own=own)
        if options or own:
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
            return (self.own or OPTIMIZERS[self.name])(parameters, **options)
        except (TypeError, ValueError, RuntimeError) as error:
            raise ConfigError(f"optimizer {self.name!r} with {self.options}: {error}") from None

    def step(self, built: Any, gradient: Callable[[], Tensor] | None) -> None:
        """`gradient` fills in the gradients and gives the loss. Without it, they are there."""
        if self.own is None:
            built.step(gradient)
            return
        # A user's class may ignore a closure, take none, or call it again where it has moved to.
        with explained(f"optimizer {self.name!r}", self.own):
            loss = gradient and gradient()
            if gradient is None or not inspect.signature(built.step).parameters:
                built.step()
                return
            parameters = [p for group in built.param_groups for p in group["params"]]
            start, calls = [p.detach().clone() for p in parameters], count()

            def closure() -> Any:
                is_known = not next(calls) and all(map(torch.equal, start, parameters))
                return (
                    loss if is_known and all(p.grad is not None for p in parameters) else gradient()
                )

            built.step(closure)

    def describe(self) -> dict[str, Any]:
        described = {"name": self.name, "lr": self.lr, "schedule": self.schedule.describe()}
        return described | self.options | ({"code": fingerprint(self.own)} if self.own else {})


def _found(given: Any, *, local: bool) -> tuple[str, Any]:
    """Its name and its class. A user's own never has the name of one of PyTorch's."""
    given = load_reference(given) if is_reference(given) else given
    if isinstance(given, type) and given not in OPTIMIZERS.values():
        if not (local and issubclass(given, torch.optim.Optimizer)):
            raise ConfigError(
                f"{given.__name__} cannot be this optimizer: a class of your own must be a "
                "torch.optim.Optimizer, and is for `local.optimizer`"
            )
        is_taken = given.__name__ in OPTIMIZERS
        return f"own {given.__name__}" if is_taken else given.__name__, given
    name = spelling(given.__name__ if isinstance(given, type) else given)
    if name not in (choices := OPTIMIZERS.keys() - (set() if local else _LOCAL_ONLY)):
        raise unknown("optimizer", name, choices)
    return name, OPTIMIZERS[name]
