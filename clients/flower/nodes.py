"""One round of a user's Flower client, with a node for each attacker."""

from collections.abc import Mapping
from copy import deepcopy
from typing import Any

import numpy as np
import torch
from flwr.app import Array, ArrayRecord, ConfigRecord, Context, Message, RecordDict
from flwr.clientapp import ClientApp
from flwr.common import Code, FitIns, ndarrays_to_parameters, serde
from flwr.compat.common import recorddict_compat
from flwr.proto.recorddict_pb2 import RecordDict as RecordDictProto
from torch import Tensor

from fedpoison.clients.flower import apps
from fedpoison.clients.flower.apps import Config
from fedpoison.clients.view import View
from fedpoison.errors import ClientError
from fedpoison.strategies.flower.in_process import in_process
from fedpoison.strategies.flower.replies import claimed_size
from fedpoison.support.streams import globally_seeded

Arrays = Mapping[str, np.ndarray]

_FIRST_NODE = 2  # node 1 is the SuperLink


def updates(source: Any, defaults: Config, given: Config, view: View) -> Tensor:
    """A row for each attacker: from the model less the one that it returns."""
    attackers = view._attackers
    assert attackers is not None
    trainer = attackers.trainer
    learner, rate = trainer.learner, trainer.rate(view.round)
    model = {k: t.cpu().numpy() for k, t in learner.state_dict(view.parameters).items()}
    round = {"server-round": view.round, "server_round": view.round}
    start, sizes, rows, buffers = view.parameters.double(), attackers.sizes.tolist(), [], []
    for place, partition in enumerate(attackers.present):
        kept = view.state.setdefault(str(partition), {})
        if apps.is_object(source) and not isinstance(source, ClientApp):
            kept["client"] = kept.get("client") or deepcopy(source)
        context = Context(
            run_id=1,
            node_id=_FIRST_NODE + partition,
            node_config={"partition-id": partition, "num-partitions": attackers.count},
            state=_restored(kept.get("state")),
            run_config=defaults | given,
        )
        with (
            in_process(),
            globally_seeded(view._seed, "client", view.round, partition, device=start.device),
        ):
            app = apps.as_app(kept.get("client", source), given)
            reply = _reply(app, context, model, {"lr": rate, **context.run_config, **round})
        kept["state"] = _stored(context.state)
        try:
            returned = {k: torch.from_numpy(a) for k, a in _matched(_arrays(reply), model).items()}
        except ClientError as error:
            raise ClientError(f"partition-id {partition} {error}") from None
        rows.append((start - learner.flat(returned).to(start)) / trainer.row_rate)
        buffers.append(learner.flat_buffers(returned))
        size = claimed_size(reply.content, "num-examples", "num_examples")
        sizes[place] = sizes[place] if size is None else size
    view.claim(torch.tensor(sizes, dtype=torch.float64).nan_to_num(0))
    sent = [own for own in buffers if own is not None]
    attackers.buffers = torch.stack(sent) if sent else None
    return torch.stack(rows)


def _reply(app: ClientApp, context: Context, model: Arrays, config: Config) -> Message:
    if apps.takes_messages(app):
        arrays = ArrayRecord({name: Array(array) for name, array in model.items()})
        content = RecordDict({"arrays": arrays, "config": ConfigRecord(config)})
    else:
        order = FitIns(ndarrays_to_parameters(list(model.values())), config)
        content = recorddict_compat.fitins_to_recorddict(order, keep_input=False)
    return app(Message(content, context.node_id, "train"), context)


def _arrays(reply: Any) -> Arrays:
    if not isinstance(reply, Message):
        raise ClientError(f"returned {type(reply).__name__}, not a Message")
    if reply.has_error():
        raise ClientError(f"replied with an error: {reply.error.reason}")
    status = reply.content.config_records.get("fitres.status")
    if status and status["code"] != Code.OK.value:
        raise ClientError(f"did not fit: {status['message']!s}")
    records = reply.content.array_records
    if len(records) != 1 and "arrays" not in records:
        raise ClientError(f"returned {len(records)} ArrayRecords, and none is named 'arrays'")
    record = records["arrays"] if "arrays" in records else next(iter(records.values()))
    return {name: array.numpy() for name, array in record.items() if array.data}


def _matched(returned: Arrays, model: Arrays) -> Arrays:
    """By name, or in order if they are only numbered."""
    if list(returned) == [str(place) for place in range(len(returned))]:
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
    return np.frombuffer(serde.recorddict_to_proto(state).SerializeToString(), np.uint8)


def _restored(stored: np.ndarray | None) -> RecordDict:
    content = b"" if stored is None else stored.tobytes()
    return serde.recorddict_from_proto(RecordDictProto.FromString(content))
