"""Where a table's rows are, and how FedPS derives other tables from them."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

from fedps.core.job import Context
from fedps.core.lineage import NONE, Lineage, labels_after
from fedps.core.views import (
    Reweighted,
    Stacked,
    Transformed,
    Unweighted,
)
from fedps.protocol.disclosures import Disclosure
from fedps.protocol.requests import ClientTask, Derivation
from fedps.protocol.schema import Label, Schema
from fedps.protocol.steps import Steps, View
from fedps.storage.documents import dumps


@dataclass(frozen=True, eq=False)
class PooledRows(ABC):
    """The internal half of `Table`: a view of every client's rows, and its place in a fit.

    Deriving one from another costs no round.
    """

    context: Context
    view: View
    schema: Schema
    labels: tuple[Label, ...]
    target_schema: Schema | None = None
    weighted: bool = False
    path: str = ""
    step: str = ""
    _lineage: Lineage | None = None
    step_class: type | None = None

    @cached_property
    def lineage(self) -> Lineage:
        """The input columns behind these."""
        return self._lineage or Lineage.of([NONE] * self.width)

    @cached_property
    def _sources(self) -> tuple[Label, ...]:
        """What the ledger calls these columns: by their inputs' names, where they have one."""
        inputs = self.context.server.ledger.columns
        pairs = zip(self.lineage.origins.tolist(), self.labels, strict=False)
        return tuple(dict.fromkeys(label if j < 0 else inputs[j] for j, label in pairs))

    @property
    def width(self) -> int:
        """The number of columns."""
        return self.schema.width

    # Clients and the ledger

    @abstractmethod
    def dispatch(self, tasks: Mapping[str, ClientTask]) -> Steps[dict[str, bytes]]:
        """Clients' own answers, which DP refuses. The caller must `disclose` what they show."""

    @abstractmethod
    def check(self, check: Derivation) -> None:
        """Have clients check their own rows when the next message comes, except under DP."""

    @abstractmethod
    def require(self, holds: Any, problem: str) -> None:
        """Raise ValueError unless something `holds` of exact totals. Noise may not stop a fit."""

    def disclose(self, party: str, learned: str) -> None:
        """Enter in the ledger something that this step shows beyond its queries' totals."""
        self.context.note(Disclosure(party, learned, self.step, self._sources))

    # Derived tables

    def derive(
        self,
        derivation: Derivation,
        schema: Schema | None = None,
        labels: tuple[Label, ...] | None = None,
        others: Sequence["PooledRows"] = (),
    ) -> Self:
        """What each client gets by applying `derivation` to its part of this table and `others`.

        Give `schema` and `labels` if they change.
        """
        view = View(derivation, (self.view, *(other.view for other in others)))
        if schema is None:
            return replace(self, view=view)
        labels = schema.labels if labels is None else labels
        return replace(self, view=view, schema=schema, labels=labels, _lineage=None)

    def unweighted(self) -> Self:
        """This table without its sample weights."""
        return replace(self.derive(Unweighted()), weighted=False) if self.weighted else self

    def weighted_like(self, source: "PooledRows") -> Self:
        """This table with the weights of `source`, which has the same rows."""
        if self.weighted == source.weighted:
            return self
        return replace(self.derive(Reweighted(), others=[source]), weighted=source.weighted)

    def stacked(
        self, parts: Sequence["PooledRows"], weights: Sequence[Any], schema: Schema
    ) -> Self:
        """The `parts`, which have these rows, side by side and each times its weight, if any."""
        return self._side_by_side(Stacked(schema, tuple(weights)), schema, parts)

    def _side_by_side(
        self, stacking: Derivation, schema: Schema, parts: Sequence["PooledRows"]
    ) -> Self:
        labels = schema.names or tuple(label for part in parts for label in part.labels)
        lineage = Lineage.joined([part.lineage for part in parts])
        return replace(self.derive(stacking, schema, labels, parts), _lineage=lineage)

    def transformed(self, fitted: Any, schema: Schema) -> Self:
        """The output of a fitted step, which has this `schema`."""
        return self._output(Transformed(dumps(fitted, self.path), schema), fitted, schema)

    def _output(self, transforming: Derivation, fitted: Any, schema: Schema) -> Self:
        labels = schema.names or labels_after(fitted, self.labels, schema.width)
        return self.derive(transforming, schema, labels)
