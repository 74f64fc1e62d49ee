"""One site's file, read as a recipe wants it and checked before anything is sent."""

import warnings
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from operator import and_
from pathlib import Path

import msgspec
import numpy as np
import pandas as pd

from fedps.csvfiles import ReadOptions
from fedps.csvfiles.chunks import Chunk, Reading
from fedps.csvfiles.columns import ColumnType
from fedps.csvfiles.names import argument, matched, require
from fedps.csvfiles.tables import Types, naming, read_cells, to_frame, types_of
from fedps.deploy.recipes import Recipe
from fedps.deploy.steps import first_to_name, may_fit_text
from fedps.deploy.targets import read_target
from fedps.describing.notes import is_mostly_unique
from fedps.protocol.ledger import DisclosureWarning
from fedps.protocol.rules import Rules, rules_from, unlisted
from privacy import Mechanism


@dataclass(frozen=True)
class SiteData:
    """`types` lists the feature columns, with None for one that has no values here.

    `rules` spell their columns as `cells` does. `people` has the id of each row's person.
    """

    path: Path
    options: ReadOptions
    cells: Chunk
    types: dict[str, ColumnType | None]
    y: np.ndarray | None
    strict: bool
    rules: Rules
    people: np.ndarray | None = None

    def features(self, pooled: Types | None = None) -> pd.DataFrame:
        with naming(self.path):
            return to_frame(self.cells, self.types_given(pooled or {}), self.options, self.strict)

    def spelled_as(self, names: Sequence[str]) -> "SiteData":
        """With its columns in the letter case that the sites have agreed on."""
        cells = self.cells.spelled_as(names)
        spelling = dict(zip(self.cells.columns, cells.columns, strict=True))
        return replace(self, cells=cells, types={spelling[n]: t for n, t in self.types.items()})

    def types_given(self, pooled: Types) -> dict[str, ColumnType | None]:
        return {name: kind or pooled.get(name) for name, kind in self.types.items()}


def read_site(
    path: Path,
    options: ReadOptions,
    recipe: Recipe,
    mechanism: Mechanism,
    spellings: Sequence[str] = (),
    deployed: bool = False,
    rules: Sequence[Rules] = (),
    describing: bool = False,
    cells: Chunk | None = None,
    person: str | None = None,
) -> SiteData:
    """The recipe's rules apply, and the site's own `rules`. `describing` forgives doubtful columns.

    Columns take the letter case that the recipe gives them, or else that of `spellings`. With
    the `cells` of an earlier call, the file is not read again. The site's own `person` says who each
    row is about, in place of the recipe's. Neither column is a feature.

    Under DP even the fact that a cell is faulty must not leave a `deployed` site. So no row raises
    there: a cell that is not a number counts as missing, and a line that is not a row is left out.
    """
    text = recipe.fixed_text(mechanism)
    reading: Reading = "exact" if text is None else "lenient" if deployed else "private"
    strict = reading != "lenient"
    with naming(path):
        target = recipe.target
        person = person or recipe.person
        needed = {name.casefold() for name in (target, person) if name is not None}
        unread = tuple(name for name in options.drop if name.casefold() not in needed)
        if cells is None:
            cells = read_cells(path, msgspec.structs.replace(options, drop=unread), reading)
        cells = cells.spelled_as(spellings).spelled_as(recipe.column_names(mechanism))
        people = None
        if person is not None:
            people = _people(cells, person, target, options, strict)
            ids = matched([person, recipe.person or person], cells.columns)
            drop = (*options.drop, *(name for name in ids if name in cells.columns))
            options = msgspec.structs.replace(options, drop=tuple(dict.fromkeys(drop)))
        in_force = _in_force([rules_from(recipe.rules), *rules], cells)
        if in_force.columns is not None:
            # A declared text column that is withheld must not be missed.
            text = text and {
                n: text[n] for n in text if matched([n], cells.columns)[0] in in_force.columns
            }
            withheld = [n for n in cells.columns if n not in in_force.columns and n != target]
            options = msgspec.structs.replace(options, drop=(*options.drop, *withheld))
        left_out = tuple(matched(options.drop, cells.columns)) + (
            () if target is None else (target,)
        )
        require(cells.columns, [] if target is None else [target], " for the target")
        types: dict[str, ColumnType | None]
        if text is not None:
            require(cells.columns, () if describing else text)
            text = dict(zip(matched(text, cells.columns), text.values(), strict=True))
            types = {n: text.get(n, "number") for n in cells.columns if n not in left_out}
        else:
            types = types_of(cells, msgspec.structs.replace(options, drop=left_out), not describing)
        if not types:
            raise ValueError("no column is left to fit. Check --drop, --target and --sep.")
        y = None
        if target is not None and describing and not mechanism.noisy:
            own = msgspec.structs.replace(options, drop=tuple(set(cells.columns) - {target}))
            y = to_frame(cells, types_of(cells, own, strict=False), options)[target].to_numpy()
        elif target is not None and describing:
            y = read_target(cells, target, options, mechanism, None, strict)
        elif target is not None and recipe.needs_target:
            y = read_target(cells, target, options, mechanism, recipe.model, strict)
    return SiteData(path, options, cells, types, y, strict, in_force, people)


