"""Bad input, lost clients, and all that the vertical layout declines to do."""

import gc
import weakref
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn import preprocessing as p
from sklearn.cluster import KMeans
from sklearn.compose import ColumnTransformer
from sklearn.impute import IterativeImputer, KNNImputer
from sklearn.linear_model import BayesianRidge
from sklearn.pipeline import make_pipeline

import fedps
from fedps import ClientLost, DifferentialPrivacy, Federation, Masking, Plain
from privacy import Mechanism, Refused
from tests.mechanisms import EXACT
from tests.vertical.support import assert_same_table, correlated, federation, framed, split

X, WIDTHS = framed(correlated(12, 4)), [2, 1, 1]
GAPS = X.mask(np.eye(12, 4, dtype=bool))
Y = np.arange(12.0)
PER_ROW = [p.Normalizer(), KNNImputer(), IterativeImputer(max_iter=1, tol=1e9)]


def table_for(step):
    return GAPS if "Imputer" in repr(step) else X


def branch(step, selection):
    return ColumnTransformer([("only", step, selection)])


def refused_before_any_message(fed, step, reason, **options):
    with pytest.raises(ValueError, match=reason):
        fed.fit(step, **options)
    assert fed.ledger.rounds == 0


@pytest.mark.parametrize("step", PER_ROW, ids=type)
def test_per_row_values_need_consent_from_the_user_and_each_client(step):
    fed = federation(X, WIDTHS, allow_row_disclosure=False)
    refused_before_any_message(fed, make_pipeline(p.MinMaxScaler(), step), "allow_row_disclosure")
    with pytest.raises(ValueError, match="allow_row_disclosure"):
        fed.fit(branch(step, ["c0", "c3"]))
    fed.fit_transform(branch(step, ["c0", "c1"]))

    fed = federation(table_for(step), WIDTHS)
    client = fed._clients["client-1"]
    client.policy = replace(client.policy, allow_row_disclosure=False)
    with pytest.raises(Refused, match=r'"client-1" refuses .*allow_row_disclosure'):
        fed.fit_transform(step)


@pytest.mark.parametrize("privacy", [Masking(), DifferentialPrivacy(1)], ids=type)
def test_a_client_that_holds_rows_refuses_the_layout(privacy):
    fed = federation(X, WIDTHS, Y, privacy)
    horizontal = Federation([X, X], privacy=privacy, allow_row_disclosure=True)
    fed._clients["client-1"].policy = horizontal._clients["client-1"].policy
    with pytest.raises(Refused, match=r'"client-1" .* refuses the vertical layout'):
        fed.fit(p.StandardScaler() if privacy.noisy else BayesianRidge())


def test_ridge_needs_consent_and_has_no_transform():
    fed = federation(X, WIDTHS, Y, allow_row_disclosure=False)
    weights = {"client-0": Y}
    refused_before_any_message(fed, BayesianRidge(), "allow_row_disc", sample_weight=weights)
    refused_before_any_message(fed, BayesianRidge(), "allow_row_disc")
    fed = federation(X, WIDTHS, Y)
    fitted = fed.fit(BayesianRidge())
    with pytest.raises(ValueError, match=r"no transform; call Federation\.predict"):
        fed.transform(fitted)


@pytest.mark.parametrize(
    "step",
    [
        *PER_ROW,
        BayesianRidge(),
        branch(p.Normalizer(), ["c0", "c3"]),
        make_pipeline(p.OneHotEncoder(), branch(p.MaxAbsScaler(), [0])),
    ],
    ids=type,
)
def test_dp_refuses_what_it_cannot_cover(step):
    fed = federation(X, WIDTHS, Y, DifferentialPrivacy(1.0, bounds=(-9, 9)))
    refused_before_any_message(fed, step, "differential privacy cannot cover")


class OwnMechanism(Mechanism):
    def contributor(self, seat):
        return Masking().contributor(seat)

    def aggregator(self, session, introductions):
        return Masking().aggregator(session, introductions)


def test_a_users_mechanism_adds_but_is_never_replaced_for_products():
    fed = federation(X, WIDTHS, Y, OwnMechanism())
    for step in (BayesianRidge(), IterativeImputer()):
        refused_before_any_message(fed, step, "OwnMechanism can only add")
    assert_same_table(fed.fit_transform(p.Normalizer()), p.normalize(X))


