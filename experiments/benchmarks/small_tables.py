"""DP on tables of a hospital's size, beside a trusted curator who holds all the rows.

ε = 1 and δ = 1e-6, with five clients over Masking.
"""

import math
import os
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri
from sklearn.impute import SimpleImputer
from sklearn.preprocessing import OrdinalEncoder, StandardScaler

from fedps import DifferentialPrivacy, Federation

from ..data import datasets
from .data import cover_features
from .measure import Measurement, Skipped
from .noisy_fits import TERRAIN

CLIENTS, RUNS, FEW_RUNS, SIZES = 5, 200, 20, (300, 1000, 5000)
DELTA = 1e-6
RHO = DifferentialPrivacy(1, DELTA).rho
ADULT_BOUNDS = [(0, 100), (0, 1_500_000), (0, 16), (0, 100_000), (0, 5000), (0, 100)]


def private_fit(X: Any, estimator: Any, **declared: Any) -> tuple[Any, pd.DataFrame]:
    """The fitted estimator and its error bars."""
    rows = X.iloc if isinstance(X, pd.DataFrame) else X
    parts = [rows[part] for part in np.array_split(np.arange(len(X)), CLIENTS)]
    fed = Federation(parts, privacy=DifferentialPrivacy(1, DELTA, **declared))
    with warnings.catch_warnings(action="ignore"):
        return fed.fit(estimator), fed.ledger.errors()


