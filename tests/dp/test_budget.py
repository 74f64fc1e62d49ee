"""One budget across fits and steps, and what is refused before any of it is spent."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn import preprocessing as steps
from sklearn.base import BaseEstimator
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline

from fedps import BudgetExceeded, ClientLost, DifferentialPrivacy, Federation, Query, fits
from fedps.core.job import Job
from fedps.core.table import Table
from fedps.dp.queries import NoisyRowCount
from fedps.dp.table import NoisyTable
from fedps.protocol.policy import Policy
from fedps.session.client import Client
from fedps.session.coordinator import Coordinator
from fedps.session.in_process import InProcess
from fedps.statistics.order.likelihood import SignedLogs
from fedps.statistics.table import ExactTable
from privacy import Refused
from tests.dp.support import BOUNDS, NUMERIC, TEXT, declared_for, federation, people, split

X = people(300)
SCALER = steps.StandardScaler()
DP = DifferentialPrivacy(1, bounds=BOUNDS)


def deployed():
    clients = [Client(n, X[NUMERIC], policy=Policy([DP])) for n in "ab"]
    return clients, InProcess(clients, {})


def test_a_fit_takes_what_is_left_and_the_next_sends_nothing():
    fed = federation(X[NUMERIC], epsilon=1, bounds=BOUNDS, record=True)
    assert fed.ledger.epsilon == 0.0 and Federation(split(X)).ledger.epsilon is None
    fed.fit(SCALER, budget_share=0.25)
    assert fed.ledger.epsilon == fed.ledger.fits[0].epsilon
    assert fed.ledger.epsilon == pytest.approx(DP.epsilon_of(DP.rho / 4))
    sent = len(fed.transcript)
    with pytest.raises(BudgetExceeded, match=r"0\.75"):
        fed.fit(SCALER, budget_share=0.8)
    assert len(fed.transcript) == sent
    fed.fit(SCALER)
    assert fed.ledger.fits[1].epsilon == pytest.approx(DP.epsilon_of(0.75 * DP.rho))
    assert 1 - 1e-9 < fed.ledger.epsilon <= 1
    sent = len(fed.transcript)
    with pytest.raises(BudgetExceeded):
        fed.fit(SCALER)
    assert len(fed.transcript) == sent
    fed.fit(steps.Normalizer())
    assert fed.ledger.fits[-1].epsilon == 0.0


def test_shares_that_add_up_to_1_all_fit():
    fed = federation(X[["age"]], epsilon=1, bounds=(0, 120))
    for _ in range(10):
        fed.fit(SCALER, budget_share=0.1)
    with pytest.raises(BudgetExceeded):
        fed.fit(SCALER, budget_share=1e-6)


@pytest.mark.parametrize("estimator", [steps.RobustScaler(), steps.OneHotEncoder()], ids=repr)
def test_a_fit_spends_all_of_its_share_however_little_it_can_see(estimator):
    fed = federation(X[NUMERIC], epsilon=0.1, bounds="private", categories="private")
    fed.fit(estimator)
    assert fed.ledger.epsilon == pytest.approx(0.1)


def test_the_ledger_shows_each_steps_share_and_noise():
    fed = Federation(split(X[NUMERIC]), privacy=DP)
    fed.fit(make_pipeline(SimpleImputer(), make_column_transformer((SCALER, [0]))))
    spent = fed.ledger.to_frame().dropna(subset="rho")
    shares = spent.groupby("step").rho.sum() / DP.rho
    assert sorted(shares) == pytest.approx([0.25, 0.75])
    # 3 columns in one histogram; the 2 clients besides a colluder must add the whole noise.
    first = spent[spent.learned.str.contains("histogram")].iloc[0]
    assert first.noise == pytest.approx(np.sqrt(3 / (2 * first.rho) * 3 / 2))
    assert "ρ = " in str(fed.ledger) and "ε = 1" in str(fed.ledger)


def test_a_new_server_learns_from_the_clients_what_is_left():
    clients, transport = deployed()
    Coordinator("ab", DP).fit(Job(SCALER, budget_share=0.5), transport)
    second = Coordinator("ab", DP)
    second.fit(Job(SCALER), transport)
    assert second.ledger.fits[0].epsilon == pytest.approx(DP.epsilon_of(DP.rho / 2))
    assert DP.spent(clients[0].records) == pytest.approx(DP.rho)
    third = Coordinator("ab", DP)
    with pytest.raises(BudgetExceeded):
        third.fit(Job(SCALER), transport)
    assert (third.ledger.rounds, third.ledger.fits[0].epsilon) == (1, 0.0)
    assert third.ledger.epsilon == pytest.approx(1)


def test_a_failed_fit_is_charged_and_a_restart_gets_no_refund():
    # It leaves in the first of the two rounds of sums, which holds two queries.
    options = {"privacy": DP, "dropouts": {"client-2": 2}}
    fed = Federation(split(X[NUMERIC]), **options)
    with pytest.raises(ClientLost):
        fed.fit(SCALER)
    lost = fed.ledger.to_frame().dropna(subset="rho")
    assert len(lost) == 2 and (lost.noise > 0).all()
    assert fed.ledger.epsilon == pytest.approx(DP.epsilon_of(lost.rho.sum()))

    fed = Federation(split(X[NUMERIC]), restart_on_dropout=True, **options)
    fed.fit(SCALER, budget_share=0.5)
    assert fed.ledger.to_frame().rho.count() == 2 + 3
    assert fed.ledger.epsilon == pytest.approx(DP.epsilon_of(DP.rho / 2))


def centred(X):
    return X - X.mean()


def by_type(numeric, text):
    return make_column_transformer(
        (numeric, make_column_selector(dtype_include="number")),
        (text, make_column_selector(dtype_exclude="number")),
    )


LATE = make_column_transformer((SCALER, ["age"]), remainder="passthrough")
REFUSED = {
    "no bounds": (SCALER, NUMERIC, {}, 'needs bounds for the column "age"'),
    "a later step's": (
        make_pipeline(LATE, SCALER),
        NUMERIC,
        {"bounds": {"age": (0, 99)}},
        "bounds",
    ),
    "no categories": (steps.OneHotEncoder(), TEXT, {"bounds": "private"}, "needs categories"),
    "before a vote": (
        by_type(SCALER, steps.OneHotEncoder()),
        NUMERIC + TEXT,
        {"bounds": "private"},
        "needs categories",
    ),
    "a misspelt column": (SCALER, NUMERIC, {"bounds": {"Age": (0, 1)}}, 'column "Age", which'),
    "a function": (
        make_pipeline(SCALER, steps.FunctionTransformer(centred), steps.MinMaxScaler()),
        NUMERIC,
        {"bounds": BOUNDS},
        "may mix rows",
    ),
    "a name still to be found": (
        steps.OneHotEncoder(drop=["Oslo", "cook"]),
        TEXT,
        {"categories": "private"},
        "cannot rely on those names",
    ),
    "unsorted numbers": (steps.OrdinalEncoder(categories=[[2, 1]]), ["age"], {}, "must be sorted"),
    "Box-Cox": (steps.PowerTransformer("box-cox"), NUMERIC, {"bounds": (-9, 0)}, "positive"),
    "no classes": (steps.LabelEncoder(), TEXT, {}, "needs target_classes"),
    "labels per row": (steps.MultiLabelBinarizer(), TEXT, {"target_classes": "private"}, "one row"),
    "the target's type": (steps.TargetEncoder(), TEXT, declared_for(X[TEXT]), "target_type"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_what_cannot_be_bounded_is_refused_before_any_spending(case):
    estimator, columns, declared, reason = REFUSED[case]
    fed = federation(X[columns], X.job, epsilon=1, **declared)
    with pytest.raises(ValueError, match=reason):
        fed.fit(estimator)
    assert (fed.ledger.epsilon, fed.ledger.fits[0].epsilon, fed.ledger.rounds) == (0, 0, 1)


@pytest.mark.parametrize(
    "options",
    [{"sample_weight": [1, 1]}, *({"budget_share": s} for s in (0, -1, 1.1, np.nan, True, "1"))],
    ids=repr,
)
def test_bad_options_are_refused_before_any_message(options):
    fed = federation(X[NUMERIC], bounds=BOUNDS)
    with pytest.raises(ValueError, match=next(iter(options))):
        fed.fit(SCALER, **options)
    assert fed.ledger.rounds == 0


def test_a_function_may_come_last():
    fed = federation(X[NUMERIC], bounds=BOUNDS)
    (first, _) = fed.fit_transform(make_pipeline(SCALER, steps.FunctionTransformer(centred)))
    assert first.mean() == pytest.approx(0)


class ExactRowCount(Query):
    length = 1

    def local(self, rows):
        return np.array([len(rows)])


class Counter(BaseEstimator):
    def __init__(self, way="noisy"):
        self.way = way

    def fit(self, X):
        raise NotImplementedError


@fits(Counter)
def fit_counter(counter, table):
    if counter.way == "exact":
        return {"n_": (yield from table.ask(ExactRowCount()))}
    if counter.way == "unguarded":
        # As a server would that skipped its own check.
        table = replace(table.derive(SignedLogs(True)), unbounded_sensitivity=None)
    total = yield from table.ask(NoisyRowCount())
    if counter.way == "again" and total[0]:
        yield from table.ask(NoisyRowCount())
    return {"n_": total}


def test_a_custom_step_shares_the_budget_if_its_queries_are_bounded():
    assert federation(X).fit(Counter()).n_ == pytest.approx([300], abs=0.1)
    with pytest.raises(ValueError, match="nothing bounds one row's effect"):
        federation(X).fit(Counter("exact"))
    with pytest.raises(BudgetExceeded, match="more often"):
        federation(X).fit(Counter("again"))
    with pytest.raises(Refused, match="SignedLogs has no bound"):
        federation(X[NUMERIC]).fit(Counter("unguarded"))


def test_every_statistic_has_a_noisy_form():
    assert {"moments", "quantiles", "ask"} <= Table.__abstractmethods__
    assert not NoisyTable.__abstractmethods__
    assert not issubclass(NoisyTable, ExactTable)
