"""Three sites with untidy files and the rules of `fedps init`, from a first look to a score."""

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import fedps
from fedps.apply.fitted import read_score
from fedps.protocol.server import Server
from privacy import Refused
from tests.public_data import path_of
from tests.sites.in_process import Deployment

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::UserWarning")]

N_ROWS = 4500
NUMBERS = {"age": 0, "schooling": 4, "gain": 10, "hours": 12}
TEXTS = {"work": 1, "marriage": 5, "job": 6, "sex": 9, "country": 13}
LONE = ["Falconer", "Lapidary", "Thatcher"]
DESCRIBE = 'target = "income"\nfit = false\n[describe]\n'
FIT = """target = "income"
[[steps]]
use = "StandardScaler"
columns = "numeric"
[[steps]]
use = "OneHotEncoder"
columns = "text"
[[steps]]
use = "LogisticRegression"
max_iter = 1000
[score]
metric = "auc"
"""


@pytest.fixture
def pooled():
    raw = pd.read_csv(path_of("adult.data"), header=None, skipinitialspace=True, nrows=N_ROWS)
    rows = pd.DataFrame({name: raw[j] for name, j in {**NUMBERS, **TEXTS, "income": 14}.items()})
    rows.loc[: len(LONE) - 1, "job"] = LONE
    rows["record"] = 71_000_000 + np.random.default_rng(0).permutation(N_ROWS) * 7
    rows["note"] = [f"Seen by Dr Q{k}" for k in range(N_ROWS)]
    return rows


@pytest.fixture
def totals(monkeypatch):
    """Every integer of every total that the server, or a site that replays it, has opened."""
    opened, real = set(), Server._sum

    def recording(self, *arguments):
        total, replies = yield from real(self, *arguments)
        for values in total.values:
            opened.update(int(value) for value in np.ravel(values))
        return total, replies

    monkeypatch.setattr(Server, "_sum", recording)
    return opened


def as_bytes(integers):
    return b"\n".join(n.to_bytes(n.bit_length() // 8 + 1, "little", signed=True) for n in integers)


def dealt(pooled):
    parts = {name: pooled[k::3].copy() for k, name in enumerate(("north", "east", "south"))}
    parts["east"] = parts["east"].rename(columns=str.upper)
    return parts


def test_they_describe_mend_fit_and_score_and_show_nothing_rare(tmp_path, pooled, totals):
    parts = dealt(pooled)
    misspelt = parts["north"].copy()
    misspelt.loc[misspelt.index[misspelt["sex"] == "Female"][:2], "sex"] = "Femael"
    sites = Deployment(tmp_path, parts | {"north": misspelt})
    sites.run(DESCRIBE)
    sites.write_rows("north", parts["north"])
    with pytest.raises(Refused, match="--accept-change"):
        sites.run(DESCRIBE)
    sites.run(DESCRIBE, accepting=["north"])
    sites.run(FIT)

    columns = [*NUMBERS, *TEXTS]
    model = fedps.load(sites.path("server", "fitted.json"))
    assert sorted(model.feature_names_in_) == sorted(columns)
    encoder = make_column_transformer((StandardScaler(), [*NUMBERS]), (OneHotEncoder(), [*TEXTS]))
    reference = make_pipeline(encoder, LogisticRegression(max_iter=1000))
    reference.fit(pooled[columns], pooled["income"])
    auc = roc_auc_score(pooled["income"], reference.predict_proba(pooled[columns])[:, 1])
    for name in ("server", *parts):
        assert read_score(sites.path(name, "fitted.json")).value == pytest.approx(auc, abs=0.005)

    counts = pd.concat(pooled[name].value_counts() for name in TEXTS)
    # A shorter name could turn up among random bytes.
    rare = [name for name in counts.index[counts < 5] if len(name) > 5]
    assert set(LONE) < set(rare)
    shared = [path for path in (tmp_path / "server").rglob("*") if path.is_file()]
    shared += [*tmp_path.glob("*/fitted.json"), *tmp_path.glob("*/*.ledger.txt")]
    files, opened = b"\n".join(path.read_bytes() for path in shared), as_bytes(totals)
    assert b"Married" in files
    for secret in (*rare, "Femael", "Seen by"):
        assert secret.encode() not in files and secret.encode()[:8] not in opened
    assert not totals & set(pooled["record"])
    assert not any(f"{n}".encode() in files for n in pooled["record"])


def test_the_search_finds_a_rare_value_once_the_sites_lower_their_rules(tmp_path, pooled, totals):
    sites = Deployment(tmp_path, dealt(pooled[:90][["job"]]))
    sites.replace("min_count = 5", "min_count = 1")
    sites.run('[[steps]]\nuse = "OneHotEncoder"\n')
    assert any(name.encode() in as_bytes(totals) for name in LONE)
    assert LONE[0] in sites.path("server", "fitted.json").read_text()
