"""PowerTransformer, from the likelihood of its exponent and the moments of its output."""

from typing import Any

from sklearn.preprocessing import PowerTransformer, StandardScaler

from fedps.core.table import Table
from fedps.dp.power import noisy_exponents, positive
from fedps.dp.statistic import statistic
from fedps.preprocessors.standard import standard_parameters
from fedps.protocol.schema import Schema
from fedps.protocol.steps import Steps
from fedps.registry import Parameters, fits, public_attributes, set_attributes
from fedps.sklearn_compat import private as _sklearn
from fedps.statistics.order.likelihood import exact_exponents

# Each column's maximum-likelihood λ for Box-Cox, or else for Yeo-Johnson.
_exponents = statistic(exact_exponents, noisy_exponents)


def _build(transformer: PowerTransformer, parameters: Parameters) -> None:
    own = dict(parameters)
    if transformer.standardize:
        scaler = StandardScaler(copy=False).set_output(transform="default")
        set_attributes(scaler, own.pop("scaler") | {"n_features_in_": own["n_features_in_"]})
        _sklearn.set_power_scaler(transformer, scaler)
    set_attributes(transformer, own)


def _extract(transformer: PowerTransformer) -> Parameters:
    parameters = public_attributes(transformer)
    if transformer.standardize:
        parameters["scaler"] = public_attributes(_sklearn.power_scaler(transformer))
    return parameters


def _accepts(transformer: PowerTransformer, low: Any, high: Any) -> tuple[Any, Any]:
    if transformer.method == "box-cox":
        return positive(low, high), high
    return low, high


@fits(
    PowerTransformer,
    disclosure="result only",
    build=_build,
    extract=_extract,
    row_wise=True,
    by_column=True,
    shows_extremes=True,
    accepts=_accepts,
)
def fit_power_transformer(transformer: PowerTransformer, table: Table) -> Steps[Parameters]:
    if table.schema.sparse:
        raise ValueError("PowerTransformer does not take sparse input")
    lambdas = yield from _exponents(table, box_cox=transformer.method == "box-cox")
    if not transformer.standardize:
        return {"lambdas_": lambdas}
    unscaled = PowerTransformer(transformer.method, standardize=False)
    set_attributes(unscaled, table.schema.attributes() | {"lambdas_": lambdas})
    moments = yield from table.transformed(unscaled, Schema(table.width)).moments()
    return {"lambdas_": lambdas, "scaler": standard_parameters(StandardScaler(), moments, False)}
