"""KNNImputer across clients. A client with a gap learns that row's distance to every fitted row."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from sklearn.impute import KNNImputer

from fedps.preprocessors.imputers.neighbours import average, closest
from fedps.protocol.messages import SERVER
from fedps.protocol.requests import to_bytes
from fedps.protocol.steps import Steps, together
from fedps.storage.documents import dumps, loads
from fedps.vertical import totals
from fedps.vertical.across import fits_across
from fedps.vertical.columns import Columns, Learned, chunks, new_tag
from fedps.vertical.missing_values import Shape, marked
from fedps.vertical.part import LocalTask, Part, PartView, Report
from fedps.vertical.sharing import Shared, published, share
from fedps.vertical.totals import LIMBS, Peaks, RowTotal

# Three limbs of squared distance, and the number of columns that both rows have.
_SLOTS_PER_PAIR = LIMBS + 1
# Squares of a column this many bits narrower than the widest still get about 40 bits.
_NARROWEST = 64


def _check(step: KNNImputer, name: str) -> None:
    if callable(step.metric):
        raise ValueError(f'{name} needs metric="nan_euclidean": a function would read whole rows')


@fits_across(KNNImputer, shows="distances between rows", check=_check)
def fit_knn(imputer: Any, table: Columns) -> Steps[Learned]:
    assert table.owners is not None
    yield from table.tell(KeepFittedColumns(table.path, dumps(imputer, table.path)))
    n_donors = yield from table.count_rows()
    return Learned({"transform": partial(_impute, len(table.owners), n_donors)})


def _impute(width: int, n_donors: int, table: Columns) -> Steps[Columns]:
    path = table.path
    tag = _askers_tag(path)
    table.disclose(SERVER, "the number of rows, and how many have a gap at each client")
    table.disclose("all clients", "which rows have a gap at each client")
    yield from table.tell(StartImputing(path))
    counts, _ = yield from together(
        table.ask(CountAskers(path), int),
        share(table, tag, dict.fromkeys(table.clients, ShowAskers(tag, path))),
    )
    if any(counts.values()):
        # The widest column's range gives the clients a common scale.
        table.disclose("all clients", "the widest column's range, to within a factor of 2")
        yield from totals.find_peaks(table, f"ranges/{path}", 0, 1, totals.EXPONENT_DIGITS)
    for client, count in counts.items():
        for span in chunks(count, totals.MAX_SLOTS // _SLOTS_PER_PAIR // n_donors):
            yield from totals.add_up(
                table, Distances(new_tag(), client, *span, path, width, n_donors)
            )
    return table.derive(ImputedColumns(path))


def _askers_tag(path: str) -> str:
    return f"askers/{path}"


@dataclass(frozen=True)
class _Imputing:
    """`X` keeps its gaps, since distances ignore what was `filled` in."""

    imputer: Any
    donors: np.ndarray
    shape: Shape
    X: np.ndarray
    filled: np.ndarray
    half_ranges: np.ndarray

    @property
    def wanted(self) -> np.ndarray:
        return np.isnan(self.X) & ~self.shape.empty


class KeepFittedColumns(LocalTask, tag="fedps/keep-fitted-columns"):
    path: str
    unfitted: bytes

    def do(self, part: Part) -> None:
        imputer = loads(self.unfitted, part.site.code)
        donors = np.asfortranarray(marked(part, imputer))
        part.site.kept[f"imputer/{self.path}"] = imputer, donors, Shape.of(imputer, donors)


class StartImputing(LocalTask, tag="fedps/start-imputing"):
    path: str

    def do(self, part: Part) -> None:
        imputer, donors, shape = part.site.kept[f"imputer/{self.path}"]
        X = marked(part, imputer)
        halves = np.vstack([donors, X]) / 2
        half_ranges = np.where(shape.empty, 0, np.fmax.reduce(halves) - np.fmin.reduce(halves))
        state = _Imputing(imputer, donors, shape, X, np.where(shape.empty, 0, X), half_ranges)
        part.notes["imputing", self.path] = state
        part.notes[f"ranges/{self.path}"] = Peaks(np.array([half_ranges.max(initial=0)]))


class CountAskers(Report, tag="fedps/count-askers"):
    path: str

    def answer(self, part: Part) -> bytes:
        return to_bytes(part.notes["imputing", self.path].wanted.any(axis=1).sum())


class ShowAskers(Shared, tag="fedps/show-askers"):
    path: str

    def value(self, part: Part) -> np.ndarray:
        return np.packbits(part.notes["imputing", self.path].wanted.any(axis=1))


class Distances(RowTotal, tag="fedps/distances"):
    reveals = (
        "for each of its rows with a gap, the distance to every fitted row and how many columns "
        "both have; enough distances fix the others' rows up to rotation and shift"
    )

    path: str
    width: int
    n_donors: int

    @property
    def length(self) -> int:
        return (self.stop - self.start) * self.n_donors * _SLOTS_PER_PAIR

    def _rows(self, part: Part) -> np.ndarray:
        askers = published(part, _askers_tag(self.path), np.ndarray)[str(self.receiver)]
        return np.flatnonzero(np.unpackbits(askers))[self.span]

    def _exponent(self, part: Part) -> int:
        """Differences are below 2 to this power."""
        return int(part.notes[f"ranges/{self.path}"].exponents[0]) + 1

    def terms(self, part: Part) -> np.ndarray:
        state = part.notes["imputing", self.path]
        rows = self._rows(part)
        exponent = self._exponent(part)
        squares = np.zeros((len(rows), self.n_donors))
        shared = np.zeros(squares.shape, np.int64)
        for j in np.flatnonzero(~state.shape.empty).tolist():
            if 0 < np.ldexp(state.half_ranges[j], -exponent) < 2.0**-_NARROWEST:
                raise part.error(
                    j, "it is over 1e18 times narrower than another. Scale them first."
                )
            own = np.ldexp(state.X[rows, j], -exponent)
            donors = np.ldexp(state.donors[:, j], -exponent)
            differences = np.subtract.outer(own, donors)
            shared += ~np.isnan(differences)
            squares += np.fmax(np.square(differences, out=differences), 0, out=differences)
        return np.vstack([totals.to_limbs(part, squares, self.width.bit_length()), shared.ravel()])

    def receive(self, part: Part, total: np.ndarray) -> None:
        state = part.notes["imputing", self.path]
        rows = self._rows(part)
        slots = total.reshape(_SLOTS_PER_PAIR, -1)
        squares = totals.from_limbs(part, slots[:LIMBS], self.width.bit_length())
        with np.errstate(invalid="ignore"):
            distances = np.sqrt(squares / slots[LIMBS] * self.width).reshape(len(rows), -1)
        distances = np.ldexp(distances, self._exponent(part))
        imputer = state.imputer
        wanted = state.wanted[rows]
        for j in np.flatnonzero(wanted.any(axis=0)):
            values = state.donors[:, j]
            found = closest(distances[wanted[:, j]], values, min(imputer.n_neighbors, len(values)))
            state.filled[rows[wanted[:, j]], j] = average(
                found, imputer.weights, np.nanmean(values)
            )


class ImputedColumns(PartView, tag="fedps/imputed-columns"):
    path: str

    def make(self, part: Part, *others: Part) -> Part:
        state = part.notes["imputing", self.path]
        return state.shape.output(part, state.filled, np.isnan(state.X))
