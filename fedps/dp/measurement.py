"""What the statistics under DP are built from: noisy totals, and a domain for every column."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from typing import Any, Self

import msgspec
import numpy as np

from fedps.core.column_types import Kind
from fedps.core.pooled_rows import PooledRows
from fedps.core.table import Table
from fedps.core.views import Selected, Target
from fedps.dp.budget import Accounts, DryRun, Plan
from fedps.dp.domains import INDICATOR, PRIVATE, Domain, Undeclared, between, bounds_of
from fedps.dp.outputs import accepted_range, domains_after, why_not_row_wise
from fedps.dp.queries import Rounded
from fedps.dp.views import Guarded, GuardedStacked, GuardedTarget
from fedps.protocol.disclosures import Disclosure
from fedps.protocol.messages import SERVER
from fedps.protocol.requests import ClientTask, Derivation, Query, SampledQuery, pack
from fedps.protocol.schema import Label, Schema, quoted
from fedps.protocol.steps import Ask, Steps, View
from fedps.protocol.sums import block_for
from fedps.registry import declaration_of
from fedps.statistics.categories.targets import CrossFitted
from fedps.statistics.linear.imputation import Completed, Filled
from fedps.storage.documents import dumps
from privacy import NoisyMechanism


class NoiseWarning(UserWarning):
    """Noise has spoilt what a step learned about these columns."""

    def __init__(self, step: str, columns: list[Any], problem: str) -> None:
        super().__init__(step, columns, problem)
        self.step, self.columns, self.problem = step, columns, problem

    def __str__(self) -> str:
        return f"{self.step}, column {quoted(self.columns)}: {self.problem}"


@dataclass
class NoisyFit:
    """One run of a fit: its budget, and what it has already paid for."""

    dp: NoisyMechanism
    budget: DryRun | Plan
    accounts: Accounts = ()
    # By step, so that what a step must pay for does not depend on the pace of other branches.
    found: dict[tuple[str, Domain], Domain] = field(default_factory=dict)
    histograms: dict[tuple[str, View], list[Any]] = field(default_factory=dict)
    guessed_names: bool = False

    @property
    def is_dry_run(self) -> bool:
        return isinstance(self.budget, DryRun)


@dataclass(frozen=True, eq=False, kw_only=True)
class MeasuredTable(Table):
    """`unbounded_sensitivity` says why one row's effect on the table is unbounded, if it is."""

    noisy_fit: NoisyFit
    domains: tuple[Domain, ...]
    target_domains: tuple[Domain, ...] = ()
    unbounded_sensitivity: str | None = None
    stored_share: Fraction | None = None
    is_target: bool = False

    @property
    def planning(self) -> bool:
        return self.noisy_fit.is_dry_run

    def known_domains(self) -> tuple[Domain, ...]:
        return tuple(
            self.noisy_fit.found.get((self.path, domain), domain) for domain in self.domains
        )

    def learn(self, column: int, **found: Any) -> None:
        """Keep what this step found out about a column, for itself and the steps after it."""
        key = self.path, self.domains[column]
        self.noisy_fit.found[key] = replace(self.noisy_fit.found.get(key, key[1]), **found)

    def to_discover(self, option: str) -> list[int]:
        """The columns whose `option` is "private". Raises if some column lacks it."""
        self.require_bounded_effect()
        declared = [getattr(domain, option) for domain in self.known_domains()]
        if lacking := [self.labels[j] for j, value in enumerate(declared) if value is None]:
            if self.is_target:
                option = "target_bounds" if option == "bounds" else "target_classes"
            raise Undeclared(
                f"{self.step} needs {option} for the column {quoted(lacking)} under differential "
                f'privacy. Declare them in DifferentialPrivacy({option}=...), or pass "private".'
            )
        return [j for j, value in enumerate(declared) if value == PRIVATE]

    def warn(self, column: int, problem: str) -> None:
        advice = "Declare them, or give the step more budget."
        warning = NoiseWarning(self.step, [self.labels[column]], f"{problem}. {advice}")
        warnings.warn(warning, stacklevel=2)

    # Requests

    def allocation(self, statistic: str, weight: float) -> float:
        """The ρ that this call may spend. Moments weigh 1 for each column."""
        return self.noisy_fit.budget.allocation(self.step, statistic, weight)

    def measure(
        self, query: Query, rho: float, noise_multiplier: float | None = None
    ) -> Steps[tuple[np.ndarray, float]]:
        """A noisy total and its standard deviation, both divided by the query's unit.

        A sum over a sample gives its `noise_multiplier`, since its cost `rho` does not tell that.
        """
        self.require_bounded_effect()
        if query.sensitivity is None:
            raise ValueError(
                f"{self.step} cannot run under differential privacy: nothing bounds one row's "
                f"effect on {query.reveals}"
            )
        learned = f"with noise, {query.reveals}"
        if not self.context.mechanism.hides_inputs:
            learned += "; and the same for each client alone"
        note = Disclosure(SERVER, learned, self.step, self._sources, rho=rho)
        if isinstance(query, SampledQuery):
            note = replace(
                note, sampling_rate=query.sampling_rate, noise_multiplier=noise_multiplier
            )
        block = block_for(query, Ask(self.view, query, note).noise_rho)
        sigma = self.noisy_fit.dp.noise(block, self.context.server.session) / query.unit
        (total,) = yield [Ask(self.view, query, replace(note, noise=sigma))]
        return total / query.unit, sigma

    def ask(self, query: Query, rho: float | None = None) -> Steps[np.ndarray]:
        rho = self.allocation(type(query).__name__, self.width) if rho is None else rho
        total, _ = yield from self.measure(Rounded(pack(query)) if query.real else query, rho)
        return total if query.real else total * query.unit

    def dispatch(self, tasks: Mapping[str, ClientTask]) -> Steps[dict[str, bytes]]:
        raise ValueError(
            f"{self.step} cannot run under differential privacy: it needs clients' own answers, "
            f"which carry no noise"
        )

    def check(self, check: Derivation) -> None:
        """No row may stop a fit."""

    def require(self, holds: Any, problem: str) -> None:
        """Nor may noise."""

    def require_bounded_effect(self) -> None:
        if (cause := self.unbounded_sensitivity) is not None:
            raise ValueError(f"{self.step} cannot run under differential privacy after {cause}.")

    # Derived tables

    def derive(
        self,
        derivation: Derivation,
        schema: Schema | None = None,
        labels: tuple[Label, ...] | None = None,
        others: Sequence[PooledRows] = (),
    ) -> Self:
        sources = [table for table in (self, *others) if isinstance(table, MeasuredTable)]
        domains = self.known_domains()
        if isinstance(derivation, Selected):
            # The very same objects, so that what is found for a selection holds for the whole.
            domains = tuple(self.domains[j] for j in derivation.columns)
        elif isinstance(derivation, Target):
            derivation, domains = GuardedTarget(derivation.width), self.target_domains
        elif isinstance(derivation, Filled):
            bounds = np.array([domain.bounds for domain in domains])
            ends = np.column_stack([bounds, derivation.values])
            domains = tuple(map(between, ends.min(axis=1), ends.max(axis=1)))
        elif isinstance(derivation, Completed):
            marks = (replace(INDICATOR) for _ in derivation.indicated)
            domains = (*sources[-1].known_domains(), *marks)
        elif isinstance(derivation, CrossFitted):
            outputs = [e[..., k] for e in derivation.encodings for k in range(e.shape[2])]
            domains = tuple(between(output.min(), output.max()) for output in outputs)
        elif schema is not None and schema.width != self.width:
            domains = tuple(Domain(kind=Kind.FLOAT) for _ in range(schema.width))
        cause = next(filter(None, (table.unbounded_sensitivity for table in sources)), None)
        if not derivation.row_wise:
            cause = f"{self.step}: nothing shows that it treats each row alone"
        derived = super().derive(derivation, schema, labels, others)
        return replace(derived, domains=domains, unbounded_sensitivity=cause, stored_share=None)

    def target(self) -> Self:
        return replace(super().target(), is_target=True)

    def transformed(self, fitted: Any, schema: Schema) -> Self:
        known = self.known_domains()
        accepted = accepted_range(fitted, *bounds_of(known))
        guarded = Guarded(dumps(fitted, self.path), schema, *accepted)
        derived = self._output(guarded, fitted, schema)
        cause = derived.unbounded_sensitivity
        reason = why_not_row_wise(fitted)
        if reason and not cause:
            cause = f"{self.step}: {reason}"
        if cause:
            blank = tuple(Domain(kind=Kind.FLOAT) for _ in range(schema.width))
            return replace(derived, domains=blank, unbounded_sensitivity=cause)
        domains = tuple(replace(domain) for domain in domains_after(fitted, known, schema.width))
        # A one-hot output's density needs no query.
        is_one_hot = declaration_of(fitted).one_hot and schema.width
        share = Fraction(min(self.width, schema.width), schema.width) if is_one_hot else None
        return replace(derived, domains=domains, stored_share=share)

    def stacked(self, parts: Sequence[Any], weights: Sequence[Any], schema: Schema) -> Self:
        domains = tuple(
            replace(domain) if weight is None else domain.times(weight)
            for part, weight in zip(parts, weights, strict=True)
            for domain in part.known_domains()
        )
        schema = msgspec.structs.replace(schema, library="pandas")
        derived = self._side_by_side(GuardedStacked(schema, tuple(weights)), schema, parts)
        return replace(derived, domains=domains)
