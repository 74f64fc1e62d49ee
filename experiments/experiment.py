"""An experiment: every run of a config, spread over workers and gathered in a result folder."""

import hashlib
import os
import warnings
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
from msgspec.structs import replace

from fedps.dp.measurement import NoiseWarning

from . import _cluster, _workers, config, figures, metrics, own_code
from .data import datasets, partitions
from .figures.options import options_of
from .figures.summary import stored_results
from .figures.tables import check_columns
from .results import RESULTS, ResultFolder
from .training import approaches, fedsgd, runs
from .training.dropouts import tolerant_mechanism
from .training.models import model_class
from .training.runs import Run
from .training.shards import n_clients

# A run's rows by the file that holds them. RESULTS comes last, and marks the run as finished.
Task = Callable[[], Mapping[str, pd.DataFrame]]


class Batch:
    """Runs whose rows gather in a claimed folder. `probes` give digests of the data they read."""

    folder: ResultFolder
    tasks: Mapping[str, Task]
    probes: dict[str, _cluster.Probe]
    finished: dict[str, pd.DataFrame]

    def execute(self, jobs: int | None = None, dask: str | None = None) -> Iterator[str]:
        """Do the runs that remain, and yield the id of each once its results are stored."""
        with self.folder.reserved():
            self.finished.update(self._stored())
            pending = [partial(_with_warnings, task, Path.cwd()) for task in self._pending()]
            if not pending:
                return
            if dask is None:
                results = _workers.results_of(pending, jobs)
            else:
                results = _cluster.results_of(pending, dask, self.probes, self.folder.manifest())
            stored = {RESULTS: self.finished}
            said: set[Hashable] = set()
            with closing(results):
                for files, raised in results:
                    for warning in _not_yet_said(raised, said):
                        warnings.warn(warning, stacklevel=2)
                    for file, rows in files.items():
                        if file not in stored:
                            stored[file] = _by_run(self.folder.read(["run", "client"], file))
                        self._store(rows, stored[file], file)
                    yield from files[RESULTS]["run"].unique()

    def _pending(self) -> list[Task]:
        return [task for run, task in self.tasks.items() if run not in self.finished]

    def _store(self, rows: pd.DataFrame, done: dict[str, pd.DataFrame], file: str) -> None:
        # A folder from an earlier release keeps its own columns.
        columns = next(iter(done.values()), rows).columns
        done.update(_by_run(rows.reindex(columns=columns)))
        self.folder.write(pd.concat([done[run] for run in self.tasks if run in done]), file)

    def _stored(self) -> dict[str, pd.DataFrame]:
        return _by_run(self._results())

    def _results(self) -> pd.DataFrame:
        raise NotImplementedError


def _by_run(rows: pd.DataFrame) -> dict[str, pd.DataFrame]:
    return dict(list(rows.groupby("run", sort=False))) if "run" in rows else {}


def _with_warnings(task: Task, folder: Path) -> tuple[Mapping[str, pd.DataFrame], list[Any]]:
    """A worker's warnings and relative paths belong to the process that the user started."""
    with warnings.catch_warnings(record=True) as caught, datasets.relative_to(folder):
        return task(), [each.message for each in caught]


def _not_yet_said(raised: Iterable[Warning], said: set[Hashable]) -> Iterator[Warning]:
    """Each warning once. Noise spoils other columns in each run, which is no new warning."""
    columns: dict[tuple[str, str], list[Any]] = {}
    for warning in raised:
        if isinstance(warning, NoiseWarning):
            columns.setdefault((warning.step, warning.problem), []).extend(warning.columns)
        elif str(warning) not in said:
            said.add(str(warning))
            yield warning
    for (step, problem), spoilt in columns.items():
        if (step, problem) not in said:
            said.add((step, problem))
            yield NoiseWarning(step, list(dict.fromkeys(spoilt)), problem)


