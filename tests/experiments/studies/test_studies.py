import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.datasets import load_iris
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import StandardScaler

import fedps
from fedps_experiments import config, figures
from fedps_experiments.results import ResultFolder
from fedps_experiments.studies import Survey, parse
from fedps_experiments.studies.quantiles import rank_errors
from tests.experiments.support import command

ROOT = Path(__file__).parents[3]
FIXTURE = ROOT / "tests/fixtures/study-v1"
IRIS = load_iris(as_frame=True).data
TRAIN = train_test_split(IRIS, test_size=0.2, random_state=42)[0]
LENGTH, WIDTH = IRIS.columns[:2]

SMALL = {"dataset": "iris", "clients": 3, "repeats": 1}
COSTS = SMALL | {
    "study": "costs",
    "mechanisms": {"Masking": {"mechanism": "masking"}},
    "preprocessors": {"scaler": {"use": "StandardScaler"}},
}
EPSILON = SMALL | {
    "study": "epsilon",
    "epsilons": [0.01, 10_000],
    "over": {"Masking": {"mechanism": "masking"}},
    "bounds": {LENGTH: [0, 10], WIDTH: [0, 10]},
    "training": {"hidden": [4], "rounds": 10, "learning_rate": 0.05},
}
QUANTILES = SMALL | {"study": "quantiles", "n_quantiles": 5, "rank_errors": [0.2], "jitters": [1]}
SCALING = config.read(FIXTURE / "config.toml")


def results(document, out):
    list(Survey(document, out).execute(jobs=1))
    return pd.read_csv(out / "results.csv")


def drawn(folder, kind, panel, label):
    ((_, figure),) = figures.KINDS[kind](ResultFolder(folder))
    (line,) = (each for each in figure.axes[panel].lines if each.get_label() == label)
    return line.get_xydata()


@pytest.fixture
def stored(tmp_path):
    return Path(shutil.copytree(FIXTURE, tmp_path / "stored"))


def test_costs_are_those_of_the_messages(tmp_path):
    rows = results(COSTS, tmp_path).set_index("mechanism")
    fed = fedps.Federation([TRAIN[i::3] for i in range(3)], record=True)
    fed.fit(StandardScaler().set_output(transform="pandas"))
    up = sum(len(message.payload) for message in fed.transcript if message.receiver == "server")
    masking = rows.loc["Masking"]
    assert (masking["bytes_up"], masking["rounds"]) == (up, fed.transcript[-1].round)
    assert rows.loc["raw upload", ["rounds", "bytes_down", "rows"]].tolist() == [1, 0, 120]
    per_client = (up + masking["bytes_down"]) / 3
    assert drawn(tmp_path, "costs", 0, "Masking")[0, 0] == pytest.approx(per_client)


def test_costs_cover_targets_gaps_and_local_fits(tmp_path):
    bounds = dict.fromkeys(IRIS.columns, (0, 10))
    private = {"mechanism": "dp", "epsilon": 1, "bounds": bounds, "target_bounds": [0, 10]}
    preprocessors = {
        "ridge": {"use": "BayesianRidge", "target": WIDTH},
        "labels": {"use": "LabelEncoder", "target": WIDTH, "without": ["=DP"]},
        "few missing": {"use": "KNNImputer", "gaps": 0.01, "without": ["=DP"]},
        "many missing": {"use": "KNNImputer", "gaps": 0.3, "without": ["=DP"]},
    }
    mechanisms = COSTS["mechanisms"] | {"=DP": private}
    rows = results(COSTS | {"mechanisms": mechanisms, "preprocessors": preprocessors}, tmp_path)
    sent = rows.pivot(index="preprocessor", columns="mechanism", values="bytes_up")
    assert sent["'=DP"].dropna().index.tolist() == ["ridge"]
    assert sent.loc["many missing", "Masking"] > 2 * sent.loc["few missing", "Masking"]
    assert sent.loc["labels", "raw upload"] < sent.loc["ridge", "raw upload"] / 2


def test_errors_fall_with_epsilon_and_baselines_are_as_stated(tmp_path):
    rows = results(EPSILON, tmp_path)
    noisy, free = rows.dropna().set_index("epsilon"), rows.set_index("method")
    assert noisy.loc[10_000, "mean_error"] < 0.02 < noisy.loc[0.01, "mean_error"]
    assert free.loc["exact", "mean_error"] < 1e-12
    assert free.loc["exact", "accuracy"] > 0.8
    mean, scale = TRAIN[[LENGTH, WIDTH]].mean(), TRAIN[[LENGTH, WIDTH]].std(ddof=0)
    errors = [(5 - mean) / scale, 10 / 12**0.5 / scale - 1]
    found = free.loc["bounds alone", ["mean_error", "scale_error"]].tolist()
    np.testing.assert_allclose(found, np.linalg.norm(errors, axis=1) / 2**0.5, rtol=1e-5)
    points = drawn(tmp_path, "epsilon", 1, "noise over Masking")
    np.testing.assert_allclose(points, np.c_[noisy.index, 100 * noisy["scale_error"]])


@pytest.mark.datasketches
def test_only_sketches_miss_and_by_no_more_than_allowed(tmp_path):
    rows = results(QUANTILES, tmp_path).set_index("method")
    assert rows.loc[["exact descent", "open search"], "rank_error"].tolist() == [0, 0]
    secure, opened = (
        drawn(tmp_path, "quantiles", 1, f"exact {search} search")[0, 1]
        for search in ("secure", "open")
    )
    assert secure == rows.loc["exact descent", "rounds"] > opened
    assert 0 < rows.loc["summed sketch", "rank_error"] <= 0.2
    assert rows.loc["KLL", "rounds"] < rows.loc["summed sketch", "rounds"]
    percent = drawn(tmp_path, "quantiles", 0, "summed sketch")[0, 1]
    assert percent == pytest.approx(100 * rows.loc["summed sketch", "rank_error"])


