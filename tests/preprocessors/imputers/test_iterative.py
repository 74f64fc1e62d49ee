import warnings
from collections import Counter

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import ks_2samp
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.exceptions import ConvergenceWarning
from sklearn.impute import IterativeImputer
from sklearn.linear_model import BayesianRidge, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler, StandardScaler

import fedps
from fedps import Federation, Masking, Plain
from fedps.session.client import Client
from fedps.sklearn_compat.versions import SKLEARN
from fedps.statistics.linear.imputation import Imputation, Refilled
from tests.expected_warnings import DISCLOSURES
from tests.models.support import (
    assert_columns_close,
    correlated,
    same_imputer,
    with_gaps,
)
from tests.pooled import Case, assert_equal_to_pooled, consenting, federate, split

pytestmark = [
    DISCLOSURES,
    pytest.mark.filterwarnings("ignore:.*Early stopping", "ignore:Skipping features"),
]

FULL = correlated(60, 5).round(1)
X = with_gaps(FULL, share=np.array([0.3, 0, 0.1, 0, 0.2]))
EMPTY = np.insert(X, 1, np.nan, axis=1)
SCATTERED = with_gaps(FULL)
SCATTERED[:20, 1] = SCATTERED[20] = np.nan
ORDERS = ["ascending", "descending", "roman", "arabic", "random"]


def case(name, table=X, **options):
    imputer = IterativeImputer(**{"max_iter": 3, "random_state": 0, **options})
    return Case(name, imputer, table, compare=same_imputer)


CASES = [
    *(case(order, imputation_order=order) for order in ORDERS),
    *(case(f"{order}-skipping", imputation_order=order, skip_complete=True) for order in ORDERS),
    *(case(s, initial_strategy=s, max_iter=1) for s in ("median", "most_frequent", "constant")),
    case("fill-value", initial_strategy="constant", fill_value=7, max_iter=1),
    case("converges", max_iter=30),
    case("converges-at-the-last-sweep", tol=10, max_iter=1),
    case("no-tolerance", tol=0),
    case("no-sweeps", max_iter=0, add_indicator=True),
    case("limits", min_value=0.5, max_value=[1, 9, 2, 9, np.inf]),
    case("no-limits", min_value=None, max_value=None),
    case("nearest", n_nearest_features=2, imputation_order="random"),
    case("all-are-nearest", n_nearest_features=5),
    case("own-ridge", estimator=BayesianRidge(fit_intercept=False, lambda_1=3, max_iter=2)),
    case("marker", np.nan_to_num(X, nan=-99), missing_values=-99, add_indicator=True),
    case("zero-marker", np.nan_to_num(X * 10).astype(int), missing_values=0),
    case("empty-dropped", EMPTY, add_indicator=True, min_value=np.arange(6) - 2),
    case("empty-kept", EMPTY, keep_empty_features=True, n_nearest_features=3),
    case("empty-constant", EMPTY, initial_strategy="constant", fill_value=2),
    case(
        "empty-filled", EMPTY, initial_strategy="constant", fill_value=500, keep_empty_features=True
    ),
    case("all-empty", np.full((6, 2), np.nan), keep_empty_features=True),
    case("one-column", X[:, :1]),
    case("complete", FULL),
    case("complete-skipping", FULL, skip_complete=True),
    case("nullable", pd.DataFrame(X, columns=list("abcde")).astype("Float64")),
    case("client-lacks-a-column-and-a-row-has-nothing", SCATTERED),
    case("collinear", np.column_stack([SCATTERED, 2 * SCATTERED[:, 0], FULL[:, 2], FULL[:, 2]])),
    case("more-columns-than-rows", with_gaps(correlated(7, 10), 0.1), max_iter=2),
    case("offset", SCATTERED + np.array([0, 1e9, 0, 0, 0]), tol=0),
    case("tiny", SCATTERED * [1, 1e-40, 1, 1, 1]),
    case("constant", np.column_stack([X, with_gaps(np.full(60, 0.5))])),
    case("one-observed", np.column_stack([X, [4.0] + [np.nan] * 59])),
]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_equals_pooled_and_survives_a_file(case, tmp_path):
    fedps.save(federate(case, Plain(), cuts=[20])[1], tmp_path / "imputer")
    assert_equal_to_pooled(fedps.load(tmp_path / "imputer"), case)


