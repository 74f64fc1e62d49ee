"""AUC as a sum of products of hidden histograms, on a grid that does not depend on the data.

A pair of rows in one bin counts half. While such pairs could move the result too far, the whole
grid is refined, so nobody learns where the probabilities lie.
"""

import math
import warnings
from dataclasses import dataclass

import numpy as np

from fedps.core.table import Table
from fedps.protocol.messages import SERVER
from fedps.protocol.requests import Query
from fedps.protocol.rows import Rows
from fedps.protocol.steps import Steps, together
from fedps.statistics.comparison import compare, hide, multiply
from fedps.statistics.order.intervals import keys_of
from fedps.statistics.presence import cell_counts
from privacy.comparison.hidden import HiddenTotal, Polynomial, slot_bits

TOLERANCE = 1e-4
GRIDS = (2**8, 2**11, 2**14, 2**16, 2**18)
# For all classes together.
MOST_BINS = 2**20
# Up to this size, a grid that separates all distinct probabilities ends the search despite ties.
_MOST_BINS_FOR_SPREADS = 2**11

# The result is a whole number of steps, since further digits would count single pairs.
_STEPS = 10**5
_FAN = math.isqrt(_STEPS) + 1
# Half a step, and the rounding of the classes' weights, take less than this from the tolerance.
_ROUNDING = 1e-5
_WEIGHT_PRECISION = 2**18
_BOUNDS = (TOLERANCE, 2e-4, 5e-4, 1e-3, 2e-3, 5e-3, 0.01, 0.02, 0.05, 0.1, 0.2)

_OCTAVE = 2.0**52
_OCTAVES_BELOW_HALF, _OCTAVES = 10, 16
# 2**64 over the golden ratio, for multiplicative hashing.
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_HASH_BITS = 24


def bins_of(probabilities: np.ndarray, n_bins: int) -> np.ndarray:
    """Bins in order, about evenly spaced in the logarithm of 1 + |log-odds|.

    So probabilities that crowd near 0 or 1 stay apart. A float's key serves as its logarithm,
    because it is the same on every processor.
    """
    half, one = keys_of(np.array([0.5, 1.0]))
    halvings = (half - keys_of(np.minimum(probabilities, 1 - probabilities))) / _OCTAVE
    octaves = (keys_of(1 + halvings) - one) / _OCTAVE
    places = _OCTAVES_BELOW_HALF + np.where(probabilities < 0.5, -octaves, octaves)
    return np.minimum(places * (n_bins / _OCTAVES), n_bins - 1).astype(np.intp)


def _hashes_of(probabilities: np.ndarray, n_bins: int = 2**_HASH_BITS) -> np.ndarray:
    mixed = keys_of(probabilities).view(np.uint64) * _MULTIPLIER
    mixed = (mixed ^ (mixed >> np.uint64(32))) * _MULTIPLIER
    return (mixed >> np.uint64(32)).astype(np.intp) % n_bins


class ScoreCounts(Query, tag="fedps/score-counts"):
    """Each column's histogram. If `cumulative`, the counts below each edge, from 0 to all."""

    reveals = "histograms of the predicted probabilities in and outside each class"
    open_search = True

    width: int
    n_bins: int
    cumulative: bool = False
    hashed: bool = False

    @property
    def length(self) -> int:
        return self.width * (self.n_bins + 1 if self.cumulative else self.n_bins)

    def local(self, rows: Rows) -> np.ndarray:
        place = _hashes_of if self.hashed else bins_of
        counts = np.zeros((self.width, self.n_bins), np.int64)
        for own, column in zip(counts, rows.numbers().T, strict=True):
            own += np.bincount(place(column[~np.isnan(column)], self.n_bins), None, self.n_bins)
        if self.cumulative:
            counts = np.pad(counts.cumsum(axis=1), ((0, 0), (1, 0)))
        return counts.ravel()


class HashSums(Query, tag="fedps/hash-sums"):
    """For each column and bin, the sums of the powers 0, 1 and 2 of its probabilities' hashes."""

    reveals = "histograms of the predicted probabilities, with sums that identify them"
    open_search = True

    width: int
    n_bins: int

    @property
    def length(self) -> int:
        return 3 * self.width * self.n_bins

    def local(self, rows: Rows) -> np.ndarray:
        sums = np.zeros((3, self.width, self.n_bins), object)
        for j, column in enumerate(rows.numbers().T):
            values, counts = np.unique(column[~np.isnan(column)], return_counts=True)
            bins, hashes = bins_of(values, self.n_bins), _hashes_of(values)
            for power in range(3):
                np.add.at(sums[power, j], bins, counts.astype(object) * hashes**power)
        return sums.ravel()


