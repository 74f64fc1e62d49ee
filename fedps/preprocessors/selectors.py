"""A ColumnTransformer's selectors, which may look at names and dtypes but never at values."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NoReturn

import numpy as np
import pandas as pd
from sklearn.compose import ColumnTransformer, make_column_selector

from fedps.core.column_types import ColumnType, Kind, stand_in
from fedps.core.table import Table
from fedps.protocol.frames import library_of, to_pandas
from fedps.protocol.schema import Label
from fedps.protocol.steps import Steps

_FACTS = {"columns", "keys", "name", "ndim", "width", "dtype", "dtypes", "schema", "collect_schema"}
# These give some of the columns, which are guarded in turn.
_SUBSETS = {"select_dtypes", "filter", "drop", "loc", "iloc", "head", "tail", "copy", "get"}
_SUBSETS |= {"items", "rename", "reindex", "to_frame", "_get_numeric_data"}
_SUBSETS |= {"select", "get_column", "get_columns", "iter_columns"}


def resolve_selectors(transformer: ColumnTransformer, table: Table) -> Steps[list[Any]]:
    """Each branch's columns, with no function left among them."""
    selections = {name: selection for name, _, selection in transformer.transformers}
    if selectors := {name: s for name, s in selections.items() if callable(s)}:
        types = [ColumnType.of(Kind.FLOAT)] * table.width
        if table.width and not all(map(_reads_names_alone, selectors.values())):
            types = yield from table.column_types(dtypes=True)
        example = stand_in(table.schema, types)
        for name, selector in selectors.items():
            selections[name] = _select(selector, example, f'the branch "{name}" of {table.step}')
    return [_by_position(selection, table) for selection in selections.values()]


def named_columns(selections: Iterable[Any]) -> list[Label]:
    """The columns that branches choose by name."""
    lists = ([each] if isinstance(each, str) else each for each in selections)
    named = (names for names in lists if isinstance(names, Iterable))
    return [name for names in named for name in names if isinstance(name, str)]


def _reads_names_alone(selector: Any) -> bool:
    if not isinstance(selector, make_column_selector):
        return False
    return selector.dtype_include is None and selector.dtype_exclude is None


def _by_position(selection: Any, table: Table) -> Any:
    """scikit-learn does not remember names of several levels, so they become positions."""
    names = table.schema.names
    if not names or not isinstance(names[0], tuple) or not isinstance(selection, list | pd.Index):
        return selection
    positions = {name: position for position, name in enumerate(names)}
    return [positions.get(entry, entry) for entry in selection]


def _select(selector: Callable[[Any], Any], example: Any, branch: str) -> Any:
    if type(selector) is make_column_selector:
        return selector(to_pandas(example))
    reads: list[str] = []
    named = f"the selector {getattr(selector, '__name__', type(selector).__name__)} of {branch}"
    advice = "Select by name or dtype, or list the columns."
    try:
        selection = selector(_Outline(example, reads))
        if isinstance(selection, _Outline):
            selection.refuse("a column's values")
    except Exception as error:
        if not reads:
            raise ValueError(
                f"{named} fails on the columns' names and dtypes, which are all that it can see "
                f"({error!r:.200}). {advice}"
            ) from error
    if reads:
        raise ValueError(f"{named} reads the pooled rows ({reads[0]}), which no one has. {advice}")
    return selection


class _Outline:
    """A table that shows its columns and dtypes, and notes in `reads` any try at its rows."""

    def __init__(self, table: Any, reads: list[str]) -> None:
        self._table, self._reads = table, reads

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._table)

    def refuse(self, what: str) -> NoReturn:
        self._reads.append(what)
        raise TypeError(f"a selector cannot use {what}")

    def __getattr__(self, name: str) -> Any:
        value = getattr(self._table, name)
        if name in _FACTS or name == "_typ":
            return value
        if name == "shape":
            return (_Outline(np.zeros(()), self._reads), *value[1:])
        if name in _SUBSETS or name in getattr(self._table, "columns", ()):
            return _Outline(value, self._reads)
        return self.refuse(name)

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        return self._guarded(self._table(*arguments, **options))

    def __getitem__(self, key: Any) -> Any:
        # pandas would hand a function the table itself.
        if any(map(callable, key if isinstance(key, tuple) else [key])):
            self.refuse("a function of the rows")
        return _Outline(self._table[key], self._reads)

    def _guarded(self, value: Any) -> Any:
        if isinstance(value, Iterator | list | tuple):
            return [self._guarded(item) for item in value]
        return _Outline(value, self._reads) if library_of(value) else value

    def __iter__(self) -> Iterator[Any]:
        if not hasattr(self._table, "columns"):
            self.refuse("its values")
        return iter(self._guarded(list(self._table)))

    def __contains__(self, name: Any) -> bool:
        return name in list(self)

    def __len__(self) -> int:
        # Not noted, since `list(table)` tries it on its way to the names.
        raise TypeError("a selector cannot use the number of rows")

    def _compute(self, *arguments: Any, **options: Any) -> Any:
        self.refuse("its values")

    __bool__ = __array__ = __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = _compute
    __repr__ = __index__ = __float__ = _compute
