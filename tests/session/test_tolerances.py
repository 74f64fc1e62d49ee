"""A server cannot use the room that rounding needs to move a row, or to tell clients apart."""

import msgspec
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.linear_model import BayesianRidge, LinearRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import KBinsDiscretizer, OneHotEncoder, StandardScaler

import fedps.core.steps
from fedps import DifferentialPrivacy, Federation
from fedps.core.job import Job
from fedps.protocol import closeness, packages, server
from fedps.protocol.messages import Finish, decode, encode
from fedps.protocol.requests import _types, from_bytes, pack, to_bytes
from fedps.session.coordinator import Coordinator
from fedps.session.in_process import InProcess
from fedps.statistics.linear.imputation import Filled
from fedps.storage.documents import dumps, loads
from privacy import Refused

X = np.arange(21.0)[:, None]
Y = np.sin(np.arange(21.0))
LARGE = 1e9 + (-1.0) ** X


def federation(table, y=Y, **options):
    return Federation(np.split(table, 3), np.split(y, 3), adversary="active", **options)


def with_a_server_that_changes(monkeypatch, kind, change):
    """It changes its own fit of each step of that kind, and goes on honestly from there."""
    honest = fedps.core.steps._as_at_the_server

    def cheating(fitted, table):
        if type(table.context.server) is server.Server and isinstance(fitted, kind):
            change(fitted)
        return honest(fitted, table)

    monkeypatch.setattr(fedps.core.steps, "_as_at_the_server", cheating)


def move_the_edge(fitted):
    fitted.bin_edges_[0][1] = np.nextafter(10, 11)


def move_the_category(fitted):
    fitted.categories_[0][1] = 1.00000005


def move_the_mean(fitted):
    fitted.mean_ = fitted.mean_ + 98


def move_the_mean_by_an_ulp(fitted):
    fitted.mean_ = np.nextafter(fitted.mean_, np.inf)


def move_the_intercept(fitted):
    fitted.intercept_ = fitted.intercept_ + 98


BINS = KBinsDiscretizer(2, encode="ordinal", strategy="uniform")
CHEATS = {
    "edge": (make_pipeline(BINS, Ridge()), X, Y, KBinsDiscretizer, move_the_edge),
    "category": (OneHotEncoder(), X % 3, Y, OneHotEncoder, move_the_category),
    "mean": (StandardScaler(), LARGE, Y, StandardScaler, move_the_mean),
    "ulp of a mean": (StandardScaler(), X, Y, StandardScaler, move_the_mean_by_an_ulp),
    "intercept": (Ridge(), X, LARGE.ravel(), Ridge, move_the_intercept),
}


@pytest.mark.parametrize("cheat", CHEATS)
def test_a_small_change_is_refused_and_would_pass_under_a_tolerance(cheat, monkeypatch):
    recipe, table, y, kind, change = CHEATS[cheat]
    honest = dumps(federation(table, y).fit(recipe))
    with_a_server_that_changes(monkeypatch, kind, change)
    with pytest.raises(Refused, match="changed a result"):
        federation(table, y).fit(recipe)
    monkeypatch.setattr(fedps.core.steps, "documents_agree", lambda *_, **__: True)
    assert dumps(federation(table, y).fit(recipe)) != honest


@pytest.mark.parametrize(
    ("recipe", "table", "change"),
    [(OneHotEncoder(), X % 3, move_the_category), (StandardScaler(), LARGE, move_the_mean)],
)
def test_even_a_lenient_comparison_refuses_these(recipe, table, change):
    own = dumps(fitted := recipe.fit(table))
    change(fitted)
    assert not closeness.documents_agree(own, dumps(fitted), lenient=True)


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.floats(-1e300, 1e300))
def test_a_query_with_a_value_one_ulp_away_is_another_query(value):
    own, other = (pack(Filled(np.array([v]))) for v in (value, np.nextafter(value, np.inf)))
    assert not closeness.are_alike(own, other)


