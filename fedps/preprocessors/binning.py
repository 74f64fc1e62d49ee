"""KBinsDiscretizer, with edges from extremes, quantiles or k-means in one dimension."""

import warnings
from collections.abc import Sequence

import numpy as np
from sklearn.preprocessing import KBinsDiscretizer

from fedps.core.table import Table
from fedps.dp.domains import INDICATOR, Domain, listed
from fedps.dp.order import noisy_line_centres
from fedps.dp.statistic import statistic
from fedps.preprocessors.stateless import CompleteNumbers
from fedps.protocol.steps import Steps
from fedps.registry import Parameters, fits, set_attributes
from fedps.sklearn_compat.encoders import attach_encoder
from fedps.sklearn_compat.versions import SKLEARN
from fedps.statistics.order.line_kmeans import exact_line_centres

MAX_BINS = 100_000

# scikit-learn merges quantile and k-means bins that are no wider than this.
_NARROWEST = 1e-8

# Each column's least and greatest value, and the k-means centres of that column alone.
_line_centres = statistic(exact_line_centres, noisy_line_centres)


def _check(binner: KBinsDiscretizer) -> None:
    counts = np.asarray(binner.n_bins)
    if counts.ndim > 1 or counts.dtype.kind not in "iuf" or not np.all(counts >= 2):
        raise ValueError(f"n_bins must be 2 or more, or a list of such, not {binner.n_bins!r}")
    if not np.isfinite(counts).all() or np.any(counts % 1):
        raise ValueError(f"n_bins must hold whole numbers, not {binner.n_bins!r}")
    if np.any(counts > MAX_BINS):
        raise ValueError(f"n_bins is over the limit of {MAX_BINS:,}. Ask for fewer.")


def _build(binner: KBinsDiscretizer, parameters: Parameters) -> None:
    set_attributes(binner, parameters)
    if [len(edges) - 1 for edges in binner.bin_edges_] != list(binner.n_bins_):
        raise ValueError("the bin edges do not match the numbers of bins")
    attach_encoder(binner)


def _domains(binner: KBinsDiscretizer, domains: Sequence[Domain], width: int) -> list[Domain]:
    codes = [listed(tuple(map(float, range(bins)))) for bins in binner.n_bins_]
    return codes if binner.encode == "ordinal" else [INDICATOR] * width


@fits(
    KBinsDiscretizer,
    disclosure="result only",
    check=_check,
    build=_build,
    fit_only_options=("quantile_method",),
    row_wise=True,
    by_column=True,
    column_options={"n_bins": 0},
    one_hot=True,
    blurs=True,
    shows_extremes=True,
    domain=_domains,
    frame_options=lambda options: {"encode": "onehot-dense"},
)
def fit_discretizer(binner: KBinsDiscretizer, table: Table) -> Steps[Parameters]:
    if table.schema.sparse:
        raise ValueError("KBinsDiscretizer does not take sparse input. Make its columns dense.")
    if np.shape(binner.n_bins) not in ((), (table.width,)):
        raise ValueError(f"{table.step} needs one n_bins, or one for each of {table.width} columns")
    n_bins = np.full(table.width, binner.n_bins, dtype=np.int64)
    strategy = {"uniform": _uniform, "quantile": _by_quantiles, "kmeans": _by_kmeans}
    table.check(CompleteNumbers())
    proposed = yield from strategy[binner.strategy](binner, table, n_bins)
    if table.weighted and np.isnan(proposed[0][-1]):
        raise ValueError(f"{table.step}: every sample_weight is zero, so there is nothing to fit")
    bin_edges = np.empty(table.width, dtype=object)
    for j, edges in enumerate(proposed):
        if edges[0] == edges[-1]:
            warnings.warn(f"Feature {j} is constant and will be replaced with 0.", stacklevel=2)
            edges = np.array([-np.inf, np.inf])
        elif binner.strategy != "uniform":
            edges = _without_narrow_bins(edges)
            if len(edges) <= n_bins[j]:
                warnings.warn(
                    f"Bins whose width are too small (i.e., <= 1e-8) in feature {j} are removed. "
                    f"Ask for fewer bins.",
                    stacklevel=2,
                )
            if len(edges) == 1 and binner.encode != "ordinal":
                # scikit-learn fails here, since its encoder needs at least one bin.
                edges = np.array([-np.inf, np.inf])
        bin_edges[j] = edges
    return {"bin_edges_": bin_edges, "n_bins_": np.array([len(edges) - 1 for edges in bin_edges])}


def _without_narrow_bins(edges: np.ndarray) -> np.ndarray:
    kept = np.r_[True, np.diff(edges) > _NARROWEST]
    # From scikit-learn 1.10 on the last edge stays, so ties at the maximum get a bin of their own.
    if SKLEARN >= (1, 10):
        kept[-1] = True
    return edges[kept]


def _uniform(binner: KBinsDiscretizer, table: Table, n_bins: np.ndarray) -> Steps[list[np.ndarray]]:
    low, high = yield from table.extremes()
    return _even_edges(low, high, n_bins)


def _by_quantiles(
    binner: KBinsDiscretizer, table: Table, n_bins: np.ndarray
) -> Steps[list[np.ndarray]]:
    # Before scikit-learn 1.7 there is no such option, and "warn" stands for the old behaviour.
    method = getattr(binner, "quantile_method", "inverted_cdf" if table.weighted else "linear")
    levels = np.ones((n_bins.max() + 1, table.width))
    for j, count in enumerate(n_bins):
        levels[: count + 1, j] = np.linspace(0, 100, count + 1) / 100
    quantiles = yield from table.quantiles(levels, "linear" if method == "warn" else method)
    return [quantiles[: count + 1, j] for j, count in enumerate(n_bins)]


def _by_kmeans(
    binner: KBinsDiscretizer, table: Table, n_bins: np.ndarray
) -> Steps[list[np.ndarray]]:
    low, high, centres = yield from _line_centres(table, n_bins)
    return [np.r_[low[j], _midpoints(own), high[j]] for j, own in enumerate(centres)]


def _even_edges(low: np.ndarray, high: np.ndarray, n_bins: np.ndarray) -> list[np.ndarray]:
    return [np.linspace(low[j], high[j], count + 1) for j, count in enumerate(n_bins)]


def _midpoints(points: np.ndarray) -> np.ndarray:
    return points[:-1] / 2 + points[1:] / 2
