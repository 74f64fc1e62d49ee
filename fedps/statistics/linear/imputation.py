"""A client's table while it is being imputed, one column after another."""

import hashlib
import secrets
from dataclasses import dataclass, replace

import msgspec
import numpy as np
import pandas as pd
from scipy.stats import truncnorm

from fedps.core.table import Table
from fedps.protocol.requests import Derivation, FlagQuery, flags
from fedps.protocol.rows import Rows
from fedps.protocol.schema import Schema
from fedps.protocol.steps import Steps

_SECRET = "fedps/imputation-draws"


@dataclass(frozen=True, eq=False)
class Imputation(Rows):
    """`X` is complete, `missing` marks the guesses, and `change` is each row's in this sweep."""

    missing: np.ndarray
    change: np.ndarray
    entropy: int


class Filled(Derivation, tag="fedps/filled"):
    """The start: a table with each column's NaN replaced by `values`."""

    row_wise = True

    values: np.ndarray
    draws: bool = False

    def apply(self, rows: Rows, *others: Rows) -> Rows:
        X = np.array(rows.numbers(), order="F")
        missing = np.isnan(X)
        entropy = _entropy(rows, X) if self.draws else 0
        np.copyto(X, self.values, where=missing)
        return Imputation(rows.site, X, None, None, rows.labels, missing, np.zeros(len(X)), entropy)


def _entropy(rows: Rows, X: np.ndarray) -> int:
    """What makes one client's draws differ from another's, and survives a restart."""
    if rows.site.mechanism.noisy:
        # Under DP a row's draw may not depend on the other rows.
        return int.from_bytes(rows.site.seat.memory.setdefault(_SECRET, secrets.token_bytes(32)))
    return int.from_bytes(hashlib.sha256(X.tobytes()).digest())


class Posterior(msgspec.Struct, frozen=True, array_like=True):
    """What drawing from a regression needs beyond its mean."""

    offset: np.ndarray
    covariance: np.ndarray
    noise_variance: float
    seed: int


class Refilled(Derivation, tag="fedps/refilled"):
    """The table with one column's guesses replaced by a regression on its `neighbours`."""

    row_wise = True
    supersedes_parent = True

    column: int
    neighbours: tuple[int, ...]
    coef: np.ndarray
    intercept: float
    limits: tuple[float, float]
    opens_sweep: bool
    posterior: Posterior | None = None

    def __post_init__(self) -> None:
        # A further axis would fit only a certain number of gaps, and so test for it under DP.
        width, posterior = len(self.neighbours), self.posterior
        if posterior is None:
            return
        if (posterior.offset.shape, posterior.covariance.shape) != ((width,), (width, width)):
            raise ValueError("a posterior does not fit its regression's columns")

    def apply(self, rows: Rows, *others: Rows) -> Rows:
        assert isinstance(rows, Imputation)
        gaps = np.flatnonzero(rows.missing[:, self.column])
        if not all(0 <= j < rows.width for j in self.neighbours):
            raise ValueError("a regression names a column that the table lacks")
        features = rows.X[np.ix_(gaps, np.array(self.neighbours))]
        with np.errstate(all="ignore"):
            values = np.einsum("ij,j->i", features, self.coef) + self.intercept
            if (posterior := self.posterior) is not None:
                features -= posterior.offset
                # Row by row: one large product would round a row by its place among the others.
                weighted = (features[:, None] @ posterior.covariance)[:, 0]
                variance = np.einsum("ij,ij->i", weighted, features)
                spread = np.sqrt(variance + posterior.noise_variance)
                uniform = np.random.default_rng([posterior.seed, rows.entropy]).random(len(rows))
                values = draw_within(values, spread, *self.limits, uniform[gaps])
            values = np.clip(values, *self.limits)
            if rows.site.mechanism.noisy:
                values = np.nan_to_num(values)
            elif not np.isfinite(values).all():
                raise rows.error(self.column, "its imputed values overflow. Rescale the columns.")
            if self.opens_sweep:
                rows.change[:] = 0
            rows.change[gaps] += np.abs(values - rows.X[gaps, self.column])
        rows.X[gaps, self.column] = values
        return replace(rows)


def draw_within(
    mean: np.ndarray, spread: np.ndarray, low: float, high: float, uniform: np.ndarray
) -> np.ndarray:
    """Truncated normals from `uniform` draws. As in scikit-learn, a mean past a limit is cut."""
    values = np.clip(mean, low, high)
    inside = (values == mean) & (spread > 0) & np.isfinite(mean + spread)
    if inside.any():
        centre, scale = mean[inside], spread[inside]
        ends = (low - centre) / scale, (high - centre) / scale
        values[inside] = truncnorm.ppf(uniform[inside], *ends, centre, scale)
    return values


def is_imputing(table: Table) -> bool:
    return isinstance(table.view.derivation, Filled | Refilled)


class ByGap(Derivation, tag="fedps/by-gap"):
    """The filled table, with weight only on the rows that came with a column, or that `lack` it."""

    column: int
    lack: bool

    def apply(self, rows: Rows, *others: Rows) -> Rows:
        assert isinstance(rows, Imputation)
        weights = (rows.missing[:, self.column] == self.lack).astype(np.float64)
        return Rows(rows.site, rows.X, None, weights, rows.labels)


class Completed(Derivation, tag="fedps/completed"):
    """The imputer's output, from its input with NaN marks and its `Imputation`."""

    row_wise = True

    indicated: tuple[int, ...]
    schema: Schema

    def apply(self, rows: Rows, *others: Rows) -> Rows:
        marked, filling = others
        marks = np.isnan(marked.numbers()[:, list(self.indicated)])
        output = self.schema.wrap(np.hstack([filling.X, marks]))
        if isinstance(output, pd.DataFrame) and isinstance(rows.X, pd.DataFrame):
            output.index = rows.X.index
        return rows.holding(output, self.schema.labels)


class RowMagnitudes(Derivation, tag="fedps/row-magnitudes"):
    """One column: each row's largest absolute value, or NaN if it has none."""

    def apply(self, rows: Rows, *others: Rows) -> Rows:
        return rows.holding(np.fmax.reduce(np.abs(rows.numbers()), axis=1, keepdims=True))


class StillMoving(FlagQuery, tag="fedps/still-moving"):
    reveals = "whether some row's imputed values moved by the tolerance in a sweep"

    tolerance: float

    def local(self, rows: Rows) -> np.ndarray:
        assert isinstance(rows, Imputation)
        return flags([(rows.change >= self.tolerance).any()])


def has_settled(table: Table, tolerance: float) -> Steps[bool]:
    (moving,) = yield from table.ask(StillMoving(tolerance))
    return not moving
