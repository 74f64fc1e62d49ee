import numpy as np
import pandas as pd
import scipy.sparse as sp
from sklearn.preprocessing import StandardScaler

from tests.pooled import Case

rng = np.random.default_rng(0)
X = rng.normal([3, 1e-4, 1e6, 0.7], [2, 1e-5, 1e5, 0], (40, 4))
HOLES = np.where(rng.random(X.shape) < 0.2, np.nan, X)
HOLES[:14, 0] = np.nan
SPARSE = sp.csr_array(np.where(rng.random(X.shape) < [0.6, 0.6, 0, 1], 0, HOLES))
WEIGHTS = rng.random(40) * (rng.random(40) < 0.9)

CASES = [
    Case("standard", StandardScaler(), X),
    Case("standard-nan", StandardScaler(), HOLES),
    Case("standard-frame", StandardScaler(), pd.DataFrame(HOLES, columns=list("abcd"))),
    Case("standard-no-mean", StandardScaler(with_mean=False), HOLES),
    Case("standard-no-std", StandardScaler(with_std=False), HOLES),
    Case("standard-neither", StandardScaler(with_mean=False, with_std=False), HOLES),
    Case("standard-weighted", StandardScaler(), HOLES, weights=WEIGHTS),
    Case("standard-sparse", StandardScaler(with_mean=False), SPARSE),
    Case("standard-sparse-weighted", StandardScaler(with_mean=False), SPARSE, weights=WEIGHTS),
]
