"""A folder of results: `experiment.json` says what was run, and `results.csv` what came out."""

import itertools
import json
import platform
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache
from importlib.metadata import version as installed_version
from pathlib import Path
from typing import Any

import msgspec
import pandas as pd
from filelock import FileLock, Timeout

from fedps.storage.files import write_atomically

VERSION = 1
MANIFEST, RESULTS, CLIENTS = "experiment.json", "results.csv", "clients.csv"
_LOCK, _FAILURE = ".lock", "failure.txt"
# Long enough for whoever holds the lock to have written a manifest.
_SECONDS_TO_CLAIM = 1.0
PACKAGES = ("fedps", "numpy", "scipy", "scikit-learn", "pandas", "numba", "cryptography")


class Manifest(msgspec.Struct):
    """`config` and `inputs` (digests of data and code) decide the results; the rest does not."""

    config: dict[str, Any]
    inputs: dict[str, str] = {}
    figures: list[str] = []
    environments: list[dict[str, str]] = []
    plot: dict[str, Any] = {}
    version: int = VERSION


class ResultFolder:
    """`restyling` holds options for every figure, which override those in the manifest."""

    def __init__(self, path: Path, restyling: Mapping[str, Any] | None = None) -> None:
        self.path, self._restyling = path, dict(restyling or {})
        self._claimed: Manifest | None = None

    def claim(
        self,
        config: Mapping[str, Any],
        inputs: Mapping[str, str],
        figures: Sequence[str],
        plot: Mapping[str, Any] | None = None,
    ) -> None:
        """Start an experiment here, or go on with the same one.

        A folder that holds another's results, or in which another is running, is refused. If the
        other one ended in an error, its results move to a folder within this one instead.
        """
        stored_form = msgspec.json.decode(msgspec.json.encode(config))
        self._claimed = Manifest(stored_form, dict(inputs), list(figures), plot=dict(plot or {}))
        with ExitStack() as stack:
            if self._lock(stack, self._claimed, _SECONDS_TO_CLAIM):
                self._record(self._claimed)

    @contextmanager
    def reserved(self) -> Iterator[None]:
        """Keep other processes out while the claimed experiment runs. A crash frees the folder."""
        assert self._claimed is not None, "claim the folder first"
        with ExitStack() as stack:
            if not self._lock(stack, self._claimed, _SECONDS_TO_CLAIM):
                warnings.warn(
                    f"this experiment is already running in {self.path}. Waiting for it to end.",
                    stacklevel=3,
                )
                self._lock(stack, self._claimed, timeout=-1)
            # Another experiment may have come between the claim and now.
            self._record(self._claimed)
            (self.path / _FAILURE).unlink(missing_ok=True)
            try:
                yield
            except OSError:
                # A full disk or a dead worker is no fault of the config.
                raise
            except Exception as error:
                write_atomically(self.path / _FAILURE, f"{error}\n".encode(errors="replace"))
                raise

    def has_earlier_columns(self) -> bool:
        """Whether a release that did not tell upload from download began these results."""
        path = self.path / RESULTS
        if not path.is_file():
            return False
        with path.open("rb") as file:
            header = file.readline()
        return b",train_bytes" in header and b",bytes_up," not in header

    def began_openly(self) -> bool:
        """Whether there are results, and their quantiles came from the open search."""
        if not (self.path / RESULTS).is_file():
            return False
        config = self.manifest().config
        return "search" not in config.get("preprocessing", config)

    def manifest(self) -> Manifest:
        path = self.path / MANIFEST
        if not path.is_file():
            raise ValueError(f"{self.path} is not a folder of FedPS results: it has no {MANIFEST}")
        try:
            document = msgspec.json.decode(path.read_bytes(), type=dict)
            if document.get("version") != VERSION:
                raise ValueError(f"{path} is not of version {VERSION}. Upgrade FedPS to read it.")
            return msgspec.convert(document, Manifest)
        except msgspec.DecodeError as error:
            raise ValueError(f"{path} is damaged: {error}") from error

    def plot(self, kind: str) -> dict[str, Any]:
        """The [plot] table, with the options for one kind of figure."""
        own = self.manifest().plot.get(kind, {})
        return {kind: own | self._restyling if isinstance(own, dict) else own}

    def read(self, text: Sequence[str] = (), file: str = RESULTS) -> pd.DataFrame:
        """The stored rows, or none. Columns named in `text` stay as they were written."""
        path = self.path / file
        if not path.exists():
            return pd.DataFrame()
        try:
            return pd.read_csv(
                path,
                dtype=dict.fromkeys(text, str),
                keep_default_na=False,
                na_values=[""],
            )
        except ValueError as error:
            raise ValueError(f"{path} is damaged: {error}") from error

    def write(self, rows: pd.DataFrame, file: str = RESULTS) -> None:
        """Replace the stored rows, and note the software that made the new ones."""
        manifest, software = self.manifest(), environment()
        if software not in manifest.environments:
            manifest.environments.append(software)
            self._write_manifest(manifest)
        text = rows.to_csv(index=False, lineterminator="\n")
        write_atomically(self.path / file, text.encode())

    def _lock(self, stack: ExitStack, manifest: Manifest, timeout: float) -> bool:
        """Lock the folder until `stack` closes. False if the same experiment has it locked."""
        self.path.mkdir(parents=True, exist_ok=True)
        # A singleton is reentrant, so a program never waits for its own unfinished iterator.
        lock = FileLock(self.path.resolve() / _LOCK, is_singleton=True)
        try:
            stack.enter_context(lock.acquire(timeout))
        except Timeout:
            self._refuse_other(manifest, "is in use by", "Choose another --out.")
            return False
        except NotImplementedError:
            warnings.warn(
                f"the file system of {self.path} has no locks. Run one experiment there at a time.",
                stacklevel=1,
            )
        return True

    def _record(self, manifest: Manifest) -> None:
        has_failed = (self.path / RESULTS).exists() and (self.path / _FAILURE).exists()
        # The settings of an earlier release must not carry over to a new experiment.
        if has_failed and not self.has_earlier_columns() and self._changes(manifest):
            self._set_aside()
        if (self.path / RESULTS).exists():
            advice = "Choose another --out, or delete that folder."
            self._refuse_other(manifest, "holds the results of", advice)
            manifest.environments = self.manifest().environments
        self._write_manifest(manifest)

    def _set_aside(self) -> None:
        """Checkpoints stay, so a mended config skips the trainings that it has not changed."""
        places = (self.path / f"failed-{number}" for number in itertools.count(1))
        place = next(each for each in places if not each.exists())
        place.mkdir()
        write_atomically(place / MANIFEST, (self.path / MANIFEST).read_bytes())
        for name in (CLIENTS, RESULTS, _FAILURE):
            if (self.path / name).exists():
                (self.path / name).rename(place / name)
        warnings.warn(
            f"the last experiment in {self.path} failed. Its results are now in {place}.",
            stacklevel=1,
        )

    def _changes(self, manifest: Manifest) -> list[str]:
        earlier = self.manifest()
        # An earlier release recorded fewer digests.
        inputs = {key: value for key, value in manifest.inputs.items() if key in earlier.inputs}
        return _differences(earlier.config, manifest.config) or _differences(earlier.inputs, inputs)

    def _refuse_other(self, manifest: Manifest, state: str, advice: str) -> None:
        if changed := self._changes(manifest):
            raise ValueError(
                f"{self.path} {state} another experiment, which differs in "
                f"{', '.join(changed)}. {advice}"
            ) from None

    def _write_manifest(self, manifest: Manifest) -> None:
        text = msgspec.json.format(msgspec.json.encode(manifest)) + b"\n"
        write_atomically(self.path / MANIFEST, text)


