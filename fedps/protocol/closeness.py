"""Whether two parties' values differ only as floats do between processors."""

from typing import Any

import msgspec
import numpy as np

from fedps.protocol.requests import Packed, unpack_any

RELATIVE = 1e-7
# Cancellation leaves an error in proportion to the largest value beside the result.
_OF_LARGEST = 1e-9
# Or a column of timestamps would let a server move the numbers of every column beside it.
_MOST_SLACK = 1e-6


def are_close(own: Any, other: Any, floor: float | None = None) -> bool:
    """For floats and their arrays. `floor` is an error that any entry may have."""
    own, other = np.asarray(own, np.float64), np.asarray(other, np.float64)
    if floor is None:
        floor = _slack(np.abs(own).max(initial=0, where=np.isfinite(own)))
    with np.errstate(all="ignore"):
        return own.shape == other.shape and np.allclose(other, own, RELATIVE, floor, True)


def are_alike(own: Any, other: Any) -> bool:
    """For requests: equal in all but the last digits of their floats."""
    if type(own) is not type(other):
        return False
    if isinstance(own, Packed):
        return own == other or (
            own.type == other.type and are_alike(*map(unpack_any, (own, other)))
        )
    if isinstance(own, msgspec.Struct):
        return are_alike(*map(msgspec.structs.astuple, (own, other)))
    if isinstance(own, tuple | list):
        return len(own) == len(other) and all(map(are_alike, own, other))
    if isinstance(own, np.ndarray):
        is_real = own.dtype.kind == "f"
        return own.dtype == other.dtype and (are_close if is_real else np.array_equal)(own, other)
    if isinstance(own, bytes) and own != other and own.startswith(b'{"format"'):
        return documents_agree(own, other)
    return are_close(own, other) if isinstance(own, float) else bool(own == other)


def documents_agree(own: bytes, other: bytes, by_column: bool = False) -> bool:
    """For fitted steps. If it works `by_column`, one column's size says nothing of another's."""

    def floats_in(node: Any) -> list[float]:
        parts = node.values() if isinstance(node, dict) else node if isinstance(node, list) else ()
        return [abs(node)] if isinstance(node, float) else [x for p in parts for x in floats_in(p)]

    def agree(a: Any, b: Any, floor: float) -> bool:
        if type(a) is not type(b):
            return False
        if isinstance(a, dict):
            if a.get("type") == "array" and not by_column:
                floor = _slack(max(floats_in(a), default=0))
            return a.keys() == b.keys() and all(agree(a[key], b[key], floor) for key in a)
        if isinstance(a, list):
            return len(a) == len(b) and all(agree(x, y, floor) for x, y in zip(a, b, strict=True))
        return abs(a - b) <= RELATIVE * abs(a) + floor if isinstance(a, float) else bool(a == b)

    try:
        ours, theirs = map(msgspec.json.decode, (own, other))
    except (msgspec.DecodeError, RecursionError):
        return False
    return agree(ours, theirs, 0 if by_column else _slack(1e-3 * max(floats_in(ours), default=0)))


def _slack(largest: float) -> float:
    return min(_OF_LARGEST * largest, _MOST_SLACK)
