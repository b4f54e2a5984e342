"""Flower's messages without a Flower runtime."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from unittest.mock import patch

from flwr.app import Message
from flwr.supercore.task_identity import TaskIdentity

from fedpoison.support.streams import GLOBAL_STATE


@dataclass(frozen=True)
class InProcessGrid:
    """As much of a Grid as a Strategy uses. `answer` gives the replies to one message."""

    nodes: Sequence[int]
    answer: Callable[[Message], Iterable[Message]]

    def get_node_ids(self) -> Sequence[int]:
        return self.nodes

    def send_and_receive(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> list[Message]:
        return [reply for message in messages for reply in self.answer(message)]


@contextmanager
def in_process(log_level: int = logging.ERROR) -> Iterator[None]:
    """A message needs its process to have an identity, which a runtime would have given it."""
    logger = logging.getLogger("flwr")
    with GLOBAL_STATE, ExitStack() as stack:
        for part in ("_task_id", "_run_id", "_node_id"):
            if getattr(TaskIdentity, part) is None:
                stack.enter_context(patch.object(TaskIdentity, part, 1))
        # Flower's Bulyan would collect garbage once for each row, which takes most of a second.
        stack.enter_context(patch("flwr.app.message.arrayrecord.gc"))
        stack.callback(logger.setLevel, logger.level)
        logger.setLevel(log_level)
        yield
