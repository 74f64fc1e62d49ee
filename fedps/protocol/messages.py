"""The messages on the wire: a version byte, a CRC-32 of the rest, and MessagePack."""

import zlib
from typing import Annotated, Literal

import msgspec

from fedps.protocol.requests import Frozen, Packed, from_bytes, to_bytes
from fedps.protocol.schema import Schema
from privacy import ProtocolError
from privacy.noise.budget import Account
from privacy.verifier import Signed

VERSION = 4
MAX_MESSAGE_BYTES = 2**30
MAX_CLIENTS = 2**16
SERVER = "server"

Index = Annotated[int, msgspec.Meta(ge=0, lt=2**31)]


class ClientMetadata(Frozen):
    """The public facts about a client's data and budget. `target` describes y, if it has one.

    Three rules follow, which the server must plan for. `seed` is the client's part of the random
    numbers that a replayed fit uses.
    """

    table: Schema
    target: Schema | None
    weighted: bool
    account: Account = Account()
    min_count: Index = 0
    extremes: bool = True
    lists_columns: bool = False
    seed: Annotated[bytes, msgspec.Meta(max_length=32)] = b""
    # Its rules count people, of whom one can have several rows.
    counts_people: bool = False
    allows_open_search: bool = False


class NewView(Frozen):
    """Views are numbered in the order in which they are sent; 0 is the client's own table."""

    derivation: Packed
    parents: Annotated[tuple[Index, ...], msgspec.Meta(min_length=1)]


class Task(Frozen):
    """`step` is the server's name for what asks, for the client's refusals and its log."""

    view: Index
    request: Packed
    rho: float | None = None
    step: str = ""


class Hello(Frozen, tag="fedps/hello"):
    """If clients are to replay the fit, it has the `versions` of the server's packages."""

    clients: Annotated[tuple[str, ...], msgspec.Meta(min_length=1, max_length=MAX_CLIENTS)]
    quorum: Index
    mechanism: str
    recipe: bytes
    is_active: bool = False
    versions: dict[str, str] = msgspec.field(default_factory=dict)


class Welcome(Frozen, tag="fedps/welcome"):
    introduction: bytes
    metadata: ClientMetadata | None = None
    public_key: bytes = b""


class Work(Frozen, tag="fedps/work"):
    """`mechanism` is its message for this party. With `queries`, the round collects a vector.

    `absent` lists the clients that totals leave out, once there is a total. With `confirm`,
    the round only has clients sign who answered the last. With `settle`, it only has them sign the
    hints that the result rests on.
    """

    mechanism: bytes | None = None
    views: tuple[NewView, ...] = ()
    number: Index = 0
    queries: tuple[Task, ...] = ()
    client_tasks: tuple[Task, ...] = ()
    absent: tuple[str, ...] | None = None
    confirm: bool = False
    settle: bool = False

    def told(self) -> bytes:
        """What every client is told alike, if anything."""
        common = self.views, self.queries, self.absent
        return b"" if common == ((), (), None) else to_bytes((self.number, *common))


class Answer(Frozen, tag="fedps/answer"):
    """If part of it is not forwarded, it comes with a `salt`, and goes on with `withheld`."""

    mechanism: bytes = b""
    client_tasks: tuple[bytes, ...] = ()
    salt: Annotated[bytes, msgspec.Meta(max_length=32)] = b""
    withheld: Annotated[bytes, msgspec.Meta(max_length=32)] = b""


class Finish(Frozen, tag="fedps/finish"):
    """`output` is the view that holds the transformed rows, if `transform` would not give them."""

    fitted: bytes
    views: tuple[NewView, ...] = ()
    output: Index | None = None
    absent: tuple[str, ...] | None = None
    score: float | None = None


class Done(Frozen, tag="fedps/done"):
    pass


class Refusal(Frozen, tag="fedps/refusal"):
    cause: Literal["policy", "budget", "protocol", "data"]
    text: Annotated[str, msgspec.Meta(max_length=4000)]


Body = Hello | Welcome | Work | Answer | Finish | Done | Refusal


class Envelope(Frozen):
    """Against an active adversary, a reply has a `signature`.

    The server's message then has the last round's signed replies as `evidence`, and as `hints` its
    own value of whatever another processor might round otherwise, or a withheld total decides.

    Against a passive one, parties with a roster sign only their keys. The server's second message
    to a party has those as `introductions`.
    """

    session: Annotated[bytes, msgspec.Meta(max_length=32)]
    round: Index
    body: Body
    signature: Annotated[bytes, msgspec.Meta(max_length=64)] = b""
    evidence: dict[str, Signed] = msgspec.field(default_factory=dict)
    hints: tuple[bytes, ...] = ()
    introductions: dict[str, Signed] = msgspec.field(default_factory=dict)


def step_of(body: Body) -> str:
    """What a message of the server's is for, to show how far a fit has come."""
    if not isinstance(body, Work):
        return "opening" if isinstance(body, Hello) else "handing out the result"
    if body.settle:
        return "confirming the result"
    steps = list(dict.fromkeys(t.step for t in (*body.queries, *body.client_tasks) if t.step))
    if not steps:
        return "checking the tables" if body.queries else "exchanging keys"
    first = steps[0][:200]
    return first if len(steps) == 1 else f"{first} and {len(steps) - 1} more"


def encode(envelope: Envelope) -> bytes:
    content = to_bytes(envelope)
    data = b"".join([bytes([VERSION]), _checksum(content), content])
    _check_size(data)
    return data


def decode(data: bytes) -> Envelope:
    _check_size(data)
    if not data or data[0] != VERSION:
        found = f"of protocol version {data[0]}" if data else "empty"
        raise ProtocolError(f"the message is {found}; this release speaks version {VERSION}")
    content = memoryview(data)[5:]
    if data[1:5] != _checksum(content):
        raise ProtocolError("damaged message: it is cut short, or its checksum is wrong")
    return from_bytes(content, Envelope)


def _checksum(content: bytes | memoryview) -> bytes:
    # Masked bytes look random, so without it one flipped bit would pass as a wrong total.
    return zlib.crc32(content).to_bytes(4, "little")


def _check_size(data: bytes) -> None:
    if len(data) > MAX_MESSAGE_BYTES:
        raise ProtocolError(
            f"a message of {len(data):,} bytes is over the limit of {MAX_MESSAGE_BYTES:,}"
        )
