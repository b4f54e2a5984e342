"""A rule at work on the models that clients return, for either of Flower's two interfaces."""

import time
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from itertools import compress
from logging import WARNING
from typing import Any, ClassVar, Literal, NamedTuple, TypeVar

import numpy as np
import torch
from flwr.app import Array, MetricRecord, RecordDict
from flwr.common import log
from torch import Tensor, nn

from fedpoison.errors import ClientError, ConfigError
from fedpoison.strategies.context import Context, Needs
from fedpoison.strategies.flower import keywords, returned, roles, step
from fedpoison.strategies.flower.arrays import packed, viewed
from fedpoison.strategies.flower.evaluator import Evaluate, UsersEvaluator
from fedpoison.strategies.flower.layers import Arrays, Layers
from fedpoison.strategies.flower.medians import medians
from fedpoison.strategies.flower.quorum import Stall, enough, quorum
from fedpoison.strategies.flower.replies import (
    Answer,
    Refusal,
    Refused,
    Sifted,
    Unused,
    claimed,
    sift,
    the_record,
)
from fedpoison.strategies.flower.server_optimizer import ServerSettings
from fedpoison.strategies.rule import Rule, each_f
from fedpoison.strategies.tools.screening import completed
from fedpoison.training.reply import LOSS

_JOINING_SECONDS = 5.0  # for which nodes that are too few may still be connecting

Sizes = Literal["claimed"] | Mapping[int, float] | Callable[[int], float]
Order = TypeVar("Order")


class Valid(NamedTuple):
    """A reply that may go to the rule."""

    model: Arrays
    size: float
    content: RecordDict


