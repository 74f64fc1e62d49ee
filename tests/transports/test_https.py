"""`fedps init`, `serve` and `join`, as separate processes on 127.0.0.1."""

import http.client
import itertools
import json
import re
import socket
import ssl
import stat
import tomllib
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

import fedps
from fedps.recipes.recipe import read_recipe
from fedps.sites.records import open_records
from fedps.sites.roster import roster_line
from fedps.sites.site_file import read_config
from fedps.transports.https import tls, wire
from privacy import from_config
from tests.cli.test_file_commands import run
from tests.transports.consortium import SITES, Consortium, FaultyProxy, rows

ROOT = Path(__file__).parents[2]
MANUAL = (ROOT / "docs/deployment.md").read_text("utf-8")
RECIPE = re.search(r"```toml\n(.*?)\[roster\]", MANUAL, re.DOTALL)[1]
RULES = "[rules]\nmin_count = 5\nmin_rows = 10\nmin_change = 5\n"
SCALE = 'target = "back"\n[read]\ndrop = ["ward", "weight"]\n[[steps]]\nuse = "StandardScaler"\n'
NOISE = '[privacy]\nmechanism = "dp"\nepsilon = 40\ntarget_classes = [0, 1]\nbounds = [0, 100]\n'
LOGISTIC = '[[steps]]\nuse = "LogisticRegression"\n'
TRAINED = "budget_share = 0.5\n" + SCALE + LOGISTIC + "[training]\nsteps = 5\n" + NOISE


@pytest.fixture
def consortium(tmp_path):
    made = []

    def make(*arguments, **options):
        (folder := tmp_path / str(len(made))).mkdir()
        made.append(Consortium(folder, *arguments, **options))
        return made[-1]

    yield make
    for each in made:
        each.stop()


def simulated(sites, recipe):
    (path := sites.folder / "alone.toml").write_text(recipe + RULES)
    files = [sites.folder / f"{name}.csv" for name in SITES]
    run("fit", *files, "--recipe", path, "--out", sites.folder / "alone.json")
    return (sites.folder / "alone.json").read_bytes()


def spent(sites, name):
    with open_records(sites.folder / name / "records.sqlite") as records:
        return from_config(tomllib.loads(NOISE)["privacy"]).spent(records)


@pytest.mark.slow
@pytest.mark.versions
def test_the_manuals_run_gives_everyone_the_file_of_fedps_fit(consortium):
    sites = consortium(RECIPE)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    sites.url, sites.joiners = f"https://127.0.0.1:{port}", SITES[1:]
    (early := sites.join("north")).says("Waiting for the server")
    server, east, _ = sites.finish(sites.serve(port=port))
    assert early.status() == 0
    assert sites.fitted() == {simulated(sites, RECIPE)}
    assert len(pd.read_csv(sites.folder / "east/transformed.csv")) == 120
    assert '"south" has joined' in server.output and "Joined so far" in east.output
    assert all(re.search(r"fit, round \d+: \S*[Ii]mputer", p.output) for p in (server, east))


@pytest.mark.slow
def test_a_run_describes_fits_and_scores_and_reads_each_file_once(consortium):
    sites = consortium(SCALE + LOGISTIC + '[describe]\nby = "back"\n[score]\nheld_out = true\n')
    for seed, name in enumerate(SITES):
        rows(seed + 3, 40).to_csv(sites.folder / name / "test.csv", index=False)
        sites.site(name).write_text('test_data = "test.csv"\n' + sites.site(name).read_text())
    server, sites.joiners = sites.serve(), SITES[1:]
    north = sites.join("north")
    server.says('"north" has joined')
    (sites.folder / "north.csv").unlink()
    sites.finish(server)
    assert north.status() == 0 and len(sites.fitted()) == 1
    assert all("age" in (sites.folder / n / "report.html").read_text() for n in ("server", *SITES))
    test = pd.concat([rows(seed, 40) for seed in (3, 4, 5)])
    accuracy = fedps.load(sites.folder / "server/fitted.json").score(test[["age"]], test["back"])
    assert f"accuracy on held-out rows is {accuracy:.6g}" in server.output


