"""The demo on a real SuperLink and SuperNodes on 127.0.0.1. This file imports nothing of Flower.

Each message costs seconds, so one deployment fits a short recipe. Whatever needs no network is
tested over the stand-in for the Grid.
"""

import importlib
import importlib.util
import socket
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
import pytest

from examples.flower.loopback import HOST, Loopback

DEMO = Path(__file__).parents[2] / "examples" / "flower" / "demo.py"
RECIPE = """
target = "readmitted"
read.drop = ["patient", "weight", "ward"]
steps = [{ use = "StandardScaler" }]
"""

pytestmark = [
    pytest.mark.flower,
    pytest.mark.skipif(not importlib.util.find_spec("flwr"), reason="needs the extra 'flower'"),
]


def lose_a_node(flower, recipe, seconds_for_a_round):
    """Fit again, and kill a node once it has been sent its second message."""
    results = [*flower.folder.glob("clinic-*/fitted*"), *flower.folder.glob("*/transformed*")]
    for path in results:
        path.unlink()
    received = flower.log("clinic-b").count("Receiving")
    run = flower.submit({"recipe": str(recipe), "timeout": seconds_for_a_round})
    while flower.log("clinic-b").count("Receiving") < received + 2:
        assert run.poll() is None, flower.log("run")
        time.sleep(0.05)
    flower.kill("clinic-b")
    run.wait(seconds_for_a_round + 60)
    assert 'ClientLost: no answer from "clinic-b"' in flower.log("run")
    assert not any(path.exists() for path in results)


@pytest.mark.slow
def test_the_demo_fits_and_trains_and_a_killed_node_is_named(tmp_path, monkeypatch, capsys):
    class KeptRunning(Loopback):
        def __exit__(self, *_):
            left.append(self)

    left, recipe = [], tmp_path / "recipe.toml"
    recipe.write_text(RECIPE)
    monkeypatch.syspath_prepend(DEMO.parent)
    demo = importlib.import_module("demo")
    monkeypatch.setattr(demo, "Loopback", KeptRunning)
    try:
        start = time.monotonic()
        demo.demonstrate(tmp_path, 1, recipe)
        seconds, printed = time.monotonic() - start, capsys.readouterr().out

        expected = (tmp_path / "in-process.json").read_bytes()
        assert [path.read_bytes() for path in tmp_path.glob("**/fitted.json")] == [expected] * 4
        rows = pd.concat(map(pd.read_csv, tmp_path.glob("clinic-*/transformed.csv")))
        assert len(rows) == 600 and rows["age"].std(ddof=0) == pytest.approx(1)
        assert "received 3 results and 0 failures" in printed
        assert "Secure aggregation completed" in printed

        # The demo took seven rounds or more, so this is ample for one, however busy the machine is.
        lose_a_node(left[0], recipe, int(seconds / 4) + 5)
    finally:
        for flower in left:
            Loopback.__exit__(flower)
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection((HOST, left[0].port))


def test_the_demo_runs_as_a_script_and_keeps_an_existing_folder(tmp_path):
    done = subprocess.run([sys.executable, DEMO, "--folder", tmp_path], capture_output=True)
    assert done.returncode == 2 and b"exists already" in done.stderr
