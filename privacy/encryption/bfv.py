"""Sums under BFV encryption, decrypted by a key holder who sees only blinded, flooded totals."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from privacy.encryption import lattice
from privacy.encryption.bundles import Bundles
from privacy.encryption.key_holder import (
    DISCLOSURES,
    KEY_HOLDER,
    EncryptingContributor,
    KeyHolder,
    KeyHolderAggregator,
    encryption_key,
)
from privacy.encryption.lattice_packing import LatticePacking
from privacy.encryption.paillier_packing import STATISTICAL_BITS
from privacy.masking.helpers import check_names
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
from privacy.vector import Block, Vector, packed_size


@dataclass(frozen=True)
class BFV(Mechanism):
    """Clients encrypt under a lattice scheme, the server adds, and "key-holder" decrypts.

    The server and the key holder must not collude. It is much faster than `Paillier` on long
    vectors, and sends more: at least 512 KiB from each client for each sum. Every party needs
    TenSEAL, which the extra `lattice` installs.

    Parameters
    ----------
    threshold : int, optional
        The first sum goes on while this many clients remain, at no extra cost. It must be more
        than half of them. By default every client must answer.

    Raises
    ------
    ValueError
        If `threshold` is not a whole number of 2 or more, or a session opens without TenSEAL.

    Examples
    --------
    >>> from privacy import BFV
    >>> BFV(threshold=3).helpers
    ('key-holder',)
    """

    threshold: int | None = None

    def __post_init__(self) -> None:
        check_count("threshold", self.threshold, 2)

    @property
    def helpers(self) -> tuple[str, ...]:
        return (KEY_HOLDER,)

    @property
    def packs_bits(self) -> bool:
        return type(self) is BFV

    def admits(self, run: Mechanism) -> bool:
        run = run.carrier
        if type(run) is not BFV or type(self) is not BFV:
            return super().admits(run)
        return waits_as_long(run.threshold, self.threshold)

    def quorum(self, n_clients: int) -> int:
        return threshold_quorum(self.threshold, super().quorum(n_clients))

    def disclosures(self, session: Session) -> list[tuple[str, str]]:
        return list(DISCLOSURES)

    def contributor(self, seat: Seat) -> Contributor:
        self._check(seat.session)
        return _BFVContributor(seat)

    def aggregator(self, session: Session, introductions: Mapping[str, bytes]) -> Aggregator:
        self._check(session)
        check_names("BFV", self.helpers, session)
        return _BFVAggregator(session, introductions)

    def helper(self, seat: Seat) -> Party:
        self._check(seat.session)
        return _KeyHolder(seat) if seat.name == KEY_HOLDER else super().helper(seat)

    def _check(self, session: Session) -> None:
        lattice.seal()
        check_quorum(self, session)


def _layout(blocks: tuple[Block, ...], session: Session) -> LatticePacking:
    """The sum's packing, if the flood is wide enough for it.

    Encryption scales a plaintext by q/t and rounds. Those rounding errors are all of the noise that
    depends on data. With the blind's and the total's own, they shift a coefficient by at most
    (n + 2) / 2, and each shift by one moves the key holder's view by 2**-FLOOD_BITS.
    """
    n_clients = len(session.clients)
    packing = LatticePacking(blocks, n_clients)
    coefficients = packing.count * len(lattice.PLAIN_MODULI) * lattice.DEGREE
    if coefficients * (n_clients + 2) > 2 << (lattice.FLOOD_BITS - STATISTICAL_BITS):
        raise ValueError(
            f"BFV cannot hide the noise of {n_clients:,} vectors of "
            f"{packed_size(blocks):,} bytes. Sum them in parts, or use "
            f"Committee()."
        )
    return packing


class _KeyHolder(KeyHolder):
    @cached_property
    def key(self) -> lattice.PrivateKey:
        return lattice.PrivateKey(self.private_bytes)

    def generate(self) -> bytes:
        return os.urandom(lattice.SECRET_BYTES)

    def public_bytes(self) -> bytes:
        return self.key.public_bytes()

    def decrypt(self, ciphertexts: bytes) -> bytes:
        count = len(ciphertexts) // lattice.CIPHERTEXT_BYTES
        return self.key.decrypt(lattice.read_ciphertexts(ciphertexts, count, "server")).tobytes()


class _BFVContributor(EncryptingContributor):
    def encrypt(self, key: bytes, vector: Vector) -> bytes:
        packing = _layout(vector.blocks, self.seat.session)
        return lattice.PublicKey(key, "server").encrypt(packing.pack(vector)).tobytes()


class _BFVAggregator(KeyHolderAggregator):
    def __init__(self, session: Session, introductions: Mapping[str, bytes]) -> None:
        super().__init__(session, introductions)
        self._key = lattice.PublicKey(encryption_key(introductions[KEY_HOLDER]), KEY_HOLDER)

    def sum(self, request: Request) -> Exchange[Total]:
        bundles = Bundles(request.blocks, len(self.session.clients))
        packing = _layout(bundles.blocks, self.session)
        count = packing.count
        replies = yield Round(self.for_clients(), collect=True)
        self.settle(replies)

        blinds = lattice.random_plaintexts(count)
        total = self._key.encrypt(blinds)
        lattice.add(total, (lattice.read_ciphertexts(replies[n], count, n) for n in self.cohort))
        lattice.flood(total)
        plaintexts, masks = yield from self.decrypt(request, total.tobytes())

        opened = lattice.read_plaintexts(plaintexts, count, KEY_HOLDER)
        masked = bundles.unpack(packing.unpack(lattice.subtract_plaintexts(opened, blinds)))
        return Total((masked - masks).integers(), self.cohort)