def test_every_field_with_a_tolerance_exists():
    for tag, fields in closeness._ROUNDED_FIELDS.items():
        assert fields <= set(_types()[tag].__struct_fields__)


@pytest.mark.parametrize("model", [Ridge(), LinearRegression(), BayesianRidge()])
def test_a_wide_column_gives_its_small_coefficient_no_room(model, monkeypatch):
    honest = server.Server.agreed

    def cheating(self, own, accepts, kind=None):
        return honest(self, own * [1, 1.01] if isinstance(own, np.ndarray) else own, accepts, kind)

    monkeypatch.setattr(server.Server, "agreed", cheating)
    with pytest.raises(Refused, match="changed a result"):
        federation(np.c_[X, 1e8 * np.cos(X)], X.ravel() + np.cos(X.ravel())).fit(model)


def fit_with_another_result_for_one_client():
    """The change is within rounding, so that client's own replay accepts it."""

    def nudged(document):
        fitted = loads(document, {})
        fitted.alpha_ *= 1 + 1e-9
        return dumps(fitted)

    def tamper(message):
        envelope = decode(message)
        hints = tuple(
            to_bytes(nudged(from_bytes(hint, bytes))) if b"alpha_" in hint else hint
            for hint in envelope.hints
        )
        if isinstance(body := envelope.body, Finish):
            body = msgspec.structs.replace(body, fitted=nudged(body.fitted))
        return encode(msgspec.structs.replace(envelope, body=body, hints=hints))

    def transport(sent):
        return deliver({**sent, "client-0": tamper(sent["client-0"])})

    fed, job = federation(X), Job(BayesianRidge())
    clients, mechanism = fed._clients, fed._coordinator.mechanism
    for client in clients.values():
        client.prepare(job.recipe)
        client.approve(job, mechanism)
    deliver = InProcess(clients.values())
    Coordinator(list(clients), mechanism, adversary="active").fit(job, transport)
    return {dumps(client.fitted) for client in clients.values()}


def test_another_hint_and_result_for_one_client_is_refused():
    with pytest.raises(Refused, match="told it something else"):
        fit_with_another_result_for_one_client()


def test_without_the_last_round_clients_would_end_with_different_fits(monkeypatch):
    monkeypatch.setattr(server.Server, "_settle_hints", lambda self: iter(()))
    assert len(fit_with_another_result_for_one_client()) == 2


def with_a_server_on(monkeypatch, **versions):
    theirs = packages.installed() | {name.replace("_", "-"): v for name, v in versions.items()}
    monkeypatch.setattr(server, "installed", lambda: theirs)


@pytest.mark.parametrize("privacy", ["masking", "dp"])
def test_another_scikit_learn_is_named_before_any_total(monkeypatch, privacy):
    with_a_server_on(monkeypatch, scikit_learn="1.2.3")
    options = {"privacy": DifferentialPrivacy(1, bounds=(0, 20))} if privacy == "dp" else {}
    fed, own = federation(X, **options), packages.installed()["scikit-learn"]
    with pytest.raises(Refused, match=f"has scikit-learn {own}, and the server 1.2.3.*passive"):
        fed.fit(StandardScaler())
    assert fed.ledger.rounds == 1
    Federation(np.split(X, 3), adversary="passive", **options).fit(StandardScaler())


def test_another_patch_release_or_numpy_is_named_only_if_the_replay_fails(monkeypatch):
    major, minor, *_ = packages.installed()["scikit-learn"].split(".")
    with_a_server_on(monkeypatch, scikit_learn=f"{major}.{minor}.99", numpy="1.0.0")
    assert federation(X).fit(StandardScaler()).mean_ == 10
    with_a_server_that_changes(monkeypatch, StandardScaler, move_the_mean)
    with pytest.raises(Refused, match=r"changed a result.*it has numpy .*, and the server 1\.0\.0"):
        federation(X).fit(StandardScaler())
