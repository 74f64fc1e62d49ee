"""A small copy of a run, so that the run's measured time has no importing or compiling in it."""

import warnings
from collections.abc import Callable
from contextlib import suppress

from msgspec import json, structs

from ..config import Config
from ..network import Network
from . import dropouts
from .shards import Shards

_CLIENTS, _ROWS = 5, 200
# Compression starts in the second round.
_ROUNDS = 2
_done: set[bytes] = set()


def rehearse(
    config: Config, shards: Shards, approach: str, perform: Callable[[Config, Shards, str], object]
) -> None:
    """Call `perform` on a few rows, unless this process has already run the same code."""
    training = config.training
    code: list[object] = [approach, config.steps, _kinds(config.privacy), _kinds(training.privacy)]
    code += [training.model, training.optimizer, training.algorithm_name, training.compressor]
    code += [training.bits, training.unit, training.noise]
    key = json.encode(code)
    if key in _done:
        return
    _done.add(key)
    train = [rows[:_ROWS] for rows in shards.train[:_CLIENTS]]
    test = [rows[:_ROWS] for rows in shards.test[:_CLIENTS]]
    few = Shards(train, test, shards.public)
    small = _small(config, len(train))
    # So few rows may be refused where all of them are not. The run itself reports any real fault.
    with warnings.catch_warnings(action="ignore"):
        try:
            perform(small, few, approach)
        except Exception:
            with suppress(Exception):
                perform(small, few, "none")


def _kinds(privacy: dict[str, object]) -> list[object]:
    return [privacy.get("mechanism"), privacy.get("over")]


def _small(config: Config, clients: int) -> Config:
    training = structs.replace(
        config.training,
        rounds=_ROUNDS,
        hidden=(2,) * len(config.training.hidden),
        client_share=1.0,
        dropout_rate=0.0,
        privacy=dropouts.without_threshold(config.training.privacy),
    )
    return structs.replace(
        config,
        clients=clients,
        network=Network(),
        privacy=dropouts.without_threshold(config.privacy),
        preprocessing=structs.replace(config.preprocessing, dropout_rate=0.0),
        training=training,
    )
