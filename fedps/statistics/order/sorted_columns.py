"""A client's columns in ascending order, sorted once for all the rounds of a fit."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp

from fedps.protocol.rows import Rows

# Small enough for a block to be transposed within the processor's cache.
_BLOCK_VALUES = 2**15


@dataclass(frozen=True)
class SortedColumns:
    """Column j is `values[starts[j] : starts[j + 1]]`, with any NaN last.

    `weights` are positive, and None if all are 1. A sparse column's implicit zeros are one entry.
    """

    values: np.ndarray
    starts: np.ndarray
    weights: np.ndarray | None

    def positions(self, columns: np.ndarray, cuts: np.ndarray) -> np.ndarray:
        """For a row of `cuts` in each of `columns`, the first entries that are not below them."""
        positions = np.empty(cuts.shape, np.int64)
        firsts = np.flatnonzero(np.diff(columns, prepend=-1))
        distinct = columns[firsts]
        runs = zip(
            firsts.tolist(),
            [*firsts[1:].tolist(), len(columns)],
            self.starts[distinct].tolist(),
            self.starts[distinct + 1].tolist(),
            strict=True,
        )
        for first, last, start, stop in runs:
            positions[first:last] = self.values[start:stop].searchsorted(cuts[first:last])
        positions += self.starts[columns, None]
        return positions


def sorted_columns(
    rows: Rows, implicit_zeros: bool = True, shift: int | None = None
) -> SortedColumns:
    """With a `shift`, weights become whole multiples of 2**-shift, and at least one."""

    def compute() -> SortedColumns:
        X, weights = rows.numbers(), rows.weights
        if weights is not None:
            if not weights.all():
                X, weights = X[weights > 0], weights[weights > 0]
            if shift is not None:
                weights = np.maximum(np.rint(np.ldexp(weights, shift)), 1).astype(np.int64)
        if sp.issparse(X) or not implicit_zeros:
            return _sort_sparse(sp.csc_array(X), weights, implicit_zeros)
        return _sort_dense(X, weights)

    return rows.cached(("sorted", implicit_zeros, shift), compute)


def _sort_dense(X: np.ndarray, weights: np.ndarray | None) -> SortedColumns:
    n_rows, width = X.shape
    columns = np.empty((width, n_rows))
    step = max(n_rows, 1) if X.flags.f_contiguous else max(64, _BLOCK_VALUES // width)
    for start in range(0, n_rows, step):
        columns[:, start : start + step] = X[start : start + step].T
    if weights is not None:
        weights = weights[columns.argsort(axis=1)].ravel()
    columns.sort(axis=1)
    return SortedColumns(columns.ravel(), np.arange(width + 1) * n_rows, weights)


def _sort_sparse(X: Any, weights: np.ndarray | None, implicit_zeros: bool) -> SortedColumns:
    n_rows, width = X.shape
    stored = np.diff(X.indptr)
    row_weights = np.ones(n_rows, np.int64) if weights is None else weights
    values, masses = X.data, row_weights[X.indices]
    columns = np.repeat(np.arange(width), stored)
    if implicit_zeros:
        zeros = np.full(width, row_weights.sum())
        np.subtract.at(zeros, columns, masses)
        gaps = np.flatnonzero((stored < n_rows) & (zeros > 0))
        values, masses = np.r_[values, np.zeros(len(gaps))], np.r_[masses, zeros[gaps]]
        columns = np.r_[columns, gaps]
    order = np.lexsort((values, columns))
    starts = np.r_[0, np.bincount(columns, minlength=width).cumsum()]
    return SortedColumns(values[order], starts, masses[order])
