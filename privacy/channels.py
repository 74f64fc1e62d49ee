"""Sealed messages between clients, which the server relays and cannot read."""

import os
from collections.abc import Mapping, MutableMapping

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from privacy.errors import ProtocolError, Refused
from privacy.identity import require_signed
from privacy.keys import KeyPair

__all__ = ["OVERHEAD", "Channels"]

_NONCE_BYTES = 12
OVERHEAD = _NONCE_BYTES + 16


class Channels:
    """One party's end of a channel to each of its peers: X25519, HKDF and AES-GCM.

    Publish `public_key`, pass the peers' keys to `connect`, then `seal` and `open`. A box opens
    only in its session, from its sender, at its receiver and for its purpose, so put a counter in a
    purpose that recurs.

    Parameters
    ----------
    session_id : bytes
        The session's `id`.
    name : str
        This party's name.
    memory : mapping of str to bytes
        It holds all state, so the object can be built anew for each message.
    label : str, default "channels"
        The prefix of its keys in `memory`.
    """

    def __init__(
        self,
        session_id: bytes,
        name: str,
        memory: MutableMapping[str, bytes],
        label: str = "channels",
    ) -> None:
        self._session_id = session_id
        self._name = name
        self._memory = memory
        self._label = label
        self._pair = KeyPair.kept_in(memory, f"{label}/private")
        self._ciphers: dict[str, AESGCM] = {}

    @property
    def public_key(self) -> bytes:
        """The key to publish to the peers."""
        return self._pair.public

    def connect(self, public_keys: Mapping[str, bytes]) -> None:
        """Remember the peers' public keys.

        Parameters
        ----------
        public_keys : mapping of str to bytes
            Each peer's `public_key`.

        Raises
        ------
        Refused
            If a peer's key has changed within the session, or there is a roster and the peer
            did not sign the key.
        """
        for peer, public in public_keys.items():
            require_signed(self._memory, peer, public)
            if self._memory.setdefault(f"{self._label}/peer/{peer}", public) != public:
                raise Refused(f'"{self._name}" already has another key for "{peer}"')

    def shared_key(self, peer: str, purpose: str) -> bytes:
        """Derive a key that only this party and one peer know.

        Parameters
        ----------
        peer : str
            The peer's name.
        purpose : str
            Each purpose gives an independent key.

        Returns
        -------
        bytes
            32 of them.

        Raises
        ------
        ProtocolError
            If that peer has no valid public key here.
        """
        return self._derive(peer, b"shared/" + purpose.encode())

    def seal(self, receiver: str, purpose: str, message: bytes) -> bytes:
        """Encrypt and authenticate a message for one peer.

        Parameters
        ----------
        receiver : str
            The peer's name.
        purpose : str
            What the message is for. The receiver must give the same.
        message : bytes
            What to seal.

        Returns
        -------
        bytes
            A box, which is `OVERHEAD` bytes longer than the message.

        Raises
        ------
        ProtocolError
            If that peer has no valid public key here.
        """
        nonce = os.urandom(_NONCE_BYTES)
        address = _address(self._name, receiver, purpose)
        return nonce + self._cipher(receiver).encrypt(nonce, message, address)

    def open(self, sender: str, purpose: str, box: bytes) -> bytes:
        """Read a box that a peer has sealed.

        Parameters
        ----------
        sender : str
            The peer's name.
        purpose : str
            The purpose that it was sealed for.
        box : bytes
            What `seal` gave.

        Returns
        -------
        bytes
            The message.

        Raises
        ------
        ProtocolError
            If the box is damaged or misdirected, or the sender has no valid public key here.
        """
        cipher = self._cipher(sender)
        address = _address(sender, self._name, purpose)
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
