"""StandardScaler, from moments."""

import numpy as np
from sklearn.preprocessing import StandardScaler

from fedps.core.results import Moments
from fedps.core.table import Table
from fedps.protocol.steps import Steps
from fedps.registry import Parameters, fits


@fits(StandardScaler, disclosure="result only", row_wise=True, by_column=True)
def fit_standard_scaler(scaler: StandardScaler, table: Table) -> Steps[Parameters]:
    if scaler.with_mean and table.schema.sparse:
        raise ValueError("StandardScaler cannot centre sparse input. Pass with_mean=False.")
    return standard_parameters(scaler, (yield from table.moments()), table.weighted)


def standard_parameters(scaler: StandardScaler, moments: Moments, weighted: bool) -> Parameters:
    seen = moments.count if weighted else np.rint(moments.count).astype(np.int64)
    scale = np.where(moments.is_constant(), 1.0, moments.deviation)
    return {
        "n_samples_seen_": seen[0] if (seen == seen[0]).all() else seen,
        "mean_": moments.mean if scaler.with_mean or scaler.with_std else None,
        "var_": moments.variance if scaler.with_std else None,
        "scale_": scale if scaler.with_std else None,
    }
