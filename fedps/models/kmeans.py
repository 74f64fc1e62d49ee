"""KMeans, from moments and cluster sums."""

import copy
import warnings
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_array, check_random_state

from fedps.core.results import Moments
from fedps.core.steps import dense_output
from fedps.core.table import Table
from fedps.dp import guards
from fedps.dp.clusters import noisy_clusters
from fedps.dp.outputs import from_bounds
from fedps.dp.statistic import statistic
from fedps.exposure.noting import EVERYONE, note_rows
from fedps.models import lloyd
from fedps.protocol.disclosures import ALL
from fedps.protocol.rows import Rows
from fedps.protocol.steps import Steps, together
from fedps.registry import Parameters, fits, public_attributes, set_attributes
from fedps.sklearn_compat import models as _sklearn_models
from fedps.statistics.linear.clusters import exact_clusters

_SURVEY_ROUNDS = 4
# Under DP each step takes a share of the budget, so more of them only add noise.
_NOISY_STEPS = 6

# Sums over the rows nearest to each centre, with all points measured from an origin.
# Under DP, the table's moments set the clipping.
_cluster_sums = statistic(exact_clusters, noisy_clusters)


def _check(kmeans: KMeans) -> None:
    if callable(kmeans.init):
        raise ValueError(
            "KMeans(init=<function>) would need the pooled rows. Pass an array of centres, "
            '"k-means++" or "random".'
        )
    if not isinstance(kmeans.init, str):
        given = len(check_array(kmeans.init, input_name="init"))
        if given != kmeans.n_clusters:
            raise ValueError(
                f"KMeans has {given} centres in init, for {kmeans.n_clusters} clusters"
            )


def _build(kmeans: KMeans, parameters: Parameters) -> None:
    set_attributes(kmeans, parameters)
    _sklearn_models.complete_kmeans(kmeans)


def _extract(kmeans: KMeans) -> Parameters:
    return {name: value for name, value in public_attributes(kmeans).items() if name != "labels_"}


@from_bounds
def _domains(kmeans: KMeans, low: np.ndarray, high: np.ndarray) -> tuple[Any, Any]:
    centres = kmeans.cluster_centers_
    furthest = np.linalg.norm(np.maximum(centres - low, high - centres), axis=1)
    return np.zeros_like(furthest), furthest


def _guarded(kmeans: KMeans, rows: Rows) -> Any:
    # A matrix product rounds a row differently as the number of rows changes.
    by_row = None if sp.issparse(rows.X) else partial(cdist, XB=kmeans.cluster_centers_)
    return guards.on_numbers(kmeans, rows, by_row)


@fits(
    KMeans,
    disclosure="needs consent",
    check=_check,
    build=_build,
    extract=_extract,
    output=dense_output,
    row_wise=True,
    domain=_domains,
    guarded=_guarded,
)
def fit_kmeans(kmeans: KMeans, table: Table) -> Steps[Parameters]:
    if not isinstance(kmeans.init, str):
        width = np.shape(kmeans.init)[1]
        if width != table.width:
            raise ValueError(
                f"{table.step} has {width} columns in init, and the table {table.width}"
            )
    moments = yield from table.unweighted().moments()
    n_rows, n_clusters = moments.count.max(), kmeans.n_clusters
    problem = f"{table.step} has {n_rows:.0f} rows for {n_clusters} clusters. Lower n_clusters."
    table.require(n_rows >= n_clusters, problem)
    if not table.noisy:
        table.disclose(
            "server",
            "a whole row, if it is alone in a cluster or is the only one to change cluster "
            "between two totals; clients see the centres of every step",
        )
    note_rows(table, ALL, False, EVERYONE)
    # A privacy budget is split over a number of steps that is known beforehand.
    converges = not table.noisy
    # Distances lose their digits far from the origin, but shifting would fill a sparse table.
    mean = np.nan_to_num(moments.mean)
    origin = np.zeros(table.width) if table.schema.sparse else mean
    seed = check_random_state(copy.deepcopy(kmeans.random_state)).randint(2**63, dtype=np.int64)
    randoms = np.random.default_rng(seed).spawn(_start_count(kmeans, converges))
    runs = yield from together(*(_run(kmeans, table, moments, origin, r) for r in randoms))
    best = min(runs, key=lambda run: run.inertia)
    if converges:
        _check_occupied(best.n_occupied, kmeans.n_clusters, table.step)
    return {
        "cluster_centers_": best.centres + origin,
        "inertia_": best.inertia,
        "n_iter_": best.n_iter,
    }


def _start_count(kmeans: KMeans, converges: bool) -> int:
    if not isinstance(kmeans.init, str):
        if kmeans.n_init not in ("auto", 1):
            message = f"KMeans was given its start, so it runs once, not {kmeans.n_init} times"
            warnings.warn(message, RuntimeWarning, stacklevel=2)
        return 1
    if kmeans.n_init == "auto":
        return 10 if kmeans.init == "random" and converges else 1
    return int(kmeans.n_init)


def _run(
    kmeans: KMeans, table: Table, moments: Moments, origin: np.ndarray, random: np.random.Generator
) -> Steps[lloyd.Clustering]:
    assign = partial(_cluster_sums, table, origin, moments=moments)
    mean, deviation = np.nan_to_num(moments.mean) - origin, np.nan_to_num(moments.deviation)
    n_clusters, n_rows = kmeans.n_clusters, moments.count.max()
    if not isinstance(kmeans.init, str):
        start = np.asarray(kmeans.init, dtype=np.float64) - origin
    elif kmeans.init == "random":
        start = lloyd.random_start(mean, deviation, n_clusters, random)
    else:
        cells = lloyd.random_start(mean, deviation, lloyd.cell_count(n_clusters, n_rows), random)
        start = yield from lloyd.surveyed_start(
            assign, cells, n_clusters, n_rows, _SURVEY_ROUNDS, random
        )
    if table.noisy:
        return (yield from lloyd.take_steps(assign, start, min(kmeans.max_iter, _NOISY_STEPS)))
    tolerance = kmeans.tol * moments.variance.mean()
    is_small = partial(table.context.server.is_at_most, limit=tolerance)
    return (yield from lloyd.converge(assign, start, kmeans.max_iter, is_small))


def _check_occupied(occupied: int, wanted: int, step: str) -> None:
    if not occupied:
        raise ValueError(f"{step} needs at least one row with a weight above 0")
    if occupied < wanted:
        message = f"{step} found only {occupied} of {wanted} clusters. Rows may be duplicates."
        warnings.warn(message, ConvergenceWarning, stacklevel=2)
