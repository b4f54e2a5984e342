"""A run's server, joined to its nodes over a Flower grid."""

import math
import threading
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from flwr.app import ConfigRecord, Error, Message, RecordDict
from flwr.common.constant import ErrorCode
from flwr.serverapp import Grid

from fedpoison.algorithms.server import Server
from fedpoison.clients import Knowledge
from fedpoison.engines.flower.strategy import GradientStrategy, Terms, checked
from fedpoison.errors import ClientError
from fedpoison.models import LinearModel
from fedpoison.rounds.federation import Federation
from fedpoison.strategies.flower import wire
from fedpoison.strategies.flower.replies import attributed
from fedpoison.support.records import Record
from fedpoison.training.reply import Reply


@dataclass(frozen=True)
class Network:
    """Waits on the grid, but not past `timeout` or the end of a simulation, as after Ctrl-C."""

    grid: Grid
    timeout: float = math.inf
    poll_seconds: float = 0.005
    ended: threading.Event = field(default_factory=threading.Event)

    def exchange(self, messages: Iterable[Message]) -> list[Message]:
        deadline, online = time.monotonic() + self.timeout, set(self.grid.get_node_ids())
        sendable: list[Message] = []
        offline: list[Message] = []
        for message in messages:
            (sendable if message.metadata.dst_node_id in online else offline).append(message)
        waiting, replies = (
            set(filter(None, self.grid.push_messages(sendable) if sendable else ())),
            [],
        )
        while waiting and self._paused(deadline):
            for reply in self.grid.pull_messages(waiting):
                waiting.discard(reply.metadata.reply_to_message_id)
                replies.append(reply)
        gone = Error(ErrorCode.NODE_UNAVAILABLE, "it is no longer connected")
        return [*attributed(replies, sendable), *(Message(gone, reply_to=m) for m in offline)]

    def nodes_in_order(self, count: int) -> list[int]:
        """Node ids are random, and only a node knows which partition it holds."""
        deadline = time.monotonic() + self.timeout
        while len(nodes := list(self.grid.get_node_ids())) < count:
            if not self._paused(deadline):
                raise ClientError(f"{len(nodes)} of {count} nodes joined in {self.timeout:g} s")
        claims: dict[Any, list[int]] = {}
        failures = []
        replies = self.exchange(Message(RecordDict(), node, "query") for node in nodes)
        if len(replies) < count:
            raise ClientError(f"{len(replies)} of {count} nodes answered in {self.timeout:g} s")
        for reply in replies:
            if reply.has_error():
                failures.append(f". Node {reply.metadata.src_node_id} failed: {reply.error.reason}")
            record = reply.has_content() and reply.content.config_records.get("node")
            claim = str(record.get("partition")) if record else "none"
            claims.setdefault(claim, []).append(reply.metadata.src_node_id)
        for partition in range(count):
            if len(found := claims.get(str(partition), [])) != 1:
                fault = f"{len(found)} nodes, not 1, have partition-id={partition}"
                raise ClientError(fault + "".join(failures[:3]))
        return [claims[str(partition)][0] for partition in range(count)]

    def _paused(self, deadline: float) -> bool:
        if self.ended.wait(self.poll_seconds):
            raise RuntimeError("the simulation ended before its nodes answered")
        return time.monotonic() < deadline


class FlowerLink:
    """`nodes` host the honest cohorts in order, and the last of them the attackers, if any."""

    stays_on_device = False

    def __init__(
        self,
        network: Network,
        nodes: list[int],
        federation: Federation,
        server: Server,
        run: int,
        *,
        simulated: bool,
        factored: bool,
    ) -> None:
        e, roster = federation.experiment, federation.roster
        self._attacker = nodes[-1] if e.poisons else None
        honest = nodes[: min(len(nodes) - (simulated or bool(e.poisons)), roster.participants)]
        self._network, self._server, self._run = network, server, run
        self._nodes, self._simulated = [*honest, *nodes[-1:] * bool(e.poisons)], simulated

        asked = self._nodes  # the closure must not hold this link, which holds the closure

        def shares(round: int) -> dict[int, int]:
            cohorts = (roster.cohort(index, len(honest)) for index in range(len(honest)))
            rows = [roster.attendance.rows_of(cohort, round) for cohort in cohorts]
            rows.append(len(roster.attendance.attackers_in(round)))
            return dict(zip(asked, rows, strict=False))

        knows = e.attack.knows if e.attack else Knowledge.NOTHING
        terms = Terms(
            honest=honest,
            attacker=self._attacker,
            shares=shares,
            sizes=federation.oracle.honest_sizes,
            honest_ids=federation.oracle.honest_aliases,
            attackers_ids=federation.oracle.attackers_aliases,
            outputs=e.data.outputs if factored and isinstance(e.model, LinearModel) else None,
            fixed_features=e.full_batch,
            shows_honest=Knowledge.HONEST_GRADIENTS in knows,
            shows_defence=Knowledge.DEFENCE in knows,
            simulated=simulated,
        )
        self.strategy = GradientStrategy(server, network.exchange, terms, run)

    def honest_reply(self, round: int) -> Reply:
        arrays = wire.to_record(parameters=self._server.parameters)
        messages = self.strategy.configure_train(round, arrays, ConfigRecord(), self._network.grid)
        return self.strategy.honest_reply(self._network.exchange(messages))

    def attackers_reply(self, round: int, honest: Reply) -> Reply | None:
        return self.strategy.attackers_reply(honest)

    def roll_call(self, round: int) -> tuple[bool, Record]:
        return self.strategy.roll_call()

    def states(self) -> list[dict[str, Any]]:
        return [self._state_of(node) for node in self._nodes]

    def restore(self, states: Sequence[dict[str, Any]]) -> None:
        for node, state in zip(self._nodes, states, strict=True):
            config = ConfigRecord({"run": self._run})
            content = RecordDict({"config": config, "state": wire.pack_tree(state)})
            checked(*self._network.exchange([Message(content, node, "query.restore")]))

    def attackers_state(self, part: str) -> Any:
        told = self._attacker is not None and self._simulated
        return self._state_of(self._nodes[-1], part=part) if told else None

    def _state_of(self, node: int, **asked: str) -> Any:
        content = RecordDict({"config": ConfigRecord({"run": self._run, **asked})})
        reply = checked(*self._network.exchange([Message(content, node, "query.state")]))
        record = reply.content.array_records["state"]
        return wire.unpack_tree(record, self._server.parameters.device)
