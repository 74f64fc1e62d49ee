"""A passive server may ask for anything. Clients that trust it still keep their own ε."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from fedps import BudgetExceeded, DifferentialPrivacy, Plain, Query
from fedps.core.names import name_of
from fedps.core.views import Selected
from fedps.describing.queries import Members
from fedps.dp import discovery, private_rows, queries
from fedps.dp.categories import KnownCounts
from fedps.dp.views import Guarded, GuardedTarget
from fedps.protocol.messages import Envelope, Finish, NewView, Task, Work, decode, encode
from fedps.protocol.requests import pack
from fedps.protocol.schema import Schema
from fedps.statistics.categories.targets import Coded, CrossFitted, Folded, Folds
from fedps.statistics.linear.imputation import Posterior, Refilled
from fedps.statistics.scores import Errors
from fedps.storage.documents import dumps
from privacy import ProtocolError, Refused
from privacy.noise import budget
from tests.dp import support

SECRET = 17.0
WITH = np.array([[1.0], [2.0], [SECRET], [4.0], [5.0]])
WITHOUT = np.delete(WITH, 2, axis=0)
COUNT = queries.NoisyRowCount()


class Session:
    """One client, just after an honest server's greeting. `vectors` are its answers less noise."""

    def __init__(self, X, monkeypatch, spent=False):
        fed = support.federation(X, np.zeros(len(X)), epsilon=1, n_clients=1, bounds=(0, 20))
        (self.client,) = fed._clients.values()
        honest, self.sent, self.vectors = self.client.handle, [], []

        def until_the_first_sum(message):
            self.sent.append(decode(message))
            if getattr(self.sent[-1].body, "queries", ()):
                raise InterruptedError
            return honest(message)

        def recorded(*request):
            self.vectors.append(private_rows.PrivateRows.vector(self.client._private, *request))
            return self.vectors[-1]

        with monkeypatch.context() as patch, pytest.raises(InterruptedError):
            patch.setattr(self.client, "handle", until_the_first_sum)
            patch.setattr(self.client, "forget", lambda: None)
            fed.fit(StandardScaler())
        self.client._private.vector = recorded
        if spent:
            site = self.client._site
            site.mechanism.charge(site.seat, site.mechanism.rho)

    def send(self, body):
        last = self.sent[-1]
        return self.client.handle(encode(Envelope(last.session, last.round, body)))

    def ask(self, query, *views):
        task = Task(len(views), pack(query), 1e-3)
        self.send(Work(self.sent[-1].body.mechanism, packed(views), queries=(task,)))
        return self.vectors[-1]


def packed(views):
    return tuple(NewView(pack(derivation), parents) for derivation, *parents in views)


@pytest.fixture
def session(monkeypatch):
    return lambda X, **options: Session(X, monkeypatch, **options)


def outcome(work, *arguments):
    """What the server sees, besides a noisy total."""
    try:
        work(*arguments)
    except Exception as error:
        return type(error), str(error)
    return None


MEMBERS = (Members(0, name_of(SECRET)), 0)
REPEATING = [(Errors(), 0, 0), MEMBERS, (Errors(), 1, 2)]


def test_a_view_cannot_repeat_a_row(session):
    with pytest.raises(Refused, match="once some rows are left out"):
        session(WITH).ask(COUNT, *REPEATING)


def test_without_that_rule_the_view_repeats_the_row(session):
    own = session(WITH).client._private._real.own
    repeated = Errors().apply(Errors().apply(own, own), MEMBERS[0].apply(own))
    assert repeated.X.ravel().tolist() == [-SECRET] * len(WITH)


def test_a_subset_may_be_counted_but_draws_nothing(session):
    assert session(WITH).ask(COUNT, MEMBERS, (Selected((0,)), 1)) == [1]
    with pytest.raises(Refused, match="once some rows are left out"):
        session(WITH).ask(COUNT, MEMBERS, (Folded(Folds(2), ""), 1))


def cross_fitted(categories, encodings, source=0):
    """`source` is the last view so far."""
    coded = Coded((tuple(map(name_of, categories)),), ())
    fitted = CrossFitted(encodings, Schema(1))
    target = source + 1
    return [(GuardedTarget(1), source), (coded, source, target), (fitted, source, target + 1)]


def scaler_for(n_rows):
    scaler = StandardScaler().fit(WITH)
    scaler.mean_ = np.arange(n_rows)[:, None] + 0.5
    return (Guarded(dumps(scaler), Schema(1), np.array([-99.0]), np.array([99.0])), 0)


