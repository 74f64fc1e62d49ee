"""Accuracy and cost of fits under differential privacy, at ε = 1, δ = 1e-6 and 30 clients."""

import math
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.preprocessing import OrdinalEncoder, RobustScaler, StandardScaler

from fedps import DifferentialPrivacy, Federation, Masking, Plain, Table, fits
from fedps.protocol.steps import Steps

from ..data import datasets
from ..experiment import Experiment
from .data import adult, cover, cover_features
from .measure import Measurement, cpu_seconds

CLIENTS, RUNS, FEDAVG_ROUNDS = 30, 20, 5
_DISTANCE, _SHADE = (0, 8000), (0, 255)
TERRAIN = [(1000, 4500), (0, 360), (0, 90), _DISTANCE, (-500, 1000), _DISTANCE, *[_SHADE] * 3]
TERRAIN += [_DISTANCE]
BOUNDS = [*TERRAIN, *[(0, 1)] * 44]
_QUARTILES = (0.25, 0.5, 0.75)


def private(X: np.ndarray, widening: float = 1, over: Any = None) -> Federation:
    ends = np.array(BOUNDS[: X.shape[1]], dtype=np.float64)
    centres = ends.mean(axis=1, keepdims=True)
    bounds = dict(enumerate(centres + widening * (ends - centres)))
    privacy = DifferentialPrivacy(1, bounds=bounds, over=over or Masking())
    return Federation(np.array_split(X, CLIENTS), privacy=privacy)


def scaler_errors(X: np.ndarray, runs: int, **options: Any) -> np.ndarray:
    """By run: the terrain columns' errors of mean, in deviations, and of scale."""
    mean, scale = X[:, :10].mean(axis=0), X[:, :10].std(axis=0)
    fits = (private(X, **options).fit(StandardScaler()) for _ in range(runs))
    return np.array([[(f.mean_[:10] - mean) / scale, f.scale_[:10] / scale - 1] for f in fits])


def quartile_error(terrain: np.ndarray) -> float:
    """In one run: the furthest that a level is from the ranks within 0.5 of its quartile."""
    # A RobustScaler keeps only the distance between two quartiles; this asks for the same three.
    fitted = private(terrain).fit(_Quartiles())
    return max(
        max(np.mean(column < value - 0.5) - level, level - np.mean(column <= value + 0.5), 0)
        for level, values in zip(_QUARTILES, fitted.values_, strict=True)
        for column, value in zip(terrain.T, values, strict=True)
    )


class _Quartiles(BaseEstimator):
    def fit(self, X: Any) -> None:
        raise NotImplementedError


@fits(_Quartiles)
def _fit_quartiles(_: _Quartiles, table: Table) -> Steps[dict[str, np.ndarray]]:
    return {"values_": (yield from table.quantiles(_QUARTILES))}


def _all_but_one(name: str, errors: Any, limit: float, unit: str) -> Measurement:
    worst = float(np.sort(errors)[-2])
    return Measurement(f"{name}, {RUNS - 1} runs of {RUNS}", worst, limit, unit, "limit", at_most=1)


def standard_scaler() -> Iterator[Measurement]:
    X = cover_features()
    for widening, label in ((1, "round bounds"), (10, "bounds 10 times too wide")):
        errors = scaler_errors(X, RUNS, widening=widening)
        means, scales = np.abs(errors).max(axis=2).T
        yield _all_but_one(f"DP means on Cover, {label}", means, 0.005, "deviations")
        yield _all_but_one(f"DP scales on Cover, {label}", 100 * scales, 2, "%")


def masking_against_plain() -> Iterator[Measurement]:
    """A secure sum's noise is that of 30/29 curators, as one client may collude; Plain's of 30."""
    X = cover_features()
    plain, masked = (
        math.sqrt(np.mean(scaler_errors(X, RUNS, over=over)[:, 0] ** 2))
        for over in (Plain(), Masking())
    )
    root, name = math.sqrt(CLIENTS), "error of DP means on Cover, over Plain"
    yield Measurement(name, plain, masked, "deviations", "over Masking", 1.5 * root, root / 1.5)


