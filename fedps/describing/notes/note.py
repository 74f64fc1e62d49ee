"""A note, the recipe's line that would mend what it found, and how it quotes values."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import tomlkit

from fedps.protocol.schema import Label, quoted

# A difference is noted if a random split of the rows would show it less often than this.
CHANCE = 1e-7
# In a suggested line, what the user must fill in.
BLANK = "…"


@dataclass(frozen=True)
class Note:
    """If it has a line of `toml`, its `text` leads up to that."""

    text: str
    toml: str = ""

    def __str__(self) -> str:
        return self.text + self.toml


def suggesting(text: str, column: Label, option: str, value: Any) -> Note:
    """A note that goes on from `text` to an option for the column, under a recipe's [columns]."""
    return Note(f"{text} under [columns] write: ", _entry(column, {option: value}))


def _entry(key: Any, value: Any) -> str:
    if isinstance(value, dict):
        # With spaces inside the braces, as the manual writes them.
        written = "{ " + ", ".join(_entry(*item) for item in value.items()) + " }"
    else:
        written = tomlkit.item(value).as_string()
    return f"{tomlkit.key(str(key)).as_string()} = {written}"


def as_cell(value: Any) -> str:
    """The text that a file would hold."""
    return f"{value:.15g}" if isinstance(value, float) else str(value)


def listed(values: Sequence[Any]) -> str:
    return quoted([_brief(value) for value in values])


def _brief(value: Any) -> Any:
    if isinstance(value, str):
        return value[:60]
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return value


def normalised(value: Any) -> str:
    """Without what spellings differ in: case, accents, spaces and some punctuation."""
    decomposed = unicodedata.normalize("NFKD", str(value)).casefold()
    return re.sub(r"[\u0300-\u036f\s_?/]|(?<=[^\W\d])[-.]|\.$|^-+$", "", decomposed)
