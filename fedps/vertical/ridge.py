"""BayesianRidge across clients. The server solves it, and hands each client its coefficients."""

from functools import partial

import numpy as np
from sklearn.linear_model import BayesianRidge

from fedps.core.views import Target
from fedps.models.ridge import solve_ridge
from fedps.protocol.messages import SERVER
from fedps.protocol.schema import Schema
from fedps.protocol.steps import Steps
from fedps.storage.documents import dumps, loads
from fedps.vertical import totals
from fedps.vertical.across import fits_across
from fedps.vertical.columns import Columns, Learned, chunks, new_tag, places_of
from fedps.vertical.gram import OwnProducts, pooled_gram
from fedps.vertical.linear import OWN_COEFFICIENTS, KeepShare, Model, Prediction, window_for
from fedps.vertical.local_steps import keep_estimator
from fedps.vertical.part import LocalTask, Part, PartView
from fedps.vertical.sharing import weights_of


@fits_across(
    BayesianRidge, shows="the whole of any row that a column singles out", needs_products=True
)
def fit_ridge(ridge: BayesianRidge, table: Columns) -> Steps[Learned]:
    owners, holder = table.owners, table.target
    assert owners is not None and holder is not None
    n_rows = yield from table.count_rows()
    tag = new_tag()
    offer = RegressionColumns(tag, not ridge.fit_intercept, holder)
    client_tasks = dict.fromkeys(table.clients, offer)
    gram = yield from pooled_gram(table, (*owners, holder), n_rows, client_tasks)
    solved = solve_ridge(ridge, gram)
    model = Model(new_tag(), window_for(gram))
    table.disclose(SERVER, "the products with centred y too, and the model but for its intercept")
    table.disclose("all clients", OWN_COEFFICIENTS)
    table.disclose("all clients", "the model's precisions, number of iterations and any scores")
    for name in table.clients:
        coef = solved["coef_"][places_of(name, owners)]
        own = list(range(len(coef)))
        target = len(coef) if name == holder else None
        offered = own if target is None else [*own, target]
        yield from table.tell({name: KeepShare(model.tag, tag, offered, own, coef, target)})
    keep = KeepRidge(
        table.path,
        dumps(ridge, table.path),
        model.tag,
        solved["alpha_"],
        solved["lambda_"],
        solved["n_iter_"],
        np.array(solved["scores_"]),
    )
    yield from table.tell(keep)
    return Learned({"predict": partial(_predict, model, holder)})


class RegressionColumns(OwnProducts, tag="fedps/regression-columns"):
    holder: str

    def columns(self, part: Part) -> tuple[np.ndarray, np.ndarray | None]:
        X = part.dense()
        if part.client == self.holder:
            if np.ndim(part.y) > 1 and np.shape(part.y)[1] != 1:
                raise ValueError(
                    f'BayesianRidge predicts one column; "{part.client}" has more in y'
                )
            X = np.hstack([X, Target(1).apply(part).complete_numbers()])
        return X, weights_of(part)


class KeepRidge(LocalTask, tag="fedps/keep-ridge"):
    """A BayesianRidge on the client's own columns. All clients' predictions add up."""

    path: str
    unfitted: bytes
    model: str
    alpha: float
    lambda_: float
    n_iter: int
    scores: np.ndarray

    def do(self, part: Part) -> None:
        share = part.site.kept[self.model]
        ridge = loads(self.unfitted, part.site.code)
        ridge.coef_, ridge.intercept_ = share.coef.copy(), share.intercept
        ridge.alpha_, ridge.lambda_ = self.alpha, self.lambda_
        ridge.n_iter_, ridge.scores_ = self.n_iter, self.scores
        vars(ridge).update(Schema.of(part.X).attributes())
        keep_estimator(part, self.path, ridge)


def _predict(model: Model, holder: str, table: Columns) -> Steps[Columns]:
    n_rows = yield from table.count_rows()
    tag = new_tag()
    for start, stop in chunks(n_rows, totals.MAX_SLOTS // totals.LIMBS):
        yield from totals.add_up(table, TargetTerms(new_tag(), holder, start, stop, model, tag))
    return table.derive(Predicted(tag, holder))


class TargetTerms(Prediction, tag="fedps/target-terms"):
    reveals = "each row's prediction, and so the other clients' share of it"

    result: str

    def features(self, part: Part) -> np.ndarray:
        return part.dense()[self.span]

    def receive(self, part: Part, total: np.ndarray) -> None:
        part.notes.setdefault(self.result, []).append(self.predictions(part, total))


class Predicted(PartView, tag="fedps/predicted"):
    result: str
    holder: str

    def make(self, part: Part, *others: Part) -> Part:
        if part.client != self.holder:
            return part.nothing()
        return part.becomes(np.concatenate(part.notes.get(self.result, [[]])), ["y"], [(0,)])
