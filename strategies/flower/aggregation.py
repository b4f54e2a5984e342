"""A rule at work on the models that clients return, for either of Flower's two interfaces."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import compress
from logging import WARNING
from typing import Any, ClassVar, Literal

import numpy as np
import torch
from flwr.app import MetricRecord, RecordDict
from flwr.common import log
from torch import Tensor

from fedpoison.errors import ConfigError, unknown
from fedpoison.gradients import Dense
from fedpoison.gradients.layers import Arrays, Layers
from fedpoison.strategies.context import Context, Needs
from fedpoison.strategies.flower.evaluator import Evaluate, UsersEvaluator
from fedpoison.strategies.flower.replies import (
    Answer,
    Refusal,
    Refused,
    claimed_size,
    enough,
    numbers,
    sift,
    the_arrays,
)
from fedpoison.strategies.rule import Rule, Unusable
from fedpoison.strategies.shuffling import apply_blindly

_SOME_NODES = 10

Sizes = Literal["claimed"] | Mapping[int, float] | Callable[[int], float]


class RobustAggregation:
    """`sampling` holds the keywords that are for Flower's own FedAvg."""

    _fraction: ClassVar[str]  # its keyword for the share of nodes that train
    _size_key = "num-examples"
    _layers: Layers  # the model that was sent last

    def __init__(
        self,
        rule: Rule | str,
        min_replies: int | None,
        seed: int,
        sizes: Sizes | None,
        evaluate: Evaluate | None,
        sampling: Mapping[str, Any],
    ) -> None:
        self.rule = Rule.resolve(rule)
        if Needs.EVALUATE in self.rule.needs and evaluate is None:
            raise ConfigError(
                f"{self.rule.title} needs {Needs.EVALUATE}: pass evaluate= a function from a "
                "model's arrays to its (loss, outputs)"
            )
        if Needs.EVERYONE in self.rule.needs and sampling.get(self._fraction, 1) < 1:
            raise ConfigError(
                f"{self.rule.title} needs {Needs.EVERYONE}: leave out {self._fraction}"
            )
        if self.rule.server_data and Needs.EVALUATE not in self.rule.needs:
            raise ConfigError(f"{self.rule.title} needs data on the server, which has none here")
        if Needs.SIZES in self.rule.needs and sizes is None:
            raise ConfigError(
                f"{self.rule.title} needs each node's count of data: pass sizes= a table or a "
                "function by node id, or 'claimed' to trust the replies"
            )
        if isinstance(sizes, str) and sizes != "claimed":
            raise unknown("sizes", sizes, ["claimed"])
        if own := [key for key in sampling if key.endswith(("aggr_fn", "aggregation_fn"))]:
            raise ConfigError(
                f"{own[0]} would trust the clients: leave it out, and metrics take the median"
            )
        try:
            self.rule.check(_SOME_NODES)
        except Unusable:
            raise
        except ValueError:  # each round checks its own count
            pass
        if "f" in sampling:
            raise ConfigError(f"f belongs to the rule, as in {type(self).__name__}(CwTM(f=2))")
        self.refused: list[Refusal] = []
        self.rejected: list[tuple[int, int]] = []
        self.weights: dict[int, dict[int, float]] = {}
        self._min_replies, self._seed = min_replies, seed
        self._sizes, self._evaluate = sizes, evaluate
        self._asked: list[int] = []
        self._state: Any = None

    def _trained(self, round: int, answers: Iterable[Answer]) -> tuple[Arrays, MetricRecord]:
        """The model after a round, and its metrics."""
        before = len(self.refused)
        valid = sift(answers, self._asked, self._model_of, round, self.refused)
        metrics = self._medians([content for _, content in valid.values()])
        metrics["refused"] = len(self.refused) - before
        sizes = None
        if self._sizes is not None:
            counts = [self._size(node, content) for node, (_, content) in valid.items()]
            sizes = torch.tensor(counts, dtype=torch.float64).nan_to_num(0).clamp(min=0)
        models, excluded = {node: own for node, (own, _) in valid.items()}, len(self.rejected)
        model = self._aggregate(models, sizes, round)
        if self.rejected:
            metrics["rejected"] = len(self.rejected) - excluded
        return model or self._layers.model, metrics

    def _evaluated(self, round: int, answers: Iterable[Answer]) -> MetricRecord:
        valid = sift(answers, self._asked, lambda _, content: content, round, self.refused)
        return self._medians(list(valid.values()))

    def _model_of(self, node: int, content: RecordDict) -> tuple[Arrays, RecordDict]:
        model = self._layers.model
        arrays = the_arrays(content, [model])
        weights = {k: numbers(k, arrays[k], a.dtype, a.shape.__eq__) for k, a in model.items()}
        if not _finite(weights):
            raise Refused("it holds NaN or infinity")
        return weights, content

    def _size(self, node: int, content: RecordDict) -> float:
        if callable(self._sizes):
            return self._sizes(node)
        if isinstance(self._sizes, Mapping):
            return self._sizes[node]
        return claimed_size(content, self._size_key) or 0

    def _aggregate(self, sent: Mapping[int, Arrays], sizes: Tensor | None, round: int) -> Arrays:
        """The new model, from each node's. Nothing if the old one stays."""
        models = list(sent.values())
        if not enough(len(models), len(self._asked), self._min_replies, round):
            return {}
        try:
            self.rule.check(len(self._asked))
        except ValueError as error:
            return _stay(round, str(error))
        context = self._context(list(sent), sizes, round)
        result = apply_blindly(self.rule, Dense(self._layers.changes(models)), self._state, context)
        if result is None:
            return _stay(round, f"{len(models)} valid replies are too few for {self.rule.title}")
        if result.rejected is not None:
            self.rejected += [(round, node) for node in compress(sent, result.rejected.tolist())]
        if (weights := result._weights_or_shares(len(sent))) is not None:
            self.weights[round] = dict(zip(sent, weights.tolist(), strict=True))
        real = self._layers.changed(result.vector)
        if not _finite(real):
            return _stay(round, "the aggregate is not finite")
        self._state, model = result.state, {}
        for key in self._layers.model:
            if key not in real:
                model[key] = np.sort([theirs[key] for theirs in models], axis=0)[len(models) // 2]
            else:
                model[key] = real[key].clip(min=0) if key.endswith("running_var") else real[key]
        return {key: np.asarray(array) for key, array in model.items()}

    def _context(self, nodes: Sequence[int], sizes: Tensor | None, round: int) -> Context:
        layers = self._layers
        return Context(
            seed=self._seed,
            round=round,
            sizes=sizes,
            ids=torch.from_numpy(np.array(nodes, np.uint64).view(np.int64)),  # PyTorch's are signed
            parameters=layers.flat(),
            shapes=layers.shapes,
            evaluate=UsersEvaluator(self._evaluate, layers) if self._evaluate else None,
        )

    def _medians(self, contents: Sequence[RecordDict]) -> MetricRecord:
        """Of each metric that most replies give, as finite numbers of one length."""
        given = defaultdict(list)
        for content in contents:
            own = {k: v for record in content.metric_records.values() for k, v in record.items()}
            for key, value in own.items():
                if key != self._size_key and np.isfinite(values := np.array(value, float)).all():
                    given[key, values.shape].append(values)
        common = {key: v for (key, _), v in given.items() if 2 * len(v) > len(contents)}
        return MetricRecord({key: np.median(v, axis=0).tolist() for key, v in common.items()})


def _finite(arrays: Arrays) -> bool:
    return all(np.isfinite(array).all() for array in arrays.values() if array.dtype.kind == "f")


def _stay(round: int, reason: str) -> Arrays:
    log(WARNING, "Round %d: %s. The model stays.", round, reason)
    return {}
