"""LogisticRegression, against a pooled fit that has converged."""

import numpy as np
import pandas as pd
import scipy.sparse as sp
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression

from tests.pooled import Case, assert_close, quiet_reference


def labelled(n_rows, width, classes=2, seed=0):
    """Rows whose classes overlap, and depend on every column."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, width))
    logits = X @ rng.normal(size=(width, classes)) / np.sqrt(width)
    return X, (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)


def converged(model, X, y, weights=None):
    with quiet_reference():
        model = clone(model).set_params(solver="newton-cg", tol=1e-13, max_iter=1000)
        model.fit(X, y, sample_weight=weights)
    if len(model.classes_) > 2:
        # This solver drifts along the shift of all classes alike, which changes no probability.
        model.coef_ -= model.coef_.mean(axis=0)
        model.intercept_ -= model.intercept_.mean()
    return model


def same_logistic(ours, pooled, case):
    best = converged(case.estimator, case.X, case.y, case.weights)
    assert {name for name in vars(pooled) if name.endswith("_")} <= set(vars(ours))
    assert_close(ours.classes_, pooled.classes_)
    assert ours.n_iter_.shape == pooled.n_iter_.shape
    assert_close(ours.coef_, best.coef_, 1e-7)
    assert_close(ours.intercept_, best.intercept_, 1e-7)
    assert_close(ours.predict_proba(case.X), best.predict_proba(case.X), 1e-7)
    assert_close(ours.predict(case.X), best.predict(case.X))


X, Y = labelled(40, 2)
X3, Y3 = labelled(40, 2, 3)
# In order of class, so that the first client lacks some.
X3, WORDS = X3[Y3.argsort()], pd.Series(np.array(["low", "mid", "high"])[np.sort(Y3)])
WEIGHTS = np.arange(40) % 4 / 2
# Each version's own way to say it.
OPTIONS = LogisticRegression().get_params()
NO_PENALTY = {"alpha": 0} if "alpha" in OPTIONS else {"penalty": None}

CASES = [
    Case(name, LogisticRegression(**options), *data, compare=same_logistic)
    for name, options, *data in [
        ("logistic", NO_PENALTY, X * [1, 30] + [5, 0], Y),
        (
            "logistic-multinomial",
            {"class_weight": "balanced", "C": 3},
            pd.DataFrame(X3, columns=["a", "b"]),
            WORDS,
            WEIGHTS,
        ),
        (
            "logistic-sparse",
            {"class_weight": {True: 3}, "fit_intercept": False},
            sp.csr_array(X.clip(0)),
            Y == 1,
        ),
    ]
]
