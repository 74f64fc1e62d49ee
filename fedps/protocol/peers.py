"""Sealed messages from one client to another, which the server relays and cannot read.

After `connect`, a task returns `post(...)`, the server passes the replies through `relay`, and
each receiver's next task reads its boxes with `collect`.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence

from fedps.protocol.messages import SERVER
from fedps.protocol.requests import ClientTask, Derivation, HarmlessTask, from_bytes, to_bytes
from fedps.protocol.rows import Rows, Site
from fedps.protocol.rules import require_extremes
from fedps.protocol.server import Server
from fedps.protocol.steps import OWN_TABLE, Dispatch, Steps, View
from privacy import ProtocolError, Refused
from privacy.channels import Channels

# Sealed messages, by the client at the other end.
Boxes = dict[str, bytes]


class RowTask(ClientTask):
    """It lets some party learn a value for each row, which the client's policy must allow."""

    def permit(self, site: Site) -> None:
        require_row_disclosure(site, type(self).__name__)


def require_row_disclosure(site: Site, request: str) -> None:
    refusal = f'client "{site.seat.name}" refuses {request}: it shows something about each row'
    if site.mechanism.noisy:
        raise Refused(f"{refusal}, which differential privacy cannot cover")
    if not site.policy.allow_row_disclosure:
        raise Refused(f"{refusal}. Its policy needs allow_row_disclosure=True.")
    require_extremes(site.policy.rules)


def channels(site: Site) -> Channels:
    seat = site.seat
    return Channels(seat.session.id, seat.name, seat.memory, "peers")


def peers_of(site: Site) -> list[str]:
    return [name for name in site.seat.session.clients if name != site.seat.name]


class OfferKey(HarmlessTask, tag="fedps/offer-key"):
    def run(self, rows: Rows) -> bytes:
        return channels(rows.site).public_key


class PeerKeys(Derivation, tag="fedps/peer-keys"):
    is_check = True
    row_wise = True

    keys: dict[str, bytes]

    def apply(self, rows: Rows, *others: Rows) -> Rows:
        channels(rows.site).connect(self.keys)
        return rows


def connect(server: Server, disclose: Callable[[str, str], None]) -> Steps[None]:
    """Open channels between all clients, in one round. Calling it again does no harm."""
    (keys,) = yield [Dispatch(OWN_TABLE, dict.fromkeys(server.cohort, OfferKey()))]
    server.announce(View(PeerKeys(keys), (OWN_TABLE,)))
    disclose(SERVER, "the public keys, sizes and addresses of clients' sealed messages")


def post(site: Site, purpose: str, messages: Mapping[str, bytes]) -> bytes:
    """A client task's answer that carries these messages, by receiver. Never repeat a `purpose`."""
    ends = channels(site)
    return to_bytes({name: ends.seal(name, purpose, text) for name, text in messages.items()})


def relay(replies: Mapping[str, bytes], receivers: Iterable[str]) -> dict[str, Boxes]:
    """Each receiver's boxes by sender, from the answers that `post` made."""
    inboxes: dict[str, Boxes] = {name: {} for name in receivers}
    for sender, reply in replies.items():
        try:
            for receiver, box in from_bytes(reply, Boxes).items():
                inboxes[receiver][sender] = box
        except (ProtocolError, KeyError):
            raise ProtocolError(f'client "{sender}" sent damaged or misdirected mail') from None
    return inboxes


def collect(site: Site, purpose: str, boxes: Boxes, senders: Sequence[str]) -> dict[str, bytes]:
    """The message from each of `senders`."""
    ends = channels(site)
    return {name: ends.open(name, purpose, boxes.get(name, b"")) for name in senders}
