"""A withheld total reaches the server, and no client that replays the fit."""

import numpy as np
import pytest
from sklearn.base import BaseEstimator

import fedps
from fedps.protocol.server import Server
from fedps.protocol.withheld import Redaction, WithheldQuery

PARTS = [np.array([[1, 700], [2, 70]]), np.array([[3, 7]]), np.array([[4, 7000]])]
SEEN = []


class OpenSum(fedps.Query):
    length = 1

    def local(self, rows):
        return np.array([int(rows.numbers()[:, 0].sum())])


class WithheldSum(WithheldQuery):
    length = 1

    def local(self, rows):
        return np.array([int(rows.numbers()[:, 1].sum())])


class Digits(BaseEstimator):
    pass


@fedps.fits(Digits)
def fit_digits(unfitted, table):
    server = table.context.server
    asks = (table.ask(query) for query in (OpenSum(), WithheldSum(), OpenSum()))
    before, secret, after = yield from fedps.together(*asks)
    if type(server) is not Server:
        SEEN.append(int(secret[0]))
    digits = server.hint(lambda: len(str(secret[0])), int)
    return {"sums_": [int(before[0]), int(after[0])], "digits_": digits}


def seen_by_clients(privacy):
    SEEN.clear()
    fitted = fedps.Federation(PARTS, privacy=privacy, adversary="active").fit(Digits())
    assert (fitted.sums_, fitted.digits_, len(SEEN)) == ([10, 10], 4, 3)
    return SEEN


@pytest.mark.parametrize("threshold", [None, 2])
def test_clients_get_the_hint_and_the_rest_of_the_round(threshold):
    assert 7777 not in seen_by_clients(fedps.Masking(threshold))


def test_they_would_see_the_total_if_the_replies_were_forwarded_whole(monkeypatch):
    for method in ("redacted", "padded"):
        monkeypatch.setattr(Redaction, method, lambda self, reply: reply)
    assert seen_by_clients(fedps.Masking()) == [7777] * 3
