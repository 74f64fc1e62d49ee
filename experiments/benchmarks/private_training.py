"""From raw rows to a model, at ε = 1 and δ = 1e-6 for everything, with default settings."""

import os
from collections import Counter
from collections.abc import Iterator
from itertools import islice, product
from typing import Any

import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.datasets import make_classification
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from fedps import DifferentialPrivacy, Federation
from fedps.exposure.ledger import FitLedger

from ..data import datasets
from .data import cover
from .measure import Measurement, Skipped, require
from .noisy_fits import BOUNDS, CLIENTS

RUNS, DELTA = 5, 1e-6
RATES = (0.005, 0.015, 0.1, 0.5)
# Fewer clients are quicker, and add a little more noise.
_CALIBRATION_ROWS, _CALIBRATION_CLIENTS, _CALIBRATION_RUNS = 20_000, 5, 3
_ROWS_IN_ADULT_DATA = 32_561
ADULT_BOUNDS = {
    "age": (0, 100),
    "fnlwgt": (0, 1_500_000),
    "education-num": (1, 16),
    "capital-gain": (0, 100_000),
    "capital-loss": (0, 5000),
    "hours-per-week": (0, 100),
}
BANK_BOUNDS = {
    "age": (0, 100),
    "balance": (-10_000, 110_000),
    "day": (1, 31),
    "duration": (0, 5000),
    "campaign": (0, 100),
    "pdays": (-1, 1000),
    "previous": (0, 300),
}


def pld_epsilon(fit: FitLedger, delta: float) -> float:
    """ε for the same Gaussian releases, by `dp-accounting`'s privacy loss distributions."""
    pld = require("dp_accounting.pld.privacy_loss_distribution", "dp-accounting")
    paid = [entry for entry in fit.disclosures if entry.rho]
    events = Counter((e.noise_multiplier, e.sampling_rate) for e in paid if e.noise_multiplier)
    # Gaussian releases on all rows compose into one.
    events[(2 * sum(e.rho or 0 for e in paid if not e.noise_multiplier)) ** -0.5, 1.0] += 1
    loss = pld.identity()
    for (multiplier, rate), count in events.items():
        step = pld.from_gaussian_mechanism(multiplier, sampling_prob=rate)
        loss = loss.compose(step.self_compose(count))
    return float(loss.get_epsilon_for_delta(delta))


def _split(name: str, rows: int | None = None) -> list[Any]:
    if not os.environ.get("FEDPS_DATA"):
        raise Skipped(f"needs {name.title()}: give its folder as --data or in FEDPS_DATA")
    data = cover() if name == "cover" else datasets.load(name)
    return train_test_split(data.X[:rows], data.y[:rows], test_size=0.2, random_state=42)


def _recipe(X: Any, numeric: list[str], model: Any) -> Any:
    encoder = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    steps = (StandardScaler(), numeric), (encoder, datasets.text_columns(X))
    return make_pipeline(make_column_transformer(*steps, remainder="passthrough"), model)


def _declared(X: Any, bounds: dict[str, Any]) -> dict[str, Any]:
    """The categories are those that UCI lists for the data set."""
    categories = {name: sorted(set(X[name])) for name in datasets.text_columns(X)}
    return {"bounds": bounds, "categories": categories}


def _runs(
    split: list[Any], recipe: Any, n_clients: int = CLIENTS, **declared: Any
) -> Iterator[tuple[Any, FitLedger]]:
    X, _, y, _ = split
    shards = np.array_split(np.arange(len(y)), n_clients)
    privacy = DifferentialPrivacy(1, DELTA, target_classes=sorted(set(y)), **declared)
    for _ in range(RUNS):
        fed = Federation([X.iloc[s] for s in shards], [y[s] for s in shards], privacy=privacy)
        yield fed.fit(recipe), fed.ledger.fits[0]


def _against_targets(
    name: str, split: list[Any], recipe: Any, least: float, most_rounds: int, **declared: Any
) -> Iterator[Measurement]:
    models, ledgers = zip(*_runs(split, recipe, **declared), strict=True)
    accuracy = float(np.mean([model.score(split[1], split[3]) for model in models]))
    yield Measurement(name, accuracy, least, "accuracy", "limit", at_least=1)
    yield Measurement(name, max(f.rounds for f in ledgers), most_rounds, "rounds", "limit", 1)
    tightest = pld_epsilon(ledgers[0], DELTA)
    yield Measurement(name, ledgers[0].epsilon, tightest, "ε", "PLD", at_most=1.2, at_least=1)


