"""Category values as bytes. Equal values get equal names, whatever type a client stores them in.

If 1 and 1.0 had different names, a total would set apart the clients whose column is float, and
those are the ones with a missing value.
"""

import struct
from decimal import MAX_PREC, Context, Decimal
from typing import Any

import msgspec
import numpy as np
import pandas as pd

from fedps.storage.values import scalar_from, scalar_parts
from privacy import ProtocolError

NAN, NONE, NA = b"n", b"0", b"a"

_FLOATS = (float, np.floating)
_NUMBERS = (*_FLOATS, int, np.integer, np.bool_)


def name_of(value: Any) -> bytes:
    """Raises TypeError for a value that is not text, a number, a time, a band or missing."""
    if type(value) is int:
        return b"i" + value.to_bytes(value.bit_length() // 8 + 1, "little", signed=True)
    if isinstance(value, str):
        return b"s" + value.encode()
    if isinstance(value, _FLOATS) and not float(value).is_integer():
        return NAN if value != value else b"f" + struct.pack("<d", value)
    if isinstance(value, np.datetime64 | np.timedelta64):
        is_date = isinstance(value, np.datetime64)
        return (
            NAN if np.isnat(value) else name_of((pd.Timestamp if is_date else pd.Timedelta)(value))
        )
    if isinstance(value, _NUMBERS):
        return name_of(int(value))
    if value is None or value is pd.NA:
        return NONE if value is None else NA
    if isinstance(value, Decimal) and value.is_finite():
        value = value.normalize(Context(prec=MAX_PREC))
    if (parts := scalar_parts(value)) is not None:
        return b"o" + msgspec.msgpack.encode([name_of(part) for part in parts])
    raise TypeError(f"{type(value).__name__} values cannot be categories")


def value_of(name: bytes) -> Any:
    tag, body = name[:1], name[1:]
    try:
        match tag:
            case b"s":
                return body.decode()
            case b"i":
                return int.from_bytes(body, "little", signed=True)
            case b"f":
                return struct.unpack("<d", body)[0]
            case b"o":
                parts = msgspec.msgpack.decode(body, type=list[bytes])
                return scalar_from([value_of(part) for part in parts])
        return {NAN: np.nan, NONE: None, NA: pd.NA}[name]
    except (KeyError, ValueError, struct.error, msgspec.DecodeError, RecursionError):
        raise ProtocolError("a client sent a damaged category name") from None


def as_array(column: Any) -> np.ndarray:
    """One column in the array that scikit-learn's encoders would make of it."""
    if not isinstance(column.dtype, np.dtype) and column.dtype.kind in "biuf":
        return column.to_numpy(dtype=np.float64, na_value=np.nan)
    return np.asarray(column)
