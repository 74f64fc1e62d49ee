"""The one route. A site posts its reply to the last message, and waits for the next.

Messages to a site are numbered, so a request that is lost or repeated changes nothing.
"""

import base64
import hashlib
from collections.abc import Iterator
from typing import Annotated, Literal

import msgspec

from fedps.protocol.messages import MAX_MESSAGE_BYTES, VERSION
from privacy.identity import Credentials

ROUTE = "/fedps"
HEADER = "fedps-ticket"
# Proxies close a connection that is silent for much longer.
POLL_SECONDS = 15.0
# What a client's policy allows a vector, and what may travel beside one.
MAX_REPLY_BYTES = 2**29 + 2**20
MAX_DELIVERY_BYTES = MAX_MESSAGE_BYTES + 2**24
# A time-out covers one write, so a body goes in pieces that a slow link can carry within it.
_PIECE_BYTES = 2**14
# The longest that a run may take by default, once it has begun.
DEADLINE_SECONDS = 6 * 3600.0
_SIGNATURE_BYTES = 64

Excuse = Literal["stopped", "deadline"]
Count = Annotated[int, msgspec.Meta(ge=0)]


class Ticket(msgspec.Struct, frozen=True):
    """A request's signed header, so that the server reads no body from a stranger.

    `process` tells a restarted site from the one that began. `received` counts its messages, and
    `joined` the parties that it has heard of. `digests` are those of its recipe. A site that
    leaves before the run has ended says why, as its `excuse`.
    """

    name: str
    process: bytes
    digests: dict[str, bytes]
    received: Count = 0
    joined: Count = 0
    is_leaving: bool = False
    length: Count = 0
    sha256: bytes = hashlib.sha256().digest()
    version: int = VERSION
    excuse: Excuse | None = None


class Delivery(msgspec.Struct, frozen=True, omit_defaults=True):
    """The site's next message, who has joined, or the run's end, with the cause of a `failure`."""

    message: bytes | None = None
    joined: tuple[str, ...] = ()
    has_ended: bool = False
    failure: str = ""


def pieces(body: bytes) -> Iterator[bytes]:
    for start in range(0, len(body), _PIECE_BYTES):
        yield body[start : start + _PIECE_BYTES]


def signed_ticket(ticket: Ticket, credentials: Credentials) -> str:
    content = msgspec.msgpack.encode(ticket)
    return base64.b64encode(credentials.sign("ticket", content) + content).decode()


def verified_ticket(header: str, credentials: Credentials) -> Ticket | None:
    try:
        data = base64.b64decode(header, validate=True)
        signature, content = data[:_SIGNATURE_BYTES], data[_SIGNATURE_BYTES:]
        ticket = msgspec.msgpack.decode(content, type=Ticket)
    except (ValueError, msgspec.DecodeError, RecursionError):
        return None
    return ticket if credentials.is_signed(ticket.name, signature, "ticket", content) else None
