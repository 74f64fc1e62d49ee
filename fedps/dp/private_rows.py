"""A client's rows under DP, where only a paid, noisy total may depend on them.

The server chooses every view and query, and sees whether a client answers. So each request is first
tried on made-up tables, and those alone decide whether it is refused. The real rows never raise.
"""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import scipy.sparse as sp

from fedps.core.views import Selected, Subset
from fedps.protocol.frames import library_of, readable, to_polars
from fedps.protocol.messages import NewView
from fedps.protocol.requests import Derivation, Query, tag_of
from fedps.protocol.rows import Rows, Site
from fedps.protocol.schema import Schema
from fedps.protocol.view_cache import ViewCache
from privacy import ProtocolError, Refused

# The tables differ in length and in type, so a request that fits both tests for neither.
_NUMBERS = np.array([1.0, 2.0])
_TEXT = np.array(["a", None, "b"], dtype=object)


class PrivateRows:
    """`target` is the public shape of y. `views` always lists all of the session's views."""

    def __init__(self, site: Site, X: Any, y: Any, target: Schema | None) -> None:
        schema = Schema.of(X)
        self._real = _Views(Rows(site, readable(X), y, None, schema.labels))
        self._made_up = []
        for cells in (_NUMBERS, _TEXT):
            table = _filled(schema, cells)
            if isinstance(X, pd.DataFrame):
                table.attrs = X.attrs
            labels = None if target is None else _filled(target, cells)
            self._made_up.append(_Views(Rows(site, table, labels, None, schema.labels)))

    def stand_in(self, views: Sequence[NewView], number: int) -> Rows:
        """A view of made-up rows. It raises if the view would not fit every such table."""
        with _trial():
            numbers, _ = (tables.get(views, number) for tables in self._made_up)
        return numbers

    def rehearse(self, views: Sequence[NewView], number: int, query: Query) -> None:
        """Raise if the query does not fit the view."""
        self.stand_in(views, number)
        errors = []
        for tables in self._made_up:
            try:
                with _trial():
                    _vector(query, tables.get(views, number))
            except (ValueError, ProtocolError) as error:
                errors.append(error)
        # A user's query may be written for numbers alone, or for text alone.
        is_ours = tag_of(type(query)).startswith("fedps/")
        if len(errors) == len(self._made_up) or (errors and is_ours):
            raise errors[0]

    def vector(self, views: Sequence[NewView], number: int, query: Query) -> np.ndarray:
        """A rehearsed query's answer. A row that raises all the same adds nothing to it."""
        try:
            vector = _vector(query, self._real.get(views, number))
        except Exception as error:
            self._warn(f"{type(query).__name__} leaves out the rows on which it fails", error)
            vector = _by_halves(self._real.own, views, number, query)
        # A value that wrapped around would move by more than the sensitivity.
        limit = 2 ** (query.bits - 1) - 1
        if vector.dtype != object:
            limit = min(limit, np.iinfo(np.int64).max)
        return vector.clip(-limit, limit)

    def output(self, views: Sequence[NewView], number: int) -> Any:
        """A view for the client's own use, or None if its rows do not allow one."""
        self.stand_in(views, number)
        try:
            return self._real.get(views, number).as_given
        except Exception as error:
            self._warn("it cannot transform its rows", error)
            return None

    def _warn(self, problem: str, error: Exception) -> None:
        # An error would reach the server, and a warning stays at the client.
        name = self._real.own.site.seat.name
        warnings.warn(f'client "{name}": {problem} ({error!r:.200})', stacklevel=2)


class _Views(ViewCache):
    """The views of one table. Each holds a row once, and lines it up with no other row."""

    def __init__(self, own: Rows) -> None:
        super().__init__(own)
        self._subsets: set[int] = set()

    def _derive(self, number: int, derivation: Derivation, parents: Sequence[int]) -> Rows:
        name = type(derivation).__name__
        if derivation.never_summed:
            client = self.own.site.seat.name
            raise Refused(f'client "{client}" holds rows, and refuses the vertical layout')
        if not derivation.row_wise:
            raise Refused(f"{name} has no bound on one row's effect")
        # In a subset, a row's place depends on the other rows. Views are joined by place, and
        # random draws are dealt by it.
        of_subset = not self._subsets.isdisjoint(parents)
        if of_subset and (len(parents) > 1 or not isinstance(derivation, Selected | Subset)):
            raise Refused(f"{name} has no bound on one row's effect once some rows are left out")

        rows = super()._derive(number, derivation, parents)
        if of_subset or isinstance(derivation, Subset):
            self._subsets.add(number)
        elif len(rows) != len(self.own) and rows.width:
            raise Refused(f"{name} does not keep each row once")
        if rows.X.shape[1:] != (rows.width,) and (rows.X.ndim, rows.width) != (1, 1):
            raise Refused(f"{name} does not give the columns that it names")
        return rows


@contextmanager
def _trial() -> Iterator[None]:
    """Work on made-up rows, whose warnings mean nothing and whose errors are the request's."""
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except (ValueError, Refused, ProtocolError):
        raise
    except Exception as error:
        raise ProtocolError(f"a request does not fit a made-up table ({error!r:.200})") from error


def _filled(schema: Schema, cells: np.ndarray) -> Any:
    """A table of that shape, with these cells in each column."""
    if schema.flat:
        return cells.copy()
    if schema.sparse:
        return sp.csr_matrix(np.tri(len(cells), schema.width))
    table = np.repeat(cells[:, None], schema.width, axis=1)
    if schema.names is None:
        return table
    if schema.library == "arrow":
        return pa.table([cells] * schema.width, names=list(schema.names))
    frame = pd.DataFrame(table, columns=pd.Index(schema.names), dtype=cells.dtype)
    return to_polars(frame) if schema.library == "polars" else frame


def _vector(query: Query, rows: Rows) -> np.ndarray:
    vector = np.asarray(query.local(rows))
    if vector.size != query.length or vector.dtype.kind not in "biuO":
        raise ValueError(f"{type(query).__name__} must give {query.length} integers")
    return vector.ravel() if vector.dtype == object else vector.ravel().astype(np.int64)


def _by_halves(own: Rows, views: Sequence[NewView], number: int, query: Query) -> np.ndarray:
    """The sum over the rows that do not raise."""
    total = np.zeros(query.length, dtype=object)
    pending = [(0, len(own))]
    while pending:
        start, stop = pending.pop()
        try:
            with warnings.catch_warnings(action="ignore"):
                part = _Views(_between(own, start, stop)).get(views, number)
                total += _vector(query, part).astype(object)
        except Exception:
            if stop - start > 1:
                middle = (start + stop) // 2
                pending += [(start, middle), (middle, stop)]
    return total


def _between(rows: Rows, start: int, stop: int) -> Rows:
    def cut(table: Any) -> Any:
        return (table.iloc if library_of(table) == "pandas" else table)[start:stop]

    return replace(rows, X=cut(rows.as_given), y=None if rows.y is None else cut(rows.y))
