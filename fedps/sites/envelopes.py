"""What travels to a deployed site beside each protocol message."""

from typing import Literal

import msgspec

from fedps.csvfiles.columns import ColumnType
from fedps.recipes.recipe import Recipe

Task = Literal["describe", "fit", "score"]


class SiteEnvelope(msgspec.Struct, frozen=True, array_like=True):
    """`recipe` tells a site without a copy how to read its file. `types` come once agreed."""

    version: Literal[2]
    message: bytes
    recipe: Recipe | None
    types: dict[str, ColumnType]
    task: Task = "fit"
