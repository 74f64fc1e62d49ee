"""What travels to a deployed site beside each protocol message, and how types are agreed."""

from typing import Literal

import msgspec

from fedps.core.column_types import Trait
from fedps.core.table import Table
from fedps.csvfiles.columns import ColumnType
from fedps.protocol.rows import Rows
from fedps.protocol.steps import Steps
from fedps.recipes.recipe import Recipe
from fedps.statistics.categories.column_types import TraitFlags

# The key under which a site's DataFrame carries the types that its reader found.
TYPES = "fedps-types"

Task = Literal["describe", "fit", "score"]

TRAITS: dict[ColumnType | None, Trait] = {
    "number": Trait.FLOAT,
    "text": Trait.OBJECT,
    "code": Trait.FIXED_TEXT,
    None: Trait(0),
}


class SiteEnvelope(msgspec.Struct, frozen=True, array_like=True):
    """`recipe` tells a site without a copy how to read its file. `types` come once agreed."""

    version: Literal[2]
    message: bytes
    recipe: Recipe | None
    types: dict[str, ColumnType]
    task: Task = "fit"


class FileTraits(TraitFlags, tag="fedps/file-traits"):
    reveals = "which columns some site reads as numbers, and which as text"

    def own(self, rows: Rows) -> list[Trait]:
        return [TRAITS[rows.X.attrs[TYPES][name]] for name in rows.labels]


def file_type(traits: Trait) -> ColumnType | None:
    """How every site is to read a column, or None if it is numbers at some and text at others."""
    if not traits & (Trait.OBJECT | Trait.FIXED_TEXT):
        return "number"
    return None if Trait.FLOAT in traits else "code" if Trait.FIXED_TEXT in traits else "text"


def pooled_types(table: Table) -> Steps[dict[str, ColumnType]]:
    types: dict[str, ColumnType] = {}
    pooled = yield from FileTraits(table.width).pooled(table)
    for name, kind in zip(table.labels, map(file_type, pooled), strict=True):
        if kind is None:
            raise ValueError(
                f'column "{name}" is numeric at some sites and text at others. List it under '
                f"text or numeric in the recipe's [read] table."
            )
        types[str(name)] = kind
    return types
