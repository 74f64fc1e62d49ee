"""From a round's queries to one sum. Each side works this out for itself."""

import hashlib
from collections.abc import Sequence

from fedps.protocol.messages import MAX_MESSAGE_BYTES, Task
from fedps.protocol.policy import MAX_REPLY_BYTES
from fedps.protocol.requests import Query, SampledQuery, to_bytes
from fedps.protocol.steps import Ask
from privacy import Block, Refused, Request, Total
from privacy.simulation import Message
from privacy.vector import check_whole_bytes


def block_for(query: Query, rho: float | None) -> Block:
    check_whole_bytes(query.bits)
    rate = query.sampling_rate if isinstance(query, SampledQuery) else 1.0
    return Block(query.length, query.bits, query.sensitivity, rho, rate)


def request_for(
    number: int, tasks: Sequence[Task], queries: Sequence[Query], transcript: bytes = b""
) -> Request:
    blocks = tuple(block_for(query, task.rho) for task, query in zip(tasks, queries, strict=True))
    return Request(number, hashlib.sha256(to_bytes(tasks)).digest(), blocks, transcript)


def check_size(asks: Sequence[Ask], n_forwarded: int) -> None:
    """Refuse a round before anyone works on it. Each client is sent `n_forwarded` replies."""
    sizes = [ask.query.length * ask.query.bits // 8 for ask in asks]
    size = sum(sizes)
    if size > MAX_REPLY_BYTES:
        problem = f"a reply of {size:,} bytes, over the limit of {MAX_REPLY_BYTES:,}"
        way_out = "Fit fewer columns at a time, or use a sketch"
    elif size * n_forwarded > MAX_MESSAGE_BYTES:
        problem = (
            f"{n_forwarded} replies of {size:,} bytes at each client, over the limit of "
            f"{MAX_MESSAGE_BYTES:,} in all"
        )
        way_out = 'Fit fewer columns at a time, or set adversary="passive"'
    else:
        return
    largest = asks[sizes.index(max(sizes))]
    raise Refused(f"{largest.note.step} needs {problem}. {way_out}.")


class Transcript(list[Message]):
    """Every message, and the `totals` that the server made of them, by session and number.

    Under encryption the messages alone do not give the totals, which need the server's blinds.
    """

    def __init__(self) -> None:
        self.totals: dict[tuple[bytes, int], Total] = {}
