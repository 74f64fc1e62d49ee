"""The target's moments within each category, and the folds that cross-fitting needs."""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import msgspec
import numpy as np
import pandas as pd
import scipy.sparse as sp
from gmpy2 import mpq

from fedps.core.codes import codes, column_values
from fedps.core.fixed_point import RealQuery, seen_sums
from fedps.core.power_sums import expand_centred, moments_from
from fedps.core.results import TargetMoments
from fedps.core.table import Table
from fedps.exposure.noting import EVERYONE, note_cells
from fedps.protocol.messages import SERVER
from fedps.protocol.requests import Derivation, Query
from fedps.protocol.rows import Rows
from fedps.protocol.schema import Schema
from fedps.protocol.steps import Steps
from fedps.statistics.categories.lenient_names import places_in
from fedps.statistics.categories.tags import DealtRows

# Categories times folds, times classes or 3 for a continuous target.
MAX_TARGET_SUMS = 2_000_000

_FOLDS_APART = (
    "those sums for each fold apart; clients deal rows to folds in a public order, so the folds' "
    "sizes hint at clients' row and class counts, and a fold can show whose a row is"
)


@dataclass(frozen=True, eq=False)
class CodedRows(Rows):
    """`X` numbers each column's categories, then unknown values. So does `y`, or it is real."""

    folds: np.ndarray


class Coded(Derivation, tag="fedps/coded"):
    """From a table and its target. With no `classes`, y is continuous."""

    row_wise: ClassVar[bool] = True

    categories: tuple[tuple[bytes, ...], ...]
    classes: tuple[bytes, ...]

    def apply(self, rows: Rows, *others: Rows) -> Rows:
        X = np.empty((len(rows), rows.width), dtype=np.intp, order="F")
        for position, known in zip(range(rows.width), self.categories, strict=True):
            X[:, position] = _codes(rows, position, known)
        (target,) = others
        if self.classes:
            y = _codes(target, 0, self.classes)
        else:
            y = target.complete_numbers()
            y = (y if isinstance(y, np.ndarray) else y.toarray())[:, 0]
        return CodedRows(rows.site, X, y, None, rows.labels, np.zeros(len(X), dtype=np.intp))


def _codes(rows: Rows, position: int, known: tuple[bytes, ...]) -> np.ndarray:
    if rows.site.mechanism.noisy:
        return places_in(rows, position, known)
    return codes(column_values(rows, position), known)


class Folds(msgspec.Struct, frozen=True, array_like=True):
    """How each client splits its own rows. With no `seed` it draws one that it keeps to itself."""

    count: int
    shuffle: bool = True
    stratify: bool = False
    seed: int | None = None


class Folded(Derivation, tag="fedps/folded"):
    """Coded rows with their folds. `place` tells apart the steps of one recipe."""

    row_wise: ClassVar[bool] = True

    folds: Folds
    place: str

    def apply(self, rows: Rows, *others: Rows) -> Rows:
        seat, folds, n_rows = rows.site.seat, self.folds, len(rows)
        secret = seat.memory.setdefault(f"fedps/folds/{self.place}", secrets.token_bytes(32))
        rng = np.random.default_rng(int.from_bytes(secret))
        if rows.site.mechanism.noisy:
            # One row may not move another's fold, so balance, order and the seed play no part.
            # A row takes the same draw whatever the count is, so no two rows share one.
            drawn = (rng.random(n_rows) * folds.count).astype(np.intp)
        else:
            turn = sorted(seat.session.clients).index(seat.name)
            rng = rng if folds.seed is None else np.random.default_rng([folds.seed, turn])
            drawn = _dealt(folds, rows.y if folds.stratify else np.zeros(n_rows), turn, rng)
        return CodedRows(rows.site, rows.X, rows.y, None, rows.labels, drawn)


class Dealt(Derivation, tag="fedps/dealt"):
    """A table's own values, with the folds of its `Folded` rows."""

    keeps_columns: ClassVar[bool] = True

    def apply(self, rows: Rows, *others: Rows) -> Rows:
        (coded,) = others
        assert isinstance(coded, CodedRows)
        return DealtRows(rows.site, rows.as_given, rows.y, None, rows.labels, coded.folds)


