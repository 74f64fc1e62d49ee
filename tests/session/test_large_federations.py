"""What helps with many clients and slow fits."""

import io
import sys
import time
import tracemalloc
import warnings

import numpy as np
import pytest
from sklearn.preprocessing import StandardScaler

from fedps import Committee, Federation, Masking, Plain
from fedps.session import progress
from fedps.session.in_process import InProcess

PARTS = [np.array([[1.0], [3.0]]), np.array([[8.0]])]


def test_simulated_clients_keep_one_copy_of_the_names():
    names = [f"{k:01000}" for k in range(200)]
    fed = Federation(dict.fromkeys(names, PARTS[0]), privacy=Plain())
    tracemalloc.start()
    fed.fit(StandardScaler())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    # A copy for each client would take 40 MB.
    assert peak < 10e6


def test_all_pairs_of_many_clients_get_a_hint():
    with pytest.warns(UserWarning, match="Masking.for_clients") as caught:
        Federation(PARTS * 101)
    assert len(caught) == 1 and caught[0].filename == __file__
    with warnings.catch_warnings(action="error"):
        Federation(PARTS * 100)
        for privacy in (Committee(), Masking(neighbours=20)):
            Federation(PARTS * 101, privacy=privacy)


def test_neighbours_are_chosen_for_the_colluders_and_dropouts():
    # 1,000 × 0.1^(k/2) falls below 2⁻⁴⁰ at k = 32.
    assert Masking.for_clients(1000, 100) == Masking(neighbours=32)
    assert Masking.for_clients(10, 3, 2) == Masking(threshold=8)
    for counts in [(10, 9), (10, 0, 5), (10, -1), (10, 0.1)]:
        with pytest.raises(ValueError, match="must be an int of at least"):
            Masking.for_clients(*counts)


def test_a_callback_hears_each_round():
    heard = []
    Federation(PARTS, progress=lambda *told: heard.append(told)).fit(StandardScaler())
    assert heard == [(1, "opening"), (2, "StandardScaler"), (3, "handing out the result")]
    with pytest.raises(ValueError, match="progress must be True, False or a function"):
        Federation(PARTS, progress="yes")


@pytest.mark.parametrize("silenced_by", [None, "a log", "the option", "its speed"])
def test_only_a_slow_fit_shows_its_round_and_only_on_a_terminal(silenced_by, monkeypatch):
    screen, deliver, line = io.StringIO(), InProcess.__call__, "FedPS, round 1: opening"
    screen.isatty = lambda: silenced_by != "a log"

    def slowly(self, messages):
        deadline = time.monotonic() + (0.15 if silenced_by else 60)
        while line not in screen.getvalue() and time.monotonic() < deadline:
            time.sleep(0.01)
        return deliver(self, messages)

    monkeypatch.setattr(sys, "stderr", screen)
    monkeypatch.setattr(progress, "QUIET_SECONDS", 600 * (silenced_by == "its speed"))
    monkeypatch.setattr(InProcess, "__call__", slowly)
    Federation(PARTS, progress=silenced_by != "the option").fit(StandardScaler())
    shown = screen.getvalue()
    assert not shown if silenced_by else line in shown and shown.endswith("  \r")
