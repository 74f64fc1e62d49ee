"""What becomes of a file's columns that look like identifiers or free text.

A site blanks those that a step would read, before anything is sent, so no total can hold them.
Sites may disagree, so a fit first asks which columns any of them has withheld.
"""

import warnings
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import pandas as pd

from fedps.csvfiles.names import argument
from fedps.describing.cells import holds_dates
from fedps.describing.identifiers import (
    MIN_IDENTIFIERS,
    is_named_as_identifier,
    looks_like_identifier,
    may_be_named_as_identifier,
)
from fedps.describing.screening import is_among
from fedps.protocol.schema import quoted
from fedps.recipes.steps import chooses_by_position, first_to_name, is_read, steps_naming

StepTables = Sequence[Mapping[str, Any]]

_AT_SITES = "list it under keep in every site's own file"


def how_to_keep(names: Sequence[str], deployed: bool) -> str:
    return _AT_SITES if deployed else f"pass --keep {argument(*names)}"


def warn_of_left_out(names: Sequence[str], deployed: bool) -> None:
    for name in names:
        warnings.warn(
            f"column {quoted([name])} looks like an identifier or free text, so it is left out. "
            f"To use it, {how_to_keep([name], deployed)}.",
            stacklevel=2,
        )


def withheld_from_fit(X: pd.DataFrame, steps: StepTables, deployed: bool) -> list[str]:
    """The identifiers among X's columns that some step would read. No steps mean the default."""
    withheld = []
    for name, column in X.items():
        is_text = column.dtype == object
        if not is_read(steps, name, is_text):
            continue
        if not (looks_like_identifier(name, column) or _are_unique_dates(column)):
            continue
        naming = steps_naming(steps, name)
        if not naming and not chooses_by_position(steps):
            withheld.append(name)
            continue
        # Whoever names a column of numbers wants it. But a site does not take the recipe's word.
        is_wanted = any(use != "drop" for use in naming) and not is_text and not deployed
        if not is_wanted or first_to_name(steps, name):
            how = "by name" if naming else "or others by position"
            raise ValueError(
                f'column "{name}" looks like an identifier or free text, and the steps choose it '
                f"{how}. Take it out of the steps and list it under drop in [read]. If its values "
                f"may be public, {how_to_keep([name], deployed)}."
            )
    return withheld


def _are_unique_dates(column: pd.Series) -> bool:
    """As text, each date would be a category."""
    if not holds_dates(column):
        return False
    n_distinct = column.nunique()
    return bool(n_distinct >= MIN_IDENTIFIERS and n_distinct > column.count() / 2)


def withheld_under_noise(
    names: Collection[str], steps: StepTables, keep: Collection[str]
) -> list[str]:
    """Under DP no row may decide, so only a column's name can mark it."""
    if chooses_by_position(steps):
        return []
    return [
        name
        for name in names
        if is_named_as_identifier(name) and not is_among(name, keep)
        if is_read(steps, name, is_text=False)
    ]


def check_target(name: str, y: Any, deployed: bool) -> None:
    """A target cannot be left out. One of numbers is a quantity, unless its name tells."""
    if y.dtype != object and not may_be_named_as_identifier(name):
        return
    if looks_like_identifier(name, y):
        raise ValueError(
            f'the target "{name}" looks like an identifier or free text, and every party would see '
            f"its values. Name another --target. If they may be public, "
            f"{how_to_keep([name], deployed)}."
        )


def require_columns_left(names: Collection[Any], left_out: Sequence[str], deployed: bool) -> None:
    if left_out and all(name in left_out for name in names):
        raise ValueError(
            f"no column is left to fit, since {quoted(left_out)} looks like an identifier or free "
            f"text. To use it, {how_to_keep(left_out, deployed)}."
        )