class CategoryMarks(Derivation, tag="fedps/category-marks"):
    """An indicator for each category of coded rows. Only the rows of one fold have any weight."""

    sizes: tuple[int, ...]
    fold: int

    def apply(self, rows: Rows, *others: Rows) -> Rows:
        assert isinstance(rows, CodedRows)
        # The last row of each is for unknown values.
        marks = [sp.eye_array(size + 1, size, format="csr") for size in self.sizes]
        X = sp.hstack([own[rows.X[:, j]] for j, own in enumerate(marks)], format="csc")
        weights = (rows.folds == self.fold).astype(float)
        return Rows(rows.site, X, None, weights, tuple(range(X.shape[1])))


def _dealt(folds: Folds, strata: np.ndarray, turn: int, rng: np.random.Generator) -> np.ndarray:
    """Even folds in each stratum. Clients start in turn, or small ones would all fill fold 0."""
    order = rng.permutation(len(strata)) if folds.shuffle else np.arange(len(strata))
    order = order[np.argsort(strata[order], kind="stable")]
    dealt = (np.arange(len(strata)) + turn) % folds.count
    drawn = np.empty(len(strata), dtype=np.intp)
    drawn[order] = dealt[np.lexsort((dealt, strata[order]))]
    return drawn


class CrossFitted(Derivation, tag="fedps/cross-fitted"):
    """Each column's `encodings` are by fold, then category or unknown, then output."""

    row_wise: ClassVar[bool] = True

    encodings: tuple[np.ndarray, ...]
    schema: Schema

    def apply(self, rows: Rows, *others: Rows) -> Rows:
        (coded,) = others
        assert isinstance(coded, CodedRows)
        # Clipped, since an encoding that lacked one category would raise only if a row had it.
        blocks = [
            table[coded.folds.clip(0, len(table) - 1), coded.X[:, j].clip(0, table.shape[1] - 1), :]
            for j, table in enumerate(self.encodings)
        ]
        output = self.schema.wrap(np.hstack(blocks))
        if isinstance(output, pd.DataFrame) and isinstance(rows.X, pd.DataFrame):
            output.index = rows.X.index
        return rows.holding(output, self.schema.labels)


def groups(rows: Rows, position: int, size: int) -> np.ndarray:
    """Each coded row's slot among `size` categories in every fold."""
    assert isinstance(rows, CodedRows)
    # Unknown values join the first category, unless `size` leaves them a slot of their own.
    return rows.folds * size + rows.X[:, position] % size


class ClassCounts(Query, tag="fedps/class-counts"):
    reveals = "the number of rows of each class in each category"
    bits = 40

    sizes: tuple[int, ...]
    folds: int
    classes: int

    @property
    def length(self) -> int:
        return sum(self.sizes) * self.folds * self.classes

    def local(self, rows: Rows) -> np.ndarray:
        return np.concatenate(
            [
                np.bincount(
                    groups(rows, position, size) * self.classes + rows.y,
                    minlength=size * self.folds * self.classes,
                )
                for position, size in enumerate(self.sizes)
            ]
        )


class TargetSums(RealQuery, tag="fedps/target-sums"):
    reveals = "each category's row count and sum of y, and for smooth='auto' its sum of y squared"

    sizes: tuple[int, ...]
    folds: int
    powers: int

    @property
    def size(self) -> int:
        return sum(self.sizes) * self.folds * self.powers

    def values(self, rows: Rows) -> np.ndarray:
        return np.concatenate(
            [
                _power_sums(groups(rows, j, size), rows.y, size * self.folds)[:, : self.powers]
                for j, size in enumerate(self.sizes)
            ]
        )


