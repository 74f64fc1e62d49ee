"""Save every case under one scikit-learn, and check the files under another.

python -m tests.cross_version save FOLDER
python -m tests.cross_version load FOLDER
"""

import json
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.sparse as sp
import sklearn

import fedps
from tests.pooled import assert_close, federate
from tests.preprocessors.cases import ALL_CASES


def behaviour(fitted, case):
    """What the estimator makes of its case's rows, and of rows that it never saw, as JSON."""
    apply = fitted.transform if hasattr(fitted, "transform") else fitted.predict
    own = as_json(apply(case.transform_input.copy()))
    try:
        return [own, as_json(apply(unseen(case.transform_input)))]
    except ValueError:
        return [own, ["refused"]]


def as_json(output):
    output = output.toarray() if sp.issparse(output) else np.asarray(output)
    return (output if output.dtype.kind in "biuf" else output.astype(str)).tolist()


def unseen(rows):
    """Numbers stretched past their range, and a new word in the first row."""
    if isinstance(rows, pd.DataFrame):
        return rows.apply(lambda column: pd.Series(unseen(column.to_numpy()), column.index))
    if not hasattr(rows, "dtype") or rows.dtype.kind in "bmM":
        return rows
    if rows.dtype.kind in "iuf":
        return rows * 3
    rows = np.array(rows, dtype=object)
    rows[0] = (
        [cell + "?" if isinstance(cell, str) else cell for cell in rows[0]]
        if rows.ndim == 2
        else "?"
    )
    return rows


def save(folder):
    folder.mkdir(parents=True)
    for case in ALL_CASES:
        path = folder / f"{case.name}.json"
        fedps.save(federate(case, fedps.Plain())[1], path)
        expected = behaviour(fedps.load(path, case.estimator), case)
        path.with_suffix(".expected").write_text(json.dumps(expected))


def load(folder):
    # A case with an option that one version lacks exists only in the other.
    cases = [case for case in ALL_CASES if (folder / f"{case.name}.json").exists()]
    assert len(cases) > 0.8 * len(ALL_CASES)
    for case in cases:
        path = folder / f"{case.name}.json"
        actual = behaviour(fedps.load(path, case.estimator), case)
        expected = json.loads(path.with_suffix(".expected").read_text())
        try:
            for ours, theirs in zip(actual, expected, strict=True):
                assert_close(np.array(ours), np.array(theirs))
        except AssertionError as error:
            raise AssertionError(f"{case.name} behaves differently") from error
    print(f"scikit-learn {sklearn.__version__} loaded {len(cases)} files from {folder.name}")


if __name__ == "__main__":
    warnings.simplefilter("ignore", fedps.DisclosureWarning)
    {"save": save, "load": load}[sys.argv[1]](Path(sys.argv[2]))
