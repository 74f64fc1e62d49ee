"""Sums under Paillier encryption, decrypted by a key holder who sees only blinded totals."""

import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import msgspec
from gmpy2 import mpz

from privacy.encryption.bundles import Bundles
from privacy.encryption.key_holder import (
    DISCLOSURES,
    KEY_HOLDER,
    EncryptingContributor,
    KeyHolder,
    KeyHolderAggregator,
    encryption_key,
)
from privacy.encryption.paillier_keys import MAX_KEY_BITS, MIN_KEY_BITS, PrivateKey, PublicKey
from privacy.encryption.paillier_packing import Packing
from privacy.errors import ProtocolError
from privacy.masking.helpers import channels, check_names, connect
from privacy.mechanism import (
    Aggregator,
    Contributor,
    Exchange,
    Mechanism,
    Party,
    Request,
    Round,
    Seat,
    Session,
    Total,
)
from privacy.quorum import check_count, check_quorum, threshold_quorum, waits_as_long
from privacy.vector import Vector

# The first byte of a message to the key holder.
_SUM, _SEALED = b"s", b"p"
_PURPOSE = "decrypt"


@dataclass(frozen=True)
class Paillier(Mechanism):
    """Clients encrypt, the server adds, and a separate party, "key-holder", decrypts.

    The server and the key holder must not collude.

    Parameters
    ----------
    key_bits : int, default 3072
        The size of the key: a multiple of 16 from 2048 to 8192.
    threshold : int, optional
        The first sum goes on while this many clients remain. It must be more than half of them. By
        default every client must answer.

    Raises
    ------
    ValueError
        For a value that an option cannot take.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn.preprocessing import StandardScaler
    >>> import fedps
    >>> parts = [np.array([[1.0], [3.0]]), np.array([[8.0]])]
    >>> fedps.Federation(parts, privacy=fedps.Paillier(2048)).fit(StandardScaler()).mean_
    array([4.])
    """

    key_bits: int = 3072
    threshold: int | None = None

    inner_products = "paillier"

    def __post_init__(self) -> None:
        check_count("threshold", self.threshold, 2)
        bits = self.key_bits
        if not isinstance(bits, int) or not MIN_KEY_BITS <= bits <= MAX_KEY_BITS or bits % 16:
            raise ValueError(
                f"key_bits must be a multiple of 16 from {MIN_KEY_BITS} to {MAX_KEY_BITS}, "
                f"not {bits!r}. Shorter keys are not safe; 3072 is the default."
            )

    @property
    def helpers(self) -> tuple[str, ...]:
        return (KEY_HOLDER,)

    @property
    def packs_bits(self) -> bool:
        return type(self) is Paillier

    def admits(self, run: Mechanism) -> bool:
        run = run.carrier
        if type(run) is not Paillier or type(self) is not Paillier:
            return super().admits(run)
        return run.key_bits >= self.key_bits and waits_as_long(run.threshold, self.threshold)

    def quorum(self, n_clients: int) -> int:
        return threshold_quorum(self.threshold, super().quorum(n_clients))

    def disclosures(self, session: Session) -> list[tuple[str, str]]:
        return list(DISCLOSURES)

    def contributor(self, seat: Seat) -> Contributor:
        check_quorum(self, seat.session)
        return _PaillierContributor(seat, self.key_bits)

    def aggregator(self, session: Session, introductions: Mapping[str, bytes]) -> Aggregator:
        check_quorum(self, session)
        check_names("Paillier", self.helpers, session)
        return _PaillierAggregator(session, introductions, self.key_bits)

    def helper(self, seat: Seat) -> Party:
        if seat.name != KEY_HOLDER:
            return super().helper(seat)
        check_quorum(self, seat.session)
        return PaillierKeyHolder(seat, self.key_bits)


class Sealed(msgspec.Struct, array_like=True):
    """Ciphertexts that a client itself wants decrypted. The server can add nothing to the `box`."""

    client: str
    public_key: bytes
    box: bytes


def seal_for_decryption(
    seat: Seat, key: PublicKey, ciphertexts: Sequence[mpz]
) -> tuple[Sealed, list[int]]:
    """Blind and seal ciphertexts for the key holder. Whoever gets the blinds can read its reply."""
    blinds = [secrets.randbelow(int(key.n)) for _ in ciphertexts]
    blinded = key.write_ciphertexts(map(key.shift, ciphertexts, blinds))
    ends = channels(seat)
    return Sealed(seat.name, ends.public_key, ends.seal(KEY_HOLDER, _PURPOSE, blinded)), blinds


