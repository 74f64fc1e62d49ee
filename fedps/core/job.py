"""What the server is asked to do, and the handle to a fit whose state cannot be public."""

from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import count
from typing import Any

from fedps.core.sketch import Sketch
from fedps.core.training import Training
from fedps.protocol.comparison import can_hide_totals
from fedps.protocol.disclosures import Disclosure
from fedps.protocol.messages import ClientMetadata
from fedps.protocol.rules import Breach
from fedps.protocol.schema import Label, Schema
from fedps.protocol.server import Server
from fedps.protocol.steps import OWN_TABLE, Steps, View
from privacy import Mechanism, Refused
from privacy.identity import digest

# A whole session. It gives its result, and the view that each client keeps as its output.
Program = Callable[["Context", Mapping[str, ClientMetadata]], Steps[tuple[Any, View | None]]]


def _as_they_are(schemas: dict[str, Schema]) -> tuple[dict[str, Schema], View]:
    return schemas, OWN_TABLE


@dataclass(frozen=True)
class Job:
    """What the server is to fit. With `transform`, clients also want their transformed rows.

    A `program` runs in place of the horizontal fit, and `method` names it in the ledger.
    The programs `beside` the fit read the same table, and share its rounds. The method "score"
    has a `metric`, and `new_rows` are other people than the clients' own, with their own budget.
    """

    recipe: Any
    transform: bool = False
    weighted: bool = False
    allow_row_disclosure: bool = False
    sketch: Sketch | None = None
    budget_share: float | None = None
    program: Program | None = None
    method: str = ""
    metric: str = ""
    new_rows: bool = False
    beside: tuple[Callable[[Any], Steps[None]], ...] = ()
    # It runs first, and gives the table without the columns that are to be left out.
    screen: Callable[[Any], Steps[Any]] | None = None
    training: Training | None = None
    search: str = "secure"
    search_width: int | None = None
    # It holds beside the clients' own rules.
    min_count: int = 0
    # Under DP no row may decide a type, so these private categories are text whatever they spell.
    text_columns: tuple[Label, ...] = ()
    # From the clients' own columns, by client, to those that they are to go by and that table.
    align: Callable[[dict[str, Schema]], tuple[dict[str, Schema], View]] = _as_they_are


class SingledOut(Refused):
    """The guard's refusal of a step whose sums would show a row.

    `groups` has, for each indicator that takes part, its input column and its number of rows.
    """

    def __init__(self, message: str, groups: tuple[tuple[int, int], ...] = ()) -> None:
        super().__init__(message)
        self.groups = groups


@dataclass(frozen=True)
class Context:
    """What all the tables of one fit share. `metadata` are the clients' public facts.

    `small_groups` has, by input column, the sizes of the smallest sets of rows that an indicator
    made from it singles out. `checked` has the steps whose repeated sums are accounted for, and
    `guarded` the tables that have passed the guard on sums of products.
    `scopes` number the sets of keyed tags, which must not be linkable to each other. `figures` are
    those of each table that later totals must agree with.

    `foldable` has the input columns whose encoders fold rare values. If the guard flags one of
    their indicators, its number of rows goes into `flagged_groups`, and the fit starts again.
    """

    server: Server
    job: Job
    metadata: Mapping[str, ClientMetadata] = field(default_factory=dict)
    small_groups: dict[int, list[int]] = field(default_factory=dict)
    checked: set[str] = field(default_factory=set)
    guarded: set[Hashable] = field(default_factory=set)
    scopes: Iterator[int] = field(default_factory=count)
    figures: dict[View, dict[str, Any]] = field(default_factory=dict)
    foldable: set[int] = field(default_factory=set)
    flagged_groups: dict[int, list[int]] = field(default_factory=dict)

    @cached_property
    def min_count(self) -> int:
        """The strictest among the job's and the clients' rules, or 0."""
        return max([self.job.min_count, *(held.min_count for held in self.metadata.values())])

    def seed_for(self, step: str) -> int:
        """What stands in for `random_state=None` in a replayed fit. Clients draw it together."""
        parts = (self.metadata[name].seed for name in sorted(self.metadata))
        return int.from_bytes(digest("random state", step, *parts)[:4])

    def refusal(self, step: str, problem: str, way_out: str) -> Refused:
        """For a step that the strictest `min_count` does not allow."""
        client = max(self.metadata, key=lambda name: self.metadata[name].min_count)
        return Breach(f"min_count={self.min_count}, and {problem}", way_out).by(client, step)

    @property
    def mechanism(self) -> Mechanism:
        return self.server.mechanism

    @property
    def search(self) -> str:
        """The job's "secure" or "open", but always "open" where no total can be hidden."""
        return self.job.search if can_hide_totals(self.mechanism) else "open"

    @property
    def clients(self) -> tuple[str, ...]:
        return self.server.cohort

    def note(self, disclosure: Disclosure) -> None:
        """Enter something that the next round will show."""
        ledger = self.server.ledger
        ledger.disclosures.append(replace(disclosure, round=ledger.rounds + 1))


@dataclass(frozen=True, eq=False, repr=False)
class LocalFit:
    """A fit whose state stays with the clients.

    Pass it to `transform` of the Federation that made it. That runs rounds of the protocol, which
    the ledger and the transcript show. It cannot be saved, and clients drop their state with it.

    Parameters
    ----------
    recipe : scikit-learn estimator
        The unfitted estimator. Only `Federation.fit` makes a LocalFit.

    Notes
    -----
    In the vertical layout, options with an entry for each column, such as `categories`, list the
    pooled columns. Imputed values and coefficients match the pooled ones to 1e-6 of a column's
    scale. Across clients, KNNImputer takes no function as `metric`, and IterativeImputer takes
    `sample_posterior` only without `min_value` and `max_value`.

    Three things differ from the pooled fit, because finding them out would take a statistic:

    - A ColumnTransformer's output is sparse or dense by each client's own density.
    - SimpleImputer's default `fill_value` follows the types of the client's own columns.
    - A VarianceThreshold that keeps no column gives empty tables, and no error.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn.preprocessing import StandardScaler
    >>> import fedps
    >>> parts = [np.array([[1.0], [3.0]]), np.array([[8.0], [4.0]])]
    >>> fed = fedps.Federation(parts, layout="vertical")
    >>> fitted = fed.fit(StandardScaler())
    >>> fitted
    LocalFit(StandardScaler())
    >>> [scaler.mean_ for scaler in fed.local_estimators(fitted)]
    [array([2.]), array([6.])]
    """

    recipe: Any
    _programs: Mapping[str, Program] = field(default_factory=dict)

    def __repr__(self) -> str:
        return f"LocalFit({self.recipe!r})"


def program_of(fit: LocalFit, method: str) -> Program:
    """The session that carries out "transform", "predict" or "score"."""
    if method not in fit._programs:
        advice = f"; call Federation.{next(iter(fit._programs))}" if fit._programs else ""
        raise ValueError(f"this {type(fit.recipe).__name__} has no {method}{advice}")
    return fit._programs[method]


def require_disclosure(what: str, shown: str, allowed: bool, mechanism: Mechanism) -> None:
    if mechanism.noisy:
        raise ValueError(f"{what} shows {shown}, which differential privacy cannot cover")
    if not allowed:
        raise ValueError(f"{what} shows {shown}. Pass allow_row_disclosure=True to accept that.")
