"""Signed introductions, for parties that have a roster and do not replay the fit.

Without them a server could hand out keys of its own in a client's name, and answer for it.
"""

from collections.abc import Mapping

from fedps.protocol.messages import Hello, Welcome
from fedps.protocol.requests import to_bytes
from privacy import Refused, Seat
from privacy.identity import Credentials, expect_signed_keys, keep_signed_keys
from privacy.verifier import Signed, is_new_session

_DOMAIN = "introduction"


def keys_in(welcome: Welcome) -> bytes:
    """What is signed and forwarded. The client's metadata are for the server alone."""
    return welcome.introduction + welcome.public_key


class Introductions:
    """One party's part in one session. Its mechanism then takes only keys that were signed."""

    def __init__(self, credentials: Credentials, seat: Seat, hello: Hello) -> None:
        self._credentials, self._seat = credentials, seat
        self._terms = credentials.terms, seat.session.id, to_bytes(hello)
        expect_signed_keys(seat.memory)

    def sign(self, welcome: Welcome) -> bytes:
        if not is_new_session(self._seat.records, self._seat.session.id):
            raise self._refusal("reused an earlier session, as for a replayed introduction")
        return self._credentials.sign(_DOMAIN, *self._terms, self._seat.name, keys_in(welcome))

    def check(self, forwarded: Mapping[str, Signed]) -> None:
        for name, (keys, signature) in forwarded.items():
            if not self._credentials.is_signed(name, signature, _DOMAIN, *self._terms, name, keys):
                raise self._refusal(
                    f'forwarded an introduction that "{name[:64]}" did not sign for this session'
                )
            keep_signed_keys(self._seat.memory, name, keys)

    def _refusal(self, deed: str) -> Refused:
        return Refused(f'"{self._seat.name}" stops, since the server {deed}')
