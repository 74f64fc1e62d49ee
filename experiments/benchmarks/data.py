"""Public data for benchmarks, which never download."""

import os
from functools import cache

import numpy as np
import pandas as pd

from ..data import datasets
from .measure import Skipped


@cache
def cover() -> datasets.Dataset:
    if not os.environ.get("FEDPS_DATA"):
        raise Skipped("needs Cover: give the folder of covtype.data.gz as --data or in FEDPS_DATA")
    return datasets.load("cover")


def cover_features() -> np.ndarray:
    """Cover's 54 feature columns, as float64."""
    return np.ascontiguousarray(cover().X.to_numpy(np.float64))


def adult() -> pd.DataFrame:
    if not os.environ.get("FEDPS_DATA"):
        raise Skipped("needs Adult: give the folder of adult.data as --data or in FEDPS_DATA")
    return datasets.load("adult").X
