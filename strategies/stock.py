"""Flower's own strategies, or a user's, as rules. Flower is imported only when one is used."""

import inspect
import sys
from copy import deepcopy
from typing import Any, ClassVar

import torch
from torch import Tensor

from fedpoison.gradients import Gradients
from fedpoison.strategies.context import Context
from fedpoison.strategies.rule import Aggregate, Claims, Rule, TolerantRule
from fedpoison.support.streams import seeded


def _examples(context: Context, rows: int) -> list[float]:
    """Each node's `num-examples`. They are equal where the rows have no sizes, or all claim 0."""
    if context.sizes is None or not context.sizes.any():
        return [1] * rows
    return [int(size) if size.is_integer() else size for size in context.sizes.tolist()]


def _play(strategy: Any, model: Tensor, gradients: Gradients, context: Context) -> Tensor:
    """Each row is a node, which returns the model less that row, and claims its count of data."""
    from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict

    from fedpoison.strategies.flower.in_process import InProcessGrid, in_process

    weights, first = (model - gradients.dense().cpu()).numpy(), 2  # node 1 is the SuperLink
    examples, round = _examples(context, len(weights)), context.round

    def answer(message: Message) -> list[Message]:
        place = message.metadata.dst_node_id - first
        metrics = MetricRecord({"num-examples": examples[place]})
        content = RecordDict({"arrays": ArrayRecord([weights[place]]), "metrics": metrics})
        return [Message(content, reply_to=message)]

    grid = InProcessGrid(range(first, first + len(weights)), answer)
    for least in ("min_available_nodes", "min_train_nodes"):  # else it would wait for ever
        setattr(strategy, least, min(getattr(strategy, least, 1), len(weights)))
    with in_process(), seeded(context.seed, f"Flower's {context.stream}", round):  # it samples
        asked = strategy.configure_train(round, ArrayRecord([model.numpy()]), ConfigRecord(), grid)
        in_order = sorted(asked, key=lambda message: message.metadata.dst_node_id)
        arrays, _ = strategy.aggregate_train(round, grid.send_and_receive(in_order))
    return model if arrays is None else torch.from_numpy(*arrays.to_numpy_ndarrays())


class _Stock(Rule):
    flower_name: ClassVar[str]
    claims = Claims.NOTHING  # it is for their authors to say
    _writes_rows_out = True

    def options(self, n: int) -> dict[str, Any]:
        return {}

    def aggregate(self, gradients: Gradients, state: Any, context: Context) -> Aggregate:
        from flwr.serverapp import strategy

        made = getattr(strategy, self.flower_name)(**self.options(len(gradients)))
        zero = torch.zeros(gradients.dim, dtype=gradients.dtype)
        return Aggregate(-_play(made, zero, gradients, context).to(gradients.device))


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
        zero = torch.zeros(gradients.dim, dtype=torch.float64)
        strategy, model = deepcopy(state) if state else (self._made(), zero)
        moved = _play(strategy, model, gradients, context).double()
        return Aggregate((model - moved).to(gradients.device), state=(strategy, moved))

    def _made(self) -> Any:
        if not isinstance(self.source, type):
            return deepcopy(self.source)
        takes_f = "num_malicious_nodes" in inspect.signature(self.source).parameters
        assumed = {"num_malicious_nodes": self.f} if takes_f and self.f is not None else {}
        return self.source(**assumed | self.keywords)


def krum_f(rule: Rule) -> int | None:
    """The f of a rule that runs Flower's Krum, MultiKrum or Bulyan, and else None."""
    if isinstance(rule, _Adopted):
        from flwr.serverapp.strategy import Bulyan, MultiKrum

        scores = issubclass(rule.code, MultiKrum | Bulyan)  # Krum is a MultiKrum
        return rule._made().num_malicious_nodes if scores else None
    return rule.f if isinstance(rule, FlowerKrum) else None
