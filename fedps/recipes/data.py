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
from fedps.csvfiles.columns import ColumnType, infer
from fedps.csvfiles.names import matched, require
from fedps.csvfiles.options import LayoutError
from fedps.csvfiles.tables import Types, naming, read_cells, to_frame, types_of
from fedps.describing.identifiers import looks_like_identifier, may_be_named_as_identifier
from fedps.describing.screening import FINDINGS, Findings, is_among
from fedps.protocol.rules import Rules, rules_from, unlisted
from fedps.recipes import identifiers
from fedps.recipes.recipe import Recipe
from fedps.recipes.targets import described_target, read_target
from privacy import Mechanism


@dataclass(frozen=True)
class SiteData:
    """`types` lists the feature columns, with None for one that has no values here.

    `rules` spell their columns as `cells` does. `people` has the id of each row's person. The
    `withheld` columns look like identifiers, so they are features without values.
    """

    path: Path
    options: ReadOptions
    cells: Chunk
    types: dict[str, ColumnType | None]
    y: np.ndarray | None
    strict: bool
    rules: Rules
    people: np.ndarray | None = None
    withheld: tuple[str, ...] = ()

    def features(self, pooled: Types | None = None) -> pd.DataFrame:
        types = self.types_given(pooled or {})
        types.update((name, None) for name in matched(self.withheld, types) if name in types)
        with naming(self.path):
            X = to_frame(self.cells, types, self.options, self.strict)
        X.attrs[FINDINGS] = Findings(self.withheld, self.cells.dates)
        return X

    def spelled_as(self, names: Sequence[str]) -> "SiteData":
        """With its columns in the letter case that the sites have agreed on."""
        cells = self.cells.spelled_as(names)
        spelling = dict(zip(self.cells.columns, cells.columns, strict=True))
        types = {spelling[name]: kind for name, kind in self.types.items()}
        withheld = tuple(spelling.get(name, name) for name in self.withheld)
        return replace(self, cells=cells, types=types, withheld=withheld)

    def types_given(self, pooled: Types) -> dict[str, ColumnType | None]:
        return {name: kind or pooled.get(name) for name, kind in self.types.items()}

    def without(self, names: Collection[str]) -> "SiteData":
        """As if these columns had been dropped."""
        types = {name: kind for name, kind in self.types.items() if name not in names}
        withheld = tuple(name for name in self.withheld if name not in names)
        options = _dropping(self.options, names)
        return replace(self, options=options, types=types, withheld=withheld)


def read_site(
    path: Path,
    options: ReadOptions,
    recipe: Recipe,
    mechanism: Mechanism,
    *,
    spellings: Sequence[str] = (),
    deployed: bool = False,
    rules: Sequence[Rules] = (),
    describing: bool = False,
    cells: Chunk | None = None,
    person: str | None = None,
    keep: Collection[str] | None = None,
) -> SiteData:
    """The recipe's rules apply, and the site's own `rules`. `describing` forgives doubtful columns.

    Columns take the letter case that the recipe gives them, or else that of `spellings`. With
    the `cells` of an earlier call, the file is not read again. The site's own `person` says who
    each row is about, in place of the recipe's. Neither column is a feature. Columns that look like
    identifiers are withheld, but for those in `keep`. If that is None, none is.

    Under DP even the fact that a cell is faulty must not leave a `deployed` site. So no row raises
    there: a cell that is not a number counts as missing, and a line that is not a row is left out.
    """
    text = recipe.fixed_text(mechanism)
    reading: Reading = "exact"
    if text is not None:
        reading = "lenient" if deployed else "private"
    strict = reading != "lenient"
    target = recipe.target
    person = person or recipe.person
    with naming(path):
        if cells is None:
            # A deployed site's column names travel in clear, so it never guesses its header.
            cells = read_cells(
                path, _keeping(options, [target, person]), reading, find_header=not deployed
            )
        cells = cells.spelled_as(spellings).spelled_as(recipe.column_names(mechanism))
        if target is not None:
            require(cells.columns, [target], " for the target")
        people = None
        if person is not None:
            people = _people(cells, person, target, options, strict)
            ids = matched([person, recipe.person or person], cells.columns)
            options = _dropping(options, [name for name in ids if name in cells.columns])
        in_force = _in_force([rules_from(recipe.rules), *rules], cells)
        if in_force.columns is not None:
            others = [n for n in cells.columns if n not in in_force.columns and n != target]
            options = _dropping(options, others)
        left_out = {*matched(options.drop, cells.columns), target}
        features = [name for name in cells.columns if name not in left_out]
        if text is None:
            types = _inferred_types(cells, features, options, describing, keep or ())
        else:
            types = _declared_types(cells, features, text, in_force, describing)
        if not types:
            raise LayoutError("no column is left to fit. Check --drop, --target and --sep.")
        y = _target(cells, options, recipe, mechanism, describing, strict)
    site = SiteData(path, options, cells, types, y, strict, in_force, people)
    if keep is None:
        return site
    if mechanism.noisy:
        declared = [*keep, *recipe.keep, *recipe.column_names(mechanism)]
        return _screened_by_name(site, () if describing else recipe.steps, declared, deployed)
    return _screened(site, recipe, keep, describing, deployed)


