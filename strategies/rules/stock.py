"""Flower's own strategies, or a user's, as rules. Flower is imported only when one is used."""

import inspect
import sys
from copy import deepcopy
from importlib import import_module
from typing import Any, ClassVar, Self

import torch

from fedpoison.gradients import Gradients
from fedpoison.strategies.context import Context
from fedpoison.strategies.rule import Aggregate, Claims, Rule, TolerantRule


def _hosting() -> Any:
    return import_module("fedpoison.strategies.flower.hosting")


class _Stock(Rule):
    flower_name: ClassVar[str]
    claims = Claims.NOTHING  # it is for their authors to say
    _writes_rows_out = True

    def options(self, n: int) -> dict[str, Any]:
        return {}

    def aggregate(self, gradients: Gradients, state: Any, context: Context) -> Aggregate:
        from flwr.serverapp import strategy

        made = getattr(strategy, self.flower_name)(**self.options(len(gradients)))
        # These move as their rows do, so they can start from zero, where nothing is rounded away.
        zero, rows = torch.zeros(gradients.dim, dtype=gradients.dtype), gradients.dense().cpu()
        moved = _hosting().play(made, zero, -rows, {"0": (gradients.dim,)}, context)
        return Aggregate(-moved.to(gradients.device))


class _TolerantStock(_Stock, TolerantRule):
    claims = Claims.NOTHING
    _leans_on_order = True

    def check(self, n: int) -> None:
        Rule.check(self, n)


class FedAvg(_Stock):
    """Flower's FedAvg: the mean in which each row counts by its participant's number of data."""

    name, flower_name = "fedavg", "FedAvg"
    same_each_round = True

    @property
    def _weighs_by_size(self) -> bool:
        return True


class FedMedian(_Stock):
    """Flower's FedMedian."""

    name, flower_name = "fedmedian", "FedMedian"
    same_each_round = True


class FedTrimmedAvg(_TolerantStock):
    """Flower's FedTrimmedAvg, with the beta that trims f from each end."""

    name, flower_name = "fedtrimmedavg", "FedTrimmedAvg"
    same_each_round = True
    _leans_on_order = False

    def check(self, n: int) -> None:
        TolerantRule.check(self, n)

    def options(self, n: int) -> dict[str, Any]:
        return {"beta": (self.tolerated + 0.25) / n}  # f/n would round down to f − 1 for some f


class FlowerKrum(_TolerantStock):
    """Flower's Krum."""

    name, flower_name = "flower-krum", "Krum"
    same_each_round = True

    def options(self, n: int) -> dict[str, Any]:
        return {"num_malicious_nodes": self.tolerated}


class FlowerMultiKrum(FlowerKrum):
    """Flower's MultiKrum, which keeps n − f, and counts each by its number of data."""

    name, flower_name = "flower-multi-krum", "MultiKrum"
    same_each_round = True

    def options(self, n: int) -> dict[str, Any]:
        return {**super().options(n), "num_nodes_to_select": max(1, n - self.tolerated)}


class FlowerBulyan(FlowerKrum):
    """Flower's Bulyan, which scores the rows only once."""

    name, flower_name = "flower-bulyan", "Bulyan"
    same_each_round = True

    def check(self, n: int) -> None:
        self._require(n >= 4 * self.tolerated + 3, "n ≥ 4f + 3", n)


class _Adopted(_TolerantStock):
    """A Strategy object or class, which may keep state. A class may take `num_malicious_nodes`."""

    unshown = ("source",)
    source: Any
    keywords: dict[str, Any]

    @classmethod
    def adopt(cls, source: Any, parameters: dict[str, Any]) -> Rule | None:
        flower = sys.modules.get("flwr.serverapp.strategy")
        if flower and isinstance(source, type) and issubclass(source, flower.Strategy):
            return cls(source=source, f=parameters.pop("f", None), keywords=parameters)
        is_one = flower and isinstance(source, flower.Strategy)
        return cls(source=source, keywords={}, **parameters) if is_one else None

    @property
    def title(self) -> str:
        return self.code.__name__

    @property
    def code(self) -> Any:
        return self.source if isinstance(self.source, type) else type(self.source)

    @property
    def _assumed_f(self) -> int | None:
        return getattr(self._made(), "num_malicious_nodes", None)

    @property
    def _weighs_by_size(self) -> bool:
        from flwr.serverapp.strategy import FedAvg

        return self.code.aggregate_train is FedAvg.aggregate_train

    def aggregate(self, gradients: Gradients, state: Any, context: Context) -> Aggregate:
        zero, rate = torch.zeros(gradients.dim, dtype=torch.float64), context.rate or 1.0
        strategy, model = deepcopy(state) if state else (self._made(), zero)
        if context.parameters is not None:
            model = context.parameters.to(zero, copy=True)
        returned = model - rate * gradients.dense().to(zero)
        shapes = context.shapes or {"0": (gradients.dim,)}
        if (moved := _hosting().play(strategy, model, returned, shapes, context)) is None:
            nobody = 0 * gradients.equal_weights()  # so that the run does not count as converged
            return Aggregate(zero.to(gradients.device), (strategy, model), weights=nobody)
        return Aggregate(((model - moved) / rate).to(gradients.device), (strategy, moved.double()))

    def with_default_f(self, poisons: int) -> Self:
        told = super().with_default_f(poisons)
        _hosting().check_known(told._made())
        return told

    def _made(self) -> Any:
        if not isinstance(self.source, type):
            return deepcopy(self.source)
        takes_f = "num_malicious_nodes" in inspect.signature(self.source).parameters
        assumed = {"num_malicious_nodes": self.f} if takes_f and isinstance(self.f, int) else {}
        return self.source(**assumed | self.keywords)


def krum_f(rule: Rule) -> int | None:
    """The f of a rule that runs Flower's Krum, MultiKrum or Bulyan, and else None."""
    if isinstance(rule, _Adopted):
        from flwr.serverapp.strategy import Bulyan, MultiKrum

        scores = issubclass(rule.code, MultiKrum | Bulyan)  # Krum is a MultiKrum
        return rule._made().num_malicious_nodes if scores else None
    return rule.tolerated if isinstance(rule, FlowerKrum) else None