def robust_scaler() -> Iterator[Measurement]:
    terrain = np.asfortranarray(cover_features()[:, :10])
    errors = [quartile_error(terrain) for _ in range(RUNS)]
    yield _all_but_one("DP quartiles on Cover", errors, 0.002, "rank")


def time_against_exact() -> Iterator[Measurement]:
    X = cover_features()
    parts = np.array_split(X, CLIENTS)
    for scaler in (StandardScaler(), RobustScaler()):
        noisy = cpu_seconds(lambda scaler=scaler: private(X).fit(scaler))  # type: ignore[misc]
        exact = cpu_seconds(lambda scaler=scaler: Federation(parts).fit(scaler))  # type: ignore[misc]
        yield Measurement(f"DP {type(scaler).__name__} on Cover", noisy, exact, "s", "exact", 5)


def adult_categories(runs: int, clients: int = CLIENTS, epsilon: float = 1) -> np.ndarray:
    """By run: frequent categories missed, names of one row or none found, rounds and bytes up."""
    X = adult()
    X = X[datasets.text_columns(X)]
    parts = [X.iloc[rows] for rows in np.array_split(np.arange(len(X)), clients)]
    counts, results = [X[name].value_counts() for name in X], []
    for _ in range(runs):
        fed = Federation(parts, privacy=DifferentialPrivacy(epsilon, categories="private"))
        pairs = list(zip(counts, fed.fit(OrdinalEncoder()).categories_, strict=True))
        missed = sum(len(set(held.index[held >= 500]) - set(found)) for held, found in pairs)
        lone = sum(held.get(name, 0) <= 1 for held, found in pairs for name in found)
        sent = max(fed.ledger.fits[-1].bytes_up.values())
        results.append((missed, lone, fed.ledger.rounds, sent))
    return np.array(results)


def private_categories() -> Iterator[Measurement]:
    missed, lone, rounds, sent = adult_categories(RUNS).T
    name = "private categories on Adult"
    good = int(np.sum((missed == 0) & (lone == 0)))
    yield Measurement(
        f"{name}: all of 500 rows, none of one", good, RUNS - 1, "runs", "limit", None, 1
    )
    yield Measurement(name, int(rounds.max()), 6, "rounds", "limit", at_most=1)
    yield Measurement(name, sent.mean(), 340_000, "B up", "limit", at_most=1)


def _accuracies(privacy: dict[str, Any], runs: int) -> list[float]:
    """Every run has the same shards and training seed, so only the noise differs."""
    document = {
        "dataset": "cover",
        "clients": CLIENTS,
        "partitions": ["label_skew"],
        "approaches": ["federated"],
        "privacy": privacy,
        "training": {"hidden": [128, 64], "rounds": FEDAVG_ROUNDS},
    }
    accuracies = []
    for _ in range(runs):
        with tempfile.TemporaryDirectory() as folder:
            experiment = Experiment(document, Path(folder))
            (run,) = experiment.execute(jobs=1)
            accuracies.append(float(experiment.finished[run]["accuracy"].iloc[-1]))
    return accuracies


def training_after_a_private_fit() -> Iterator[Measurement]:
    names = list(cover().X)
    declared = {
        "bounds": dict(zip(names[:10], map(list, TERRAIN), strict=True)),
        "categories": {name: [0, 1] for name in names[10:]},
    }
    (exact,) = _accuracies({"mechanism": "masking"}, 1)
    noisy = _accuracies({"mechanism": "dp", "epsilon": 1.0, **declared}, RUNS)
    name = f"FedAvg's gap to the exact pipeline after {FEDAVG_ROUNDS} rounds"
    yield _all_but_one(name, np.abs(np.subtract(noisy, exact)), 0.01, "accuracy")


BENCHMARKS = [
    standard_scaler,
    robust_scaler,
    masking_against_plain,
    time_against_exact,
    private_categories,
    training_after_a_private_fit,
]