class RobustAggregation:
    """`sampling` holds the keywords that are for Flower's own FedAvg."""

    _fraction: ClassVar[str]  # its keyword for the share of nodes that train
    _fewest: ClassVar[str]  # and for the least number of them
    _size_key = "num-examples"
    _expected: returned.Expected  # of the model that was sent last

    def __init__(
        self,
        rule: Rule | str,
        min_replies: int | None,
        seed: int,
        sizes: Sizes | None,
        evaluate: Evaluate | None,
        module: nn.Module | None,
        buffers: Collection[str | int] | None,
        stepping: ServerSettings,
        sampling: Mapping[str, Any],
    ) -> None:
        self.rule = Rule.resolve(rule)
        keywords.check_needs(self.rule, sizes, evaluate, self._fraction, sampling)
        keywords.check_values(type(self).__name__, sizes, module, buffers, sampling)
        self.refused: list[Refusal] = []
        self.rejected: list[tuple[int, int]] = []
        self.weights: dict[int, dict[int, float]] = {}
        self._min_replies, self._seed = min_replies, seed
        self._sizes, self._evaluate = sizes, evaluate
        self._module, self._buffers = module, buffers
        self._stepping, self._optimizer = stepping, stepping.started()
        self._asked: list[int] = []
        self._connected = 0
        self._state: Any = None
        self._form: list[Any] | None = None  # the keys, shapes and dtypes that `_roles` are of
        self._stall: Stall | None = Stall()  # until the first step
        self._stayed_in: int | None = None  # the last round that took no step
        self._kept: set[str] = set()  # arrays that the clients keep to themselves

    def _begin(self, round: int, arrays: Mapping[str, Array]) -> None:
        """Note the model of a round. The first one decides the roles, since values change."""
        model = {key: viewed(key, array) for key, array in arrays.items()}
        form = [(key, array.shape, array.dtype) for key, array in model.items()]
        if round == 1 or form != self._form:
            self._roles = roles.found(model, self._module, self._buffers)
            self._form, self._kept, self._optimizer = form, set(), self._stepping.started()
        self._expected = returned.Expected(model, self._roles, list(self._shared(arrays)))
        self._layers = Layers(model, self._roles.weights)

    def _shared(self, arrays: Mapping[str, Array]) -> dict[str, Array]:
        """As under FedAvg, what the clients do not return is not sent to them again."""
        return {key: array for key, array in arrays.items() if key not in self._kept}

    def _sampled(self, sample: Callable[[], list[Order]]) -> list[Order]:
        """Raise a ConfigError if, from the start, too few nodes are asked for any step."""
        deadline = time.monotonic() + _JOINING_SECONDS
        while (orders := sample()) and self._stall and (why := self._too_few(len(orders))):
            if time.monotonic() >= deadline:
                raise ConfigError(
                    f"no round can take a step: {len(orders)} nodes are asked, and {why}. Give "
                    f"{self._fewest}= to wait for more, a larger {self._fraction}, or a smaller f"
                )
            time.sleep(_JOINING_SECONDS / 5)
        return orders

    def _too_few(self, asked: int) -> str | None:
        if asked < (self._min_replies or 0):
            return f"min_replies = {self._min_replies}"
        try:
            self.rule.for_rows(asked).check(asked)
        except ValueError as error:
            return str(error)
        return None

    def _trained(
        self, round: int, answers: Iterable[Answer]
    ) -> tuple[dict[str, Array], MetricRecord]:
        """The model after a round, and its metrics. The clients' count only if it took a step."""
        refused, rejected = len(self.refused), len(self.rejected)
        sifted = sift(answers, self._asked, self._read, round, self.refused)
        sifted = self._complete(sifted, round)
        model, metrics = self._aggregate(sifted, round), MetricRecord()
        if model is None:
            model, self._stayed_in = dict(self._expected.model), round
            if self._stall:
                self._stall.note(self._asked, sifted, self._connected)
        else:
            metrics = medians(
                [reply.content for reply in sifted.valid.values()], but=self._size_key
            )
            self._stall = self._stayed_in = None
        metrics["refused"] = len(self.refused) - refused
        if self.rejected:
            metrics["rejected"] = len(self.rejected) - rejected
        # Each is let go once it is packed, so that the model is never held twice.
        return {key: packed(model.pop(key)) for key in self._expected.model}, metrics

    def _evaluated(self, round: int, answers: Iterable[Answer]) -> MetricRecord:
        """Nothing unless the replies are a quorum, in which f attackers are a minority."""
        valid = sift(answers, self._asked, lambda _, content: content, round, self.refused).valid
        f = max(each_f(self.rule.for_rows(len(self._asked))), default=0)
        needed = max(quorum(len(self._asked), self._min_replies), 2 * f + 1)
        if round == self._stayed_in or len(valid) < min(needed, len(self._asked)):
            return MetricRecord()
        return medians(valid.values(), but=self._size_key)

    def _read(self, node: int, content: RecordDict) -> Valid:
        model = self._expected.read(the_record(content))
        if self._sizes is None or isinstance(self._sizes, str):
            return Valid(model, claimed(content, self._size_key) or 0, content)
        try:
            size = self._sizes(node) if callable(self._sizes) else self._sizes[node]
        except LookupError:
            size = None
        if size is None:
            raise Unused("`sizes` has no count of data for it")
        return Valid(model, size, content)

    def _complete(self, sifted: Sifted[Valid], round: int) -> Sifted[Valid]:
        """Without the replies that lack an array which most nodes train."""
        model, asked = self._expected.model, len(self._asked)
        models = [reply.model for reply in sifted.valid.values()]
        lacking = [
            key for key in model if not all(key in returned_model for returned_model in models)
        ]
        needed = [k for k in lacking if returned.changed_by_most(models, k, model[k], asked)]

        def whole(node: int, _: RecordDict) -> Valid:
            if missing := [key for key in needed if key not in sifted.valid[node].model]:
                raise Refused(f"it has wrong keys: {missing[:3]} are missing")
            return sifted.valid[node]

        again = [Answer(node, reply.content) for node, reply in sifted.valid.items()]
        rest = sift(again, list(sifted.valid), whole, round, self.refused)
        return Sifted(rest.valid, sifted.faulty | rest.faulty, sifted.reasons | rest.reasons)

    def _aggregate(self, sifted: Sifted[Valid], round: int) -> dict[str, np.ndarray] | None:
        """The new model, or None if the old one stays."""
        nodes, valid = list(sifted.valid), sifted.valid.values()
        if not enough(len(nodes), len(self._asked), self._min_replies, round):
            return None
        if why := self._too_few(len(self._asked)):
            _stays(round, why)
            return None
        ours, own_roles = self._expected.model, self._expected.roles
        kept = returned.left_out([reply.model for reply in valid], list(ours), len(self._asked))
        unchanged = {key: ours[key] for key in kept}
        models = [{**ours, **reply.model, **unchanged} for reply in valid]
        sizes = self._sizes_of(valid)
        context = self._context(nodes, sizes, round, len(sifted.faulty))
        context = context.with_senders(context.ids, sizes, **self._losses_of(valid))
        rule = self.rule.for_rows(len(self._asked))
        taken = step.of_weights(rule, self._layers, models, self._state, context, self._optimizer)
        if taken is None:
            _stays(round, f"{len(nodes)} valid replies are too few for {self.rule.title}")
            return None
        if taken.rejected is not None:
            self.rejected += [(round, node) for node in compress(nodes, taken.rejected.tolist())]
        if taken.weights is not None:
            self.weights[round] = dict(zip(nodes, taken.weights.tolist(), strict=True))
        if not all(np.isfinite(array).all() for array in taken.arrays.values()):
            _stays(round, "the aggregate is not finite")
            return None
        self._state, self._kept = taken.state, kept
        model = {**ours, **taken.arrays, **unchanged}
        for key in own_roles.buffers:
            model[key] = step.of_buffer(rule, key, ours[key], own_roles, models, sizes)
        return model | {key: model[first] for key, first in own_roles.ties.items()}

    def _sizes_of(self, valid: Iterable[Valid]) -> Tensor | None:
        if self._sizes is None:
            return None
        sizes = torch.tensor([reply.size for reply in valid], dtype=torch.float64)
        return sizes.nan_to_num(0).clamp(min=0)

    def _losses_of(self, valid: Iterable[Valid]) -> dict[str, Tensor]:
        """One that gives no loss counts as having given the others' median."""
        if Needs.REPORTED not in self.rule.needs:
            return {}
        losses = torch.from_numpy(
            np.array([claimed(reply.content, LOSS) for reply in valid], float)
        )
        if losses.isnan().all():
            raise ClientError(
                f"{self.rule.title} needs {Needs.REPORTED}, but no reply has a metric 'loss'"
            )
        return {LOSS: completed(losses, losses)}

    def _context(
        self, nodes: Sequence[int], sizes: Tensor | None, round: int, faulty: int
    ) -> Context:
        layers, names = self._layers, self._expected.roles.names
        return Context(
            seed=self._seed,
            round=round,
            sizes=sizes,
            faulty=faulty,
            ids=torch.from_numpy(np.array(nodes, np.uint64).view(np.int64)),  # PyTorch's are signed
            shapes={names[key]: shape for key, shape in layers.shapes.items()},
            evaluate=UsersEvaluator(self._evaluate, layers) if self._evaluate else None,
        )


def _stays(round: int, reason: str) -> None:
    log(WARNING, "Round %d: %s. The model stays.", round, reason)
