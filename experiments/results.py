"""A folder of results: `experiment.json` says what was run, and `results.csv` what came out."""

import json
import platform
from collections.abc import Mapping, Sequence
from importlib.metadata import version as installed_version
from pathlib import Path
from typing import Any

import msgspec
import pandas as pd

from fedps.files import write_atomically

VERSION = 1
MANIFEST, RESULTS = "experiment.json", "results.csv"
_PACKAGES = ("fedps", "numpy", "scipy", "scikit-learn", "pandas", "numba", "cryptography")


class Manifest(msgspec.Struct):
    """`config` and `inputs` (digests of data and code) decide the results; the rest does not."""

    config: dict[str, Any]
    inputs: dict[str, str] = {}
    figures: list[str] = []
    environments: list[dict[str, str]] = []
    version: int = VERSION


class ResultFolder:
    def __init__(self, path: Path) -> None:
        self.path = path

    def claim(
        self, config: Mapping[str, Any], inputs: Mapping[str, str], figures: Sequence[str]
    ) -> None:
        """Start an experiment here, or go on with the same one. Another's results are refused."""
        manifest = Manifest(msgspec.json.decode(msgspec.json.encode(config)), dict(inputs))
        if (self.path / RESULTS).exists():
            earlier = self.manifest()
            changed = _differences(earlier.config, manifest.config)
            changed = changed or _differences(earlier.inputs, manifest.inputs)
            if changed:
                raise ValueError(
                    f"{self.path} holds the results of another experiment, which differs in "
                    f"{', '.join(changed)}. Choose another --out, or delete that folder."
                )
            manifest.environments = earlier.environments
        manifest.figures = list(figures)
        self.path.mkdir(parents=True, exist_ok=True)
        self._write_manifest(manifest)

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

    def read(self, text: Sequence[str] = ()) -> pd.DataFrame:
        """The stored rows, or none. Columns named in `text` stay as they were written."""
        path = self.path / RESULTS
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

    def write(self, rows: pd.DataFrame) -> None:
        """Replace the stored rows, and note the software that made the new ones."""
        manifest, software = self.manifest(), environment()
        if software not in manifest.environments:
            manifest.environments.append(software)
            self._write_manifest(manifest)
        text = rows.to_csv(index=False, lineterminator="\n")
        write_atomically(self.path / RESULTS, text.encode())

    def _write_manifest(self, manifest: Manifest) -> None:
        text = msgspec.json.format(msgspec.json.encode(manifest)) + b"\n"
        write_atomically(self.path / MANIFEST, text)


def cell(value: object) -> str:
    """A setting as the text of a CSV cell, which no spreadsheet takes for a formula."""
    if not isinstance(value, str):
        return json.dumps(value, ensure_ascii=False)
    return f"'{value}" if value.startswith(("=", "+", "-", "@", "\t", "\r")) else value


def environment() -> dict[str, str]:
    versions = {package: installed_version(package) for package in _PACKAGES}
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
