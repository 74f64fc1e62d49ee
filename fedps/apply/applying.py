"""Applying a fitted estimator to a file, in memory that does not grow with its length."""

import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fedps.apply.data_warnings import Outliers
from fedps.apply.fitted import Columns, read_fitted
from fedps.apply.output import appended, write_tables
from fedps.apply.products import Product, predicted, transformed
from fedps.apply.summary import leaves
from fedps.csvfiles import ReadOptions
from fedps.csvfiles.cells import CHUNK_CELLS, read_chunks
from fedps.csvfiles.chunks import Chunk, is_text
from fedps.csvfiles.names import matched, require
from fedps.csvfiles.tables import naming, to_frame
from fedps.protocol.schema import counted, quoted
from fedps.storage.files import replacing


def transform_file(
    fitted_path: Path, source: Path, out: Path, options: ReadOptions, carry: Sequence[str] = ()
) -> int:
    """Gives the number of rows. Unknown categories and unused columns come as warnings."""
    return _apply_file(transformed, fitted_path, source, out, options, carry)


def predict_file(
    fitted_path: Path,
    source: Path,
    out: Path,
    options: ReadOptions,
    carry: Sequence[str] = (),
    probabilities: bool = False,
) -> int:
    """As `transform_file`, for a fitted file that ends in a model."""
    product_of = partial(predicted, probabilities=probabilities)
    return _apply_file(product_of, fitted_path, source, out, options, carry)


def _apply_file(
    product_of: Callable[[Any, Columns], Product],
    fitted_path: Path,
    source: Path,
    out: Path,
    options: ReadOptions,
    carry: Sequence[str],
) -> int:
    refuse_overwriting(out, [fitted_path, source])
    fitted, columns = read_fitted(fitted_path)
    if columns is None:
        columns = _declared_columns(fitted, options)
    with naming(fitted_path):
        product = product_of(fitted, columns)
    if options.missing is None and not options.also_missing and columns.missing_differs:
        raise ValueError(
            f"the clients of {fitted_path} marked missing values in different ways. Give the marks "
            f"of {source} as the fit did, with --missing or --also-missing. For the usual marks "
            f"alone, pass --also-missing ''."
        )
    needed = {name.casefold() for name in (*columns.names, *carry)}
    options = msgspec.structs.replace(
        options,
        missing=columns.missing if options.missing is None else options.missing,
        also_missing=(*columns.also_missing, *options.also_missing),
        drop=tuple(n for n in (*options.drop, *columns.dropped) if n.casefold() not in needed),
    )
    with replacing(out, like=source) as temporary, naming(source):
        chunks = read_chunks(source, options, as_written=columns.as_written, find_header=True)
        return write_tables(
            applied(fitted, product, columns, chunks, options, carry=carry), temporary
        )


def refuse_overwriting(out: Path, inputs: Iterable[Path]) -> None:
    if out.exists() and any(path.exists() and out.samefile(path) for path in inputs):
        raise ValueError(f"{out} is an input too, and would be lost. Write to another file.")


def _declared_columns(fitted: Any, options: ReadOptions) -> Columns:
    if not hasattr(fitted, "feature_names_in_"):
        raise ValueError("the estimator was fitted without column names. Fit it on DataFrames.")
    names = list(fitted.feature_names_in_)
    text = matched(options.text, names)
    # An encoder that was fitted on short floats knows them by their binary values.
    known = [c for step in leaves(fitted) for c in getattr(step, "categories_", ())]
    return Columns(
        types={name: "code" if name in text else "number" for name in names},
        as_written=not any(c.dtype in (np.float16, np.float32) for c in known),
    )


def applied(
    fitted: Any,
    product: Product,
    columns: Columns,
    chunks: Iterable[Chunk],
    options: ReadOptions,
    strict: bool = True,
    carry: Sequence[str] = (),
) -> Iterator[pa.Table]:
    """The output for each chunk, with the `carry` columns first and the target last.

    `fitted` is altered to count unknowns.
    """
    try:
        unknown = _count_unknown(fitted)
        outliers = Outliers(fitted)
    except (TypeError, AttributeError, LookupError, ArithmeticError) as error:
        raise ValueError(f"the fitted steps are damaged: {error}") from None
    step = max(4 * CHUNK_CELLS // max(product.width, 1), 1)
    for number, chunk in enumerate(chunks):
        chunk = chunk.spelled_as(columns.names)
        if number == 0:
            _check_columns(chunk, columns, options, carry)
        carried = [n for n in dict.fromkeys(matched(carry, chunk.columns)) if n != columns.target]
        for start in range(0, max(len(chunk), 1), step):
            part = chunk.rows(start, start + step)
            X = to_frame(part, columns.types, options, strict)
            outliers.count(X)
            before = {name: _untouched(part.columns[name]) for name in carried}
            yield appended(_apply(product, X, part), target_of(part, columns), before)
    outliers.warn()
    for name, count in unknown.items():
        if count == 0:
            continue
        warnings.warn(
            f'column "{name}" has {counted(count, "unknown value")}, outside the fitted categories',
            stacklevel=2,
        )


def target_of(chunk: Chunk, columns: Columns) -> dict[str, Any]:
    if columns.target not in chunk.columns:
        return {}
    return {columns.target: _untouched(chunk.columns[columns.target])}


def _untouched(cells: Any) -> Any:
    return pc.if_else(pc.equal(cells, ""), None, cells) if is_text(cells) else cells


def _check_columns(
    chunk: Chunk, columns: Columns, options: ReadOptions, carry: Sequence[str]
) -> None:
    require(chunk.columns, carry, " to carry")
    require(chunk.columns, columns.types, ", which the fit had")
    if absent := [name for name in columns.types if name not in chunk.columns]:
        raise ValueError(f"it has no column {quoted(absent)} in that letter case, as the fit had")
    known = {*columns.names, *matched((*options.drop, *columns.dropped, *carry), chunk.columns)}
    if unused := [name for name in chunk.columns if name not in known]:
        if columns.target is not None and columns.target.casefold() in map(str.casefold, unused):
            require(chunk.columns, [columns.target], ", the target")
        warnings.warn(f"the fit had no column {quoted(unused)}, so it is left out", stacklevel=2)


def _apply(product: Product, X: pd.DataFrame, chunk: Chunk) -> pa.Table:
    try:
        return product.of(X)
    except Exception as error:
        # A damaged fitted file can make scikit-learn raise anything.
        lines = f"lines {chunk.lines[0]} to {chunk.lines[-1]}" if len(chunk) else "no rows"
        raise ValueError(f"the fitted steps fail on {lines}: {error}") from None


def _count_unknown(fitted: Any) -> Counter[str]:
    """Make every encoder tally the values that it does not know, since only it sees its input."""
    unknown: Counter[str] = Counter()

    def counting(encoder: Any, transform: Callable[[Any], Any]) -> Callable[[Any], Any]:
        def transform_and_count(X: Any) -> Any:
            for (name, column), known in zip(
                pd.DataFrame(X).items(), encoder.categories_, strict=True
            ):
                unknown[str(name)] += int(np.count_nonzero(~column.isin(known)))
            return transform(X)

        return transform_and_count

    for step in leaves(fitted):
        if hasattr(step, "categories_"):
            step.transform = counting(step, step.transform)
    return unknown
