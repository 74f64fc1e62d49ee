"""Each kind of disagreement gets its note, and a random split gets none."""

import numpy as np
import pandas as pd
import pytest

from fedps import Federation
from fedps.describing.figures import Column, Figures
from fedps.describing.notes.numbers import on_numbers
from tests import public_data
from tests.public_data import dealt

rng, N = np.random.default_rng(1), 600
ROWS = pd.DataFrame(
    {
        "creatinine": rng.lognormal(0, 0.3, N).round(2),
        "weight": rng.normal(75, 12, N).round(1),
        "sex": rng.choice(["F", "M"], N),
        "outcome": rng.integers(2, size=N),
    }
)
SOME = np.arange(N // 3) % 10 == 0


def notes(change, n_clients=3):
    parts = dealt(ROWS, n_clients)
    parts["site-0"] = change(parts["site-0"])
    y = {name: part["outcome"] for name, part in parts.items()}
    found = Federation({n: p.drop(columns="outcome") for n, p in parts.items()}, y).describe().notes
    return found.set_index("client")


def assigned(**changes):
    return lambda part: part.assign(**{c: f(part.get(c)) for c, f in changes.items()})


@pytest.mark.versions
@pytest.mark.parametrize(
    ("change", "column", "said"),
    [
        (assigned(creatinine=lambda c: c * 88.4), "creatinine", "{ scale = 0.011312 }"),
        (assigned(weight=lambda c: c * 2.20462), "weight", "{ scale = 0.45359 }"),
        (assigned(weight=lambda c: c / 1000), "weight", "times smaller"),
        (assigned(weight=lambda c: 70.0), "weight", "constant here: 70 in"),
        (assigned(weight=lambda c: c.where(SOME)), "weight", "mostly missing here: in 90%"),
        (assigned(weight=lambda c: c.mask(SOME, 999)), "weight", '{ missing = ["999"] }'),
        (assigned(weight=lambda c: c.mask(SOME, 0)), "weight", '{ missing = ["0"] }'),
        (assigned(sex=lambda c: c.str.lower()), "sex", 'f = "F"'),
        (assigned(sex=lambda c: c.map({"F": "female", "M": "male"})), "sex", 'female = "F"'),
        (assigned(sex=lambda c: c.mask(SOME, "X")), "sex", 'Only this site has "X"'),
        (assigned(sex=lambda c: c.mask(SOME, "?")), "sex", '{ missing = ["?"] }'),
        (assigned(sex=lambda c: "M"), "sex", 'constant here: "M"'),
        (assigned(outcome=lambda c: c + 1), "outcome", "coded differently: only this site has 2"),
        (assigned(outcome=lambda c: c.map({0: "no", 1: "yes"})), "outcome", "coded differently"),
        (assigned(weight=lambda c: c.astype(str).mask(SOME, "n.b.")), "weight", '["n.b."]'),
        (lambda part: part.rename(columns={"weight": "KG"}), "weight", '{ from = "KG" }'),
        (assigned(extra=lambda c: 1), "extra", "it alone has it"),
        (lambda part: part[:0], None, "It has no rows"),
    ],
)
def test_a_site_that_differs_is_told_how(change, column, said):
    own = notes(change).loc[["site-0"]]
    assert any(said in note for name, note in own.to_numpy() if name == column), own.to_numpy()


def test_only_the_site_with_other_units_is_blamed():
    assert list(notes(assigned(creatinine=lambda c: c * 88.4)).index) == ["site-0"]
    assert len(notes(assigned(weight=lambda c: c * 2.2), n_clients=2)) == 2


def test_the_rest_is_described_when_columns_disagree():
    parts = [ROWS.assign(extra=1), ROWS.assign(weight="heavy")]
    table = Federation(parts).describe().table
    assert list(table.index) == ["creatinine", "sex", "outcome"]
    assert table.loc["creatinine", "mean"] == pytest.approx(ROWS["creatinine"].mean())
    assert Federation([ROWS[["sex"]], ROWS[["weight"]]]).describe().table.empty


@pytest.mark.versions
@pytest.mark.parametrize(
    ("cells", "said"),
    [
        (pd.date_range("2020-01-01", periods=N).strftime("%d.%m.%Y"), '{ date = "%d.%m.%Y" }'),
        (pd.date_range("2020-01-01", periods=N).strftime("%Y-%m-%d"), '{ date = "ISO" }'),
    ],
)
def test_dates_are_noted_and_never_quoted(cells, said):
    description = Federation(dealt(ROWS.assign(patient_id=cells), 3)).describe()
    assert [said in note for note in description.notes["note"]] == [True] * 3
    assert not any(str(cell) in repr(description) for cell in cells[:50] if isinstance(cell, str))


def test_a_rare_spelling_is_not_quoted():
    (note,) = notes(assigned(sex=lambda c: c.mask(np.arange(len(c)) == 0, "m_")))["note"]
    assert note == 'Some values here differ only in spelling from "M".'


def test_the_heart_hospitals():
    found = Federation(public_data.heart()).describe().notes
    assert set(found.query("column == 'chol'")["client"]) == {"switzerland", "va"}
    assert found.query("column == 'chol'")["note"].str.endswith('{ missing = ["0"] }').all()
    assert set(found.query("column == 'ca'")["client"]) == {"hungarian", "switzerland", "va"}


@pytest.mark.slow
@pytest.mark.parametrize("n_clients", [3, 10, 30])
def test_a_random_split_of_adult_has_no_note(n_clients):
    assert Federation(dealt(public_data.adult(), n_clients, n_clients)).describe().notes.empty


@pytest.mark.parametrize(("median", "n_notes"), [(-3.0, 0), (0.0, 0), (0.75, 1)])
def test_a_noisy_median_gives_a_scale_only_if_it_is_positive(median, n_notes):
    column = Column("weight", True, quartiles=[median] * 3, bars={"50%": [-5.0, 2.0]})
    found = on_numbers(ROWS["weight"].to_numpy(), column, Figures(N, [column], noisy=True))
    assert len(list(found)) == n_notes
