"""Agreement on column names that differ between sites only in letter case."""

from msgspec.structs import replace

from fedps.csvfiles.names import require_same, respelled
from fedps.protocol.requests import Derivation
from fedps.protocol.rows import Rows
from fedps.protocol.schema import Schema
from fedps.protocol.steps import OWN_TABLE, View
from fedps.sites.envelopes import TYPES
from privacy import ProtocolError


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
    return alike, OWN_TABLE if alike == schemas else View(Spelled(tuple(agreed)), (OWN_TABLE,))