def decryption_request(boxes: Sequence[Sealed]) -> bytes:
    """The message that the key holder answers with the blinded plaintexts of all these, in turn."""
    return _SEALED + msgspec.msgpack.encode(boxes)


def unblind(key: PublicKey, reply: bytes, blinds: Sequence[int | mpz]) -> list[int]:
    """The plaintexts in a reply of the key holder, less their blinds."""
    opened = key.read_plaintexts(reply, len(blinds), KEY_HOLDER)
    return [int((value - blind) % key.n) for value, blind in zip(opened, blinds, strict=True)]


class PaillierKeyHolder(KeyHolder):
    """Besides sums, it decrypts what a client has sealed for it, such as inner products."""

    def __init__(self, seat: Seat, key_bits: int) -> None:
        super().__init__(seat)
        self.key_bits = key_bits

    @cached_property
    def key(self) -> PrivateKey:
        return PrivateKey.from_bytes(self.private_bytes, self.key_bits)

    def generate(self) -> bytes:
        return PrivateKey.generate(self.key_bits).to_bytes()

    def public_bytes(self) -> bytes:
        return self.key.public.to_bytes()

    def decrypt(self, ciphertexts: bytes) -> bytes:
        public = self.key.public
        count = len(ciphertexts) // public.ciphertext_bytes
        numbers = public.read_ciphertexts(ciphertexts, count, "server")
        return public.write_plaintexts(self.key.decrypt(numbers))

    def respond(self, message: bytes) -> bytes:
        kind, body = message[:1], message[1:]
        if kind == _SUM:
            return super().respond(body)
        if kind == _SEALED:
            return self.decrypt(self._unseal(body))
        raise self.damaged()

    def _unseal(self, body: bytes) -> bytes:
        try:
            boxes = msgspec.msgpack.decode(body, type=list[Sealed])
        except msgspec.DecodeError:
            raise self.damaged() from None
        opened = []
        for sealed in boxes:
            if sealed.client not in self.seat.session.clients:
                raise self.damaged()
            ends = connect(self.seat, {sealed.client: sealed.public_key})
            opened.append(ends.open(sealed.client, _PURPOSE, sealed.box))
        return b"".join(opened)


class _PaillierContributor(EncryptingContributor):
    def __init__(self, seat: Seat, key_bits: int) -> None:
        super().__init__(seat)
        self._key_bits = key_bits

    def encrypt(self, key: bytes, vector: Vector) -> bytes:
        public = PublicKey.from_bytes(key, self._key_bits)
        packing = Packing(vector.blocks, len(self.seat.session.clients), public.bits)
        return public.write_ciphertexts(public.encrypt(packing.pack(vector)))


class _PaillierAggregator(KeyHolderAggregator):
    def __init__(self, session: Session, introductions: Mapping[str, bytes], key_bits: int) -> None:
        super().__init__(session, introductions)
        try:
            self._key = PublicKey.from_bytes(encryption_key(introductions[KEY_HOLDER]), key_bits)
        except ProtocolError as error:
            raise ProtocolError(f'"{KEY_HOLDER}" sent a damaged introduction: {error}') from None

    def sum(self, request: Request) -> Exchange[Total]:
        key = self._key
        bundles = Bundles(request.blocks, len(self.session.clients))
        packing = Packing(bundles.blocks, len(self.session.clients), key.bits)
        replies = yield Round(self.for_clients(), collect=True)
        self.settle(replies)

        rows = [key.read_ciphertexts(replies[name], packing.count, name) for name in self.cohort]
        blinds = [secrets.randbelow(int(key.n)) for _ in range(packing.count)]
        encrypted_totals = map(key.add, zip(*rows, strict=True))
        blinded = map(key.shift, encrypted_totals, blinds)
        plaintexts, masks = yield from self.decrypt(request, key.write_ciphertexts(blinded), _SUM)

        totals = unblind(key, plaintexts, blinds)
        masked = bundles.unpack(packing.unpack(totals))
        return Total((masked - masks).integers(), self.cohort)
