"""Runs each script whose path it reads in a process of its own, and prints the exit status.

The processes are forks, which spares each the seconds that the libraries take to import. FedPS is
not among those, so a script starts without it, as a user's does. Its output goes to `SCRIPT.log`.
"""

import importlib
import os
import runpy
import signal
import sys
from pathlib import Path

LIBRARIES = ("pandas", "sklearn.compose", "sklearn.impute", "sklearn.linear_model")
SECONDS_FOR_A_SCRIPT = 300


def become(script):
    os.chdir(script.parent)
    sys.path.insert(0, str(script.parent))
    sys.argv[:] = [str(script)]
    with open(os.devnull) as nothing, script.with_suffix(".log").open("w") as log:
        os.dup2(nothing.fileno(), sys.stdin.fileno())
        os.dup2(log.fileno(), sys.stdout.fileno())
        os.dup2(log.fileno(), sys.stderr.fileno())
    signal.alarm(SECONDS_FOR_A_SCRIPT)
    runpy.run_path(str(script), run_name="__main__")
    sys.exit()


if __name__ == "__main__":
    for library in LIBRARIES:
        importlib.import_module(library)
    for line in sys.stdin:
        child = os.fork()
        if child == 0:
            become(Path(line.removesuffix("\n")))
        _, status = os.waitpid(child, 0)
        print(os.waitstatus_to_exitcode(status), flush=True)