@pytest.mark.parametrize(
    ("step", "reason"),
    [
        (p.PolynomialFeatures(), "mixes their values"),
        (KMeans(2), "mixes their values"),
        (p.FunctionTransformer(np.cumsum), "may combine columns"),
        (p.TargetEncoder(), 'which client "client-2" holds, for columns of client "client-0"'),
        (branch("passthrough", lambda table: [0]), "function of the pooled table"),
        (branch("passthrough", ["c0", "age"]), '"age", which no client has'),
        (branch("passthrough", [7]), "cannot select from 4 columns"),
        (branch("passthrough", "c0"), "1-D column"),
        (p.KBinsDiscretizer([2, 3]), "n_bins for 2 columns"),
        (KNNImputer(metric=lambda a, b, **_: 0.0), "whole rows"),
        (IterativeImputer(sample_posterior=True, min_value=0), "predictive variance"),
        (IterativeImputer(min_value=1, max_value=0), "min_value >= max_value"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refused_with_the_reason(step, reason):
    for recipe in (step, branch(step, slice(None))):
        with pytest.raises(ValueError, match=reason):
            federation(X, WIDTHS, Y).fit_transform(recipe)


def test_no_distance_is_shown_for_a_recipe_that_will_be_refused():
    recipe = make_pipeline(KNNImputer(), p.PolynomialFeatures())
    refused_before_any_message(federation(GAPS, WIDTHS), recipe, "mixes their values")


def test_values_beyond_the_fixed_point_are_errors():
    with pytest.raises(ValueError, match=r'column "c2": it is over 1e18 times narrower'):
        federation(GAPS * [1, 1, 1e-30, 1], WIDTHS).fit_transform(KNNImputer())
    fed = federation(X, WIDTHS, Y)
    with pytest.raises(ValueError, match="Look for a wrong value"):
        fed.predict(fed.fit(BayesianRidge()), split(X * 1e40, WIDTHS))


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda part: part.iloc[1:], '"client-0" has another number of rows'),
        (lambda part: part.to_numpy()[:0], '"client-0" has another number of rows'),
        (lambda part: part.iloc[::-1], '"client-0" has another index'),
        (lambda part: part.rename(index=str), '"client-0" has another index'),
    ],
)
def test_rows_must_be_aligned(change, reason):
    first, *rest = split(X, WIDTHS)
    with pytest.raises(ValueError, match=reason):
        Federation([change(first), *rest], layout="vertical").fit(p.StandardScaler())
    fed = federation(X, WIDTHS)
    with pytest.raises(ValueError, match=r"has another|in the fit it had"):
        fed.transform(fed.fit(p.StandardScaler()), [change(first), *rest])


def test_equal_indexes_of_other_types_and_arrays_are_aligned():
    a, b, c = split(X, WIDTHS)
    fed = Federation([a.to_numpy(), b.rename(index=float), c], layout="vertical")
    assert_same_table(fed.fit_transform(p.StandardScaler()), p.scale(X))


def test_bad_tables_and_labels():
    a, b, c = split(X, WIDTHS)
    for y in ([Y, Y, Y], {"client-0": Y, "client-1": Y}, {"nobody": Y}, Y):
        with pytest.raises(ValueError, match="dict with one entry"):
            Federation([a, b, c], y, layout="vertical")
    with pytest.raises(ValueError, match='both have a column "c2"'):
        Federation([a, b, b], layout="vertical").fit(p.StandardScaler())
    with pytest.raises(ValueError, match="another index on y"):
        federation(X, WIDTHS, pd.Series(Y)).fit(BayesianRidge())
    refused_before_any_message(federation(X, WIDTHS), BayesianRidge(), "reads labels")
    fed = federation(X, WIDTHS)
    with pytest.raises(ValueError, match='"client-1" has "c3", but in the fit it had "c2"'):
        fed.transform(fed.fit(p.StandardScaler()), [a, c, b])


@pytest.mark.parametrize("step", [p.StandardScaler(), BayesianRidge(), *PER_ROW], ids=type)
@pytest.mark.parametrize("value", [np.inf, "text"])
def test_a_bad_value_names_its_client_and_column(step, value):
    with pytest.raises(ValueError, match='client "client-1", column "c2"'):
        federation(X.assign(c2=value), WIDTHS, Y).fit(step)


@pytest.mark.parametrize("privacy", [Plain(threshold=2), Masking(threshold=2)], ids=type)
def test_any_loss_is_an_error(privacy):
    whole = federation(X, WIDTHS, privacy=privacy)
    whole.fit_transform(p.Normalizer())
    for first_round in range(1, whole.ledger.rounds + 1):
        fed = federation(X, WIDTHS, privacy=privacy, dropouts={"client-1": first_round})
        with pytest.raises(ClientLost, match="client-1"):
            fed.fit_transform(p.Normalizer())
    with pytest.raises(ValueError, match="cannot replace a client's columns"):
        federation(X, WIDTHS, restart_on_dropout=True)


def test_losing_the_key_holder_is_an_error():
    fed = federation(X[:3], [2, 2], Y[:3], EXACT["paillier"], dropouts={"key-holder": 2})
    with pytest.raises(ClientLost, match="key-holder"):
        fed.fit(BayesianRidge())


def test_a_local_fit_stays_with_its_federation(tmp_path):
    fed = federation(X, WIDTHS)
    fitted = fed.fit(p.StandardScaler())
    with pytest.raises(ValueError, match="stays with the clients"):
        fedps.save(fitted, tmp_path / "fit.json")
    with pytest.raises(ValueError, match="no LocalFit of this Federation"):
        federation(X, WIDTHS).transform(fitted)
    fed.fit(p.MinMaxScaler())
    assert_same_table(fed.transform(fitted), p.scale(X))
    assert fed.ledger.fits[-1].estimator == "StandardScaler.transform"

    state = weakref.ref(fed._kept[fitted]["client-0"]["estimators"][""])
    del fitted
    gc.collect()
    assert state() is None