@dataclass(frozen=True)
class _Pairs:
    """Pairs of a row in a class and a row outside it, with `weights` that make classes count alike.

    All `n_pairs` together weigh `whole`.
    """

    positives: Table
    negatives: Table
    n_pairs: int
    weights: tuple[int, ...]
    whole: int

    @property
    def compare_bits(self) -> int:
        # Pairs in order count twice, and a threshold can lie a little above them all.
        return (3 * self.whole).bit_length()

    def count(self, n_bins: int, hashed: bool = False) -> Steps[tuple[Polynomial, Polynomial]]:
        """By bin, the pairs that share it; and those again plus twice the pairs in order."""
        width, bits = len(self.weights), slot_bits(self.compare_bits)
        inside, outside = yield from together(
            hide(self.positives, ScoreCounts(width, n_bins, False, hashed), bits=bits),
            hide(self.negatives, ScoreCounts(width, n_bins, True, hashed), bits=bits),
        )
        edges = np.arange(outside.ticket.length).reshape(width, -1)
        weighted = inside[:] * np.repeat(self.weights, n_bins)
        below, through = weighted * outside[edges[:, :-1]], weighted * outside[edges[:, 1:]]
        return through - below, through + below

    def total(self, by_bin: Polynomial) -> Steps[HiddenTotal]:
        return multiply(self.positives, by_bin.sum(), self.compare_bits)

    def could_move(self, unordered: Polynomial, bounds: tuple[float, ...]) -> Steps[np.ndarray]:
        """Whether pairs that count half, and may deserve 0 or 1, could pass each of the bounds."""
        least = [[int(2 * (bound - _ROUNDING) * self.whole) + 1] for bound in bounds]
        learned = "whether the probabilities lie too close for a grid, and past the last, how much"
        total = yield from self.total(unordered)
        return (yield from compare(self.positives, total, least, learned)).ravel()

    def share_only_ties(self, n_bins: int) -> Steps[bool]:
        """Whether the squared differences of hashes, over all pairs that share a bin, sum to 0."""
        query = HashSums(len(self.weights), n_bins)
        compare_bits = self.n_pairs.bit_length() + 2 * _HASH_BITS
        inside, outside = yield from together(
            hide(self.positives, query, bits=slot_bits(compare_bits)),
            hide(self.negatives, query, bits=slot_bits(compare_bits)),
        )
        count, first, second = np.arange(query.length).reshape(3, -1)
        squares = inside[second] * outside[count] + inside[count] * outside[second]
        spreads = squares - 2 * inside[first] * outside[first]
        total = yield from multiply(self.positives, spreads.sum(), compare_bits)
        learned = "whether a grid separates all distinct probabilities of different classes"
        return not (yield from compare(self.positives, total, 1, learned))[0]


def compared_auc(positives: Table, negatives: Table) -> Steps[float]:
    """The mean AUC of the columns, or NaN if one has no pair.

    A column has its class's probabilities. Each table is NaN in the rows that the other holds.
    """
    positives.disclose(SERVER, "the size of each class")
    sizes = yield from together(cell_counts(positives), cell_counts(negatives))
    n_pairs = [int(inside) * int(outside) for inside, outside in zip(*sizes, strict=True)]
    if not all(n_pairs):
        return math.nan
    each = n_pairs[0] if len(set(n_pairs)) == 1 else max(n_pairs) * _WEIGHT_PRECISION
    weights = tuple((each + own // 2) // own for own in n_pairs)
    pairs = _Pairs(positives, negatives, sum(n_pairs), weights, each * len(n_pairs))

    for n_bins in sorted({min(size, MOST_BINS // len(n_pairs)) for size in GRIDS}):
        shared, wins = yield from pairs.count(n_bins)
        (is_coarse,) = yield from pairs.could_move(shared, (TOLERANCE,))
        if not is_coarse:
            break
        if n_bins <= _MOST_BINS_FOR_SPREADS and (yield from pairs.share_only_ties(n_bins)):
            break
    else:
        yield from _report_bound(pairs, shared, n_bins)
    return (yield from _rounded_share(pairs, wins))


def _report_bound(pairs: _Pairs, shared: Polynomial, n_bins: int) -> Steps[None]:
    """True ties rightly count half, so they are no error. They are the pairs that share a hash.

    So is one other pair in `n_bins`, by chance. That can lower the bound, and never moves the AUC.
    """
    ties, _ = yield from pairs.count(n_bins, hashed=True)
    n_passed = int((yield from pairs.could_move(shared - ties, _BOUNDS)).sum())
    if n_passed:
        bound = (*_BOUNDS, 0.5)[n_passed]
        problem = (
            f"The AUC may be off by up to {bound:g}, because many probabilities lie too close for "
            f'a grid of {n_bins:,} bins. search="open" resolves them, and shows them to the server.'
        )
        pairs.positives.context.server.ledger.caveats.append(problem)
        warnings.warn(problem, UserWarning, stacklevel=2)


def _rounded_share(pairs: _Pairs, wins: Polynomial) -> Steps[float]:
    """The nearest whole number of steps, by two comparisons with many thresholds each."""
    total = yield from pairs.total(wins)
    reached = 0
    for stride in (_FAN, 1):
        candidates = range(reached + stride, reached + stride * _FAN, stride)
        # The AUC rounds to k steps or more if wins / (2 · whole) ≥ (k − ½) / steps.
        least = [[-(-(2 * k - 1) * pairs.whole // _STEPS)] for k in candidates]
        answers = yield from compare(pairs.positives, total, least, "the AUC, to five decimals")
        reached += stride * int(answers.sum())
    return reached / _STEPS
