"""The Bloom table: its size, its limits, and what it shows."""

import warnings
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.impute import SimpleImputer
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder

from fedps import DisclosureWarning, Federation, Masking, Plain, Rules
from fedps.statistics.categories import iblt, name_counts
from fedps.statistics.categories import iblt_union as listing
from fedps.transcripts import read_sums
from tests.expected_warnings import DISCLOSURES

pytestmark = DISCLOSURES


def people(n, pattern="person {}"):
    return np.array([pattern.format(i) for i in range(n)], dtype=object)[:, None]


def learned(fed):
    return " | ".join(fed.ledger.to_frame()["learned"])


def integers(table):
    return np.array([int.from_bytes(cell, "little") for cell in table.tolist()], dtype=object)


@given(
    st.lists(st.dictionaries(st.binary(min_size=1, max_size=70), st.integers(1, 2**36)), max_size=4)
)
def test_a_sum_of_tables_gives_back_the_pooled_counts(clients):
    held = [iblt.Items(name_counts.to_items([counts])) for counts in [{}, *clients]]
    count = sum(items.total() for items in held)
    pattern = iblt.Pattern.of(*np.any([items.bits_seen() for items in held], axis=0))
    for cell in (iblt.WIDEST, iblt.Cell(max(count.bit_length(), 1), pattern)):
        total = sum(integers(items.table(1000, cell)) for items in held)
        found = name_counts.from_items(iblt.peel(total, 0, cell), 1)
        assert found == [sum(map(Counter, clients), Counter())]


def test_a_full_or_damaged_table_gives_nothing():
    items = name_counts.to_items([{b"s%d" % i: 1 for i in range(50)}])
    assert iblt.peel(integers(iblt.Items(items).table(48)), 0) is None
    table = integers(iblt.Items(items).table(200))
    assert iblt.peel(table, 0) == items
    for cell in range(0, 200, 7):
        assert iblt.peel(table + (np.arange(200) == cell).astype(object), 0) is None


@pytest.mark.parametrize("size", [30, 1000, 40_000])
def test_the_census_is_close_enough_for_one_growth_step(size):
    found = iblt.estimate(iblt.Items({b"%d" % i: 256 for i in range(size)}).census())
    assert 0.7 < found / size < 1.4


def test_the_total_does_not_show_who_holds_what(monkeypatch):
    totals, peel = [], iblt.peel
    monkeypatch.setattr(iblt, "peel", lambda t, *rest: totals.append(t.tolist()) or peel(t, *rest))
    for parts in ([[1, 1, 1], [2.0, np.nan]], [[1], [1.0, np.nan], [True], [2]]):
        Federation([np.array(part)[:, None] for part in parts]).fit(OrdinalEncoder())
    assert totals[0] == totals[1]


@pytest.mark.filterwarnings("ignore::fedps.DisclosureWarning")
@pytest.mark.parametrize(("mechanism", "is_readable"), [(Plain(), True), (Masking(), False)])
def test_names_can_be_read_in_what_clients_send_only_under_plain(mechanism, is_readable):
    secrets = ["Sjögren syndrome", "narcolepsy"]
    fed = Federation([[[name]] for name in secrets], privacy=mechanism, record=True)
    assert fed.fit(OneHotEncoder()).categories_[0].tolist() == secrets
    for number, name in enumerate(secrets):
        sent = b"".join(m.payload for m in fed.transcript if m.sender == f"client-{number}")
        assert (name.encode() in sent) == is_readable


@pytest.mark.filterwarnings("ignore::fedps.DisclosureWarning")
def test_replies_are_equally_long_whatever_a_client_holds():
    fed = Federation([people(0), people(1), people(300, "{}" + "long" * 30)], record=True)
    fed.fit(OrdinalEncoder())
    lengths = {(m.round, len(m.payload)) for m in fed.transcript if m.receiver == "server"}
    assert len(lengths) == fed.ledger.rounds == 4


