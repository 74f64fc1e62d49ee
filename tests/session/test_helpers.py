"""Committee and BFV, wherever a mechanism can be used. Plain gives the answers to match."""

import numpy as np
import pandas as pd
import pytest
from sklearn.impute import SimpleImputer
from sklearn.linear_model import BayesianRidge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer, StandardScaler, normalize
from typer.testing import CliRunner

import fedps
from fedps import ClientLost, DifferentialPrivacy, Federation, Plain
from fedps_experiments.cli import app
from fedps_experiments.training.averaging import Averager
from fedps_experiments.training.dropouts import tolerant_mechanism
from privacy import from_config
from tests.sites.support import Sites
from tests.vertical.support import assert_same_table, correlated, federation, framed

PARTS = list(np.random.default_rng(0).normal(5, 2, (3, 6, 2)))
TABLES = {"a": "age\n1\n3\n", "b": "age\n50\n70\n"}

pytestmark = [
    pytest.mark.parametrize("name", ["committee", pytest.param("bfv", marks=pytest.mark.tenseal)]),
    pytest.mark.filterwarnings("ignore::fedps.DisclosureWarning"),
]


def test_a_fit_that_loses_a_client_is_plains_bit_for_bit(name):
    mechanism, scalers = from_config({"mechanism": name, "threshold": 2}), []
    for privacy in (Plain(threshold=2), mechanism):
        fed = Federation(PARTS, privacy=privacy, dropouts={"client-1": 2})
        scalers.append(fed.fit(make_pipeline(SimpleImputer(), StandardScaler()))[1])
    assert scalers[1].n_samples_seen_ == 12
    assert scalers[0].scale_.tobytes() == scalers[1].scale_.tobytes()
    for helper in mechanism.helpers:
        learned = [row.learned for row in fed.ledger.fits[0].disclosures if row.party == helper]
        assert any("with the server" in text for text in learned)


def test_a_lost_helper_ends_the_fit(name):
    helper = from_config(name).helpers[-1]
    with pytest.raises(ClientLost, match=helper):
        Federation(PARTS, privacy=from_config(name), dropouts={helper: 3}).fit(StandardScaler())


def test_the_ledger_notes_a_total_that_a_late_helper_could_complete(name):
    mechanism = from_config({"mechanism": name, "threshold": 2})
    fed = Federation(PARTS, privacy=mechanism, dropouts={mechanism.helpers[0]: 3})
    with pytest.raises(ClientLost):
        fed.fit(StandardScaler())
    fed._dropouts = {"client-2": 1}
    fed.fit(StandardScaler())
    (learned,) = (row.learned for row in fed.ledger.fits[1].disclosures if "late" in row.learned)
    assert learned.endswith('the share of "client-2"')


def test_it_carries_differential_privacy(name):
    privacy = DifferentialPrivacy(1e7, bounds=(-5, 15), over=from_config(name))
    scaler = Federation(PARTS, privacy=privacy).fit(StandardScaler())
    error = np.abs(scaler.mean_ - np.vstack(PARTS).mean(axis=0))
    assert 0 < error.max() < 0.05


def test_it_averages_updates_without_a_lost_client(name):
    def mean_under(mechanism):
        sent = {0: [np.array([1.0, -2])], 2: [np.array([5.0, 2])]}
        return Averager(mechanism, [1, 100, 3]).means(sent, range(3), 1).values[0]

    mean = mean_under(tolerant_mechanism({"mechanism": name}, 0.3, 3))
    assert mean.tolist() == mean_under(Plain(2)).tolist()
    assert mean == pytest.approx([4, 1], abs=1e-4)


def test_deployed_helpers_are_rebuilt_for_each_message(name, tmp_path):
    privacy = f'[privacy]\nmechanism = "{name}"\n'
    # The run's settings are stricter than the sites' own.
    sites = Sites(tmp_path, TABLES, privacy + "threshold = 2\n")
    for helper in from_config(name).helpers:
        sites.add(helper, privacy)
    steps = "".join(f'[[steps]]\nuse = "{use}"\n' for use in ("SimpleImputer", "StandardScaler"))
    sites.fit(steps + privacy)
    ages = np.array([1, 3, 50, 70])
    scaled = pd.read_csv(sites.path("b", "transformed.csv"))["age"]
    assert scaled.tolist() == pytest.approx((ages[2:] - 31) / ages.std())


def test_the_fit_command_takes_its_name(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "recipe.toml").write_text('[[steps]]\nuse = "StandardScaler"\n')
    for client, table in TABLES.items():
        (tmp_path / f"{client}.csv").write_text(table)
    arguments = f"fit a.csv b.csv --recipe recipe.toml --privacy {name} --out fitted.json"
    result = CliRunner().invoke(app, arguments)
    assert result.exit_code == 0, result.output
    assert fedps.load("fitted.json").transform(pd.DataFrame({"age": [31]})).squeeze() == 0


def test_the_vertical_layout_adds_under_it_and_refuses_products(name):
    X, mechanism = framed(correlated(12, 4)), from_config(name)
    fed = federation(X, [2, 2], np.arange(12.0), mechanism)
    with pytest.raises(ValueError, match=f"{type(mechanism).__name__} can only add"):
        fed.fit(BayesianRidge())
    assert fed.ledger.rounds == 0
    assert_same_table(fed.fit_transform(Normalizer()), normalize(X))
