"""Counts that secure comparison hides: of rare declared values, and of all but the mode."""

import hashlib

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.impute import SimpleImputer
from sklearn.preprocessing import OneHotEncoder

from fedps import Federation, Rules
from fedps.protocol.withheld import Redaction
from fedps.statistics.categories import declared, sieve, tags
from fedps.transcripts import read_sums
from tests.views import assert_same_view

NAMES = ["cold", "flu", "gout", "kuru", "mumps"]
MODE = SimpleImputer(strategy="most_frequent")
ENCODER = OneHotEncoder(categories=[NAMES], handle_unknown="ignore", min_frequency=2)
FIVE = Rules(min_count=5)


def parts_of(counts, n_clients=3):
    cells = np.repeat(NAMES[: len(counts)], counts).astype(object)
    return [pd.DataFrame({"illness": cells[k::n_clients]}) for k in range(n_clients)]


def fitting(counts, estimator, **options):
    def fit():
        federation = Federation(parts_of(counts), record=True, **options)
        federation.fit(estimator)
        return federation

    return fit


def asked(federation):
    return [each.name for each in read_sums(federation.transcript)]


@pytest.fixture
def one_key(monkeypatch):
    """Tags differ in each fit, so views can be compared only for a given key."""

    def fixed(site, scope, names):
        return [hashlib.blake2s(scope + name, digest_size=16).digest() for name in names]

    monkeypatch.setattr(tags, "tags", fixed)


SAME_RESULTS = {
    "mode": (MODE, [60, 30, 9, 1], [60, 21, 19], {}),
    "several rare": (ENCODER, [20, 9, 4, 3, 0], [20, 9, 1, 2, 4], {"rules": FIVE}),
    "one rare": (ENCODER, [20, 12, 6, 4], [20, 12, 9, 1], {"rules": FIVE}),
}


@pytest.mark.slow
@pytest.mark.usefixtures("one_key")
@pytest.mark.parametrize("case", SAME_RESULTS.values(), ids=SAME_RESULTS)
def test_tables_with_the_same_result_look_the_same(case):
    estimator, *tables, options = case
    assert_same_view(*(fitting(counts, estimator, **options) for counts in tables))
    with pytest.raises(AssertionError, match=r"tell the tables apart.*TagTable"):
        assert_same_view(*(fitting(own, estimator, search="open", **options) for own in tables))


@pytest.mark.usefixtures("one_key")
def test_an_answer_for_each_bucket_would_show_the_other_values(monkeypatch):
    def each_bucket(table, total, thresholds, learned):
        slots = np.arange(total.ticket.length).reshape(len(thresholds), 1, -1)
        answers = yield from sieve.compare(table, total, thresholds[..., None], learned, slots)
        return answers.any(axis=2)

    monkeypatch.setattr(sieve, "any_at_least", each_bucket)
    with pytest.raises(AssertionError, match=r"tell the tables apart.*Shares"):
        assert_same_view(fitting([60, 30, 9, 1], MODE), fitting([60, 21, 19], MODE))


@pytest.mark.slow
@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.lists(st.sampled_from([0, 1, 4, 19, 20, 21, 40, 41]), min_size=5, max_size=5).filter(any))
@pytest.mark.filterwarnings("ignore::fedps.DisclosureWarning")
def test_the_mode_is_the_pooled_one(counts):
    fitted = Federation(parts_of(counts)).fit(MODE)
    assert fitted.statistics_.tolist() == [NAMES[np.argmax(counts)]]


@pytest.mark.parametrize("adversary", ["passive", "active"])
@pytest.mark.parametrize(("counts", "n_tables"), [([40, 30, 30], 2), ([25, 24, 24, 24, 24], 3)])
def test_values_that_share_a_bucket_do_not_hide_the_mode(counts, n_tables, adversary, monkeypatch):
    def colliding(site, scope, names):
        return [(b"\0\0" if name == b"scold" else b"\1\1") + name for name in names]

    monkeypatch.setattr(tags, "tags", colliding)
    federation = Federation(parts_of(counts), record=True, adversary=adversary)
    assert federation.fit(MODE).statistics_.tolist() == ["cold"]
    assert sum(name.endswith("TagTable") for name in asked(federation)) == n_tables


def test_no_threshold_is_near_a_rare_count():
    assert sieve._grid(19, 0) == []
    assert sieve._grid(100, 10)[0] == 40


def test_clients_that_replay_are_not_forwarded_the_flags(monkeypatch):
    forwarded, redacted = [], Redaction.redacted

    def spy(self, reply):
        shown = redacted(self, reply)
        if self.is_needed:
            forwarded.append(len(shown.mechanism))
        return shown

    monkeypatch.setattr(Redaction, "redacted", spy)
    federation = fitting([60, 30, 9, 1], MODE, adversary="active")()
    assert "AnyShares" in asked(federation)
    assert forwarded
    assert not any(forwarded)


def described(federation):
    encoder = federation.fit(ENCODER)
    return encoder.get_feature_names_out().tolist()


@pytest.mark.slow
@settings(max_examples=25, deadline=None, derandomize=True)
@given(
    st.lists(st.sampled_from([0, 1, 4, 5, 6, 9]), min_size=3, max_size=3),
    st.sampled_from(["passive", "active"]),
    st.sampled_from([1, 1024]),
)
def test_declared_values_fold_as_in_the_open(counts, adversary, pairs):
    parts = parts_of([12, 11, *counts])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(declared, "_PAIRS", pairs)
        secure = described(Federation(parts, rules=FIVE, adversary=adversary))
    assert secure == described(Federation(parts, rules=FIVE, search="open"))


def test_declared_values_count_people():
    parts = parts_of([30, 15, 12, 9])
    people = [np.where(part["illness"] == "kuru", -1, np.arange(len(part))) for part in parts]
    secure, opened = (
        described(Federation(parts, rules=FIVE, people=people, search=search))
        for search in ("secure", "open")
    )
    assert secure == opened
    assert "illness_kuru" not in secure


@pytest.mark.parametrize("estimator", [MODE, ENCODER], ids=["mode", "declared"])
@pytest.mark.parametrize(("adversary", "hides"), [("passive", True), ("active", False)])
def test_counts_are_not_hidden_where_one_client_could_read_them(estimator, adversary, hides):
    federation = Federation(
        parts_of([60, 30, 9, 1], 2), rules=FIVE, adversary=adversary, record=True
    )
    federation.fit(estimator)
    assert ("Masked" in asked(federation)) == hides
