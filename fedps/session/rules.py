"""Rules that a recipe alone can be seen to break, and the columns that a client may use."""

from collections.abc import Iterator, Mapping
from typing import Any

from sklearn.pipeline import Pipeline

from fedps.preprocessors.encoders import ACCEPT_UNKNOWN
from fedps.preprocessors.selectors import named_columns
from fedps.protocol.frames import names_of, take_columns
from fedps.protocol.rules import EXTREMES_ADVICE, NO_EXTREMES, Breach, Rules, unlisted
from fedps.protocol.schema import Schema, quoted
from fedps.registry import children, has_trait, is_passive
from fedps.storage.documents import join


def permitted(client: str, X: Any, rules: Rules) -> Any:
    """A client's table without the columns that its rules do not list."""
    if rules.columns is None:
        return X
    labels, listed = Schema.of(X).labels, set(rules.columns)
    kept = [position for position, label in enumerate(labels) if label in listed]
    if labels and not kept:
        raise ValueError(
            f'client "{client}" has none of the columns that its rules list. Its columns are '
            f"{quoted(labels):.300}."
        )
    if len(kept) == len(labels):
        return X
    return X[:, kept] if names_of(X) is None else take_columns(X, kept)


def check_rules(recipe: Any, rules: Mapping[str, Rules], noisy: bool) -> None:
    """Refuse, before any total, a recipe that is certain to break some client's rules."""
    # Thousands of clients have the same rules.
    first_with = {own: client for client, own in reversed(list(rules.items()))}
    for own, client in first_with.items():
        if own == Rules():
            continue
        for name, step, is_first in _placed(recipe):
            breach = _breach(step, is_first, own, noisy)
            if breach is not None:
                raise breach.by(client, name)


def _breach(step: Any, is_first: bool, rules: Rules, noisy: bool) -> Breach | None:
    if is_first and rules.columns is not None:
        named = named_columns(selection for *_, selection in getattr(step, "transformers", ()))
        if unknown := [name for name in named if name not in rules.columns]:
            return unlisted(unknown)
    if not noisy and not rules.extremes and has_trait(step, "shows_extremes"):
        return Breach(NO_EXTREMES, EXTREMES_ADVICE)
    if not noisy and rules.min_count and has_trait(step, "needs_every_category"):
        return Breach(
            f"min_count={rules.min_count}, so rarer categories are unknown, and handle_unknown="
            f'"error" would fail on them',
            ACCEPT_UNKNOWN,
        )
    return None


def _placed(step: Any, path: str = "", is_first: bool = True) -> Iterator[tuple[str, Any, bool]]:
    """Each step with its name in the ledger, and whether it reads the client's own columns."""
    kind = type(step).__name__
    yield f"{kind} at {path}" if path else kind, step, is_first
    for name, child in children(step).items():
        if not is_passive(child):
            yield from _placed(child, join(path, name), is_first)
            is_first = is_first and not isinstance(step, Pipeline)
