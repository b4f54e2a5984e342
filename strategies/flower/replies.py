"""Reading replies that nobody vouches for."""

import math
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from logging import WARNING
from typing import Generic, NamedTuple, TypeVar

from flwr.app import Array, ArrayRecord, Message, MetricRecord, RecordDict
from flwr.common import log
from flwr.common.constant import SUPERLINK_NODE_ID

Parsed = TypeVar("Parsed")

_KEPT = 500  # characters at each end of a reason


class Refused(ValueError):
    """Why a reply cannot be used. Its sender has shown itself faulty."""


class Unused(Refused):
    """As `Refused`, of a sender that may be honest."""


@dataclass(frozen=True)
class Refusal:
    """A reply that was left out, and why."""

    round: int
    node: int
    reason: str


@dataclass(frozen=True)
class Sifted(Generic[Parsed]):
    """The replies that parse, in the order in which their nodes were asked, and who sent others."""

    valid: dict[int, Parsed]
    faulty: set[int]
    reasons: dict[int, str]  # of all who answered in vain


class Answer(NamedTuple):
    """A node's reply, or the reason that it has failed."""

    node: int
    content: RecordDict | str


def answers(replies: Iterable[Message]) -> Iterator[Answer]:
    """Of the Message API's replies."""
    for reply in replies:
        content = str(reply.error.reason) if reply.has_error() else reply.content
        yield Answer(reply.metadata.src_node_id, content)


def attributed(replies: Iterable[Message], sent: Iterable[Message]) -> Iterator[Message]:
    """A SuperLink tells of a node's failure in its own name. This gives it the node's."""
    questions = {message.metadata.message_id: message for message in sent}
    for reply in replies:
        question = questions.get(reply.metadata.reply_to_message_id)
        for_a_node = reply.has_error() and reply.metadata.src_node_id == SUPERLINK_NODE_ID
        yield Message(reply.error, reply_to=question) if for_a_node and question else reply


def sift(
    replies: Iterable[Answer],
    asked: Collection[int],
    parse: Callable[[int, RecordDict], Parsed],
    round: int,
    refusals: list[Refusal],
) -> Sifted[Parsed]:
    """Only an asked node's first reply counts. All that is left out joins `refusals`."""

    def refuse(node: int, reason: str) -> str:
        reason = " ".join(_shortened(reason).split())
        reason = reason if reason.isprintable() else ascii(reason)
        refusals.append(Refusal(round, node, reason))
        log(WARNING, "Round %d: refused node %d: %s", round, node, reason)
        return reason

    parsed, faulty, reasons = {}, set(), {}
    silent, expected = set(asked), set(asked)
    for node, content in replies:
        if node not in silent:
            if not isinstance(content, str):
                refuse(node, "a duplicate reply" if node in expected else "it was not asked")
            continue
        silent.remove(node)
        try:
            if isinstance(content, str):
                raise Unused(f"it failed: {content}")
            parsed[node] = parse(node, content)
        except Refused as refusal:
            reasons[node] = refuse(node, str(refusal))
            if not isinstance(refusal, Unused):
                faulty.add(node)
    for node in sorted(silent):
        refuse(node, "no reply in time")
    return Sifted({node: parsed[node] for node in asked if node in parsed}, faulty, reasons)


def _shortened(reason: str) -> str:
    """A message starts with its cause, and a traceback ends with it."""
    return reason if len(reason) <= 2 * _KEPT else f"{reason[:_KEPT]} … {reason[-_KEPT:]}"


def claimed(content: RecordDict, *keys: str) -> float | None:
    """The number that a reply gives under one of these keys."""
    told = (record for record in content.values() if isinstance(record, MetricRecord))
    claims = (record.get(key) for record in told for key in keys)
    return next((as_float(claim) for claim in claims if isinstance(claim, int | float)), None)


def as_float(number: float) -> float:
    """An integer that no float can hold is NaN."""
    return math.nan if isinstance(number, int) and number.bit_length() > 1023 else float(number)


def the_record(content: RecordDict) -> ArrayRecord:
    """The reply's only ArrayRecord."""
    if len(content.array_records) != 1:
        raise Refused(f"it holds {len(content.array_records)} array records, not 1")
    (record,) = content.array_records.values()
    return record


def the_arrays(
    content: RecordDict, keys: Collection[Collection[str]], optional: Collection[str] = ()
) -> dict[str, Array]:
    """The reply's only ArrayRecord, which must have one of these sets of keys."""
    record = the_record(content)
    if not any(set(record) - set(optional) == set(allowed) for allowed in keys):
        wrong = sorted(set(record) ^ set(next(iter(keys))))
        raise Refused(f"wrong keys: {wrong[:3]} are missing or unknown")
    return dict(record)