@pytest.mark.slow
@given(seed=st.integers(0, 999), order=st.sampled_from(ORDERS), cut=st.integers(0, 25))
def test_random_gaps_equal_pooled(seed, order, cut):
    table = with_gaps(correlated(25, 3, seed), np.random.default_rng(seed).random(3) / 3, seed)
    imputer = IterativeImputer(max_iter=2, imputation_order=order, random_state=seed)
    parts = consenting(split(table, [cut]), privacy=Plain()).fit_transform(imputer)
    assert_columns_close(np.vstack(parts), imputer.fit_transform(table))


@pytest.mark.parametrize("tol", [1e-3, 10])
def test_it_warns_of_not_converging_when_scikit_learn_does(tol):
    imputer = IterativeImputer(max_iter=1, tol=tol)
    with warnings.catch_warnings(record=True, action="always") as ours:
        assert consenting(split(X), privacy=Plain()).fit(imputer).n_iter_ == 1
    with warnings.catch_warnings(record=True, action="always") as pooled:
        imputer.fit(X)
    expected = [ConvergenceWarning] * (tol < 10 and SKLEARN < (1, 10))
    assert [w.category for w in ours] == [w.category for w in pooled] == expected


def test_later_steps_see_what_the_pooled_fit_would():
    frame = pd.DataFrame(SCATTERED, columns=list("abcde"), index=np.arange(60) * 3)
    branches = make_column_transformer(
        (IterativeImputer(max_iter=2, add_indicator=True), ["a", "b", "c"]),
        (IterativeImputer(max_iter=1), ["d", "e"]),
    )
    pipeline = make_pipeline(branches, StandardScaler()).set_output(transform="pandas")
    # The third client's only row has nothing, which scikit-learn's transform would skip.
    parts = consenting(split(frame), privacy=Plain()).fit_transform(pipeline)
    pd.testing.assert_frame_equal(pd.concat(parts), pipeline.fit_transform(frame), atol=1e-9)


def test_new_rows_cost_no_traffic():
    fed, fresh = consenting(split(X)), with_gaps(correlated(20, 5, seed=5))
    fitted = fed.fit(IterativeImputer(max_iter=2))
    before = fed.ledger.rounds
    parts = fed.transform(fitted, [fresh])
    assert fed.ledger.rounds == before
    assert_columns_close(parts[0], clone(fitted).fit(X).transform(fresh))
    assert fed.ledger.to_frame().learned.str.contains("differ by one whole row").any()


def test_posterior_draws_match_pooled_in_distribution():
    # The draws follow from the table's bits, which rounding makes the same on every CPU.
    table = correlated(8000, 3).round(3)
    table[::2, 0] = np.nan
    imputer = IterativeImputer(sample_posterior=True, max_iter=2, min_value=-1, random_state=0)
    ours = np.vstack(consenting(split(table), privacy=Plain()).fit_transform(imputer))[::2, 0]
    pooled = imputer.fit_transform(table)[::2, 0]
    means = clone(imputer).set_params(sample_posterior=False).fit_transform(table)[::2, 0]
    assert ours.min() >= -1
    assert ks_2samp(ours - means, pooled - means).pvalue > 1e-6


def test_posterior_draws_follow_the_seed_and_differ_between_clients():
    table = correlated(40, 2).round(3)
    table[[0, 20]] = np.nan
    imputer = IterativeImputer(sample_posterior=True, max_iter=1, random_state=0)
    parts = split(table, [20])
    first, second = consenting(parts, privacy=Plain()).fit_transform(imputer)
    assert abs(first[0, 0] - second[0, 0]) > 1e-3
    swapped = consenting(parts[::-1], privacy=Masking()).fit_transform(imputer)
    np.testing.assert_array_equal(swapped[1], first)


@pytest.mark.parametrize("scale", [1, 1e-40])
def test_rounds_stay_within_one_per_column_per_sweep(scale):
    fed = consenting(split(SCATTERED * scale), privacy=Plain())
    fitted = fed.fit(IterativeImputer(max_iter=3, n_nearest_features=3, random_state=0))
    fed.fit(MaxAbsScaler())
    own, extremes = (fit.rounds for fit in fed.ledger.fits)
    assert own <= 5 * fitted.n_iter_ + 5 + (extremes - 2)