def test_a_traced_cell_counts_as_read(tmp_path):
    """A client's own sums by bin show cells that the totals hide."""
    step = {"use": "KBinsDiscretizer", "strategy": "kmeans", "n_bins": 8}
    mechanisms = {name: {"mechanism": name} for name in ("plain", "masking")}
    study = {"study": "exposure", "mechanisms": mechanisms, "preprocessors": {"bins": step}}
    plain, masking = results(SMALL | study, tmp_path).to_dict("records")
    assert masking["owned"] == 0
    assert masking["read"] < plain["owned"] <= plain["read"]


@given(st.lists(st.integers(0, 9), min_size=1, max_size=30), st.integers(0, 16))
def test_numpys_quantiles_have_no_rank_error(values, sixteenths):
    column, level = np.array(values, float), np.array([sixteenths / 16])
    assert rank_errors(column, level, np.quantile(column, level)) == 0


def test_rank_error_counts_the_rows_that_a_value_is_off():
    column = np.array([0, 1, 2, 3, 4, 4, 4, 7, 8, 9, 10.0])
    errors = rank_errors(column, np.full(5, 0.5), np.array([1, 3.9, 4, 7, 10]))
    np.testing.assert_allclose(11 * errors, [4, 2, 0, 2, 5])


@pytest.mark.slow
def test_version_1_of_a_study_resumes_where_it_stopped(stored, monkeypatch, capsys):
    monkeypatch.setitem(figures.style.SETTINGS, "savefig.dpi", 20)
    assert len(Survey(SCALING, stored).finished) == 21
    lines = (stored / "results.csv").read_text().splitlines(keepends=True)
    (stored / "results.csv").write_text("".join(lines[:-4]))
    arguments = "run", stored / "config.toml", "--out", stored, "--jobs", 1
    status, out, _ = command(monkeypatch, capsys, *arguments)
    assert status == 0
    assert "already holds 17 of the 21 runs" in out
    assert {path.name for path in stored.glob("scaling.*")} == {"scaling.png", "scaling.pdf"}
    before, after = (pd.read_csv(folder / "results.csv") for folder in (FIXTURE, stored))
    pd.testing.assert_frame_equal(after[:17], before[:17])
    assert after["run"].tolist() == before["run"].tolist()

    # Two of five clients fall silent, and a threshold costs Masking two rounds.
    fresh = after[17:].set_index(["mechanism", "dropout_rate"])
    assert fresh.loc[("Plain", 0.4), "bytes_up"] < 0.7 * fresh.loc[("Plain", 0), "bytes_up"]
    assert fresh["rounds"].tolist() == [3, 5, 3, 5]
    with pytest.raises(ValueError, match="differs in client_counts"):
        Survey(SCALING | {"client_counts": [3]}, stored)


def test_a_point_is_the_median_of_its_repeats(stored):
    rows = pd.read_csv(stored / "results.csv").query("varied == 'clients' and mechanism == 'Plain'")
    medians = [[n, sorted(rows["cpu_seconds"][rows["clients"] == n])[1]] for n in (3, 6)]
    np.testing.assert_allclose(drawn(stored, "scaling", 2, "Plain"), medians)


def test_results_of_another_kind_are_refused(stored):
    with pytest.raises(ValueError, match='no complete column "preprocessor"'):
        figures.draw(ResultFolder(stored), ["costs"])


@pytest.mark.parametrize(
    ("document", "message"),
    [
        (COSTS | {"study": "cost"}, "Choose from: costs, epsilon"),
        (COSTS | {"version": 2}, "Upgrade FedPS"),
        (COSTS | {"epsilons": [1]}, 'unknown key "epsilons"'),
        (SMALL | {"study": "costs"}, "missing required field `mechanisms`"),
        (COSTS | {"partition": "skew"}, "label_skew"),
        (COSTS | {"repeats": 100_000}, "the limit is 100,000"),
        (COSTS | {"preprocessors": {"a": {"use": "Scaler"}}}, '"a": FedPS cannot fit'),
        (COSTS | {"preprocessors": {"a": {"use": "LabelEncoder"}}}, "as its target"),
        (COSTS | {"preprocessors": {"a": {"use": "KMeans", "gaps": 2}}}, "wrong value for gaps"),
        (COSTS | {"preprocessors": {"a": {"use": "KMeans", "without": ["DP"]}}}, "from: Masking"),
        (EPSILON | {"bounds": {"age": [0, 1]}}, "cannot be 'age'"),
        (EPSILON | {"epsilons": [0]}, "wrong value for epsilons"),
        (QUANTILES | {"columns": "text"}, "one or more columns"),
        (SCALING | {"dropout_rates": [0.6]}, "more than half must remain"),
        (SCALING | {"client_counts": [500]}, "there are 120 training rows"),
    ],
)
def test_a_mistake_is_refused_before_anything_is_written(tmp_path, document, message):
    with pytest.raises(ValueError, match=message):
        Survey(document, tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("name", ["costs", "epsilon", "quantiles", "scaling", "aggregation"])
def test_committed_results_belong_to_the_config_beside_them(name):
    folder = ROOT / "paper_figures" / name
    recorded = ResultFolder(folder).manifest().config
    recorded = {key: value for key, value in recorded.items() if value is not None}
    assert parse(recorded) == parse(config.read(folder / "config.toml"))
