"""The public shape of a table, and the clients' agreement on it."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Annotated, Any

import msgspec
import numpy as np
import pandas as pd
import scipy.sparse as sp

from fedps.protocol.frames import Library, library_of, names_of, to_polars

MAX_COLUMNS = 2**22

# A tuple is a name of several levels, as in a MultiIndex.
Label = str | int | tuple[str | int, ...]


class Schema(msgspec.Struct, frozen=True, array_like=True):
    """`names` is None for an array. `sparse` means that some client's part may be sparse.

    A `flat` table is one column that a ColumnTransformer hands on as a 1-D vector. `library` is
    that of a table with names.
    """

    width: Annotated[int, msgspec.Meta(ge=0, le=MAX_COLUMNS)]
    names: tuple[Label, ...] | None = None
    sparse: bool = False
    flat: bool = False
    library: Library = "pandas"

    @classmethod
    def of(cls, X: Any) -> "Schema":
        if len(X.shape) == 1:
            return cls(1, flat=True)
        if (names := names_of(X)) is None:
            return cls(X.shape[1], sparse=sp.issparse(X))
        return cls(X.shape[1], tuple(names), library=library_of(X) or "pandas")

    @property
    def labels(self) -> tuple[Label, ...]:
        """What to call the columns: their names, or else their positions."""
        return self.names if self.names is not None else tuple(range(self.width))

    def select(self, columns: Sequence[int], flat: bool = False) -> "Schema":
        names = None if self.names is None else tuple(self.names[j] for j in columns)
        return Schema(len(columns), names, self.sparse, flat, self.library)

    def attributes(self) -> dict[str, Any]:
        """What scikit-learn notes about its input when it fits."""
        attributes: dict[str, Any] = {"n_features_in_": self.width}
        if self.names and all(isinstance(name, str) for name in self.names):
            attributes["feature_names_in_"] = np.array(self.names, dtype=object)
        return attributes

    @classmethod
    def from_attributes(cls, attributes: Mapping[str, Any]) -> "Schema":
        width, names = int(attributes["n_features_in_"]), attributes.get("feature_names_in_")
        if not 0 <= width <= MAX_COLUMNS or (names is not None and len(names) != width):
            raise ValueError(f"{width} is not a valid number of columns here")
        return cls(width, None if names is None else tuple(names))

    def wrap(self, values: np.ndarray) -> Any:
        """Rows of values in this table's container, for stand-ins and empty parts."""
        if self.flat:
            column = values[:, 0]
            return column if self.names is None else pd.Series(column, name=self.names[0])
        if self.names is None:
            return values
        frame = pd.DataFrame(values, columns=pd.Index(self.names))
        return to_polars(frame) if self.library == "polars" else frame


def agree(schemas: Mapping[str, Schema], what: str = "table") -> Schema:
    """The one schema of all clients, in the first client's column order."""
    # The commonest shape is the reference, so that the error names the odd one out.
    shapes = {
        client: (schema.width, None if schema.names is None else frozenset(schema.names))
        for client, schema in schemas.items()
    }
    usual = Counter(shapes.values()).most_common(1)[0][0]
    reference = next(client for client, shape in shapes.items() if shape == usual)
    for client, shape in shapes.items():
        if shape != usual:
            raise ValueError(
                _difference(client, schemas[client], reference, schemas[reference], what)
            )
    first = next(iter(schemas.values()))
    sparse = any(schema.sparse for schema in schemas.values())
    libraries = {schema.library for schema in schemas.values()}
    library = first.library if len(libraries) == 1 else "pandas"
    return msgspec.structs.replace(first, sparse=sparse, library=library)


def _difference(client: str, own: Schema, reference: str, other: Schema, what: str) -> str:
    if own.names is None and other.names is None:
        return (
            f'client "{client}" has {own.width} columns in its {what}, and client "{reference}" '
            f"has {other.width}. Give every client the same columns."
        )
    if own.names is None or other.names is None:
        named, bare = (reference, client) if own.names is None else (client, reference)
        return (
            f'client "{named}" has named columns in its {what}, and client "{bare}" has none. '
            f"Give every client a DataFrame, or every client an array."
        )
    ours, theirs = set(own.names), set(other.names)
    faults = []
    if missing := [name for name in other.names if name not in ours]:
        faults.append(f'has no column {quoted(missing)}, which client "{reference}" has')
    if extra := [name for name in own.names if name not in theirs]:
        faults.append(f'has the column {quoted(extra)}, which client "{reference}" lacks')
    return f'client "{client}" {", and ".join(faults)}. Give every client the same columns.'


def quoted(labels: Sequence[Label], most: int = 5) -> str:
    """A short list of columns or clients, for a message."""
    shown = ", ".join(f'"{x}"' if isinstance(x, str) else str(x) for x in labels[:most])
    if len(labels) > most:
        return f"{shown} and {len(labels) - most} more"
    return shown


def printable(text: str) -> str:
    """Text with its control characters spelled out, since names come from other parties."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def counted(count: int, thing: str) -> str:
    """Such as "1 row" or "1,200 rows"."""
    return f"1 {thing}" if count == 1 else f"{count:,} {thing}s"
