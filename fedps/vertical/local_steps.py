"""Steps that scikit-learn fits where their columns live. No statistic is sent."""

import copy
import re
import warnings
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp
from sklearn.base import OneToOneFeatureMixin
from sklearn.feature_selection import VarianceThreshold
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils import get_tags
from sklearn.utils.validation import has_fit_parameter

from fedps.core.views import wide_copy
from fedps.protocol.frames import to_pandas
from fedps.protocol.schema import Label
from fedps.protocol.steps import Steps, done
from fedps.registry import declaration_of, has_trait
from fedps.sklearn_compat.private import effective_output
from fedps.storage.documents import dumps, loads
from fedps.vertical.columns import Columns, Learned, places_of
from fedps.vertical.part import LocalTask, Order, Part, PartView
from fedps.vertical.sharing import weights_of

_MARK = re.compile("\ue000([0-9]+)\ue000")


def is_per_column(step: Any) -> bool:
    return has_trait(step, "by_column")


def is_one_to_one(step: Any) -> bool:
    return is_per_column(step) and isinstance(step, OneToOneFeatureMixin | FunctionTransformer)


def per_column_options(step: Any) -> dict[str, tuple[Any, int]]:
    """The options that have an entry for each column, with the axis along which they do."""
    options = {}
    for name, axis in declaration_of(step).column_options.items():
        value = getattr(step, name)
        if value is not None and not np.isscalar(value):
            options[name] = value, axis
    return options


def fit_locally(step: Any, table: Columns) -> Steps[Learned]:
    """For a per-column step, or one whose columns are all at one client."""
    places: dict[str, list[int]] = {name: [] for name in table.clients}
    if options := per_column_options(step):
        owners = yield from table.find_owners()
        for name, (value, axis) in options.items():
            entries = np.atleast_2d(value).T if axis else value
            if len(entries) != len(owners):
                raise ValueError(
                    f"{table.step} has {name} for {len(entries)} columns, and its input has "
                    f"{len(owners)} across the clients"
                )
        places = {name: places_of(name, owners) for name in table.clients}
    unfitted = dumps(step, table.path)
    yield from table.tell({n: FitOwnColumns(table.path, unfitted, places[n]) for n in places})
    return Learned({"transform": partial(_apply, step)})


def _apply(step: Any, table: Columns) -> Steps[Columns]:
    pandas = effective_output(step) != "default"
    output = table.derive(LocalOutput(table.path, pandas))
    if is_one_to_one(step):
        output = replace(output, owners=table.owners, names=table.names if pandas else None)
    return done(output)


def keep_estimator(part: Part, path: str, estimator: Any) -> None:
    part.site.kept.setdefault("estimators", {})[path] = estimator


def kept_estimator(kept: dict[str, Any], path: str) -> Any:
    return kept.get("estimators", {}).get(path)


class FitOwnColumns(LocalTask, tag="fedps/fit-own-columns"):
    """`places` are the client's entries in the options that have one for each column."""

    path: str
    unfitted: bytes
    places: list[int]

    def do(self, part: Part) -> None:
        step = loads(self.unfitted, part.site.code)
        if declaration_of(step).reads_labels:
            if part.y is not None:
                keep_estimator(part, self.path, _attempt(part, step, step.fit, part.y))
            return
        if not part.width:
            return
        self._adapt(step)
        X = _input(step, part.X)
        weights = weights_of(part)
        takes_weights = weights is not None and has_fit_parameter(step, "sample_weight")
        extras = {"sample_weight": weights} if takes_weights else {}
        # scikit-learn refuses to transform no rows, so this one will stand in for them.
        part.site.kept[f"example/{self.path}"] = X[:1].copy()
        if declaration_of(step).cross_fits:
            part.notes["fitted", self.path] = to_pandas(
                _attempt(part, step, step.fit_transform, X, part.y)
            )
        elif type(step) is VarianceThreshold:
            _attempt(part, step, partial(_fit_selector, step), X)
        else:
            y = [part.y] if declaration_of(step).needs_target else []
            _attempt(part, step, partial(step.fit, **extras), X, *y)
        keep_estimator(part, self.path, step)

    def _adapt(self, step: Any) -> None:
        for name, (value, axis) in per_column_options(step).items():
            if axis:
                setattr(step, name, np.asarray(value)[:, self.places])
            else:
                setattr(step, name, [value[j] for j in self.places])
        if hasattr(step, "subsample"):
            step.subsample = None