def adult() -> Iterator[Measurement]:
    split = _split("adult", _ROWS_IN_ADULT_DATA)
    X, declared = split[0], _declared(split[0], ADULT_BOUNDS)
    linear = _recipe(X, [*ADULT_BOUNDS], LogisticRegression())
    network = _recipe(X, [*ADULT_BOUNDS], MLPClassifier((16,)))
    private = {"bounds": "private", "categories": "private"}
    yield from _against_targets("Adult, logistic", split, linear, 0.85, 200, **declared)
    yield from _against_targets("Adult, 16 units", split, network, 0.85, 200, **declared)
    yield from _against_targets("Adult, logistic, undeclared", split, linear, 0.84, 200, **private)


def bank() -> Iterator[Measurement]:
    X, X_test, y, y_test = split = _split("bank")
    recipe = _recipe(X, [*BANK_BOUNDS], LogisticRegression(max_iter=1000))
    models = [model for model, _ in _runs(split, recipe, **_declared(X, BANK_BOUNDS))]
    *ours, pooled = (
        (model.score(X_test, y_test), roc_auc_score(y_test, model.decision_function(X_test)))
        for model in [*models, recipe.fit(X, y)]
    )
    for unit, own, peer in zip(("accuracy", "AUC"), np.mean(ours, axis=0), pooled, strict=True):
        yield Measurement("Bank, logistic", own, peer, unit, "pooled, no privacy")


def cover_network() -> Iterator[Measurement]:
    split = _split("cover")
    recipe = _recipe(split[0], datasets.COVER_TERRAIN, MLPClassifier((128, 64)))
    bounds = dict(zip(split[0], BOUNDS, strict=True))
    yield from _against_targets(
        "Cover, 128 and 64 units", split, recipe, 0.795, 1000, bounds=bounds
    )


def _thinned(X: Any, y: np.ndarray, rate: float, most: int) -> tuple[Any, np.ndarray]:
    """As many rows as the table allows, up to `most`, of which `rate` are positive."""
    rng = np.random.default_rng(0)
    positives, negatives = (rng.permutation(np.flatnonzero(y == label)) for label in (1, 0))
    n_rows = int(min(most, len(positives) / rate, len(negatives) / (1 - rate)))
    n_positives = round(rate * n_rows)
    rows = rng.permutation([*positives[:n_positives], *negatives[: n_rows - n_positives]])
    return X.iloc[rows], y[rows]


def _calibration(name: str, split: list[Any], bounds: dict[str, Any]) -> Iterator[Measurement]:
    """The worst of the runs, on held-out rows with the same share of positives."""
    X, X_test, y, y_test = split
    y, y_test = (np.asarray(labels == max(y), dtype=int) for labels in (y, y_test))
    models = {"logistic": LogisticRegression(), "16 units": MLPClassifier((16,))}
    for rate, (kind, model) in product(RATES, models.items()):
        rows, labels = _thinned(X, y, rate, _CALIBRATION_ROWS)
        test_rows, test_labels = _thinned(X_test, y_test, rate, _CALIBRATION_ROWS)
        recipe = _recipe(X, [*bounds], model)
        declared = _declared(X, bounds)
        fits = _runs([rows, None, labels, None], recipe, _CALIBRATION_CLIENTS, **declared)
        runs = islice(fits, _CALIBRATION_RUNS)
        predictions = [fitted.predict_proba(test_rows)[:, 1] for fitted, _ in runs]
        truth = test_labels.mean()
        mean = max((p.mean() for p in predictions), key=lambda mean: abs(np.log(mean / truth)))
        loss = max(log_loss(test_labels, p) for p in predictions)
        constant = log_loss(test_labels, np.full(len(test_labels), truth))
        title = f"{name}, {kind}, {rate:.1%} of {len(labels):,}"
        # With a hundred positives the noise alone is a fifth of them, so that rate has no target.
        near, below = ((1.3, 1 / 1.3), 1) if rate >= 0.015 else ((None, None), None)
        yield Measurement(title, mean, truth, "mean prediction", "true rate", *near)
        yield Measurement(title, loss, constant, "log loss", "constant guess", at_most=below)


def calibration_made_up() -> Iterator[Measurement]:
    X, y = make_classification(80_000, 10, n_informative=4, class_sep=0.7, random_state=0)
    table = pd.DataFrame(X).add_prefix("x")
    split = train_test_split(table, y, test_size=0.5, random_state=42)
    yield from _calibration("Made up", split, dict.fromkeys(table, (-10, 10)))


def calibration_adult() -> Iterator[Measurement]:
    yield from _calibration("Adult", _split("adult"), ADULT_BOUNDS)


def calibration_bank() -> Iterator[Measurement]:
    yield from _calibration("Bank", _split("bank"), BANK_BOUNDS)


BENCHMARKS = [adult, bank, cover_network, calibration_made_up, calibration_adult, calibration_bank]
