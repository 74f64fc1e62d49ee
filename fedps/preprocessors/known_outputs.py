"""Run a fitted ColumnTransformer on branch outputs that are already known."""

from typing import Any

import numpy as np
from sklearn.compose import ColumnTransformer
from sklearn.preprocessing import FunctionTransformer

from fedps.protocol.schema import Schema


def trial_output(fitted: ColumnTransformer, schema: Schema, outputs: dict[str, Schema]) -> Schema:
    """What `fitted` makes of branch outputs of these shapes. It runs none of the user's code."""
    blanks = {name: own.wrap(np.zeros((1, own.width))) for name, own in outputs.items()}
    example = schema.wrap(np.zeros((1, schema.width)))
    return Schema.of(with_outputs(fitted, blanks).transform(example))


def with_outputs(fitted: ColumnTransformer, outputs: dict[str, Any]) -> ColumnTransformer:
    twin = ColumnTransformer([])
    vars(twin).update(vars(fitted), n_jobs=None)
    twin.transformers_ = [
        (name, _Replay(branch, outputs[name]) if name in outputs else branch, selection)
        for name, branch, selection in fitted.transformers_
    ]
    return twin


class _Replay:
    """A branch whose output is already known."""

    def __init__(self, branch: Any, output: Any) -> None:
        self._branch, self._output = branch, output

    def transform(self, X: Any) -> Any:
        is_passthrough = isinstance(self._branch, FunctionTransformer) and not self._branch.func
        return self._branch.transform(X) if is_passthrough else self._output

    def __getattr__(self, name: str) -> Any:
        return getattr(self._branch, name)
