"""VarianceThreshold, from moments."""

from sklearn.feature_selection import VarianceThreshold

from fedps.core.table import Table
from fedps.dp.domains import selected
from fedps.protocol.steps import Steps
from fedps.registry import Parameters, fits
from fedps.statistics.moments.columns import capped_variances


@fits(VarianceThreshold, disclosure="result only", row_wise=True, by_column=True, domain=selected)
def fit_variance_threshold(selector: VarianceThreshold, table: Table) -> Steps[Parameters]:
    if selector.threshold == 0 and not table.noisy:
        variances = yield from capped_variances(table)
    else:
        variances = (yield from table.moments()).variance
    if not (variances > selector.threshold).any():
        raise ValueError(f"no column's variance is above the threshold of {selector.threshold}")
    return {"variances_": variances}
