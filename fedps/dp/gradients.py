"""A step of DP-SGD (Abadi et al., 2016): the sum of clipped gradients over a secret sample.

Each row's gradient is computed from that row alone, clipped, and rounded towards zero. The rows'
whole vectors then add exactly, so no rounding lets one row change what another adds.

Arrays have a row for each of the table's rows. Functions import the kernels when they run, since
numba takes a while to load and most fits do without it.
"""

import math
from collections.abc import Iterator

import numpy as np
import scipy.sparse as sp

from fedps.core.training import Network
from fedps.dp.views import GuardedTarget
from fedps.protocol.requests import SampledQuery
from fedps.protocol.rows import Rows
from fedps.statistics.categories.lenient_names import places_in
from fedps.statistics.linear.gradients import ACTIVATIONS, output_errors

# A clipped row's norm, as its terms are summed. A block's sum stays far below 2**53.
_NORM = 2**32
# Each layer's inputs are scaled to this norm, which leaves as many digits for its errors.
_INPUT_NORM = 2**16
# Covers the rounding of a norm in float64, in layers of up to a billion units.
_MARGIN = 1 - 1e-6
# A block has about this many units in all its rows, so that it stays in the processor's cache.
_BLOCK_UNITS = 2**19
_FEWEST_BLOCK_ROWS = 128


