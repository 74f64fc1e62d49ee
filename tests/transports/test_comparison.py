"""Secure comparison over the real transports."""

import pandas as pd
import pytest

import fedps
from tests.compared import Reaches
from tests.sites.support import Sites
from tests.sites.test_search import IMPORTS, TABLES, step
from tests.transports.consortium import SITES, Consortium


@pytest.mark.slow
def test_over_https_with_replay(tmp_path):
    recipe = 'adversary = "active"\n[read]\ndrop = ["ward", "weight"]\n'
    sites = Consortium(tmp_path, recipe + step("Reaches", "least = 1000") + step("Spread"))
    for name in ("server", *SITES):
        sites.site(name).write_text(IMPORTS + sites.site(name).read_text())
    try:
        sites.finish(sites.serve())
    finally:
        sites.stop()
    pooled = pd.concat(pd.read_csv(tmp_path / f"{name}.csv") for name in SITES)[["age", "back"]]
    spreads = pooled.sum() * (len(pooled) * (pooled**2).sum() - pooled.sum() ** 2)
    reaches, spread = fedps.load(tmp_path / "server/fitted.json")
    assert isinstance(reaches, Reaches)
    assert reaches.answers_.tolist() == (pooled.sum() >= 1000).tolist() == [True, False]
    assert int(spread.total_) == spreads.sum()
    assert len(sites.fitted()) == 1


@pytest.mark.flower
def test_on_flower_with_a_dropout_threshold(tmp_path, monkeypatch):
    from tests.transports.flower_grid import Grid, act_as_a_server_app, flower

    act_as_a_server_app(monkeypatch)
    privacy = '[privacy]\nmechanism = "masking"\nthreshold = 2\n'
    sites = Sites(tmp_path, TABLES, IMPORTS + privacy)
    (tmp_path / "recipe.toml").write_text(step("Reaches", "least = 144") + step("Spread") + privacy)
    grid = Grid({name: sites.path(name, "site.toml") for name in TABLES})
    reaches, spread = flower.fit(grid, tmp_path / "recipe.toml", list(TABLES), timeout=60).fitted
    assert reaches.answers_.tolist() == spread.answers_.tolist() == [True, False]
