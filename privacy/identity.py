"""Who a party is: an Ed25519 key (RFC 8032), and the roster of everyone's."""

import hashlib
from collections.abc import Iterable, Mapping, MutableMapping
from dataclasses import dataclass

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from privacy.errors import Refused

_HAS_ROSTER, _SIGNED = "identity/has-roster", "identity/signed/"


def digest(domain: str, *fields: bytes | str) -> bytes:
    """SHA-256 with a length before each field, so that no two lists of fields are alike."""
    state = hashlib.sha256()
    for field in (f"fedps/{domain}", *fields):
        data = field.encode() if isinstance(field, str) else field
        state.update(len(data).to_bytes(8))
        state.update(data)
    return state.digest()


@dataclass(frozen=True)
class Credentials:
    """A party's own signing key, and the public keys that it trusts, by name.

    `terms` is a digest of whatever else all must have approved alike, such as a recipe file.
    """

    key: Ed25519PrivateKey
    roster: Mapping[str, bytes]
    terms: bytes = b""

    def sign(self, domain: str, *fields: bytes | str) -> bytes:
        return self.key.sign(digest(domain, *fields))

    def is_signed(self, signer: str, signature: bytes, domain: str, *fields: bytes | str) -> bool:
        try:
            public = Ed25519PublicKey.from_public_bytes(self.roster[signer])
            public.verify(signature, digest(domain, *fields))
        except (InvalidSignature, KeyError, ValueError):
            return False
        return True


def expect_signed_keys(memory: MutableMapping[str, bytes]) -> None:
    """From now on in this party's session, `require_signed` refuses a key that nobody signed."""
    memory[_HAS_ROSTER] = b""


def keep_signed_keys(memory: MutableMapping[str, bytes], peer: str, keys: bytes) -> None:
    memory.setdefault(_SIGNED + peer, keys)


def require_signed(memory: Mapping[str, bytes], peer: str, key: bytes) -> None:
    """Where there is a roster, refuse a key that is not in the peer's signed introduction.

    Check the key's length too, since any part of the introduction passes.
    """
    if _HAS_ROSTER not in memory:
        return
    if not key or key not in memory.get(_SIGNED + peer, b""):
        raise Refused(f'the server sent a key in the name of "{peer}", who did not sign it')


def fresh_credentials(names: Iterable[str]) -> dict[str, Credentials]:
    """New keys for the parties of a simulation."""
    keys = {name: Ed25519PrivateKey.generate() for name in names}
    roster = {name: key.public_key().public_bytes_raw() for name, key in keys.items()}
    return {name: Credentials(key, roster) for name, key in keys.items()}
