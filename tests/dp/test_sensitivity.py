"""One more row moves a client's vector by no more than the query declares."""

import math
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import example, given, settings
from hypothesis import strategies as st
from sklearn import preprocessing as steps
from sklearn.cluster import KMeans
from sklearn.impute import SimpleImputer

from fedps import DifferentialPrivacy, Query
from fedps.core.column_types import objects
from fedps.core.names import name_of
from fedps.core.results import Excerpt
from fedps.describing.queries import FilledCounts
from fedps.dp import discovery, queries, targets, variation
from fedps.dp.calibration import ClassResiduals, Reliability
from fedps.dp.categories import KnownCounts
from fedps.dp.clusters import ClippedClusterSums
from fedps.dp.gradients import ClippedGradients
from fedps.dp.gram import ClippedProducts
from fedps.dp.outputs import accepted_range
from fedps.dp.views import Guarded, GuardedTarget
from fedps.protocol.policy import Policy
from fedps.protocol.requests import pack
from fedps.protocol.rows import Rows, Site, as_table
from fedps.protocol.schema import Schema
from fedps.statistics.categories.targets import Coded, Folded, Folds
from fedps.statistics.linear.imputation import Filled, Posterior, Refilled
from fedps.storage.documents import code_in, dumps
from privacy import Refused, Seat, Session

WIDTH = 2
LOW, HIGH = np.array([-1.0, 0.0]), np.array([1.0, 5.0])
NAMES = tuple(map(name_of, [5, "a", np.nan, "a longer name"]))
SLOTS = tuple(discovery._slot(j, name, b"salt") for j in range(WIDTH) for name in NAMES)
WEIGHTS = (1, 2, 3, 4, 5, 6, 7, 8, 200, -5, 0, 2**40, 3, 256, 1, 7)
# A negative length would put the second column's votes on top of the first's.
OVERLAPPING = (SLOTS[0], (0, -SLOTS[0][1], 0, 0), SLOTS[len(NAMES)])
# Cuts, levels and weights.
PROBES = np.array([[-0.5, 0.3, 5.0], [0.25, 0.5, 0.75], [0.5, 0.5, 1.0]])
ODD_PROBES = np.array([[4, np.nan, -np.inf, 4, np.inf], [7, 0.9, np.nan, 1, -1], [9, 1, 1, 1, -1]])
ODD = [None, pd.NA, "a", "a longer name", "", "x" * 99, "\ud800", "3", True, 10**400, 1j, [1]]
ODD += [Decimal(5), np.float32(5), np.datetime64("2020-01-01"), b"a", {}, Decimal("sNaN")]

cells = st.sampled_from([5, 5.0, 0, -1.0, 0.3]) | st.floats() | st.sampled_from(ODD)
# A row's last cell is its y.
one_row = st.lists(cells, min_size=WIDTH + 1, max_size=WIDTH + 1)


def coded(classes):
    def view(rows):
        rows = Coded((NAMES,) * WIDTH, classes).apply(rows, GuardedTarget(1).apply(rows))
        return Folded(Folds(3), "").apply(rows)

    return view


class ClippedThirds(Query):
    real, length, sensitivity = True, WIDTH, math.sqrt(WIDTH) / 3

    def local(self, rows):
        X = rows.numbers()
        return np.nansum(np.clip(X.toarray() if sp.issparse(X) else X, -1, 1) / 3, axis=0)


# Queries as a fit sends them, and with fields that no fit would send. Some read a derived view.
CASES = [
    (queries.BinCounts((np.arange(3.0), np.zeros(1)), np.ones(6, dtype=bool)), None),
    (queries.BinCounts((np.array([6, -2, np.nan, 6, -2]), np.zeros(0)), np.full(7, 9)), None),
    (queries.ClippedSums(LOW, HIGH), None),
    (queries.ClippedSums(np.array([np.nan, 5]), np.array([-np.inf, 5])), None),
    (queries.RankSums((PROBES, PROBES[:, 1:2])), None),
    (queries.RankSums((ODD_PROBES, np.zeros((3, 0)))), None),
    (queries.NoisyRowCount(), None),
    (queries.Rounded(pack(ClippedThirds())), None),
    (queries.FilledCells(), None),
    (FilledCounts(WIDTH), None),
    (queries.TypeVotes(WIDTH), None),
    (KnownCounts((NAMES, NAMES * 3)), None),
    (discovery.CoarseNameCounts(WIDTH, b"salt"), None),
    (discovery.FineNameVotes(WIDTH, b"salt", WEIGHTS, tuple(s[:3] for s in SLOTS) * 2), None),
    (discovery.Spellings(WIDTH, b"salt", WEIGHTS, SLOTS * 2), None),
    (discovery.Spellings(WIDTH, b"salt", (9, 9, 9), OVERLAPPING), None),
    (discovery.SlotCounts(WIDTH, b"salt", SLOTS * 2), None),
    (targets.ClassesByGroup((4, 2), 2, 4), coded(NAMES)),
    (targets.TargetsByGroup((4, 4), 3, 3, -1.0, 1.0), coded(())),
    (targets.TargetsByGroup((1, 4), 1, 2, 0.0, 0.0), coded(())),
    (ClippedProducts(Excerpt((0, 1)), LOW, HIGH, LOW, np.full(WIDTH, 1e-6), 1000), None),
    (variation.ClippedClassSums(NAMES, LOW, HIGH, True), None),
    (variation.ClippedClassSums(NAMES * 2, np.array([np.nan, 5]), HIGH, False), None),
    (variation.ClippedTargetProducts(LOW, HIGH, -1.0, 1.0), None),
    (variation.ClippedTargetProducts(HIGH, HIGH, np.nan, 0.0), None),
    (ClippedClusterSums(LOW, HIGH, np.array([LOW, LOW / 2]), 0.5), None),
]
IDS = [type(query).__name__ for query, _ in CASES]


