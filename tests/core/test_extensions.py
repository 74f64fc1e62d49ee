"""A user's estimators and queries can do what FedPS's own can."""

import importlib
import pkgutil

import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import fedps
from fedps import DifferentialPrivacy, Federation, Plain
from fedps.dp.views import Guarded
from fedps.protocol import requests
from fedps.protocol.rows import Rows, Site
from fedps.protocol.schema import Schema
from fedps.storage.documents import dumps
from privacy import Refused, Seat, Session

X = np.random.default_rng(0).uniform(0, 10, (600, 2))
PARTS = np.split(X, 3)


def nearly_exact():
    return DifferentialPrivacy(1e8, bounds=(0, 10))


class Undeclared(OneToOneFeatureMixin, TransformerMixin, BaseEstimator):
    def fit(self, X, y=None):
        self.n_features_in_, self.mean_ = X.shape[1], np.asarray(X).mean(axis=0)
        return self

    def transform(self, X):
        return 3 * (np.asarray(X) - self.mean_)


class ByColumn(Undeclared):
    pass


class ByRow(Undeclared):
    pass


class WithDomain(Undeclared):
    pass


@fedps.fits(Undeclared)
@fedps.fits(ByColumn, row_wise=True, by_column=True)
@fedps.fits(ByRow, row_wise=True)
@fedps.fits(WithDomain, row_wise=True, domain=lambda _, __, n: [fedps.Domain((-30.0, 30.0))] * n)
def fit_centre(step, table):
    return {"mean_": (yield from table.means())}


@pytest.mark.parametrize("kind", [ByColumn, ByRow, WithDomain])
def test_a_scaler_follows_a_row_wise_step_under_dp(kind):
    fitted = Federation(PARTS, privacy=nearly_exact()).fit(make_pipeline(kind(), StandardScaler()))
    assert np.allclose(fitted[-1].scale_, 3 * X.std(axis=0), rtol=1e-2)


def test_a_step_is_not_row_wise_unless_it_says_so():
    fed = Federation(PARTS, privacy=nearly_exact())
    with pytest.raises(ValueError, match="row_wise=True"):
        fed.fit(make_pipeline(Undeclared(), StandardScaler()))
    assert not fed.ledger.epsilon


def test_a_client_reads_row_wise_from_its_own_registry():
    site = Site(Seat(Session(b"", ("a",), 1), "a"), nearly_exact(), None, {})
    view = Guarded(dumps(Undeclared().fit(X)), Schema(2), np.zeros(2), np.ones(2))
    with pytest.raises(Refused, match="treats each row alone"):
        view.apply(Rows(site, X, None, None, (0, 1)))


def test_a_step_that_works_by_column_runs_vertically():
    parts = [pd.DataFrame({"a": X[:, 0]}), pd.DataFrame({"b": X[:, 1]})]
    fed = Federation(parts, layout="vertical")
    assert np.allclose(np.hstack(fed.fit_transform(ByColumn())), 3 * (X - X.mean(axis=0)))
    with pytest.raises(ValueError, match="mixes their values"):
        fed.fit(ByRow())


class Report(fedps.Query):
    """FedPS has a class of this name too."""

    reveals, real, length, sensitivity = "sums of thirds", True, 2, 5.0

    def local(self, rows):
        return np.clip(rows.numbers(), 0, 10).sum(axis=0) / 3


class Thirds(BaseEstimator):
    pass


@fedps.fits(Thirds)
def fit_thirds(step, table):
    sums, (mean, covariance) = yield from fedps.together(table.ask(Report()), table.covariance())
    return {"sums_": sums, "mean_": mean, "covariance_": covariance}


@pytest.mark.parametrize(("privacy", "tolerance"), [(None, 1e-12), (nearly_exact(), 1e-2)])
def test_real_sums_and_the_covariance(privacy, tolerance):
    fed = Federation(PARTS, privacy=privacy)
    fitted = fed.fit(Thirds())
    assert np.allclose(fitted.sums_, X.sum(axis=0) / 3, rtol=tolerance, atol=0)
    assert np.allclose(fitted.covariance_, np.cov(X.T), rtol=0, atol=10 * tolerance)
    assert "sums of thirds" in " ".join(fed.ledger.to_frame().learned)


def test_the_ledger_gives_a_real_sums_noise_in_its_own_units():
    fed = Federation(PARTS[:1], privacy=DifferentialPrivacy(1, bounds=(0, 10), over=fedps.Plain()))
    fed.fit(Thirds())
    (entry,) = (e for e in fed.ledger.fits[0].disclosures if "thirds" in e.learned)
    assert entry.noise == pytest.approx(5 / np.sqrt(2 * entry.rho), rel=1e-4)


def test_a_real_sum_that_one_nan_spoils_warns():
    parts = [np.array([[1.0, np.nan]]), np.ones((2, 2))]
    with pytest.warns(UserWarning, match='"client-0": Report gave a sum that is not finite'):
        Federation(parts, privacy=nearly_exact()).fit(Thirds())


def test_two_modules_cannot_share_a_tag():
    twin = type(Report)("Report", (fedps.Query,), {"__module__": "elsewhere"})
    tagged = type(Report)("Report", (fedps.Query,), {"__module__": "elsewhere"}, tag="else/report")
    for _ in range(2):
        with pytest.raises(ValueError, match="already has a request called Report"):
            requests.pack(twin())
    assert type(requests.unpack(requests.pack(tagged()), fedps.Query)) is tagged
    assert Federation(PARTS, privacy=Plain()).fit(Thirds()).sums_.shape == (2,)


def test_our_own_requests_have_tags_of_their_own():
    for module in pkgutil.walk_packages(fedps.__path__, "fedps."):
        if module.name != "fedps.transports.flower":
            importlib.import_module(module.name)

    def leaves(kind):
        ours = [k for k in kind.__subclasses__() if k.__module__.startswith("fedps.")]
        return [leaf for child in ours for leaf in leaves(child)] or [kind]

    kinds = set(leaves(requests.Query) + leaves(requests.Derivation) + leaves(requests.ClientTask))
    tags = {requests.tag_of(kind) for kind in kinds}
    assert len(tags) == len(kinds) > 100
    assert [tag for tag in tags if not tag.startswith("fedps/")] == []
