"""`fedps audit` on the manual's own `NoisyMechanism`, and on a copy with too little noise."""

import pytest

from tests.audit.test_command import audit
from tests.test_docs import ROOT, blocks

STRICT = ["--confidence", "0.9999999", "--epsilon", "0.5", "--runs", "80"]


@pytest.fixture
def module(tmp_path, monkeypatch):
    """Writes the manual's classes under a name, with their noise divided by `cut`."""
    monkeypatch.syspath_prepend(tmp_path)
    page = [text for kind, text in blocks(ROOT / "docs/extending.md") if kind == "python"]
    (example,) = (text for text in page if "class LocalGaussian" in text)
    classes = example.partition("\ncheck_mechanism(")[0]
    imports = "import numpy as np\nfrom privacy import Aggregator, Contributor, Round, Total\n"

    def write(name, cut=1):
        code = classes.replace("gauss(value, sigma(block))", f"gauss(value, sigma(block) / {cut})")
        (tmp_path / f"{name}.py").write_text(imports + code, "utf-8")
        return f"{name}:LocalGaussian"

    return write


@pytest.mark.slow
def test_sound_noise_passes_and_cut_noise_fails(module):
    status, bound, text = audit(*STRICT, "--clients", 1, "--mechanism", module("sound_noise"))
    assert (status, bound <= 0.5) == (0, True)
    assert "under LocalGaussian, judged from the totals" in text
    assert "--clients 1" not in text
    status, bound, _ = audit(*STRICT, "--clients", 1, "--mechanism", module("cut_noise", 200))
    assert (status, bound > 0.5) == (3, True)


@pytest.mark.slow
def test_a_model_is_audited_without_sampling_and_the_unread_view_is_named(module):
    arguments = "--runs", 8, "--model", "LogisticRegression", "--steps", 1
    _, _, text = audit(*arguments, "--mechanism", module("model_noise"))
    assert "sampling_rate = 1," in text
    assert "pass --clients 1" in text