def test_complete_columns_cost_no_rounds_of_their_own():
    fed = consenting(split(X), privacy=Plain())
    fed.fit(IterativeImputer(max_iter=3, tol=0))
    # Opening, moments and the broadcast, and three columns with gaps.
    assert fed.ledger.rounds == 3 + 3 * 3


def test_traffic_does_not_grow_with_rows():
    traffic = []
    for n_rows in (100, 10_000):
        fed = consenting(split(with_gaps(correlated(n_rows, 3))))
        fed.fit(IterativeImputer(max_iter=2, tol=0))
        traffic.append((fed.ledger.bytes_up["client-0"], fed.ledger.bytes_down["client-0"]))
    assert traffic[1][0] == traffic[0][0]
    assert traffic[1][1] < 1.05 * traffic[0][1]


def test_a_client_applies_each_regression_once_and_keeps_one_table(monkeypatch):
    applied, kept = Counter(), []
    apply, handle = Refilled.apply, Client.handle

    def counting(self, rows):
        applied[rows.site.seat.name] += 1
        return apply(self, rows)

    def watching(self, message):
        if self._views is not None:
            kept.append(sum(isinstance(rows, Imputation) for rows in self._views.built.values()))
        return handle(self, message)

    monkeypatch.setattr(Refilled, "apply", counting)
    monkeypatch.setattr(Client, "handle", watching)
    consenting(split(X, [30]), privacy=Plain()).fit_transform(IterativeImputer(max_iter=8, tol=0))
    assert applied == {"client-0": 24, "client-1": 24}
    assert max(kept) == 1


def test_rounds_and_values_on_cover(cover):
    table = with_gaps(cover[::200, :10], 0.1)
    fed = Federation(split(table, [1000]))
    fitted = fed.fit(IterativeImputer(max_iter=3))
    # Opening, the broadcast, the last verdict, the statistics that come first, and the guard.
    assert fed.ledger.rounds <= 10 * 3 + 3 + 5 + 4
    assert_columns_close(fitted.transform(table), clone(fitted).fit_transform(table))


def test_a_client_that_is_rebuilt_for_each_message_draws_the_same(monkeypatch):
    imputer = IterativeImputer(sample_posterior=True, max_iter=2, random_state=0)
    expected = np.vstack(consenting(split(X)).fit_transform(imputer))
    handle = Client.handle

    def forgetful(self, message):
        self.resume(self.suspend())
        return handle(self, message)

    monkeypatch.setattr(Client, "handle", forgetful)
    np.testing.assert_array_equal(np.vstack(consenting(split(X)).fit_transform(imputer)), expected)


@pytest.mark.parametrize(
    "options",
    [
        {"estimator": Ridge()},
        {"estimator": BayesianRidge(max_iter=0)},
        {"missing_values": "?"},
        {"initial_strategy": "constant", "fill_value": "x"},
    ],
    ids=["Ridge", "max_iter", "missing_values", "fill_value"],
)
def test_options_are_refused_by_name_before_any_message(options, request):
    fed = consenting(split(X))
    with pytest.raises(ValueError, match=request.node.callspec.id):
        fed.fit(IterativeImputer(**options))
    assert fed.ledger.rounds == 0


@pytest.mark.parametrize(
    ("options", "table", "message"),
    [
        ({"min_value": [0, 1]}, X, "min_value must be one number or 5"),
        ({"min_value": [0, 0, 3, 0, 0], "max_value": 3}, X, "max_value for column 2"),
        ({"missing_values": -1}, X, 'client "client-0".*missing_values does not cover'),
        ({}, sp.csr_array(FULL), "sparse"),
        ({}, np.where(np.isnan(X), np.inf, X), 'client "client-0", column 0.*infinite'),
    ],
)
def test_bad_input_is_explained(options, table, message):
    with pytest.raises(ValueError, match=message):
        consenting(split(table), privacy=Plain()).fit(IterativeImputer(**options))
