"""A step of DP-SGD (Abadi et al., 2016): the sum of clipped gradients over a secret sample.

BLAS rounds a row differently as the rows around it change, and one such rounding can flip a ReLU
in another row. So every product here is of whole numbers that are small enough to add exactly, in
any order. Each row then adds a whole vector of its own, whose norm is known without error.
"""

import math
from collections.abc import Iterator

import numpy as np

from fedps.core.training import Network
from fedps.dp.views import GuardedTarget
from fedps.protocol.requests import SampledQuery
from fedps.protocol.rows import Rows
from fedps.statistics.categories.lenient_names import places_in
from fedps.statistics.linear.gradients import Scaled, backpropagate, blocks, forward

# Inputs and errors are rounded to this many steps of their row's largest.
_LEVELS = 2**10
# Up to this width, float32 leaves the weights enough digits.
_WIDEST_IN_FLOAT32 = 512
# A clipped row's norm, as its terms are summed. A block's sum stays far below 2**53.
_NORM = 2**32
# Covers the rounding of a few float64 operations on exact norms.
_MARGIN = 1 - 1e-9


class ClippedGradients(SampledQuery, tag="fedps/clipped-gradients"):
    """A row adds zero if its class is not among the network's, or a value is not finite."""

    reveals = "at each step, the sum of the clipped gradients of a secret sample of the rows"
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
        with np.errstate(all="ignore"):
            layers = _rounded_layers(network, self.weights)
            for units, codes in _labelled_blocks(network, rows, sample):
                pairs = backpropagate(network, layers, units, codes, _rounded)
                self._add(total, pairs, network.class_weights[codes])
        step, limit = _NORM // self.unit, 2 ** (self.bits - 1) - 1
        # Unlike wrapping around, clamping brings no two sums further apart.
        return np.clip((total + step // 2) // step, -limit, limit)

    def _add(
        self, total: np.ndarray, pairs: list[tuple[Scaled, Scaled]], weights: np.ndarray
    ) -> None:
        """A layer's squared norm is (‖input‖² + 1)·‖error‖², so no row's gradient is built."""
        bias_input = 1 if self.network.has_bias else 0
        squared = np.zeros(len(weights))
        terms = []
        for inputs, errors in pairs:
            A = np.empty((len(inputs.digits) + 1, len(weights)))
            A[:-1] = inputs.digits
            A[-1] = np.rint(bias_input / inputs.scale)
            E = errors.digits.astype(np.float64, copy=False)
            scale = inputs.scale.astype(np.float64) * errors.scale / self.clip
            squared += np.einsum("ij,ij->j", A, A) * np.einsum("ij,ij->j", E, E) * scale**2
            terms.append((A, E, scale))
        factor = _NORM * _MARGIN * np.clip(weights, 0, 1) / np.sqrt(np.maximum(squared, 1))
        dropped = np.flatnonzero(~(factor > 0))
        for sums, (A, E, scale) in zip(self.network.layers(total), terms, strict=True):
            E *= scale * factor
            # Towards zero, so that the norm cannot grow.
            np.trunc(E, out=E)
            A[:, dropped] = E[:, dropped] = 0
            sums += (A @ E.T).astype(np.int64)


def logits_of(
    network: Network, weights: np.ndarray, rows: Rows
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The logits, classes and class weights of the rows that have a class and finite logits."""
    logits, codes = [np.empty((network.widths[-1], 0))], [np.empty(0, dtype=np.intp)]
    with np.errstate(all="ignore"):
        layers = _rounded_layers(network, weights)
        for units, own in _labelled_blocks(network, rows, np.arange(len(rows))):
            _, block = forward(network, layers, units, _rounded)
            is_finite = np.isfinite(block).all(axis=0)
            logits.append(block[:, is_finite])
            codes.append(own[is_finite])
    classes = np.concatenate(codes)
    class_weights = np.clip(np.nan_to_num(network.class_weights.astype(np.float64)), 0, 1)
    return np.hstack(logits), classes, class_weights[classes]


def _float_type(network: Network) -> type:
    return np.float32 if max(network.widths) <= _WIDEST_IN_FLOAT32 else np.float64


def _rounded_layers(network: Network, weights: np.ndarray) -> list[tuple[Scaled, np.ndarray]]:
    if weights.shape != (network.size,):
        raise ValueError(f"a network of {network.size} weights got {weights.size}")
    layers = network.layers(weights.astype(_float_type(network)))
    return [(_rounded_matrix(layer[:-1]), layer[-1]) for layer in layers]


def _labelled_blocks(
    network: Network, rows: Rows, sample: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The cells and classes of the sample's rows whose label is one of the network's."""
    if rows.width != network.widths[0]:
        raise ValueError(f"a network of {network.widths[0]} inputs got {rows.width} columns")
    codes = rows.cached(
        ("noisy class codes", network.classes),
        lambda: places_in(GuardedTarget(1).apply(rows), 0, network.classes),
    )
    known = sample[codes[sample] < len(network.classes)]
    for block, units in blocks(rows, known, _float_type(network)):
        yield units, codes[block]


def _rounded(values: np.ndarray, least: float) -> Scaled:
    digits = np.abs(values)
    scale = np.maximum(digits.max(axis=0), least) / _LEVELS
    np.multiply(values, 1 / scale, out=digits)
    return Scaled(np.rint(digits, out=digits), scale)


def _rounded_matrix(matrix: np.ndarray) -> Scaled:
    """Whole numbers whose rows and columns, times up to `_LEVELS`, add without rounding."""
    sizes = np.abs(matrix, dtype=np.float64)
    largest = max(sizes.sum(axis=0).max(), sizes.sum(axis=1).max(), 1e-20)
    room = 2 ** (np.finfo(matrix.dtype).nmant + 1) // _LEVELS - max(matrix.shape)
    scale = float(largest / room)
    return Scaled(np.rint(matrix / np.float64(scale)).astype(matrix.dtype), scale)
