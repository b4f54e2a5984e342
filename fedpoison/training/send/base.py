"""The interface of a step of `send`, and what applies a chain of them."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated, Any, NamedTuple

import torch
from pydantic import BeforeValidator
from torch import Tensor

from fedpoison.errors import ClientError
from fedpoison.gradients import Dense
from fedpoison.gradients.forms.dense import rows_of
from fedpoison.settings import Component, chain_of, spelling
from fedpoison.settings.plugins import blamed
from fedpoison.settings.plugins.holdings import seeded_for
from fedpoison.support.streams import torch_stream
from fedpoison.training.memory import Memory
from fedpoison.training.reply import Reply


class Payload(NamedTuple):
    """A row as it travels: so many `values` of so many `bits` each, and `extra_bits` besides.

    Examples:
        >>> Payload(values=1000, bits=4, extra_bits=32).bytes
        504
    """

    values: int
    bits: int
    extra_bits: int = 0

    @property
    def bytes(self) -> int:
        """Its size, rounded up."""
        return -(-(self.values * self.bits + self.extra_bits) // 8)


def optional_send(spec: Any) -> "Send | None":
    """A chain, or None for "none"."""
    absent = spec is None or (isinstance(spec, str) and spelling(spec) == "none")
    return None if absent else Send.resolve(spec)


class Send(Component):
    """Subclass it, declare parameters as annotated attributes, and write `apply`.

    `clip+noise(sigma=1)` is `Clip(then=Noise(sigma=1))`.

    Examples:
        >>> class Signs(Send):
        ...     def apply(self, row, state, generator):
        ...         return row.sign() * row.abs().mean()
    """

    kind = "send"
    group = "sends"
    wraps = "then"
    read_only_hint = "declare a parameter like `share: float = 0.1`, and keep state in `state`"
    then: Annotated["Send | None", BeforeValidator(optional_send)] = None

    @abstractmethod
    def apply(self, row: Tensor, state: dict[str, Any], generator: torch.Generator) -> Tensor:
        """Change one source's row.

        Args:
            row: (d,), which this step may overwrite.
            state: the source's own, from round to round.
            generator: the source's own, on the CPU.

        Returns:
            (d,), as the server will read it.
        """

    def payload(self, given: Payload, dense: Payload) -> Payload:
        """What it leaves to be sent, from what it is given. By default a `dense` row."""
        return dense


class Compression(Send):
    """With `error_feedback`, a source adds to each row what was lost from the one before."""

    error_feedback: bool = False

    @abstractmethod
    def compressed(self, row: Tensor, generator: torch.Generator) -> Tensor:
        """A new tensor."""

    def apply(self, row: Tensor, state: dict[str, Any], generator: torch.Generator) -> Tensor:
        if not self.error_feedback:
            return self.compressed(row, generator)
        sent = self.compressed(row.add_(state.get("lost", 0)), generator)
        state["lost"] = row - sent
        return sent


def payload_of(send: Send | None, dim: int, dtype: torch.dtype) -> Payload:
    """What a row of `dim` numbers travels as, after a chain."""
    payload = dense = Payload(dim, 8 * dtype.itemsize)
    for link in chain_of(send) if send else ():
        payload = link.payload(payload, dense)
    return payload


@dataclass(frozen=True)
class Sender:
    """What a source does to its reply before it leaves: `momentum`, and then the chain `send`.

    With a momentum of β it sends m ← β·m + (1 − β)·row in place of its row, from m = 0. The chain
    takes the row and each part that it `covers` by itself, with a random stream for each source,
    whichever client hosts that. It keeps a state for the row alone: an algorithm that makes up for
    what a part has lost would diverge if error feedback did so too.
    """

    momentum: float
    send: Send | None
    covers: Sequence[str]
    seed: int

    def sent(self, reply: Reply, memory: Memory, round: int, kept_as: str) -> Reply:
        sources = reply.senders.numbers
        if self.momentum:
            rows = rows_of(reply.rows)  # a trainer's, which nobody else has seen
            earlier = memory.recall(kept_as, sources, rows.new_zeros(rows.shape[1]))
            memory.keep(kept_as, sources, rows.lerp_(earlier, self.momentum))
            reply = replace(reply, rows=Dense(rows))
        if self.send is None:
            return reply
        chained = partial(self._chained, self.send, sources.tolist(), round)
        parts = {n: chained(Memory(), f"send {n}", reply.parts[n].clone()) for n in self.covers}
        rows = chained(memory, "send", reply.rows.dense())
        return replace(reply, rows=Dense(rows), parts={**reply.parts, **parts})

    def _chained(
        self, send: Send, sources: list[int], round: int, memory: Memory, name: str, rows: Tensor
    ) -> Tensor:
        links, seeded = chain_of(send), seeded_for([send], self.seed, name, rows.device)
        for row, source in zip(rows, sources, strict=True):
            generator = torch_stream(self.seed, name, round, source)
            states = memory.of(source).setdefault(name, [{} for _ in links])
            sent = row.clone()  # which a link may keep
            for place, (link, state) in enumerate(zip(links, states, strict=True)):
                with seeded(round, source, place), blamed(link, f"in round {round}"):
                    sent = _checked(link.apply(sent, state, generator), row)
            row.copy_(sent)
        return rows


def _checked(sent: Any, row: Tensor) -> Tensor:
    if not isinstance(sent, Tensor) or sent.shape != row.shape:
        found = f"shape {tuple(sent.shape)}" if isinstance(sent, Tensor) else type(sent).__name__
        raise ClientError(f"`apply` returned {found}, not a tensor of shape {tuple(row.shape)}")
    return sent.to(row, copy=True)  # it may be the link's own state
