"""One round of a user's Flower client, with a node for each attacker."""

import math
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from flwr.app import Array, ArrayRecord, ConfigRecord, Context, Message, RecordDict
from flwr.clientapp import ClientApp
from flwr.common import Code, FitIns, Parameters, serde
from flwr.compat.common import recorddict_compat
from flwr.proto.recorddict_pb2 import RecordDict as RecordDictProto
from torch import Tensor

from fedpoison.clients.flower import apps, briefing
from fedpoison.clients.flower.apps import Config
from fedpoison.clients.view import View
from fedpoison.errors import ClientError
from fedpoison.strategies.flower.arrays import packed, record_of, viewed
from fedpoison.strategies.flower.in_process import FIRST_NODE, in_process
from fedpoison.strategies.flower.layers import Arrays
from fedpoison.strategies.flower.replies import as_float, claimed
from fedpoison.strategies.flower.roles import are_numbered
from fedpoison.support.streams import seed_globally
from fedpoison.training.reply import LOSS


@dataclass(frozen=True, kw_only=True)
class Nodes:
    """If they `collude`, node 0 answers for all."""

    source: Any
    defaults: Config
    given: Config
    collude: bool
    knows: Sequence[str]

    def updates(self, view: View) -> Tensor:
        """A row for each attacker, or one for all: from the model less the one that it returns."""
        learner, round = view.learner, view.round
        model = {k: t.cpu().numpy() for k, t in learner.state_dict(view.parameters).items()}
        arrays = record_of({name: packed(array) for name, array in model.items()})
        told = {"arrays": arrays, **briefing.for_all(view, self.knows)}
        config = {"lr": view.local_rate, **self.defaults, **self.given}
        config |= {"server-round": round, "server_round": round}
        start, states, claims = view.parameters.double(), [], []
        with in_process():  # the attackers' client puts the generators back
            for partition in [0] if self.collude else view.attackers:
                seed_globally(view.seed, "client", round, partition, device=start.device)
                reply = self._asked(view, partition, told, config)
                try:
                    returned = _matched(_arrays(reply), model)
                except ClientError as error:
                    raise ClientError(f"partition-id {partition} {error}") from None
                state = {name: torch.from_numpy(a.copy()) for name, a in returned.items()}
                # Frozen weights are let go.
                states.append((learner.flat(state).to(start), learner.flat_buffers(state)))
                claims.append(_claims(reply.content))
        models, buffers = zip(*states, strict=True)
        if buffers[0] is not None:
            view.report(buffers=torch.stack(buffers).expand(view.poisons, -1))
        _send_claims(view, *zip(*claims, strict=True))
        rows = (start - torch.stack(models)) / view.rate
        return rows[0] if self.collude else rows

    def _asked(self, view: View, partition: int, told: briefing.Records, config: Config) -> Message:
        kept = view.state.setdefault(str(partition), {})
        if apps.is_object(self.source) and not isinstance(self.source, ClientApp):
            kept["client"] = kept.get("client") or deepcopy(self.source)
        context = Context(
            run_id=1,
            node_id=FIRST_NODE + partition,
            node_config={"partition-id": partition, "num-partitions": view.group_size},
            state=_restored(kept.get("state")),
            run_config=self.defaults | self.given,
        )
        records = (
            told if self.collude else {name: _own_copy(record) for name, record in told.items()}
        )
        if "own-data" in self.knows:
            holders = view.attackers if self.collude else [partition]
            records["own-data"] = briefing.own_data(view, holders)
        reply = _reply(
            apps.as_app(kept.get("client", self.source), self.given), context, records, config
        )
        kept["state"] = _stored(context.state)
        return reply


def _claims(content: RecordDict) -> tuple[float | None, float]:
    """Its count of data, and its loss or NaN. What `fit` returns travels as a ConfigRecord."""
    fitted: Any = content.get("fitres.metrics") or {}
    loss = fitted.get(LOSS, claimed(content, LOSS))
    size = claimed(content, "num-examples", "num_examples")
    return size, as_float(loss) if isinstance(loss, int | float) else math.nan


def _send_claims(view: View, sizes: Sequence[float | None], losses: Sequence[float]) -> None:
    """One reply may stand for all."""
    if any(size is not None for size in sizes):
        each = zip(view.sizes.tolist(), sizes, strict=False)
        told = np.nan_to_num([true if size is None else size for true, size in each])
        view.claim(torch.from_numpy(told).expand(view.poisons))
    if np.isfinite(losses).all():
        view.report(loss=torch.tensor(losses, dtype=torch.float64).expand(view.poisons))


def _own_copy(record: ArrayRecord | ConfigRecord) -> ArrayRecord | ConfigRecord:
    """It shares only bytes, which no client can change."""
    if isinstance(record, ConfigRecord):
        return ConfigRecord(dict(record))
    return record_of({k: Array(a.dtype, a.shape, a.stype, a.data) for k, a in record.items()})


def _reply(app: ClientApp, context: Context, records: briefing.Records, config: Config) -> Message:
    if apps.takes_messages(app):
        content = RecordDict({**records, "config": ConfigRecord(config)})
        return app(Message(content, context.node_id, "train"), context)
    arrays: Any = records.pop("arrays")
    order = FitIns(Parameters([array.data for array in arrays.values()], "numpy.ndarray"), config)
    content = recorddict_compat.fitins_to_recorddict(order, keep_input=False)
    context.state.update(records)  # since `fit` is not shown the message
    reply = app(Message(content, context.node_id, "train"), context)
    for name in records:
        context.state.pop(name, None)
    return reply


def _arrays(reply: Any) -> Arrays:
    if not isinstance(reply, Message):
        raise ClientError(f"returned {type(reply).__name__}, not a Message")
    if reply.has_error():
        raise ClientError(f"replied with an error: {reply.error.reason}")
    status: Any = reply.content.get("fitres.status")
    if status and status["code"] != Code.OK.value:
        raise ClientError(f"did not fit: {status['message']!s}")
    records = {k: record for k, record in reply.content.items() if isinstance(record, ArrayRecord)}
    if len(records) != 1 and "arrays" not in records:
        raise ClientError(f"returned {len(records)} ArrayRecords, and none is named 'arrays'")
    record = records["arrays"] if "arrays" in records else next(iter(records.values()))
    return {name: viewed(name, array) for name, array in record.items() if array.data}


def _matched(returned: Arrays, model: Arrays) -> Arrays:
    """By name, or in order if they are only numbered."""
    if are_numbered(list(returned)):
        if len(returned) != len(model):
            raise ClientError(f"returned {len(returned)} arrays, but was sent {len(model)}")
        returned = dict(zip(model, returned.values(), strict=True))
    for name in [*model, *returned]:
        if name not in returned or name not in model:
            fault = "no array" if name in model else "an unknown array"
            raise ClientError(f"returned {fault} {name!r}")
        if returned[name].shape != model[name].shape:
            raise ClientError(
                f"returned {name!r} with shape {returned[name].shape}, not {model[name].shape}"
            )
    return returned


def _stored(state: RecordDict) -> np.ndarray:
    """As an array, which a checkpoint can hold."""
    content = serde.recorddict_to_proto(state).SerializeToString() if state else b""
    return np.frombuffer(content, np.uint8)


def _restored(stored: np.ndarray | None) -> RecordDict:
    if stored is None or not len(stored):
        return RecordDict()
    return serde.recorddict_from_proto(RecordDictProto.FromString(stored.tobytes()))
