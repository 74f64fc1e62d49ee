"""Matching columns' names, whose letter case counts only where it tells two columns apart."""

import re
import shlex
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence

from fedps.csvfiles.options import SKIP_TITLE, LayoutError
from fedps.protocol.schema import quoted


def distinct(names: Sequence[str], may_be_title: bool = False) -> list[str]:
    names = [unicodedata.normalize("NFC", name.strip()) for name in names]
    repeated = [name for name, count in Counter(names).items() if name and count > 1]
    if not repeated:
        return names
    fault = f"two columns are called {repeated[0]!r:.60}. Rename one in the file."
    if may_be_title:
        raise LayoutError(f"{fault} {SKIP_TITLE}")
    raise ValueError(fault)


def matched(wanted: Iterable[str], present: Collection[str]) -> list[str]:
    """Each wanted name as `present` spells it, or unchanged if none or several of those fit."""
    counts = Counter(name.casefold() for name in present)
    spellings = {name.casefold(): name for name in present if counts[name.casefold()] == 1}
    return [spellings.get(name.casefold(), name) for name in wanted]


def respelled(present: Collection[str], wanted: Iterable[str]) -> list[str]:
    """The `present` names, in the spelling of the wanted names that match them."""
    wanted = list(wanted)
    spellings: dict[str, str] = {}
    for name, own in zip(wanted, matched(wanted, present), strict=True):
        if name == own or own not in spellings:
            spellings[own] = name
    return [spellings.get(name, name) for name in present]


def require(present: Collection[str], wanted: Collection[str], why: str = "") -> None:
    found = zip(wanted, matched(wanted, present), strict=True)
    absent = [name for name, own in found if own not in present]
    if not absent:
        return
    if alike := [name for name in present if name.casefold() == absent[0].casefold()]:
        raise ValueError(
            f"its columns {quoted(alike)} differ only in letter case, so either could be "
            f'"{absent[0]}"{why}. Rename one in the file.'
        )
    raise LayoutError(
        f"it has no column {quoted(absent)}{why}. Its columns are {quoted(list(present), 8):.300}. "
        f"If those are not its header's names, check --sep and --skip-rows."
    )


def require_same(tables: Mapping[str, Collection[str]], aside: str = "") -> None:
    """Name the table that is the odd one out: the one with an extra column, if it is a tie."""
    counts = Counter(name for names in tables.values() for name in names)
    odd = [name for name, count in counts.items() if count < len(tables)]
    if not odd:
        return
    holder = next(table for table, names in tables.items() if odd[0] in names)
    lacker = next(table for table, names in tables.items() if odd[0] not in names)
    ours, theirs = set(tables[holder]), set(tables[lacker])
    extra = [name for name in odd if name in ours and name not in theirs]
    if others := [name for name in odd if name in theirs and name not in ours]:
        fault = (
            f"{lacker}: it has the column {quoted(others):.300} and no {quoted(extra):.300}, "
            f"unlike {holder}. Give the same columns the same names in the files' headers."
        )
        if ours & theirs:
            fault += f" Pass --drop for any that one of them lacks{aside}."
        raise ValueError(fault)
    drop = f"Pass --drop {argument(*extra[:20])} to leave it out{aside}"
    if counts[odd[0]] > len(tables) / 2:
        raise ValueError(f"{lacker}: it has no column {quoted(extra)}, which {holder} has. {drop}.")
    raise ValueError(f"{holder}: it has the column {quoted(extra)}, which {lacker} lacks. {drop}.")


def argument(*names: str) -> str:
    """Columns as the value of an option such as --drop, safe to paste into a shell."""
    value = ",".join(map(_as_csv_cell, names))
    return shlex.quote(value) if re.search(r'["$`\\!]', value) else f'"{value}"'


def _as_csv_cell(name: str) -> str:
    if not re.search('[,"\r\n]', name):
        return name
    doubled = name.replace('"', '""')
    return f'"{doubled}"'
