"""Ways of dealing rows out to clients. Each gives one array of row numbers per client."""

import numpy as np
import pandas as pd

NAMES = ("iid", "label_skew", "feature_skew")


def iid(n_rows: int, clients: int, rng: np.random.Generator) -> list[np.ndarray]:
    return np.array_split(rng.permutation(n_rows), clients)


def label_skew(
    y: np.ndarray, clients: int, alpha: float, rng: np.random.Generator
) -> list[np.ndarray]:
    """Share each class out in Dirichlet(`alpha`) proportions. A client may get no rows."""
    owner = np.empty(len(y), np.int64)
    for label in np.unique(y):
        rows = rng.permutation(np.flatnonzero(y == label))
        ends = np.rint(np.cumsum(rng.dirichlet(np.full(clients, alpha))) * len(rows))
        owner[rows] = np.searchsorted(ends[:-1], np.arange(len(rows)), side="right")
    return [np.flatnonzero(owner == client) for client in range(clients)]


def feature_skew(feature: pd.Series, clients: int, rng: np.random.Generator) -> list[np.ndarray]:
    """Equal slices of the rows sorted by `feature`. Ties fall at random, not in file order."""
    shuffled = feature.reset_index(drop=True).iloc[rng.permutation(len(feature))]
    return np.array_split(shuffled.sort_values(kind="stable").index.to_numpy(), clients)