ORACLES = {
    "empty encodings of a subset": [MEMBERS, *cross_fitted([], (np.zeros((0, 0, 1)),), 1)],
    "empty encodings": cross_fitted([], (np.zeros((0, 0, 1)),)),
    "an encoding that lacks one value": cross_fitted(
        [1, 2, 4, 5, "a", "b", None, SECRET], (np.zeros((1, 7, 1)),)
    ),
    "encodings that stack rows": cross_fitted([], (np.zeros((1, 1)),)),
    "a column with no codes": [(GuardedTarget(1), 0), (Coded((), ()), 0, 1)],
    "a mean for each row": [scaler_for(len(WITH))],
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("spent", [False, True])
@pytest.mark.parametrize("name", ORACLES)
def test_no_error_tells_whether_a_row_is_there(session, name, spent):
    seen = [outcome(session(X, spent=spent).ask, COUNT, *ORACLES[name]) for X in (WITH, WITHOUT)]
    assert seen[0] == seen[1]


@pytest.mark.parametrize("name", ORACLES)
def test_nor_does_the_end_of_a_fit(session, name):
    views = packed(ORACLES[name])
    finish = Finish(dumps(StandardScaler()), views, len(views))
    seen = [outcome(session(X).send, finish) for X in (WITH, WITHOUT)]
    assert seen[0] == seen[1]


def test_a_step_cannot_treat_a_row_by_its_place(session):
    sums = queries.ClippedSums(np.array([0.0]), np.array([20.0]))
    with_row, without = (session(X).ask(sums, scaler_for(len(WITH))) for X in (WITH, WITHOUT))
    assert np.linalg.norm(with_row - without) <= sums.sensitivity


class Fussy(Query):
    length, sensitivity = 1, 1.0

    def local(self, rows):
        if (rows.numbers() == SECRET).any():
            raise KeyError(SECRET)
        return np.array([len(rows)])


def test_a_row_that_raises_is_left_out_alone(session):
    with pytest.warns(UserWarning, match="Fussy leaves out the rows"):
        assert session(WITH).ask(Fussy()) == [len(WITHOUT)]


def test_the_charge_comes_before_the_rows_are_read(session):
    broke = session(WITH, spent=True)
    with pytest.raises(BudgetExceeded):
        broke.ask(COUNT)
    assert broke.vectors == []

    paying = session(WITH)
    paying.ask(COUNT)
    assert float(budget.read_record(paying.client.records)[0]) == pytest.approx(1e-3)


def test_a_request_that_does_not_fit_costs_nothing(session):
    asked = session(WITH)
    with pytest.raises(ProtocolError, match="made-up table"):
        asked.ask(KnownCounts(((), ())))
    assert budget.read_record(asked.client.records)[0] == 0


def test_a_count_cannot_wrap_around_in_a_narrow_slot(session):
    narrow = discovery.CoarseNameCounts(1, b"", slot_bits=8)
    assert [session(np.ones((n, 1))).ask(narrow).max() for n in (127, 128)] == [127, 127]


@pytest.mark.parametrize(
    "request_with",
    [
        lambda: queries.BinCounts((np.zeros((900, 1)),), np.ones((900, 2), dtype=bool)),
        lambda: queries.RankSums((np.zeros((3, 1, 1)),)),
        lambda: Refilled(
            0, (1,), np.ones(1), 0, (0, 1), True, Posterior(np.zeros((4, 1)), np.eye(1), 1, 0)
        ),
    ],
)
def test_a_further_axis_is_refused(request_with):
    with pytest.raises(ValueError, match=r"matrix|posterior"):
        request_with()


def private_categories(*columns):
    parts = [pd.DataFrame({"c": column}) for column in columns]
    privacy = DifferentialPrivacy(50, categories="private", over=Plain())
    return support.Federation(parts, privacy=privacy).fit(OneHotEncoder()).categories_[0].tolist()


def test_a_categorys_type_does_not_depend_on_a_row():
    """One stray cell makes a reader turn a whole column into text. The counts hide that."""
    assert private_categories([7] * 1000, [8] * 1000) == [7, 8]
    with pytest.warns(UserWarning, match='client "client-0", column "c": .* numbers as text'):
        found = private_categories(["7"] * 1000 + ["x" * 99], [8] * 1000)
    assert found == [7, 8]
    assert private_categories(pd.to_numeric(["7"] * 1000), [8] * 1000) == [7, 8]


def test_numbers_among_text_stay_text():
    assert private_categories(["7", "007", "V10", "0.5"] * 500) == ["0.5", "007", "7", "V10"]


def test_declared_text_and_markers_still_match():
    X = pd.DataFrame({"c": ["1", "2", "2", "999"] * 10}, dtype=object)
    fed = support.federation(X, categories={"c": ["1", "2"]})
    imputer = SimpleImputer(missing_values="999", strategy="constant", fill_value="1")
    encoder = OneHotEncoder(categories=[["1", "2"]], sparse_output=False)
    fitted = fed.fit(make_pipeline(imputer, encoder, StandardScaler()))
    np.testing.assert_allclose(fitted[-1].mean_, [0.5, 0.5], atol=1e-3)


BAD_TEXT = pa.array([b"a", b"\xff", b"a", None]).view(pa.string())
MIDNIGHT = pa.array([0, 86_400 * 10**9, 1, None], pa.int64()).view(pa.time64("ns"))


def arrow_backed(table):
    return table.to_pandas(types_mapper=pd.ArrowDtype)


def as_text(table):
    return pd.DataFrame({"c": pd.StringDtype("pyarrow").__from_arrow__(table["c"])})


@pytest.mark.filterwarnings("error:client")
@pytest.mark.parametrize(
    ("column", "convert", "share"),
    [
        (BAD_TEXT, pa.table, 0.5),
        (BAD_TEXT.dictionary_encode(), pa.table, 0.5),
        (pa.ListArray.from_arrays([0, 1, 2, 3, 4], BAD_TEXT), pa.table, 0),
        (BAD_TEXT, arrow_backed, 0.5),
        (BAD_TEXT, as_text, 0.5),
        (MIDNIGHT, pa.table, 0),
        (MIDNIGHT, arrow_backed, 0),
        (MIDNIGHT, pl.from_arrow, 0),
    ],
)
def test_a_cell_that_python_cannot_hold_counts_as_unknown(column, convert, share):
    privacy = DifferentialPrivacy(support.HUGE, categories={"c": ["a"]}, over=Plain())
    fed = support.Federation([convert(pa.table({"c": column}))], privacy=privacy)
    encoder = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    fitted = fed.fit(make_pipeline(make_column_transformer((encoder, ["c"])), StandardScaler()))
    np.testing.assert_allclose(fitted[-1].mean_, [share], atol=1e-3)
