"""LogisticRegression, by Newton's method or else DP-SGD. Its options differ by version."""

import warnings
from numbers import Real

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.utils.class_weight import compute_class_weight

from fedps.core.names import name_of
from fedps.core.table import Table
from fedps.core.training import Network, n_outputs
from fedps.models.sgd import NOT_VERTICAL, Adam, train
from fedps.protocol.steps import Steps
from fedps.registry import Parameters, fits
from fedps.sklearn_compat.versions import SKLEARN
from fedps.statistics.categories.labels import classes_of
from fedps.statistics.linear.logistic import LEAST_GROUP, LogisticLoss, newton_weights


def alpha_of(model: LogisticRegression) -> float:
    """The penalty is alpha / 2 times the squared coefficients, beside the sum of rows' losses."""
    if getattr(model, "penalty", "l2") is None:
        return 0.0
    return float(model.alpha if isinstance(model.C, str) else 1 / model.C)


def _check(model: LogisticRegression) -> None:
    if not isinstance(model.C, str) and getattr(model, "alpha", 1) != 1:
        raise ValueError("LogisticRegression takes alpha or C, but not both")
    penalty = getattr(model, "penalty", "deprecated")
    if penalty == "elasticnet" and model.l1_ratio is None:
        raise ValueError('LogisticRegression(penalty="elasticnet") needs an l1_ratio')
    if alpha_of(model) and (penalty == "l1" or (penalty != "l2" and model.l1_ratio)):
        raise ValueError(
            "LogisticRegression cannot take an L1 or elastic-net penalty. Leave penalty and "
            "l1_ratio out for L2, or set C=np.inf for none."
        )
    if model.solver == "liblinear" or (model.dual != "deprecated" and model.dual):
        raise ValueError(
            'LogisticRegression cannot take solver="liblinear", which penalises the intercept, '
            "or its dual=True. Leave both out."
        )
    if getattr(model, "multi_class", "auto") not in ("auto", "deprecated"):
        raise ValueError(
            "LogisticRegression cannot take multi_class, which later versions of scikit-learn "
            "could not load. Leave it out: three or more classes are multinomial."
        )
    weights = model.class_weight.values() if isinstance(model.class_weight, dict) else ()
    if not all(isinstance(weight, Real) and 0 <= float(weight) < np.inf for weight in weights):
        raise ValueError("LogisticRegression needs every class_weight to be finite, and at least 0")


@fits(
    LogisticRegression,
    disclosure="guarded sums",
    check=_check,
    needs_target=True,
    fit_only_options=("alpha", "penalty", "multi_class", "n_jobs"),
    trains=True,
    least_group=LEAST_GROUP,
    not_vertical=NOT_VERTICAL,
)
def fit_logistic(model: LogisticRegression, table: Table) -> Steps[Parameters]:
    classes = yield from classes_of(table)
    names = tuple(map(name_of, classes))
    class_weights = None
    if model.class_weight != "balanced":
        class_weights = compute_class_weight(model.class_weight, classes=classes, y=classes)

    def learned(layers: list[np.ndarray], n_iter: int) -> Parameters:
        parameters: Parameters = {}
        if SKLEARN >= (1, 10):
            parameters["solver_"] = "lbfgs" if model.solver == "auto" else model.solver
        return parameters | {
            "classes_": classes,
            "coef_": layers[0][:-1].T,
            "intercept_": layers[0][-1],
            "n_iter_": np.array([n_iter], dtype=np.int32),
        }

    loss = LogisticLoss(names, class_weights, alpha_of(model), model.fit_intercept, model.max_iter)
    if not table.noisy:
        if table.context.job.training:
            message = f"{table.step} ignores the training settings without DP, as its fit is exact"
            warnings.warn(message, stacklevel=2)
        weights, n_iter = yield from newton_weights(table, loss)
        return learned([weights.T], n_iter)
    if class_weights is None:
        (counted,) = yield from table.target().declared_categories([list(classes)], count=True)
        class_weights = counted.counts.clip(1).mean() / counted.counts.clip(1)
    most = class_weights.max()
    if not most:
        raise ValueError(f"{table.step} needs a class with a weight above 0")
    widths = (table.width, n_outputs(names))
    network = Network(widths, names, class_weights / most, has_bias=bool(model.fit_intercept))
    return (yield from train(model, table, network, Adam(loss.alpha / most), learned))
