"""A model's metrics, from sums over a table of its predictions."""

from typing import Any

import numpy as np
import scipy.sparse as sp

from fedps.core.codes import codes, column_values
from fedps.core.names import name_of, value_of
from fedps.core.table import Table
from fedps.exposure.noting import note_cells
from fedps.protocol.disclosures import ALL
from fedps.protocol.requests import Derivation, FlagQuery, Query, flags
from fedps.protocol.rows import Rows
from fedps.protocol.schema import Schema, quoted
from fedps.protocol.steps import Steps, done, together
from fedps.statistics.auc import compared_auc
from fedps.statistics.categories.class_spellings import meaning_of
from fedps.statistics.categories.counts import require_classes
from fedps.statistics.categories.lenient_names import named
from fedps.statistics.order.histogram_search import Counting, RankHistogram, RankProbe
from fedps.statistics.order.intervals import Intervals, keys_of

# As in scikit-learn's log_loss.
LEAST_PROBABILITY = float(np.finfo(np.float64).eps)
# Of the open search.
AUC_TOLERANCE = 1e-6

_FAN = 16
_EVERY_ROW = Counting(True, None)


class _AgainstClasses(Derivation):
    """Compares predictions with y, the second table. An unknown label's place is the last."""

    row_wise = True

    classes: tuple[bytes, ...]

    def places(self, target: Rows) -> np.ndarray:
        return class_places(target, self.classes)


def class_places(target: Rows, classes: tuple[bytes, ...]) -> np.ndarray:
    """Each row's place among a model's classes, or their number if its label is none of them."""
    if not target.site.mechanism.noisy:
        return codes(column_values(target, 0), classes)
    # No label may raise under DP, so one that is only spelled otherwise counts as its class.
    by_meaning = {meaning_of(value_of(name)): place for place, name in enumerate(classes)}
    by_name = {name: place for place, name in enumerate(classes)}
    names, by_row = named(target, 0)
    places = [
        by_name.get(name, by_meaning.get(meaning_of(value_of(name)), len(classes)))
        for name in names
    ]
    return np.array(places, dtype=np.intp)[by_row]


class Graded(_AgainstClasses, tag="fedps/graded"):
    """1 if the predicted place is right, and 0 if not; plus twice the true place if `by_class`."""

    by_class: bool

    def apply(self, rows: Rows, *others: Rows) -> Rows:
        places = self.places(others[0])
        grades = np.where(_numbers(rows)[:, 0] == places, 1.0, 0.0)
        if self.by_class:
            grades += 2 * places
        return rows.holding(grades[:, None])


class LogLosses(_AgainstClasses, tag="fedps/log-losses"):
    """Each row's log loss, or NaN if its label is unknown."""

    def apply(self, rows: Rows, *others: Rows) -> Rows:
        p = np.fmin(np.fmax(_numbers(rows), LEAST_PROBABILITY), 1 - LEAST_PROBABILITY)
        p = np.pad(p, ((0, 0), (0, len(self.classes) + 1)), constant_values=np.nan)
        return rows.holding(-np.log(p[np.arange(len(rows)), self.places(others[0])])[:, None])


class Marked(_AgainstClasses, tag="fedps/marked"):
    """Each probability plus `own` if the row is of that class, and otherwise plus `other`."""

    own: float
    other: float

    def apply(self, rows: Rows, *others: Rows) -> Rows:
        is_own = self.places(others[0])[:, None] == np.arange(rows.width)
        p = np.fmin(np.fmax(_numbers(rows), 0), 1)
        return rows.holding(p + np.where(is_own, self.own, self.other))


class Errors(Derivation, tag="fedps/errors"):
    """The predictions less y, the second table."""

    row_wise = True

    def apply(self, rows: Rows, *others: Rows) -> Rows:
        with np.errstate(all="ignore"):
            return rows.holding(_numbers(rows) - _numbers(others[0]))


def _numbers(rows: Rows) -> np.ndarray:
    X = rows.complete_numbers()
    return X.toarray() if sp.issparse(X) else X


