"""The compiled loops of DP-SGD. They skip zeros, which one-hot columns and ReLUs are full of.

BLAS rounds a row differently as the rows around it change, and one such rounding can flip a ReLU.
These loops take each row alone, in the order written: without `fastmath`, the compiler may neither
reorder nor fuse their operations. They check no index, so callers must check the shapes.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import njit

from fedps.dp.simd import add_multiple, add_squares, load, lowest_bit, store

# A mask has a bit for each of this many values, which is set unless the value is zero.
_MASK_BITS = 64
# The sums of this many rows stay in the processor's cache.
_TILE_ROWS = 128
# Working arrays are padded with zeros to a multiple of this width.
_FEWEST_LANES = 8


def _compiled(function: Callable[..., Any]) -> Any:
    try:
        return njit(cache=True, nogil=True)(function)
    except RuntimeError:
        # numba found no folder that it may write to, so each process compiles for itself.
        return njit(nogil=True)(function)


def _strip_adder(lanes: int) -> Any:
    """Makes a function that adds `factors @ matrix` to `sums`, in strips of `lanes` columns.

    It starts at `column`, and returns the first one that is left for a narrower strip.
    """

    @njit
    def add_strips(sums: Any, factors: Any, masks: Any, matrix: Any, column: int) -> int:
        while column + lanes <= sums.shape[1]:
            for row in range(len(masks)):
                total, mask = load(sums, row, column, lanes), masks[row]
                while mask:
                    k = lowest_bit(mask)
                    total = add_multiple(total, factors[row, k], load(matrix, k, column, lanes))
                    mask &= mask - np.uint64(1)
                store(sums, row, column, total)
            column += lanes
        return column

    return add_strips


# The widest strip, of 64 float32 or 32 float64, fills half of AVX2's registers.
_add_64, _add_32, _add_16, _add_8 = map(_strip_adder, (64, 32, 16, _FEWEST_LANES))


@njit(inline="always")
def _padded(width: int) -> int:
    return (width + _FEWEST_LANES - 1) // _FEWEST_LANES * _FEWEST_LANES


@_compiled
def multiply(
    units: np.ndarray, matrix: np.ndarray, bias: np.ndarray, floor: np.float32, out: np.ndarray
) -> None:
    """Sets `out` to `units @ matrix + bias`, or to `floor` where that is less."""
    n_in, n_out = matrix.shape
    padded = np.zeros((n_in, _padded(n_out)), np.float32)
    for i in range(n_in):
        for j in range(n_out):
            padded[i, j] = matrix[i, j]
    sums = np.zeros((_TILE_ROWS, _padded(n_out)), np.float32)
    for start in range(0, len(units), _TILE_ROWS):
        tile = out[start : start + _TILE_ROWS]
        masks = np.empty(len(tile), np.uint64)
        for row in range(len(tile)):
            for j in range(n_out):
                sums[row, j] = bias[j]
        for first in range(0, n_in, _MASK_BITS):
            factors, weights = units[start:, first : first + _MASK_BITS], padded[first:]
            for row in range(len(tile)):
                mask = np.uint64(0)
                for k in range(factors.shape[1]):
                    is_set = units[np.uint64(start + row), np.uint64(first + k)] != 0
                    mask |= np.uint64(is_set) << np.uint64(k)
                masks[row] = mask
            column = _add_64(sums, factors, masks, weights, np.int64(0))
            column = _add_16(sums, factors, masks, weights, column)
            _add_8(sums, factors, masks, weights, column)
        for row in range(len(tile)):
            for j in range(n_out):
                tile[row, j] = floor if sums[row, j] < floor else sums[row, j]


@_compiled
def square_norms(units: np.ndarray, out: np.ndarray) -> None:
    """Sets `out` to each row's sum of squares, which in float64 can neither overflow nor vanish."""
    width = units.shape[1]
    zeros, parts = np.zeros((1, 4)), np.empty((1, 4))
    for row in range(len(units)):
        total = load(zeros, 0, 0, 4)
        for column in range(0, width - 3, 4):
            total = add_squares(total, load(units, row, column, 4))
        store(parts, 0, 0, total)
        out[row] = (parts[0, 0] + parts[0, 1]) + (parts[0, 2] + parts[0, 3])
        for column in range(width - width % 4, width):
            out[row] += np.float64(units[row, column]) ** 2


@_compiled
def add_outer_products(
    total: np.ndarray,
    inputs: np.ndarray,
    input_scales: np.ndarray,
    errors: np.ndarray,
    error_scales: np.ndarray,
) -> None:
    """Adds each row's inputs times its errors, both scaled and then rounded towards zero.

    All must be finite. If `total` has one more row than there are inputs, its input is 1. Every
    term is a whole number, so their sum is exact while it stays below 2**53.
    """
    n_in, n_out = total.shape
    sums, masks = np.zeros((n_in, _padded(n_out))), np.empty(n_in, np.uint64)
    input_digits = np.zeros((_MASK_BITS, n_in))
    # Rows that lie a power of two apart would push each other out of the cache.
    error_digits = np.zeros((_MASK_BITS, _padded(n_out) + _FEWEST_LANES))
    for start in range(0, len(inputs), _MASK_BITS):
        for i in range(n_in):
            masks[i] = 0
        for k in range(min(_MASK_BITS, len(inputs) - start)):
            row, bit = np.uint64(start + k), np.uint64(1) << np.uint64(k)
            input_scale, error_scale = input_scales[row], error_scales[row]
            for j in range(n_out):
                error_digits[k, j] = np.trunc(errors[row, j] * error_scale)
            for i in range(inputs.shape[1]):
                digit = np.trunc(inputs[row, i] * input_scale)
                input_digits[k, i] = digit
                masks[i] |= bit if digit else np.uint64(0)
            if n_in > inputs.shape[1]:
                input_digits[k, -1] = np.trunc(input_scale)
                masks[-1] |= bit
        column = _add_32(sums, input_digits.T, masks, error_digits, np.int64(0))
        column = _add_16(sums, input_digits.T, masks, error_digits, column)
        _add_8(sums, input_digits.T, masks, error_digits, column)
    for i in range(n_in):
        for j in range(n_out):
            total[i, j] += np.int64(sums[i, j])
