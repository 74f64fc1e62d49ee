"""Keep the column names that pass between a Pipeline's steps the same under every scikit-learn.

If a branch cannot name its output, a ColumnTransformer's pandas columns are `branch__column` in
1.6 and `tmp_col_name_0_0` in 1.9. A FeatureUnion's are `column` in 1.6 and `branch__column` in
1.10. The next step accepts only the names that it was fitted on.
"""

from typing import Any

from sklearn.compose import ColumnTransformer
from sklearn.pipeline import FeatureUnion

from fedps.protocol.schema import Label, Schema
from fedps.sklearn_compat.known_outputs import trial_output


def keep_names(source: Any, reader: Any) -> None:
    """Have the step `source` give the names that the next step, `reader`, was fitted on."""
    names = getattr(reader, "feature_names_in_", None)
    has_branches = isinstance(source, ColumnTransformer | FeatureUnion)
    if names is None or not has_branches or _can_name(source):
        return
    is_union = isinstance(source, FeatureUnion)
    if is_union or _are_numbered(names) != _are_numbered(_names_here(source)):
        source.get_feature_names_out = _KeptNames(source, names)


def _can_name(transformer: Any) -> bool:
    try:
        transformer.get_feature_names_out()
    except AttributeError:
        return False
    return True


def _are_numbered(names: Any) -> bool:
    return all(name.startswith("tmp_col_name_") for name in names)


def _names_here(transformer: ColumnTransformer) -> tuple[Label, ...]:
    outputs = {}
    for branch, place in transformer.output_indices_.items():
        names = tuple(f"trial_{index}" for index in range(place.start, place.stop))
        if names:
            outputs[branch] = Schema(len(names), names)
    return trial_output(transformer, Schema.from_attributes(vars(transformer)), outputs).names or ()


class _KeptNames:
    """Stands in for `get_feature_names_out` until the transformer is fitted again."""

    def __init__(self, transformer: Any, names: Any) -> None:
        self._transformer = transformer
        self._mark = _mark_of_fit(transformer)
        self._names = names

    def __call__(self, input_features: Any = None) -> Any:
        if _mark_of_fit(self._transformer) is self._mark:
            return self._names.copy()
        return type(self._transformer).get_feature_names_out(self._transformer, input_features)


def _mark_of_fit(transformer: Any) -> Any:
    """An object that fitting again replaces."""
    if isinstance(transformer, ColumnTransformer):
        return transformer.transformers_
    # A FeatureUnion refits its branches in place, and replaces only their entries.
    return transformer.transformer_list[0]
