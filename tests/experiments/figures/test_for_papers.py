"""Legends that say what ran, colours that follow names, targets, and one column's width."""

from itertools import combinations
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.colors import is_color_like

import fedps_experiments
from fedps_experiments import terminal
from fedps_experiments.figures.colours import colour_of
from fedps_experiments.figures.tables import final_cells
from fedps_experiments.results import ResultFolder
from fedps_experiments.training.algorithms import FedProx
from tests.expected_warnings import DISCLOSURES
from tests.experiments.support import document

pytestmark = [DISCLOSURES, pytest.mark.usefixtures("no_rehearsal")]

COMMITTED = Path(__file__).parents[3] / "paper_figures"
DP = {"mechanism": "dp", "epsilon": 4, "bounds": [0, 10]}
MASKING = {"mechanism": "masking"}


class Pulled(FedProx):
    pass


def curves(figure):
    lines = (line for line in figure.axes[0].lines if line.get_label() != "majority class")
    return {line.get_label(): line for line in lines}


def run(out, **changes):
    return fedps_experiments.run(document(**changes), out, jobs=1)


@pytest.fixture(scope="module")
def compressed(tmp_path_factory):
    out = tmp_path_factory.mktemp("compressed")
    mechanisms = {"Masking": MASKING, "Fixed": MASKING | {"training": {"bits": 16}}}
    sweep = {"training.bits": [32, 8]}
    return out, run(out, mechanisms=mechanisms, sweep=sweep, repeats=2, training={"rounds": 6})


def test_compression_has_a_curve_for_each_width_that_ran(compressed):
    out, rows = compressed
    drawn = curves(fedps_experiments.plot(out, "compression")["compression"])
    assert list(drawn) == ["Masking, 32 bits", "Fixed", "Masking, 8 bits"]
    narrow = rows[(rows["mechanism"] == "Masking") & (rows["training.bits"] == 8)]
    expected = narrow.groupby("round")[["train_bytes_up", "accuracy"]].mean()
    np.testing.assert_allclose(drawn["Masking, 8 bits"].get_xydata(), expected)


def test_the_axis_of_bytes_and_a_colour_can_be_chosen(compressed):
    out, rows = compressed
    options = {"traffic": "bytes_up", "colours": {"Fixed": "red"}}
    figure = fedps_experiments.plot(out, "tradeoff", **options)["tradeoff"]
    expected = rows.query("mechanism == 'Fixed'").groupby("round")["bytes_up"].mean()
    np.testing.assert_allclose(curves(figure)["Fixed"].get_xdata(), expected)
    assert curves(figure)["Fixed"].get_color() == "red"
    assert figure.axes[0].get_xlabel().startswith("Upload")


def test_results_without_directions_say_what_to_plot_instead():
    folder = Path(__file__).parents[2] / "fixtures/experiment-v1"
    with pytest.raises(ValueError, match="train_bytes"):
        fedps_experiments.plot(folder, "compression")
    assert fedps_experiments.plot(folder, "compression", traffic="train_bytes")


def test_the_table_gives_the_costs_at_the_first_round_that_meets_a_target(compressed):
    out, rows = compressed
    runs = rows[(rows["mechanism"] == "Masking") & (rows["training.bits"] == 32)]
    peaks = runs.groupby("seed")["accuracy"].max()
    target = float(runs.query("round == 3")["accuracy"].min())
    first = runs[runs["accuracy"] >= target].groupby("seed").first()
    line = final_cells(ResultFolder(out, {"target": target})).iloc[0]
    assert line["reached"] == "2 of 2"
    assert line["upload to target"] == terminal.size(first["bytes_up"].mean())
    assert line["sent to target"] == terminal.size(first["total_bytes"].mean())
    assert line["seconds to target"] == f"{first['seconds'].mean():.1f}"

    options = {"target": float(peaks.min()) + 1e-4, "columns": ["reached", "sent to target"]}
    line = final_cells(ResultFolder(out, options)).iloc[0]
    assert line.tolist()[3:] == [f"{(peaks > peaks.min()).sum()} of 2", ""]


def test_an_unknown_column_is_refused_before_any_run(tmp_path):
    with pytest.raises(ValueError, match=r"'uploads'.*training upload"):
        run(tmp_path / "out", plot={"table": {"columns": ["uploads"]}})
    assert not (tmp_path / "out").exists()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["DP", "DP, ε = 4"])
