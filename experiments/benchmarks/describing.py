"""A description of Cover by 30 clients on one core, against pandas on the pooled rows."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from fedps import Federation

from .data import cover_features
from .measure import Measurement, cpu_seconds


def description() -> Iterator[Measurement]:
    X = cover_features()
    pooled = pd.DataFrame(X)
    fed = Federation([pd.DataFrame(part) for part in np.array_split(X, 30)])
    ours, theirs = (
        cpu_seconds(fed.describe),
        cpu_seconds(lambda: (pooled.describe(), pooled.corr())),
    )
    yield Measurement(
        "describe() on Cover", ours, theirs, "s", "pandas' describe and corr", at_most=2
    )


BENCHMARKS = [description]
