"""ColumnTransformer across clients. Each client selects from, and stacks, its own columns."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse as sp
from sklearn.compose import ColumnTransformer, make_column_selector

from fedps.core.views import stack
from fedps.core.walk import Run, side_by_side
from fedps.protocol.messages import SERVER
from fedps.protocol.requests import to_bytes
from fedps.protocol.schema import Schema, quoted
from fedps.protocol.steps import Steps, together
from fedps.registry import children
from fedps.sklearn_compat.private import effective_output
from fedps.storage.documents import dumps, join, loads
from fedps.vertical.columns import PASSTHROUGH, Columns, Learned, places_of
from fedps.vertical.part import LocalTask, Order, Part, PartView, Report

# The columns that each client gives to a branch: their positions at the client, each with its
# position in the branch. None leaves it to the clients.
Picks = Mapping[str, list[tuple[int, int]]] | None


@dataclass(frozen=True)
class _Branch:
    name: str
    owners: tuple[str, ...] | None
    names: tuple[str, ...] | None
    learned: Learned = PASSTHROUGH

    def input(self, table: Columns) -> Columns:
        chosen = table.derive(Chosen(table.path, self.name))
        path = join(table.path, self.name)
        return replace(chosen, owners=self.owners, names=self.names, path=path)


def fit_branches(transformer: ColumnTransformer, table: Columns, fit: Run) -> Steps[Learned]:
    if any(needs_owners(selection) for _, _, selection in transformer.transformers):
        table = replace(table, owners=(yield from table.find_owners()))
    picks: dict[str, Picks] = {}
    branches = []
    for name, _, selection in transformer.transformers:
        if is_by_name(selection) and table.names is None:
            picks[name], owners = yield from _ask_for(table, np.atleast_1d(selection).tolist())
            branches.append(_Branch(name, owners, None))
        else:
            places = _places(table, name, selection)
            picks[name] = None if places is None else _picks(table, places)
            branches.append(_branch_at(table, name, places))
    branches.append(_branch_at(table, "remainder", _remaining(table, picks)))
    unfitted = dumps(transformer, table.path)
    for client in table.clients:
        own = {name: None if pick is None else pick[client] for name, pick in picks.items()}
        yield from table.tell({client: ChooseColumns(table.path, unfitted, own)})

    steps = children(transformer)
    used = {b.name: b for b in branches if steps[b.name] != "drop" and b.owners != ()}
    inputs = {name: (steps[name], branch.input(table)) for name, branch in used.items()}
    results = yield from side_by_side(inputs, table.path, fit)
    fitted = [
        replace(branch, learned=results[name].estimator or PASSTHROUGH)
        for name, branch in used.items()
    ]

    def output() -> Steps[Columns]:
        return _stack(table, fitted, (result.output() for result in results.values()))

    return Learned({"transform": partial(_transform, fitted)}, output)


def _transform(branches: Sequence[_Branch], table: Columns) -> Steps[Columns]:
    results = (branch.learned.methods["transform"](branch.input(table)) for branch in branches)
    return _stack(table, branches, results)


def _stack(table: Columns, branches: Sequence[_Branch], results: Any) -> Steps[Columns]:
    outputs = yield from together(*results)
    return table.derive(SideBySide(table.path, [branch.name for branch in branches]), outputs)


def is_by_name(selection: Any) -> bool:
    if callable(selection) or isinstance(selection, slice):
        return False
    entries = [selection] if np.isscalar(selection) else list(selection)
    return bool(entries) and all(isinstance(entry, str) for entry in entries)


def needs_owners(selection: Any) -> bool:
    """Whether it selects by position in the pooled table."""
    return not callable(selection) and not is_by_name(selection)


def _places(table: Columns, branch: str, selection: Any) -> list[int] | None:
    if isinstance(selection, make_column_selector):
        return None
    assert table.owners is not None
    places = pd.Series(range(len(table.owners)), index=table.names)
    ends = (selection.start, selection.stop) if isinstance(selection, slice) else ()
    has_names = is_by_name(selection) or any(isinstance(end, str) for end in ends)
    where = f'the branch "{branch}" of {table.step}'
    if has_names and table.names is None:
        raise ValueError(f"{where} selects a range of names that the server lacks. List them.")
    if has_names:
        wanted = [e for e in ends if e is not None] or np.atleast_1d(selection).tolist()
        _require_found(table, [name for name in wanted if name not in places.index])
    try:
        key = selection if isinstance(selection, slice) else np.atleast_1d(selection).tolist()
        return (places.loc if has_names else places.iloc)[key].tolist()
    except (IndexError, TypeError, ValueError) as error:
        raise ValueError(f"{where} cannot select from {len(places)} columns: {error}") from None


def _require_found(table: Columns, missing: Sequence[str]) -> None:
    if missing:
        raise ValueError(
            f"{table.step} selects the column {quoted(missing)}, which no client has. Columns "
            f"have names in DataFrames, and after steps with pandas output."
        )


def _picks(table: Columns, places: Sequence[int]) -> Picks:
    assert table.owners is not None
    picks = {}
    for client in table.clients:
        own = {place: j for j, place in enumerate(places_of(client, table.owners))}
        picks[client] = [(own[place], at) for at, place in enumerate(places) if place in own]
    return picks


def _branch_at(table: Columns, name: str, places: Sequence[int] | None) -> _Branch:
    if places is None or table.owners is None:
        return _Branch(name, None, None)
    names = table.names and tuple(table.names[j] for j in places)
    return _Branch(name, tuple(table.owners[j] for j in places), names)


def _remaining(table: Columns, picks: Mapping[str, Picks]) -> list[int] | None:
    known = [pick for pick in picks.values() if pick is not None]
    if table.owners is None or len(known) < len(picks):
        return None
    remaining = set(range(len(table.owners)))
    for client in table.clients:
        own = places_of(client, table.owners)
        remaining -= {own[j] for pick in known for j, _ in pick[client]}
    return sorted(remaining)


def _ask_for(table: Columns, names: list[str]) -> Steps[tuple[Picks, tuple[str, ...]]]:
    table.disclose(SERVER, "who has each column that the recipe names, and at which position")
    picks = yield from table.ask(FindNames(names), list[tuple[int, int]])
    holders = Counter(at for own in picks.values() for _, at in own)
    _require_found(table, [name for at, name in enumerate(names) if not holders[at]])
    if repeated := [names[at] for at, count in holders.items() if count > 1]:
        raise ValueError(
            f"{table.step} selects {quoted(repeated)}, which several columns are called"
        )
    owners = {at: client for client, own in picks.items() for _, at in own}
    return picks, tuple(owners[at] for at in sorted(owners))


class FindNames(Report, tag="fedps/find-names"):
    names: list[str]

    def answer(self, part: Part) -> bytes:
        own = {name: j for j, name in enumerate(getattr(part.X, "columns", ()))}
        return to_bytes([(own[name], at) for at, name in enumerate(self.names) if name in own])


class _Selection(NamedTuple):
    """A branch's columns at one client, and their order keys. A `flat` one is a 1-D column."""

    columns: list[int]
    order: list[Order]
    flat: bool = False

    @classmethod
    def in_own_order(cls, part: Part, columns: list[int]) -> "_Selection":
        return cls(columns, [part.order[j] for j in columns])


