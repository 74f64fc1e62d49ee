"""KLL sketches (Karnin, Lang and Liberty, 2016), merged by the server in one round.

A sketch is a weighted sample of raw values, so it cannot be masked, and only Plain sends one.
"""

import math
import struct
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from fedps.core.sketch import load_datasketches
from fedps.core.table import Table
from fedps.protocol.messages import SERVER
from fedps.protocol.requests import ClientTask, from_bytes, to_bytes
from fedps.protocol.rows import Rows
from fedps.protocol.rules import require_extremes
from fedps.protocol.steps import Steps
from fedps.statistics.order.sorted_columns import sorted_columns
from privacy import Mechanism, ProtocolError

if TYPE_CHECKING:
    from datasketches import kll_doubles_sketch

_MIN_K, _MAX_K = 8, 2**16 - 1
_MAX_LEVELS, _MAX_ZEROS = 31, 2**48

# The serial form of datasketches: words of preamble, version, family, flags, k, m and a spare;
# then, unless it has under two values, their number, the least k, the levels and a spare.
_PREAMBLE = struct.Struct("<BBBBHBB")
_SIZES = struct.Struct("<QHBB")
_FAMILY, _EMPTY, _LEVEL_0_SORTED, _SINGLE = 15, 1, 2, 4


class KllSketches(ClientTask, tag="fedps/kll-sketches"):
    """For each column, a sketch of the stored values and the number of other zeros."""

    k: int
    implicit_zeros: bool

    def run(self, rows: Rows) -> bytes:
        require_extremes(rows.site.policy.rules)
        # Sorted input is quicker to sketch, and does not show which values share a row.
        data = sorted_columns(rows, self.implicit_zeros)
        columns = []
        for start, stop in zip(data.starts[:-1], data.starts[1:], strict=True):
            sketch = load_datasketches().kll_doubles_sketch(self.k)
            sketch.update(data.values[start:stop])
            zeros = 0 if data.weights is None else data.weights[start:stop].sum() - (stop - start)
            columns.append((sketch.serialize(), int(zeros)))
        return to_bytes(columns)


@dataclass(frozen=True)
class Merged:
    """By column: the merged sketch, the zeros beside it, and how many raw values clients sent."""

    sketches: list["kll_doubles_sketch"]
    zeros: np.ndarray
    raw_values: np.ndarray

    @property
    def counts(self) -> np.ndarray:
        return np.array([sketch.n for sketch in self.sketches]) + self.zeros

    def order_statistics(self, ranks: np.ndarray) -> np.ndarray:
        columns = zip(self.sketches, self.zeros.tolist(), ranks.T, strict=True)
        return np.column_stack([_values_at(*column) for column in columns])


def _values_at(sketch: "kll_doubles_sketch", zeros: int, ranks: np.ndarray) -> np.ndarray:
    if sketch.is_empty():
        return np.full(len(ranks), 0.0 if zeros else np.nan)
    negatives = round(sketch.get_rank(0.0, inclusive=False) * sketch.n)
    own = np.where(ranks < negatives, ranks, np.maximum(ranks - zeros, 0))
    values = np.array(sketch.get_quantiles(((own + 0.5) / sketch.n).tolist(), inclusive=True))
    values[(ranks >= negatives) & (ranks < negatives + zeros)] = 0
    # The sample may have lost the extremes, which a sketch keeps apart.
    ends = [sketch.get_min_value(), sketch.get_max_value()]
    if zeros:
        ends.append(0.0)
    values[ranks == 0], values[ranks == sketch.n + zeros - 1] = min(ends), max(ends)
    return values + 0.0


def size_for(rank_error: float) -> int:
    """The k for which datasketches' 99% bound, 2.296 / k^0.9723, is half of `rank_error`."""
    return max(_MIN_K, math.ceil((2 * 2.296 / max(rank_error, 1e-9)) ** (1 / 0.9723)))


