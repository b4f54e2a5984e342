"""Reading replies that nobody vouches for."""

import io
import math
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from logging import WARNING
from typing import NamedTuple, TypeVar

import numpy as np
from flwr.app import Array, Message, RecordDict
from flwr.common import log
from flwr.common.constant import SUPERLINK_NODE_ID

Parsed = TypeVar("Parsed")

_KEPT = 500  # characters at each end of a reason
_HEADERS = {
    (1, 0): np.lib.format.read_array_header_1_0,
    (2, 0): np.lib.format.read_array_header_2_0,
}


class Refused(ValueError):
    """Why a reply cannot be used."""


@dataclass(frozen=True)
class Refusal:
    """A reply that was left out, and why."""

    round: int
    node: int
    reason: str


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
) -> dict[int, Parsed]:
    """Each asked node's first reply, if it parses, in the order of `asked`. The rest are noted."""

    def refuse(node: int, reason: str) -> None:
        reason = " ".join(_shortened(reason).split())
        reason = reason if reason.isprintable() else ascii(reason)
        refusals.append(Refusal(round, node, reason))
        log(WARNING, "Round %d: refused node %d: %s", round, node, reason)

    parsed, silent, expected = {}, set(asked), set(asked)
    for node, content in replies:
        if node not in silent:
            if not isinstance(content, str):
                refuse(node, "a duplicate reply" if node in expected else "it was not asked")
            continue
        silent.remove(node)
        try:
            if isinstance(content, str):
                raise Refused(f"it failed: {content}")
            parsed[node] = parse(node, content)
        except Refused as refusal:
            refuse(node, str(refusal))
    for node in sorted(silent):
        refuse(node, "no reply in time")
    return {node: parsed[node] for node in asked if node in parsed}


def _shortened(reason: str) -> str:
    """A message starts with its cause, and a traceback ends with it."""
    return reason if len(reason) <= 2 * _KEPT else f"{reason[:_KEPT]} … {reason[-_KEPT:]}"


def enough(valid: int, asked: int, least: int | None, round: int) -> bool:
    """By default half must be valid, so that a few can neither halt training nor act alone."""
    least = max(1, math.ceil(asked / 2) if least is None else least)
    if valid < least:
        message = "Round %d: %d of %d replies are valid, and %d are needed. The model stays."
        log(WARNING, message, round, valid, asked, least)
    return valid >= least


def claimed_size(content: RecordDict, *keys: str) -> float | None:
    """The count of data that a reply gives under one of these keys."""
    claims = (record.get(key) for record in content.metric_records.values() for key in keys)
    return next((claim for claim in claims if isinstance(claim, int | float)), None)


def the_arrays(
    content: RecordDict, keys: Collection[Collection[str]], optional: Collection[str] = ()
) -> dict[str, Array]:
    """The reply's only ArrayRecord, which must have one of these sets of keys."""
    if len(content.array_records) != 1:
        raise Refused(f"it holds {len(content.array_records)} array records, not 1")
    (record,) = content.array_records.values()
    if not any(set(record) - set(optional) == set(allowed) for allowed in keys):
        wrong = sorted(set(record) ^ set(next(iter(keys))))
        raise Refused(f"wrong keys: {wrong[:3]} are missing or unknown")
    return dict(record)


def numbers(
    name: str, array: Array, dtype: np.dtype, fits: Callable[[tuple[int, ...]], bool]
) -> np.ndarray:
    """A view of the array's bytes. Nothing is allocated on a header's word, or unpickled."""
    stream = io.BytesIO(array.data)
    try:
        shape, by_column, found = _HEADERS[np.lib.format.read_magic(stream)](stream)
    except Exception:  # NumPy's parser raises many kinds
        raise Refused(f"{name!r} is not an array") from None
    if found != dtype or array.dtype != str(dtype):
        raise Refused(f"{name!r} has the wrong dtype: it must be {dtype}")
    if min(shape, default=0) < 0 or tuple(array.shape) != shape or not fits(shape):
        wrong = tuple(array.shape) if fits(shape) else shape
        raise Refused(f"{name!r} has a wrong shape: {wrong[:8]}")
    if len(array.data) - stream.tell() != math.prod(shape) * dtype.itemsize:
        raise Refused(f"{name!r} has too few or too many bytes for its shape")
    values = np.frombuffer(array.data, dtype, offset=stream.tell())
    return values.reshape(tuple(map(int, shape)), order="F" if by_column else "C")
