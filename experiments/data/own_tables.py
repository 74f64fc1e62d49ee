"""A user's own files as one table, with its label and its rows' sites."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from fedps.csvfiles import ReadOptions, read_table
from fedps.csvfiles.names import matched, require_same, respelled


def read_own(
    paths: Sequence[Path], options: dict[str, Any], folder: Path
) -> tuple[pd.DataFrame, pd.Series, pd.Categorical | None]:
    """The column that `options` name as "site" gives the sites, or else each of several files."""
    label, site = options.pop("label", None), options.pop("site", None)
    read = ReadOptions.of(options)
    if site is not None:
        read = ReadOptions.of(options | {"text": [*read.text, str(site)]})
    frames = [read_table(folder / path, read) for path in paths]
    frame, sites = _pooled(frames, paths), None
    if site is not None:
        names = _pop(frame, site, paths[0], "site", "that names each row's client")
        if names.isna().any():
            row = names.isna().argmax() + 1
            raise ValueError(
                f'{paths[0]}: row {row} has no site in "{site}". Fill it or remove it.'
            )
        sites = pd.Categorical(names)
    elif len(paths) > 1:
        stems = [path.stem for path in paths]
        each = pd.Index(stems if len(set(stems)) == len(stems) else map(str, paths))
        sites = pd.Categorical(each.repeat([len(part) for part in frames]), each)
    return frame, _pop(frame, label, paths[0], "label", "to predict"), sites


def _pooled(frames: list[pd.DataFrame], paths: Sequence[Path]) -> pd.DataFrame:
    columns = list(frames[0])
    for frame in frames:
        frame.columns = pd.Index(respelled(list(frame), columns))
    require_same({str(path): list(frame) for frame, path in zip(frames, paths, strict=True)})
    for name in columns:
        held = (pair for pair in zip(frames, paths, strict=True) if pair[0][name].notna().any())
        kinds = {pd.api.types.is_numeric_dtype(frame[name]): path for frame, path in held}
        if len(kinds) > 1:
            raise ValueError(
                f'column "{name}" has numbers in {kinds[True]} and text in {kinds[False]}. List '
                f"it under csv.text, or the marks for missing values under csv.also_missing."
            )
        for frame in frames:
            if False in kinds and frame[name].isna().all():
                frame[name] = frame[name].astype(object)
    return pd.concat([f for f in frames if len(f)] or frames, ignore_index=True)[columns]


def _pop(frame: pd.DataFrame, name: Any, path: Path, key: str, role: str) -> pd.Series:
    (spelt,) = matched([str(name)], list(frame))
    if name is None or spelt not in frame:
        problem = f"[csv] needs a {key}" if name is None else f"there is no column {name!r}"
        raise ValueError(
            f"{path}: {problem}. Set csv.{key} to the column {role}. "
            f"Choose from: {', '.join(frame.columns)}."
        )
    return frame.pop(spelt)
