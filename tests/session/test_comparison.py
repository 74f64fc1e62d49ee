from itertools import count

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.base import BaseEstimator
from sklearn.compose import make_column_transformer
from sklearn.preprocessing import StandardScaler

import fedps
from fedps import DifferentialPrivacy, Federation, Masking, Plain
from fedps.protocol.server import Server
from fedps.statistics import comparison
from privacy import ClientLost, Refused, Vector
from privacy.comparison.roles import RoleHolder, Roles
from tests.compared import ColumnSums, OpenRealSums, Reaches, Searches, Spread
from tests.mechanisms import EXACT
from tests.views import assert_same_view

X = np.random.default_rng(0).integers(-(2**40), 2**40, (10, 3))
SUMS = X.sum(axis=0)


def spreads(X):
    X = X.astype(object)
    return X.sum(axis=0) * (len(X) * (X**2).sum(axis=0) - X.sum(axis=0) ** 2)


def check_both_fits(federation, X=X):
    near = X.sum(axis=0) + np.array([[-1], [0], [1]])
    answers = federation.fit(Reaches(near.tolist())).answers_
    assert answers.tolist() == [[True] * 3, [True] * 3, [False] * 3]
    fitted = federation.fit(Spread())
    assert fitted.answers_.tolist() == (spreads(X) >= 0).tolist()
    assert fitted.total_ == str(spreads(X).sum())


@pytest.mark.parametrize("name", sorted(set(EXACT) - {"plain"}))
def test_every_mechanism_compares_and_multiplies(name):
    check_both_fits(Federation(np.array_split(X, 5), privacy=EXACT[name]))


@pytest.mark.parametrize(
    ("n_clients", "adversary", "dealer", "risk"),
    [
        (2, "passive", "The server", "The server together with either of them could read"),
        (2, "active", '"client-0"', 'With two roles, "client-0" can read'),
        (4, "passive", '"client-2"', "Any two of the three together could read"),
        (4, "active", '"client-2"', "Any two of the three together could read"),
    ],
)
def test_the_ledger_names_who_holds_the_roles(n_clients, adversary, dealer, risk):
    federation = Federation(np.array_split(X, n_clients), adversary=adversary)
    check_both_fits(federation)
    (line,) = [line for line in federation.ledger.fits[-1].verdict() if "deals" in line]
    assert line.startswith(f"{dealer} deals")
    assert '"client-0" and "client-1" evaluate' in line
    assert risk in line


@pytest.mark.parametrize("adversary", ["passive", "active"])
@pytest.mark.parametrize("round_lost", [1, 2])
def test_roles_go_to_those_who_remain(adversary, round_lost):
    federation = Federation(
        np.array_split(X, 5),
        privacy=Masking(threshold=4),
        dropouts={"client-0": round_lost},
        adversary=adversary,
    )
    answers = federation.fit(Reaches((X[2:].sum(axis=0) + np.arange(-1, 2)).tolist())).answers_
    assert answers.tolist() == [True, True, False]
    assert '"client-3" deals' in str(federation.ledger)


def test_a_role_holder_that_is_lost_later_is_named():
    with pytest.raises(ClientLost, match="client-1"):
        Federation(np.array_split(X, 3), dropouts={"client-1": 3}).fit(Reaches())


def test_branches_and_ordinary_sums_share_two_rounds():
    branches = (Reaches(), [0]), (Reaches(), [1, 2]), (StandardScaler(), [0])
    federation = Federation(np.array_split(X, 3))
    federation.fit(Reaches())
    assert federation.ledger.rounds == 4
    federation.fit(make_column_transformer(*branches[2:]))
    federation.fit(make_column_transformer(*branches))
    _, alone, shared = federation.ledger.fits
    assert shared.rounds <= alone.rounds + 1


class Program(BaseEstimator):
    run = None


@fedps.fits(Program)
def fit_program(unfitted, table):
    yield from Program.run(table)
    return {"done_": True}