@pytest.mark.slow
def test_helpers_join_as_sites_do(consortium):
    recipe = 'adversary = "passive"\n' + SCALE + '[privacy]\nmechanism = "committee"\nmembers = 2\n'
    sites = consortium(recipe, helpers=["member-0", "member-1"])
    for name in SITES:
        text = sites.site(name).read_text()
        sites.site(name).write_text(text.replace('"masking"', '"committee"\nmembers = 2'))
    sites.finish(sites.serve())
    assert sites.fitted() == {simulated(sites, SCALE)}


@pytest.mark.slow
@pytest.mark.parametrize("recipe", [RECIPE, TRAINED], ids=["exact", "dp"])
def test_lost_repeated_late_and_cut_requests_change_nothing(consortium, recipe):
    sites = consortium(recipe)
    with FaultyProxy(sites.folder / "server/site.key") as proxy:
        server, *_ = sites.finish(sites.serve(), proxy=proxy.url)
        proxy.shutdown()
    assert set(proxy.done) == set(proxy.FAULTS)
    if recipe is RECIPE:
        assert sites.fitted() == {simulated(sites, RECIPE)}
        return
    assert len(sites.fitted()) == 1 and "Clients replay the fit" in server.output
    assert np.isfinite(fedps.load(sites.folder / "north/fitted.json")[-1].coef_).all()
    undisturbed = consortium(recipe)
    undisturbed.finish(undisturbed.serve())
    assert {spent(sites, name) for name in SITES} == {spent(undisturbed, "north")} != {0}


@pytest.mark.slow
def test_a_site_killed_in_any_round_ends_the_run_by_name_and_forgets_no_budget(consortium):
    for fatal_round in itertools.count(1):
        sites = consortium("budget_share = 0.4\n" + SCALE + NOISE)
        server = sites.serve()
        others = [sites.join(name) for name in SITES[1:]]
        if sites.join("north", fatal_round=fatal_round).status() == 0:
            break
        restarted = sites.join("north")
        for party in (server, restarted):
            assert party.status() == 1 and '"north" restarted during the run' in party.output
        assert all(party.status() == 1 and '"north"' in party.output for party in others)
        assert {spent(sites, name) for name in SITES} == {spent(sites, "north")}
        assert (spent(sites, "north") > 0) == (fatal_round > 1)
        assert not list(sites.folder.glob("*/.*")) + list(sites.folder.glob("server/fitted*"))
        for path in sites.folder.glob("*/fitted.json"):
            assert fedps.load(path)[0].n_features_in_ == 1
    assert server.status() == 0 and f"round {fatal_round - 1}: handing out" in server.output


@pytest.mark.slow
def test_a_site_that_never_returns_is_named_at_the_time_out(consortium):
    sites = consortium(SCALE)
    server = sites.serve("--timeout", 3)
    for name in SITES:
        sites.join(name, fatal_round=1 if name == "east" else None)
    assert server.status() == 1 and '"east" did not answer within 3 seconds' in server.output


@pytest.mark.slow
def test_a_threshold_carries_the_fit_past_a_killed_site(consortium):
    sites = consortium(SCALE + '[privacy]\nmechanism = "masking"\nthreshold = 2\n')
    for name in SITES:
        sites.site(name).write_text(sites.site(name).read_text() + "threshold = 2\n")
    server = sites.serve()
    others = [sites.join(name) for name in SITES[1:]]
    sites.join("north", fatal_round=3).status()
    assert sites.join("north").status() == 1
    assert [party.status() for party in (server, *others)] == [0, 0, 0]
    mean = pd.concat([rows(1), rows(2)])["age"].mean()
    assert fedps.load(sites.folder / "east/fitted.json")[0].mean_ == pytest.approx([mean])


def post_to(url, context, ticket, body, length=None):
    """The status, or None if the server hung up first."""
    server = http.client.HTTPSConnection(url.removeprefix("https://"), context=context)
    headers = {wire.HEADER: ticket} | ({} if length is None else {"content-length": length})
    try:
        server.request("POST", wire.ROUTE, body, headers)
        return server.getresponse().status
    except (ConnectionError, ssl.SSLError):
        return None
    finally:
        server.close()


