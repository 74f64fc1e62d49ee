"""Pairwise keys: X25519 (RFC 7748), then HKDF-SHA256 (RFC 5869)."""

import os
from collections.abc import MutableMapping
from typing import Self

from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from privacy.errors import ProtocolError

KEY_BYTES = 32
_HASH = SHA256()


def derive_key(secret: bytes, salt: bytes, info: bytes) -> bytes:
    return HKDF(_HASH, KEY_BYTES, salt, info).derive(secret)


class KeyPair:
    """An X25519 key pair that agrees with each peer once, however many keys it derives."""

    def __init__(self, private: bytes) -> None:
        self._private = X25519PrivateKey.from_private_bytes(private)
        self.public = self._private.public_key().public_bytes_raw()
        self._secrets: dict[bytes, bytes] = {}

    @classmethod
    def kept_in(cls, memory: MutableMapping[str, bytes], entry: str) -> Self:
        """The pair that `memory` holds, drawn from the operating system on first use."""
        if entry not in memory:
            memory[entry] = os.urandom(KEY_BYTES)
        return cls(memory[entry])

    def agree(self, peer: str, public: bytes) -> bytes:
        """The raw secret shared with `peer`, whose name serves only for the error."""
        if public not in self._secrets:
            try:
                key = X25519PublicKey.from_public_bytes(public)
                self._secrets[public] = self._private.exchange(key)
            except ValueError:
                raise ProtocolError(f'client "{peer}" sent an invalid public key') from None
        return self._secrets[public]

    def shared_key(self, peer: str, public: bytes, session_id: bytes, purpose: bytes) -> bytes:
        """A key that both ends derive alike, bound to the session, a purpose and both pairs."""
        ends = self.public + public if self.public < public else public + self.public
        return derive_key(self.agree(peer, public), session_id, ends + purpose)