def central_moments(X: np.ndarray, bounds: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Means and scales from one Gaussian release of a count and each column's Σu, Σ(2u² − 1)."""
    centre, half = bounds.mean(axis=1), np.ptp(bounds, axis=1) / 2
    u = np.clip((X - centre) / half, -1, 1)
    sigma = math.sqrt((2 * X.shape[1] + 1) / (2 * RHO))
    count = rng.normal(len(X), sigma)
    mean, square = np.clip(rng.normal([u.sum(0), (2 * u * u - 1).sum(0)], sigma) / count, -1, 1)
    # The same floor as ours, which helps the curator too: a variance is at least its own error.
    floor = sigma / count * np.sqrt(0.25 + 4 * mean**2 + (square / 2 - 2 * mean**2) ** 2)
    variance = np.maximum((square + 1) / 2 - mean**2, floor)
    return np.array([centre + half * mean, half * np.sqrt(variance)])


def central_medians(X: np.ndarray, bounds: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The exponential mechanism, at its tight cost of ε²/8 (Cesar and Rogers, 2021)."""
    epsilon = math.sqrt(8 * RHO / X.shape[1])
    edges = np.vstack([bounds[:, 0], np.sort(np.clip(X, *bounds.T), axis=0), bounds[:, 1]])
    # A row moves the distance from the middle rank by a half.
    utility = -epsilon * np.abs(np.arange(len(X) + 1) - len(X) / 2)
    with np.errstate(divide="ignore"):
        scores = np.log(np.diff(edges, axis=0)) + utility[:, None]
    chosen, columns = (scores + rng.gumbel(size=scores.shape)).argmax(axis=0), range(X.shape[1])
    return rng.uniform(edges[chosen, columns], edges[chosen + 1, columns])


def _bars(X: np.ndarray, bounds: np.ndarray, medians: bool = True) -> np.ndarray:
    """Estimates, lower ends and upper ends, each of the means, the scales and the medians."""
    steps = [StandardScaler(), SimpleImputer(strategy="median")][: 1 + medians]
    errors = pd.concat([private_fit(X, step, bounds=dict(enumerate(bounds)))[1] for step in steps])
    return errors[["estimate", "low", "high"]].to_numpy().T.reshape(3, -1, X.shape[1])


def _samples(n_rows: int, runs: int, rng: np.random.Generator) -> Iterator[np.ndarray]:
    terrain = cover_features()[:, :10]
    return (terrain[rng.choice(len(terrain), n_rows, replace=False)] for _ in range(runs))


def against_a_curator() -> Iterator[Measurement]:
    """Each run draws new rows of Cover's terrain. Errors are in the column's deviations."""
    bounds, rng = np.array(TERRAIN, dtype=np.float64), np.random.default_rng(0)
    targets = [
        ("means", "Gaussian", 1.3),
        ("scales", "Gaussian", 1.3),
        ("medians", "exponential", 3),
    ]
    for n_rows in SIZES:
        errors, covered = [], []
        for X in _samples(n_rows, RUNS, rng):
            truth = np.array([X.mean(axis=0), X.std(axis=0), np.median(X, axis=0)])
            ours, low, high = _bars(X, bounds)
            central = np.vstack([central_moments(X, bounds, rng), central_medians(X, bounds, rng)])
            errors.append(np.abs([ours - truth, central - truth]) / truth[1])
            covered.append((low <= truth) & (truth <= high))
        ours, central = np.median(errors, axis=(0, 3))
        coverage = np.mean(covered, axis=0).min(axis=1)
        for k, (statistic, peer, limit) in enumerate(targets):
            name = f"DP {statistic} of {n_rows:,} rows"
            yield Measurement(name, ours[k], central[k], "deviations", f"central {peer}", limit)
            name += ", bars that cover in the worst column"
            yield Measurement(name, coverage[k], 0.9, "share", "limit", at_least=1)


def loose_bounds() -> Iterator[Measurement]:
    tight, rng = np.array(TERRAIN, dtype=np.float64), np.random.default_rng(0)
    centres = tight.mean(axis=1, keepdims=True)
    for n_rows in (*SIZES, 20_000):
        errors = []
        for X in _samples(n_rows, FEW_RUNS, rng):
            truth = np.array([X.mean(axis=0), X.std(axis=0), np.median(X, axis=0)])
            found = [_bars(X, bounds)[0] for bounds in (centres + 10 * (tight - centres), tight)]
            errors.append(np.abs(found - truth) / truth[1])
        medians = np.median(errors, axis=(0, 3))
        for statistic, loose, usual in zip(("means", "scales", "medians"), *medians, strict=True):
            name = f"DP {statistic} of {n_rows:,} rows, bounds 10 times too wide"
            yield Measurement(name, loose, usual, "deviations", "round bounds")


def _adult() -> tuple[np.ndarray, pd.DataFrame]:
    """Its numeric columns, and its text columns."""
    if not os.environ.get("FEDPS_DATA"):
        raise Skipped("needs Adult: give the folder of adult.data as --data or in FEDPS_DATA")
    X = datasets.load("adult").X
    text = datasets.text_columns(X)
    return X.drop(columns=text).to_numpy(np.float64), X[text]


def capital_gain() -> Iterator[Measurement]:
    """Nine in ten of its values are 0, and one row in 200 holds most of its variance."""
    (numbers, _), rng = _adult(), np.random.default_rng(0)
    bounds = np.array(ADULT_BOUNDS, dtype=np.float64)
    for X in (numbers, numbers[:5000]):
        scales = [
            (_bars(X, bounds, medians=False)[0, 1, 3], central_moments(X, bounds, rng)[1, 3])
            for _ in range(RUNS)
        ]
        ratios = np.array(scales) / X[:, 3].std()
        name, peer = f"capital-gain's scale on {len(X):,} rows", "central Gaussian"
        ours, central = np.median(np.abs(ratios - 1), axis=0)
        yield Measurement(f"{name}, error", ours, central, "of the truth", peer, 1.3)
        for percent in (10, 50, 90):
            ours, central = np.percentile(ratios, percent, axis=0)
            yield Measurement(f"{name}, percentile {percent}", ours, central, "of the truth", peer)


def central_categories(X: pd.DataFrame, rng: np.random.Generator) -> int:
    """How many noisy counts pass a threshold that a lone row passes with probability δ/2."""
    sigma = math.sqrt(X.shape[1] / (2 * DifferentialPrivacy(1, DELTA / 2).rho))
    counts = np.concatenate([X[name].value_counts(dropna=False) for name in X])
    return int(np.sum(rng.normal(counts, sigma) > 1 - sigma * ndtri(DELTA / 2 / X.shape[1])))


def categories_found() -> Iterator[Measurement]:
    (_, text), rng = _adult(), np.random.default_rng(0)
    for n_rows in SIZES:
        X, found = text[:n_rows], []
        for _ in range(FEW_RUNS):
            encoder, _ = private_fit(X, OrdinalEncoder(), categories="private")
            pairs = zip(X, encoder.categories_, strict=True)
            ours = sum(X[name].drop_duplicates().isin(values).sum() for name, values in pairs)
            found.append((ours, central_categories(X, rng)))
        name = f"Adult's categories found on {n_rows:,} rows"
        own, central = np.mean(found, axis=0)
        yield Measurement(name, own, central, "categories", "central thresholding")


BENCHMARKS = [against_a_curator, loose_bounds, capital_gain, categories_found]
