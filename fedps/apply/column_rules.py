"""The `[columns]` tables of a fit, which any file needs again before the fit is applied to it."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import msgspec

from fedps.apply.fitted import Columns, load_fitted
from fedps.csvfiles import ReadOptions
from fedps.csvfiles.options import ColumnRule
from fedps.protocol.schema import quoted
from fedps.recipes.recipe import Recipe, merged


def with_rules(columns: Columns, recipe: Recipe, others: Iterable[ReadOptions] = ()) -> Columns:
    """With the rules for every client, and the features that some client reads in its own way.

    `others` are the options of clients that the recipe may not know, such as a site's own.
    """
    shared = ReadOptions.of(recipe.reading)
    clients = [*(ReadOptions.of(recipe.reading_of(name)) for name in recipe.clients), *others]
    differing = [
        name
        for name in columns.types
        if any(_rule_for(name, own) != _rule_for(name, shared) for own in clients)
    ]
    used = {name.casefold() for name in columns.names}
    rules = {name: rule for name, rule in shared.columns.items() if name.casefold() in used}
    return msgspec.structs.replace(columns, rules=rules, rules_differ=tuple(differing))


def _rule_for(name: str, options: ReadOptions) -> ColumnRule | None:
    rules = {own.casefold(): rule for own, rule in options.columns.items()}
    return rules.get(name.casefold())


def reading_for(fitted: Path, own: dict[str, Any] | None) -> dict[str, Any]:
    """The fit's `[columns]`, under the read options of the file's `own` recipe or site, if any."""
    _, columns = load_fitted(fitted)
    if columns is None:
        return own or {}
    if own is None and columns.rules_differ:
        raise ValueError(
            f"some clients of {fitted} had their own [columns] for "
            f"{quoted(columns.rules_differ, most=8)}. Say whose file this is, with --recipe and "
            f"--client, or with --site. For any other file, pass a --recipe that holds only a "
            f"[columns] table, which is empty if the file needs none of its own."
        )
    own = own or {}
    spellings = {name.casefold(): name for name in own.get("columns", ())}
    stored = {spellings.get(name.casefold(), name): rule for name, rule in columns.rules.items()}
    return merged({"columns": msgspec.to_builtins(stored)}, own)