def _fit_selector(selector: Any, X: Any) -> None:
    try:
        selector.fit(X)
    except ValueError:
        # It refuses to drop every column, but other clients' may remain.
        if not hasattr(selector, "variances_"):
            raise


def _input(step: Any, X: Any) -> Any:
    # A client's share of a ColumnTransformer's output can be sparse where the whole is dense.
    if sp.issparse(X) and not get_tags(step).input_tags.sparse:
        X = X.toarray()
    return wide_copy(X)


def _attempt(part: Part, step: Any, method: Any, *arguments: Any) -> Any:
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "No features were selected")
            return method(*arguments)
    except (TypeError, ValueError) as error:
        if "infinity" in str(error) or "convert string to float" in str(error):
            # This error names the column.
            part.numbers()
        raise ValueError(f'client "{part.client}", {type(step).__name__}: {error}') from error


class LocalOutput(PartView, tag="fedps/local-output"):
    path: str
    pandas: bool

    def make(self, part: Part, *others: Part) -> Part:
        step = kept_estimator(part.site.kept, self.path)
        if step is None:
            return part.nothing(self.pandas)
        X = part.notes.get(("fitted", self.path))
        if X is None:
            X = self._transform(step, part)
        if X.shape[0] != len(part):
            raise ValueError(f'client "{part.client}": {type(step).__name__} changed the row count')
        width = X.shape[1] if X.ndim > 1 else 1
        labels = _labels(step, part, X, width)
        if isinstance(X, pd.DataFrame):
            X = X.set_axis(labels, axis=1)
        return part.becomes(X, labels, _order(step, part, width))

    def _transform(self, step: Any, part: Part) -> Any:
        rows = part.X if len(part) else part.site.kept[f"example/{self.path}"]
        X = to_pandas(_attempt(part, step, step.transform, _input(step, rows)))
        if not hasattr(X, "shape"):
            X = np.asarray(X)
        return X if len(part) else X[:0]


def _labels(step: Any, part: Part, X: Any, width: int) -> Sequence[Label]:
    if hasattr(step, "get_feature_names_out"):
        names = getattr(step, "feature_names_in_", part.names)
        return [str(name) for name in step.get_feature_names_out(names)]
    if is_one_to_one(step):
        return part.labels
    return X.columns.tolist() if isinstance(X, pd.DataFrame) else range(width)


def _order(step: Any, part: Part, width: int) -> Sequence[Order]:
    if is_one_to_one(step):
        return part.order
    if not is_per_column(step):
        return [(j,) for j in range(width)]
    # The names that it would give to marked columns show where each output comes from.
    marked = copy.copy(step)
    vars(marked).pop("feature_names_in_", None)
    marked.feature_name_combiner = "concat"
    names = marked.get_feature_names_out([f"\ue000{j}\ue000" for j in range(part.width)])
    marks = [mark for mark in map(_MARK.search, names) if mark is not None]
    if len(marks) != width:
        raise ValueError(
            f"{type(step).__name__} is declared by_column, so get_feature_names_out must put an "
            f"input column's name into the name of each output"
        )
    order = []
    for position, mark in enumerate(marks):
        # Indicators have a prefix, and come after all other columns.
        group = 1 if mark.start() > 0 else 0
        order.append((group, *part.order[int(mark[1])], position))
    return order
