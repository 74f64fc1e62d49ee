"""LogisticRegression under the exact mechanisms."""

import json

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from scipy.linalg import LinAlgWarning
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import fedps
from fedps.statistics.linear.logistic import MAX_UNKNOWNS
from tests.pooled import Case, assert_close, assert_equal_to_pooled, federate, split
from tests.preprocessors.cases.logistic import OPTIONS, converged, labelled, same_logistic

pytestmark = pytest.mark.filterwarnings(
    "error", "ignore::FutureWarning", "ignore::fedps.DisclosureWarning"
)


def fit(X, y, weights=None, **options):
    return federate(Case("", LogisticRegression(**options), X, y, weights), fedps.Plain())[1]


@pytest.mark.slow
@pytest.mark.versions
@given(
    seed=st.integers(0, 1000),
    classes=st.integers(2, 4),
    C=st.sampled_from([1e-3, 1, 100, np.inf]),
    class_weight=st.sampled_from([None, "balanced", {0: 4, 1: 0.5}]),
    fit_intercept=st.booleans(),
    weighted=st.booleans(),
    container=st.sampled_from([np.asarray, sp.csr_matrix, pd.DataFrame]),
)
def test_equals_the_converged_pooled_fit(seed, classes, weighted, container, **options):
    X, y = labelled(200, 3, classes, seed)
    weights = np.arange(200) % 5 * 3.0 if weighted else None
    model = LogisticRegression(**options)
    case = Case("", model, container(X.clip(-0.5) + 0.5), y, weights, same_logistic)
    assert_equal_to_pooled(federate(case, fedps.Plain())[1], case)


@pytest.mark.parametrize("classes", [2, 3])
def test_scales_and_offsets_cost_no_precision(classes):
    X, y = labelled(200, 3, classes)
    scale, offset = np.array([1e-150, 1, 1e150]), np.array([0, 2.0**30, 0])
    X = X + offset - offset
    ours, best = fit(X * scale + offset, y, C=np.inf), converged(LogisticRegression(C=np.inf), X, y)
    assert_close(ours.coef_ * scale, best.coef_, 1e-7)
    assert_close(ours.predict_proba(X * scale + offset), best.predict_proba(X), 1e-6)


@pytest.mark.parametrize("C", [1, np.inf])
def test_a_far_outlier_on_its_own_side_changes_nothing(C):
    X, y = labelled(200, 2)
    best = converged(LogisticRegression(C=C), X, y)
    ours = fit(np.vstack([X, [1e10 * np.sign(best.coef_[0, 0]), 0]]), np.append(y, 1), C=C)
    assert_close(ours.decision_function(X), best.decision_function(X), 1e-7)


def test_a_step_that_overshoots_is_shortened():
    # Newton's method with whole steps diverges on these rows.
    X = np.array([[0.0], [0], [0.001], [100], [-1], [-1]])
    y, weights = np.array([0, 1, 0, 0, 0, 1]), np.array([50.0, 1, 50, 1, 5, 10])
    best = converged(LogisticRegression(C=np.inf), X, y, weights)
    assert_close(fit(X, y, weights, C=np.inf).coef_, best.coef_, 1e-7)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("rows", ["all", "with a mark", "without a mark"])
def test_separable_classes_end_with_a_warning(rows, classes):
    X, y = labelled(120, 2, classes)
    apart = np.flatnonzero(y == 1)[:5]
    marks = {"all": y + X[:, 0] / 10, "with a mark": np.isin(np.arange(120), apart)}
    X = np.column_stack([X, marks.get(rows, ~marks["with a mark"])])
    with pytest.warns(ConvergenceWarning, match="separable"):
        ours = fit(X, y, C=np.inf)
    assert ours.n_iter_ < 45 and (ours.predict_proba(X[apart])[:, 1] > 1 - 1e-6).all()
    assert_close(fit(X, y).coef_, converged(LogisticRegression(), X, y).coef_, 1e-7)


@pytest.mark.parametrize("classes", [2, 3])
def test_collinear_columns_warn_and_get_the_smallest_coefficients(classes):
    X, y = labelled(200, 2, classes)
    X = np.column_stack([X, 3 * X[:, 0] + 1, np.full(200, 2.0), X[:, 1] > 0, X[:, 1] <= 0])
    with pytest.warns(LinAlgWarning, match="collinear"):
        ours = fit(X, y, C=np.inf)
    best = LogisticRegression(C=1e300, tol=1e-12, max_iter=5000).fit(X, y)
    assert_close(ours.coef_, best.coef_, 1e-5)
    assert_close(ours.intercept_, best.intercept_, 1e-5)
    assert_close(fit(X, y).coef_, converged(LogisticRegression(), X, y).coef_, 1e-7)


