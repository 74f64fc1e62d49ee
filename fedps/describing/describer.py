"""A description as a program for the server. It is a fit, so it runs wherever fits do."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any

from sklearn.base import BaseEstimator

from fedps.core import names
from fedps.core.table import Table
from fedps.describing.figures import Column, Figures
from fedps.describing.groups import note_remainders, safe_groups, without_lone_outsiders
from fedps.describing.kinds import ColumnKind, kinds_of, numeric_positions
from fedps.describing.numbers import counted, counts_people, describe_numbers
from fedps.describing.queries import (
    FilledCounts,
    FilledPeople,
    HeldValues,
    Members,
    Typed,
)
from fedps.describing.screening import is_among, screen
from fedps.dp.measurement import MeasuredTable
from fedps.exposure.noting import note_size
from fedps.protocol.disclosures import CLIENTS, RARE
from fedps.protocol.rules import Rules
from fedps.protocol.schema import Label, Schema, quoted
from fedps.protocol.steps import Steps, done, together
from fedps.registry import Parameters, fits
from fedps.statistics.categories.counts import note_named
from fedps.statistics.categories.folding import common_names
from fedps.statistics.categories.lenient_names import names_of

MAX_GROUPS = 50
# With fewer values, a quartile may be the least or the greatest.
_INNER_QUARTILES = 5
# A numeric target with a wider spread is a quantity, and its values are not listed.
_CLASS_SPREAD = 20
_MISSING = (names.NAN, names.NONE, names.NA)


class Describer(BaseEstimator):
    """Internal. `target` is what to call y, and `figures_` are the Figures as plain data.

    `keep` has the columns to describe although they look like identifiers. It is None if the
    readers of the clients' files have seen to that. `dates` are declared to hold days since 1970.
    """

    figures_: dict[str, Any]

    def __init__(
        self,
        by: Label | None = None,
        target: Label = "y",
        keep: tuple[Label, ...] | None = (),
        dates: tuple[Label, ...] = (),
    ) -> None:
        self.by, self.target, self.keep, self.dates = by, target, keep, dates


def least_rows(rules: Iterable[Rules] | None) -> int:
    """The job's `min_count`: the default, unless the caller's rules set one or are empty."""
    own = set(rules or ())
    return 0 if own == {Rules()} or any(each.min_count for each in own) else RARE


@fits(Describer, takes_any_columns=True)
def describe(describer: Describer, table: Table) -> Steps[Parameters]:
    sites = list(table.context.metadata)
    table, partial = _shared_columns(replace(table, step="description"))
    features = table
    target = _target_of(table)
    if not table.width and target is None:
        n_rows = yield from table.row_count()
        return {"figures_": asdict(Figures(n_rows, [], partial=partial, sites=sites))}
    if target is not None:
        labels = (*table.labels, describer.target)
        table = table.stacked([table, target], [None, None], Schema(len(labels), labels))
    if describer.by is not None and describer.by not in table.labels:
        raise ValueError(
            f"by names {quoted([describer.by]):.100}, which is not a column of every client. "
            f"Those are {quoted(table.labels, most=12):.400}."
        )
    found, kinds, figures = yield from together(
        screen(features, _kept(describer, features)),
        kinds_of(features, table, _position_of(describer.by, table)),
        _counts(table),
    )
    figures.target = None if target is None else describer.target
    figures.by = describer.by
    figures.partial = partial
    figures.sites = sites
    figures.identifiers = list(found.identifiers)
    if found.identifiers:
        others = [j for j, label in enumerate(table.labels) if label not in found.identifiers]
        table = table.select(others)
        kinds = [kinds[j] for j in others]
        figures.columns = [figures.columns[j] for j in others]
    figures.mixed = [label for label, k in zip(table.labels, kinds, strict=True) if k.is_mixed]
    _check_by(figures)
    if table.width:
        yield from _fill_in(table, figures, kinds)
    table.disclose(CLIENTS, "the description's figures")
    return {"figures_": asdict(_reportable(figures, kinds, [*found.dates, *describer.dates]))}


def _kept(describer: Describer, table: Table) -> Sequence[Label]:
    """Under DP, whoever declares a column's own bounds or categories wants it described."""
    if describer.keep is None:
        return table.labels
    declared = (getattr(table.context.mechanism, key, None) for key in ("bounds", "categories"))
    return [
        *describer.keep,
        *(name for own in declared if isinstance(own, Mapping) for name in own),
    ]


