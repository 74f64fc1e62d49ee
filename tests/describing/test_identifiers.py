"""Identifiers and free text stay out of a description, and measurements stay in."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedps import DifferentialPrivacy, Federation
from fedps.describing.identifiers import looks_like_identifier
from tests import public_data
from tests.public_data import dealt

rng, N = np.random.default_rng(3), 420
SEVEN_EACH = np.arange(N) // 7
PHRASES = [f"seen in clinic {day}, no acute distress today" for day in "ABCDEFGHIJ"]
ROWS = pd.DataFrame({"age": rng.integers(20, 80, N), "sex": rng.choice(["F", "M"], N)})


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("who", [f"P{k}" for k in range(N)]),
        ("who", [f"P-{k:04}" for k in SEVEN_EACH]),
        ("who", [f"{hash((k, 1)) % 16**12:012x}" for k in SEVEN_EACH.tolist()]),
        ("who", [f"{100 + k}-45-6789" for k in range(N)]),
        ("who", rng.permutation(3 * N)[:N]),
        ("who", rng.integers(4 * 10**9, 7 * 10**9, N)),
        ("PatientID", np.arange(N) // 60),
        ("encounter_id", SEVEN_EACH * 977),
        ("claim_no", np.arange(N) * 977),
        ("history", rng.choice(PHRASES, N)),
        ("notes", rng.choice(["doing well", "chest pain"], N)),
    ],
)
def test_an_identifier_is_recognised(name, cells):
    assert looks_like_identifier(name, cells)


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("income", rng.permutation(np.unique(rng.lognormal(10.5, 0.6, N).round()))),
        ("price", 10**7 + 1000 * rng.permutation(50_000)[:N]),
        ("seen", 1_700_000_000 + np.arange(N)),
        ("seen", 1_700_000_000_000 + rng.integers(10**9, size=N)),
        ("seen", pd.date_range("2020-01-01", periods=N)),
        ("seen", pd.date_range("2020-01-01", periods=N).strftime("%Y-%m-%d %H:%M")),
        ("year", 1600 + np.arange(N)),
        ("uric_acid", rng.integers(150, 500, N)),
        ("admission_type_id", rng.integers(9, size=N)),
        ("copy_number", rng.integers(60, size=N)),
        ("diagnosis", rng.choice([f"{a}{k}" for a in "EIJK" for k in range(100, 120)], N)),
        ("patient", rng.choice(["in", "out"], N)),
        ("weight", rng.normal(75, 12, N)),
        ("id", [None] * N),
    ],
)
def test_a_measurement_or_category_is_not(name, cells):
    assert not looks_like_identifier(name, cells)


@pytest.mark.parametrize("name", ["adult", "bank"])
def test_no_column_of_public_data_is_taken_for_one_at_a_site_of_any_size(name):
    table = getattr(public_data, name)()
    for n_rows in (60, 300, 3000, 15_000):
        part = table.sample(min(n_rows, len(table)), random_state=0)
        assert [c for c in part if looks_like_identifier(c, part[c])] == []


@given(st.integers(0, 2**32), st.integers(20, 300), st.integers(1, 6))
def test_random_whole_measurements_are_not(seed, n_rows, digits):
    values = np.random.default_rng(seed).integers(10**digits, size=n_rows)
    assert not looks_like_identifier("x", values)


def test_a_patient_with_seven_admissions_is_withheld_unless_kept():
    ids = ["P-7777"] * 7 + [f"P-{k:04}" for k in range(N - 7)]
    fed = Federation(dealt(ROWS.assign(who=ids, mrn=5000 + np.arange(N)), 3))
    description = fed.describe()
    assert list(description.table.index) == ["age", "sex"]
    for text in (repr(description), description._repr_html_()):
        assert "P-7777" not in text and "Left out as an identifier" in text
    kept = fed.describe(keep=["who", "mrn"])
    assert kept.categories["who"].to_dict() == {"P-7777": 7}
    assert kept.table.loc["mrn", "50%"] == 5000 + (N - 1) / 2


def test_one_clients_judgement_is_enough_and_keep_allows_grouping():
    few = ROWS[:14].assign(who=["P-0001"] * 7 + ["P-0002"] * 7)
    many = ROWS[14:].assign(who=[f"P-{k:04}" for k in range(100, 86 + N)])
    fed = Federation([few, many])
    assert "who" not in fed.describe().table.index
    with pytest.raises(ValueError, match="name this one in keep"):
        fed.describe(by="who")
    assert list(fed.describe(by="who", keep=["who"]).groups) == ["P-0001", "P-0002"]


def test_a_table_of_identifiers_alone_has_an_empty_description():
    assert Federation(dealt(pd.DataFrame({"id": range(N)}), 3)).describe().table.empty


def test_under_noise_only_the_name_counts():
    def described(bounds):
        table = pd.DataFrame({"patient_id": 1.0, "serial": np.arange(N)})
        privacy = DifferentialPrivacy(epsilon=1, bounds=bounds)
        return list(Federation(dealt(table, 3), privacy=privacy).describe().table.index)

    assert described((0, N)) == ["serial"]
    assert described({"patient_id": (0, 2), "serial": (0, N)}) == ["patient_id", "serial"]
