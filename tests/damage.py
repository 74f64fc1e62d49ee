"""Small fits of every family, and ways to damage what they send and save."""

import itertools
import json
import time
from contextlib import contextmanager

import msgspec
import numpy as np
import pandas as pd
from sklearn import preprocessing as pre
from sklearn.cluster import KMeans
from sklearn.impute import IterativeImputer, MissingIndicator, SimpleImputer
from sklearn.linear_model import BayesianRidge
from sklearn.pipeline import make_pipeline

from fedps.core.job import Job
from fedps.protocol.messages import decode, encode
from fedps.protocol.party import Helper
from fedps.protocol.policy import Policy
from fedps.protocol.requests import to_bytes
from fedps.recipes.steps import default_pipeline
from fedps.session.client import Client
from fedps.session.coordinator import Coordinator
from fedps.session.in_process import InProcess

NUMBERS = pd.DataFrame(np.random.default_rng(0).integers(1, 9, (12, 2)), columns=["a", "b"]) * 1.0
GAPS = NUMBERS.mask(np.eye(12, 2, dtype=bool))
TEXT = pd.DataFrame({"t": list("xxyyzxyxxyxw")}, dtype=object)
Y = np.arange(12) % 2

FITS = {
    "default": (default_pipeline(), pd.concat([GAPS, TEXT], axis=1)),
    "scalers": (make_pipeline(pre.MinMaxScaler(), pre.StandardScaler()), NUMBERS),
    "power": (pre.PowerTransformer(), NUMBERS),
    "quantile": (pre.QuantileTransformer(n_quantiles=3), NUMBERS),
    "bins": (pre.KBinsDiscretizer(2, strategy="kmeans"), NUMBERS),
    "spline": (pre.SplineTransformer(3), NUMBERS),
    "polynomial": (pre.PolynomialFeatures(3), NUMBERS),
    "rare": (pre.OneHotEncoder(min_frequency=2), TEXT),
    "target": (pre.TargetEncoder(), TEXT),
    "imputer": (SimpleImputer(add_indicator=True), GAPS),
    "indicator": (MissingIndicator(), GAPS),
    "iterative": (IterativeImputer(max_iter=1), GAPS),
    "kmeans": (KMeans(2, n_init=1, random_state=0), NUMBERS),
    "ridge": (BayesianRidge(), NUMBERS),
}

ODD_VALUES = [
    *(None, True, 0, 1, -1, 7, 10**4, 4 * 10**6, 2**31 - 1, 2**63 - 1, -0.5, 1e308),
    *("", "x", "object", "x" * 10**4, [], [[]], [0] * 1000, {}, {"type": "array"}),
]
# Sound input of this size takes milliseconds, so only a runaway comes near this.
RUNAWAY_SECONDS = 10


@contextmanager
def no_runaway():
    start = time.process_time()
    yield
    assert time.process_time() - start < RUNAWAY_SECONDS


def variants(node):
    """For each place in a tree, a function that gives the tree with another value there.

    Bytes that hold MessagePack or JSON count as subtrees.
    """
    yield lambda value: value
    if isinstance(node, list):
        for i, item in enumerate(node[:8]):
            for put in variants(item):
                yield lambda value, i=i, put=put: [*node[:i], put(value), *node[i + 1 :]]
            yield lambda _, i=i: node[:i] + node[i + 1 :]
    elif isinstance(node, dict):
        for key, item in node.items():
            for put in variants(item):
                yield lambda value, key=key, put=put: node | {key: put(value)}
            yield lambda _, key=key: {k: v for k, v in node.items() if k != key}
    elif isinstance(node, bytes):
        yield lambda _: node[:-1]
        yield lambda _: node * 2
        yield lambda _: b"\xff" * len(node)
        for codec in (msgspec.msgpack, msgspec.json):
            try:
                inner = codec.decode(node)
            except (msgspec.DecodeError, UnicodeError, TypeError):
                continue
            for put in variants(inner):
                yield lambda value, put=put, codec=codec: codec.encode(put(value))


def edited_json(document, place, value):
    edits = list(variants(json.loads(document)))
    return json.dumps(edits[place % len(edits)](value)).encode()


def fit_through(name, mechanism, alter=lambda number, message: message):
    """Fit with `alter` on the line to and from client "b". It gets even numbers on the way down."""
    estimator, X = FITS[name]
    policy = Policy([mechanism], allow_row_disclosure=True, max_reply_bytes=2**22)
    rows = {"a": slice(6), "b": slice(6, None)}
    clients = [Client(client, X[part], Y[part], policy=policy) for client, part in rows.items()]
    parties = InProcess([*clients, *(Helper(helper, policy) for helper in mechanism.helpers)])
    numbers = itertools.count()

    def transport(messages):
        if "b" not in messages:
            return parties(messages)
        replies = parties({**messages, "b": alter(next(numbers), messages["b"])})
        return replies | {"b": alter(next(numbers), replies["b"])}

    job = Job(estimator, allow_row_disclosure=True)
    return Coordinator(list(rows), mechanism).fit(job, transport)


def edited_message(message, place, value):
    """Another value inside a message whose checksum is right, as a faulty peer would send."""
    edits = list(variants(msgspec.msgpack.decode(to_bytes(decode(message)))))
    return encode(edits[place % len(edits)](value))