def _people(
    cells: Chunk, person: str, target: str | None, options: ReadOptions, strict: bool
) -> np.ndarray:
    require(cells.columns, [person], ", which person names")
    (name,) = matched([person], cells.columns)
    if name == target:
        raise ValueError(f'"{name}" cannot be both the person and the target. Change one of them.')
    return to_frame(cells, {name: "code"}, options, strict)[name].to_numpy()


def _in_force(rules: Sequence[Rules], cells: Chunk) -> Rules:
    spelled = (
        own
        if own.columns is None
        else replace(own, columns=matched(map(str, own.columns), cells.columns))
        for own in rules
    )
    return reduce(and_, spelled)


def check_listed(client: str, site: SiteData, recipe: Recipe, describing: bool = False) -> None:
    """Refuse a recipe whose first step, or whose use of the target, needs a withheld column."""
    if (listed := site.rules.columns) is None:
        return
    first = recipe.steps[0] if recipe.steps else {}
    named = first.get("columns") if first.get("use") != "drop" else None
    wanted = {name: str(first["use"]) for name in named} if isinstance(named, list) else {}
    if readers := recipe.needs_target:
        wanted[recipe.target] = readers[0]
    if describing:
        wanted = {recipe.target: "the description"}
    for name, step in wanted.items():
        if isinstance(name, str) and name not in listed:
            raise unlisted([name]).by(client, step)


def warn_of_numbers(parts: Sequence[pd.DataFrame], recipe: Recipe, min_count: int | None) -> None:
    """A numeric identifier passes for a measurement, and an encoder then publishes it."""
    for name, dtype in () if min_count else parts[0].dtypes.items():
        step = first_to_name(recipe.steps, str(name))
        if step is not None and dtype.kind == "f" and name not in recipe.keep:
            column = pd.concat([part[name] for part in parts])
            if is_mostly_unique(column):
                warnings.warn(
                    f'column "{name}" has {column.nunique():,} different numbers in '
                    f"{column.count():,} cells, like patient numbers, and {step} is about to put "
                    f"them in every site's fitted file. Pass --drop {argument(str(name))}, or set "
                    f"min_count under [rules].",
                    DisclosureWarning,
                    stacklevel=2,
                )


def refuse_identifiers(
    site: SiteData, X: pd.DataFrame, recipe: Recipe, keep: Collection[str]
) -> None:
    """Fitting publishes a text column's values, so one that identifies people must stay home."""
    texts = {
        name: X[name]
        for name, kind in site.types.items()
        if kind in ("text", "code") and may_fit_text(recipe.steps, name)
    }
    if site.y is not None and site.y.dtype == object:
        texts[str(recipe.target)] = pd.Series(site.y)
    keep = matched(keep, site.cells.columns)
    for name, column in texts.items():
        if name not in keep and is_mostly_unique(column):
            distinct, present = column.nunique(), column.count()
            way_out = (
                "Name another --target"
                if name == recipe.target
                else f"Pass --drop {argument(name)}"
            )
            raise ValueError(
                f'{site.path}: column "{name}" has {distinct:,} different values in {present:,} '
                f"cells, like names or patient numbers, and fitting would show them to every "
                f"party. {way_out}, or --keep {argument(name)} if they may be public."
            )
