"""Whole files as DataFrames of float64 numbers and object text."""

import os
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fedps.csvfiles.cells import read_chunks
from fedps.csvfiles.chunks import Chunk, Reading, joined
from fedps.csvfiles.columns import ColumnType, infer, numbers, texts
from fedps.csvfiles.names import matched, require
from fedps.csvfiles.options import LayoutError, ReadOptions

Types = Mapping[str, ColumnType | None]


def read_table(path: str | os.PathLike[str], options: ReadOptions | None = None) -> pd.DataFrame:
    """Read a CSV, Parquet or .xlsx file as `fedps fit` does.

    Parameters
    ----------
    path : str or path
        The file. One that ends in .gz, .bz2 or .zst is unpacked.
    options : ReadOptions, optional
        Its layout, its marks of a missing value, and the types of its columns.

    Returns
    -------
    pandas.DataFrame
        Numbers are float64, text is objects, and missing values are NaN.

    Raises
    ------
    ValueError
        If the file is damaged or could be misread. The message gives the cause and the way out.

    Notes
    -----
    A byte-order mark, the kind of line ends, blank lines, rows of empty cells, spaces around cells
    and the way that accents are stored change nothing. A first line such as `sep=;` sets the
    separator. A row with too few cells is missing its last values, and a quoted cell may span
    lines. A text file may have up to 100,000 columns.

    In a workbook, dates are ISO, a formula gives its stored result, and 2134 in the format `00000`
    is `02134`. A cell that is merged down a column counts for each of its rows. A workbook is
    refused if it unpacks to over 2 GB, or spans over 67 million cells, or over 4 million with
    under 1% of them filled.

    In Parquet, a decimal or a 32-bit float counts as the digits that it prints, so 0.35 is one
    value in every format.
    """
    options = options or ReadOptions()
    with naming(path):
        cells = read_cells(Path(path), options, find_header=True)
        types = {name: kind or "number" for name, kind in types_of(cells, options).items()}
        return to_frame(cells, types, options)


@contextmanager
def naming(path: str | os.PathLike[str]) -> Iterator[None]:
    """Put a file's name before the errors and warnings that arise."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        try:
            yield
        except LayoutError as error:
            raise LayoutError(f"{path}: {error}") from None
        except ValueError as error:
            raise ValueError(f"{path}: {error}") from None
    for warning in caught:
        warnings.warn(f"{path}: {warning.message}", warning.category, stacklevel=3)


def read_cells(
    path: Path, options: ReadOptions, reading: Reading = "exact", find_header: bool = False
) -> Chunk:
    cells = joined(list(read_chunks(path, options, reading, find_header=find_header)))
    for name, rule in options.columns.items():
        if matched([name], cells.columns)[0] not in cells.recoded:
            require(cells.columns, [rule.source or name], ", which [columns] names")
    require(cells.columns, [*options.text, *options.numeric])
    return cells


def types_of(
    cells: Chunk, options: ReadOptions, strict: bool = True
) -> dict[str, ColumnType | None]:
    """Each column that is not dropped, with None for one that has no values to judge by.

    Unless `strict`, a column in doubt is text, with a warning.
    """

    def inferred(name: str) -> ColumnType | None:
        try:
            return infer(cells, name, options)
        except ValueError as error:
            if strict:
                raise
            warnings.warn(f"{error} Meanwhile it is described as text.", stacklevel=2)
            return "text"

    declared: dict[str, ColumnType] = dict.fromkeys(matched(options.text, cells.columns), "code")
    declared.update(dict.fromkeys(matched(options.numeric, cells.columns), "number"))
    dropped = set(matched(options.drop, cells.columns))
    return {
        name: declared.get(name) or inferred(name) for name in cells.columns if name not in dropped
    }


def to_frame(cells: Chunk, types: Types, options: ReadOptions, strict: bool = True) -> pd.DataFrame:
    columns: dict[str, Any] = {}
    for name, kind in types.items():
        if kind == "number":
            columns[name] = numbers(cells, name, options, strict)
        elif kind is None:
            # Objects can still become either numbers or text.
            columns[name] = pd.Series(np.full(len(cells), np.nan), dtype=object)
        else:
            values = texts(cells, name, options, usual_marks=kind == "text")
            columns[name] = pd.Series(values, dtype=object)
    return pd.DataFrame(columns)
