"""Ways of dealing rows out to clients. Each gives one array of row numbers per client."""

from collections.abc import Callable
from pkgutil import resolve_name
from typing import Any

import numpy as np
import pandas as pd

# These deal any table's rows. BY_SITE leaves them where they came from.
NAMES = ("iid", "label_skew", "paper_label_skew", "feature_skew", "quantity_skew")
BY_SITE = "by_site"
_PAPER_SEED = 42


def kind(name: str) -> str:
    """The kind of skew that a partition has, whichever way it is drawn."""
    return "label_skew" if name == "paper_label_skew" else name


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


def paper_label_skew(y: np.ndarray, clients: int, alpha: float) -> list[np.ndarray]:
    """The one draw of label skew that all the paper's repeats share.

    Classes draw their shares in order of first appearance, and their rows are cut unshuffled.
    """
    rng = np.random.default_rng(_PAPER_SEED)
    owner = np.empty(len(y), np.int64)
    for label in pd.unique(y):
        rows = np.flatnonzero(y == label)
        ends = np.floor(np.cumsum(rng.dirichlet(np.full(clients, alpha))) * len(rows))
        owner[rows] = np.searchsorted(ends[:-1], np.arange(len(rows)), side="right")
    return [np.flatnonzero(owner == client) for client in range(clients)]


def feature_skew(feature: pd.Series, clients: int, rng: np.random.Generator) -> list[np.ndarray]:
    """Equal slices of the rows sorted by `feature`. Ties fall at random, not in file order."""
    shuffled = feature.reset_index(drop=True).iloc[rng.permutation(len(feature))]
    return np.array_split(shuffled.sort_values(kind="stable").index.to_numpy(), clients)


def quantity_skew(
    n_rows: int, clients: int, alpha: float, rng: np.random.Generator
) -> list[np.ndarray]:
    """Random rows, in Dirichlet(`alpha`) proportions. A client may get none."""
    return label_skew(np.zeros(n_rows), clients, alpha, rng)


def own_function(name: str) -> Callable[..., Any]:
    try:
        function = resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise ValueError(
            f"cannot use the partition {name!r}: {error}. Its module must be installed or on "
            f"PYTHONPATH."
        ) from error
    if not callable(function):
        raise ValueError(f"the partition {name!r} must be a function (X, y, clients, rng)")
    return function


def own(
    name: str, X: pd.DataFrame, y: np.ndarray, clients: int, rng: np.random.Generator
) -> list[np.ndarray]:
    """What a researcher's function deals. It may leave rows out."""
    wanted = (
        f"the partition {name!r} must take (X, y, clients, rng), and give {clients} arrays of row "
        f"positions from 0 to {len(y) - 1}, with no position twice"
    )
    try:
        parts = [np.asarray(part) for part in own_function(name)(X, y, clients, rng)]
    except TypeError as error:
        raise ValueError(f"{wanted}: {error}") from error
    if len(parts) != clients or any(
        p.ndim != 1 or (p.size and p.dtype.kind not in "iu") for p in parts
    ):
        raise ValueError(wanted)
    parts = [part.astype(np.int64) for part in parts]
    rows = np.concatenate(parts)
    if not len(rows) or rows.min() < 0 or rows.max() >= len(y) or np.bincount(rows).max() > 1:
        raise ValueError(wanted)
    return parts