def _keeping(options: ReadOptions, names: Collection[str | None]) -> ReadOptions:
    needed = {name.casefold() for name in names if name is not None}
    drop = tuple(name for name in options.drop if name.casefold() not in needed)
    return msgspec.structs.replace(options, drop=drop)


def _dropping(options: ReadOptions, names: Collection[str]) -> ReadOptions:
    return msgspec.structs.replace(options, drop=tuple(dict.fromkeys([*options.drop, *names])))


def _declared_types(
    cells: Chunk,
    features: Sequence[str],
    text: dict[str, ColumnType],
    rules: Rules,
    describing: bool,
) -> dict[str, ColumnType | None]:
    """Under DP the `text` columns are fixed beforehand, and the others are numbers."""
    spelling = dict(zip(text, matched(text, cells.columns), strict=True))
    # A column that the rules withhold need not be in the file.
    wanted = [name for name in text if rules.columns is None or spelling[name] in rules.columns]
    if not describing:
        require(cells.columns, wanted)
    kinds = {spelling[name]: text[name] for name in wanted}
    return {name: kinds.get(name, "number") for name in features}


def _inferred_types(
    cells: Chunk,
    features: Sequence[str],
    options: ReadOptions,
    describing: bool,
    keep: Collection[str],
) -> dict[str, ColumnType | None]:
    """Ids such as 007 leave their type in doubt. That must not stop a fit that leaves them out."""
    codes = []
    for name in filter(may_be_named_as_identifier, features):
        if is_among(name, [*keep, *options.numeric, *options.text]):
            continue
        try:
            with warnings.catch_warnings(action="ignore"):
                infer(cells, name, options)
        except ValueError:
            if looks_like_identifier(name, to_frame(cells, {name: "code"}, options)[name]):
                codes.append(name)
    others = tuple(set(cells.columns) - set(features))
    options = msgspec.structs.replace(options, drop=others, text=(*options.text, *codes))
    return types_of(cells, options, strict=not describing)


def _target(
    cells: Chunk,
    options: ReadOptions,
    recipe: Recipe,
    mechanism: Mechanism,
    describing: bool,
    strict: bool,
) -> np.ndarray | None:
    if recipe.target is None or not (describing or recipe.needs_target):
        return None
    if describing and not mechanism.noisy:
        return described_target(cells, recipe.target, options)
    model = None if describing else recipe.model
    return read_target(cells, recipe.target, options, mechanism, model, strict)


def _screened_by_name(
    site: SiteData, steps: identifiers.StepTables, keep: Collection[str], deployed: bool
) -> SiteData:
    withheld = identifiers.withheld_under_noise(site.types, steps, keep)
    identifiers.require_columns_left(site.types, withheld, deployed)
    identifiers.warn_of_left_out(withheld, deployed)
    return site.without(withheld)


def _screened(
    site: SiteData, recipe: Recipe, keep: Collection[str], describing: bool, deployed: bool
) -> SiteData:
    X = site.features()
    X = X[[name for name in X if not is_among(name, [*keep, *site.cells.dates])]]
    with naming(site.path):
        if site.y is not None and not is_among(str(recipe.target), keep):
            identifiers.check_target(str(recipe.target), site.y, deployed)
        if describing:
            withheld = [name for name in X if looks_like_identifier(name, X[name])]
        else:
            withheld = identifiers.withheld_from_fit(X, recipe.steps, deployed)
    return replace(site, types=site.types | dict.fromkeys(withheld), withheld=tuple(withheld))


def _people(
    cells: Chunk, person: str, target: str | None, options: ReadOptions, strict: bool
) -> np.ndarray:
    require(cells.columns, [person], ", which person names")
    (name,) = matched([person], cells.columns)
    if name == target:
        raise ValueError(f'"{name}" cannot be both the person and the target. Change one of them.')
    return to_frame(cells, {name: "code"}, options, strict)[name].to_numpy()


def _in_force(rules: Sequence[Rules], cells: Chunk) -> Rules:
    spelled = []
    for own in rules:
        if own.columns is None:
            spelled.append(own)
        else:
            spelled.append(replace(own, columns=matched(map(str, own.columns), cells.columns)))
    return reduce(and_, spelled)


def check_listed(client: str, site: SiteData, recipe: Recipe, describing: bool = False) -> None:
    """Refuse a recipe whose first step, or whose use of the target, needs a withheld column."""
    listed = site.rules.columns
    if listed is None:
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
