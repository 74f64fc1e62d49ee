"""Sealed messages between clients, which the server relays and cannot read."""

import os
from collections.abc import Mapping, MutableMapping

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from privacy.errors import ProtocolError, Refused
from privacy.keys import KeyPair

_NONCE_BYTES = 12
OVERHEAD = _NONCE_BYTES + 16


class Channels:
    """One client's end of a channel to each of its peers: X25519, HKDF and AES-GCM.

    Publish `public_key`, pass the peers' keys to `connect`, then `seal` and `open`. A box opens
    only in its session, from its sender, at its receiver and for its purpose, so put a counter in
    a purpose that recurs. All state is in `memory` under `label`: the object can be built anew
    for each message.
    """

    def __init__(
        self,
        session_id: bytes,
        name: str,
        memory: MutableMapping[str, bytes],
        label: str = "channels",
    ) -> None:
        self._session_id, self._name, self._memory, self._label = session_id, name, memory, label
        self._pair = KeyPair.kept_in(memory, f"{label}/private")
        self._ciphers: dict[str, AESGCM] = {}

    @property
    def public_key(self) -> bytes:
        return self._pair.public

    def connect(self, public_keys: Mapping[str, bytes]) -> None:
        """Remember the peers' public keys. A peer's key may not change within a session."""
        for peer, public in public_keys.items():
            if self._memory.setdefault(f"{self._label}/peer/{peer}", public) != public:
                raise Refused(f'"{self._name}" already has another key for "{peer}"')

    def shared_key(self, peer: str, purpose: str) -> bytes:
        """32 bytes that only this client and `peer` can derive, independent for each purpose."""
        return self._derive(peer, b"shared/" + purpose.encode())

    def seal(self, receiver: str, purpose: str, message: bytes) -> bytes:
        """A box for `receiver`, which is `OVERHEAD` bytes longer than the message."""
        nonce, address = os.urandom(_NONCE_BYTES), _address(self._name, receiver, purpose)
        return nonce + self._cipher(receiver).encrypt(nonce, message, address)

    def open(self, sender: str, purpose: str, box: bytes) -> bytes:
        cipher, address = self._cipher(sender), _address(sender, self._name, purpose)
        try:
            return cipher.decrypt(box[:_NONCE_BYTES], box[_NONCE_BYTES:], address)
        except (InvalidTag, ValueError):
            raise ProtocolError(
                f'the sealed message from "{sender}" to "{self._name}" is damaged or misdirected'
            ) from None

    def _cipher(self, peer: str) -> AESGCM:
        if peer not in self._ciphers:
            self._ciphers[peer] = AESGCM(self._derive(peer, b"seal"))
        return self._ciphers[peer]

    def _derive(self, peer: str, purpose: bytes) -> bytes:
        public = self._memory.get(f"{self._label}/peer/{peer}")
        if public is None:
            raise ProtocolError(f'"{self._name}" has no public key for "{peer}"')
        return self._pair.shared_key(peer, public, self._session_id, purpose)


def _address(sender: str, receiver: str, purpose: str) -> bytes:
    return f"{len(sender)}:{sender}{len(receiver)}:{receiver}{purpose}".encode()
