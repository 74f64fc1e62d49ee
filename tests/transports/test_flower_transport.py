"""The Flower transport over a stand-in for the Grid, which sends nothing anywhere."""

import pytest

import fedps
from privacy import BudgetExceeded, ClientLost
from tests.sites.support import Sites
from tests.transports.flower_grid import Grid, act_as_a_server_app, flower

pytestmark = pytest.mark.flower

TABLES = {"a": "x\n" + "1\n3\n" * 5, "b": "x\n" + "50\n70\n" * 5, "c": "x\n" + "900\n1100\n" * 5}
PRIVACY = '[privacy]\nmechanism = "masking"\nthreshold = 2\n'
# A threshold of two among three sites needs their leave.
SITE = "min_clients = 2\n" + PRIVACY
SCALE = '[[steps]]\nuse = "StandardScaler"\n'
# Round 1 opens the fit, 2 to 4 are the first step's sum, and 5 is the second's.
RECIPE = SCALE * 2 + PRIVACY


@pytest.fixture(autouse=True)
def server_app(monkeypatch):
    act_as_a_server_app(monkeypatch)


@pytest.fixture
def sites(tmp_path):
    (tmp_path / "recipe.toml").write_text(RECIPE)
    return Sites(tmp_path, TABLES, SITE, strict=True)


def started(sites, *helpers):
    """New nodes, which know only what the sites keep on disk."""
    return Grid({name: sites.path(name, "site.toml") for name in (*TABLES, *helpers)})


@pytest.fixture
def grid(sites):
    grid = started(sites)
    yield grid
    grid.released.set()


def fit(grid, sites, timeout=60):
    return flower.fit(grid, sites.folder / "recipe.toml", list(TABLES), timeout=timeout)


def test_the_ledger_has_the_bytes_that_were_carried(grid, sites):
    result = fit(grid, sites)
    assert result.fitted[0].mean_.tolist() == [354]
    assert (result.ledger.bytes_down, result.ledger.bytes_up) == (grid.down, grid.up)


@pytest.mark.parametrize("number", [1, 3])
def test_a_reply_that_stalls_loses_only_its_site(grid, sites, number):
    grid.faults["a", number] = "stalled"
    result = fit(grid, sites, timeout=2)
    assert not grid.gave_up
    assert result.ledger.cohort == ["b", "c"]
    assert result.fitted[0].mean_.tolist() == [530]


def test_a_stall_after_the_first_total_names_only_its_site(grid, sites):
    grid.faults["b", 5] = "stalled"
    with pytest.raises(ClientLost) as raised:
        fit(grid, sites, timeout=2)
    assert raised.value.clients == ("b",) and not grid.gave_up


@pytest.mark.parametrize(("number", "who"), [(1, "node 12"), (3, 'site "b"')])
def test_a_message_that_is_too_large_stops_the_fit_despite_a_threshold(grid, sites, number, who):
    grid.faults["b", number] = "too large"
    with pytest.raises(ConnectionError, match=f"SuperLink did not accept.* bytes for {who}.*large"):
        fit(grid, sites)
    assert not sites.results()


def test_a_threshold_covers_a_node_that_the_superlink_has_dropped(grid, sites):
    grid.faults["a", 2] = "rejected"
    assert fit(grid, sites).fitted[0].mean_.tolist() == [530]


@pytest.mark.parametrize(
    ("names", "number", "who"),
    [
        ("abc", 1, "node 11, node 12, node 13"),
        ("ab", 2, 'site "a", site "b"'),
        ("c", 5, 'site "c"'),
    ],
)
def test_a_loss_that_the_superlink_caused_says_so(grid, sites, names, number, who):
    grid.faults = {(name, number): "rejected" for name in names}
    with pytest.raises(ClientLost, match=f"SuperLink did not accept the message for {who}\\."):
        fit(grid, sites, timeout=1 if number == 1 else 60)


def test_a_superlink_out_of_reach_is_named(grid, sites):
    grid.faults["a", 1] = "unreachable"
    with pytest.raises(ConnectionError, match="SuperLink did not accept a request within"):
        fit(grid, sites, timeout=0.2)
    assert not grid.gave_up


def test_an_error_in_a_pull_reaches_the_caller(grid, sites):
    grid.pull_messages = lambda _: 1 / 0
    with pytest.raises(ZeroDivisionError):
        fit(grid, sites)


def test_a_spent_budget_survives_a_restart(tmp_path):
    noise = '[privacy]\nmechanism = "dp"\nepsilon = 1.0\n'
    (tmp_path / "recipe.toml").write_text(SCALE + noise + "bounds = [0, 2000]\n")
    sites = Sites(tmp_path, TABLES, noise, strict=True)
    fit(started(sites), sites)
    assert "fitted.json" in sites.results()
    for name in sites.results():
        for path in tmp_path.glob(f"*/{name}"):
            path.unlink()
    with pytest.raises(BudgetExceeded):
        fit(started(sites), sites)
    assert not sites.results()


def test_a_run_with_less_privacy_is_refused(grid, sites):
    (sites.folder / "recipe.toml").write_text(SCALE + '[privacy]\nmechanism = "plain"\n')
    with pytest.raises(ValueError, match=r'refuses \{"mechanism": "Plain"'):
        fit(grid, sites)
    assert not sites.results()


def test_the_key_holders_node_keeps_its_key_between_messages(tmp_path):
    paillier = '[privacy]\nmechanism = "paillier"\nkey_bits = 2048\n'
    (tmp_path / "recipe.toml").write_text(SCALE + paillier)
    sites = Sites(tmp_path, TABLES, paillier, strict=True)
    sites.add("key-holder", paillier)
    fit(started(sites, "key-holder"), sites)
    assert fedps.load(sites.path("b", "fitted.json"))[0].mean_.tolist() == [354]
