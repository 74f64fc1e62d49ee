import numpy as np
import pandas as pd
import scipy.sparse as sp
from sklearn.compose import ColumnTransformer, make_column_selector
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, PolynomialFeatures, StandardScaler

from tests.pooled import Case

rng = np.random.default_rng(3)
X = rng.normal(5, 2, (15, 3))
FRAME = pd.DataFrame(X, columns=list("abc")).assign(
    text=rng.choice(["x", "yy", "zzz"], 15), day=pd.date_range("2024-01-01", periods=15)
)
SPARSE = sp.csr_matrix(np.where(rng.random(X.shape) < 0.8, 0, X))


def lengths(column):
    return column.str.len().to_frame()


def weekday(frame):
    return frame.apply(lambda column: column.dt.day_of_week)


def last_two(table):
    return [table.shape[1] - 2, table.shape[1] - 1]


def functions():
    return ColumnTransformer(
        [
            ("length", make_pipeline(FunctionTransformer(lengths), StandardScaler()), "text"),
            ("weekday", FunctionTransformer(weekday), ["day"]),
            ("numbers", "passthrough", make_column_selector(dtype_include=np.number)),
        ]
    )


def sparse_branches(threshold):
    branches = [("scale", StandardScaler(with_mean=False), [0])]
    return ColumnTransformer(branches, remainder="passthrough", sparse_threshold=threshold)


SELECTIONS = ColumnTransformer(
    [
        ("slice", StandardScaler(), slice(0, 1)),
        ("mask", "passthrough", np.array([True, False, False])),
        ("none", StandardScaler(), []),
        ("callable", StandardScaler(with_std=False), last_two),
        ("dropped", "drop", [-1]),
    ],
    transformer_weights={"slice": 3, "mask": 0.5},
)
NAMED = ColumnTransformer(
    [("dropped", "drop", make_column_selector("text|day")), ("kept", "passthrough", ["b"])],
    remainder=StandardScaler(),
    verbose_feature_names_out=False,
)
BY_NEW_NAME = ColumnTransformer([("square", PolynomialFeatures(), ["c", "b"])])

CASES = [
    Case(
        "pipeline",
        Pipeline(
            [
                ("skip", "passthrough"),
                ("first", StandardScaler(copy=False)),
                ("none", None),
                ("shift", FunctionTransformer(np.exp)),
                ("second", StandardScaler()),
            ]
        ),
        X,
    ),
    Case("columns-selections", make_pipeline(SELECTIONS, StandardScaler(with_mean=False)), X),
    Case("columns-pandas", make_pipeline(NAMED, BY_NEW_NAME).set_output(transform="pandas"), FRAME),
    Case("columns-functions", make_pipeline(functions(), StandardScaler(with_mean=False)), FRAME),
    Case(
        "columns-functions-pandas",
        make_pipeline(functions(), StandardScaler(with_mean=False)).set_output(transform="pandas"),
        FRAME,
    ),
    Case(
        "columns-functions-nested",
        make_pipeline(
            make_pipeline(functions(), "passthrough"),
            make_pipeline("passthrough", StandardScaler()),
        ).set_output(transform="pandas"),
        FRAME,
    ),
    Case("columns-stay-sparse", sparse_branches(0.5), SPARSE),
    Case("columns-turn-dense", make_pipeline(sparse_branches(0.05), StandardScaler()), SPARSE),
]
