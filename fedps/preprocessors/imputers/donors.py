"""The search for donors among all clients' rows. It runs in sealed messages between clients.

For each chunk of missing cells, a client sends the rows that hold them, gets each peer's nearest
distances, claims the places that are nearest overall, and gets the values of those alone. Every
message is padded to the same number of cells, so sizes do not tell clients apart.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import msgspec
import numpy as np
import scipy.sparse as sp

from fedps.core.table import Table
from fedps.exposure.noting import note_rows
from fedps.preprocessors.imputers.neighbours import (
    MAX_MAGNITUDE,
    Donors,
    Neighbours,
    average,
    merge,
)
from fedps.protocol.disclosures import ALL, CLIENTS
from fedps.protocol.messages import SERVER
from fedps.protocol.peers import (
    Boxes,
    RowTask,
    collect,
    connect,
    post,
    relay,
    require_row_disclosure,
)
from fedps.protocol.requests import (
    Derivation,
    FlagQuery,
    flags,
    from_bytes,
    to_bytes,
)
from fedps.protocol.rows import Rows
from fedps.protocol.steps import Steps, together
from fedps.storage.documents import loads
from privacy import ProtocolError

# About the most that all clients together send in one round.
ROUND_BYTES = 2**26
# The numbers of cells that messages are padded to. Each is about √2 times the one before.
CAPACITIES = np.r_[0, np.ceil(2 ** np.arange(4, 36.5, 0.5))].astype(np.int64)


def marker_of(imputer: Any) -> float:
    marker = imputer.missing_values
    return float(marker) if isinstance(marker, int | float | np.number) else np.nan


class Gapped(Derivation, tag="fedps/gapped"):
    """The table as dense numbers, with NaN in place of `marker`."""

    marker: float

    def apply(self, rows: Rows, *others: Rows) -> Rows:
        X = rows.numbers()
        if sp.issparse(X):
            raise rows.error(0, "KNNImputer takes no sparse table. Make it dense.")
        if not np.isnan(self.marker):
            problem = "it has NaN, which missing_values does not cover. Use one marker for gaps."
            _refuse(rows, np.isnan(X), problem)
            X = np.where(self.marker == X, np.nan, X)
        problem = f"it has a value beyond ±{MAX_MAGNITUDE:g}, so distances overflow. Scale it."
        _refuse(rows, np.abs(X) > MAX_MAGNITUDE, problem)
        return rows.holding(X, rows.labels)


def _refuse(rows: Rows, faulty: np.ndarray, problem: str) -> None:
    if faulty.any():
        raise rows.error(int(faulty.any(axis=0).argmax()), problem)


@dataclass(frozen=True)
class Kept:
    """What a client keeps of one imputer's fit. Any function in it is the client's own."""

    imputer: Any
    donors: Donors


class StoreDonors(Derivation, tag="fedps/store-donors"):
    is_check = True

    path: str
    unfitted: bytes

    def apply(self, rows: Rows, *others: Rows) -> Rows:
        require_row_disclosure(rows.site, "KNNImputer")
        imputer = loads(self.unfitted, rows.site.code)
        metric = partial(_own_metric, imputer) if callable(imputer.metric) else None
        rows.site.kept[f"donors/{self.path}"] = Kept(imputer, Donors(rows.X, metric))
        return rows


def _own_metric(imputer: Any, *pair: np.ndarray) -> float:
    marked = (np.where(np.isnan(row), marker_of(imputer), row) for row in pair)
    return imputer.metric(*marked, missing_values=imputer.missing_values)


def _kept(rows: Rows, path: str) -> Kept:
    if (kept := rows.site.kept.get(f"donors/{path}")) is None:
        raise ProtocolError(f'client "{rows.site.seat.name}" holds no fit of this KNNImputer')
    return kept


@dataclass(frozen=True)
class Questions:
    """The different rows that need donors, sorted so that their order shows nothing.

    `cells` are (query, column) pairs. Row `asking[i]` of the table is query `source[i]`.
    """

    queries: np.ndarray
    cells: np.ndarray
    asking: np.ndarray
    source: np.ndarray


def questions(rows: Rows, path: str, means: np.ndarray) -> Questions:
    def find() -> Questions:
        X, filled = rows.X, ~np.isnan(means)
        needed = np.isnan(X[:, filled]).any(axis=1)
        if not callable(_kept(rows, path).imputer.metric):
            # No distance depends on a column that all donors lack, or exists for an empty row.
            X = np.where(filled, X, np.nan)
            needed &= ~np.isnan(X).all(axis=1)
        # Infinity stands in for NaN, which is not equal to itself.
        comparable = np.nan_to_num(X[needed], nan=np.inf)
        queries, source = np.unique(comparable, axis=0, return_inverse=True)
        queries[np.isinf(queries)] = np.nan
        cells = np.argwhere(np.isnan(queries) & filled)
        return Questions(queries, cells, np.flatnonzero(needed), source.ravel())

    return rows.cached(("questions", path), find)


class Workload(FlagQuery, tag="fedps/workload"):
    reveals = "how many cells the busiest client needs donors for, to within a factor of √2"
    length = len(CAPACITIES) - 1

    path: str
    means: np.ndarray

    def local(self, rows: Rows) -> np.ndarray:
        return flags(len(questions(rows, self.path, self.means).cells) > CAPACITIES[:-1])


class Chunk(msgspec.Struct, frozen=True, array_like=True):
    """Cells `start` to `start + size` of every client, with `k` places each."""

    path: str
    means: np.ndarray
    clients: tuple[str, ...]
    k: int
    start: int
    size: int

    def cells(self, rows: Rows) -> np.ndarray:
        return questions(rows, self.path, self.means).cells[self.start : self.start + self.size]

    def key(self, topic: str) -> str:
        return f"donors/{self.path}/{topic}"


Letters = dict[str, tuple[np.ndarray, ...]]


class _Turn(RowTask):
    """One move of the exchange. A client treats its own rows as a peer's, but sends nothing."""

    reads: ClassVar[str] = ""
    writes: ClassVar[str] = ""

    chunk: Chunk
    boxes: Boxes

    def reply(self, rows: Rows, letters: Letters) -> Letters:
        raise NotImplementedError

    def run(self, rows: Rows) -> bytes:
        site, chunk = rows.site, self.chunk
        own, memory = site.seat.name, site.seat.memory
        received = {}
        if self.reads:
            peers = [name for name in chunk.clients if name != own]
            received = collect(site, chunk.key(f"{self.reads}/{chunk.start}"), self.boxes, peers)
            received[own] = memory.pop(chunk.key(self.reads))
        letters = {
            name: from_bytes(text, tuple[np.ndarray, ...]) for name, text in received.items()
        }
        texts = {name: to_bytes(letter) for name, letter in self.reply(rows, letters).items()}
        if self.writes:
            memory[chunk.key(self.writes)] = texts.pop(own)
        return post(site, chunk.key(f"{self.writes}/{chunk.start}"), texts)

    def padded(self, array: np.ndarray, filling: float = 0) -> np.ndarray:
        room = np.full((self.chunk.size, *array.shape[1:]), filling, array.dtype)
        room[: len(array)] = array
        return room

    def remember(self, rows: Rows, topic: str, letters: Letters) -> None:
        rows.site.seat.memory[self.chunk.key(topic)] = to_bytes(letters)

    def recall(self, rows: Rows, topic: str) -> Letters:
        return from_bytes(rows.site.seat.memory.pop(self.chunk.key(topic)), Letters)


