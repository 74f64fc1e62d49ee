"""The error of quantiles against their traffic: KLL, the summed sketch, exact searches and DP."""

from collections.abc import Iterator
from typing import Annotated, ClassVar

import numpy as np
from msgspec import Meta
from sklearn.preprocessing import QuantileTransformer

from fedps import DifferentialPrivacy, Masking, Plain, Sketch
from privacy import Mechanism

from ..config import Count, Positive, Share
from ..data.datasets import Dataset, text_columns
from ..training.approaches import as_parquet
from .base import Case, Columns, Figures, Study, select, split, timed_fit

# The exact search that the config's `search` names. Stored results resume by this name.
EXACT = "exact descent"
# Measured beside a secure search, to show what hiding the counts costs.
OPEN = "open search"


class Quantiles(Study, frozen=True, kw_only=True):
    """A `jitter` adds uniform noise of that width to each value, which breaks ties.

    DP runs over Masking at each of `dp_epsilons`, with `dp_bounds` or else with private ones.
    """

    name: ClassVar[str] = "quantiles"

    columns: Columns = "numeric"
    n_quantiles: Count = 21
    rank_errors: tuple[Share, ...] = (0.1, 0.01, 0.001)
    jitters: Annotated[tuple[Annotated[float, Meta(ge=0, le=1e12)], ...], Meta(min_length=1)] = (0,)
    dp_epsilons: tuple[Positive, ...] = ()
    dp_bounds: dict[str, tuple[float, float]] | None = None

    def cases(self, data: Dataset) -> Iterator[Case]:
        X = select(data, self.columns)
        if text_columns(X) or X.isna().any(axis=None):
            raise ValueError("columns must hold numbers with no missing values. Choose others.")
        for jitter in self.jitters:
            for method in ("KLL", "summed sketch"):
                for allowed in self.rank_errors:
                    yield {"jitter": jitter, "method": method, "allowed_error": allowed}
            searches = (EXACT, OPEN) if self.search == "secure" else (EXACT,)
            for method in (*searches, *self._private()):
                yield {"jitter": jitter, "method": method, "allowed_error": 0}

    def measure(self, data: Dataset, case: Case, seed: int) -> Figures:
        X = select(data, self.columns)
        if case["jitter"]:
            X = X + case["jitter"] * np.random.default_rng(seed).uniform(-0.5, 0.5, X.shape)
        parts = split(X, self.shards(data, seed))
        fitted, figures = timed_fit(
            parts,
            QuantileTransformer(n_quantiles=self.n_quantiles, subsample=None),
            privacy=({"KLL": Plain()} | self._private()).get(case["method"], Masking()),
            search="open" if case["method"] == OPEN else self.search,
            sketch=Sketch(case["allowed_error"]) if case["allowed_error"] else None,
        )
        errors = [
            rank_errors(np.concatenate([part[name] for part in parts]), fitted.references_, found)
            for name, found in zip(X, fitted.quantiles_.T, strict=True)
        ]
        raw = sum(len(as_parquet(part)) for part in parts)
        return figures | {"rank_error": float(np.max(errors)), "raw_bytes": raw}

    def _private(self) -> dict[str, Mechanism]:
        each = (
            DifferentialPrivacy(e, bounds=self.dp_bounds or "private") for e in self.dp_epsilons
        )
        return {f"DP, ε = {dp.epsilon:g}, δ = {dp.delta:g}": dp for dp in each}


def rank_errors(column: np.ndarray, levels: np.ndarray, found: np.ndarray) -> np.ndarray:
    """The share of rows by which each value found misses the ranks around its level."""
    ordered, position = np.sort(column), (len(column) - 1) * levels
    too_high = ordered.searchsorted(found, "left") - np.ceil(position)
    too_low = np.floor(position) - (ordered.searchsorted(found, "right") - 1)
    return np.maximum(np.maximum(too_high, too_low), 0) / len(column)
