import os
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

import fedps  # noqa: F401 (before scikit-learn 1.10, this lets tests import IterativeImputer)

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=25,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")
# Hypothesis also draws constants from whichever modules are loaded, which follows the tests' order.
providers = sys.modules.get("hypothesis.internal.conjecture.providers")
if hasattr(providers, "_get_local_constants"):
    providers._get_local_constants = lambda: providers._local_constants

TESTS = Path(__file__).parent
# The folders and files whose quick tests get the marker `versions`.
# Between them they use every dependency.
DEPEND_ON_VERSIONS = (
    "core",
    "csvfiles",
    "apply",
    "cli",
    "exposure",
    "models",
    "recipes",
    "sites",
    "storage",
    "dp/test_preprocessors.py",
    "experiments/test_commands.py",
    "experiments/training/test_training.py",
    "preprocessors",
    "privacy/noise/test_gaussian.py",
    "privacy/encryption/test_paillier_keys.py",
    "privacy/test_primitives.py",
    "privacy/test_secure_sum.py",
    "privacy/test_vector.py",
    "protocol",
    "session",
    "statistics",
    "test_federation.py",
    "test_installation.py",
    "vertical/test_across.py",
    "vertical/test_per_column.py",
)


def pytest_configure():
    if gone := [name for name in DEPEND_ON_VERSIONS if not (TESTS / name).exists()]:
        raise pytest.UsageError(f"DEPEND_ON_VERSIONS names tests that do not exist: {gone}")


def pytest_itemcollected(item):
    is_listed = any(item.path.is_relative_to(TESTS / name) for name in DEPEND_ON_VERSIONS)
    # Tests on Cover count rounds and bytes, slowly, in code that smaller tests also run.
    if "cover" in item.fixturenames:
        item.add_marker(pytest.mark.slow)
    if is_listed and not item.get_closest_marker("slow"):
        item.add_marker(pytest.mark.versions)
    if item.get_closest_marker("datasketches") and not find_spec("datasketches"):
        item.add_marker(pytest.mark.skip("datasketches has no wheel for this Python"))
    if item.get_closest_marker("tenseal") and not find_spec("tenseal"):
        item.add_marker(pytest.mark.skip("BFV needs tenseal: install the extra `lattice`"))


@pytest.fixture(scope="session")
def public_data():
    folder = os.environ.get("FEDPS_DATA")
    if not folder or not (Path(folder) / "covtype.data.gz").exists():
        pytest.skip("set FEDPS_DATA to a folder with UCI's Cover, Adult and Bank files")
    return Path(folder)


@pytest.fixture(scope="session")
def cover(public_data):
    """Cover's 54 feature columns, as float64."""
    import pandas as pd

    return pd.read_csv(public_data / "covtype.data.gz", header=None).to_numpy(float)[:, :54].copy()
