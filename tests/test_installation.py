"""What FedPS imports, and what it says where a library is missing or newer than any tested."""

import json
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest
from packaging.requirements import Requirement
from sklearn.impute import SimpleImputer
from sklearn.preprocessing import RobustScaler

from fedps import DifferentialPrivacy, Federation, Masking, Plain, Sketch
from fedps.sklearn_compat.versions import NEWEST_TESTED

ROOT = Path(__file__).parent.parent
PARTS = np.split(np.arange(300.0)[:, None] % 100, 3)


def run(program):
    command = [sys.executable, "-c", textwrap.dedent(program)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr
    return result.stderr


@pytest.mark.slow
def test_importing_is_silent_and_only_paillier_loads_phe():
    complaints = run("""
        import sys
        import privacy
        assert "phe" not in sys.modules
        import fedps
        assert "phe" not in sys.modules
        from sklearn.impute import IterativeImputer
        from sklearn.preprocessing import StandardScaler
        parts = [[[1.0]], [[2.0]], [[6.0]]]
        assert fedps.Federation(parts, privacy=fedps.Masking()).fit(StandardScaler()).mean_ == 3
        assert not {"phe", "datasketches", "tenseal"} & set(sys.modules)
        paillier = fedps.Paillier(key_bits=2048)
        assert fedps.Federation(parts, privacy=paillier).fit(StandardScaler()).mean_ == 3
        assert "phe" in sys.modules
    """)
    # This also fails on a new scikit-learn, until FedPS has been checked against its changes.
    assert complaints == ""


@pytest.mark.slow
def test_an_untested_scikit_learn_is_warned_about_once():
    newer = f"{NEWEST_TESTED[0]}.{NEWEST_TESTED[1] + 1}.dev0"
    complaints = run(f"""
        import warnings
        import sklearn
        from sklearn.preprocessing import StandardScaler
        sklearn.__version__ = "{newer}"
        warnings.filterwarnings("always", "FedPS")
        import fedps
        for _ in range(2):
            fedps.Federation([[[1.0]], [[2.0]]]).fit(StandardScaler())
    """)
    assert complaints.count(f"and {newer} is installed") == 1


@pytest.fixture
def no_datasketches(monkeypatch):
    monkeypatch.setitem(sys.modules, "datasketches", None)


@pytest.mark.parametrize("estimator", [RobustScaler(), SimpleImputer(strategy="most_frequent")])
def test_plain_sketches_name_their_library_before_any_message(no_datasketches, estimator):
    fed = Federation(PARTS, privacy=Plain(), sketch=Sketch(), record=True)
    with pytest.raises(ValueError, match="needs the package datasketches"):
        fed.fit(estimator)
    assert not fed.transcript


@pytest.mark.parametrize(
    ("privacy", "sketch"),
    [
        (Plain(), None),
        (Plain(), Sketch(1e-9)),
        (Masking(), Sketch()),
        (DifferentialPrivacy(1e7, over=Plain(), bounds=(0, 100)), Sketch()),
    ],
)
def test_nothing_else_needs_datasketches(no_datasketches, privacy, sketch):
    fitted = Federation(PARTS, privacy=privacy, sketch=sketch).fit(RobustScaler())
    assert fitted.center_ == pytest.approx([49.5], abs=2)


@pytest.mark.versions
def test_help_loads_no_numerical_library():
    command = [sys.executable, "-X", "importtime", "-m", "fedps_experiments", "fit", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "--recipe" in done.stdout and "typer" in done.stderr and "numpy" not in done.stderr


@pytest.mark.parametrize(
    "record", sorted(ROOT.glob("paper_figures/**/experiment.json")), ids=lambda p: p.parent.name
)
def test_the_lock_file_has_the_versions_that_computed_each_figure(record):
    lines = (ROOT / "requirements.lock").read_text("utf-8").splitlines()
    pins = [Requirement(line) for line in lines if not line.startswith("#")]
    for ran in json.loads(record.read_text("utf-8"))["environments"]:
        python = {"python_full_version": ran["python"]}
        locked = {p.name: p.specifier for p in pins if not p.marker or p.marker.evaluate(python)}
        for name in ("numpy", "scipy", "scikit-learn", "pandas", "numba"):
            assert ran[name] in locked[name], name


@pytest.mark.slow
@pytest.mark.parametrize("module", ["fedps.sites.node", "fedps.sites.member"])
def test_a_site_knows_every_request_without_importing_the_rest(module):
    run(f"""
        import importlib, pkgutil
        import {module}
        from fedps.protocol import requests
        known = set(requests._types())
        import fedps
        for found in pkgutil.walk_packages(fedps.__path__, "fedps."):
            if not found.name.startswith(("fedps.transports", "fedps.vertical")):
                importlib.import_module(found.name)
        unknown = set(requests._types()) - known
        assert all("vertical" in requests._types()[tag].__module__ for tag in unknown), unknown
    """)
