import numpy as np
import pandas as pd
from scipy import stats
from sklearn.preprocessing import PowerTransformer, StandardScaler

from tests.pooled import Case, assert_close


def compare(ours, pooled, case):
    """λ is within 1e-5 or at least as likely, and the standardisation is right at our own λ."""
    X = np.asarray(case.X, dtype=float)
    likelihood = stats.boxcox_llf if ours.method == "box-cox" else stats.yeojohnson_llf
    for column, lam, expected in zip(X.T, ours.lambdas_, pooled.lambdas_, strict=True):
        observed = column[~np.isnan(column)]
        if abs(lam - expected) > 1e-5 and np.ptp(observed) > 0:
            assert likelihood(lam, observed) >= likelihood(expected, observed) - 1e-9
    pooled.lambdas_ = ours.lambdas_
    unscaled = pooled.set_params(standardize=False).transform(case.X.copy())
    expected = StandardScaler().fit_transform(unscaled) if ours.standardize else unscaled
    assert_close(np.asarray(ours.transform(case.X.copy())), np.asarray(expected), 1e-7)


rng = np.random.default_rng(1)
SKEWED = pd.DataFrame({"a": rng.lognormal(1, 1, 30), "b": rng.normal(-1, 2, 30), "c": 0.7})
SKEWED.iloc[3, 0] = np.nan
SMALL = np.array([[1.0], [2], [4], [8], [16], [90]])

CASES = [
    Case("power-yeo-johnson", PowerTransformer(), SKEWED, compare=compare),
    Case("power-box-cox", PowerTransformer("box-cox", copy=False), SMALL, compare=compare),
    Case("power-unscaled", PowerTransformer(standardize=False), SMALL * 1e7, compare=compare),
]