def test_max_iter_caps_the_sums():
    fed = fedps.Federation(*map(split, labelled(60, 2)), allow_row_disclosure=True)
    with pytest.warns(ConvergenceWarning, match="max_iter=2"):
        assert fed.fit(LogisticRegression(max_iter=2)).n_iter_ == [2]
    learned = fed.ledger.to_frame().learned
    assert learned.str.contains("gradient and Hessian").sum() == 2
    assert learned.str.contains("more than one Gram sum shows: possibly whole rows").any()


L1 = {"penalty": "l1"} if OPTIONS.get("penalty") == "l2" else {"l1_ratio": 1}
REFUSED = [
    (L1 | {"solver": "saga"}, "L1"),
    ({"penalty": "elasticnet", "l1_ratio": 0.5, "solver": "saga"}, "elastic-net"),
    ({"solver": "liblinear"}, "liblinear"),
    ({"dual": True}, "dual"),
    ({"multi_class": "ovr"}, "multi_class"),
    ({"alpha": 2, "C": 2}, "not both"),
    ({"class_weight": {0: -1}}, "class_weight"),
]


@pytest.mark.parametrize(
    ("options", "named"), [r for r in REFUSED if r[0].keys() <= OPTIONS.keys()]
)
def test_options_are_refused_before_any_message(options, named):
    fed = fedps.Federation(*map(split, labelled(20, 2)))
    with pytest.raises(ValueError, match=named):
        fed.fit(LogisticRegression(**options))
    assert fed.ledger.rounds == 0


def test_unusable_rows_are_named():
    X, y = labelled(20, 2)
    for rows, labels, weights, problem in [
        (X, 0 * y, None, "at least 2 classes"),
        (X, X[:, 0], None, "continuous"),
        (X, np.where(y, "a", None), None, "missing label"),
        (X, np.column_stack([y, y]), None, "one column"),
        (X * [1, np.nan], y, None, "Impute first"),
        (X, y, np.zeros(20), "weight above 0"),
        (np.ones((20, MAX_UNKNOWNS // 2)), np.arange(20) % 3, None, "limit is 1,000"),
    ]:
        with pytest.raises(ValueError, match=problem):
            fit(rows, labels, weights)


@pytest.mark.parametrize("options", [{"penalty": None, "n_jobs": 2}, {"alpha": 0.0}])
def test_a_file_with_another_versions_options_loads(options, tmp_path):
    X, y = labelled(60, 2, 3)
    fedps.save(fitted := fit(X, y, C=np.inf), path := tmp_path / "model.json")
    document = json.loads(path.read_text())
    document["estimator"]["options"] = options
    path.write_text(json.dumps(document))
    assert_close(fedps.load(path).predict_proba(X), fitted.predict_proba(X), 0)


def heart(folder):
    """The training and test rows of FLamby's Fed-Heart-Disease, by hospital."""
    splits = []
    for site in ("cleveland", "hungarian", "switzerland", "va"):
        rows = pd.read_csv(folder / f"processed.{site}.data", header=None, na_values="?")
        rows = rows.drop(columns=[10, 11, 12]).dropna()
        levels = [rows[2] == 2, rows[2] == 3, rows[2] == 4, rows[6] == 1, rows[6] == 2]
        X, y = np.column_stack([rows.drop(columns=[2, 6, 13]), *levels]), rows[13].to_numpy() > 0
        sizes = {"test_size": 1.0 - 0.66, "train_size": 0.66}
        strata = y if np.bincount(y).min() > 2 else None
        splits.append(train_test_split(X, y, random_state=43, stratify=strata, **sizes))
    return [list(parts) for parts in zip(*splits, strict=True)]


def test_four_hospitals_match_pooled_training_in_15_rounds(public_data):
    X, X_test, y, y_test = heart(public_data)
    assert [len(part) for part in X_test] == [104, 89, 16, 45]
    fed = fedps.Federation(X, y, privacy=fedps.Masking())
    model = fed.fit(make_pipeline(StandardScaler(), LogisticRegression()))
    assert fed.ledger.rounds <= 15
    pooled = converged(model[-1], StandardScaler().fit_transform(np.vstack(X)), np.hstack(y))
    assert_close(model[-1].coef_, pooled.coef_, 1e-7)
    assert round(model.score(np.vstack(X_test), np.hstack(y_test)), 3) == 0.795
