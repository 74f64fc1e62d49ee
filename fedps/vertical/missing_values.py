"""What the two imputers share at a client: finding its gaps, and shaping its output."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from fedps.sklearn_compat.private import effective_output
from fedps.vertical.part import Part


def marked(part: Part, imputer: Any) -> np.ndarray:
    """A copy of the client's columns, with NaN for each gap."""
    if pd.isna(imputer.missing_values):
        return part.dense(complete=False).copy()
    X = part.dense()
    return np.where(imputer.missing_values == X, np.nan, X)


@dataclass(frozen=True)
class Shape:
    """Masks over a client's columns. `empty` ones had no value in the fit."""

    empty: np.ndarray
    kept: np.ndarray
    indicated: np.ndarray
    pandas: bool

    @classmethod
    def of(cls, imputer: Any, X: np.ndarray) -> Self:
        gaps = np.isnan(X)
        empty = gaps.all(axis=0)
        indicated = gaps.any(axis=0) & imputer.add_indicator
        kept = ~empty | imputer.keep_empty_features
        return cls(empty, kept, indicated, effective_output(imputer) != "default")

    def output(self, part: Part, filled: np.ndarray, gaps: np.ndarray) -> Part:
        """Both arrays have all of the client's columns."""
        kept, indicated = (np.flatnonzero(mask).tolist() for mask in (self.kept, self.indicated))
        names = part.names
        return part.output(
            np.hstack([filled[:, kept], gaps[:, indicated]]),
            [names[j] for j in kept] + [f"missingindicator_{names[j]}" for j in indicated],
            [(0, *part.order[j]) for j in kept] + [(1, *part.order[j]) for j in indicated],
            self.pandas,
        )
