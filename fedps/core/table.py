"""The pooled table as the server sees it: a shape, and statistics that it can ask for."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from fedps.core.column_types import ColumnType
from fedps.core.lineage import Lineage
from fedps.core.pooled_rows import PooledRows
from fedps.core.results import (
    Categories,
    Excerpt,
    Gram,
    Moments,
)
from fedps.core.views import (
    Selected,
    Target,
    target_labels,
)
from fedps.protocol.requests import Query
from fedps.protocol.schema import Schema
from fedps.protocol.steps import Steps, done


@dataclass(frozen=True, eq=False)
class Table(PooledRows):
    """All clients' rows as the server sees them: a shape, and statistics that it can ask for.

    A function that `fits` declares is given one. Each statistic is a generator, so call it with
    `yield from`. It is exact under an exact mechanism, and noisy under differential privacy. It
    raises ValueError if the columns do not suit it, or if DP lacks their bounds or categories.

    Attributes
    ----------
    width : int
        The number of columns.
    labels : tuple
        The columns' names, or else their positions.
    weighted : bool
        Whether rows have sample weights.
    step : str
        The current step's name in messages and the ledger.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn.base import BaseEstimator
    >>> import fedps
    >>> class Spread(BaseEstimator):
    ...     pass
    >>> @fedps.fits(Spread)
    ... def fit(unfitted, table):
    ...     mean, covariance = yield from table.covariance()
    ...     return {"covariance_": covariance}
    >>> parts = [np.array([[1.0], [3.0]]), np.array([[8.0]])]
    >>> fedps.Federation(parts).fit(Spread()).covariance_.round(9)
    array([[13.]])
    """

    @property
    def noisy(self) -> bool:
        """Whether statistics carry noise."""
        return self.context.mechanism.noisy

    @property
    def planning(self) -> bool:
        """Whether the totals are made up, to split DP's budget. Then give your widest output."""
        return False

    # Statistics of numbers

    @abstractmethod
    def row_count(self) -> Steps[int]:
        """The number of rows.

        Returns
        -------
        int
            Under DP, at least 2.
        """

    @abstractmethod
    def means(self) -> Steps[np.ndarray]:
        """The means of `moments()`, which show less if they are asked for alone.

        Returns
        -------
        ndarray
            An entry for each column.
        """

    @abstractmethod
    def moments(self) -> Steps[Moments]:
        """Each column's weighted count, mean and variance, leaving NaN out.

        Returns
        -------
        Moments
            `count`, `mean`, `variance` and `deviation`, each with an entry per column.
        """

    @abstractmethod
    def extremes(self) -> Steps[tuple[np.ndarray, np.ndarray]]:
        """Each column's minimum and maximum, leaving out NaN and rows of weight 0.

        Returns
        -------
        tuple of ndarray
            The lower ends and the upper ends.
        """

    @abstractmethod
    def max_abs(self) -> Steps[np.ndarray]:
        """Each column's largest magnitude, which shows less than both extremes do.

        Returns
        -------
        ndarray
            An entry for each column.
        """

    def bounds(self) -> Steps[tuple[np.ndarray, np.ndarray]]:
        """What is declared of each column's range: nothing, except under DP.

        Returns
        -------
        tuple of ndarray
            The lower ends and the upper ends.
        """
        return done((np.full(self.width, -np.inf), np.full(self.width, np.inf)))

    @abstractmethod
    def quantiles(
        self,
        levels: Sequence[float] | np.ndarray,
        method: str = "linear",
        implicit_zeros: bool = True,
    ) -> Steps[np.ndarray]:
        """A row for each level in [0, 1], leaving NaN out. 2-D `levels` differ by column.

        `method` is one of NumPy's nine from Hyndman and Fan, or "median": linear, but for 0.5 as
        in `numpy.median`. Weights need "inverted_cdf" or "averaged_inverted_cdf". Without
        `implicit_zeros`, only the stored values of a sparse table count.

        Parameters
        ----------
        levels : array-like
            Levels from 0 to 1.
        method : str
            How to interpolate.
        implicit_zeros : bool
            Whether a sparse table's unstored zeros count.

        Returns
        -------
        ndarray
            A row for each level, and a column for each column.
        """

    @abstractmethod
    def gram(self, excerpt: Excerpt, moments: Moments | None = None) -> Steps[Gram]:
        """The weighted mean and scatter of some complete columns.

        Pass the table's `moments`, if they are known and y is not wanted, to save rounds.

        Parameters
        ----------
        excerpt : Excerpt
            The columns, and whether y follows them.
        moments : Moments, optional
            As above.

        Returns
        -------
        Gram
            `weight`, `mean`, and a `root` whose `root.T @ root` is the scatter.
        """

    def covariance(self, ddof: int = 1) -> Steps[tuple[np.ndarray, np.ndarray]]:
        """The weighted mean of each column, and their covariance matrix. It takes no NaN.

        Parameters
        ----------
        ddof : int, default 1
            The divisor is the total weight less this.

        Returns
        -------
        tuple of ndarray
            The means, and the matrix.
        """
        gram = yield from self.gram(Excerpt(tuple(range(self.width))))
        return gram.mean, gram.root.T @ gram.root / (gram.weight - ddof)

    # Statistics of any values

    @abstractmethod
    def categories(self, count: bool = True) -> Steps[list[Categories]]:
        """Each column's different values with their counts. None and NaN count as values.

        Without `count`, DP saves its budget, and may give counts of 0.

        Parameters
        ----------
        count : bool
            Whether the counts are wanted.

        Returns
        -------
        list of Categories
            For each column, its `values` and their `counts`.
        """

    @abstractmethod
    def declared_categories(
        self, declared: Sequence[Sequence[Any]], count: bool = False, strict: bool = False
    ) -> Steps[list[Categories]]:
        """The declared values in each column's dtype. Their counts are 0 unless `count` is set.

        With `strict`, a client that has any other value stops the fit.

        Parameters
        ----------
        declared : list of lists
            The values of each column.
        count : bool
            Whether the counts are wanted.
        strict : bool
            Whether any other value is an error.

        Returns
        -------
        list of Categories
            For each column, its `values` and their `counts`.
        """

    @abstractmethod
    def most_frequent(self, marker: Any = np.nan) -> Steps[list[Any]]:
        """Each column's commonest value but `marker`: the least one in a tie, and NaN if none.

        Parameters
        ----------
        marker : optional
            What stands for a missing value. By default, NaN.

        Returns
        -------
        list
            An entry for each column.
        """

    @abstractmethod
    def any_missing(self, marker: Any = np.nan, certain: bool = False) -> Steps[np.ndarray]:
        """Whether each column has a value that `marker` stands for.

        Noise hides a column's few missing values, so if `certain`, DP says yes for every column.

        Parameters
        ----------
        marker : optional
            What stands for a missing value. By default, NaN.
        certain : bool
            Whether a false no would do harm.

        Returns
        -------
        ndarray of bool
            An entry for each column.
        """

    @abstractmethod
    def column_types(self, dtypes: bool = False) -> Steps[list[ColumnType]]:
        """Each column's type in the pooled table. Its exact `dtype` takes more bytes.

        Parameters
        ----------
        dtypes : bool
            Whether the exact dtypes are wanted.

        Returns
        -------
        list of ColumnType
            An entry for each column.
        """

    # Your own statistics, and other tables

    @abstractmethod
    def ask(self, query: Query, rho: float | None = None) -> Steps[np.ndarray]:
        """The total of a query over all clients.

        Parameters
        ----------
        query : Query
            What each client computes.
        rho : float, optional
            Under DP, what to spend on it. By default, its share of the fit's budget.

        Returns
        -------
        ndarray
            Integers, or floats for a `real` query and under DP.
        """

    @abstractmethod
    def at_least(self, query: Query, thresholds: Any) -> Steps[np.ndarray]:
        """Whether the total of a query reaches public thresholds, without showing the total.

        It is a secure comparison, and takes two sums. Under Plain the server reads the total all
        the same, and under DP it is the noisy total that is compared.

        Each answer narrows the total down, so ask only for those that your result needs. However
        many thresholds there are, one client sends a key for each slot: about 900 bytes at 64
        `bits`, and 400 at 32.

        Parameters
        ----------
        query : Query
            What each client computes: integers, whose totals fit in the query's `bits`.
        thresholds : array-like of int
            One for all slots, one for each, or any number of rows with one for each.

        Returns
        -------
        ndarray of bool
            `total >= thresholds`.
        """

    def select(self, columns: Sequence[int], flat: bool = False) -> Self:
        """A table of some columns. It costs no round.

        Parameters
        ----------
        columns : list of int
            Their positions.
        flat : bool
            Whether the one column becomes a 1-D vector.

        Returns
        -------
        Table
            Those columns, in that order.
        """
        positions = tuple(int(j) for j in columns)
        if positions == tuple(range(self.width)) and not flat:
            return self
        labels = tuple(self.labels[j] for j in positions)
        chosen = self.derive(Selected(positions, flat), self.schema.select(positions, flat), labels)
        return replace(chosen, _lineage=self.lineage.select(positions))

    def target(self) -> Self:
        """y, as a table.

        Returns
        -------
        Table
            The derived table. It costs no round.
        """
        if self.target_schema is None:
            raise ValueError(f"{self.step} reads labels. Pass them as Federation(parts, y).")
        # A 1-D y becomes a column.
        width = self.target_schema.width
        schema = Schema(width, sparse=self.target_schema.sparse)
        n_inputs = len(self.context.server.ledger.columns)
        target = self.derive(Target(width), schema, target_labels(width))
        return replace(target, _lineage=Lineage.of(range(n_inputs - width, n_inputs)))