def compared(table: Table, derivation: Derivation, label: str, width: int = 1) -> Table:
    """The table that a `derivation` makes of these predictions and y."""
    labels = (label,) if width == 1 else tuple(f"{label} {j}" for j in range(width))
    return table.derive(derivation, Schema(width), labels, [table.target()])


def regression_score(errors: Table, target: Table, metric: str) -> Steps[float]:
    """Several columns of y count alike, as in scikit-learn."""
    found, of_y = yield from together(
        errors.moments(), target.moments() if metric == "r2" else done(None)
    )
    rmse = np.hypot(found.mean, found.deviation)
    if metric == "rmse":
        return float(rmse.mean())
    errors.require(found.count.min() > 1, f"{errors.step} needs at least two rows")
    with np.errstate(all="ignore"):
        unexplained = np.where(of_y.deviation > 0, (rmse / of_y.deviation) ** 2, rmse > 0)
    return float(1 - unexplained.mean())


def exact_score(table: Table, metric: str, classes: np.ndarray) -> Steps[float]:
    if metric in ("rmse", "r2"):
        errors = compared(table, Errors(), "error", table.width)
        return (yield from regression_score(errors, table.target(), metric))
    names, target = tuple(map(name_of, classes)), table.target()
    measures = {"accuracy": _accuracy, "log_loss": _log_loss, "auc": _auc}
    (any_known, any_unknown), score = yield from together(
        target.ask(LabelFlags(names)), measures.get(metric, _balanced_accuracy)(table, names)
    )
    if not any_known or (any_unknown and metric in ("log_loss", "auc")):
        raise ValueError(
            f"{table.step}: y has {'a label' if any_known else 'only labels'} outside the "
            f"model's classes, {quoted(classes.tolist())}. Spell the labels as in the fit."
        )
    if np.isnan(score):
        raise ValueError(f"{table.step} needs a row of each class. Score more rows.")
    return score


class LabelFlags(FlagQuery, tag="fedps/label-flags"):
    reveals = "whether y has any of the model's classes, and any other label"
    length = 2

    classes: tuple[bytes, ...]

    def local(self, rows: Rows) -> np.ndarray:
        is_known = class_places(rows, self.classes) < len(self.classes)
        if not is_known.all():
            others = dict.fromkeys(column_values(rows, 0)[~is_known].tolist())
            self._check_spelling(rows, list(others), has_known=bool(is_known.any()))
        return flags([is_known.any(), not is_known.all()])

    def _check_spelling(self, rows: Rows, others: list[Any], has_known: bool) -> None:
        """A client may have a class that the model lacks, but not its own words for the classes."""
        classes = [value_of(name) for name in self.classes]
        meanings = set(map(meaning_of, classes))
        is_text = isinstance(classes[0], str)
        misspelled = [
            label
            for label in others
            if meaning_of(label) in meanings or isinstance(label, str) != is_text
        ]
        if misspelled or (len(others) > 1 and not has_known):
            raise rows.error(
                0,
                f"it has the label {quoted(misspelled or others):.200}, which is outside the "
                f"model's classes, {quoted(classes):.200}. Spell the labels as in the fit.",
            )


def _accuracy(table: Table, classes: tuple[bytes, ...]) -> Steps[float]:
    return float((yield from compared(table, Graded(classes, False), "is right").means())[0])


def _log_loss(table: Table, classes: tuple[bytes, ...]) -> Steps[float]:
    return float((yield from compared(table, LogLosses(classes), "log loss").means())[0])


def _balanced_accuracy(table: Table, classes: tuple[bytes, ...]) -> Steps[float]:
    grades = compared(table, Graded(classes, True), "class, and if it is right")
    # A label that the model does not know is a class with no right answer.
    (labels,), counts = yield from together(
        table.target().categories(), grades.ask(GradeCounts(len(classes)))
    )
    wrong, right = counts.reshape(-1, 2).T
    n_classes = len(require_classes(table, labels))
    return float((right / np.maximum(wrong + right, 1)).sum() / max(n_classes, 1))


