"""Under Paillier, the server can have only the products of whole columns decrypted."""

import numpy as np
import pytest
from sklearn.linear_model import BayesianRidge

from fedps.vertical import encrypted
from privacy import Refused
from tests.shared_key import Paillier
from tests.vertical.support import correlated, federation

N_ROWS = 6


@pytest.mark.parametrize(
    ("asked", "reason"),
    [
        ([(0, 1)], "only some rows"),
        ([(0, N_ROWS - 1)], "only some rows"),
        ([(1, N_ROWS)], "each row once"),
        ([(0, 3), (2, N_ROWS - 1)], "each row once"),
    ],
)
def test_products_of_chosen_rows_are_refused(monkeypatch, asked, reason):
    chunks = encrypted.chunks
    monkeypatch.setattr(
        encrypted, "chunks", lambda n, size: asked if n == N_ROWS else chunks(n, size)
    )
    fed = federation(correlated(N_ROWS, 2), [1, 1], np.arange(N_ROWS) / 2, Paillier())
    with pytest.raises(Refused, match=reason):
        fed.fit(BayesianRidge())
