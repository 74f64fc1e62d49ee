"""BFV encryption (Brakerski, 2012; Fan and Vercauteren, 2012), from Microsoft SEAL through TenSEAL.

SEAL makes keys, encrypts and decrypts. It seeds its generator from the operating system for each
encryption. Keys and ciphertexts travel as bare residues: SEAL's own format is compressed to a
varying length, and it has no call that floods noise.

A plaintext is an array of shape (2, `DEGREE`): integers modulo each of the two `PLAIN_MODULI`.
"""

import math
import os
import struct
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from privacy.errors import ProtocolError

DEGREE = 8192
# Primes that are 1 modulo 2·DEGREE. Ciphertexts use two, and the key a third. Its 152 bits are
# well within the 218 that the Homomorphic Encryption Standard allows for 128-bit security.
PLAIN_MODULI = (0xFFFFFFFD8001, 0xFFFFFFFFC001)
MODULI = (0xFFFFFFFFFFE8001, 0xFFFFFFFFFFFC001)
_KEY_MODULI = (*MODULI, 0xFFF88001)
SECRET_BYTES = 64

# Decryption is right while the noise is below q/2t, about 2**71. The flood takes up half of that,
# and each encryption adds less than 2**13 at worst.
FLOOD_BITS = 71

_WORD = np.dtype("<u8")
_CIPHERTEXT = (len(PLAIN_MODULI), 2, len(MODULI), DEGREE)
CIPHERTEXT_BYTES = math.prod(_CIPHERTEXT) * _WORD.itemsize
_HEADER = struct.Struct("<HBBBBHQ")
_CODECS = {0: None, 2: "zstd"}


def seal() -> Any:
    """TenSEAL's bindings. ValueError if they are not installed."""
    try:
        from tenseal import sealapi
    except ImportError as error:
        raise ValueError(
            "BFV needs the package tenseal, which has wheels for Python 3.11 to 3.14. Install "
            "FedPS with its extra `lattice`, or use Paillier() or Committee()."
        ) from error
    return sealapi


class PublicKey:
    """One key serves both plaintext moduli, since a BFV key does not depend on them."""

    def __init__(self, data: bytes, sender: str) -> None:
        residues = _read(data, (2, len(_KEY_MODULI), DEGREE), _KEY_MODULI, sender)
        self._encryptors = []
        with _scratch_file() as path:
            for context in _contexts():
                key = _load(seal().PublicKey(), context, residues, path)
                self._encryptors.append(seal().Encryptor(context, key))

    def encrypt(self, plaintexts: np.ndarray) -> np.ndarray:
        ciphertexts = np.empty((len(plaintexts), *_CIPHERTEXT), _WORD)
        plain, cipher = seal().Plaintext(), seal().Ciphertext()
        with _scratch_file() as path:
            for i, context in enumerate(_contexts()):
                encoder = seal().BatchEncoder(context)
                for values, place in zip(plaintexts[:, i], ciphertexts[:, i], strict=True):
                    encoder.encode(values.tolist(), plain)
                    self._encryptors[i].encrypt(plain, cipher)
                    place[:] = _residues(cipher, place.shape, path)
        return ciphertexts


class PrivateKey:
    """The key that SEAL expands from `secret`, which is `SECRET_BYTES` of the system's randomness.

    SEAL stores keys only in files, and this way the private one never reaches a file.
    """

    def __init__(self, secret: bytes) -> None:
        factory = seal().Blake2xbPRNGFactory(np.frombuffer(secret, _WORD).tolist())
        generators = [seal().KeyGenerator(_context(t, factory)) for t in PLAIN_MODULI]
        self._keys = [generator.secret_key() for generator in generators]

    def public_bytes(self) -> bytes:
        # Not under the factory above, which would draw the public key from the secret's stream.
        key = seal().PublicKey()
        seal().KeyGenerator(_contexts()[0], self._keys[0]).create_public_key(key)
        with _scratch_file() as path:
            return _residues(key, (2, len(_KEY_MODULI), DEGREE), path).tobytes()

    def decrypt(self, ciphertexts: np.ndarray) -> np.ndarray:
        plaintexts = np.empty((len(ciphertexts), len(PLAIN_MODULI), DEGREE), _WORD)
        plain = seal().Plaintext()
        with _scratch_file() as path:
            for i, (context, key) in enumerate(zip(_contexts(), self._keys, strict=True)):
                encoder, decryptor = seal().BatchEncoder(context), seal().Decryptor(context, key)
                for residues, place in zip(ciphertexts[:, i], plaintexts[:, i], strict=True):
                    decryptor.decrypt(_load(seal().Ciphertext(), context, residues, path), plain)
                    place[:] = encoder.decode_uint64(plain)
        return plaintexts


def add(total: np.ndarray, terms: Iterable[np.ndarray]) -> None:
    """Add ciphertexts to `total`, which then encrypts the sum of the plaintexts."""
    moduli = _column(MODULI)
    for term in terms:
        total += term
        # Below the modulus the difference wraps around, and so is the larger.
        np.minimum(total, total - moduli, out=total)


