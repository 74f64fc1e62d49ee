"""Bloom tables that are cut to size: their arithmetic, their bytes, and what the cut shows."""

import hashlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.preprocessing import OneHotEncoder

from fedps import Federation, Rules
from fedps.protocol.requests import from_bytes, to_bytes
from fedps.statistics.categories import iblt, iblt_union, limbs
from fedps.statistics.categories.name_counts import to_items
from fedps.transcripts import read_sums
from privacy import ProtocolError
from tests.expected_warnings import DISCLOSURES

pytestmark = DISCLOSURES


def integers(rows):
    return [int.from_bytes(row.tobytes(), "little") for row in rows]


def cell_for(columns, census=iblt_union.FineCensus):
    items = iblt.Items(to_items(columns))
    total = np.r_[items.bits_seen().ravel(), items.total(), items.census(iblt.FINE_CENSUS_SLOTS)]
    return census(len(columns)).read(total)[1]


@given(st.lists(st.integers(-(2**100), 2**100), min_size=1), st.integers(1, 2**47 - 1))
def test_limbs_work_like_python_integers(values, factor):
    rows = limbs.of_integers(values, 96)
    assert integers(limbs.carried(rows * factor)) == [v * factor % 2**96 for v in values]
    assert integers(limbs.carried(-rows)) == [-v % 2**96 for v in values]
    assert limbs.low_bits(limbs.carried(rows), 37).tolist() == [v % 2**37 for v in values]
    quotients, remainders = limbs.divided(limbs.carried(rows), np.full(len(values), factor))
    found = list(zip(integers(quotients), remainders.tolist(), strict=True))
    assert found == [divmod(v % 2**96, factor) for v in values]


@pytest.mark.parametrize("count", [1, 6, 2**40 - 1])
def test_a_lone_item_is_its_count_times_item_check_and_one(count):
    item = b"\xff" * iblt.ITEM_BYTES
    check = hashlib.blake2s(item + bytes(2)).digest()[-6:]
    term = int.from_bytes(check + item, "little") << 40 | 1
    table = integers(iblt.Items({item: count}).table(iblt.SECTIONS))
    assert table == [count * term] * iblt.SECTIONS
    assert iblt.peel(np.array(table, dtype=object), 0) == {item: count}


@pytest.mark.parametrize("count", [1, 2, 12])
def test_a_tight_table_of_names_that_differ_in_few_bits_is_read_whole(count):
    # The mean of two such names is often a third, so only the check tells a mixed cell.
    columns = [{b"sward %04d" % i: count for i in range(3000)}]
    cell, items = cell_for(columns), to_items(columns)
    total = integers(iblt.Items(items).table(4352, cell))
    assert iblt.peel(np.array(total, dtype=object), 0, cell) == items


def test_a_common_prefix_takes_no_room():
    short, long = (
        cell_for([{prefix + b"%d" % i: 1 for i in range(1000, 2000)}])
        for prefix in (b"s", b"sa long common prefix ")
    )
    assert short.bits == long.bits == 64


def test_a_name_outside_the_pattern_spoils_the_table_and_is_not_misread():
    cell = cell_for([{b"sa%d" % i: 1 for i in range(10)}])
    total = integers(iblt.Items(to_items([{b"sb1": 1}])).table(40, cell))
    assert iblt.peel(np.array(total, dtype=object), 0, cell) is None


@pytest.mark.parametrize(
    ("census", "is_hidden"), [(iblt_union.FineTagCensus, True), (iblt_union.FineCensus, False)]
)
def test_the_cell_that_clients_are_sent_does_not_show_which_tags_are_held(census, is_hidden):
    one = cell_for([{b"\0\0\0\1": 2}, {}, {}], census)
    other = cell_for([{}, {b"\0\0\0\2": 1}, {b"\0\0\x40\3": 1}], census)
    assert (one == other) == is_hidden


@pytest.mark.parametrize("cell", [(0, None), (41, None), (8, (b"", b""))], ids=str)
def test_a_client_refuses_a_cell_that_cannot_be(cell):
    with pytest.raises(ProtocolError, match="damaged message"):
        from_bytes(to_bytes(cell), iblt.Cell)


@pytest.mark.parametrize("cells", [0, iblt.SECTIONS - 1])
def test_a_client_refuses_a_table_with_an_empty_section(cells):
    """Only the clients that hold a chosen name would fail to fill it."""
    with pytest.raises(ProtocolError, match="damaged message"):
        from_bytes(to_bytes(iblt_union.ChosenTable(1, cells, 0)), iblt_union.ChosenTable)


def test_under_min_count_a_rare_name_takes_no_room_in_the_table_of_names(monkeypatch):
    monkeypatch.setattr(iblt_union, "_MANY", 100)

    def tables(rare):
        X = np.array(["common"] * 6 + rare, dtype=object)[:, None]
        fed = Federation(np.array_split(X, 3), rules=Rules(min_count=5), record=True)
        assert fed.fit(OneHotEncoder(handle_unknown="ignore")).categories_[0] == ["common"]
        queries = [each.query for each in read_sums(fed.transcript)]
        return [query for query in queries if isinstance(query, iblt_union.CategoryTable)]

    *_, alone = tables([])
    _, tags, *_, names = tables([f"{i:0200}" for i in range(300)])
    assert names == alone
    assert tags.bits == 192
    assert tags.cells < 3 * 300


@pytest.mark.parametrize("min_count", [None, 5])
def test_the_ledger_lists_a_common_prefix_only_if_it_was_shown(monkeypatch, min_count):
    monkeypatch.setattr(iblt_union, "_MANY", 100)
    X = np.array(["ward"] * 6 + [f"ward {i}" for i in range(300)], dtype=object)[:, None]
    fed = Federation(np.array_split(X, 3), rules=Rules(min_count=min_count), record=True)
    fed.fit(OneHotEncoder(handle_unknown="ignore"))
    queries = [each.query for each in read_sums(fed.transcript)]
    was_shown = any(b"ward" in to_bytes(query) for query in queries)
    assert was_shown == (min_count is None)
    ledger = " ".join(str(fed.ledger).split())
    assert ("all clients: the bits that all values share" in ledger) == was_shown
    assert ("the bits that all share" in ledger) == was_shown
