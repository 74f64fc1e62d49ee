"""A client's category names, counted, and cut into items of one size."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp

from fedps.core.codes import column_values
from fedps.core.names import name_of
from fedps.protocol.rows import Rows
from fedps.protocol.rules import require_count
from fedps.statistics.categories.iblt import ITEM_BYTES
from privacy import ProtocolError

# An item is [column | length | name], or [column | _FRAGMENT | digest | index | piece of a name].
_COLUMN_BYTES, _DIGEST_BYTES, _INDEX_BYTES, _FRAGMENT = 3, 10, 2, 255
_BODY_BYTES = ITEM_BYTES - _COLUMN_BYTES - 1
_PIECE_BYTES = _BODY_BYTES - _DIGEST_BYTES - _INDEX_BYTES
MAX_NAME_BYTES = 1_000_000


@dataclass(frozen=True, eq=False)
class Tallied(Rows):
    """A table of which only the names in `tallies` are to be counted."""

    tallies: list[dict[bytes, int]]


class Cleared(Tallied):
    """Its names are keyed tags, or those that enough rows hold. So `min_count` allows them."""


def require_cleared(rows: Rows) -> None:
    if not isinstance(rows, Cleared):
        require_count(rows.site.policy.rules, 0, "this query would show rarer categories too")


def distinct(rows: Rows, position: int) -> tuple[list[Any], list[int]]:
    """A column's different values and their counts. NaN may be listed repeatedly."""

    def count() -> tuple[list[Any], list[int]]:
        if sp.issparse(rows.X):
            return _distinct_sparse(rows, position)
        column = column_values(rows, position)
        if column.dtype.kind in "OT":
            try:
                counter = Counter(column.tolist())
            except TypeError:
                raise rows.error(
                    position, "it holds lists or sets. Give each row one value."
                ) from None
            return list(counter), list(counter.values())
        values, counts = np.unique(column, return_counts=True)
        if column.dtype.kind == "f" and (np.abs(values) < 2**53).all() and not (values % 1).any():
            values = values.astype(np.int64)  # The same names, and quicker to make.
        listed = list(values) if column.dtype.kind in "Mm" else values.tolist()
        return listed, counts.tolist()

    return rows.cached(("distinct", position), count)


def _distinct_sparse(rows: Rows, position: int) -> tuple[list[Any], list[int]]:
    X = rows.numbers()
    stored = X.data[X.indptr[position] : X.indptr[position + 1]]
    values, counts = (array.tolist() for array in np.unique(stored, return_counts=True))
    if len(stored) < len(rows):
        values, counts = [*values, 0], [*counts, len(rows) - len(stored)]
    return values, counts


def name_counts(rows: Rows, position: int) -> dict[bytes, int]:
    """How many of a client's rows have each name in a column."""
    if isinstance(rows, Tallied):
        return dict(rows.tallies[position])
    values, counts = distinct(rows, position)
    named: dict[bytes, int] = {}
    try:
        for name, count in zip(map(name_of, values), counts, strict=True):
            named[name] = named.get(name, 0) + count
    except TypeError as error:
        raise rows.error(position, f"{error}. Convert them to text or numbers.") from None
    except UnicodeEncodeError:
        raise rows.error(position, "its text is not valid Unicode. Decode it again.") from None
    if not named.keys().isdisjoint(map(name_of, (np.inf, -np.inf))):
        raise rows.error(position, "it has an infinite value. Replace it with a number or NaN.")
    if max(map(len, named), default=0) > MAX_NAME_BYTES:
        problem = f"a value is over the limit of {MAX_NAME_BYTES:,} bytes. Shorten or hash it."
        raise rows.error(position, problem)
    return named


def to_items(columns: Sequence[Mapping[bytes, int]]) -> dict[bytes, int]:
    """Names of any length as items of one size, so that no reply's length depends on them."""
    items = {}
    for position, counts in enumerate(columns):
        column = position.to_bytes(_COLUMN_BYTES, "little")
        for name, count in counts.items():
            if len(name) <= _BODY_BYTES:
                items[column + bytes([len(name)]) + name.ljust(_BODY_BYTES, b"\0")] = count
                continue
            head, padded = column + bytes([_FRAGMENT]) + _digest(name), name + b"\1"
            for index, start in enumerate(range(0, len(padded), _PIECE_BYTES)):
                piece = padded[start : start + _PIECE_BYTES].ljust(_PIECE_BYTES, b"\0")
                items[head + index.to_bytes(_INDEX_BYTES, "big") + piece] = count
    return items


def content_bits(width: int, has_one: np.ndarray) -> np.ndarray:
    """The bits of an item that can hold one of `width` columns, or a name as long as the longest.

    `has_one` marks the bits that are 1 in some item.
    """
    is_content = np.zeros((ITEM_BYTES, 8), dtype=bool)
    is_content.ravel()[: (width - 1).bit_length()] = True
    last_byte = np.flatnonzero(has_one).max(initial=0) // 8
    is_content[ITEM_BYTES - _BODY_BYTES : last_byte + 1] = True
    return is_content.ravel()


def from_items(items: Mapping[bytes, int], width: int) -> list[dict[bytes, int]]:
    columns: list[dict[bytes, int]] = [{} for _ in range(width)]
    fragments = defaultdict(list)
    for item, count in items.items():
        position = int.from_bytes(item[:_COLUMN_BYTES], "little")
        length, body = item[_COLUMN_BYTES], item[_COLUMN_BYTES + 1 :]
        if position >= width:
            raise ProtocolError("a client sent a category for a column that does not exist")
        if length == _FRAGMENT:
            fragments[position, body[:_DIGEST_BYTES], count].append(body[_DIGEST_BYTES:])
        else:
            columns[position][body[:length]] = count
    for (position, digest, count), pieces in fragments.items():
        name = b"".join(piece[_INDEX_BYTES:] for piece in sorted(pieces)).rstrip(b"\0")[:-1]
        if _digest(name) != digest:
            raise ProtocolError("a client sent a damaged category name")
        columns[position][name] = count
    return columns


def _digest(name: bytes) -> bytes:
    return hashlib.blake2s(name, digest_size=_DIGEST_BYTES).digest()