def rows_of(table, sparse=False):
    """A column is float while it can be, so that one row can change its dtype."""
    columns = [
        pd.Series(objects([row[j] for row in table]), dtype=object) for j in range(WIDTH + 1)
    ]
    *columns, y = (
        column.astype(float) if all(type(cell) is float for cell in column) else column
        for column in columns
    )
    X = pd.concat(columns, axis=1)
    dp = DifferentialPrivacy(1)
    seat = Seat(Session(b"", ("a", "b"), 2), "a", {"fedps/folds/": b"fixed"}, {})
    site = Site(seat, dp, Policy([dp]), {})
    return Rows(site, sp.csr_matrix(X) if sparse else X, y, None, range(WIDTH))


def change(query, view, table, row, sparse=False):
    """The squared distance in exact integers."""
    before, after = (rows_of(rows, sparse) for rows in (table, [*table, row]))
    before, after = (query.local(view(rows) if view else rows) for rows in (before, after))
    assert before.shape == after.shape == (query.length,) and after.dtype.kind == "i"
    return sum(int(step) ** 2 for step in (after - before)[after != before])


@pytest.mark.parametrize(("query", "view"), CASES, ids=IDS)
@given(table=st.lists(one_row, max_size=4), row=one_row)
@example(table=[], row=[math.inf, -math.inf, math.inf])
@example(table=[[5.0, 5.0, 5.0]] * 3, row=["a", Decimal(5), None])
@example(table=[], row=[Decimal("sNaN")] * 3)
def test_one_row_stays_within_the_sensitivity(query, view, table, row):
    assert change(query, view, table, row) <= query.sensitivity**2


@pytest.mark.parametrize(("query", "view"), CASES, ids=IDS)
def test_the_worst_row_comes_near_the_sensitivity(query, view):
    """So the bound wastes little, and the test above could not pass a much smaller one."""
    table, row = [[0.0, 2.0, 0.0], [0.5, 0.0, 5.0]], [5.0, 5.0, 5.0]
    for sparse in (False, True):
        assert 0.9 < change(query, view, table, row, sparse) / query.sensitivity**2 <= 1


def test_every_query_with_a_sensitivity_has_a_case():
    def family(kind):
        return {kind}.union(*map(family, kind.__subclasses__()))

    bounded = {
        kind
        for kind in family(Query)
        if kind.__module__.startswith("fedps.")
        and not kind.__name__.startswith("_")
        and kind.sensitivity is not Query.sensitivity
    }
    # test_training.py and test_calibration.py have the cases of these.
    of_training = {ClippedGradients, ClassResiduals, Reliability}
    assert bounded == {type(query) for query, _ in CASES} | of_training


NUMBERS = np.array([[1.0, 2.0], [2.0, 3.0], [5.0, 4.0], [3.0, 5.0]])
WORDS = np.array([["a", 5], ["b", 0], [np.nan, 5]], dtype=object)
STEPS = [
    steps.StandardScaler(copy=False).fit(NUMBERS),
    steps.PowerTransformer("box-cox").fit(NUMBERS),
    steps.PolynomialFeatures().fit(NUMBERS),
    steps.SplineTransformer(extrapolation="error").fit(NUMBERS),
    steps.KBinsDiscretizer(2, strategy="uniform", encode="onehot-dense").fit(NUMBERS),
    steps.OrdinalEncoder().fit(NUMBERS),
    steps.OneHotEncoder(sparse_output=False).fit(WORDS),
    SimpleImputer(strategy="most_frequent").fit(WORDS),
    SimpleImputer(strategy="constant", missing_values=-1).fit(NUMBERS),
    steps.FunctionTransformer(np.log, feature_names_out="one-to-one").fit(NUMBERS),
]


def output_of(step, table):
    rows, ends = rows_of(table), accepted_range(step, *np.outer([-1e300, 1e300], np.ones(WIDTH)))
    rows.site.code.update(code_in(step))
    return Guarded(dumps(step), Schema(len(step.get_feature_names_out())), *ends).apply(rows)