def _position_of(label: Label | None, table: Table) -> int | None:
    return None if label is None else table.labels.index(label)


def _check_by(figures: Figures) -> None:
    if figures.by is None:
        return
    if figures.by in figures.identifiers:
        raise ValueError(
            f"by names {quoted([figures.by])}, which looks like an identifier or free text. Group "
            f"by another column, or name this one in keep."
        )
    if figures.by in figures.mixed:
        raise ValueError(
            f"by names {quoted([figures.by])}, which is numbers at some clients and "
            f"text at others. Describe without it first, and mend what the notes say."
        )


def _fill_in(table: Table, figures: Figures, kinds: Sequence[ColumnKind]) -> Steps[None]:
    if not isinstance(table, MeasuredTable):
        table = replace(table.derive(Typed()), schema=Schema(table.width, table.labels))
    elif numeric := numeric_positions(kinds):
        # Before any branch, so that private bounds are paid for once.
        yield from table.select(numeric).bounds()
    (figures.correlated, figures.correlation), _ = yield from together(
        _numbers(table, figures, kinds, is_group=False),
        _lists_and_groups(table, figures, kinds),
    )
    target = figures.columns[-1]
    if figures.target is not None and kinds[-1].is_whole and target.categories is None:
        low, _, high = target.quartiles
        if high - low <= _CLASS_SPREAD and target.std <= 10 * _CLASS_SPREAD:
            yield from _lists(table.select([table.width - 1]), [target])


def _shared_columns(table: Table) -> tuple[Table, dict[Label, list[str]]]:
    """The table of the columns that all clients have, and who has each of the others."""
    context = table.context
    schemas, _ = context.job.align({name: own.table for name, own in context.metadata.items()})
    held = {name: set(schema.labels) for name, schema in schemas.items()}
    holders = {label: [name for name in held if label in held[name]] for label in table.labels}
    partial = {label: own for label, own in holders.items() if len(own) < len(held)}
    return table.select([j for j, n in enumerate(table.labels) if n not in partial]), partial


def _target_of(table: Table) -> Table | None:
    """y, if it is one column. Under DP it must also be declared."""
    if table.target_schema is None or table.target_schema.width != 1:
        return None
    if isinstance(table, MeasuredTable):
        (domain,) = table.target_domains
        if domain.bounds is None and domain.categories is None:
            return None
    return table.target()


def _counts(table: Table) -> Steps[Figures]:
    by_person = counts_people(table)
    ((n_rows, *counts), noise), people = yield from together(
        counted(table, FilledCounts(table.width), (table.width + 1) / 4),
        table.ask(FilledPeople(table.width)) if by_person else done(None),
    )
    note_size(table, n_rows)
    columns = [
        Column(label, False, int(min(count, n_rows)), noise=noise)
        for label, count in zip(table.labels, counts, strict=True)
    ]
    figures = Figures(int(n_rows), columns, table.context.min_count, table.noisy, noise=noise)
    if by_person:
        figures.counts_people = True
        for column, n_people in zip(columns, people[1:].tolist(), strict=True):
            column.people = n_people
    return figures


def _numbers(
    table: Table, figures: Figures, kinds: Sequence[ColumnKind], is_group: bool
) -> Steps[Any]:
    shows_extremes = all(held.extremes for held in table.context.metadata.values())
    enough = max(figures.least, 1 if shows_extremes else _INNER_QUARTILES)
    # Under DP the totals may not decide what is asked.
    asked = [
        j for j in numeric_positions(kinds) if table.noisy or figures.columns[j].support >= enough
    ]
    if not asked:
        return done(([], None))
    whole = None if is_group else [kinds[j].is_whole for j in asked]
    columns = [figures.columns[j] for j in asked]
    return describe_numbers(table.select(asked), columns, figures.n_rows, whole)


