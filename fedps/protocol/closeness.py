"""Whether two parties' values differ only as floats do between processors.

A tolerance is a channel: a server that moves an edge by one ulp moves a row across it. So values
are compared bit for bit, but for those listed here, which pass through LAPACK, BLAS or libm.

Two kinds of comparison are `lenient` with every float but a category. A user's estimator or query
cannot be listed here. And under DP each client guards its own ε, whatever values it is sent.
"""

from collections.abc import Callable, Iterator
from typing import Any

import msgspec
import numpy as np

from fedps.protocol.requests import Packed, unpack_any

RELATIVE = 1e-7
# Cancellation leaves an error in proportion to the largest value beside the result.
_OF_LARGEST = 1e-9
# Or a column of timestamps would let a server move the numbers of every column beside it.
_MOST_SLACK = 1e-6
# A position's size says nothing of its column's spread, so it earns room only for its rounding.
_OF_POSITION = 1e-13

_ROUNDED_ATTRIBUTES = {
    *("coef_", "intercept_", "coefs_", "intercepts_", "singular_"),
    *("alpha_", "lambda_", "sigma_", "scores_", "pvalues_"),
    *("cluster_centers_", "inertia_", "lambdas_"),
}
_ROUNDED_FIELDS = {
    "fedps/cluster-sums": {"centres"},
    "fedps/gradient-sum": {"weights", "rate"},
    "fedps/likelihood-sums": {"centres", "log_units", "exponents"},
    "fedps/newton-sums": {"centre", "scale", "theta"},
    "fedps/refilled": {"posterior"},
    "fedps/sifted": {"rates"},
}
_POSITIONS = {
    *("mean_", "center_", "statistics_", "data_min_", "data_max_", "bin_edges_", "quantiles_"),
    *("intercept_", "intercepts_", "cluster_centers_", "centre", "centres", "offset"),
}
_NEVER_ROUNDED = {"options", "categories_", "classes_"}


def are_close(own: Any, other: Any, floor: float | None = None) -> bool:
    """For floats and their arrays. `floor` is an error that any entry may have."""
    own, other = np.asarray(own, np.float64), np.asarray(other, np.float64)
    if floor is None:
        floor = _slack(_largest(own))
    with np.errstate(all="ignore"):
        return own.shape == other.shape and np.allclose(other, own, RELATIVE, floor, True)


def _are_near(own: Any, other: Any, floor: float | None = None) -> bool:
    """`are_close` for positions along a column, such as means."""
    own, other = np.asarray(own, np.float64), np.asarray(other, np.float64)
    if not are_close(own, other, floor):
        return False
    with np.errstate(all="ignore"):
        return np.allclose(other, own, _OF_POSITION, _MOST_SLACK, True)


def are_alike(own: Any, other: Any, lenient: bool = False, name: str = "") -> bool:
    """For requests and messages. `name` is that of the field that holds the values."""
    if type(own) is not type(other):
        return False
    if isinstance(own, Packed):
        return own == other or _requests_agree(own, other, lenient)
    if isinstance(own, msgspec.Struct):
        fields = zip(own.__struct_fields__, _fields(own), _fields(other), strict=True)
        return all(are_alike(a, b, lenient, field) for field, a, b in fields)
    if isinstance(own, tuple | list):
        pairs = zip(own, other, strict=False)
        return len(own) == len(other) and all(are_alike(a, b, lenient, name) for a, b in pairs)
    if isinstance(own, np.ndarray) and own.dtype != other.dtype:
        return False
    if isinstance(own, np.ndarray | float):
        if lenient and np.asarray(own).dtype.kind == "f":
            return _comparison_for(name)(own, other, None)
        return np.array_equal(own, other, equal_nan=True)
    if lenient and isinstance(own, bytes) and own != other and own.startswith(b'{"format"'):
        return documents_agree(own, other, lenient=True)
    return bool(own == other)


def _requests_agree(own: Packed, other: Packed, lenient: bool) -> bool:
    if own.type != other.type:
        return False
    is_custom = not own.type.startswith("fedps/")
    rounded = _ROUNDED_FIELDS.get(own.type, ())
    ours, theirs = unpack_any(own), unpack_any(other)
    fields = zip(ours.__struct_fields__, _fields(ours), _fields(theirs), strict=True)
    return all(
        are_alike(a, b, lenient or is_custom or field in rounded, field) for field, a, b in fields
    )


def documents_agree(
    own: bytes, other: bytes, by_column: bool = False, lenient: bool = False
) -> bool:
    """For fitted steps. If it works `by_column`, one column's size says nothing of another's."""

    def agree(a: Any, b: Any, name: str, floor: float) -> bool:
        """`name` is that of the innermost fitted attribute that holds the values."""
        if type(a) is not type(b):
            return False
        if name in _NEVER_ROUNDED:
            # As text, since Python holds 1, 1.0 and True to be equal.
            return msgspec.json.encode(a) == msgspec.json.encode(b)
        if isinstance(a, dict):
            if a.get("type") == "array" and not by_column:
                floor = _slack(_largest([*_floats_in(a)]))
            return a.keys() == b.keys() and all(
                agree(a[key], b[key], key if _is_attribute(key) else name, floor) for key in a
            )
        if isinstance(a, list):
            pairs = zip(a, b, strict=False)
            return len(a) == len(b) and all(agree(x, y, name, floor) for x, y in pairs)
        if a == b:
            return True
        if isinstance(a, float) and (lenient or name in _ROUNDED_ATTRIBUTES):
            return _comparison_for(name)(a, b, floor)
        return False

    try:
        ours, theirs = map(msgspec.json.decode, (own, other))
    except (msgspec.DecodeError, RecursionError):
        return False
    floor = 0 if by_column else _slack(1e-3 * _largest([*_floats_in(ours)]))
    return agree(ours, theirs, "", floor)


def _comparison_for(name: str) -> Callable[[Any, Any, float | None], bool]:
    return _are_near if name in _POSITIONS else are_close


def _is_attribute(key: str) -> bool:
    return key.endswith("_") or key == "options"


def _floats_in(node: Any) -> Iterator[float]:
    if isinstance(node, float):
        yield node
    elif isinstance(node, dict | list):
        for part in node.values() if isinstance(node, dict) else node:
            yield from _floats_in(part)


def _fields(struct: msgspec.Struct) -> tuple[Any, ...]:
    return msgspec.structs.astuple(struct)


def _largest(values: Any) -> float:
    return float(np.abs(values).max(initial=0, where=np.isfinite(values)))


def _slack(largest: float) -> float:
    return min(_OF_LARGEST * largest, _MOST_SLACK)
