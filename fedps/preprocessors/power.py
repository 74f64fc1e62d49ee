"""PowerTransformer, from the likelihood of its exponent and the moments of its output."""

from functools import partial
from typing import Any

import numpy as np
from scipy import special, stats
from sklearn.preprocessing import PowerTransformer, StandardScaler

from fedps.core.results import Moments
from fedps.core.table import Table
from fedps.dp.power import noisy_exponents, positive
from fedps.dp.statistic import statistic
from fedps.exposure.noting import note_cells
from fedps.exposure.searches import decimals_of
from fedps.preprocessors.standard import standard_parameters
from fedps.protocol.closeness import are_close
from fedps.protocol.disclosures import RARE
from fedps.protocol.schema import Schema
from fedps.protocol.steps import Steps
from fedps.registry import Parameters, fits, public_attributes, set_attributes
from fedps.sklearn_compat import private as _sklearn
from fedps.statistics.order.likelihood import exact_exponents
from fedps.statistics.order.likelihood_slope import compared_exponents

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
    box_cox, ends = transformer.method == "box-cox", None
    if table.context.search == "secure":
        lambdas, ends = yield from compared_exponents(table, box_cox)
    else:
        lambdas = yield from _exponents(table, box_cox=box_cox)
    if not transformer.standardize:
        return {"lambdas_": lambdas}
    # λ has passed through libm, and clients that replay compare the next request bit for bit.
    lambdas = table.context.server.agreed(lambdas, partial(are_close, lambdas, floor=1e-12))
    unscaled = PowerTransformer(transformer.method, standardize=False)
    set_attributes(unscaled, table.schema.attributes() | {"lambdas_": lambdas})
    moments = yield from table.transformed(unscaled, Schema(table.width)).moments()
    if ends is not None:
        _note_cells_at_ends(table, ends, lambdas, box_cox, moments)
    return {"lambdas_": lambdas, "scaler": standard_parameters(StandardScaler(), moments, False)}


def _note_cells_at_ends(
    table: Table, ends: np.ndarray, lambdas: np.ndarray, box_cox: bool, moments: Moments
) -> None:
    """The fitted mean and variance can tell how many cells equal each extreme.

    Let u run from 0 to 1 between the transformed extremes. They give the sum of u(1 − u), to which
    only cells between the extremes add. A column that is mostly zeros gets so steep a transform
    that all its other values nearly meet, and leave that sum no room for a value just above zero.
    """
    transform = special.boxcox if box_cox else stats.yeojohnson
    points = np.vstack([ends, _next_inside(ends)])
    with np.errstate(all="ignore"):
        images = np.array([transform(*own) for own in zip(points.T, lambdas, strict=True)]).T
        low, high, inside = images[0], images[1], images[2:]
        shares = np.array([high - moments.mean, moments.mean - low]) / (high - low)
        largest = np.sqrt(shares.prod(axis=0)) * (high - low)
        has_two_values = np.isclose(moments.deviation, largest, rtol=1e-9, atol=0)
        room = moments.count * (shares.prod(axis=0) - (moments.deviation / (high - low)) ** 2)
        u = (inside - low) / (high - low)
        is_read = (low < high) & (has_two_values | (room < u * (1 - u) / 2))
        sizes = np.where(is_read, np.rint(shares * moments.count), 0)
    rare = np.where(sizes < RARE, sizes, 0)
    # A bound, since a steep transform can also round different values to one end.
    note_cells(table, sizes.sum(axis=0), rare.sum(axis=0), bound=True)


def _next_inside(ends: np.ndarray) -> np.ndarray:
    """The values beside the extremes, at their precision. Unrounded extremes stand for those."""
    steps = [0 if places is None else 10.0**-places for places in map(decimals_of, ends.T)]
    return np.asarray(np.clip(ends + np.outer([1, -1], steps), *ends))
