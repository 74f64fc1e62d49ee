"""PowerTransformer by secure comparison, which is part of the topic `comparison`."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from sklearn.preprocessing import PowerTransformer

from fedps import Federation

from .data import cover_features
from .measure import Measurement, cpu_seconds

CLIENTS, TERRAIN_COLUMNS = 30, 10


def power_transformer() -> Iterator[Measurement]:
    """Under Masking, with all clients on one core."""
    X = cover_features()[:, :TERRAIN_COLUMNS]
    parts = np.array_split(X, CLIENTS)
    name = f"PowerTransformer on Cover's terrain columns, {CLIENTS} clients"
    secure, searched_openly = Federation(parts), Federation(parts, search="open")
    ours, pooled = [], PowerTransformer()
    seconds = cpu_seconds(lambda: ours.append(secure.fit(PowerTransformer())))
    open_seconds = cpu_seconds(partial(searched_openly.fit, PowerTransformer()))
    pooled_seconds = cpu_seconds(partial(pooled.fit, X))
    error = float(np.abs(ours[0].lambdas_ - pooled.lambdas_).max())
    cost, open_cost = secure.ledger.fits[-1], searched_openly.ledger.fits[-1]
    upload, open_upload = (sum(each.bytes_up.values()) / 1e6 for each in (cost, open_cost))

    yield Measurement(name, cost.rounds, 60, "rounds", "limit", at_most=1)
    yield Measurement(name, error, 1e-5, "error in λ", "limit", at_most=1)
    yield Measurement(name, seconds, pooled_seconds, "s", "pooled scikit-learn")
    yield Measurement(name, seconds, open_seconds, "s", "open search")
    yield Measurement(name, cost.rounds, open_cost.rounds, "rounds", "open search")
    yield Measurement(name, upload, open_upload, "MB up from all clients", "open search")
