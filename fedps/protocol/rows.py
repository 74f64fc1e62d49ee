"""A client's own rows, as queries see them. Server code never holds one of these."""

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np
import pandas as pd
import pyarrow as pa
import scipy.sparse as sp

from fedps.protocol.cells import finite, lenient_floats
from fedps.protocol.frames import is_foreign, library_of, names_of, take_columns, to_pandas
from fedps.protocol.policy import Policy
from fedps.protocol.schema import MAX_COLUMNS, Label, Schema, quoted
from privacy import Mechanism, Seat

T = TypeVar("T")

TIME_UNITS = ("Y", "M", "W", "D", "h", "m", "s", "ms", "us", "ns")


@dataclass(frozen=True)
class Site:
    """What a client knows in one fit besides its rows.

    `seat.memory` lasts between messages, and `code` holds the functions of its own recipe.
    `kept` is the state behind a LocalFit: its transforms see what its fit put there. `people`
    numbers the person behind each of its own rows, if one person can have several.
    """

    seat: Seat
    mechanism: Mechanism
    policy: Policy
    code: dict[str, Any]
    kept: dict[str, Any] = field(default_factory=dict)
    people: np.ndarray | None = None


@dataclass(frozen=True, eq=False)
class Rows:
    """`X` is an array, a DataFrame or a sparse matrix. `labels` name its columns in errors.

    `native` is the same table as a polars frame or an Arrow table, if it came as one.
    """

    site: Site
    X: Any
    y: Any
    weights: np.ndarray | None
    labels: Sequence[Label]
    native: Any = field(default=None, init=False)
    _cache: dict[Hashable, Any] = field(default_factory=dict, init=False)

    def __post_init__(self) -> None:
        if is_foreign(self.X):
            object.__setattr__(self, "native", self.X)
            object.__setattr__(self, "X", to_pandas(self.X))

    @property
    def as_given(self) -> Any:
        """The table in its own library."""
        return self.X if self.native is None else self.native

    def __len__(self) -> int:
        return int(self.X.shape[0])

    @property
    def width(self) -> int:
        return len(self.labels)

    def holding(self, X: Any, labels: Sequence[Label] | None = None) -> "Rows":
        """The same rows with other columns."""
        return replace(self, X=X, labels=Schema.of(X).labels if labels is None else labels)

    def is_label(self, column: int) -> bool:
        """Whether the column is y as its owner gave it. See `Labels`."""
        return False

    def select(self, positions: Sequence[int]) -> "Rows":
        labels = [self.labels[j] for j in positions]
        return self.holding(take_columns(self.as_given, positions), labels)

    def cached(self, key: Hashable, compute: Callable[[], T]) -> T:
        """Work that later rounds reuse, such as a sort. A deployed client may have to redo it."""
        if key not in self._cache:
            self._cache[key] = compute()
        return self._cache[key]

    def error(self, column: int, problem: str) -> ValueError:
        """An error about this client's data. Deployed, it stays at the client."""
        label = quoted([self.labels[column]])
        return ValueError(f'client "{self.site.seat.name}", column {label}: {problem}')

    def column(self, position: int) -> Any:
        """One column as it is stored: a Series or a 1-D array."""
        if self.X.ndim == 1:
            return self.X
        if isinstance(self.X, pd.DataFrame):
            return self.X.iloc[:, position]
        if sp.issparse(self.X):
            return self.cached("csc", self.X.tocsc)[:, [position]].toarray().ravel()
        return self.X[:, position]

    def numbers(self) -> Any:
        """All columns as float64, finite or NaN: a 2-D array, or a CSC array if sparse.

        It may be the client's own memory, so do not write to it. Under DP nothing raises: what is
        not a number is NaN, and an infinity is the largest float.
        """
        return self._checked()[0]

    def has_nan(self) -> bool:
        return self._checked()[1]

    def complete_numbers(self) -> Any:
        """`numbers()`, for a step that takes no missing values."""
        if self.has_nan() and not self.site.mechanism.noisy:
            column = _first_column(self.numbers(), np.isnan)
            raise self.error(column, "it has NaN, which this step does not take. Impute first.")
        return self.numbers()

    def _checked(self) -> tuple[Any, bool]:
        def check() -> tuple[Any, bool]:
            X = self._floats()
            values = X.data if sp.issparse(X) else X
            with np.errstate(all="ignore"):
                if np.isfinite(values.sum()):
                    return X, False
            if self.site.mechanism.noisy:
                X = finite(X)
            elif np.isinf(values).any():
                problem = "it has an infinite value. Replace it with a number or NaN."
                raise self.error(_first_column(X, np.isinf), problem)
            return X, bool(np.isnan(values).any())

        return self.cached("numbers", check)

    def _floats(self) -> Any:
        X = self.X
        dtypes = X.dtypes if isinstance(X, pd.DataFrame) else [X.dtype]
        if all(isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in dtypes):
            if not sp.issparse(X):
                return np.asarray(X, dtype=np.float64).reshape(len(self), self.width)
            matrix = sp.csc_array(X, dtype=np.float64, copy=True)
            matrix.sum_duplicates()
            return matrix
        floats = np.empty((len(self), self.width), order="F")
        for position in range(self.width if len(self) else 0):
            floats[:, position] = self._float_column(position)
        return floats

    def _float_column(self, position: int) -> np.ndarray:
        if self.site.mechanism.noisy:
            return lenient_floats(self.column(position))
        column = pd.Series(self.column(position), copy=False)
        advice = "but this step needs numbers. Encode it first, or leave it out."
        if column.dtype.kind in "Mm":
            return self._time_column(position)
        if has_no_values(column):
            return np.full(len(column), np.nan)
        if column.dtype.kind == "c":
            raise self.error(position, f"it holds {column.dtype} values, {advice}")
        if column.dtype.kind == "O":
            column = column.astype(object)
        try:
            return column.to_numpy(dtype=np.float64, na_value=np.nan)
        except (TypeError, ValueError, OverflowError):
            raise self.error(position, f"it holds text or other objects, {advice}") from None

    def _time_column(self, position: int) -> np.ndarray:
        advice = "Turn it into numbers first."
        if any(self.column(j).dtype.kind not in "Mm" for j in range(self.width)):
            problem = "scikit-learn cannot read dates or durations beside other columns"
            raise self.error(position, f"{problem}. Give it a branch of its own.")
        numbers, unit = times_as_numbers(self.column(position))
        if np.isnan(numbers).any():
            raise self.error(position, f"it has NaT, which scikit-learn reads as -9.2e18. {advice}")
        self.site.seat.memory[unit_key(unit)] = b""
        return numbers