@pytest.mark.slow
@pytest.mark.versions
@settings(max_examples=25, deadline=None, derandomize=True, database=None)
@given(st.data(), st.sampled_from([8, 24, 64, 72, 256]), st.integers(2, 3))
def test_products_agree_with_plain_integers_as_they_wrap(data, bits, n_clients):
    half = 1 << (bits - 1)
    numbers = st.sampled_from([-half, -1, 0, half - 1]) | st.integers(-half, half - 1)
    weights = np.array(data.draw(st.lists(numbers, min_size=4, max_size=4)), object)
    left, right = np.array([0, 1, 2, 2]), np.array([1, 1, 0, 2])

    def formula(x):
        return weights * (x[left] - x[right]) * x[right] + x[left] * 3

    exact = formula(SUMS.astype(object)).reshape(2, 2).sum(axis=1)

    def run(table):
        total = yield from comparison.hide(table, ColumnSums(3, 1, bits))
        value = yield from comparison.multiply(table, formula(total).sum(2), bits - 1)
        opened = yield from comparison.reveal(table, value[:], "")
        assert opened.tolist() == ((exact + half) % (2 * half) - half).tolist()
        slots = np.array([1, 1, 0])
        answers = yield from comparison.compare(table, value, exact[slots] + [0, 1, -1], "", slots)
        assert answers.tolist() == [True, False, True]

    Program.run = run
    Federation(np.array_split(X, n_clients)).fit(Program())


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        (lambda x: x[:] * x[:] * x[:], "before it is multiplied again"),
        (lambda x: x[:].sum() * x[0], "before it is multiplied again"),
        (lambda x: x[:2] + x[:], "cannot combine 2 hidden slots"),
        (lambda x: x[:] * 0.5, "must be integers"),
        (lambda x: x[:].sum(2), "equal groups"),
    ],
)
def test_a_formula_that_one_sum_cannot_give_is_refused(formula, message):
    def run(table):
        formula((yield from comparison.hide(table, ColumnSums(3))))

    Program.run = run
    with pytest.raises(ValueError, match=message):
        Federation([X, X]).fit(Program())


@pytest.mark.parametrize("privacy", [Plain(), Masking()])
def test_at_least_reaches_the_ends_of_the_query_and_refuses_the_rest(privacy):
    def run(table):
        answers = yield from table.at_least(ColumnSums(2, 1, 8), [[-128], [127]])
        assert answers.tolist() == [[True, True], [False, True]]
        with pytest.raises(ValueError, match="beyond the 8 bits"):
            yield from table.at_least(ColumnSums(2, 1, 8), 128)
        with pytest.raises(ValueError, match="only a total of integers"):
            yield from table.at_least(OpenRealSums(2), 1)
        with pytest.raises(ValueError, match="do not suit"):
            yield from table.at_least(ColumnSums(2), [1, 2, 3])

    Program.run = run
    Federation([np.array([[-100, 100]]), np.array([[-28, 27]])], privacy=privacy).fit(Program())


class Positives(fedps.Query, tag="tests/positives"):
    length, sensitivity = 1, 1

    def local(self, rows):
        return np.array([(rows.numbers()[:, 0] > 0).sum()])


def test_under_dp_the_noisy_total_is_compared():
    def run(table):
        answers = yield from table.at_least(Positives(), [100, 500])
        assert table.planning or answers.tolist() == [True, False]

    Program.run = run
    privacy = DifferentialPrivacy(epsilon=100, bounds=(0, 1))
    Federation([np.ones((100, 1))] * 3, privacy=privacy).fit(Program())


class NeedsConsent(ColumnSums, tag="tests/needs-consent"):
    disclosure = "needs consent"


def test_a_hidden_query_is_held_to_its_class_by_the_clients_too(monkeypatch):
    Program.run = lambda table: table.at_least(NeedsConsent(3), 0)
    with pytest.raises(ValueError, match="Pass allow_row_disclosure"):
        Federation([X, X]).fit(Program())
    monkeypatch.setattr(comparison, "hold_to_class", lambda table, query: iter(()))
    with pytest.raises(Refused, match="Its policy needs allow_row_disclosure"):
        Federation([X, X]).fit(Program())