@pytest.mark.parametrize("step", STEPS, ids=lambda step: type(step).__name__)
@settings(max_examples=10)
@given(table=st.lists(one_row, min_size=1, max_size=3), row=one_row)
@example(table=[[5.0, 2.0, 0.0]], row=[1e308, "?", 0.0])
@example(table=[[5.0, 2.0, 0.0]], row=[math.nan, -1.0, 0.0])
def test_a_row_changes_no_other_row_of_a_steps_output(step, table, row):
    before, after = (output_of(step, rows) for rows in (table, [row, *table]))
    assert len(after) == len(before) + 1
    np.testing.assert_array_equal(after.numbers()[1:], before.numbers())


def test_pandas_output_does_not_reread_none_because_of_other_rows():
    step = SimpleImputer(strategy="most_frequent").set_output(transform="pandas").fit(WORDS)
    table = [[None, None, 0.0], ["a", "a", 0.0]]
    for rows in (table, [*table, [5, 5, 0.0]]):
        assert output_of(step, rows).X[0].tolist() == [None, None]


def test_a_large_integer_is_one_category_in_any_dtype():
    query, table = KnownCounts(((name_of(2**60),),) * WIDTH), [[2**60 + 1] * 3] * 5
    as_floats = [[float(cell) for cell in row] for row in table]
    assert query.local(rows_of(table)).tolist() == query.local(rows_of(as_floats)).tolist()


@pytest.mark.parametrize(
    "func",
    [np.cumsum, np.frompyfunc(math.log, 1, 1), np.linalg._umath_linalg.inv, np.modf, np.add],
    ids=["a function", "Python code in a ufunc", "a ufunc on matrices", "2 outputs", "2 inputs"],
)
def test_a_client_refuses_a_function_that_may_mix_rows_or_raise(func):
    step = steps.FunctionTransformer(func, feature_names_out="one-to-one").fit(NUMBERS)
    with pytest.raises(Refused, match="may mix rows"):
        output_of(step, [[1.0, 2.0, 3.0]])


def holding(X):
    rows = rows_of([]).holding(X)
    rows.site.seat.memory["fedps/imputation-draws"] = b"fixed"
    return rows


def through(step, rows):
    schema = Schema(len(step.get_feature_names_out()), sparse=sp.issparse(rows.X))
    ends = accepted_range(step, np.zeros(rows.width), np.ones(rows.width))
    return Guarded(dumps(step), schema, *ends).apply(rows)


@pytest.mark.parametrize("cell", ["a", b"a", np.timedelta64(1, "ns"), None, 1j, 0.5], ids=repr)
def test_one_cell_of_a_list_does_not_retype_the_others(cell):
    query = KnownCounts(((name_of(7),),))
    assert query.local(holding(as_table("a", [[7], [7], [cell]]))).tolist() == [2, 1]


def test_a_row_that_a_step_refuses_does_not_change_how_other_rows_zeros_are_read():
    first = steps.QuantileTransformer(n_quantiles=4).fit(NUMBERS)
    second = steps.QuantileTransformer(n_quantiles=4, output_distribution="normal").fit(NUMBERS)
    # The first step turns the least values into stored zeros, and refuses negative ones.
    before, after = (
        through(second, through(first, holding(sp.csr_matrix(table)))).X.toarray()
        for table in (NUMBERS, np.vstack([NUMBERS, [-1, 1]]))
    )
    np.testing.assert_array_equal(after[:-1], before)


def test_text_that_fills_a_gap_in_a_sparse_table_does_not_raise():
    step = SimpleImputer(strategy="constant", fill_value="?").fit(WORDS)
    output = through(step, holding(sp.csr_matrix([[1.0, 2.0], [np.nan, 3.0]])))
    np.testing.assert_array_equal(output.X.toarray(), [[1, 2], [np.nan, 3]])


@pytest.mark.parametrize("model", ["distances", "draws"])
def test_a_rows_rounding_does_not_depend_on_the_number_of_rows(model):
    X = np.random.default_rng(0).normal(size=(40, 20))
    kmeans, posterior = KMeans(5, random_state=0).fit(X), Posterior(X[0, 1:], np.cov(X.T[1:]), 1, 0)
    refill = Refilled(0, tuple(range(1, 20)), X[1, 1:], 0, (-np.inf, np.inf), True, posterior)

    def output(X):
        if model == "distances":
            return through(kmeans, holding(X)).X
        gaps = np.column_stack([np.full(len(X), np.nan), X[:, 1:]])
        return refill.apply(Filled(np.zeros(20), draws=True).apply(holding(gaps))).X

    whole = output(X)
    for n_rows in range(1, len(X)):
        np.testing.assert_array_equal(output(X[:n_rows]), whole[:n_rows])
