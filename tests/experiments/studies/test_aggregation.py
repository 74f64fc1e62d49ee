"""The study of secure aggregation alone."""

import itertools
import time

import pandas as pd
import pytest

from fedps_experiments import figures
from fedps_experiments.results import ResultFolder
from fedps_experiments.studies import Survey
from privacy import Committee, plain

STUDY = {
    "study": "aggregation",
    "repeats": 1,
    "clients": 5,
    "length": 10,
    "mechanisms": {"Plain": {"mechanism": "plain"}, "Own": {"mechanism": "privacy:Committee"}},
}


def results(out, **changes):
    list(Survey(STUDY | changes, out).execute(jobs=1))
    return pd.read_csv(out / "results.csv")


def test_bytes_by_role_are_those_worked_out_by_hand(tmp_path):
    rows = results(tmp_path, client_counts=[3], lengths=[1000], dropout_rates=[0.4])
    rows = rows.set_index(["mechanism", "varied"])
    columns = ["rounds", "client_bytes", "server_bytes", "helper_bytes"]
    assert rows.loc[("Plain", "clients"), columns].tolist() == [2, 40, 3 * 40, 0]
    assert rows.loc[("Plain", "length"), columns].tolist() == [2, 4000, 5 * 4000, 0]
    assert rows.loc[("Plain", "dropout_rate"), columns].tolist() == [2, 3 * 40 / 5, 3 * 40, 0]
    own, keys = rows.loc["Own", "dropout_rate"], 4 * 32
    assert own["client_bytes"] == keys + 3 * 40 / 5
    assert own["server_bytes"] == 5 * keys + 3 * 40 + 3 * own["helper_bytes"]

    pages = dict(figures.KINDS["aggregation"](ResultFolder(tmp_path)))
    server_by_length = pages["aggregation-bytes"].axes[4]
    assert server_by_length.lines[0].get_xydata().tolist() == [[1000, 20_000]]


def test_time_goes_to_the_role_that_spent_it(tmp_path, monkeypatch):
    clock = [0.0]
    monkeypatch.setattr(time, "thread_time", lambda: clock[0])
    for method, seconds in (("contributor", 1), ("helper", 10), ("aggregator", 100)):
        build = getattr(Committee, method)

        def slow(*arguments, build=build, seconds=seconds):
            clock[0] += seconds
            return build(*arguments)

        monkeypatch.setattr(Committee, method, slow)
    own = results(tmp_path, dropout_rates=[0.2]).iloc[1]
    assert own[["client_seconds", "helper_seconds", "server_seconds"]].tolist() == [1, 10, 100]


def test_a_cap_spares_one_mechanism_and_noise_can_be_measured(tmp_path):
    mechanisms = STUDY["mechanisms"] | {"DP": {"mechanism": "dp", "epsilon": 1}}
    rows = results(tmp_path, mechanisms=mechanisms, lengths=[2, 3], most_values={"Own": 10})
    runs = set(zip(rows["mechanism"], rows["length"], strict=True))
    assert runs == set(itertools.product(mechanisms, [2, 3])) - {("Own", 3)}


def test_a_wrong_total_stops_the_study(tmp_path, monkeypatch):
    monkeypatch.setattr(plain._PlainContributor, "contribute", lambda *_: bytes(40))
    with pytest.raises(ValueError, match="total is wrong"):
        results(tmp_path, client_counts=[3])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({}, "nothing is varied"),
        ({"lengths": [0]}, "lengths"),
        ({"lengths": [5], "bits": 12}, "bits"),
        ({"lengths": [5], "dataset": "iris"}, 'unknown key "dataset"'),
        ({"lengths": [5], "most_values": {"BFV": 1}}, "Plain, Own"),
        ({"lengths": [5], "most_values": {"Own": 1}}, '"Own" no run'),
        ({"client_counts": [1]}, "at least 2 clients"),
        ({"dropout_rates": [0.6]}, "more than half must remain"),
    ],
)
def test_a_mistake_is_refused_before_anything_is_written(tmp_path, changes, message):
    with pytest.raises(ValueError, match=message):
        Survey(STUDY | changes, tmp_path / "out")
    assert not (tmp_path / "out").exists()
