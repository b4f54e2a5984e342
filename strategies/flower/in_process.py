"""Flower's messages without a Flower runtime."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from types import SimpleNamespace
from unittest.mock import patch

from flwr.app import Message
from flwr.app.message import arrayrecord
from flwr.supercore.task_identity import TaskIdentity

from fedpoison.support.streams import GLOBAL_STATE

FIRST_NODE = 2  # node 1 is the SuperLink

_IDENTITY = ("_task_id", "_run_id", "_node_id")
# Flower's Bulyan would collect garbage once for each row, which takes most of a second.
_NO_COLLECTION = SimpleNamespace(collect=lambda: 0)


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

    def is_told(record: logging.LogRecord) -> bool:
        return record.levelno >= log_level

    with GLOBAL_STATE, patch.object(arrayrecord, "gc", _NO_COLLECTION):
        unset = [part for part in _IDENTITY if getattr(TaskIdentity, part) is None]
        for part in unset:
            setattr(TaskIdentity, part, 1)
        logger.addFilter(is_told)
        try:
            yield
        finally:
            logger.removeFilter(is_told)
            for part in unset:
                setattr(TaskIdentity, part, None)