class ChooseColumns(LocalTask, tag="fedps/choose-columns"):
    """Settles once which of a client's columns each branch reads, and their order keys."""

    path: str
    unfitted: bytes
    picks: dict[str, list[tuple[int, int]] | None]

    def do(self, part: Part) -> None:
        transformer = loads(self.unfitted, part.site.code)
        chosen = {}
        for name, _, selection in transformer.transformers:
            picks = self.picks[name]
            if picks is None:
                chosen[name] = _Selection.in_own_order(part, _selected(selection, part))
            else:
                columns = [j for j, _ in picks]
                order: list[Order] = [(at,) for _, at in picks]
                chosen[name] = _Selection(columns, order, flat=np.isscalar(selection))
        taken = {j for own in chosen.values() for j in own.columns}
        remaining = [j for j in range(len(part.order)) if j not in taken]
        chosen["remainder"] = _Selection.in_own_order(part, remaining)
        part.site.kept[f"branches/{self.path}"] = transformer, chosen


def _selected(selector: make_column_selector, part: Part) -> list[int]:
    if not part.width:
        return []
    if not isinstance(part.X, pd.DataFrame):
        raise ValueError(f'client "{part.client}" needs a DataFrame for make_column_selector')
    return part.X.columns.get_indexer(selector(part.X)).tolist()


class Chosen(PartView, tag="fedps/chosen"):
    path: str
    branch: str

    def make(self, part: Part, *others: Part) -> Part:
        _, chosen = part.site.kept[f"branches/{self.path}"]
        columns, order, flat = chosen[self.branch]
        source = part.X.iloc if isinstance(part.X, pd.DataFrame) else part.X
        X = part.column(columns[0]) if flat and columns else source[:, columns]
        return part.becomes(X, [part.labels[j] for j in columns], list(order))


class SideBySide(PartView, tag="fedps/side-by-side"):
    path: str
    branches: list[str]

    def make(self, part: Part, *others: Part) -> Part:
        transformer, _ = part.site.kept[f"branches/{self.path}"]
        weights = transformer.transformer_weights or {}
        pandas = effective_output(transformer) != "default"
        blocks, names, order = [], [], []
        for position, (branch, output) in enumerate(zip(self.branches, others, strict=True)):
            if output.X.ndim != 2:
                raise ValueError(
                    f'the branch "{branch}" gives a 1-D column. Select it with a list.'
                )
            if output.width:
                blocks.append(output.X * weights[branch] if branch in weights else output.X)
            names += [_prefixed(transformer, branch, name) for name in output.names]
            order += [(position, *key) for key in output.order]
        if not blocks:
            return part.nothing(pandas)
        if not pandas:
            schema = Schema(len(names), sparse=_is_sparse(blocks, transformer.sparse_threshold))
            return part.becomes(stack(blocks, schema, part.X), names, order)
        if any(map(sp.issparse, blocks)):
            raise ValueError("pandas output cannot be sparse. Give the branches dense output.")
        if repeated := [name for name, count in Counter(names).items() if count > 1]:
            raise ValueError(f"{quoted(repeated)} comes twice. Set verbose_feature_names_out=True.")
        return part.becomes(stack(blocks, Schema(len(names), tuple(names)), part.X), names, order)


def _prefixed(transformer: ColumnTransformer, branch: str, name: str) -> str:
    style = transformer.verbose_feature_names_out
    if callable(style):
        return str(style(branch, name))
    if isinstance(style, str):
        return style.format(transformer_name=branch, feature_name=name)
    return f"{branch}__{name}" if style else name


def _is_sparse(blocks: Sequence[Any], sparse_threshold: float) -> bool:
    """By this client's own density, since the pooled one is a statistic."""
    stored = sum(block.nnz if sp.issparse(block) else block.size for block in blocks)
    size = sum(np.prod(block.shape) for block in blocks)
    return any(map(sp.issparse, blocks)) and bool(stored < sparse_threshold * size)
