"""Which input column each column of a derived table comes from, and how much of it is left."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, Self

import numpy as np

from fedps.protocol.schema import Label

# As origins: no single input column, such as a principal component; and any of them.
NONE, ANY = -1, -2


class State(IntEnum):
    RAW = 0
    # Its cells tell the input's, as after scaling or encoding.
    RECODED = 1
    # They do not, as after binning.
    BLURRED = 2


@dataclass(frozen=True, eq=False)
class Lineage:
    """For each column, its origin's position among the fit's input columns, and its State."""

    origins: np.ndarray
    states: np.ndarray

    @classmethod
    def of(cls, origins: Any, state: State = State.RAW) -> Self:
        return cls(np.asarray(origins, dtype=np.intp), np.full(len(origins), state, np.int8))

    @classmethod
    def joined(cls, parts: Sequence["Lineage"]) -> Self:
        every = [Lineage.of([]), *parts]
        origins, states = zip(*((part.origins, part.states) for part in every), strict=True)
        return cls(np.concatenate(origins), np.concatenate(states))

    def select(self, columns: Sequence[int] | np.ndarray) -> "Lineage":
        positions = np.asarray(columns, dtype=np.intp)
        return Lineage(self.origins[positions], self.states[positions])

    def after(self, fitted: Any, width: int, state: State) -> "Lineage":
        """That of a step's output. scikit-learn starts each output's name with its input's."""
        n_inputs = len(self.origins)
        inputs = list(getattr(fitted, "feature_names_in_", [f"x{j}" for j in range(n_inputs)]))
        outputs = _output_names(fitted, inputs, width)
        if outputs is None and width != n_inputs:
            return Lineage.of([ANY] * width, state)
        parents = np.arange(width)
        if outputs is not None and outputs != inputs:
            positions = {name: position for position, name in enumerate(inputs)}
            parents = np.array([_parent(name, positions) for name in outputs], dtype=np.intp)
        # The parent of a column that has none is this last entry.
        known = Lineage.joined([self, Lineage.of([NONE])]).select(parents)
        return Lineage(known.origins, np.maximum(known.states, state))


def _parent(output: str, positions: dict[str, int]) -> int:
    if output in positions:
        return positions[output]
    stems = (output[: mark.start()] for mark in reversed(list(re.finditer("[_^]", output))))
    return next((positions[stem] for stem in stems if stem in positions), -1)


def _output_names(fitted: Any, inputs: Sequence[str], width: int) -> list[str] | None:
    try:
        names = fitted.get_feature_names_out(np.array(inputs, dtype=object))
    except (AttributeError, TypeError, ValueError):
        return None
    return list(map(str, names)) if len(names) == width else None


def labels_after(fitted: Any, inputs: tuple[Label, ...], width: int) -> tuple[Label, ...]:
    """A step's output columns named after its inputs, or by position if it cannot say."""
    by_text = {str(label): label for label in inputs}
    names = _output_names(fitted, list(map(str, inputs)), width)
    return tuple(range(width) if names is None else (by_text.get(name, name) for name in names))
