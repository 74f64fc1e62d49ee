import gc
import os
import sys
from functools import cache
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
# With the tests that carry it themselves, they use every dependency.
DEPEND_ON_VERSIONS = (
    # Comparisons with the pooled fit, which also reach scikit-learn's private names.
    "dp/test_preprocessors.py",
    "models/test_kmeans.py",
    "models/test_logistic.py",
    "models/test_mlp.py",
    "models/test_ridge.py",
    "models/test_supervised.py",
    "preprocessors/imputers/test_iterative.py",
    "preprocessors/imputers/test_knn.py",
    "preprocessors/imputers/test_simple.py",
    "preprocessors/test_encoders.py",
    "preprocessors/test_equal_to_pooled.py",
    "preprocessors/test_order.py",
    "preprocessors/test_pca.py",
    "preprocessors/test_power.py",
    "preprocessors/test_target_encoder.py",
    "statistics/order/test_order.py",
    "vertical/test_across.py",
    "vertical/test_per_column.py",
    # Kinds of table, and files.
    "apply",
    "csvfiles/test_reading.py",
    "csvfiles/test_workbooks.py",
    "models/test_saved.py",
    "recipes",
    "session/test_labels.py",
    "session/test_table_kinds.py",
    "statistics/categories/test_nested_columns.py",
    "storage",
    # Other libraries' own uses.
    "describing/test_report.py",
    "experiments/training/test_training.py",
    "privacy/encryption/test_paillier_keys.py",
    "privacy/noise/test_gaussian.py",
    "privacy/noise/test_sampling.py",
    "privacy/test_primitives.py",
    "privacy/test_vector.py",
    "protocol",
    "statistics/categories/test_frequent_sketches.py",
    "statistics/order/test_quantile_sketches.py",
    # From end to end.
    "cli/test_file_commands.py",
    "experiments/test_commands.py",
    "session/test_comparison.py",
    "test_federation.py",
)


def pytest_configure():
    if gone := [name for name in DEPEND_ON_VERSIONS if not (TESTS / name).exists()]:
        raise pytest.UsageError(f"DEPEND_ON_VERSIONS names tests that do not exist: {gone}")


@cache
def is_within(path, names):
    return any(path.is_relative_to(TESTS / name) for name in names)


def pytest_itemcollected(item):
    is_listed = is_within(item.path, DEPEND_ON_VERSIONS)
    # Tests on Cover count rounds and bytes, slowly, in code that smaller tests also run.
    if "cover" in item.fixturenames:
        item.add_marker(pytest.mark.slow)
    if is_listed and not item.get_closest_marker("slow"):
        item.add_marker(pytest.mark.versions)
    if item.get_closest_marker("datasketches") and not find_spec("datasketches"):
        item.add_marker(pytest.mark.skip("datasketches has no wheel for this Python"))
    if item.get_closest_marker("tenseal") and not find_spec("tenseal"):
        item.add_marker(pytest.mark.skip("BFV needs tenseal: install the extra `lattice`"))


def pytest_collection_modifyitems(items):
    # Tests of networks mostly wait, so they go first, while other work can fill the cores.
    items.sort(key=lambda item: not is_within(item.path, ("transports",)))


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    # What is loaded with the tests stays, so the garbage collector need not walk it, now or later.
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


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