@dataclass(frozen=True, eq=False)
class Labels(Rows):
    """y as its owner gave it. No step has changed its type, so DP can read its integers exactly.

    Other columns may stand beside it, at the positions `features`.
    """

    features: frozenset[int] = frozenset()

    def is_label(self, column: int) -> bool:
        return column not in self.features

    def holding(self, X: Any, labels: Sequence[Label] | None = None) -> Rows:
        return Rows(self.site, self.X, self.y, self.weights, self.labels).holding(X, labels)

    def select(self, positions: Sequence[int]) -> Rows:
        part = super().select(positions)
        features = frozenset(k for k, j in enumerate(positions) if j in self.features)
        return Labels(self.site, part.X, self.y, self.weights, part.labels, features)


def unit_key(unit: str) -> str:
    """Under this key a client remembers that it has read times of that unit as numbers."""
    return f"fedps/time-unit/{unit}"


def times_as_numbers(column: Any) -> tuple[np.ndarray, str]:
    """Dates or durations as scikit-learn reads them: counts of their own unit, which it gives."""
    if isinstance(column.dtype, pd.ArrowDtype):
        times = pa.array(column)
        counts = times.cast(pa.int32() if times.type.bit_width == 32 else pa.int64())
        return counts.to_numpy(zero_copy_only=False).astype(np.float64), time_unit(column.dtype)
    is_zoned = isinstance(column.dtype, pd.DatetimeTZDtype)
    times = np.asarray(column.dt.tz_convert(None) if is_zoned else column)
    return np.where(np.isnat(times), np.nan, times.astype(np.int64)), time_unit(column.dtype)


