"""Runs on a Dask cluster, whose workers must have the same data and code as this process.

Modules that a user's own module imports are not compared. Nor is the processor, though another
kind may round differently in training. Workers write checkpoints to the output folder's path, so
without a shared file system an unfinished run may start again.
"""

import hashlib
import re
import socket
import sys
import uuid
import warnings
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from typing import Any

from .results import PACKAGES, Manifest

# Gives a digest of something that a run depends on, as the process that calls it has it.
Probe = Callable[[], str]

_OWN_PACKAGES = ("fedps", "privacy", __package__)
_NAMED_CODE = re.compile(r"([\w.]+):[\w.]+")
# The executions whose checks this worker has passed.
_passed: set[uuid.UUID] = set()


@dataclass(frozen=True)
class _Check:
    subject: str
    probe: Probe
    expected: str
    advice: str


def results_of(
    tasks: Sequence[Callable[[], Any]], address: str, data: Mapping[str, Probe], manifest: Manifest
) -> Generator[Any, None, None]:
    """Each task's result, as soon as it is there."""
    try:
        from distributed import Client, KilledWorker, as_completed
    except ImportError as error:
        raise ValueError("--dask needs Dask: install FedPS with the extra `dask`") from error
    # The checks travel with each task, since a worker may join at any time.
    checks = [*_code_checks(manifest), *_data_checks(data, manifest)]
    run = partial(_checked, checks=checks, execution=uuid.uuid4())
    with Client(address, set_as_default=False) as client:
        if not client.nthreads():
            warnings.warn(f"{address} has no workers yet. Waiting for one.", stacklevel=2)
        try:
            for future in as_completed(client.map(run, tasks, pure=False), loop=client.loop):
                yield future.result()
        except KilledWorker as error:
            raise OSError(
                "Dask workers died during a run, perhaps for lack of memory. Finished work is "
                "kept: give them more, and run the command again."
            ) from error


def _code_checks(manifest: Manifest) -> Iterator[_Check]:
    advice = "Install the same there, and restart the worker"
    for package in PACKAGES:
        probe = partial(version, package)
        yield _Check(f"version {probe()} of {package}", probe, probe(), advice)
    for module in dict.fromkeys([*_OWN_PACKAGES, *_named_modules(manifest.config)]):
        probe = partial(_loaded_digest, module)
        yield _Check(f"the code of {module}", probe, _source_digest(module), advice)


def _data_checks(data: Mapping[str, Probe], manifest: Manifest) -> Iterator[_Check]:
    advice = "Copy the data there, to the same path, and restart the worker"
    for subject, probe in data.items():
        expected = manifest.inputs.get(subject) or probe()
        yield _Check(subject, probe, expected, advice)


def _named_modules(setting: Any) -> Iterator[str]:
    """Checking a config imports each "module:Name" in it, which tells those from other text."""
    if isinstance(setting, dict):
        setting = [*setting, *setting.values()]
    if isinstance(setting, list):
        for each in setting:
            yield from _named_modules(each)
    elif isinstance(setting, str):
        named = _NAMED_CODE.fullmatch(setting)
        if named and named[1] in sys.modules:
            yield named[1]


def _source_digest(name: str) -> str:
    """Of a module's file, or of all of a package's. The kind of line ends does not count."""
    source = getattr(import_module(name), "__file__", None)
    if source is None:
        return ""
    path = Path(source)
    files = path.parent.rglob("*.py") if path.name == "__init__.py" else [path]
    digests = (hashlib.sha256(file.read_bytes().replace(b"\r\n", b"\n")).digest() for file in files)
    return hashlib.sha256(b"".join(sorted(digests))).hexdigest()


@cache
def _loaded_digest(name: str) -> str:
    """A worker goes on running the code that it imported, even after the file has changed."""
    return _source_digest(name)


def _checked(task: Callable[[], Any], checks: Sequence[_Check], execution: uuid.UUID) -> Any:
    if execution not in _passed:
        for check in checks:
            _verify(check)
        _passed.add(execution)
    return task()


def _verify(check: _Check) -> None:
    from distributed import get_worker

    worker = f"the Dask worker {get_worker().address} on {socket.gethostname()}"
    try:
        found = check.probe()
    except (ValueError, OSError, ImportError) as error:
        raise ValueError(f"{worker} lacks {check.subject} ({error}). {check.advice}.") from None
    if found != check.expected:
        raise ValueError(f"{worker} differs from this machine in {check.subject}. {check.advice}.")
