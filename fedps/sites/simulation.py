"""Fitting a recipe on several files in one process, each file standing for a site."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce
from operator import or_
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pandas as pd

from fedps.apply.column_rules import with_rules
from fedps.apply.data_warnings import warn_of_differences
from fedps.apply.fitted import Columns, Result, explained
from fedps.csvfiles import ReadOptions
from fedps.csvfiles.columns import ColumnType
from fedps.csvfiles.names import argument, require, require_same
from fedps.csvfiles.options import LayoutError
from fedps.csvfiles.tables import naming
from fedps.describing.description import Description
from fedps.exposure.ledger import Ledger
from fedps.federation import Federation, describe_with
from fedps.protocol.disclosures import RARE
from fedps.protocol.messages import SERVER
from fedps.protocol.rules import Rules, rules_from
from fedps.recipes.data import SiteData, check_listed, read_site
from fedps.recipes.identifiers import require_columns_left, warn_of_left_out
from fedps.recipes.recipe import Describing, Recipe
from fedps.sites.agreement import TRAITS, file_type
from privacy import Mechanism


@dataclass(frozen=True)
class Source:
    """A client's file, how to read it, and its own rules."""

    path: Path
    options: ReadOptions
    rules: Rules = field(default_factory=Rules)


@dataclass(frozen=True)
class Files:
    """The clients' tables, read and agreed on."""

    parts: dict[str, pd.DataFrame]
    y: dict[str, Any] | None
    rules: dict[str, Rules]
    people: dict[str, np.ndarray] | None = None


def sources_of(
    files: Sequence[Path], recipe: Recipe, folder: Path, reserved: Sequence[str] = ()
) -> dict[str, Source]:
    """The clients by name: the `files`, or else the recipe's, whose paths start at `folder`."""
    if files and recipe.clients:
        raise ValueError("the recipe has [clients] tables, so name no files on the command line")
    if not files and not recipe.clients:
        raise ValueError("name a file for each client, or a recipe with [clients.NAME] tables")
    stems = [SERVER, *reserved, *(path.stem for path in files)]
    sources = []
    for file in files:
        name = file.stem if stems.count(file.stem) == 1 else str(file)
        sources.append((name, Source(file, ReadOptions.of(recipe.reading))))
    for name, table in recipe.clients.items():
        with naming(f"[clients.{name}]"):
            path = table.get("path")
            if not isinstance(path, str):
                raise ValueError('it needs its file, as path = "FILE.csv"')
            rules = rules_from(table.get("rules", {}))
            options = ReadOptions.of(recipe.reading_of(name))
            sources.append((name, Source(folder / path, options, rules)))
    seen = set()
    for _, source in sources:
        if source.path.resolve() in seen:
            raise ValueError(f"{source.path} is named twice, so its rows would count twice")
        seen.add(source.path.resolve())
    return dict(sources)


def _read_files(
    sources: Mapping[str, Source], recipe: Recipe, mechanism: Mechanism
) -> tuple[Files, Columns]:
    """Whatever it raises or warns of comes before any message."""
    recipe.estimator(mechanism)
    sites = _read_sites(sources, recipe, mechanism)
    for name, site in sites.items():
        check_listed(name, site, recipe)
    left_out = sorted({name for site in sites.values() for name in site.withheld})
    require_columns_left(
        [n for site in sites.values() for n in site.types], left_out, deployed=False
    )
    warn_of_left_out(left_out, deployed=False)
    sites = {name: site.without(left_out) for name, site in sites.items()}
    columns = _agreed_columns(list(sites.values()), recipe)
    parts = {name: site.features(columns.types) for name, site in sites.items()}
    y = {name: site.y for name, site in sites.items()} if recipe.needs_target else None
    rules = {name: site.rules for name, site in sites.items()}
    return Files(parts, y, rules, _people(sites)), columns


def _people(sites: Mapping[str, SiteData]) -> dict[str, np.ndarray] | None:
    return {name: site.people for name, site in sites.items() if site.people is not None} or None


def fit_files(sources: Mapping[str, Source], recipe: Recipe, mechanism: Mechanism) -> Result:
    files, columns = _read_files(sources, recipe, mechanism)
    fitted, ledger = _fit(files, recipe, mechanism)
    for name, X in files.parts.items():
        warn_of_differences(name, X, fitted, mechanism.noisy)
    return Result(fitted, columns, ledger)


def describe_files(
    sources: Mapping[str, Source], recipe: Recipe, mechanism: Mechanism
) -> tuple[Description, Ledger]:
    sites = _read_sites(sources, recipe, mechanism, describing=True)
    for name, site in sites.items():
        check_listed(name, site, recipe, describing=True)
    parts = {name: site.features() for name, site in sites.items()}
    y = None
    if recipe.target is not None:
        y = {name: pd.Series(site.y, name=recipe.target) for name, site in sites.items()}
    rules = {name: site.rules for name, site in sites.items()}
    federation = _federation(Files(parts, y, rules, _people(sites)), recipe, mechanism)
    settings = recipe.describe or Describing()
    least = recipe.rules.get("min_count", RARE)
    with explained(federation.ledger):
        description = describe_with(federation, recipe.describer(), settings.budget_share, least)
    description.recipe = recipe.outline()
    return description, federation.ledger


