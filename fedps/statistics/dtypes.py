"""The dtype that scikit-learn would give each pooled column's categories."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import scipy.sparse as sp

from fedps.protocol.requests import FlagQuery, flags
from fedps.protocol.rows import Rows
from fedps.protocol.steps import Steps
from fedps.statistics.names import column_values, distinct

if TYPE_CHECKING:
    from fedps.table import Table

# NumPy's codes. A column of objects also reports the kinds of number that it holds.
_CODES = "bifMUO"
_NUMBERS = {"b": (bool, np.bool_), "i": (int, np.integer), "f": (float, np.floating)}


class ValueTypeFlags(FlagQuery):
    reveals = "which types each column has at some client"

    width: int

    @property
    def length(self) -> int:
        return self.width * len(_CODES)

    def local(self, rows: Rows) -> np.ndarray:
        present = np.zeros((self.width, len(_CODES)), dtype=bool)
        for position in range(self.width if len(rows) else 0):
            dtype = rows.X.dtype if sp.issparse(rows.X) else column_values(rows, position).dtype
            codes = {dtype.kind.replace("u", "i").replace("T", "O")}
            if dtype.kind == "O":
                codes |= {_code(kind) for kind in set(map(type, distinct(rows, position)[0]))}
            present[position] = [code in codes for code in _CODES]
        return flags(present)


def _code(kind: type) -> str:
    return next((code for code, kinds in _NUMBERS.items() if issubclass(kind, kinds)), "O")


@dataclass(frozen=True)
class ValueType:
    """The `codes` that a column has at some client."""

    codes: frozenset[str]

    @property
    def is_number(self) -> bool:
        return bool(self.codes) and self.codes <= set(_NUMBERS)

    def array(self, values: Sequence[Any]) -> np.ndarray:
        """Values, which may have lost their type on the way, in the pooled column's dtype."""
        if self.codes == {"M"}:
            times = [np.datetime64("NaT") if value != value else value for value in values]
            return np.array(times, dtype="datetime64")
        if self.codes == {"U"}:
            return np.array(values, dtype=str)
        if not self.is_number:
            return objects(self._retyped(values))
        if "f" in self.codes:
            return np.array(values, dtype=np.float64)
        if "i" not in self.codes:
            return np.array(values, dtype=bool)
        if max(values, default=0) < 2**63:
            return np.array(values, dtype=np.int64)
        return np.array(values, dtype=np.uint64 if min(values) >= 0 else np.float64)

    def _retyped(self, values: Sequence[Any]) -> Sequence[Any]:
        if "i" in self.codes or not self.codes.intersection(_NUMBERS):
            return values
        truths = (0, 1) if "b" in self.codes else ()
        return [v if type(v) is not int else bool(v) if v in truths else float(v) for v in values]


def objects(values: Sequence[Any]) -> np.ndarray:
    return np.fromiter(values, dtype=object, count=len(values))


def pooled_value_types(table: "Table") -> Steps[list[ValueType]]:
    totals = yield from table.ask(ValueTypeFlags(table.width))
    return [
        ValueType(frozenset(code for code, seen in zip(_CODES, row, strict=True) if seen))
        for row in totals.reshape(table.width, len(_CODES)).tolist()
    ]