class Experiment(Batch):
    """Checks the config and the data, and claims the folder `out`. Nothing runs yet."""

    def __init__(self, document: Mapping[str, Any], out: Path, data: str | None = None) -> None:
        if ResultFolder(out).began_openly():
            document = config.searching_openly(document)
        settings = config.settings(document)
        first = settings[0].config
        self.folder = ResultFolder(out)
        is_inherited = self.folder.has_earlier_columns()
        entries = [config.by_mechanism(setting, is_inherited) for setting in settings]
        self.runs = [
            Run(variant, partition, approach, seed)
            for setting, variants in zip(settings, entries, strict=True)
            for seed in range(first.seed, first.seed + first.repeats)
            for approach in first.approaches
            for variant in (variants if approach == "federated" else [setting])
            for partition in first.partitions
        ]
        sweep = config.swept_values(document)
        kinds = figures.defaults(sweep, first) if first.figures is None else first.figures
        for kind in (*kinds, *first.plot):
            config.choose("figures", kind, figures.TRAINING_KINDS)
            check_columns(options_of(first.plot, kind, first.measured).columns, first.metrics)
        self._data = data_place(data)
        inputs: dict[str, str] = {}
        self.probes = {}
        # Loading the data may mean a download, so the mistakes that need none come first.
        checked = [(run, self._checked(run)) for run in self.runs if run.seed == first.seed]
        for run, setting in checked:
            self._check_inputs(run, setting, inputs)

        recorded = config.stored_form(first) | {"sweep": sweep}
        recorded = {key: value for key, value in recorded.items() if key not in ("figures", "plot")}
        self.folder.claim(recorded, inputs, kinds, first.plot)
        self.finished = self._stored()
        self._checkpoints = out.resolve() / "checkpoints"
        self.tasks = {run.id: self._task(run) for run in self.runs}

    def _task(self, run: Run, *alike: Run) -> Task:
        return partial(runs.execute, run, self._data, self._checkpoints, alike)

    def _pending(self) -> list[Task]:
        """Runs that differ only in keys which they ignore make one task."""
        groups: dict[bytes, list[Run]] = {}
        for run in self.runs:
            if run.id not in self.finished:
                groups.setdefault(run.work, []).append(run)
        return [self._task(*group) for group in groups.values()]

    def _results(self) -> pd.DataFrame:
        return stored_results(self.folder, required=False)

    def _checked(self, run: Run) -> config.Config:
        """The run's config with its number of clients, if its mechanisms suit that."""
        setting = run.setting.config
        if run.partition == partitions.BY_SITE:
            data = runs.load(setting, self._data)
            setting = replace(setting, clients=n_clients(data, setting, run.partition))
        if run.approach == "federated":
            rate = setting.preprocessing.dropout_rate
            tolerant_mechanism(setting.privacy, rate, setting.clients, setting.network)
        fedsgd.is_chosen(setting)
        return setting

    def _check_inputs(self, run: Run, setting: config.Config, inputs: dict[str, str]) -> None:
        """Raise what the run's code and data show beforehand, and note their digests."""
        model_class(setting.training)
        if ":" in run.partition:
            partitions.own_function(run.partition)
        needy = [name for name in setting.metrics if metrics.needs_probabilities(name)]
        if needy and not hasattr(model_class(setting.training), "predict_proba"):
            raise ValueError(
                f'the metric "{needy[0]}" needs probabilities. Give the model '
                f"{setting.training.model!r} a method predict_proba(parameters, X)."
            )
        data = runs.load(setting, self._data)
        approaches.recipe(data, setting, 0)
        inputs |= own_code.fingerprints(config.stored_form(setting))
        is_noisy = fedsgd.mechanism_of(setting).noisy
        cause = approaches.why_not_private(run.approach, data, setting) if is_noisy else None
        if cause:
            warnings.warn(
                f'no ε covers approach "{run.approach}", so its total_epsilon is empty: {cause}',
                stacklevel=2,
            )
        if setting.skew_feature is not None:
            config.choose("skew_feature", setting.skew_feature, list(data.X.columns))
        title = datasets.title(setting.dataset)
        key = f"the rows of {title}"
        if key not in inputs:
            inputs[key] = fingerprint(setting.dataset, data)
            self.probes |= data_probes(setting, self._data)
            datasets.warn_of_regression_target(title, data)


def data_place(data: str | None) -> str | None:
    """Where UCI's files are, in a form that holds for workers too."""
    place = data or os.environ.get("FEDPS_DATA")
    return os.path.abspath(os.path.expanduser(place)) if place else None


def fingerprint(name: datasets.Name, data: datasets.Dataset) -> str:
    """Of a user's files as they are, and of a named set's numbers, however they were packed."""
    if files := datasets.own_files(name):
        return " ".join(map(_file_digest, files))
    digest = hashlib.sha256(data.y.astype("<i8").tobytes())
    for _, column in data.X.select_dtypes("number").items():
        digest.update(column.to_numpy("<f8").tobytes())
    return digest.hexdigest()


def data_probes(setting: config.Config, place: str | None) -> dict[str, _cluster.Probe]:
    title = datasets.title(setting.dataset)
    probes: dict[str, _cluster.Probe] = {
        f"the rows of {title}": partial(_rows_digest, setting, place, Path.cwd())
    }
    if setting.dataset in datasets.NAMES:
        probes[f"the text of {title}"] = partial(_text_digest, setting, place)
    return probes


def _rows_digest(setting: config.Config, place: str | None, folder: Path) -> str:
    with datasets.relative_to(folder):
        return fingerprint(setting.dataset, runs.load(setting, place))


def _text_digest(setting: config.Config, place: str | None) -> str:
    """What `fingerprint` leaves out of a named set. Stored folders rule out adding it there."""
    X = runs.load(setting, place).X
    columns = [X[name].tolist() for name in datasets.text_columns(X)]
    return hashlib.sha256(repr(columns).encode()).hexdigest()


def _file_digest(path: Path) -> str:
    with datasets.located(path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
