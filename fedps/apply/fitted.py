"""The fitted file: what `fedps.save` writes, and under "columns" how to read the input."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import msgspec

from fedps.core.predictions import model_in
from fedps.csvfiles import ReadOptions
from fedps.csvfiles.columns import ColumnType
from fedps.csvfiles.names import matched
from fedps.csvfiles.options import ColumnRule
from fedps.csvfiles.tables import Types
from fedps.exposure.ledger import Ledger
from fedps.protocol.schema import printable
from fedps.registry import is_fitted
from fedps.storage.documents import UnknownClass, dumps, loads, read_document
from fedps.storage.earlier import set_aside
from fedps.storage.files import replacing, write_atomically

log = logging.getLogger("fedps")


class Columns(msgspec.Struct, frozen=True, kw_only=True):
    """`missing` holds the marks of the fit. If `missing_differs`, each client had its own.

    A fit without `as_written` took Parquet's decimals, short floats and times as Arrow casts them.
    `rules` are the `[columns]` for every client. Some client had its own for `rules_differ`.
    """

    types: dict[str, ColumnType]
    target: str | None = None
    dropped: tuple[str, ...] = ()
    missing: tuple[str, ...] | None = None
    missing_differs: bool = False
    also_missing: tuple[str, ...] = ()
    target_is_text: bool = False
    as_written: bool = False
    rules: dict[str, ColumnRule] = {}
    rules_differ: tuple[str, ...] = ()

    @property
    def names(self) -> list[str]:
        if self.target is None:
            return list(self.types)
        return [*self.types, self.target]

    @classmethod
    def of(cls, types: dict[str, ColumnType], target: str | None, options: ReadOptions) -> Self:
        return cls(
            types=types,
            target=target,
            dropped=tuple(dict.fromkeys(options.drop)),
            missing=options.missing,
            also_missing=options.also_missing,
            target_is_text=target is not None and target in matched(options.text, [target]),
            as_written=True,
        )


class Score(msgspec.Struct, frozen=True):
    """A model's score, as the fitted file has it under "score". JSON writes NaN as null."""

    metric: str
    value: float | None
    held_out: bool = False

    def __str__(self) -> str:
        rows = "held-out rows" if self.held_out else "the rows that it was fitted on"
        value = "undefined" if self.value is None else f"{self.value:.6g}"
        return f"The model's {self.metric} on {rows} is {value}"


@dataclass(frozen=True)
class Result:
    """A finished fit across sites.

    Parameters
    ----------
    fitted : estimator
        The fitted scikit-learn estimator.
    columns : Columns
        How its input is read from a file: the columns' types and the marks of a missing value.
    ledger : Ledger
        What the fit cost, and who learned what.
    """

    fitted: Any
    columns: Columns
    ledger: Ledger

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the file that `fedps transform`, `fedps predict` and `fedps.load` read.

        The ledger goes beside it, as text: that of `fitted.json` is `fitted.ledger.txt`.

        Parameters
        ----------
        path : str or path
            The file. An earlier one and its ledger are first copied to `earlier/` beside it.

        Raises
        ------
        ValueError
            If `path` is a folder, or its folder does not exist.
        """
        for line in set_aside([Path(path), ledger_path(path)]):
            log.warning("%s", printable(line))
        with replacing(path) as temporary:
            temporary.write_bytes(fitted_bytes(self.fitted, self.columns))
            write_atomically(ledger_path(path), f"{self.ledger}\n".encode())


def ledger_path(fitted: str | os.PathLike[str]) -> Path:
    return Path(fitted).with_suffix(".ledger.txt")


@contextmanager
def explained(ledger: Ledger) -> Iterator[None]:
    """An error from the block carries the `ledger`, since a failed fit has still shown things."""
    try:
        yield
    except Exception as error:
        if ledger.fits:
            error.ledger = ledger  # type: ignore[attr-defined]
        raise


class _Extras(msgspec.Struct):
    columns: Columns | None = None
    score: Score | None = None


def columns_of(fitted: Any, types: Types, target: str | None, options: ReadOptions) -> Columns:
    """The estimator's columns in its own order. One without a type holds numbers.

    Those in `types` that the fit has left out count as dropped.
    """
    ordered = {name: types.get(name) or "number" for name in fitted.feature_names_in_}
    drop = (*options.drop, *sorted(name for name in types if name not in ordered))
    return Columns.of(ordered, target, msgspec.structs.replace(options, drop=drop))


def fitted_bytes(fitted: Any, columns: Columns) -> bytes:
    document = msgspec.json.decode(dumps(fitted), type=dict[str, msgspec.Raw])
    return msgspec.json.encode({**document, "columns": columns})


def save_score(path: Path, score: Score) -> None:
    """Add the score to a fitted file."""
    document = msgspec.json.decode(read_document(path), type=dict[str, msgspec.Raw])
    write_atomically(path, msgspec.json.encode({**document, "score": score}))


def read_score(path: Path) -> Score | None:
    return msgspec.json.decode(read_document(path), type=_Extras).score


def read_columns(path: Path) -> Columns | None:
    return msgspec.json.decode(read_document(path), type=_Extras).columns


def read_fitted(path: Path) -> tuple[Any, Columns | None]:
    """`load_fitted`, for an estimator that is to be applied to a table."""
    return load_fitted(path, takes_tables=True)


def load_fitted(path: Path, takes_tables: bool = False) -> tuple[Any, Columns | None]:
    """The estimator, and its columns unless `fedps.save` wrote the file."""
    try:
        document = read_document(path)
        fitted = loads(document, {})
        columns = msgspec.json.decode(document, type=_Extras).columns
        if not is_fitted(fitted) or not (hasattr(fitted, "transform") or model_in(fitted)):
            raise ValueError("it holds no fitted transformer or model")
        if takes_tables and not hasattr(fitted, "n_features_in_"):
            raise ValueError(f"its {type(fitted).__name__} does not transform a table")
        names = list(getattr(fitted, "feature_names_in_", ()))
        if columns is not None:
            if set(columns.types) != set(names) or columns.target in names:
                raise ValueError("it is damaged: its column types are not those of its estimator")
            # Tools that rewrite JSON may sort its keys.
            columns = msgspec.structs.replace(columns, types={n: columns.types[n] for n in names})
    except UnknownClass as error:
        raise ValueError(
            f"cannot load {path}: {error} Then name its module with --import."
        ) from None
    except (ValueError, TypeError, AttributeError) as error:
        raise ValueError(f"cannot load {path}: {error}") from None
    return fitted, columns
