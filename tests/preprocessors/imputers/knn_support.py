"""Tables with gaps, and answers that do not come from FedPS."""

from fractions import Fraction

import numpy as np

from fedps import Federation, Plain
from tests.pooled import split


def holed(n_rows=40, width=5, missing=0.15, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, width)) * np.arange(1, width + 1)
    return np.where(rng.random(X.shape) < missing, np.nan, X)


def federation(X, y=None, cuts=None, **options):
    options = {"privacy": Plain(), "allow_row_disclosure": True} | options
    return Federation(split(X, cuts), split(y, cuts), **options)


def by_the_rule(X, k, weights="uniform"):
    """The documented rule, cell by cell, with exact distances."""
    filled = X.copy()
    for row, column in np.argwhere(np.isnan(X)):
        donors = []
        for donor in X[~np.isnan(X[:, column])]:
            shared = ~np.isnan(donor - X[row])
            if shared.any():
                pairs = zip(donor[shared], X[row, shared], strict=True)
                total = sum((Fraction(a) - Fraction(b)) ** 2 for a, b in pairs)
                donors.append((total / int(shared.sum()), donor[column]))
        if not donors:
            observed = X[~np.isnan(X[:, column]), column]
            filled[row, column] = observed.mean() if len(observed) else 0
            continue
        places = sorted(donors)[:k]
        tied = np.mean([value for square, value in donors if square == places[-1][0]])
        values = [tied if square == places[-1][0] else value for square, value in places]
        squares = np.array([float(square) for square, _ in places])
        weight = np.ones(len(places))
        if weights == "distance":
            weight = squares == 0 if squares[0] == 0 else squares**-0.5
        filled[row, column] = np.average(values, weights=weight)
    return filled
