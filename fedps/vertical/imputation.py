"""A client's side of IterativeImputer across clients."""

import numpy as np
from sklearn.impute import SimpleImputer

from fedps.protocol.peers import require_row_disclosure
from fedps.protocol.requests import FlagQuery, flags, to_bytes
from fedps.protocol.rows import Rows
from fedps.storage.documents import loads
from fedps.vertical import totals
from fedps.vertical.gram import OwnProducts
from fedps.vertical.linear import Prediction
from fedps.vertical.missing_values import Shape, marked
from fedps.vertical.part import LocalTask, Part, PartView, Report, as_part
from fedps.vertical.sharing import Shared, published
from fedps.vertical.totals import RowTotal

# A column, as its client and its position there.
Address = tuple[str, int]


class _Imputation:
    """A client's columns with the current guesses, and how far each row `moved` in this sweep."""

    def __init__(self, X: np.ndarray, initial: np.ndarray, shape: Shape) -> None:
        self.gaps = np.isnan(X)
        self.X = np.where(self.gaps, initial, X)
        given = ~self.gaps | (shape.empty & shape.kept)
        self.largest = np.abs(self.X[given]).max(initial=0)
        self.moved = np.zeros(len(X))
        self.most_moved = 0.0


def _imputation(part: Part, path: str) -> _Imputation:
    return part.notes["filling", path]


def gaps_tag(path: str) -> str:
    return f"gaps/{path}"


def _gaps_at(part: Part, path: str, column: Address) -> np.ndarray:
    client, position = column
    packed = published(part, gaps_tag(path), np.ndarray)[client]
    return np.unpackbits(packed[position], count=len(part)).view(bool)


class FitInitialValues(LocalTask, tag="fedps/fit-initial-values"):
    path: str
    unfitted: bytes

    def do(self, part: Part) -> None:
        imputer = loads(self.unfitted, part.site.code)
        X = marked(part, imputer)
        initial = np.full(part.width, float(imputer.fill_value or 0))
        if part.width and imputer.initial_strategy != "constant":
            simple = SimpleImputer(strategy=imputer.initial_strategy, keep_empty_features=True)
            initial = simple.fit(X).statistics_.astype(np.float64)
        part.site.kept[f"imputer/{self.path}"] = imputer, initial, Shape.of(imputer, X)


class StartImputation(LocalTask, tag="fedps/start-imputation"):
    path: str

    def do(self, part: Part) -> None:
        imputer, initial, shape = part.site.kept[f"imputer/{self.path}"]
        part.notes["filling", self.path] = _Imputation(marked(part, imputer), initial, shape)


class CountGaps(Report, tag="fedps/count-gaps"):
    path: str

    def answer(self, part: Part) -> bytes:
        return to_bytes(_imputation(part, self.path).gaps.sum(axis=0).tolist())


class ShowGaps(Shared, tag="fedps/show-gaps"):
    path: str

    def value(self, part: Part) -> np.ndarray:
        return np.packbits(_imputation(part, self.path).gaps.T, axis=1)


class FilledProducts(OwnProducts, tag="fedps/filled-products"):
    """Over the rows that came with the column `observed`, or else over all."""

    path: str
    own: list[int]
    observed: Address | None

    def columns(self, part: Part) -> tuple[np.ndarray, None]:
        require_row_disclosure(part.site, type(self).__name__)
        X = _imputation(part, self.path).X[:, self.own]
        if self.observed is not None:
            X = X[~_gaps_at(part, self.path, self.observed)]
        return X, None


class Imputations(Prediction, tag="fedps/imputations"):
    reveals = "in each sweep, the prediction for each of its gaps, and so the others' share of it"

    path: str
    column: int
    low: float
    high: float
    seed: list[int] | None

    def random(self, stream: int = 0) -> np.random.Generator | None:
        if self.seed is None:
            return None
        return np.random.default_rng([*self.seed, self.start, stream])

    def _rows(self, part: Part) -> np.ndarray:
        assert self.receiver is not None
        return np.flatnonzero(_gaps_at(part, self.path, (self.receiver, self.column)))[self.span]

    def features(self, part: Part) -> np.ndarray:
        return _imputation(part, self.path).X[self._rows(part)]

    def receive(self, part: Part, total: np.ndarray) -> None:
        filling = _imputation(part, self.path)
        rows = self._rows(part)
        guesses = np.clip(self.predictions(part, total), self.low, self.high)
        if (random := self.random(stream=1)) is not None:
            guesses += random.normal(0, part.site.kept[self.model.tag].noise, len(rows))
        filling.moved[rows] += np.abs(guesses - filling.X[rows, self.column])
        filling.X[rows, self.column] = guesses


class Movement(RowTotal, tag="fedps/movement"):
    reveals = "how far each row's guesses moved in each sweep, in total"
    slots_per_row = totals.LIMBS

    path: str
    top: int

    def terms(self, part: Part) -> np.ndarray:
        moved = np.ldexp(_imputation(part, self.path).moved[self.span], -self.top)
        return totals.to_limbs(part, np.minimum(moved, 0.5), 0)

    def receive(self, part: Part, total: np.ndarray) -> None:
        filling = _imputation(part, self.path)
        filling.most_moved = max(filling.most_moved, totals.from_limbs(part, total, self.top).max())


class ShowMovement(Shared, tag="fedps/show-movement"):
    path: str

    def value(self, part: Part) -> float:
        return float(_imputation(part, self.path).most_moved)


class WithinTolerance(FlagQuery, tag="fedps/within-tolerance"):
    """The largest value is at some client, so the guesses have settled if any client says so."""

    reveals = "whether the guesses have settled"

    tag: str
    path: str
    tolerance: float

    def local(self, rows: Rows) -> np.ndarray:
        part = as_part(rows)
        filling = _imputation(part, self.path)
        (most_moved,) = published(part, self.tag, float).values()
        filling.moved[:] = 0
        filling.most_moved = 0.0
        return flags([most_moved < self.tolerance * filling.largest])


class FilledColumns(PartView, tag="fedps/filled-columns"):
    path: str

    def make(self, part: Part, *others: Part) -> Part:
        filling = _imputation(part, self.path)
        *_, shape = part.site.kept[f"imputer/{self.path}"]
        return shape.output(part, filling.X, filling.gaps)