@pytest.mark.slow
def test_100_000_names_take_one_growth_step_and_a_warning():
    X = people(100_000)
    fed = Federation(np.array_split(X, 3))
    with pytest.warns(DisclosureWarning, match="nearly every row's value in column 0"):
        fitted = fed.fit(OrdinalEncoder())
    assert fitted.categories_[0].tolist() == sorted(X[:, 0])
    assert fed.ledger.rounds == 5
    assert max(fed.ledger.bytes_up.values()) < 5e6
    assert "nearly every row" in learned(fed)


@pytest.mark.filterwarnings("ignore::fedps.DisclosureWarning")
@pytest.mark.parametrize("adversary", ["passive", "active"])
@pytest.mark.parametrize("min_count", [None, 2])
def test_a_table_that_is_cut_to_size_does_not_show_who_holds_the_longest_name(
    monkeypatch, min_count, adversary
):
    monkeypatch.setattr(listing, "_MANY", 100)
    X = np.vstack([people(400), [["a somewhat longer name"]] * 2])
    fed = Federation(
        np.array_split(X, 3), rules=Rules(min_count=min_count), adversary=adversary, record=True
    )
    fitted = fed.fit(OneHotEncoder(handle_unknown="ignore"))
    assert set(fitted.categories_[0]) == set(X[-1] if min_count else X[:, 0])
    (cut, *_) = [
        each
        for each in read_sums(fed.transcript)
        if getattr(each.query, "cell", iblt.WIDEST) != iblt.WIDEST
    ]
    assert cut.query.bits < iblt.WIDEST.bits
    replies = [m for m in fed.transcript if m.round == cut.round and m.receiver == "server"]
    assert len({len(reply.payload) for reply in replies}) == 1


def test_the_fine_census_leaves_room_to_peel():
    census = iblt.Items({b"%d" % i: 256 for i in range(20_000)}).census(iblt.FINE_CENSUS_SLOTS)
    assert 0.92 < iblt.estimate(census) / 20_000 < 1.08


def test_a_census_that_is_far_too_low_only_costs_rounds(monkeypatch):
    monkeypatch.setattr(iblt, "estimate", lambda total: 1)
    fed = Federation([people(90), people(90)])
    assert fed.fit(OrdinalEncoder()).categories_[0].tolist() == sorted(people(90)[:, 0])
    assert fed.ledger.rounds > 4


@pytest.mark.parametrize("n_clients", [2, 20])
def test_too_many_names_are_refused_before_the_table_grows(monkeypatch, n_clients):
    monkeypatch.setattr(listing, "MAX_CATEGORIES", 1000)
    fed = Federation(np.array_split(people(3000), n_clients))
    with pytest.raises(ValueError, match=r"over the limit.*Leave out identifiers"):
        fed.fit(OrdinalEncoder())
    assert fed.ledger.rounds == 2


def test_the_mode_of_a_continuous_column_warns():
    X = np.column_stack([np.arange(40) % 2, np.random.default_rng(0).normal(size=40)])
    fed = Federation(np.array_split(X, 2))
    with pytest.warns(DisclosureWarning, match="in column 1\\."):
        fed.fit(SimpleImputer(strategy="most_frequent"))
    assert fed.ledger.exposure()["readable"].tolist() == [20, 1, 1, 1]


def test_shared_categories_do_not_warn_but_the_ledger_is_frank():
    fed = Federation([people(5)] * 5)
    with warnings.catch_warnings(action="error"):
        fed.fit(OneHotEncoder())
    assert "a rare value can be a name" in learned(fed)


@pytest.mark.parametrize("min_frequency", [None, 2])
def test_declared_categories_keep_other_names_at_home(min_frequency):
    encoder = OneHotEncoder(
        categories=[["a"]], handle_unknown="ignore", min_frequency=min_frequency
    )
    fed = Federation([[["a"], ["narcolepsy"]], [["a"]]], privacy=Plain(), record=True)
    fed.fit(encoder)
    assert not any(b"narcolepsy" in message.payload for message in fed.transcript)
    assert ("count" in learned(fed)) == (min_frequency is not None)
