"""How domains follow the data through a fitted step, by what the step declares."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import scipy.sparse as sp

from fedps.core.column_types import Kind
from fedps.dp.domains import PRIVATE, Domain, between, bounds_of
from fedps.protocol.cells import LARGEST
from fedps.registry import declaration_of, has_trait

_PROBES = 129

DomainRule = Callable[[Any, Sequence[Domain], int], Sequence[Domain]]


def why_not_row_wise(step: Any) -> str | None:
    """Why one row might move other rows of the step's output, if it might."""
    if has_trait(step, "row_wise"):
        return None
    return declaration_of(step).mixes_rows or (
        f"nothing shows that {type(step).__name__} treats each row alone. If it does, declare "
        f"row_wise=True in fedps.fits"
    )


def accepted_range(step: Any, low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each column, the values beyond which the step's `transform` raises."""
    if (accepts := declaration_of(step).accepts) is not None:
        return accepts(step, low, high)
    return np.full(len(low), -LARGEST), np.full(len(low), LARGEST)


def domains_after(step: Any, domains: Sequence[Domain], width: int) -> Sequence[Domain]:
    """The domain of each of the step's `width` output columns."""
    rule = declaration_of(step).domain
    if rule is None and has_trait(step, "by_column"):
        rule = from_bounds(image)
    return rule(step, domains, width) if rule else [Domain(PRIVATE, PRIVATE, Kind.FLOAT)] * width


def from_bounds(bounds_after: Callable[[Any, np.ndarray, np.ndarray], Any]) -> DomainRule:
    """A rule from a function of a step and its input's bounds, which gives those of its output."""

    def rule(step: Any, domains: Sequence[Domain], width: int) -> Sequence[Domain]:
        if not all(isinstance(domain.bounds, tuple) for domain in domains):
            # No statistic has needed the missing bounds yet.
            private = all(domain.bounds is not None for domain in domains)
            return [Domain(PRIVATE if private else None, PRIVATE, Kind.FLOAT)] * width
        with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            return list(map(between, *bounds_after(step, *bounds_of(domains))))

    return rule


def image(
    step: Any, low: np.ndarray, high: np.ndarray, transform: Callable[[Any], Any] | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """The least and greatest value of each output column, for a step that works by column."""
    # A function such as the logarithm goes furthest near 0.
    tiny = np.maximum(-low, high) * 2.0**-40
    probes = np.vstack(
        [np.linspace(low, high, _PROBES), np.clip([-tiny, 0 * tiny, tiny], low, high)]
    )
    probes = np.clip(probes, *accepted_range(step, low, high))
    try:
        output = (transform or step.transform)(probes)
    except ValueError:
        # It overflowed, and refused its own output.
        output = np.full_like(probes, np.inf)
    output = output.toarray() if sp.issparse(output) else np.asarray(output, dtype=np.float64)
    is_finite = np.isfinite(output)
    least = output.min(axis=0, where=is_finite, initial=np.inf)
    most = output.max(axis=0, where=is_finite, initial=-np.inf)
    return np.minimum(least, most), np.maximum(least, most)