def _power_sums(group: np.ndarray, y: np.ndarray, n_groups: int) -> np.ndarray:
    """n, Σy and Σy² of each group, summed around one of its own values and expanded exactly."""
    # Dividing by a power of two is exact, and keeps the squares finite.
    exponent = max(0, int(np.frexp(np.abs(y).max(initial=0))[1]) - 400)
    unit = mpq(2) ** exponent
    if exponent:
        y = np.ldexp(y, -exponent)
    centre = np.zeros(n_groups)
    centre[group] = y
    deviations = y - centre[group]
    count, *centred = (np.bincount(group, w, n_groups) for w in (None, deviations, deviations**2))
    held = np.flatnonzero(count)
    expanded = expand_centred(np.array([count, centre, *centred])[:, held], y)
    sums = np.zeros((n_groups, 3), dtype=object)
    sums[held] = expanded.T * np.array([unit**power for power in range(3)], dtype=object)
    return sums


def exact_target_moments(
    coded: Table, sizes: Sequence[int], classes: int, folds: int, spread: bool, apart: bool = False
) -> Steps[list[TargetMoments]]:
    if not apart:
        return (yield from _target_moments(coded, sizes, classes, folds, spread))
    # Unknown values get a slot of their own, and count only towards the moments of all rows.
    found = yield from _target_moments(coded, [n + 1 for n in sizes], classes, folds, spread)
    return [TargetMoments(*(np.delete(f, -2, axis=1) for f in vars(m).values())) for m in found]


def _target_moments(
    coded: Table, sizes: Sequence[int], classes: int, folds: int, spread: bool
) -> Steps[list[TargetMoments]]:
    sizes = tuple(sizes)
    powers = 3 if spread else 2
    depth = classes or powers
    if sum(sizes) * folds * depth > MAX_TARGET_SUMS:
        raise ValueError(
            f"{coded.step}: {sum(sizes):,} categories with {classes or 'no'} classes need over "
            f'{MAX_TARGET_SUMS:,} sums, which is the limit. Set target_type="continuous" if y is '
            f"a quantity, or group the rare categories."
        )
    if classes:
        totals = yield from coded.ask(ClassCounts(sizes, folds, classes))
    else:
        totals, parts = yield from seen_sums(coded, TargetSums(sizes, folds, depth))
        shown = sum(_cells_of_y(part.reshape(-1, depth)) for part in parts)
        for party in EVERYONE:
            note_cells(coded.target(), shown, shown, True, party)
    blocks = np.split(totals.reshape(-1, depth), np.cumsum(sizes)[:-1] * folds)
    blocks = [block.reshape(folds, -1, depth) for block in blocks]
    where = "a category of one fold" if folds > 1 else "a category"
    counts = totals.reshape(-1, depth).sum(axis=1) if classes else totals[::depth]
    joins = "" if classes else "; equal values of y then join that row's cells across columns"
    if folds > 1:
        coded.disclose(SERVER, _FOLDS_APART)
    if (counts == 1).any():
        coded.disclose(SERVER, f"the y of each row that is alone in {where}{joins}")
    if spread and not classes and (counts == 2).any():
        coded.disclose(SERVER, f"both values of y where {where} has two rows")
    moments_of = _of_classes if classes else _of_reals
    return [moments_of(_training_sums(block)) for block in blocks]


def _cells_of_y(sums: np.ndarray) -> int:
    """The rows of the groups whose sums tell each y: one row, or with squares two or equal ones."""
    count, first, *second = sums.T
    is_read = (count <= 2) | (second[0] * count == first * first) if second else count == 1
    return int(count[is_read].sum())


def _training_sums(sums: np.ndarray) -> np.ndarray:
    sums = np.concatenate([sums, sums.sum(axis=1, keepdims=True)], axis=1)
    return sums if len(sums) == 1 else sums.sum(axis=0) - sums


def _of_classes(counts: np.ndarray) -> TargetMoments:
    count = counts.sum(axis=2, keepdims=True)
    with np.errstate(invalid="ignore"):
        return TargetMoments(count, counts / count, (counts / count) * ((count - counts) / count))


def _of_reals(sums: np.ndarray) -> TargetMoments:
    rows, shape = sums.reshape(-1, sums.shape[2]).T, (*sums.shape[:2], 1)
    if len(rows) == 2:
        # No squares were summed, so the variances are not used.
        rows = np.array([*rows, rows[0] * 0])
    found = moments_from(rows)
    return TargetMoments(*(a.reshape(shape) for a in (found.count, found.mean, found.variance)))
