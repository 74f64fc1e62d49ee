"""The manual's own algorithm, and the PyTorch example, run as their pages say."""

import tomllib
from pathlib import Path

import numpy as np
import pytest
from matplotlib.text import Text

import fedps_experiments
from fedps_experiments.training.models import Correction
from tests.test_docs import blocks

ROOT = Path(__file__).parents[3]


@pytest.mark.slow
def test_the_guides_algorithm_runs_in_a_sweep_and_is_plotted(tmp_path, monkeypatch):
    page = blocks(ROOT / "docs/algorithms.md")
    (code,) = (text for _, text in page if "class Nova" in text)
    config, sweep = (tomllib.loads(text) for _, text in page if '"training.algorithm"' in text)
    assert len(code.splitlines()) <= 30
    (tmp_path / "my_algorithms.py").write_text(code, "utf-8")
    monkeypatch.syspath_prepend(tmp_path)

    rows = fedps_experiments.run(config | sweep, tmp_path / "nova", jobs=1)
    last = rows.groupby("algorithm").last()
    assert last["accuracy"]["my_algorithms:Nova"] > 0.85
    # Its second vector is one more value from each of ten clients, in each of twenty rounds.
    assert last["bytes_up"]["my_algorithms:Nova"] - last["bytes_up"]["fedavg"] == 4 * 10 * 20
    figures = fedps_experiments.plot(tmp_path / "nova").values()
    assert any("Nova" in text.get_text() for figure in figures for text in figure.findobj(Text))


@pytest.fixture
def convnet(monkeypatch):
    pytest.importorskip("torch")
    monkeypatch.syspath_prepend(ROOT / "examples/pytorch")
    import convnet

    return convnet


@pytest.mark.slow
def test_the_pytorch_example_learns_and_repeats(convnet):
    config = ROOT / "examples/pytorch/config.toml"
    rows, again = (fedps_experiments.run(config, jobs=1) for _ in range(2))
    last = rows.groupby("algorithm").last()
    assert last.index.tolist() == ["fedavg", "scaffold"]
    assert (last["accuracy"] > 0.85).all()
    assert last["log_loss"].nunique() == 2
    assert rows["log_loss"].tolist() == again["log_loss"].tolist()


@pytest.mark.slow
def test_the_pytorch_example_adds_the_correction_to_its_gradient(convnet):
    model, rng = convnet.ConvNet(4, 2), np.random.default_rng(0)
    start, X, y = model.initial(rng), np.eye(4, dtype=np.float32), np.array([0, 1, 0, 1])
    anchor, shift = rng.normal(size=(2, len(start))).astype(np.float32)
    one_step = {"epochs": 1, "batch_size": 4, "learning_rate": 0.1, "rng": rng}
    usual = model.train(start, X, y, **one_step)
    corrected = model.train(start, X, y, **one_step, correction=Correction(anchor, 0.5, shift))
    expected = usual - 0.1 * (0.5 * (start - anchor) + shift)
    np.testing.assert_allclose(corrected, expected, atol=1e-6)