@pytest.mark.slow
def test_intruders_are_refused_and_the_fit_goes_on(consortium):
    sites = consortium(SCALE)
    server, data = sites.serve(), ("--data", sites.folder / "north.csv")
    lines = {"west": sites.init("west", *data), "north": sites.init("north", *data, out="forger")}
    other_server = sites.init("server", out="other-server")
    attempts = {
        "not on the server's roster": ("west", SCALE, {"west": lines["west"]}),
        "name and key are not": ("forger", SCALE, {"north": lines["north"]}),
        'differs from the server\'s in "steps"': ("north", SCALE + "with_mean = false\n", {}),
        "showed a certificate": ("north", SCALE, {"server": other_server}),
    }
    for reason, (name, recipe, lines) in attempts.items():
        intruder = sites.join(name, recipe=sites.write("other.toml", recipe, **lines))
        assert intruder.status() == 1 and reason in intruder.output, intruder.output
    assert "has joined" not in server.output

    north = sites.terms("north")
    post = partial(post_to, sites.url, tls.client_context(north.credentials.roster["server"]))

    def ticket(length, **fields):
        own = wire.Ticket("north", b"process", north.digests, length=length, **fields)
        return wire.signed_ticket(own, north.credentials)

    endless = itertools.repeat(bytes(2**16))
    assert post("junk", b"") == 403
    assert post("junk", endless) in (403, None)
    assert post(ticket(2**40), b"", 2**40) == 413
    assert post(ticket(10), endless) in (413, None)
    server.says("longer than it announced")
    flood = ticket(1)
    assert 429 in (post(flood, b"x") for _ in range(5000))
    # Or the run could begin with this stand-in, before the real site takes its place.
    leaving = ticket(0, is_leaving=True, excuse="stopped")
    assert 200 in (post(leaving, b"") for _ in range(5000))
    sites.finish(server)
    assert sites.fitted() == {simulated(sites, SCALE)}


def test_init_sets_rules_and_never_replaces_a_key(consortium):
    sites = consortium(SCALE)
    key = sites.folder / "north/site.key"
    before = key.read_bytes()
    assert sites.init("north", "--data", sites.folder / "east.csv") == sites.lines["north"]
    assert key.read_bytes() == before and stat.S_IMODE(key.stat().st_mode) == 0o600
    assert read_config(sites.site("north")).rules == tomllib.loads(RULES)["rules"]
    key.unlink()
    assert sites.init("north") != sites.lines["north"]
    with pytest.raises(ValueError, match='another key for "north"'):
        sites.terms("north")


def test_a_stored_roster_still_holds_the_keys_of_rfc_8032():
    secret = "9d61b19deffd5a60ba844af492ec2cc44449c5697b326919703bac031cae7f60"
    line = roster_line("server", Ed25519PrivateKey.from_private_bytes(bytes.fromhex(secret)))
    recipe = read_recipe(ROOT / "tests/fixtures/recipe-with-roster-1.toml")
    assert line == f"server = {json.dumps(recipe.roster['server'])}"
    assert (recipe.adversary, recipe.score.metric) == ("active", "auc")


@pytest.mark.parametrize("name", ["paillier", "committee", "plain"])
def test_a_mechanism_that_cannot_meet_the_default_adversary_is_refused_by_name(consortium, name):
    sites = consortium(f'privacy = "{name}"', ["key-holder", "member-0", "member-1", "member-2"])
    with pytest.raises(ValueError, match=f'(?i){name} cannot meet adversary="active"'):
        sites.terms("server")


def test_the_flower_app_is_written_out(tmp_path):
    run("flower-app", tmp_path / "app")
    assert read_recipe(tmp_path / "app/clinics/recipe.toml").target == "readmitted"
    assert "flwr" in tomllib.loads((tmp_path / "app/pyproject.toml").read_text())["tool"]
