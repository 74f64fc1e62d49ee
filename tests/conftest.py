import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=25,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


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