class ClippedGradients(SampledQuery, tag="fedps/clipped-gradients"):
    """A row adds zero if its class is not among the network's, or a value is not finite."""

    reveals = "at each step, the sum of the clipped gradients of a secret sample of the rows"
    # Only a session without noise needs it.
    disclosure = "needs consent"
    bits = 32

    network: Network
    weights: np.ndarray
    clip: float

    @property
    def length(self) -> int:
        return self.network.size

    @property
    def unit(self) -> int:  # type: ignore[override]
        """What stands for `clip`: a power of two, at least 256 times the rounding error."""
        return 256 << (math.isqrt(self.length)).bit_length()

    @property
    def sensitivity(self) -> float:
        # Rounding the sum moves each slot by less than 1 more.
        return self.unit + math.isqrt(self.length) + 1.0

    def over(self, rows: Rows, sample: np.ndarray) -> np.ndarray:
        network, total = self.network, np.zeros(self.length, dtype=np.int64)
        sums = network.layers(total)
        with np.errstate(all="ignore"):
            layers = _layers(network, self.weights)
            transposed = [np.ascontiguousarray(layer[:-1].T) for layer in layers[1:]]
            for cells, codes in _labelled_blocks(network, rows, sample):
                *inputs, logits = _forward(network, layers, cells)
                last = output_errors(np.ascontiguousarray(logits.T), codes).T
                errors = _backward(network, transposed, inputs, last)
                self._add(sums, inputs, errors, network.class_weights[codes])
        step, limit = _NORM // self.unit, 2 ** (self.bits - 1) - 1
        # Unlike wrapping around, clamping brings no two sums further apart.
        return np.clip((total + step // 2) // step, -limit, limit)

    def _add(
        self,
        sums: list[np.ndarray],
        inputs: list[np.ndarray],
        errors: list[np.ndarray],
        weights: np.ndarray,
    ) -> None:
        """A layer's squared norm is (‖input‖² + 1)·‖error‖², so no row's gradient is built.

        A layer's two scales multiply to the row's factor, which brings its norm under `_NORM`.
        Rounding towards zero then lengthens neither the inputs nor the errors.
        """
        from fedps.dp import kernels

        network = self.network
        input_squares, error_squares = np.empty((2, len(inputs), len(weights)))
        for units, out in zip([*inputs, *errors], [*input_squares, *error_squares], strict=True):
            kernels.square_norms(units, out)
        if network.has_bias:
            input_squares += 1
        # Python's `sum` takes the layers in one order, whatever the number of rows.
        norms = np.sqrt(sum(input_squares * error_squares))
        factors = _NORM * _MARGIN * np.clip(weights, 0, 1) / np.maximum(norms, abs(self.clip))
        input_norms = np.sqrt(input_squares)
        input_scales = _INPUT_NORM / np.where(input_norms > 0, input_norms, 1)
        error_scales = input_norms * (factors / _INPUT_NORM)
        is_kept = np.isfinite(norms) & np.isfinite(error_scales).all(axis=0)
        if not is_kept.all():
            for values in (*inputs, *errors, *input_scales, *error_scales):
                values[~is_kept] = 0
        for depth, layer in enumerate(sums):
            total = layer if network.has_bias else layer[:-1]
            kernels.add_outer_products(
                total, inputs[depth], input_scales[depth], errors[depth], error_scales[depth]
            )


def logits_of(
    network: Network, weights: np.ndarray, rows: Rows
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The logits, classes and class weights of the rows that have a class and finite values.

    The logits have a column for each of those rows.
    """
    logits, codes = [np.empty((network.widths[-1], 0))], [np.empty(0, dtype=np.intp)]
    with np.errstate(all="ignore"):
        layers = _layers(network, weights)
        for cells, own in _labelled_blocks(network, rows, np.arange(len(rows))):
            block = _forward(network, layers, cells)[-1].T
            # An activation can turn an infinite cell into finite logits.
            is_finite = np.isfinite(cells).all(axis=1) & np.isfinite(block).all(axis=0)
            logits.append(block[:, is_finite])
            codes.append(own[is_finite])
    classes = np.concatenate(codes)
    class_weights = np.clip(np.nan_to_num(network.class_weights.astype(np.float64)), 0, 1)
    return np.hstack(logits), classes, class_weights[classes]


def _layers(network: Network, weights: np.ndarray) -> list[np.ndarray]:
    if weights.shape != (network.size,):
        raise ValueError(f"a network of {network.size} weights got {weights.size}")
    return network.layers(weights.astype(np.float32))


def _labelled_blocks(
    network: Network, rows: Rows, sample: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The cells and classes of the sample's rows whose label is one of the network's.

    There is always a block, so whether the kernels load, or fail to, does not depend on a row.
    """
    X = rows.complete_numbers()
    # The kernels check no index, and `rows.width` may be only what the server says it is.
    if X.shape[1] != network.widths[0]:
        raise ValueError(f"a network of {network.widths[0]} inputs got {X.shape[1]} columns")
    codes = rows.cached(
        ("noisy class codes", network.classes),
        lambda: places_in(GuardedTarget(1).apply(rows), 0, network.classes),
    )
    known = sample[codes[sample] < len(network.classes)]
    if sp.issparse(X):
        X = rows.cached("float32 by row", lambda: X.tocsr().astype(np.float32))
    else:
        X = rows.cached("float32 by row", lambda: np.ascontiguousarray(X, np.float32))
    size = max(_BLOCK_UNITS // sum(network.widths), _FEWEST_BLOCK_ROWS)
    for start in range(0, max(len(known), 1), size):
        block = known[start : start + size]
        yield X[block].toarray() if sp.issparse(X) else X.take(block, axis=0), codes[block]


def _forward(network: Network, layers: list[np.ndarray], cells: np.ndarray) -> list[np.ndarray]:
    """Each layer's inputs, and then the logits."""
    activate, _ = ACTIVATIONS[network.activation]
    units = [cells]
    for layer in layers[:-1]:
        if network.activation == "relu":
            units.append(_product(units[-1], layer[:-1], layer[-1], floor=0))
        else:
            units.append(activate(_product(units[-1], layer[:-1], layer[-1])))
    return [*units, _product(units[-1], layers[-1][:-1], layers[-1][-1])]


def _backward(
    network: Network, transposed: list[np.ndarray], inputs: list[np.ndarray], last: np.ndarray
) -> list[np.ndarray]:
    """Each layer's errors, from those of the `last`."""
    _, slope = ACTIVATIONS[network.activation]
    errors = [np.ascontiguousarray(last)]
    for matrix, units in zip(reversed(transposed), reversed(inputs[1:]), strict=True):
        hidden = _product(errors[-1], matrix, np.zeros(matrix.shape[1], np.float32))
        hidden *= slope(units)
        errors.append(hidden)
    return errors[::-1]


def _product(
    units: np.ndarray, matrix: np.ndarray, bias: np.ndarray, floor: float = -math.inf
) -> np.ndarray:
    from fedps.dp import kernels

    product = np.empty((len(units), len(bias)), np.float32)
    kernels.multiply(units, matrix, bias, np.float32(floor), product)
    return product
