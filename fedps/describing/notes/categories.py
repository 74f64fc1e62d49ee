"""Notes on a client's categories: other spellings, and values that it alone has or lacks."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pandas as pd

from fedps.describing.figures import Column, Figures
from fedps.describing.notes.note import (
    BLANK,
    CHANCE,
    Note,
    as_cell,
    listed,
    normalised,
    suggesting,
)
from fedps.protocol.schema import Label

# Words that often stand for no value, normalised.
_MARKS = ("", "na", "nan", "none", "null", "unknown", "missing")
# The most values in a suggested map.
_MAX_MAPPED = 20

Counts = Mapping[Any, float]


def on_categories(counts: pd.Series, column: Column, figures: Figures) -> Iterator[Note]:
    """`counts` are the client's own, by value."""
    pooled = column.categories or {}
    own = dict(zip(counts.index.tolist(), counts.tolist(), strict=True))
    quotable = [value for value, count in own.items() if value in pooled or count >= figures.least]
    misspelt = _usual_spellings(own, pooled)
    if misspelt:
        yield _on_spellings(column.name, misspelt, quotable)

    # Either count is NaN if the pooled figures do not say.
    if not column.count > counts.sum() or math.isnan(sum(pooled.values())):
        return
    alone, absent = _differences(own, quotable, misspelt, column)
    if column.name == figures.target and (alone or absent):
        findings = []
        if alone:
            findings.append(f"only this site has {listed(alone)}")
        if absent:
            findings.append(f"this site lacks {listed(absent)}")
        text = f"The target may be coded differently: {', and '.join(findings)}."
        yield _with_remedy(text, column.name, alone, absent)
    elif alone:
        yield _with_remedy(f"Only this site has {listed(alone)}.", column.name, alone, absent)
    elif len(own) == 1 and quotable and absent and not column.is_number and not misspelt:
        yield Note(f"It is constant here: {listed(quotable)} in every row.")


def _usual_spellings(own: Counts, pooled: Counts) -> dict[str, str]:
    """The client's values that the pool more often spells otherwise, each with that spelling."""
    commonest: dict[str, str] = {}
    for value in pooled:
        if isinstance(value, str):
            commonest.setdefault(normalised(value), value)
    usual = {v: commonest.get(normalised(v), v) for v in own if isinstance(v, str)}
    return {value: spelling for value, spelling in usual.items() if spelling != value}


def _on_spellings(name: Label, misspelt: Mapping[str, str], quotable: Sequence[Any]) -> Note:
    usual = list(dict.fromkeys(misspelt.values()))
    text = f"Some values here differ only in spelling from {listed(usual)}."
    shown = [value for value in quotable if value in misspelt][:_MAX_MAPPED]
    if not shown:
        return Note(text)
    return suggesting(f"{text} To merge them,", name, "map", {v: misspelt[v] for v in shown})


def _differences(
    own: Counts, quotable: Sequence[Any], misspelt: Mapping[str, str], column: Column
) -> tuple[list[Any], list[Any]]:
    """The values that this client alone has, and those that it lacks, beyond chance and noise."""
    own_share = sum(own.values()) / column.count
    slack = 4 * column.noise
    elsewhere = {}
    for value, pooled_count in (column.categories or {}).items():
        count = pooled_count - own.get(value, 0)
        if count > slack:
            elsewhere[value] = count

    shared = set(map(normalised, (*misspelt, *elsewhere)))
    unshared = [v for v in quotable if v not in elsewhere and normalised(v) not in shared]
    alone = [v for v in unshared if own[v] > 3 * slack and own_share ** own[v] < CHANCE]

    held = set(map(normalised, own))
    absent = [v for v in elsewhere if v not in own and normalised(v) not in held]
    # If chance cannot explain one of them, all are named.
    is_telling = any((1 - own_share) ** (elsewhere[v] - slack) < CHANCE for v in absent)
    return alone, absent if is_telling else []


def _with_remedy(text: str, name: Label, alone: Sequence[Any], absent: Sequence[Any]) -> Note:
    """Values that this site alone has may be its words for no value, or for those that it lacks."""
    if marks := [value for value in alone if normalised(value) in _MARKS]:
        text += f" If {listed(marks)} stands for no value,"
        return suggesting(text, name, "missing", marks)
    if not alone or not absent:
        return Note(text)
    guesses = {as_cell(value): _likely_meaning(value, absent) for value in alone[:_MAX_MAPPED]}
    return suggesting(f"{text} If they stand for {listed(absent)},", name, "map", guesses)


def _likely_meaning(value: Any, absent: Sequence[Any]) -> str:
    """The one absent value that abbreviates it, or that it abbreviates."""
    if not isinstance(value, str):
        return BLANK
    own = normalised(value)
    alike = [v for v in absent if normalised(v).startswith(own) or own.startswith(normalised(v))]
    return as_cell(alike[0]) if len(alike) == 1 else BLANK
