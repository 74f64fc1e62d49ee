"""Labels of y that are one class in two spellings, as `yes` and `Yes` are."""

import unicodedata
from collections.abc import Iterable
from typing import Any

from fedps.protocol.schema import quoted


def plainly(label: str) -> str:
    """Without what differs between people who mean the same: case, spaces and a full stop."""
    text = unicodedata.normalize("NFKC", label).casefold()
    return " ".join(text.split()).removesuffix(".")


def require_one_spelling(step: str, classes: Iterable[Any]) -> None:
    spellings: dict[str, list[str]] = {}
    for label in classes:
        if isinstance(label, str):
            spellings.setdefault(plainly(label), []).append(str(label))
    twins = [labels for labels in spellings.values() if len(labels) > 1]
    if not twins:
        return
    listed = "; ".join(quoted(labels) for labels in twins[:3])
    pairs = [f'"{other}" = "{first}"' for first, *others in twins[:3] for other in others[:4]]
    raise ValueError(
        f"{step}: y spells one class in several ways: {listed:.300}. Give each class one spelling, "
        f"as with map = {{ {', '.join(pairs):.300} }} for the target under [columns] in a recipe. "
        f"If they are different classes, rename one."
    )


def meaning_of(label: Any) -> Any:
    """The same for labels that spell one class, even if one is a number and the other text."""
    if not isinstance(label, str):
        return label
    text = plainly(label)
    if text in ("true", "false"):
        return text == "true"
    for parse in (int, float):
        try:
            return parse(text)
        except ValueError:
            continue
    return text
