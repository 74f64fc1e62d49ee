import numpy as np
import pytest
from matplotlib.axis import Axis
from matplotlib.figure import Figure

from fedps_experiments.training import runs


@pytest.fixture(scope="module")
def no_rehearsal():
    """A rehearsal only makes measured times fair, and doubles the cost of a small run."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(runs, "rehearse", lambda *_: None)
        yield


@pytest.fixture
def quick_drawing(monkeypatch):
    """Matplotlib lays a figure out once for both files, and makes no unlabelled minor ticks."""
    save = Figure.savefig

    def save_and_keep_layout(figure, *arguments, **options):
        save(figure, *arguments, **options)
        figure.set_layout_engine(None)

    monkeypatch.setattr(Figure, "savefig", save_and_keep_layout)
    monkeypatch.setattr(Axis, "get_minorticklocs", lambda _: np.array([]))
