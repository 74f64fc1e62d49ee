"""Data as JSON. Anything but null, booleans, finite numbers, text and lists is a tagged object."""

import datetime
import math
from collections.abc import Callable
from decimal import Decimal
from typing import Any
from zoneinfo import ZoneInfo

import msgspec
import numpy as np
import pandas as pd

_NON_FINITE = ("nan", "inf", "-inf")
_LARGE = 10_000
_DTYPE_KINDS = "biufUOMm"
_BUILTIN_TYPES = {kind.__name__: kind for kind in (bool, int, float, str, object)}
_ABSTRACT_TYPES = {kind.__name__: kind for kind in (np.number, np.integer, np.floating)}

Convert = Callable[[Any], Any]


class NotData(ValueError):
    """The value is code, or an object that a file cannot hold."""


def encode(value: Any, inner: Convert) -> Any:
    """One level of a value; `inner` encodes what it contains."""
    if isinstance(value, np.ndarray | np.generic):
        return _encode_array(value, inner)
    if value is None or isinstance(value, bool | int | str):
        return value
    if isinstance(value, float):
        return value if math.isfinite(value) else {"type": "float", "value": repr(value)}
    if isinstance(value, list):
        return [inner(item) for item in value]
    if isinstance(value, tuple):
        return {"type": "tuple", "items": [inner(item) for item in value]}
    if isinstance(value, range | pd.Index | pd.Series):
        return inner(list(value))
    if isinstance(value, dict):
        return {"type": "dict", "items": [[inner(k), inner(v)] for k, v in value.items()]}
    if isinstance(value, slice):
        return {"type": "slice", "items": [inner(v) for v in (value.start, value.stop, value.step)]}
    if value is pd.NA:
        return {"type": "NA"}
    if (parts := scalar_parts(value)) is not None:
        return {"type": "value", "items": [inner(part) for part in parts]}
    if isinstance(value, np.dtype) and value.kind in _DTYPE_KINDS:
        return {"type": "dtype", "name": _dtype_name(value)}
    if isinstance(value, type):
        if value in (*_BUILTIN_TYPES.values(), *_ABSTRACT_TYPES.values()):
            return {"type": "class", "name": value.__name__}
        if value in np.sctypeDict.values() and np.dtype(value).kind in _DTYPE_KINDS:
            return {"type": "numpy class", "name": _dtype_name(np.dtype(value))}
    raise NotData(f"a {type(value).__name__} cannot be saved")


def is_large_array(value: Any) -> bool:
    return type(value) is np.ndarray and value.dtype == np.float64 and value.size >= _LARGE


def packed(value: np.ndarray) -> dict[str, Any]:
    """A large array of floats, which as a list would take several times the time and memory."""
    data = np.ascontiguousarray(value, "<f8").data.cast("B")
    return {"type": "packed array", "shape": list(value.shape), "base64": data}


def decode(node: Any, inner: Convert) -> Any:
    match node:
        case list():
            return [inner(item) for item in node]
        case {"type": "float", "value": str(text)} if text in _NON_FINITE:
            return float(text)
        case {"type": "tuple", "items": list(items)}:
            return tuple(inner(item) for item in items)
        case {"type": "dict", "items": list(items)}:
            return {inner(key): inner(value) for key, value in items}
        case {"type": "slice", "items": [start, stop, step]}:
            return slice(inner(start), inner(stop), inner(step))
        case {"type": "NA"}:
            return pd.NA
        case {"type": "value", "items": list(items)}:
            return scalar_from([inner(item) for item in items])
        case {"type": "dtype", "name": str(name)}:
            return _dtype(name)
        case {"type": "class", "name": str(name)}:
            return (_BUILTIN_TYPES | _ABSTRACT_TYPES)[name]
        case {"type": "numpy class", "name": str(name)}:
            return _dtype(name).type
        case {"type": "array", "dtype": str(name), "shape": list(shape), "values": list(values)}:
            return _decode_array(_dtype(name), values, inner).reshape(shape)
        case {"type": "packed array", "shape": list(shape), "base64": str(text)}:
            return np.frombuffer(msgspec.convert(text, bytearray), "<f8").reshape(shape)
        case {"type": "scalar", "dtype": str(name), "values": [value]}:
            return _decode_array(_dtype(name), [value], inner)[0]
        case dict():
            raise ValueError(f"a value of type {str(node.get('type'))[:40]!r} is not valid")
    return node