def flood(ciphertexts: np.ndarray) -> None:
    """Add noise that is uniform over 2**`FLOOD_BITS` values to each coefficient."""
    first = ciphertexts[:, :, 0]
    shape = (*first.shape[:2], 1, DEGREE)
    high, low = (random_bits(shape, bits).astype(object) for bits in (FLOOD_BITS - 32, 32))
    noise = (high << 32) + low - (1 << (FLOOD_BITS - 1))
    add(first, [(noise % _column(MODULI).astype(object)).astype(_WORD)])


def random_bits(shape: tuple[int, ...], bits: int) -> np.ndarray:
    """Uniform integers of up to 64 `bits`, from the operating system."""
    words = np.frombuffer(os.urandom(_WORD.itemsize * math.prod(shape)), _WORD)
    return words.reshape(shape) >> np.uint64(64 - bits)


def random_plaintexts(count: int) -> np.ndarray:
    bits = max(PLAIN_MODULI).bit_length()
    values = random_bits((count, len(PLAIN_MODULI), DEGREE), bits)
    while True:
        rejected = values >= _column(PLAIN_MODULI)
        if not rejected.any():
            return values
        values[rejected] = random_bits((int(rejected.sum()),), bits)


def subtract_plaintexts(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    return (left + _column(PLAIN_MODULI) - right) % _column(PLAIN_MODULI)


def read_ciphertexts(data: bytes, count: int, sender: str) -> np.ndarray:
    return _read(data, (count, *_CIPHERTEXT), MODULI, sender)


def read_plaintexts(data: bytes, count: int, sender: str) -> np.ndarray:
    return _read(data, (count, len(PLAIN_MODULI), DEGREE), PLAIN_MODULI, sender)


def _read(data: bytes, shape: tuple[int, ...], moduli: tuple[int, ...], sender: str) -> np.ndarray:
    size = math.prod(shape) * _WORD.itemsize
    if len(data) != size:
        raise ProtocolError(f'"{sender}" sent {len(data)} bytes; {size} were expected')
    residues = np.frombuffer(data, _WORD).reshape(shape)
    if (residues >= _column(moduli)).any():
        raise ProtocolError(f'"{sender}" sent a number that does not fit its BFV modulus')
    return residues


def _column(moduli: tuple[int, ...]) -> np.ndarray:
    return np.array(moduli, _WORD)[:, None]


@cache
def _contexts() -> tuple[Any, ...]:
    return tuple(_context(modulus) for modulus in PLAIN_MODULI)


def _context(plain_modulus: int, factory: Any = None) -> Any:
    parameters = seal().EncryptionParameters(seal().SCHEME_TYPE.BFV)
    parameters.set_poly_modulus_degree(DEGREE)
    parameters.set_coeff_modulus([seal().Modulus(prime) for prime in _KEY_MODULI])
    parameters.set_plain_modulus(seal().Modulus(plain_modulus))
    if factory is not None:
        parameters.set_random_generator(factory)
    return seal().SEALContext(parameters, False, seal().SEC_LEVEL_TYPE.TC128)


@contextmanager
def _scratch_file() -> Iterator[Path]:
    """The bindings read and write only files. Only public keys and ciphertexts go through here."""
    with tempfile.TemporaryDirectory(prefix="fedps-") as folder:
        yield Path(folder) / "polynomials"


def _residues(item: Any, shape: tuple[int, ...], path: Path) -> np.ndarray:
    """The polynomials of a ciphertext or public key, which end its serialised form."""
    import pyarrow

    item.save(str(path))
    saved = path.read_bytes()
    # Some file systems flush a file that is overwritten.
    path.unlink()
    codec = _CODECS[_HEADER.unpack_from(saved)[4]]
    body = pyarrow.input_stream(memoryview(saved)[_HEADER.size :], compression=codec).read()
    return np.frombuffer(body[-math.prod(shape) * _WORD.itemsize :], _WORD).reshape(shape)


def _load(item: Any, context: Any, residues: np.ndarray, path: Path) -> Any:
    """Fill a ciphertext or public key, by way of SEAL 4's uncompressed format."""
    is_key = isinstance(item, seal().PublicKey)
    level = context.key_parms_id() if is_key else context.first_parms_id()
    # After the level: whether it is in NTT form, three sizes, a scale and a correction factor.
    fields = struct.pack("<4Q?3QdQ", *level, is_key, 2, DEGREE, residues.shape[1], 1.0, 1)
    array = _framed(struct.pack("<Q", residues.size) + residues.tobytes())
    path.write_bytes(_framed(fields + array))
    item.load(context, str(path))
    path.unlink()
    return item


def _framed(body: bytes) -> bytes:
    own = seal().Serialization.SEALHeader()
    size = _HEADER.size + len(body)
    version = own.version_major, own.version_minor
    return _HEADER.pack(own.magic, _HEADER.size, *version, 0, 0, size) + body
