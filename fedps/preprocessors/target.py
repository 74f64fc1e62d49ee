"""TargetEncoder, from the target's moments within each category."""

from collections.abc import Sequence
from copy import deepcopy
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.model_selection import KFold, StratifiedKFold
from sklearn.preprocessing import TargetEncoder
from sklearn.utils import check_random_state

from fedps.core.names import name_of
from fedps.core.results import Categories, TargetMoments
from fedps.core.steps import Outcome
from fedps.core.table import Table
from fedps.dp import guards
from fedps.dp.domains import Domain, Undeclared, between
from fedps.dp.measurement import MeasuredTable
from fedps.dp.statistic import statistic
from fedps.dp.targets import noisy_target_moments
from fedps.exposure.guard.checks import guard_categories
from fedps.preprocessors.encoders import (
    categories_for,
    check_columns,
    check_declared,
    folded_categories,
    has_min_count,
)
from fedps.protocol.schema import Schema
from fedps.protocol.steps import Steps, done, together
from fedps.registry import Parameters, fits, output_schema, set_attributes
from fedps.sklearn_compat import encoders as private
from fedps.sklearn_compat.versions import SKLEARN
from fedps.statistics.categories.counts import require_classes
from fedps.statistics.categories.folding import Needs
from fedps.statistics.categories.labels import OnlyClasses, is_continuous, single_target
from fedps.statistics.categories.targets import (
    CategoryMarks,
    Coded,
    CrossFitted,
    Dealt,
    Folded,
    Folds,
    exact_target_moments,
)

# The most categories, in all columns together, whose relations are looked into.
_MAX_COMPARED = 512


def _is_declared_continuous(target: MeasuredTable) -> Steps[bool]:
    bounds, classes = target.domains[0].bounds, target.domains[0].categories
    if (bounds is None) == (classes is None):
        raise Undeclared(
            f"{target.step} cannot look at y to tell its type under differential privacy. "
            f"Declare either target_classes or target_bounds, or set target_type."
        )
    return done(classes is None)


_is_continuous = statistic(is_continuous, _is_declared_continuous)
# For `Coded` rows whose columns have `sizes` categories. A continuous y has 0 `classes`, and
# variances need `spread`. Other values count towards the first category, or with `apart` none.
_target_moments = statistic(exact_target_moments, noisy_target_moments)


def _check(encoder: TargetEncoder) -> None:
    check_declared(encoder)
    cv = encoder.cv
    if type(cv) not in (KFold, StratifiedKFold) and not (isinstance(cv, Integral) and int(cv) > 1):
        raise ValueError(
            "TargetEncoder: clients split their own rows, so cv must be a number from 2 up, a "
            "KFold or a StratifiedKFold"
        )


def _build(encoder: TargetEncoder, parameters: Parameters) -> None:
    set_attributes(encoder, parameters)
    private.complete_encoder(encoder, None)


def _domains(encoder: TargetEncoder, domains: Sequence[Domain], width: int) -> list[Domain]:
    pairs = zip(encoder.encodings_, np.resize(encoder.target_mean_, width), strict=True)
    return [between(min(*encodings, mean), max(*encodings, mean)) for encodings, mean in pairs]


@fits(
    TargetEncoder,
    disclosure="result only",
    check=_check,
    build=_build,
    cross_fits=True,
    fit_only_options=("shuffle", "random_state"),
    row_wise=True,
    needs_target=True,
    domain=_domains,
    guarded=guards.on_categories,
    encodes_categories=True,
)
def fit_target_encoder(encoder: TargetEncoder, table: Table) -> Steps[Outcome]:
    target = single_target(table)
    check_columns(encoder, table)
    columns: Sequence[Categories]
    if has_min_count(table):
        kind, classes = yield from _classes(encoder.target_type, target)
        columns = yield from _common_categories(encoder, table, kind, classes)
    else:
        columns, (kind, classes) = yield from together(
            categories_for(encoder, table), _classes(encoder.target_type, target)
        )
    categories = [column.values for column in columns]
    named = tuple(_coded_names(table, column) for column in columns)
    labels = _class_names(classes)
    coded = table.derive(Coded(named, labels), others=[target])
    if has_min_count(table):
        yield from _guard_nested(encoder, table, kind, coded, columns)
    # Before scikit-learn 1.10, undeclared values count towards the first category.
    apart = SKLEARN >= (1, 10) and not isinstance(encoder.categories, str)
    apart = apart or (has_min_count(table) and any(column.others for column in columns))

    def encode(rows: Table, n_folds: int) -> Steps[list[np.ndarray]]:
        sizes = [len(values) for values in categories]
        spread = encoder.smooth == "auto"
        moments = yield from _target_moments(rows, sizes, len(labels), n_folds, spread, apart)
        n_rows = moments[0].count[:, -1, 0]
        has_enough = n_folds == 1 or (n_rows.min() > 0 and n_rows.mean() >= n_folds - 1)
        table.require(has_enough, f"{table.step} has too few rows for {n_folds} folds. Lower cv.")
        return [_outputs(_smoothed(column, encoder.smooth), kind) for column in moments]

    def cross_fit(fitted: TargetEncoder) -> Steps[Table]:
        folds = _folds(encoder, kind)
        folded = coded.derive(Folded(folds, table.path))
        encodings = yield from encode(folded, folds.count)
        table.disclose("all clients", "the encodings of each fold, from the rows outside it")
        schema = output_schema(fitted, table.schema)
        return table.derive(CrossFitted(tuple(encodings), schema), schema, others=[folded])

    encodings = [column[0] for column in (yield from encode(coded, 1))]
    mean = encodings[0][-1]
    parameters = {
        "categories_": categories,
        "classes_": classes,
        "target_type_": kind,
        "target_mean_": mean if kind == "multiclass" else mean[0],
        "encodings_": [output.copy() for column in encodings for output in column[:-1].T],
    }
    return Outcome(parameters, cross_fit)


