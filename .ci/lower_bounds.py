"""Print the lowest versions that pyproject.toml allows: of `python`, or of the `packages`.

The packages are exact pins, so a bound that cannot be installed is an error. The flower extra is
left out, since it needs newer ones. So are the other extras, to test an installation without them.
"""

import sys
import tomllib
from pathlib import Path

project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text("utf-8"))[
    "project"
]
if sys.argv[1] == "python":
    print(project["requires-python"].removeprefix(">="))
else:
    for requirement in project["dependencies"] + project["optional-dependencies"]["test"]:
        versions, semicolon, marker = requirement.partition(";")
        if ">=" not in versions:
            sys.exit(f"{requirement} has no lower bound in pyproject.toml")
        print(versions.replace(">=", "==") + semicolon + marker)
