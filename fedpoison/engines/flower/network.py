"""Messages to the nodes of a Flower grid, and back."""

import math
import threading
import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from flwr.app import Error, Message, RecordDict
from flwr.common.constant import ErrorCode
from flwr.serverapp import Grid

from fedpoison.errors import ClientError
from fedpoison.strategies.flower.replies import attributed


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
