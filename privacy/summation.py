"""Add a researcher's own vectors under a mechanism."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from privacy.masking.aggregation import Masking
from privacy.mechanism import Mechanism
from privacy.quorum import check_count
from privacy.simulation import Simulation
from privacy.vector import Block, Vector

_LIMB_BITS = 32
_MAX_BITS = 1 << 16


def secure_sum(
    vectors: Sequence[Any] | Mapping[str, Any],
    mechanism: Mechanism | None = None,
    *,
    bits: int | None = None,
    fraction_bits: int = 64,
    sensitivity: float | None = None,
    rho: float | None = None,
) -> np.ndarray:
    """Add one array for each client, under a mechanism.

    Integers add exactly. If any value is a float, each is rounded to a multiple of
    2**-`fraction_bits`, those add exactly, and the total is rounded once to float64.

    Parameters
    ----------
    vectors : sequence or mapping of array-like
        The clients' arrays, in order or by name. All have one shape.
    mechanism : Mechanism, default Masking()
        How they are added. A noisy one takes only integers.
    bits : int, optional
        The public width of one signed value, its fraction included. By default it follows the types
        and never the values: 64 for NumPy integers (65 for uint64), 256 for Python integers, and 64
        + `fraction_bits` for floats. Totals get spare bits and cannot wrap.
    fraction_bits : int, default 64
        How many binary places of a float are kept.
    sensitivity : float, optional
        For a noisy mechanism: a vector's L2 sensitivity to one row, which the caller vouches for.
    rho : float, optional
        For a noisy mechanism: the budget to spend, in zero-concentrated DP. Each call starts with a
        fresh budget, so add up the calls yourself.

    Returns
    -------
    numpy.ndarray
        int64, or Python integers where int64 would not hold the total. Floats and noisy sums give
        float64.

    Raises
    ------
    ValueError
        If the shapes differ, a value does not fit in `bits`, or a noisy sum lacks its options.
    BudgetExceeded
        If `rho` is more than the mechanism's budget.

    Examples
    --------
    >>> from privacy import secure_sum
    >>> secure_sum([[1, -2], [10, 20]]).tolist()
    [11, 18]
    """
    mechanism = Masking() if mechanism is None else mechanism
    if not isinstance(mechanism, Mechanism):
        raise ValueError(f"expected a mechanism such as Masking(), not {mechanism!r}")
    check_count("bits", bits, 2)
    check_count("fraction_bits", fraction_bits, 0)
    if not isinstance(vectors, Mapping):
        vectors = {f"client-{i}": vector for i, vector in enumerate(vectors)}
    simulation = Simulation(mechanism, list(vectors))
    arrays = {name: _as_numbers(name, vector) for name, vector in vectors.items()}
    first = next(iter(arrays.values()))
    has_floats = any(array.dtype.kind == "f" for array in arrays.values())
    if mechanism.noisy and (has_floats or sensitivity is None or rho is None):
        raise ValueError("a noisy sum needs integers, with their `sensitivity` and a `rho`")
    if bits is None:
        bits = 64 + fraction_bits if has_floats else max(map(_type_bits, arrays.values()))
    if max(bits, fraction_bits) > _MAX_BITS:
        raise ValueError(f"bits and fraction_bits must be at most {_MAX_BITS}")

    headroom = (len(arrays) - 1).bit_length()
    n_limbs = math.ceil((bits + headroom) / _LIMB_BITS)
    block = Block(first.size, n_limbs * _LIMB_BITS, sensitivity, rho)
    shift = fraction_bits if has_floats else 0
    packed = {}
    for name, array in arrays.items():
        if array.shape != first.shape:
            raise ValueError(f'client "{name}" has shape {array.shape}, the first {first.shape}')
        packed[name] = _encode(name, array.ravel(), block, bits, shift)
    (total,) = simulation.sum(packed).values
    if has_floats:
        total = np.array([_to_float(value, shift) for value in total.tolist()], float)
    elif total.dtype == object and all(-(2**63) <= value < 2**63 for value in total):
        total = total.astype(np.int64)
    return total.reshape(first.shape)


def _as_numbers(name: str, vector: Any) -> np.ndarray:
    """A numeric array. Lists go through objects, since NumPy would round 2**63 beside -1."""
    array = np.asarray(vector, None if hasattr(vector, "dtype") else object)
    if array.dtype.kind in "biuf":
        return array
    if array.dtype == object:
        if all(isinstance(value, int | np.integer | np.bool_) for value in array.flat):
            return np.array([int(value) for value in array.flat], object).reshape(array.shape)
        if all(isinstance(value, int | float | np.integer | np.floating) for value in array.flat):
            with suppress(OverflowError):
                return array.astype(float)
    raise ValueError(f'client "{name}" must hold a regular array of integers or floats')


def _type_bits(array: np.ndarray) -> int:
    if array.dtype == object:
        return 256
    return 65 if array.dtype == np.uint64 else 64


def _encode(name: str, values: np.ndarray, block: Block, bits: int, shift: int) -> Vector:
    if values.dtype.kind == "f":
        with np.errstate(over="ignore"):
            values = np.rint(np.ldexp(values.astype(float), shift))
        if not np.isfinite(values).all():
            raise ValueError(
                f'client "{name}" has a value that is NaN, or not finite once scaled by '
                f"2**{shift}. Remove it, or lower `fraction_bits`."
            )
    elif shift:
        values = values.astype(object) * (1 << shift)
    limit = 1 << (bits - 1)
    if len(values) and not -limit <= int(values.min()) <= int(values.max()) < limit:
        raise ValueError(f'client "{name}" has a value beyond {bits} signed bits; raise `bits`')
    if values.dtype.kind != "f":
        return Vector.of([block], [values])
    # Each step is exact: scaling by a power of two, and a difference that is below 2**32.
    limbs = np.empty((len(values), block.bits // _LIMB_BITS), "<u4")
    for position in range(limbs.shape[1]):
        higher = np.floor(values / 2.0**_LIMB_BITS)
        limbs[:, position] = values - higher * 2.0**_LIMB_BITS
        values = higher
    return Vector((block,), limbs.tobytes())


def _to_float(value: int, shift: int) -> float:
    try:
        return value / (1 << shift)
    except OverflowError:
        raise ValueError("the total is too large for a float") from None
