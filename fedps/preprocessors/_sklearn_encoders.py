"""The private names of scikit-learn's encoders and imputers that FedPS relies on."""

from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder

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


def complete_encoder(encoder: Any, infrequent: Indices | None) -> None:
    """Derive the rest of an encoder's state from its `categories_`."""
    encoder._infrequent_enabled = infrequent is not None
    if infrequent is not None:
        counts = [np.full(len(values), 2) for values in encoder.categories_]
        for column, rare in zip(counts, infrequent, strict=True):
            column[[] if rare is None else rare] = 1
        options = encoder.min_frequency, encoder.max_categories
        encoder.min_frequency, encoder.max_categories = 2, None
        encoder._fit_infrequent_category_mapping(0, counts, _missing_indices(encoder))
        encoder.min_frequency, encoder.max_categories = options
    if isinstance(encoder, OrdinalEncoder):
        encoder._missing_indices = _missing_indices(encoder)
    if isinstance(encoder, OneHotEncoder):
        try:
            encoder._set_drop_idx()
        except AttributeError:
            # scikit-learn fails while wording this error, if the category is text.
            raise ValueError("OneHotEncoder cannot drop a category that is infrequent") from None
        encoder._n_features_outs = encoder._compute_n_features_outs()


def ends_in_nan(values: np.ndarray) -> bool:
    return isinstance(values[-1], float | np.floating) and bool(np.isnan(values[-1]))


def _missing_indices(encoder: Any) -> dict[int, int]:
    if not isinstance(encoder, OrdinalEncoder):
        return {}
    return {j: len(v) - 1 for j, v in enumerate(encoder.categories_) if ends_in_nan(v)}