def dry_run(sources: Mapping[str, Source], recipe: Recipe, mechanism: Mechanism) -> Ledger:
    """The ledger of a fit on made-up rows that have the files' columns."""
    files, _ = _read_files(sources, recipe, mechanism)
    _, ledger = _fit(_stand_ins(files, mechanism), recipe, mechanism)
    return ledger


def _federation(files: Files, recipe: Recipe, mechanism: Mechanism) -> Federation:
    return Federation(
        files.parts,
        files.y,
        privacy=mechanism,
        rules=files.rules,
        people=files.people,
        allow_row_disclosure=recipe.allow_row_disclosure,
        text_columns=recipe.text_columns(mechanism),
        search=recipe.search,
        search_width=recipe.search_width,
        adversary=recipe.adversary or "passive",
    )


def _fit(files: Files, recipe: Recipe, mechanism: Mechanism) -> tuple[Any, Ledger]:
    federation = _federation(files, recipe, mechanism)
    estimator, training = recipe.estimator(mechanism), recipe.training_settings()
    with explained(federation.ledger):
        fitted = federation.fit(estimator, budget_share=recipe.budget_share, training=training)
    return fitted, federation.ledger


def _stand_ins(files: Files, mechanism: Mechanism) -> Files:
    """Each client's cells, shuffled within each column.

    One site can try alone: clients with no rows then join it.
    """
    random = np.random.default_rng(0)
    parts = {
        name: pd.DataFrame({c: X[c].iloc[random.permutation(len(X))].set_axis(X.index) for c in X})
        for name, X in files.parts.items()
    }
    y = None
    if files.y is not None:
        y = {name: random.permutation(labels) for name, labels in files.y.items()}
    if len(parts) == 1:
        (only,) = parts
        for name in made_up_sites(mechanism):
            parts[name] = parts[only].iloc[:0]
            if y is not None:
                y[name] = y[only][:0]
    # Shuffled cells belong to nobody, so rules count the rows.
    return Files(parts, y, files.rules)


def made_up_sites(mechanism: Mechanism, min_clients: int = 0) -> list[str]:
    """Names for the others that one site needs beside it, if it tries a recipe alone."""
    threshold = getattr(mechanism.carrier, "threshold", None) or 3
    return [f"other site {n}" for n in range(1, max(min_clients, threshold))]


def _read_sites(
    sources: Mapping[str, Source], recipe: Recipe, mechanism: Mechanism, describing: bool = False
) -> dict[str, SiteData]:
    sites: dict[str, SiteData] = {}
    spellings: dict[str, None] = {}
    for name, source in sources.items():
        try:
            sites[name] = read_site(
                source.path,
                source.options,
                recipe,
                mechanism,
                spellings=list(spellings),
                rules=[source.rules],
                describing=describing,
                keep=recipe.keep,
            )
        except LayoutError as error:
            if len(sources) == 1:
                raise
            raise ValueError(
                f"{error} On the command line, an option for the layout applies to every file. "
                f"Unless all are saved alike, set it in a recipe, under this file's [clients.NAME]."
            ) from None
        spellings.update(dict.fromkeys(sites[name].types))
    return sites


def _agreed_columns(sites: Sequence[SiteData], recipe: Recipe) -> Columns:
    first = sites[0]
    everywhere = dict.fromkeys(name for site in sites for name in site.cells.columns)
    dropped = tuple(dict.fromkeys(name for site in sites for name in site.options.drop))
    with naming(first.path):
        require(everywhere, dropped, " to drop")
    require_same({str(site.path): site.types for site in sites})
    options = [site.options for site in sites]
    marks = {(o.missing and frozenset(o.missing), frozenset(o.also_missing)) for o in options}
    shared = msgspec.structs.replace(first.options, drop=dropped)
    if len(marks) > 1:
        shared = msgspec.structs.replace(shared, missing=None, also_missing=())
    types = {name: _agreed_type(name, sites) for name in first.types}
    columns = with_rules(Columns.of(types, recipe.target, shared), recipe)
    return msgspec.structs.replace(columns, missing_differs=len(marks) > 1)


def _agreed_type(name: str, sites: Sequence[SiteData]) -> ColumnType:
    holders = {site.types[name]: site for site in reversed(sites)}
    if kind := file_type(reduce(or_, map(TRAITS.__getitem__, holders))):
        return kind
    text = holders.get("code") or holders["text"]
    raise ValueError(
        f'column "{name}" is numeric in {holders["number"].path} and text in {text.path}. '
        f"Pass --text {argument(name)} to read it as text everywhere, or name the words that "
        f"stand for no value with --also-missing."
    )