class ShowQueries(_Turn, tag="fedps/show-queries"):
    writes = "queries"

    def reply(self, rows: Rows, letters: Letters) -> Letters:
        chunk, cells = self.chunk, self.chunk.cells(rows)
        used, position = np.unique(cells[:, 0], return_inverse=True)
        queries = questions(rows, chunk.path, chunk.means).queries[used]
        pairs = np.column_stack([position, cells[:, 1]]).astype(np.int32)
        return dict.fromkeys(chunk.clients, (self.padded(queries), self.padded(pairs, -1)))


class OfferDistances(_Turn, tag="fedps/offer-distances"):
    reads, writes = "queries", "distances"

    def reply(self, rows: Rows, letters: Letters) -> Letters:
        donors = _kept(rows, self.chunk.path).donors
        found = {
            name: donors.search(queries, cells[cells[:, 0] >= 0], self.chunk.k)
            for name, (queries, cells) in letters.items()
        }
        self.remember(rows, "offered", {name: (f.values, f.ties) for name, f in found.items()})
        return {name: (self.padded(f.distances),) for name, f in found.items()}


class ClaimPlaces(_Turn, tag="fedps/claim-places"):
    reads, writes = "distances", "claims"

    def reply(self, rows: Rows, letters: Letters) -> Letters:
        count, last = len(self.chunk.cells(rows)), self.chunk.k - 1
        offers = {name: distances[:count] for name, (distances,) in letters.items()}
        self.remember(rows, "offers", {name: (offer,) for name, offer in offers.items()})
        cut = np.partition(np.hstack(list(offers.values())), last, axis=1)[:, [last]]
        return {
            name: (self.padded(((offer <= cut) & np.isfinite(offer)).sum(axis=1, dtype=np.int32)),)
            for name, offer in offers.items()
        }