class GradeCounts(Query, tag="fedps/grade-counts"):
    reveals = "how many rows of each class the model gets right, and how many wrong"

    n_classes: int

    @property
    def length(self) -> int:
        return 2 * self.n_classes

    def local(self, rows: Rows) -> np.ndarray:
        grades = rows.numbers()[:, 0]
        return np.bincount(grades[grades < self.length].astype(np.intp), minlength=self.length)


class ScoreHistogram(RankHistogram, tag="fedps/score-histogram"):
    reveals = (
        "histograms of the predicted probabilities in and outside each class, finer where the two "
        "mix, which can show single rows' probabilities with their labels"
    )
    open_search = True


class ScoreProbe(RankProbe, tag="fedps/score-probe"):
    reveals = (
        "whether the probabilities in a bin are all equal, and if so that value; or else at most "
        "the low bits that they share"
    )
    open_search = True


def _auc(table: Table, classes: tuple[bytes, ...]) -> Steps[float]:
    own, other = (
        compared(table, Marked(classes, *marks), "probability", table.width)
        for marks in ((0, np.nan), (np.nan, 0))
    )
    columns = [1] if len(classes) == 2 else range(len(classes))
    if table.context.search == "secure":
        return (yield from compared_auc(own.select(columns), other.select(columns)))
    note_cells(table.target(), ALL, ALL, bound=True)
    areas = (_area(*(part.select([j]) for part in (table, own, other))) for j in columns)
    return float(np.mean((yield from together(*areas))))


def _area(everyone: Table, positives: Table, negatives: Table) -> Steps[float]:
    """The share of pairs of a positive and a negative row that are in order. A tie counts half.

    So does a pair within one bin, and bins are split until such pairs are within the tolerance.
    """
    edges = keys_of(np.append(np.linspace(0, 1, _FAN + 1)[:-1], np.nextafter(1, 2)))
    low, high = edges[:-1], edges[1:]
    n_pairs = lead = doubt = 0.0
    while len(low):
        bins = Intervals(np.zeros(len(low), np.int32), low, high, _FAN)
        query = ScoreHistogram(bins, _EVERY_ROW, 40)
        *counts, probes = yield from together(
            positives.ask(query), negatives.ask(query), everyone.ask(ScoreProbe(bins, _EVERY_ROW))
        )
        ones, zeros = (np.reshape(count, (-1, _FAN)).astype(np.float64) for count in counts)
        if n_pairs:
            # Pairs in different bins were counted in an earlier round.
            lead += _lead(ones, zeros)
        else:
            n_pairs = ones.sum() * zeros.sum()
            if not n_pairs:
                return np.nan
            lead = _lead(ones.ravel(), zeros.ravel())
        low, high = bins.edges()[:, :-1].ravel(), bins.edges()[:, 1:].ravel()
        is_tied = np.repeat(bins.read_probes(probes)[0], _FAN) | (high - low == 1)
        open_pairs = np.where(is_tied, 0, (ones * zeros).ravel())
        order = np.argsort(open_pairs, kind="stable")
        n_left = np.searchsorted(
            open_pairs[order].cumsum(), 2 * AUC_TOLERANCE * n_pairs - doubt, side="right"
        )
        doubt += open_pairs[order[:n_left]].sum()
        split = np.sort(order[n_left:])
        low, high = low[split], high[split]
    return 0.5 + lead / n_pairs / 2


def _lead(ones: np.ndarray, zeros: np.ndarray) -> float:
    return float(pairs_in_order(ones, zeros).sum() - pairs_in_order(zeros, ones).sum())


def pairs_in_order(upper: np.ndarray, lower: np.ndarray) -> np.ndarray:
    """Of two histograms, the pairs whose row of `upper` lies in a higher bin."""
    return (upper * (lower.cumsum(axis=-1) - lower)).sum(axis=-1)
