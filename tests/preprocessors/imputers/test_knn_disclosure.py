"""Who may run KNNImputer, and what each party gets to see."""

import numpy as np
import pytest
from sklearn.compose import ColumnTransformer
from sklearn.impute import KNNImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from fedps import DifferentialPrivacy, Federation, Masking
from fedps.preprocessors.imputers import donors
from fedps.protocol.policy import Policy
from fedps.protocol.requests import from_bytes
from privacy import Refused
from privacy.channels import Channels
from tests.mechanisms import EXACT
from tests.preprocessors.imputers.knn_support import federation, holed


def found_in(payloads, values):
    """The values whose eight bytes stand in any of the payloads."""
    text = b"".join(payloads)
    return {value for value in values[~np.isnan(values)] if value.tobytes() in text}


@pytest.fixture
def letters(monkeypatch):
    """(sender, receiver, topic, arrays) for all that clients seal for each other."""
    sent, seal = [], Channels.seal

    def spy(self, receiver, purpose, message):
        if purpose.startswith("donors/"):
            arrays = from_bytes(message, tuple[np.ndarray, ...])
            sent.append((self._name, receiver, purpose.split("/")[-2], arrays))
        return seal(self, receiver, purpose, message)

    monkeypatch.setattr(Channels, "seal", spy)
    return sent


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"allow_row_disclosure": False}, "allow_row_disclosure=True"),
        ({"privacy": DifferentialPrivacy(1, bounds=(-9, 9))}, "differential privacy cannot"),
    ],
)
def test_it_is_refused_before_any_message(options, message):
    fed = federation(holed(), record=True, **options)
    for recipe in (KNNImputer(), make_pipeline(StandardScaler(), KNNImputer())):
        with pytest.raises(ValueError, match=message):
            fed.fit(recipe)
    assert fed.transcript == []


def test_a_clients_policy_refuses_whatever_the_server_allows(letters):
    fed = federation(holed(), privacy=Masking())
    fitted = fed.fit(KNNImputer())
    fed._clients["client-0"].policy = Policy([Masking()])
    for attempt in (lambda: fed.transform(fitted), lambda: fed.fit(KNNImputer())):
        with pytest.raises(Refused, match='client "client-0" refuses'):
            attempt()
    assert letters == []


@pytest.mark.parametrize("name", EXACT)
def test_the_server_sees_no_value_of_any_row(name):
    X = holed()
    fed = federation(X, privacy=EXACT[name], record=True)
    filled = np.vstack(fed.fit_transform(KNNImputer()))
    asked = np.isnan(X) & ~np.isnan(X).all(axis=1, keepdims=True)
    assert not found_in((m.payload for m in fed.transcript), np.r_[X.ravel(), filled[asked]])


def test_that_search_finds_rows_that_travel_unsealed(monkeypatch):
    monkeypatch.setattr(Channels, "seal", lambda self, receiver, purpose, message: message)
    monkeypatch.setattr(Channels, "open", lambda self, sender, purpose, box: box)
    X = holed()
    fed = federation(X, record=True)
    fed.fit_transform(KNNImputer())
    queries = X[np.isnan(X).any(axis=1)]
    assert len(found_in((m.payload for m in fed.transcript), queries)) == np.isfinite(queries).sum()


def test_peers_get_only_rows_with_gaps_and_values_that_are_used(letters):
    X = holed(60, missing=0.08)
    fed = federation(X, cuts=(20, 40))
    filled = fed.fit_transform(KNNImputer(n_neighbors=1))
    for number, (part, result) in enumerate(zip(np.split(X, 3), filled, strict=True)):
        name, gaps = f"client-{number}", np.isnan(part)
        shown = [a[0].tobytes() for s, _, topic, a in letters if (s, topic) == (name, "queries")]
        assert found_in(shown, X) == set(part[gaps.any(axis=1, keepdims=True) & ~gaps])
        given = [a[0].tobytes() for _, r, topic, a in letters if (r, topic) == (name, "values")]
        assert found_in(given, X) == set(result[gaps]) - set(part.ravel())


def test_message_sizes_do_not_tell_clients_apart(monkeypatch):
    monkeypatch.setattr(donors, "ROUND_BYTES", 30_000)
    parts = [holed(80, missing=0.3), holed(3, missing=0), holed(0), holed(9, seed=1) * 1e9]
    fed = Federation(parts, allow_row_disclosure=True, record=True)
    fed.transform(fed.fit(KNNImputer()))
    sizes = {}
    for message in fed.transcript:
        sizes.setdefault((message.round, message.sender == "server"), set()).add(
            len(message.payload)
        )
    assert len(sizes) > 40
    assert all(len(lengths) == 1 for lengths in sizes.values())


def test_no_row_moves_unless_a_result_or_a_later_step_needs_it(letters):
    branches = ColumnTransformer([("near", make_pipeline(KNNImputer(), "passthrough"), [0, 1, 2])])
    fed = federation(holed(), cuts=(20,))
    for recipe in (KNNImputer(), branches, make_pipeline(StandardScaler(), branches)):
        fitted = fed.fit(recipe)
    fed.transform(fitted, [holed(missing=0)] * 2)
    assert letters == []
    assert not fed.ledger.to_frame()["learned"].str.contains("as donors").any()
    fed.fit_transform(make_pipeline(branches, StandardScaler()))
    assert [topic for _, _, topic, _ in letters].count("queries") == 2


def test_the_ledger_says_what_went_where():
    fed = federation(holed(), privacy=Masking())
    fed.transform(fed.fit(KNNImputer()))
    fit, transform = fed.ledger.fits
    assert (fit.rounds, transform.rounds) == (3, 8)
    assert transform.estimator == "KNNImputer.transform"
    learned = transform.to_frame().groupby("party")["learned"].agg(" ".join)
    assert "every other client's rows that have a gap" in learned["all clients"]
    assert "can solve for donors' whole rows" in learned["all clients"]
    assert "busiest client" in learned["server"]