class GiveValues(_Turn, tag="fedps/give-values"):
    reads, writes = "claims", "values"

    def reply(self, rows: Rows, letters: Letters) -> Letters:
        gifts: Letters = {}
        for name, (values, ties) in self.recall(rows, "offered").items():
            claimed = np.arange(self.chunk.k) < letters[name][0][: len(values), None]
            gifts[name] = (
                self.padded(np.where(claimed, values, 0)),
                self.padded(np.where(claimed[:, -1], ties, 0)),
            )
        return gifts


class FillCells(_Turn, tag="fedps/fill-cells"):
    reads = "values"

    def reply(self, rows: Rows, letters: Letters) -> Letters:
        chunk, cells = self.chunk, self.chunk.cells(rows)
        parts = [
            Neighbours(distances, *(array[: len(cells)] for array in letters[name]))
            for name, (distances,) in self.recall(rows, "offers").items()
        ]
        weights = _kept(rows, chunk.path).imputer.weights
        values = average(merge(parts), weights, chunk.means[cells[:, 1]])
        rows.site.seat.memory[chunk.key(f"filled/{chunk.start}")] = values.tobytes()
        return {}


class FilledByDonors(Derivation, tag="fedps/filled-by-donors"):
    """The table after the exchange. A cell that was not asked about gets its column's mean."""

    path: str
    means: np.ndarray
    starts: tuple[int, ...]

    def apply(self, rows: Rows, *others: Rows) -> Rows:
        asked, memory = questions(rows, self.path, self.means), rows.site.seat.memory
        values = b"".join(memory[f"donors/{self.path}/filled/{start}"] for start in self.starts)
        answers = np.tile(self.means, (len(asked.queries), 1))
        answers[tuple(asked.cells.T)] = np.frombuffer(values)
        guesses = np.tile(self.means, (len(rows), 1))
        guesses[asked.asking] = answers[asked.source]
        return rows.holding(np.where(np.isnan(rows.X), guesses, rows.X), rows.labels)


def fill_from_donors(table: Table, means: np.ndarray, k: int) -> Steps[Table]:
    """A `Gapped` table with its gaps filled from the donors that clients kept at its path."""
    connecting = connect(table.context.server, table.disclose)
    _, exceeded = yield from together(connecting, table.ask(Workload(table.path, means)))
    capacity = int(CAPACITIES[np.count_nonzero(exceeded)])
    clients = table.context.clients
    cell_bytes = 8 * (max(table.width, k) + 1) * len(clients) ** 2
    n_chunks = -(-capacity // max(1, ROUND_BYTES // cell_bytes))
    size = -(-capacity // n_chunks) if capacity else 1
    starts = range(0, capacity, size)
    if starts and len(clients) > 1:
        _disclose(table, k)
    for start in starts:
        yield from _exchange(table, Chunk(table.path, means, clients, k, start, size))
    return table.derive(FilledByDonors(table.path, means, tuple(starts)))


def _exchange(table: Table, chunk: Chunk) -> Steps[None]:
    inboxes: dict[str, Boxes] = {name: {} for name in chunk.clients}
    for turn in (ShowQueries, OfferDistances, ClaimPlaces, GiveValues, FillCells):
        client_tasks = {name: turn(chunk, boxes) for name, boxes in inboxes.items()}
        inboxes = relay((yield from table.dispatch(client_tasks)), chunk.clients)


def _disclose(table: Table, k: int) -> None:
    note_rows(table, ALL, False, [CLIENTS])
    table.disclose(SERVER, "sealed messages of equal size between all pairs of clients")
    table.disclose(
        "all clients",
        "as donors: every other client's rows that have a gap, in full and with their sender, "
        "and which of their own rows are among the nearest to each",
    )
    table.disclose(
        "all clients",
        f"as askers: for each gap, the distances to each other client's {k} nearest rows, and "
        f"the values and number of the donors that are nearest overall; from enough distances "
        f"an asker can solve for donors' whole rows",
    )
