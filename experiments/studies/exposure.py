"""What a curious server reads from recorded transcripts, under each mechanism."""

from collections.abc import Iterator
from typing import Annotated, Any, ClassVar

import numpy as np
import pandas as pd
from msgspec import Meta

import fedps
from fedps.exposure.searches import decimals_of
from fedps.protocol.rules import rules_from
from fedps.transcripts import read_cells, read_sums, subtract
from privacy import Refused, from_config

from ..data.datasets import Dataset
from .base import Case, Figures, Study, Tables, split
from .costs import declared_for, inputs_of, read_entry

SEARCH = "search width"


class Exposure(Study, frozen=True, kw_only=True):
    """A mechanism's table may have `rules`. Each quantile step also runs at the `search_widths`."""

    name: ClassVar[str] = "exposure"

    mechanisms: Tables
    preprocessors: Tables
    search_widths: tuple[Annotated[int, Meta(ge=2, le=1024)], ...] = ()
    searched: tuple[str, ...] = ()

    def cases(self, data: Dataset) -> Iterator[Case]:
        for table in self.mechanisms.values():
            rules_from(table.get("rules", {}))
            from_config(_settings(table)).quorum(self.clients)
        if unknown := [name for name in self.searched if name not in self.preprocessors]:
            raise ValueError(f"searched names {unknown[0]!r}, which is not under [preprocessors]")
        for name, table in self.preprocessors.items():
            try:
                inputs = read_entry(table)[0]
                inputs_of(data, inputs, self.seed)
            except ValueError as error:
                raise ValueError(f'preprocessor "{name}": {error}') from error
            for mechanism in (m for m in self.mechanisms if m not in inputs.without):
                yield {"preprocessor": name, "mechanism": mechanism, "search_width": 0}
            for width in self.search_widths if name in self.searched else ():
                yield {"preprocessor": name, "mechanism": SEARCH, "search_width": width}

    def measure(self, data: Dataset, case: Case, seed: int) -> Figures:
        inputs, estimator = read_entry(self.preprocessors[case["preprocessor"]])
        fixed = {"random_state": seed, "subsample": None}
        estimator.set_params(**{key: fixed[key] for key in estimator.get_params() if key in fixed})
        X, y = inputs_of(data, inputs, seed)
        shards = self.shards(data, seed)
        whole = X if y is None else X.assign(y=y)
        parts = dict(enumerate(split(whole, shards)))
        table = (
            {"mechanism": "masking"} if case["search_width"] else self.mechanisms[case["mechanism"]]
        )
        site = _Consortium(X.columns, table, case["search_width"] or None, estimator)
        numbers = whole.select_dtypes("number").items()
        found = {column: decimals_of(cells.to_numpy()) for column, cells in numbers}
        decimals = {column: places for column, places in found.items() if places is not None}

        # The first fit lacks one row, which the second then adds.
        added, pooled = parts[0].iloc[-1:], pd.concat(parts.values()).drop(parts[0].index[-1])
        fed, sums = site.fit([parts[0].iloc[:-1], *list(parts.values())[1:]])
        later = site.fit(list(parts.values()))[1] if sums else []
        own = (
            _true_cells(
                read_cells(sums, f"client-{k}", decimals), part.loc[part.index.isin(pooled.index)]
            )
            for k, part in parts.items()
        )
        exposure = fed.ledger.exposure()
        return {
            "clients": len(parts),
            "rows": len(pooled),
            "cells": pooled.size,
            "refused": int(not sums),
            "refit_refused": int(not later),
            "rounds": fed.ledger.rounds,
            "read": _true_cells(read_cells(sums, decimals=decimals), pooled),
            "read_without_precision": _true_cells(read_cells(sums), pooled),
            "ledger_readable": int(exposure.loc[exposure["party"] == "server", "readable"].sum()),
            "owned": sum(own),
            "recovered": _true_cells(read_cells(subtract(later, sums), decimals=decimals), added)
            / added.size,
        }


class _Consortium:
    """Fits whose clients remember the earlier ones, as deployed sites do."""

    def __init__(
        self, columns: Any, table: dict[str, Any], width: int | None, estimator: Any
    ) -> None:
        self._columns, self._table, self._width = list(columns), table, width
        self._estimator, self._records = estimator, dict[str, dict[str, bytes]]()

    def fit(self, parts: list[pd.DataFrame]) -> tuple[fedps.Federation, list[Any]]:
        """The sums are empty if the rules refuse the fit."""
        X = [part[self._columns] for part in parts]
        mechanism = declared_for(X[0], _settings(self._table))
        fed = fedps.Federation(
            X,
            [part["y"] for part in parts] if len(parts[0].columns) > len(self._columns) else None,
            privacy=mechanism,
            rules=rules_from(self._table.get("rules", {})),
            search_width=self._width,
            record=True,
            allow_row_disclosure=True,
        )
        for name, client in fed._clients.items():
            client.records = self._records.setdefault(name, {})
        try:
            # Under DP the two fits share one budget.
            fed.fit(self._estimator, budget_share=0.5 if mechanism.noisy else None)
        except Refused:
            return fed, []
        return fed, read_sums(fed.transcript)


def _settings(table: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in table.items() if key != "rules"}


def _true_cells(claims: pd.DataFrame, rows: pd.DataFrame) -> int:
    """The cells of `rows` that the claims get right. One that claims too many counts for none."""
    known: dict[Any, np.ndarray] = {}
    claims = claims[~claims["derived"] & claims["column"].isin(rows.columns)]
    for column, value, count in zip(
        claims["column"], claims["value"], claims["count"], strict=True
    ):
        cells = rows[column]
        if isinstance(value, str) or pd.isna(value) or cells.dtype.kind != "f":
            holders = np.flatnonzero(cells.isna() if pd.isna(value) else cells == value)
        else:
            holders = np.flatnonzero(np.isclose(cells, value, rtol=1e-9, atol=1e-6))
        if count <= len(holders):
            known.setdefault(column, np.zeros(len(rows), bool))[holders[:count]] = True
    return int(sum(column.sum() for column in known.values()))