def test_a_swept_entry_shows_the_epsilon_that_ran(tmp_path, name):
    sweep = {f"mechanisms.{name}.epsilon": [20, 50]}
    rows = run(tmp_path, mechanisms={"Masking": MASKING, name: DP}, sweep=sweep)
    drawn = fedps_experiments.plot(tmp_path, "tradeoff", "client_dp")
    names = ["Masking", "DP, ε = 20", "FedSGD, no noise", "DP, ε = 50"]
    assert list(curves(drawn["tradeoff"])) == names
    spent = rows.groupby(f"mechanisms.{name}.epsilon")["total_epsilon"].max().tolist()
    assert curves(drawn["client_dp"])["DP"].get_xdata() == pytest.approx(spent)
    assert set(final_cells(ResultFolder(tmp_path))["mechanism"]) == {"Masking", "DP", names[2]}


def test_client_dp_draws_central_noise_once(tmp_path):
    training = {"unit": "client", "privacy": {"mechanism": "dp"}}
    sweep = {
        "training.privacy.epsilon": [2, 8],
        "training.bits": [16, 20],
        "training.noise": ["distributed", "central"],
    }
    run(tmp_path, approaches=["local"], training=training, sweep=sweep)
    drawn = curves(fedps_experiments.plot(tmp_path, "client_dp")["client_dp"])
    assert set(drawn) == {"16 bits", "20 bits", "central noise"}
    for line in drawn.values():
        assert line.get_xdata() == pytest.approx([2, 8], rel=0.02)


def test_no_epsilon_protects_a_client_after_federated_preprocessing(tmp_path):
    training = {"unit": "client", "privacy": {"mechanism": "dp", "epsilon": 8}}
    with pytest.warns(UserWarning, match="protects no whole client"):
        assert run(tmp_path, training=training)["total_epsilon"].isna().all()


def test_algorithms_appear_under_their_own_names(tmp_path):
    own = {"use": f"{__name__}:Pulled", "mu": 0.5}
    run(tmp_path, sweep={"training.algorithm": ["fedavg", "fedprox", own]})
    drawn = curves(fedps_experiments.plot(tmp_path, "tradeoff")["tradeoff"])
    assert list(drawn) == ["FedAvg", "FedProx", "Pulled, mu = 0.5"]


@given(st.text())
def test_any_name_has_a_colour(name):
    assert is_color_like(colour_of(name))


@pytest.mark.slow
@pytest.mark.parametrize("folder", ["tradeoff", "figure2", "heart", "epsilon"])
def test_a_figure_fits_one_column(folder):
    (figure,) = fedps_experiments.plot(COMMITTED / folder, width=3.3).values()
    assert figure.get_figwidth() == 3.3
    boxes = [axes.get_tightbbox() for axes in figure.axes]
    boxes += [each.get_window_extent() for each in (*figure.legends, *figure.texts)]
    assert all(box.x0 >= 0 and box.x1 <= figure.bbox.x1 for box in boxes)
    assert not any(one.overlaps(other) for one, other in combinations(boxes, 2))
    assert all(axes.get_window_extent().width > 2 * figure.dpi for axes in figure.axes)


@pytest.mark.slow
@pytest.mark.parametrize("study", ["costs", "exposure"])
def test_tall_panels_get_a_page_each_in_one_column(study):
    pages = fedps_experiments.plot(COMMITTED / study, width=3.3)
    for name in (study, f"{study}-2", f"{study}-3"):
        (axes,) = pages[name].axes
        assert axes.get_window_extent().width > 1.8 * pages[name].dpi


@pytest.mark.slow
def test_a_mechanism_has_one_colour_in_all_figures(quick_drawing):
    folders = ("tradeoff", "tradeoff/cover", "aggregation")
    drawn = [curves(next(iter(fedps_experiments.plot(COMMITTED / f).values()))) for f in folders]
    for name in ("Plain", "Masking", "Committee", "BFV"):
        assert len({lines[name].get_color() for lines in drawn}) == 1
    assert len({line.get_color() for line in drawn[0].values()}) == len(drawn[0])
