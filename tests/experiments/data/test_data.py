import gzip
import zipfile
from urllib.error import URLError

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.model_selection import train_test_split

from fedps_experiments.config import Config, Transfer
from fedps_experiments.data import datasets, partitions
from fedps_experiments.training.shards import deal
from tests.experiments.support import cover_like


@pytest.fixture(autouse=True)
def offline(monkeypatch):
    def refuse(**_):
        raise URLError("offline")

    monkeypatch.setattr(datasets.sklearn_datasets, "fetch_covtype", refuse)


@pytest.mark.parametrize("name", ["covtype.data", "covtype.data.gz", "covertype.zip"])
def test_cover_is_read_packed_or_not_from_its_file_or_folder(tmp_path, name):
    table = cover_like(20)
    text = "".join(",".join(map(str, row)) + "\n" for row in table).encode()
    if name.endswith(".zip"):
        with zipfile.ZipFile(tmp_path / name, "w") as archive:
            archive.writestr("covtype.data.gz", gzip.compress(text))
    else:
        (tmp_path / name).write_bytes(gzip.compress(text) if name.endswith(".gz") else text)
    for place in (tmp_path, tmp_path / name):
        data = datasets.load("cover", str(place))
        np.testing.assert_array_equal(data.X, table[:, :54])
        np.testing.assert_array_equal(data.y, table[:, 54] - 1)


@pytest.mark.parametrize(
    "content",
    [b"", b"a,b\n1,2\n", b"1,2\n", gzip.compress(b"1,2\n" * 99, mtime=0)[:-9]],
    ids=["empty", "header", "narrow", "cut-gzip"],
)
@pytest.mark.parametrize("name", ["covtype.data", "covtype.data.gz", "covertype.zip"])
def test_a_file_that_is_not_cover_is_refused(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(ValueError, match=r"no cover data: .*Download covtype"):
        datasets.load("cover", str(tmp_path))


def test_cover_is_fetched_only_when_no_place_is_given(tmp_path, monkeypatch):
    monkeypatch.delenv("FEDPS_DATA", raising=False)
    with pytest.raises(ValueError, match=r"could not download.*archive\.ics\.uci\.edu"):
        datasets.load("cover")
    table = cover_like(20)
    fetched = table[:, :54].astype(float), table[:, 54]
    monkeypatch.setattr(datasets.sklearn_datasets, "fetch_covtype", lambda **_: fetched)
    np.testing.assert_array_equal(datasets.load("cover").X, table[:, :54])
    monkeypatch.setenv("FEDPS_DATA", str(tmp_path))
    with pytest.raises(ValueError, match="does not exist"):
        datasets.load("cover")


@pytest.mark.parametrize(
    ("name", "shape", "positives", "n_text"),
    [("adult", (48_842, 14), 11_687, 8), ("bank", (45_211, 16), 5_289, 9)],
)
def test_public_data_has_its_published_counts(public_data, name, shape, positives, n_text):
    data = datasets.load(name, str(public_data))
    assert (data.X.shape, data.n_classes, data.y.sum()) == (shape, 2, positives)
    assert len(datasets.text_columns(data.X)) == n_text


@pytest.mark.parametrize(
    ("labels", "is_quantity"),
    [
        (np.arange(3000) % 70 + 18, True),
        (np.arange(3000) % 70 * 1e3, True),
        (np.arange(3000) % 9 / 2, True),
        (np.arange(15) * 7, True),
        ([f"{chr(65 + row % 20)}{chr(97 + row // 20)}" for row in range(60)], True),
        (np.arange(3000) % 10, False),
        (np.arange(3000) % 3 * 1.0, False),
        (np.arange(8) % 2 == 0, False),
        ([f"kind {row % 40}" for row in range(3000)], False),
    ],
    ids=["ages", "thousands", "halves", "few", "unique", "digits", "floats", "flags", "names"],
)
def test_only_a_label_that_looks_like_a_quantity_gets_a_warning(
    tmp_path, recwarn, labels, is_quantity
):
    pd.DataFrame({"x": 1, "y": labels}).to_csv(tmp_path / "own.csv", index=False)
    data = datasets.load(str(tmp_path / "own.csv"), csv={"label": "y"})
    datasets.warn_of_regression_target("own.csv", data)
    assert any("regression target" in str(each.message) for each in recwarn) == is_quantity


@given(
    st.sampled_from(partitions.NAMES),
    st.sampled_from([None, *partitions.NAMES]),
    st.integers(1, 40),
    st.sampled_from([0.001, 0.5, 100]),
    st.integers(0, 1000),
)
def test_every_row_is_dealt_once_on_its_side_of_the_split(partition, skew, clients, alpha, seed):
    data, transfer = datasets.load("iris"), Transfer(0.1, skew or "iid")
    config = Config("iris", clients=clients, alpha=alpha, transfer=transfer)
    shards = deal(data, config, partition, seed, public=skew is not None)
    train, test = train_test_split(range(150), test_size=0.2, random_state=42)
    assert sorted(np.concatenate([*shards.train, shards.public])) == sorted(train)
    assert sorted(np.concatenate(shards.test)) == sorted(test)
    assert (len(shards.train), len(shards.public)) == (clients, 12 if skew else 0)


@pytest.mark.parametrize("alpha", [0.5, 20])
def test_label_skew_has_the_variance_of_a_dirichlet(alpha):
    y = np.repeat(np.arange(200), 1000)
    parts = partitions.label_skew(y, 5, alpha, np.random.default_rng(0))
    shares = np.array([np.bincount(y[rows], minlength=200) / 1000 for rows in parts])
    assert shares.var() == pytest.approx(0.2 * 0.8 / (5 * alpha + 1), rel=0.15)


@pytest.mark.slow
def test_the_papers_label_skew_gives_covers_clients_the_papers_sizes(public_data):
    data = datasets.load("cover", str(public_data))
    shards = deal(data, Config("cover"), "paper_label_skew", 3, public=False)
    assert [len(rows) for rows in shards.train[:5]] == [21543, 18531, 4150, 40591, 5888]


@given(st.lists(st.integers(0, 4), min_size=1, max_size=200), st.integers(1, 30))
def test_the_papers_label_skew_cuts_each_class_in_order_of_appearance(labels, clients):
    y, rng = np.array(labels), np.random.default_rng(42)
    parts = partitions.paper_label_skew(y, clients, 0.5)
    for label in dict.fromkeys(labels):
        rows = np.flatnonzero(y == label)
        cuts = (rng.dirichlet([0.5] * clients).cumsum() * len(rows)).astype(int)
        for part, expected in zip(parts, np.split(rows, cuts[:-1]), strict=True):
            assert list(part[y[part] == label]) == list(expected)


@pytest.mark.parametrize(("partition", "draws"), [("label_skew", 3), ("paper_label_skew", 1)])
def test_only_the_papers_label_skew_is_shared_by_all_repeats(partition, draws):
    data, config = datasets.load("iris"), Config("iris", clients=4)
    firsts = {tuple(deal(data, config, partition, s, public=False).train[0]) for s in range(3)}
    assert len(firsts) == draws


def test_feature_skew_sorts_and_breaks_ties_at_random():
    feature = pd.Series([9] * 10 + [0] * 90, index=range(100, 0, -1))
    parts = partitions.feature_skew(feature, 10, np.random.default_rng(0))
    assert sorted(parts[-1]) == list(range(10))
    assert np.ptp(parts[0]) > 30
