"""The default engine: clients and server in one process, with tensors staying on their device."""

from collections.abc import Sequence
from typing import Any

import torch

from fedpoison.algorithms.server import Server
from fedpoison.clients.hosts.turn import Seen
from fedpoison.experiment import Experiment
from fedpoison.rounds.federation import Federation
from fedpoison.rounds.loop import Listener, train_all
from fedpoison.support.records import Record
from fedpoison.training.reply import Reply


def run_all(experiments: Sequence[Experiment], device: torch.device, listener: Listener) -> None:
    """Train each experiment in turn."""
    train_all(experiments, device, listener, LocalLink)


class LocalLink:
    """Hands parameters and replies over by plain calls."""

    stays_on_device = True

    def __init__(self, federation: Federation, server: Server, run: int = 0) -> None:
        self._server, self._honest = server, federation.honest()
        self._byzantine = federation.byzantine if federation.experiment.poisons else None
        self._oracle = federation.oracle
        self._clients: list[Any] = [self._honest, *filter(None, [self._byzantine])]

    def honest_reply(self, round: int) -> Reply:
        reply = self._honest.reply(self._server.parameters, round)
        sizes, ids = self._oracle.honest_sizes(round), self._oracle.honest_aliases(round)
        return Reply(reply.rows, sizes=sizes, buffers=reply.buffers, ids=ids)

    def attackers_reply(self, round: int, honest: Reply) -> Reply | None:
        if self._byzantine is None:
            return None
        seen = Seen(honest=honest.rows, rule_state=self._server.rule_state)
        if (reply := self._byzantine.reply(self._server.parameters, round, seen)) is None:
            return None
        ids = self._oracle.attackers_aliases(round)
        return Reply(reply.rows, reply.diagnostics, reply.sizes, reply.buffers, ids)

    def roll_call(self, round: int) -> tuple[bool, Record]:
        return True, {}

    def states(self) -> list[dict[str, Any]]:
        return [client.state for client in self._clients]

    def restore(self, states: Sequence[dict[str, Any]]) -> None:
        for client, state in zip(self._clients, states, strict=True):
            client.state = state

    def attackers_state(self, part: str) -> Any:
        return self._byzantine and self._byzantine.state.get(part)
