"""Compressors: an update as integers of a few bits, in a way that commutes with a secure sum.

The built-in one rotates and then rounds, as in Bonawitz et al. (2019). Its signs and its rounding
protect nobody, so they come from the run's seed, and a run repeats exactly. A total that outgrows
the range adds error to its own round, and makes the next step larger.

Plain, Masking and Committee carry `bits` for each value. Paillier and BFV add log₂ of the number of
clients for carries, in place of the guard bits that an uncompressed value needs. A mechanism
without `packs_bits` rounds up to whole bytes.
"""

import inspect
import zlib
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pkgutil import resolve_name

import numpy as np
from scipy import fft

from ..config import Training
from .shards import Stream

FULL_BITS = 32
# A rotated total is close to normal, so it passes this many deviations in 7 values of a million.
DEVIATIONS = 4.5


@dataclass(frozen=True)
class Plan:
    """What every party knows of one vector's sum in one round.

    Parameters
    ----------
    length : int
        How many floats a client has.
    bits : int
        The integers add modulo 2**`bits`, and the total is read as signed.
    step : float
        What the integer 1 may stand for, if a rotated total is to fit.
    n_clients : int
        How many clients are asked. Fewer may answer.
    seed : int
        The run's seed.
    position : tuple of int
        The round's number, and the vector's place among those that a client sends.
    """

    length: int
    bits: int
    step: float
    n_clients: int
    seed: int = 0
    position: tuple[int, int] = (0, 0)

    def public_rng(self, purpose: str) -> np.random.Generator:
        """A generator that gives every party the same draws, and new ones in each round.

        Parameters
        ----------
        purpose : str
            Any name. Different ones give independent draws.

        Returns
        -------
        numpy.random.Generator
        """
        return Stream.PUBLIC_COMPRESSION.rng(
            self.seed, *self.position, zlib.crc32(purpose.encode())
        )


class Compressor(ABC):
    """Encodes each client's update as integers, and decodes their total. It keeps no state."""

    @abstractmethod
    def encode(self, update: np.ndarray, plan: Plan, rng: np.random.Generator) -> np.ndarray:
        """One client's part.

        Parameters
        ----------
        update : numpy.ndarray
            `plan.length` floats, already multiplied by the client's weight.
        plan : Plan
            What all parties know.
        rng : numpy.random.Generator
            For draws that differ between clients.

        Returns
        -------
        numpy.ndarray
            Integers, equally many at every client. They may be wider than `plan.bits`, as long as
            their total is not.
        """

    @abstractmethod
    def decode(self, total: np.ndarray, plan: Plan) -> np.ndarray:
        """The server's part.

        Parameters
        ----------
        total : numpy.ndarray
            The sum of the clients' integers.
        plan : Plan
            What all parties know.

        Returns
        -------
        numpy.ndarray
            `plan.length` floats: an estimate of the sum of the updates.
        """


class Rounding(Compressor):
    """Rounds each value up or down to a multiple of the step, at odds that leave no bias."""

    def encode(self, update: np.ndarray, plan: Plan, rng: np.random.Generator) -> np.ndarray:
        return np.floor(update / plan.step + rng.random(len(update))).astype(np.int64)

    def decode(self, total: np.ndarray, plan: Plan) -> np.ndarray:
        return total * plan.step


class Rotation(Compressor):
    """Spreads an update evenly over its values, by public random signs and a DCT.

    Parameters
    ----------
    inner : Compressor
        It compresses the rotated update.
    """

    def __init__(self, inner: Compressor) -> None:
        self.inner = inner

    def encode(self, update: np.ndarray, plan: Plan, rng: np.random.Generator) -> np.ndarray:
        return self.inner.encode(fft.dct(update * _signs(plan), norm="ortho"), plan, rng)

    def decode(self, total: np.ndarray, plan: Plan) -> np.ndarray:
        return fft.idct(self.inner.decode(total, plan), norm="ortho") * _signs(plan)


def _signs(plan: Plan) -> np.ndarray:
    return 2 * plan.public_rng("signs").integers(2, size=plan.length, dtype=np.int8) - 1


def step_for(total: np.ndarray, bits: int) -> float:
    """The step at which a total like this one fits in `bits`, once it is rotated."""
    spread = np.sqrt(np.mean(np.square(total)))
    # Half of the bits beyond 8 are kept spare, for a total that is larger than the last.
    spare_bits = max(bits - 8, 0) / 2
    return float(DEVIATIONS * spread / 2 ** (bits - spare_bits - 1))


def encoded(
    compressor: Compressor, update: np.ndarray, plan: Plan, rng: np.random.Generator
) -> np.ndarray:
    integers = np.asarray(compressor.encode(update, plan, rng))
    if integers.ndim != 1 or integers.dtype.kind not in "iu":
        raise ValueError(
            f"the compressor's encode() must give a flat array of integers, not "
            f"{integers.dtype} of shape {integers.shape}"
        )
    return integers


def decoded(compressor: Compressor, total: np.ndarray, plan: Plan) -> np.ndarray:
    estimate = np.asarray(compressor.decode(total, plan), np.float64)
    if estimate.shape != (plan.length,) or not np.isfinite(estimate).all():
        raise ValueError(f"the compressor's decode() must give {plan.length} finite floats")
    return estimate


def build_compressor(training: Training) -> Compressor | None:
    """The compressor that `training` asks for, or None if updates travel at full width."""
    table = training.compressor
    if table is None:
        return Rotation(Rounding()) if training.bits < FULL_BITS else None
    options = {"use": table} if isinstance(table, str) else dict(table)
    name = options.pop("use", None)
    if name == "rotation" and not options:
        return Rotation(Rounding())
    if not isinstance(name, str) or ":" not in name:
        raise ValueError(
            f'training.compressor must be "rotation", "module:Class", or a table with that class '
            f'as "use" and its options, not {table!r}'
        )
    try:
        found = resolve_name(name)
        if not (inspect.isclass(found) and issubclass(found, Compressor)):
            raise TypeError("it is not a subclass of Compressor")
        return found(**options)
    except (ImportError, AttributeError, TypeError, ValueError) as error:
        raise ValueError(
            f"cannot use the compressor {name!r}: {error}. Its module must be installed or on "
            f"PYTHONPATH, and it must take the other keys of training.compressor as options."
        ) from error
