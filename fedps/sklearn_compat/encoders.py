"""The private names of scikit-learn's encoders and imputers that FedPS relies on."""

import warnings
from collections.abc import Sequence
from copy import copy
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.impute import SimpleImputer
from sklearn.preprocessing import KBinsDiscretizer, OneHotEncoder, OrdinalEncoder

Indices = list[np.ndarray | None]


def groups_infrequent(encoder: Any) -> bool:
    return encoder.min_frequency is not None or encoder.max_categories is not None


def find_infrequent(
    encoder: Any, categories: list[np.ndarray], counts: list[np.ndarray], n_rows: int
) -> Indices:
    """The positions of each column's infrequent categories, by scikit-learn's own rule."""
    probe = clone(encoder)
    probe.categories_ = categories
    probe._fit_infrequent_category_mapping(n_rows, counts, _missing_indices(probe))
    return infrequent_of(probe)


def infrequent_of(encoder: Any) -> Indices:
    return list(encoder._infrequent_indices)


def complete_encoder(
    encoder: Any, infrequent: Indices | None, undropped: Sequence[int] = ()
) -> None:
    """Derive the rest of an encoder's state from its `categories_`.

    The `undropped` columns keep every category, whatever `drop` says.
    """
    encoder._infrequent_enabled = infrequent is not None
    if infrequent is not None:
        # Made-up counts, which scikit-learn's own rule turns into just these groups.
        counts = [np.full(len(values), 2) for values in encoder.categories_]
        for column, rare in zip(counts, infrequent, strict=True):
            if rare is not None:
                column[rare] = 1
        options = encoder.min_frequency, encoder.max_categories
        encoder.min_frequency, encoder.max_categories = 2, None
        encoder._fit_infrequent_category_mapping(0, counts, _missing_indices(encoder))
        encoder.min_frequency, encoder.max_categories = options
    if isinstance(encoder, OrdinalEncoder):
        encoder._missing_indices = _missing_indices(encoder)
    if isinstance(encoder, OneHotEncoder):
        try:
            _set_drop(encoder, undropped)
        except AttributeError:
            # scikit-learn fails while wording this error, if the category is text.
            raise ValueError("OneHotEncoder cannot drop a category that is infrequent") from None
        encoder._n_features_outs = encoder._compute_n_features_outs()


def _set_drop(encoder: OneHotEncoder, undropped: Sequence[int]) -> None:
    if not undropped:
        encoder._set_drop_idx()
        return
    # scikit-learn cannot skip a column, and the value to drop from one may have folded.
    probe = copy(encoder)
    columns = range(len(encoder.categories_))
    rest = [j for j in columns if j not in undropped]
    probe.categories_ = [encoder.categories_[j] for j in rest]
    if not isinstance(encoder.drop, str):
        probe.drop = [encoder.drop[j] for j in rest]
    if encoder._infrequent_enabled:
        mappings = encoder._default_to_infrequent_mappings
        probe._default_to_infrequent_mappings = [mappings[j] for j in rest]
        probe._infrequent_indices = [encoder._infrequent_indices[j] for j in rest]
    probe._set_drop_idx()
    for attribute in ("drop_idx_", "_drop_idx_after_grouping"):
        indices = np.full(len(columns), None)
        indices[rest] = getattr(probe, attribute)
        setattr(encoder, attribute, indices)
    encoder._undropped = list(undropped)


def undropped_of(encoder: Any) -> list[int]:
    # A later fit by scikit-learn itself leaves the attribute behind.
    indices = getattr(encoder, "drop_idx_", None)
    if indices is None:
        return []
    marked = getattr(encoder, "_undropped", ())
    return [j for j, index in enumerate(indices) if index is None and j in marked]


def ends_in_nan(values: np.ndarray) -> bool:
    return isinstance(values[-1], float | np.floating) and bool(np.isnan(values[-1]))


def _missing_indices(encoder: Any) -> dict[int, int]:
    if not isinstance(encoder, OrdinalEncoder):
        return {}
    return {j: len(v) - 1 for j, v in enumerate(encoder.categories_) if ends_in_nan(v)}


def complete_multi_label(binarizer: Any) -> None:
    binarizer._cached_dict = None


def complete_indicator(indicator: Any, takes_masks: bool) -> None:
    indicator._precomputed = takes_masks
    indicator._n_features = indicator.n_features_in_


def imputer_dtype(imputer: Any) -> np.dtype:
    return imputer._fit_dtype


@cache
def constant_drops_empty_columns() -> bool:
    """It does from scikit-learn 1.8 on."""
    with warnings.catch_warnings(action="ignore"):
        return SimpleImputer(strategy="constant").fit_transform([[np.nan, 0]]).shape[1] == 1


def complete_imputer(imputer: Any, dtype: np.dtype) -> None:
    imputer._fit_dtype = imputer._fill_dtype = dtype
    if imputer.strategy != "constant" or constant_drops_empty_columns():
        return
    fills_with_nan = imputer.fill_value is not None and pd.isna(imputer.fill_value)
    if pd.isna(imputer.statistics_).any() and not fills_with_nan:
        raise ValueError(
            "this SimpleImputer drops an empty column, which a constant strategy does only from "
            "scikit-learn 1.8 on. Upgrade, or fit with keep_empty_features=True."
        )
    imputer.statistics_ = imputer.statistics_.astype(dtype)


def attach_encoder(binner: KBinsDiscretizer) -> None:
    """Give a discretizer that has its `n_bins_` the encoder that one-hot output goes through."""
    if binner.encode != "ordinal":
        encoder = OneHotEncoder(
            categories=[np.arange(count) for count in binner.n_bins_],
            sparse_output=binner.encode == "onehot",
            dtype=binner.dtype or np.float64,
        )
        binner._encoder = encoder.fit(np.zeros((1, len(binner.n_bins_))))
