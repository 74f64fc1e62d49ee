"""From a round's queries to one sum. Each side works this out for itself."""

import hashlib
from collections.abc import Sequence

from fedps.protocol.messages import Task
from fedps.protocol.requests import Query, SampledQuery, to_bytes
from privacy import Block, Request, Total
from privacy.simulation import Message


def block_for(query: Query, rho: float | None) -> Block:
    rate = query.sampling_rate if isinstance(query, SampledQuery) else 1.0
    return Block(query.length, query.bits, query.sensitivity, rho, rate)


def request_for(
    number: int, tasks: Sequence[Task], queries: Sequence[Query], transcript: bytes = b""
) -> Request:
    blocks = tuple(block_for(query, task.rho) for task, query in zip(tasks, queries, strict=True))
    return Request(number, hashlib.sha256(to_bytes(tasks)).digest(), blocks, transcript)


class Transcript(list[Message]):
    """Every message, and the `totals` that the server made of them, by session and number.

    Under encryption the messages alone do not give the totals, which need the server's blinds.
    """

    def __init__(self) -> None:
        self.totals: dict[tuple[bytes, int], Total] = {}