def cell(value: object) -> str:
    """A setting as the text of a CSV cell, which no spreadsheet takes for a formula."""
    if not isinstance(value, str):
        return json.dumps(value, ensure_ascii=False)
    return f"'{value}" if value.startswith(("=", "+", "-", "@", "\t", "\r")) else value


@cache
def environment() -> dict[str, str]:
    """Found once, since every finished run asks and a process keeps what it has loaded."""
    versions = {package: installed_version(package) for package in PACKAGES}
    return {"python": platform.python_version(), **versions, "blas": blas_kernel()}


def blas_kernel() -> str:
    """The library and kernel behind matrix products. Rounding in training depends on them."""
    import scipy.linalg  # noqa: F401  (loads the BLAS that numba calls)
    from threadpoolctl import threadpool_info

    libraries = {
        f"{each['internal_api']} {each['version']} {each.get('architecture', '')}".strip()
        for each in threadpool_info()
        if each["user_api"] == "blas"
    }
    return ", ".join(sorted(libraries)) or "unknown"


def _differences(old: Mapping[str, Any], new: Mapping[str, Any], prefix: str = "") -> list[str]:
    changed = []
    for key in sorted({*old, *new}):
        before, after = old.get(key), new.get(key)
        if isinstance(before, dict) and isinstance(after, dict):
            changed += _differences(before, after, f"{prefix}{key}.")
        elif before != after:
            changed.append(prefix + key)
    return changed
