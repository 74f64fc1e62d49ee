"""A key that all clients share and the server lacks. One client draws it, and seals it to each."""

import hashlib
import os
from collections.abc import Iterable

from fedps.protocol.requests import HarmlessTask, to_bytes
from fedps.protocol.rows import Rows, Site
from privacy import ProtocolError, Seat
from privacy.channels import Channels
from privacy.keys import KEY_BYTES

TAG_BYTES = 16
_KEY, _DEALT = "fedps/group-key", "fedps/dealt-key"


def group_channels(seat: Seat) -> Channels:
    return Channels(seat.session.id, seat.name, seat.memory, "group")


class DealKey(HarmlessTask, tag="fedps/deal-key"):
    """Its answer is a box for each of the other clients, whose public `keys` it is given."""

    keys: dict[str, bytes]

    def run(self, rows: Rows) -> bytes:
        seat = rows.site.seat
        key = seat.memory.setdefault(_DEALT, os.urandom(KEY_BYTES))
        ends = group_channels(seat)
        ends.connect(self.keys)
        return to_bytes({name: ends.seal(name, _KEY, key) for name in self.keys})


class TakeKey(HarmlessTask, tag="fedps/take-key"):
    dealer: str
    public_key: bytes
    box: bytes

    def run(self, rows: Rows) -> bytes:
        seat = rows.site.seat
        if _KEY in seat.memory or (self.dealer == seat.name and _DEALT not in seat.memory):
            raise ProtocolError(f'"{seat.name}" did not expect a shared key now')
        if self.dealer == seat.name:
            seat.memory[_KEY] = seat.memory[_DEALT]
        else:
            ends = group_channels(seat)
            ends.connect({self.dealer: self.public_key})
            seat.memory[_KEY] = ends.open(self.dealer, _KEY, self.box)
        return b""


def tags(site: Site, scope: bytes, names: Iterable[bytes]) -> list[bytes]:
    """Keyed BLAKE2s of each name. Tags of different scopes cannot be linked."""
    if _KEY not in site.seat.memory:
        raise ProtocolError(f'"{site.seat.name}" has not been sent the shared key yet')
    key = hashlib.blake2s(scope, key=site.seat.memory[_KEY]).digest()
    return [hashlib.blake2s(name, key=key, digest_size=TAG_BYTES).digest() for name in names]
