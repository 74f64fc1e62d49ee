"""Normalizer across clients: every client learns each row's norm, and divides its own columns."""

from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.preprocessing import Normalizer

from fedps.protocol.steps import Steps
from fedps.sklearn_compat.private import effective_output
from fedps.vertical import totals
from fedps.vertical.across import fits_across
from fedps.vertical.columns import Columns, Learned, chunks, new_tag
from fedps.vertical.part import LocalTask, Part, PartView
from fedps.vertical.totals import Peaks, RowTotal

# scikit-learn leaves a row alone if its norm is below this.
_NEGLIGIBLE = 10 * np.finfo(np.float64).eps
_POWERS = {"l1": 1, "l2": 2}


@fits_across(Normalizer, shows="each row's norm")
def fit_normalizer(normalizer: Normalizer, table: Columns) -> Steps[Learned]:
    assert table.owners is not None
    yield from table.tell(RequireNumbers())
    return Learned({"transform": partial(_normalize, normalizer, len(table.owners))})


def _normalize(normalizer: Normalizer, width: int, table: Columns) -> Steps[Columns]:
    tag = new_tag()
    power = _POWERS.get(normalizer.norm)
    yield from table.tell(StartNorms(tag))
    n_rows = yield from table.count_rows()
    table.disclose("all clients", f"each row's {normalizer.norm} norm")
    for start, stop in chunks(n_rows, totals.MAX_SLOTS // totals.FLAGS_PER_DIGIT):
        # A row's largest exponent gives the clients a common scale, whatever its magnitude.
        digits = totals.ALL_DIGITS if power is None else totals.EXPONENT_DIGITS
        yield from totals.find_peaks(table, tag, start, stop, digits)
        if power is not None:
            fraction = 62 - width.bit_length()
            query = NormTerms(new_tag(), None, start, stop, tag, power, fraction)
            yield from totals.add_up(table, query)
    return table.derive(Normalized(tag, power is None, effective_output(normalizer) != "default"))


class RequireNumbers(LocalTask, tag="fedps/require-numbers"):
    def do(self, part: Part) -> None:
        part.complete_numbers()


class _Norms(Peaks):
    """`scaled` holds each row's norm in units of 2**exponents."""

    def __init__(self, X: Any) -> None:
        largest = np.zeros(X.shape[0])
        if min(X.shape):
            largest = abs(X).max(axis=1)
            largest = largest.toarray().ravel() if sp.issparse(X) else largest
        super().__init__(largest)
        self.X = X.tocsr() if sp.issparse(X) else X
        self.scaled = np.zeros(X.shape[0])


class StartNorms(LocalTask, tag="fedps/start-norms"):
    norms: str

    def do(self, part: Part) -> None:
        part.notes[self.norms] = _Norms(part.complete_numbers())


def _by_row(operation: np.ufunc, X: Any, operands: np.ndarray) -> Any:
    if not sp.issparse(X):
        return operation(X, operands[:, None])
    result = X.copy()
    result.data = operation(X.data, operands.repeat(np.diff(X.indptr)))
    return result


class NormTerms(RowTotal, tag="fedps/norm-terms"):
    reveals = "each row's sum of magnitudes, or of squares"

    norms: str
    power: int
    fraction_bits: int

    def terms(self, part: Part) -> np.ndarray:
        norms = part.notes[self.norms]
        scaled = _by_row(np.ldexp, norms.X[self.span], -norms.exponents[self.span])
        sums = (abs(scaled) ** self.power).sum(axis=1)
        return np.rint(np.ldexp(sums, self.fraction_bits)).astype(np.int64)

    def receive(self, part: Part, total: np.ndarray) -> None:
        sums = total * 2.0**-self.fraction_bits
        part.notes[self.norms].scaled[self.span] = sums ** (1 / self.power)


class Normalized(PartView, tag="fedps/normalized"):
    norms: str
    by_maximum: bool
    pandas: bool

    def make(self, part: Part, *others: Part) -> Part:
        norms = part.notes[self.norms]
        exponents = norms.exponents
        scaled = np.ldexp(norms.values, -exponents) if self.by_maximum else norms.scaled
        with np.errstate(over="ignore"):
            left = np.ldexp(scaled, exponents) < _NEGLIGIBLE
        X = _by_row(np.ldexp, norms.X, np.where(left, 0, -exponents))
        X = _by_row(np.divide, X, np.where(left, 1, scaled))
        return part.output(X, part.names, part.order, self.pandas)
