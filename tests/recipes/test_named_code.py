"""Recipes that name a user's class or a listed function."""

import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from msgspec.structs import replace
from sklearn.preprocessing import StandardScaler
from typer.testing import CliRunner

from fedps.protocol.messages import decode, encode
from fedps.protocol.requests import from_bytes, to_bytes
from fedps.recipes.recipe import Recipe
from fedps.recipes.steps import build_pipeline
from fedps.sites.envelopes import SiteEnvelope
from fedps.storage.documents import dumps
from fedps_experiments.cli import app
from tests.experiments.support import results
from tests.sites.support import Sites

MODULE = "tests.sites.own_steps"
TABLES = {"a": "u,v,y\n1,5,0\n90,5,1\n", "b": "u,v,y\n3,6,0\n106,6,1\n"}
OWN = f'target = "y"\n[[steps]]\nuse = "{MODULE}:Centre"\n'

pytestmark = pytest.mark.filterwarnings("ignore::fedps.DisclosureWarning")


def test_a_site_fits_a_class_from_a_module_that_it_lists(tmp_path):
    sites = Sites(tmp_path, TABLES, f'imports = ["{MODULE}"]')
    sites.fit(OWN)
    assert pd.read_csv(sites.path("a", "transformed.csv"))["u"].tolist() == [-49, 40]


def test_a_site_refuses_an_unlisted_module_without_importing_it(tmp_path, monkeypatch):
    (tmp_path / "unlisted.py").write_text("")
    monkeypatch.syspath_prepend(tmp_path)
    sites = Sites(tmp_path, TABLES, f'imports = ["{MODULE}"]')

    def rename(number, messages):
        recipe = Recipe(steps=({"use": "unlisted:Scale"},))
        return {
            name: to_bytes(replace(from_bytes(message, SiteEnvelope), recipe=recipe))
            for name, message in messages.items()
        }

    with pytest.raises(ValueError, match=r"module 'unlisted'.* under imports"):
        sites.fit('[[steps]]\nuse = "StandardScaler"', interfere=rename)
    assert "unlisted" not in sys.modules and not sites.results()


@pytest.mark.parametrize("name", [b"unlisted.Scale", b"unlisted:Scale"])
@pytest.mark.parametrize("field", ["recipe", "fitted"])
def test_an_estimators_document_imports_nothing(tmp_path, monkeypatch, caplog, field, name):
    (tmp_path / "unlisted.py").write_text("")
    monkeypatch.syspath_prepend(tmp_path)
    sites, changed = Sites(tmp_path, TABLES, f'imports = ["{MODULE}"]'), []
    document = dumps(StandardScaler()).replace(b"StandardScaler", name)

    def swap(request):
        outer = from_bytes(request, SiteEnvelope)
        if not hasattr((inner := decode(outer.message)).body, field):
            return request
        changed.append(replace(inner, body=replace(inner.body, **{field: document})))
        return to_bytes(replace(outer, message=encode(changed[-1])))

    # A site has no use for the opening's document, and cannot load the closing one.
    with pytest.raises(ValueError) if field == "fitted" else nullcontext():
        sites.fit(OWN, interfere=lambda _, sent: {site: swap(sent[site]) for site in sent})
    assert changed and "unlisted" not in sys.modules
    assert ("cannot fit unlisted" in caplog.text) == (field == "fitted")


@pytest.mark.parametrize(
    ("step", "message"),
    [
        ({"use": f"{MODULE}:Unregistered"}, r"cannot fit .*Unregistered.*fedps\.fits"),
        ({"use": f"{MODULE}:Absent"}, "has no class 'Absent'"),
        ({"use": f"{MODULE}:fit_centre"}, "has no class"),
        ({"use": "nowhere:Centre"}, "cannot import 'nowhere'"),
        ({"use": ":Centre"}, "cannot import"),
        ({"use": "sklearn.pipeline:Pipeline"}, "as several"),
        ({"use": "FunctionTransformer", "func": "eval"}, "no function is named 'eval'"),
    ],
)
def test_a_wrong_name_is_explained(step, message):
    with pytest.raises(ValueError, match=message):
        build_pipeline([step])


@pytest.mark.slow
def test_transform_imports_only_what_it_is_told_to(tmp_path):
    sites = Sites(tmp_path, TABLES, f'imports = ["{MODULE}"]')
    sites.fit(OWN)
    files = [sites.path("a", "fitted.json"), sites.path("a", "rows.csv")]
    command = [sys.executable, "-m", "fedps_experiments", "transform", *files]
    command += ["--out", tmp_path / "out.csv"]
    options = {"cwd": Path(__file__).parents[2], "capture_output": True, "text": True}
    assert "--import" in subprocess.run(command, check=False, **options).stderr
    subprocess.run([*command, "--import", MODULE], check=True, **options)
    assert pd.read_csv(tmp_path / "out.csv")["u"].tolist() == [-49, 40]


@pytest.mark.slow
def test_audit_takes_a_class_of_ones_own():
    arguments = ["audit", "--preprocessor", f"{MODULE}:Centre", "--runs", "20", "--over", "plain"]
    assert CliRunner().invoke(app, arguments, catch_exceptions=False).exit_code == 0


def test_sites_apply_a_named_function(tmp_path):
    sites = Sites(tmp_path, TABLES)
    sites.fit('[[steps]]\nuse = "FunctionTransformer"\nfunc = "log1p"\ninverse_func = "expm1"')
    assert np.allclose(pd.read_csv(sites.path("a", "transformed.csv"))["u"], np.log([2, 91]))


def test_sites_give_the_target_to_a_step_that_declares_the_need(tmp_path):
    sites = Sites(tmp_path, TABLES)
    steps = '[[steps]]\nuse = "SelectKBest"\nscore_func = "chi2"\nk = 1'
    with pytest.raises(ValueError, match="SelectKBest needs a target"):
        sites.fit(steps)
    sites.fit(f'target = "y"\n{steps}')
    assert list(pd.read_csv(sites.path("a", "transformed.csv"))) == ["u", "y"]


@pytest.mark.slow
def test_an_experiment_takes_a_class_of_ones_own(tmp_path):
    own = results(tmp_path / "own", steps=[{"use": f"{MODULE}:Centre"}])
    usual = results(tmp_path / "usual", steps=[{"use": "StandardScaler", "with_std": False}])
    raw = results(tmp_path / "raw", approaches=["none"])
    assert own["accuracy"].tolist() == usual["accuracy"].tolist() != raw["accuracy"].tolist()