def time_unit(dtype: Any) -> str:
    if isinstance(dtype, pd.ArrowDtype):
        arrow = dtype.pyarrow_dtype
        return "D" if pa.types.is_date32(arrow) else getattr(arrow, "unit", "ms")
    return getattr(dtype, "unit", None) or np.datetime_data(getattr(dtype, "subtype", dtype))[0]


def has_no_values(column: Any) -> bool:
    """Whether a Series or 1-D array has rows, and all are missing."""
    cells = getattr(column, "array", column)
    return bool(len(cells) and pd.isna(cells[:1])[0] and pd.isna(cells).all())


def _first_column(X: Any, test: Callable[[np.ndarray], np.ndarray]) -> int:
    if sp.issparse(X):
        return int(np.searchsorted(X.indptr, test(X.data).argmax(), side="right")) - 1
    return int(test(X).any(axis=0).argmax())


def as_table(client: str, part: Any) -> Any:
    """A user's part as a 2-D array, a frame or a CSR or CSC matrix."""
    names = names_of(part)
    if names is None and not sp.issparse(part):
        if hasattr(part, "collect"):
            raise ValueError(f'client "{client}" has a lazy table. Call its collect() first.')
        try:
            array = np.asarray(part)
        except ValueError:
            raise ValueError(f'client "{client}" has rows of different lengths') from None
        # NumPy would turn the numbers of a mixed list into text, bytes or durations.
        mixed = array.dtype.kind in "USm" and not isinstance(part, np.ndarray)
        part = np.asarray(part, dtype=object) if mixed else array
    if len(part.shape) != 2:
        raise ValueError(
            f'client "{client}" has a {len(part.shape)}-D part, not a table of rows and columns. '
            f"Use reshape(-1, 1) for one column, and pass labels as y."
        )
    if part.shape[1] > MAX_COLUMNS:
        raise ValueError(f'client "{client}" has over {MAX_COLUMNS:,} columns, which is the limit')
    if names is None:
        return part.tocsr() if sp.issparse(part) and part.format not in ("csr", "csc") else part
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f'client "{client}" repeats the column {quoted(repeated)}. Rename it.')
    if any(all(isinstance(name, kind) for name in names) for kind in (str, int)):
        return part
    if any(isinstance(name, str) for name in names):
        raise ValueError(f'client "{client}" must name its columns all with text, or none')
    # scikit-learn ignores such names, so they serve only to match the clients' columns.
    levels = [name if isinstance(name, tuple) else (name,) for name in names]
    plain = [tuple(x if isinstance(x, str | int) else str(x) for x in name) for name in levels]
    return part if plain == names else part.set_axis(pd.Index(plain), axis=1)


def as_target(y: Any) -> Any:
    """y with no index if it had none: polars' and Arrow's become arrays."""
    if not is_foreign(y):
        return y
    labels = to_pandas(y).to_numpy()
    if labels.ndim == 1 and labels.dtype.kind == "f" and (np.abs(labels) >= 2**53).any():
        # One null turns integers into floats, which would round every row's label.
        cells = y.to_list() if library_of(y) == "polars" else y.to_pylist()
        if any(isinstance(cell, int) for cell in cells):
            return np.array([np.nan if cell is None else cell for cell in cells], dtype=object)
    return labels


def as_people(client: str, people: Any, n_rows: int) -> np.ndarray:
    """A number for each row's person. Rows that name nobody may be one person's, and count so."""
    ids = np.asarray(as_target(people), dtype=object)
    if ids.shape != (n_rows,):
        raise ValueError(f'client "{client}" has {n_rows} rows, but people of shape {ids.shape}')
    return pd.factorize(ids, use_na_sentinel=False)[0]


def as_weights(client: str, weights: Any, n_rows: int) -> np.ndarray:
    try:
        array = np.asarray(weights, dtype=np.float64)
    except (TypeError, ValueError):
        raise ValueError(f'client "{client}" has a sample_weight that is not numeric') from None
    array = np.full(n_rows, array) if array.ndim == 0 else array
    if array.shape != (n_rows,):
        raise ValueError(
            f'client "{client}" has {n_rows} rows, but a sample_weight of shape {array.shape}'
        )
    if not (np.isfinite(array) & (array >= 0)).all():
        raise ValueError(f'client "{client}" has a sample_weight that is negative or not finite')
    return array
