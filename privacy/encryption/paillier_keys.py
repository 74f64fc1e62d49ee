"""Paillier keys, and arithmetic on ciphertexts.

Encryption follows Damgård, Jurik and Nielsen (2010): the random factor is a power of one public
base, so tables can speed it up. The ciphertexts are ordinary Paillier ones, and `phe` decrypts.
"""

import secrets
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Self

import gmpy2
import msgspec
import numpy as np
from gmpy2 import mpz

from privacy.errors import ProtocolError

if TYPE_CHECKING:
    import phe

MIN_KEY_BITS = 2048
MAX_KEY_BITS = 8192


@dataclass(frozen=True)
class PublicKey:
    """The modulus `n`, and `base` = (−x²)ⁿ mod n². Plaintexts are integers modulo `n`."""

    n: mpz
    base: mpz

    @cached_property
    def n_squared(self) -> mpz:
        return self.n * self.n

    @property
    def bits(self) -> int:
        return self.n.bit_length()

    @property
    def plaintext_bytes(self) -> int:
        return self.bits // 8

    @property
    def ciphertext_bytes(self) -> int:
        return self.bits // 4

    def to_bytes(self) -> bytes:
        return self.write_plaintexts([self.n]) + self.write_ciphertexts([self.base])

    @classmethod
    def from_bytes(cls, data: bytes, bits: int) -> Self:
        """Read a key, which must have the agreed number of `bits`."""
        n = mpz.from_bytes(data[: bits // 8], "little")
        base = mpz.from_bytes(data[bits // 8 :], "little")
        if len(data) != 3 * bits // 8 or n.bit_length() != bits or not 1 < base < n * n - 1:
            raise ProtocolError(f"expected a Paillier public key of {bits} bits")
        return cls(n, base)

    def encrypt(self, plaintexts: Sequence[int | mpz]) -> list[mpz]:
        exponent_bits = self.bits // 2
        powers = _powers(self.base, self.n_squared, exponent_bits)
        factors = powers.of([secrets.randbits(exponent_bits) for _ in plaintexts])
        return [self.shift(*pair) for pair in zip(factors, plaintexts, strict=True)]

    def add(self, ciphertexts: Iterable[mpz]) -> mpz:
        """An encryption of the plaintexts' sum."""
        total = mpz(1)
        for ciphertext in ciphertexts:
            total = total * ciphertext % self.n_squared
        return total

    def shift(self, ciphertext: mpz, constant: int | mpz) -> mpz:
        """An encryption of the plaintext plus `constant`."""
        return ciphertext * (1 + constant % self.n * self.n) % self.n_squared

    def multiply(self, ciphertext: mpz, factor: int | mpz) -> mpz:
        """An encryption of the plaintext times `factor`, which may be negative."""
        return gmpy2.powmod(ciphertext, factor, self.n_squared)

    def rerandomise(self, ciphertext: mpz) -> mpz:
        """The same plaintext, with no trace of how the ciphertext was computed.

        A short exponent would not do: it looks random only to those who cannot factor `n`.
        """
        uniform = 1 + secrets.randbelow(int(self.n) - 1)
        return self.add([ciphertext, gmpy2.powmod(uniform, self.n, self.n_squared)])

    def write_ciphertexts(self, ciphertexts: Iterable[mpz]) -> bytes:
        return b"".join(c.to_bytes(self.ciphertext_bytes, "little") for c in ciphertexts)

    def write_plaintexts(self, plaintexts: Iterable[int | mpz]) -> bytes:
        return b"".join(p.to_bytes(self.plaintext_bytes, "little") for p in plaintexts)

    def read_ciphertexts(self, data: bytes, count: int, sender: str) -> list[mpz]:
        return _read(data, count, self.ciphertext_bytes, range(1, self.n_squared), sender)

    def read_plaintexts(self, data: bytes, count: int, sender: str) -> list[mpz]:
        return _read(data, count, self.plaintext_bytes, range(self.n), sender)


def _read(data: bytes, count: int, width: int, valid: range, sender: str) -> list[mpz]:
    if len(data) != count * width:
        raise ProtocolError(f'"{sender}" sent {len(data)} bytes; {count * width} were expected')
    numbers = [mpz.from_bytes(data[at : at + width], "little") for at in range(0, len(data), width)]
    if not all(valid.start <= number < valid.stop for number in numbers):
        raise ProtocolError(f'"{sender}" sent a number that does not fit the Paillier key')
    return numbers


class _StoredKey(msgspec.Struct):
    version: int
    p: bytes
    q: bytes
    public: bytes


class PrivateKey:
    """The factors of a `public` key."""

    def __init__(self, public: PublicKey, p: int, q: int) -> None:
        self.public = public
        self._factors = p, q

    @classmethod
    def generate(cls, bits: int) -> Self:
        p = _prime(bits // 2)
        q = _prime(bits // 2, partner=p)
        n = mpz(p) * q
        x = 1 + secrets.randbelow(int(n) - 1)
        return cls(PublicKey(n, gmpy2.powmod(-x * x % n, n, n * n)), p, q)

    def to_bytes(self) -> bytes:
        p, q = (factor.to_bytes(self.public.bits // 16, "little") for factor in self._factors)
        return msgspec.json.encode(_StoredKey(1, p, q, self.public.to_bytes()))

    @classmethod
    def from_bytes(cls, data: bytes, bits: int) -> Self:
        try:
            stored = msgspec.json.decode(data, type=_StoredKey)
            public = PublicKey.from_bytes(stored.public, bits)
            p, q = (int.from_bytes(factor, "little") for factor in (stored.p, stored.q))
            if stored.version == 1 and p * q == public.n:
                return cls(public, p, q)
        except (msgspec.DecodeError, ValueError):
            pass
        raise ValueError("the Paillier key is damaged, or from a newer release")

    @cached_property
    def _phe(self) -> "phe.PaillierPrivateKey":
        # phe is under the GPLv3, so only a program that decrypts loads it.
        import phe

        return phe.PaillierPrivateKey(phe.PaillierPublicKey(int(self.public.n)), *self._factors)

    def decrypt(self, ciphertexts: Iterable[mpz]) -> list[int]:
        return [self._phe.raw_decrypt(int(ciphertext)) for ciphertext in ciphertexts]


def _prime(bits: int, partner: int = 3) -> int:
    """A prime that is 3 mod 4, with gcd(prime − 1, partner − 1) = 2.

    Its two top bits are set, so that the product of two has the full length.
    """
    # Two gcds, the cheaper first, spare about nine candidates in ten the primality test.
    small, larger = gmpy2.primorial(100), gmpy2.primorial(20_000)
    while True:
        candidate = secrets.randbits(bits) | (0b11 << (bits - 2)) | 0b11
        if (
            gmpy2.gcd(candidate, small) == 1
            and gmpy2.gcd(candidate - 1, partner - 1) == 2
            and gmpy2.gcd(candidate, larger) == 1
            and gmpy2.is_prime(candidate, 30)
        ):
            return candidate


class FixedBasePowers:
    """Powers of one base by the comb method of Lim and Lee (1994).

    Each table holds the products of all subsets of a few widely spaced squarings of the base, its
    "teeth". The tables grow with the work that has been asked for so far.
    """

    _TABLES = 8
    _MAX_TEETH = 12  # 25 MB for a key of 3,072 bits

    def __init__(self, base: mpz, modulus: mpz, exponent_bits: int) -> None:
        self._base, self._modulus, self._exponent_bits = base, modulus, exponent_bits
        self._tables: list[list[mpz]] = []
        self._teeth = self._asked = 0

    def of(self, exponents: Sequence[int]) -> list[mpz]:
        self._asked += len(exponents)
        if self._asked <= 2:
            return [gmpy2.powmod(self._base, exponent, self._modulus) for exponent in exponents]
        teeth = min(range(1, self._MAX_TEETH + 1), key=self._multiplications)
        # Rebuilding for every extra tooth would cost more than it saves.
        if teeth >= min(self._teeth + 2, self._MAX_TEETH) and teeth != self._teeth:
            self._tables = self._build(teeth)
            self._teeth = teeth
        return [self._power(exponent, self._tables) for exponent in exponents]

    def _spacing(self, teeth: int) -> int:
        return -(-self._exponent_bits // (teeth * self._TABLES))

    def _multiplications(self, teeth: int) -> int:
        return (self._TABLES << teeth) + self._asked * self._spacing(teeth) * (self._TABLES + 1)

    def _build(self, teeth: int) -> list[list[mpz]]:
        tables, tooth = [], self._base
        for _ in range(self._TABLES):
            table = [mpz(1)]
            for _ in range(teeth):
                table += [entry * tooth % self._modulus for entry in table]
                tooth = gmpy2.powmod(tooth, 1 << self._spacing(teeth), self._modulus)
            tables.append(table)
        return tables

    def _power(self, exponent: int, tables: list[list[mpz]]) -> mpz:
        # Another thread may replace the tables meanwhile, so their shape is read from themselves.
        teeth = len(tables[0]).bit_length() - 1
        packed = exponent.to_bytes(self._TABLES * teeth * self._spacing(teeth) // 8, "little")
        bits = np.unpackbits(np.frombuffer(packed, np.uint8), bitorder="little")
        subsets = (1 << np.arange(teeth)) @ bits.reshape(self._TABLES, teeth, -1)
        modulus = self._modulus
        power = mpz(1)
        for column in subsets.T[::-1].tolist():
            power = power * power % modulus
            for table, subset in zip(tables, column, strict=True):
                power = power * table[subset] % modulus
        return power


_powers = lru_cache(maxsize=4)(FixedBasePowers)
