"""What Paillier and BFV share: a key holder whose decryptions open only the total of a quorum.

A key holder cannot tell what a ciphertext holds. So clients mask their vectors before they encrypt,
as for a committee of one, and each decryption comes with the total of the cohort's masks.

The key holder's introduction is its key for the masks, and then the session's encryption key.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping

from privacy.encryption.bundles import Bundles
from privacy.errors import ProtocolError
from privacy.identity import require_signed
from privacy.keys import KEY_BYTES
from privacy.masking.helpers import HelpedAggregator, HelpedContributor, SumHelper, connect, heading
from privacy.mechanism import Exchange, Request, Round, Seat, Session
from privacy.vector import Vector, packed_size

KEY_HOLDER = "key-holder"
DISCLOSURES = (
    ("server", "each party's public key, and the key holder's total of its masks"),
    (
        KEY_HOLDER,
        "clients' public keys, who is in the cohort, each sum's shape and a digest of its query, "
        "against which it can test guesses such as class names, and blinded totals, which are "
        "uniformly random; together with the server it could read every client's share",
    ),
)

_INTRODUCTION, _PRIVATE_KEY = "key-holder/introduction", "key-holder/private-key"
_LENGTH_BYTES = 4


def encryption_key(introduction: bytes) -> bytes:
    return introduction[KEY_BYTES:]


def remember_key_holder(seat: Seat, introduction: bytes) -> bytes:
    """The key holder's introduction. It is empty in later messages, and may never change."""
    known = seat.memory.get(_INTRODUCTION)
    if known is None:
        if len(introduction) <= KEY_BYTES:
            raise ProtocolError(f'the server sent "{seat.name}" no key of "{KEY_HOLDER}"')
        require_signed(seat.memory, KEY_HOLDER, introduction)
        connect(seat, {KEY_HOLDER: introduction[:KEY_BYTES]})
        seat.memory[_INTRODUCTION] = known = introduction
    if introduction not in (b"", known):
        raise ProtocolError(f'the server changed the key of "{KEY_HOLDER}" within a session')
    return known


class EncryptingContributor(HelpedContributor, ABC):
    @abstractmethod
    def encrypt(self, key: bytes, vector: Vector) -> bytes:
        """The ciphertexts of a vector, under the key holder's public `key`."""

    def contribute(self, request: Request, vector: Vector, message: bytes) -> bytes:
        introduction = remember_key_holder(self.seat, message)
        masked = self.masked(request, vector, (KEY_HOLDER,), message[:KEY_BYTES])
        bundles = Bundles(masked.blocks, len(self.seat.session.clients))
        return self.encrypt(encryption_key(introduction), bundles.pack(masked))


class KeyHolder(SumHelper, ABC):
    """Makes a key for each session, and decrypts one message for each sum."""

    @abstractmethod
    def generate(self) -> bytes:
        """A new private key."""

    @abstractmethod
    def public_bytes(self) -> bytes:
        """The public key that belongs to `private_bytes`."""

    @abstractmethod
    def decrypt(self, ciphertexts: bytes) -> bytes:
        """The plaintexts."""

    @property
    def private_bytes(self) -> bytes:
        if _PRIVATE_KEY not in self.seat.memory:
            raise ProtocolError(f'"{KEY_HOLDER}" was asked to decrypt, but has no key')
        return self.seat.memory[_PRIVATE_KEY]

    def introduce(self) -> bytes:
        if _PRIVATE_KEY not in self.seat.memory:
            self.seat.memory[_PRIVATE_KEY] = self.generate()
        return super().introduce() + self.public_bytes()

    def answer(self, number: int, cohort: tuple[str, ...], body: bytes) -> bytes:
        end = _LENGTH_BYTES + int.from_bytes(body[:_LENGTH_BYTES], "big")
        masks = super().answer(number, cohort, body[_LENGTH_BYTES:end])
        return masks + self.decrypt(body[end:])


class KeyHolderAggregator(HelpedAggregator):
    def __init__(self, session: Session, introductions: Mapping[str, bytes]) -> None:
        super().__init__(session, introductions, (KEY_HOLDER,))

    def decrypt(
        self, request: Request, ciphertexts: bytes, prefix: bytes = b""
    ) -> Exchange[tuple[bytes, Vector]]:
        """The plaintexts, and the masks that are still on the total which they hold."""
        order = self.order(request)
        body = len(order).to_bytes(_LENGTH_BYTES, "big") + order + ciphertexts
        message = prefix + heading(request, self.session, set(self.cohort)) + body
        answers = yield Round({KEY_HOLDER: message})
        self.require_helpers(answers, "nobody else can decrypt the total")
        answer = answers[KEY_HOLDER]
        size = packed_size(request.blocks)
        if len(answer) < size:
            raise ProtocolError(f'"{KEY_HOLDER}" sent {len(answer)} bytes, which is too few')
        return answer[size:], Vector(request.blocks, answer[:size])