def test_clients_refuse_a_server_that_reuses_a_mask():
    def run(table):
        yield from comparison.hide(table, ColumnSums(3))
        table.context.server.tickets = count()
        yield from comparison.hide(table, ColumnSums(3, 2))

    Program.run = run
    with pytest.raises(Refused, match="one mask twice"):
        Federation(np.array_split(X, 3)).fit(Program())


def test_clients_refuse_a_server_that_takes_a_role(monkeypatch):
    monkeypatch.setattr(comparison, "_roles", lambda _: Roles("server", ("client-0", "client-1")))
    with pytest.raises(ValueError, match='no valid key for "client-2"'):
        Federation(np.array_split(X, 3)).fit(Reaches())


def test_replay_catches_a_server_that_moves_a_threshold(monkeypatch):
    honest = comparison.compare

    def cheating(table, total, thresholds, learned):
        shift = 1 if type(table.context.server) is Server else 0
        return honest(table, total, thresholds + shift, learned)

    monkeypatch.setattr(comparison, "compare", cheating)
    with pytest.raises(Refused, match="'fedps/compare' with other values"):
        Federation(np.array_split(X, 3), adversary="active").fit(Reaches())


@pytest.mark.parametrize(
    ("options", "search"),
    [({}, "secure"), ({"search": "open"}, "open"), ({"privacy": Plain()}, "open")],
)
def test_the_search_that_statistics_are_told(options, search):
    assert Federation([X, X], **options).fit(Searches()).search_ == search


def test_an_unknown_search_is_refused():
    with pytest.raises(ValueError, match='"secure" or "open"'):
        Federation([X, X], search="fast")


ONE = np.array([[1, -9], [2, 0], [7, 1], [4, 1]])
OTHER = np.array([[30, -1], [1, -2], [1, 2], [5, -4]])


def fitting(X, estimator, n_clients=3, **options):
    def fit():
        federation = Federation(np.array_split(X, n_clients), record=True, **options)
        federation.fit(estimator)
        return federation

    return fit


@pytest.mark.parametrize("n_clients", [2, 4])
def test_tables_with_the_same_answers_look_the_same(n_clients):
    assert_same_view(fitting(ONE, Reaches(), n_clients), fitting(OTHER, Reaches(), n_clients))


def test_products_with_the_same_signs_look_the_same():
    def run(table):
        sums = yield from comparison.hide(table, ColumnSums(2, 1, 96))
        product = yield from comparison.multiply(table, sums[0] * sums[1], 95)
        yield from comparison.compare(table, product, 0, "")

    Program.run = run
    assert_same_view(fitting(ONE, Program()), fitting(OTHER, Program()))


def test_an_open_total_tells_the_tables_apart():
    with pytest.raises(AssertionError, match="the server can tell the tables apart"):
        assert_same_view(fitting(ONE, Searches()), fitting(OTHER, Searches()))


@pytest.mark.parametrize(("mask", "reader"), [("sigma", "client-2"), ("rho_share", "client-0")])
def test_the_loss_of_one_mask_tells_the_tables_apart(monkeypatch, mask, reader):
    def nothing(holder, ticket, party=None):
        return Vector((ticket.block,), bytes(ticket.block.nbytes))

    monkeypatch.setattr(RoleHolder, mask, nothing)
    with pytest.raises(AssertionError, match=f'"{reader}" can tell the tables apart'):
        assert_same_view(fitting(ONE, Reaches()), fitting(OTHER, Reaches()))


def test_a_mask_that_does_not_fill_its_slot_is_not_uniform(monkeypatch):
    full = RoleHolder.sigma

    def narrow(holder, ticket):
        return Vector.of([ticket.block], [full(holder, ticket).integers()[0] % 2**40])

    monkeypatch.setattr(RoleHolder, "sigma", narrow)
    tables = [np.tile(np.abs(own), 10) for own in (ONE, OTHER)]
    with pytest.raises(AssertionError, match="neither fixed nor uniform"):
        assert_same_view(*(fitting(own, Reaches()) for own in tables))
