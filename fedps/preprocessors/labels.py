"""LabelEncoder, LabelBinarizer and MultiLabelBinarizer, from the classes of y."""

import numpy as np
from sklearn.preprocessing import LabelBinarizer, LabelEncoder, MultiLabelBinarizer

from fedps.core.table import Table
from fedps.dp.categories import in_order
from fedps.dp.domains import Undeclared
from fedps.dp.measurement import MeasuredTable
from fedps.dp.statistic import statistic
from fedps.protocol.steps import Steps, done
from fedps.registry import Parameters, fits, set_attributes
from fedps.sklearn_compat import encoders as private
from fedps.statistics.categories.counts import require_classes
from fedps.statistics.categories.labels import (
    OnlyClasses,
    pooled_labels,
    require_indicators,
    single_target,
)


@fits(LabelEncoder, disclosure="result only", reads_labels=True)
def fit_label_encoder(encoder: LabelEncoder, table: Table) -> Steps[Parameters]:
    (column,) = yield from single_target(table).categories(count=False)
    return {"classes_": require_classes(table, column)}


def _check_binarizer(binarizer: LabelBinarizer) -> None:
    LabelBinarizer(**binarizer.get_params()).fit([0, 1])


@fits(LabelBinarizer, disclosure="result only", check=_check_binarizer, reads_labels=True)
def fit_label_binarizer(binarizer: LabelBinarizer, table: Table) -> Steps[Parameters]:
    target = table.target()
    target.check(OnlyClasses())
    if target.width > 1:
        if not table.noisy:
            yield from require_indicators(target)
        classes, kind = np.arange(target.width), "multilabel-indicator"
    else:
        (column,) = yield from target.categories(count=False)
        classes = np.array(require_classes(target, column).tolist())
        kind = "binary" if len(classes) <= 2 else "multiclass"
    return {"classes_": classes, "y_type_": kind, "sparse_input_": target.schema.sparse}


def _declared_labels(table: MeasuredTable) -> Steps[np.ndarray]:
    classes = table.noisy_fit.dp.target_classes
    if not isinstance(classes, tuple):
        raise Undeclared(
            f"{table.step} cannot look for labels under differential privacy: nothing bounds "
            f"how many one row has. List them in classes= or target_classes=."
        )
    return done(in_order(classes))


# The different labels of a y that has a collection of them in each row, sorted.
_all_labels = statistic(pooled_labels, _declared_labels)


def _check_multi_label(binarizer: MultiLabelBinarizer) -> None:
    MultiLabelBinarizer(classes=binarizer.classes).fit([])


def _build_multi_label(binarizer: MultiLabelBinarizer, parameters: Parameters) -> None:
    set_attributes(binarizer, parameters)
    private.complete_multi_label(binarizer)


@fits(
    MultiLabelBinarizer,
    disclosure="result only",
    check=_check_multi_label,
    build=_build_multi_label,
    reads_labels=True,
)
def fit_multi_label(binarizer: MultiLabelBinarizer, table: Table) -> Steps[Parameters]:
    labels = binarizer.classes
    if labels is None:
        labels = (yield from _all_labels(table)).tolist()
        if len(labels) > 1 and (labels[-1] is None or labels[-1] != labels[-1]):
            raise ValueError(f"{table.step}: y has a missing label. Leave it out of its row.")
    return {"classes_": MultiLabelBinarizer(classes=labels).fit([]).classes_}
