"""A round of a Flower strategy in this process, with a node for each row."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from flwr.serverapp import strategy as stock
from torch import Tensor

from fedpoison.errors import ConfigError
from fedpoison.strategies.context import Context
from fedpoison.strategies.flower.arrays import as_record
from fedpoison.strategies.flower.in_process import FIRST_NODE, InProcessGrid, in_process
from fedpoison.support.streams import seeded

_INSTEAD = {
    "proximal-mu": "give `local` that `proximal`, beside the strategy 'fedavg'",
    "clipping_norm": "give `send` a clip(radius=…), or use Flower's server-side clipping",
}
_CLIP_AT_CLIENTS = (
    stock.DifferentialPrivacyClientSideFixedClipping,
    stock.DifferentialPrivacyClientSideAdaptiveClipping,
)


def play(
    strategy: Any,
    model: Tensor,
    returned: Tensor,
    shapes: Mapping[str, tuple[int, ...]],
    context: Context,
) -> Tensor | None:
    """The strategy's next model, if it gives one. Each node claims its count of data."""
    examples, sent = _examples(context, len(returned)), as_record(model, shapes)

    def answer(message: Message) -> list[Message]:
        _check_order(message.content, sent)
        place = message.metadata.dst_node_id - FIRST_NODE
        metrics = MetricRecord({"num-examples": examples[place]})
        content = RecordDict({"arrays": as_record(returned[place], shapes), "metrics": metrics})
        return [Message(content, reply_to=message)]

    grid = InProcessGrid(range(FIRST_NODE, FIRST_NODE + len(returned)), answer)
    for link in _chain(strategy):
        for least in ("min_available_nodes", "min_train_nodes"):  # else it would wait for ever
            setattr(link, least, min(getattr(link, least, 1), len(returned)))
        if getattr(
            link, "current_arrays", None
        ):  # FedAvgM's, which the server may have moved since
            link.current_arrays = ArrayRecord(dict(sent))
    round = context.round
    with in_process(), seeded(context.seed, f"Flower's {context.stream}", round):  # it samples
        asked = strategy.configure_train(round, ArrayRecord(dict(sent)), ConfigRecord(), grid)
        in_order = sorted(asked, key=lambda message: message.metadata.dst_node_id)
        arrays, _ = strategy.aggregate_train(round, grid.send_and_receive(in_order))
    if arrays is None:
        return None
    parts = [arrays[key] for key in shapes] if arrays.keys() == shapes.keys() else arrays.values()
    return torch.from_numpy(np.concatenate([part.numpy().ravel() for part in parts]))


def check_known(strategy: Any) -> None:
    """Raise a ConfigError for those of Flower's strategies that need something of their clients."""
    for link in _chain(strategy):
        if isinstance(link, stock.FedProx) and link.proximal_mu:
            raise _unheard("proximal-mu")
        if isinstance(link, _CLIP_AT_CLIENTS):
            raise _unheard("clipping_norm")
        if isinstance(link, stock.QFedAvg):
            raise ConfigError("QFedAvg needs each client's loss, which the sources do not report")


def _check_order(content: RecordDict, model: ArrayRecord) -> None:
    """The rows are made before the strategy is asked, so nothing that it sends can reach them."""
    for record in content.config_records.values():
        for key, value in record.items():
            if key != "server-round" and (key, value) != ("proximal-mu", 0):
                raise _unheard(key)
    for name, arrays in content.array_records.items():
        if [array.data for array in arrays.values()] != [array.data for array in model.values()]:
            raise _unheard(name, "arrays other than the model, as ")


def _unheard(key: str, what: str = "") -> ConfigError:
    instead = _INSTEAD.get(key, "set the sources' training in the experiment")
    return ConfigError(
        f"the strategy sends its clients {what}{key!r}, which the sources would ignore: {instead}"
    )


def _chain(strategy: Any) -> Iterator[Any]:
    """It, and those that it wraps."""
    while isinstance(strategy, stock.Strategy):
        yield strategy
        strategy = getattr(strategy, "strategy", None)


def _examples(context: Context, rows: int) -> list[float]:
    """They are equal where the rows have no sizes, or all claim 0."""
    if context.sizes is None or not context.sizes.any():
        return [1] * rows
    return [int(size) if size.is_integer() else size for size in context.sizes.tolist()]
