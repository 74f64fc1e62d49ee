"""Inner products between clients' columns under Paillier, with the key holder's key.

The holder of A packs and encrypts each row. The holder of B raises those ciphertexts to its own
values and multiplies them, which encrypts AᵀB. Once that covers every row, it re-randomises and
blinds it, and seals it for the key holder. The server gets the blinds. The rows' ciphertexts are
sealed too, so neither of those two sees them.
"""

from collections.abc import Mapping, Sequence
from itertools import combinations

import msgspec
import numpy as np
from gmpy2 import mpz

from fedps.protocol.peers import Boxes, collect, post, relay
from fedps.protocol.requests import to_bytes
from fedps.protocol.steps import Consult, Steps
from fedps.vertical import ring
from fedps.vertical.columns import Columns, chunks
from fedps.vertical.part import LocalTask, Part, Report
from fedps.vertical.trusted_dealer import Pair
from privacy import ProtocolError, Refused
from privacy.encryption.key_holder import KEY_HOLDER, encryption_key, remember_key_holder
from privacy.encryption.paillier import Sealed, decryption_request, seal_for_decryption, unblind
from privacy.encryption.paillier_keys import PublicKey

# The most ciphertexts that a client sends or gets in one round: 25 MB with a key of 3,072 bits.
MAX_CIPHERTEXTS = 2**15


class _Products(msgspec.Struct, array_like=True):
    sealed: Sealed
    blinds: bytes


def encrypted_products(
    table: Columns, tag: str, widths: Mapping[str, int], n_rows: int
) -> Steps[dict[Pair, np.ndarray]]:
    """For each two clients in `widths`, the products of the integers that they noted as `tag`."""
    table.disclose(
        "all clients",
        "each other's columns, encrypted; a client that colludes with the key holder could read "
        "them",
    )
    public = table.context.server.introductions[KEY_HOLDER]
    key = _key(table.context.mechanism, public)
    # The wider of two clients packs, since packing saves the other's exponentiations.
    names = sorted(widths, key=lambda name: -widths[name])
    groups = {name: len(_groups(key, widths[name])) for name in names}
    for start, stop in chunks(n_rows, MAX_CIPHERTEXTS // max(groups.values()) // len(names)):
        client_tasks = {
            name: EncryptColumns(tag, start, stop, public, names[at + 1 :])
            for at, name in enumerate(names[:-1])
        }
        outboxes = yield from table.ask(client_tasks)
        inboxes = relay(outboxes, names[1:])
        tasks = {
            name: MultiplyEncrypted(tag, start, stop, public, {n: groups[n] for n in boxes}, boxes)
            for name, boxes in inboxes.items()
        }
        yield from table.tell(tasks)
    fresh = dict.fromkeys(names[1:], FreshProducts(tag, public))
    replies = yield from table.ask(fresh, dict[str, _Products])
    pairs = list(combinations(names, 2))
    sealed, blinds = [], []
    for a, b in pairs:
        if a not in replies[b]:
            raise ProtocolError(f'client "{b}" left out its products with "{a}"')
        sealed.append(replies[b][a].sealed)
        blinds += key.read_plaintexts(replies[b][a].blinds, groups[a] * widths[b], b)
    (reply,) = yield [Consult(KEY_HOLDER, decryption_request(sealed))]
    plaintexts = iter(unblind(key, reply, blinds))
    products = {}
    for a, b in pairs:
        products[a, b] = np.empty((widths[a], widths[b]), dtype=object)
        for column in range(widths[b]):
            for low, high in _groups(key, widths[a]):
                products[a, b][low:high, column] = _unpack(key, next(plaintexts), high - low)
    return products


def _key(mechanism: object, introduction: bytes) -> PublicKey:
    return PublicKey.from_bytes(encryption_key(introduction), getattr(mechanism, "key_bits", 0))


def _clients_key(part: Part, introduction: bytes) -> PublicKey:
    return _key(part.site.mechanism, remember_key_holder(part.site.seat, introduction))


def _groups(key: PublicKey, width: int) -> list[tuple[int, int]]:
    """The columns that share each plaintext."""
    return list(chunks(width, (key.bits - 2) // ring.BITS))


def _pack(values: Sequence[int]) -> int:
    return sum(value << (ring.BITS * place) for place, value in enumerate(values))


def _unpack(key: PublicKey, plaintext: int, count: int) -> list[int]:
    # With half a slot added to each, no slot borrows from the next.
    half = ring.MODULUS // 2
    raised = (plaintext + _pack([half] * count)) % int(key.n)
    return [(raised >> (ring.BITS * place)) % ring.MODULUS - half for place in range(count)]


class EncryptColumns(Report, tag="fedps/encrypt-columns"):
    tag: str
    start: int
    stop: int
    public: bytes
    receivers: list[str]

    def answer(self, part: Part) -> bytes:
        key = _clients_key(part, self.public)
        own = part.notes[self.tag][self.start : self.stop]
        groups = _groups(key, own.shape[1])
        packed = [_pack(row[low:high]) for row in own.tolist() for low, high in groups]
        message = key.write_ciphertexts(key.encrypt(packed))
        purpose = f"{self.tag}/{self.start}/{self.stop}"
        return post(part.site, purpose, dict.fromkeys(self.receivers, message))


class MultiplyEncrypted(LocalTask, tag="fedps/multiply-encrypted"):
    tag: str
    start: int
    stop: int
    public: bytes
    groups: dict[str, int]
    boxes: Boxes

    def do(self, part: Part) -> None:
        key = _clients_key(part, self.public)
        own = part.notes[self.tag][self.start : self.stop]
        purpose = f"{self.tag}/{self.start}/{self.stop}"
        messages = collect(part.site, purpose, self.boxes, [*self.groups])
        totals = part.notes.setdefault((self.tag, "totals"), {})
        covered = part.notes.setdefault((self.tag, "covered"), {})
        for peer, count in self.groups.items():
            if self.start != covered.get(peer, 0):
                raise Refused(f'client "{part.client}" multiplies each row once, and in order')
            covered[peer] = self.start + len(own)
            theirs = key.read_ciphertexts(messages[peer], len(own) * count, peer)
            products = [
                _weighted_sum(key, theirs[group::count], column)
                for column in own.T.tolist()
                for group in range(count)
            ]
            earlier = totals.get(peer, [mpz(1)] * len(products))
            totals[peer] = [key.add(pair) for pair in zip(earlier, products, strict=True)]


def _weighted_sum(key: PublicKey, ciphertexts: Sequence[mpz], factors: Sequence[int]) -> mpz:
    # A negative exponent costs an inversion, so all the negative terms share one.
    terms = list(zip(ciphertexts, factors, strict=True))
    gains = key.add(key.multiply(c, factor) for c, factor in terms if factor > 0)
    losses = key.add(key.multiply(c, -factor) for c, factor in terms if factor < 0)
    return key.add([gains, key.multiply(losses, -1)])


class FreshProducts(Report, tag="fedps/fresh-products"):
    tag: str
    public: bytes

    def answer(self, part: Part) -> bytes:
        key = _clients_key(part, self.public)
        totals = part.notes.pop((self.tag, "totals"))
        covered = part.notes.pop((self.tag, "covered"))
        products = {}
        for peer, own in totals.items():
            if covered[peer] != len(part.notes[self.tag]):
                raise Refused(f'client "{part.client}" gives out no products of only some rows')
            fresh = [key.rerandomise(ciphertext) for ciphertext in own]
            sealed, blinds = seal_for_decryption(part.site.seat, key, fresh)
            products[peer] = _Products(sealed, key.write_plaintexts(blinds))
        return to_bytes(products)
