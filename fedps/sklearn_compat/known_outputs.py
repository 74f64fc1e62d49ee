"""Run a fitted composite with other code, or known outputs, in place of its branches."""

import copy
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import FeatureUnion

from fedps.protocol.schema import Schema

Transform = Callable[[Any], Any]


def trial_output(fitted: ColumnTransformer, schema: Schema, outputs: dict[str, Schema]) -> Schema:
    """What `fitted` makes of branch outputs of these shapes. It runs none of the user's code."""
    # scikit-learn's passthrough names its own output.
    passing = {n for n, step, _ in fitted.transformers_ if getattr(step, "func", True) is None}
    blanks = {name: partial(_blank, own) for name, own in outputs.items() if name not in passing}
    return Schema.of(with_branches(fitted, blanks).transform(_blank(schema)))


def _blank(schema: Schema, X: Any = None) -> Any:
    return schema.wrap(np.zeros((1, schema.width)))


def with_branches(
    fitted: ColumnTransformer, transforms: Mapping[str, Transform]
) -> ColumnTransformer:
    """A twin of `fitted` whose branches call these in place of their own `transform`."""
    twin = ColumnTransformer([])
    vars(twin).update(vars(fitted), n_jobs=None)
    twin.transformers_ = [
        (name, _Branch(branch, transforms[name]) if name in transforms else branch, selection)
        for name, branch, selection in fitted.transformers_
    ]
    return twin


def trial_union(fitted: FeatureUnion, schema: Schema, outputs: dict[str, Schema]) -> Schema:
    """`trial_output` for a FeatureUnion."""
    blanks = {name: partial(_blank, own) for name, own in outputs.items()}
    return Schema.of(union_with(fitted, blanks).transform(_blank(schema)))


def union_with(fitted: FeatureUnion, transforms: Mapping[str, Transform]) -> FeatureUnion:
    """`with_branches` for a FeatureUnion."""
    twin = copy.copy(fitted)
    twin.n_jobs = None
    twin.transformer_list = [
        (name, _Branch(branch, transforms[name]) if name in transforms else branch)
        for name, branch in fitted.transformer_list
    ]
    return twin


class _Branch:
    def __init__(self, branch: Any, transform: Transform) -> None:
        self._branch = branch
        self.transform = transform

    def __getattr__(self, name: str) -> Any:
        return getattr(self._branch, name)
