"""Mods that replace a client's change to the model."""

from collections.abc import Callable, Sequence

from flwr.app import Array, Context, Message
from torch import Tensor

from fedpoison.strategies.flower.layers import Arrays, Layers

Handler = Callable[[Message, Context], Message]
Mod = Callable[[Message, Context, Handler], Message]


def replacing_change(
    replace: Callable[[Layers, Tensor, Context, Message], Tensor],
    keys: Callable[[Arrays], Sequence[str]],
    when: Callable[[Context], bool] = lambda _: True,
) -> Mod:
    """`replace` gets the flat change to the arrays that `keys` picks, and the client's reply."""

    def mod(message: Message, context: Context, handle: Handler) -> Message:
        if not (message.metadata.message_type.startswith("train") and when(context)):
            return handle(message, context)
        (given,) = message.content.array_records.values()
        model = {key: array.numpy() for key, array in given.items()}
        reply = handle(message, context)
        if reply.has_error():
            return reply
        (trained,) = reply.content.array_records.values()
        layers = Layers(model, [key for key in keys(model) if key in trained])
        (change,) = layers.changes([{key: array.numpy() for key, array in trained.items()}])
        for key, array in layers.changed(replace(layers, change, context, reply)).items():
            trained[key] = Array(array)
        return reply

    return mod