def _lists(table: Table, columns: Sequence[Column], known: Sequence[Any] = ()) -> Steps[None]:
    """Fill in the columns' categories, from among the `known` ones if those are given."""
    counts: list[dict[Any, Any]]
    if table.noisy:
        found = yield from table.declared_categories(known, True) if known else table.categories()
        counts = [dict(zip(c.values.tolist(), c.counts.tolist(), strict=True)) for c in found]
        for column, categories in zip(columns, found, strict=True):
            column.noise = max(column.noise, categories.noise)
    else:
        declared = tuple(tuple(map(names.name_of, values)) for values in known) or None
        types, named, _ = yield from common_names(table, declared)
        note_named(table, named)
        counts = [
            {
                kind.as_object(names.value_of(name)): own[name]
                for name in sorted(own)
                if name not in _MISSING
            }
            for kind, own in zip(types, named, strict=True)
        ]
    for column, tallies in zip(columns, counts, strict=True):
        ranked = sorted(tallies.items(), key=lambda pair: -pair[1])
        column.categories = {v: n for v, n in ranked if v is not None and v == v}


def _find_absent(table: Table, columns: Sequence[Column], known: Sequence[Any]) -> Steps[None]:
    """Tell a count of 0 from one that is withheld."""
    query = HeldValues(tuple(tuple(map(names.name_of, values)) for values in known))
    are_held = iter((yield from table.ask(query)).tolist())
    for column, values in zip(columns, known, strict=True):
        column.absent = [value for value in values if not next(are_held)]


def _lists_and_groups(table: Table, figures: Figures, kinds: Sequence[ColumnKind]) -> Steps[None]:
    by = _position_of(figures.by, table)
    listed = [j for j, k in enumerate(kinds) if k.is_listed and not k.is_mixed]
    if listed:
        yield from _lists(table.select(listed), [figures.columns[j] for j in listed])
    if by is None:
        return
    sizes = figures.columns[by].categories or {}
    if not 0 < len(sizes) <= MAX_GROUPS:
        raise ValueError(
            f"by needs a column with 1 to {MAX_GROUPS} values that enough rows hold, and "
            f"{quoted([table.labels[by]])} has {len(sizes):,}. Cut it into bands first."
        )
    values = _in_order(list(sizes))
    if not table.noisy:
        values = yield from safe_groups(table, figures, by, values)
        values = yield from without_lone_outsiders(table, figures, by, values)
    if not values:
        return
    known = {j: list(figures.columns[j].categories or ()) for j in listed if j != by}
    # Noise decides which categories are found, but not which columns are paid for.
    known = {j: _in_order(own) for j, own in known.items() if own or table.noisy}

    def group(number: int, value: Any) -> Steps[Figures]:
        name = names_of([[value]])[0][0] if table.noisy else names.name_of(value)
        part = replace(table.derive(Members(by, name)), step=f"description of group {number}")
        own = yield from _counts(part)
        parts = [_numbers(part, own, kinds, is_group=True)]
        if known:
            arguments = part.select(list(known)), [own.columns[j] for j in known], [*known.values()]
            parts.append(_lists(*arguments))
            if not table.noisy:
                parts.append(_find_absent(*arguments))
        yield from together(*parts)
        return own

    groups = yield from together(*(group(k, value) for k, value in enumerate(values, start=1)))
    figures.groups = dict(zip(values, groups, strict=True))
    note_remainders(table, figures, groups)


def _in_order(values: list[Any]) -> list[Any]:
    return sorted(values, key=lambda value: (type(value).__name__, value)) or [math.nan]


def _reportable(figures: Figures, kinds: Sequence[ColumnKind], dates: Sequence[Label]) -> Figures:
    """Without what too few rows stand behind, and without the columns of mixed type."""
    least = figures.least
    columns = []
    for column, kind in zip(figures.columns, kinds, strict=True):
        if kind.is_mixed:
            continue
        if column.support < least:
            column = Column(
                column.name, False, column.count, noise=column.noise, absent=column.absent
            )
        column.is_number = not kind.is_text
        column.is_date = column.is_number and is_among(column.name, dates)
        column.bins = [n if n >= max(least, 1) else math.nan for n in column.bins]
        if column.categories is not None:
            column.categories = {v: n for v, n in column.categories.items() if n >= least}
        columns.append(replace(column, people=None))
    groups = {
        value: _reportable(own, kinds, dates)
        for value, own in figures.groups.items()
        if own.n_rows >= least
    }
    return replace(figures, columns=columns, groups=groups)
