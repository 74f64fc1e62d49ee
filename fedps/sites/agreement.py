"""How sites agree on their columns: the letter case of names, types, and which are left out."""

from msgspec.structs import replace

from fedps.core.column_types import Trait
from fedps.core.table import Table
from fedps.csvfiles.columns import ColumnType
from fedps.csvfiles.names import require_same, respelled
from fedps.describing.screening import screen
from fedps.protocol.requests import Derivation
from fedps.protocol.rows import Rows
from fedps.protocol.schema import Schema
from fedps.protocol.steps import OWN_TABLE, Steps, View
from fedps.recipes.identifiers import require_columns_left, warn_of_left_out
from fedps.statistics.categories.column_types import TraitFlags
from privacy import ProtocolError

# The key under which a site's DataFrame carries the types that its reader found.
TYPES = "fedps-types"

TRAITS: dict[ColumnType | None, Trait] = {
    "number": Trait.FLOAT,
    "text": Trait.OBJECT,
    "code": Trait.FIXED_TEXT,
    None: Trait(0),
}


class Spelled(Derivation, tag="fedps/spelled"):
    """A site's table, with its columns in the letter case of these names."""

    row_wise = True
    keeps_columns = True

    names: tuple[str, ...]

    def apply(self, rows: Rows, *others: Rows) -> Rows:
        names = respelled(list(rows.X.columns), self.names)
        X = rows.X.set_axis(names, axis=1)
        X.attrs[TYPES] = dict(zip(names, map(rows.X.attrs[TYPES].get, rows.X), strict=True))
        return rows.holding(X, tuple(names))


def spelled_alike(
    schemas: dict[str, Schema], must_agree: bool = True
) -> tuple[dict[str, Schema], View]:
    """Every site's columns as the first to have them spells them, and the table that has those."""
    agreed: dict[str, None] = {}
    tables = {}
    for site, schema in schemas.items():
        own = [name for name in schema.names or () if isinstance(name, str)]
        if len(own) != schema.width:
            raise ProtocolError(f'site "{site}" did not name its columns')
        tables[site] = tuple(respelled(own, agreed))
        agreed.update(dict.fromkeys(tables[site]))
    if must_agree:
        by_site = {f'site "{site}"': names for site, names in tables.items()}
        require_same(by_site, " (in a recipe, list it as drop under [read])")
    alike = {site: replace(schemas[site], names=names) for site, names in tables.items()}
    if alike == schemas:
        return alike, OWN_TABLE
    return alike, View(Spelled(tuple(agreed)), (OWN_TABLE,))


class FileTraits(TraitFlags, tag="fedps/file-traits"):
    reveals = "which columns some site reads as numbers, and which as text"

    def own(self, rows: Rows) -> list[Trait]:
        return [TRAITS[rows.X.attrs[TYPES][name]] for name in rows.labels]


def file_type(traits: Trait) -> ColumnType | None:
    """How every site is to read a column, or None if it is numbers at some and text at others."""
    if not traits & (Trait.OBJECT | Trait.FIXED_TEXT):
        return "number"
    if Trait.FLOAT in traits:
        return None
    return "code" if Trait.FIXED_TEXT in traits else "text"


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


def without_identifiers(types: dict[str, ColumnType], table: Table) -> Steps[Table]:
    """The sites' table less what any of them withholds, which is entered in `types`."""
    findings = yield from screen(table)
    left_out = [str(name) for name in findings.identifiers]
    if not left_out:
        return table
    require_columns_left(table.labels, left_out, deployed=True)
    warn_of_left_out(left_out, deployed=True)
    types.update(dict.fromkeys(left_out, "text"))
    return table.select([j for j, name in enumerate(table.labels) if name not in left_out])