def serves(mechanism: Mechanism, rank_error: float) -> bool:
    return not (mechanism.hides_inputs or mechanism.noisy) and size_for(rank_error) <= _MAX_K


def merged_sketches(table: Table, rank_error: float, implicit_zeros: bool) -> Steps[Merged]:
    k = size_for(rank_error)
    table.disclose(
        SERVER,
        f"each client's KLL sketch, which shows its count and raw values: its extremes and a "
        f"sample of each column, or all of a column of up to {k:,} rows",
    )
    client_task = KllSketches(k, implicit_zeros)
    replies = yield from table.dispatch(dict.fromkeys(table.context.clients, client_task))
    sketches = [load_datasketches().kll_doubles_sketch(k) for _ in range(table.width)]
    merged = Merged(sketches, np.zeros(table.width, np.int64), np.zeros(table.width, np.int64))
    for client, reply in replies.items():
        try:
            columns = from_bytes(reply, list[tuple[bytes, int]])
            if len(columns) != table.width or not all(0 <= z < _MAX_ZEROS for _, z in columns):
                raise ProtocolError("it does not match the table")
            for j, (data, zeros) in enumerate(columns):
                sketch = read_sketch(data, k)
                sketches[j].merge(sketch)
                merged.zeros[j] += zeros
                merged.raw_values[j] += sketch.num_retained + zeros
        except ProtocolError as error:
            raise ProtocolError(f'client "{client}" sent a damaged sketch: {error}') from None
    return merged


def read_sketch(data: bytes, k: int) -> "kll_doubles_sketch":
    """datasketches trusts the sizes in its input, and some wrong ones crash the process."""
    if not _is_well_formed(data, k):
        raise ProtocolError(f"it is not a KLL sketch of finite values with k = {k}")
    return load_datasketches().kll_doubles_sketch.deserialize(data)


def _is_well_formed(data: bytes, k: int) -> bool:
    if len(data) < _PREAMBLE.size:
        return False
    words, version, family, flags, *sizes = _PREAMBLE.unpack_from(data)
    if (family, *sizes) != (_FAMILY, k, _MIN_K, 0):
        return False
    form, body = (words, version, flags & ~_LEVEL_0_SORTED), data[_PREAMBLE.size :]
    if form == (2, 1, _EMPTY):
        return not body
    if form == (2, 2, _SINGLE):
        return len(body) == 8 and math.isfinite(*struct.unpack("<d", body))
    return form == (5, 1, 0) and _has_sound_levels(body, k, bool(flags & _LEVEL_0_SORTED))


def _has_sound_levels(body: bytes, k: int, level_0_is_sorted: bool) -> bool:
    if len(body) < _SIZES.size:
        return False
    n, least_k, n_levels, spare = _SIZES.unpack_from(body)
    values_start = _SIZES.size + 4 * n_levels
    if n < 2 or (least_k, spare) != (k, 0) or not 0 < n_levels <= _MAX_LEVELS:
        return False
    if len(body) < values_start:
        return False
    capacity = sum(
        max(_MIN_K, ((2 * k << depth) // 3**depth + 1) // 2) for depth in range(n_levels)
    )
    bounds = np.array([*struct.unpack_from(f"<{n_levels}I", body, _SIZES.size), capacity])
    sizes = np.diff(bounds)
    if (sizes < 0).any() or not sizes[-1] or len(body) != values_start + 8 * (2 + sizes.sum()):
        return False
    floats = np.frombuffer(body, "<f8", offset=values_start)
    (low, high), values = floats[:2], floats[2:]
    level = np.repeat(np.arange(n_levels), sizes)
    must_ascend = (level[1:] == level[:-1]) & ((level[1:] > 0) | level_0_is_sorted)
    return bool(
        (sizes << np.arange(n_levels)).sum() == n
        and np.isfinite(floats).all()
        and low <= values.min() <= values.max() <= high
        and (values[1:] >= values[:-1])[must_ascend].all()
    )