def scalar_parts(value: Any) -> list[Any] | None:
    """A time, a band or a decimal as its kind and plainer values. None for anything else."""
    if value is pd.NaT:
        return None
    if isinstance(value, pd.Interval):
        ends = [
            end.item() if isinstance(end, np.number) else end for end in (value.left, value.right)
        ]
        return ["interval", *ends, value.closed]
    if isinstance(value, pd.Period):
        return ["period", value.ordinal, value.freqstr]
    if isinstance(value, datetime.datetime):
        zone = getattr(value.tzinfo, "key", None) or getattr(value.tzinfo, "zone", None)
        return ["timestamp", value.isoformat(), zone]
    if isinstance(value, datetime.timedelta):
        return ["duration", pd.Timedelta(value).isoformat()]
    if isinstance(value, datetime.date):
        return ["date", value.isoformat()]
    if isinstance(value, datetime.time):
        return ["time", value.isoformat()]
    if isinstance(value, Decimal):
        return ["decimal", format(value, "f")]
    return None


def scalar_from(parts: list[Any]) -> Any:
    try:
        match parts:
            case ["interval", left, right, str(closed)]:
                return pd.Interval(left, right, closed)
            case ["period", int(ordinal), str(frequency)]:
                return pd.Period(ordinal=ordinal, freq=frequency)
            case ["timestamp", str(text), None | str() as zone]:
                time = pd.Timestamp(text)
                return time if zone is None else time.tz_convert(ZoneInfo(zone))
            case ["duration", str(text)]:
                return pd.Timedelta(text)
            case ["date" | "time" as kind, str(text)]:
                return getattr(datetime, kind).fromisoformat(text)
            case ["decimal", str(text)]:
                return Decimal(text)
    except (ArithmeticError, KeyError, TypeError):
        pass
    raise ValueError(f"{parts!r:.80} is not a valid value")


def _encode_array(value: np.ndarray | np.generic, inner: Convert) -> Any:
    array = np.asarray(value)
    if array.dtype.kind not in _DTYPE_KINDS:
        raise NotData(f"an array of {array.dtype} cannot be saved")
    flat = array.ravel()
    values: list[Any] = (flat.astype(np.int64) if array.dtype.kind in "Mm" else flat).tolist()
    if array.dtype.kind == "O" and not set(map(type, values)) <= {str}:
        values = [inner(item) for item in values]
    elif array.dtype.kind == "f":
        for position in np.flatnonzero(~np.isfinite(flat)):
            values[position] = repr(values[position])
    described = {"dtype": _dtype_name(array.dtype), "values": values}
    if isinstance(value, np.generic):
        return {"type": "scalar", **described}
    return {"type": "array", "shape": list(array.shape), **described}


def _decode_array(dtype: np.dtype, values: list[Any], inner: Convert) -> np.ndarray:
    if dtype.kind == "O":
        items = values if set(map(type, values)) <= {str} else map(inner, values)
        return np.fromiter(items, dtype=object, count=len(values))
    if not set(map(type, values)) <= {bool, int, float, str}:
        raise ValueError("an array holds something other than numbers or text")
    # NumPy pads text to the longest entry, so a small file could ask for any amount of memory.
    if dtype.kind == "U" and values and len(values) * max(len(str(v)) for v in values) > 2**28:
        raise ValueError("an array of text would take over 1 GB. Use arrays of dtype object.")
    if dtype.kind in "Mm":
        return np.array(values, dtype=np.int64).astype(dtype)
    return np.array(values, dtype=dtype)


def _dtype_name(dtype: np.dtype) -> str:
    return "str" if dtype.kind == "U" else dtype.name


def _dtype(name: str) -> np.dtype:
    dtype = np.dtype(name) if name.replace("[", "").replace("]", "").isalnum() else None
    if dtype is None or dtype.kind not in _DTYPE_KINDS or _dtype_name(dtype) != name:
        raise ValueError(f"{name[:40]!r} is not a valid dtype")
    return dtype
