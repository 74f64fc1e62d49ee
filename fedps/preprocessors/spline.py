"""SplineTransformer, with knots from extremes or quantiles."""

from typing import Any

import numpy as np
from scipy.interpolate import BSpline
from sklearn.preprocessing import SplineTransformer
from sklearn.utils import check_array

from fedps.core.table import Table
from fedps.dp.outputs import from_bounds, image
from fedps.preprocessors.stateless import CompleteNumbers
from fedps.protocol.cells import LARGEST
from fedps.protocol.steps import Steps
from fedps.registry import Parameters, fits, public_attributes, set_attributes
from fedps.sklearn_compat.private import complete_spline
from fedps.sklearn_compat.versions import SKLEARN

# Each column's basis is a square matrix of about this many rows.
MAX_KNOTS = 10_000


def _check(spline: SplineTransformer) -> None:
    n_knots = spline.n_knots
    if not isinstance(spline.knots, str):
        knots = check_array(spline.knots, dtype=np.float64)
        n_knots = len(knots)
        if n_knots < 2 or not (np.diff(knots, axis=0) > 0).all():
            raise ValueError("SplineTransformer needs two or more knots, in increasing order")
    if n_knots + spline.degree > MAX_KNOTS:
        raise ValueError(f"knots and degree together are over the limit of {MAX_KNOTS:,}")
    if spline.extrapolation == "periodic" and n_knots <= spline.degree:
        raise ValueError(
            f"a periodic spline of degree {spline.degree} needs more than {n_knots} knots"
        )


def _extract(spline: SplineTransformer) -> Parameters:
    parameters = public_attributes(spline)
    del parameters["n_features_out_"]
    knots = np.column_stack([basis.t for basis in parameters.pop("bsplines_")])
    return parameters | {"knots": knots}


def _build(spline: SplineTransformer, parameters: Parameters) -> None:
    """`knots` has a column for each feature, with `degree` outer knots at either end."""
    attributes, degree = dict(parameters), spline.degree
    knots = np.asarray(attributes.pop("knots"), dtype=np.float64)
    # SciPy's evaluation does not check these sizes again.
    has_sound_length = 2 <= 2 * degree + 2 <= len(knots) <= MAX_KNOTS + degree
    if knots.shape[1:] != (attributes["n_features_in_"],) or not has_sound_length:
        raise ValueError(f"knots of shape {knots.shape} do not fit this SplineTransformer")
    n_bases = len(knots) - degree - 1
    n_splines = n_bases - degree if spline.extrapolation == "periodic" else n_bases
    coefficients = np.eye(n_splines)[np.arange(n_bases) % n_splines]
    extrapolate: bool | str = spline.extrapolation in ("periodic", "continue")
    if spline.extrapolation == "periodic" and SKLEARN >= (1, 10):
        # Earlier versions wrap the values around themselves.
        extrapolate = "periodic"
    attributes["bsplines_"] = [
        BSpline.construct_fast(column.copy(), coefficients, degree, extrapolate)
        for column in knots.T
    ]
    n_kept = n_splines if spline.include_bias else n_splines - 1
    attributes["n_features_out_"] = knots.shape[1] * n_kept
    set_attributes(spline, attributes)
    complete_spline(spline)


def _accepts(spline: SplineTransformer, low: Any, high: Any) -> Any:
    if spline.extrapolation != "error":
        return np.full_like(low, -LARGEST), np.full_like(high, LARGEST)
    return np.array([(s.t[s.k], s.t[-s.k - 1]) for s in spline.bsplines_]).T


@from_bounds
def _domains(spline: SplineTransformer, low: np.ndarray, high: np.ndarray) -> tuple[Any, Any]:
    least, most = image(spline, low, high)
    # The probes may all miss a narrow spline.
    return np.minimum(least, 0), np.maximum(most, 1)


@fits(
    SplineTransformer,
    disclosure="result only",
    check=_check,
    build=_build,
    extract=_extract,
    row_wise=True,
    by_column=True,
    column_options={"knots": 1},
    accepts=_accepts,
    blurs=True,
    shows_extremes=lambda spline: isinstance(spline.knots, str),
    domain=_domains,
)
def fit_spline_transformer(spline: SplineTransformer, table: Table) -> Steps[Parameters]:
    if table.schema.sparse:
        raise ValueError("SplineTransformer does not take sparse input. Make its columns dense.")
    if getattr(spline, "handle_missing", "error") == "error":
        table.check(CompleteNumbers())
    if not isinstance(spline.knots, str):
        knots = check_array(spline.knots, dtype=np.float64)
        if knots.shape[1] != table.width:
            raise ValueError(
                f"{table.step} has knots for {knots.shape[1]} columns, and gets {table.width}"
            )
    elif spline.knots == "quantile":
        levels = 100 * np.linspace(0, 1, spline.n_knots) / 100
        knots = yield from table.quantiles(levels, "inverted_cdf" if table.weighted else "linear")
        _require_weight(table, knots)
    else:
        low, high = yield from table.extremes()
        _require_weight(table, low)
        knots = np.linspace(np.nan_to_num(low), np.nan_to_num(high), spline.n_knots)
    return {"knots": _with_outer_knots(knots, spline.degree, spline.extrapolation == "periodic")}


def _require_weight(table: Table, found: np.ndarray) -> None:
    if table.weighted and np.isnan(found).all():
        raise ValueError(f"{table.step}: every sample_weight is zero, or on a row of NaN")


def _with_outer_knots(knots: np.ndarray, degree: int, periodic: bool) -> np.ndarray:
    """Beyond the ends, knots repeat with the period, or else keep the nearest spacing."""
    first, last = knots[0], knots[-1]
    if periodic:
        before, after = knots[-degree - 1 : -1], knots[1 : degree + 1]
        return np.vstack([before - (last - first), knots, after + (last - first)])
    down, up = knots[1] - first, last - knots[-2]
    before = np.linspace(first - degree * down, first - down, degree)
    return np.vstack([before, knots, np.linspace(last + up, last + degree * up, degree)])
