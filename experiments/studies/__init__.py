"""Studies: experiments that measure a fit's cost or error, with one row of results for each run.

To add one, subclass `Study`, list it in `STUDIES`, and give it a figure of the same name.
"""

import warnings
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
from threadpoolctl import threadpool_limits

from fedps.storage.settings import as_struct, check_version

from .. import config, own_code
from ..data import datasets, partitions
from ..experiment import Batch, Experiment, data_place, data_probes, fingerprint
from ..figures.options import options_of
from ..figures.studies import study_results
from ..results import RESULTS, ResultFolder, cell
from ..training import runs
from .aggregation import Aggregation
from .base import Case, Study
from .costs import Costs
from .epsilon import Epsilon
from .exposure import Exposure
from .quantiles import Quantiles
from .scaling import Scaling

STUDIES: dict[str, Any] = {
    study.name: study for study in (Costs, Epsilon, Exposure, Quantiles, Scaling, Aggregation)
}


class Survey(Batch):
    """All the runs of a study. Checks the config and the data, and claims the folder `out`."""

    def __init__(self, document: Mapping[str, Any], out: Path, data: str | None = None) -> None:
        study, place, plot = parse(document), data_place(data), document.get("plot", {})
        for kind in plot if isinstance(plot, dict) else [plot]:
            config.choose("a figure under [plot]", kind, [study.name])
            options_of(plot, kind)
        if isinstance(study, Study) and ResultFolder(out).began_openly():
            study = parse({"search": "open", **document})
        cases, inputs = _plan(study, place)
        inputs |= own_code.fingerprints(config.stored_form(study))
        config.check_runs(len(cases) * study.repeats)
        self._study = study
        self.probes = {}
        if not isinstance(study, Aggregation):
            self.probes = data_probes(study.experiment(), place)
        self.tasks = self.runs = {
            _name(case, seed): partial(_execute, study, case, seed, place)
            for seed in range(study.seed, study.seed + study.repeats)
            for case in cases
        }
        self.folder = ResultFolder(out)
        self.folder.claim(
            {"study": study.name} | config.stored_form(study), inputs, [study.name], plot
        )
        self.finished = self._stored()

    def _results(self) -> pd.DataFrame:
        return study_results(self.folder, self._study.name, required=False)


def batch_of(document: Mapping[str, Any], out: Path, data: str | None) -> Batch:
    return (Survey if "study" in document else Experiment)(document, out, data)


def parse(document: Mapping[str, Any]) -> Study | Aggregation:
    check_version(document)
    options = {key: value for key, value in document.items() if key != "plot"}
    name = str(options.pop("study"))
    config.choose("study", name, STUDIES)
    return as_struct(options, STUDIES[name])


def _plan(study: Study | Aggregation, place: str | None) -> tuple[list[Case], dict[str, str]]:
    """The cases, and a digest of the data that they read."""
    if isinstance(study, Aggregation):
        return list(study.cases()), {}
    whole = runs.load(study.experiment(), place)
    cases = list(study.cases(study.sampled(whole)))
    if isinstance(study, Epsilon) or partitions.kind(study.partition) == "label_skew":
        datasets.warn_of_regression_target(study.dataset, whole)
    return cases, {f"the rows of {study.dataset}": fingerprint(study.dataset, whole)}


def _name(case: Case, seed: int) -> str:
    labels = (str(label) for label in case.values() if label is not None)
    return f"seed {seed}: {', '.join(labels)}"


def _execute(
    study: Study | Aggregation, case: Case, seed: int, place: str | None
) -> dict[str, pd.DataFrame]:
    import scipy.linalg  # noqa: F401  (numba's BLAS must be loaded for the limit to reach it)

    name = _name(case, seed)
    if isinstance(study, Aggregation):
        measure, source = partial(study.measure), {}
    else:
        data = study.sampled(runs.load(study.experiment(), place))
        measure, source = partial(study.measure, data), {"dataset": study.dataset}
    # On one thread, that thread's CPU time is the whole cost, however busy the machine is.
    # Studies go to settings where fits warn, such as a tiny ε, and measure what comes of it.
    with threadpool_limits(1), warnings.catch_warnings(action="ignore", category=UserWarning):
        try:
            figures = measure(case, seed)
        except ValueError as error:
            raise ValueError(f"{name}: {error}") from error
    row = {"run": name, **source, "seed": seed, **case}
    row = {key: cell(value) if isinstance(value, str) else value for key, value in row.items()}
    row |= {key: float(f"{v:.6g}") if isinstance(v, float) else v for key, v in figures.items()}
    row = {key: float("nan") if value is None else value for key, value in row.items()}
    return {RESULTS: pd.DataFrame([row])}
