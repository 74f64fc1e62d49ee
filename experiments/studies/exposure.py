"""What a curious server reads from recorded transcripts, under each mechanism."""

from collections.abc import Iterator
from typing import Annotated, Any, ClassVar

import numpy as np
import pandas as pd
from msgspec import Meta

import fedps
from fedps.exposure.searches import decimals_of
from fedps.protocol.comparison import check_search
from fedps.protocol.rules import rules_from
from fedps.transcripts import read_cells, read_sums, subtract
from privacy import Refused, from_config

from ..data.datasets import Dataset
from .base import Case, Figures, Study, Tables, split
from .costs import declared_for, inputs_of, read_entry

SEARCH = "search width"


class Exposure(Study, frozen=True, kw_only=True):
    """Counts the cells that the server reads, those of them that it traces to a client, and those
    of one added row that it gets by subtracting two fits. The data must bear out each claim.

    A mechanism's table may have `rules` and a `search`. The steps that are `searched` also run an
    open search at each of the `search_widths`.
    """

    name: ClassVar[str] = "exposure"

    mechanisms: Tables
    preprocessors: Tables
    search_widths: tuple[Annotated[int, Meta(ge=2, le=1024)], ...] = ()
    searched: tuple[str, ...] = ()

    def cases(self, data: Dataset) -> Iterator[Case]:
        for table in self.mechanisms.values():
            rules_from(table.get("rules", {}))
            check_search(table.get("search", self.search))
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
        if case["search_width"]:
            table = {"mechanism": "masking", "search": "open"}
        else:
            table = {"search": self.search, **self.mechanisms[case["mechanism"]]}
        site = _Consortium(X.columns, table, case["search_width"] or None, estimator)
        numbers = whole.select_dtypes("number").items()
        found = {column: decimals_of(cells.to_numpy()) for column, cells in numbers}
        decimals = {column: places for column, places in found.items() if places is not None}

        # The first fit lacks one row, which the second then adds.
        added, pooled = parts[0].iloc[-1:], pd.concat(parts.values()).drop(parts[0].index[-1])
        fed, sums = site.fit([parts[0].iloc[:-1], *list(parts.values())[1:]])
        later = site.fit(list(parts.values()))[1] if sums else []
        held = [part.loc[part.index.isin(pooled.index)] for part in parts.values()]
        owned, read = _traced_and_read(sums, held, decimals)
        difference = read_cells(subtract(later, sums), decimals=decimals)
        exposure = fed.ledger.exposure()
        return {
            "clients": len(parts),
            "rows": len(pooled),
            "cells": pooled.size,
            "refused": int(not sums),
            "refit_refused": int(not later),
            "rounds": fed.ledger.rounds,
            "read": read,
            "read_without_precision": _traced_and_read(sums, held, {})[1],
            "ledger_readable": int(exposure.loc[exposure["party"] == "server", "readable"].sum()),
            "owned": owned,
            "recovered": float(_true_cells(difference, added).to_numpy().mean()),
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
            search=self._table["search"],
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
    return {key: value for key, value in table.items() if key not in ("rules", "search")}


def _traced_and_read(
    sums: list[Any], parts: list[pd.DataFrame], decimals: dict[Any, int]
) -> tuple[int, int]:
    """The cells that the clients' own replies show, and those together with the totals' cells."""
    traced = pd.concat(
        _true_cells(read_cells(sums, f"client-{k}", decimals), part) for k, part in enumerate(parts)
    )
    read = _true_cells(read_cells(sums, decimals=decimals), pd.concat(parts), traced)
    return int(traced.to_numpy().sum()), int(read.to_numpy().sum())


def _true_cells(
    claims: pd.DataFrame, rows: pd.DataFrame, earlier: pd.DataFrame | None = None
) -> pd.DataFrame:
    """Which cells of `rows` the claims get right, or were known `earlier`.

    A claim of too many cells counts for none.
    """
    known = np.zeros(rows.shape, bool) if earlier is None else earlier.to_numpy(copy=True)
    claims = claims[~claims["derived"] & claims["column"].isin(rows.columns)]
    for column, value, count in zip(
        claims["column"], claims["value"], claims["count"], strict=True
    ):
        cells, is_known = rows[column], known[:, rows.columns.get_loc(column)]
        if isinstance(value, str) or pd.isna(value) or cells.dtype.kind != "f":
            holders = np.flatnonzero(cells.isna() if pd.isna(value) else cells == value)
        else:
            holders = np.flatnonzero(np.isclose(cells, value, rtol=1e-9, atol=1e-6))
        if count <= len(holders):
            # The claim may be of the very cells that are known already.
            known_first = holders[np.argsort(~is_known[holders], kind="stable")]
            is_known[known_first[:count]] = True
    return pd.DataFrame(known, rows.index, rows.columns)
