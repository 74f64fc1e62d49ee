"""The pooled table as the server sees it: a shape, and statistics that it can ask for."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from typing import Any, Self

import numpy as np

from fedps.core.column_types import ColumnType, Kind
from fedps.core.job import Context
from fedps.core.lineage import NONE, Lineage, labels_after
from fedps.core.results import (
    Categories,
    Clusters,
    Excerpt,
    Gram,
    Moments,
    TargetMoments,
    Variation,
)
from fedps.core.training import Network, Schedule, Training
from fedps.core.views import (
    Reweighted,
    Selected,
    Stacked,
    Target,
    Transformed,
    Unweighted,
    target_labels,
)
from fedps.protocol.disclosures import Disclosure
from fedps.protocol.requests import ClientTask, Derivation, Query
from fedps.protocol.schema import Label, Schema
from fedps.protocol.steps import Steps, View, done
from fedps.storage.documents import dumps


@dataclass(frozen=True, eq=False)
class Table(ABC):
    """All clients' rows as the server sees them: a shape, and statistics that it can ask for.

    A function that `fits` declares is given one. Each statistic is a generator, so call it with
    `yield from`. It is exact under an exact mechanism, and noisy under differential privacy. It
    raises ValueError if the columns do not suit it, or if DP lacks their bounds or categories.

    Attributes
    ----------
    labels : tuple
        The columns' names, or else their positions.
    weighted : bool
        Whether rows have sample weights.
    path, step : str
        The current step's place in the recipe, and its name in messages and the ledger.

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

    context: Context
    view: View
    schema: Schema
    labels: tuple[Label, ...]
    target_schema: Schema | None = None
    weighted: bool = False
    path: str = ""
    step: str = ""
    _lineage: Lineage | None = None

    @cached_property
    def lineage(self) -> Lineage:
        """Internal. The input columns behind these."""
        return self._lineage or Lineage.of([NONE] * self.width)

    @cached_property
    def _sources(self) -> tuple[Label, ...]:
        """What the ledger calls these columns: by their inputs' names, where they have one."""
        inputs, origins = self.context.server.ledger.columns, self.lineage.origins.tolist()
        pairs = zip(origins, self.labels, strict=False)
        return tuple(dict.fromkeys(label if j < 0 else inputs[j] for j, label in pairs))

    @property
    def width(self) -> int:
        """The number of columns."""
        return self.schema.width

    @property
    def noisy(self) -> bool:
        """Whether statistics carry noise."""
        return self.context.mechanism.noisy

    @property
    def planning(self) -> bool:
        """Whether the totals are made up, to split DP's budget. Then give your widest output."""
        return False

    # Statistics

    @abstractmethod
    def moments(self) -> Steps[Moments]:
        """Each column's weighted count, mean and variance, leaving NaN out.

        Returns
        -------
        Moments
            `count`, `mean`, `variance` and `deviation`, each with an entry per column.
        """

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
    def interval_moments(self, cuts: np.ndarray) -> Steps[Moments]:
        """Moments with a row for each bin between a column's ascending `cuts`.

        A value that equals a cut lies below it. A column whose cuts are NaN is skipped.

        Parameters
        ----------
        cuts : ndarray
            A row for each cut.

        Returns
        -------
        Moments
            Each field has a row for each bin.
        """

    @abstractmethod
    def frequent_categories(self) -> Steps[list[Categories]]:
        """`categories()`, but a sketch may list one rare value, with a count of 0, for them all.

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
    def means(self) -> Steps[np.ndarray]:
        """The means of `moments()`, which show less if they are asked for alone.

        Returns
        -------
        ndarray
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
    def any_observed(self, marker: Any = np.nan) -> Steps[np.ndarray]:
        """Whether each column stores any other value.

        Parameters
        ----------
        marker : optional
            What stands for a missing value. By default, NaN.

        Returns
        -------
        ndarray of bool
            An entry for each column.
        """

    @abstractmethod
    def is_continuous(self) -> Steps[bool]:
        """Whether this table of one column has a number that is not whole.

        Returns
        -------
        bool
            Under DP, it follows from the declarations.
        """

    @abstractmethod
    def all_labels(self) -> Steps[np.ndarray]:
        """The different labels of a y that has a collection of them in each row.

        Returns
        -------
        ndarray
            The labels, sorted.
        """

    @abstractmethod
    def target_moments(
        self, sizes: Sequence[int], classes: int, folds: int, spread: bool, apart: bool = False
    ) -> Steps[list[TargetMoments]]:
        """For `Coded` rows whose columns have `sizes` categories. Variances need `spread`.

        With `apart`, other values count towards no category, and otherwise towards the first.

        Parameters
        ----------
        sizes : list of int
            Each column's number of categories.
        classes, folds : int
            Their numbers. A continuous target has 0 classes.
        spread, apart : bool
            As above.

        Returns
        -------
        list of TargetMoments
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

    def value_types(self) -> Steps[list[ColumnType]]:
        """The same as `column_types()`.

        Returns
        -------
        list of ColumnType
            An entry for each column.
        """
        return self.column_types()

    def kinds(self) -> Steps[list[Kind]]:
        """The family of each column's dtype.

        Returns
        -------
        list of Kind
            An entry for each column.
        """
        return [column.kind for column in (yield from self.column_types(dtypes=True))]

    @abstractmethod
    def density(self) -> Steps[Fraction]:
        """The share of cells that are stored; 1 for a dense table.

        Returns
        -------
        Fraction
            From 0 to 1.
        """

    @abstractmethod
    def row_count(self) -> Steps[int]:
        """The number of rows.

        Returns
        -------
        int
            Under DP, at least 2.
        """

    @abstractmethod
    def power_exponents(self, box_cox: bool) -> Steps[np.ndarray]:
        """Each column's maximum-likelihood λ for Box-Cox, or else for Yeo-Johnson.

        Parameters
        ----------
        box_cox : bool
            Which transform it is for.

        Returns
        -------
        ndarray
            An entry for each column.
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

    @abstractmethod
    def class_variation(self, spread: bool = True) -> Steps[Variation]:
        """Each complete column's sums of squares between and within the classes of y.

        Parameters
        ----------
        spread : bool
            Whether those within the classes are wanted. If not, they are NaN.

        Returns
        -------
        Variation
            `explained` is between the classes, and `residual` within them. Rows have no weights.
        """

    @abstractmethod
    def linear_variation(self) -> Steps[Variation]:
        """Each complete column's sums of squares along and around its straight line on y.

        Returns
        -------
        Variation
            `explained` is along the line, and `residual` around it. Rows have no weights.
        """

    @abstractmethod
    def schedule(self, network: Network, training: Training, seed: int) -> Steps[Schedule]:
        """Plan the gradient steps of a classifier of y. Under DP they are clipped and noisy.

        Parameters
        ----------
        network : Network
            Its layers and classes.
        training : Training
            The settings, whose open ones get their defaults.
        seed : int
            It draws the samples under an exact mechanism. Under DP they are secret.

        Returns
        -------
        Schedule
            `steps`, `n_rows`, and the statistic `gradient(weights)` to ask for at each step.
        """

    @abstractmethod
    def score(self, metric: str, classes: np.ndarray) -> Steps[float]:
        """How well this table of a model's predictions matches y.

        Parameters
        ----------
        metric : str
            One that `Federation.score` takes. For "auc" and "log_loss" the table holds each
            class's probability, and for the accuracies the predicted place among the classes.
        classes : ndarray
            A classifier's.

        Returns
        -------
        float
            The metric, as `sklearn.metrics` defines it.
        """

    @abstractmethod
    def cluster_sums(
        self, origin: np.ndarray, centres: np.ndarray, moments: Moments
    ) -> Steps[Clusters]:
        """Sums over the rows nearest to each centre, with all points measured from `origin`.

        The origin of a sparse table is 0. Under DP, the table's `moments` set the clipping.

        Parameters
        ----------
        origin, centres : ndarray
            A point, and a row for each centre.
        moments : Moments
            The table's.

        Returns
        -------
        Clusters
            `weight`, `mean` and `inertia`, each with an entry per centre.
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
    def has_settled(self, tolerance: float) -> Steps[bool]:
        """While imputing: whether every row moved by less than `tolerance` in this sweep.

        Parameters
        ----------
        tolerance : float
            The least change that counts.

        Returns
        -------
        bool
            Never true under DP.
        """

    @abstractmethod
    def missing_counts(self) -> Steps[tuple[Moments, np.ndarray]]:
        """`moments()`, and each column's number of NaN. Under DP that is at least 1.

        Returns
        -------
        tuple
            The Moments, and an array of counts.
        """

    @abstractmethod
    def capped_variances(self) -> Steps[np.ndarray]:
        """Each variance, or a complete column's range if that is known to be smaller.

        Returns
        -------
        ndarray
            An entry for each column.
        """

    @abstractmethod
    def line_centres(self, counts: np.ndarray) -> Steps[tuple[Any, Any, list[np.ndarray]]]:
        """Each column's least and greatest value, and that many k-means centres of it alone.

        Parameters
        ----------
        counts : ndarray
            Each column's number of centres.

        Returns
        -------
        tuple
            The least values, the greatest, and a list of ascending centres.
        """

    @abstractmethod
    def exact_types(self) -> Steps[list[ColumnType] | None]:
        """`column_types()`, or None under DP, which reads each cell alike whatever its type.

        Returns
        -------
        list of ColumnType, or None
            An entry for each column.
        """

    @abstractmethod
    def require_indicators(self) -> Steps[None]:
        """Raise if this y of several columns is seen to have more than two values.

        Returns
        -------
        None
            With `yield from`, since looking takes a round.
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

    # What only exact totals allow. Under DP, noise may neither stop a fit nor steer its queries.

    @abstractmethod
    def require(self, holds: Any, problem: str) -> None:
        """Raise ValueError with the `problem` unless something `holds` of exact totals.

        Parameters
        ----------
        holds : bool
            The condition.
        problem : str
            The error's text.
        """

    @abstractmethod
    def tolerance(self, wanted: float) -> float | None:
        """The tolerance at which an iteration may stop, or None if it must take fixed steps.

        Parameters
        ----------
        wanted : float
            The estimator's own tolerance.

        Returns
        -------
        float or None
            None under DP.
        """

    @abstractmethod
    def expose(self, party: str, learned: str) -> None:
        """`disclose` something that follows from exact totals only.

        Parameters
        ----------
        party : str
            Who learns it, such as "server" or "all clients".
        learned : str
            What they learn.
        """

    # Requests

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
    def dispatch(self, errands: Mapping[str, ClientTask]) -> Steps[dict[str, bytes]]:
        """Clients' own answers to tasks. The caller must `disclose` what they show.

        Parameters
        ----------
        errands : dict
            A task for each client that is to answer, by name.

        Returns
        -------
        dict
            Their answers, as bytes. DP refuses this.
        """

    @abstractmethod
    def check(self, check: Derivation) -> None:
        """Have clients run a check of their own rows when the next message comes.

        Parameters
        ----------
        check : Derivation
            It raises on rows that it refuses. Under DP it does not run.
        """

    def disclose(self, party: str, learned: str) -> None:
        """Enter in the ledger something that this step shows beyond its queries' totals.

        Parameters
        ----------
        party : str
            Who learns it, such as "server" or "all clients".
        learned : str
            What they learn.
        """
        self.context.note(Disclosure(party, learned, self.step, self._sources))

    # Derived tables, which cost no round

    def derive(
        self,
        derivation: Derivation,
        schema: Schema | None = None,
        labels: tuple[Label, ...] | None = None,
        others: Sequence["Table"] = (),
    ) -> Self:
        """The table that each client gets by applying `derivation` to its part of this one.

        Parameters
        ----------
        derivation : Derivation
            What each client does.
        schema, labels : optional
            The result's shape and its columns' labels, if they change.
        others : list of Table
            Further inputs, with the same rows.

        Returns
        -------
        Table
            The derived table. It costs no round.
        """
        view = View(derivation, (self.view, *(other.view for other in others)))
        if schema is None:
            return replace(self, view=view)
        labels = schema.labels if labels is None else labels
        return replace(self, view=view, schema=schema, labels=labels, _lineage=None)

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

    def unweighted(self) -> Self:
        """This table without its sample weights.

        Returns
        -------
        Table
            The derived table. It costs no round.
        """
        return replace(self.derive(Unweighted()), weighted=False) if self.weighted else self

    def weighted_like(self, source: "Table") -> Self:
        """This table with the weights of `source`, which has the same rows.

        Parameters
        ----------
        source : Table
            The table whose weights to take.

        Returns
        -------
        Table
            The derived table. It costs no round.
        """
        if self.weighted == source.weighted:
            return self
        return replace(self.derive(Reweighted(), others=[source]), weighted=source.weighted)

    def stacked(self, parts: Sequence["Table"], weights: Sequence[Any], schema: Schema) -> Self:
        """The `parts`, which have these rows, side by side and each times its weight, if any.

        Parameters
        ----------
        parts : list of Table
            The blocks.
        weights : list
            A number or None for each.
        schema : Schema
            The result's shape.

        Returns
        -------
        Table
            The derived table. It costs no round.
        """
        return self._side_by_side(Stacked(schema, tuple(weights)), schema, parts)

    def _side_by_side(self, stacking: Derivation, schema: Schema, parts: Sequence["Table"]) -> Self:
        labels = schema.names or tuple(label for part in parts for label in part.labels)
        lineage = Lineage.joined([part.lineage for part in parts])
        return replace(self.derive(stacking, schema, labels, parts), _lineage=lineage)

    def transformed(self, fitted: Any, schema: Schema) -> Self:
        """The output of a fitted step, which has this `schema`.

        Parameters
        ----------
        fitted : estimator
            The step.
        schema : Schema
            The result's shape.

        Returns
        -------
        Table
            The derived table. It costs no round.
        """
        return self._output(Transformed(dumps(fitted, self.path), schema), fitted, schema)

    def _output(self, transforming: Derivation, fitted: Any, schema: Schema) -> Self:
        labels = schema.names or labels_after(fitted, self.labels, schema.width)
        return self.derive(transforming, schema, labels)
