"""A fitted PowerTransformer can tell how many cells are zero, and the ledger must say so."""

import numpy as np
import pandas as pd
from sklearn.preprocessing import PowerTransformer

from fedps import Federation


def test_the_ledger_counts_the_zeros_that_the_fitted_mean_gives():
    rng = np.random.default_rng(0)
    gains = np.r_[np.zeros(275), rng.integers(400, 9000, 25)]
    X = pd.DataFrame({"gain": gains, "age": rng.integers(17, 90, 300)})
    fed = Federation([X[k::3] for k in range(3)])
    fitted = fed.fit(PowerTransformer())
    # Zero stays zero, and every gain lands just under -1 / λ.
    assert round(300 * (1 + fitted._scaler.mean_[0] * fitted.lambdas_[0])) == 275
    readable = fed.ledger.exposure().set_index(["party", "column"])["readable"]["server"]
    assert 275 <= readable["gain"] < 280
    assert readable["age"] == 2