def _class_names(classes: Any) -> tuple[bytes, ...]:
    return () if classes is None else tuple(map(name_of, classes))


def _common_categories(
    encoder: TargetEncoder, table: Table, kind: str, classes: Any
) -> Steps[Sequence[Categories]]:
    """Under `min_count`: the categories whose sums of y show no row, in any fold either."""
    n_folds = 0
    if _has_folds(table):
        folds = _folds(encoder, kind)
        # Folds depend on y alone, so these are the ones that cross-fitting will use.
        uncoded = Coded(((),) * table.width, _class_names(classes))
        folded = table.derive(uncoded, others=[table.target()]).derive(Folded(folds, table.path))
        table, n_folds = table.derive(Dealt(), others=[folded]), folds.count
    return folded_categories(encoder, table, Needs(encodes=True, sums=True, folds=n_folds))


def _has_folds(table: Table) -> bool:
    """Only an encoder that is fitted alone, and whose output nobody wants, has none."""
    return bool(table.path or table.context.job.transform)


def _guard_nested(
    encoder: TargetEncoder, table: Table, kind: str, coded: Table, columns: Sequence[Categories]
) -> Steps[None]:
    """If two columns' categories differ by one row of a fold, so do their sums of y."""
    sizes = tuple(len(column.values) for column in columns)
    n_folds = 1
    if table.width < 2 or sum(sizes) > _MAX_COMPARED:
        return
    if _has_folds(table):
        folds = _folds(encoder, kind)
        coded, n_folds = coded.derive(Folded(folds, table.path)), folds.count
    schema = Schema(sum(sizes))
    labels = tuple(table.labels[j] for j, size in enumerate(sizes) for _ in range(size))
    marks = [coded.derive(CategoryMarks(sizes, k), schema, labels) for k in range(n_folds)]
    yield from guard_categories(table, marks, [column.counts for column in columns])


def _coded_names(table: Table, column: Categories) -> tuple[bytes, ...]:
    """A declared category that has folded gets a name that no value has, and so is unknown."""
    names = []
    for position, (value, count) in enumerate(zip(column.values, column.counts, strict=True)):
        has_folded = has_min_count(table) and not count
        names.append(b"?%d" % position if has_folded else name_of(value))
    return tuple(names)


def _classes(kind: str, target: Table) -> Steps[tuple[str, Any]]:
    if kind == "continuous" or (kind == "auto" and (yield from _is_continuous(target))):
        return "continuous", None
    if kind == "multiclass":
        target.check(OnlyClasses())
    (column,) = yield from target.categories(count=False)
    found = "binary" if len(require_classes(target, column)) <= 2 else "multiclass"
    if kind == "multiclass" and found == "binary":
        raise ValueError(f'{target.step}: y has under 3 classes. Set target_type="binary".')
    if kind == "binary" and found == "multiclass":
        raise ValueError(f'{target.step}: y has over 2 classes. Set target_type="multiclass".')
    return found, column.values


def _outputs(encodings: np.ndarray, kind: str) -> np.ndarray:
    if kind != "binary":
        return encodings
    return encodings[..., 1:] if encodings.shape[2] == 2 else np.zeros_like(encodings)


def _smoothed(moments: TargetMoments, smooth: Any) -> np.ndarray:
    """Each category's mean, shrunk towards that of all rows (Micci-Barreca, 2001)."""
    overall = moments.mean[:, -1:]
    with np.errstate(all="ignore"):
        prior_rows = moments.variance / moments.variance[:, -1:] if smooth == "auto" else smooth
        trust = moments.count / (moments.count + prior_rows)
        shrunk = overall + trust * (moments.mean - overall)
    return np.where(np.isnan(shrunk), overall, shrunk)


def _folds(encoder: TargetEncoder, kind: str) -> Folds:
    cv = encoder.cv
    is_count = isinstance(cv, Integral)
    source = encoder if is_count else cv
    state = getattr(source, "random_state", None)
    seed = None
    # scikit-learn 1.9 leaves shuffle and random_state at the word "deprecated".
    if state is not None and not isinstance(state, str):
        seed = int(check_random_state(deepcopy(state)).randint(2**31 - 1))
    stratify = kind != "continuous" and not isinstance(cv, KFold)
    count = int(cv if is_count else cv.n_splits)
    return Folds(count, bool(getattr(source, "shuffle", True)), stratify, seed)
