"""Checking that clients hold the same rows, without showing their number or index."""

import hashlib
import hmac
import os
from collections import Counter
from collections.abc import Mapping
from typing import Any

import pandas as pd

from fedps.protocol.messages import SERVER
from fedps.protocol.peers import HarmlessTask
from fedps.protocol.requests import to_bytes
from fedps.protocol.rows import Rows
from fedps.protocol.schema import quoted
from fedps.protocol.steps import Steps
from fedps.vertical.columns import Columns
from fedps.vertical.part import Part, as_part
from fedps.vertical.sharing import publish, published, share
from privacy.keys import KEY_BYTES, derive_key

_SECRET = "common secret"
_ADVICE = "Give every client the same rows, in the same order."


def common_key(part: Part, purpose: str) -> bytes:
    """A key that all clients of this session have, and the server does not."""
    (secret,) = published(part, _SECRET, bytes).values()
    return derive_key(secret, part.site.seat.session.id, purpose.encode())


class DrawSecret(HarmlessTask, tag="fedps/draw-secret"):
    def run(self, rows: Rows) -> bytes:
        return publish(as_part(rows), _SECRET, os.urandom(KEY_BYTES))


class RowPrints(HarmlessTask, tag="fedps/row-prints"):
    """Keyed digests of the row count and the index. They show only which clients agree."""

    def run(self, rows: Rows) -> bytes:
        part = as_part(rows)
        tables = part.as_given, part.y
        indexes = [_digest(held.index) for held in tables if _has_index(held)]
        if len(set(indexes)) > 1:
            raise ValueError(f'client "{part.client}" has another index on y than on its table')
        key = common_key(part, "rows")
        facts = [f"{len(part)} rows".encode(), *indexes[:1]]
        return to_bytes([hmac.digest(key, fact, "sha256") for fact in facts])


def _has_index(held: Any) -> bool:
    return isinstance(held, pd.DataFrame | pd.Series)


def _digest(index: pd.Index) -> bytes:
    return hashlib.sha256(repr([_plain(entry) for entry in index.tolist()]).encode()).digest()


def _plain(entry: Any) -> Any:
    """One spelling for entries that are equal, such as 1 and 1.0."""
    if isinstance(entry, tuple):
        return tuple(map(_plain, entry))
    if isinstance(entry, pd.Timestamp) and entry.tz is not None:
        return entry.tz_convert("UTC")
    entry = entry.item() if hasattr(entry, "item") else entry
    return int(entry) if isinstance(entry, float) and entry.is_integer() else entry


def check_alignment(table: Columns) -> Steps[None]:
    """It also gives the clients their common secret."""
    yield from share(table, _SECRET, {table.clients[0]: DrawSecret()})
    table.disclose(SERVER, "whether the clients' row counts and indexes are equal")
    replies = yield from table.ask(RowPrints(), list[bytes])
    for position, what in enumerate(("number of rows", "index")):
        # A client that holds an array has no index.
        digests = {name: own[position] for name, own in replies.items() if len(own) > position}
        _require_equal(digests, what)


def _require_equal(digests: Mapping[str, bytes], what: str) -> None:
    counts = Counter(digests.values())
    if len(counts) > 1:
        usual = counts.most_common(1)[0][0]
        odd = [name for name, own in digests.items() if own != usual]
        reference = next(name for name in digests if name not in odd)
        raise ValueError(
            f'client {quoted(odd)} has another {what} than client "{reference}". {_ADVICE}'
        )
