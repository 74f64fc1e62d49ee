"""What a client remembers of its earlier totals, and which later ones it refuses."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from sklearn.compose import make_column_transformer
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer, StandardScaler

from fedps import BudgetExceeded, DifferentialPrivacy, Federation, Rules
from fedps.exposure.change.fingerprints import Overlap, overlap
from fedps.session.client import Client
from privacy import Refused

RNG = np.random.default_rng(0)
PARTS = [pd.DataFrame(RNG.normal(size=(70, 3)), columns=list("abc")) for _ in range(3)]
Y = [part["a"] + RNG.normal(size=70) for part in PARTS]
OWN = PARTS[0]
PEOPLE = np.arange(70) // 7


def scaling(*columns):
    return make_column_transformer((StandardScaler(), list(columns)))


def with_one_cell_changed(table, column):
    return table.assign(**{column: [0.5, *table[column][1:]]})


class Site:
    """The first of three clients, whose records last from one federation to the next."""

    def __init__(self):
        self.records = {}

    def fit(self, own, recipe, people=None, others=PARTS[1:], **approvals):
        ids = None if people is None else [people, *(np.arange(len(part)) for part in others)]
        fed = Federation([own, *others], rules=Rules(min_change=5, min_rows=8), people=ids)
        client = fed._clients["client-0"]
        client.records, client.policy = self.records, replace(client.policy, **approvals)
        fed.fit(recipe)
        return client


def test_a_column_that_was_never_released_may_change():
    site = Site()
    site.fit(OWN, scaling("a"))
    site.fit(with_one_cell_changed(OWN, "b"), scaling("a", "b"))
    with pytest.raises(Refused, match=r'min_change=5.*column "b"'):
        site.fit(OWN, scaling("b"))


def test_a_column_that_was_only_passed_through_is_not_released():
    site = Site()
    first = make_column_transformer(
        (StandardScaler(), ["a"]), remainder="passthrough", verbose_feature_names_out=False
    )
    recipe = make_pipeline(first, scaling("b")).set_output(transform="pandas")
    site.fit(OWN, recipe)
    site.fit(with_one_cell_changed(OWN, "c"), recipe)
    with pytest.raises(Refused, match='column "b"'):
        site.fit(with_one_cell_changed(OWN, "b"), recipe)


def test_one_approval_covers_a_mend_for_good_and_no_other_change():
    site, mended = Site(), with_one_cell_changed(OWN, "a")
    site.fit(OWN, StandardScaler())
    with pytest.raises(Refused, match="--accept-change"):
        site.fit(mended, StandardScaler())
    (loss,) = site.fit(mended, StandardScaler(), accept_change=True).accepted
    assert 'in column "a"' in loss
    assert site.fit(mended, scaling("a", "c")).accepted == []
    with pytest.raises(Refused, match='column "b"'):
        site.fit(with_one_cell_changed(mended, "b"), StandardScaler())


def test_a_swap_between_two_rows_is_a_change():
    site = Site()
    site.fit(OWN, StandardScaler())
    with pytest.raises(Refused, match="min_change"):
        site.fit(OWN.assign(a=[*OWN["a"][1::-1], *OWN["a"][2:]]), StandardScaler())


def test_an_approved_cohort_replaces_the_earlier_one():
    site = Site()
    site.fit(OWN, StandardScaler())
    with pytest.raises(Refused, match=r'change of cohort.*"client-2".*--accept-change'):
        site.fit(OWN, StandardScaler(), others=PARTS[1:2])
    (loss,) = site.fit(OWN, StandardScaler(), others=PARTS[1:2], accept_cohort=True).accepted
    assert '"client-2"' in loss
    site.fit(OWN, StandardScaler(), others=PARTS[1:2])
    with pytest.raises(Refused, match="change of cohort"):
        site.fit(OWN, StandardScaler())


@pytest.mark.parametrize("knows_people", [(True, True), (False, True), (True, False)])
def test_one_persons_seven_rows_are_one_change(knows_people):
    site, (before, after) = Site(), knows_people
    site.fit(OWN, StandardScaler(), PEOPLE if before else None)
    with pytest.raises(Refused, match="min_change=5"):
        site.fit(OWN[7:], StandardScaler(), PEOPLE[7:] if after else None)


def test_seven_peoples_rows_are_seven_changes():
    site = Site()
    site.fit(OWN, StandardScaler(), np.arange(70))
    assert site.fit(OWN[7:], StandardScaler(), np.arange(7, 70)).fitted is not None


def test_min_rows_counts_people():
    with pytest.raises(Refused, match="min_rows=8, and it has fewer people"):
        Site().fit(OWN[:49], StandardScaler(), PEOPLE[:49])


def test_foreseeing_refuses_as_the_run_would_and_records_nothing():
    site = Site()
    site.fit(OWN, StandardScaler())
    before, names = dict(site.records), ["client-0", "client-1", "client-2"]
    client = Federation([OWN[1:], *PARTS[1:]], rules=Rules(min_change=5))._clients["client-0"]
    client.records = site.records
    with pytest.raises(Refused, match="min_change=5"):
        client.foresee(names, 3, noisy=False)
    client.foresee(names, 3, noisy=True)
    assert site.records == before


def test_a_client_knows_whether_it_has_released_exact_totals():
    exact = Federation(PARTS)
    noisy = Federation(PARTS, privacy=DifferentialPrivacy(1, bounds=(-4, 4)))
    for fed in (exact, noisy):
        assert not fed._clients["client-0"].has_released_exact_totals
        fed.fit(StandardScaler())
    assert exact._clients["client-0"].has_released_exact_totals
    assert not noisy._clients["client-0"].has_released_exact_totals


def test_a_cohort_that_no_budget_has_paid_for_means_exact_totals():
    """Without min_change, the first release kept no other trace of them."""
    exact = Federation(PARTS)
    exact.fit(StandardScaler())
    noisy = Federation(PARTS, privacy=DifferentialPrivacy(1, bounds=(-4, 4)))
    key = "fedps/cohort/1"
    noisy._clients["client-0"].records[key] = exact._clients["client-0"].records[key]
    noisy.fit(Normalizer())
    for _ in range(2):
        noisy.fit(StandardScaler(), budget_share=0.5)
    assert noisy._clients["client-0"].has_released_exact_totals
    assert not noisy._clients["client-1"].has_released_exact_totals


@pytest.mark.parametrize("first", ["own rows", "a copy"])
def test_a_score_of_a_copy_less_one_row_is_refused(first):
    fed = Federation(PARTS, Y, rules=Rules(min_change=5))
    model = Ridge().fit(OWN, Y[0])
    fed.score(model, None if first == "own rows" else [p.copy() for p in PARTS], Y, metric="rmse")
    with pytest.raises(Refused, match="min_change=5"):
        fed.score(model, [OWN[1:].copy(), *PARTS[1:]], [Y[0][1:], *Y[1:]], metric="rmse")


@pytest.fixture
def spent():
    privacy = DifferentialPrivacy(1, bounds=(-4, 4), target_bounds=(-6, 6))
    fed = Federation(PARTS, Y, privacy=privacy)
    return fed, fed.fit(Ridge())


@pytest.mark.parametrize("rows", [slice(None), slice(None, None, -1), slice(20, 50), slice(1)])
def test_copies_of_held_rows_pay_from_the_first_budget(spent, rows):
    fed, model = spent
    copies, labels = [p[rows][["c", "a", "b"]].copy() for p in PARTS], [y[rows] for y in Y]
    with pytest.raises(BudgetExceeded):
        fed.score(model, copies, labels, metric="rmse")
    assert fed.ledger.test_epsilon is None


def test_a_mix_of_held_and_new_rows_is_refused_until_the_new_come_alone(spent):
    fed, model = spent
    new = [part + 0.01 for part in PARTS]
    with pytest.raises(ValueError, match="Score the new rows alone"):
        fed.score(model, [pd.concat([new[0][:30], OWN[30:]]), *new[1:]], Y, metric="rmse")
    fed.score(model, new, Y, metric="rmse")
    assert fed.ledger.test_epsilon == pytest.approx(1)


@given(st.integers(0, 2**32), st.integers(2, 40), st.integers(1, 4), st.integers(5, 400))
def test_other_people_with_the_same_values_are_new(seed, n_values, width, n_rows):
    rng = np.random.default_rng(seed)
    held, new = (rng.integers(0, n_values, (n, width)) for n in (n_rows, n_rows // 2))
    assert overlap(held, new) is Overlap.NONE
    assert overlap(held, rng.permutation(held).astype(float)) is Overlap.ALL


def test_sparse_copies_are_known_too():
    held = sp.random_array((200, 30), density=0.3, random_state=0, format="csr")
    assert overlap(held, held[50:].tocsc()) is Overlap.ALL
    assert overlap(held, held * 2) is Overlap.NONE


@pytest.mark.parametrize("adversary", ["passive", "active"])
def test_every_client_gets_the_score(adversary, monkeypatch):
    fed, seen = Federation(PARTS, Y, adversary=adversary), []
    forget = Client.forget
    monkeypatch.setattr(Client, "forget", lambda self: (seen.append(self), forget(self)))
    score = fed.score(Ridge().fit(OWN, Y[0]), metric="rmse")
    assert {client.name: client.score for client in seen} == dict.fromkeys(fed.ledger.cohort, score)
