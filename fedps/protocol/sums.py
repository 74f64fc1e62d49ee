"""From a round's queries to one sum. Each side works this out for itself."""

import hashlib
from collections.abc import Sequence

from fedps.protocol.messages import Task
from fedps.protocol.requests import Query, to_bytes
from privacy import Block, Request


def request_for(number: int, tasks: Sequence[Task], queries: Sequence[Query]) -> Request:
    blocks = tuple(
        Block(query.length, query.bits, query.sensitivity, task.rho)
        for task, query in zip(tasks, queries, strict=True)
    )
    return Request(number, hashlib.sha256(to_bytes(tasks)).digest(), blocks)
